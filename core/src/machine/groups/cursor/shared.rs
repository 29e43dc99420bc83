//! A member of a shared group.
//!
//! It delivers what its leases name, and gathers acks. At most once is the same with the order turned round:
//! the cursor acks by itself, and delivers the events whose acks have counted.
//!
//! On each node the oldest member is also the scout, which reads ahead and offers events to the queue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::{Delivery, ENDLESS_PERMITS, Feedback, Notice, Permits, Scene, add_permits};
use crate::failure::Failure;
use crate::machine::Outcome;
use crate::machine::groups::queue::{LOOK_AHEAD, Queue, Taker};
use crate::machine::groups::{
    Grant, GroupCommand, GroupKey, GroupOutcome, Guarantee, HELD_PER_MEMBER, MemberId, Nack, Offer,
    Settlement,
};
use crate::model::{Position, Query, StoredEvent};
use crate::store::Budget;

/// Leased events that lie no further apart than this are fetched by one read.
const READ_THROUGH: u64 = 8;

/// How many deliveries are remembered before those whose leases have ended are forgotten.
const REMEMBERED: usize = 4 * HELD_PER_MEMBER as usize;

/// An event that has been leased, and not yet delivered.
#[derive(Clone, Copy, Debug)]
struct Parcel {
    position: Position,
    grant: Grant,
    attempt: u32,
}

/// All that lasts only as long as one member, between two resets.
#[derive(Debug, Default)]
struct Stint {
    member: Option<MemberId>,
    resets: u64,
    /// The last lease that has been taken in.
    seen: Grant,
    leased: VecDeque<Parcel>,
    /// At most once: those whose acks are on their way, and those whose acks have counted.
    acking: Vec<Parcel>,
    acked: VecDeque<Parcel>,
    /// What the client may ack.
    delivered: BTreeMap<Position, Grant>,
    acks: BTreeSet<Position>,
    nacks: Vec<Nack>,
    allowed: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Parcels {
    permits: u64,
    stint: Stint,
    settling: bool,
    offer: Offer,
    offering: bool,
    /// A tick has come: an offer goes even if it has no events.
    offer_due: bool,
    pub is_scout: bool,
    pub has_more: bool,
}

impl Parcels {
    pub fn new(permits: Permits) -> Self {
        Self { permits: if permits == Permits::PerMember { 0 } else { ENDLESS_PERMITS }, ..Self::default() }
    }

    pub fn feed(&mut self, feedback: Feedback) {
        match feedback {
            Feedback::Permit(more) => add_permits(&mut self.permits, more),
            Feedback::Ack(receipt) => self.stint.ack(receipt.position),
            Feedback::AckEvent(position) => self.stint.ack(position),
            Feedback::Nack { position, error, elsewhere } => {
                let grant = self.stint.delivered.remove(&position);
                self.stint.nacks.extend(grant.map(|grant| Nack { position, grant, error, elsewhere }));
            }
            Feedback::PermitLane(..)
            | Feedback::AckLane(..)
            | Feedback::Drained(_)
            | Feedback::LaneError(..) => {}
        }
    }

    pub fn tick(&mut self) {
        self.offer_due = true;
    }

    pub fn advance(
        &mut self,
        scene: Scene,
        queue: &Queue,
        member: Option<MemberId>,
        receptive: bool,
    ) -> Result<Vec<Notice>, Failure> {
        (self.has_more, self.is_scout) = (false, false);
        if (self.stint.member, self.stint.resets) != (member, queue.resets) {
            // Events that are acked already would otherwise be lost for nothing.
            let acked = mem::take(&mut self.stint.acked);
            self.stint = Stint { member, resets: queue.resets, acked, ..Stint::default() };
        }
        let Some(taker) = queue.takers.iter().find(|taker| Some(taker.member) == member) else {
            return Ok(Vec::new());
        };
        scene.check_kept(queue.first_unleased())?;
        let oldest_here = queue.takers.iter().find(|other| other.node == taker.node);
        self.is_scout = oldest_here.is_some_and(|oldest| oldest.member == taker.member);
        if self.is_scout && !self.offering {
            self.scout(scene, queue)?;
        }
        if !receptive {
            return Ok(Vec::new());
        }
        self.stint.follow_leases(scene, taker.member)?;
        let deliveries = self.deliver(scene, queue)?;
        self.ask_for_more(taker);
        let notice = (!deliveries.is_empty()).then_some(Notice::Events { member: taker.member, deliveries });
        Ok(notice.into_iter().collect())
    }

