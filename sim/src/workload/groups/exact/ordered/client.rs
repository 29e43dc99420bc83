//! What the cursor of an ordered group owes its client: each lane's events in order and within the permits, and
//! progress that is never ahead of the acks, nor left behind them.

use std::collections::BTreeMap;

use quorlog_core::failure::Reason;
use quorlog_core::groups::{Delivery, Feedback, LeaseId, Notice, Permits};
use quorlog_core::model::Position;
use quorlog_core::{Command, Outcome};

use super::super::facts::{Client, ENDLESS, Facts, Input, Stance, deliveries, kept_of};
use super::super::{Verdict, same};
use super::Roster;
use super::stalls::{Sample, Stalls};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    Closed,
    Drained,
    /// The cursor knows that the group has it back.
    Returned,
}

/// A lane as its client knows it.
#[derive(Debug, Default)]
struct Held {
    lease_id: LeaseId,
    phase: Phase,
    permits: u64,
    /// Its next event if it `has_event`, or else the head.
    read: Position,
    has_event: bool,
    /// The position after the last delivery, and after the last ack.
    sent: Position,
    acked: Position,
    /// Its progress at a tick, which the group must learn even with no ack.
    ticked: Position,
    /// An error that no command has taken yet.
    error: Option<String>,
}

#[derive(Default)]
pub(in super::super) struct OrderedClient {
    permits: u64,
    /// The permits that a lane opens with.
    lane_permits: u64,
    held: BTreeMap<u32, Held>,
    has_nacked: bool,
    stalls: Stalls,
}

impl Held {
    fn progress(&self) -> Position {
        if self.acked < self.sent { self.acked } else { self.read.max(self.acked) }
    }

    fn ack(&mut self, position: Position) {
        if self.acked <= position && position < self.read {
            (self.acked, self.error) = (position.next(), None);
        }
    }
}

impl Roster {
    /// The first event from `position` on that the lane `number` has to deliver.
    fn next_event<'a>(&self, facts: &'a Facts, number: u32, position: Position) -> Option<&'a Input> {
        let lanes = self.lanes.len() as u64;
        facts
            .wanted_from(position)
            .find(|input| input.hash % lanes == u64::from(number) && !self.done.has(input))
    }
}

impl OrderedClient {
    /// A tick shows the cursor the acks that appends have carried, and moves the clocks of its lanes.
    fn tick(&mut self, roster: &Roster) {
        for held in self.held.values_mut().filter(|held| held.acked < held.sent) {
            let recorded = roster.lane_under(held.lease_id).map(|number| roster.lanes[number].next);
            held.acked = held.acked.max(recorded.unwrap_or_default());
        }
        let sample = |held: &Held| {
            let waits_at = (held.has_event && held.permits.min(self.permits) == 0).then_some(held.read);
            (held.lease_id, Sample { acked: held.acked, sent: held.sent, waits_at })
        };
        let open = self.held.values().filter(|held| held.phase == Phase::Open).map(sample).collect();
        self.stalls.tick(open);
    }

    /// The lanes that close, and then those that open.
    fn follow(&mut self, roster: &Roster, stance: Stance) -> Vec<Notice> {
        let mut notices = Vec::new();
        self.held.retain(|&lane, held| {
            let lease = roster.leases().map(|(_, lease)| lease).find(|lease| lease.id == held.lease_id);
            if held.phase == Phase::Open && lease.is_none_or(|lease| lease.closed_until.is_some()) {
                held.phase = Phase::Closed;
                notices.push(Notice::Closed { lane, lease_id: held.lease_id });
            }
            lease.is_some()
        });
        for (lane, lease) in roster.leases().filter(|(_, lease)| Some(lease.member) == stance.member) {
            self.held.entry(lane).or_insert_with(|| {
                let (lease_id, from, is_open) =
                    (lease.id, roster.lanes[lane as usize].next, lease.closed_until.is_none());
                notices.extend(is_open.then_some(Notice::Opened { lane, lease_id, from }));
                let (phase, permits) =
                    (if is_open { Phase::Open } else { Phase::Drained }, self.lane_permits);
                Held { lease_id, phase, permits, read: from, sent: from, acked: from, ..Held::default() }
            });
        }
        notices
    }

    fn read(&mut self, roster: &Roster, facts: &Facts, notices: &[Notice]) -> Verdict {
        for found in deliveries(notices) {
            let held = self.held.get_mut(&found.lane);
            let held = held.filter(|held| held.phase == Phase::Open && held.permits.min(self.permits) > 0);
            let held =
                held.ok_or_else(|| format!("{found:?} came in a lane that is not open, or has no permit"))?;
            let expected = roster.next_event(facts, found.lane, held.read).map(|input| Delivery {
                lane: found.lane,
                replay: roster.replays.has(input),
                ..facts.delivery(input.stored.position, held.lease_id)
            });
            same("a lane's next delivery", Some(found), expected.as_ref())?;
            (held.permits, self.permits) = (held.permits - 1, self.permits - 1);
            (held.read, held.sent) = (found.stored.position.next(), found.stored.position.next());
        }
        for (&number, held) in self.held.iter_mut().filter(|(_, held)| held.phase == Phase::Open) {
            let next = roster.next_event(facts, number, held.read).map(|input| input.stored.position);
            same(
                "an event that has a permit and was not sent",
                next.filter(|_| held.permits.min(self.permits) > 0),
                None,
            )?;
            (held.read, held.has_event) = (next.unwrap_or(held.read.max(facts.head())), next.is_some());
        }
        Ok(())
    }
}

