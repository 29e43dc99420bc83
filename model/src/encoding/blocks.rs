//! Consecutive events of one log, in the form in which a segment keeps them and a response carries them.
//!
//! ```text
//! blocks = (first-position count body-length body)*
//! body   = 0 packed | 1 packed-length lz4(packed)
//! packed = record-length{count} record{count}
//! ```
//!
//! Numbers are [`varint`]s. A segment has the same bodies, between a header and a checksum of its own.

use std::ops::Range;

use super::{record, varint};
use crate::{Position, StoredRef};

const PLAIN: u64 = 0;
const LZ4: u64 = 1;
/// LZ4 cannot shrink anything by more than this.
const LZ4_BEST_RATIO: usize = 256;
/// Compression must save one part in this many to be worth undoing on every read.
const WORTHWHILE_SAVING: usize = 16;

const USUAL_EVENT_BYTES: usize = 512;
/// A reader may ask for a page with no bounds.
const MOST_RESERVED_BYTES: usize = 1 << 20;

/// Writes the body that holds `packed`.
pub fn write_body(packed: &[u8], bytes: &mut Vec<u8>) {
    let compressed = lz4_flex::block::compress(packed);
    if compressed.len() + packed.len() / WORTHWHILE_SAVING < packed.len() {
        varint::write(LZ4, bytes);
        varint::write(packed.len() as u64, bytes);
        bytes.extend_from_slice(&compressed);
    } else {
        varint::write(PLAIN, bytes);
        bytes.extend_from_slice(packed);
    }
}

/// Overwrites `packed` with what `body` holds.
pub fn read_body(mut body: &[u8], packed: &mut Vec<u8>) -> Option<()> {
    match varint::read(&mut body)? {
        PLAIN => body.clone_into(packed),
        LZ4 => {
            let length =
                varint::read_length(&mut body).filter(|length| length / LZ4_BEST_RATIO <= body.len())?;
            packed.resize(length, 0);
            lz4_flex::block::decompress_into(body, packed).ok().filter(|found| *found == length)?;
        }
        _ => return None,
    }
    Some(())
}

/// One block.
pub struct Block<'a> {
    /// Those of its events.
    pub positions: Range<u64>,
    /// See [`write_body`].
    pub body: &'a [u8],
}

impl<'a> Block<'a> {
    /// Takes a block that has events off the front of `blocks`.
    #[inline]
    pub fn take(blocks: &mut &'a [u8]) -> Option<Self> {
        let (first, count) = (varint::read(blocks)?, varint::read(blocks).filter(|count| *count > 0)?);
        let length = varint::read_length(blocks)?;
        Some(Self { positions: first..first.checked_add(count)?, body: blocks.split_off(..length)? })
    }

    /// The memory that its records take once they are read.
    pub fn packed_bytes(&self) -> usize {
        let mut rest = self.body;
        let compressed = varint::read(&mut rest).filter(|codec| *codec == LZ4);
        compressed.and_then(|_| varint::read_length(&mut rest)).unwrap_or(rest.len())
    }
}

/// Blocks that are being written.
#[derive(Default)]
pub struct Blocks {
    bytes: Vec<u8>,
    count: usize,
}

impl Blocks {
    /// Makes room for `events` of the usual size, within `bytes`.
    pub fn reserve(&mut self, events: usize, bytes: usize) {
        self.bytes.reserve(bytes.min(events.saturating_mul(USUAL_EVENT_BYTES)).min(MOST_RESERVED_BYTES));
    }

    /// Adds a whole block.
    pub fn push_block(&mut self, block: &Block) {
        self.begin(&block.positions, block.body.len());
        self.bytes.extend_from_slice(block.body);
    }

    /// Adds a block of one event. It is encoded only if it has no [`StoredRef::record`].
    pub fn push(&mut self, stored: &StoredRef) {
        let (mut record, mut written) = (stored.record, Vec::new());
        if record.is_empty() {
            record::write_start(stored.committed, stored.counter, &mut written);
            record::write_event(&stored.event, &mut written);
            record = &written;
        }
        self.push_records(stored.position.0..stored.position.next().0, |_| record.len(), record);
    }

    /// Adds a block of `records`, which are those at `positions`. `length` gives that of the one at a position.
    #[inline]
    pub fn push_records(&mut self, positions: Range<u64>, length: impl Fn(u64) -> usize, records: &[u8]) {
        let numbers = || [PLAIN].into_iter().chain(positions.clone().map(|position| length(position) as u64));
        self.begin(&positions, numbers().map(varint::size_bytes).sum::<usize>() + records.len());
        numbers().for_each(|number| varint::write(number, &mut self.bytes));
        self.bytes.extend_from_slice(records);
    }

