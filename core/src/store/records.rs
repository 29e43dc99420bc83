//! Consecutive events of one log, encoded. Recent events and a segment's blocks are both held this way.
//!
//! A record is the bincode of an event's commit time, its counter and the event. Its *offset* is the length
//! of all records before it in its log, so a log's size is a difference of offsets, on any replica.

use std::ops::Range;

use super::varint;
use crate::codec::{self, decode_next};
use crate::model::{Event, Position, StoredEvent, Tag, Timestamp};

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

    /// Makes room for about as much as `earlier` holds, which saves copying it all as it grows.
    pub fn reserve_like(&mut self, earlier: &Self) {
        self.bytes.reserve(earlier.bytes.len() + earlier.bytes.len() / 8);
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
        codec::encode_into(&(committed, counter), &mut self.bytes);
        codec::encode_into(event, &mut self.bytes);
        self.bounds.push(self.bytes.len());
    }

    pub fn positions(&self) -> Range<u64> {
        self.first..self.first + self.bounds.len() as u64 - 1
    }

    /// The offset of a record held here, or of the one to come next.
    pub fn offset(&self, position: u64) -> u64 {
        self.first_offset + (self.bound(position) - self.bounds[0]) as u64
    }

    /// Makes `stored` an event held here, with the tags it was written with. `None` if it does not decode.
    ///
    /// It reads what [`Records::push`] wrote field by field, so that a long read can use one set of buffers.
    pub fn decode_over(&self, stored: &mut StoredEvent, position: u64) -> Option<()> {
        let bytes = &mut &self.bytes[self.bound(position)..self.bound(position + 1)];
        let StoredEvent { position: at, committed, counter, event } = stored;
        let Event {
            id,
            kind,
            version,
            timestamp,
            content_type,
            routing_key,
            metadata,
            tags,
            payload,
            envelope,
        } = event;
        (*at, *committed, *counter) = (Position(position), decode_next(bytes)?, decode_next(bytes)?);
        for text in [id, kind, version] {
            take_text(bytes, text)?;
        }
        *timestamp = decode_next(bytes)?;
        take_text(bytes, content_type)?;
        take_bytes(bytes)?.clone_into(routing_key);
        *metadata = decode_next(bytes)?;
        tags.resize_with(take_length(bytes).filter(|&count| count <= bytes.len())?, Tag::default);
        for buffer in tags.iter_mut().flat_map(|tag| [&mut tag.key, &mut tag.value]).chain([payload]) {
            take_bytes(bytes)?.clone_into(buffer);
        }
        *envelope = decode_next(bytes)?;
        bytes.is_empty().then_some(())
    }

    fn bound(&self, position: u64) -> usize {
        self.bounds[(position - self.first) as usize]
    }
}

/// Bincode writes a number below 251 as that one byte, and most lengths are.
#[inline(always)]
fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    match bytes.first()? {
        ..251 => bytes.split_off_first().map(|&length| length.into()),
        _ => decode_next(bytes),
    }
}

#[inline]
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_length(bytes)?;
    bytes.split_off(..length)
}

/// Empty text is not compared. Its pointer dangles, and glibc's `memcmp` loads from that under a mask, which
/// costs some processors more than all the rest of an event.
#[inline]
fn take_text(bytes: &mut &[u8], text: &mut String) -> Option<()> {
    let found = take_bytes(bytes)?;
    if found.is_empty() {
        text.clear();
    } else if found != text.as_bytes() {
        str::from_utf8(found).ok()?.clone_into(text);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Envelope;

    #[test]
    fn nothing_of_one_event_shows_in_the_next_that_is_decoded_over_it() {
        let full = Event {
            id: "id".into(),
            kind: "kind".into(),
            version: "2".into(),
            timestamp: Timestamp(-5),
            content_type: "text/plain".into(),
            routing_key: vec![0, 255],
            metadata: [("a".into(), "b".into())].into(),
            tags: vec![Tag::new("z", [255]), Tag::new("a", "")],
            payload: vec![1; 300],
            envelope: Some(Envelope { door: "axon".into(), bytes: vec![9] }),
        };
        let (mut records, mut stored) = (Records::new(0, 0), StoredEvent::default());
        for (position, event) in (0..).zip([full.clone(), Event::default(), full]) {
            let (committed, counter) = (Timestamp(7), position + 9);
            records.push(&event, committed, counter);
            records.decode_over(&mut stored, position).unwrap();
            assert_eq!(stored, StoredEvent { position: Position(position), committed, counter, event });
        }
    }
}
