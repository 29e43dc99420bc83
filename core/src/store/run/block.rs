//! A block of sorted entries.
//!
//! Each entry is three varints and two strings: how many bytes its key shares with the one before, how
//! many follow, a value mark, the rest of the key, and the value. The mark is 0 for a tombstone, 1 for a
//! [`Handle`] to a value kept outside the block, and otherwise the value's length plus 2.

use smallvec::SmallVec;

use crate::codec::layout;
use crate::store::varint;

const TOMBSTONE: usize = 0;
const OUTSIDE: usize = 1;
const INLINE: usize = 2;

/// Where some bytes of a run are, and their CRC-32C. Stored in a run as 8, 4 and 4 bytes, little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) struct Handle {
    pub offset: u64,
    pub length: u32,
    pub checksum: u32,
}

layout! {
    struct Handle { offset: u64, length: u32, checksum: u32 }
}

impl Handle {
    pub const BYTES: usize = 16;

    pub fn write(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.offset.to_le_bytes());
        bytes.extend(self.length.to_le_bytes());
        bytes.extend(self.checksum.to_le_bytes());
    }

    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        let (offset, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        *bytes = rest;
        Some(Self {
            offset: u64::from_le_bytes(*offset),
            length: u32::from_le_bytes(*length),
            checksum: u32::from_le_bytes(*checksum),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Tombstone,
    Outside(Handle),
    Inline(&'a [u8]),
}

#[derive(Default)]
pub(super) struct BlockBuilder {
    pub bytes: Vec<u8>,
    pub last_key: Vec<u8>,
}

impl BlockBuilder {
    pub fn add(&mut self, key: &[u8], value: Value<'_>) {
        let shared = if self.bytes.is_empty() { 0 } else { shared_bytes(key, &self.last_key) };
        let mark = match value {
            Value::Tombstone => TOMBSTONE,
            Value::Outside(_) => OUTSIDE,
            Value::Inline(value) => INLINE + value.len(),
        };
        for number in [shared, key.len() - shared, mark] {
            varint::write(number as u64, &mut self.bytes);
        }
        self.bytes.extend_from_slice(&key[shared..]);
        match value {
            Value::Tombstone => {}
            Value::Outside(handle) => handle.write(&mut self.bytes),
            Value::Inline(value) => self.bytes.extend_from_slice(value),
        }
        key.clone_into(&mut self.last_key);
    }
}

/// How long a start two keys share. Most begin with the same eight bytes, those of their log.
#[inline]
fn shared_bytes(one: &[u8], other: &[u8]) -> usize {
    let mut shared = 0;
    for (one, other) in one.as_chunks().0.iter().zip(other.as_chunks().0) {
        match u64::from_le_bytes(*one) ^ u64::from_le_bytes(*other) {
            0 => shared += size_of::<u64>(),
            differing => return shared + differing.trailing_zeros() as usize / 8,
        }
    }
    shared + one[shared..].iter().zip(&other[shared..]).take_while(|(one, other)| one == other).count()
}

/// An entry as it is stored.
struct Stored<'a> {
    shared: usize,
    rest_of_key: &'a [u8],
    mark: usize,
    value: &'a [u8],
}

impl<'a> Stored<'a> {
    #[inline(always)]
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (shared, rest, mark) =
            (varint::read_length(bytes)?, varint::read_length(bytes)?, varint::read_length(bytes)?);
        let value_bytes = if mark == OUTSIDE { Handle::BYTES } else { mark.saturating_sub(INLINE) };
        Some(Self {
            shared,
            rest_of_key: bytes.split_off(..rest)?,
            mark,
            value: bytes.split_off(..value_bytes)?,
        })
    }
}

impl<'a> Value<'a> {
    /// The value at the start of `bytes`, which have been measured by its `mark`.
    fn marked(mark: usize, mut bytes: &'a [u8]) -> Self {
        match mark {
            TOMBSTONE => Self::Tombstone,
            OUTSIDE => Self::Outside(Handle::read(&mut bytes).expect("decoding measured the handle")),
            mark => Self::Inline(&bytes[..mark - INLINE]),
        }
    }
}

/// Takes an entry off the front of `stored`, and turns `key` from that of the entry before into its own.
#[inline]
pub(super) fn take_entry<'a>(stored: &mut &'a [u8], key: &mut Vec<u8>) -> Option<Value<'a>> {
    let Stored { shared, rest_of_key, mark, value } =
        Stored::take(stored).filter(|it| it.shared <= key.len())?;
    key.truncate(shared);
    key.extend_from_slice(rest_of_key);
    Some(Value::marked(mark, value))
}

/// The first entry of a block as it is `stored` whose key is at least `key`. `None` if there is none, or the block is malformed.
///
/// No key but that one is written out. The last key passed was less than `key`, and began with `matched` bytes of it. One
/// that shares more with that key differs from `key` at the same byte, in the same way, and is passed too.
pub(super) fn seek_stored<'a>(mut stored: &'a [u8], key: &[u8]) -> Option<(SmallVec<[u8; 32]>, Value<'a>)> {
    let mut matched = 0;
    loop {
        let Stored { shared, rest_of_key, mark, value } = Stored::take(&mut stored)?;
        if shared <= matched {
            let (start, wanted) = key.split_at(shared);
            let same = rest_of_key.iter().zip(wanted).take_while(|(found, wanted)| found == wanted).count();
            if rest_of_key.get(same) >= wanted.get(same) {
                return Some((
                    start.iter().chain(rest_of_key).copied().collect(),
                    Value::marked(mark, value),
                ));
            }
            matched = shared + same;
        }
    }
}

