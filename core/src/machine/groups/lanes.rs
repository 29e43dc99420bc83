//! Ordered groups: who holds each lane, and how far it has come.
//!
//! A lane is never taken from a member that is at work in it. It is closed, and given out again once the
//! member says that it is drained, or its time is up. So two members work on one lane only when one of them
//! has overstayed, and that one's acks no longer count. A resize and a reset close every lane.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use quorlog_model::groups::{GroupKey, LeaseId, MemberId, Ordered};

use super::catalog;
use super::group::{Group, GroupState};
use super::history::{History, MOST_LAYOUTS};
use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::model::{Position, Timestamp};
use crate::store::{Row, Table, View};

/// A member's news of one lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaneReport {
    /// Which lane.
    pub lane: u32,
    /// The report counts only while this stands.
    pub lease_id: LeaseId,
    /// Every event of the lane below this is done.
    pub next: Position,
    /// Why the member cannot go on. It is shown until the lane advances.
    pub error: Option<String>,
    /// The lane is closed, and the member has finished with it.
    pub drained: bool,
}

/// How far a lane has come. Each has a row of its own, so that an ack writes little.
#[derive(Default)]
pub(crate) struct Progress {
    pub next: Position,
    pub error: Option<String>,
}

impl Row for Progress {
    const TABLE: Table = Table::groups(5);
    /// The group and the lane.
    type Key = (u64, u32);
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Holding {
    pub member: MemberId,
    pub lease_id: LeaseId,
    /// When the lane is taken anyway, if it is closed.
    pub closed_until: Option<Timestamp>,
    /// The group has been reset since the lease.
    pub void: bool,
}

pub(crate) struct Roster {
    /// In the order of joining.
    pub members: Vec<MemberId>,
    pub lanes: Vec<Option<Holding>>,
    /// Differs from the number of lanes while a resize waits for them to drain.
    pub wanted_lanes: u32,
    pub handover_ms: u64,
    pub review: Option<Timestamp>,
    pub stall_timeout_ms: u64,
    /// The members that have lost a lane by stalling, and have not been heard from since. They get no lanes.
    pub stalled: Vec<MemberId>,
    /// How often a stalled member has come back, since the group last had no members.
    pub recoveries: u32,
}

impl Group {
    pub(crate) fn progress(self, view: &View, lane: u32) -> Result<Progress, Fault> {
        Ok(view.get(self.log, &(self.id, lane))?.unwrap_or_default())
    }

    pub(crate) fn set_progress(self, apply: &mut Apply, lane: u32, next: Position, error: Option<String>) {
        apply.store().put(self.log, &(self.id, lane), &Progress { next, error });
    }
}

pub(crate) fn report(
    apply: &mut Apply,
    key: GroupKey,
    reports: Vec<LaneReport>,
) -> Result<Vec<u32>, Failure> {
    let GroupState::Ordered(mut roster) = catalog::state(apply, key)? else {
        return catalog::wrong_kind("an ordered");
    };
    let (group, mut ignored, mut drained) = (Group::from(key), Vec::new(), BTreeMap::new());
    for report in reports {
        let lane = report.lane;
        let holding = roster.lanes.get(lane as usize).copied().flatten();
        let holding = holding.filter(|holding| holding.lease_id == report.lease_id);
        if holding.is_some_and(|holding| !holding.void) {
            let old = group.progress(apply.view(), lane)?;
            if report.next > old.next || report.error.is_some() {
                group.set_progress(apply, lane, report.next.max(old.next), report.error);
            }
        } else {
            tracing::debug!(rare = "stale_lane_ack");
            ignored.push(lane);
        }
        if let Some(holding) = holding.filter(|holding| report.drained && holding.closed_until.is_some()) {
            roster.lanes[lane as usize] = None;
            drained.insert(lane as usize, holding.member);
        }
    }
    if !drained.is_empty() {
        roster.rebalance(apply, group, &drained)?;
    }
    Ok(ignored)
}

impl Roster {
    pub fn create(apply: &mut Apply, group: Group, settings: &Ordered, start: Position) -> Result<(), Fault> {
        let Ordered { lanes: wanted_lanes, handover_ms, stall_timeout_ms, .. } = *settings;
        let lanes = vec![None; wanted_lanes as usize];
        let roster = Self {
            members: Vec::new(),
            lanes,
            wanted_lanes,
            handover_ms,
            review: None,
            stall_timeout_ms,
            stalled: Vec::new(),
            recoveries: 0,
        };
        roster.start_all(apply, group, start);
        roster.save(apply, group)
    }

