//! Payloads and changes in each schema language, with the verdicts that the documentation gives them.

use quorlog_core::failure::Reason;
use quorlog_core::schemas::SchemaType::{self, Avro, JsonSchema, Protobuf};
use quorlog_core::schemas::{self, AddVersion, Mode, Reading, Schema};

use super::trial::{Step, Trial, same, unless};

type Payloads = &'static [&'static [u8]];

/// A schema, payloads that fit it, and some that do not.
#[rustfmt::skip]
const PAYLOADS: &[(SchemaType, &str, Payloads, Payloads)] = &[
    (SchemaType::String, "", &[b"", b"\xc3\xa9"], &[b"\xff"]),
    (SchemaType::Number, "", &[b"7", b"-1.5e3"], &[b"", b"NaN", b"1 2", br#""1""#]),
    (SchemaType::Bytes, "", &[b"", b"\xff"], &[]),
    (JsonSchema, r#"{"type": ["integer", "null"]}"#, &[b"1", b"1.0", b"null"], &[b"1.5", b"true", b"{", b"1 1"]),
    (JsonSchema, r#"{"minimum": 1, "exclusiveMaximum": 3}"#, &[b"1", b"2.5", b"[]"], &[b"0.5", b"3"]),
    (JsonSchema, r#"{"exclusiveMinimum": 0, "maximum": 4, "multipleOf": 2}"#, &[b"2", b"4"], &[b"0", b"3", b"6"]),
    (JsonSchema, r#"{"minLength": 1, "maxLength": 2}"#, &[br#""a""#, b"\"\xc3\xa9\xc3\xa9\""], &[br#""""#, br#""abc""#]),
    (JsonSchema, r#"{"pattern": "b+$"}"#, &[br#""abb""#, b"1"], &[br#""ba""#]),
    (JsonSchema, r#"{"format": "date"}"#, &[br#""2028-02-29""#], &[br#""2027-02-29""#]),
    (JsonSchema, r#"{"enum": [1, {"a": 1, "b": 2}]}"#, &[b"1.0", br#"{"b": 2, "a": 1}"#], &[b"2", br#"{"a": 1}"#]),
    (JsonSchema, r#"{"minItems": 1, "maxItems": 2, "uniqueItems": true}"#, &[b"[1]", b"[1, 2]"], &[b"[]", b"[1, 1.0]", b"[1, 2, 3]"]),
    (JsonSchema, r#"{"prefixItems": [{"const": 1}], "items": {"const": 2}}"#, &[b"[]", b"[1, 2, 2]"], &[b"[2]", b"[1, 1]", b"[1, 2, 3]"]),
    (JsonSchema, r#"{"contains": {"const": 1}, "minContains": 2, "maxContains": 3}"#, &[b"[1, 0, 1]", b"[1, 1, 1]"], &[b"[1, 0]", b"[1, 1, 1, 1]"]),
    (JsonSchema, r#"{"minProperties": 1, "maxProperties": 2, "propertyNames": {"maxLength": 1}}"#,
        &[br#"{"a": 1}"#, br#"{"a": 1, "b": 1}"#], &[b"{}", br#"{"ab": 1}"#, br#"{"a": 1, "b": 1, "c": 1}"#]),
    (JsonSchema, r#"{"properties": {"a": {"const": 1}}, "patternProperties": {"^x": {"const": 2}}, "additionalProperties": false, "required": ["a"]}"#,
        &[br#"{"a": 1, "xy": 2}"#], &[b"{}", br#"{"a": 2}"#, br#"{"a": 1, "x": 1}"#, br#"{"a": 1, "b": 2}"#]),
    (JsonSchema, r#"{"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"b": {"required": ["c"]}}}"#,
        &[b"{}", br#"{"b": 1, "c": 1}"#], &[br#"{"a": 1, "c": 1}"#, br#"{"b": 1}"#]),
    (JsonSchema, r#"{"oneOf": [{"maximum": 2}, {"minimum": 2}], "not": {"const": 0}}"#, &[b"1", b"3"], &[b"0", b"2"]),
    (JsonSchema, r#"{"anyOf": [{"const": 1}, {"minimum": 3}], "allOf": [{}, {"maximum": 3}]}"#, &[b"1", b"3"], &[b"2", b"4"]),
    (JsonSchema, r#"{"if": {"minimum": 2}, "then": {"const": 3}, "else": {"const": 1}}"#, &[b"1", b"3"], &[b"0", b"2"]),
    (JsonSchema, r#"{"anyOf": [{"properties": {"a": {"const": 1}}}, {}], "unevaluatedProperties": false}"#, &[br#"{"a": 1}"#], &[br#"{"a": 2}"#, br#"{"b": 1}"#]),
    (JsonSchema, r#"{"allOf": [{"prefixItems": [{}]}], "unevaluatedItems": false}"#, &[b"[1]"], &[b"[1, 2]"]),
    (JsonSchema, r##"{"type": "array", "items": {"$ref": "#"}}"##, &[b"[[], [[]]]"], &[b"[[], [1]]"]),
    (Avro, r#""boolean""#, &[b"\x00", b"\x01"], &[b"", b"\x02", b"\x01\x00"]),
    (Avro, r#"["null", "int", "long"]"#, &[b"\x00", b"\x02\xff\xff\xff\xff\x0f", b"\x04\x80\x80\x80\x80\x10"], &[b"\x02\x80\x80\x80\x80\x10", b"\x06", b"\x01"]),
    (Avro, r#"["float", "double", {"type": "fixed", "name": "F", "size": 2}]"#, &[b"\x00abcd", b"\x02abcdefgh", b"\x04ab"], &[b"\x00abc", b"\x02abcd", b"\x04abc"]),
    (Avro, r#"{"type": "enum", "name": "E", "symbols": ["X", "Y"]}"#, &[b"\x02"], &[b"\x04", b"\x01"]),
    (Avro, r#"{"type": "map", "values": "int"}"#, &[b"\x00", b"\x02\x02k\x06\x01\x06\x02l\x08\x00"], &[b"\x01\x08\x02l\x08\x00", b"\x02\x02\xff\x06\x00", b"\x02\x02k\x06"]),
    (Avro, r#"{"type": "record", "name": "R", "fields": [{"name": "a", "type": "string"}, {"name": "b", "type": {"type": "array", "items": "bytes"}}]}"#,
        &[b"\x02a\x04\x02\xff\x00\x00"], &[b"\x02\xff\x00", b"\x02a", b"\x01\x00"]),
    (Protobuf, "optional string a = 1; optional bytes b = 2; optional M c = 3;",
        &[b"", b"\x0a\x01a\x12\x01\xff\x1a\x00", b"\x48\x01\x53\x08\x01\x54"], &[b"\x08\x01", b"\x0a\x02a", b"\x1a\x03\x0a\x01\xff", b"\x53\x5c"]),
    (Protobuf, "repeated fixed32 a = 1; optional double b = 2;", &[b"\x0a\x04abcd\x0dabcd\x11abcdefgh"], &[b"\x0a\x03abc", b"\x11abcd", b"\x12\x08abcdefgh"]),
    (Protobuf, "required int32 a = 1; optional M b = 2;", &[b"\x08\x01", b"\x08\x01\x12\x02\x08\x01"], &[b"", b"\x08\x01\x12\x00"]),
];

/// Two schemas, whether the first reads all that the second writes, and whether the second reads the first.
#[rustfmt::skip]
const CHANGES: &[(SchemaType, &str, &str, bool, bool)] = &[
    (JsonSchema, r#"{"type": "number"}"#, r#"{"type": "integer"}"#, true, false),
    (JsonSchema, r#"{"enum": [1, 2]}"#, r#"{"const": 1}"#, true, false),
    (JsonSchema, r#"{"minimum": 1}"#, r#"{"exclusiveMinimum": 1}"#, true, false),
    (JsonSchema, r#"{"maximum": 1}"#, r#"{"exclusiveMaximum": 1}"#, true, false),
    (JsonSchema, r#"{"multipleOf": 2}"#, r#"{"multipleOf": 4}"#, true, false),
    (JsonSchema, r#"{"minLength": 1}"#, r#"{"minLength": 2}"#, true, false),
    (JsonSchema, r#"{"maxLength": 4}"#, r#"{"maxLength": 3}"#, true, false),
    (JsonSchema, r#"{"type": "string"}"#, r#"{"type": "string", "pattern": "^a"}"#, true, false),
    (JsonSchema, r#"{"type": "string"}"#, r#"{"type": "string", "format": "date"}"#, true, false),
    (JsonSchema, r#"{"minItems": 1}"#, r#"{"minItems": 2}"#, true, false),
    (JsonSchema, r#"{"maxItems": 2}"#, r#"{"maxItems": 1}"#, true, false),
    (JsonSchema, r#"{"title": "any"}"#, r#"{"uniqueItems": true}"#, true, false),
    (JsonSchema, r#"{"items": {"type": "number"}}"#, r#"{"items": {"type": "integer"}}"#, true, false),
    (JsonSchema, r#"{"maxProperties": 2}"#, r#"{"maxProperties": 1}"#, true, false),
    (JsonSchema, r#"{"required": ["a"]}"#, r#"{"required": ["a", "b"]}"#, true, false),
    (JsonSchema, r#"{"properties": {"a": {}}}"#, r#"{"properties": {"a": {}, "b": {"type": "string"}}}"#, true, true),
    (JsonSchema, r#"{"properties": {"a": {}}}"#, r#"{"properties": {"a": {"type": "string"}}}"#, true, false),
    (JsonSchema, r#"{"properties": {"a": {}, "b": {}}}"#, r#"{"properties": {"a": {}}, "additionalProperties": false}"#, true, false),
    (JsonSchema, r#"{"anyOf": [{"type": "null"}, {"type": "string"}]}"#, r#"{"type": "string"}"#, true, false),
    (JsonSchema, r#"{"type": "number"}"#, r#"{"oneOf": [{"type": "number"}, {"type": "integer"}]}"#, true, false),
    (Avro, r#""long""#, r#""int""#, true, false),
    (Avro, r#""float""#, r#""long""#, true, false),
    (Avro, r#""double""#, r#""float""#, true, false),
    (Avro, r#""bytes""#, r#""string""#, true, false),
    (Avro, r#"["null", "long"]"#, r#""int""#, true, false),
    (Avro, r#"{"type": "array", "items": "long"}"#, r#"{"type": "array", "items": "int"}"#, true, false),
    (Avro, r#"{"type": "map", "values": "long"}"#, r#"{"type": "map", "values": "int"}"#, true, false),
    (Avro, r#"{"type": "fixed", "name": "F", "size": 1}"#, r#"{"type": "fixed", "name": "F", "size": 2}"#, false, false),
    (Avro, r#"{"type": "enum", "name": "E", "symbols": ["X", "Y"]}"#, r#"{"type": "enum", "name": "E", "symbols": ["X"]}"#, true, false),
    (Avro, r#"{"type": "enum", "name": "E", "symbols": ["X"], "default": "X"}"#, r#"{"type": "enum", "name": "E", "symbols": ["Y"]}"#, true, false),
    (Avro, r#"{"type": "fixed", "name": "G", "aliases": ["F"], "size": 1}"#, r#"{"type": "fixed", "name": "F", "size": 1}"#, true, false),
    (Avro, r#"{"type": "int", "logicalType": "date"}"#, r#""int""#, true, true),
    (Avro, r#""string""#, r#"{"type": "string", "logicalType": "uuid"}"#, true, false),
    (Avro, r#"{"type": "long", "logicalType": "timestamp-millis"}"#, r#"{"type": "long", "logicalType": "timestamp-micros"}"#, false, false),
    (Avro, r#"{"type": "record", "name": "R", "fields": [{"name": "a", "type": "int", "default": 0}]}"#,
        r#"{"type": "record", "name": "R", "fields": [{"name": "b", "type": "int"}]}"#, true, false),
    (Avro, r#"{"type": "record", "name": "R", "fields": [{"name": "a", "type": "int", "aliases": ["b"]}]}"#,
        r#"{"type": "record", "name": "R", "fields": [{"name": "b", "type": "int"}]}"#, true, false),
    (Protobuf, "optional int32 b = 1; optional string c = 2;", "optional int32 a = 1;", true, true),
    (Protobuf, "optional int32 a = 2;", "optional int32 a = 1;", false, false),
    (Protobuf, "optional int64 a = 1;", "optional int32 a = 1;", true, false),
    (Protobuf, "optional uint64 a = 1;", "optional int32 a = 1;", false, false),
    (Protobuf, "optional sint32 a = 1;", "optional int32 a = 1;", false, false),
    (Protobuf, "optional bytes a = 1;", "optional string a = 1;", true, false),
    (Protobuf, "repeated string a = 1;", "optional string a = 1;", true, false),
    (Protobuf, "optional int32 a = 1;", "required int32 a = 1;", true, false),
    (Protobuf, "optional int32 a = 1 [default = 5];", "optional int32 a = 1;", false, false),
    (Protobuf, "optional int32 a = 1; optional int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", true, false),
    (Protobuf, "message P { optional string key = 1; optional int32 value = 2; } repeated P a = 1;", "map<string, int32> a = 1;", true, false),
    (Protobuf, "message I { optional int64 n = 1; } optional I a = 1;", "message I { optional int32 n = 1; } optional I a = 1;", true, false),
    (Protobuf, "enum E { A = 0; B = 1; } optional E a = 1;", "enum E { A = 0; } optional E a = 1;", true, false),
    (Protobuf, "enum E { A = 0; B = 1; C = 2; } optional E a = 1;", "enum E { A = 0; C = 1; B = 2; } optional E a = 1;", false, false),
];

/// Versions of a Protobuf message, and whether the last may follow the others.
const NUMBERS: &[(&[&str], bool)] = &[
    (&["reserved 2 to 4;", "optional int32 a = 4;"], false),
    (&["reserved 2 to 4;", "optional int32 a = 5;"], true),
    (&["optional int32 a = 1;", "", "optional int32 b = 1;"], false),
    (&["optional int32 a = 1;", "", "optional int32 a = 1;"], true),
];

/// A Protobuf schema is given as the body of its one message.
fn whole(kind: SchemaType, text: &str) -> String {
    if kind == Protobuf { format!(r#"syntax = "proto2"; message M {{ {text} }}"#) } else { text.into() }
}

pub(super) async fn run(trial: &Trial) -> Step {
    let dice = &trial.dice;
    for &(kind, text, fitting, others) in PAYLOADS.iter().filter(|_| dice.chance(25)) {
        let schema = Schema::parse(kind, &whole(kind, text), &Reading::default());
        same(text, schema.as_ref().err(), None)?;
        for payload in fitting.iter().chain(others) {
            let fits = schema.as_ref().is_ok_and(|schema| schema.validate(payload).is_ok());
            same((text, payload.escape_ascii().to_string()), fits, fitting.contains(payload))?;
        }
    }

    let changes = Vec::from_iter(dice.shuffled(CHANGES).into_iter().take(12).map(
        |&(kind, one, other, reads, is_read)| {
            let mode = dice.pick(&[Mode::Backward, Mode::Forward]);
            let is_swapped = dice.chance(50);
            let (old, new) = if is_swapped { (one, other) } else { (other, one) };
            (kind, [old, new], mode, if is_swapped == (mode == Mode::Forward) { reads } else { is_read })
        },
    ));
    for turn in 0..2 {
        let add = |(number, (kind, texts, mode, _)): (usize, &(SchemaType, [&str; 2], Mode, bool))| {
            AddVersion::new(format!("{}{number}", trial.name), *kind, whole(*kind, texts[turn]), Some(*mode))
        };
        for (answer, change) in
            trial.burst(changes.iter().enumerate().map(add).collect()).await?.into_iter().zip(&changes)
        {
            same(change, answer.err(), (turn == 1 && !change.3).then_some(Reason::FailedPrecondition))?;
        }
    }

    let (versions, may_follow) = dice.pick(NUMBERS);
    for (number, text) in (1..).zip(versions) {
        let answer = trial.write(AddVersion::new(&trial.name, Protobuf, whole(Protobuf, text), None)).await?;
        unless(answer, &[(number == versions.len() && !may_follow, Reason::FailedPrecondition)])?;
    }
    keep_message(trial).await
}

/// A subject stays with its message, wherever that is in the file.
async fn keep_message(trial: &Trial) -> Step {
    let (dice, subject, mut kept) = (&trial.dice, format!("{}message", trial.name), None);
    for number in 0..3 {
        let names = dice.pick(&[&["A", "B"][..], &["B", "A"], &["B"]]);
        let messages = names.iter().map(|name| format!("message {name} {{}}"));
        let text = format!(r#"syntax = "proto3"; package p{number}; {}"#, String::from_iter(messages));
        let (named, mode) = (
            dice.chance(30).then(|| dice.pick(names)),
            dice.pick(&[Mode::Backward, Mode::Backward, Mode::None]),
        );
        let add = AddVersion::new(&subject, Protobuf, text, Some(mode)).with_message(named.map(String::from));
        let wanted = named.or(kept);
        let is_lacking = wanted.is_some_and(|wanted| !names.contains(&wanted));
        if unless(trial.write(add).await?, &[(is_lacking && mode != Mode::None, Reason::FailedPrecondition)])?
            .is_some()
        {
            kept = wanted.filter(|_| !is_lacking).or(Some(names[0]));
            let stored = schemas::lookup(&trial.view().await?, &subject, None)?.reading.message;
            same("the message", stored.as_deref().or(Some(names[0])), kept)?;
        }
    }
    let (kind, text) =
        dice.pick(&[(JsonSchema, r#"{"type": "text"}"#), (Avro, r#""text""#), (Protobuf, "message")]);
    same(
        text,
        trial.write(AddVersion::new(subject, kind, text, Some(Mode::None))).await?,
        Err(Reason::Invalid),
    )
}