impl Client<Roster> for OrderedClient {
    fn new(permits: Permits) -> Self {
        let [permits, lane_permits] =
            [Permits::PerMember, Permits::PerLane].map(|it| if it == permits { 0 } else { ENDLESS });
        Self { permits, lane_permits, ..Self::default() }
    }

    fn hear(&mut self, feedback: &Feedback) {
        let held = match *feedback {
            _ if self.has_nacked => return,
            Feedback::Permit(more) => return self.permits = ENDLESS.min(self.permits + more),
            Feedback::Nack { .. } => return self.has_nacked = true,
            Feedback::Ack(receipt) => self.held.values_mut().find(|held| held.lease_id == receipt.lease_id),
            Feedback::AckLane(lane, _)
            | Feedback::Drained(lane)
            | Feedback::PermitLane(lane, _)
            | Feedback::LaneError(lane, _) => self.held.get_mut(&lane),
            Feedback::AckEvent(_) | Feedback::Queued(_) => return,
        };
        if !matches!(feedback, Feedback::PermitLane(..) | Feedback::LaneError(..)) {
            self.stalls.hear(held.as_ref().map(|held| held.lease_id));
        }
        match (held, feedback) {
            (Some(held), Feedback::Ack(receipt)) => held.ack(receipt.position),
            (Some(held), Feedback::AckLane(_, position)) => held.ack(*position),
            (Some(held), Feedback::Drained(_)) if held.phase == Phase::Closed => held.phase = Phase::Drained,
            (Some(held), Feedback::PermitLane(_, more)) => held.permits = ENDLESS.min(held.permits + more),
            (Some(held), Feedback::LaneError(_, error)) => held.error = Some(kept_of(error)),
            _ => {}
        }
    }

    fn look(
        &mut self,
        roster: &Roster,
        facts: &Facts,
        stance: Stance,
        found: Result<&[Notice], Reason>,
    ) -> Verdict {
        if self.has_nacked {
            return same("what follows a nack", found, Err(Reason::FailedPrecondition));
        }
        if stance.has_ticked {
            self.tick(roster);
        }
        self.stalls.review(roster, facts, stance);
        if stance.is_receptive {
            let expected = self.follow(roster, stance);
            if self.held.values().any(|held| held.phase == Phase::Open && held.read < facts.tail) {
                return same(
                    "what follows a trim past a lane",
                    found,
                    Err(Reason::Trimmed { tail: facts.tail }),
                );
            }
            let notices =
                found.map_err(|reason| format!("the cursor of an ordered group failed as {reason:?}"))?;
            let lanes = notices.iter().take_while(|notice| !matches!(notice, Notice::Events { .. }));
            same("the lanes that close and open", lanes.cloned().collect(), expected)?;
            self.read(roster, facts, notices)?;
        } else {
            same("the notices", found, Ok(&[]))?;
        }
        if stance.has_ticked && !stance.is_waiting && stance.member.is_some() {
            self.held.values_mut().for_each(|held| held.ticked = held.progress());
        }
        Ok(())
    }

    fn propose(&mut self, _: &Roster, stance: Stance, command: &Command) -> Verdict {
        match command {
            Command::ReportStall(report) => self.stalls.propose(report, stance),
            Command::ReportLanes(it) => it.reports.iter().try_for_each(|report| {
                let expected = self.held.get_mut(&report.lane);
                let expected = expected.map(|held| {
                    (held.lease_id, held.progress(), held.phase == Phase::Drained, held.error.take())
                });
                same(
                    "a lane's report",
                    Some((report.lease_id, report.next, report.drained, report.error.clone())),
                    expected,
                )
            }),
            _ => Ok(()),
        }
    }

    fn answered(&mut self, _: &Roster, command: &Command, outcome: Option<&Outcome>) {
        if let Command::ReportStall(report) = command {
            self.stalls.answered(report, outcome.is_some());
        }
        let Command::ReportLanes(it) = command else { return };
        for report in &it.reports {
            match self.held.values_mut().find(|held| held.lease_id == report.lease_id) {
                Some(held) if outcome.is_none() => {
                    held.ticked = Position(0);
                    held.error =
                        held.error.take().or(report.error.clone().filter(|_| held.acked <= report.next));
                }
                Some(held) if report.drained => held.phase = Phase::Returned,
                _ => {}
            }
        }
    }

    fn rest(&self, roster: &Roster, _: &Facts, stance: Stance) -> Verdict {
        for held in self.held.values() {
            let owed = if stance.is_closing { held.progress() } else { held.acked.max(held.ticked) };
            let is_behind =
                roster.lane_under(held.lease_id).is_some_and(|number| roster.lanes[number].next < owed);
            if is_behind || held.phase == Phase::Drained || held.error.is_some() {
                return Err(format!("a cursor has not told the group all about {held:?}"));
            }
        }
        if stance.is_closing { Ok(()) } else { self.stalls.rest() }
    }
}
