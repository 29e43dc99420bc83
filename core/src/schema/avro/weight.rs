//! The memory that the library takes to parse a schema, worked out before it is asked to.
//!
//! It keeps a whole copy of a named type under its name and under each alias, and copies a type to read its
//! logical type. So a small text can stand for gigabytes.

use serde_json::Value;

use crate::schema::Flaw;

/// The most that the schema and its copies may take.
const PARSING_BYTES: usize = 48 << 20;

/// What the library makes of an object, and of any other value, at most.
const OBJECT_BYTES: usize = 700;
const VALUE_BYTES: usize = 100;

/// Returns the memory that one copy of `schema` takes.
pub(super) fn check(schema: &Value) -> Result<usize, Flaw> {
    let mut copied_bytes = 0;
    let bytes = weigh(schema, true, 0, &mut copied_bytes)?;
    if bytes.saturating_add(copied_bytes) > PARSING_BYTES {
        Err(Flaw::too_large(PARSING_BYTES))
    } else {
        Ok(bytes)
    }
}

/// `is_type` is false inside a default or a custom attribute. Each name may gain a copy of its namespace.
fn weigh(
    value: &Value,
    is_type: bool,
    mut namespace_bytes: usize,
    copied_bytes: &mut usize,
) -> Result<usize, Flaw> {
    let members = match value {
        Value::Object(members) => members,
        Value::Array(items) => {
            let items = items.iter().map(|item| weigh(item, is_type, namespace_bytes, copied_bytes));
            return Ok(VALUE_BYTES + items.sum::<Result<usize, _>>()?);
        }
        _ => return Ok(VALUE_BYTES + value.as_str().map_or(0, |text| namespace_bytes + text.len())),
    };
    let qualifier = value["name"].as_str().and_then(|name| name.rfind('.'));
    namespace_bytes =
        namespace_bytes.max(qualifier.unwrap_or(0)).max(value["namespace"].as_str().map_or(0, str::len));
    let mut bytes = OBJECT_BYTES;
    for (key, inner) in members {
        let is_type = is_type && ["type", "items", "values", "fields"].contains(&key.as_str());
        bytes += key.len() + weigh(inner, is_type, namespace_bytes, copied_bytes)?;
    }
    let mut copies = usize::from(is_type && members.contains_key("logicalType"));
    for (kind, contents) in [("record", "fields"), ("enum", "symbols"), ("fixed", "size")] {
        if is_type && value["type"] == kind {
            // The library would take this for one more copy of a type whose name is that word.
            if !members.contains_key(contents) {
                return Err(Flaw::new(format!("a type {kind:?} needs {contents:?}")));
            }
            copies += 1 + value["aliases"].as_array().map_or(0, Vec::len);
        }
    }
    *copied_bytes = copied_bytes.saturating_add(copies.saturating_mul(bytes));
    Ok(bytes)
}
