//! The validator gives the verdicts that the library gives.

use fastrand::Rng;
use serde_json::{Value, json};

use super::json_keywords::DRAFTS;
use super::*;

fn value(rng: &mut Rng, depth: usize) -> Value {
    match rng.u8(..if depth == 0 { 2 } else { 6 }) {
        0 => pick(
            rng,
            &[
                json!(0),
                json!(-0.0),
                json!(1),
                json!(1.0),
                json!(1.5),
                json!(u64::MAX),
                json!(1.8446744073709552e19),
            ],
        ),
        1 => pick(
            rng,
            &[
                json!(null),
                json!(true),
                json!(""),
                json!("a"),
                json!("éb"),
                json!("2020-01-31"),
                json!("e30="),
            ],
        ),
        2 | 3 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (pick(rng, &["a", "b", "ab"]), value(rng, depth - 1))).collect(),
    }
}

fn subschema(rng: &mut Rng, depth: usize) -> Value {
    let keyword = |rng: &mut Rng| {
        let (keywords, value): (&[_], _) = match rng.u8(..if depth == 0 { 9 } else { 20 }) {
            0 => (
                &["type"],
                pick(
                    rng,
                    &[
                        json!("integer"),
                        json!("object"),
                        json!(["array", "string"]),
                        json!(["number", "null"]),
                    ],
                ),
            ),
            1 => (
                &["const", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
                value(rng, 0),
            ),
            2 => (&["enum"], json!([value(rng, 1), "b"])),
            3 => (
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
                json!(rng.u8(..3)),
            ),
            4 => (&["required"], json!([pick(rng, &["a", "b"])])),
            5 => (&["pattern"], json!(pick(rng, &["^a", "b$", r"^\p{L}{1,2}$", r"\d{2,5}", "^.$"]))),
            6 => pick(
                rng,
                &[
                    (&["format"][..], json!("date")),
                    (&["contentEncoding"], json!("base64")),
                    (&["contentMediaType"], json!("application/json")),
                ],
            ),
            7 => pick(
                rng,
                &[
                    (&["uniqueItems"][..], json!(true)),
                    (&["dependencies", "dependentRequired"], json!({"a": ["b"]})),
                ],
            ),
            8 => (&["$ref"], json!(pick(rng, &["#", "#/definitions/d"]))),
            9..12 => (
                &["allOf", "anyOf", "oneOf", "prefixItems", "items"],
                (0..rng.u8(1..3)).map(|_| subschema(rng, depth - 1)).collect(),
            ),
            12..15 => (
                &["properties", "patternProperties", "dependencies", "dependentSchemas"],
                json!({pick(rng, &["a", "b"]): subschema(rng, depth - 1)}),
            ),
            15..17 => (
                &["unevaluatedProperties", "unevaluatedItems"],
                pick(rng, &[json!(false), json!({"type": "number"})]),
            ),
            _ => (
                &[
                    "not",
                    "if",
                    "if",
                    "then",
                    "else",
                    "items",
                    "additionalItems",
                    "contains",
                    "additionalProperties",
                    "propertyNames",
                ],
                subschema(rng, depth - 1),
            ),
        };
        (pick(rng, keywords), value)
    };
    if rng.u8(..20) == 0 {
        rng.bool().into()
    } else {
        (0..rng.usize(1..=1 + depth)).map(|_| keyword(rng)).collect()
    }
}

#[test]
fn schemas_of_every_draft_take_the_payloads_that_the_library_takes() {
    let (mut rng, mut verdicts) = (Rng::with_seed(1), [0, 0]);
    for _ in 0..4000 {
        let mut document = subschema(&mut rng, 3);
        if document.is_object() {
            (document["$schema"], document["definitions"]) =
                (pick(&mut rng, &DRAFTS).into(), json!({"d": subschema(&mut rng, 1)}));
        }
        let ours = Schema::parse(SchemaType::JsonSchema, &document.to_string(), &Reading::default());
        if ours.as_ref().is_err_and(|flaw| flaw.to_string().contains("loop")) {
            continue;
        }
        let theirs = jsonschema::options().offline().should_validate_formats(true).build(&document);
        assert_eq!(
            ours.is_ok(),
            theirs.is_ok(),
            "{document}: {:?} {:?}",
            ours.as_ref().err(),
            theirs.as_ref().err()
        );
        let (Ok(ours), Ok(theirs)) = (ours, theirs) else { continue };
        for _ in 0..30 {
            let payload = value(&mut rng, 2);
            let (verdict, fits) = (ours.validate(payload.to_string().as_bytes()), theirs.is_valid(&payload));
            assert_eq!(verdict.is_ok(), fits, "{payload} under {document}: {verdict:?}");
            verdicts[usize::from(fits)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 10_000), "{verdicts:?}");
}
