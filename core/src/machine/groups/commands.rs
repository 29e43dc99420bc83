//! The commands on groups: first those of operators, then those that a member's cursor makes.

use std::ops::Range;

use quorlog_model::groups::{GroupKey, LeaseId, MemberId, Replayed, Settings, Start};

use super::group::{GroupRef, Ticket};
use super::lanes::{self, LaneReport};
use super::offers::Candidates;
use super::queue::{self, Settlement};
use super::settings::{self, Update};
use super::{catalog, members, parked, stalls};
use crate::failure::{Failure, Reason, Refusal};
use crate::limits::Limits;
use crate::machine::logs::check_name;
use crate::machine::state::apply::{Apply, Change};
use crate::model::Position;

/// Makes a group, unless its name is taken.
#[derive(Clone, Debug, PartialEq)]
pub struct CreateGroup {
    /// The group's log and name.
    pub group: GroupRef,
    /// Some of them never change.
    pub settings: Settings,
    /// The first position that it delivers.
    pub start: Start,
}

impl Change for CreateGroup {
    type Answer = ();

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.group.check().and(settings::check(&self.settings, limits))
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        catalog::create(apply, &self.group, self.settings, self.start)
    }
}

/// Changes a group's settings. A resize takes effect once every lane is drained.
#[derive(Clone, Debug, PartialEq)]
pub struct UpdateGroup {
    /// The group's log and name.
    pub group: GroupRef,
    /// What to change.
    pub update: Update,
}

impl Change for UpdateGroup {
    type Answer = ();

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.group.check().and(self.update.check(limits))
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        catalog::update(apply, &self.group, self.update)
    }
}

/// Moves all of a group's progress, and voids every lease.
#[derive(Clone, Debug, PartialEq)]
pub struct ResetGroup {
    /// The group's log and name.
    pub group: GroupRef,
    /// The next position that it delivers.
    pub start: Start,
}

impl Change for ResetGroup {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.group.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        catalog::reset(apply, &self.group, self.start)
    }
}

/// Deletes a group, and ends its members.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteGroup {
    /// The group's log and name.
    pub group: GroupRef,
}

impl Change for DeleteGroup {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.group.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        catalog::delete(apply, &self.group)
    }
}

/// Queues parked events of a shared group again.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplayParked {
    /// The group's log and name.
    pub group: GroupRef,
    /// Only events in here are replayed.
    pub range: Range<Position>,
    /// At least 1.
    pub most: u32,
}

impl Change for ReplayParked {
    type Answer = Replayed;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.group.check()?;
        if self.most == 0 {
            return Reason::Invalid.refuse("a replay needs a limit of at least 1");
        }
        Ok(())
    }

    fn apply(self, apply: &mut Apply) -> Result<Replayed, Failure> {
        parked::replay(apply, &self.group, self.range, self.most)
    }
}

/// Takes a member's lanes or events from it at once, and ends its call.
#[derive(Clone, Debug, PartialEq)]
pub struct EvictMember {
    /// The group's log and name.
    pub group: GroupRef,
    /// As the group's status lists it.
    pub member: MemberId,
}

impl Change for EvictMember {
    type Answer = ();

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.group.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        members::evict(apply, &self.group, self.member)
    }
}

/// Adds a member, in place of any under the same ticket.
#[derive(Clone, Debug, PartialEq)]
pub struct JoinGroup {
    /// The group.
    pub group: GroupKey,
    /// The proposing node's name for the consumer.
    pub ticket: Ticket,
    /// What the client calls itself. It may be empty.
    pub client: String,
    /// Whether it counts on the default guarantee, at least once, without having named it.
    pub relies_on_default: bool,
}

impl Change for JoinGroup {
    type Answer = MemberId;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        if self.client.is_empty() { Ok(()) } else { check_name("client", &self.client) }
    }

    fn apply(self, apply: &mut Apply) -> Result<MemberId, Failure> {
        let member = members::join(apply, self.group, self.ticket, self.client)?;
        if self.relies_on_default {
            catalog::adopt_default_guarantee(apply, self.group.into())?;
        }
        Ok(member)
    }
}

/// Ends a member, if it is still there.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaveGroup {
    /// As it joined.
    pub ticket: Ticket,
}

impl Change for LeaveGroup {
    type Answer = ();

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        Ok(members::leave(apply, self.ticket)?)
    }
}

/// Records a member's progress in its lanes. Its answer is the lanes whose leases had ended.
#[derive(Clone, Debug, PartialEq)]
pub struct ReportLanes {
    /// The group.
    pub group: GroupKey,
    /// One for each lane that has news.
    pub reports: Vec<LaneReport>,
}

impl Change for ReportLanes {
    type Answer = Vec<u32>;

    fn apply(self, apply: &mut Apply) -> Result<Vec<u32>, Failure> {
        lanes::report(apply, self.group, self.reports)
    }
}

/// Says in which of its lanes a member's client has stopped making progress.
#[derive(Clone, Debug, PartialEq)]
pub struct ReportStall {
    /// The group.
    pub group: GroupKey,
    /// The member that holds the lanes.
    pub member: MemberId,
    /// The leases of the stalled lanes. An empty list says that the client is at work again.
    pub leases: Vec<LeaseId>,
}

impl Change for ReportStall {
    type Answer = ();

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        stalls::report(apply, self.group, self.member, &self.leases)
    }
}

/// Adds events to a shared group's queue.
#[derive(Clone, Debug, PartialEq)]
pub struct EnqueueEvents {
    /// The group.
    pub group: GroupKey,
    /// What a member has read ahead.
    pub candidates: Candidates,
}

impl Change for EnqueueEvents {
    type Answer = ();

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        queue::offer(apply, self.group, self.candidates)
    }
}

/// Records a member's acks and nacks. Its answer is the acked events that were no longer the member's.
#[derive(Clone, Debug, PartialEq)]
pub struct SettleEvents {
    /// The group.
    pub group: GroupKey,
    /// What the member has to say.
    pub settlement: Settlement,
}

impl Change for SettleEvents {
    type Answer = Vec<Position>;

    fn apply(self, apply: &mut Apply) -> Result<Vec<Position>, Failure> {
        queue::settle(apply, self.group, self.settlement)
    }
}
