use super::*;

const AVRO: SchemaType = SchemaType::Avro;

pub const LIST: &str = r#"{"type": "record", "name": "List", "namespace": "a.b", "fields": [
    {"name": "label", "type": "string"}, {"name": "next", "type": ["null", "List"], "default": null}]}"#;

#[test]
fn validation_reads_the_binary_encoding_and_names_the_field() {
    let list = schema(AVRO, LIST);
    assert_eq!(list.validate(b"\x02a\x02\x02b\x00"), Ok(()));
    assert_eq!(fault(list.validate(b"\x02a\x02\x02\xff\x00")).unwrap(), "next.label");
    assert_eq!(fault(list.validate(b"\x02a\x04")).unwrap(), "next");
    assert_eq!(fault(list.validate(b"\x7ea")).unwrap(), "label");
    assert!(list.validate(b"\x02a\x00!").unwrap_err().to_string().contains("1 bytes follow"));
}

#[test]
fn blocks_may_carry_their_size() {
    let map = schema(AVRO, r#"{"type": "map", "values": {"type": "int", "logicalType": "date"}}"#);
    assert_eq!(map.validate(b"\x02\x02k\x06\x01\x06\x02l\x08\x00"), Ok(()));
    assert!(map.validate(b"\x01\x08\x02l\x08\x00").is_err());
}

#[test]
fn a_small_payload_cannot_claim_endless_work_or_depth() {
    let nulls = schema(AVRO, r#"{"type": "array", "items": "null"}"#);
    let flaw = nulls.validate(b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f\x00").unwrap_err();
    assert!(flaw.to_string().contains("too many values"));
    let flaw = schema(AVRO, LIST).validate(&b"\x00\x02".repeat(100_000)).unwrap_err();
    assert!(flaw.to_string().contains("nested"));
}

#[test]
fn a_default_that_contains_itself_is_refused() {
    let text = r#"{"type": "record", "name": "A", "fields": [{"name": "b", "type":
        {"type": "record", "name": "B", "fields": [{"name": "b", "type": "B", "default": {}}]}},
        {"name": "c", "type": "B", "default": {}}]}"#;
    assert!(!refusal(AVRO, text).is_empty());
}

