//! A cluster's life under load: growing, shrinking, restarts, a lost disk, and a lost majority.

use std::fs;

use quorlog_net::client::{Code, Read};
use quorlog_tests::{Node, wait_for};

use crate::load::{LOG, Load, SMALL_FILES, configure, contents, stored, wait_for_voters};
use crate::{event, quorlog};

#[tokio::test(flavor = "multi_thread")]
async fn one_node_grows_to_three_and_five_and_shrinks_to_three() {
    let mut nodes = Vec::from_iter((1..=5).map(|number| Node::new(&quorlog(), &format!("n{number}"))));
    let seed = nodes[0].peer_address();
    configure(&mut nodes[0], None);
    nodes[0].restart();
    let load = Load::start(&nodes);
    for size in [3, 5] {
        for node in &mut nodes[size - 2..size] {
            configure(node, Some(seed.clone()));
            node.start();
        }
        wait_for_voters(&nodes[0], size);
        nodes[..size].iter_mut().for_each(Node::wait_ready);
        load.advance();
    }

    // The leader is removed by another node, and a follower by itself.
    nodes[4].run(&["cluster", "transfer", "n1"]).ok();
    assert_eq!(nodes[0].status()["leader"], "n1");
    nodes[4].run(&["cluster", "remove", "n1"]).ok();
    load.advance();
    nodes[1].run(&["cluster", "transfer", "n3"]).ok();
    nodes[1].run(&["cluster", "remove", "n2"]).ok();
    wait_for_voters(&nodes[4], 3);
    for node in &nodes[..2] {
        wait_for("a removed node to stop", || node.logs().contains("has been removed").then_some(()));
    }
    load.finish(&nodes[2..]).await;
}

#[test]
fn a_change_that_would_lose_the_quorum_is_refused() {
    let mut cluster = quorlog().cluster(3, &[]);
    cluster.run(&["cluster", "remove", "nobody"]).fails(1, &["no member named \"nobody\""]);
    cluster.run(&["cluster", "transfer", "n1"]).ok();
    cluster.nodes[2].kill();
    // Until the leader has noticed the silence, it would take the node for a live one.
    let transfer = || cluster.run(&["cluster", "transfer", "n3"]);
    wait_for("a refusal", || transfer().stderr.contains("does not answer").then_some(()));
    cluster.run(&["cluster", "remove", "n2"]).fails(1, &["no quorum"]);
    cluster.run(&["cluster", "remove", "n3"]).ok();
    cluster.nodes[0].run(&["cluster", "remove", "n2"]).ok();
    cluster.nodes[0].run(&["cluster", "remove", "n1"]).fails(1, &["the only voter"]);
    cluster.nodes[0].run(&["append", "l", "still here"]).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_node_restarts_in_turn_and_one_is_wiped() {
    let mut cluster = quorlog().cluster(3, &SMALL_FILES);
    let load = Load::start(&cluster.nodes);
    for node in &mut cluster.nodes {
        node.stop().ok();
        load.advance();
        node.restart();
    }

    let leader = cluster.leader();
    let old_id = cluster.nodes[leader].status()["members"][leader]["id"].to_string();
    cluster.nodes[leader].kill();
    fs::remove_dir_all(cluster.nodes[leader].data_dir()).unwrap();
    load.advance();
    cluster.nodes[leader].restart();
    let has_old_self = |node: &Node| node.status().to_string().contains(&old_id);
    wait_for("the replacement", || (!cluster.nodes.iter().any(has_old_self)).then_some(()));
    wait_for_voters(&cluster.nodes[leader], 3);

    // It counts towards a majority again.
    let mut other = cluster.nodes.remove((leader + 1) % 3);
    other.kill();
    load.finish(&cluster.nodes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_survivor_is_recovered_with_all_that_it_holds_and_others_join_it() {
    let mut cluster = quorlog().cluster(3, &SMALL_FILES);
    let mut acknowledged = Load::start(&cluster.nodes).finish(&cluster.nodes).await;
    let mut survivor = cluster.nodes.remove(cluster.leader());
    let client = survivor.client();
    // The WAL learns that its last entry is committed only with the next, so this one looks uncommitted.
    let last = client.append(LOG, event("last")).await.unwrap();
    let log_id = client.log(LOG).await.unwrap().log_id;
    acknowledged.insert(last.first.0, "last".into());
    let directory = survivor.data_dir();
    let recover = |more: &[&str]| {
        quorlog().run(&[&["recover", "--data-dir", directory.to_str().unwrap()], more].concat())
    };
    recover(&["--yes"]).fails(1, &["is locked"]);
    survivor.kill();
    drop(cluster);

    let before = contents(&directory);
    let told = recover(&[]).fails(1, &["will be lost", "nothing has been changed", "--yes"]);
    assert!(String::from_utf8(told.stdout).unwrap().contains("last entry"));
    assert!(contents(&directory) == before);
    recover(&["--yes"]).ok();
    quorlog().run(&["verify", "--data-dir", directory.to_str().unwrap()]).ok();

    configure(&mut survivor, None);
    survivor.restart();
    let stale = survivor.client().read_all(LOG, Read { log_id, ..Read::default() }).await;
    assert_eq!(stale.unwrap_err().code(), Code::LogReplaced);
    let mut joiner = Node::new(&quorlog(), "new");
    configure(&mut joiner, Some(survivor.peer_address()));
    joiner.restart();
    wait_for_voters(&survivor, 2);
    acknowledged.insert(joiner.client().append(LOG, event("new")).await.unwrap().first.0, "new".into());
    assert!(stored(&survivor).await == acknowledged && stored(&joiner).await == acknowledged);
}
