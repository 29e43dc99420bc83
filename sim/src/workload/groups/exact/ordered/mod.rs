//! An ordered group as a list of lanes, each with its progress and its holder.

mod client;
mod stalls;

use std::collections::BTreeMap;

use quorlog_core::failure::{Reason, Thing};
use quorlog_core::groups::{
    self, Ack, GroupInfo, Kind, LaneInfo, LeaseId, MemberId, Ordered, Permits, ReportLanes, ReportStall,
    Settings, Update, UpdateGroup,
};
use quorlog_core::model::{Position, Timestamp};
use quorlog_core::read::View;
use quorlog_core::{Command, Outcome};

use super::bench::reason;
use super::driver::Action;
use super::facts::{Facts, Input, Model};
use super::member::Saying;
use super::{Verdict, keys, same};
use crate::Dice;

const MOST_RESIZES: usize = 8;

#[derive(Clone, Copy)]
struct Lease {
    member: MemberId,
    id: LeaseId,
    closed_until: Option<Timestamp>,
    /// The group has been reset since.
    is_void: bool,
}

#[derive(Clone, Default)]
struct Lane {
    next: Position,
    error: Option<String>,
    lease: Option<Lease>,
}

/// A set of events: for some numbers of lanes, how far each lane had come.
#[derive(Default)]
struct Passed(BTreeMap<usize, Vec<Position>>);

pub(super) struct Roster {
    settings: Ordered,
    lanes: Vec<Lane>,
    stalled: Vec<MemberId>,
    recoveries: u32,
    /// What was done before a resize, and before a reset.
    done: Passed,
    replays: Passed,
}

impl Passed {
    fn add(&mut self, progress: Vec<Position>) {
        let known = self.0.entry(progress.len()).or_insert_with(|| progress.clone());
        known.iter_mut().zip(progress).for_each(|(known, next)| *known = next.max(*known));
    }

    fn has(&self, input: &Input) -> bool {
        self.0
            .iter()
            .any(|(lanes, progress)| input.stored.position < progress[(input.hash % *lanes as u64) as usize])
    }
}

impl Roster {
    fn progress(&self) -> Vec<Position> {
        self.lanes.iter().map(|lane| lane.next).collect()
    }

    fn least(&self) -> Position {
        self.lanes.iter().map(|lane| lane.next).min().expect("a group has a lane")
    }

    fn leases(&self) -> impl Iterator<Item = (u32, Lease)> {
        (0..).zip(&self.lanes).filter_map(|(number, lane)| Some((number, lane.lease?)))
    }

    /// The lane in which acks under `lease_id` count.
    fn lane_under(&self, lease_id: LeaseId) -> Option<usize> {
        self.lanes
            .iter()
            .position(|lane| lane.lease.is_some_and(|lease| lease.id == lease_id && !lease.is_void))
    }

    fn working(&self, facts: &Facts) -> Vec<MemberId> {
        facts.group.members.iter().map(|member| member.id).filter(|id| !self.stalled.contains(id)).collect()
    }

    fn can_replace(&self, facts: &Facts, member: MemberId) -> bool {
        self.working(facts).iter().any(|other| *other != member)
    }

    /// Frees the lanes whose leases are `chosen`, and says how many they were.
    fn free(&mut self, chosen: impl Fn(&Lease) -> bool) -> usize {
        self.lanes.iter_mut().filter_map(|lane| lane.lease.take_if(|lease| chosen(lease))).count()
    }

    fn close_all(&mut self, facts: &Facts) {
        let until = facts.now.after_ms(self.settings.handover_ms);
        for lease in self.lanes.iter_mut().filter_map(|lane| lane.lease.as_mut()) {
            lease.closed_until.get_or_insert(until);
        }
    }

    /// Ends every change. `drained` says who has just given up which lane.
    fn save(&mut self, facts: &mut Facts, drained: &BTreeMap<usize, MemberId>) {
        let (until, wanted) = (facts.now.after_ms(self.settings.handover_ms), self.settings.lanes as usize);
        for lease in self.lanes.iter_mut().filter_map(|lane| lane.lease.as_mut()) {
            lease.closed_until = lease.closed_until.map(|earlier| earlier.min(until));
        }
        if self.lanes.len() != wanted && self.leases().next().is_none() {
            let next = self.least();
            self.done.add(self.progress());
            self.done.0.retain(|_, progress| progress.iter().any(|other| *other > next));
            self.lanes = vec![Lane { next, ..Lane::default() }; wanted];
        }
        if self.lanes.len() == wanted {
            self.spread(facts, until, drained);
        } else {
            self.close_all(facts);
        }
        facts.review_by(self.leases().filter_map(|(_, lease)| lease.closed_until).min());
    }

