//! Ensign's wrappers and events, to and from the core's.
//!
//! A wrapper holds its event as bytes, which may be signed, so they must come back exactly. The envelope
//! keeps them with the data cut out, and the data is stored once, as the payload. Bytes that are no event,
//! such as encrypted ones, are the payload whole.

use bytes::Bytes;
use prost::Message;
use quorlog_core::model::{Envelope, Event, StoredEvent, Timestamp};
use quorlog_proto::ensign::{self, EventWrapper, Mime, Type};

use super::{ids, mime, time};

const DOOR: &str = "ensign";

/// Marks an event whose payload is empty, and has been sent as one NUL byte.
const EMPTY_KEY: &str = "quorlog-empty";

/// The bytes of an envelope. They are stored, so the numbers are for ever.
#[derive(Message)]
struct Kept {
    /// What the publisher said of the event, and the event's bytes without the payload.
    #[prost(message, required, tag = "1")]
    wrapper: EventWrapper,
    /// Where the payload goes in those bytes. `None` if they have not been cut.
    #[prost(uint64, optional, tag = "2")]
    payload_at: Option<u64>,
}

/// The id by which a publisher knows an event.
pub(super) fn publishers_id(wrapper: &EventWrapper) -> &[u8] {
    if wrapper.local_id.is_empty() { &wrapper.id } else { &wrapper.local_id }
}

/// The event to store. One that does not say when it was created is from `now`.
pub(super) fn published(wrapper: EventWrapper, now: Timestamp) -> Event {
    let id = ids::text(publishers_id(&wrapper));
    let EventWrapper { region, publisher, key, event: bytes, encryption, compression, local_id, .. } =
        wrapper;
    let decoded =
        ensign::Event::decode(bytes.clone()).ok().filter(|event| *event != ensign::Event::default());
    let ensign::Event { data, metadata, mimetype, r#type, created } =
        decoded.unwrap_or_else(|| ensign::Event { data: bytes.clone(), ..Default::default() });

    // Encoders write the data first, after a byte for its field and then its length.
    let usual_places = [0, 1 + prost::length_delimiter_len(data.len())];
    let holds_data = |at: &usize| bytes.get(*at..).is_some_and(|rest| rest.starts_with(&data));
    let payload_at = usual_places.into_iter().find(holds_data);
    let event =
        payload_at.map_or(bytes.clone(), |at| [&bytes[..at], &bytes[at + data.len()..]].concat().into());
    let wrapper =
        EventWrapper { region, publisher, event, encryption, compression, local_id, ..Default::default() };
    let kept = Kept { wrapper, payload_at: payload_at.map(|at| at as u64) };

    let version = |of: &Type| format!("{}.{}.{}", of.major_version, of.minor_version, of.patch_version);
    Event {
        id,
        version: r#type.as_ref().map(version).unwrap_or_default(),
        kind: r#type.map(|of| of.name).unwrap_or_default(),
        timestamp: created.map_or(now, time::timestamp),
        content_type: mime::content_type(mimetype),
        routing_key: key.to_vec(),
        metadata,
        tags: Vec::new(),
        payload: data.to_vec(),
        envelope: Some(Envelope { door: DOOR.into(), bytes: kept.encode_to_vec() }),
    }
}

/// An event of the topic `topic_id` for a client, with `columns` in place of its data if there are any.
pub(super) fn delivered(stored: StoredEvent, topic_id: &Bytes, columns: Option<Vec<u8>>) -> EventWrapper {
    let id = Bytes::copy_from_slice(&ids::event_id(&stored));
    let StoredEvent { position, committed, mut event, .. } = stored;
    let key = std::mem::take(&mut event.routing_key).into();
    let wrapper = match columns {
        Some(payload) => wrapped(Event {
            payload,
            content_type: mime::content_type(Mime::ApplicationJson.into()),
            ..event
        }),
        None => as_published(&event).unwrap_or_else(|| wrapped(event)),
    };
    let committed = Some(time::instant(committed));
    EventWrapper { id, topic_id: topic_id.clone(), offset: position.0, key, committed, ..wrapper }
}

/// `None` for an event from another door. Imports bring envelopes too, so this one may make no sense.
fn as_published(event: &Event) -> Option<EventWrapper> {
    let envelope = event.envelope.as_ref().filter(|envelope| envelope.door == DOOR)?;
    let Kept { mut wrapper, payload_at } = Kept::decode(&envelope.bytes[..]).ok()?;
    if let Some(at) = payload_at {
        let (before, after) = wrapper.event.split_at_checked(at.try_into().ok()?)?;
        wrapper.event = [before, &event.payload, after].concat().into();
    }
    Some(wrapper)
}

fn wrapped(event: Event) -> EventWrapper {
    let Event { kind, version, timestamp, content_type, mut metadata, mut payload, .. } = event;
    // Clients fail on an event with no data.
    if payload.is_empty() {
        payload.push(0);
        metadata.insert(EMPTY_KEY.into(), "true".into());
    }
    let event = ensign::Event {
        data: payload.into(),
        metadata,
        mimetype: mime::number(&content_type),
        r#type: Some(event_type(kind, &version)),
        created: Some(time::instant(timestamp)),
    };
    EventWrapper { event: event.encode_to_vec().into(), ..Default::default() }
}

/// Other doors allow any text as a version. What is not a number here counts as 0.
pub(super) fn event_type(name: String, version: &str) -> Type {
    let mut parts = version.trim_start_matches('v').split(['.', '-', '+']);
    let mut number = || parts.next().and_then(|part| part.parse().ok()).unwrap_or(0);
    Type { name, major_version: number(), minor_version: number(), patch_version: number() }
}
