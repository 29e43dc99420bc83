//! Shared groups: a queue of positions, and the leases that members hold on them.
//!
//! Every event below the frontier is waiting, leased, parked or done, and only the first three are written
//! down. So an ack is the removal of one item, and can cover no other. Members read the log ahead and offer
//! what passes the filter. Each change ends by dealing waiting items out to members with room, in turn.
//!
//! A command touches the queue's row, and one row for each member whose leases change, however many events
//! it is about.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use quorlog_model::groups::{GroupKey, Guarantee, LeaseId, MemberId, Shared};

use super::catalog;
use super::group::{Group, GroupState, member_changed};
use super::parked::ParkedSummary;
use crate::failure::Failure;
use crate::fault::Fault;
use crate::machine::groups::settings::backoff_after_ms;
use crate::machine::state::apply::Apply;
use crate::machine::state::texts;
use crate::model::{NodeId, Position, Timestamp};
use crate::planted::{self, Bug};
use crate::store::{Row, Table, View};

/// The most unacked events that one member holds.
pub const HELD_PER_MEMBER: u32 = 256;

/// The most that all members hold together. It bounds the queue's row, as all of them may come back.
const HELD_PER_GROUP: u32 = 16_384;

/// No more events are taken in while this many wait, for their key or for a member.
pub(crate) const LOOK_AHEAD: usize = 2048;

/// How long an event that would rather have another member waits for one.
const PREFERENCE_MS: u64 = 2000;

/// What a member has found in a stretch of the log. It is true whoever says it, and however late.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidates {
    /// The stretch.
    pub range: Range<Position>,
    /// The events in it that pass the filter, in order, each with the hash of any routing key.
    pub events: Vec<(Position, Option<u32>)>,
}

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
    /// The keys of leased items, in order.
    pub busy: Vec<u32>,
    /// In the order of joining.
    pub consumers: Vec<Consumer>,
    /// The consumer that is dealt to first.
    pub turn: usize,
    pub parked: ParkedSummary,
    /// No lease runs out before this.
    pub leases_due: Option<Timestamp>,
    pub review: Option<Timestamp>,
}

impl Group {
    pub(crate) fn leases(self, view: &View, member: MemberId) -> Result<Leases, Fault> {
        Ok(view.get(self.log, &member.0)?.unwrap_or_default())
    }
}

impl Leases {
    pub fn items(&self) -> impl Iterator<Item = (LeaseId, &Item)> {
        self.0.iter().flat_map(|lease| lease.items.iter().map(|item| (lease.lease_id, item)))
    }
}

impl Consumer {
    /// How many more it would take now, if it may hold `share`.
    pub fn room(&self, share: u32) -> u64 {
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
    let from = std::mem::replace(&mut queue.frontier, offer.range.end);
    for (position, key) in offer.events.into_iter().filter(|(position, _)| *position >= from) {
        if queue.waiting.len() >= LOOK_AHEAD {
            queue.frontier = position;
            break;
        }
        // After a reset the frontier passes parked events again.
        queue.parked.release(apply, group, position)?;
        queue.waiting.push(Waiting { item: Item { position, key, deliveries: 0, failures: 0 }, retry: None });
    }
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
        self.consumers.push(Consumer { member, node, held: 0, granted: 0, allowed: 0 });
        self.save(apply, group)
    }

    /// Only the member's oldest event counts as having failed. That is the one that may have crashed it,
    /// and the rest, which it only fetched ahead, should not be parked along with that.
    pub fn remove(mut self, apply: &mut Apply, group: Group, member: MemberId) -> Result<(), Fault> {
        let mut items = self.take_back(apply, group, member, |_, _| true)?.into_iter();
        if let Some(oldest) = items.next() {
            self.fail(apply, group, oldest, None, texts::CONSUMER_LEFT);
        }
        self.waiting.extend(items.map(|item| Waiting { item, retry: None }));
        self.consumers.retain(|consumer| consumer.member != member);
        // Another member of its node may have to read ahead now.
        apply.signal(group.changed());
        self.save(apply, group)
    }

    pub fn reset(mut self, apply: &mut Apply, group: Group, start: Position) -> Result<(), Fault> {
        self.drop_leases(apply, group);
        self.consumers.iter_mut().for_each(|consumer| consumer.held = 0);
        let (resets, replay_below) = (self.resets + 1, self.replay_below.max(self.frontier));
        Self { resets, frontier: start, replay_below, waiting: Vec::new(), busy: Vec::new(), ..self }
            .save(apply, group)
    }

