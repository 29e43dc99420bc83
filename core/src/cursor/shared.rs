//! A member of a shared group.
//!
//! It delivers what its leases name, and gathers acks. At most once is the same with the order turned round:
//! the cursor acks by itself, and delivers the events whose acks have counted.
//!
//! On each node the oldest member is also the scout, which reads ahead and offers events to the queue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;

use quorlog_model::groups::{Delivery, GroupKey, Guarantee, LeaseId, MemberId, Notice};
use xxhash_rust::xxh3::xxh3_64;

use super::{Deliveries, ENDLESS_PERMITS, Feedback, Permits, Step, add_permits, if_at_hand};
use crate::failure::Failure;
use crate::machine::dispatch::command::{Command, Outcome};
use crate::machine::groups::commands::{EnqueueEvents, SettleEvents};
use crate::machine::groups::offers::Candidates;
use crate::machine::groups::queue::{Consumer, HELD_PER_MEMBER, LOOK_AHEAD, Nack, Queue, Settlement};
use crate::model::{Position, StoredRef};
use crate::store::{Budget, Download, Pass};

/// Leased events that lie no further apart than this are fetched by one read.
const READ_THROUGH: u64 = 8;

/// Offers on their way at one time. A new event need not wait for the commit of the last.
const OFFERS_OUT: usize = 3;

/// How many deliveries are remembered before those whose leases have ended are forgotten.
const REMEMBERED: usize = 4 * HELD_PER_MEMBER as usize;

/// An event that has been leased, and not yet delivered.
#[derive(Clone, Copy, Debug)]
struct LeasedEvent {
    position: Position,
    lease_id: LeaseId,
    attempt: u32,
}

/// All that lasts only as long as one member, between two resets.
#[derive(Clone, Debug, Default)]
struct MemberState {
    member: Option<MemberId>,
    resets: u64,
    /// The last lease that has been taken in.
    seen: LeaseId,
    leased: VecDeque<LeasedEvent>,
    /// At most once: those whose acks are on their way, and those whose acks have counted.
    acking: Vec<LeasedEvent>,
    acked: VecDeque<LeasedEvent>,
    /// What the client may ack.
    delivered: BTreeMap<Position, LeaseId>,
    /// Deliveries of events that the client had already, and had not answered. It may answer each copy.
    repeats: u64,
    /// Whether the last view showed any lease.
    has_leases: bool,
    /// See [`Settlement::queued_from`].
    queued_from: Option<LeaseId>,
    /// Unleased events have been trimmed. Any command makes the queue count them, and go on.
    has_expired: bool,
    acks: BTreeSet<Position>,
    nacks: Vec<Nack>,
    allowed: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SharedWork {
    permits: u64,
    state: MemberState,
    settling: bool,
    offer: Candidates,
    /// Where each offer that has no answer yet starts, and how many events it has.
    offers_out: Vec<(Position, usize)>,
    /// A tick has come: an offer goes even if it has no events.
    offer_due: bool,
    pub is_scout: bool,
    pub has_more: bool,
    pub downloads: Vec<Download>,
}

impl SharedWork {
    pub fn new(permits: Permits) -> Self {
        Self { permits: if permits == Permits::PerMember { 0 } else { ENDLESS_PERMITS }, ..Self::default() }
    }

    pub fn feed(&mut self, feedback: Feedback) {
        match feedback {
            Feedback::Permit(more) => add_permits(&mut self.permits, more),
            Feedback::Ack(receipt) => self.state.ack(receipt.position),
            Feedback::AckEvent(position) => self.state.ack(position),
            Feedback::Nack { position, error, elsewhere } => {
                let lease_id = self.state.answer(position);
                self.state.nacks.extend(lease_id.map(|lease_id| Nack {
                    position,
                    lease_id,
                    error,
                    elsewhere,
                }));
            }
            Feedback::Queued(lease_id) => self.state.queue_from(lease_id),
            Feedback::PermitLane(..)
            | Feedback::AckLane(..)
            | Feedback::Drained(_)
            | Feedback::LaneError(..) => {}
        }
    }

    pub fn tick(&mut self) {
        self.offer_due = true;
    }

