//! Everything that a client can change, and what it gets back.
//!
//! Each command is a struct beside its rules. This file lists them with their answers, and the compiler holds
//! each command's `apply` to the answer that is listed.

use quorlog_model::groups::{MemberId, Replayed};
use quorlog_model::tokens::Token;

use super::members::Announce;
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;
use crate::machine::append::Append;
use crate::machine::dedup::{AppendUnique, CreateDedupLog, DedupOutcome, SetDedupPolicy};
use crate::machine::edges::{DeleteEdge, RegisterEdge, Registered, ResetEdge};
use crate::machine::erasure::{EraseEvents, ErasedEvents, PurgeLog, Purging};
use crate::machine::events::Appended;
use crate::machine::groups::commands::{
    CreateGroup, DeleteGroup, EnqueueEvents, EvictMember, JoinGroup, LeaveGroup, ReplayParked, ReportLanes,
    ReportStall, ResetGroup, SettleEvents, UpdateGroup,
};
use crate::machine::groups::creator::CreateOwnGroup;
use crate::machine::history::DeclareTrimmed;
use crate::machine::ingest::chain::Chain;
use crate::machine::ingest::{OpenAgent, OpenTopic, StoreRecords};
use crate::machine::logs::{ArchiveLog, CreateLog, CreateTrimmedLog, LogInfo};
use crate::machine::objects::{BeginSweep, EndSweep, RecordObject};
use crate::machine::removal::{DestroyLog, TrimLog};
use crate::machine::retention::SetRetention;
use crate::machine::schemas::enforcement::{
    DeleteSubject, DeleteSubjectExactly, EnforceSubject, RejectAppend, UnenforceSubject,
};
use crate::machine::schemas::subjects::{AddVersion, AddedVersion};
use crate::machine::sessions::commands::{DeleteSession, OpenSession, Opened, RefuseAppend};
use crate::machine::sessions::mark::Progress;
use crate::machine::snapshots::{AddSnapshot, DeleteSnapshots};
use crate::machine::state::apply::{Apply, Change};
use crate::machine::tags::{AddTags, RemoveTags};
use crate::machine::timers::{CancelTimer, CreateTimer, Created, ScheduleTimer, Scheduled, TimerState};
use crate::machine::tokens::{CreateToken, RevokeToken};
use crate::model::Position;

/// A command whose answer has a type of its own.
pub trait Request: Into<Command> {
    /// What it gives back when it succeeds.
    type Answer: TryFrom<Outcome> + Send + 'static;

    /// The answer in the outcome of this command.
    ///
    /// # Panics
    /// If `outcome` is that of another kind of command.
    fn answer(outcome: Outcome) -> Self::Answer {
        outcome.try_into().ok().expect("a command and its stand-ins give one kind of answer")
    }
}

macro_rules! commands {
    ($($command:ident -> $answer:ty,)*) => {
        /// One atomic change.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Command {
            /// See [`Append`], which is applied in slices and so is no [`Change`].
            Append(Append),
            $(
            #[doc = concat!("See [`", stringify!($command), "`].")]
            $command($command),
        )*}

        impl Command {
            /// Checks what needs no agreement.
            pub(crate) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
                match self {
                    Self::Append(append) => append.check(limits),
                    $(Self::$command(command) => command.check(limits),)*
                }
            }

            pub(super) fn apply(self, apply: &mut Apply) -> Result<Outcome, Failure> {
                match self {
                    Self::Append(_) => unreachable!("a batch applies its appends itself"),
                    $(Self::$command(command) => command.apply(apply).map(<Outcome as From<$answer>>::from),)*
                }
            }
        }

        $(
            impl From<$command> for Command {
                fn from(command: $command) -> Self {
                    Self::$command(command)
                }
            }

            impl Request for $command {
                type Answer = $answer;
            }
        )*
    };
}

