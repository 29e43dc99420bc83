//! What the cursor of a shared group owes its client: each leased event once, and each answer passed on.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Range;

use quorlog_core::failure::Reason;
use quorlog_core::groups::{
    Delivery, Feedback, Guarantee, LeaseId, MemberId, Notice, Permits, Receipt, SettleEvents,
};
use quorlog_core::model::Position;
use quorlog_core::{Command, Outcome};

use super::super::facts::{Client, ENDLESS, Facts, Stance, deliveries, kept_of};
use super::super::{Verdict, same};
use super::{Held, Queue};

/// What a client has said, and no command has taken yet.
#[derive(Debug, Default, PartialEq)]
struct News {
    acks: BTreeSet<Position>,
    /// Each with its error, and whether it prefers another member.
    nacks: Vec<(Receipt, String, bool)>,
    queued_from: Option<LeaseId>,
}

#[derive(Default)]
pub(in super::super) struct SharedClient {
    permits: u64,
    /// At most once: the events whose acks have counted, and which must now be sent.
    counted: BTreeSet<Position>,
    /// The member and the number of resets for which the other fields hold.
    epoch: (Option<MemberId>, u64),
    last_lease: LeaseId,
    unanswered: BTreeMap<Position, LeaseId>,
    /// How many second copies of events it has. To answer one shows that it is making progress.
    copies: u64,
    has_leases: bool,
    news: News,
}

fn positions(ranges: &[Range<Position>]) -> impl Iterator<Item = Position> {
    ranges.iter().flat_map(|range| range.start.0..range.end.0).map(Position)
}

impl News {
    fn of(SettleEvents { settlement, .. }: &SettleEvents) -> Self {
        let nacks = settlement.nacks.iter().map(|nack| {
            (Receipt { lease_id: nack.lease_id, position: nack.position }, nack.error.clone(), nack.elsewhere)
        });
        Self {
            acks: positions(&settlement.acks).collect(),
            nacks: nacks.collect(),
            queued_from: settlement.queued_from,
        }
    }
}

impl Queue {
    fn acks_first(&self) -> bool {
        self.settings.guarantee == Guarantee::AtMostOnce
    }
}

impl SharedClient {
    fn queue_from(&mut self, lease_id: LeaseId) {
        if self.has_leases {
            self.news.queued_from = self.news.queued_from.into_iter().chain([lease_id]).min();
        }
    }

    fn answer(&mut self, position: Position) -> Option<Receipt> {
        let lease_id = self.unanswered.remove(&position);
        if lease_id.is_none() && self.copies > 0 {
            self.copies -= 1;
            self.queue_from(LeaseId(0));
        }
        lease_id.map(|lease_id| Receipt { lease_id, position })
    }

    /// The deliveries of the leases that are new to it. What has been trimmed meanwhile goes back.
    fn take_leases(&mut self, held: &[Held], facts: &Facts) -> Vec<Delivery> {
        let (seen, mut new) = (self.last_lease, Vec::new());
        for &Held { lease_id, item, .. } in held.iter().filter(|held| held.lease_id > seen) {
            self.last_lease = lease_id;
            if item.position < facts.tail {
                self.news.nacks.push((Receipt { lease_id, position: item.position }, String::new(), false));
            } else {
                self.copies += u64::from(self.unanswered.insert(item.position, lease_id).is_some());
                new.push(Delivery { attempt: item.deliveries, ..facts.delivery(item.position, lease_id) });
            }
        }
        new
    }
}

impl Client<Queue> for SharedClient {
    fn new(permits: Permits) -> Self {
        Self { permits: if permits == Permits::PerMember { 0 } else { ENDLESS }, ..Self::default() }
    }

    fn hear(&mut self, feedback: &Feedback) {
        match *feedback {
            Feedback::Permit(more) => self.permits = ENDLESS.min(self.permits + more),
            Feedback::Ack(Receipt { position, .. }) | Feedback::AckEvent(position) => {
                let receipt = self.answer(position);
                self.news.acks.extend(receipt.map(|_| position));
            }
            Feedback::Nack { position, ref error, elsewhere } => {
                let receipt = self.answer(position);
                self.news.nacks.extend(receipt.map(|receipt| (receipt, kept_of(error), elsewhere)));
            }
            Feedback::Queued(lease_id) => self.queue_from(lease_id),
            _ => {}
        }
    }

