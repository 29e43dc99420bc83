//! Events that stay encoded until they are needed, and are then read into one set of buffers.
//!
//! Decoded, a tiny event takes twenty times its bytes. These functions follow the layout of [`Event`] field by field.

use bytes::{Buf, Bytes};

use crate::codec::{self, decode_next};
use crate::model::{Event, Tag};

/// A list of events, as an entry has it. Each is known to decode.
#[derive(Clone, Debug)]
pub(crate) struct PackedEvents {
    pub count: u64,
    /// How many tags they had in all, before any event was taken.
    pub tags: usize,
    pub bytes: Bytes,
}

impl PackedEvents {
    /// Takes a list off the front of `rest`, which is part of `whole`.
    pub fn take(whole: &Bytes, rest: &mut &[u8]) -> Option<Self> {
        let (count, start) = (decode_next(rest)?, *rest);
        let tags = (0..count).map(|_| skip(rest)).sum::<Option<_>>()?;
        Some(Self { count, tags, bytes: whole.slice_ref(&start[..start.len() - rest.len()]) })
    }

    pub fn of(events: &[Event]) -> Self {
        let mut bytes = Vec::new();
        events.iter().for_each(|event| codec::encode_into(event, &mut bytes));
        Self {
            count: events.len() as u64,
            tags: events.iter().map(|event| event.tags.len()).sum(),
            bytes: bytes.into(),
        }
    }

    /// Decodes the first event into `event`, shows `then` that and its bytes, and drops it. False if there is none.
    pub fn pop_into(&mut self, event: &mut Event, then: impl FnOnce(&Event, &[u8])) -> bool {
        let Some(left) = self.count.checked_sub(1) else { return false };
        let mut rest = &self.bytes[..];
        decode_over(event, &mut rest).expect("the list was checked as it was taken");
        let used = self.bytes.len() - rest.len();
        then(event, &self.bytes[..used]);
        self.bytes.advance(used);
        self.count = left;
        true
    }
}

/// Passes over an event, if it would decode, and counts its tags.
fn skip(bytes: &mut &[u8]) -> Option<usize> {
    let skip_bytes =
        |count: usize, bytes: &mut &[u8]| (0..count).try_for_each(|_| take_bytes(bytes).map(drop));
    let skip_texts = |count: usize, bytes: &mut &[u8]| {
        (0..count).try_for_each(|_| {
            take_bytes(bytes).filter(|text| text.is_ascii() || str::from_utf8(text).is_ok()).map(drop)
        })
    };
    skip_texts(3, bytes)?;
    take_number(bytes)?;
    skip_texts(1, bytes)?;
    skip_bytes(1, bytes)?;
    skip_texts(take_length(bytes)?.checked_mul(2)?, bytes)?;
    let tags = take_length(bytes)?;
    skip_bytes(tags.checked_mul(2)?.checked_add(1)?, bytes)?;
    if *bytes.split_off_first().filter(|&&has_envelope| has_envelope <= 1)? == 1 {
        skip_texts(1, bytes)?;
        skip_bytes(1, bytes)?;
    }
    Some(tags)
}

/// Takes an event off the front of `bytes`, into the buffers of one that is no longer needed.
pub(crate) fn decode_over(event: &mut Event, bytes: &mut &[u8]) -> Option<()> {
    let Event { id, kind, version, timestamp, content_type, routing_key, metadata, tags, payload, envelope } =
        event;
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
    Some(())
}

/// Bincode writes a number below 251 as that one byte, and most lengths are.
#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    match bytes.first()? {
        ..251 => bytes.split_off_first().map(|&number| number.into()),
        _ => decode_next(bytes),
    }
}

#[inline(always)]
fn take_length(bytes: &mut &[u8]) -> Option<usize> {
    take_number(bytes)?.try_into().ok()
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
