//! `quorlog bench`.

use serde_json::json;

use crate::quorlog;

#[test]
fn each_workload_counts_its_events_and_leaves_only_a_log_that_was_named() {
    let cluster = quorlog().cluster(1, &[]);
    for (flags, events) in [
        ("append --events-per-append 3 --log kept", 60),
        ("conditional --preload 1500", 20),
        ("read --preload 1500", 200),
        ("scan --preload 55", 1100),
    ] {
        let args: Vec<_> =
            ["bench", "--count", "20", "--output", "json"].into_iter().chain(flags.split(' ')).collect();
        let report = cluster.run(&args).json();
        assert_eq!([&report["operations"], &report["events"]], [20, events], "with {flags}");
        assert!(report["latency_ms"]["p99"].as_f64().unwrap() > 0.0);
    }
    let left = cluster.run(&["log", "list", "--output", "json"]).json();
    assert_eq!([&left["name"], &left["head"]], [&json!("kept"), &json!(60)]);
    cluster.run(&["bench", "read", "--log", "kept", "--preload", "60"]).fails(1, &["a student has 0 events"]);
}
