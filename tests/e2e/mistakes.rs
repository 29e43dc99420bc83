//! An operator starts a node on the wrong directory, among the wrong peers, or at a new address.

use std::fs;
use std::path::Path;
use std::process::Command;

use quorlog_tests::{Node, wait_for};
use serde_json::Value;

use crate::load::wait_for_voters;
use crate::quorlog;

fn copy(from: &Path, to: &Path) {
    drop(fs::remove_dir_all(to));
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

fn member(node: &Node, name: &str) -> Value {
    let status = node.status();
    status["members"].as_array().unwrap().iter().find(|member| member["name"] == name).unwrap().clone()
}

fn read(node: &Node) -> Vec<String> {
    let events = node.run(&["read", "l", "--output=json"]).json_lines();
    events.iter().map(|event| event["payload"].as_str().unwrap().to_owned()).collect()
}

fn wait_until_refusing(node: &Node, words: &str) {
    wait_for(words, || node.get("/readyz").filter(|(status, why)| *status == 503 && why.contains(words)));
}

#[test]
fn a_node_on_an_old_copy_takes_a_new_id_and_stores_what_it_acknowledges() {
    let (mut cluster, folder) = (quorlog().cluster(3, &[]), tempfile::tempdir().unwrap());
    let (node, snapshot) = (&mut cluster.nodes[0], folder.path().join("snapshot"));
    let id = member(node, "n1")["id"].clone();
    node.kill();
    copy(&node.data_dir(), &snapshot);
    node.restart();
    node.run(&["append", "l", "before"]).ok();
    node.kill();
    copy(&snapshot, &node.data_dir());
    for name in ["n2", "n3"] {
        cluster.nodes[1].run(&["cluster", "transfer", name]).ok();
    }
    cluster.nodes[0].restart();
    cluster.nodes[0].run(&["append", "l", "after"]).ok();
    assert_eq!(read(&cluster.nodes[1]), ["before", "after"]);
    wait_for("a new id", || (member(&cluster.nodes[1], "n1")["id"] != id).then_some(()));
    assert!(cluster.nodes[0].logs().contains("it is an old copy"));
}

#[test]
fn the_only_holder_of_writes_that_an_old_copy_has_lost_says_so_and_keeps_them() {
    let (mut cluster, folder) = (quorlog().cluster(3, &[]), tempfile::tempdir().unwrap());
    let ([stale, holder, absent], snapshot) = (&mut cluster.nodes[..], folder.path().join("snapshot")) else {
        panic!()
    };
    absent.kill();
    stale.kill();
    copy(&stale.data_dir(), &snapshot);
    stale.restart();
    for text in ["lost 1", "lost 2"] {
        holder.run(&["append", "l", text]).ok();
    }
    holder.kill();
    stale.kill();
    copy(&snapshot, &stale.data_dir());
    for _ in 0..2 {
        stale.start();
        absent.restart();
        absent.run(&["append", "l", "later"]).ok();
        stale.kill();
    }
    stale.restart();
    holder.start();
    wait_for("the holder to stop", || holder.logs().contains("history differs").then_some(()));
    let directory = holder.data_dir();
    wait_for("its lock to go", || {
        (quorlog().run(&["recover", "--yes", "--data-dir", directory.to_str().unwrap()]).code == Some(0))
            .then_some(())
    });
    let mut rescued = Node::new(&quorlog(), "rescued");
    copy(&directory, &rescued.data_dir());
    rescued.restart();
    assert_eq!(read(&rescued), ["lost 1", "lost 2"]);
}

#[test]
fn a_node_that_is_restored_among_its_old_peers_serves_nothing_and_they_go_on() {
    let (mut cluster, folder) = (quorlog().cluster(3, &[]), tempfile::tempdir().unwrap());
    let backup = folder.path().join("backup");
    cluster.run(&["append", "l", "before"]).ok();
    cluster.run(&["backup", backup.to_str().unwrap()]).ok();
    let node = &mut cluster.nodes[2];
    node.kill();
    fs::remove_dir_all(node.data_dir()).unwrap();
    quorlog()
        .run(&["restore", backup.to_str().unwrap(), "--data-dir", node.data_dir().to_str().unwrap()])
        .ok();
    node.start();
    node.run(&["append", "l", "twice", "--timeout=2s"]).fails(1, &[]);
    wait_until_refusing(node, "belongs to cluster");
    cluster.nodes[0].run(&["append", "l", "once"]).ok();
    assert_eq!(read(&cluster.nodes[1]), ["before", "once"]);
}

#[test]
fn a_blank_node_takes_the_place_of_a_member_elsewhere_only_when_the_operator_says_so() {
    let mut cluster = quorlog().cluster(3, &[]);
    let id = member(&cluster.nodes[0], "n3")["id"].clone();
    let mut stranger = Node::new(&quorlog(), "n3");
    stranger.flags = cluster.nodes[2]
        .flags
        .iter()
        .map(|flag| flag.replace(&cluster.nodes[2].peer_address(), &stranger.peer_address()))
        .collect();
    cluster.nodes[2].kill();
    stranger.start();
    wait_until_refusing(
        &stranger,
        &format!("its member \"n3\" is at \"{}\"", cluster.nodes[2].peer_address()),
    );
    wait_for("the member to be missed", || {
        (member(&cluster.nodes[0], "n3")["reachable"] == false).then_some(())
    });
    assert_eq!(member(&cluster.nodes[0], "n3")["id"], id);

    cluster.nodes[0].run(&["cluster", "remove", "n3"]).ok();
    stranger.wait_ready();
    wait_for_voters(&stranger, 3);
}

#[test]
fn a_blank_node_whose_peers_have_other_names_joins_nothing_and_says_why() {
    let cluster = quorlog().cluster(3, &[]);
    let mut stranger = Node::new(&quorlog(), "x2");
    let peers = format!("x1={},x2={}", cluster.nodes[0].peer_address(), stranger.peer_address());
    stranger.flags = ["--peer-listen", &stranger.peer_address(), "--peers", &peers].map(String::from).into();
    stranger.start();
    wait_until_refusing(&stranger, "is \"n1\" of cluster");
    assert!(!String::from_utf8(cluster.run(&["cluster", "status"]).ok().stdout).unwrap().contains("x2"));
}

#[test]
fn nodes_that_all_return_at_new_addresses_find_each_other() {
    let mut cluster = quorlog().cluster(3, &[]);
    cluster.run(&["append", "l", "before"]).ok();
    cluster.nodes.iter_mut().for_each(Node::kill);
    cluster.nodes.iter_mut().for_each(Node::move_peer_port);
    cluster.configure(&[]);
    cluster.nodes.iter_mut().for_each(Node::start);
    cluster.nodes.iter_mut().for_each(Node::wait_ready);
    assert_eq!(read(&cluster.nodes[2]), ["before"]);
}

#[test]
fn every_node_says_that_a_member_is_dead() {
    let mut cluster = quorlog().cluster(3, &[]);
    cluster.run(&["cluster", "transfer", "n1"]).ok();
    cluster.nodes[2].kill();
    for node in &cluster.nodes[..2] {
        let reaches = |name| member(node, name)["reachable"] == true;
        wait_for("the member to be missed", || {
            (["n1", "n2", "n3"].map(reaches) == [true, true, false]).then_some(())
        });
        assert!(member(node, "n3")["last_contact_ms"].as_u64().unwrap() >= 1500);
        assert!(node.get("/metrics").unwrap().1.contains("quorlog_member_reachable{member=\"n3\"} 0"));
    }
}
