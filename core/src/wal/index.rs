//! The log as memory holds it: where each entry lies, and the data of the newest ones.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::Entry;
use super::format::{EntryHead, file_name};
use super::sector::{self, CHUNK_SECTORS, PAYLOAD_BYTES, SECTOR_BYTES, Sector};
use crate::disk::Files;
use crate::fault::Fault;
use crate::model::{EntryId, RaftIndex, Term, Timestamp};

/// What an entry costs in memory beyond its data, so that empty ones count too.
const ENTRY_OVERHEAD_BYTES: usize = 64;

/// One entry, and where its data lies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub head: EntryHead,
    /// Never falls from one entry to the next. It is `u64::MAX` while the entry is queued.
    pub file: u64,
    /// Counts only the payload of the file's sectors.
    pub offset: u64,
}

impl Slot {
    fn end(&self) -> u64 {
        self.offset + u64::from(self.head.data_bytes)
    }
}

/// The entries after `base`. They fall in three runs: synced, in writes that have been cut, and queued.
pub(super) struct Index {
    base: EntryId,
    slots: VecDeque<Slot>,
    /// The data of the last slots, and always of those that are not synced.
    cache: VecDeque<Bytes>,
    cache_bytes: usize,
    cache_limit_bytes: usize,
    /// How many slots can be read from the disk.
    synced: usize,
    /// How many slots have a place on the disk. The rest are queued.
    placed: usize,
    queued_bytes: usize,
}

fn weight(data: &Bytes) -> usize {
    data.len() + ENTRY_OVERHEAD_BYTES
}

impl Index {
    /// An index of `slots`, which are all synced.
    pub fn new(base: EntryId, slots: VecDeque<Slot>, cache_limit_bytes: usize) -> Self {
        let (synced, placed, cache) = (slots.len(), slots.len(), VecDeque::new());
        Self { base, slots, cache, cache_bytes: 0, cache_limit_bytes, synced, placed, queued_bytes: 0 }
    }

    pub fn reset(&mut self, base: EntryId) {
        *self = Self::new(base, VecDeque::new(), self.cache_limit_bytes);
    }

    pub fn base(&self) -> EntryId {
        self.base
    }

    pub fn last(&self) -> EntryId {
        self.id_after(self.slots.len())
    }

    pub fn term(&self, index: RaftIndex) -> Option<Term> {
        let count = index.0.checked_sub(self.base.index.0)?;
        (count <= self.slots.len() as u64).then(|| self.id_after(count as usize).term)
    }

    pub fn first_of(&self, term: Term) -> Option<RaftIndex> {
        let before = self.slots.partition_point(|slot| slot.head.term < term);
        let first = self.id_after(before).index.next();
        (self.base.term < term && self.term(first) == Some(term)).then_some(first)
    }

    pub fn stamp(&self, index: RaftIndex) -> Option<Timestamp> {
        let at = index.0.checked_sub(self.base.index.next().0)?;
        self.slots.get(at as usize).map(|slot| slot.head.stamp)
    }

    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// The last entry before the queued ones.
    pub fn last_placed(&self) -> RaftIndex {
        self.id_after(self.placed).index
    }

    /// The last entry in `file` or before it, or else the base.
    pub fn last_in(&self, file: u64) -> EntryId {
        self.id_after(self.count_in(file))
    }

    fn count_in(&self, file: u64) -> usize {
        self.slots.partition_point(|slot| slot.file <= file)
    }

    /// The id of the entry `count` after the base.
    fn id_after(&self, count: usize) -> EntryId {
        let term = count.checked_sub(1).map_or(self.base.term, |at| self.slots[at].head.term);
        EntryId { index: RaftIndex(self.base.index.0 + count as u64), term }
    }

    /// The slot of `index`, which may be the one just past the last.
    fn slot_of(&self, index: RaftIndex) -> usize {
        let (base, last) = (self.base.index, self.last().index);
        assert!(base < index && index <= last.next(), "entry {index} is outside the WAL ({base}, {last}]");
        (index.0 - base.0 - 1) as usize
    }

    fn first_cached(&self) -> usize {
        self.slots.len() - self.cache.len()
    }

    /// Queues `entry`, in place of any at or after its index.
    pub fn push(&mut self, entry: Entry) {
        let at = self.slot_of(entry.id.index);
        while self.slots.len() > at {
            self.slots.pop_back();
            let freed = self.cache.pop_back().map_or(0, |data| weight(&data));
            self.cache_bytes -= freed;
            if self.slots.len() >= self.placed {
                self.queued_bytes -= freed;
            }
        }
        self.synced = self.synced.min(at);
        self.placed = self.placed.min(at);

        let data_bytes = u32::try_from(entry.data.len()).expect("limits keep an entry far below 4 GiB");
        let head = EntryHead { term: entry.id.term, stamp: entry.stamp, data_bytes };
        self.slots.push_back(Slot { head, file: u64::MAX, offset: 0 });
        self.cache_bytes += weight(&entry.data);
        self.queued_bytes += weight(&entry.data);
        self.cache.push_back(entry.data);
    }