    pub fn advance<D: Deliveries>(
        &mut self,
        step: Step,
        queue: &Queue,
        member: Option<MemberId>,
        receptive: bool,
    ) -> Result<Vec<Notice<D>>, Failure> {
        (self.has_more, self.is_scout) = (false, false);
        if (self.state.member, self.state.resets) != (member, queue.resets) {
            // Events that are acked already would otherwise be lost for nothing.
            let acked = mem::take(&mut self.state.acked);
            self.state = MemberState { member, resets: queue.resets, acked, ..MemberState::default() };
        }
        let Some(consumer) = queue.consumers.iter().find(|consumer| Some(consumer.member) == member) else {
            return Ok(Vec::new());
        };
        if queue.format_1_rules {
            step.check_kept(queue.first_unleased())?;
        }
        let oldest_here = queue.consumers.iter().find(|other| other.node == consumer.node);
        self.is_scout = oldest_here.is_some_and(|oldest| oldest.member == consumer.member);
        self.state.has_leases = consumer.held > 0;
        self.state.has_expired = self.is_scout && queue.first_unleased() < step.span.tail;
        if self.is_scout && self.offers_out.len() < OFFERS_OUT {
            self.scout(step, queue)?;
        }
        if !receptive {
            return Ok(Vec::new());
        }
        self.state.follow_leases(step, consumer.member)?;
        if !queue.format_1_rules {
            self.state.return_trimmed(step.span.tail);
        }
        let deliveries: D = self.deliver(step, queue)?;
        // Each lease counts as a delivery, so members that joined again and again during an outage would park events.
        let first = (consumer.allowed == 0)
            .then(|| step.view.check_downloaded(step.group().log, queue.first_unleased()));
        if if_at_hand(first.transpose(), &mut self.downloads)?.is_some() {
            self.ask_for_more(consumer);
        }
        let notice =
            (deliveries.count() > 0).then_some(Notice::Events { member: consumer.member, deliveries });
        Ok(notice.into_iter().collect())
    }

    /// Reads ahead so that two rounds of events wait, and further if a member has room and none can go.
    fn scout(&mut self, step: Step, queue: &Queue) -> Result<(), Failure> {
        // Offers are applied in order. If one of them counts for nothing, so do those after it.
        let from = queue.frontier;
        let follows_offers_out =
            self.offers_out.iter().any(|(start, _)| (*start..=self.offer.range.start).contains(&from));
        if !follows_offers_out && !self.offer.range.contains(&from) {
            self.offer = Candidates { range: from..from, events: Vec::new() };
        }
        let (share, unsent) = (
            queue.share(),
            self.offer.events.len() + self.offers_out.iter().map(|(_, events)| events).sum::<usize>(),
        );
        let round =
            queue.consumers.iter().map(|consumer| Consumer { held: 0, ..*consumer }.room(share)).sum::<u64>();
        let mut wanted = (2 * round as usize).saturating_sub(queue.waiting.len() + queue.offers.events);
        if queue.room() > 0 {
            let further = if queue.backlogs.is_empty() { HELD_PER_MEMBER as usize } else { LOOK_AHEAD };
            wanted = wanted.max(further.min(LOOK_AHEAD.saturating_sub(queue.waiting.len())));
        }
        let wanted = wanted.min(queue.room_for_offers()).saturating_sub(unsent);
        let unread = self.offer.range.end..step.span.head;
        if wanted == 0 || unread.is_empty() {
            return Ok(());
        }
        let filter = &step.subject.filter;
        let events = if filter.matches_all() { wanted } else { wanted.max(HELD_PER_MEMBER as usize) };
        let budget = Budget { events: events.min(step.budget.events), ..step.budget };
        let rest = step.view.pass(step.group().log, unread.clone(), Pass::Ahead, budget, |stored| {
            self.offer
                .events
                .extend(step.wants(stored).then(|| (stored.position, key_of(stored.event.routing_key))));
            Ok(())
        });
        let Some(rest) = if_at_hand(rest, &mut self.downloads)? else { return Ok(()) };
        self.offer.range.end = if rest.is_empty() { unread.end } else { rest.start };
        self.has_more |= !rest.is_empty();
        Ok(())
    }