    pub fn drop_leases(&self, apply: &mut Apply, group: Group) {
        self.consumers
            .iter()
            .for_each(|consumer| apply.store().delete::<Leases>(group.log, &consumer.member.0));
    }

    /// Takes back the leases that have run out, and deals the events that have rested.
    pub fn review(mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        let now = apply.now();
        self.review = None;
        if self.leases_due.take_if(|due| *due <= now).is_some() {
            let holders = self.consumers.iter().filter(|consumer| consumer.held > 0);
            for member in holders.map(|consumer| consumer.member).collect::<Vec<_>>() {
                self.expire(apply, group, member)?;
            }
        }
        self.save(apply, group)
    }

    fn expire(&mut self, apply: &mut Apply, group: Group, member: MemberId) -> Result<(), Fault> {
        let (now, leases) = (apply.now(), group.leases(apply.view(), member)?.0);
        let (late, timely): (Vec<_>, Vec<_>) = leases.iter().partition(|lease| lease.due <= now);
        self.leases_due = timely.iter().map(|lease| lease.due).chain(self.leases_due).min();
        if late.is_empty() {
            return Ok(());
        }
        tracing::debug!(rare = "delivery_timed_out");
        let late: BTreeSet<_> = late.iter().map(|lease| lease.lease_id).collect();
        let retry = Retry { former: member, rest_until: now, shun_until: now.after_ms(PREFERENCE_MS) };
        let error = texts::not_acked(self.settings.delivery_timeout_ms);
        for item in self.take_back(apply, group, member, |lease_id, _| late.contains(&lease_id))? {
            self.fail(apply, group, item, Some(retry), &error);
        }
        // A member that has stalled gets no more until it asks again.
        if let Some(consumer) = self.consumer(member) {
            consumer.allowed = consumer.granted;
        }
        Ok(())
    }

    /// Finishes the events in `positions` that are the member's, and leaves the others there. An ack that
    /// comes after the lease has run out still counts, as long as nobody else has been given the event.
    pub fn ack(
        &mut self,
        apply: &mut Apply,
        group: Group,
        member: MemberId,
        positions: &mut BTreeSet<Position>,
    ) -> Result<(), Fault> {
        let Some(&highest) = positions.last() else { return Ok(()) };
        self.take_back(apply, group, member, |_, position| {
            positions.remove(&position) || planted::is_on(Bug::ProgressJumpsUnacked) && position < highest
        })?;
        let was_members = |waiting: &Waiting| waiting.retry.is_some_and(|retry| retry.former == member);
        self.waiting.retain(|waiting| !(was_members(waiting) && positions.remove(&waiting.item.position)));
        Ok(())
    }

    fn nack(
        &mut self,
        apply: &mut Apply,
        group: Group,
        former: MemberId,
        nacks: &[Nack],
    ) -> Result<(), Fault> {
        if nacks.is_empty() {
            return Ok(());
        }
        let mut matched = Vec::new();
        let items = self.take_back(apply, group, former, |lease_id, position| {
            let nack = nacks.iter().find(|nack| (nack.lease_id, nack.position) == (lease_id, position));
            matched.extend(nack);
            nack.is_some()
        })?;
        for (item, nack) in items.into_iter().zip(matched) {
            let rest_until = apply.now().after_ms(backoff_after_ms(&self.settings, item.failures + 1));
            let shun_until = rest_until.after_ms(if nack.elsewhere { PREFERENCE_MS } else { 0 });
            self.fail(apply, group, item, Some(Retry { former, rest_until, shun_until }), &nack.error);
        }
        Ok(())
    }

    fn fail(&mut self, apply: &mut Apply, group: Group, mut item: Item, retry: Option<Retry>, error: &str) {
        item.failures += 1;
        if item.failures >= self.settings.max_deliveries {
            self.parked.park(apply, group, item, error);
        } else {
            self.waiting.push(Waiting { item, retry });
        }
    }

    /// Queues an event below the frontier as if it were new.
    pub fn requeue(&mut self, item: Item) {
        self.waiting.push(Waiting { item: Item { deliveries: 0, failures: 0, ..item }, retry: None });
    }

    /// Removes the `chosen` items from a member's leases, and frees their keys.
    fn take_back(
        &mut self,
        apply: &mut Apply,
        group: Group,
        member: MemberId,
        mut chosen: impl FnMut(LeaseId, Position) -> bool,
    ) -> Result<Vec<Item>, Fault> {
        let (mut leases, mut taken) = (group.leases(apply.view(), member)?, Vec::new());
        leases.0.retain_mut(|Lease { lease_id, items, .. }| {
            taken.extend(items.extract_if(.., |item| chosen(*lease_id, item.position)));
            !items.is_empty()
        });
        if taken.is_empty() {
            return Ok(taken);
        }
        let freed: BTreeSet<_> = taken.iter().filter_map(|item| item.key).collect();
        self.busy.retain(|key| !freed.contains(key));
        if let Some(consumer) = self.consumer(member) {
            consumer.held -= taken.len() as u32;
        }
        if leases.0.is_empty() {
            apply.store().delete::<Leases>(group.log, &member.0);
        } else {
            apply.store().put(group.log, &member.0, &leases);
        }
        apply.signal(member_changed(member));
        Ok(taken)
    }

