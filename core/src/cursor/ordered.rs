//! A member of an ordered group.
//!
//! One read of the log serves all the lanes that are at the same place. A lane that runs out of permits
//! stays behind, and is read for by itself until it meets the others again.

use std::collections::BTreeMap;

use quorlog_model::groups::{Delivery, GroupKey, LeaseId, MemberId, Notice};

use super::stall::{LaneState, Stalls};
use super::{Deliveries, ENDLESS_PERMITS, Feedback, Permits, Step, add_permits, if_at_hand};
use crate::failure::{Failure, Reason};
use crate::filter::LaneKey;
use crate::machine::dispatch::command::Command;
use crate::machine::groups::commands::ReportLanes;
use crate::machine::groups::history::{History, lane_of};
use crate::machine::groups::lanes::{LaneReport, Roster};
use crate::model::Position;
use crate::store::{Budget, Download, Pass};

/// However few the permits, a read is worth this many events.
const LEAST_READ: u64 = 64;

#[derive(Clone, Debug)]
pub(super) struct OrderedWork {
    key: LaneKey,
    history: History,
    held: BTreeMap<u32, Lane>,
    permits: u64,
    /// The permits that a lane opens with.
    lane_permits: u64,
    /// Where the last read ended. The next starts at the first lane past it, so that none starves.
    swept: Position,
    /// A tick has come: look for acks that appends have carried, then report all progress.
    refresh_due: bool,
    report_due: bool,
    reporting: bool,
    /// An event that the client has nacked. Nothing that it says after that counts.
    nacked: Option<Position>,
    pub stalls: Stalls,
    pub has_more: bool,
    pub downloads: Vec<Download>,
}

#[derive(Clone, Debug)]
struct Lane {
    lease_id: LeaseId,
    phase: Phase,
    permits: u64,
    /// The lane's events below this have been delivered.
    read: Position,
    /// Whether the event at `read` is known to be the lane's.
    at_event: bool,
    /// The position after the last delivery, and after the last ack.
    sent: Position,
    acked: Position,
    /// The progress that the group is known to have.
    recorded: Position,
    error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Open,
    Closed,
    Drained,
    /// The group knows that it is drained.
    Returned,
}

impl Lane {
    /// With nothing unacked, progress covers the events that were passed over, too.
    fn progress(&self) -> Position {
        if self.acked >= self.sent { self.read.max(self.acked) } else { self.acked }
    }

    /// Of an open lane. An event that has a permit waits for the cursor, and not for the client.
    fn state(&self, member_permits: u64) -> LaneState {
        let Self { lease_id, acked, sent, read, .. } = *self;
        LaneState { lease_id, acked, sent, waits_at: (!self.can_read(member_permits)).then_some(read) }
    }

    fn can_read(&self, member_permits: u64) -> bool {
        self.phase == Phase::Open && !(self.at_event && self.permits.min(member_permits) == 0)
    }

    /// An ack of what has not been read can only be from an earlier lease.
    fn ack(&mut self, position: Position) {
        if (self.acked..self.read).contains(&position) {
            (self.acked, self.error) = (position.next(), None);
        }
    }
}

impl OrderedWork {
    pub fn new(key: LaneKey, permits: Permits) -> Self {
        let endless_unless = |counted| if permits == counted { 0 } else { ENDLESS_PERMITS };
        Self {
            key,
            history: History::default(),
            held: BTreeMap::new(),
            permits: endless_unless(Permits::PerMember),
            lane_permits: endless_unless(Permits::PerLane),
            swept: Position::default(),
            refresh_due: false,
            report_due: false,
            reporting: false,
            nacked: None,
            stalls: Stalls::default(),
            has_more: false,
            downloads: Vec::new(),
        }
    }

    pub fn feed(&mut self, feedback: Feedback) {
        if self.nacked.is_some() {
            return;
        }
        let lane = match &feedback {
            Feedback::Permit(more) => return add_permits(&mut self.permits, *more),
            Feedback::Ack(receipt) => self.held.values_mut().find(|lane| lane.lease_id == receipt.lease_id),
            Feedback::PermitLane(lane, _)
            | Feedback::AckLane(lane, _)
            | Feedback::Drained(lane)
            | Feedback::LaneError(lane, _) => self.held.get_mut(lane),
            Feedback::Nack { position, .. } => {
                self.nacked = Some(*position);
                return;
            }
            Feedback::AckEvent(_) | Feedback::Queued(_) => None,
        };
        if matches!(feedback, Feedback::Ack(_) | Feedback::AckLane(..) | Feedback::Drained(_))
            && lane.as_ref().is_none_or(|lane| self.stalls.has_given_up(lane.lease_id))
        {
            self.stalls.hear_of_former_lane();
        }
        let Some(lane) = lane else { return };
        match feedback {
            Feedback::PermitLane(_, more) => add_permits(&mut lane.permits, more),
            Feedback::Ack(receipt) => lane.ack(receipt.position),
            Feedback::AckLane(_, position) => lane.ack(position),
            Feedback::Drained(_) if lane.phase == Phase::Closed => lane.phase = Phase::Drained,
            Feedback::LaneError(_, error) => lane.error = Some(error),
            _ => {}
        }
    }