macro_rules! outcomes {
    ($($variant:ident($answer:ty),)*) => {
        /// The answer to any command that succeeded. [`Request::answer`] gives it its type back.
        #[derive(Clone, Debug, PartialEq)]
        #[expect(missing_docs, reason = "each command says what its answer means")]
        pub enum Outcome {
            Done,
            $($variant($answer),)*
        }

        $(
            impl From<$answer> for Outcome {
                fn from(answer: $answer) -> Self {
                    Self::$variant(answer)
                }
            }

            impl TryFrom<Outcome> for $answer {
                type Error = ();

                fn try_from(outcome: Outcome) -> Result<Self, ()> {
                    if let Outcome::$variant(answer) = outcome { Ok(answer) } else { Err(()) }
                }
            }
        )*
    };
}

impl From<Append> for Command {
    fn from(append: Append) -> Self {
        Self::Append(append)
    }
}

impl Request for Append {
    type Answer = Appended;
}

commands! {
    CreateLog -> LogInfo,
    ArchiveLog -> LogInfo,
    DestroyLog -> (),
    TrimLog -> LogInfo,
    DeclareTrimmed -> LogInfo,
    CreateTrimmedLog -> LogInfo,
    EraseEvents -> ErasedEvents,
    PurgeLog -> Purging,
    OpenSession -> Opened,
    DeleteSession -> (),
    RefuseAppend -> Appended,
    Announce -> (),
    TakeCheckpoint -> (),
    AddTags -> (),
    RemoveTags -> (),
    AddSnapshot -> (),
    DeleteSnapshots -> (),
    ScheduleTimer -> Scheduled,
    CancelTimer -> Option<TimerState>,
    CreateTimer -> Created,
    CreateGroup -> (),
    UpdateGroup -> (),
    ResetGroup -> (),
    DeleteGroup -> (),
    ReplayParked -> Replayed,
    JoinGroup -> MemberId,
    LeaveGroup -> (),
    ReportLanes -> Vec<u32>,
    EnqueueEvents -> (),
    SettleEvents -> Vec<Position>,
    EvictMember -> (),
    ReportStall -> (),
    CreateDedupLog -> LogInfo,
    SetDedupPolicy -> (),
    AppendUnique -> DedupOutcome,
    OpenAgent -> Chain,
    OpenTopic -> Chain,
    StoreRecords -> Progress,
    RegisterEdge -> Registered,
    ResetEdge -> u64,
    DeleteEdge -> (),
    AddVersion -> AddedVersion,
    DeleteSubject -> (),
    EnforceSubject -> (),
    UnenforceSubject -> (),
    RejectAppend -> Appended,
    DeleteSubjectExactly -> (),
    SetRetention -> LogInfo,
    CreateToken -> Token,
    RevokeToken -> (),
    CreateOwnGroup -> (),
    RecordObject -> (),
    BeginSweep -> (),
    EndSweep -> (),
}

outcomes! {
    Appended(Appended),
    Log(LogInfo),
    Opened(Opened),
    Scheduled(Scheduled),
    Cancelled(Option<TimerState>),
    TimerCreated(Created),
    Joined(MemberId),
    Reported(Vec<u32>),
    Settled(Vec<Position>),
    Replayed(Replayed),
    Dedup(DedupOutcome),
    Chain(Chain),
    Progress(Progress),
    Registered(Registered),
    Cleared(u64),
    Version(AddedVersion),
    Token(Token),
    Erased(ErasedEvents),
    Purging(Purging),
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::Done
    }
}

impl TryFrom<Outcome> for () {
    type Error = ();

    fn try_from(outcome: Outcome) -> Result<Self, ()> {
        if outcome == Outcome::Done { Ok(()) } else { Err(()) }
    }
}

/// Makes every node take a checkpoint right after this entry.
#[derive(Clone, Debug, PartialEq)]
pub struct TakeCheckpoint;

impl Change for TakeCheckpoint {
    type Answer = ();

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        apply.state.checkpoint_wanted = true;
        Ok(())
    }
}
