//! The schema languages: what a schema means, which payloads fit it, and which other schemas it can read.
//!
//! Nothing here runs at apply time, so a new release of a library may change a verdict but never a replica.
//! Schemas and payloads come from users, so every walk over them has a bound on its depth and its work.

mod avro;
mod flaw;
mod json;
mod protobuf;

use std::fmt;
use std::str::FromStr;

use bincode::{Decode, Encode};

pub use flaw::Flaw;

use crate::failure::{Reason, Refusal};

/// The longest text of a schema.
pub const SCHEMA_BYTES: usize = 256 << 10;

/// The deepest nesting of a schema or of a payload.
pub const NESTING: usize = 64;

/// The longest name in a schema. Libraries copy a name for each thing that it qualifies.
const NAME_BYTES: usize = 255;

/// The most pairs of types that one comparison visits.
const COMPARISONS: usize = 100_000;

/// An enum whose variants have fixed names, which users type and edges receive.
macro_rules! named {
    ($(#[$doc:meta])* $type:ident, $what:literal { $($(#[$each:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
        pub enum $type {
            $($(#[$each])* $variant,)*
        }

        impl $type {
            /// The name of each variant.
            pub const NAMES: &[&str] = &[$($name),*];

            /// The name that users type.
            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = Refusal;

            fn from_str(name: &str) -> Result<Self, Refusal> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    _ => Reason::Invalid
                        .refuse(format!("the {} is not one of {}", $what, Self::NAMES.join(", "))),
                }
            }
        }
    };
}

named! {
    /// The language that a schema is written in.
    SchemaType, "schema type" {
        /// Payloads are JSON documents.
        JsonSchema = "json_schema",
        /// Payloads are single values in Avro's binary encoding.
        Avro = "avro",
        /// Payloads are encodings of the file's first message.
        Protobuf = "protobuf",
        /// Payloads are UTF-8.
        String = "string",
        /// Payloads are numbers as JSON writes them.
        Number = "number",
        /// Payloads are anything.
        Bytes = "bytes",
    }
}

named! {
    /// What a new version must have in common with the one before it.
    Mode, "compatibility mode" {
        /// Nothing.
        None = "none",
        /// The new version reads what the old one wrote.
        Backward = "backward",
        /// The old version reads what the new one writes.
        Forward = "forward",
        /// Both.
        Full = "full",
    }
}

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
