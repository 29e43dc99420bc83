//! The graph of a JSON Schema's subschemas, and the bounds on it that keep validation short and shallow.
//!
//! A few references can stand for a vast or endless schema. So a schema is measured as if each were
//! replaced by its target, before it is compiled. A subschema is known by its address.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::schema::{Flaw, NAME_BYTES, NESTING};

/// Subschemas, with references replaced by their targets.
const EXPANDED_SUBSCHEMAS: usize = 100_000;
/// Subschemas that apply, one inside the other, to the same value.
const IN_PLACE_NESTING: usize = 16;
const PATTERNS: usize = 256;

/// Keywords whose subschemas apply to the value itself.
const IN_PLACE: &[&str] =
    &["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"];
/// Keywords whose subschemas apply to a part of the value.
const INWARD: &[&str] = &[
    "properties",
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "contentSchema",
];
const DEFINITIONS: &[&str] = &["$defs", "definitions"];
/// Keywords that hold a subschema under each of some names.
pub(super) const MAPS: &[&str] =
    &["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"];

pub(super) struct Shape<'a> {
    pub has_format: bool,
    document: &'a Value,
    patterns: usize,
    /// A subschema that is still being measured counts as one, since recursion ends with the payload.
    sizes: BTreeMap<*const Value, usize>,
    heights: BTreeMap<*const Value, usize>,
}

pub(super) fn measure(document: &Value) -> Result<Shape<'_>, Flaw> {
    let (sizes, heights) = Default::default();
    let mut shape = Shape { has_format: false, document, patterns: 0, sizes, heights };
    shape.size(document, false, 0)?;
    Ok(shape)
}

pub(super) fn holds_subschemas(keyword: &str) -> bool {
    [IN_PLACE, INWARD, DEFINITIONS].iter().any(|keywords| keywords.contains(&keyword))
}

/// The keyword for the first items, one by one, and the keyword for the rest.
pub(super) fn item_keywords(schema: &Value) -> (&'static str, &'static str) {
    if schema["items"].is_array() { ("items", "additionalItems") } else { ("prefixItems", "items") }
}

/// The subschemas that `schema` has under `keyword`, each with its name or number if it has one.
pub(super) fn under<'a>(schema: &'a Value, keyword: &str) -> Vec<(String, &'a Value)> {
    match schema.get(keyword) {
        Some(Value::Object(map)) if MAPS.contains(&keyword) => {
            map.iter().map(|(name, inner)| (name.clone(), inner)).collect()
        }
        Some(Value::Array(items)) => {
            items.iter().enumerate().map(|(index, inner)| (index.to_string(), inner)).collect()
        }
        only => Vec::from_iter(only.map(|inner| (String::new(), inner))),
    }
}

fn children<'a>(schema: &'a Value, keywords: &'static [&str]) -> impl Iterator<Item = &'a Value> {
    let present =
        schema.as_object().into_iter().flatten().filter(|(keyword, _)| keywords.contains(&keyword.as_str()));
    present.flat_map(|(keyword, _)| under(schema, keyword)).map(|(_, inner)| inner)
}

/// Where `reference` leads, as a pointer and as a subschema.
pub(super) fn resolve<'a>(document: &'a Value, reference: &str) -> Result<(String, &'a Value), Flaw> {
    let pointer = reference.strip_prefix('#').and_then(percent_decoded);
    pointer.and_then(|pointer| document.pointer(&pointer).map(|target| (pointer, target))).ok_or_else(|| {
        Flaw::new(format!(
            "the reference {reference:?} is not to a place in this document; write one like \"#/$defs/name\""
        ))
    })
}

fn percent_decoded(text: &str) -> Option<String> {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}

/// Whether `#` means this subschema inside it.
fn has_own_base(schema: &Value) -> bool {
    [&schema["$id"], &schema["id"]].into_iter().filter_map(Value::as_str).any(|id| !id.starts_with('#'))
}

