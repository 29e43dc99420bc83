//! What must still hold when a command is applied.
//!
//! A node that is cut off keeps its batches, and they commit when it returns, however late. So whatever
//! that node checked against its own view is checked again here, against the state that the command meets.

use super::calls::{self, CallId};
use super::command::{Command, Outcome};
use super::needs::needs;
use crate::failure::Failure;
use crate::machine::sessions::answers::SessionCache;
use crate::machine::state::apply::Apply;
use crate::machine::tokens::{Access, SecretHash};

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

impl Guarded {
    /// `session` holds the session of the append before, if this entry has one.
    pub(super) fn apply(self, apply: &mut Apply, session: &mut SessionCache) -> Result<Outcome, Failure> {
        let Self { guard, command } = self;
        if let Some(token) = guard.token {
            let access = Access::granted_by(token, apply.view())
                .inspect_err(|_| tracing::debug!(rare = "revoked_in_flight"))?;
            needs(&command, apply.view())?.iter().try_for_each(|need| access.check(need))?;
        }
        if let Command::Append(append) = command {
            return append.apply_cached(apply, session).map(Outcome::from);
        }
        session.flush(apply);
        match guard.call {
            Some(call) => calls::apply_in_turn(apply, call, command),
            None => command.apply(apply),
        }
    }
}
