//! Axon's events, criteria and sequences, to and from the core's.

use quorlog_core::model::{
    Condition, Criterion, Envelope, Event, Position, Query, StoredEvent, Tag, Timestamp,
};
use quorlog_proto::axon::dcb;

/// A negative sequence is no position. As the start of a read it means the tail.
pub(super) fn position(sequence: i64) -> Option<Position> {
    sequence.try_into().ok().map(Position)
}

pub(super) fn sequence(position: Position) -> i64 {
    position.0.try_into().unwrap_or(i64::MAX)
}

/// Bytes are copied, so that a few of them do not keep a whole receive buffer alive.
pub(super) fn tags(tags: &[dcb::Tag]) -> Vec<Tag> {
    tags.iter().map(|tag| Tag::new(&tag.key[..], &tag.value[..])).collect()
}

pub(super) fn event(tagged: dcb::TaggedEvent) -> Event {
    let event = untagged_event(tagged.event.unwrap_or_default());
    // An Axon server assigns no timestamps, so 0 is a time like any other.
    let zero_time = || Envelope { door: Envelope::ZERO_TIME.into(), bytes: Vec::new() };
    Event { tags: tags(&tagged.tag), envelope: (!event.has_timestamp()).then(zero_time), ..event }
}

pub(super) fn untagged_event(event: dcb::Event) -> Event {
    Event {
        id: event.identifier,
        kind: event.name,
        version: event.version,
        timestamp: Timestamp(event.timestamp),
        metadata: event.metadata,
        payload: event.payload.to_vec(),
        ..Event::default()
    }
}

pub(super) fn sequenced(stored: StoredEvent) -> dcb::SequencedEvent {
    let Event { id, kind, version, timestamp, metadata, payload, .. } = stored.event;
    let payload = payload.into();
    let event = dcb::Event { identifier: id, timestamp: timestamp.0, name: kind, version, payload, metadata };
    dcb::SequencedEvent { sequence: sequence(stored.position), event: Some(event) }
}

pub(super) fn query(criteria: Vec<dcb::Criterion>) -> Query {
    let criteria = criteria.into_iter().map(|criterion| criterion.tags_and_names.unwrap_or_default());
    Query { criteria: criteria.map(|each| Criterion { tags: tags(&each.tag), kinds: each.name }).collect() }
}

/// Clients send a marker of 0 or less to mean the whole log, and the greatest to mean no condition.
pub(super) fn condition(condition: dcb::ConsistencyCondition) -> Option<Condition> {
    let since = position(condition.consistency_marker).filter(|since| since.0 > 0);
    (condition.consistency_marker != i64::MAX).then(|| Condition { query: query(condition.criterion), since })
}