/// The values on the way from the document, which is left out, to the one at `pointer`.
pub(super) fn ancestors<'a>(document: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> {
    let starts = pointer.match_indices('/').map(|(at, _)| at);
    starts.clone().zip(starts.skip(1).chain([pointer.len()])).scan(document, |outer, (start, end)| {
        *outer = outer.pointer(&pointer[start..end])?;
        Some(*outer)
    })
}

impl<'a> Shape<'a> {
    /// Where the `$ref` of `schema` leads, if it has one, and whether that is under an id of its own.
    fn target(&self, schema: &Value) -> Result<Option<(&'a Value, bool)>, Flaw> {
        let Some(reference) = schema["$ref"].as_str() else { return Ok(None) };
        let (pointer, target) = resolve(self.document, reference)?;
        Ok(Some((target, ancestors(self.document, &pointer).any(has_own_base))))
    }

    fn size(&mut self, schema: &'a Value, is_rebased: bool, depth: usize) -> Result<usize, Flaw> {
        if let Some(&size) = self.sizes.get(&std::ptr::from_ref(schema)) {
            return Ok(size);
        }
        if depth > NESTING {
            return Err(Flaw::too_deep());
        }
        self.sizes.insert(schema, 1);
        self.note_keywords(schema, is_rebased)?;
        self.height(schema, 0)?;
        let inner =
            |keywords| children(schema, keywords).map(|child| (child, is_rebased || has_own_base(child)));
        let mut size = 1;
        for (child, is_rebased) in inner(IN_PLACE).chain(inner(INWARD)).chain(self.target(schema)?) {
            size += self.size(child, is_rebased, depth + 1)?;
            if size > EXPANDED_SUBSCHEMAS {
                return Err(Flaw::new(format!(
                    "its references expand to more than {EXPANDED_SUBSCHEMAS} subschemas"
                )));
            }
        }
        self.sizes.insert(schema, size);
        for (definition, is_rebased) in inner(DEFINITIONS) {
            self.size(definition, is_rebased, depth + 1)?;
        }
        Ok(size)
    }

    /// A loop of references that never moves into the payload has no height, and fails here too.
    fn height(&mut self, schema: &'a Value, depth: usize) -> Result<usize, Flaw> {
        let known = self.heights.get(&std::ptr::from_ref(schema)).copied();
        if depth + known.unwrap_or(0) > IN_PLACE_NESTING {
            return Err(Flaw::new(format!(
                "its references form a loop, or more than {IN_PLACE_NESTING} levels of them apply to one value"
            )));
        }
        if let Some(height) = known {
            return Ok(height);
        }
        let mut height = 0;
        for child in children(schema, IN_PLACE).chain(self.target(schema)?.map(|(target, _)| target)) {
            height = height.max(1 + self.height(child, depth + 1)?);
        }
        self.heights.insert(schema, height);
        Ok(height)
    }

    fn note_keywords(&mut self, schema: &Value, is_rebased: bool) -> Result<(), Flaw> {
        let Value::Object(schema) = schema else { return Ok(()) };
        let has = |keyword: &str| schema.contains_key(keyword);
        if has("$dynamicRef") || has("$recursiveRef") {
            return Err(Flaw::new("$dynamicRef and $recursiveRef are not supported; use $ref"));
        }
        if has("$ref") && is_rebased {
            return Err(Flaw::new(
                "a $ref inside a subschema with its own $id is not supported; drop that $id",
            ));
        }
        let names = |keyword: &str| schema.get(keyword).and_then(Value::as_object).into_iter().flatten();
        if MAPS.iter().flat_map(|keyword| names(keyword)).any(|(name, _)| name.len() > NAME_BYTES) {
            return Err(Flaw::new(format!("a name in it has more than {NAME_BYTES} bytes")));
        }

        self.has_format |= has("format");
        self.patterns += usize::from(has("pattern")) + names("patternProperties").count();
        if self.patterns > PATTERNS {
            return Err(Flaw::new(format!("it has more than {PATTERNS} patterns")));
        }
        Ok(())
    }
}