    /// Reads ahead so that two rounds of events wait, and further if a member has room and none can go.
    fn scout(&mut self, scene: Scene, queue: &Queue) -> Result<(), Failure> {
        if !self.offer.range.contains(&queue.frontier) {
            self.offer = Offer { range: queue.frontier..queue.frontier, events: Vec::new() };
        }
        let (share, waiting) = (queue.share(), queue.waiting.len());
        let round = queue.takers.iter().map(|taker| Taker { held: 0, ..*taker }.room(share)).sum::<u64>();
        let mut wanted = (2 * round as usize).saturating_sub(waiting);
        if queue.takers.iter().any(|taker| taker.room(share) > 0) {
            wanted = wanted.max(HELD_PER_MEMBER as usize);
        }
        let wanted = wanted.min(LOOK_AHEAD.saturating_sub(waiting)).saturating_sub(self.offer.events.len());
        let unread = self.offer.range.end..scene.span.head;
        if wanted == 0 || unread.is_empty() {
            return Ok(());
        }
        let filter = &scene.subject.filter;
        let events = if filter.matches_all() { wanted } else { wanted.max(HELD_PER_MEMBER as usize) };
        let budget = Budget { events: events.min(scene.budget.events), ..scene.budget };
        let page = scene.view.read(scene.group().log, &Query::all(), unread.clone(), budget)?;
        let matches = page.events.iter().filter(|stored| filter.matches(stored));
        self.offer.events.extend(matches.map(|stored| (stored.position, key_of(stored))));
        self.offer.range.end = if page.rest.is_empty() { unread.end } else { page.rest.start };
        self.has_more |= !page.rest.is_empty();
        Ok(())
    }

    fn deliver(&mut self, scene: Scene, queue: &Queue) -> Result<Vec<Delivery>, Failure> {
        let stint = &mut self.stint;
        let acks_first = queue.settings.guarantee == Guarantee::AtMostOnce || !stint.acked.is_empty();
        let parcels = if acks_first { &mut stint.acked } else { &mut stint.leased };
        let deliveries = fetch(scene, parcels, queue.replay_below)?;
        self.has_more |= !parcels.is_empty();
        self.permits = self.permits.saturating_sub(deliveries.len() as u64);
        if !acks_first {
            stint.delivered.extend(deliveries.iter().map(|each| (each.stored.position, each.grant)));
        } else if queue.settings.guarantee != Guarantee::AtMostOnce {
            self.has_more = true;
        } else if stint.acked.is_empty() && stint.acking.is_empty() {
            stint.acking.extend(stint.leased.drain(..));
            stint.acks.extend(stint.acking.iter().map(|parcel| parcel.position));
        }
        Ok(deliveries)
    }

    /// The sum does not change as events are granted and delivered, so it is seldom sent.
    fn ask_for_more(&mut self, taker: &Taker) {
        let stint = &mut self.stint;
        let undelivered = (stint.leased.len() + stint.acking.len() + stint.acked.len()) as u64;
        let allowed = taker.granted + self.permits.saturating_sub(undelivered);
        stint.allowed = (allowed != taker.allowed).then_some(allowed);
    }

    pub fn next_command(&mut self, key: GroupKey, member: MemberId, closing: bool) -> Option<GroupCommand> {
        let is_worth_it = !self.offer.events.is_empty() || self.offer_due && !self.offer.range.is_empty();
        if is_worth_it && !self.offering && !closing {
            (self.offering, self.offer_due) = (true, false);
            return Some(GroupCommand::Offer(key, mem::take(&mut self.offer)));
        }
        let stint = &mut self.stint;
        if closing {
            // What the client will never see should go to another member.
            for parcel in stint.acking.drain(..) {
                stint.acks.remove(&parcel.position);
            }
            stint.allowed = None;
        }
        let has_news = !stint.acks.is_empty() || !stint.nacks.is_empty() || stint.allowed.is_some();
        if self.settling || !has_news || stint.member != Some(member) {
            return None;
        }
        self.settling = true;
        let (acks, nacks) = (ranges(mem::take(&mut stint.acks)), mem::take(&mut stint.nacks));
        let allowed = if closing { Some(0) } else { stint.allowed.take() };
        Some(GroupCommand::Settle(key, Settlement { member, resets: stint.resets, acks, nacks, allowed }))
    }