    /// Gives each working member an even share, and the larger shares to those that have most.
    fn spread(&mut self, facts: &mut Facts, until: Timestamp, drained: &BTreeMap<usize, MemberId>) {
        let open =
            |member| self.leases().filter(|(_, it)| it.member == member && it.closed_until.is_none()).count();
        let to_share = self.lanes.len() - self.stalled.iter().map(|member| open(*member)).sum::<usize>();
        let mut ranked = Vec::from_iter(self.working(facts).into_iter().map(|member| (open(member), member)));
        ranked.sort_by_key(|&(open, member)| (usize::MAX - open, member));
        let mut lacking = BTreeMap::new();
        for (rank, &(open, member)) in ranked.iter().enumerate() {
            let share = (to_share + ranked.len() - 1 - rank) / ranked.len();
            let own = self.lanes.iter_mut().filter_map(|lane| lane.lease.as_mut());
            let own = own.filter(|lease| lease.member == member && lease.closed_until.is_none());
            own.skip(share).for_each(|lease| lease.closed_until = Some(until));
            lacking.insert(member, share.saturating_sub(open));
        }
        for (number, lane) in self.lanes.iter_mut().enumerate().filter(|(_, lane)| lane.lease.is_none()) {
            lacking.retain(|_, lacks| *lacks > 0);
            let former = drained.get(&number).filter(|member| lacking.contains_key(member));
            let neediest = lacking.iter().rev().max_by_key(|(_, lacks)| **lacks).map(|(member, _)| member);
            let Some(&member) = former.or(neediest) else { break };
            lacking.entry(member).and_modify(|lacks| *lacks -= 1);
            lane.lease =
                Some(Lease { member, id: LeaseId(facts.fresh_id()), closed_until: None, is_void: false });
        }
    }

    fn report(&mut self, facts: &mut Facts, ReportLanes { reports, .. }: &ReportLanes) -> Vec<u32> {
        let (mut ignored, mut drained) = (Vec::new(), BTreeMap::new());
        for report in reports {
            match self.lane_under(report.lease_id).map(|number| &mut self.lanes[number]) {
                Some(lane) if report.next > lane.next => {
                    (lane.next, lane.error) = (report.next, report.error.clone())
                }
                Some(lane) => lane.error = report.error.clone().or(lane.error.take()),
                None => ignored.push(report.lane),
            }
            let is_drained = |lease: &mut Lease| {
                report.drained && lease.id == report.lease_id && lease.closed_until.is_some()
            };
            let lease =
                self.lanes.get_mut(report.lane as usize).and_then(|lane| lane.lease.take_if(is_drained));
            drained.extend(lease.map(|lease| (report.lane as usize, lease.member)));
        }
        if !drained.is_empty() {
            self.save(facts, &drained);
        }
        ignored
    }

    fn report_stall(&mut self, facts: &mut Facts, &ReportStall { member, ref leases, .. }: &ReportStall) {
        let had_stalled = self.stalled.contains(&member);
        if leases.is_empty() && had_stalled {
            self.stalled.retain(|each| *each != member);
            self.recoveries += 1;
        } else if self.can_replace(facts, member) && self.free(|lease| leases.contains(&lease.id)) > 0 {
            self.stalled.extend((!had_stalled).then_some(member));
        } else {
            return;
        }
        self.save(facts, &BTreeMap::new());
    }

    fn update(&mut self, facts: &mut Facts, update: &Update) -> Result<(), Reason> {
        let least = self.least();
        let behind =
            self.done.0.values().filter(|progress| progress.iter().any(|next| *next > least)).count();
        let is_resize = update.lanes.is_some_and(|lanes| lanes as usize != self.lanes.len());
        if update.shared.is_some() || update.change.is_some() || is_resize && behind >= MOST_RESIZES {
            return Err(Reason::FailedPrecondition);
        }
        if let Some(timeout_ms) = update.stall_timeout_ms {
            (self.settings.stall_timeout_ms, self.recoveries) = (timeout_ms, 0);
        }
        self.settings.lanes = update.lanes.unwrap_or(self.settings.lanes);
        facts.group.settings.kind = Kind::Ordered(self.settings.clone());
        if update.lanes.is_some() || update.stall_timeout_ms.is_some() {
            self.save(facts, &BTreeMap::new());
        }
        Ok(())
    }
}

impl Model for Roster {
    type Client = client::OrderedClient;