    fn look(
        &mut self,
        queue: &Queue,
        facts: &Facts,
        stance: Stance,
        found: Result<&[Notice], Reason>,
    ) -> Verdict {
        let epoch = (stance.member, queue.resets);
        if self.epoch != epoch {
            *self = Self {
                permits: self.permits,
                counted: mem::take(&mut self.counted),
                epoch,
                ..Self::default()
            };
        }
        let notices = found.map_err(|reason| format!("the cursor of a shared group failed as {reason:?}"))?;
        let held =
            stance.member.and_then(|member| queue.place(member)).map(|place| &queue.holders[place].held);
        self.has_leases = held.is_some_and(|held| !held.is_empty());
        let Some(held) = held.filter(|_| stance.is_receptive) else {
            return same("the notices", notices, &[]);
        };
        let mut found = Vec::from_iter(deliveries(notices).cloned());
        let mut expected = if queue.acks_first() {
            // A late ack can count, so the lease and the attempt may be those of an earlier grant.
            found.sort_by_key(|delivery| delivery.stored.position);
            found.iter_mut().for_each(|delivery| (delivery.lease_id, delivery.attempt) = (LeaseId(0), 1));
            let kept = mem::take(&mut self.counted).split_off(&facts.tail);
            kept.into_iter().map(|position| facts.delivery(position, LeaseId(0))).collect()
        } else {
            self.take_leases(held, facts)
        };
        expected
            .iter_mut()
            .for_each(|delivery| delivery.replay = delivery.stored.position < queue.replay_below);
        self.permits =
            self.permits.checked_sub(found.len() as u64).ok_or("a member got more than its permits")?;
        same("the deliveries", found, expected)
    }

    fn propose(&mut self, queue: &Queue, stance: Stance, command: &Command) -> Verdict {
        let Command::SettleEvents(settle) = command else { return Ok(()) };
        let (settlement, found, mut expected) =
            (&settle.settlement, News::of(settle), mem::take(&mut self.news));
        same("whose news a command has", (Some(settlement.member), settlement.resets), self.epoch)?;
        if stance.is_closing {
            same("the events that a closing member allows", settlement.allowed, Some(0))?;
            expected.queued_from = None;
        }
        match queue.acks_first() {
            true if stance.is_closing && queue.place(settlement.member).is_some() => {
                same("the acks of events that nobody will see", found.acks, [].into())
            }
            true => Ok(()),
            false => same("what a cursor passes on", found, expected),
        }
    }

    fn answered(&mut self, queue: &Queue, command: &Command, outcome: Option<&Outcome>) {
        let Command::SettleEvents(settle) = command else { return };
        let News { acks, nacks, queued_from } = News::of(settle);
        match outcome {
            Some(Outcome::Settled(ignored)) if queue.acks_first() => {
                self.counted.extend(acks.into_iter().filter(|position| !ignored.contains(position)));
            }
            None if !queue.acks_first()
                && self.epoch == (Some(settle.settlement.member), settle.settlement.resets) =>
            {
                self.news.acks.extend(acks);
                self.news.nacks.extend(nacks);
                queued_from.into_iter().for_each(|lease_id| self.queue_from(lease_id));
            }
            _ => {}
        }
    }

    fn rest(&self, queue: &Queue, facts: &Facts, stance: Stance) -> Verdict {
        if self.epoch.0 == stance.member {
            let queued_from = self.news.queued_from.filter(|_| stance.is_closing);
            same("what a cursor has kept to itself", &self.news, &News { queued_from, ..News::default() })?;
        }
        let place = stance.member.and_then(|member| queue.place(member));
        let Some(place) = place.filter(|_| !stance.is_closing) else { return Ok(()) };
        let holder = &queue.holders[place];
        if stance.is_receptive {
            same(
                "the events that the group may yet grant",
                holder.allowed.checked_sub(holder.granted),
                Some(self.permits),
            )?;
            same(
                "whether events wait for their early acks",
                queue.acks_first() && !holder.held.is_empty(),
                false,
            )?;
        }
        // The oldest member reads ahead for all.
        if place == 0 {
            let first =
                queue.waiting.first().map_or(queue.frontier, |item| item.position.min(queue.frontier));
            same("whether trimmed events are left waiting", first < facts.tail, false)?;
            let is_behind = facts.wanted_from(queue.frontier).next().is_some()
                || stance.has_ticked && queue.frontier < facts.head();
            let has_room = queue.holders.iter().any(|holder| holder.room(&queue.settings) > 0);
            same("whether events are left unread while a member has room", is_behind && has_room, false)?;
        }
        Ok(())
    }
}