#[test]
fn a_default_must_be_of_its_type_whatever_else_the_type_says() {
    let record = |kind: &str, default: &str| {
        format!(
            r#"{{"type": "record", "name": "R", "fields": [{{"name": "a", "type": {kind}, "default": {default}}}]}}"#
        )
    };
    for (kind, good, bad) in [
        (r#"{"type": "array", "items": "int", "size": "large"}"#, "[1]", "0"),
        (
            r#"{"type": "record", "name": "I", "fields": [{"name": "x", "type": "double", "scale": 0.1}]}"#,
            r#"{"x": 1}"#,
            "{}",
        ),
        (r#"{"type": "enum", "name": "E", "symbols": ["X"]}"#, r#""X""#, r#""Y""#),
        (r#"["null", "int"]"#, "null", "4294967296"),
    ] {
        schema(AVRO, &record(kind, good));
        assert!(refusal(AVRO, &record(kind, bad)).contains(r#""R.a": its default"#), "{kind}");
    }
}

#[test]
fn a_default_that_could_be_read_as_containing_itself_fits_the_stack() {
    let text = r#"{"type": "record", "name": "A", "fields": [{"name": "b", "type":
        {"type": "record", "name": "B", "fields": [
            {"name": "b", "type": [{"type": "map", "values": "int"}, "B"], "default": {}}]}},
        {"name": "c", "type": "B", "default": {}}]}"#;
    schema(AVRO, text);
}

#[test]
fn the_deepest_schema_fits_the_stack() {
    let text = format!("{}\"int\"{}", r#"{"type": "array", "items": "#.repeat(64), "}".repeat(64));
    assert_eq!(schema(AVRO, &text).reads(&schema(AVRO, &text)), Ok(()));
}

#[test]
fn compatibility_follows_schema_resolution_and_names_the_field() {
    let a = |kind: &str| format!(r#"{{"name": "a", "type": {kind}}}"#);
    let (int, long, nullable) = (a(r#""int""#), a(r#""long""#), a(r#"["null", "long"]"#));
    let symbols = |rest: &str| a(&format!(r#"{{"type": "enum", "name": "E", "symbols": {rest}}}"#));
    let decimal = |scale| {
        a(&format!(r#"{{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": {scale}}}"#))
    };
    let inner = |kind: &str| {
        a(&format!(
            r#"{{"type": "array", "items": {{"type": "record", "name": "I", "fields": [
            {{"name": "up", "type": ["null", "R"]}}, {{"name": "n", "type": "{kind}"}}]}}}}"#
        ))
    };
    check_evolution(
        AVRO,
        |fields| format!(r#"{{"type": "record", "name": "R", "fields": [{fields}]}}"#),
        &[
            (&long, &int, None),
            (&int, &long, Some("R.a")),
            ("", &int, None),
            (&int, "", Some("R.a")),
            (r#"{"name": "a", "type": "int", "default": 0}"#, "", None),
            (r#"{"name": "b", "type": "int", "aliases": ["a"]}"#, &int, None),
            (&nullable, &int, None),
            (&long, &nullable, Some("R.a")),
            (&symbols(r#"["X", "Y"]"#), &symbols(r#"["X"]"#), None),
            (&symbols(r#"["X"]"#), &symbols(r#"["X", "Y"]"#), Some("R.a")),
            (&symbols(r#"["X"], "default": "X""#), &symbols(r#"["X", "Y"]"#), None),
            (&decimal(2), &decimal(2), None),
            (&decimal(2), &decimal(3), Some("R.a")),
            (&inner("double"), &inner("float"), None),
            (&inner("float"), &inner("double"), Some("I.n")),
        ],
    );
}

#[test]
fn a_union_takes_a_branch_by_its_full_name_first() {
    let event = |name: &str, kind: &str| {
        format!(r#"{{"type": "record", "name": "{name}", "fields": [{{"name": "n", "type": "{kind}"}}]}}"#)
    };
    let (a, b, moved) = (event("a.E", "int"), event("b.E", "string"), event("c.E", "int"));
    let (both, lenient) = (format!("{a}, {b}"), r#"{"type": "record", "name": "a.E", "fields": []}"#);
    let renamed =
        |alias: &str| event("x.F", "int").replacen('{', &format!(r#"{{"aliases": ["{alias}"], "#), 1);
    check_evolution(
        AVRO,
        |branches| format!("[{branches}]"),
        &[
            (&both, &both, None),
            (&format!("{b}, {a}"), &both, None),
            (&format!("{lenient}, {}", event("b.E", "int")), &both, Some("E.n")),
            (lenient, &both, Some("")),
            (&moved, &a, None),
            (&format!("{b}, {}", renamed("a.E")), &a, None),
            (&renamed("b.E"), &a, Some("")),
            (r#""bytes", "string""#, r#""string""#, None),
        ],
    );
}

#[test]
fn a_value_keeps_its_meaning() {
    let logical = |kind: &str, name: &str| format!(r#"{{"type": "{kind}", "logicalType": "{name}"}}"#);
    let (millis, micros) = (logical("long", "timestamp-millis"), logical("long", "timestamp-micros"));
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}"#;
    let (long, string, bytes) = (r#""long""#, r#""string""#, r#""bytes""#);
    check_evolution(
        AVRO,
        |kind| format!(r#"{{"type": "record", "name": "R", "fields": [{{"name": "a", "type": {kind}}}]}}"#),
        &[
            (&micros, &millis, Some("R.a")),
            (&millis, &logical("int", "date"), Some("R.a")),
            (&logical("long", "local-timestamp-millis"), &millis, Some("R.a")),
            (&format!(r#"["null", {micros}]"#), &millis, Some("R.a")),
            (&millis, long, None),
            (long, &millis, None),
            (decimal, string, Some("R.a")),
            (decimal, bytes, Some("R.a")),
            (string, decimal, Some("R.a")),
            (&logical("bytes", "big-decimal"), decimal, Some("R.a")),
            (&logical("string", "uuid"), string, Some("R.a")),
            (string, &logical("string", "uuid"), None),
            (bytes, string, None),
            (string, bytes, Some("R.a")),
            (r#""int"}, {"name": "b", "aliases": ["a"], "type": "int""#, r#""int""#, Some("R.b")),
        ],
    );
}

#[test]
fn a_wide_union_can_be_compared() {
    let events = |count| {
        let event = |number| format!(r#"{{"type": "record", "name": "E{number}", "fields": []}}"#);
        schema(AVRO, &format!("[{}]", (0..count).map(event).collect::<Vec<_>>().join(",")))
    };
    assert_eq!(events(1001).reads(&events(1000)), Ok(()));
    assert!(events(1000).reads(&events(1001)).unwrap_err().to_string().contains("E1000"));
}
