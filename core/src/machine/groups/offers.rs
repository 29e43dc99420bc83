//! Shared groups: what members have read ahead, until the queue has a use for it.
//!
//! An ack that frees a member is answered with new events in the same commit, so several rounds of events must be at
//! hand. They wait here, in rows that are written once and read once, and the queue's own row stays small. They are
//! only the end of the waiting list: who gets which event is the same as if they were all in it.

use std::collections::BTreeSet;
use std::ops::Range;

use super::group::Group;
use super::queue::{HELD_PER_GROUP, Item, LOOK_AHEAD, Queue, Waiting};
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::model::Position;
use crate::store::{Row, Table, View};

/// The most events in one row. The queue itself takes new events while it has fewer.
const ROW_EVENTS: usize = 128;

/// A position, and the hash of any routing key.
type Candidate = (Position, Option<u32>);

/// What a member has found in a stretch of the log. It is true whoever says it, and however late.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidates {
    /// The stretch.
    pub range: Range<Position>,
    /// The events in it that pass the filter, in order, each with the hash of any routing key.
    pub events: Vec<Candidate>,
}

/// Some events that follow all those in the queue's row.
pub(crate) struct Offered(pub Vec<Candidate>);

impl Row for Offered {
    const TABLE: Table = Table::groups(10);
    /// The group, and the row's number.
    type Key = (u64, u64);
}

/// What a queue knows of its rows of [`Offered`] events.
#[derive(Default)]
pub(crate) struct Offers {
    pub rows: Range<u64>,
    pub events: usize,
    /// None of them is below this.
    pub from: Position,
}

impl Offers {
    pub fn clear(&mut self, apply: &mut Apply, group: Group) {
        std::mem::take(self)
            .rows
            .for_each(|row| apply.store().delete::<Offered>(group.log, &(group.id, row)));
    }

    /// No event is below this, if there is any.
    pub fn start(&self) -> Option<Position> {
        (self.events > 0).then_some(self.from)
    }

    pub fn positions(&self, view: &View, group: Group) -> Result<Vec<Position>, Fault> {
        let mut positions = Vec::with_capacity(self.events);
        for row in self.rows.clone() {
            let Offered(events) = view.require(group.log, &(group.id, row))?;
            positions.extend(events.iter().map(|(position, _)| position));
        }
        Ok(positions)
    }
}

impl Queue {
    /// How many more events can be offered.
    pub fn room_for_offers(&self) -> usize {
        let most = LOOK_AHEAD + if self.format_1_rules { 0 } else { HELD_PER_GROUP as usize };
        most.saturating_sub(self.waiting.len() + self.offers.events)
    }

    /// Takes as much of `offer` as is news, and as there is room for.
    pub fn accept(&mut self, apply: &mut Apply, group: Group, offer: Candidates) -> Result<(), Fault> {
        let news = &offer.events[offer.events.partition_point(|(position, _)| *position < self.frontier)..];
        let (taken, left) = news.split_at(news.len().min(self.room_for_offers()));
        self.frontier = left.first().map_or(offer.range.end.max(self.frontier), |(position, _)| *position);
        for (position, _) in taken {
            // After a reset the frontier passes parked events again.
            self.parked.release(apply, group, *position)?;
        }
        let room = self.room().max(ROW_EVENTS);
        for events in taken.chunks(ROW_EVENTS) {
            if self.format_1_rules || self.offers.events == 0 && self.waiting.len() < room {
                self.take_in(events);
                continue;
            }
            tracing::debug!(rare = "offer_kept");
            let offers = &mut self.offers;
            apply.store().put(group.log, &(group.id, offers.rows.end), &Offered(events.to_vec()));
            offers.from = offers.start().unwrap_or(events[0].0);
            (offers.rows.end, offers.events) = (offers.rows.end + 1, offers.events + events.len());
        }
        Ok(())
    }

    /// Takes in offers until the events that can surely go would fill every member. It must precede every deal.
    pub fn draw_on_offers(&mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        let (mut wanted, mut met_keys, mut next) = (self.room(), BTreeSet::new(), 0);
        while wanted > 0 && self.offers.events > 0 {
            let Some(Waiting { item, retry }) = self.waiting.get(next) else {
                self.draw(apply, group)?;
                continue;
            };
            let is_first = |key| self.busy.binary_search(&key).is_err() && met_keys.insert(key);
            wanted -= usize::from(item.key.is_none_or(is_first) && retry.is_none() && !item.alone);
            next += 1;
        }
        Ok(())
    }

    /// Takes in every offered event below `end`.
    pub fn draw_below(&mut self, apply: &mut Apply, group: Group, end: Position) -> Result<(), Fault> {
        while self.offers.start().is_some_and(|start| start < end) {
            self.draw(apply, group)?;
        }
        Ok(())
    }

    fn draw(&mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        let key = (group.id, self.offers.rows.start);
        let Offered(events) = apply.view().require(group.log, &key)?;
        apply.store().delete::<Offered>(group.log, &key);
        let offers = &mut self.offers;
        (offers.rows.start, offers.events) = (key.1 + 1, offers.events - events.len());
        offers.from = events.last().map_or(offers.from, |(position, _)| position.next());
        self.take_in(&events);
        Ok(())
    }

    fn take_in(&mut self, events: &[Candidate]) {
        let waiting = |&(position, key): &Candidate| Waiting { item: Item::new(position, key), retry: None };
        self.waiting.extend(events.iter().map(waiting));
    }
}
