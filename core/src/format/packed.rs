//! Events that are encoded once, at the door.
//!
//! The same bytes then go into the entry, the WAL, the peers' messages, memory, the segment and the responses. Whoever
//! needs a field reads it through an [`EventRef`].

use bytes::{Buf, Bytes};
use quorlog_model::encoding::record::{read_event, write_event};

use crate::codec::{Layout, Reader, TooNew, Writer};
use crate::model::{Event, EventRef};

const CHECKED: &str = "the list was checked as it was made";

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
        write_event(event, &mut self.bytes);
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
            read_event(&mut rest, &mut event).expect(CHECKED);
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
            read_event(&mut rest, &mut event)?;
            totals.add(&event);
        }
        Some(Self { count, totals, bytes: input.take_bytes(input.bytes.len() - rest.len())? })
    }

    #[cfg(test)]
    fn sample(field: &str, version: crate::codec::Version) -> Self {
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
        write_event(&event, &mut bytes);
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
    fn sample(field: &str, version: crate::codec::Version) -> Self {
        Self::of(&Event::sample(field, version))
    }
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

/// Takes an event off the front of `bytes`.
#[inline]
fn read<'a>(bytes: &mut &'a [u8]) -> Option<EventRef<'a>> {
    let mut event = EventRef::default();
    read_event(bytes, &mut event).map(|()| event)
}

#[inline]
fn read_checked<'a>(bytes: &mut &'a [u8]) -> EventRef<'a> {
    read(bytes).expect(CHECKED)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec;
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
        // In zigzag form, these lie on both sides of each change in the length of a number.
        let times = [125, -126, -32_768, 32_768, -(1 << 31), 1 << 31, i64::MIN, i64::MAX];
        let timed = times.map(|time| Event { timestamp: Timestamp(time), ..Event::default() });
        [&[full.clone(), Event::default(), full][..], &timed].concat()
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
