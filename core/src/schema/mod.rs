//! The schema languages: what a schema means, which payloads fit it, and which other schemas it can read.
//!
//! Nothing here runs at apply time, so a new release of a library may change a verdict but never a replica.
//! Schemas and payloads come from users, so every walk over them has a bound on its depth and its work.

mod avro;
mod budget;
mod flaw;
mod json;
mod protobuf;
#[cfg(test)]
mod tests;

pub(crate) use budget::{Allowance, Budget};
pub use flaw::Flaw;
pub use quorlog_model::schemas::{Mode, SchemaType};

use crate::bounded::{Document, Json};

/// The longest text of a schema.
pub const SCHEMA_BYTES: usize = 256 << 10;

/// The deepest nesting of a schema or of a payload.
pub const NESTING: usize = 64;

/// The longest name in a schema. Libraries copy a name for each thing that it qualifies.
const NAME_BYTES: usize = 255;

/// The most memory that one compiled schema keeps.
pub(crate) const COMPILED_BYTES: usize = 24 << 20;

/// The most objects with members in a schema that is written in JSON. Each takes 700 bytes to parse.
const OBJECTS: usize = 20_000;

/// The steps that fetching and parsing the shortest schema counts as.
const PARSE_STEPS: usize = 500;

/// What a schema's text leaves open. It is fixed when a version is added, and stored with it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The Protobuf message that payloads encode, with or without its package. `None` means the file's first.
    pub message: Option<String>,
    /// For JSON Schema.
    pub formats: Formats,
}

/// Where JSON Schema's `format` is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Formats {
    /// In every draft.
    #[default]
    Checked,
    /// In drafts 4, 6 and 7, as for a version that was stored in format 1.
    CheckedUpToDraft7,
}

/// A schema that can be compared with others.
pub(crate) struct Outline(Language);

enum Language {
    Json(json::JsonText),
    Avro(avro::AvroSchema),
    Protobuf(protobuf::ProtobufSchema),
    String,
    Number,
    Bytes,
}

/// A schema that has been checked in full, and can also judge payloads.
pub struct Schema {
    outline: Outline,
    json: Option<Box<json::JsonValidator>>,
}

impl Outline {
    /// Parses a text that [`Schema::parse`] has accepted before, at the expense of `budget`.
    pub fn parse(kind: SchemaType, text: &str, reading: &Reading, budget: &Budget) -> Result<Self, Flaw> {
        let steps_per_byte = match kind {
            SchemaType::JsonSchema | SchemaType::Avro => 1,
            SchemaType::Protobuf => 4,
            SchemaType::String | SchemaType::Number | SchemaType::Bytes => 0,
        };
        budget.spend(PARSE_STEPS + steps_per_byte * text.len())?;
        Ok(Self(match kind {
            SchemaType::JsonSchema => Language::Json(json::JsonText::new(text, reading.formats)),
            SchemaType::Avro => Language::Avro(avro::AvroSchema::parse(text)?),
            SchemaType::Protobuf => {
                let schema = protobuf::ProtobufSchema::parse(text, reading.message.as_deref())?;
                budget.spend(steps_per_byte * schema.imported_bytes())?;
                Language::Protobuf(schema)
            }
            SchemaType::String => Language::String,
            SchemaType::Number => Language::Number,
            SchemaType::Bytes => Language::Bytes,
        }))
    }

    /// Checks this new version against an `earlier` one. `latest` is the one in force, which may be the same.
    pub fn follows(
        &self,
        earlier: &Self,
        latest: &Self,
        direction: Direction,
        budget: &Budget,
    ) -> Result<(), Flaw> {
        match direction {
            Direction::Backward => self.reads(earlier, budget)?,
            Direction::Forward => earlier.reads(self, budget)?,
        }
        match (&self.0, &earlier.0, &latest.0) {
            (Language::Protobuf(new), Language::Protobuf(earlier), Language::Protobuf(latest)) => {
                new.reuses_no_number(earlier, latest, budget)
            }
            _ => Ok(()),
        }
    }

    /// Checks that this schema can read whatever was written with `writer`.
    fn reads(&self, writer: &Self, budget: &Budget) -> Result<(), Flaw> {
        match (&self.0, &writer.0) {
            (Language::Json(reader), Language::Json(writer)) => reader.reads(writer, budget),
            (Language::Avro(reader), Language::Avro(writer)) => reader.reads(writer, budget),
            (Language::Protobuf(reader), Language::Protobuf(writer)) => reader.reads(writer, budget),
            (Language::String, Language::String)
            | (Language::Number, Language::Number)
            | (Language::Bytes, Language::Bytes) => Ok(()),
            _ => Err(Flaw::new("the two are of different schema types")),
        }
    }
}

