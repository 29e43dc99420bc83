//! What an ordered group remembers of its progress under other numbers of lanes, and before resets.
//!
//! After a resize every new lane starts at the least progress of the old ones, so nothing is skipped. The
//! old progress is kept, so that what was acked does not come again. In any layout the acked events of a key
//! are the first ones of that key, so they are in all layouts together, and the key stays in order.

use super::group::Group;
use crate::fault::Fault;
use crate::model::Position;
use crate::store::{Row, Table, View};

/// The most layouts that a group keeps for one purpose.
pub(crate) const MOST_LAYOUTS: usize = 8;

/// A set of events, given as the progress of each lane under some numbers of lanes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LaneProgress(pub Vec<Vec<Position>>);

impl LaneProgress {
    /// Whether the event at `position`, whose key has `hash`, is in the set.
    pub fn covers(&self, position: Position, hash: u64) -> bool {
        self.0.iter().any(|layout| position < layout[lane_of(hash, layout.len())])
    }

    pub fn add(&mut self, layout: Vec<Position>) {
        match self.0.iter_mut().find(|old| old.len() == layout.len()) {
            Some(old) => old.iter_mut().zip(layout).for_each(|(old, new)| *old = new.max(*old)),
            None => self.0.push(layout),
        }
    }

    /// Forgets the layouts that cover nothing from `position` on.
    pub fn forget_below(&mut self, position: Position) {
        self.0.retain(|layout| layout.iter().any(|next| *next > position));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

pub(crate) fn lane_of(hash: u64, lanes: usize) -> usize {
    (hash % lanes as u64) as usize
}

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// Acked before a resize, and not to be delivered.
    pub acked: LaneProgress,
    /// Acked before a reset, and to be delivered as a replay.
    pub replayed: LaneProgress,
}

impl Row for History {
    const TABLE: Table = Table::groups(6);
    type Key = u64;
}

impl History {
    pub fn of(view: &View, group: Group) -> Result<Self, Fault> {
        Ok(view.get(group.log, &group.id)?.unwrap_or_default())
    }

    /// Turns all that is acked, up to `progress`, into a replay.
    pub fn reset(&mut self, progress: Vec<Position>) {
        for layout in std::mem::take(&mut self.acked).0.into_iter().chain([progress]) {
            self.replayed.add(layout);
        }
        // Calling a few new events a replay is better than refusing the reset.
        if self.replayed.count() > MOST_LAYOUTS {
            let highest = self.replayed.0.iter().flatten().max().copied();
            self.replayed = LaneProgress(vec![vec![highest.unwrap_or_default()]]);
        }
    }
}
