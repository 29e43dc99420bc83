//! Any JSON object as the payload of an event, whose type, tags and time may come from its fields.

use std::collections::BTreeMap;

use anyhow::{anyhow, bail, ensure};
use quorlog_model::{Envelope, Event, Tag, Timestamp};
use serde_json::value::RawValue;

use super::objects::Object;
use super::time;

/// Members are kept as text, so that a number is never rounded.
type Members<'a> = BTreeMap<String, &'a RawValue>;

/// The fields that say something of an object's event. `a.b` reaches into objects.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// Gives the event's type.
    pub type_from: Option<String>,
    /// Each gives the tag `FIELD=VALUE`, once for each item of a list.
    pub tag_from: Vec<String>,
    /// Gives the event's timestamp.
    pub time_from: Option<String>,
}

impl Fields {
    /// The event of `object`. A field that is missing or null gives nothing.
    pub fn event(&self, object: Object, most_tags: usize) -> anyhow::Result<Event> {
        let members = serde_json::from_str(&object.text).map_err(|error| explain(&object, &error))?;
        let value = |field: &str| find(&members, field).map_or(Ok(None), |value| scalar(field, value));
        let mut event = Event { content_type: "application/json".into(), ..Event::default() };
        if let Some(field) = &self.type_from {
            event.kind = value(field)?.unwrap_or_default();
        }
        if let Some(field) = &self.time_from
            && let Some(text) = value(field)?
        {
            let unusable = |problem| anyhow!("the field {field:?} has `{text:.40}`: {problem}");
            event.timestamp = time::of_record(&text).map_err(unusable)?;
            let zero_time = Envelope { door: Envelope::ZERO_TIME.into(), bytes: Vec::new() };
            event.envelope = (event.timestamp == Timestamp(0)).then_some(zero_time);
        }
        for field in &self.tag_from {
            let Some(value) = find(&members, field) else { continue };
            for item in serde_json::from_str(value.get()).unwrap_or_else(|_| vec![value]) {
                event.tags.extend(scalar(field, item)?.map(|value| Tag::new(field.as_str(), value)));
                ensure!(
                    event.tags.len() <= most_tags,
                    "the event has too many tags: the limit max-tags is {most_tags}"
                );
            }
        }
        Ok(Event { payload: object.text.into(), ..event })
    }

    /// Each field, and whether `event` got anything from it.
    pub fn found_in<'a>(&'a self, event: &Event) -> impl Iterator<Item = (&'a str, bool)> {
        let kind = self.type_from.iter().map(|field| (field.as_str(), !event.kind.is_empty()));
        let time = self.time_from.iter().map(|field| (field.as_str(), event.has_timestamp()));
        let is_tagged = |field: &str| event.tags.iter().any(|tag| tag.key == field.as_bytes());
        kind.chain(time).chain(self.tag_from.iter().map(move |field| (field.as_str(), is_tagged(field))))
    }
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

/// Words a parser's `error` in `object`.
///
/// The parser counts lines from the object's start, and may quote a value of any length.
pub fn explain(object: &Object, error: &serde_json::Error) -> anyhow::Error {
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
        anyhow!("it is not an event ({problem:.QUOTED_CHARS$}{place})")
    } else {
        anyhow!("it is not JSON ({problem:.QUOTED_CHARS$}{place})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(tag_from: &[&str], text: &str) -> Result<Event, String> {
        let tag_from = tag_from.iter().map(|&it| it.into()).collect();
        let fields = Fields { type_from: Some("t".into()), tag_from, time_from: Some("at".into()) };
        fields.event(Object { line: 10, text: text.into() }, 5).map_err(|error| error.to_string())
    }

    #[test]
    fn an_object_keeps_its_text_and_its_numbers() {
        let text = r#"{ "t":"\u00e9", "n": 12345678901234567890123.10, "l": ["x", true, null], "a": {"b": 1}, "c.d": 2 }"#;
        let event = read(&["n", "l", "a.b", "c.d", "missing"], text).unwrap();
        let tags =
            [("n", "12345678901234567890123.10"), ("l", "x"), ("l", "true"), ("a.b", "1"), ("c.d", "2")];
        assert_eq!((&*event.kind, &*event.payload), ("é", text.as_bytes()));
        assert_eq!(event.tags, tags.map(|(key, value)| Tag::new(key, value)));
    }

    #[test]
    fn a_time_of_0_is_the_events_own_and_a_missing_one_is_not() {
        let time = |text| read(&[], text).unwrap().time(Timestamp(7)).0;
        let texts = [r#"{"at": "2030-01-01T00:00:00Z"}"#, r#"{"at": 0}"#, r#"{"at": null}"#, "{}"];
        assert_eq!(texts.map(time), [1_893_456_000_000, 0, 7, 7]);
    }

    #[test]
    fn a_fault_says_what_and_where() {
        assert!(read(&[], r#"{"t": {}}"#).unwrap_err().contains(r#"field "t""#));
        assert!(read(&[], r#"{"at": "01/02/2030"}"#).unwrap_err().contains(r#"field "at" has `01/02/2030`"#));
        assert!(read(&["l"], r#"{"l": [1, 2, 3, 4, 5, 6]}"#).unwrap_err().contains("max-tags is 5"));
        assert!(read(&[], "{\n\"a\": NaN}").unwrap_err().contains(r#"line 11 near `"a": NaN}`"#));
    }
}
