//! A shared group as plain lists: what waits, what each member holds, and what is parked.
//!
//! It has no backlogs, so it shows that those change nothing that a member or an operator can see.

mod client;

use std::collections::{BTreeMap, VecDeque};

use quorlog_core::failure::{Reason, Thing};
use quorlog_core::groups::{
    self, Ack, GroupInfo, Guarantee, Kind, LeaseId, MemberId, ParkedEvent, Permits, Receipt, ReplayParked,
    Replayed, Settings, SettleEvents, Shared, UpdateGroup,
};
use quorlog_core::model::{Position, Timestamp};
use quorlog_core::read::View;
use quorlog_core::{Command, Outcome};

use super::bench::reason;
use super::driver::{Action, FLOOD};
use super::facts::{Facts, Model};
use super::member::Saying;
use super::{Verdict, keys, same};
use crate::Dice;

const HELD_PER_MEMBER: u64 = 256;
const PREFERENCE_MS: u64 = 2000;

/// An event that is not done.
#[derive(Clone, Copy, Default)]
struct Item {
    position: Position,
    /// One bit for each routing key, and 0 for none.
    key: u32,
    deliveries: u32,
    own_failures: u32,
    joint_failures: u32,
    goes_alone: bool,
    retry: Option<Retry>,
}

#[derive(Clone, Copy)]
struct Retry {
    former: MemberId,
    rest_until: Timestamp,
    shun_until: Timestamp,
}

struct Held {
    lease_id: LeaseId,
    due: Timestamp,
    item: Item,
}

struct Holder {
    member: MemberId,
    /// In order of lease, then of position.
    held: Vec<Held>,
    granted: u64,
    allowed: u64,
}

#[derive(Default)]
pub(super) struct Queue {
    settings: Shared,
    resets: u64,
    /// The first event that no member has looked at.
    frontier: Position,
    replay_below: Position,
    waiting: Vec<Item>,
    holders: Vec<Holder>,
    /// The holder that is dealt to first.
    turn: usize,
    /// No lease runs out before this.
    leases_due: Option<Timestamp>,
    /// The error is `None` where the words are the product's own.
    parked: BTreeMap<Position, (u32, Option<String>, Timestamp)>,
    expired: u64,
}

impl Item {
    fn new(facts: &Facts, position: Position) -> Self {
        let key =
            facts.input(position).stored.event.routing_key.first().map_or(0, |letter| 1 << (letter - b'a'));
        Self { position, key, ..Self::default() }
    }
}

impl Holder {
    fn is_isolated(&self) -> bool {
        self.held.first().is_some_and(|held| held.item.goes_alone)
    }

    fn room(&self, settings: &Shared) -> u64 {
        let is_single = settings.guarantee == Guarantee::OneAtATime || self.is_isolated();
        let share = if is_single { 1 } else { HELD_PER_MEMBER };
        self.allowed.saturating_sub(self.granted).min(share.saturating_sub(self.held.len() as u64))
    }

    fn renew(&mut self, from: LeaseId, due: Timestamp) {
        self.held
            .iter_mut()
            .filter(|held| held.lease_id >= from)
            .for_each(|held| held.due = held.due.max(due));
    }

    /// Takes out what the member has answered. The time-outs of all that came with it or after it start again.
    fn take_answered(&mut self, due: Timestamp, is_answered: impl Fn(&Held) -> bool) -> Vec<Held> {
        let taken = Vec::from_iter(self.held.extract_if(.., |held| is_answered(held)));
        if let Some(first) = taken.first() {
            self.renew(first.lease_id, due);
        }
        taken
    }
}

impl Queue {
    fn place(&self, member: MemberId) -> Option<usize> {
        self.holders.iter().position(|holder| holder.member == member)
    }

    /// When a delivery of this moment times out.
    fn due(&self, facts: &Facts) -> Timestamp {
        facts.now.after_ms(self.settings.delivery_timeout_ms)
    }

