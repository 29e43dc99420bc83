//! Whether a schema is what its draft's meta-schema allows.
//!
//! The library explains a fault with a copy of the schema for each level above it. So it sees one subschema at
//! a time, with those inside it emptied.

use jsonschema::Draft;
use serde_json::{Map, Value, json};

use super::shape::{self, MAPS};
use crate::schema::Flaw;

/// The most values in a subschema whose fault the library is asked to explain. It may list one for each.
const EXPLAINED_VALUES: usize = 2000;

/// What a schema's `$schema` makes of its keywords.
pub(super) struct Dialect {
    pub draft: Draft,
    /// Whether the vocabularies for validation, for applying subschemas and for `unevaluated…` are in force.
    vocabularies: [bool; 3],
}

impl Dialect {
    /// `$schema` may name the meta-schema of a single vocabulary. The library is tried on a keyword of each.
    fn of(document: &Value) -> Result<Self, Flaw> {
        let draft = Draft::default().detect(document);
        let mut vocabularies = [true; 3];
        if draft == Draft::Unknown {
            let probes =
                [("maxItems", json!(0)), ("items", json!(false)), ("unevaluatedItems", json!(false))];
            for (is_in_force, (keyword, value)) in vocabularies.iter_mut().zip(probes) {
                let probe = jsonschema::options()
                    .offline()
                    .build(&json!({"$schema": document["$schema"], keyword: value}));
                let probe =
                    probe.map_err(|_| Flaw::new("it names no draft from 4 to 2020-12").within("$schema"))?;
                *is_in_force = !probe.is_valid(&json!([0]));
            }
        }
        Ok(Self { draft: draft_of(document, Draft::default()), vocabularies })
    }

    pub fn has(&self, keyword: &str) -> bool {
        let [validates, applies, has_unevaluated] = self.vocabularies;
        match keyword {
            _ if validates && applies && has_unevaluated => true,
            "$ref" | "format" => true,
            "unevaluatedItems" | "unevaluatedProperties" => has_unevaluated,
            _ if shape::holds_subschemas(keyword) => applies,
            _ => validates,
        }
    }
}

pub(super) fn check(document: &Value) -> Result<Dialect, Flaw> {
    let dialect = Dialect::of(document)?;
    subschema(document, dialect.draft).map(|()| dialect)
}

/// The draft of `schema`, which lies in one of the draft `outer`.
pub(super) fn draft_of(schema: &Value, outer: Draft) -> Draft {
    Some(outer.detect(schema)).filter(|&draft| draft != Draft::Unknown).unwrap_or(outer)
}

fn subschema(schema: &Value, outer: Draft) -> Result<(), Flaw> {
    let draft = draft_of(schema, outer);
    let Value::Object(members) = schema else { return allowed(&emptied(schema, 0), draft) };
    let holds_subschemas = |keyword: &str| {
        let is_dropped = keyword == "additionalItems" && draft == Draft::Draft202012;
        draft.is_known_keyword(keyword) && !is_dropped && shape::holds_subschemas(keyword)
    };
    let shallow = members.iter().map(|(keyword, value)| {
        let value = match value {
            Value::Object(_) if holds_subschemas(keyword) && !MAPS.contains(&&**keyword) => json!({}),
            // Draft 4 wants these to differ, which the library can take quadratic time to see.
            Value::Array(items) if keyword == "enum" => {
                items.iter().take(1).map(|item| emptied(item, 0)).collect()
            }
            _ => emptied(value, 1),
        };
        (keyword.clone(), value)
    });
    if !members.is_empty() {
        allowed(&shallow.collect::<Map<_, _>>().into(), draft)?;
    }
    for keyword in members.keys().filter(|keyword| holds_subschemas(keyword)) {
        for (name, inner) in shape::under(schema, keyword).into_iter().filter(|(_, inner)| inner.is_object())
        {
            subschema(inner, draft).map_err(|flaw| flaw.within(&name).within(keyword))?;
        }
    }
    Ok(())
}

/// A copy with only `levels` of parts. The lists of names under `dependencies` and the like are kept too.
fn emptied(value: &Value, levels: usize) -> Value {
    match value {
        Value::Array(_) if levels == 0 => json!([]),
        Value::Object(_) if levels == 0 => json!({}),
        Value::Array(items) => items.iter().map(|item| emptied(item, 0)).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(name, inner)| (name.clone(), emptied(inner, usize::from(inner.is_array()))))
            .collect(),
        scalar => scalar.clone(),
    }
}

fn count(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(members) => members.values().map(count).sum(),
        _ => 0,
    }
}

fn allowed(schema: &Value, draft: Draft) -> Result<(), Flaw> {
    let meta = match draft {
        Draft::Draft4 => jsonschema::draft4::meta::validator(),
        Draft::Draft6 => jsonschema::draft6::meta::validator(),
        Draft::Draft7 => jsonschema::draft7::meta::validator(),
        Draft::Draft201909 => jsonschema::draft201909::meta::validator(),
        _ => jsonschema::draft202012::meta::validator(),
    };
    if meta.is_valid(schema) {
        return Ok(());
    }
    if count(schema) > EXPLAINED_VALUES {
        return Err(Flaw::new("one of its keywords has a value that its draft does not allow"));
    }
    meta.validate(schema).map_err(|error| {
        let steps = error.instance_path().as_str().rsplit('/');
        steps.fold(Flaw::new(&error), |flaw, step| flaw.within(&step.replace("~1", "/").replace("~0", "~")))
    })
}
