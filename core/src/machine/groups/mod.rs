//! Groups: durable progress through a log, shared out among members.
//!
//! | Kind | What a member is granted | What it acks | Where |
//! |---|---|---|---|
//! | Ordered | Lanes, to which events hash | A lane's progress | `lanes`, `history` |
//! | Shared | Leases on single events | Each event | `queue`, `parked` |
//!
//! Every [`Grant`] is a number that is never used again, and an ack counts only while its grant stands. That
//! is all the fencing there is: a member that has lost touch can deliver an event twice, but cannot move
//! progress. An append can carry an [`Ack`], and is then stored only if the ack counts.
//!
//! Apply never reads an event. Members do, from their own node's views, through a [`Cursor`].

mod carried;
mod catalog;
mod cursor;
mod history;
mod lanes;
mod members;
mod parked;
mod queue;
mod settings;
mod status;

use std::ops::Range;

use bincode::{Decode, Encode};

pub use carried::{Ack, Receipt};
pub(super) use carried::{check_carried, commit_carried};
pub use cursor::{Cursor, Delivery, Feedback, Notice, Permits};
pub use lanes::LaneReport;
pub(super) use members::end_members_of;
pub use parked::{ParkedEvent, Replayed, parked};
pub use queue::{HELD_PER_MEMBER, Nack, Offer, Settlement};
pub use settings::{Guarantee, Kind, Ordered, Settings, Shared, Start, Update};
pub use status::{GroupInfo, LaneInfo, MemberInfo, list, lookup};

use super::agenda::{Alarm, Owner};
use super::logs::{LogRef, check_name};
use super::{Apply, Outcome, Signal};
use crate::codec;
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{LogId, LogUid, NodeId, Position, Timestamp};
use crate::store::{Row, Table, View};

/// The most that is kept of a member's description of an error.
pub const ERROR_BYTES: usize = 1024;

/// A group's number. A group that is deleted and made again has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct GroupId(pub u64);

/// A member's number, from its joining to its leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct MemberId(pub u64);

/// One giving of a lane, or of some events, to one member. A later grant has a higher number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Grant(pub u64);

/// A node's name for one of its consumers, unique until the node restarts. The node picks it, so that it
/// can take back a join whose answer it never saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Ticket(pub u64);

/// How a request names a group.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct GroupRef {
    /// Its log.
    pub log: LogRef,
    /// Its name in that log.
    pub name: String,
}

/// Exactly one group, for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct GroupKey {
    /// Its log.
    pub log: LogUid,
    /// Its number.
    pub id: GroupId,
}

/// A change to a group. Those from `Join` on are made by a [`Cursor`].
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum GroupCommand {
    /// Makes a group, unless its name is taken. Gives [`Outcome::Done`].
    Create(GroupRef, Box<Settings>, Start),
    /// Changes settings. A resize takes effect once every lane is drained. Gives [`Outcome::Done`].
    Update(GroupRef, Update),
    /// Moves all progress, and voids every grant. Gives [`Outcome::Done`].
    Reset(GroupRef, Start),
    /// Deletes a group, and ends its members. Gives [`Outcome::Done`].
    Delete(GroupRef),
    /// Queues at most so many of the parked events in a range again. Gives [`GroupOutcome::Replayed`].
    Replay(GroupRef, Range<Position>, u32),
    /// Adds a member with this client name, in place of any under the ticket. Gives [`GroupOutcome::Joined`].
    Join(GroupKey, Ticket, String),
    /// Ends the member under the ticket, if there is one. Gives [`Outcome::Done`].
    Leave(Ticket),
    /// News of a member's lanes. Gives [`GroupOutcome::Reported`].
    Report(GroupKey, Vec<LaneReport>),
    /// Adds events to a shared group's queue. Gives [`Outcome::Done`].
    Offer(GroupKey, Offer),
    /// News of a member's leases. Gives [`GroupOutcome::Settled`].
    Settle(GroupKey, Settlement),
}

/// What a [`GroupCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum GroupOutcome {
    /// The new member.
    Joined(MemberId),
    /// The reports have been recorded, except for some.
    Reported {
        /// The lanes whose grants no longer stood.
        ignored: Vec<u32>,
    },
    /// The acks have been recorded, except for some.
    Settled {
        /// The events that were no longer the member's.
        ignored: Vec<Position>,
    },
    /// What became of parked events.
    Replayed(Replayed),
}

impl GroupRef {
    fn check(&self) -> Result<(), Refusal> {
        self.log.check().and(check_name("group", &self.name))
    }
}

