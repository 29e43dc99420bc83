//! Verdicts on changes to each keyword of JSON Schema.

use serde_json::{Value, json};

use super::*;

pub const DRAFTS: [&str; 5] = [
    "http://json-schema.org/draft-04/schema#",
    "http://json-schema.org/draft-06/schema#",
    "http://json-schema.org/draft-07/schema#",
    "https://json-schema.org/draft/2019-09/schema",
    "https://json-schema.org/draft/2020-12/schema",
];

fn compiled(document: &Value) -> Schema {
    schema(SchemaType::JsonSchema, &document.to_string())
}

fn with(document: &Value, keyword: &str, value: impl Into<Value>) -> Value {
    let mut document = document.clone();
    document[keyword] = value.into();
    document
}

#[track_caller]
fn accepts(reader: &Value, writer: &Value) {
    assert_eq!(compiled(reader).reads(&compiled(writer)), Ok(()), "{reader} reading {writer}");
}

/// `payload` shows that the refusal is right.
#[track_caller]
fn refuses(reader: &Value, writer: &Value, payload: &Value) -> Flaw {
    let (ours, theirs, bytes) = (compiled(reader), compiled(writer), payload.to_string());
    assert!(theirs.validate(bytes.as_bytes()).is_ok(), "{payload} does not fit {writer}");
    assert!(ours.validate(bytes.as_bytes()).is_err(), "{payload} fits {reader}");
    ours.reads(&theirs).err().unwrap_or_else(|| panic!("accepted: {reader} reading {writer}"))
}

#[test]
fn a_field_is_compared_under_whatever_keyword_it_is_declared() {
    let (top, item) = (json!({"k": 1, "x": "a"}), json!([{"x": "a"}]));
    type Wrap = fn(Value) -> Value;
    let places: [(Wrap, Value); 17] = [
        (|inner| json!({"properties": {"k": {}}, "dependentSchemas": {"k": inner}}), top.clone()),
        (
            |inner| json!({"$schema": DRAFTS[0], "properties": {"k": {}}, "dependencies": {"k": inner}}),
            top.clone(),
        ),
        (|inner| json!({"properties": {"k": {}}, "dependencies": {"k": inner}}), top.clone()),
        (|inner| json!({"properties": {"k": {}}, "if": {"required": ["k"]}, "then": inner}), top.clone()),
        (|inner| json!({"properties": {"k": {}}, "if": {"required": ["j"]}, "else": inner}), top.clone()),
        (|inner| json!({"properties": {"k": {}}, "if": inner, "else": false}), top.clone()),
        (|inner| json!({"properties": {"k": {}}, "not": {"not": inner}}), top.clone()),
        (
            |inner| json!({"properties": {"k": {}}, "oneOf": [inner, {"type": "null", "const": 1}]}),
            top.clone(),
        ),
        (|inner| json!({"properties": {"k": {}}, "allOf": [inner], "unevaluatedProperties": false}), top),
        (|inner| json!({"patternProperties": {"^p": inner}}), json!({"p": {"x": "a"}})),
        (|inner| json!({"additionalProperties": inner}), json!({"p": {"x": "a"}})),
        (|inner| json!({"unevaluatedProperties": inner}), json!({"p": {"x": "a"}})),
        (|inner| json!({"prefixItems": [inner]}), item.clone()),
        (|inner| json!({"$schema": DRAFTS[2], "items": [inner]}), item.clone()),
        (
            |inner| json!({"$schema": DRAFTS[3], "items": [{}], "additionalItems": inner}),
            json!([1, {"x": "a"}]),
        ),
        (|inner| json!({"contains": inner}), item.clone()),
        (|inner| json!({"unevaluatedItems": inner}), item),
    ];
    for (wrap, payload) in places {
        let typed = |kind: Value| wrap(json!({"properties": {"x": {"type": kind}}}));
        let (text, count) = (typed("string".into()), typed("integer".into()));
        refuses(&count, &text, &payload);
        accepts(&typed(json!(["string", "null"])), &text);
        accepts(&wrap(json!({"properties": {"x": {"type": "string"}, "new": {"type": "integer"}}})), &text);
        if payload.get("k").is_some() {
            let moved = json!({"properties": {"k": {}, "x": {"type": "integer"}}});
            assert_eq!(refuses(&moved, &text, &payload).field(), "x");
        }
    }
}

