//! Consecutive events of one log, encoded. Recent events and a segment's blocks are both held this way.
//!
//! The *offset* of a [record] is the length of all records before it in its log, so a log's size is a difference of offsets, on any replica.

use std::ops::Range;

use quorlog_model::encoding::blocks::Blocks;
use quorlog_model::encoding::record;

use super::varint;
use crate::format::packed::{self, PackedEvents};
use crate::model::{EventRef, Position, StoredRef, Timestamp};

pub(super) struct Records {
    first: u64,
    first_offset: u64,
    bytes: Vec<u8>,
    /// Where each record starts in `bytes`, and where the last one ends.
    bounds: Vec<usize>,
}

impl Records {
    pub fn new(first: u64, first_offset: u64) -> Self {
        Self { first, first_offset, bytes: Vec::new(), bounds: vec![0] }
    }

    /// Makes room for `count` more records of `bytes` together, which saves copying it all as it grows.
    pub fn reserve(&mut self, count: usize, bytes: usize) {
        self.bytes.reserve(bytes);
        self.bounds.reserve(count);
    }

    /// Exchanges its memory for `other`, and drops its records.
    pub fn swap_memory(&mut self, other: &mut Vec<u8>) {
        std::mem::swap(&mut self.bytes, other);
        self.bytes.clear();
        self.bounds.truncate(1);
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The inverse of [`Records::pack`]. `fill` overwrites a buffer with the packed bytes. It uses the memory of `spent`.
    pub fn unpack(
        positions: Range<u64>,
        first_offset: u64,
        spent: Option<Self>,
        fill: impl FnOnce(&mut Vec<u8>) -> Option<()>,
    ) -> Option<Self> {
        let (mut bytes, mut bounds) = spent.map(|spent| (spent.bytes, spent.bounds)).unwrap_or_default();
        fill(&mut bytes)?;
        let (mut rest, mut end) = (&bytes[..], 0_usize);
        bounds.clear();
        bounds.reserve(positions.clone().count().min(bytes.len()) + 1);
        bounds.push(0);
        for _ in positions.clone() {
            end = end.checked_add(varint::read_length(&mut rest)?)?;
            bounds.push(end);
        }
        let start = (end == rest.len()).then(|| bytes.len() - end)?;
        bounds.iter_mut().for_each(|bound| *bound += start);
        Some(Self { first: positions.start, first_offset, bytes, bounds })
    }

    /// The length of each record as a varint, and then the records.
    pub fn pack(&self, positions: Range<u64>) -> Vec<u8> {
        let bytes = self.bound(positions.end) - self.bound(positions.start);
        let mut packed = Vec::with_capacity(bytes + 2 * (positions.end - positions.start) as usize);
        for position in positions.clone() {
            varint::write((self.bound(position + 1) - self.bound(position)) as u64, &mut packed);
        }
        packed.extend_from_slice(&self.bytes[self.bound(positions.start)..self.bound(positions.end)]);
        packed
    }

    /// Adds the records at `positions` to `blocks`, as one.
    pub fn add_to(&self, blocks: &mut Blocks, positions: Range<u64>) {
        let records = &self.bytes[self.bound(positions.start)..self.bound(positions.end)];
        blocks.push_records(positions, |position| self.bound(position + 1) - self.bound(position), records);
    }

    /// Adds an event that is `encoded` already.
    pub fn push(&mut self, encoded: &[u8], committed: Timestamp, counter: u64) {
        record::write_start(committed, counter, &mut self.bytes);
        self.bytes.extend_from_slice(encoded);
        self.bounds.push(self.bytes.len());
    }

    /// Adds the records at `positions` of `other`, which follow its own.
    pub fn extend(&mut self, other: &Self, positions: Range<u64>) {
        assert_eq!(self.positions().end, positions.start, "records have no gaps");
        let (start, length) = (other.bound(positions.start), self.bytes.len());
        self.bytes.extend_from_slice(&other.bytes[start..other.bound(positions.end)]);
        self.bounds.extend(positions.map(|position| other.bound(position + 1) - start + length));
    }

    /// The size that `events` will have as records.
    pub fn size_of(events: &PackedEvents, committed: Timestamp, first_counter: u64) -> u64 {
        // A number takes 1, 3, 5 or 9 bytes.
        let from = |limit: u64| (first_counter + events.count).saturating_sub(limit.max(first_counter));
        let counters = events.count + 2 * from(251) + 2 * from(1 << 16) + 4 * from(1 << 32);
        let time = match committed.0 << 1 ^ committed.0 >> 63 {
            0..251 => 1,
            251..0x1_0000 => 3,
            0x1_0000..0x1_0000_0000 => 5,
            _ => 9,
        };
        events.bytes.len() as u64 + counters + time * events.count
    }

    pub fn positions(&self) -> Range<u64> {
        self.first..self.first + self.bounds.len() as u64 - 1
    }

    /// The offset of a record held here, or of the one to come next.
    pub fn offset(&self, position: u64) -> u64 {
        self.first_offset + (self.bound(position) - self.bounds[0]) as u64
    }

    /// An event held here, with the tags it was written with. `None` if it does not decode.
    #[inline]
    pub fn get(&self, position: u64) -> Option<StoredRef<'_>> {
        let mut stored = StoredRef::default();
        self.get_into(position, &mut stored).map(|()| stored)
    }

