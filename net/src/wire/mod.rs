//! The model to and from the messages of the native API, for the door and the client alike.
//!
//! Nothing is judged here: every message has a model value, and limits are the core's business.

pub(crate) mod blocks;
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "the server uses the other direction"))]
pub(crate) mod deliveries;
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "the server uses the other direction"))]
pub(crate) mod groups;
pub mod packed;
mod status;
mod timers;

use bytes::Bytes;
use quorlog_model::filter::ReadFilter;
use quorlog_model::logs::TrimmedEvents;
use quorlog_model::snapshots::{Snapshot, StoredSnapshot};
use quorlog_model::tokens::{Grant, Right};
use quorlog_model::{Condition, Criterion, Envelope, Event, Position, Query, StoredEvent, Tag, Timestamp};
use quorlog_proto::native::{self, TokenGrant, token_grant};

pub use status::{error_in, status_of};

/// The header of a management call. `calls.proto` describes it.
pub(crate) const CALL_HEADER: &str = "quorlog-call";

/// The answer to a GET of this path has the id of the node's cluster in [`CLUSTER_HEADER`], or nothing there yet.
pub(crate) const CLUSTER_PATH: &str = "/cluster";
pub(crate) const CLUSTER_HEADER: &str = "quorlog-cluster";

/// The most events in the first response to a read.
pub(crate) const FIRST_PAGE_EVENTS: usize = 128;

/// A model type that has a message in the native API.
pub trait Wire: Sized {
    /// The message.
    type Message;

    /// The message for this value.
    fn into_wire(self) -> Self::Message;

    /// The value of a message. A missing field is an empty one.
    fn from_wire(message: Self::Message) -> Self;
}

impl<T: Wire> Wire for Vec<T> {
    type Message = Vec<T::Message>;

    fn into_wire(self) -> Self::Message {
        self.into_iter().map(T::into_wire).collect()
    }

    fn from_wire(message: Self::Message) -> Self {
        message.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    type Message = Option<T::Message>;

    fn into_wire(self) -> Self::Message {
        self.map(T::into_wire)
    }

    fn from_wire(message: Self::Message) -> Self {
        message.map(T::from_wire)
    }
}

/// `Vec::from` may keep the whole receive buffer alive behind a few bytes; a copy has the size that limits count.
fn copied(bytes: Bytes) -> Vec<u8> {
    bytes.to_vec()
}

impl Wire for Tag {
    type Message = native::Tag;

    fn into_wire(self) -> native::Tag {
        native::Tag { key: self.key.into(), value: self.value.into() }
    }

    fn from_wire(tag: native::Tag) -> Self {
        Self { key: copied(tag.key), value: copied(tag.value) }
    }
}

impl Wire for ReadFilter {
    type Message = native::ReadFilter;

    fn into_wire(self) -> native::ReadFilter {
        let [since_ms, until_ms] = [self.since, self.until].map(|time| time.map(|time| time.0));
        native::ReadFilter { expression: self.expression, since_ms, until_ms }
    }

    fn from_wire(filter: native::ReadFilter) -> Self {
        let [since, until] = [filter.since_ms, filter.until_ms].map(|ms| ms.map(Timestamp));
        Self { expression: filter.expression, since, until }
    }
}

impl Wire for Envelope {
    type Message = native::Envelope;

    fn into_wire(self) -> native::Envelope {
        native::Envelope { door: self.door, bytes: self.bytes.into() }
    }

    fn from_wire(envelope: native::Envelope) -> Self {
        Self { door: envelope.door, bytes: copied(envelope.bytes) }
    }
}

impl Wire for Event {
    type Message = native::Event;

    fn into_wire(self) -> native::Event {
        native::Event {
            id: self.id,
            r#type: self.kind,
            version: self.version,
            timestamp_ms: self.timestamp.0,
            content_type: self.content_type,
            routing_key: self.routing_key.into(),
            metadata: self.metadata,
            tags: self.tags.into_wire(),
            payload: self.payload.into(),
            envelope: self.envelope.into_wire(),
        }
    }

    fn from_wire(event: native::Event) -> Self {
        Self {
            id: event.id,
            kind: event.r#type,
            version: event.version,
            timestamp: Timestamp(event.timestamp_ms),
            content_type: event.content_type,
            routing_key: copied(event.routing_key),
            metadata: event.metadata,
            tags: Wire::from_wire(event.tags),
            payload: copied(event.payload),
            envelope: Wire::from_wire(event.envelope),
        }
    }
}

/// The native API does not carry the cluster-wide counter, so it reads as 0.
impl Wire for StoredEvent {
    type Message = native::StoredEvent;

    fn into_wire(self) -> native::StoredEvent {
        native::StoredEvent {
            position: self.position.0,
            committed_ms: self.committed.0,
            event: Some(self.event.into_wire()),
        }
    }

    fn from_wire(stored: native::StoredEvent) -> Self {
        Self {
            position: Position(stored.position),
            committed: Timestamp(stored.committed_ms),
            counter: 0,
            event: Event::from_wire(stored.event.unwrap_or_default()),
        }
    }
}

impl Wire for Criterion {
    type Message = native::Criterion;