    fn begin(&mut self, positions: &Range<u64>, body_bytes: usize) {
        let count = positions.end - positions.start;
        for number in [positions.start, count, body_bytes as u64] {
            varint::write(number, &mut self.bytes);
        }
        self.count += count as usize;
    }

    /// How many events they hold.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Their size together.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// What [`read`] reads.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// Shows `visit` each event of `blocks`. `None` if they are malformed, which may show only after some events.
pub fn read(mut blocks: &[u8], mut visit: impl FnMut(&mut StoredRef)) -> Option<()> {
    let mut packed = Vec::new();
    while !blocks.is_empty() {
        let Block { positions, body } = Block::take(&mut blocks)?;
        read_body(body, &mut packed)?;
        let (mut lengths, mut records, mut stored) = (&packed[..], &packed[..], StoredRef::default());
        for _ in positions.clone() {
            varint::read(&mut records)?;
        }
        for position in positions {
            record::read(records.split_off(..varint::read_length(&mut lengths)?)?, &mut stored)?;
            stored.position = Position(position);
            visit(&mut stored);
        }
        records.is_empty().then_some(())?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, StoredEvent, Tag, Timestamp};

    fn event(position: u64) -> StoredEvent {
        let event = Event {
            kind: "k".into(),
            tags: vec![Tag::new("a", "b")],
            payload: vec![7; 300],
            ..Event::default()
        };
        StoredEvent { position: Position(position), committed: Timestamp(1000), counter: position + 2, event }
    }

    fn events_of(blocks: &[u8]) -> Option<Vec<StoredEvent>> {
        let mut events = Vec::new();
        read(blocks, |stored| events.push(stored.to_stored())).map(|()| events)
    }

    /// The events at 5 and 6 in a compressed block, and the one at 300 by itself.
    fn sample() -> Vec<u8> {
        let (mut lengths, mut records, mut body) = (Vec::new(), Vec::new(), Vec::new());
        for StoredEvent { committed, counter, event, .. } in [event(5), event(6)] {
            let start = records.len();
            record::write_start(committed, counter, &mut records);
            record::write_event(&event.borrowed(), &mut records);
            varint::write((records.len() - start) as u64, &mut lengths);
        }
        let packed = [lengths, records].concat();
        write_body(&packed, &mut body);
        let (block, mut blocks) = (Block { positions: 5..7, body: &body }, Blocks::default());
        assert_eq!((body[0].into(), block.packed_bytes()), (LZ4, packed.len()));
        blocks.push_block(&block);
        blocks.push(&event(300).borrowed());
        assert_eq!(blocks.count(), 3);
        blocks.into_bytes()
    }

    #[test]
    fn whole_blocks_and_single_events_read_back_in_order() {
        assert_eq!(events_of(&sample()), Some(vec![event(5), event(6), event(300)]));
    }

    #[test]
    fn the_bytes_are_those_that_released_clients_read() {
        let (mut stored, mut blocks) = (event(300), Blocks::default());
        stored.event.payload.truncate(1);
        blocks.push(&stored.borrowed());
        let (block, start) = ([0xac, 2, 1, 24, 0, 22], [251, 0xd0, 7, 251, 0x2e, 1]);
        let fields = [0, 1, b'k', 0, 0, 0, 0, 0, 1, 1, b'a', 1, b'b', 1, 7, 0];
        assert_eq!(blocks.into_bytes(), [&block[..], &start, &fields].concat());
    }

    #[test]
    fn blocks_that_are_cut_or_changed_are_refused_or_read_without_a_panic() {
        let sample = sample();
        let whole = (1..sample.len()).filter_map(|length| events_of(&sample[..length]));
        assert_eq!(Vec::from_iter(whole), [[event(5), event(6)]]);
        for (at, byte) in (0..sample.len()).flat_map(|at| [0, 1, 0x7f, 0xfd, 0xff].map(|byte| (at, byte))) {
            let mut changed = sample.clone();
            changed[at] = byte;
            assert!(events_of(&changed).is_none_or(|events| events.len() == 3), "{byte} at {at}");
        }
    }

    #[test]
    fn a_body_cannot_claim_more_than_its_bytes_could_hold() {
        let (mut body, mut packed) = (vec![LZ4 as u8], Vec::new());
        varint::write(1 << 40, &mut body);
        assert_eq!((read_body(&body, &mut packed), packed.capacity()), (None, 0));
    }
}