    /// Returns the positions whose acks do not count.
    fn ack(&mut self, facts: &Facts, place: usize, mut positions: Vec<Position>) -> Vec<Position> {
        let (due, holder) = (self.due(facts), &mut self.holders[place]);
        let taken = holder.take_answered(due, |held| positions.contains(&held.item.position));
        positions.retain(|position| taken.iter().all(|held| held.item.position != *position));
        if !positions.is_empty() {
            holder.renew(LeaseId(0), due);
        }
        positions.retain(|position| {
            let was_its_own = |item: &mut Item| {
                item.position == *position && item.retry.is_some_and(|it| it.former == holder.member)
            };
            self.parked.remove(position).is_none() && self.waiting.extract_if(.., was_its_own).count() == 0
        });
        positions
    }

    /// The event itself is to blame.
    fn fail(&mut self, facts: &Facts, mut item: Item, error: Option<String>) {
        item.own_failures += 1;
        let most = self.settings.max_deliveries;
        let is_spent = item.own_failures + item.joint_failures >= most && item.own_failures >= most.min(2);
        if is_spent && item.position >= facts.tail {
            self.parked.insert(item.position, (item.deliveries, error, facts.now));
        } else {
            self.waiting.push(item);
        }
    }

    /// Any event that its member held may be to blame.
    fn fail_jointly(&mut self, mut item: Item) {
        item.joint_failures += 1;
        let is_near_limit = item.own_failures + item.joint_failures + 2 >= self.settings.max_deliveries;
        item.goes_alone = item.joint_failures >= 3 || is_near_limit;
        self.waiting.push(item);
    }

    fn settle(
        &mut self,
        facts: &mut Facts,
        SettleEvents { settlement: news, .. }: &SettleEvents,
    ) -> Vec<Position> {
        let mut ignored =
            Vec::from_iter(news.acks.iter().flat_map(|range| range.start.0..range.end.0).map(Position));
        let Some(place) = self.place(news.member) else { return ignored };
        self.holders[place].allowed = news.allowed.unwrap_or(self.holders[place].allowed);
        if news.resets == self.resets {
            ignored = self.ack(facts, place, ignored);
            let nack_of = |held: &Held| {
                news.nacks
                    .iter()
                    .find(|nack| (nack.lease_id, nack.position) == (held.lease_id, held.item.position))
            };
            let due = self.due(facts);
            for held in self.holders[place].take_answered(due, |held| nack_of(held).is_some()) {
                let (nack, item) = (nack_of(&held).expect("it has been nacked"), held.item);
                let doublings = (item.own_failures + item.joint_failures).min(5);
                let rest_until = facts.now.after_ms(self.settings.backoff_ms << doublings);
                let shun_until = rest_until.after_ms(if nack.elsewhere { PREFERENCE_MS } else { 0 });
                let retry = Some(Retry { former: news.member, rest_until, shun_until });
                self.fail(facts, Item { goes_alone: false, retry, ..item }, Some(nack.error.clone()));
            }
            news.queued_from.into_iter().for_each(|from| self.holders[place].renew(from, due));
        }
        self.save(facts);
        ignored
    }

    fn replay(&mut self, facts: &mut Facts, ReplayParked { range, most, .. }: &ReplayParked) -> Replayed {
        let chosen = self.parked.keys().copied().filter(|it| range.contains(it) && *it < self.frontier);
        let (trimmed, queued): (Vec<_>, Vec<_>) =
            chosen.take(*most as usize).partition(|it| *it < facts.tail);
        self.parked.retain(|position, _| !trimmed.contains(position) && !queued.contains(position));
        self.waiting.extend(queued.iter().map(|position| Item::new(facts, *position)));
        self.expired += trimmed.len() as u64;
        self.save(facts);
        Replayed {
            queued: queued.len() as u32,
            trimmed: trimmed.len() as u32,
            remaining: self.parked.len() as u64,
        }
    }

