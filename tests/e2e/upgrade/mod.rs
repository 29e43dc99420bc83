//! Release 0.1 beside today's binary: upgrades, the way back, and clusters that have both.
//!
//! The old release is told the story of `formats`, which uses every feature. It makes tokens, so every node here
//! requires one. Run these with `cargo test --workspace --test e2e upgrade:: -- --ignored`.

mod old;
mod traffic;

use std::fs;

use quorlog_net::client::Query;
use quorlog_tests::{Node, Process, Quorlog, wait_for};

use self::old::old;
use self::traffic::Traffic;
use crate::formats::{HALVES, Record, check_half, lasting_sessions, now_ms, tell, text, verify};
use crate::load::{SMALL_FILES, configure, wait_for_voters};
use crate::{event, payloads, quorlog as new};

const ROOT_TOKEN: &str = "a-root-token-that-only-these-tests-use";

fn node(release: &Quorlog, name: &str) -> Node {
    let mut node = Node::new(release, name);
    node.root_token = Some(ROOT_TOKEN);
    node.flags.push(lasting_sessions());
    node
}

/// A cluster whose nodes run these releases. Its files are small, so checkpoints are frequent.
fn found(releases: [Quorlog; 3]) -> [Node; 3] {
    let mut nodes = [0, 1, 2].map(|index| node(&releases[index], &format!("n{}", index + 1)));
    let peers = nodes.each_ref().map(|node| format!("{}={}", node.name, node.peer_address())).join(",");
    for node in &mut nodes {
        node.flags.push(format!("--peers={peers}"));
        node.flags.extend(SMALL_FILES.map(String::from));
        node.start();
    }
    nodes.iter_mut().for_each(Node::wait_ready);
    nodes
}

/// Tells both halves, with a checkpoint between them. Also returns the consumers that still hold work.
async fn fill(node: &Node) -> (Record, impl Sized + use<>) {
    let (mut record, started_ms) = (Record::default(), now_ms());
    let first = tell(node, HALVES[0], &mut record).await;
    node.run(&["backup", text(tempfile::tempdir().unwrap().path())]).ok();
    let second = tell(node, HALVES[1], &mut record).await;
    record.made_ms = started_ms..now_ms();
    (record, [first, second])
}

async fn check(node: &Node, half: &str, record: &mut Record) {
    check_half(node, half, record).await;
    record.play("access.txt", node, half);
}

fn switch(node: &mut Node, release: Quorlog) {
    node.stop().ok();
    node.quorlog = release;
    node.restart();
}

fn number(node: &Node, field: &str) -> u64 {
    node.status()[field].as_u64().unwrap_or_else(|| panic!("the status of {} has no {field}", node.name))
}

fn id(node: &Node) -> String {
    let status = node.status();
    let mut members = status["members"].as_array().unwrap().iter();
    members.find(|member| member["name"] == node.name).unwrap()["id"].to_string()
}

fn wait_for_version_2(node: &Node) {
    wait_for("version 2", || (number(node, "version") == 2).then_some(()));
}

fn wait_for_checkpoint(node: &Node, index: u64) {
    wait_for("a checkpoint", || (number(node, "checkpoint_index") >= index).then_some(()));
}

/// The old release refuses the directory, and leaves it so that the new one needs no repair from a peer.
fn assert_no_way_back(node: &mut Node) {
    let before = id(node);
    node.stop().ok();
    node.quorlog = old();
    let refusal = Process::spawn(&mut node.serve_command()).wait();
    assert!(refusal.code.is_some_and(|code| code != 0) && refusal.stderr.contains("format 2"), "{refusal:?}");
    verify(&node.data_dir());
    node.quorlog = new();
    node.restart();
    assert_eq!((id(node), number(node, "checkpoints_installed")), (before, 0));
}

