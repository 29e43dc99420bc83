//! What must still hold when a command is applied.
//!
//! A node that is cut off keeps its batches, and they commit when it returns, however late. So whatever
//! that node checked against its own view is checked again here, against the state that the command meets.

use super::calls::{self, CallId};
use super::command::{Command, Outcome};
use super::needs::needs;
use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::machine::tokens::{Access, Need, Revoked, SecretHash};
use crate::model::LogId;
use crate::store::View;

/// The conditions of a command. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Guard {
    /// The caller's token, which must still grant all that the command needs. `None` if its access is unlimited.
    pub token: Option<SecretHash>,
    /// Keeps a management call from being applied twice, or after a later one. Other commands ignore it.
    pub call: Option<CallId>,
}

/// A command as it is proposed.
#[derive(Clone, Debug, PartialEq)]
pub struct Guarded {
    /// When it may be applied.
    pub guard: Guard,
    /// What it does.
    pub command: Command,
}

impl<T: Into<Command>> From<T> for Guarded {
    fn from(command: T) -> Self {
        Self { guard: Guard::default(), command: command.into() }
    }
}

impl Guard {
    /// Refuses unless the caller's token, if it has one, grants all the `needs` of its command.
    pub(super) fn check(
        &self,
        view: &View,
        needs: impl FnOnce() -> Result<Vec<Need>, Fault>,
    ) -> Result<(), Failure> {
        let Some(token) = self.token else { return Ok(()) };
        let access =
            Access::granted_by(token, view).inspect_err(|_| tracing::debug!(rare = "revoked_in_flight"))?;
        Ok(needs()?.iter().try_for_each(|need| access.check(need))?)
    }
}

/// Format 1 has no guards, and a node that is cut off as the version rises goes on writing it. Once a token has been
/// revoked, any such `command` could be that token's. It is refused, and its next try will have a guard.
pub(super) fn check_unguarded(view: &View, command: &Command) -> Result<(), Failure> {
    let is_nodes_own = matches!(command, Command::Announce(_) | Command::LeaveGroup(_));
    if !is_nodes_own && view.get::<Revoked>(LogId::CLUSTER, &())?.is_some() {
        tracing::debug!(rare = "unguarded_refused");
        return Reason::Unavailable
            .refuse("the node took this write before it had seen the cluster's upgrade; try again");
    }
    Ok(())
}

impl Guarded {
    pub(super) fn apply(self, apply: &mut Apply) -> Result<Outcome, Failure> {
        let Self { guard, command } = self;
        guard.check(apply.view(), || needs(&command, apply.view()))?;
        match guard.call {
            Some(call) => calls::apply_in_turn(apply, call, command),
            None => command.apply(apply),
        }
    }
}