    pub fn tick(&mut self) {
        self.refresh_due = true;
    }

    pub fn is_following(&self) -> bool {
        self.held.values().any(|lane| lane.can_read(self.permits))
    }

    pub fn advance<D: Deliveries>(
        &mut self,
        step: Step,
        roster: &Roster,
        member: Option<MemberId>,
        receptive: bool,
    ) -> Result<Vec<Notice<D>>, Failure> {
        self.has_more = false;
        if let Some(position) = self.nacked {
            return Reason::FailedPrecondition.refuse(format!(
                "the event at {position} was nacked, but {:?} is an ordered group, where a later ack would cover it; \
                 join again to get the event again, or use a shared group",
                step.subject.name
            ));
        }
        if std::mem::take(&mut self.refresh_due) {
            self.report_due = true;
            for (&number, lane) in self.held.iter_mut().filter(|(_, lane)| lane.acked < lane.sent) {
                if roster.lane_under(lane.lease_id) == Some(number) {
                    lane.recorded = step.group().progress(step.view, number)?.next;
                    lane.acked = lane.acked.max(lane.recorded);
                }
            }
            let open = self.held.values().filter(|lane| lane.phase == Phase::Open);
            self.stalls.tick(open.map(|lane| lane.state(self.permits)).collect());
        }
        self.stalls.review(roster, member, receptive);
        if !receptive {
            return Ok(Vec::new());
        }
        let mut notices = self.follow_roster(step, roster, member)?;
        if let Some(member) = member {
            let deliveries: D = self.read(step, roster.lanes.len())?;
            notices.extend((deliveries.count() > 0).then_some(Notice::Events { member, deliveries }));
        }
        Ok(notices)
    }

    /// Closes the lanes that are going or gone, then opens the new ones.
    fn follow_roster<D>(
        &mut self,
        step: Step,
        roster: &Roster,
        member: Option<MemberId>,
    ) -> Result<Vec<Notice<D>>, Failure> {
        let mut notices = Vec::new();
        self.held.retain(|&number, lane| {
            let holding = roster.lanes.get(number as usize).copied().flatten();
            let holding = holding.filter(|holding| holding.lease_id == lane.lease_id);
            if lane.phase == Phase::Open && holding.is_none_or(|holding| holding.closed_until.is_some()) {
                lane.phase = Phase::Closed;
                notices.push(Notice::Closed { lane: number, lease_id: lane.lease_id });
            }
            holding.is_some()
        });
        let before = self.held.len();
        for (number, holding) in (0..).zip(&roster.lanes) {
            let Some(holding) = holding.filter(|holding| Some(holding.member) == member) else { continue };
            if self.held.contains_key(&number) {
                continue;
            }
            let (lease_id, from) = (holding.lease_id, step.group().progress(step.view, number)?.next);
            // A lane that closed before the client heard of it has nothing to drain.
            let phase = if holding.closed_until.is_some() { Phase::Drained } else { Phase::Open };
            notices.extend((phase == Phase::Open).then_some(Notice::Opened { lane: number, lease_id, from }));
            let (permits, read, sent, acked, recorded) = (self.lane_permits, from, from, from, from);
            let lane =
                Lane { lease_id, phase, permits, read, at_event: false, sent, acked, recorded, error: None };
            self.held.insert(number, lane);
        }
        if self.held.len() > before {
            self.history = History::of(step.view, step.group())?;
        }
        Ok(notices)
    }

    /// Where the lanes are that could read on.
    fn places(&self, head: Position) -> impl Iterator<Item = Position> {
        let reading = self.held.values().filter(|lane| lane.can_read(self.permits));
        reading.map(|lane| lane.read).filter(move |read| *read < head)
    }

