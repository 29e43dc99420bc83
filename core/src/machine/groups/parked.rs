//! Events of a shared group that have failed too often. They stay until they are replayed.

use std::ops::Range;

use quorlog_model::groups::{GroupKey, ParkedEvent, Replayed};

use super::catalog;
use super::group::{AlarmSubject, Group, GroupRef, GroupState};
use super::queue::{Item, LOOK_AHEAD};
use crate::failure::Failure;
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::model::{Position, Timestamp};
use crate::store::{Row, Table, View};

/// The most rows of a deleted group that one step removes.
const SWEPT_AT_ONCE: usize = 1024;

pub(crate) struct Parked {
    pub item: Item,
    pub error: String,
    pub parked: Timestamp,
}

impl Row for Parked {
    const TABLE: Table = Table::groups(8);
    /// The group and the event.
    type Key = (u64, Position);
}

/// What a queue knows of its parked events.
#[derive(Default)]
pub(crate) struct ParkedSummary {
    pub count: u64,
    /// They all lie in here. Scans start at its start, and so skip the tombstones of replayed ones.
    pub bounds: Range<Position>,
}

impl ParkedSummary {
    pub fn park(&mut self, apply: &mut Apply, group: Group, item: Item, error: &str) {
        tracing::debug!(rare = "event_parked");
        let (position, row) = (item.position, Parked { item, error: error.to_owned(), parked: apply.now() });
        apply.store().put(group.log, &(group.id, position), &row);
        let old = if self.count == 0 { position..position } else { self.bounds.clone() };
        self.bounds = old.start.min(position)..old.end.max(position.next());
        self.count += 1;
    }

    /// Strikes the event off, and says whether it was parked.
    pub fn release(&mut self, apply: &mut Apply, group: Group, position: Position) -> Result<bool, Fault> {
        let key = (group.id, position);
        let is_parked =
            self.bounds.contains(&position) && apply.view().get::<Parked>(group.log, &key)?.is_some();
        if is_parked {
            apply.store().delete::<Parked>(group.log, &key);
            self.count -= 1;
        }
        Ok(is_parked)
    }
}

fn scan(view: &View, group: Group, range: Range<Position>, most: usize) -> Result<Vec<Parked>, Fault> {
    let rows = view.scan::<Parked>(group.log, (group.id, range.start)..(group.id, range.end));
    rows.take(most).map(|row| row.map(|(_, parked)| parked)).collect()
}

/// Up to `most` parked events of a group, in order, from the position `from` on.
pub fn parked(
    view: &View,
    group: GroupKey,
    from: Position,
    most: usize,
) -> Result<Vec<ParkedEvent>, Failure> {
    let group = Group::from(group);
    let Some(GroupState::Shared(queue)) = group.state(view)? else { return catalog::wrong_kind("a shared") };
    let bounds = queue.parked.bounds;
    let describe = |Parked { item, error, parked }| ParkedEvent {
        position: item.position,
        deliveries: item.deliveries,
        error,
        parked,
    };
    Ok(scan(view, group, from.max(bounds.start)..bounds.end, most)?.into_iter().map(describe).collect())
}

pub(crate) fn replay(
    apply: &mut Apply,
    named: &GroupRef,
    range: Range<Position>,
    most: u32,
) -> Result<Replayed, Failure> {
    let group = catalog::find(apply, named)?;
    let Some(GroupState::Shared(mut queue)) = group.state(apply.view())? else {
        return catalog::wrong_kind("a shared");
    };
    let tail = group.tail(apply.view());
    // A queue that is full of other events still has room for some replays.
    let room = (2 * LOOK_AHEAD).saturating_sub(queue.waiting.len()).min(most as usize);
    // Those from the frontier on were parked before a reset, and come again anyway.
    let floor = queue.parked.bounds.start;
    let rows = scan(apply.view(), group, range.start.max(floor)..range.end.min(queue.frontier), room)?;

    let mut replayed = Replayed::default();
    for Parked { item, .. } in rows {
        queue.parked.release(apply, group, item.position)?;
        if range.start <= floor {
            queue.parked.bounds.start = item.position.next();
        }
        if item.position < tail {
            replayed.trimmed += 1;
            queue.expired += 1;
        } else {
            replayed.queued += 1;
            queue.draw_below(apply, group, item.position)?;
            queue.requeue(item);
        }
    }
    replayed.remaining = queue.parked.count;
    queue.save(apply, group)?;
    Ok(replayed)
}

/// Removes parked events of a deleted group, and leaves to an alarm what is too much for now.
pub(crate) fn sweep(apply: &mut Apply, group: Group, from: Position) -> Result<(), Fault> {
    let rows = scan(apply.view(), group, from..Position(u64::MAX), SWEPT_AT_ONCE + 1)?;
    for row in rows.iter().take(SWEPT_AT_ONCE) {
        apply.store().delete::<Parked>(group.log, &(group.id, row.item.position));
    }
    match rows.get(SWEPT_AT_ONCE) {
        Some(next) => {
            apply.set_alarm(AlarmSubject::Sweep { group, from: next.item.position }.at(apply.now()))
        }
        None => Ok(()),
    }
}
