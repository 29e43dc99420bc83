//! Schemas and payloads that are small to write and costly to work on.

use serde_json::{Value, json};

use super::*;

const JSON: SchemaType = SchemaType::JsonSchema;

/// Validates with no more than what the payload itself brings.
fn frugally(schema: &Schema, payload: &[u8]) -> Result<(), Flaw> {
    let allowance = Allowance::default();
    allowance.meter.exhaust();
    schema.validate_within(payload, &allowance)
}

#[track_caller]
fn assert_given_up(result: Result<(), Flaw>) {
    let flaw = result.unwrap_err().to_string();
    assert!(flaw.contains("limit of 10000000 steps"), "{flaw}");
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

#[test]
fn branches_that_recur_alike_cost_no_more_with_each_level() {
    let node = |op| json!({"properties": {"args": {"items": {"$ref": "#"}}, "op": {"pattern": op}}, "required": ["op"]});
    let leaf = json!({"properties": {"value": {"type": "integer"}}, "required": ["value"]});
    for (choice, closed) in [("oneOf", false), ("anyOf", false), ("oneOf", true), ("anyOf", true)] {
        let document = json!({choice: [node("^and$"), node("^or$"), node("^not$"), leaf], "unevaluatedProperties": !closed});
        let nested = |leaf| {
            format!(r#"{}{{"value":{leaf}}}{}"#, r#"{"op":"not","args":["#.repeat(30), "]}".repeat(30))
        };
        let schema = schema(JSON, &document.to_string());
        assert_eq!(frugally(&schema, nested("1").as_bytes()), Ok(()));
        let flaw = frugally(&schema, nested("null").as_bytes()).unwrap_err();
        assert_eq!(flaw.field(), "args.0.".repeat(30) + "value");
        assert!(flaw.to_string().contains(r#"not of type "integer""#), "{flaw}");
    }
}

#[test]
fn a_fault_is_sought_in_the_branch_that_has_the_payloads_tag() {
    let branch = |tag: usize| json!({"properties": {"type": {"const": tag}, "data": {"items": {"minimum": 1000 - tag}}}});
    let schema = schema(JSON, &json!({"oneOf": (0..100).map(branch).collect::<Value>()}).to_string());
    let flaw = frugally(&schema, br#"{"data": [960, 900], "type": 50}"#).unwrap_err().to_string();
    assert!(flaw.starts_with(r#"field "data.1": the value is below the minimum of 950"#), "{flaw}");
}

#[test]
fn unique_items_takes_linear_work_whatever_the_items() {
    let schema = schema(JSON, r#"{"uniqueItems": true}"#);
    let items: [fn(usize) -> String; 3] =
        [|n| n.to_string(), |n| (u64::MAX - n as u64).to_string(), |n| format!("[[],{{\"a\":{n}}}]")];
    for item in items {
        assert_eq!(frugally(&schema, format!("[{}]", list(20_000, item)).as_bytes()), Ok(()));
        assert!(
            fault(frugally(&schema, format!("[{},{}]", list(20_000, item), item(7)).as_bytes())).is_some()
        );
    }
}

#[test]
fn work_out_of_line_with_a_json_payload_is_given_up() {
    let (zeros, text) = (format!("[{}0]", "0,".repeat(2000)), json!("a".repeat(10_000)).to_string());
    let many = |inner: Value| json!({"allOf": vec![inner; 200]});
    for (document, payload) in [
        (json!({"items": many(json!(true))}), &zeros),
        (many(json!({"not": {"uniqueItems": true}})), &zeros),
        (many(json!({"not": {"contains": {"const": 1}}})), &zeros),
        (json!({"items": many(json!({"multipleOf": 0.1}))}), &zeros),
        (json!({"pattern": "a{1000}b"}), &text),
        (json!({"format": "regex"}), &text),
        (many(json!({"format": "uri-reference"})), &text),
    ] {
        assert_given_up(frugally(&schema(JSON, &document.to_string()), payload.as_bytes()));
    }
}

#[test]
fn the_payloads_of_a_request_share_one_allowance_and_each_adds_its_own() {
    let (nulls, allowance) =
        (schema(SchemaType::Avro, r#"{"type": "array", "items": "null"}"#), Allowance::default());
    let (many, few) = ([0x80, 0x80, 0x04, 0], [20, 0]);
    let passed = (0..10_000).take_while(|_| nulls.validate_within(&many, &allowance).is_ok()).count();
    assert!((300..330).contains(&passed), "{passed}");
    assert_given_up(nulls.validate_within(&many, &allowance));
    assert_eq!(nulls.validate_within(&few, &allowance), Ok(()));
}

#[test]
fn empty_protobuf_messages_pay_for_the_fields_that_they_could_lack() {
    let fields: String = (2..1000).map(|n| format!("optional bool f{n} = {n};")).collect();
    let wide = schema(SchemaType::Protobuf, &format!("message M {{ repeated M m = 1; {fields} }}"));
    assert_eq!(wide.validate(&[0x0a, 0].repeat(100)), Ok(()));
    assert_given_up(frugally(&wide, &[0x0a, 0].repeat(100)));
}

#[test]
fn patterns_of_wide_classes_take_little_memory() {
    let pattern = |n| format!(r#""p{n}": {{"pattern": "^\\p{{L}}{{1,{}}}-\\p{{L}}$"}}"#, 100 + n);
    let schema = schema(JSON, &format!(r#"{{"properties": {{{}}}}}"#, list(25, pattern)));
    assert!((100 << 10..300 << 10).contains(&schema.size_bytes()), "{}", schema.size_bytes());
    assert_eq!(schema.validate(r#"{"p1": "Zoë-ß"}"#.as_bytes()), Ok(()));
    assert_eq!(fault(schema.validate(br#"{"p1": "Zo3-s"}"#)).unwrap(), "p1");
}

#[test]
fn a_schema_that_is_costly_to_compile_is_refused() {
    let (avro, protobuf) = (SchemaType::Avro, SchemaType::Protobuf);
    let pattern = |text: String| json!({"pattern": text}).to_string();
    let (fields, aliases) =
        (list(2000, |n| format!(r#"{{"name":"f{n}","type":"int"}}"#)), list(2000, |n| format!(r#""a{n}""#)));
    let (opening, values) =
        (format!("message {} {{", "M".repeat(250)), list(5000, |n| format!("v{n}={n};")).replace(',', ""));
    for (kind, text, words) in [
        (JSON, pattern(r"\p{L}".repeat(10_000)), "limit of 32000000 steps"),
        (JSON, pattern(r"\cA".repeat(10_000)), "limit of 32000000 steps"),
        (JSON, pattern(r"\s".repeat(10_000)), "size limit"),
        (JSON, pattern("(a{1000}){1000}".into()), "size limit"),
        (JSON, format!(r#"{{"default": [{}]}}"#, list(30_000, |_| r#"{"":0}"#.into())), "20000 JSON objects"),
        (
            JSON,
            format!(r#"{}[{}]{}"#, r#"{"items":"#.repeat(60), list(10_000, |_| "0".into()), "}".repeat(60)),
            "does not allow",
        ),
        (
            avro,
            format!(r#"{{"type":"record","name":"R","aliases":[{aliases}],"fields":[{fields}]}}"#),
            "48 MiB",
        ),
        (avro, r#"[{"type":"fixed","name":"record","size":1},{"type":"record"}]"#.into(), "needs \"fields\""),
        (protobuf, format!("{} enum E {{ {values} }} {}", opening.repeat(60), "}".repeat(60)), "24 MiB"),
        (
            protobuf,
            format!("message M {{}} enum E {{ reserved {}; {values} }}", list(2000, |_| "1 to max".into())),
            "number 1,",
        ),
    ] {
        let refusal = refusal(kind, &text);
        assert!(refusal.contains(words), "{text:.80}: {refusal}");
    }
}