    fn expire(&mut self, facts: &Facts) {
        self.expired += self.waiting.extract_if(.., |item| item.position < facts.tail).count() as u64;
        self.expired += facts.tail.0.saturating_sub(self.frontier.0);
        self.frontier = self.frontier.max(facts.tail);
    }

    /// Ends every change.
    fn save(&mut self, facts: &mut Facts) {
        self.expire(facts);
        self.waiting.sort_by_key(|item| item.position);
        // A clock that has been set back makes no event wait longer than it ever could.
        let latest = facts.now.after_ms(32 * self.settings.backoff_ms);
        for retry in self.waiting.iter_mut().filter_map(|item| item.retry.as_mut()) {
            retry.rest_until = retry.rest_until.min(latest);
            retry.shun_until = retry.shun_until.min(latest.after_ms(PREFERENCE_MS));
        }
        self.deal(facts);
        let waits =
            self.waiting.iter().filter_map(|item| item.retry).flat_map(|it| [it.rest_until, it.shun_until]);
        facts.review_by(waits.filter(|end| *end > facts.now).chain(self.leases_due).min());
    }

    /// Gives members with room the events that can go, in turn and in runs.
    fn deal(&mut self, facts: &mut Facts) {
        const UNNUMBERED: LeaseId = LeaseId(u64::MAX);
        let (now, due, count) = (facts.now, self.due(facts), self.holders.len());
        let Self { settings, waiting, holders, turn, .. } = self;
        let in_turn = (0..count).map(|step| (*turn + step) % count);
        let mut line = VecDeque::from_iter(in_turn.filter(|place| holders[*place].room(settings) > 0));
        let run = (waiting.len() / (2 * line.len()).max(1)).clamp(1, HELD_PER_MEMBER as usize);
        let mut blocked_keys =
            holders.iter().flat_map(|it| &it.held).fold(0, |keys, held| keys | held.item.key);
        let (mut may_set_aside, mut hands) = (!holders.iter().any(Holder::is_isolated), vec![0_usize; count]);
        waiting.retain(|&item| {
            let is_behind = blocked_keys & item.key != 0;
            blocked_keys |= item.key;
            if is_behind || item.retry.is_some_and(|retry| retry.rest_until > now) {
                return true;
            }
            let shunned =
                item.retry.filter(|retry| retry.shun_until > now && count > 1).map(|retry| retry.former);
            let willing = (0..line.len()).filter(|at| Some(holders[line[*at]].member) != shunned);
            let load = |at: &usize| if item.goes_alone { holders[line[*at]].held.len() } else { 0 };
            let Some(at) = willing.min_by_key(load) else { return true };
            let (place, holder) = (line[at], &mut holders[line[at]]);
            if item.goes_alone && !holder.held.is_empty() {
                if std::mem::take(&mut may_set_aside) {
                    line.remove(at);
                }
                return true;
            }
            let item = Item { deliveries: item.deliveries + 1, retry: None, ..item };
            holder.held.push(Held { lease_id: UNNUMBERED, due, item });
            (holder.granted, hands[place], *turn) = (holder.granted + 1, hands[place] + 1, place + 1);
            may_set_aside &= !item.goes_alone;
            line.remove(at);
            if holder.room(settings) > 0 {
                line.insert(if hands[place].is_multiple_of(run) { line.len() } else { 0 }, place);
            }
            false
        });
        for (holder, _) in self.holders.iter_mut().zip(hands).filter(|(_, hand)| *hand > 0) {
            let lease_id = LeaseId(facts.fresh_id());
            holder
                .held
                .iter_mut()
                .filter(|held| held.lease_id == UNNUMBERED)
                .for_each(|held| held.lease_id = lease_id);
            self.leases_due = self.leases_due.into_iter().chain([due]).min();
        }
    }
}

impl Model for Queue {
    type Client = client::SharedClient;

