//! The schema languages: what a schema means, which payloads fit it, and which other schemas it can read.
//!
//! Nothing here runs at apply time, so a new release of a library may change a verdict but never a replica.
//! Schemas and payloads come from users, so every walk over them has a bound on its depth and its work.

mod avro;
mod flaw;
mod json;
mod protobuf;

pub use flaw::Flaw;
pub use quorlog_model::schemas::{Mode, SchemaType};

/// The longest text of a schema.
pub const SCHEMA_BYTES: usize = 256 << 10;

/// The deepest nesting of a schema or of a payload.
pub const NESTING: usize = 64;

/// The longest name in a schema. Libraries copy a name for each thing that it qualifies.
const NAME_BYTES: usize = 255;

/// The most pairs of types that one comparison visits.
const COMPARISONS: usize = 100_000;

/// A schema, compiled.
pub struct Schema(Language);

enum Language {
    Json(Box<json::JsonSchema>),
    Avro(avro::AvroSchema),
    Protobuf(protobuf::ProtobufSchema),
    String,
    Number,
    Bytes,
}

impl Schema {
    /// Compiles `text`, which the types `string`, `number` and `bytes` ignore.
    pub fn parse(kind: SchemaType, text: &str) -> Result<Self, Flaw> {
        if text.len() > SCHEMA_BYTES {
            return Err(Flaw::new(format!("it has {} bytes, and the limit is {SCHEMA_BYTES}", text.len())));
        }
        Ok(Self(match kind {
            SchemaType::JsonSchema => Language::Json(Box::new(json::JsonSchema::parse(text)?)),
            SchemaType::Avro => Language::Avro(avro::AvroSchema::parse(text)?),
            SchemaType::Protobuf => Language::Protobuf(protobuf::ProtobufSchema::parse(text)?),
            SchemaType::String => Language::String,
            SchemaType::Number => Language::Number,
            SchemaType::Bytes => Language::Bytes,
        }))
    }

    /// Checks that `payload` fits.
    pub fn validate(&self, payload: &[u8]) -> Result<(), Flaw> {
        match &self.0 {
            Language::Json(schema) => schema.validate(payload),
            Language::Avro(schema) => schema.validate(payload),
            Language::Protobuf(schema) => schema.validate(payload),
            Language::String => check_utf8(payload),
            Language::Number => serde_json::from_slice::<serde_json::Number>(payload)
                .map(drop)
                .map_err(|_| Flaw::new("it is not a decimal number")),
            Language::Bytes => Ok(()),
        }
    }

    /// Checks that this schema can read whatever was written with `writer`.
    pub fn reads(&self, writer: &Self) -> Result<(), Flaw> {
        match (&self.0, &writer.0) {
            (Language::Json(reader), Language::Json(writer)) => reader.reads(writer),
            (Language::Avro(reader), Language::Avro(writer)) => reader.reads(writer),
            (Language::Protobuf(reader), Language::Protobuf(writer)) => reader.reads(writer),
            (Language::String, Language::String)
            | (Language::Number, Language::Number)
            | (Language::Bytes, Language::Bytes) => Ok(()),
            _ => Err(Flaw::new("the two are of different schema types")),
        }
    }
}

fn check_utf8(bytes: &[u8]) -> Result<(), Flaw> {
    str::from_utf8(bytes).map(drop).map_err(|error| Flaw::new(format!("it is not UTF-8: {error}")))
}

/// Parses a document whose nesting is within [`NESTING`].
fn parse_json(bytes: &[u8]) -> Result<serde_json::Value, Flaw> {
    fn fits(value: &serde_json::Value, levels: usize) -> bool {
        match value {
            serde_json::Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
            serde_json::Value::Object(map) => levels > 0 && map.values().all(|item| fits(item, levels - 1)),
            _ => true,
        }
    }
    let value =
        serde_json::from_slice(bytes).map_err(|error| Flaw::new(format!("it is not JSON: {error}")))?;
    if fits(&value, NESTING) { Ok(value) } else { Err(Flaw::too_deep()) }
}

#[cfg(test)]
mod tests;
