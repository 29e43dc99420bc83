//! JSON Schemas of every draft, over so few names and values that payloads often meet their keywords.

use serde_json::{Value, json};

use super::Dice;

const NAMES: [&str; 3] = ["a", "b", "ab"];

const DRAFTS: [&str; 5] = [
    "https://json-schema.org/draft/2020-12/schema",
    "https://json-schema.org/draft/2019-09/schema",
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-06/schema#",
    "http://json-schema.org/draft-04/schema#",
];

pub fn schema(dice: &mut Dice) -> Value {
    let draft = dice.pick(&DRAFTS);
    let mut root = keywords(dice, 4);
    (root["$schema"], root["definitions"]) = (draft.into(), json!({"d": keywords(dice, 2)}));
    root
}

fn number(dice: &mut Dice) -> Value {
    dice.pick(&[
        json!(1),
        json!(0),
        json!(-0.0),
        json!(1.0),
        json!(0.1),
        json!(1.5),
        json!(3),
        json!(-2),
        json!(u64::MAX),
        json!(1e308),
    ])
}

pub fn value(dice: &mut Dice, depth: usize) -> Value {
    match dice.below(if depth == 0 { 3 } else { 5 }) {
        0 => number(dice),
        1 => dice.pick(&[json!(null), json!(true), json!(false)]),
        2 => dice.pick(&["", "a", "b", "ab", "éb", "2020-01-31", "e30=", "a@b.c", "1"]).into(),
        3 => (0..dice.below(4)).map(|_| value(dice, depth - 1)).collect(),
        _ => (0..dice.below(4)).map(|_| (dice.pick(&NAMES), value(dice, depth - 1))).collect(),
    }
}

fn pattern(dice: &mut Dice) -> String {
    let pieces = ["a", "b", "^", "$", ".", r"\d", r"\p{L}", "[^a]", "(a|b)", "|", "*", "?", "{1,2}"];
    (0..dice.below(5)).map(|_| dice.pick(&pieces)).collect()
}

fn subschema(dice: &mut Dice, depth: usize) -> Value {
    match dice.below(16) {
        14 => true.into(),
        15 => false.into(),
        _ => keywords(dice, depth - 1),
    }
}

fn keywords(dice: &mut Dice, depth: usize) -> Value {
    (0..dice.below(4)).map(|_| keyword(dice, depth)).collect()
}

fn keyword(dice: &mut Dice, depth: usize) -> (&'static str, Value) {
    let types = ["integer", "number", "string", "object", "array", "null", "boolean"];
    let (names, value): (&[_], _) = match dice.below(if depth == 0 { 13 } else { 20 }) {
        0 => (&["type"], json!(types.iter().skip(dice.below(7)).take(1 + dice.below(3)).collect::<Vec<_>>())),
        1 => (&["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"], number(dice)),
        2 => (&["const"], value(dice, 2)),
        3 => (&["enum"], json!([value(dice, 1), "other"])),
        4 => (
            &[
                "minLength",
                "maxLength",
                "minItems",
                "maxItems",
                "minProperties",
                "maxProperties",
                "minContains",
                "maxContains",
            ],
            dice.below(4).into(),
        ),
        5 => (&["required"], json!([dice.pick(&NAMES)])),
        6 => (&["pattern"], pattern(dice).into()),
        7 => (&["format"], dice.pick(&["date", "email", "regex", "hostname", "unknown"]).into()),
        8 => (&["uniqueItems", "exclusiveMinimum", "exclusiveMaximum"], true.into()),
        9 => (&["dependencies", "dependentRequired"], json!({dice.pick(&NAMES): [dice.pick(&NAMES)]})),
        10 => (&["$ref"], dice.pick(&["#", "#/definitions/d"]).into()),
        11 => (&["contentEncoding"], "base64".into()),
        12 => (&["contentMediaType"], "application/json".into()),
        13 | 14 => (
            &["allOf", "anyOf", "oneOf", "prefixItems", "items"],
            (0..=dice.below(3)).map(|_| subschema(dice, depth)).collect(),
        ),
        // With every name listed, a payload has none that a comparison takes to be unwritten.
        15 => (&["properties"], NAMES.into_iter().map(|name| (name, subschema(dice, depth))).collect()),
        16 => (&["patternProperties"], json!({pattern(dice): subschema(dice, depth)})),
        17 => (&["dependencies", "dependentSchemas"], json!({dice.pick(&NAMES): subschema(dice, depth)})),
        18 => (
            &["not", "if", "then", "else", "unevaluatedProperties", "unevaluatedItems"],
            subschema(dice, depth),
        ),
        _ => (
            &["items", "additionalItems", "contains", "additionalProperties", "propertyNames"],
            subschema(dice, depth),
        ),
    };
    (dice.pick(names), value)
}
