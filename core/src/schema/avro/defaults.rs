//! The defaults of fields, which the library must not see: it can recurse without end to check one, and can
//! panic as it words its objection to another. So they pass through it under another name, and are checked here.

use serde_json::Value;

use super::{AvroSchema, Type, TypeId};
use crate::schema::{Flaw, NESTING};

/// The attribute that holds a field's default meanwhile.
pub(super) const HIDDEN: &str = "quorlog.default";

/// The most values that the defaults of one schema expand to. One default can stand for many others.
const VALUES: usize = 1 << 18;

/// Moves the default of each field in `schema` to [`HIDDEN`].
pub(super) fn hide(schema: &mut Value) {
    match schema {
        Value::Array(items) => items.iter_mut().for_each(hide),
        Value::Object(members) => {
            for key in ["type", "items", "values", "fields"] {
                if let Some(inner) = members.get_mut(key) {
                    hide(inner);
                }
            }
            let Some(Value::Array(fields)) = members.get_mut("fields") else { return };
            for field in fields.iter_mut().filter_map(Value::as_object_mut) {
                field.remove(HIDDEN);
                if let Some(default) = field.remove("default") {
                    field.insert(HIDDEN.to_owned(), default);
                }
            }
        }
        _ => {}
    }
}

impl AvroSchema {
    pub(super) fn check_defaults(&self) -> Result<(), Flaw> {
        let mut values_left = VALUES;
        for kind in &self.types {
            let Type::Record(record, fields) = kind else { continue };
            for field in fields {
                let Some(default) = &field.default else { continue };
                if !self.fits(field.kind, default, 0, &mut values_left) {
                    let flaw = Flaw::new("its default is not of its type, or expands too far");
                    return Err(flaw.within(&field.names.name).within(record.short()));
                }
            }
        }
        Ok(())
    }

    fn fits(&self, kind: TypeId, value: &Value, depth: usize, values_left: &mut usize) -> bool {
        if depth > NESTING || *values_left == 0 {
            return false;
        }
        let symbols = if let Type::Enum { symbols, .. } = &self.types[kind] { symbols.len() } else { 0 };
        *values_left =
            values_left.saturating_sub(1 + symbols / 256 + value.as_str().map_or(0, str::len) / 256);
        let mut inside = |kind: TypeId, value: &Value| self.fits(kind, value, depth + 1, values_left);
        match (&self.types[kind], value) {
            (Type::Null, Value::Null)
            | (Type::Boolean, Value::Bool(_))
            | (Type::Float | Type::Double, Value::Number(_))
            | (Type::Bytes | Type::String, Value::String(_)) => true,
            (Type::Float | Type::Double, Value::String(text)) => text.parse::<f64>().is_ok(),
            (Type::Int, _) => value.as_i64().is_some_and(|whole| i32::try_from(whole).is_ok()),
            (Type::Long, _) => value.is_i64(),
            (Type::Fixed(_, size), Value::String(text)) => text.chars().count() == *size,
            (Type::Enum { symbols, .. }, Value::String(symbol)) => symbols.contains(symbol),
            (Type::Union(branches), _) => branches.iter().any(|branch| inside(*branch, value)),
            (Type::Array(each), Value::Array(items)) => items.iter().all(|item| inside(*each, item)),
            (Type::Map(each), Value::Object(members)) => members.values().all(|item| inside(*each, item)),
            (Type::Record(_, fields), Value::Object(members)) => fields.iter().all(|field| {
                let given = members.get(&field.names.name).or(field.default.as_ref());
                given.is_some_and(|given| inside(field.kind, given))
            }),
            _ => false,
        }
    }
}