    /// `outcome` is `None` if the command has to be made again.
    pub fn answered(&mut self, command: GroupCommand, outcome: Option<&Outcome>) {
        match command {
            GroupCommand::Offer(..) => self.offering = false,
            GroupCommand::Settle(_, news) => {
                self.settling = false;
                if (Some(news.member), news.resets) == (self.stint.member, self.stint.resets) {
                    self.stint.settled(news, outcome);
                }
            }
            _ => {}
        }
    }
}

impl Stint {
    fn ack(&mut self, position: Position) {
        if self.delivered.remove(&position).is_some() {
            self.acks.insert(position);
        }
    }

    /// Takes in new leases, and forgets what was not delivered before its lease ended.
    fn follow_leases(&mut self, scene: Scene, member: MemberId) -> Result<(), Failure> {
        let leases = scene.group().leases(scene.view, member)?;
        let find = |grant| leases.0.binary_search_by_key(&grant, |lease| lease.grant).ok();
        let stands = |grant, position| {
            let items = find(grant).map_or(&[][..], |lease| &leases.0[lease].items);
            items.binary_search_by_key(&position, |item| item.position).is_ok()
        };
        self.leased.retain(|parcel| stands(parcel.grant, parcel.position));
        if self.delivered.len() > REMEMBERED {
            self.delivered.retain(|position, grant| stands(*grant, *position));
        }
        let new = leases.items().filter(|(grant, _)| *grant > self.seen);
        let parcels =
            new.map(|(grant, item)| Parcel { position: item.position, grant, attempt: item.deliveries });
        self.leased.extend(parcels);
        self.seen = leases.0.last().map_or(self.seen, |lease| lease.grant.max(self.seen));
        Ok(())
    }

    fn settled(&mut self, news: Settlement, outcome: Option<&Outcome>) {
        self.allowed = None;
        let Some(Outcome::Group(GroupOutcome::Settled { ignored })) = outcome else {
            self.acks.extend(news.acks.iter().flat_map(|range| range.start.0..range.end.0).map(Position));
            self.nacks.extend(news.nacks);
            return;
        };
        let was_sent = |position| {
            let range = news.acks.get(news.acks.partition_point(|range| range.end <= position));
            range.is_some_and(|range| range.contains(&position))
        };
        let answered = self.acking.extract_if(.., |parcel| was_sent(parcel.position));
        self.acked.extend(answered.filter(|parcel| ignored.binary_search(&parcel.position).is_err()));
    }
}

fn key_of(stored: &StoredEvent) -> Option<u32> {
    let key = &stored.event.routing_key;
    (!key.is_empty()).then(|| xxh3_64(key) as u32)
}

/// Reads the events of the first parcels, about a budget of them.
fn fetch(
    scene: Scene,
    parcels: &mut VecDeque<Parcel>,
    replay_below: Position,
) -> Result<Vec<Delivery>, Failure> {
    let (mut deliveries, mut left) = (Vec::new(), scene.budget);
    while let Some(first) = parcels.front().map(|parcel| parcel.position) {
        scene.check_kept(first)?;
        let mut last = first;
        for parcel in parcels.iter().skip(1) {
            if parcel.position <= last || parcel.position.0 - last.0 > READ_THROUGH {
                break;
            }
            last = parcel.position;
        }
        for stored in scene.view.read(scene.group().log, &Query::all(), first..last.next(), left)?.events {
            // A read gives its first event whatever its size.
            if stored.event.size_bytes() > left.bytes && !deliveries.is_empty() {
                return Ok(deliveries);
            }
            left.events = left.events.saturating_sub(1);
            left.bytes = left.bytes.saturating_sub(stored.event.size_bytes());
            if let Some(parcel) = parcels.pop_front_if(|parcel| parcel.position == stored.position) {
                let Parcel { position, grant, attempt } = parcel;
                deliveries.push(Delivery {
                    stored,
                    grant,
                    lane: 0,
                    attempt,
                    replay: position < replay_below,
                });
            }
        }
        if left.events == 0 || left.bytes == 0 {
            break;
        }
    }
    Ok(deliveries)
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
