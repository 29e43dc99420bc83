//! What an object stands for: an event in the form that `export` prints, or with `--raw` a payload.

use anyhow::anyhow;
use clap::Args;
use quorlog_net::client::Event;
use quorlog_net::text::objects::Object;
use quorlog_net::text::payloads::{self, Fields};
use serde_json::{Map, Value};

use crate::commands::event_json::EventJson;

/// The flags that say how to read an object.
#[derive(Args, Default)]
pub(super) struct Reading {
    /// Store each object as it is written, as the payload of an event
    #[arg(long)]
    pub raw: bool,
    /// With --raw: take each event's type from this field; a.b reaches into objects
    #[arg(long, value_name = "FIELD", requires = "raw")]
    pub type_from: Option<String>,
    /// With --raw: tag each event FIELD=VALUE, once for each item of a list; may be repeated
    #[arg(long, value_name = "FIELD", requires = "raw")]
    pub tag_from: Vec<String>,
    /// With --raw: take each event's timestamp from this field, in RFC 3339 or as seconds or milliseconds since 1970
    #[arg(long, value_name = "FIELD", requires = "raw")]
    pub time_from: Option<String>,
}

impl Reading {
    /// `None` unless objects are payloads.
    pub fn fields(&self) -> Option<Fields> {
        self.raw.then(|| Fields {
            type_from: self.type_from.clone(),
            tag_from: self.tag_from.clone(),
            time_from: self.time_from.clone(),
        })
    }
}

/// The event of an object in the form that `export` prints.
pub(super) fn event(object: &Object) -> anyhow::Result<Event> {
    exported(object)?.try_into()
}

fn explain(object: &Object, error: &serde_json::Error) -> anyhow::Error {
    let hint = if error.is_data() { "; --raw stores any object as a payload" } else { "" };
    anyhow!("{}{hint}", payloads::explain(object, error))
}

fn exported(object: &Object) -> anyhow::Result<EventJson> {
    serde_json::from_str(&object.text).or_else(|error| {
        let members =
            serde_json::from_str(&object.text).ok().filter(|_| error.to_string().starts_with("invalid type"));
        let members = members.ok_or_else(|| explain(object, &error))?;
        serde_json::from_value(tidied(members).into()).map_err(|left| {
            // The first error has a place, but may be about something that has since been tidied.
            explain(object, if error.to_string().starts_with(&left.to_string()) { &error } else { &left })
        })
    })
}

/// Undoes what tools for tables do to an export: they write null for what is missing, and 1.0 for 1.
fn tidied(mut members: Map<String, Value>) -> Map<String, Value> {
    const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    members.retain(|name, value| !value.is_null() && name != "position");
    for name in ["timestamp_ms", "committed_ms"] {
        if let Some(value) = members.get_mut(name)
            && let Some(ms) = value.as_f64().filter(|ms| ms.fract() == 0.0 && ms.abs() < EXACT_BELOW)
        {
            *value = (ms as i64).into();
        }
    }
    members
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Event, String> {
        event(&Object { line: 10, text: text.into() }).map_err(|error| error.to_string())
    }

    #[test]
    fn an_export_that_went_through_a_table_is_still_read() {
        let text = r#"{"position": 3.0, "id": null, "tags": null, "timestamp_ms": 1.5e3, "payload": "x"}"#;
        let event = read(text).unwrap();
        assert_eq!((event.timestamp.0, &*event.payload), (1500, &b"x"[..]));
        assert_eq!(read(r#"{"timestamp_ms": null, "committed_ms": 7.0}"#).unwrap().timestamp.0, 7);
        for lossy in [r#"{"timestamp_ms": 1.5}"#, r#"{"id": null, "other": 1}"#, r#"{"id": "a", "id": "b"}"#]
        {
            assert!(read(lossy).is_err(), "{lossy}");
        }
    }

    #[test]
    fn a_foreign_object_is_refused_with_the_way_to_store_it() {
        let foreign = read(r#"{"name": 1}"#).unwrap_err();
        assert!(foreign.contains("`name`") && foreign.contains("--raw"), "{foreign}");
    }
}
