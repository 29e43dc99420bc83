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