/// Restarts a node under traffic, and then has it lead for a while.
async fn roll(traffic: &mut Traffic, node: &mut Node, release: Quorlog) {
    traffic.leave(node).await;
    node.stop().ok();
    traffic.advance();
    node.quorlog = release;
    node.restart();
    traffic.enter(node);
    traffic.advance();
    // A transfer is refused or given up while the node lags.
    wait_for("a transfer", || (node.run(&["cluster", "transfer", &node.name]).code == Some(0)).then_some(()));
    traffic.advance();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it builds release 0.1 from git history"]
async fn three_nodes_are_upgraded_under_load_and_one_goes_back_before_the_last() {
    let mut nodes = found([old(), old(), old()]);
    let (mut record, _members) = fill(&nodes[0]).await;
    let mut traffic = Traffic::start(&nodes).await;

    // After the fourth step every node has run the new release, but the first has gone back.
    let mut is_new = [false; 3];
    for (index, upgrades) in [(0, true), (1, true), (0, false), (2, true)] {
        roll(&mut traffic, &mut nodes[index], if upgrades { new() } else { old() }).await;
        is_new[index] = upgrades;
        for (node, _) in nodes.iter().zip(is_new).filter(|&(_, is_new)| is_new) {
            assert_eq!(number(node, "version"), 1, "on {}, with {is_new:?} upgraded", node.name);
        }
    }
    roll(&mut traffic, &mut nodes[0], new()).await;
    nodes.iter().for_each(wait_for_version_2);
    let upgraded = number(&nodes[0], "applied_index");
    wait_for("a checkpoint of version 2 on every node", || {
        traffic.advance();
        nodes.iter().all(|node| number(node, "checkpoint_index") >= upgraded).then_some(())
    });
    let outcome = traffic.finish(&nodes[0]).await;

    for node in &mut nodes {
        outcome.check(node).await;
        assert_no_way_back(node);
        outcome.check(node).await;
    }
    check(&nodes[1], HALVES[0], &mut record).await;
    // The server runs on, and only the command line is old.
    nodes[2].quorlog = old();
    check(&nodes[2], HALVES[1], &mut record).await;
    wait_for_voters(&nodes[2], 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it builds release 0.1 from git history"]
async fn a_lone_node_that_was_killed_opens_whole() {
    let mut node = node(&old(), "n1");
    node.restart();
    let (mut record, _members) = fill(&node).await;
    let last_old_index = number(&node, "applied_index");
    node.kill();

    verify(&node.data_dir());
    node.quorlog = new();
    node.restart();
    wait_for_version_2(&node);
    check(&node, HALVES[1], &mut record).await;
    wait_for_checkpoint(&node, last_old_index + 1);
    assert_no_way_back(&mut node);
    check(&node, HALVES[0], &mut record).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it builds release 0.1 from git history"]
async fn a_backup_by_the_old_release_restores() {
    let (mut original, backup) = (node(&old(), "n1"), tempfile::tempdir().unwrap());
    original.restart();
    let (mut record, _members) = fill(&original).await;
    original.run(&["backup", text(backup.path())]).ok();
    original.kill();

    let mut restored = node(&new(), "restored");
    verify(backup.path());
    new().run(&["restore", text(backup.path()), "--data-dir", text(&restored.data_dir())]).ok();
    restored.restart();
    wait_for_version_2(&restored);
    for half in HALVES {
        check(&restored, half, &mut record).await;
    }
}

/// The third node, on `receiver`, falls behind the others' WALs and later loses its disk. They are on `sender`.
async fn catch_up(sender: Quorlog, receiver: Quorlog) -> [Node; 3] {
    let mut nodes = found([old(), old(), old()]);
    let [first, second, absent] = &mut nodes;
    absent.kill();
    let (mut record, _members) = fill(first).await;
    switch(first, sender.clone());
    switch(second, sender);
    first.run(&["bench", "append", "--log=filler", "--events-per-append=100", "--count=30"]).ok();
    let filler = first.client().read_all("filler", Query::all()).await.unwrap().events;
    assert_eq!(filler.len(), 3000);
    let mut check_on = async |node: &Node, half| {
        assert!(node.client().read_all("filler", Query::all()).await.unwrap().events == filler);
        assert!(number(node, "checkpoints_installed") >= 1);
        check(node, half, &mut record).await;
    };

    absent.quorlog = receiver;
    absent.restart();
    check_on(absent, HALVES[0]).await;

    let old_id = id(absent);
    absent.kill();
    fs::remove_dir_all(absent.data_dir()).unwrap();
    absent.restart();
    wait_for("the replacement", || (!absent.status().to_string().contains(&old_id)).then_some(()));
    wait_for_voters(absent, 3);
    check_on(absent, HALVES[1]).await;
    nodes
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it builds release 0.1 from git history"]
async fn an_old_node_catches_up_from_the_checkpoints_of_new_ones() {
    let nodes = catch_up(new(), old()).await;
    assert_eq!(number(&nodes[0], "version"), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it builds release 0.1 from git history"]
async fn a_new_node_catches_up_from_the_checkpoints_of_old_ones() {
    let nodes = catch_up(old(), new()).await;
    assert_eq!(number(&nodes[2], "version"), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it builds release 0.1 from git history"]
async fn blank_nodes_of_both_releases_found_a_cluster() {
    for is_new in [[true, false, false], [false, true, true]] {
        let mut nodes = found(is_new.map(|is_new| if is_new { new() } else { old() }));
        for node in &nodes {
            node.client().append("names", event(&node.name)).await.unwrap();
        }
        for (node, _) in nodes.iter().zip(is_new).filter(|&(_, is_new)| is_new) {
            assert_eq!(number(node, "version"), 1);
        }
        for (node, _) in nodes.iter_mut().zip(is_new).filter(|&(_, is_new)| !is_new) {
            switch(node, new());
        }
        for node in &nodes {
            wait_for_version_2(node);
            let names = node.client().read_all("names", Query::all()).await.unwrap().events;
            assert_eq!(payloads(&names), ["n1", "n2", "n3"]);
        }
    }
}

#[test]
#[ignore = "it builds release 0.1 from git history"]
fn an_old_node_is_told_that_it_cannot_join_a_cluster_of_version_2() {
    let mut joiner = node(&old(), "joiner");
    let nodes = found([new(), new(), new()]);
    nodes.iter().for_each(wait_for_version_2);
    configure(&mut joiner, Some(nodes[0].peer_address()));
    joiner.start();
    wait_for("the refusal", || joiner.logs().contains("format 2").then_some(()));
    for node in &nodes {
        // Once this is applied, so is any change of members that came before it.
        node.run(&["append", "names", &node.name]).ok();
        let status = node.status();
        assert_eq!(status["members"].as_array().unwrap().len(), 3, "{status}");
        assert_eq!(status["version"], 2);
    }
}

#[test]
#[ignore = "it builds release 0.1 from git history"]
fn what_an_old_node_would_drop_or_not_serve_is_refused_by_name() {
    let mut node = node(&old(), "n1");
    node.restart();
    node.run(&["append", "l", "x"]).ok();
    node.run(&["group", "create", "l", "g"]).ok();
    // The server runs on, and only the command line is new.
    node.quorlog = new();
    for args in [
        "group update l g --stall-timeout=5m",
        "group create l h --stall-timeout=5m",
        "consume l --group=h --stall-timeout=5m --idle=1s",
        "log trim l --below=1 --trimmed=count",
    ] {
        node.run(&Vec::from_iter(args.split(' '))).fails(1, &["needs cluster version 2"]);
    }
    assert_eq!(node.run(&["read", "l"]).text(), "x\n");
}

#[test]
#[ignore = "it builds release 0.1 from git history"]
fn todays_client_tells_old_clusters_apart_and_serves_a_token_that_may_not_ask() {
    let [first, second] = ["n1", "n2"].map(|name| {
        let mut node = node(&old(), name);
        node.restart();
        node.quorlog = new();
        node
    });
    let both = format!("{},{}", first.address(), second.address());
    first.run(&["append", "l", "x", "--server", &both]).fails(1, &["spans two clusters"]);
    let narrow = first.run(&["token", "create", "writer", "--write=l*"]).text();
    first.run(&["append", "l", "narrow", "--token", &narrow]).ok();
    assert_eq!(first.run(&["read", "l"]).text(), "narrow\n");
}
