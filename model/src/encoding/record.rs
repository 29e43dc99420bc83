//! One event as bytes: the bincode of its fields, in order. A *record* is its commit time, its counter, and those.

use super::number;
use crate::{EventRef, StoredRef, Timestamp};

/// Stands for the length of the id in a record that has been erased. No number starts with this byte.
const ERASED: u8 = 0xff;

/// Writes what a record has before its event.
#[inline]
pub fn write_start(committed: Timestamp, counter: u64, bytes: &mut Vec<u8>) {
    number::write_signed(committed.0, bytes);
    number::write(counter, bytes);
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
    number::write_signed(timestamp.0, bytes);
    put_bytes(content_type.as_bytes(), bytes);
    put_bytes(routing_key, bytes);
    number::write(metadata.len() as u64, bytes);
    metadata.iter().for_each(|(key, value)| put_pair(key.as_bytes(), value.as_bytes(), bytes));
    number::write(tags.len() as u64, bytes);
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
        (Timestamp(number::read_signed(&mut rest)?), number::read(&mut rest)?, record);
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
    event.timestamp = Timestamp(number::read_signed(bytes)?);
    event.content_type = take_text(bytes)?;
    event.routing_key = take_bytes(bytes)?;
    event.metadata.clear();
    for _ in 0..number::read(bytes)? {
        event.metadata.push((take_text(bytes)?, take_text(bytes)?));
    }
    // The event before it mostly had as many tags, and overwriting one costs less than adding it.
    let tags = number::read(bytes)?.try_into().ok()?;
    event.tags.truncate(tags);
    for tag in &mut event.tags {
        *tag = (take_bytes(bytes)?, take_bytes(bytes)?);
    }
    for _ in event.tags.len()..tags {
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
    number::write(field.len() as u64, bytes);
    if !field.is_empty() {
        bytes.extend_from_slice(field);
    }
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
    let length: usize = number::read(bytes)?.try_into().ok()?;
    bytes.split_off(..length)
}
