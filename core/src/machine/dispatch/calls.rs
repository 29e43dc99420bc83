//! Keeps management calls in order, and applies each once.
//!
//! A call whose outcome was unknown may still be on its way, and would undo a later call to the same thing. So
//! a call names an entry that had been applied when it began. Any call that begins after it has ended is
//! applied above that entry. The rule follows: a call is refused if another has changed its target since.
//!
//! ```text
//! call A, seen 10: retain(orders, 1 day)   its node is cut off, and its caller is told "unknown"
//! call B, seen 12: retain(orders, 1 year)  applied as entry 13
//! call A arrives as entry 20               refused: 13 is above 10
//! ```
//!
//! The refusal also meets calls that merely overlap. It is final for every try of that call, so a caller that
//! is still waiting begins a new one. The targets of one kind share a fixed number of rows, which bounds the state: two that
//! collide cost each other a retry at most.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::command::{Command, Outcome};
use crate::failure::{Failure, Reason};
use crate::machine::groups::group::GroupRef;
use crate::machine::state::answer::describe;
use crate::machine::state::apply::Apply;
use crate::machine::timers::TimerToken;
use crate::model::{LogId, Position, RaftIndex};
use crate::store::{Row, Table};

const SLOTS: u64 = 4096;

/// How many answers a slot keeps, for tries that come again.
const KEPT: usize = 4;

/// One call. All its tries have the same `seen` and `number`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId {
    /// An entry that had been applied when the call began.
    pub seen: RaftIndex,
    /// Random. `None` for a call that has only one try.
    pub number: Option<u64>,
    /// Whether an earlier try went unanswered.
    pub again: bool,
}

/// The latest calls that succeeded, of all targets that share the slot.
#[derive(Default)]
pub(crate) struct Slot {
    /// The entry of the newest call.
    pub changed: RaftIndex,
    /// The entry of the newest call whose answer has been dropped.
    pub forgotten: RaftIndex,
    /// The entry, the number and the answer of each call, oldest first.
    pub answers: Vec<(RaftIndex, u64, Outcome)>,
}

impl Row for Slot {
    const TABLE: Table = Table::cluster(7);
    type Key = SlotKey;
}

/// The kind of a target, and a hash of its name.
pub(crate) type SlotKey = (String, u64);

/// What a command has to do with other calls.
struct Target {
    /// What it changes. Its answer is kept there.
    own: SlotKey,
    /// What else a later call may have changed that it would undo, such as the log that it is part of.
    yields_to: Vec<SlotKey>,
    /// What else it changes.
    marks: Vec<SlotKey>,
}

fn slot_of(kind: &str, name: &[&[u8]]) -> SlotKey {
    (kind.to_owned(), name.iter().fold(0, |seed, part| xxh3_64_with_seed(part, seed)) % SLOTS)
}

/// Additions to one key at different positions cannot undo each other. An addition and a deletion can.
fn snapshots(log: &str, key: &[u8], adds: Option<Position>, deletes: bool) -> Option<Target> {
    let (log, mut yields_to, mut marks) = (log.as_bytes(), Vec::new(), Vec::new());
    let (added, deleted) =
        (slot_of("snapshots added", &[log, key]), slot_of("snapshots deleted", &[log, key]));
    for (does, mark, opposite) in [(adds.is_some(), &added, &deleted), (deletes, &deleted, &added)] {
        if does {
            marks.push(mark.clone());
            yields_to.push(opposite.clone());
        }
    }
    yields_to.push(slot_of("log", &[log]));
    let own = slot_of("snapshot", &[log, key, &adds.map_or(u64::MAX, |position| position.0).to_be_bytes()]);
    Some(Target { own, yields_to, marks })
}

impl Command {
    /// Whether this is a management call, whose order a [`CallId`] keeps.
    pub fn is_management(&self) -> bool {
        self.target().is_some()
    }

