//! Events that are encoded once, at the door.
//!
//! The same bytes then go into the entry, the WAL, the peers' messages, memory and the segment, and whoever needs a
//! field reads it through an [`EventRef`]. [`write`] and [`read`] follow the layout of [`Event`] field by field.

use bytes::{Buf, Bytes};

use crate::codec::{self, Layout, Reader, TooNew, Writer, decode_next};
use crate::model::{Event, EventRef};

const CHECKED: &str = "the list was checked as it was made";

/// Stands for the length of the id in a stored event that has been erased. No number starts with this byte.
const ERASED: u8 = 0xff;

/// A list of events, as an entry has it. Each is known to decode.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PackedEvents {
    pub(crate) count: u64,
    /// As they were before any event was taken.
    pub(crate) totals: Totals,
    pub(crate) bytes: Bytes,
}

/// What limits need to know of some events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub tags: usize,
    pub most_tags: usize,
    /// By [`Event::size_bytes`].
    pub size_bytes: usize,
    pub largest_bytes: usize,
}

impl Totals {
    fn add(&mut self, event: &EventRef) {
        let (tags, bytes) = (event.tags.len(), event.size_bytes());
        (self.tags, self.most_tags) = (self.tags + tags, self.most_tags.max(tags));
        (self.size_bytes, self.largest_bytes) = (self.size_bytes + bytes, self.largest_bytes.max(bytes));
    }
}

/// Makes [`PackedEvents`], one event at a time.
#[derive(Default)]
pub struct Packer {
    count: u64,
    totals: Totals,
    bytes: Vec<u8>,
}

impl Packer {
    /// One that has room for `count` events, whose Protobuf messages have `bytes` together.
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        /// What the lengths of empty fields take, which Protobuf leaves out.
        const EMPTY_EVENT_BYTES: usize = 10;
        Self { bytes: Vec::with_capacity(bytes + count * EMPTY_EVENT_BYTES), ..Self::default() }
    }

    /// Adds an event.
    pub fn push(&mut self, event: &EventRef) {
        self.count += 1;
        self.totals.add(event);
        write(event, &mut self.bytes);
    }

    /// The [`Event::size_bytes`] of the events so far.
    pub fn size_bytes(&self) -> usize {
        self.totals.size_bytes
    }

    /// The events, in the order given.
    pub fn finish(self) -> PackedEvents {
        PackedEvents { count: self.count, totals: self.totals, bytes: self.bytes.into() }
    }
}

impl PackedEvents {
    /// Encodes `events`.
    pub fn of(events: &[Event]) -> Self {
        let mut packer =
            Packer::with_capacity(events.len(), events.iter().map(|event| event.payload.len()).sum());
        events.iter().for_each(|event| packer.push(&event.borrowed()));
        packer.finish()
    }

    /// The events, in order.
    pub fn iter(&self) -> impl Iterator<Item = EventRef<'_>> {
        let mut rest = &self.bytes[..];
        (0..self.count).map(move |_| read_checked(&mut rest))
    }

    /// Shows `then` the first event and its bytes, and drops it. False if there is none.
    pub(crate) fn pop(&mut self, then: impl FnOnce(&EventRef, &[u8])) -> bool {
        let Some(left) = self.count.checked_sub(1) else { return false };
        let used = {
            let (mut rest, mut event) = (&self.bytes[..], EventRef::default());
            read_into(&mut rest, &mut event).expect(CHECKED);
            let used = self.bytes.len() - rest.len();
            then(&event, &self.bytes[..used]);
            used
        };
        self.bytes.advance(used);
        self.count = left;
        true
    }
}

