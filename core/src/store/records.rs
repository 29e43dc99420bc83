//! Consecutive events of one log, encoded. Recent events and a segment's blocks are both held this way.
//!
//! A record is the bincode of an event's commit time, its counter and the event. Its *offset* is the length
//! of all records before it in its log, so a log's size is a difference of offsets, on any replica.

use std::ops::Range;

use super::varint;
use crate::codec;
use crate::model::{Event, Position, StoredEvent, Timestamp};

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

    /// The inverse of [`Records::pack`].
    pub fn unpack(positions: Range<u64>, first_offset: u64, bytes: Vec<u8>) -> Option<Self> {
        let (mut rest, mut end) = (&bytes[..], 0_usize);
        let mut bounds = Vec::with_capacity(positions.clone().count().min(bytes.len()) + 1);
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
        let mut packed = Vec::new();
        for position in positions.clone() {
            varint::write((self.bound(position + 1) - self.bound(position)) as u64, &mut packed);
        }
        packed.extend_from_slice(&self.bytes[self.bound(positions.start)..self.bound(positions.end)]);
        packed
    }

    pub fn push(&mut self, event: &Event, committed: Timestamp, counter: u64) {
        codec::encode_into(&(committed, counter, event), &mut self.bytes);
        self.bounds.push(self.bytes.len());
    }

    pub fn positions(&self) -> Range<u64> {
        self.first..self.first + self.bounds.len() as u64 - 1
    }

    /// The offset of a record held here, or of the one to come next.
    pub fn offset(&self, position: u64) -> u64 {
        self.first_offset + (self.bound(position) - self.bounds[0]) as u64
    }

    /// An event held here, with the tags it was written with. `None` if it does not decode.
    pub fn event(&self, position: u64) -> Option<StoredEvent> {
        let (committed, counter, event) =
            codec::decode(&self.bytes[self.bound(position)..self.bound(position + 1)])?;
        Some(StoredEvent { position: Position(position), committed, counter, event })
    }

    fn bound(&self, position: u64) -> usize {
        self.bounds[(position - self.first) as usize]
    }
}
