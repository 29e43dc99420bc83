//! A group as an operator sees it.

use std::ops::Bound;

use quorlog_model::groups::{GroupId, GroupKey, LaneInfo, MemberId, Settings};

use super::catalog::{self, Named};
use super::group::{Group, GroupRef, GroupState};
use super::lanes::Roster;
use super::queue::Queue;
use crate::failure::Failure;
use crate::fault::Fault;

use crate::machine::logs::{self, LogInfo};
use crate::model::{NodeId, Position, Timestamp};
use crate::store::View;

/// A group at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupInfo {
    /// Its log.
    pub log: LogInfo,
    /// Its name.
    pub name: String,
    /// Its id.
    pub key: GroupKey,
    /// During a resize these have the new number of lanes, while `lanes` has the old.
    pub settings: Settings,
    /// Log time at its creation.
    pub created: Timestamp,
    /// In the order of joining.
    pub members: Vec<MemberInfo>,
    /// By number. A shared group has none.
    pub lanes: Vec<LaneInfo>,
    /// Every event below this is done, parked or expired.
    pub next: Position,
    /// At most this many kept events are still to do: those that no member has looked at yet all count.
    pub lag_events: u64,
    /// The commit time of the event at `next`, or of the oldest kept; `None` if the group has caught up.
    pub oldest_pending: Option<Timestamp>,
    /// How many events are parked.
    pub parked: u64,
    /// How many events were trimmed before a shared group was done with them, since its last reset. Those that
    /// no member had looked at all count.
    pub expired: u64,
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberInfo {
    /// Its number.
    pub id: MemberId,
    /// What its client calls itself.
    pub client: String,
    /// The node that the client is connected to.
    pub node: NodeId,
    /// The lanes or the events that it holds.
    pub held: u32,
    /// Whether it has lost a lane by making no progress, and has not been heard from since.
    pub stalled: bool,
}

impl GroupInfo {
    /// How long the oldest pending event has waited.
    pub fn lag_ms(&self, now: Timestamp) -> u64 {
        self.oldest_pending.map_or(0, |oldest| now.0.saturating_sub(oldest.0).max(0).cast_unsigned())
    }

    /// Whether events that an ordered group has not finished have been trimmed. It then needs a reset.
    pub fn is_behind_tail(&self) -> bool {
        self.next < self.log.tail
    }

    /// The member with this number.
    pub fn member(&self, id: MemberId) -> Option<&MemberInfo> {
        self.members.iter().find(|member| member.id == id)
    }

    fn add_lanes(&mut self, view: &View, roster: &Roster) -> Result<(), Fault> {
        for (lane, holding) in (0..).zip(&roster.lanes) {
            let progress = Group::from(self.key).progress(view, lane)?;
            let member = holding.map(|holding| holding.member);
            let closing = holding.is_some_and(|holding| holding.closed_until.is_some());
            self.lanes.push(LaneInfo { next: progress.next, member, closing, error: progress.error });
            self.members.iter_mut().filter(|each| Some(each.id) == member).for_each(|each| each.held += 1);
        }
        self.next = self.lanes.iter().map(|lane| lane.next).min().unwrap_or_default();
        self.lag_events = self.log.head.0.saturating_sub(self.next.max(self.log.tail).0);
        self.members.iter_mut().for_each(|member| member.stalled = roster.stalled.contains(&member.id));
        Ok(())
    }

    /// A trim does not touch the queue, so what has expired since its last change is worked out here.
    fn add_queue(&mut self, view: &View, queue: &Queue) -> Result<(), Fault> {
        let (group, tail) = (Group::from(self.key), self.log.tail);
        let mut pending: Vec<_> = queue.waiting.iter().map(|waiting| waiting.item.position).collect();
        pending.extend(queue.offers.positions(view, group)?);
        for member in &mut self.members {
            for (_, item) in group.leases(view, member.id)?.items() {
                pending.push(item.position);
                member.held += 1;
            }
        }
        let all = pending.len() as u64 + queue.backlogs.values().map(|backlog| backlog.count).sum::<u64>();
        pending.retain(|position| *position >= tail);
        let (backlogs, unread) = (queue.kept_backlogs(view, group, tail)?, queue.frontier.max(tail));
        let kept = pending.len() as u64 + backlogs.iter().map(|backlog| backlog.count).sum::<u64>();
        self.next = pending
            .into_iter()
            .chain(backlogs.iter().map(|backlog| backlog.first))
            .fold(unread, Position::min);
        self.lag_events = kept + self.log.head.0.saturating_sub(unread.0);
        self.expired = queue.expired + (all - kept) + (unread.0 - queue.frontier.0);
        self.parked = queue.parked.count;
        Ok(())
    }
}

/// The group that `named` means.
pub fn lookup(view: &View, named: &GroupRef) -> Result<GroupInfo, Failure> {
    named.check()?;
    let Some(log) = logs::lookup(view, &named.log)? else { return catalog::not_found(named) };
    let group = Group::named(view, log.uid.log, named)?;
    Ok(describe(view, log, named.name.clone(), group)?)
}

/// Up to `most` groups of `log` whose names sort after `after`, in order.
pub fn list(view: &View, log: &LogInfo, after: &str, most: usize) -> Result<Vec<GroupInfo>, Fault> {
    let names = view.scan::<Named>(log.uid.log, (Bound::Excluded(after.to_owned()), Bound::Unbounded));
    let describe = |(name, Named(id))| describe(view, log.clone(), name, Group { log: log.uid.log, id });
    names.take(most).map(|row| row.and_then(describe)).collect()
}

fn describe(view: &View, log: LogInfo, name: String, group: Group) -> Result<GroupInfo, Fault> {
    let (definition, state) = group.rows(view)?;
    let mut members = Vec::new();
    for id in state.members() {
        let member = group.member(view, id)?;
        members.extend(member.map(|member| MemberInfo {
            id,
            client: member.client,
            node: member.node,
            held: 0,
            stalled: false,
        }));
    }
    let mut info = GroupInfo {
        key: GroupKey { log: log.uid, id: GroupId(group.id) },
        log,
        name,
        settings: definition.settings,
        created: definition.created,
        members,
        lanes: Vec::new(),
        next: Position::default(),
        lag_events: 0,
        oldest_pending: None,
        parked: 0,
        expired: 0,
    };
    match &state {
        GroupState::Ordered(roster) => info.add_lanes(view, roster)?,
        GroupState::Shared(queue) => info.add_queue(view, queue)?,
    }
    let oldest = view.outlines().event(group.log, info.next.max(info.log.tail))?;
    info.oldest_pending = oldest.map(|stored| stored.committed);
    Ok(info)
}
