//! The aggregate store's events and snapshots, to and from the core's.
//!
//! Other doors see all metadata as text. What the core has no field for is kept beside the event, as an encoded
//! Axon event with only those fields.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message;
use quorlog_core::aggregates::{self, Numbering};
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::limits::Limits;
use quorlog_core::model::{Envelope, Event, Position, StoredEvent, Timestamp};
use quorlog_core::snapshots::Snapshot;
use quorlog_proto::axon::event::{self as axon, EventWithToken};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::{MetaDataValue, SerializedObject};

use crate::server::doors::axon::{DOOR, model};

/// A snapshot has no envelope, so its other fields are under this key of its metadata, in base64.
const SNAPSHOT_ENVELOPE: &str = "_axon";

/// The next event of a transaction.
pub(super) fn numbered(
    mut sent: axon::Event,
    numbering: &mut Numbering,
    limits: &Limits,
) -> Result<Event, Refusal> {
    if sent.aggregate_identifier.is_empty() {
        return Ok(stored(sent));
    }
    let (id, number) =
        (std::mem::take(&mut sent.aggregate_identifier), std::mem::take(&mut sent.aggregate_sequence_number));
    let Ok(number) = number.try_into() else {
        return Reason::ConditionNotMet { position: Position::default() }
            .refuse(format!("an aggregate's sequence numbers start at 0, and an event has {number}"));
    };
    let mut event = stored(sent);
    numbering.add(&mut event, id, number, limits).map(|()| event)
}

/// An event for a timer.
pub(in crate::server::doors::axon) fn scheduled(sent: axon::Event) -> Result<Event, Refusal> {
    if !sent.aggregate_identifier.is_empty() {
        return Reason::Invalid.refuse(
            "a scheduled event cannot belong to an aggregate, as its sequence number may be taken before it fires",
        );
    }
    Ok(stored(sent))
}

fn stored(sent: axon::Event) -> Event {
    let axon::Event { message_identifier, aggregate_sequence_number, aggregate_type, mut meta_data, .. } =
        sent;
    let (payload, metadata) = (sent.payload.unwrap_or_default(), as_text(&meta_data));
    meta_data.retain(|_, value| !matches!(value.data, Some(Data::TextValue(_))));
    let rest = axon::Event { aggregate_sequence_number, aggregate_type, meta_data, ..axon::Event::default() };
    // An Axon server assigns no timestamps, so 0 is a time like any other.
    let (door, bytes) = (if sent.timestamp == 0 { Envelope::ZERO_TIME } else { DOOR }, rest.encode_to_vec());
    Event {
        id: message_identifier,
        kind: payload.r#type,
        version: payload.revision,
        timestamp: Timestamp(sent.timestamp),
        metadata,
        payload: payload.data.to_vec(),
        envelope: (door != DOOR || !bytes.is_empty()).then(|| Envelope { door: door.into(), bytes }),
        ..Event::default()
    }
}

/// Any door's event, in this shape.
pub(super) fn sent(event: Event) -> axon::Event {
    let own =
        event.envelope.as_ref().filter(|envelope| [DOOR, Envelope::ZERO_TIME].contains(&&*envelope.door));
    let mut rest = own.and_then(|envelope| axon::Event::decode(&envelope.bytes[..]).ok()).unwrap_or_default();
    if let Some((id, number)) = aggregates::membership(&event) {
        (rest.aggregate_identifier, rest.aggregate_sequence_number) = (id.into(), number.cast_signed());
    }
    for (key, text) in event.metadata {
        rest.meta_data.entry(key).or_insert(MetaDataValue { data: Some(Data::TextValue(text)) });
    }
    axon::Event {
        message_identifier: event.id,
        timestamp: event.timestamp.0,
        payload: Some(SerializedObject {
            r#type: event.kind,
            revision: event.version,
            data: event.payload.into(),
        }),
        ..rest
    }
}

pub(in crate::server::doors::axon) fn with_token(stored: StoredEvent) -> EventWithToken {
    EventWithToken { token: model::sequence(stored.position), event: Some(sent(stored.event)) }
}

pub(super) fn stored_snapshot(mut sent: axon::Event) -> Snapshot {
    let (payload, mut metadata) = (sent.payload.take().unwrap_or_default(), as_text(&sent.meta_data));
    metadata.insert(SNAPSHOT_ENVELOPE.into(), STANDARD.encode(sent.encode_to_vec()));
    Snapshot {
        kind: payload.r#type,
        version: payload.revision,
        timestamp: Timestamp(sent.timestamp),
        metadata,
        payload: payload.data.to_vec(),
    }
}

pub(super) fn sent_snapshot(id: &str, snapshot: Snapshot) -> axon::Event {
    let number = aggregates::snapshot_number(&snapshot).unwrap_or_default();
    let Snapshot { kind, version, timestamp, metadata, payload } = snapshot;
    let bytes = metadata.get(SNAPSHOT_ENVELOPE).and_then(|text| STANDARD.decode(text).ok());
    axon::Event {
        aggregate_identifier: id.into(),
        aggregate_sequence_number: number.cast_signed(),
        timestamp: timestamp.0,
        payload: Some(SerializedObject { r#type: kind, revision: version, data: payload.into() }),
        snapshot: true,
        ..bytes.and_then(|bytes| axon::Event::decode(&bytes[..]).ok()).unwrap_or_default()
    }
}

/// A null has no text, and is left out.
fn as_text(values: &BTreeMap<String, MetaDataValue>) -> BTreeMap<String, String> {
    let text = |data: &Data| match data {
        Data::TextValue(text) => text.clone(),
        Data::NumberValue(number) => number.to_string(),
        Data::BooleanValue(flag) => flag.to_string(),
        Data::DoubleValue(number) => number.to_string(),
        Data::BytesValue(object) => {
            std::str::from_utf8(&object.data).map_or_else(|_| STANDARD.encode(&object.data), str::to_owned)
        }
    };
    values.iter().filter_map(|(key, value)| Some((key.clone(), text(value.data.as_ref()?)))).collect()
}
