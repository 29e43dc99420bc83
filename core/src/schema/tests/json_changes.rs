//! Random changes to random JSON Schemas: if one is called compatible, what fits the writer fits the reader.

use fastrand::Rng;
use jsonschema::Draft;
use serde_json::{Value, json};

use super::json_keywords::DRAFTS;
use super::*;

const NAMES: [&str; 3] = ["a", "b", "c"];
const PATTERNS: [&str; 3] = ["^a", "^b", "[bc]"];
const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];

struct Generator {
    rng: Rng,
    /// An index in [`DRAFTS`].
    draft: usize,
}

impl Generator {
    fn value(&mut self, depth: usize) -> Value {
        match self.rng.usize(..if depth == 0 { 3 } else { 8 }) {
            0 => pick(
                &mut self.rng,
                &[
                    json!(null),
                    json!(true),
                    json!(false),
                    json!(0.5),
                    json!(2.25),
                    json!(1.0),
                    json!(u64::MAX),
                ],
            ),
            1 => self.rng.i32(-1..5).into(),
            2 => pick(&mut self.rng, &["", "a", "b", "ab", "abc", "a@b.c"]).into(),
            3 | 4 => (0..self.rng.usize(..4)).map(|_| self.value(depth - 1)).collect(),
            _ => self
                .some(&["a", "b", "c", "d"])
                .into_iter()
                .map(|name| (name, self.value(depth - 1)))
                .collect(),
        }
    }