#[test]
fn a_property_cannot_be_added_where_the_writer_may_have_used_its_name() {
    let (reader, payload) = (json!({"properties": {"x": {"type": "integer"}}}), json!({"k": 1, "x": "a"}));
    let listed = json!({"properties": {"k": {}}});
    for writer in [
        json!({"type": "object"}),
        json!({"anyOf": [listed, {"type": "object"}]}),
        json!({"const": payload}),
        with(&listed, "required", json!(["x"])),
        with(&listed, "dependentRequired", json!({"k": ["x"]})),
        with(&listed, "dependentRequired", json!({"x": ["k"]})),
        with(&listed, "additionalProperties", true),
        with(&listed, "additionalProperties", json!({})),
        with(&listed, "unevaluatedProperties", true),
        with(&listed, "patternProperties", json!({"^x": true})),
        with(&listed, "propertyNames", json!({"enum": ["k", "x"]})),
        with(&listed, "minProperties", 2),
    ] {
        assert_eq!(refuses(&reader, &writer, &payload).field(), "x");
    }
    accepts(&reader, &listed);
    accepts(&reader, &with(&listed, "patternProperties", json!({"^x-": true})));
}

#[test]
fn a_note_changes_nothing_whatever_else_the_schema_has() {
    for document in [
        json!({"type": "integer", "maximum": u64::MAX}),
        json!({"minimum": i64::MIN, "exclusiveMaximum": 1e308, "multipleOf": 1e-300}),
        json!({"enum": [u64::MAX, 0.1, {"a": [1e300]}], "maxLength": u64::MAX}),
        json!({"dependencies": {"a": ["b"]}, "unevaluatedProperties": false}),
        json!({"anyOf": [{"patternProperties": {"a": true}}, {"minProperties": 1}], "unevaluatedProperties": false}),
        json!({"contains": {"type": "string"}, "unevaluatedItems": {"$ref": "#"}}),
        json!({"oneOf": [{"items": {"$ref": "#"}}, {"not": {"properties": {"a": {"$ref": "#"}}}}]}),
    ] {
        let titled = with(&document, "title", "A title");
        accepts(&titled, &document);
        accepts(&document, &titled);
    }
}