    fn consumer(&mut self, member: MemberId) -> Option<&mut Consumer> {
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

    /// The first event that is neither leased, parked nor done.
    pub fn first_unleased(&self) -> Position {
        self.waiting.first().map_or(self.frontier, |waiting| waiting.item.position)
    }

    /// Deals out what can be, and saves the queue.
    pub fn save(mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        let now = apply.now();
        self.waiting.sort_by_key(|waiting| waiting.item.position);
        // Log time steps back when a wrong clock is mended, and no event should rest for the difference.
        let longest_rest = now.after_ms(backoff_after_ms(&self.settings, u32::MAX));
        for retry in self.waiting.iter_mut().filter_map(|waiting| waiting.retry.as_mut()) {
            retry.rest_until = retry.rest_until.min(longest_rest);
            retry.shun_until = retry.shun_until.min(longest_rest.after_ms(PREFERENCE_MS));
        }
        let due = now.after_ms(self.settings.delivery_timeout_ms);
        for (consumer, items) in self.deal(now).into_iter().enumerate().filter(|(_, items)| !items.is_empty())
        {
            let member = self.consumers[consumer].member;
            let mut leases = group.leases(apply.view(), member)?;
            leases.0.push(Lease { lease_id: LeaseId(apply.fresh_id()), due, items });
            apply.store().put(group.log, &member.0, &leases);
            apply.signal(member_changed(member));
            self.leases_due = Some(self.leases_due.map_or(due, |earlier| earlier.min(due)));
        }
        let retries = self.waiting.iter().filter_map(|waiting| waiting.retry);
        let waits = retries.flat_map(|retry| [retry.rest_until, retry.shun_until]).filter(|end| *end > now);
        let next_review = waits.chain(self.leases_due).min();
        group.review_by(apply, &mut self.review, next_review)?;
        apply.store().put(group.log, &group.id, &GroupState::Shared(self));
        apply.signal(group.queue_changed());
        Ok(())
    }

    /// Takes out the waiting items that can go now, and returns each consumer's.
    ///
    /// An item goes only if its key is not leased, and no earlier item with its key stays behind. That is
    /// what keeps a key in order, through nacks and time-outs too.
    fn deal(&mut self, now: Timestamp) -> Vec<Vec<Item>> {
        let (share, count) = (self.share(), self.consumers.len());
        let Self { waiting, busy, consumers, turn, .. } = self;
        let in_turn = (0..count).map(|step| (*turn + step) % count);
        let mut hungry: VecDeque<_> =
            in_turn.filter(|consumer| consumers[*consumer].room(share) > 0).collect();
        // A backlog goes out in runs of neighbours, which a member reads far faster than scattered events.
        let run = (waiting.len() / (2 * hungry.len()).max(1)).clamp(1, HELD_PER_MEMBER as usize);
        let (mut hands, mut met_keys) = (vec![Vec::new(); count], BTreeSet::new());
        waiting.retain(|&Waiting { item, retry }| {
            let is_behind = |key| busy.binary_search(&key).is_ok() || !met_keys.insert(key);
            if hungry.is_empty()
                || item.key.is_some_and(is_behind)
                || retry.is_some_and(|retry| retry.rest_until > now)
            {
                return true;
            }
            let shunned = retry.filter(|retry| retry.shun_until > now && count > 1).map(|retry| retry.former);
            let place = hungry.iter().position(|consumer| Some(consumers[*consumer].member) != shunned);
            let Some(number) = place.and_then(|place| hungry.remove(place)) else { return true };
            hands[number].push(Item { deliveries: item.deliveries.saturating_add(1), ..item });
            let consumer = &mut consumers[number];
            (consumer.held, consumer.granted, *turn) = (consumer.held + 1, consumer.granted + 1, number + 1);
            match (consumer.room(share), hands[number].len() % run) {
                (0, _) => {}
                (_, 0) => hungry.push_back(number),
                _ => hungry.push_front(number),
            }
            false
        });
        busy.extend(hands.iter().flatten().filter_map(|item| item.key));
        busy.sort();
        hands
    }
}
