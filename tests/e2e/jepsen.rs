//! A short run of the harness for real processes: every workload, under the faults that need no special build.

use std::time::Duration;

use jepsen::History;
use jepsen::harness::{self, Nemesis, NetworkKind, Settings};

#[test]
fn every_workload_keeps_its_promises_through_a_kill_a_pause_and_a_partition() {
    let out = tempfile::tempdir().unwrap();
    let binary =
        std::env::var_os("QUORLOG_TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_quorlog").into());
    let findings = harness::run(&Settings {
        workloads: Vec::new(),
        nemeses: vec![Nemesis::Kill, Nemesis::Pause, Nemesis::Partition],
        nodes: 3,
        network: NetworkKind::Proxies,
        time: Duration::from_secs(10),
        think: Duration::from_millis(100),
        seed: Some(1),
        binary: Some(binary.into()),
        planted_bug: None,
        object_store: None,
        server_env: Vec::new(),
        out: Some(out.path().into()),
    })
    .unwrap();
    assert!(findings.report.passed(), "{findings}");

    let saved = std::fs::read(out.path().join("history.jsonl")).unwrap();
    assert!(History::read_from(&saved[..]).unwrap() == findings.history);
    let mut left = Vec::from_iter(out.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
    left.sort();
    assert_eq!(left, ["history.jsonl", "n1.log", "n2.log", "n3.log", "report.html"]);
}
