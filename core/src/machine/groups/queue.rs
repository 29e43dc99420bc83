//! Shared groups: a queue of positions, and the leases that members hold on them.
//!
//! Every event below the frontier is waiting, in a backlog, leased, parked, expired or done, and only the first
//! four are written down. So an ack is the removal of one item, and can cover no other. Members read the log ahead and offer
//! what passes the filter. Each change ends by dealing waiting items out to members with room, in turn.
//!
//! A command touches the queue's row, and one row for each member whose leases change, however many events
//! it is about. What is long stays out of the queue's row: see `offers`, `backlog` and `busy`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use quorlog_model::groups::{GroupKey, Guarantee, LeaseId, MemberId, Shared};

use super::backlog::Backlog;
use super::catalog;
use super::failures::PREFERENCE_MS;
use super::group::{Group, GroupState, member_changed};
use super::offers::{Candidates, Offers};
use super::parked::ParkedSummary;
use crate::failure::Failure;
use crate::fault::Fault;
use crate::machine::groups::settings::backoff_after_ms;
use crate::machine::state::apply::Apply;

use crate::model::{NodeId, Position, Timestamp};
use crate::store::{Row, Table, View};

/// The most unacked events that one member holds.
pub const HELD_PER_MEMBER: u32 = 256;

/// The most that all members hold together. It bounds the queue's row, as all of them may come back.
pub(crate) const HELD_PER_GROUP: u32 = 16_384;

/// While this many events wait, no more are read for a member that cannot have any of them.
pub(crate) const LOOK_AHEAD: usize = 2048;

/// A member's news of its leases.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settlement {
    /// Its leases are the only ones that this can touch.
    pub member: MemberId,
    /// How often the group had been reset. News from before a reset counts for nothing.
    pub resets: u64,
    /// The events that are done, as ranges in order.
    pub acks: Vec<Range<Position>>,
    /// The events that have failed.
    pub nacks: Vec<Nack>,
    /// How many events the member will take, counted from its joining.
    pub allowed: Option<u64>,
    /// Its client is working on deliveries that came before this lease. The time-outs from it on start again.
    pub queued_from: Option<LeaseId>,
}

/// A delivery that has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nack {
    /// The event.
    pub position: Position,
    /// The delivery.
    pub lease_id: LeaseId,
    /// Kept if the event is parked.
    pub error: String,
    /// Whether another member should have it next.
    pub elsewhere: bool,
}

/// An event that is not done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Item {
    pub position: Position,
    /// Two keys with one hash wait for each other, and no worse.
    pub key: Option<u32>,
    pub deliveries: u32,
    pub failures: u32,
    /// How many of its failures it shared with other events, any of which may have been the cause.
    pub joint_failures: u32,
    /// It goes only to a member that holds no other event.
    pub alone: bool,
}

impl Item {
    pub fn new(position: Position, key: Option<u32>) -> Self {
        Self { position, key, deliveries: 0, failures: 0, joint_failures: 0, alone: false }
    }
}

pub(crate) struct Waiting {
    pub item: Item,
    pub retry: Option<Retry>,
}

#[derive(Clone, Copy)]
pub(crate) struct Retry {
    pub former: MemberId,
    /// Nobody gets the event before this.
    pub rest_until: Timestamp,
    /// The former holder does not get it before this, unless it is alone.
    pub shun_until: Timestamp,
}

/// What dealing needs to know of a member.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Consumer {
    pub member: MemberId,
    pub node: NodeId,
    pub held: u32,
    /// Events granted since it joined, and how far that may go.
    pub granted: u64,
    pub allowed: u64,
    /// It holds an event that must be alone.
    pub isolated: bool,
}

pub(crate) struct Lease {
    pub lease_id: LeaseId,
    pub due: Timestamp,
    pub items: Vec<Item>,
}

/// One member's leases, oldest first.
#[derive(Default)]
pub(crate) struct Leases(pub Vec<Lease>);

impl Row for Leases {
    const TABLE: Table = Table::groups(7);
    type Key = u64;
}

pub(crate) struct Queue {
    pub settings: Shared,
    pub resets: u64,
    /// The first position that has not been taken in.
    pub frontier: Position,
    /// The furthest that the frontier came before a reset.
    pub replay_below: Position,
    /// In order of position.
    pub waiting: Vec<Waiting>,
    /// The keys of leased items, in order, while it is being saved. Only format 1 stores them.
    pub busy: Vec<u32>,
    /// In the order of joining.
    pub consumers: Vec<Consumer>,
    /// The consumer that is dealt to first.
    pub turn: usize,
    pub parked: ParkedSummary,
    /// No lease runs out before this.
    pub leases_due: Option<Timestamp>,
    pub review: Option<Timestamp>,
    /// By key. Each of these keys also has an earlier event that is waiting or leased, which bounds them.
    pub backlogs: BTreeMap<u32, Backlog>,
    /// Events that were trimmed before they were done, since the last reset.
    pub expired: u64,
    pub offers: Offers,
    /// Whether the row was last written in format 1, whose rules then hold for one more change. Every save
    /// clears it, which lasts only once the cluster has format 2. So time-outs and the endings of members, which
    /// have no command to carry a rule, do what release 0.1 does for as long as a node may be running that.
    pub format_1_rules: bool,
}