/// That of a list of [`Event`]s.
impl Layout for PackedEvents {
    fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
        self.count.encode(out)?;
        u8::encode_all(&self.bytes, out)
    }

    fn decode(input: &mut Reader) -> Option<Self> {
        let (count, mut totals) = (u64::decode(input)?, Totals::default());
        let (mut rest, mut event) = (input.bytes, EventRef::default());
        for _ in 0..count {
            read_into(&mut rest, &mut event)?;
            totals.add(&event);
        }
        Some(Self { count, totals, bytes: input.take_bytes(input.bytes.len() - rest.len())? })
    }

    #[cfg(test)]
    fn sample(field: &str, version: codec::Version) -> Self {
        Self::of(&Vec::sample(field, version))
    }
}

/// One event, encoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PackedEvent {
    bytes: Bytes,
    /// By [`Event::size_bytes`].
    pub size_bytes: usize,
}

impl PackedEvent {
    pub fn of(event: &Event) -> Self {
        let event = event.borrowed();
        let size_bytes = event.size_bytes();
        let mut bytes = Vec::with_capacity(size_bytes);
        write(&event, &mut bytes);
        Self { bytes: bytes.into(), size_bytes }
    }

    pub fn get(&self) -> EventRef<'_> {
        read_checked(&mut &self.bytes[..])
    }
}

/// That of an [`Event`].
impl Layout for PackedEvent {
    fn encode(&self, out: &mut Writer) -> Result<(), TooNew> {
        u8::encode_all(&self.bytes, out)
    }

    fn decode(input: &mut Reader) -> Option<Self> {
        let mut rest = input.bytes;
        let size_bytes = read(&mut rest)?.size_bytes();
        Some(Self { bytes: input.take_bytes(input.bytes.len() - rest.len())?, size_bytes })
    }

    #[cfg(test)]
    fn sample(field: &str, version: codec::Version) -> Self {
        Self::of(&Event::sample(field, version))
    }
}

fn write(event: &EventRef, bytes: &mut Vec<u8>) {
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
    codec::encode_into(timestamp, bytes);
    put_bytes(content_type.as_bytes(), bytes);
    put_bytes(routing_key, bytes);
    codec::encode_into(&metadata.len(), bytes);
    metadata.iter().for_each(|(key, value)| put_pair(key.as_bytes(), value.as_bytes(), bytes));
    codec::encode_into(&tags.len(), bytes);
    tags.iter().for_each(|(key, value)| put_pair(key, value, bytes));
    put_bytes(payload, bytes);
    bytes.push(envelope.is_some().into());
    envelope.iter().for_each(|(door, kept)| put_pair(door.as_bytes(), kept, bytes));
}

#[inline(always)]
fn put_pair(first: &[u8], second: &[u8], bytes: &mut Vec<u8>) {
    put_bytes(first, bytes);
    put_bytes(second, bytes);
}

#[inline(always)]
fn put_bytes(field: &[u8], bytes: &mut Vec<u8>) {
    codec::encode_into(&field.len(), bytes);
    if !field.is_empty() {
        bytes.extend_from_slice(field);
    }
}

/// Writes what an erasure leaves of `event`. It is never longer than the event was, however empty that is.
pub(crate) fn write_erased(event: EventRef, bytes: &mut Vec<u8>) {
    let start = bytes.len();
    write(&EventRef { metadata: Default::default(), ..event.erased() }, bytes);
    bytes[start] = ERASED;
}

/// The fields of a stored event that its outline has zeros for. The metadata that quorlog adds stays, as apply reads it.
pub(crate) fn blanked<'a>(event: &EventRef<'a>) -> impl Iterator<Item = &'a [u8]> {
    let metadata = event.metadata.iter().filter(|(key, _)| !key.starts_with("quorlog"));
    [event.id.as_bytes(), event.routing_key, event.payload]
        .into_iter()
        .chain(metadata.map(|(_, value)| value.as_bytes()))
        .chain(event.envelope.map(|(_, bytes)| bytes))
        .filter(|field| !field.is_empty())
}

