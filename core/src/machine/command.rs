//! Everything that a client can change, and what it gets back.
//!
//! These types are stored in the WAL, so new variants go last.

use bincode::{Decode, Encode};

use super::append::{Append, Appended};
use super::dedup::{self, DedupCommand, DedupOutcome};
use super::edges::{self, EdgeCommand, EdgeOutcome};
use super::groups::{self, GroupCommand, GroupOutcome};
use super::ingest::{self, IngestCommand, IngestOutcome};
use super::logs::{LogCommand, LogInfo};
use super::membership::Announcement;
use super::retention::{self, RetentionCommand};
use super::schemas::{self, SchemaCommand, SchemaOutcome};
use super::sessions::{Opened, SessionCommand};
use super::snapshots::{self, SnapshotCommand};
use super::tags::{self, TagCommand};
use super::timers::{self, TimerCommand, TimerOutcome};
use super::tokens::{self, Token, TokenCommand};
use super::{Apply, append, logs, membership, sessions};
use crate::failure::{Failure, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;

/// One atomic change.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Command {
    /// Gives [`Outcome::Appended`].
    Append(Append),
    /// Changes the catalog of logs.
    Log(LogCommand),
    /// Opens or ends a session.
    Session(SessionCommand),
    /// A node's first command after each start.
    Announce(Announcement),
    /// Makes every node take a checkpoint right after this entry.
    Checkpoint,
    /// See [`tags`].
    Tag(TagCommand),
    /// See [`snapshots`].
    Snapshot(SnapshotCommand),
    /// See [`timers`].
    Timer(TimerCommand),
    /// See [`groups`].
    Group(GroupCommand),
    /// See [`dedup`].
    Dedup(DedupCommand),
    /// See [`ingest`].
    Ingest(IngestCommand),
    /// See [`edges`].
    Edge(EdgeCommand),
    /// See [`schemas`].
    Schema(SchemaCommand),
    /// See [`retention`].
    Retention(RetentionCommand),
    /// See [`tokens`].
    Token(TokenCommand),
}

/// What a command that succeeded gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Outcome {
    /// There is nothing to tell.
    Done,
    /// Where the events are.
    Appended(Appended),
    /// The log as the command left it.
    Log(LogInfo),
    /// The session's new epoch.
    Opened(Opened),
    /// See [`timers`].
    Timer(TimerOutcome),
    /// See [`groups`].
    Group(GroupOutcome),
    /// See [`dedup`].
    Dedup(DedupOutcome),
    /// See [`ingest`].
    Ingest(IngestOutcome),
    /// See [`edges`].
    Edge(EdgeOutcome),
    /// See [`schemas`].
    Schema(SchemaOutcome),
    /// See [`tokens`].
    Token(Token),
}

/// The limits that apply enforces. They travel with each batch, so that every replica uses the same ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Rules {
    /// See [`Limits::logs`].
    pub logs: u64,
    /// See [`Limits::session_results`].
    pub session_results: u32,
    /// See [`Limits::session_idle_ms`].
    pub session_idle_ms: u64,
    /// See [`Limits::tags_per_event`].
    pub tags_per_event: usize,
    /// See [`Limits::event_bytes`].
    pub event_bytes: usize,
}

impl From<&Limits> for Rules {
    fn from(limits: &Limits) -> Self {
        let Limits { logs, session_results, session_idle_ms, tags_per_event, event_bytes, .. } = *limits;
        Self { logs, session_results, session_idle_ms, tags_per_event, event_bytes }
    }
}

/// The end of a command as every replica sees it, in a form that can be stored.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) enum Answer {
    Done(Outcome),
    Refused(Refusal),
    Unknown(String),
}

impl Answer {
    /// Separates what all replicas agree on from this node's own fault.
    pub fn of(result: Result<Outcome, Failure>) -> Result<Self, Fault> {
        match result {
            Ok(outcome) => Ok(Self::Done(outcome)),
            Err(Failure::Refused(refusal)) => Ok(Self::Refused(refusal)),
            Err(Failure::Unknown(why)) => Ok(Self::Unknown(why)),
            Err(Failure::Fault(fault)) => Err(fault),
        }
    }

    pub fn into_result(self) -> Result<Outcome, Failure> {
        match self {
            Self::Done(outcome) => Ok(outcome),
            Self::Refused(refusal) => Err(Failure::Refused(refusal)),
            Self::Unknown(why) => Err(Failure::Unknown(why)),
        }
    }
}

impl Command {
    /// Checks what needs no agreement, on the node that took the request, and returns what to propose.
    pub(crate) fn admit(self, limits: &Limits) -> Result<Self, Refusal> {
        match &self {
            Self::Append(append) => {
                if let Err(refusal) = append.check(limits) {
                    return sessions::refuse_in_turn(append, refusal);
                }
            }
            Self::Log(command) => command.check()?,
            Self::Session(command) => command.check()?,
            Self::Tag(command) => command.check(limits)?,
            Self::Snapshot(command) => command.check(limits)?,
            Self::Timer(command) => command.check(limits)?,
            Self::Group(command) => command.check(limits)?,
            Self::Dedup(command) => command.check(limits)?,
            Self::Ingest(command) => command.check(limits)?,
            Self::Edge(command) => command.check(limits)?,
            Self::Schema(command) => command.check(limits)?,
            Self::Retention(command) => command.check(limits)?,
            Self::Token(command) => command.check(limits)?,
            Self::Announce(_) | Self::Checkpoint => {}
        }
        Ok(self)
    }

    pub(super) fn apply(self, apply: &mut Apply) -> Result<Outcome, Failure> {
        match self {
            Self::Append(append) => append::apply(apply, append),
            Self::Log(command) => logs::apply(apply, command),
            Self::Session(command) => sessions::apply(apply, command),
            Self::Tag(command) => tags::apply(apply, command),
            Self::Snapshot(command) => snapshots::apply(apply, command),
            Self::Timer(command) => timers::apply(apply, command),
            Self::Group(command) => groups::apply(apply, command),
            Self::Dedup(command) => dedup::apply(apply, command),
            Self::Ingest(command) => ingest::apply(apply, command),
            Self::Edge(command) => edges::apply(apply, command),
            Self::Schema(command) => schemas::apply(apply, command),
            Self::Retention(command) => retention::apply(apply, command),
            Self::Token(command) => tokens::apply(apply, command),
            Self::Announce(announcement) => membership::announce(apply, announcement),
            Self::Checkpoint => {
                apply.machine.checkpoint_wanted = true;
                Ok(Outcome::Done)
            }
        }
    }
}
