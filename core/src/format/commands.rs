//! The number of each command and of each kind of answer.

use quorlog_model::groups::{MemberId, Replayed};
use quorlog_model::tokens::Token;

use crate::codec::layout;
use crate::failure::Reason;
use crate::machine::append::Append;
use crate::machine::dedup::{AppendUnique, CreateDedupLog, DedupOutcome, SetDedupPolicy};
use crate::machine::dispatch::calls::{CallId, Slot};
use crate::machine::dispatch::command::{Command, Outcome, TakeCheckpoint};
use crate::machine::dispatch::guard::{Guard, Guarded};
use crate::machine::dispatch::members::Announce;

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
use crate::machine::state::answer::{Answer, Words};
use crate::machine::tags::{AddTags, RemoveTags};
use crate::machine::timers::{CancelTimer, CreateTimer, Created, ScheduleTimer, Scheduled, TimerState};
use crate::machine::tokens::{CreateToken, RevokeToken, SecretHash};
use crate::model::{Position, RaftIndex};

type CommandAnswer = Answer<Outcome>;
type AppendAnswer = Answer<Appended>;

layout! {
    enum Command {
        0 => Append(Append),
        1/0 => CreateLog(CreateLog),
        1/1 => ArchiveLog(ArchiveLog),
        1/2 => DestroyLog(DestroyLog),
        1/3 => TrimLog(TrimLog),
        #[since(2, "declaring what trimmed events mean")]
        1/4 => DeclareTrimmed(DeclareTrimmed),
        #[since(2, "a log that begins above position 0")]
        1/5 => CreateTrimmedLog(CreateTrimmedLog),
        #[since(2, "erasing")]
        1/6 => EraseEvents(EraseEvents),
        #[since(2, "purging")]
        1/7 => PurgeLog(PurgeLog),
        2/0 => OpenSession(OpenSession),
        2/1 => DeleteSession(DeleteSession),
        2/2 => RefuseAppend(RefuseAppend),
        3 => Announce(Announce),
        4 => TakeCheckpoint(TakeCheckpoint),
        5/0 => AddTags(AddTags),
        5/1 => RemoveTags(RemoveTags),
        6/0 => AddSnapshot(AddSnapshot),
        6/1 => DeleteSnapshots(DeleteSnapshots),
        7/0 => ScheduleTimer(ScheduleTimer),
        7/1 => CancelTimer(CancelTimer),
        #[since(2, "a timer with a name, a delay, a condition or a repeat")]
        7/2 => CreateTimer(CreateTimer),
        8/0 => CreateGroup(CreateGroup),
        8/1 => UpdateGroup(UpdateGroup),
        8/2 => ResetGroup(ResetGroup),
        8/3 => DeleteGroup(DeleteGroup),
        8/4 => ReplayParked(ReplayParked),
        8/5 => JoinGroup(JoinGroup),
        8/6 => LeaveGroup(LeaveGroup),
        8/7 => ReportLanes(ReportLanes),
        8/8 => EnqueueEvents(EnqueueEvents),
        8/9 => SettleEvents(SettleEvents),
        #[since(2, "evicting a member")]
        8/10 => EvictMember(EvictMember),
        #[since(2, "moving a stalled lane")]
        8/11 => ReportStall(ReportStall),
        9/0 => CreateDedupLog(CreateDedupLog),
        9/1 => SetDedupPolicy(SetDedupPolicy),
        9/2 => AppendUnique(AppendUnique),
        10/0 => OpenAgent(OpenAgent),
        10/1 => OpenTopic(OpenTopic),
        10/2 => StoreRecords(StoreRecords),
        11/0 => RegisterEdge(RegisterEdge),
        11/1 => ResetEdge(ResetEdge),
        11/2 => DeleteEdge(DeleteEdge),
        12/0 => AddVersion(AddVersion),
        12/1 => DeleteSubject(DeleteSubject),
        12/2 => EnforceSubject(EnforceSubject),
        12/3 => UnenforceSubject(UnenforceSubject),
        12/4 => RejectAppend(RejectAppend),
        12/5 => DeleteSubjectExactly(DeleteSubjectExactly),
        13/0 => SetRetention(SetRetention),
        14/0 => CreateToken(CreateToken),
        14/1 => RevokeToken(RevokeToken),
        #[since(2, "a group that belongs to a token")]
        14/2 => CreateOwnGroup(CreateOwnGroup),
        #[since(2, "an object store")]
        15/0 => RecordObject(RecordObject),
        #[since(2, "an object store")]
        15/1 => BeginSweep(BeginSweep),
        #[since(2, "an object store")]
        15/2 => EndSweep(EndSweep),
    }
    struct Guarded {
        #[since(2, else = Guard::default())]
        guard: Guard,
        command: Command,
    }
    struct Guard { token: Option<SecretHash>, call: Option<CallId> }
    struct CallId { seen: RaftIndex, number: Option<u64>, again: bool }
    struct Slot { changed: RaftIndex, forgotten: RaftIndex, answers: Vec<(RaftIndex, u64, Outcome)> }
    enum Outcome {
        0 => Done,
        1 => Appended(Appended),
        2 => Log(LogInfo),
        3 => Opened(Opened),
        4/0 => Scheduled(Scheduled),
        4/1 => Cancelled(Option<TimerState>),
        #[since(2, "a timer with a name, a delay, a condition or a repeat")]
        4/2 => TimerCreated(Created),
        5/0 => Joined(MemberId),
        5/1 => Reported(Vec<u32>),
        5/2 => Settled(Vec<Position>),
        5/3 => Replayed(Replayed),
        6 => Dedup(DedupOutcome),
        7/0 => Chain(Chain),
        7/1 => Progress(Progress),
        8/0 => Registered(Registered),
        8/1 => Cleared(u64),
        9/0 => Version(AddedVersion),
        10 => Token(Token),
        #[since(2, "erasing")]
        11/0 => Erased(ErasedEvents),
        #[since(2, "purging")]
        11/1 => Purging(Purging),
    }
    enum CommandAnswer {
        0 => Done(Outcome),
        1 => Refused { reason: Reason, words: Words },
        2 => Unknown(Words),
    }
    enum AppendAnswer {
        0/1 => Done(Appended),
        1 => Refused { reason: Reason, words: Words },
        2 => Unknown(Words),
    }
}
