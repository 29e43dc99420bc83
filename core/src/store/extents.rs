//! Where the blocks of segments are: extents, and a cache of them in a form that is quick to search.
//!
//! A point read needs one for each event. As a row, it would cost a seek in every run and its decoding.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard};

use crate::codec::layout;
use crate::model::{LogId, Timestamp};

pub(super) const EXTENT_BLOCKS: usize = 64;

/// Blocks that follow one another in one segment.
pub(super) struct Extent {
    pub first: u64,
    pub file_offset: u64,
    pub blocks: Vec<BlockRecord>,
}

/// A block, as its extent describes it.
pub(super) struct BlockRecord {
    pub events: u32,
    pub bytes: u32,
    /// The greatest timestamp of its events.
    pub latest: Timestamp,
}

layout! {
    struct Extent { first: u64, file_offset: u64, blocks: Vec<BlockRecord> }
    struct BlockRecord { events: u32, bytes: u32, latest: Timestamp }
}

/// One block of an extent.
#[derive(Clone)]
pub(super) struct Place {
    pub positions: Range<u64>,
    pub bytes: Range<u64>,
}

/// The blocks of an extent, in little room.
#[derive(Clone, Default)]
pub(super) struct Places {
    positions: Range<u64>,
    file_offset: u64,
    /// That of the segment in which they lie so.
    pub revision: u64,
    /// The events and the bytes that come before each block, and before what follows the last. They fit, as
    /// a segment is closed at 1 GiB at most.
    bounds: Arc<[(u32, u32)]>,
}

impl Places {
    pub fn of(extent: &Extent) -> Self {
        let mut bounds = vec![(0_u32, 0_u32)];
        for (at, &BlockRecord { events, bytes, .. }) in extent.blocks.iter().enumerate() {
            let before = bounds[at];
            bounds.push((before.0.saturating_add(events), before.1.saturating_add(bytes)));
        }
        let end = extent.first.saturating_add(bounds[extent.blocks.len()].0.into());
        Self {
            positions: extent.first..end,
            file_offset: extent.file_offset,
            revision: 0,
            bounds: bounds.into(),
        }
    }

    /// The blocks from the one that holds `position` on, if one does.
    pub fn from(&self, position: u64) -> impl Iterator<Item = Place> {
        let position_of = |bound: (u32, u32)| self.positions.start.saturating_add(bound.0.into());
        let byte_of = |bound: (u32, u32)| self.file_offset.saturating_add(bound.1.into());
        // Blocks hold about equally many events. A search by halves would miss the processor's cache at each step.
        let Range { start, end } = self.positions;
        let mut passed =
            (position.clamp(start, end) - start) as usize * self.bounds.len() / (end - start + 1) as usize;
        while passed > 0 && position_of(self.bounds[passed - 1]) > position {
            passed -= 1;
        }
        passed += self.bounds[passed..].iter().take_while(|&&bound| position_of(bound) <= position).count();
        self.bounds[passed.checked_sub(1).unwrap_or(self.bounds.len())..].windows(2).map(move |pair| Place {
            positions: position_of(pair[0])..position_of(pair[1]),
            bytes: byte_of(pair[0])..byte_of(pair[1]),
        })
    }

    pub fn hold(&self, position: u64) -> bool {
        self.positions.contains(&position)
    }

    pub fn end_before(&self, position: u64) -> bool {
        self.positions.end < position
    }
}

/// Extents by their log and their end. An extent changes only with the revision of its segment.
pub(super) struct ExtentCache {
    places: RwLock<BTreeMap<(LogId, u64), Places>>,
    capacity: usize,
}

/// The cache, while nothing can be added to it.
pub(super) struct CachedExtents<'a>(RwLockReadGuard<'a, BTreeMap<(LogId, u64), Places>>);

impl CachedExtents<'_> {
    pub fn get(&self, log: LogId, position: u64, revision: u64) -> Option<&Places> {
        let ((of, _), places) = self.0.range((log, position + 1)..).next()?;
        (*of == log && places.hold(position) && places.revision == revision).then_some(places)
    }
}

impl ExtentCache {
    pub fn new(bytes: usize) -> Self {
        let capacity = bytes / (EXTENT_BLOCKS * size_of::<(u32, u32)>() + 2 * size_of::<Places>());
        Self { places: RwLock::default(), capacity: capacity.max(1) }
    }

    pub fn read(&self) -> CachedExtents<'_> {
        CachedExtents(self.places.read())
    }

    /// When full, it drops a neighbour. That is as good as random for point reads.
    pub fn insert(&self, log: LogId, places: Places) {
        let (mut all, key) = (self.places.write(), (log, places.positions.end));
        if all.len() >= self.capacity
            && let Some((&neighbour, _)) = all.range(..key).next_back().or(all.last_key_value())
        {
            all.remove(&neighbour);
        }
        all.insert(key, places);
    }
}