    pub fn queued_heads(&self) -> Vec<EntryHead> {
        self.slots.range(self.placed..).map(|slot| slot.head).collect()
    }

    /// Lays the queued entries end to end from `offset` in `file`, and returns their data.
    pub fn place_queued(&mut self, file: u64, mut offset: u64) -> Vec<Bytes> {
        for slot in self.slots.range_mut(self.placed..) {
            (slot.file, slot.offset) = (file, offset);
            offset = slot.end();
        }
        let data = self.cache.range(self.placed - self.first_cached()..).cloned().collect();
        (self.placed, self.queued_bytes) = (self.slots.len(), 0);
        data
    }

    /// How many of the entries up to `last` have a place.
    fn placed_up_to(&self, last: RaftIndex) -> usize {
        last.0.saturating_sub(self.base.index.0).min(self.placed as u64) as usize
    }

    /// Takes their places from the entries after `kept`, which no write has begun on.
    pub fn queue_again_after(&mut self, kept: RaftIndex) {
        let (first, first_cached) = (self.placed_up_to(kept), self.first_cached());
        for at in first..self.placed {
            self.slots[at].file = u64::MAX;
            self.queued_bytes += weight(&self.cache[at - first_cached]);
        }
        self.placed = first;
    }

    /// Every entry up to `last` that has a place is now on the disk.
    pub fn mark_synced(&mut self, last: RaftIndex) {
        self.synced = self.placed_up_to(last);
        while self.cache_bytes > self.cache_limit_bytes && self.first_cached() < self.synced {
            self.evict();
        }
    }

    fn evict(&mut self) {
        self.cache_bytes -= self.cache.pop_front().map_or(0, |data| weight(&data));
    }

    /// Moves the base past the entries in `file` and before it, all of which are synced.
    pub fn forget(&mut self, file: u64) {
        let count = self.count_in(file);
        while self.first_cached() < count {
            self.evict();
        }
        self.base = self.id_after(count);
        self.slots.drain(..count);
        self.synced -= count;
        self.placed -= count;
    }

    /// See [`super::Wal::entries`].
    pub fn read(
        &self,
        files: &Files,
        range: Range<RaftIndex>,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, Fault> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let start = self.slot_of(range.start);
        let mut bytes = 0;
        let fitting = self.slots.range(start..self.slot_of(range.end)).take_while(|slot| {
            bytes += slot.head.data_bytes as usize;
            bytes <= max_bytes
        });
        let end = start + fitting.count().max(1);

        let first_cached = self.first_cached();
        let uncached: Vec<Slot> = self.slots.range(start..first_cached.clamp(start, end)).copied().collect();
        let mut data = Vec::with_capacity(end - start);
        while data.len() < uncached.len() {
            read_neighbours(files, &uncached[data.len()..], &mut data)?;
        }
        data.extend((start + data.len()..end).map(|at| self.cache[at - first_cached].clone()));
        let entry = |(at, data): (usize, Bytes)| Entry {
            id: self.id_after(at + 1),
            stamp: self.slots[at].head.stamp,
            data,
        };
        Ok((start..).zip(data).map(entry).collect())
    }
}

/// Adds to `data` that of the first of `slots`, and of those after it that one read also reaches.
fn read_neighbours(files: &Files, slots: &[Slot], data: &mut Vec<Bytes>) -> Result<(), Fault> {
    let Slot { file, offset, .. } = slots[0];
    let reach = offset + sector::payload_offset(CHUNK_SECTORS);
    let more = slots[1..].iter().take_while(|slot| slot.file == file && slot.end() <= reach).count();
    let first = (offset / PAYLOAD_BYTES as u64) as u32;
    let count = slots[more].end().div_ceil(PAYLOAD_BYTES as u64) as usize - first as usize;

    let name = file_name(file);
    let sectors = files.read(&name, sector::byte_offset(first), count * SECTOR_BYTES)?;
    let mut payload = Vec::with_capacity(count * PAYLOAD_BYTES);
    for (number, bytes) in (first..).zip(sectors.chunks_exact(SECTOR_BYTES)) {
        match sector::inspect(bytes, file, number) {
            Sector::Written(_, part) => payload.extend_from_slice(part),
            Sector::Unused | Sector::Bad => return Err(sector::damaged(&name, number)),
        }
    }
    let payload = Bytes::from(payload);
    let within = |offset: u64| (offset - sector::payload_offset(first)) as usize;
    data.extend(slots[..=more].iter().map(|slot| payload.slice(within(slot.offset)..within(slot.end()))));
    Ok(())
}