/// Which of two versions must read what the other writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// The newer one is the reader.
    Backward,
    /// The older one is the reader.
    Forward,
}

impl Schema {
    /// Compiles `text`, which the types `string`, `number` and `bytes` ignore.
    pub fn parse(kind: SchemaType, text: &str, reading: &Reading) -> Result<Self, Flaw> {
        if text.len() > SCHEMA_BYTES {
            return Err(Flaw::new(format!("it has {} bytes, and the limit is {SCHEMA_BYTES}", text.len())));
        }
        let outline = Outline::parse(kind, text, reading, &Budget::new(usize::MAX))?;
        let json = match &outline.0 {
            Language::Json(schema) => Some(Box::new(schema.compile()?)),
            _ => None,
        };
        let schema = Self { outline, json };
        if schema.size_bytes() > COMPILED_BYTES {
            return Err(Flaw::too_large(COMPILED_BYTES));
        }
        Ok(schema)
    }

    /// The memory that it keeps, or somewhat more.
    pub(crate) fn size_bytes(&self) -> usize {
        let outline = match &self.outline.0 {
            Language::Json(schema) => schema.size_bytes(),
            Language::Avro(schema) => schema.size_bytes(),
            Language::Protobuf(schema) => schema.size_bytes(),
            Language::String | Language::Number | Language::Bytes => 0,
        };
        size_of::<Self>() + outline + self.json.as_ref().map_or(0, |json| json.size_bytes)
    }

    /// The part of it that is compared with other schemas.
    pub(crate) fn outline(&self) -> &Outline {
        &self.outline
    }

    /// The same file, read as the Protobuf message `name`. `None` if it has no such message.
    pub(crate) fn for_message(&self, name: &str) -> Option<Self> {
        let Language::Protobuf(schema) = &self.outline.0 else { return None };
        Some(Self { outline: Outline(Language::Protobuf(schema.for_message(name)?)), json: None })
    }

    /// The Protobuf message that payloads encode, by its name within the file's package.
    pub(crate) fn message(&self) -> Option<&str> {
        let Language::Protobuf(schema) = &self.outline.0 else { return None };
        Some(schema.message())
    }

    /// Whether that message is not the file's first, so that a [`Reading`] must name it.
    pub(crate) fn needs_message_named(&self) -> bool {
        matches!(&self.outline.0, Language::Protobuf(schema) if !schema.is_first())
    }

    /// Whether it has a `format` that only [`Formats::CheckedUpToDraft7`] leaves unchecked.
    pub(crate) fn has_unchecked_format(&self) -> bool {
        self.json.as_ref().is_some_and(|json| json.has_unchecked_format)
    }

    /// Checks that `payload` fits, as if it were the only one in its request.
    pub fn validate(&self, payload: &[u8]) -> Result<(), Flaw> {
        self.validate_within(payload, &Allowance::default())
    }

    /// Checks that one payload of a request fits.
    pub(crate) fn validate_within(&self, payload: &[u8], allowance: &Allowance) -> Result<(), Flaw> {
        allowance.validate(payload, || self.check(payload, allowance))
    }

    fn check(&self, payload: &[u8], allowance: &Allowance) -> Result<(), Flaw> {
        match &self.outline.0 {
            Language::Json(_) => {
                self.json.as_ref().expect("a JSON Schema is compiled").validate(payload, allowance)
            }
            Language::Avro(schema) => schema.validate(payload, &allowance.meter),
            Language::Protobuf(schema) => schema.validate(payload, &allowance.meter),
            Language::String => check_utf8(payload),
            Language::Number => serde_json::from_slice::<serde_json::Number>(payload)
                .map(drop)
                .map_err(|_| Flaw::new("it is not a decimal number")),
            Language::Bytes => Ok(()),
        }
    }
}

fn check_utf8(bytes: &[u8]) -> Result<(), Flaw> {
    str::from_utf8(bytes).map(drop).map_err(|error| Flaw::new(format!("it is not UTF-8: {error}")))
}

/// Parses a schema, if it is within [`NESTING`] and [`OBJECTS`].
fn parse_json(text: &str) -> Result<serde_json::Value, Flaw> {
    let document = Document::parse(text.as_bytes(), NESTING)?;
    if document.nodes().filter(|node| matches!(node.json(), Json::Object) && node.count() > 0).count()
        > OBJECTS
    {
        return Err(Flaw::new(format!("it has more than {OBJECTS} JSON objects, which is the limit")));
    }
    serde_json::from_str(text).map_err(|error| Flaw::new(format!("it is not JSON: {error}")))
}
