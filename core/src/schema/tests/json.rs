use serde_json::{Value, json};

use super::*;
use crate::schema::NESTING;

const JSON: SchemaType = SchemaType::JsonSchema;

#[test]
fn validation_names_the_field() {
    let text =
        r#"{"required": ["id"], "properties": {"lines": {"items": {"properties": {"n": {"minimum": 1}}}}}}"#;
    let schema = schema(JSON, text);
    assert_eq!(schema.validate(br#"{"id": 1, "lines": [{"n": 1}]}"#), Ok(()));
    assert_eq!(fault(schema.validate(br#"{"id": 1, "lines": [{}, {"n": 0}]}"#)).unwrap(), "lines.1.n");
    assert!(schema.validate(b"{}").unwrap_err().to_string().contains(r#""id" is a required property"#));
    assert!(schema.validate(b"{").unwrap_err().to_string().contains("not JSON"));
}

#[test]
fn compatibility_names_the_field() {
    let (int, number) =
        (r#""properties": {"a": {"type": "integer"}}"#, r#""properties": {"a": {"type": "number"}}"#);
    let two = r#""properties": {"a": {"type": "integer"}, "b": {"type": "string"}}"#;
    let (required, closed) =
        (format!(r#"{two}, "required": ["b"]"#), format!(r#"{int}, "additionalProperties": false"#));
    let map = format!(r#"{int}, "additionalProperties": {{"type": "boolean"}}"#);
    let nested =
        |leaf: &str| format!(r#""properties": {{"a": {{"items": {{"properties": {{"z": {leaf}}}}}}}}}"#);
    let tree = |more: &str| {
        format!(
            r##""properties": {{"root": {{"$ref": "#/$defs/n"}}}}, "$defs": {{"n": {{"type": "object",
            "properties": {{"next": {{"$ref": "#/$defs/n"}} {more}}}}}}}"##
        )
    };
    let optional = |more: &str| {
        format!(
            r##""properties": {{"a": {{"anyOf": [{{"$ref": "#/$defs/n"}}, {{"type": "null"}}]}}}},
            "$defs": {{"n": {{"type": "object", "properties": {{"x": {{"type": "string"}} {more}}}}}}}"##
        )
    };
    let (text, count) = (r#", "v": {"type": "string"}"#, r#", "v": {"type": "integer"}"#);
    check_evolution(
        JSON,
        |members| format!(r#"{{"type": "object", {members}}}"#),
        &[
            (number, int, None),
            (int, number, Some("a")),
            (two, int, None),
            (int, two, None),
            (&required, two, Some("b")),
            (&required, int, Some("b")),
            (two, &required, None),
            (&closed, two, Some("b")),
            (two, &closed, None),
            (two, &map, Some("b")),
            (&nested(r#"{"enum": [1, 2]}"#), &nested(r#"{"enum": [1]}"#), None),
            (&nested(r#"{"enum": [1]}"#), &nested(r#"{"enum": [1, 2]}"#), Some("a.[].z")),
            (&nested(r#"{"maxLength": 3}"#), &nested(r#"{"maxLength": 4}"#), Some("a.[].z")),
            (&nested(r#"{"pattern": "^a"}"#), &nested(r#"{"type": "string"}"#), Some("a.[].z")),
            (&tree(text), &tree(""), None),
            (&tree(text), &tree(count), Some("root.v")),
            (&optional(text), &optional(""), None),
            (&optional(text), &optional(count), Some("a.v")),
        ],
    );
}

#[test]
fn older_drafts_evolve_too() {
    check_evolution(
        JSON,
        |more| {
            format!(
                r##"{{"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/a%20b",
                "definitions": {{"a b": {{"properties": {{"$ref": {{"type": "string"}} {more}}}}}}}}}"##
            )
        },
        &[
            (r#", "n": {"type": "integer"}"#, "", None),
            (r#", "n": {"type": "integer"}"#, r#", "n": {}"#, Some("n")),
        ],
    );
}

#[test]
fn a_reference_stays_inside_the_document() {
    for reference in ["other.json", "urn:example:other", "file:other.json", "#anchor", "#/$defs/missing"] {
        let text = json!({"properties": {"a": {"$ref": reference}}}).to_string();
        assert!(refusal(JSON, &text).contains("not to a place in this document"), "{reference}");
    }
    assert!(!refusal(JSON, r#"{"$schema": "urn:example:meta"}"#).is_empty());
}

#[test]
fn a_malformed_schema_is_refused_with_its_place() {
    assert!(refusal(JSON, r#"{"properties": {"a": {"type": "text"}}}"#).contains("properties.a.type"));
    assert!(refusal(JSON, "{").contains("line 1"));
}

/// Definitions 0 to `length`, each of which `link` makes from a reference to the next.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> String {
    let reference = |number: usize| json!({"$ref": format!("#/$defs/{number}")});
    let links = (0..length).map(|number| (number.to_string(), link(reference(number + 1))));
    let definitions: serde_json::Map<_, _> = links.chain([(length.to_string(), last)]).collect();
    json!({"$ref": "#/$defs/0", "$defs": definitions}).to_string()
}

#[test]
fn references_cannot_make_a_schema_endless_or_vast() {
    assert!(refusal(JSON, r##"{"$ref": "#"}"##).contains("loop"));
    assert!(refusal(JSON, &chain(5000, |next| next, json!({}))).contains("levels"));
    assert!(refusal(JSON, &chain(3000, |next| json!({"items": next}), json!({}))).contains("nested"));
    let doubling = chain(20, |next| json!({"items": {"allOf": [next, next]}}), json!({}));
    assert!(refusal(JSON, &doubling).contains("expand"));
    assert!(refusal(JSON, &"[".repeat(100_000)).contains("nested"));
}

#[test]
fn the_deepest_payload_under_the_deepest_schema_fits_the_stack() {
    let last = json!({"type": "array", "items": {"$ref": "#"}});
    let schema = schema(JSON, &chain(7, |next| json!({"anyOf": [next, {"type": "null"}]}), last));
    let nested = |depth, leaf| format!("{}{leaf}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(schema.validate(nested(NESTING, "null").as_bytes()), Ok(()));
    assert!(schema.validate(nested(NESTING, "1").as_bytes()).is_err());
    assert!(
        schema.validate(nested(NESTING + 1, "null").as_bytes()).unwrap_err().to_string().contains("nested")
    );
}

#[test]
fn the_deepest_schemas_can_be_compared() {
    let deep =
        |leaf| schema(JSON, &chain(30, |next| json!({"properties": {"a": next}}), json!({"type": leaf})));
    assert_eq!(deep("number").reads(&deep("integer")), Ok(()));
    assert_eq!(fault(deep("integer").reads(&deep("number"))), Some(["a"; 30].join(".")));
}

#[test]
fn a_schema_of_many_definitions_can_be_compared() {
    let wide = |more: Value| {
        let names = (0..300).map(|number| format!("n{number}"));
        let nullable = |name: &str| json!({"anyOf": [{"$ref": format!("#/$defs/{name}")}, {"type": "null"}]});
        let properties: serde_json::Map<_, _> =
            names.clone().map(|name| (name.clone(), nullable(&name))).collect();
        let definition = |name: &str| json!({"type": "object", "properties": {name: {"type": "string"}}});
        let mut definitions: serde_json::Map<_, _> =
            names.map(|name| (name.clone(), definition(&name))).collect();
        definitions["n7"]["properties"] = more;
        schema(JSON, &json!({"properties": properties, "$defs": definitions}).to_string())
    };
    let (text, count) = (wide(json!({"v": {"type": "string"}})), wide(json!({"v": {"type": "integer"}})));
    assert_eq!(text.reads(&wide(json!({}))), Ok(()));
    assert_eq!(fault(text.reads(&count)).unwrap(), "n7.v");
}

#[test]
fn a_property_added_to_a_shared_definition_must_fit_each_use() {
    check_evolution(
        JSON,
        |base| {
            format!(
                r##"{{"$schema": "http://json-schema.org/draft-04/schema#", "definitions": {{"base": {{"properties": {{{base}}}}}}},
                "properties": {{"plain": {{"$ref": "#/definitions/base"}},
                "more": {{"allOf": [{{"$ref": "#/definitions/base"}}, {{"properties": {{"x": {{"type": "integer"}}}}}}]}}}}}}"##
            )
        },
        &[(r#""y": {"type": "string"}"#, "", None), (r#""x": {"type": "string"}"#, "", Some("more.x"))],
    );
}
