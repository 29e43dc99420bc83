//! Notices when a client that is still connected has stopped making progress in its lanes.
//!
//! A lane's clock runs while it has events out, or one that the client has no permit for. An ack in the lane
//! starts it again. So does an ack, in any lane, of an event that may have been ahead of the lane's in the
//! client's buffer. Acks of later events do not: the client has passed this lane over.

use std::collections::BTreeMap;
use std::mem;

use quorlog_model::groups::{GroupKey, LeaseId, MemberId};

use crate::machine::groups::commands::ReportStall;
use crate::machine::groups::lanes::Roster;
use crate::model::Position;

const TICK_MS: u64 = 1000;

/// An open lane, as its cursor has it at a tick.
#[derive(Clone, Copy, Debug)]
pub(super) struct LaneState {
    pub lease_id: LeaseId,
    /// The position after the last ack, and after the last delivery.
    pub acked: Position,
    pub sent: Position,
    /// An event that is held back for want of a permit.
    pub waits_at: Option<Position>,
}

#[derive(Clone, Copy, Debug)]
struct Clock {
    /// The lane when its clock was last set to 0 by a change of its own.
    lane: LaneState,
    /// Events below this may be ahead of the lane's in the client's buffer.
    horizon: Position,
    idle_ms: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Stalls {
    clocks: BTreeMap<LeaseId, Clock>,
    /// How long the client has neither acked nor taken a notice. It may hold lanes that it has not been told of.
    unreceptive_ms: u64,
    /// The client has answered for a lane that it no longer holds: since the last tick, and since the last review.
    heard_since_tick: bool,
    heard_since_review: bool,
    /// The leases to report. An empty list reports a recovery.
    report: Option<Vec<LeaseId>>,
    reporting: bool,
    /// The leases of the last stall. The cursor holds their lanes until it sees that the group has taken them.
    given_up: Vec<LeaseId>,
}

impl LaneState {
    fn has_events_out(&self) -> bool {
        self.acked < self.sent
    }

    fn is_idle(&self) -> bool {
        !self.has_events_out() && self.waits_at.is_none()
    }
}

impl Stalls {
    pub fn hear_of_former_lane(&mut self) {
        (self.heard_since_tick, self.heard_since_review) = (true, true);
    }

    pub fn has_given_up(&self, lease_id: LeaseId) -> bool {
        self.given_up.contains(&lease_id)
    }

    pub fn tick(&mut self, lanes: Vec<LaneState>) {
        if !self.reporting && self.report.is_none() {
            self.given_up.clear();
        }
        let (before, heard) = (mem::take(&mut self.clocks), mem::take(&mut self.heard_since_tick));
        let has_moved =
            |lane: &&LaneState| before.get(&lane.lease_id).is_some_and(|clock| clock.lane.acked < lane.acked);
        let least_ack = lanes.iter().filter(has_moved).map(|lane| lane.acked).min();
        let furthest = lanes.iter().map(|lane| lane.sent).max().unwrap_or_default();
        self.unreceptive_ms = if heard || least_ack.is_some() { 0 } else { self.unreceptive_ms + TICK_MS };
        for lane in lanes {
            let is_unchanged = |Clock { lane: then, .. }: &&Clock| {
                !then.is_idle()
                    && !lane.is_idle()
                    && (then.acked, then.has_events_out()) == (lane.acked, lane.has_events_out())
            };
            let clock = match before.get(&lane.lease_id).filter(is_unchanged) {
                None => Clock { lane, horizon: furthest.max(lane.waits_at.unwrap_or_default()), idle_ms: 0 },
                Some(&clock) if heard || least_ack.is_some_and(|acked| acked <= clock.horizon) => {
                    Clock { idle_ms: 0, ..clock }
                }
                Some(&clock) => Clock { idle_ms: clock.idle_ms + TICK_MS, ..clock },
            };
            self.clocks.insert(lane.lease_id, clock);
        }
    }

    /// Decides whether the group has something to be told.
    pub fn review(&mut self, roster: &Roster, member: Option<MemberId>, receptive: bool) {
        if receptive {
            self.unreceptive_ms = 0;
        }
        let Some(member) = member.filter(|_| !self.reporting) else { return };
        // What is heard while a stall is on its way counts once the roster shows that.
        let is_shown = !roster.lanes.iter().flatten().any(|holding| self.has_given_up(holding.lease_id));
        if is_shown && mem::take(&mut self.heard_since_review) && roster.stalled.contains(&member) {
            self.report = Some(Vec::new());
        }
        let timeout_ms = roster.stall_after_ms();
        let is_unreceptive = self.unreceptive_ms > timeout_ms;
        let has_run_out = |clock: &Clock| clock.idle_ms >= timeout_ms;
        if self.report.is_none()
            && (is_unreceptive || self.clocks.values().any(has_run_out))
            && roster.can_replace(member)
        {
            let held = roster.lanes.iter().flatten().filter(|holding| holding.member == member);
            let is_stalled =
                |lease_id: &LeaseId| is_unreceptive || self.clocks.get(lease_id).is_some_and(has_run_out);
            let leases: Vec<_> = held.map(|holding| holding.lease_id).filter(is_stalled).collect();
            if !leases.is_empty() {
                (self.given_up, self.report) = (leases.clone(), Some(leases));
            }
        }
    }

    pub fn next_report(&mut self, group: GroupKey, member: MemberId) -> Option<ReportStall> {
        let leases = self.report.take()?;
        self.reporting = true;
        Some(ReportStall { group, member, leases })
    }

    /// A stall that was not recorded is reported again after another time-out, and a recovery at once.
    pub fn answered(&mut self, report: &ReportStall, applied: bool) {
        self.reporting = false;
        self.heard_since_review |= report.leases.is_empty() && !applied;
        if !applied && !report.leases.is_empty() {
            self.clocks.clear();
            self.given_up.clear();
            self.unreceptive_ms = 0;
        }
    }
}