    fn read<D: Deliveries>(&mut self, step: Step, lanes: usize) -> Result<D, Failure> {
        let head = step.span.head;
        for lane in self.held.values().filter(|lane| lane.phase == Phase::Open) {
            step.check_kept(lane.read)?;
        }
        let Some(start) = self.places(head).min_by_key(|read| (*read <= self.swept, *read)) else {
            return Ok(D::default());
        };
        let most_permits = self.held.values().map(|lane| lane.permits).max().unwrap_or(0).min(self.permits);
        let worth = most_permits.saturating_mul(lanes as u64).max(LEAST_READ);
        let budget = Budget { events: worth.min(step.budget.events as u64) as usize, ..step.budget };

        let (mut deliveries, log) = (D::default(), step.group().log);
        let is_one_lane = lanes == 1 && self.history.acked.count() + self.history.replayed.count() == 0;
        if is_one_lane && step.subject.filter.matches_all() && most_permits > 0 {
            let budget = Budget { events: most_permits.min(budget.events as u64) as usize, ..budget };
            if self.copy(step, budget, &mut deliveries)? {
                return Ok(deliveries);
            }
        }

        let takes_part = |lane: &Lane| lane.can_read(self.permits) && lane.read >= start;
        let mut reading: BTreeMap<_, _> = self.held.iter_mut().filter(|(_, lane)| takes_part(lane)).collect();
        let rest = step.view.pass(log, start..head, Pass::AsStored, budget, |stored| {
            let (position, hash) = (stored.position, if is_one_lane { 0 } else { self.key.hash(stored) });
            let number = lane_of(hash, lanes) as u32;
            let Some(lane) = reading.get_mut(&number).filter(|lane| position >= lane.read) else {
                return Ok(());
            };
            if self.history.acked.covers(position, hash) || !step.wants(stored) {
                return Ok(());
            }
            if lane.permits.min(self.permits) == 0 {
                (lane.read, lane.at_event) = (position, true);
                reading.remove(&number);
                return Ok(());
            }
            (lane.permits, self.permits, lane.sent) = (lane.permits - 1, self.permits - 1, position.next());
            let (replay, tags) =
                (self.history.replayed.covers(position, hash), step.view.changed_tags(log, position)?);
            let delivery = Delivery { stored: (), lease_id: lane.lease_id, lane: number, attempt: 1, replay };
            match tags {
                None => deliveries.add(delivery, stored),
                Some(tags) => deliveries.add(delivery, &stored.with_tags(&tags)),
            }
            Ok(())
        });
        let Some(rest) = if_at_hand(rest, &mut self.downloads)? else { return Ok(deliveries) };
        let end = if rest.is_empty() { head } else { rest.start };
        for lane in reading.into_values().filter(|lane| lane.read < end) {
            (lane.read, lane.at_event) = (end, false);
        }
        self.swept = end;
        let has_more = self.places(head).next().is_some();
        self.has_more = has_more;
        Ok(deliveries)
    }

    /// Delivers in whole blocks to a lane that has every event, and says whether `deliveries` takes those.
    fn copy(
        &mut self,
        step: Step,
        budget: Budget,
        deliveries: &mut impl Deliveries,
    ) -> Result<bool, Failure> {
        let (Some(lane), head) = (self.held.get_mut(&0), step.span.head) else { return Ok(false) };
        let delivery = Delivery { stored: (), lease_id: lane.lease_id, lane: 0, attempt: 1, replay: false };
        let Some(blocks) = deliveries.blocks_for(&delivery) else { return Ok(false) };
        let rest = step.view.copy(step.group().log, lane.read..head, budget, blocks);
        if let Some(rest) = if_at_hand(rest, &mut self.downloads)? {
            let count = rest.start.0 - lane.read.0;
            (lane.permits, self.permits) = (lane.permits - count, self.permits - count);
            (lane.read, lane.sent, lane.at_event) = (rest.start, rest.start, rest.start < head);
            (self.swept, self.has_more) = (rest.start, lane.at_event && lane.can_read(self.permits));
        }
        Ok(true)
    }

    pub fn next_command(&mut self, key: GroupKey, member: MemberId, closing: bool) -> Option<Command> {
        if !closing && let Some(report) = self.stalls.next_report(key, member) {
            return Some(report.into());
        }
        if self.reporting {
            return None;
        }
        let all = std::mem::take(&mut self.report_due) || closing;
        let reports = self.held.iter_mut().filter_map(|(&number, lane)| {
            let (next, drained) = (lane.progress(), lane.phase == Phase::Drained);
            let moved = lane.recorded < if all { next } else { lane.acked };
            assert!(lane.acked <= lane.read.max(lane.recorded), "an ack is of an event that was read");
            let error = lane.error.take();
            let has_news = moved || drained || error.is_some();
            has_news.then_some(LaneReport { lane: number, lease_id: lane.lease_id, next, error, drained })
        });
        let reports: Vec<_> = reports.collect();
        self.reporting = !reports.is_empty();
        self.reporting.then_some(ReportLanes { group: key, reports }.into())
    }

    pub fn answered(&mut self, reports: Vec<LaneReport>, applied: bool) {
        self.reporting = false;
        for report in reports {
            let lane = self.held.get_mut(&report.lane).filter(|lane| lane.lease_id == report.lease_id);
            let Some(lane) = lane else { continue };
            if applied {
                lane.recorded = lane.recorded.max(report.next);
                lane.phase = if report.drained { Phase::Returned } else { lane.phase };
            } else if lane.acked <= report.next {
                lane.error = lane.error.take().or(report.error);
            }
        }
    }
}