impl Group {
    pub(crate) fn leases(self, view: &View, member: MemberId) -> Result<Leases, Fault> {
        Ok(view.get(self.log, &member.0)?.unwrap_or_default())
    }
}

impl Leases {
    fn renew(&mut self, from: LeaseId, due: Timestamp) {
        for lease in self.0.iter_mut().filter(|lease| lease.lease_id >= from) {
            lease.due = lease.due.max(due);
        }
    }

    pub fn items(&self) -> impl Iterator<Item = (LeaseId, &Item)> {
        self.0.iter().flat_map(|lease| lease.items.iter().map(|item| (lease.lease_id, item)))
    }
}

impl Consumer {
    /// How many more it would take now, if it may hold `share`.
    pub fn room(&self, share: u32) -> u64 {
        let share = if self.isolated { 0 } else { share };
        self.allowed.saturating_sub(self.granted).min(share.saturating_sub(self.held).into())
    }
}

fn load(apply: &Apply, key: GroupKey) -> Result<Queue, Failure> {
    match catalog::state(apply, key)? {
        GroupState::Shared(queue) => Ok(queue),
        GroupState::Ordered(_) => catalog::wrong_kind("a shared"),
    }
}

pub(crate) fn offer(apply: &mut Apply, key: GroupKey, offer: Candidates) -> Result<(), Failure> {
    let (group, mut queue) = (Group::from(key), load(apply, key)?);
    if !offer.range.contains(&queue.frontier) {
        return Ok(());
    }
    queue.expire_trimmed(apply, group)?;
    queue.accept(apply, group, offer)?;
    Ok(queue.save(apply, group)?)
}

pub(crate) fn settle(apply: &mut Apply, key: GroupKey, news: Settlement) -> Result<Vec<Position>, Failure> {
    let (group, mut queue, member) = (Group::from(key), load(apply, key)?, news.member);
    let acks = news.acks.iter().flat_map(|range| range.start.0..range.end.0);
    let mut unknown: BTreeSet<_> = acks.take(HELD_PER_GROUP as usize).map(Position).collect();
    if let Some(consumer) = queue.consumer(member) {
        consumer.allowed = news.allowed.unwrap_or(consumer.allowed);
        if news.resets == queue.resets {
            queue.ack(apply, group, member, &mut unknown)?;
            queue.nack(apply, group, member, &news.nacks)?;
            if let Some(from) = news.queued_from {
                queue.renew(apply, group, member, from)?;
            }
        }
        queue.save(apply, group)?;
    }
    if !unknown.is_empty() {
        tracing::debug!(rare = "stale_event_ack");
    }
    Ok(unknown.into_iter().collect())
}

impl Queue {
    pub fn create(apply: &mut Apply, group: Group, settings: Shared, start: Position) -> Result<(), Fault> {
        let queue = Self {
            settings,
            resets: 0,
            frontier: start,
            replay_below: Position::default(),
            waiting: Vec::new(),
            busy: Vec::new(),
            consumers: Vec::new(),
            turn: 0,
            parked: ParkedSummary::default(),
            leases_due: None,
            review: None,
            backlogs: BTreeMap::new(),
            expired: 0,
            offers: Offers::default(),
            format_1_rules: false,
        };
        queue.save(apply, group)
    }

    pub fn configure(self, apply: &mut Apply, group: Group, settings: Shared) -> Result<(), Fault> {
        Self { settings, ..self }.save(apply, group)
    }

    pub fn add(
        mut self,
        apply: &mut Apply,
        group: Group,
        member: MemberId,
        node: NodeId,
    ) -> Result<(), Fault> {
        self.consumers.push(Consumer { member, node, held: 0, granted: 0, allowed: 0, isolated: false });
        self.save(apply, group)
    }

    pub fn remove(mut self, apply: &mut Apply, group: Group, member: MemberId) -> Result<(), Fault> {
        self.abandon(apply, group, member)?;
        self.consumers.retain(|consumer| consumer.member != member);
        // Another member of its node may have to read ahead now.
        apply.signal(group.changed());
        self.save(apply, group)
    }