    fn draw(dice: &Dice) -> (Settings, Vec<Action>) {
        use Guarantee::{AtLeastOnce, AtMostOnce, OneAtATime};
        let mut shared = Shared {
            guarantee: dice.pick(&[
                AtLeastOnce,
                AtLeastOnce,
                AtLeastOnce,
                AtLeastOnce,
                OneAtATime,
                AtMostOnce,
            ]),
            delivery_timeout_ms: dice.pick(&[500, 3000, 20_000]),
            max_deliveries: dice.pick(&[1, 2, 3, 4, 6, 10]),
            backoff_ms: dice.pick(&[0, 10, 100]),
        };
        let first = dice.pick(&[1, 1, 1, 4, 4, 12, 12, 30, 300, 300, FLOOD, FLOOD, FLOOD]);
        let mut opening = vec![Action::Append(first), Action::Join(Permits::Unlimited)];
        if first == FLOOD {
            opening.extend([Action::Say(Saying::AckAll)].repeat(dice.pick(&[0, 3, 35])));
        } else if first == 1 {
            // One event fails until its back-off has stopped doubling.
            (shared.max_deliveries, shared.backoff_ms) = (10, 10);
            opening.extend([Action::Say(Saying::Failure), Action::Wait, Action::Wait].repeat(12));
        }
        let filter =
            if (2..300).contains(&first) && dice.chance(70) { keys::filter() } else { Default::default() };
        (Settings { filter, ..Settings::new(Kind::Shared(shared)) }, opening)
    }

    fn new(facts: &Facts) -> Self {
        let Kind::Shared(settings) = facts.group.settings.kind else { unreachable!("it has drawn them") };
        Self { settings, ..Self::default() }
    }

    fn add(&mut self, facts: &mut Facts, member: MemberId) {
        self.holders.push(Holder { member, held: Vec::new(), granted: 0, allowed: 0 });
        self.save(facts);
    }

    fn remove(&mut self, facts: &mut Facts, member: MemberId) {
        match &self.holders.remove(self.place(member).expect("it is a member")).held[..] {
            [only] => self.fail(facts, only.item, None),
            several => several.iter().for_each(|held| self.fail_jointly(held.item)),
        }
        self.save(facts);
    }

    fn reset(&mut self, facts: &mut Facts, start: Position) {
        self.holders.iter_mut().for_each(|holder| holder.held.clear());
        self.waiting.clear();
        self.replay_below = self.replay_below.max(self.frontier);
        (self.resets, self.frontier, self.expired) = (self.resets + 1, start, 0);
        self.save(facts);
    }

    fn review(&mut self, facts: &mut Facts) {
        let now = facts.now;
        if self.leases_due.is_some_and(|due| due <= now) {
            for place in 0..self.holders.len() {
                let holder = &mut self.holders[place];
                let retry = Some(Retry {
                    former: holder.member,
                    rest_until: now,
                    shun_until: now.after_ms(PREFERENCE_MS),
                });
                let is_joint = holder.held.len() > 1;
                let late = Vec::from_iter(holder.held.extract_if(.., |held| held.due <= now));
                if !late.is_empty() {
                    holder.allowed = holder.granted;
                }
                for Held { item, .. } in late {
                    match is_joint {
                        true => self.fail_jointly(Item { retry, ..item }),
                        false => self.fail(facts, Item { goes_alone: false, retry, ..item }, None),
                    }
                }
            }
            self.leases_due = self.holders.iter().flat_map(|holder| &holder.held).map(|held| held.due).min();
        }
        self.save(facts);
    }

    fn check_carried(&self, _: &Facts, ack: &Ack) -> Result<(), Reason> {
        let held = self.place(ack.member).map_or(&[][..], |place| &self.holders[place].held);
        let stands = |receipt: &Receipt| {
            held.iter()
                .any(|held| (held.lease_id, held.item.position) == (receipt.lease_id, receipt.position))
        };
        if ack.receipts.iter().all(stands) { Ok(()) } else { Err(Reason::NotFound(Thing::Lease)) }
    }

