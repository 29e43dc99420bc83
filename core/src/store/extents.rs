//! Where the blocks of segments are: extents, and a cache of them in a form that is quick to search.
//!
//! A point read needs one for each event. As a row, it would cost a seek in every run and its decoding.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bincode::{Decode, Encode};
use parking_lot::RwLock;

use crate::model::{LogId, Timestamp};

pub(super) const EXTENT_BLOCKS: usize = 64;

/// Blocks that follow one another in one segment.
#[derive(Encode, Decode)]
pub(super) struct Extent {
    pub first: u64,
    pub file_offset: u64,
    /// For each block, its events, its bytes, and the greatest timestamp of its events.
    pub blocks: Vec<(u32, u32, Timestamp)>,
}

/// One block of an extent.
pub(super) struct Place {
    pub positions: Range<u64>,
    pub bytes: Range<u64>,
}

/// The first position and the first byte of each block of an extent, and of what follows the last.
#[derive(Clone, Default)]
pub(super) struct Places(Arc<[(u64, u64)]>);

impl Places {
    pub fn of(extent: &Extent) -> Self {
        let mut bounds = vec![(extent.first, extent.file_offset)];
        for (at, &(events, bytes, _)) in extent.blocks.iter().enumerate() {
            let (position, offset) = bounds[at];
            bounds.push((position.saturating_add(events.into()), offset.saturating_add(bytes.into())));
        }
        Self(bounds.into())
    }

    /// The blocks from the one that holds `position` on, if one does.
    pub fn from(&self, position: u64) -> impl Iterator<Item = Place> {
        let at = self.0.partition_point(|bound| bound.0 <= position).checked_sub(1).unwrap_or(self.0.len());
        self.0[at..]
            .windows(2)
            .map(|pair| Place { positions: pair[0].0..pair[1].0, bytes: pair[0].1..pair[1].1 })
    }

    pub fn hold(&self, position: u64) -> bool {
        self.0.first().is_some_and(|first| first.0 <= position) && position < self.end()
    }

    fn end(&self) -> u64 {
        self.0.last().map_or(0, |last| last.0)
    }
}

/// Extents by their log and their end. An extent never changes, so none goes stale.
pub(super) struct ExtentCache {
    places: RwLock<BTreeMap<(LogId, u64), Places>>,
    capacity: usize,
}

impl ExtentCache {
    pub fn new(bytes: usize) -> Self {
        let capacity = bytes / ((EXTENT_BLOCKS + 6) * size_of::<(u64, u64)>());
        Self { places: RwLock::default(), capacity: capacity.max(1) }
    }

    pub fn get(&self, log: LogId, position: u64) -> Option<Places> {
        let all = self.places.read();
        let (_, places) = all.range((log, position + 1)..=(log, u64::MAX)).next()?;
        places.hold(position).then(|| places.clone())
    }

    /// When full, it drops a neighbour. That is as good as random for point reads, and a scan evicts only itself.
    pub fn insert(&self, log: LogId, places: Places) {
        let (mut all, key) = (self.places.write(), (log, places.end()));
        if all.len() >= self.capacity
            && let Some((&neighbour, _)) = all.range(..key).next_back().or(all.last_key_value())
        {
            all.remove(&neighbour);
        }
        all.insert(key, places);
    }
}
