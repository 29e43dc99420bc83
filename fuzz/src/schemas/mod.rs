//! Schemas in each language, and payloads for them.

mod avro;
mod json;
mod protobuf;

use quorlog_core::schemas::{Reading, Schema, SchemaType};

/// Choices, one for each byte of an input. Past its end each is the first, which always ends a recursion.
pub struct Dice<'a>(pub &'a [u8]);

impl Dice<'_> {
    pub fn below(&mut self, count: usize) -> usize {
        self.0.split_off_first().map_or(0, |&byte| usize::from(byte) % count)
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// Up to `most` bytes as they are.
    pub fn bytes(&mut self, most: usize) -> Vec<u8> {
        let length = self.below(most + 1).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default().to_vec()
    }

    /// Replaces a few bytes of `bytes` with others.
    pub fn mangle(&mut self, bytes: &mut Vec<u8>) {
        let at = (self.below(256) << 8 | self.below(256)) % (bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + self.below(8)), self.bytes(24));
    }
}

pub const KINDS: [SchemaType; 3] = [SchemaType::JsonSchema, SchemaType::Avro, SchemaType::Protobuf];

/// A schema, as it was made up.
pub enum Model {
    Json(serde_json::Value),
    Avro(avro::Type),
    Protobuf(protobuf::File),
}

impl Model {
    pub fn new(kind: SchemaType, dice: &mut Dice) -> Self {
        match kind {
            SchemaType::Avro => Self::Avro(avro::Type::new(dice)),
            SchemaType::Protobuf => Self::Protobuf(protobuf::File::new(dice)),
            _ => Self::Json(json::schema(dice)),
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Json(schema) => schema.to_string(),
            Self::Avro(schema) => schema.json().to_string(),
            Self::Protobuf(file) => file.text(),
        }
    }

    /// A payload with only the names that the schema declares. In Avro and Protobuf it fits.
    pub fn payload(&self, dice: &mut Dice) -> Vec<u8> {
        match self {
            Self::Json(_) => json::value(dice, 3).to_string().into(),
            Self::Avro(schema) => schema.datum(dice),
            Self::Protobuf(file) => file.encoding(dice),
        }
    }
}

pub fn compile(kind: SchemaType, text: &str) -> Option<Schema> {
    Schema::parse(kind, text, &Reading::default()).map_err(|flaw| assert_presentable(&flaw.to_string())).ok()
}

pub fn assert_presentable(message: &str) {
    assert!(message.len() < 8000 && !message.contains(char::is_control), "{message:?}");
}

fn varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
