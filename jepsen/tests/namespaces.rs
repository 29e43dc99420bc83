//! The `jepsen` command with `--network namespaces`, on the server that `cargo test --workspace` builds.

#![cfg(feature = "harness")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use quorlog_tests::{Process, wait_for};
use rustix::process::Signal;

fn start(out: &Path, flags: &str) -> Process {
    let jepsen = Path::new(env!("CARGO_BIN_EXE_jepsen"));
    let server =
        std::env::var_os("QUORLOG_TEST_BINARY").map_or(jepsen.with_file_name("quorlog"), PathBuf::from);
    let mut command = Command::new(jepsen);
    command.args(["run", "--network", "namespaces", "--seed", "1"]).args(flags.split(' '));
    Process::spawn(command.arg("--binary").arg(server).arg("--out").arg(out))
}

/// The network namespace of each process that has `out` among its arguments.
fn namespaces_in_use(out: &Path) -> Vec<PathBuf> {
    let of_run = |process: PathBuf| {
        let arguments = String::from_utf8_lossy(&fs::read(process.join("cmdline")).ok()?).into_owned();
        arguments.contains(out.to_str()?).then(|| fs::read_link(process.join("ns/net")).ok())?
    };
    let mut found =
        Vec::from_iter(fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| of_run(entry.path())));
    found.sort();
    found.dedup();
    found
}

fn left_in(out: &Path) -> Vec<String> {
    let mut left = Vec::from_iter(
        out.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    left.sort();
    left
}

#[test]
#[ignore = "needs root"]
fn a_run_passes_while_its_partitions_drop_packets() {
    let out = tempfile::tempdir().unwrap();
    let said = start(out.path(), "--time 15s --nemesis partition,bridge,one-way,slow").wait().text();
    let dropped = said.lines().find_map(|line| line.strip_prefix("packets dropped by cuts: "));
    assert!(dropped.unwrap().parse::<u64>().unwrap() > 0, "{said}");
    assert_eq!(left_in(out.path()), ["history.jsonl", "n1.log", "n2.log", "n3.log", "report.html"]);
    assert!(namespaces_in_use(out.path()).is_empty());
}

#[test]
#[ignore = "needs root"]
fn a_run_keeps_out_of_the_hosts_network_and_leaves_no_process_after_a_signal() {
    for signal in [Signal::INT, Signal::KILL] {
        let out = tempfile::tempdir().unwrap();
        let mut run = start(out.path(), "--workload seats --nemesis partition");
        wait_for("a partition", || run.stderr().contains("partition").then_some(()));
        let used = namespaces_in_use(out.path());
        assert_eq!(used.len(), 4, "the hub and three nodes: {used:?}");
        assert!(!used.contains(&fs::read_link("/proc/self/ns/net").unwrap()));

        run.signal(signal);
        let finished = run.wait();
        wait_for("the servers to end", || namespaces_in_use(out.path()).is_empty().then_some(()));
        if signal == Signal::INT {
            finished.fails(1, &["interrupted"]);
            assert_eq!(left_in(out.path()), ["n1.log", "n2.log", "n3.log"]);
        }
    }
}
