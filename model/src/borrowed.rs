//! Events whose fields lie in someone else's bytes: a request, an entry or a block.
//!
//! An owned [`Event`] takes up to ten allocations. Whatever only looks at an event, or writes it out in another
//! encoding, takes one of these instead.

use smallvec::SmallVec;

use crate::{Envelope, Event, Position, StoredEvent, Tag, Timestamp};

/// Keys and their values. A few take no allocation.
pub type Pairs<'a, Text> = SmallVec<[(&'a Text, &'a Text); 4]>;

/// An [`Event`], borrowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are those of Event")]
pub struct EventRef<'a> {
    pub id: &'a str,
    pub kind: &'a str,
    pub version: &'a str,
    pub timestamp: Timestamp,
    pub content_type: &'a str,
    pub routing_key: &'a [u8],
    /// In order of key, with no key twice.
    pub metadata: Pairs<'a, str>,
    pub tags: Pairs<'a, [u8]>,
    pub payload: &'a [u8],
    /// The door's name, and its bytes.
    pub envelope: Option<(&'a str, &'a [u8])>,
}

/// A [`StoredEvent`], borrowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the others are those of StoredEvent")]
pub struct StoredRef<'a> {
    pub position: Position,
    pub committed: Timestamp,
    pub counter: u64,
    pub event: EventRef<'a>,
    /// The [record](crate::encoding::record) that it was read from, if any. Whoever changes a field empties this.
    pub record: &'a [u8],
}

impl EventRef<'_> {
    /// What an erasure leaves of it. See [`Event::is_erased`].
    #[must_use]
    pub fn erased(self) -> Self {
        let Self { kind, version, timestamp, tags, envelope, .. } = self;
        let envelope =
            envelope.filter(|(door, _)| *door == Envelope::ZERO_TIME).map(|(door, _)| (door, &[][..]));
        let metadata = [(Event::ERASED_KEY, "true")].into_iter().collect();
        Self { kind, version, timestamp, tags, envelope, metadata, ..Self::default() }
    }

    /// See [`Event::time`].
    pub fn time(&self, committed: Timestamp) -> Timestamp {
        if self.has_timestamp() { self.timestamp } else { committed }
    }

    /// See [`Event::has_timestamp`].
    pub fn has_timestamp(&self) -> bool {
        self.timestamp != Timestamp::default()
            || self.envelope.is_some_and(|(door, _)| door == Envelope::ZERO_TIME)
    }

    /// See [`Event::size_bytes`].
    #[inline]
    pub fn size_bytes(&self) -> usize {
        const FRAMING_BYTES: usize = 64;
        const PAIR_FRAMING_BYTES: usize = 20;
        let texts = [self.id, self.kind, self.version, self.content_type].map(str::len);
        let metadata = self.metadata.iter().map(|(key, value)| key.len() + value.len());
        let tags = self.tags.iter().map(|(key, value)| key.len() + value.len());
        FRAMING_BYTES
            + texts.iter().sum::<usize>()
            + metadata.chain(tags).map(|bytes| bytes + PAIR_FRAMING_BYTES).sum::<usize>()
            + self.routing_key.len()
            + self.payload.len()
            + self.envelope.map_or(0, |(door, bytes)| door.len() + bytes.len())
    }

    /// A copy that owns its fields.
    #[inline]
    pub fn to_event(&self) -> Event {
        let mut metadata = std::collections::BTreeMap::new();
        metadata.extend(self.metadata.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
        Event {
            id: self.id.to_owned(),
            kind: self.kind.to_owned(),
            version: self.version.to_owned(),
            timestamp: self.timestamp,
            content_type: self.content_type.to_owned(),
            routing_key: self.routing_key.to_vec(),
            metadata,
            tags: self.tags.iter().map(|&(key, value)| Tag::new(key, value)).collect(),
            payload: self.payload.to_vec(),
            envelope: self.envelope.map(|(door, bytes)| Envelope { door: door.into(), bytes: bytes.into() }),
        }
    }
}

impl StoredRef<'_> {
    /// The same event, with these tags in place of its own.
    pub fn with_tags<'a>(&'a self, tags: &'a [Tag]) -> StoredRef<'a> {
        let EventRef { id, kind, version, timestamp, content_type, routing_key, payload, envelope, .. } =
            self.event;
        let (metadata, tags) =
            (self.event.metadata.iter().copied().collect(), tags.iter().map(Tag::borrowed).collect());
        let event = EventRef {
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
        };
        StoredRef {
            position: self.position,
            committed: self.committed,
            counter: self.counter,
            event,
            record: &[],
        }
    }

    /// A copy that owns its fields.
    #[inline]
    pub fn to_stored(&self) -> StoredEvent {
        let Self { position, committed, counter, .. } = *self;
        StoredEvent { position, committed, counter, event: self.event.to_event() }
    }
}

impl Tag {
    /// Its key and its value, as an [`EventRef`] has them.
    pub fn borrowed(&self) -> (&[u8], &[u8]) {
        (&self.key, &self.value)
    }
}

impl Event {
    /// A view of its fields.
    #[inline(always)]
    pub fn borrowed(&self) -> EventRef<'_> {
        let Self {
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
        } = self;
        let mut event = EventRef {
            id,
            kind,
            version,
            timestamp: *timestamp,
            content_type,
            routing_key,
            metadata: Pairs::new(),
            tags: Pairs::new(),
            payload,
            envelope: envelope.as_ref().map(|envelope| (envelope.door.as_str(), &envelope.bytes[..])),
        };
        metadata.iter().for_each(|(key, value)| event.metadata.push((key, value)));
        tags.iter().for_each(|tag| event.tags.push(tag.borrowed()));
        event
    }
}

impl StoredEvent {
    /// A view of its fields.
    #[inline]
    pub fn borrowed(&self) -> StoredRef<'_> {
        let Self { position, committed, counter, .. } = *self;
        StoredRef { position, committed, counter, event: self.event.borrowed(), record: &[] }
    }
}