    fn deliver<D: Deliveries>(&mut self, step: Step, queue: &Queue) -> Result<D, Failure> {
        let state = &mut self.state;
        let acks_first = queue.settings.guarantee == Guarantee::AtMostOnce || !state.acked.is_empty();
        let pending = if acks_first { &mut state.acked } else { &mut state.leased };
        let (mut deliveries, mut fetched) = (D::default(), Vec::new());
        let is_at_hand = fetch(
            step,
            pending,
            &mut self.downloads,
            |leased @ LeasedEvent { position, lease_id, attempt }, stored| {
                let replay = position < queue.replay_below;
                deliveries.add(Delivery { stored: (), lease_id, lane: 0, attempt, replay }, stored);
                fetched.push(leased);
            },
        )?;
        self.has_more |= !pending.is_empty() && is_at_hand;
        self.permits = self.permits.saturating_sub(fetched.len() as u64);
        if !acks_first {
            for each in fetched {
                state.repeats += u64::from(state.delivered.insert(each.position, each.lease_id).is_some());
            }
        } else if queue.settings.guarantee != Guarantee::AtMostOnce {
            self.has_more |= is_at_hand;
        } else if state.acked.is_empty() && state.acking.is_empty() {
            state.acking.extend(state.leased.drain(..));
            state.acks.extend(state.acking.iter().map(|leased| leased.position));
        }
        Ok(deliveries)
    }

    /// The sum does not change as events are granted and delivered, so it is seldom sent.
    fn ask_for_more(&mut self, consumer: &Consumer) {
        let state = &mut self.state;
        let undelivered = (state.leased.len() + state.acking.len() + state.acked.len()) as u64;
        let allowed = consumer.granted + self.permits.saturating_sub(undelivered);
        state.allowed = (allowed != consumer.allowed).then_some(allowed);
    }

    pub fn next_command(&mut self, key: GroupKey, member: MemberId, closing: bool) -> Option<Command> {
        let is_worth_it = !self.offer.events.is_empty() || self.offer_due && !self.offer.range.is_empty();
        if is_worth_it && self.offers_out.len() < OFFERS_OUT && !closing {
            let next = Candidates { range: self.offer.range.end..self.offer.range.end, events: Vec::new() };
            let candidates = mem::replace(&mut self.offer, next);
            self.offers_out.push((candidates.range.start, candidates.events.len()));
            self.offer_due = false;
            return Some(EnqueueEvents { group: key, candidates }.into());
        }
        let state = &mut self.state;
        if closing {
            // What the client will never see should go to another member.
            for leased in state.acking.drain(..) {
                state.acks.remove(&leased.position);
            }
            (state.allowed, state.queued_from, state.has_expired) = (None, None, false);
        }
        let has_news = !state.acks.is_empty()
            || !state.nacks.is_empty()
            || state.allowed.is_some()
            || state.queued_from.is_some()
            || state.has_expired;
        if self.settling || !has_news || state.member != Some(member) {
            return None;
        }
        (self.settling, state.has_expired) = (true, false);
        let (acks, nacks) = (ranges(mem::take(&mut state.acks)), mem::take(&mut state.nacks));
        let allowed = if closing { Some(0) } else { state.allowed.take() };
        Some(
            SettleEvents {
                group: key,
                settlement: Settlement {
                    member,
                    resets: state.resets,
                    acks,
                    nacks,
                    allowed,
                    queued_from: state.queued_from.take(),
                },
            }
            .into(),
        )
    }

    /// `outcome` is `None` if the command has to be made again.
    pub fn answered(&mut self, command: Command, outcome: Option<&Outcome>) {
        match command {
            Command::EnqueueEvents(EnqueueEvents { candidates, .. }) => {
                let offer = (candidates.range.start, candidates.events.len());
                self.offers_out.extract_if(.., |out| *out == offer).next();
            }
            Command::SettleEvents(SettleEvents { settlement: news, .. }) => {
                self.settling = false;
                if (Some(news.member), news.resets) == (self.state.member, self.state.resets) {
                    self.state.settled(news, outcome);
                }
            }
            _ => {}
        }
    }
}

impl MemberState {
    fn ack(&mut self, position: Position) {
        if self.answer(position).is_some() {
            self.acks.insert(position);
        }
    }

    /// The lease of an event that the client answers for the first time. A client that answers a second copy is
    /// still making progress, and what it holds is waiting behind the copies.
    fn answer(&mut self, position: Position) -> Option<LeaseId> {
        let lease_id = self.delivered.remove(&position);
        if lease_id.is_none() && self.repeats > 0 {
            self.repeats -= 1;
            self.queue_from(LeaseId::default());
        }
        lease_id
    }

    fn queue_from(&mut self, lease_id: LeaseId) {
        if self.has_leases {
            self.queued_from = Some(self.queued_from.map_or(lease_id, |earlier| earlier.min(lease_id)));
        }
    }