    pub fn add(mut self, apply: &mut Apply, group: Group, member: MemberId) -> Result<(), Fault> {
        self.members.push(member);
        self.save(apply, group)
    }

    pub fn remove(mut self, apply: &mut Apply, group: Group, member: MemberId) -> Result<(), Fault> {
        self.members.retain(|each| *each != member);
        self.forget_stalls_of(member);
        for lane in &mut self.lanes {
            lane.take_if(|holding| holding.member == member);
        }
        self.save(apply, group)
    }

    /// Takes the closed lanes whose time is up.
    pub fn review(mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        let now = apply.now();
        for lane in &mut self.lanes {
            if lane.take_if(|holding| holding.closed_until.is_some_and(|until| until <= now)).is_some() {
                tracing::debug!(rare = "handover_timed_out");
            }
        }
        self.review = None;
        self.save(apply, group)
    }

    pub fn resize(mut self, apply: &mut Apply, group: Group, lanes: u32) -> Result<(), Failure> {
        let mut acked = History::of(apply.view(), group)?.acked;
        acked.forget_below(least(&self.progress(apply.view(), group)?));
        if acked.count() >= MOST_LAYOUTS && lanes as usize != self.lanes.len() {
            return Reason::FailedPrecondition.refuse(format!(
                "the group has not yet caught up with its last {MOST_LAYOUTS} resizes; let it consume, or reset it"
            ));
        }
        self.wanted_lanes = lanes;
        Ok(self.save(apply, group)?)
    }

    pub fn reset(mut self, apply: &mut Apply, group: Group, start: Position) -> Result<(), Fault> {
        let mut history = History::of(apply.view(), group)?;
        history.reset(self.progress(apply.view(), group)?);
        apply.store().put(group.log, &group.id, &history);
        self.start_all(apply, group, start);
        let until = apply.now().after_ms(self.handover_ms);
        for holding in self.lanes.iter_mut().flatten() {
            holding.void = true;
            holding.closed_until.get_or_insert(until);
        }
        self.save(apply, group)
    }

    /// Removes the rows that belong to the lanes.
    pub fn delete(&self, apply: &mut Apply, group: Group) {
        self.numbers().for_each(|lane| apply.store().delete::<Progress>(group.log, &(group.id, lane)));
        apply.store().delete::<History>(group.log, &group.id);
    }

    pub fn numbers(&self) -> std::ops::Range<u32> {
        0..self.lanes.len() as u32
    }

    /// The lane whose acks count under `lease`.
    pub fn lane_under(&self, lease_id: LeaseId) -> Option<u32> {
        let stands = |holding: Holding| holding.lease_id == lease_id && !holding.void;
        self.numbers().find(|lane| self.lanes[*lane as usize].is_some_and(stands))
    }

    fn progress(&self, view: &View, group: Group) -> Result<Vec<Position>, Fault> {
        self.numbers().map(|lane| Ok(group.progress(view, lane)?.next)).collect()
    }

    fn start_all(&self, apply: &mut Apply, group: Group, start: Position) {
        self.numbers().for_each(|lane| group.set_progress(apply, lane, start, None));
    }

    pub fn save(self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        self.rebalance(apply, group, &BTreeMap::new())
    }