    fn commit_carried(&mut self, facts: &mut Facts, ack: &Ack) {
        let place = self.place(ack.member).expect("the ack has been checked");
        self.ack(facts, place, ack.receipts.iter().map(|receipt| receipt.position).collect());
        self.save(facts);
    }

    fn apply(&mut self, facts: &mut Facts, command: &Command) -> Result<Outcome, Reason> {
        match command {
            Command::SettleEvents(news) => return Ok(Outcome::Settled(self.settle(facts, news))),
            Command::ReplayParked(replay) => return Ok(self.replay(facts, replay).into()),
            // Only the stretch is taken from the member. The model knows what is in it.
            Command::EnqueueEvents(offer) if offer.candidates.range.contains(&self.frontier) => {
                self.expire(facts);
                let (from, end) = (self.frontier, offer.candidates.range.end);
                for position in
                    facts.wanted_from(from).map(|it| it.stored.position).take_while(|it| *it < end)
                {
                    self.parked.remove(&position);
                    self.waiting.push(Item::new(facts, position));
                }
                self.frontier = from.max(end);
                self.save(facts);
            }
            Command::UpdateGroup(UpdateGroup { update, .. }) => {
                if update.lanes.is_some() || update.stall_timeout_ms.is_some() {
                    return Err(Reason::FailedPrecondition);
                }
                let changed = update.change.map(|change| Shared {
                    guarantee: change.guarantee.unwrap_or(self.settings.guarantee),
                    delivery_timeout_ms: change
                        .delivery_timeout_ms
                        .unwrap_or(self.settings.delivery_timeout_ms),
                    max_deliveries: change.max_deliveries.unwrap_or(self.settings.max_deliveries),
                    backoff_ms: change.backoff_ms.unwrap_or(self.settings.backoff_ms),
                });
                if let Some(settings) = changed.or(update.shared) {
                    (self.settings, facts.group.settings.kind) = (settings, Kind::Shared(settings));
                    self.save(facts);
                }
            }
            _ => {}
        }
        Ok(Outcome::Done)
    }

    fn describe(&self, facts: &Facts, info: &mut GroupInfo) {
        let held = self.holders.iter().flat_map(|holder| &holder.held).map(|held| &held.item);
        let unread = self.frontier.max(facts.tail);
        (info.next, info.lag_events) = (unread, facts.head().0.saturating_sub(unread.0));
        (info.parked, info.expired) = (self.parked.len() as u64, self.expired + unread.0 - self.frontier.0);
        for &Item { position, .. } in self.waiting.iter().chain(held) {
            match position < facts.tail {
                true => info.expired += 1,
                false => (info.next, info.lag_events) = (info.next.min(position), info.lag_events + 1),
            }
        }
        info.members
            .iter_mut()
            .zip(&self.holders)
            .for_each(|(member, it)| member.held = it.held.len() as u32);
    }

    fn check_parked(&self, facts: &Facts, view: &View, dice: &Dice) -> Verdict {
        let starts =
            Vec::from_iter(self.parked.keys().flat_map(|it| [*it, it.next()]).chain([Position(0); 3]));
        let (from, most) = (dice.pick(&starts), dice.pick(&[1, 100, 100]));
        let found = groups::parked(view, facts.group.key, from, most).map_err(reason);
        let expected = self.parked.range(from..).take(most).enumerate().map(|(at, (&position, it))| {
            let worded =
                found.iter().flatten().nth(at).map(|found| found.error.clone()).filter(|it| !it.is_empty());
            let error = it.1.clone().or(worded).unwrap_or_else(|| "some words".into());
            ParkedEvent { position, deliveries: it.0, error, parked: it.2 }
        });
        same("the parked events", &found, &Ok(expected.collect()))
    }
}
