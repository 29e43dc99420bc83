//! Schemas and payloads that are small to send and costly to check, against nodes whose memory is capped.

use quorlog_tests::Cluster;
use serde_json::{Value, json};

use crate::quorlog;

/// A node that asks for over 2 GiB of data ends, and takes nothing else down with it.
fn capped(size: usize) -> Cluster {
    quorlog().under_ulimit("-d 2097152").cluster(size, &[])
}

fn enforce(cluster: &Cluster, name: &str, schema: &Value) {
    cluster.pipe(schema.to_string(), &["schema", "add", name, "--type", "json_schema", "-"]).ok();
    cluster.run(&["schema", "enforce", name, name]).ok();
}

#[track_caller]
fn assert_peak_below(cluster: &Cluster, limit_mib: u64) {
    for peak_mib in cluster.nodes.iter().filter_map(|node| Some(node.peak_memory_bytes()? >> 20)) {
        eprintln!("peak memory {peak_mib} MiB");
        assert!(peak_mib < limit_mib, "{peak_mib} MiB");
    }
}

#[test]
fn a_deep_payload_under_a_recursive_schema_gets_its_verdict() {
    let cluster = capped(3);
    let node = |op| json!({"properties": {"op": {"const": op}, "args": {"items": {"$ref": "#"}}}, "required": ["op", "args"]});
    let leaf = json!({"properties": {"is": {"type": "boolean"}}, "required": ["is"]});
    enforce(
        &cluster,
        "rules",
        &json!({"type": "object", "oneOf": [node("and"), node("or"), node("not"), leaf]}),
    );
    let nested =
        |leaf| format!(r#"{}{{"is":{leaf}}}{}"#, r#"{"op":"and","args":["#.repeat(15), "]}".repeat(15));

    cluster.run(&["append", "rules", &nested("true")]).ok();
    let field = format!("field \"{}is\"", "args.0.".repeat(15));
    cluster.run(&["append", "rules", &nested("7")]).fails(1, &["nothing was stored", &field, "\"boolean\""]);
    cluster.run(&["append", "other", "x"]).ok();
    assert_peak_below(&cluster, 128);
}

#[test]
fn many_subjects_with_wide_patterns_take_little_memory() {
    let cluster = capped(1);
    for subject in 0..20 {
        let property = |n| {
            (format!("p{n}"), json!({"pattern": format!(r"^\p{{L}}{{1,{}}}-{subject}-{n}$", 10 + n % 10)}))
        };
        let name = format!("s{subject}");
        enforce(&cluster, &name, &json!({"properties": (0..25).map(property).collect::<Value>()}));
        cluster.run(&["append", &name, &format!(r#"{{"p3": "Zoë-{subject}-3"}}"#)]).ok();
    }
    cluster.run(&["append", "s0", r#"{"p3": "Z0ë-0-3"}"#]).fails(1, &["field \"p3\""]);
    assert_peak_below(&cluster, 128);
}

#[test]
fn the_largest_payload_of_tiny_values_takes_little_memory() {
    let cluster = capped(1);
    enforce(&cluster, "l", &json!({"items": {"type": ["object", "integer"]}}));
    for item in [r#"{"a":0},"#, "0,"] {
        let payload = |last| format!("[{}{last}]", item.repeat(4_180_000 / item.len()));
        // Validation gives way to the other tests, so it can take long.
        cluster.pipe(payload("0"), &["append", "l", "--timeout", "5m"]).ok();
    }
    assert_peak_below(&cluster, 192);
}

#[test]
fn validation_past_its_limit_is_refused_by_name() {
    let cluster = capped(1);
    enforce(&cluster, "l", &json!({"items": {"allOf": vec![json!({"minLength": 0}); 5000]}}));
    let refused = cluster.pipe(json!(vec![0; 5000]).to_string(), &["append", "l"]);
    refused.fails(1, &["0 lines stored", "too costly", "10000000 steps"]);
    cluster.run(&["append", "l", "[0]"]).ok();
}