    /// Takes the next step toward the wanted lanes, evenly held, and saves the roster. `drained` has the
    /// members that have just given lanes up.
    fn rebalance(
        mut self,
        apply: &mut Apply,
        group: Group,
        drained: &BTreeMap<usize, MemberId>,
    ) -> Result<(), Fault> {
        let until = apply.now().after_ms(self.handover_ms);
        // Log time steps back when a wrong clock is mended, and no handover should wait for the difference.
        for closed_until in
            self.lanes.iter_mut().flatten().filter_map(|holding| holding.closed_until.as_mut())
        {
            *closed_until = until.min(*closed_until);
        }
        if self.is_resizing() && self.lanes.iter().all(Option::is_none) {
            self.finish_resize(apply, group)?;
        }
        if self.is_resizing() {
            for holding in self.lanes.iter_mut().flatten() {
                holding.closed_until.get_or_insert(until);
            }
        } else {
            self.spread(until, drained, || LeaseId(apply.fresh_id()));
        }
        let due = self.lanes.iter().flatten().filter_map(|holding| holding.closed_until).min();
        group.review_by(apply, &mut self.review, due)?;
        apply.store().put(group.log, &group.id, &GroupState::Ordered(self));
        apply.signal(group.changed());
        Ok(())
    }

    fn is_resizing(&self) -> bool {
        self.lanes.len() != self.wanted_lanes as usize
    }

    fn finish_resize(&mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        tracing::debug!(rare = "group_resized");
        let (mut history, progress) =
            (History::of(apply.view(), group)?, self.progress(apply.view(), group)?);
        let start = least(&progress);
        history.acked.add(progress);
        history.acked.forget_below(start);
        self.delete(apply, group);
        self.lanes = vec![None; self.wanted_lanes as usize];
        self.start_all(apply, group, start);
        apply.store().put(group.log, &group.id, &history);
        Ok(())
    }

    /// Closes the lanes that a member has above its share, and gives out the free ones. The larger shares go
    /// to those that already have most, so that as few lanes move as can. A stalled member has no share: it
    /// keeps the lanes that it still has, and the rest are spread over the others.
    fn spread(
        &mut self,
        until: Timestamp,
        drained: &BTreeMap<usize, MemberId>,
        mut fresh_lease_id: impl FnMut() -> LeaseId,
    ) {
        let is_open = |holding: &&mut Holding| holding.closed_until.is_none();
        let mut open: BTreeMap<_, isize> = self.working().map(|member| (member, 0)).collect();
        let mut lanes = self.lanes.len();
        for holding in self.lanes.iter_mut().flatten().filter(is_open) {
            match open.get_mut(&holding.member) {
                Some(count) => *count += 1,
                None => lanes -= 1,
            }
        }
        let mut ranked: Vec<_> = open.into_iter().collect();
        ranked.sort_by_key(|(_, open)| Reverse(*open));
        let members = ranked.len();
        let share = |rank| (lanes / members + usize::from(rank < lanes % members)).cast_signed();
        let mut lacking: BTreeMap<_, _> = ranked
            .into_iter()
            .enumerate()
            .map(|(rank, (member, open))| (member, share(rank) - open))
            .collect();

        for holding in self.lanes.iter_mut().rev().flatten().filter(is_open) {
            if let Some(lacks) = lacking.get_mut(&holding.member).filter(|lacks| **lacks < 0) {
                *lacks += 1;
                holding.closed_until = Some(until);
            }
        }
        for (number, lane) in self.lanes.iter_mut().enumerate().filter(|(_, lane)| lane.is_none()) {
            let needy = lacking.iter_mut().filter(|(_, lacks)| **lacks > 0);
            let chosen = needy.min_by_key(|(member, lacks)| (drained.get(&number) != Some(member), -**lacks));
            let Some((&member, lacks)) = chosen else { break };
            *lacks -= 1;
            *lane = Some(Holding { member, lease_id: fresh_lease_id(), closed_until: None, void: false });
        }
    }
}

fn least(progress: &[Position]) -> Position {
    progress.iter().min().copied().unwrap_or_default()
}