    pub fn reset(mut self, apply: &mut Apply, group: Group, start: Position) -> Result<(), Fault> {
        self.drop_rows(apply, group)?;
        self.consumers.iter_mut().for_each(|consumer| (consumer.held, consumer.isolated) = (0, false));
        let (resets, replay_below) = (self.resets + 1, self.replay_below.max(self.frontier));
        Self {
            resets,
            frontier: start,
            replay_below,
            waiting: Vec::new(),
            busy: Vec::new(),
            expired: 0,
            ..self
        }
        .save(apply, group)
    }

    /// Deletes its leases, offers and backlogs.
    pub fn drop_rows(&mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        for consumer in &self.consumers {
            apply.store().delete::<Leases>(group.log, &consumer.member.0);
        }
        apply.state.busy_keys.forget(group);
        self.offers.clear(apply, group);
        self.drop_backlogs(apply, group)
    }

    /// Takes back the leases that have run out, and deals the events that have rested.
    pub fn review(mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        let now = apply.now();
        self.review = None;
        if self.leases_due.take_if(|due| *due <= now).is_some() {
            let holders = self.consumers.iter().filter(|consumer| consumer.held > 0);
            for member in holders.map(|consumer| consumer.member).collect::<Vec<_>>() {
                self.time_out(apply, group, member)?;
            }
        }
        self.save(apply, group)
    }

    /// Finishes the events in `positions` that are the member's, and leaves the others there. An ack that
    /// comes after the lease has run out still counts, as long as the event waits for its next delivery or is
    /// parked.
    pub fn ack(
        &mut self,
        apply: &mut Apply,
        group: Group,
        member: MemberId,
        positions: &mut BTreeSet<Position>,
    ) -> Result<(), Fault> {
        if positions.is_empty() {
            return Ok(());
        }
        self.take_answered(apply, group, member, |_, position| positions.remove(&position))?;
        if !self.format_1_rules && !positions.is_empty() {
            // The member is still working through leases that have ended, and all that it holds came after them.
            self.renew(apply, group, member, LeaseId::default())?;
            for position in positions.clone() {
                if self.parked.release(apply, group, position)? {
                    positions.remove(&position);
                }
            }
        }
        let was_members = |waiting: &Waiting| waiting.retry.is_some_and(|retry| retry.former == member);
        self.waiting.retain(|waiting| !(was_members(waiting) && positions.remove(&waiting.item.position)));
        Ok(())
    }

    /// Queues an event below the frontier as if it were new.
    pub fn requeue(&mut self, item: Item) {
        self.waiting.push(Waiting { item: Item::new(item.position, item.key), retry: None });
    }

    /// Starts the time-outs of the member's leases again, from the lease `from` on.
    fn renew(&self, apply: &mut Apply, group: Group, member: MemberId, from: LeaseId) -> Result<(), Fault> {
        let mut leases = group.leases(apply.view(), member)?;
        if leases.0.last().is_some_and(|lease| lease.lease_id >= from) {
            leases.renew(from, apply.now().after_ms(self.settings.delivery_timeout_ms));
            apply.store().put(group.log, &member.0, &leases);
        }
        Ok(())
    }

    /// As [`Queue::take_back`], for events that the member has acked or nacked. What was delivered with them or
    /// after them has been waiting its turn, and its time-out starts again. What came before has been passed over.
    pub fn take_answered(
        &mut self,
        apply: &mut Apply,
        group: Group,
        member: MemberId,
        chosen: impl FnMut(LeaseId, Position) -> bool,
    ) -> Result<Vec<Item>, Fault> {
        let due = apply.now().after_ms(self.settings.delivery_timeout_ms);
        self.take(apply, group, member, (!self.format_1_rules).then_some(due), chosen)
    }

    /// Removes the `chosen` items from a member's leases, and frees their keys.
    pub fn take_back(
        &mut self,
        apply: &mut Apply,
        group: Group,
        member: MemberId,
        chosen: impl FnMut(LeaseId, Position) -> bool,
    ) -> Result<Vec<Item>, Fault> {
        self.take(apply, group, member, None, chosen)
    }

