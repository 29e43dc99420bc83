//! At which tick a cursor must report that its client has stalled, in which lanes, and when that it has recovered.

use std::collections::BTreeMap;
use std::mem;

use quorlog_core::groups::{LeaseId, ReportStall};
use quorlog_core::model::Position;

use super::super::facts::{Facts, Stance};
use super::super::{Verdict, same};
use super::Roster;

/// An open lane at a tick.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub acked: Position,
    pub sent: Position,
    /// An event that has no permit.
    pub waits_at: Option<Position>,
}

struct Clock {
    /// The lane when it last changed.
    began: Sample,
    /// The events below this may be ahead of the lane's in the client's buffer.
    horizon: Position,
    ticks: u64,
}

#[derive(Default)]
pub(super) struct Stalls {
    clocks: BTreeMap<LeaseId, Clock>,
    /// For how long the client has neither taken a notice nor acked.
    deaf_ticks: u64,
    /// Whether it has answered for a lane that it has lost: since the last tick, and unknown to the group.
    is_heard: bool,
    is_back: bool,
    /// The leases of the last stall.
    given_up: Vec<LeaseId>,
    /// The report that must be made next. An empty one is of a recovery.
    due: Option<Vec<LeaseId>>,
    is_reporting: bool,
}

impl Sample {
    /// Its last ack and whether it has events out, unless it has no work at all.
    fn work(&self) -> Option<(Position, bool)> {
        (self.acked < self.sent || self.waits_at.is_some()).then_some((self.acked, self.acked < self.sent))
    }
}

impl Stalls {
    /// The client has acked or drained the lane of this lease, or one that it does not hold.
    pub fn hear(&mut self, lease_id: Option<LeaseId>) {
        if lease_id.is_none_or(|lease_id| self.given_up.contains(&lease_id)) {
            (self.is_heard, self.is_back) = (true, true);
        }
    }

    pub fn tick(&mut self, lanes: BTreeMap<LeaseId, Sample>) {
        if !self.is_reporting && self.due.is_none() {
            self.given_up.clear();
        }
        let moved = lanes
            .iter()
            .filter(|(id, lane)| self.clocks.get(id).is_some_and(|it| it.began.acked < lane.acked));
        // An answer for a lost lane is of events that were ahead of all others.
        let acks = Vec::from_iter(
            moved.map(|(_, lane)| lane.acked).chain(mem::take(&mut self.is_heard).then_some(Position(0))),
        );
        self.deaf_ticks = if acks.is_empty() { self.deaf_ticks + 1 } else { 0 };
        self.clocks.retain(|id, clock| {
            lanes.get(id).is_some_and(|lane| lane.work().is_some() && lane.work() == clock.began.work())
        });
        for clock in self.clocks.values_mut() {
            clock.ticks = if acks.iter().any(|acked| *acked <= clock.horizon) { 0 } else { clock.ticks + 1 };
        }
        for (&id, &began) in &lanes {
            let horizon =
                lanes.values().map(|lane| lane.sent).chain(began.waits_at).max().unwrap_or_default();
            self.clocks.entry(id).or_insert(Clock { began, horizon, ticks: 0 });
        }
    }

    pub fn review(&mut self, roster: &Roster, facts: &Facts, stance: Stance) {
        if stance.is_receptive {
            self.deaf_ticks = 0;
        }
        let Some(member) = stance.member.filter(|_| !self.is_reporting) else { return };
        let is_recorded = roster.leases().all(|(_, lease)| !self.given_up.contains(&lease.id));
        if is_recorded && mem::take(&mut self.is_back) && roster.stalled.contains(&member) {
            self.due = Some(Vec::new());
        }
        let most_ticks = (roster.settings.stall_timeout_ms / 1000) << roster.recoveries;
        let has_stalled = |id: &LeaseId| {
            self.deaf_ticks > most_ticks || self.clocks.get(id).is_some_and(|it| it.ticks >= most_ticks)
        };
        let own = roster.leases().filter(|(_, lease)| lease.member == member).map(|(_, lease)| lease.id);
        let stalled = Vec::from_iter(own.filter(has_stalled));
        if self.due.is_none() && !stalled.is_empty() && roster.can_replace(facts, member) {
            (self.given_up, self.due) = (stalled.clone(), Some(stalled));
        }
    }

    pub fn propose(&mut self, report: &ReportStall, stance: Stance) -> Verdict {
        self.is_reporting = true;
        same(
            "a report of a stall",
            (Some(report.member), Some(report.leases.clone())),
            (stance.member, self.due.take()),
        )
    }

    /// A lost recovery is reported again at once, and a lost stall after another time-out.
    pub fn answered(&mut self, report: &ReportStall, is_applied: bool) {
        self.is_reporting = false;
        match (is_applied, report.leases.is_empty()) {
            (true, _) => {}
            (false, true) => self.is_back = true,
            (false, false) => (self.clocks, self.given_up, self.deaf_ticks) = Default::default(),
        }
    }

    pub fn rest(&self) -> Verdict {
        same("a stall or a recovery that was not reported", &self.due, &None)
    }
}
