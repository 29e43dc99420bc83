//! What cannot be undone is described at a terminal, and waits for a yes. util-linux's `script` is the terminal.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use quorlog_proto::danube::edge::RegisterEdgeRequest;
use quorlog_proto::danube::edge::edge_replicator_service_client::EdgeReplicatorServiceClient;
use quorlog_tests::{Cluster, Finished, Process, wait_for};
use serde_json::Value;

use crate::{numbered_lines, quorlog};

const QUESTION: &str = "[y/N]";

/// Runs a line in a pseudo-terminal, and types `answer` if it asks. What the terminal shows is in `stderr`.
fn at_terminal(cluster: &Cluster, line: &str, answer: &str) -> Finished {
    let inner = cluster.command(&[]);
    let mut command = Command::new("script");
    command.args(["--quiet", "--return", "--command", &format!("\"$BINARY\" {line}"), "/dev/null"]);
    command.env("BINARY", inner.get_program()).env("SHELL", "/bin/sh");
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    let (mut process, mut keyboard) = Process::spawn_with_pipe(&mut command);
    let shown = |process: &Process| String::from_utf8_lossy(&process.stdout()).into_owned();
    wait_for("a question or the end", || {
        (!process.is_running() || shown(&process).contains(QUESTION)).then_some(())
    });
    if shown(&process).contains(QUESTION) {
        keyboard.write_all(answer.as_bytes()).unwrap();
    }
    Finished { code: process.wait().code, stdout: Vec::new(), stderr: shown(&process) }
}

fn run(cluster: &Cluster, line: &str) -> Finished {
    cluster.run(&Vec::from_iter(line.split(' ')))
}

fn tail(cluster: &Cluster) -> Value {
    run(cluster, "log show l --output=json").json()["tail"].clone()
}

/// The log `l` has ten events. The group `slow` has consumed three, and `done` all.
fn with_a_slow_group(size: usize) -> Cluster {
    let cluster = quorlog().cluster(size, &[]);
    cluster.pipe(numbered_lines(0..10), &["append", "l", "--session=input"]).ok();
    run(&cluster, "consume l --group=slow --limit=3").ok();
    run(&cluster, "consume l --group=done --limit=10").ok();
    cluster
}

#[test]
fn a_trim_says_what_a_group_would_miss_and_only_a_yes_lets_it_go_on() {
    let cluster = with_a_slow_group(1);
    for answer in ["n\n", "\n", "yes please\n", "\u{4}"] {
        let words =
            ["lose 5 events", "0 to 4", "\"slow\" has not consumed up to 2 ", "nothing has been changed"];
        let declined =
            at_terminal(&cluster, "log trim l --below 5 --trimmed forget", answer).fails(1, &words);
        assert!(!declined.stderr.contains("\"done\""));
    }
    let log = run(&cluster, "log show l --output=json").json();
    assert!(log["tail"] == 0 && log["trimmed"] == "undeclared", "{log}");

    at_terminal(&cluster, "log trim l --below 5", "y\n").fails(0, &[QUESTION]);
    assert_eq!(tail(&cluster), 5);
    for unasked in ["log trim l --below 5", "log retain l --forever", "log trim l --below 6 --yes"] {
        assert!(!at_terminal(&cluster, unasked, "n\n").ok().stderr.contains(QUESTION), "{unasked}");
    }
    assert_eq!(tail(&cluster), 6);
    assert_eq!(run(&cluster, "log trim l --below 7").ok().stderr, "the tail is now 7 in log \"l\"\n");
}

#[test]
fn a_dry_run_of_retention_foretells_what_goes() {
    let cluster = with_a_slow_group(1);
    std::thread::sleep(Duration::from_millis(2));
    assert!(run(&cluster, "log retain l --max-age 1ms --dry-run").text().contains("lose 10 events at once"));
    let young = run(&cluster, "log retain l --max-age 1d --dry-run").text();
    assert!(
        young.contains("lose 0 events") && young.contains("\"slow\" has not consumed 7 events"),
        "{young}"
    );

    let foretold = run(&cluster, "log retain l --max-bytes 100 --dry-run --yes --output=json").json();
    assert_eq!(tail(&cluster), 0);
    run(&cluster, "log retain l --max-bytes 100").ok();
    let words = format!("lose about {} events", tail(&cluster));
    assert!(foretold["losses"][0].as_str().unwrap().contains(&words), "{words:?} is not in {foretold}");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_command_that_cannot_be_undone_asks_first() {
    let cluster = with_a_slow_group(2);
    run(&cluster, "snapshot add l cart 3 saved").ok();
    run(&cluster, "schema add words --type string").ok();
    let timer = run(&cluster, "timer create l later --in 2days").text();
    let edge = RegisterEdgeRequest { edge_name: "e".into(), ..RegisterEdgeRequest::default() };
    EdgeReplicatorServiceClient::new(cluster.nodes[0].channel()).register_edge(edge).await.unwrap();

    // Had the dry run or the no changed anything, the run after it would fail or say something else.
    for (line, words) in [
        ("group reset l slow --to head", "skip up to 7 events"),
        ("group delete l slow", "progress at position 10"),
        ("snapshot delete l cart", "lose 1 snapshot"),
        ("session delete l input", "stored 10 events"),
        (&format!("timer cancel l {}", timer.trim()), "never stored"),
        ("schema delete words", "with 1 version"),
        ("edge reset e", "stored twice"),
        ("edge delete e", "registration"),
        ("log retain l --max-bytes 100", "of its 10 events"),
        ("log archive l", "read-only"),
        ("log destroy l", "1 group"),
        ("cluster remove n2", "leaves 1 member"),
    ] {
        let said = run(&cluster, &format!("{line} --dry-run")).text();
        assert!(said.contains(words), "{line}: {said}");
        at_terminal(&cluster, line, "n\n").fails(1, &[words, QUESTION]);
        at_terminal(&cluster, line, "YES\n").fails(0, &[words, QUESTION]);
    }
    assert_eq!(cluster.nodes[0].run(&["log", "list", "--output=json"]).text(), "");
}

#[test]
fn a_token_that_would_lock_the_administrator_out_is_asked_about() {
    let cluster = quorlog().cluster(1, &[]);
    at_terminal(&cluster, "token create reader --read 'l*'", "n\n").fails(1, &["first token", "--admin ''"]);
    let admin = at_terminal(&cluster, "token create admin --admin ''", "n\n").ok().stderr;
    let as_admin = |line: &str| at_terminal(&cluster, &format!("{line} --token {}", admin.trim()), "n\n");
    as_admin("token create reader --read 'l*'").ok();
    as_admin("token revoke admin").fails(1, &["No other token can manage", QUESTION]);
    as_admin("token revoke reader --yes").ok();
}