    fn target(&self) -> Option<Target> {
        let named = |kind: &str, name: &str| {
            Some(Target { own: slot_of(kind, &[name.as_bytes()]), yields_to: Vec::new(), marks: Vec::new() })
        };
        let part = |log: &str, kind: &str, name: &[u8]| {
            let own = slot_of(kind, &[log.as_bytes(), name]);
            Some(Target { own, yields_to: vec![slot_of("log", &[log.as_bytes()])], marks: Vec::new() })
        };
        let group = |group: &GroupRef| part(&group.log.name, "group", group.name.as_bytes());
        let timer = |log: &str, text: &str| {
            part(log, "timer", text.as_bytes()).filter(|_| TimerToken::parse(text).is_none())
        };
        match self {
            Self::CreateLog(it) => named("log", &it.name),
            Self::CreateDedupLog(it) => named("log", &it.name),
            Self::CreateTrimmedLog(it) => named("log", &it.name),
            Self::ArchiveLog(it) => named("log", &it.log.name),
            Self::DestroyLog(it) => named("log", &it.log.name),
            Self::TrimLog(it) => named("log", &it.log.name),
            Self::DeclareTrimmed(it) => named("log", &it.log.name),
            Self::SetRetention(it) => named("log", &it.log.name),
            Self::SetDedupPolicy(it) => named("log", &it.log.name),
            Self::EnforceSubject(it) => named("log", &it.log.name),
            Self::UnenforceSubject(it) => named("log", &it.log.name),
            Self::OpenSession(it) => part(&it.log.name, "session", it.name.as_bytes()),
            Self::DeleteSession(it) => part(&it.log.name, "session", it.name.as_bytes()),
            Self::AddTags(it) => part(&it.log.name, "tags", &it.position.0.to_be_bytes()),
            Self::RemoveTags(it) => part(&it.log.name, "tags", &it.position.0.to_be_bytes()),
            Self::AddSnapshot(it) => snapshots(&it.log.name, &it.key, Some(it.position), it.prune),
            Self::DeleteSnapshots(it) => snapshots(&it.log.name, &it.key, None, true),
            Self::CreateGroup(it) => group(&it.group),
            Self::CreateOwnGroup(it) => group(&it.create.group),
            Self::UpdateGroup(it) => group(&it.group),
            Self::ResetGroup(it) => group(&it.group),
            Self::DeleteGroup(it) => group(&it.group),
            Self::EvictMember(it) => group(&it.group),
            Self::ReplayParked(it) => group(&it.group),
            Self::RegisterEdge(it) => named("edge", &it.edge),
            Self::ResetEdge(it) => named("edge", &it.edge),
            Self::DeleteEdge(it) => named("edge", &it.edge),
            Self::AddVersion(it) => named("subject", &it.subject),
            Self::DeleteSubject(it) => named("subject", &it.subject),
            Self::DeleteSubjectExactly(it) => named("subject", &it.subject),
            Self::CreateToken(it) => named("token", &it.name),
            Self::RevokeToken(it) => named("token", &it.name),
            // A name passes from one timer to the next, so unlike a token it is no fence.
            Self::CreateTimer(it) => timer(&it.log.name, it.planned.timer.name.as_ref()?),
            Self::ScheduleTimer(it) => timer(&it.log.name, it.replaces.as_ref()?),
            Self::CancelTimer(it) => timer(&it.log.name, &it.token),
            // Nothing undoes an erasure, so a late one undoes nothing.
            Self::EraseEvents(_) | Self::PurgeLog(_) => None,
            // These only add, or have a fence of their own: a session or a lease.
            Self::Append(_)
            | Self::RefuseAppend(_)
            | Self::RejectAppend(_)
            | Self::AppendUnique(_)
            | Self::OpenAgent(_)
            | Self::OpenTopic(_)
            | Self::StoreRecords(_)
            | Self::JoinGroup(_)
            | Self::LeaveGroup(_)
            | Self::ReportLanes(_)
            | Self::ReportStall(_)
            | Self::EnqueueEvents(_)
            | Self::SettleEvents(_)
            | Self::Announce(_)
            | Self::RecordObject(_)
            | Self::BeginSweep(_)
            | Self::EndSweep(_)
            | Self::TakeCheckpoint(_) => None,
        }
    }
}

pub(super) fn apply_in_turn(apply: &mut Apply, call: CallId, command: Command) -> Result<Outcome, Failure> {
    let Some(Target { own, yields_to, marks }) = command.target() else { return command.apply(apply) };
    let read = |apply: &Apply, key: &SlotKey| {
        apply.view().get::<Slot>(LogId::CLUSTER, key).map(Option::unwrap_or_default)
    };
    let mut slot = read(apply, &own)?;
    if let Some((.., outcome)) = slot.answers.iter().find(|(_, number, _)| Some(*number) == call.number) {
        tracing::debug!(rare = "call_repeated");
        return Ok(outcome.clone());
    }
    if call.again && slot.forgotten > call.seen {
        return Err(Failure::Unknown("later calls have displaced any record of an earlier try".into()));
    }
    let mut changed = slot.changed;
    for key in &yields_to {
        changed = changed.max(read(apply, key)?.changed);
    }
    if changed > call.seen {
        tracing::debug!(rare = "call_superseded");
        return Reason::Superseded.refuse(describe(Reason::Superseded));
    }
    let outcome = command.apply(apply)?;
    slot.changed = apply.view().applied().index.next();
    slot.answers.extend(call.number.map(|number| (slot.changed, number, outcome.clone())));
    if slot.answers.len() > KEPT {
        slot.forgotten = slot.answers.remove(0).0;
    }
    apply.store().put(LogId::CLUSTER, &own, &slot);
    for key in &marks {
        apply.store().put(LogId::CLUSTER, key, &Slot { changed: slot.changed, ..Slot::default() });
    }
    Ok(outcome)
}
