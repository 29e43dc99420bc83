//! An event as a JSON object, and back, with nothing lost.
//!
//! Bytes that are UTF-8 appear as text, and others in a field that ends in `_base64`. `tags` is always
//! there; if a tag cannot be told from its `K=V` form, `tags_base64` has the exact pairs and wins.

use std::collections::BTreeMap;

use crate::client::{Envelope, Event, StoredEvent, Tag, Timestamp};
use anyhow::{Context, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

/// The object. Any field may be missing on the way in; an unknown one is refused rather than dropped.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EventJson {
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    committed_ms: Option<i64>,
    id: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    routing_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    routing_key_base64: Option<String>,
    tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags_base64: Option<Vec<[String; 2]>>,
    metadata: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    envelope: Option<EnvelopeJson>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct EnvelopeJson {
    door: String,
    bytes_base64: String,
}

impl From<StoredEvent> for EventJson {
    fn from(StoredEvent { position, committed, event, .. }: StoredEvent) -> Self {
        Self { position: Some(position.0), committed_ms: Some(committed.0), ..event.into() }
    }
}

impl From<Event> for EventJson {
    fn from(event: Event) -> Self {
        let (payload, payload_base64) = text_or_base64(event.payload);
        let (routing_key, routing_key_base64) = text_or_base64(event.routing_key);
        Self {
            position: None,
            committed_ms: None,
            id: event.id,
            kind: event.kind,
            version: unless_empty(event.version),
            timestamp_ms: unless_empty(event.timestamp.0),
            content_type: unless_empty(event.content_type),
            routing_key: routing_key.and_then(unless_empty),
            routing_key_base64,
            tags: event.tags.iter().map(shown_tag).collect(),
            tags_base64: exact_tags(&event.tags),
            metadata: event.metadata,
            payload,
            payload_base64,
            envelope: event.envelope.map(|envelope| EnvelopeJson {
                door: envelope.door,
                bytes_base64: STANDARD.encode(envelope.bytes),
            }),
        }
    }
}

/// `position` and `committed_ms` are the log's to give. But a lookup by time goes by the commit time of an
/// event with no timestamp, so that becomes its timestamp.
impl TryFrom<EventJson> for Event {
    type Error = anyhow::Error;

    fn try_from(json: EventJson) -> anyhow::Result<Self> {
        let exact = |[key, value]: &[String; 2]| Ok(Tag::new(decode("tags", key)?, decode("tags", value)?));
        let plain = |text: &String| tag(text).map_err(|error| anyhow!("tag {text:?}: {error}"));
        let tags: anyhow::Result<_> = match &json.tags_base64 {
            Some(pairs) => pairs.iter().map(exact).collect(),
            None => json.tags.iter().map(plain).collect(),
        };
        let envelope = json.envelope.map(|EnvelopeJson { door, bytes_base64 }| {
            decode("envelope.bytes", &bytes_base64).map(|bytes| Envelope { door, bytes })
        });
        let event = Self {
            id: json.id,
            kind: json.kind,
            version: json.version.unwrap_or_default(),
            timestamp: Timestamp(json.timestamp_ms.unwrap_or_default()),
            content_type: json.content_type.unwrap_or_default(),
            routing_key: either("routing_key", json.routing_key, json.routing_key_base64)?,
            metadata: json.metadata,
            tags: tags?,
            payload: either("payload", json.payload, json.payload_base64)?,
            envelope: envelope.transpose()?,
        };
        Ok(Self { timestamp: event.time(Timestamp(json.committed_ms.unwrap_or_default())), ..event })
    }
}

/// The tag that `K=V` stands for. It is split at the first `=`.
pub fn tag(text: &str) -> Result<Tag, &'static str> {
    text.split_once('=').map(|(key, value)| Tag::new(key, value)).ok_or("expected KEY=VALUE")
}

/// The tag as `K=V`.
pub fn shown_tag(tag: &Tag) -> String {
    [&tag.key, &tag.value].map(|bytes| String::from_utf8_lossy(bytes)).join("=")
}

/// The tags in base64, if one of them cannot be told from its `K=V` form.
pub fn exact_tags(tags: &[Tag]) -> Option<Vec<[String; 2]>> {
    let exact = |tag: &Tag| [&tag.key, &tag.value].map(|bytes| STANDARD.encode(bytes));
    (!tags.iter().all(is_plain)).then(|| tags.iter().map(exact).collect())
}

fn is_plain(tag: &Tag) -> bool {
    str::from_utf8(&tag.key).is_ok_and(|key| !key.contains('=')) && str::from_utf8(&tag.value).is_ok()
}

fn unless_empty<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn text_or_base64(bytes: Vec<u8>) -> (Option<String>, Option<String>) {
    match String::from_utf8(bytes) {
        Ok(text) => (Some(text), None),
        Err(error) => (None, Some(STANDARD.encode(error.as_bytes()))),
    }
}

fn either(field: &str, text: Option<String>, base64: Option<String>) -> anyhow::Result<Vec<u8>> {
    match (text, base64) {
        (Some(_), Some(_)) => bail!("both {field} and {field}_base64 are given; keep one"),
        (None, Some(base64)) => decode(field, &base64),
        (text, None) => Ok(text.unwrap_or_default().into()),
    }
}

fn decode(field: &str, base64: &str) -> anyhow::Result<Vec<u8>> {
    STANDARD.decode(base64).with_context(|| format!("{field}_base64 is not base64"))
}

#[cfg(test)]
mod tests {
    use crate::client::Position;

    use super::*;

    fn print(event: Event) -> String {
        let stored = StoredEvent { position: Position(3), committed: Timestamp(9), counter: 0, event };
        serde_json::to_string(&EventJson::from(stored)).unwrap()
    }

    fn parse(json: &str) -> anyhow::Result<Event> {
        serde_json::from_str::<EventJson>(json)?.try_into()
    }

    #[test]
    fn a_plain_event_has_the_documented_fields() {
        let event = Event { tags: vec![Tag::new("k", "v=w")], payload: "hi".into(), ..Event::default() };
        assert_eq!(
            print(event),
            r#"{"position":3,"committed_ms":9,"id":"","type":"","tags":["k=v=w"],"metadata":{},"payload":"hi"}"#
        );
    }

    #[test]
    fn every_field_comes_back_whether_text_or_binary() {
        for bytes in [&b""[..], b"text", b"a=b", b"\xff\x00"] {
            let event = Event {
                id: "id".into(),
                kind: "kind".into(),
                version: "2".into(),
                timestamp: Timestamp(-1),
                content_type: "a/b".into(),
                routing_key: bytes.into(),
                metadata: [("m".into(), "\n".into())].into(),
                tags: vec![Tag::new(bytes, "v"), Tag::new("k", bytes)],
                payload: bytes.into(),
                envelope: Some(Envelope { door: "axon".into(), bytes: bytes.into() }),
            };
            assert_eq!(parse(&print(event.clone())).unwrap(), event);
        }
    }

    #[test]
    fn a_doubtful_object_is_refused_by_the_name_of_its_field() {
        for (json, named) in [
            (r#"{"paylaod":"x"}"#, "paylaod"),
            (r#"{"payload":"x","payload_base64":"eA=="}"#, "both payload"),
            (r#"{"payload_base64":"!"}"#, "payload_base64"),
            (r#"{"tags":["bare"]}"#, "bare"),
        ] {
            assert!(parse(json).unwrap_err().to_string().contains(named), "{json}");
        }
    }
}
