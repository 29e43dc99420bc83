//! Whether one JSON Schema accepts all that was written with another.
//!
//! This is containment, with one assumption: a writer does not write a property that it neither declares
//! nor invites with `additionalProperties` or `patternProperties`. Without it, adding an optional property
//! would never be compatible. So the two documents are walked side by side, the writer is told to omit what
//! only the reader declares, and the same walk then names the field at fault.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::proof::{Places, Proof};
use super::shape::{children, follow, member, target};
use crate::schema::{COMPARISONS, Flaw};

/// The most fields that the library compares one by one in search of the one at fault.
const SUSPECTS: usize = 256;

/// A field that both documents have.
struct Field {
    /// The number of the enclosing field. The whole document is 0.
    parent: usize,
    name: String,
    places: Places,
}

/// What a subschema and those that it combines say about the parts of a value.
#[derive(Default)]
struct Parts {
    /// The subschemas among them that declare properties.
    declarers: Vec<String>,
    properties: BTreeMap<String, String>,
    required: BTreeSet<String>,
    items: Option<String>,
    others: Option<String>,
    invites_more: bool,
}

pub(super) fn reads(reader: &Value, writer: &Value) -> Result<(), Flaw> {
    if reader == writer {
        return Ok(());
    }
    let (fields, narrowed) = walk(reader, writer)?;
    let proof = Proof::new(reader, &narrowed)?;
    let Some(gap) = proof.first_gap()?.filter(|_| proof.covers(&fields[0].places) != Some(true)) else {
        return Ok(());
    };

    let mut at = fields.iter().position(|field| field.places == gap).unwrap_or(0);
    let mut suspects = 0..SUSPECTS;
    for (number, field) in fields.iter().enumerate().skip(1) {
        if field.parent == at && suspects.next().is_some() && proof.covers(&field.places) == Some(false) {
            at = number;
        }
    }
    let mut flaw = explain(reader, writer, &fields[at].places, &proof)?;
    while at > 0 {
        (flaw, at) = (flaw.within(&fields[at].name), fields[at].parent);
    }
    Err(flaw)
}

fn explain(reader: &Value, writer: &Value, places: &Places, proof: &Proof) -> Result<Flaw, Flaw> {
    let (read, written) = (parts(reader, &places.0)?, parts(writer, &places.1)?);
    if let Some(name) = read.required.difference(&written.required).next() {
        return Ok(Flaw::new("the reader requires it, and the writer may leave it out").within(name));
    }
    let closed = reader.pointer(&member(&places.0, "additionalProperties")) == Some(&Value::Bool(false));
    if let Some(name) = written.properties.keys().find(|name| closed && !read.properties.contains_key(*name))
    {
        return Ok(Flaw::new("the writer may write it, and the reader forbids it").within(name));
    }
    let lost = proof.lost(places);
    let needed =
        lost.iter().filter_map(|lost| lost["required"].as_array()).flatten().filter_map(Value::as_str);
    let is_new = |name: &&str| read.properties.contains_key(*name) && !written.properties.contains_key(*name);
    if let Some(name) = needed.into_iter().find(is_new) {
        return Ok(Flaw::new("the reader declares it, and the writer may give it another value").within(name));
    }
    let lost = lost.map(|lost| format!(": {lost}")).unwrap_or_default();
    Ok(Flaw::new(match proof.covers(places) {
        Some(false) => format!("the writer allows values that the reader rejects{lost}"),
        _ => "the reader cannot be shown to accept all that the writer allows".to_owned(),
    }))
}

/// The fields that both have, outermost first, and the writer without what only the reader declares.
fn walk(reader: &Value, writer: &Value) -> Result<(Vec<Field>, Value), Flaw> {
    let field = |parent, name: &str, read: &str, written: &str| -> Result<Field, Flaw> {
        Ok(Field { parent, name: name.into(), places: (follow(reader, read)?, follow(writer, written)?) })
    };
    let mut fields = vec![field(0, "", "", "")?];
    let mut seen = BTreeSet::from([fields[0].places.clone()]);
    // A definition may be used alone in one place, and beside the property's declaration in another.
    let (mut omitted, mut declared) = (BTreeSet::new(), BTreeSet::new());
    let (mut at, mut steps) = (0, 0);
    while let Some(Field { places, .. }) = fields.get(at) {
        let (read, written) = (parts(reader, &places.0)?, parts(writer, &places.1)?);
        steps += 1 + read.properties.len() + written.properties.len() * written.declarers.len();
        if steps > COMPARISONS {
            return Err(Flaw::too_much_to_compare());
        }
        let owner = if let [only] = &written.declarers[..] { only } else { &places.1 };
        let mut inner = Vec::new();
        for (name, pointer) in &read.properties {
            match written.properties.get(name).or(written.others.as_ref()) {
                Some(other) => inner.push(field(at, name, pointer, other)?),
                None if written.invites_more || written.required.contains(name) => {}
                None => drop(omitted.insert((owner.clone(), name.clone()))),
            }
        }
        for declarer in &written.declarers {
            let names = written.properties.keys().chain(&written.required);
            declared.extend(names.map(|name| (declarer.clone(), name.clone())));
        }
        for (name, read, written) in [("[]", read.items, written.items), ("*", read.others, written.others)] {
            inner.extend(
                read.zip(written).map(|(read, written)| field(at, name, &read, &written)).transpose()?,
            );
        }
        fields.extend(inner.into_iter().filter(|field| seen.insert(field.places.clone())));
        at += 1;
    }

    let mut narrowed = writer.clone();
    for (pointer, name) in omitted.difference(&declared) {
        if let Some(Value::Object(schema)) = narrowed.pointer_mut(pointer)
            && let Value::Object(properties) = schema.entry("properties").or_insert_with(|| json!({}))
        {
            properties.insert(name.clone(), json!({"not": {}}));
        }
    }
    Ok((fields, narrowed))
}

fn parts(document: &Value, pointer: &str) -> Result<Parts, Flaw> {
    let (mut parts, mut pending, mut seen) = (Parts::default(), vec![pointer.to_owned()], BTreeSet::new());
    while let Some(pointer) = pending.pop() {
        let Some(schema) = document.pointer(&pointer).filter(|_| seen.insert(pointer.clone())) else {
            continue;
        };
        if let Some(properties) = schema["properties"].as_object() {
            let here = member(&pointer, "properties");
            for name in properties.keys() {
                parts.properties.entry(name.clone()).or_insert_with(|| member(&here, name));
            }
            parts.declarers.push(pointer.clone());
        }
        let required = schema["required"].as_array().into_iter().flatten();
        parts.required.extend(required.filter_map(Value::as_str).map(str::to_owned));
        let has_rule = |keyword: &str| schema[keyword].as_object().is_some_and(|rule| !rule.is_empty());
        for (keyword, part) in [("items", &mut parts.items), ("additionalProperties", &mut parts.others)] {
            if has_rule(keyword) {
                part.get_or_insert_with(|| member(&pointer, keyword));
            }
        }
        // An object that is written out whole has the properties that it has, declared or not.
        parts.invites_more |= has_rule("patternProperties")
            || has_rule("unevaluatedProperties")
            || schema["const"].is_object()
            || schema["enum"].as_array().is_some_and(|values| values.iter().any(Value::is_object));
        pending.extend(children(document, &pointer, &["allOf", "anyOf", "oneOf", "then", "else"]));
        pending.extend(target(document, &pointer)?);
    }
    Ok(parts)
}