impl GroupCommand {
    /// The group that the command names, unless it comes from a cursor.
    pub fn named_group(&self) -> Option<&GroupRef> {
        match self {
            Self::Create(group, ..)
            | Self::Update(group, _)
            | Self::Reset(group, _)
            | Self::Delete(group)
            | Self::Replay(group, ..) => Some(group),
            Self::Join(..) | Self::Leave(_) | Self::Report(..) | Self::Offer(..) | Self::Settle(..) => None,
        }
    }

    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.named_group().map_or(Ok(()), GroupRef::check)?;
        match self {
            Self::Create(_, settings, _) => settings.check(limits),
            Self::Update(_, update) => update.check(limits),
            Self::Join(_, _, client) if !client.is_empty() => check_name("client", client),
            Self::Replay(_, _, 0) => Reason::Invalid.refuse("a replay needs a limit of at least 1"),
            _ => Ok(()),
        }
    }
}

pub(super) fn apply(apply: &mut Apply, command: GroupCommand) -> Result<Outcome, Failure> {
    let done = |()| Outcome::Done;
    match command {
        GroupCommand::Create(group, settings, start) => {
            catalog::create(apply, &group, *settings, start).map(done)
        }
        GroupCommand::Update(group, update) => catalog::update(apply, &group, update).map(done),
        GroupCommand::Reset(group, start) => catalog::reset(apply, &group, start).map(done),
        GroupCommand::Delete(group) => catalog::delete(apply, &group).map(done),
        GroupCommand::Replay(group, range, most) => {
            parked::replay(apply, &group, range, most).map(Outcome::Group)
        }
        GroupCommand::Join(key, ticket, client) => {
            members::join(apply, key, ticket, client).map(Outcome::Group)
        }
        GroupCommand::Leave(ticket) => Ok(members::leave(apply, ticket).map(done)?),
        GroupCommand::Report(key, reports) => lanes::report(apply, key, reports).map(Outcome::Group),
        GroupCommand::Offer(key, offer) => queue::offer(apply, key, offer).map(done),
        GroupCommand::Settle(key, settlement) => queue::settle(apply, key, settlement).map(Outcome::Group),
    }
}

/// Where a group's rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
struct Group {
    log: LogId,
    id: u64,
}

impl From<GroupKey> for Group {
    fn from(key: GroupKey) -> Self {
        Self { log: key.log.log, id: key.id.0 }
    }
}

impl Group {
    fn state(self, view: &View) -> Result<Option<State>, Fault> {
        view.get(self.log, &self.id)
    }

    /// Raised when lanes change hands, and when the group is changed, reset or deleted.
    fn changed(self) -> Signal {
        Signal::named("group", &self.id.to_be_bytes())
    }

    /// Raised by any change to a shared group's queue.
    fn queue_changed(self) -> Signal {
        Signal::named("group queue", &self.id.to_be_bytes())
    }

    /// Makes sure that the group is reviewed by `due`. `review` is when its alarm is set for.
    fn review_by(
        self,
        apply: &mut Apply,
        review: &mut Option<Timestamp>,
        due: Option<Timestamp>,
    ) -> Result<(), Fault> {
        let Some(due) = due.filter(|due| review.is_none_or(|review| *due < review)) else { return Ok(()) };
        if let Some(later) = review.replace(due) {
            apply.clear_alarm(&Chore::Review(self).at(later));
        }
        apply.set_alarm(Chore::Review(self).at(due))
    }
}

impl MemberId {
    /// Raised when the member's leases change, and when it is ended.
    fn changed(self) -> Signal {
        Signal::named("group member", &self.0.to_be_bytes())
    }
}

/// Who has been granted what.
#[derive(Encode, Decode)]
enum State {
    Ordered(lanes::Roster),
    Shared(queue::Queue),
}

impl Row for State {
    const TABLE: Table = Table::groups(2);
    type Key = u64;
}

/// What an alarm is about.
#[derive(Encode, Decode)]
enum Chore {
    /// A handover, a lease or a back-off may have run out.
    Review(Group),
    /// A deleted group has parked events left, from this position on.
    Sweep(Group, Position),
    /// A node that is gone has members left, from a ticket on. Those that joined since are spared.
    EndMembers { node: NodeId, from: Ticket, below: MemberId },
}

impl Chore {
    fn at(&self, due: Timestamp) -> Alarm {
        let log = match self {
            Self::Review(group) | Self::Sweep(group, _) => group.log,
            Self::EndMembers { .. } => LogId::CLUSTER,
        };
        Alarm { due, owner: Owner::Group, log, subject: codec::encode(self) }
    }
}

/// Acts on an alarm, and returns roughly how many bytes of work that was.
pub(super) fn ring(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    let before = apply.store().pending_bytes();
    match codec::decode(&alarm.subject) {
        Some(Chore::Review(group)) => match group.state(apply.view())? {
            Some(State::Ordered(roster)) => roster.review(apply, group)?,
            Some(State::Shared(queue)) => queue.review(apply, group)?,
            None => {}
        },
        Some(Chore::Sweep(group, from)) => parked::sweep(apply, group, from)?,
        Some(Chore::EndMembers { node, from, below }) => members::end_some(apply, node, from, below)?,
        None => {}
    }
    Ok(apply.store().pending_bytes() - before)
}
