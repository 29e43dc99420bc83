//! One event as bytes: the bincode of its fields, in order. A *record* is its commit time, its counter, and those.

use crate::{EventRef, StoredRef, Timestamp};

/// Stands for the length of the id in a record that has been erased. No number starts with this byte.
const ERASED: u8 = 0xff;

/// A number below the first of these is that one byte. Any other follows its mark, little-endian.
const TWO_BYTES: u8 = 251;
const FOUR_BYTES: u8 = 252;
const EIGHT_BYTES: u8 = 253;

/// Writes what a record has before its event.
#[inline]
pub fn write_start(committed: Timestamp, counter: u64, bytes: &mut Vec<u8>) {
    put_time(committed, bytes);
    put_number(counter, bytes);
}

/// Writes an event.
pub fn write_event(event: &EventRef, bytes: &mut Vec<u8>) {
    let EventRef {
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
    for text in [id, kind, version] {
        put_bytes(text.as_bytes(), bytes);
    }
    put_time(*timestamp, bytes);
    put_bytes(content_type.as_bytes(), bytes);
    put_bytes(routing_key, bytes);
    put_number(metadata.len() as u64, bytes);
    metadata.iter().for_each(|(key, value)| put_pair(key.as_bytes(), value.as_bytes(), bytes));
    put_number(tags.len() as u64, bytes);
    tags.iter().for_each(|(key, value)| put_pair(key, value, bytes));
    put_bytes(payload, bytes);
    bytes.push(envelope.is_some().into());
    envelope.iter().for_each(|(door, kept)| put_pair(door.as_bytes(), kept, bytes));
}

/// Writes what an erasure leaves of `event`. It is never longer than the event was, however empty that is.
pub fn write_erased(event: EventRef, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    write_event(&EventRef { metadata: Default::default(), ..event.erased() }, bytes);
    bytes[start] = ERASED;
}

/// Reads `record` into all of `stored` but its position. An erased one has zeros that keep its length, which is no
/// reader's business, so it is not kept as [`StoredRef::record`].
#[inline]
pub fn read<'a>(record: &'a [u8], stored: &mut StoredRef<'a>) -> Option<()> {
    let mut rest = record;
    (stored.committed, stored.counter, stored.record) =
        (take_time(&mut rest)?, take_number(&mut rest)?, record);
    let Some(mut rest) = rest.strip_prefix(&[ERASED]) else {
        return read_event(&mut rest, &mut stored.event).filter(|()| rest.is_empty());
    };
    read_after_id(&mut rest, &mut stored.event)?;
    (stored.event, stored.record) = (std::mem::take(&mut stored.event).erased(), &[]);
    rest.iter().all(|byte| *byte == 0).then_some(())
}

/// Takes an event off the front of `from`, in place of `event`. An [`EventRef`] is so large that moving one costs
/// more than reading it.
#[inline]
pub fn read_event<'a>(from: &mut &'a [u8], event: &mut EventRef<'a>) -> Option<()> {
    event.id = take_text(from)?;
    read_after_id(from, event)
}

#[inline(always)]
fn read_after_id<'a>(from: &mut &'a [u8], event: &mut EventRef<'a>) -> Option<()> {
    let mut rest: &'a [u8] = from;
    let bytes = &mut rest;
    event.kind = take_text(bytes)?;
    event.version = take_text(bytes)?;
    event.timestamp = take_time(bytes)?;
    event.content_type = take_text(bytes)?;
    event.routing_key = take_bytes(bytes)?;
    event.metadata.clear();
    for _ in 0..take_number(bytes)? {
        event.metadata.push((take_text(bytes)?, take_text(bytes)?));
    }
    event.tags.clear();
    for _ in 0..take_number(bytes)? {
        event.tags.push((take_bytes(bytes)?, take_bytes(bytes)?));
    }
    event.payload = take_bytes(bytes)?;
    event.envelope = match bytes.split_off_first()? {
        0 => None,
        1 => Some((take_text(bytes)?, take_bytes(bytes)?)),
        _ => return None,
    };
    *from = rest;
    Some(())
}

#[inline(always)]
fn put_pair(first: &[u8], second: &[u8], bytes: &mut Vec<u8>) {
    put_bytes(first, bytes);
    put_bytes(second, bytes);
}

#[inline(always)]
fn put_bytes(field: &[u8], bytes: &mut Vec<u8>) {
    put_number(field.len() as u64, bytes);
    if !field.is_empty() {
        bytes.extend_from_slice(field);
    }
}

/// In zigzag form, so that a small negative number is short too.
#[inline(always)]
fn put_time(Timestamp(ms): Timestamp, bytes: &mut Vec<u8>) {
    put_number((ms << 1 ^ ms >> 63).cast_unsigned(), bytes);
}

#[inline(always)]
fn put_number(number: u64, bytes: &mut Vec<u8>) {
    if number < TWO_BYTES.into() {
        return bytes.push(number as u8);
    }
    let (mark, length) = match number {
        ..=0xffff => (TWO_BYTES, 2),
        0x1_0000..=0xffff_ffff => (FOUR_BYTES, 4),
        _ => (EIGHT_BYTES, 8),
    };
    bytes.push(mark);
    // A copy of a fixed length needs no call.
    bytes.extend_from_slice(&number.to_le_bytes());
    bytes.truncate(bytes.len() + length - 8);
}

#[inline(always)]
fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    match take_bytes(bytes)? {
        [] => Some(""),
        text => str::from_utf8(text).ok(),
    }
}

#[inline(always)]
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length: usize = take_number(bytes)?.try_into().ok()?;
    bytes.split_off(..length)
}

#[inline(always)]
fn take_time(bytes: &mut &[u8]) -> Option<Timestamp> {
    take_number(bytes).map(|bits| Timestamp((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed()))
}

#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    Some(match *bytes.split_off_first()? {
        small @ ..TWO_BYTES => small.into(),
        TWO_BYTES => u16::from_le_bytes(*bytes.split_off(..2)?.first_chunk()?).into(),
        FOUR_BYTES => u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?).into(),
        EIGHT_BYTES => u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?),
        _ => return None,
    })
}
