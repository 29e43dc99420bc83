//! What an object stands for: an event in the form that `export` prints, or with `--raw` a payload.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail};
use clap::Args;
use quorlog_net::client::{Event, Tag};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::objects::Object;
use crate::commands::event_json::EventJson;

/// Members are kept as text, so that a number is never rounded.
type Members<'a> = BTreeMap<String, &'a RawValue>;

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
}

impl Reading {
    pub fn event(&self, object: Object) -> anyhow::Result<Event> {
        if !self.raw {
            return exported(&object)?.try_into();
        }
        let members = serde_json::from_str(&object.text).map_err(|error| explain(&object, &error))?;
        let mut event = Event { content_type: "application/json".into(), ..Event::default() };
        if let Some(field) = &self.type_from
            && let Some(value) = find(&members, field)
        {
            event.kind = scalar(field, value)?.unwrap_or_default();
        }
        for field in &self.tag_from {
            let Some(value) = find(&members, field) else { continue };
            for item in serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]) {
                event.tags.extend(scalar(field, item)?.map(|value| Tag::new(field.as_str(), value)));
            }
        }
        Ok(Event { payload: object.text.into(), ..event })
    }

    /// Each field that the flags name, and whether `event` got anything from it.
    pub fn fields<'a>(&'a self, event: &Event) -> impl Iterator<Item = (&'a str, bool)> {
        let kind = self.type_from.iter().map(|field| (field.as_str(), !event.kind.is_empty()));
        let is_tagged = |field: &str| event.tags.iter().any(|tag| tag.key == field.as_bytes());
        kind.chain(self.tag_from.iter().map(move |field| (field.as_str(), is_tagged(field))))
    }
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

/// A name that has dots in it comes before a path.
fn find<'a>(members: &Members<'a>, field: &str) -> Option<&'a RawValue> {
    members.get(field).copied().or_else(|| {
        field.match_indices('.').find_map(|(dot, _)| {
            find(&serde_json::from_str(members.get(&field[..dot])?.get()).ok()?, &field[dot + 1..])
        })
    })
}

/// The text of a string, a number or a boolean. A null is as good as missing.
fn scalar(field: &str, value: &RawValue) -> anyhow::Result<Option<String>> {
    match value.get() {
        "null" => Ok(None),
        text if text.starts_with(['{', '[']) => {
            bail!("the field {field:?} is not a string, number or boolean")
        }
        text if text.starts_with('"') => serde_json::from_str(text)
            .map_err(|_| anyhow!("the field {field:?} has half of a Unicode character")),
        text => Ok(Some(text.to_owned())),
    }
}

/// The parser counts lines from the object's start, and may quote a value of any length.
fn explain(object: &Object, error: &serde_json::Error) -> anyhow::Error {
    const QUOTED_CHARS: usize = 300;
    const NEAR_BYTES: usize = 30;
    let message = error.to_string();
    let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
    let line = object.text.split('\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    let start = line.floor_char_boundary(error.column().saturating_sub(NEAR_BYTES));
    let near = line[start..line.ceil_char_boundary(error.column() + NEAR_BYTES / 3)].trim();
    let place = match error.line() as u64 {
        0 => String::new(),
        1 => format!(", near `{near}`"),
        line => format!(", on line {} near `{near}`", object.line + line - 1),
    };
    if error.is_data() {
        anyhow!("it is not an event ({problem:.QUOTED_CHARS$}{place}); --raw stores any object as a payload")
    } else {
        anyhow!("it is not JSON ({problem:.QUOTED_CHARS$}{place})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(reading: &Reading, text: &str) -> Result<Event, String> {
        reading.event(Object { line: 10, text: text.into() }).map_err(|error| error.to_string())
    }

    fn raw(tag_from: &[&str]) -> Reading {
        Reading {
            raw: true,
            type_from: Some("t".into()),
            tag_from: tag_from.iter().map(|&it| it.into()).collect(),
        }
    }

    #[test]
    fn a_raw_object_keeps_its_text_and_its_numbers() {
        let text = r#"{ "t":"\u00e9", "n": 12345678901234567890123.10, "l": ["x", true, null], "a": {"b": 1}, "c.d": 2 }"#;
        let event = read(&raw(&["n", "l", "a.b", "c.d", "missing"]), text).unwrap();
        let tags =
            [("n", "12345678901234567890123.10"), ("l", "x"), ("l", "true"), ("a.b", "1"), ("c.d", "2")];
        assert_eq!((&*event.kind, &*event.payload), ("é", text.as_bytes()));
        assert_eq!(event.tags, tags.map(|(key, value)| Tag::new(key, value)));
    }

    #[test]
    fn an_export_that_went_through_a_table_is_still_read() {
        let text = r#"{"position": 3.0, "id": null, "tags": null, "timestamp_ms": 1.5e3, "payload": "x"}"#;
        let event = read(&Reading::default(), text).unwrap();
        assert_eq!((event.timestamp.0, &*event.payload), (1500, &b"x"[..]));
        assert_eq!(
            read(&Reading::default(), r#"{"timestamp_ms": null, "committed_ms": 7.0}"#).unwrap().timestamp.0,
            7
        );
        for lossy in [r#"{"timestamp_ms": 1.5}"#, r#"{"id": null, "other": 1}"#, r#"{"id": "a", "id": "b"}"#]
        {
            assert!(read(&Reading::default(), lossy).is_err(), "{lossy}");
        }
    }

    #[test]
    fn a_fault_says_what_and_where() {
        assert!(read(&raw(&[]), r#"{"t": {}}"#).unwrap_err().contains(r#"field "t""#));
        assert!(read(&raw(&[]), "{\n\"a\": NaN}").unwrap_err().contains(r#"line 11 near `"a": NaN}`"#));
        let foreign = read(&Reading::default(), r#"{"name": 1}"#).unwrap_err();
        assert!(foreign.contains("`name`") && foreign.contains("--raw"), "{foreign}");
    }
}
