//! Proves that one JSON Schema accepts all that another does.
//!
//! The library can prove it of any two, but gives up on large ones. So the proof goes a level at a time:
//! subschemas that both have in the same place are taken out, and proved in their turn.

use std::collections::BTreeSet;

use jsonschema::canonical::{self, CanonicalSchema, CanonicalizeOptions, Containment, PreparedDocument};
use serde_json::{Map, Value, json};

use super::patterns;
use super::shape::{follow, member};
use crate::schema::{COMPARISONS, Flaw};

/// A subschema of the reader, and one of the writer.
pub(super) type Places = (String, String);

pub(super) struct Proof<'a> {
    reader: &'a Value,
    writer: &'a Value,
    prepared: (PreparedDocument<'a>, PreparedDocument<'a>),
}

fn options() -> CanonicalizeOptions<'static> {
    canonical::options().offline().with_pattern_options(patterns())
}

impl<'a> Proof<'a> {
    pub fn new(reader: &'a Value, writer: &'a Value) -> Result<Self, Flaw> {
        let prepare = |document| {
            options().prepare(document).map_err(|why| Flaw::new(format!("the two cannot be compared: {why}")))
        };
        Ok(Self { reader, writer, prepared: (prepare(reader)?, prepare(writer)?) })
    }

    /// Subschemas at which the proof by levels fails, if it does.
    pub fn first_gap(&self) -> Result<Option<Places>, Flaw> {
        let (mut pending, mut seen) = (vec![Places::default()], BTreeSet::new());
        while let Some((read, written)) = pending.pop() {
            let places = (follow(self.reader, &read)?, follow(self.writer, &written)?);
            if !seen.insert(places.clone()) {
                continue;
            }
            if seen.len() > COMPARISONS {
                return Err(Flaw::too_much_to_compare());
            }
            match self.one_level(&places) {
                Some(inner) => pending.extend(inner),
                None if self.covers(&places) == Some(true) => {}
                None => return Ok(Some(places)),
            }
        }
        Ok(None)
    }

    /// The library's verdict, if it reaches one.
    pub fn covers(&self, places: &Places) -> Option<bool> {
        let (reader, writer) = self.forms(places)?;
        match reader.covers(&writer).ok()? {
            Containment::Yes => Some(true),
            Containment::No => Some(false),
            Containment::Unknown(_) => None,
        }
    }

    /// A schema for the values that the writer allows and the reader rejects.
    pub fn lost(&self, places: &Places) -> Option<Value> {
        let (reader, writer) = self.forms(places)?;
        let mut lost = writer.subtract(&reader).ok()?.to_json_schema();
        lost.as_object_mut()?.remove("$schema");
        Some(lost)
    }

    fn forms(&self, (read, written): &Places) -> Option<(CanonicalSchema, CanonicalSchema)> {
        self.prepared.0.canonicalize_at(read).ok().zip(self.prepared.1.canonicalize_at(written).ok())
    }

    /// Proves the outermost level, and returns what is then left to prove.
    fn one_level(&self, (read, written): &Places) -> Option<Vec<Places>> {
        let (mut reader, mut writer) = (alone(self.reader, read)?, alone(self.writer, written)?);
        let steps = shared_steps(&reader, &writer);
        for step in &steps {
            (*reader.pointer_mut(step)?, *writer.pointer_mut(step)?) = (json!({}), json!({}));
        }
        if [&reader, &writer].iter().any(|schema| schema.to_string().contains("\"$ref\"")) {
            return None;
        }
        let form = |schema| options().canonicalize(schema).ok();
        let holds = reader == writer || form(&reader)?.covers(&form(&writer)?).ok()? == Containment::Yes;
        holds
            .then(|| steps.iter().map(|step| (format!("{read}{step}"), format!("{written}{step}"))).collect())
    }
}

/// The subschema at `pointer` as a document of the same draft, without definitions.
fn alone(document: &Value, pointer: &str) -> Option<Value> {
    let keywords = document.pointer(pointer)?.as_object()?.iter();
    let kept = keywords.filter(|(keyword, _)| !["$defs", "definitions"].contains(&keyword.as_str()));
    let mut schema: Map<_, _> = kept.map(|(keyword, value)| (keyword.clone(), value.clone())).collect();
    schema.extend(document.get("$schema").map(|draft| ("$schema".to_owned(), draft.clone())));
    Some(schema.into())
}

/// Pointers to the subschemas that govern the same values in both, and whose widening widens the whole.
fn shared_steps(reader: &Value, writer: &Value) -> Vec<String> {
    let neither_has = |keyword| reader.get(keyword).is_none() && writer.get(keyword).is_none();
    let both_have = |keyword| reader[keyword].is_object() && writer[keyword].is_object();
    let names = |schema: &Value| -> BTreeSet<String> {
        schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect()
    };
    let (ours, theirs) = (names(reader), names(writer));
    let mut steps: Vec<_> = ours.intersection(&theirs).map(|name| member("/properties", name)).collect();
    if both_have("items") && neither_has("prefixItems") {
        steps.push("/items".to_owned());
    }
    if both_have("additionalProperties") && neither_has("patternProperties") && ours == theirs {
        steps.push("/additionalProperties".to_owned());
    }
    for keyword in ["anyOf", "allOf"] {
        let branches = |schema: &Value| schema[keyword].as_array().map_or(0, Vec::len);
        if neither_has("unevaluatedProperties")
            && neither_has("unevaluatedItems")
            && branches(reader) == branches(writer)
        {
            steps.extend((0..branches(reader)).map(|index| format!("/{keyword}/{index}")));
        }
    }
    steps
}
