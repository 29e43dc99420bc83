//! `schema`, and the logs that enforce one.

use serde_json::json;

use crate::quorlog;

const FIRST: &str = r#"{"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}"#;
const WIDER: &str =
    r#"{"type": "object", "properties": {"id": {"type": "number"}, "note": {"type": "string"}}}"#;

#[test]
fn a_subject_evolves_and_is_enforced_across_a_failover() {
    let mut cluster = quorlog().cluster(3, &[]);
    let add = ["schema", "add", "orders", "--type", "json_schema", "-", "--output", "json"];
    let id = cluster.pipe(FIRST, &add).json()["id"].clone();
    cluster.run(&["schema", "enforce", "l", "orders"]).ok();
    cluster.run(&["append", "l", r#"{"id": 1.5}"#]).fails(1, &["version 1", "field \"id\""]);

    let leader = cluster.leader();
    cluster.nodes[leader].kill();
    assert_eq!(cluster.pipe(format!("\u{feff}{WIDER}"), &add).json()["version"], 2);
    cluster.pipe(FIRST.replace("integer", "string"), &add).fails(1, &["backward", "field \"id\""]);
    cluster.pipe(FIRST, &add).fails(1, &["backward", "version 2"]);
    assert_eq!(
        cluster.pipe(WIDER, &add).json(),
        json!({"subject": "orders", "id": id, "version": 2, "added": false})
    );
    cluster.run(&["append", "l", r#"{"id": 1.5}"#]).ok();

    assert_eq!(cluster.run(&["schema", "show", "orders", "--definition"]).text(), WIDER);
    let first = cluster.run(&["schema", "show", "orders", "--version", "1", "--output", "json"]).json();
    assert_eq!((&first["definition"], &first["enforced_by"]), (&json!(FIRST), &json!(["l"])));
    let listed =
        json!({"subject": "orders", "id": id, "version": 2, "type": "json_schema", "mode": "backward"});
    assert_eq!(cluster.run(&["schema", "list", "--output", "json"]).json_lines(), [listed]);

    cluster.run(&["schema", "delete", "orders"]).fails(1, &["\"l\" enforces"]);
    cluster.run(&["schema", "unenforce", "l"]).ok();
    cluster.run(&["schema", "delete", "orders"]).ok();
    cluster.run(&["schema", "show", "orders"]).fails(1, &["no subject"]);
    cluster.run(&["append", "l", "anything"]).ok();
}

#[test]
fn a_mistake_in_adding_a_schema_is_explained() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.run(&["schema", "add", "s", "--type", "xml"]).fails(2, &["json_schema"]);
    cluster.run(&["schema", "add", "s", "--type", "avro"]).fails(2, &["FILE"]);
    cluster.run(&["schema", "add", "s", "--type", "avro", "missing.avsc"]).fails(1, &["missing.avsc"]);
    cluster
        .pipe("message {", &["schema", "add", "s", "--type", "protobuf", "-"])
        .fails(1, &["not a usable protobuf"]);
    cluster.run(&["schema", "add", "s", "--type", "bytes", "--message", "M"]).fails(2, &["--message"]);
    cluster
        .pipe(r#"edition = "2023"; message M {}"#, &["schema", "add", "s", "--type", "protobuf", "-"])
        .fails(1, &["editions are not supported"]);
    cluster.run(&["schema", "enforce", "l", "s"]).fails(1, &["no subject"]);
    assert_eq!(cluster.run(&["log", "list", "--output", "json"]).text(), "");
}

#[test]
fn appends_and_imports_go_by_the_subjects_message() {
    let cluster = quorlog().cluster(1, &[]);
    let (order, helper) =
        ("message Order { optional string id = 1; }", "message Helper { optional int32 n = 1; }");
    let add = ["schema", "add", "s", "--type", "protobuf", "-"];
    cluster.pipe(order, &add).ok();
    cluster.pipe(format!("{helper} {order}"), &add).ok();
    let renamed = format!("{helper} {}", order.replace("Order", "Sale"));
    cluster.pipe(&renamed, &add).fails(1, &["\"Order\"", "lacks"]);
    cluster.pipe(&renamed, &[&add[..], &["--message", "Sale"]].concat()).ok();
    assert_eq!(cluster.run(&["schema", "show", "s", "--output", "json"]).json()["message"], "Sale");

    cluster.run(&["schema", "enforce", "l", "s"]).ok();
    cluster.run(&["append", "l", "\x08\x01"]).fails(1, &["version 3", "field \"id\""]);
    cluster.run(&["append", "l", "\x0a\x01a"]).ok();
    cluster.pipe(cluster.run(&["export", "l"]).text(), &["import", "l", "-"]).ok();
}

#[test]
fn appends_and_imports_check_formats() {
    let cluster = quorlog().cluster(1, &[]);
    let schema = r#"{"properties": {"to": {"format": "email"}}}"#;
    cluster.pipe(schema, &["schema", "add", "s", "--type", "json_schema", "-"]).ok();
    cluster.run(&["schema", "enforce", "l", "s"]).ok();
    cluster.run(&["append", "l", r#"{"to": "a@b.c"}"#]).ok();
    cluster.run(&["append", "l", r#"{"to": "a"}"#]).fails(1, &["field \"to\"", "email"]);
    cluster.pipe(r#"{"to": "a"}"#, &["import", "l", "-", "--raw"]).fails(1, &["line 1:", "email"]);
}