/// Reads the event that is all of `bytes`, or an erased one with the zeros that keep its length, in place of `event`.
#[inline]
pub(crate) fn read_stored<'a>(mut bytes: &'a [u8], event: &mut EventRef<'a>) -> Option<()> {
    let Some(mut rest) = bytes.strip_prefix(&[ERASED]) else {
        return read_into(&mut bytes, event).filter(|()| bytes.is_empty());
    };
    read_after_id(&mut rest, event)?;
    *event = std::mem::take(event).erased();
    rest.iter().all(|byte| *byte == 0).then_some(())
}

/// Takes an event off the front of `bytes`.
#[inline]
fn read<'a>(bytes: &mut &'a [u8]) -> Option<EventRef<'a>> {
    let mut event = EventRef::default();
    read_into(bytes, &mut event).map(|()| event)
}

/// The same, in place of `event`. An [`EventRef`] is so large that moving one costs more than reading it.
#[inline]
fn read_into<'a>(from: &mut &'a [u8], event: &mut EventRef<'a>) -> Option<()> {
    event.id = take_text(from)?;
    read_after_id(from, event)
}

#[inline(always)]
fn read_after_id<'a>(from: &mut &'a [u8], event: &mut EventRef<'a>) -> Option<()> {
    let mut rest: &'a [u8] = from;
    let bytes = &mut rest;
    event.kind = take_text(bytes)?;
    event.version = take_text(bytes)?;
    event.timestamp = decode_next(bytes)?;
    event.content_type = take_text(bytes)?;
    event.routing_key = take_bytes(bytes)?;
    event.metadata.clear();
    for _ in 0..decode_next::<usize>(bytes)? {
        event.metadata.push((take_text(bytes)?, take_text(bytes)?));
    }
    event.tags.clear();
    for _ in 0..decode_next::<usize>(bytes)? {
        event.tags.push((take_bytes(bytes)?, take_bytes(bytes)?));
    }
    event.payload = take_bytes(bytes)?;
    event.envelope = if decode_next(bytes)? { Some((take_text(bytes)?, take_bytes(bytes)?)) } else { None };
    *from = rest;
    Some(())
}

#[inline]
fn read_checked<'a>(bytes: &mut &'a [u8]) -> EventRef<'a> {
    read(bytes).expect(CHECKED)
}

#[inline(always)]
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length: usize = decode_next(bytes)?;
    bytes.split_off(..length)
}

#[inline(always)]
fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    match take_bytes(bytes)? {
        [] => Some(""),
        text => str::from_utf8(text).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Envelope, Tag, Timestamp};

    fn events() -> Vec<Event> {
        let full = Event {
            id: "id".into(),
            kind: "é".repeat(200),
            version: "2".into(),
            timestamp: Timestamp(-5000),
            content_type: "text/plain".into(),
            routing_key: vec![0, 255],
            metadata: (0..9).map(|key| (key.to_string(), "b".into())).collect(),
            tags: vec![Tag::new("z", [255]), Tag::new("a", "")],
            payload: vec![1; 70_000],
            envelope: Some(Envelope { door: "axon".into(), bytes: vec![9] }),
        };
        vec![full.clone(), Event::default(), full]
    }

    #[test]
    fn packed_events_have_the_layout_of_a_list_of_events_and_read_back_the_same() {
        let (events, packed) = (events(), PackedEvents::of(&events()));
        assert_eq!(codec::encode(&packed), codec::encode(&events));
        assert_eq!(codec::decode(&codec::encode(&events)).as_ref(), Some(&packed));
        assert_eq!(Vec::from_iter(packed.iter().map(|event| event.to_event())), events);
        assert_eq!(packed.totals.size_bytes, events.iter().map(Event::size_bytes).sum::<usize>());
    }

    #[test]
    fn a_list_that_is_cut_short_or_has_text_that_is_not_utf_8_does_not_decode() {
        let mut bytes = codec::encode(&events());
        assert_eq!(codec::decode::<PackedEvents>(&bytes[..bytes.len() - 1]), None);
        bytes[2] = 0xff;
        assert_eq!(codec::decode::<PackedEvents>(&bytes), None);
    }
}
