//! Ordered groups: lanes whose member is connected, and makes no progress.
//!
//! Only a member's cursor knows whether events are out, so it keeps the time and reports the stall. The lane
//! then goes to a member that has not stalled, if there is one.
//!
//! A member that comes back was slow, not hung. Two members that both need longer than the time-out would take
//! a lane from each other for ever, with no ack counting, so each return doubles the time-out.

use quorlog_model::groups::{GroupKey, LeaseId, MemberId};

use super::catalog;
use super::group::GroupState;
use super::lanes::Roster;
use crate::failure::Failure;
use crate::machine::state::apply::Apply;

pub(crate) fn report(
    apply: &mut Apply,
    key: GroupKey,
    member: MemberId,
    leases: &[LeaseId],
) -> Result<(), Failure> {
    let GroupState::Ordered(mut roster) = catalog::state(apply, key)? else {
        return catalog::wrong_kind("an ordered");
    };
    let changed = if leases.is_empty() { roster.recover(member) } else { roster.stall(member, leases) };
    if changed {
        roster.save(apply, key.into())?;
    }
    Ok(())
}

impl Roster {
    /// The members that have not stalled.
    pub fn working(&self) -> impl Iterator<Item = MemberId> {
        self.members.iter().copied().filter(|member| !self.stalled.contains(member))
    }

    /// Whether there is a member to take over from `member`.
    pub fn can_replace(&self, member: MemberId) -> bool {
        self.working().any(|other| other != member)
    }

    /// How long a lane may go without progress now.
    pub fn stall_after_ms(&self) -> u64 {
        self.stall_timeout_ms.saturating_mul(2_u64.saturating_pow(self.recoveries))
    }

    /// Follows the leaving of `member`. If only stalled members are left, they all get another try.
    pub fn forget_stalls_of(&mut self, member: MemberId) {
        self.stalled.retain(|each| *each != member);
        if self.working().next().is_none() {
            self.stalled.clear();
        }
        if self.members.is_empty() {
            self.recoveries = 0;
        }
    }

    /// Frees the lanes, and says whether there were any.
    fn stall(&mut self, member: MemberId, leases: &[LeaseId]) -> bool {
        if !self.can_replace(member) {
            return false;
        }
        let mut freed = false;
        for lane in &mut self.lanes {
            freed |= lane
                .take_if(|holding| holding.member == member && leases.contains(&holding.lease_id))
                .is_some();
        }
        if freed && !self.stalled.contains(&member) {
            tracing::debug!(rare = "lane_stalled");
            self.stalled.push(member);
        }
        freed
    }

    /// Says whether the member had stalled.
    fn recover(&mut self, member: MemberId) -> bool {
        let Some(place) = self.stalled.iter().position(|each| *each == member) else { return false };
        self.stalled.remove(place);
        self.recoveries = self.recoveries.saturating_add(1);
        true
    }
}