    fn take(
        &mut self,
        apply: &mut Apply,
        group: Group,
        member: MemberId,
        renew_until: Option<Timestamp>,
        mut chosen: impl FnMut(LeaseId, Position) -> bool,
    ) -> Result<Vec<Item>, Fault> {
        let (mut leases, mut taken) = (group.leases(apply.view(), member)?, Vec::new());
        let mut first_touched = None;
        leases.0.retain_mut(|Lease { lease_id, items, .. }| {
            taken.extend(items.extract_if(.., |item| chosen(*lease_id, item.position)));
            first_touched = first_touched.or((!taken.is_empty()).then_some(*lease_id));
            !items.is_empty()
        });
        let Some(first_touched) = first_touched else { return Ok(taken) };
        if let Some(due) = renew_until {
            leases.renew(first_touched, due);
        }
        self.free_keys(apply, group, &taken.iter().filter_map(|item| item.key).collect());
        if let Some(consumer) = self.consumer(member) {
            consumer.held -= taken.len() as u32;
            consumer.isolated = false;
        }
        if leases.0.is_empty() {
            apply.store().delete::<Leases>(group.log, &member.0);
        } else {
            apply.store().put(group.log, &member.0, &leases);
        }
        apply.signal(member_changed(member));
        Ok(taken)
    }

    pub fn consumer(&mut self, member: MemberId) -> Option<&mut Consumer> {
        self.consumers.iter_mut().find(|consumer| consumer.member == member)
    }

    /// The most that one member may hold.
    pub fn share(&self) -> u32 {
        match self.settings.guarantee {
            Guarantee::OneAtATime => 1,
            Guarantee::AtMostOnce | Guarantee::AtLeastOnce => {
                (HELD_PER_GROUP / self.consumers.len().max(1) as u32).clamp(1, HELD_PER_MEMBER)
            }
        }
    }

    /// How many more events its members would take now.
    pub fn room(&self) -> usize {
        let share = self.share();
        self.consumers.iter().map(|consumer| consumer.room(share) as usize).sum()
    }

    /// The first event that is neither leased, parked, expired nor done.
    pub fn first_unleased(&self) -> Position {
        let waiting = self.waiting.first().map_or(self.frontier, |waiting| waiting.item.position);
        self.backlogs
            .values()
            .map(|backlog| backlog.first)
            .chain(self.offers.start())
            .fold(waiting, Position::min)
    }

    /// Counts and drops what the log no longer keeps. A leased event is left to its member, which may have it.
    fn expire_trimmed(&mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        if self.format_1_rules {
            return Ok(());
        }
        let (tail, before) = (group.tail(apply.view()), self.expired);
        self.draw_below(apply, group, tail)?;
        self.expired += self.waiting.extract_if(.., |waiting| waiting.item.position < tail).count() as u64;
        self.expired += tail.0.saturating_sub(self.frontier.0) + self.trim_backlogs(apply, group, tail)?;
        self.frontier = self.frontier.max(tail);
        if self.expired > before {
            tracing::debug!(rare = "event_expired");
        }
        Ok(())
    }

    fn lease_out(&mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        let due = apply.now().after_ms(self.settings.delivery_timeout_ms);
        let hands = self.deal(apply.now()).into_iter().enumerate();
        for (consumer, items) in hands.filter(|(_, items)| !items.is_empty()) {
            let member = self.consumers[consumer].member;
            let mut leases = group.leases(apply.view(), member)?;
            leases.0.push(Lease { lease_id: LeaseId(apply.fresh_id()), due, items });
            apply.store().put(group.log, &member.0, &leases);
            apply.signal(member_changed(member));
            self.leases_due = Some(self.leases_due.map_or(due, |earlier| earlier.min(due)));
        }
        Ok(())
    }

    /// Deals out what can be, and saves the queue.
    pub fn save(mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        let now = apply.now();
        self.expire_trimmed(apply, group)?;
        self.recall_busy_keys(apply, group)?;
        self.draw_on_backlogs(apply, group)?;
        self.waiting.sort_by_key(|waiting| waiting.item.position);
        self.draw_on_offers(apply, group)?;
        // Log time steps back when a wrong clock is mended, and no event should rest for the difference.
        let longest_rest = now.after_ms(backoff_after_ms(&self.settings, u32::MAX));
        for retry in self.waiting.iter_mut().filter_map(|waiting| waiting.retry.as_mut()) {
            retry.rest_until = retry.rest_until.min(longest_rest);
            retry.shun_until = retry.shun_until.min(longest_rest.after_ms(PREFERENCE_MS));
        }
        self.lease_out(apply, group)?;
        if !std::mem::take(&mut self.format_1_rules) {
            self.make_room(apply, group);
            self.set_busy_keys_aside(apply, group);
        }
        let retries = self.waiting.iter().filter_map(|waiting| waiting.retry);
        let waits = retries.flat_map(|retry| [retry.rest_until, retry.shun_until]).filter(|end| *end > now);
        let next_review = waits.chain(self.leases_due).min();
        group.review_by(apply, &mut self.review, next_review)?;
        apply.store().put(group.log, &group.id, &GroupState::Shared(self));
        apply.signal(group.queue_changed());
        Ok(())
    }
}