#[test]
fn each_keyword_may_be_widened_and_not_narrowed() {
    let tagged = |tags: &[&str]| {
        let branch = |tag| json!({"properties": {"tag": {"const": tag}}});
        json!({"type": "object", "required": ["tag"], "oneOf": tags.iter().map(branch).collect::<Vec<_>>()})
    };
    let draft = |number: usize, document| with(&document, "$schema", DRAFTS[number]);
    for (wide, narrow, payload) in [
        (json!({"maximum": u64::MAX}), json!({"maximum": u64::MAX - 1}), json!(u64::MAX)),
        (json!({"maximum": u64::MAX}), json!({"maximum": i64::MAX}), json!(u64::MAX)),
        (json!({"minimum": 0}), json!({"exclusiveMinimum": 0}), json!(0)),
        (json!({"minimum": 0}), draft(0, json!({"minimum": 0, "exclusiveMinimum": true})), json!(0)),
        (json!({"minimum": 1}), json!({"type": "integer", "exclusiveMinimum": 0}), json!(1.5)),
        (json!({"type": "integer"}), draft(0, json!({"type": "integer"})), json!(1.0)),
        (json!({"multipleOf": 0.01}), json!({"multipleOf": 0.1}), json!(0.01)),
        (json!({"enum": [1, 2, 3]}), json!({"type": "integer", "minimum": 1, "maximum": 2}), json!(3)),
        (json!({"enum": [true, false, null]}), json!({"type": "boolean"}), json!(null)),
        (json!({"pattern": "^[a-z]+$"}), json!({"enum": ["a", "b"]}), json!("c")),
        (json!({"pattern": "^a"}), json!({"pattern": "^ab+"}), json!("a")),
        (json!({}), json!({"format": "date"}), json!("a")),
        (json!({}), draft(2, json!({"contentEncoding": "base64"})), json!("!")),
        (json!({}), json!({"uniqueItems": true}), json!([1, 1])),
        (json!({"uniqueItems": true}), json!({"maxItems": 1}), json!([1, 2])),
        (json!({"contains": {"const": 1}}), json!({"contains": {"const": 1}, "minContains": 2}), json!([1])),
        (
            json!({"contains": true, "maxContains": 2}),
            json!({"contains": true, "maxContains": 1}),
            json!([1, 1]),
        ),
        (
            json!({"prefixItems": [true, true], "items": false}),
            draft(2, json!({"items": [true], "additionalItems": false})),
            json!([1, 2]),
        ),
        (
            json!({"propertyNames": {"maxLength": 2}}),
            json!({"properties": {"a": {}}, "additionalProperties": false}),
            json!({"b": 1}),
        ),
        (
            json!({"dependentRequired": {"a": ["b"]}}),
            draft(2, json!({"dependencies": {"a": ["b", "c"]}})),
            json!({"a": 1, "b": 1}),
        ),
        (json!({"not": {"const": 1}}), json!({"not": {"type": "number"}}), json!(2)),
        (json!({"maxProperties": 2}), json!({"const": {"a": 1}}), json!({})),
        (tagged(&["a", "b", "c"]), tagged(&["b", "a"]), json!({"tag": "c"})),
        (
            json!({"anyOf": [{"minimum": 1}, {"maximum": 2}]}),
            json!({"oneOf": [{"minimum": 1}, {"maximum": 2}]}),
            json!(1),
        ),
        // These keywords do nothing in this draft, or in this place.
        (
            draft(2, json!({"dependentRequired": {"a": ["b"]}})),
            json!({"dependentRequired": {"a": ["b"]}}),
            json!({"a": 1}),
        ),
        (draft(0, json!({"const": 1})), json!({"const": 1}), json!(2)),
        (draft(3, json!({"prefixItems": [false]})), json!({"prefixItems": [false]}), json!([1])),
        (
            draft(2, json!({"$ref": "#/definitions/a", "definitions": {"a": {}}, "type": "null"})),
            json!({"$ref": "#/$defs/a", "$defs": {"a": {}}, "type": "null"}),
            json!(1),
        ),
    ] {
        accepts(&wide, &narrow);
        refuses(&narrow, &wide, &payload);
    }
}