    fn draw(dice: &Dice) -> (Settings, Vec<Action>) {
        let usual = Ordered::new(dice.pick(&[1, 2, 3, 3, 4, 5, 7]), keys::draw_policy(dice));
        let (handover_ms, stall_timeout_ms) =
            (dice.pick(&[200, 15_000]), dice.pick(&[1000, 1000, 2000, 3000, 30_000]));
        let mut settings = Settings::new(Kind::Ordered(Ordered { handover_ms, stall_timeout_ms, ..usual }));
        if dice.chance(50) {
            settings.filter = keys::filter();
        }
        let mut opening = vec![Action::Append(12), Action::Join(Permits::PerMember)];
        // A member with no permits leaves its lanes at different places, so the group falls behind by each resize.
        if dice.chance(25) {
            let resize = |lanes| [Action::Tick, Action::Resize(lanes), Action::Say(Saying::Drained)];
            opening.extend(dice.shuffled(2..13).into_iter().flat_map(resize));
            opening.extend(dice.chance(50).then_some(Action::Reset));
        }
        (settings, opening)
    }

    fn new(facts: &Facts) -> Self {
        let Kind::Ordered(settings) = facts.group.settings.kind.clone() else {
            unreachable!("it has drawn them")
        };
        let (lanes, (stalled, recoveries, done, replays)) =
            (vec![Lane::default(); settings.lanes as usize], Default::default());
        Self { settings, lanes, stalled, recoveries, done, replays }
    }

    fn add(&mut self, facts: &mut Facts, _: MemberId) {
        self.save(facts, &BTreeMap::new());
    }

    fn remove(&mut self, facts: &mut Facts, member: MemberId) {
        self.free(|lease| lease.member == member);
        let is_anyone_working = !self.working(facts).is_empty();
        self.stalled.retain(|each| *each != member && is_anyone_working);
        if facts.group.members.is_empty() {
            self.recoveries = 0;
        }
        self.save(facts, &BTreeMap::new());
    }

    fn reset(&mut self, facts: &mut Facts, start: Position) {
        for progress in std::mem::take(&mut self.done).0.into_values().chain([self.progress()]) {
            self.replays.add(progress);
        }
        if self.replays.0.len() > MOST_RESIZES {
            let furthest = self.replays.0.values().flatten().max().copied();
            self.replays = Passed([(1, Vec::from_iter(furthest))].into());
        }
        for lane in &mut self.lanes {
            *lane = Lane {
                next: start,
                error: None,
                lease: lane.lease.map(|lease| Lease { is_void: true, ..lease }),
            };
        }
        self.close_all(facts);
        self.save(facts, &BTreeMap::new());
    }

    fn review(&mut self, facts: &mut Facts) {
        self.free(|lease| lease.closed_until.is_some_and(|until| until <= facts.now));
        self.save(facts, &BTreeMap::new());
    }

    fn check_carried(&self, facts: &Facts, ack: &Ack) -> Result<(), Reason> {
        let mut receipts = ack.receipts.clone();
        receipts.sort();
        receipts.iter().try_for_each(|receipt| match self.lane_under(receipt.lease_id) {
            Some(lane) if receipt.position >= self.lanes[lane].next => {
                match receipt.position < facts.head() {
                    true => Ok(()),
                    false => Err(Reason::OutOfRange { head: facts.head() }),
                }
            }
            _ => Err(Reason::NotFound(Thing::Lease)),
        })
    }

    fn commit_carried(&mut self, _: &mut Facts, ack: &Ack) {
        for receipt in &ack.receipts {
            let number = self.lane_under(receipt.lease_id).expect("the ack has been checked");
            let lane = &mut self.lanes[number];
            (lane.next, lane.error) = (lane.next.max(receipt.position.next()), None);
        }
    }

    fn apply(&mut self, facts: &mut Facts, command: &Command) -> Result<Outcome, Reason> {
        match command {
            Command::ReportLanes(reports) => return Ok(Outcome::Reported(self.report(facts, reports))),
            Command::ReportStall(report) => self.report_stall(facts, report),
            Command::UpdateGroup(UpdateGroup { update, .. }) => self.update(facts, update)?,
            _ => return Err(Reason::FailedPrecondition),
        }
        Ok(Outcome::Done)
    }

    fn describe(&self, facts: &Facts, info: &mut GroupInfo) {
        let describe = |Lane { next, error, lease }: Lane| LaneInfo {
            next,
            member: lease.map(|lease| lease.member),
            closing: lease.is_some_and(|lease| lease.closed_until.is_some()),
            error,
        };
        (info.lanes, info.next) = (self.lanes.iter().cloned().map(describe).collect(), self.least());
        info.lag_events = facts.head().0.saturating_sub(info.next.max(facts.tail).0);
        for member in &mut info.members {
            member.held = self.leases().filter(|(_, lease)| lease.member == member.id).count() as u32;
            member.stalled = self.stalled.contains(&member.id);
        }
    }

    fn check_parked(&self, facts: &Facts, view: &View, _: &Dice) -> Verdict {
        let found = groups::parked(view, facts.group.key, Position(0), 1).map_err(reason);
        same("the parked events of an ordered group", found, Err(Reason::FailedPrecondition))
    }
}
