//! The fields of a message, in the form in which they are compared.

use std::collections::BTreeMap;

use prost_reflect::{Cardinality, ExtensionDescriptor, FieldDescriptor, Kind, MessageDescriptor, Value};

use crate::schema::{Budget, Flaw};

/// The steps that one field or one value of an enum counts as.
pub(super) const FIELD_STEPS: usize = 8;

/// A field or an extension, which are alike on the wire.
pub(super) struct Field {
    pub name: String,
    pub number: u32,
    pub kind: Kind,
    pub cardinality: Cardinality,
    pub is_map: bool,
    pub is_group: bool,
    pub oneof: Option<String>,
    /// What a single number, string or the like is when it is left out.
    pub default: Option<String>,
}

/// The fields and extensions of `message`, by number.
pub(super) fn fields(message: &MessageDescriptor, budget: &Budget) -> Result<BTreeMap<u32, Field>, Flaw> {
    let all: Vec<_> =
        message.fields().map(Field::from).chain(message.extensions().map(Field::from)).collect();
    let default_bytes: usize = all.iter().filter_map(|field| field.default.as_ref()).map(String::len).sum();
    budget.spend(FIELD_STEPS * (1 + all.len()) + default_bytes / 16)?;
    Ok(all.into_iter().map(|field| (field.number, field)).collect())
}

/// A default in a form that is the same for all types that can read each other.
fn spell(default: Value) -> Option<String> {
    Some(match default {
        Value::Bool(truth) => u8::from(truth).to_string(),
        Value::I32(number) | Value::EnumNumber(number) => number.to_string(),
        Value::I64(number) => number.to_string(),
        Value::U32(number) => number.to_string(),
        Value::U64(number) => number.to_string(),
        Value::F32(number) => number.to_string(),
        Value::F64(number) => number.to_string(),
        Value::String(text) => format!("\"{}\"", text.as_bytes().escape_ascii()),
        Value::Bytes(bytes) => format!("\"{}\"", bytes.escape_ascii()),
        Value::Message(_) | Value::List(_) | Value::Map(_) => return None,
    })
}

impl From<FieldDescriptor> for Field {
    fn from(field: FieldDescriptor) -> Self {
        Self {
            name: field.name().to_owned(),
            number: field.number(),
            kind: field.kind(),
            cardinality: field.cardinality(),
            is_map: field.is_map(),
            is_group: field.is_group(),
            oneof: field.containing_oneof().map(|oneof| oneof.name().to_owned()),
            default: spell(field.default_value()),
        }
    }
}

impl From<ExtensionDescriptor> for Field {
    fn from(extension: ExtensionDescriptor) -> Self {
        Self {
            name: format!("[{}]", extension.full_name()),
            number: extension.number(),
            kind: extension.kind(),
            cardinality: extension.cardinality(),
            is_map: extension.is_map(),
            is_group: extension.is_group(),
            oneof: None,
            default: spell(extension.default_value()),
        }
    }
}