    /// At least one of `options`.
    fn some(&mut self, options: &[&'static str]) -> Vec<&'static str> {
        let sure = pick(&mut self.rng, options);
        options.iter().copied().filter(|&each| each == sure || self.rng.usize(..3) == 0).collect()
    }

    fn schema(&mut self, depth: usize) -> Value {
        (0..self.rng.usize(1..=1 + depth)).map(|_| self.keyword(depth)).collect()
    }

    /// A subschema for a part of the value, where recursion is allowed.
    fn part(&mut self, depth: usize) -> Value {
        match self.rng.usize(..10) {
            0 => json!({"$ref": pick(&mut self.rng, &["#", "#/definitions/d"])}),
            1 if self.draft > 0 => self.rng.bool().into(),
            _ => self.schema(depth),
        }
    }

    fn parts(&mut self, names: &[&'static str], depth: usize) -> Value {
        self.some(names).into_iter().map(|name| (name, self.part(depth))).collect()
    }

    fn keyword(&mut self, depth: usize) -> (&'static str, Value) {
        let (size, inner) = (json!(self.rng.usize(..4)), depth.saturating_sub(1));
        let name = pick(&mut self.rng, &NAMES);
        let choice = if depth == 0 { self.rng.usize(..13) } else { self.rng.usize(..40) };
        // Now and then a keyword is from a later draft than the schema's, where it should do nothing.
        let is_misplaced = ![6, 22].contains(&choice) && self.rng.usize(..6) == 0;
        match (choice, if is_misplaced { DRAFTS.len() - 1 } else { self.draft }) {
            (0..=2, _) => ("type", self.some(&TYPES).into()),
            (3, _) => ("enum", json!([self.value(1), "z"])),
            (4, 1..) => ("const", self.value(1)),
            (5, _) => (pick(&mut self.rng, &["minimum", "maximum"]), size),
            (6, 1..) => (pick(&mut self.rng, &["exclusiveMinimum", "exclusiveMaximum"]), size),
            (7, _) => ("multipleOf", pick(&mut self.rng, &[json!(0.5), json!(2), json!(4)])),
            (8, _) => (pick(&mut self.rng, &["minLength", "maxLength", "minItems", "maxItems"]), size),
            (9, _) => (pick(&mut self.rng, &["minProperties", "maxProperties"]), size),
            (10, _) => ("pattern", pick(&mut self.rng, &PATTERNS).into()),
            (11, _) => pick(&mut self.rng, &[("format", json!("email")), ("uniqueItems", json!(true))]),
            (..=13, _) => ("required", self.some(&NAMES).into()),
            (14, _) => ("patternProperties", self.parts(&PATTERNS, inner)),
            (15, _) => ("additionalProperties", self.part(inner)),
            (16, _) => ("additionalProperties", false.into()),
            (17, 1..) => ("propertyNames", self.schema(0)),
            (18, ..=2) => ("dependencies", json!({name: self.some(&NAMES)})),
            (18, _) => ("dependentRequired", json!({name: self.some(&NAMES)})),
            (19, ..=2) => ("dependencies", json!({name: self.schema(inner)})),
            (19, _) => ("dependentSchemas", json!({name: self.schema(inner)})),
            (20 | 21, _) => ("items", self.part(inner)),
            (22, ..=3) if self.rng.usize(..4) > 0 => ("items", json!([self.part(inner), self.part(inner)])),
            (22, _) => ("prefixItems", json!([self.part(inner), self.part(inner)])),
            (23, ..=3) => ("additionalItems", self.part(inner)),
            (24, 1..) => ("contains", self.part(inner)),
            (25, 3..) => (pick(&mut self.rng, &["minContains", "maxContains"]), size),
            (26, 3..) => ("unevaluatedItems", self.part(inner)),
            (27, 3..) => ("unevaluatedProperties", self.part(inner)),
            (28, 3..) => ("unevaluatedProperties", false.into()),
            (29..=32, _) => {
                let keyword = pick(&mut self.rng, &["allOf", "anyOf", "oneOf"]);
                (keyword, (0..self.rng.usize(1..4)).map(|_| self.schema(inner)).collect())
            }
            (33, _) => ("not", self.schema(inner)),
            (34, 2..) => {
                let condition =
                    json!({"if": self.schema(inner), "then": self.schema(inner), "else": self.schema(0)});
                ("allOf", json!([condition]))
            }
            _ => ("properties", self.parts(&NAMES, inner)),
        }
    }

    /// Sets or removes a keyword, in `schema` or in a subschema of it.
    fn change(&mut self, schema: &mut Value, depth: usize) {
        let mut inner = Vec::new();
        for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
            match (keyword.as_str(), value) {
                ("enum" | "const", _) => {}
                (
                    "properties" | "patternProperties" | "dependencies" | "dependentSchemas"
                    | "dependentRequired" | "definitions",
                    map,
                ) => {
                    inner.extend(map.as_object_mut().unwrap().values_mut());
                }
                (_, Value::Array(list)) => inner.extend(list),
                (_, other) => inner.push(other),
            }
        }
        inner.retain(|each| each.is_object() && each.get("$ref").is_none());
        if !inner.is_empty() && self.rng.usize(..3) > 0 {
            let chosen = inner.swap_remove(self.rng.usize(..inner.len()));
            return self.change(chosen, depth.saturating_sub(1));
        }
        let keywords = schema.as_object_mut().unwrap();
        let removable = keywords.keys().filter(|key| !["$schema", "definitions"].contains(&key.as_str()));
        if let Some(key) = self.rng.choice(removable.cloned().collect::<Vec<_>>()).filter(|_| self.rng.bool())
        {
            keywords.remove(&key);
        } else {
            let (keyword, value) = self.keyword(depth.max(1));
            keywords.insert(keyword.into(), value);
        }
    }
}

/// `schema` without the keywords that `draft` ignores, which declare nothing.
fn in_effect(schema: &Value, draft: Draft) -> Value {
    let counts = |key: &str| draft.is_known_keyword(key) || !Draft::Draft202012.is_known_keyword(key);
    match schema {
        Value::Array(items) => items.iter().map(|item| in_effect(item, draft)).collect(),
        Value::Object(members) => members
            .iter()
            .filter(|(key, _)| counts(key))
            .map(|(key, value)| (key, in_effect(value, draft)))
            .collect(),
        other => other.clone(),
    }
}

/// Whether `payload` uses a name that the writer's `schemas` neither mention nor invite, in an object whose
/// properties they list. The registry assumes that no writer does.
fn is_undeclared<'a>(root: &'a Value, mut schemas: Vec<&'a Value>, payload: &Value) -> bool {
    let each = |value: &'a Value| value.as_array().map_or(vec![value], |list| list.iter().collect());
    let values = |map: &'a Value| map.as_object().into_iter().flat_map(|map| map.values());
    let mut at = 0;
    while let Some(&schema) = schemas.get(at) {
        let inner =
            ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"].map(|keyword| each(&schema[keyword]));
        let dependent = values(&schema["dependencies"]).chain(values(&schema["dependentSchemas"]));
        schemas.extend(inner.into_iter().flatten().chain(dependent).filter(|inner| inner.is_object()));
        schemas.extend(schema["$ref"].as_str().and_then(|reference| root.pointer(&reference[1..])));
        at += 1;
    }
    if let Value::Array(items) = payload {
        let keywords = ["items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"];
        let inner: Vec<_> = schemas
            .iter()
            .flat_map(|schema| keywords.map(|keyword| each(&schema[keyword])))
            .flatten()
            .collect();
        return items.iter().any(|item| is_undeclared(root, inner.clone(), item));
    }
    payload.as_object().into_iter().flatten().any(|(name, value)| {
        let (mut inner, mut is_mentioned) = (Vec::new(), false);
        for schema in &schemas {
            let matching = PATTERNS
                .iter()
                .filter(|pattern| pattern.contains(name))
                .map(|pattern| &schema["patternProperties"][pattern]);
            let own: Vec<_> =
                matching.chain([&schema["properties"][name]]).filter(|each| !each.is_null()).collect();
            let others = [&schema["additionalProperties"], &schema["unevaluatedProperties"]];
            let lists = ["required", "dependentRequired"].map(|keyword| schema[keyword].to_string());
            is_mentioned |= !own.is_empty()
                || lists.iter().any(|list| list.contains(name))
                || others.iter().any(|other| other.is_object() || **other == true)
                || ["dependencies", "dependentSchemas"]
                    .iter()
                    .any(|keyword| schema[keyword].get(name).is_some());
            inner.extend(if own.is_empty() { others.into() } else { own });
        }
        !is_mentioned && schemas.iter().any(|schema| schema.get("properties").is_some())
            || is_undeclared(root, inner, value)
    })
}

#[test]
fn what_fits_the_writer_fits_a_compatible_reader() {
    let mut tally = Tally::default();
    let mut generator = Generator { rng: Rng::with_seed(0), draft: 0 };
    let payloads: Vec<_> =
        (0..250).map(|number| generator.value(number % 4)).map(|value| (value.to_string(), value)).collect();
    for seed in 0..600 {
        let mut generator = Generator { rng: Rng::with_seed(seed), draft: seed as usize % DRAFTS.len() };
        let mut old = generator.schema(2);
        old["definitions"] = json!({"d": generator.schema(1)});
        old["$schema"] = DRAFTS[generator.draft].into();
        let mut new = old.clone();
        while new == old || generator.rng.usize(..4) == 0 {
            generator.change(&mut new, 2);
        }
        let [old, new] = [old, new].map(|document| {
            let compiled = schema(SchemaType::JsonSchema, &document.to_string());
            let fits: Vec<_> =
                payloads.iter().map(|(text, _)| compiled.validate(text.as_bytes()).is_ok()).collect();
            (document, compiled, fits)
        });
        for ((reader, ours, is_read), (writer, theirs, is_written)) in [(&new, &old), (&old, &new)] {
            let written = || (0..payloads.len()).filter(|&number| is_written[number]);
            let declared = in_effect(writer, Draft::default().detect(writer));
            let misread = written().find(|&number| {
                !is_read[number] && !is_undeclared(&declared, vec![&declared], &payloads[number].1)
            });
            let misread = misread.map(|number| payloads[number].0.clone());
            tally.add(&format!("{reader} reading {writer}"), &ours.reads(theirs), written().count(), misread);
        }
    }
    tally.assert_varied();
}

/// A writer of one value makes no use of the assumption about undeclared names, so here no payload is excused.
#[test]
fn the_comparison_takes_each_keyword_as_the_validator_does() {
    let (mut asked, mut agreed) = (0, 0);
    for seed in 0..150 {
        let mut generator = Generator { rng: Rng::with_seed(seed), draft: seed as usize % DRAFTS.len() };
        let (inner, definitions) = (generator.schema(2), json!({"d": generator.schema(1)}));
        let values: Vec<_> = (0..6).map(|number| generator.value(1 + number % 2)).collect();
        let writers =
            values.iter().map(|value| schema(SchemaType::JsonSchema, &json!({"const": value}).to_string()));
        let writers: Vec<_> = writers.collect();
        for mut document in [json!({"not": inner}), inner] {
            document["definitions"] = definitions.clone();
            document["$schema"] = DRAFTS[generator.draft].into();
            let reader = schema(SchemaType::JsonSchema, &document.to_string());
            for (value, writer) in values.iter().zip(&writers) {
                let fits = reader.validate(value.to_string().as_bytes()).is_ok();
                let is_compatible = reader.reads(writer).is_ok();
                assert!(fits || !is_compatible, "{document} is said to take {value}");
                asked += usize::from(fits);
                agreed += usize::from(is_compatible);
            }
        }
    }
    assert!(asked > 500 && agreed * 100 > asked * 95, "{agreed} of {asked}");
}