    /// Gives back the events that were trimmed between their lease and their delivery, so that they expire.
    fn return_trimmed(&mut self, tail: Position) {
        self.acked.retain(|leased| leased.position >= tail);
        self.leased.retain(|&LeasedEvent { position, lease_id, .. }| {
            if position < tail {
                self.nacks.push(Nack { position, lease_id, error: String::new(), elsewhere: false });
            }
            position >= tail
        });
    }

    /// Takes in new leases, and forgets what was not delivered before its lease ended.
    fn follow_leases(&mut self, step: Step, member: MemberId) -> Result<(), Failure> {
        let leases = step.group().leases(step.view, member)?;
        let find = |lease_id| leases.0.binary_search_by_key(&lease_id, |lease| lease.lease_id).ok();
        let stands = |lease_id, position| {
            let items = find(lease_id).map_or(&[][..], |lease| &leases.0[lease].items);
            items.binary_search_by_key(&position, |item| item.position).is_ok()
        };
        self.leased.retain(|leased| stands(leased.lease_id, leased.position));
        if self.delivered.len() > REMEMBERED {
            self.delivered.retain(|position, lease_id| stands(*lease_id, *position));
        }
        let new = leases.items().filter(|(lease_id, _)| *lease_id > self.seen);
        let pending = new.map(|(lease_id, item)| LeasedEvent {
            position: item.position,
            lease_id,
            attempt: item.deliveries,
        });
        self.leased.extend(pending);
        self.seen = leases.0.last().map_or(self.seen, |lease| lease.lease_id.max(self.seen));
        Ok(())
    }

    fn settled(&mut self, news: Settlement, outcome: Option<&Outcome>) {
        self.allowed = None;
        let Some(Outcome::Settled(ignored)) = outcome else {
            self.acks.extend(news.acks.iter().flat_map(|range| range.start.0..range.end.0).map(Position));
            self.nacks.extend(news.nacks);
            news.queued_from.into_iter().for_each(|lease_id| self.queue_from(lease_id));
            return;
        };
        let was_sent = |position| {
            let range = news.acks.get(news.acks.partition_point(|range| range.end <= position));
            range.is_some_and(|range| range.contains(&position))
        };
        let answered = self.acking.extract_if(.., |leased| was_sent(leased.position));
        self.acked.extend(answered.filter(|leased| ignored.binary_search(&leased.position).is_err()));
    }
}

fn key_of(key: &[u8]) -> Option<u32> {
    (!key.is_empty()).then(|| xxh3_64(key) as u32)
}

/// Shows `deliver` the events of the first pending, about a budget of them. False if it must wait for `downloads`.
fn fetch(
    step: Step,
    pending: &mut VecDeque<LeasedEvent>,
    downloads: &mut Vec<Download>,
    mut deliver: impl FnMut(LeasedEvent, &StoredRef),
) -> Result<bool, Failure> {
    let (mut left, mut has_delivered, mut is_full) = (step.budget, false, false);
    while let Some(first) = pending.front().map(|leased| leased.position) {
        step.check_kept(first)?;
        let mut last = first;
        for leased in pending.iter().skip(1) {
            if leased.position <= last || leased.position.0 - last.0 > READ_THROUGH {
                break;
            }
            last = leased.position;
        }
        let read = step.view.pass(step.group().log, first..last.next(), Pass::Current, left, |stored| {
            // A pass gives its first event whatever its size.
            is_full |= stored.event.size_bytes() > left.bytes && has_delivered;
            left.events = left.events.saturating_sub(1);
            left.bytes = left.bytes.saturating_sub(stored.event.size_bytes());
            if let Some(leased) =
                pending.pop_front_if(|leased| !is_full && leased.position == stored.position)
            {
                deliver(leased, stored);
                has_delivered = true;
            }
            Ok(())
        });
        if if_at_hand(read, downloads)?.is_none() {
            return Ok(false);
        }
        if left.events == 0 || left.bytes == 0 {
            break;
        }
    }
    Ok(true)
}

fn ranges(positions: BTreeSet<Position>) -> Vec<Range<Position>> {
    let mut ranges: Vec<Range<Position>> = Vec::new();
    for position in positions {
        match ranges.last_mut().filter(|range| range.end == position) {
            Some(range) => range.end = position.next(),
            None => ranges.push(position..position.next()),
        }
    }
    ranges
}
