//! How a group is named, where its rows are, and what wakes its members.

use quorlog_model::groups::{GroupKey, MemberId};

use super::{lanes, queue};
use crate::codec;
use crate::failure::Refusal;
use crate::fault::Fault;
use crate::machine::logs::{LogRef, check_name};
use crate::machine::state::agenda::{Alarm, Owner};
use crate::machine::state::apply::Apply;
use crate::machine::state::signal::Signal;
use crate::model::{LogId, NodeId, Position, Timestamp};
use crate::store::{Row, Table, View};

/// The most that is kept of a member's description of an error.
pub const ERROR_BYTES: usize = 1024;

/// A node's name for one of its consumers, unique until the node restarts. The node picks it, so that it
/// can take back a join whose answer it never saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u64);

/// How a request names a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRef {
    /// Its log.
    pub log: LogRef,
    /// Its name in that log.
    pub name: String,
}

impl GroupRef {
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        self.log.check().and(check_name("group", &self.name))
    }
}

/// Where a group's rows are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub log: LogId,
    pub id: u64,
}

impl From<GroupKey> for Group {
    fn from(key: GroupKey) -> Self {
        Self { log: key.log.log, id: key.id.0 }
    }
}

impl Group {
    pub(crate) fn state(self, view: &View) -> Result<Option<GroupState>, Fault> {
        view.get(self.log, &self.id)
    }

    /// The oldest position that the group's log keeps.
    pub(crate) fn tail(self, view: &View) -> Position {
        view.span(self.log).unwrap_or_default().tail
    }

    /// Raised when lanes change hands, and when the group is changed, reset or deleted.
    pub(crate) fn changed(self) -> Signal {
        Signal::named("group", &self.id.to_be_bytes())
    }

    /// Raised by any change to a shared group's queue.
    pub(crate) fn queue_changed(self) -> Signal {
        Signal::named("group queue", &self.id.to_be_bytes())
    }

    /// Makes sure that the group is reviewed by `due`. `review` is when its alarm is set for.
    pub(crate) fn review_by(
        self,
        apply: &mut Apply,
        review: &mut Option<Timestamp>,
        due: Option<Timestamp>,
    ) -> Result<(), Fault> {
        let Some(due) = due.filter(|due| review.is_none_or(|review| *due < review)) else { return Ok(()) };
        if let Some(later) = review.replace(due) {
            apply.clear_alarm(&AlarmSubject::Review(self).at(later));
        }
        apply.set_alarm(AlarmSubject::Review(self).at(due))
    }
}

/// Raised when the member's leases change, and when it is ended.
pub(crate) fn member_changed(member: MemberId) -> Signal {
    Signal::named("group member", &member.0.to_be_bytes())
}

/// Who has been granted what.
pub(crate) enum GroupState {
    Ordered(lanes::Roster),
    Shared(queue::Queue),
}

impl Row for GroupState {
    const TABLE: Table = Table::groups(2);
    type Key = u64;
}

/// What an alarm is about.
pub(crate) enum AlarmSubject {
    /// A handover, a lease or a back-off may have run out.
    Review(Group),
    /// A deleted group has parked events left, from this position on.
    Sweep { group: Group, from: Position },
    /// A node that is gone has members left, from a ticket on. Those that joined since are spared.
    EndMembers { node: NodeId, from: Ticket, below: MemberId },
    /// A group that has been reset or deleted has backlogs left from before, from this key and position on.
    SweepBacklogs { group: Group, resets: u64, key: u32, from: Position },
}

impl AlarmSubject {
    pub(crate) fn at(&self, due: Timestamp) -> Alarm {
        let log = match self {
            Self::Review(group) | Self::Sweep { group, .. } | Self::SweepBacklogs { group, .. } => group.log,
            Self::EndMembers { .. } => LogId::CLUSTER,
        };
        Alarm { due, owner: Owner::Group, log, subject: codec::encode(self) }
    }
}
