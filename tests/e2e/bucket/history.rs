//! A cluster that keeps its history in the bucket.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use jepsen::harness::{self, Nemesis, NetworkKind, Settings};
use quorlog_tests::{Node, Process, wait_for};
use serde_json::json;

use super::s3::{BUCKET, S3, Trouble};
use crate::load::files;
use crate::quorlog;

const DOWN: Trouble = Trouble::Refuse("503 Service Unavailable", false);

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
#[ignore = "it needs SeaweedFS"]
fn a_history_leaves_the_disks_and_survives_an_outage_a_wipe_an_erasure_and_a_restore() {
    let (s3, url) = (S3::start(), format!("s3://{BUCKET}/history"));
    let (quorlog, flag) = (quorlog().with_env(s3.env()), format!("--object-store={url}"));
    let sizes = "--local-bytes=512KiB --checkpoint-bytes=256KiB --segment-bytes=128KiB --cache-bytes=1MiB";
    let mut cluster = quorlog.cluster(3, &[&[&*flag][..], &words(sizes)].concat());
    cluster.run(&words("append l the-first-secret --tag customer=ada")).ok();
    cluster.run(&words("bench append --log l --events-per-append 100 --in-flight 2 --count 150")).ok();
    for node in &cluster.nodes {
        let is_within =
            || node.run(&words("log show l --output json")).json()["local_bytes"].as_u64() < Some(600_000);
        wait_for("the uploads", || is_within().then_some(()));
    }
    assert!(files(&cluster.nodes[0].data_dir(), "segment").values().sum::<u64>() < 1_500_000);
    assert!(cluster.nodes[0].get("/metrics").unwrap().1.contains("quorlog_object_store_failing 0"));
    let all = cluster.run(&words("export l")).text();
    assert_eq!(all.lines().count(), 15_001);

    s3.after(0, DOWN);
    cluster
        .run(&words("append l again --tag customer=ada --unless-tag customer=ada"))
        .fails(3, &["position 0"]);
    cluster.run(&words("append l new --tag customer=bob --unless-tag customer=bob")).ok();
    assert_eq!(cluster.run(&words("read l --tag customer=bob")).text(), "new\n");
    cluster
        .run(&words("read l --tag customer=ada --timeout 3s"))
        .fails(1, &["object store has failed", "503"]);
    let consumer =
        Process::spawn(&mut cluster.nodes[0].command(&words("consume l --group early --timeout 3s")));
    wait_for("the cause", || consumer.stderr().contains("object store has failed").then_some(()));
    drop(consumer);
    s3.after(0, Trouble::None);
    let problem =
        || cluster.nodes[0].run(&words("cluster status --output json")).json()["object_store_problem"].take();
    wait_for("the store to answer", || problem().is_null().then_some(()));
    s3.after(0, Trouble::Stall);
    let unfinished = tempfile::tempdir().unwrap();
    cluster.nodes[0]
        .run(&["backup", unfinished.path().to_str().unwrap()])
        .fails(1, &["object store has failed"]);
    assert!(problem().is_string(), "a store that hangs goes unreported");
    s3.after(0, Trouble::None);

    cluster.nodes[2].kill();
    std::fs::remove_dir_all(cluster.nodes[2].data_dir()).unwrap();
    cluster.nodes[2].restart();
    assert!(cluster.nodes[2].run(&words("export l")).text().starts_with(&all));
    for kind in ["", " --shared"] {
        let line = format!("consume l --group g{} --limit 15002 --output json{kind}", kind.len());
        assert_eq!(cluster.run(&words(&line)).json_lines().len(), 15_002);
    }

    let backups = format!("s3://{BUCKET}/backups");
    cluster.run(&["backup", &backups]).ok();
    let purged = cluster.run(&words("erase l --tag customer=ada --output json")).json();
    assert_eq!((&purged["purged"][3], &purged["down"]), (&json!("the object store"), &json!([])));
    let mut restored = Node::new(&quorlog, "restored");
    let restore = format!("restore {backups} --data-dir {}", restored.data_dir().display());
    cluster.run(&words(&restore)).fails(1, &["--object-store"]);
    cluster.run(&words(&format!("{restore} {flag}"))).ok();
    restored.flags.push(flag);
    restored.restart();
    assert!(restored.run(&words("export l")).text().starts_with(&all));
    restored.run(&words("log destroy l --purge")).ok();
    assert!(cluster.run(&words("export l")).text().lines().skip(1).take(15_000).eq(all.lines().skip(1)));
}

#[test]
#[ignore = "it needs SeaweedFS"]
fn every_workload_keeps_its_promises_while_the_store_fails() {
    let (s3, out) = (S3::start(), tempfile::tempdir().unwrap());
    let binary =
        std::env::var_os("QUORLOG_TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_quorlog").into());
    // Under these faults the first outlines come after about 15 s.
    let seconds = std::env::var("QUORLOG_TEST_HARNESS_SECONDS").map_or(25, |text| text.parse().unwrap());
    let settings = Settings {
        workloads: Vec::new(),
        nemeses: vec![Nemesis::Kill, Nemesis::Pause, Nemesis::Partition, Nemesis::Wipe],
        nodes: 3,
        network: NetworkKind::Proxies,
        time: Duration::from_secs(seconds),
        think: Duration::from_millis(50),
        seed: Some(1),
        binary: Some(binary.into()),
        planted_bug: None,
        object_store: Some(format!("s3://{BUCKET}/harness")),
        server_env: s3.env(),
        out: Some(out.path().into()),
    };
    let (running, ended) = mpsc::channel::<()>();
    let findings = std::thread::scope(|scope| {
        let s3 = &s3;
        scope.spawn(move || {
            let troubles = [DOWN, Trouble::Flip, Trouble::Slow(Duration::from_millis(200)), Trouble::Cut];
            for trouble in troubles.into_iter().flat_map(|trouble| [Trouble::None, trouble]).cycle() {
                s3.after(0, trouble);
                if ended.recv_timeout(Duration::from_millis(1500)) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        });
        let _until_the_end = running;
        harness::run(&settings).unwrap()
    });
    println!("{findings}");
    assert!(findings.report.passed());
    let logs = ["n1.log", "n2.log", "n3.log"]
        .map(|log| std::fs::read_to_string(out.path().join(log)).unwrap())
        .concat();
    assert!(logs.contains("keeps only their outlines") && logs.contains("the object store has failed"));
}