#[test]
fn a_format_is_checked_in_every_draft_unless_the_version_was_stored_in_format_1() {
    for (number, draft) in DRAFTS.into_iter().enumerate() {
        let text = json!({"$schema": draft, "format": "email"}).to_string();
        let reading = Reading { formats: Formats::CheckedUpToDraft7, ..Reading::default() };
        let (new, old) = (
            schema(SchemaType::JsonSchema, &text),
            Schema::parse(SchemaType::JsonSchema, &text, &reading).unwrap(),
        );
        assert!(new.validate(br#""a@b.c""#).is_ok() && new.validate(br#""a""#).is_err(), "{draft}");
        assert_eq!(
            (old.validate(br#""a""#).is_ok(), new.reads(&old).is_ok()),
            (number > 2, number <= 2),
            "{draft}"
        );
        accepts(&json!({"format": "email"}), &json!({"$schema": draft, "format": "email"}));
        for ignored in ["of-my-own", "idn-email", "idn-hostname"] {
            accepts(&json!({"$schema": draft, "format": ignored}), &json!({}));
        }
    }
}

#[test]
fn large_schemas_of_common_shapes_can_be_compared() {
    let events = |amount: &str| {
        let event = |tag: usize| {
            let properties = json!({"tag": {"const": tag}, "amount": {"$ref": "#/$defs/amount"}});
            json!({"type": "object", "required": ["tag"], "properties": properties})
        };
        json!({"oneOf": (0..100).map(event).collect::<Vec<_>>(), "$defs": {"amount": {"type": amount}}})
    };
    let conditions = |amount: &str| {
        let case = |tag: usize| json!({"if": {"properties": {"tag": {"const": tag}}}, "then": {"properties": {"amount": {"type": amount}}}});
        json!({"required": ["tag"], "allOf": (0..100).map(case).collect::<Vec<_>>()})
    };
    let fields = |amount: &str| {
        let names = (0..4000).map(|number| format!("f{number}")).chain(["tag".into(), "amount".into()]);
        json!({"properties": names.map(|name| (name, json!({"type": amount}))).collect::<Value>()})
    };
    for shape in [&events as &dyn Fn(&str) -> Value, &conditions, &fields] {
        accepts(&shape("number"), &shape("integer"));
        assert_eq!(
            refuses(&shape("integer"), &shape("number"), &json!({"tag": 1, "amount": 0.5})).field(),
            "amount"
        );
    }
}

#[test]
fn a_comparison_that_would_take_too_long_is_given_up() {
    // Eleven pigeons cannot have one of ten holes each, which takes millions of cases to find out.
    let sits = |pigeon: usize, hole: usize| json!({"required": [format!("{pigeon}-{hole}")]});
    let housed =
        (0..11).map(|pigeon| json!({"anyOf": (0..10).map(|hole| sits(pigeon, hole)).collect::<Vec<_>>()}));
    let alone =
        (0..10).map(|hole| json!({"oneOf": (0..11).map(|pigeon| sits(pigeon, hole)).collect::<Vec<_>>()}));
    let writer = compiled(&json!({"type": "object", "allOf": housed.chain(alone).collect::<Vec<_>>()}));
    assert!(is_given_up(&compiled(&json!({"type": "null"})), &writer, 200_000));
}

fn is_given_up(reader: &Schema, writer: &Schema, steps: usize) -> bool {
    let budget = Budget::new(steps);
    let verdict = reader.outline().follows(writer.outline(), writer.outline(), Direction::Backward, &budget);
    verdict.is_err() && budget.is_exhausted()
}

#[test]
fn a_pattern_counts_for_its_compiled_size() {
    let writer = compiled(&json!({"enum": ["a", "b"]}));
    let reader = |pattern| compiled(&json!({"pattern": pattern}));
    assert!(!is_given_up(&reader("^([a-z]|--){1,9}$"), &writer, 20_000));
    assert!(is_given_up(&reader(r"^(\p{L}|--){1,9000}$"), &writer, 20_000));
    assert_eq!(reader(r"^(\p{L}|--){1,9000}$").reads(&writer), Ok(()));
}

#[test]
fn a_search_through_long_rings_of_definitions_fits_the_stack() {
    // Rings of 29 and 31 definitions come back into step only after 899 levels.
    type Link = fn(Value) -> Value;
    let links: [Link; 3] = [
        |next| json!({"properties": {"a": next}}),
        |next| json!({"additionalProperties": next}),
        |next| json!({"items": next}),
    ];
    for link in links {
        let ring = |length: usize, [most, last]: [usize; 2]| {
            let definition = |number: usize| {
                let next = json!({"$ref": format!("#/$defs/{}", (number + 1) % length)});
                (
                    number.to_string(),
                    with(&link(next), "maximum", if number + 1 == length { last } else { most }),
                )
            };
            compiled(&json!({"$ref": "#/$defs/0", "$defs": (0..length).map(definition).collect::<Value>()}))
        };
        assert_eq!(ring(29, [3, 2]).reads(&ring(31, [1, 2])), Ok(()));
        let flaw = ring(29, [3, 1]).reads(&ring(31, [1, 2])).unwrap_err();
        assert!(flaw.to_string().contains(r#"{"maximum":1}"#), "{flaw}");
    }
}

#[test]
fn a_branch_that_closes_a_reference_to_its_own_schema_can_be_compared() {
    let tree = |kind: &str| {
        let child = json!({"$ref": "#", "unevaluatedProperties": false});
        json!({"anyOf": [{"properties": {"child": child, "n": {"type": kind}}}, {"type": "null"}]})
    };
    accepts(&with(&tree("integer"), "title", "A title"), &tree("integer"));
    accepts(&tree("number"), &tree("integer"));
    refuses(&tree("integer"), &tree("number"), &json!({"child": {"n": 0.5}}));
}

#[test]
fn keywords_that_a_dialect_may_switch_off_are_not_trusted() {
    let reader = json!({"properties": {"a": {"type": "integer"}}});
    let writer = with(&reader, "$schema", "https://json-schema.org/draft/2020-12/meta/validation");
    refuses(&reader, &writer, &json!({"a": "x"}));
}
