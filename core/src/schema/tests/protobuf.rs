use super::*;

const PROTOBUF: SchemaType = SchemaType::Protobuf;

pub const ORDER: &str = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto"; // Don't {{{
    message Order { string id = 1; repeated fixed32 sizes = 2; Order parent = 3; google.protobuf.Timestamp at = 4; }
    message Unused { int32 id = 1; }"#;

#[test]
fn validation_reads_the_first_message_and_names_the_field() {
    let order = schema(PROTOBUF, ORDER);
    assert_eq!(order.validate(b"\x0a\x01a\x12\x04abcd\x15abcd\x22\x02\x08\x01"), Ok(()));
    assert_eq!(order.validate(b"\x48\x01\x53\x08\x01\x54"), Ok(()), "unknown fields pass");
    assert_eq!(fault(order.validate(b"\x08\x01")).unwrap(), "id");
    assert_eq!(fault(order.validate(b"\x1a\x03\x0a\x01\xff")).unwrap(), "parent.id");
    assert_eq!(fault(order.validate(b"\x12\x03abc")).unwrap(), "sizes");
    assert!(order.validate(br#"{"id": "a"}"#).is_err());
    assert!(order.validate(&[0x53; 100_000]).unwrap_err().to_string().contains("nested"));
}

#[test]
fn a_required_field_must_be_there() {
    let old = schema(PROTOBUF, r#"syntax = "proto2"; message M { required int32 n = 1; }"#);
    assert_eq!((old.validate(b"\x08\x01"), fault(old.validate(b""))), (Ok(()), Some("n".into())));
    let loose = schema(PROTOBUF, r#"syntax = "proto2"; message M { optional int32 n = 1; }"#);
    assert_eq!((loose.reads(&old), fault(old.reads(&loose))), (Ok(()), Some("M.n".into())));
}

#[test]
fn a_schema_is_one_file_of_bounded_depth_with_a_message() {
    assert!(refusal(PROTOBUF, r#"import "Cargo.toml"; message M {}"#).contains("well-known"));
    assert!(refusal(PROTOBUF, r#"syntax = "proto3";"#).contains("no message"));
    assert!(refusal(PROTOBUF, "syntax = \"proto3\";\nmessage M { Nope a = 1; }").contains(":2:"));
    assert!(refusal(PROTOBUF, &format!("option (a) = {}", "{a /* } */ ".repeat(10_000))).contains("nested"));
    assert!(refusal(PROTOBUF, &format!("package a{};", ".a".repeat(10_000))).contains("name"));
    assert!(refusal(PROTOBUF, &format!("package {0}.{0};", "a".repeat(200))).contains("bytes"));
    assert!(refusal(PROTOBUF, &format!("option (o){} = {{}};", ".o".repeat(60_000))).contains("parts"));
}

#[test]
fn compatibility_goes_by_number_and_names_the_field() {
    let inner = |kind: &str| format!("message I {{ M up = 1; {kind} n = 2; }} map<string, I> a = 1;");
    check_evolution(
        PROTOBUF,
        |body| format!(r#"syntax = "proto3"; message M {{ {body} }}"#),
        &[
            ("int32 a = 1; string b = 2;", "int32 a = 1;", None),
            ("int32 a = 1;", "int32 a = 1; string b = 2;", None),
            ("int32 renamed = 1;", "int32 a = 1;", None),
            ("int32 a = 2;", "int32 a = 1;", Some("M.a")),
            ("int64 a = 1;", "int32 a = 1;", None),
            ("int32 a = 1;", "int64 a = 1;", Some("M.a")),
            ("sint32 a = 1;", "int32 a = 1;", Some("M.a")),
            ("string a = 1;", "int32 a = 1;", Some("M.a")),
            ("repeated string a = 1;", "string a = 1;", None),
            ("string a = 1;", "repeated string a = 1;", Some("M.a")),
            ("optional int32 a = 1; optional int32 b = 2;", "int32 a = 1; int32 b = 2;", None),
            ("oneof o { int32 a = 1; int32 b = 2; }", "int32 a = 1;", None),
            ("oneof o { int32 a = 1; int32 b = 2; }", "int32 a = 1; int32 b = 2;", Some("M.b")),
            (&inner("bytes"), &inner("string"), None),
            (&inner("string"), &inner("bytes"), Some("I.n")),
        ],
    );
}

#[test]
fn an_enum_value_keeps_its_number() {
    check_evolution(
        PROTOBUF,
        |values| {
            format!(
                r#"syntax = "proto3"; message M {{ map<string, E> e = 1; }} enum E {{ Z = 0; {values} }}"#
            )
        },
        &[
            ("A = 2; B = 1;", "A = 1; B = 2;", Some("EEntry.value")),
            ("A = 2;", "A = 1;", Some("EEntry.value")),
            ("B = 1;", "A = 1; B = 2;", Some("EEntry.value")),
            ("A = 1;", "reserved 1;", Some("EEntry.value")),
            ("B = 2; A = 1;", "A = 1; B = 2;", None),
            ("RENAMED = 1;", "A = 1;", None),
            ("A = 1; B = 2;", "A = 1;", None),
            ("A = 1; reserved 2;", "A = 1; B = 2;", None),
            ("option allow_alias = true; A = 1; B = 1;", "A = 1;", None),
        ],
    );
}

#[test]
fn a_value_keeps_its_meaning() {
    let known = |name: &str| format!("optional google.protobuf.{name} a = 1;");
    let entries = "message P { optional string key = 1; optional int32 value = 2; } repeated P a = 1;";
    let extended = "extensions 5 to 9; extend M { optional string x = 5; }";
    check_evolution(
        PROTOBUF,
        |body| {
            let imports = ["timestamp", "duration", "wrappers"]
                .map(|name| format!(r#"import "google/protobuf/{name}.proto";"#));
            format!(
                r#"syntax = "proto2"; {} message M {{ {body} }} enum Size {{ S = 0; L = 1; }} enum Color {{ R = 0; G = 1; }}
                message Payment {{ optional int64 cents = 1; }} message Refund {{ optional int64 cents = 1; }}"#,
                imports.concat()
            )
        },
        &[
            ("optional int32 a = 1 [default = 5];", "optional int32 a = 1;", Some("M.a")),
            ("optional int64 a = 1 [default = 5];", "optional int32 a = 1 [default = 5];", None),
            ("optional int32 a = 1 [default = 5];", "required int32 a = 1;", None),
            (
                "enum E { B = 2; A = 1; } optional E a = 1;",
                "enum E { A = 1; B = 2; } optional E a = 1;",
                Some("M.a"),
            ),
            (
                "enum E { A = 1; } optional E a = 1;",
                "enum E { A = 1; B = 2; } optional E a = 1;",
                Some("M.a"),
            ),
            ("optional Size a = 1;", "optional Color a = 1;", Some("M.a")),
            ("optional Refund a = 1;", "optional Payment a = 1;", Some("M.a")),
            (
                "message Paid { optional int64 cents = 1; } optional Paid a = 1;",
                "optional Payment a = 1;",
                None,
            ),
            (&known("Int64Value"), &known("Timestamp"), Some("M.a")),
            (&known("Duration"), &known("Timestamp"), Some("M.a")),
            (&known("Int64Value"), &known("Int32Value"), None),
            ("map<string, int32> a = 1;", entries, Some("M.a")),
            (entries, "map<string, int32> a = 1;", None),
            ("optional int32 x = 5;", extended, Some("M.x")),
            ("optional string x = 5;", extended, None),
            ("optional int32 b = 2;", "reserved 2 to 4;", Some("M.b")),
            ("reserved 2 to 4;", "optional int32 b = 2;", None),
        ],
    );
}

#[test]
fn only_the_newer_version_is_bound_by_a_reserved_number() {
    let version = |body| schema(PROTOBUF, &format!(r#"syntax = "proto3"; message M {{ {body} }}"#));
    let (uses, reserves) = (version("int32 a = 1;"), version("reserved 1;"));
    let forward = |old: &Schema, new: &Schema| {
        fault(new.outline().follows(old.outline(), old.outline(), Direction::Forward, &Budget::new(1000)))
    };
    assert_eq!((forward(&uses, &reserves), forward(&reserves, &uses)), (None, Some("M.a".into())));
}

#[test]
fn a_number_that_has_been_dropped_returns_only_under_its_own_name() {
    let version = |body: &str| schema(PROTOBUF, &format!(r#"syntax = "proto3"; message M {{ {body} }}"#));
    type Wrap = fn(&str) -> String;
    let places: [(Wrap, [&str; 2], &str); 3] = [
        (str::to_owned, ["string email = 2;", "string phone = 2;"], "M.phone"),
        (|body| format!("message I {{ {body} }} I i = 1;"), ["bool paid = 2;", "bool void = 2;"], "I.void"),
        (|body| format!("enum E {{ Z = 0; {body} }} E e = 1;"), ["PAID = 2;", "VOID = 2;"], "M.e"),
    ];
    for (wrap, [old, new], field) in places {
        let [first, without, renamed] = [old, "", new].map(|body| version(&wrap(body)));
        for direction in [Direction::Backward, Direction::Forward] {
            let follows = |new: &Schema, latest: &Schema| {
                fault(new.outline().follows(first.outline(), latest.outline(), direction, &Budget::new(9999)))
            };
            assert_eq!(follows(&renamed, &without).as_deref(), Some(field));
            assert_eq!([follows(&first, &without), follows(&renamed, &first)], [None, None]);
        }
    }
}

#[test]
fn payloads_encode_the_message_that_the_reading_names() {
    let text =
        r#"syntax = "proto3"; package p; message Helper { int32 id = 1; } message Order { string id = 1; }"#;
    let parse = |name: &str| {
        Schema::parse(PROTOBUF, text, &Reading { message: Some(name.into()), ..Reading::default() })
    };
    for order in ["Order", "p.Order"].map(|name| parse(name).unwrap()) {
        assert!(order.validate(b"\x0a\x01a").is_ok() && order.validate(b"\x08\x01").is_err());
    }
    assert_eq!(parse("Gone").err().unwrap().to_string(), r#"it declares no message "Gone""#);
}

#[test]
fn an_edition_is_refused_by_name() {
    for text in [r#"edition = "2023"; message M {}"#, "// Orders.\n/* a */ edition='2024';"] {
        assert!(refusal(PROTOBUF, text).contains("editions are not supported"), "{text}");
    }
    schema(PROTOBUF, "// edition\nsyntax = \"proto3\"; message Book { int32 edition = 1; }");
}
