//! Events, as written and as stored.

use std::collections::BTreeMap;

use super::{Position, Timestamp};

/// A key and a value, both any bytes, by which events are found.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag {
    /// What the tag is about, such as `course`.
    pub key: Vec<u8>,
    /// Which one, such as `c1`.
    pub value: Vec<u8>,
}

impl Tag {
    /// A tag from text or bytes.
    pub fn new(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), value: value.into() }
    }
}

/// What a door keeps beside an event so that it can give back exactly what it received.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    /// The door's name. Other doors leave the bytes alone.
    pub door: String,
    /// Opaque to the core.
    pub bytes: Vec<u8>,
}

impl Envelope {
    /// The name of the envelope that says that an event's timestamp of 0 is the writer's own, and not a
    /// missing one. A door whose events always have a timestamp adds it.
    pub const ZERO_TIME: &str = "zero-time";
}

/// An event as its writer gives it. Every field may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// The writer's name for the event. It need not be unique.
    pub id: String,
    /// The event's type, which queries can ask for.
    pub kind: String,
    /// The version of the type.
    pub version: String,
    /// When the writer says it happened. Not ordered.
    pub timestamp: Timestamp,
    /// The payload's MIME type.
    pub content_type: String,
    /// Groups deliver events with one routing key in order.
    pub routing_key: Vec<u8>,
    /// Carried along, and visible to filters.
    pub metadata: BTreeMap<String, String>,
    /// Indexed. Kept in the order given.
    pub tags: Vec<Tag>,
    /// The event's body.
    pub payload: Vec<u8>,
    /// Set by doors whose events have more fields than these.
    pub envelope: Option<Envelope>,
}

impl Event {
    /// The key that marks an erased event. It is all of that event's metadata, so every door shows it.
    pub const ERASED_KEY: &str = "quorlog-erased";

    /// Whether an admin has erased it, which leaves only its type, version, timestamp and tags.
    pub fn is_erased(&self) -> bool {
        self.metadata.contains_key(Self::ERASED_KEY)
    }

    /// What a lookup by time goes by: its own timestamp, or its commit time if it was given none.
    pub fn time(&self, committed: Timestamp) -> Timestamp {
        self.borrowed().time(committed)
    }

    /// Whether its writer gave it a timestamp.
    pub fn has_timestamp(&self) -> bool {
        self.borrowed().has_timestamp()
    }

    /// An upper bound on the event's size in storage and in any door's message. Limits count this.
    pub fn size_bytes(&self) -> usize {
        self.borrowed().size_bytes()
    }
}

/// An event with what the log added to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredEvent {
    /// Its place in its log.
    pub position: Position,
    /// Log time at its commit. It falls from one event to the next only when a clock that was far ahead is mended.
    pub committed: Timestamp,
    /// Its place among the events of all logs.
    pub counter: u64,
    /// The event, with its current tags.
    pub event: Event,
}