/// Where one entry lies in [`Block::bytes`]. The value follows the key.
struct Entry {
    /// See [`head_of`]. A search compares these, and so looks at hardly any key.
    head: u32,
    key: u32,
    value: u32,
    mark: u32,
}

/// The four bytes of `key` that follow its first `shared`, as a number. A greater key never has a smaller one.
fn head_of(key: &[u8], shared: usize) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|at| key.get(shared + at).copied().unwrap_or(0)))
}

/// A block in memory, with its keys written out in full so that it can be searched by halves.
pub(in crate::store) struct Block {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// How long a start all its keys share.
    shared: usize,
}

impl Block {
    /// Bytes that are cached like a block, but hold no entries.
    pub(super) fn opaque(bytes: Vec<u8>) -> Self {
        Self { bytes, entries: Vec::new(), shared: 0 }
    }

    /// `None` if `stored` is malformed or empty.
    pub(super) fn decode(mut stored: &[u8]) -> Option<Self> {
        let mut bytes = Vec::with_capacity(stored.len() * 2);
        let mut entries = Vec::with_capacity(stored.len() / 16);
        let mut last_key = 0..0;
        while !stored.is_empty() {
            let Stored { shared, rest_of_key, mark, value } =
                Stored::take(&mut stored).filter(|entry| entry.shared <= last_key.len())?;
            let key = bytes.len();
            bytes.extend_from_within(last_key.start..last_key.start + shared);
            bytes.extend_from_slice(rest_of_key);
            last_key = key..bytes.len();
            bytes.extend_from_slice(value);
            entries.push(Entry {
                head: 0,
                key: key.try_into().ok()?,
                value: last_key.end.try_into().ok()?,
                mark: mark.try_into().ok()?,
            });
        }
        bytes.shrink_to_fit();
        entries.shrink_to_fit();
        let shared = shared_bytes(&bytes[..entries.first()?.value as usize], &bytes[last_key]);
        for entry in &mut entries {
            entry.head = head_of(&bytes[entry.key as usize..entry.value as usize], shared);
        }
        Some(Self { bytes, entries, shared })
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.bytes.len() + self.entries.len() * size_of::<Entry>()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn count(&self) -> usize {
        self.entries.len()
    }

    /// The first entry whose key is at least `key`.
    pub(super) fn seek(&self, key: &[u8]) -> Option<usize> {
        let (start, head) = (&self.bytes[..self.shared], head_of(key, self.shared));
        if shared_bytes(start, key) < self.shared {
            return (key < start).then_some(0);
        }
        let is_less = |entry: &Entry| entry.head < head || entry.head == head && self.key_of(entry) < key;
        let slot = self.entries.partition_point(is_less);
        (slot < self.count()).then_some(slot)
    }

    pub(super) fn key(&self, slot: usize) -> &[u8] {
        self.key_of(&self.entries[slot])
    }

    pub(super) fn value(&self, slot: usize) -> Value<'_> {
        let entry = &self.entries[slot];
        Value::marked(entry.mark as usize, &self.bytes[entry.value as usize..])
    }

    fn key_of(&self, entry: &Entry) -> &[u8] {
        &self.bytes[entry.key as usize..entry.value as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn keys_share_all_that_comes_before_their_first_difference() {
        for (length, at) in (0..20).flat_map(|length| (0..24).map(move |at| (length, at))) {
            let mut other = [7; 24];
            other[at] = 0x87;
            assert_eq!(shared_bytes(&[7; 24][..length], &other), at.min(length));
        }
    }

    #[test]
    fn a_decoded_block_gives_the_first_key_that_is_not_less_than_the_one_sought() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut key = |start| {
            Vec::from_iter(vec![1; start].into_iter().chain((0..random.usize(..9)).map(|_| random.u8(..3))))
        };
        for count in 1..120 {
            let (keys, mut builder) =
                (BTreeSet::from_iter((0..count).map(|_| key(count % 11))), BlockBuilder::default());
            keys.iter().for_each(|key| builder.add(key, Value::Tombstone));
            let block = Block::decode(&builder.bytes).unwrap();
            for wanted in (0..200).map(|number| key(number % 12)).chain(keys.clone()) {
                assert_eq!(block.seek(&wanted), keys.iter().position(|key| *key >= wanted));
            }
        }
    }

    #[test]
    fn a_stored_block_gives_the_first_key_that_is_not_less_than_the_one_sought() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut key = || Vec::from_iter((0..random.usize(..7)).map(|_| random.u8(..3)));
        for count in 1..60 {
            let (keys, mut builder) =
                (BTreeSet::from_iter((0..count).map(|_| key())), BlockBuilder::default());
            keys.iter().for_each(|key| builder.add(key, Value::Inline(key)));
            for wanted in (0..100).map(|_| key()) {
                let found = seek_stored(&builder.bytes, &wanted);
                assert_eq!(
                    found.as_ref().map(|(key, _)| &key[..]),
                    keys.range(wanted..).next().map(|key| &key[..])
                );
                assert!(
                    found.is_none_or(|(key, value)| matches!(value, Value::Inline(value) if *value == *key))
                );
            }
        }
    }
}
