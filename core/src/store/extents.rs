//! Where the blocks of segments are: extents, and a cache of them in a form that is quick to search.
//!
//! A point read needs one for each event. As a row, it would cost a seek in every run and its decoding.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::gather::GATHERED;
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
        let Range { start, end } = self.positions;
        let guess =
            (position.clamp(start, end) - start) as usize * self.bounds.len() / (end - start + 1) as usize;
        let passed = partition_near(&self.bounds, guess, |&bound| position_of(bound) <= position);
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

/// As `partition_point`, for items that are spread about evenly, so that `guess` is seldom far off. A search by halves
/// would miss the processor's cache at each step.
fn partition_near<T>(items: &[T], guess: usize, is_before: impl Fn(&T) -> bool) -> usize {
    const MOST_STEPS: usize = 8;
    let mut at = guess;
    for _ in 0..MOST_STEPS {
        if items.get(at).is_some_and(&is_before) {
            at += 1;
        } else if at > 0 && !is_before(&items[at - 1]) {
            at -= 1;
        } else {
            return at;
        }
    }
    items.partition_point(is_before)
}

/// A log, and the top bits of some of its positions.
type Stretch = (LogId, u64);
const STRETCH_BITS: u32 = 16;

/// Extents, by the stretches of their logs that they reach into. An extent changes only with the revision of its segment.
pub(super) struct ExtentCache {
    kept: RwLock<Stretches>,
    capacity: usize,
}

#[derive(Default)]
struct Stretches {
    /// Each in order of position.
    stretches: BTreeMap<Stretch, Vec<Places>>,
    count: usize,
    /// Stretches are dropped in turn, and this was the last. That is as good as random for point reads.
    dropped: Stretch,
}

impl Stretches {
    fn stretch(&self, log: LogId, position: u64) -> &[Places] {
        self.stretches.get(&(log, position >> STRETCH_BITS)).map_or(&[], Vec::as_slice)
    }

    fn drop_one(&mut self) {
        let later = self
            .stretches
            .range((Excluded(self.dropped), Unbounded))
            .next()
            .or(self.stretches.first_key_value());
        self.dropped = later.map_or(self.dropped, |(stretch, _)| *stretch);
        self.count -= self.stretches.remove(&self.dropped).map_or(0, |extents| extents.len());
    }
}

fn find(stretch: &[Places], position: u64, revision: u64) -> Option<&Places> {
    let guess = ((position % (1 << STRETCH_BITS)) as usize * stretch.len()) >> STRETCH_BITS;
    let places = stretch.get(partition_near(stretch, guess, |places| places.positions.end <= position))?;
    (places.hold(position) && places.revision == revision).then_some(places)
}

impl ExtentCache {
    pub fn new(bytes: usize) -> Self {
        let capacity = bytes / (EXTENT_BLOCKS * size_of::<(u32, u32)>() + 2 * size_of::<Places>());
        Self { kept: RwLock::default(), capacity: capacity.max(1) }
    }

    pub fn get(&self, log: LogId, position: u64, revision: u64) -> Option<Places> {
        find(self.kept.read().stretch(log, position), position, revision).cloned()
    }

    /// The block of each position and revision, if it has that. Each step is taken for all of them before the next, so
    /// that the processor waits for their memory together.
    pub fn blocks(&self, log: LogId, wanted: &[(u64, u64)]) -> SmallVec<[Option<Place>; GATHERED]> {
        let kept = self.kept.read();
        let stretches: SmallVec<[_; GATHERED]> =
            wanted.iter().map(|&(at, _)| kept.stretch(log, at)).collect();
        let extents: SmallVec<[_; GATHERED]> = stretches
            .iter()
            .zip(wanted)
            .map(|(stretch, &(at, revision))| find(stretch, at, revision))
            .collect();
        extents.iter().zip(wanted).map(|(&places, &(at, _))| places?.from(at).next()).collect()
    }

    pub fn insert(&self, log: LogId, places: Places) {
        let (kept, Range { start, end }) = (&mut *self.kept.write(), places.positions.clone());
        while kept.count >= self.capacity {
            kept.drop_one();
        }
        for stretch in start >> STRETCH_BITS..end.div_ceil(1 << STRETCH_BITS) {
            let extents = kept.stretches.entry((log, stretch)).or_default();
            match extents.binary_search_by_key(&end, |other| other.positions.end) {
                Ok(at) => extents[at] = places.clone(),
                Err(at) => {
                    extents.insert(at, places.clone());
                    kept.count += 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Extents end to end, of two blocks each, whose sizes differ widely.
    fn extents() -> Vec<Places> {
        let (mut random, mut first) = (fastrand::Rng::with_seed(1), 0);
        let extent = |_| {
            let most = 1 << random.u32(1..16);
            let block = |_| BlockRecord { events: random.u32(1..most), bytes: 9, latest: Timestamp(0) };
            let places =
                Places::of(&Extent { first, file_offset: first, blocks: (0..2).map(block).collect() });
            first = places.positions.end;
            places
        };
        (0..200).map(extent).collect()
    }

    #[test]
    fn the_cache_gives_the_block_that_holds_a_position_and_only_of_its_log_and_revision() {
        let (cache, log, extents) = (ExtentCache::new(1 << 20), LogId(1), extents());
        extents.iter().rev().step_by(2).chain(&extents).for_each(|places| cache.insert(log, places.clone()));
        for block in extents.iter().flat_map(|places| places.from(places.positions.start)) {
            let Range { start, end } = block.positions;
            let found = cache.blocks(log, &[(start, 0), (end - 1, 0), (start, 1)]);
            let found = Vec::from_iter(found.into_iter().map(|place| place.map(|place| place.positions)));
            assert_eq!(found, [Some(start..end), Some(start..end), None]);
            assert!(cache.get(LogId(2), start, 0).is_none());
        }
    }

    #[test]
    fn a_stretch_that_has_come_back_is_not_the_next_to_go() {
        let cache = ExtentCache::new(30 << 10);
        let insert = |log, first| {
            let blocks = vec![BlockRecord { events: 1, bytes: 9, latest: Timestamp(0) }];
            cache.insert(LogId(log), Places::of(&Extent { first, file_offset: 0, blocks }));
        };
        let is_kept = |log| cache.get(LogId(log), 0, 0).is_some();
        insert(1, 1);
        (1..=cache.capacity as u64).for_each(|log| insert(log, 0));
        assert_eq!([1, 2].map(is_kept), [false, true]);
        insert(1, 0);
        insert(1, 1);
        assert_eq!([1, 2].map(is_kept), [true, false]);
    }

    #[test]
    fn a_full_cache_keeps_its_size_and_takes_new_extents() {
        let (cache, log, extents) = (ExtentCache::new(30 << 10), LogId(1), extents());
        let is_kept = |places: &&Places| cache.get(log, places.positions.start, 0).is_some();
        for places in &extents {
            cache.insert(log, places.clone());
            assert!(is_kept(&places));
        }
        assert!((1..=cache.capacity).contains(&extents.iter().filter(is_kept).count()));
    }
}
