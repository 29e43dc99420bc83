//! Retention and trimming from the command line, and the disk space that they free.

use quorlog_tests::{Cluster, wait_for};
use serde_json::{Value, json};

use crate::load::files;
use crate::{numbered_lines, quorlog};

fn log(cluster: &Cluster, args: &[&str]) -> Value {
    cluster.run(&[&["log", "--output", "json"], args].concat()).json()
}

#[test]
fn a_reader_or_a_group_behind_a_trim_is_told_so() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe(numbered_lines(0..10), &["append", "l"]).ok();
    cluster.run(&["consume", "l", "--group", "g", "--limit", "1"]).ok();
    assert_eq!(log(&cluster, &["trim", "l", "--below", "4"])["tail"], 4);
    assert_eq!(log(&cluster, &["trim", "l", "--below", "2"])["tail"], 4);
    assert_eq!(cluster.run(&["read", "l"]).text(), numbered_lines(4..10));
    cluster.run(&["read", "l", "--from", "3"]).fails(1, &["trimmed", "oldest kept is 4"]);
    cluster.run(&["consume", "l", "--group", "g"]).fails(1, &["oldest kept is 4", "Reset the group"]);
    cluster.run(&["log", "trim", "l", "--below", "11"]).fails(1, &["head is 10"]);
    cluster.run(&["log", "trim", "missing", "--below", "0"]).fails(1, &["no log named"]);
}

#[test]
fn a_policy_is_shown_and_replaced_whole() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.run(&["append", "l", "kept"]).ok();
    let policy = |args: &[&str]| {
        let shown = log(&cluster, args);
        [shown["max_age_ms"].clone(), shown["max_bytes"].clone(), shown["tail"].clone()]
    };
    assert_eq!(
        policy(&["retain", "l", "--max-age=2h", "--max-bytes=1TiB"]),
        [7_200_000, 1_u64 << 40, 0].map(Value::from)
    );
    assert!(cluster.run(&["log", "show", "l"]).text().contains("at most 2h and 1024GiB"));
    assert_eq!(policy(&["retain", "l", "--max-bytes=1"]), [Value::Null, json!(1), json!(0)]);
    assert_eq!(policy(&["retain", "l", "--forever"]), [Value::Null, Value::Null, json!(0)]);
    for wrong in
        [&[][..], &["--forever", "--max-age=1d"], &["--max-age=0s"], &["--max-age=30"], &["--max-bytes=0"]]
    {
        cluster.run(&[&["log", "retain", "l"], wrong].concat()).fails(2, &[]);
    }
}

#[test]
fn a_quiet_log_gives_back_its_segments_and_its_index_on_every_node() {
    let cluster = quorlog().cluster(3, &["--checkpoint-bytes=1MiB", "--segment-bytes=256KiB"]);
    let fill = "bench append --log l --in-flight 4 --events-per-append 100 --count 100";
    cluster.run(&Vec::from_iter(fill.split(' '))).ok();
    let most_bytes = |kind| {
        let sizes = cluster.nodes.iter().map(|node| files(&node.data_dir(), kind).values().sum::<u64>());
        sizes.max().unwrap()
    };
    wait_for("checkpoints", || {
        (most_bytes("segment-") > 2_000_000 && most_bytes("run-") > 100_000).then_some(())
    });

    assert!(log(&cluster, &["retain", "l", "--max-bytes=100KiB"])["bytes"].as_u64().unwrap() <= 100 << 10);
    wait_for("space by size", || {
        (most_bytes("segment-") < 400_000 && most_bytes("run-") < 30_000).then_some(())
    });
    log(&cluster, &["retain", "l", "--max-age=1s"]);
    wait_for("space by age", || (most_bytes("segment-") == 0).then_some(()));
    assert_eq!(log(&cluster, &["show", "l"])["tail"], 10_000);
}
