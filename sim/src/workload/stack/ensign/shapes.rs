//! Ensign's ids, times and events as its page describes them. None of it is the door's own code.

use bytes::Bytes;
use prost::Message;
use prost_types::Timestamp as Instant;
use quorlog_core::model::{Event, StoredEvent, Timestamp};
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::{self, EventWrapper, Topic, Type};

use crate::workload::stack::retried::trial::{Answer, Trial, Tried};

/// Each number with the content type that it is stored as.
pub const MIMES: [(i32, &str); 8] = [
    (0, "application/octet-stream"),
    (1, "text/plain"),
    (2, "text/csv"),
    (50, "application/json"),
    (52, "application/jsonlines"),
    (100, "application/xml"),
    (255, "application/protobuf"),
    (1003, "user/format-3"),
];

/// Content types from other doors, with their numbers.
pub const OTHER_MIMES: [(i32, &str); 4] =
    [(50, "Application/JSON ; charset=utf-8"), (100, "text/xml"), (0, "image/png"), (0, "")];

pub fn mime(content_type: &str) -> i32 {
    MIMES.iter().chain(&OTHER_MIMES).find(|(_, name)| *name == content_type).map_or(0, |(number, _)| *number)
}

pub fn instant(time: Timestamp) -> Option<Instant> {
    Some(Instant { seconds: time.0.div_euclid(1000), nanos: time.0.rem_euclid(1000) as i32 * 1_000_000 })
}

/// Sixteen bytes in Crockford's base 32.
pub fn ulid(id: &[u8]) -> String {
    let number = id.iter().fold(0_u128, |number, byte| number << 8 | u128::from(*byte));
    (0..26)
        .rev()
        .map(|at| b"0123456789ABCDEFGHJKMNPQRSTVWXYZ"[(number >> (5 * at)) as usize % 32] as char)
        .collect()
}

pub fn event_id(stored: &StoredEvent) -> Bytes {
    [&stored.committed.0.to_be_bytes()[2..], &stored.counter.to_be_bytes()[4..]].concat().into()
}

pub fn event_type(name: &str, version: &str) -> Type {
    let number = |place| version.split('.').nth(place).and_then(|part| part.parse().ok()).unwrap_or(0);
    Type { name: name.into(), major_version: number(0), minor_version: number(1), patch_version: number(2) }
}

/// What the server adds to the `published` part of a wrapper.
pub fn delivered(published: EventWrapper, stored: &StoredEvent, topic_id: &Bytes) -> EventWrapper {
    EventWrapper {
        id: event_id(stored),
        topic_id: topic_id.clone(),
        offset: stored.position.0,
        key: stored.event.routing_key.clone().into(),
        committed: instant(stored.committed),
        ..published
    }
}

/// An event from another door.
pub fn wrapped(event: &Event) -> EventWrapper {
    let mut inner = ensign::Event {
        data: event.payload.clone().into(),
        metadata: event.metadata.clone(),
        mimetype: mime(&event.content_type),
        r#type: Some(event_type(&event.kind, &event.version)),
        created: instant(event.timestamp),
    };
    if inner.data.is_empty() {
        inner.data = "\0".into();
        inner.metadata.insert("quorlog-empty".into(), "true".into());
    }
    EventWrapper { event: inner.encode_to_vec().into(), ..EventWrapper::default() }
}

pub async fn retrieve(trial: &Trial, name: &str) -> Tried<Answer<Topic>> {
    trial
        .one(EnsignClient::new(trial.link()).retrieve_topic(Topic { name: name.into(), ..Topic::default() }))
        .await
}
