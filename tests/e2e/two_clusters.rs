//! A client stays with one cluster, whatever answers at its addresses.

use std::fs;
use std::time::Duration;

use quorlog_net::client::{Client, Code, Config};
use quorlog_tests::{Node, PATIENCE, Port, Process, wait_for};

use crate::{event, quorlog};

fn has_no_log(node: &Node) -> bool {
    node.run(&["log", "list", "--output=json"]).text().is_empty()
}

#[test]
fn a_server_list_that_spans_two_clusters_is_refused_whatever_the_token() {
    let [first, second] = ["the-first-root-token", "the-second-root-token"].map(|token| {
        let mut node = Node::new(&quorlog(), "n1");
        node.root_token = Some(token);
        node.restart();
        node
    });
    let narrow = first.run(&["token", "create", "writer", "--write=l*"]).text();
    let dead = Port::reserve();
    let list = [dead.address(), first.address(), second.address()].join(",");
    for verb in
        [&["append", "l", "x", "--token", &narrow][..], &["log", "create", "l"], &["cluster", "status"]]
    {
        let words = ["spans two clusters", &first.address(), &second.address()];
        let refused = first.run(&[verb, &["--server", &list]].concat()).fails(1, &words);
        assert!(!refused.stderr.contains("outcome unknown"));
    }
    assert!(has_no_log(&first) && has_no_log(&second));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_does_not_fail_over_to_a_stranger_that_was_silent_at_first() {
    let (mut own, mut other) = (quorlog().cluster(1, &[]), quorlog().cluster(1, &[]));
    let (own, other) = (&mut own.nodes[0], &mut other.nodes[0]);
    let connect =
        |timeout| Client::new(Config::new([own.address(), other.address()]).timeout(timeout)).unwrap();
    let (patient, hasty) = (connect(PATIENCE), connect(Duration::from_secs(2)));
    other.pause();
    patient.append("l", event("first")).await.unwrap();
    while hasty.log("l").await.is_err_and(|error| error.code() == Code::Unavailable) {}
    other.resume();

    own.kill();
    let refusal = hasty.create_log("m").await.unwrap_err();
    assert_eq!(refusal.code(), Code::FailedPrecondition, "{refusal}");
    let waiting = tokio::spawn(async move { patient.append("l", event("second")).await });
    own.restart();
    waiting.await.unwrap().unwrap();
    assert_eq!(own.run(&["read", "l"]).text(), "first\nsecond\n");
    assert!(has_no_log(other));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_outlives_its_cluster_writes_nothing_to_the_restored_one() {
    let (mut cluster, backup) = (quorlog().cluster(1, &[]), tempfile::tempdir().unwrap());
    let (node, backup) = (&mut cluster.nodes[0], backup.path().to_str().unwrap());
    let client = node.client();
    client.append("l", event("kept")).await.unwrap();
    node.run(&["backup", backup]).ok();
    let mut follower = Process::spawn(&mut node.command(&["read", "l", "--follow"]));
    wait_for("the follower", || (!follower.stdout().is_empty()).then_some(()));

    node.kill();
    fs::remove_dir_all(node.data_dir()).unwrap();
    quorlog().run(&["restore", backup, "--data-dir", node.data_dir().to_str().unwrap()]).ok();
    node.restart();
    assert_eq!(client.create_log("m").await.unwrap_err().code(), Code::LogReplaced);
    for log in ["l", "new"] {
        assert_eq!(client.append(log, event("stale")).await.unwrap_err().code(), Code::LogReplaced);
    }
    follower.wait().fails(1, &["began with cluster", "restored"]);
    assert_eq!(node.client().logs("").await.unwrap().len(), 1);
    assert_eq!(node.run(&["read", "l"]).text(), "kept\n");
}
