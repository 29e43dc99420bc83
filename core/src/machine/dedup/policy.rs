//! What counts as an event's content, and the hash that stands for it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::failure::{Reason, Refusal};
use crate::machine::logs::check_name;
use crate::model::Event;

/// The most keys or fields in a policy.
const NAMES: usize = 32;

/// From here on a float cannot tell neighbouring whole numbers apart.
const EXACT_FLOATS_END: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// A SHA-256, since a collision would lose an event.
pub(crate) type Fingerprint = Vec<u8>;

/// What two events must share to be duplicates. One that lacks a listed key or field is never a duplicate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// No event is a duplicate.
    #[default]
    Off,
    /// The payload, all metadata, the content type, the type and its version.
    Whole,
    /// The payload.
    Payload,
    /// The payload, and the values of these metadata keys.
    PayloadAndKeys(BTreeSet<String>),
    /// The values of these metadata keys.
    Keys(BTreeSet<String>),
    /// The values of these top-level fields of a JSON payload. A null is as if the field were missing.
    Fields(BTreeSet<String>),
}

impl Policy {
    pub(super) fn check(&self) -> Result<(), Refusal> {
        let (what, names) = match self {
            Self::Off | Self::Whole | Self::Payload => return Ok(()),
            Self::PayloadAndKeys(keys) | Self::Keys(keys) => ("metadata key", keys),
            Self::Fields(fields) => ("field", fields),
        };
        if !(1..=NAMES).contains(&names.len()) {
            let count = names.len();
            return Reason::Invalid
                .refuse(format!("this dedup policy needs 1 to {NAMES} {what}s, and has been given {count}"));
        }
        names.iter().try_for_each(|name| check_name(what, name))
    }

    /// `None` if `event` can be no duplicate. Fingerprints are stored, so their making never changes.
    pub(super) fn fingerprint(&self, event: &Event) -> Option<Fingerprint> {
        let mut content = Content(Sha256::new());
        match self {
            Self::Off => return None,
            Self::Whole => {
                content.add(&event.payload);
                let labels = [&event.content_type, &event.kind, &event.version].into_iter();
                let metadata = event.metadata.iter().flat_map(<[_; 2]>::from);
                labels.chain(metadata).for_each(|text| content.add(text));
            }
            Self::Payload => content.add(&event.payload),
            Self::PayloadAndKeys(keys) => {
                content.add_values(event, keys)?;
                content.add(&event.payload);
            }
            Self::Keys(keys) => content.add_values(event, keys)?,
            Self::Fields(fields) => {
                let payload: Json = serde_json::from_slice(&event.payload).ok()?;
                for field in fields {
                    content.add_json(payload.get(field).filter(|value| !value.is_null())?)?;
                }
            }
        }
        Some(content.0.finalize().to_vec())
    }
}

/// A hash of parts, each with its length, so that no two lists of parts run together alike.
struct Content(Sha256);

impl Content {
    fn add(&mut self, part: impl AsRef<[u8]>) {
        self.0.update((part.as_ref().len() as u64).to_be_bytes());
        self.0.update(part);
    }

    fn add_values(&mut self, event: &Event, keys: &BTreeSet<String>) -> Option<()> {
        keys.iter().try_for_each(|key| event.metadata.get(key).map(|value| self.add(value)))
    }

    /// Spacing and the order of members make no difference. `None` for a number too large to be read exactly.
    fn add_json(&mut self, value: &Json) -> Option<()> {
        match value {
            Json::Null | Json::Bool(_) => self.add(value.to_string()),
            Json::Number(number) if number.is_f64() => {
                let float = number.as_f64().filter(|float| float.abs() < EXACT_FLOATS_END)?;
                self.add(float.to_string());
            }
            Json::Number(whole) => self.add(whole.to_string()),
            Json::String(text) => self.add(format!("\"{text}")),
            Json::Array(items) => {
                self.add(format!("[{}", items.len()));
                items.iter().try_for_each(|item| self.add_json(item))?;
            }
            Json::Object(members) => {
                self.add(format!("{{{}", members.len()));
                for (name, member) in members.iter().collect::<BTreeMap<_, _>>() {
                    self.add(name);
                    self.add_json(member)?;
                }
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_field(payload: &str) -> Option<Fingerprint> {
        Policy::Fields(["id".into()].into())
            .fingerprint(&Event { payload: payload.into(), ..Event::default() })
    }

    #[test]
    fn fields_are_compared_as_values_and_not_as_text() {
        let same = |one, other| by_field(one).unwrap() == by_field(other).unwrap();
        assert!(same(r#"{"id":{"a":1,"b":[2.0]},"x":1}"#, r#"{ "id": {"b": [2], "a": 1} }"#));
        assert!(!same(r#"{"id":1}"#, r#"{"id":"1"}"#));
        assert!(!same(r#"{"id":[[1],2]}"#, r#"{"id":[[1,2]]}"#));
        assert!(!same(r#"{"id":18446744073709551615}"#, r#"{"id":18446744073709551614}"#));
    }

    #[test]
    fn an_event_whose_field_cannot_be_compared_has_no_fingerprint() {
        for payload in ["", "[1]", "{}", r#"{"id":null}"#, r#"{"id":123456789012345678901234567890}"#] {
            assert_eq!(by_field(payload), None, "{payload}");
        }
    }

    #[test]
    fn parts_do_not_run_together() {
        let event = |kind: &str, version: &str| Event {
            kind: kind.into(),
            version: version.into(),
            ..Event::default()
        };
        assert_ne!(
            Policy::Whole.fingerprint(&event("ab", "c")),
            Policy::Whole.fingerprint(&event("a", "bc"))
        );
    }

    #[test]
    fn a_fingerprint_is_the_sha_256_of_each_part_after_its_length() {
        let fingerprint = Policy::Payload.fingerprint(&Event { payload: "abc".into(), ..Event::default() });
        assert_eq!(fingerprint.unwrap(), Sha256::digest(b"\0\0\0\0\0\0\0\x03abc").to_vec());
    }
}
