//! Shared groups: events that wait behind others of their key, however many they are.
//!
//! The queue's row is read and written whole, so it has room for only so many waiting events. When it fills up
//! with events that cannot go while a member has room, they move to rows of their own, and the group reads on.
//! They come back, a few at a time, when their key is free and has no earlier event waiting.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::group::{AlarmSubject, Group};
use super::queue::{HELD_PER_MEMBER, Item, LOOK_AHEAD, Queue, Waiting};
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::model::Position;
use crate::store::{Row, Table, View};

/// How many events of a key come back together, while the queue has room to spare.
const DRAWN_AT_ONCE: usize = 32;

/// The most rows that one step removes because of a trim, a reset or a delete.
const SWEPT_AT_ONCE: usize = 4096;

const END: Position = Position(u64::MAX);

/// What a queue knows of one key's backlog.
#[derive(Clone, Copy)]
pub(crate) struct Backlog {
    /// Its oldest event. Scans start here, and so skip the tombstones of those that have left.
    pub first: Position,
    /// At least 1.
    pub count: u64,
}

/// An event in a backlog. It has never been delivered, so its key says all that there is to know.
pub(crate) struct Backlogged;

/// The group, how often it had been reset, the event's key, and the event.
type RowKey = (u64, u64, u32, Position);

impl Row for Backlogged {
    const TABLE: Table = Table::groups(9);
    type Key = RowKey;
}

fn rows(
    view: &View,
    group: Group,
    range: RangeInclusive<RowKey>,
) -> impl Iterator<Item = Result<RowKey, Fault>> + use<> {
    view.scan::<Backlogged>(group.log, range).map(|row| row.map(|(key, _)| key))
}

impl Queue {
    /// Moves events that wait for their key into backlogs, if they keep the group from reading on or swell its row.
    pub fn make_room(&mut self, apply: &mut Apply, group: Group) {
        let most = if self.room() == 0 { LOOK_AHEAD } else { LOOK_AHEAD - HELD_PER_MEMBER as usize };
        if self.waiting.len() <= most {
            return;
        }
        let (Self { waiting, busy, backlogs, resets, .. }, mut met_keys) = (self, BTreeSet::new());
        waiting.retain(|&Waiting { item, .. }| {
            let is_behind = |key: &u32| busy.binary_search(key).is_ok() || !met_keys.insert(*key);
            let Some(key) = item.key.filter(is_behind).filter(|_| item.deliveries == 0) else { return true };
            apply.store().put(group.log, &(group.id, *resets, key, item.position), &Backlogged);
            let backlog = backlogs.entry(key).or_insert_with(|| {
                tracing::debug!(rare = "key_backlogged");
                Backlog { first: item.position, count: 0 }
            });
            *backlog = Backlog { first: backlog.first.min(item.position), count: backlog.count + 1 };
            false
        });
    }

    /// Brings back the first events of each backlog that is next in its key. It must precede every deal.
    pub fn draw_on_backlogs(&mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        let free = self.backlogs.iter().filter(|(key, _)| self.busy.binary_search(key).is_err());
        let mut next_up: BTreeMap<_, _> = free.map(|(key, backlog)| (*key, backlog.first)).collect();
        if next_up.is_empty() {
            return Ok(());
        }
        for Waiting { item, .. } in &self.waiting {
            if let Some(key) =
                item.key.filter(|key| next_up.get(key).is_some_and(|first| item.position < *first))
            {
                next_up.remove(&key);
            }
        }
        for key in next_up.into_keys() {
            let most = if self.waiting.len() < LOOK_AHEAD / 2 { DRAWN_AT_ONCE } else { 1 };
            for position in self.take_backlogged(apply, group, key, END, most)? {
                self.waiting.push(Waiting { item: Item::new(position, Some(key)), retry: None });
            }
        }
        Ok(())
    }

    /// Drops a bounded number of the backlogs' events below `tail`, and returns how many.
    pub fn trim_backlogs(&mut self, apply: &mut Apply, group: Group, tail: Position) -> Result<u64, Fault> {
        let trimmed = self.backlogs.iter().filter(|(_, backlog)| backlog.first < tail);
        let mut dropped = 0;
        for key in trimmed.map(|(key, _)| *key).collect::<Vec<_>>() {
            if dropped < SWEPT_AT_ONCE {
                dropped += self.take_backlogged(apply, group, key, tail, SWEPT_AT_ONCE - dropped)?.len();
            }
        }
        Ok(dropped as u64)
    }

    /// What is left of each backlog if its events below `tail` are not counted.
    pub fn kept_backlogs(&self, view: &View, group: Group, tail: Position) -> Result<Vec<Backlog>, Fault> {
        let mut kept = Vec::new();
        for (&key, &backlog) in &self.backlogs {
            if backlog.first >= tail {
                kept.push(backlog);
                continue;
            }
            for (first, count) in self.backlogged(view, group, key).zip((1..=backlog.count).rev()) {
                let first = first?;
                if first >= tail {
                    kept.push(Backlog { first, count });
                    break;
                }
            }
        }
        Ok(kept)
    }

    pub fn drop_backlogs(&mut self, apply: &mut Apply, group: Group) -> Result<(), Fault> {
        match std::mem::take(&mut self.backlogs).pop_first() {
            Some((key, backlog)) => sweep(apply, group, self.resets, key, backlog.first),
            None => Ok(()),
        }
    }

    /// The events in the backlog of `key`, in order.
    fn backlogged(
        &self,
        view: &View,
        group: Group,
        key: u32,
    ) -> impl Iterator<Item = Result<Position, Fault>> + use<> {
        let (Backlog { first, count }, resets) = (self.backlogs[&key], self.resets);
        let all = rows(view, group, (group.id, resets, key, first)..=(group.id, resets, key, END));
        all.take(count as usize).map(|row| row.map(|(.., position)| position))
    }

    /// Removes the first events from the backlog of `key`: up to `most`, and only those before `below`.
    fn take_backlogged(
        &mut self,
        apply: &mut Apply,
        group: Group,
        key: u32,
        below: Position,
        most: usize,
    ) -> Result<Vec<Position>, Fault> {
        let (mut taken, mut next) = (Vec::new(), None);
        for position in self.backlogged(apply.view(), group, key) {
            let position = position?;
            if taken.len() == most || position >= below {
                next = Some(position);
                break;
            }
            taken.push(position);
        }
        for position in &taken {
            apply.store().delete::<Backlogged>(group.log, &(group.id, self.resets, key, *position));
        }
        if let Some((backlog, first)) = self.backlogs.remove(&key).zip(next) {
            self.backlogs.insert(key, Backlog { first, count: backlog.count - taken.len() as u64 });
        }
        Ok(taken)
    }
}

/// Removes the rows of backlogs that have been dropped, and leaves to an alarm what is too much for now.
pub(crate) fn sweep(
    apply: &mut Apply,
    group: Group,
    resets: u64,
    key: u32,
    from: Position,
) -> Result<(), Fault> {
    let all = rows(apply.view(), group, (group.id, resets, key, from)..=(group.id, resets, u32::MAX, END));
    let found: Vec<_> = all.take(SWEPT_AT_ONCE + 1).collect::<Result<_, _>>()?;
    for row in found.iter().take(SWEPT_AT_ONCE) {
        apply.store().delete::<Backlogged>(group.log, row);
    }
    match found.get(SWEPT_AT_ONCE) {
        Some(&(_, _, key, from)) => {
            apply.set_alarm(AlarmSubject::SweepBacklogs { group, resets, key, from }.at(apply.now()))
        }
        None => Ok(()),
    }
}