    /// The same, in place of `stored`.
    #[inline]
    pub fn get_into<'a>(&'a self, position: u64, stored: &mut StoredRef<'a>) -> Option<()> {
        stored.position = Position(position);
        record::read(&self.bytes[self.bound(position)..self.bound(position + 1)], stored)
    }

    /// Overwrites an event with what an erasure leaves of `change`'s result. Zeros keep the record's length, so that no
    /// offset depends on when a replica has done this. `None` if the event does not decode.
    pub fn erase(&mut self, position: u64, change: impl FnOnce(EventRef) -> EventRef) -> Option<()> {
        let StoredRef { committed, counter, event, .. } = self.get(position)?;
        let (mut erased, place) = (Vec::new(), self.bound(position)..self.bound(position + 1));
        record::write_start(committed, counter, &mut erased);
        record::write_erased(change(event), &mut erased);
        assert!(erased.len() <= place.len(), "an erasure only takes away");
        erased.resize(place.len(), 0);
        self.bytes[place].copy_from_slice(&erased);
        Some(())
    }

    /// Makes [outlines](super::objects) of all its events. `None` if one does not decode.
    pub fn blank(&mut self) -> Option<()> {
        let (mut fields, mut stored) = (Vec::new(), StoredRef::default());
        for position in self.positions() {
            self.get_into(position, &mut stored)?;
            let place = |field: &[u8]| (field.as_ptr().addr() - self.bytes.as_ptr().addr(), field.len());
            fields.extend(packed::blanked(&stored.event).map(place));
        }
        drop(stored);
        fields.into_iter().for_each(|(start, length)| self.bytes[start..][..length].fill(0));
        Some(())
    }

    /// A copy of the record at `position`, and of those after it that are below `ahead` and end within `most_bytes`.
    pub fn copy(&self, position: u64, ahead: u64, most_bytes: usize) -> Self {
        let (start, ahead) = (self.bound(position), ahead.clamp(position + 1, self.positions().end));
        let bounds = &self.bounds[(position - self.first) as usize..=(ahead - self.first) as usize];
        let bounds = &bounds[..bounds.partition_point(|bound| bound - start <= most_bytes).max(2)];
        Self {
            first: position,
            first_offset: self.offset(position),
            bytes: self.bytes[start..bounds[bounds.len() - 1]].to_vec(),
            bounds: bounds.iter().map(|bound| bound - start).collect(),
        }
    }

    fn bound(&self, position: u64) -> usize {
        self.bounds[(position - self.first) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;
    use crate::model::Event;

    #[test]
    fn a_copy_has_at_least_one_record_and_keeps_positions_and_offsets() {
        let (mut records, event) = (Records::new(5, 100), codec::encode(&Event::default()));
        (5..10).for_each(|counter| records.push(&event, Timestamp(7), counter));
        let size = records.size_bytes() / 5;
        for (ahead, most_bytes, end) in
            [(0, 999, 7), (8, 999, 8), (99, 999, 10), (99, 0, 7), (99, 3 * size, 9)]
        {
            let copy = records.copy(6, ahead, most_bytes);
            assert_eq!((copy.positions(), copy.offset(end)), (6..end, records.offset(end)));
            assert_eq!(copy.get(end - 1).unwrap(), records.get(end - 1).unwrap());
        }
    }

    #[test]
    fn the_size_of_records_is_known_before_they_are_made() {
        let [one, events] = [1, 3].map(|count| PackedEvents::of(&vec![Event::default(); count]));
        for time in [0, -126, 126, -32_768, 32_768, 1 << 31, -(1 << 31), i64::MIN, i64::MAX].map(Timestamp) {
            for first in [0, 249, 250, 65_534, (1 << 32) - 1, 1 << 40] {
                let mut records = Records::new(0, 0);
                (first..first + 3).for_each(|counter| records.push(&one.bytes, time, counter));
                assert_eq!(Records::size_of(&events, time, first), records.offset(3), "{time:?} {first}");
            }
        }
    }
}