    fn into_wire(self) -> native::Criterion {
        native::Criterion { tags: self.tags.into_wire(), types: self.kinds }
    }

    fn from_wire(criterion: native::Criterion) -> Self {
        Self { tags: Wire::from_wire(criterion.tags), kinds: criterion.types }
    }
}

impl Wire for Query {
    type Message = native::Query;

    fn into_wire(self) -> native::Query {
        native::Query { criteria: self.criteria.into_wire() }
    }

    fn from_wire(query: native::Query) -> Self {
        Self { criteria: Wire::from_wire(query.criteria) }
    }
}

impl Wire for Condition {
    type Message = native::Condition;

    fn into_wire(self) -> native::Condition {
        native::Condition { query: Some(self.query.into_wire()), since: self.since.map(|since| since.0) }
    }

    fn from_wire(condition: native::Condition) -> Self {
        Self {
            query: Query::from_wire(condition.query.unwrap_or_default()),
            since: condition.since.map(Position),
        }
    }
}

impl Wire for TrimmedEvents {
    type Message = native::TrimmedEvents;

    fn into_wire(self) -> native::TrimmedEvents {
        match self {
            Self::Undeclared => native::TrimmedEvents::Undeclared,
            Self::Count => native::TrimmedEvents::Count,
            Self::Forget => native::TrimmedEvents::Forget,
        }
    }

    fn from_wire(trimmed: native::TrimmedEvents) -> Self {
        match trimmed {
            native::TrimmedEvents::Undeclared => Self::Undeclared,
            native::TrimmedEvents::Count => Self::Count,
            native::TrimmedEvents::Forget => Self::Forget,
        }
    }
}

impl Wire for Snapshot {
    type Message = native::Snapshot;

    fn into_wire(self) -> native::Snapshot {
        let Self { kind, version, timestamp, metadata, payload } = self;
        native::Snapshot {
            r#type: kind,
            version,
            timestamp_ms: timestamp.0,
            metadata,
            payload: payload.into(),
        }
    }

    fn from_wire(snapshot: native::Snapshot) -> Self {
        let native::Snapshot { r#type: kind, version, timestamp_ms, metadata, payload } = snapshot;
        Self { kind, version, timestamp: Timestamp(timestamp_ms), metadata, payload: copied(payload) }
    }
}

impl Wire for StoredSnapshot {
    type Message = native::StoredSnapshot;

    fn into_wire(self) -> native::StoredSnapshot {
        native::StoredSnapshot { position: self.position.0, snapshot: Some(self.snapshot.into_wire()) }
    }

    fn from_wire(stored: native::StoredSnapshot) -> Self {
        let snapshot = Snapshot::from_wire(stored.snapshot.unwrap_or_default());
        Self { position: Position(stored.position), snapshot }
    }
}

const RIGHTS: [(Right, token_grant::Right); 4] = [
    (Right::Read, token_grant::Right::Read),
    (Right::Write, token_grant::Right::Write),
    (Right::Admin, token_grant::Right::Admin),
    (Right::Monitor, token_grant::Right::Monitor),
];

pub(crate) fn grant_into_wire(Grant { right, prefix, exact, groups }: Grant) -> TokenGrant {
    let right = RIGHTS.into_iter().find(|(ours, _)| *ours == right).map_or(0, |(_, wire)| wire.into());
    TokenGrant { right, prefix, exact: Some(exact), groups }
}

/// `None` for a right that is unset, or from a later release.
pub(crate) fn grant_from_wire(grant: TokenGrant) -> Option<Grant> {
    let (right, _) = RIGHTS.into_iter().find(|(_, wire)| *wire == grant.right())?;
    let usual = Grant::new(right, &grant.prefix);
    let (prefix, exact) = grant.exact.map_or((usual.prefix, usual.exact), |exact| (grant.prefix, exact));
    Some(Grant { right, prefix, exact, groups: grant.groups.or(usual.groups) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_of_an_event_survives_the_wire() {
        let event = Event {
            id: "id".into(),
            kind: "kind".into(),
            version: "2".into(),
            timestamp: Timestamp(-5),
            content_type: "text/plain".into(),
            routing_key: vec![0, 255],
            metadata: [("a".into(), "b".into())].into(),
            tags: vec![Tag::new("z", [255]), Tag::new("a", "")],
            payload: vec![1, 2, 3],
            envelope: Some(Envelope { door: "axon".into(), bytes: vec![9] }),
        };
        let stored = StoredEvent { position: Position(7), committed: Timestamp(8), counter: 0, event };
        assert_eq!(StoredEvent::from_wire(stored.clone().into_wire()), stored);
    }

    #[test]
    fn a_condition_since_zero_differs_from_one_with_no_position() {
        let criterion = Criterion { tags: vec![Tag::new("k", "v")], kinds: vec!["kind".into()] };
        for since in [None, Some(Position(0))] {
            let condition = Condition { query: Query { criteria: vec![criterion.clone()] }, since };
            assert_eq!(Condition::from_wire(condition.clone().into_wire()), condition);
        }
    }
}
