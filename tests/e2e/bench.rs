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

#[test]
fn consume_takes_each_event_once_through_either_kind_of_group_and_removes_the_group() {
    let cluster = quorlog().cluster(1, &[]);
    let consume = ["bench", "consume", "--log", "kept", "--preload", "3000", "--output", "json"];
    for kind in [&[][..], &["--lanes", "4"]] {
        assert_eq!(cluster.run(&[&consume, kind].concat()).json()["events"], 3000);
    }
    assert_eq!(cluster.run(&["group", "list", "kept", "--output", "json"]).text(), "");
    cluster.run(&["bench", "consume", "--count", "5"]).fails(2, &["--preload"]);
}
