//! The graph of a JSON Schema's subschemas, and the bounds on it that keep validation short and shallow.
//!
//! A few references can stand for a vast or endless schema. So a schema is measured as if each were
//! replaced by its target, before any library sees it. A subschema is named by its JSON pointer.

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
const MAPS: &[&str] =
    &["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"];

#[derive(Default)]
pub(super) struct Shape {
    pub has_choices: bool,
    pub has_format: bool,
    patterns: usize,
    /// A subschema that is still being measured counts as one, since recursion ends with the payload.
    sizes: BTreeMap<String, usize>,
    heights: BTreeMap<String, usize>,
}

pub(super) fn measure(document: &Value) -> Result<Shape, Flaw> {
    let mut shape = Shape::default();
    shape.size(document, "", 0)?;
    Ok(shape)
}

/// The pointer to the member `name` of `pointer`.
fn member(pointer: &str, name: &str) -> String {
    format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// The subschemas that the one at `pointer` has under `keywords`.
fn children(document: &Value, pointer: &str, keywords: &[&str]) -> Vec<String> {
    let mut found = Vec::new();
    let Some(schema) = document.pointer(pointer) else { return found };
    for keyword in keywords {
        let Some(value) = schema.get(keyword) else { continue };
        let here = member(pointer, keyword);
        match value {
            Value::Object(map) if MAPS.contains(keyword) => {
                found.extend(map.keys().map(|name| member(&here, name)));
            }
            Value::Array(items) => found.extend((0..items.len()).map(|index| format!("{here}/{index}"))),
            _ => found.push(here),
        }
    }
    found
}

/// Where the `$ref` of the subschema at `pointer` leads, if it has one.
fn target(document: &Value, pointer: &str) -> Result<Option<String>, Flaw> {
    let reference = document.pointer(pointer).and_then(|schema| schema.get("$ref")?.as_str());
    reference.map(|reference| Ok(resolve(document, reference)?.0)).transpose()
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

/// Whether the subschema at `pointer` is in one with an id of its own, where `#` means that one.
fn has_own_base(document: &Value, pointer: &str) -> bool {
    let ids = ancestors(document, pointer).flat_map(|schema| [&schema["$id"], &schema["id"]]);
    ids.filter_map(Value::as_str).any(|id| !id.starts_with('#'))
}

/// The values on the way from the document, which is left out, to the one at `pointer`.
pub(super) fn ancestors<'a>(document: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> {
    let ends = pointer.match_indices('/').map(|(at, _)| at).skip(1).chain([pointer.len()]);
    ends.filter(|&end| end > 0).filter_map(|end| document.pointer(&pointer[..end]))
}

impl Shape {
    fn size(&mut self, document: &Value, pointer: &str, depth: usize) -> Result<usize, Flaw> {
        if let Some(&size) = self.sizes.get(pointer) {
            return Ok(size);
        }
        if depth > NESTING {
            return Err(Flaw::too_deep());
        }
        self.sizes.insert(pointer.to_owned(), 1);
        self.note_keywords(document, pointer)?;
        self.height(document, pointer, 0)?;
        let applied = [IN_PLACE, INWARD].into_iter().flat_map(|each| children(document, pointer, each));
        let mut size = 1;
        for child in applied.chain(target(document, pointer)?) {
            size += self.size(document, &child, depth + 1)?;
            if size > EXPANDED_SUBSCHEMAS {
                return Err(Flaw::new(format!(
                    "its references expand to more than {EXPANDED_SUBSCHEMAS} subschemas"
                )));
            }
        }
        self.sizes.insert(pointer.to_owned(), size);
        for definition in children(document, pointer, DEFINITIONS) {
            self.size(document, &definition, depth + 1)?;
        }
        Ok(size)
    }

    /// A loop of references that never moves into the payload has no height, and fails here too.
    fn height(&mut self, document: &Value, pointer: &str, depth: usize) -> Result<usize, Flaw> {
        let known = self.heights.get(pointer).copied();
        if depth + known.unwrap_or(0) > IN_PLACE_NESTING {
            return Err(Flaw::new(format!(
                "its references form a loop, or more than {IN_PLACE_NESTING} levels of them apply to one value"
            )));
        }
        if let Some(height) = known {
            return Ok(height);
        }
        let mut height = 0;
        for child in children(document, pointer, IN_PLACE).into_iter().chain(target(document, pointer)?) {
            height = height.max(1 + self.height(document, &child, depth + 1)?);
        }
        self.heights.insert(pointer.to_owned(), height);
        Ok(height)
    }

    fn note_keywords(&mut self, document: &Value, pointer: &str) -> Result<(), Flaw> {
        let Some(Value::Object(schema)) = document.pointer(pointer) else { return Ok(()) };
        let has = |keyword: &str| schema.contains_key(keyword);
        if has("$dynamicRef") || has("$recursiveRef") {
            return Err(Flaw::new("$dynamicRef and $recursiveRef are not supported; use $ref"));
        }
        if has("$ref") && has_own_base(document, pointer) {
            return Err(Flaw::new(
                "a $ref inside a subschema with its own $id is not supported; drop that $id",
            ));
        }
        let names = |keyword: &str| schema.get(keyword).and_then(Value::as_object).into_iter().flatten();
        if MAPS.iter().flat_map(|keyword| names(keyword)).any(|(name, _)| name.len() > NAME_BYTES) {
            return Err(Flaw::new(format!("a name in it has more than {NAME_BYTES} bytes")));
        }
        self.has_choices |= has("anyOf") || has("oneOf");
        self.has_format |= has("format");
        self.patterns += usize::from(has("pattern")) + names("patternProperties").count();
        if self.patterns > PATTERNS {
            return Err(Flaw::new(format!("it has more than {PATTERNS} patterns")));
        }
        Ok(())
    }
}
