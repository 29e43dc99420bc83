//! Nodes that start on an old copy of their directory.

use std::sync::Arc;

use quorlog_core::disk::{Disk, Files, MemoryDisk};
use quorlog_core::node::Stop;

use super::members::{fill, wait_until_voter};
use super::*;

#[test]
fn a_node_on_an_old_copy_rejoins_under_a_new_id_however_often_that_copy_comes_back() {
    for restarts_after_the_copy in [false, true] {
        let mut cluster = Cluster::found(3, Limits::default());
        let (copy, mut expected) = (cluster.disks[0].copy(), Vec::new());
        for round in 0..2 {
            if restarts_after_the_copy {
                cluster.start(0).unwrap();
            }
            store(&mut cluster, 0, append(&format!("before {round}"))).unwrap();
            cluster.run_for(500);
            let id = cluster.status(0).id;
            cluster.disks[0] = Arc::new(copy.copy());
            cluster.start(0).unwrap();
            assert_eq!(store(&mut cluster, 0, append(&format!("after {round}"))), Ok(2 * round + 1));
            wait_until_voter(&mut cluster, 0, 3);
            assert!(cluster.status(0).membership.unwrap().removed.contains(&id));
            expected.extend([format!("before {round}"), format!("after {round}")]);
        }
        assert_eq!(payloads(&mut cluster, 1), expected);
    }
}

#[test]
fn an_old_copy_whose_peers_have_forgotten_it_gets_no_answers_of_its_other_self() {
    let mut cluster = Cluster::found(3, Limits::default());
    let copy = cluster.disks[0].copy();
    cluster.start(0).unwrap();
    store(&mut cluster, 0, append("before")).unwrap();
    cluster.disks[0] = Arc::new(copy);
    let id = cluster.status(0).id;
    (0..3).for_each(|node| cluster.start(node).unwrap());
    cluster.run_until(|cluster| cluster.status(0).id != id);
    assert_eq!(store(&mut cluster, 0, append("after")), Ok(1));
}

#[test]
fn an_old_copy_elects_no_peer_whose_log_knows_that_it_is_old() {
    let mut cluster = Cluster::found(3, Limits::default());
    let copy = cluster.disks[2].copy();
    cluster.start(2).unwrap();
    store(&mut cluster, 2, append("known")).unwrap();
    cluster.run_for(1000);
    cluster.kill(1);
    store(&mut cluster, 0, append("held by one")).unwrap();
    [0, 2].into_iter().for_each(|node| cluster.kill(node));
    cluster.disks[2] = Arc::new(copy);
    [1, 2].into_iter().for_each(|node| cluster.start(node).unwrap());
    cluster.run_for(3000);
    cluster.start(0).unwrap();
    (0..3).for_each(|node| cluster.wait_until_ready(node));
    assert_eq!(payloads(&mut cluster, 2), ["known", "held by one"]);
}

fn store_files(disk: &Arc<MemoryDisk>) -> Vec<(String, Vec<u8>)> {
    let names =
        disk.list().unwrap().into_iter().filter(|name| name == "manifest" || name.starts_with("segment-"));
    names.map(|name| (name.clone(), Files::new(disk.clone()).read_all(&name).unwrap())).collect()
}

#[test]
fn the_only_holder_of_writes_that_the_others_have_lost_keeps_them_and_stops() {
    // With many later writes the leader's WAL no longer reaches back, and it offers a checkpoint instead.
    for (lost, later) in [(1, 1), (300, 1), (1, 300), (300, 600)] {
        let mut cluster = Cluster::found(3, Limits::tiny());
        let copy = cluster.disks[0].copy();
        cluster.kill(2);
        (0..lost).for_each(|_| _ = store(&mut cluster, 0, append("lost")).unwrap());
        cluster.run_for(1000);
        cluster.kill(1);
        cluster.disks[0] = Arc::new(copy);
        for node in [0, 2, 0, 2] {
            cluster.start(node).unwrap();
            cluster.run_for(2000);
        }
        (0..later).for_each(|_| _ = store(&mut cluster, 2, append("later")).unwrap());
        cluster.start(1).unwrap();
        cluster.cuts.extend([(0, 1), (2, 1)]);
        cluster.run_for(1000);
        let before = store_files(&cluster.disks[1]);
        cluster.cuts.clear();
        cluster.run_until(|cluster| cluster.stops.contains_key(&1));
        assert!(matches!(cluster.stops[&1], Stop::Diverged { .. }));
        assert!(store_files(&cluster.disks[1]) == before);
    }
}

#[test]
fn a_term_that_two_histories_have_both_used_does_not_pass_for_one() {
    for later in [20, 600] {
        let mut cluster = Cluster::found(3, Limits::tiny());
        [0, 2].into_iter().for_each(|node| cluster.kill(node));
        let copy = cluster.disks[0].copy();
        cluster.start(1).unwrap();
        cluster.start(0).unwrap();
        store(&mut cluster, 1, append("lost")).unwrap();
        let term = cluster.status(1).term;
        [0, 1].into_iter().for_each(|node| cluster.kill(node));
        cluster.disks[0] = Arc::new(copy);
        [0, 2].into_iter().for_each(|node| cluster.start(node).unwrap());
        (0..later).for_each(|_| _ = store(&mut cluster, 2, append("later")).unwrap());
        assert_eq!(cluster.status(2).term, term);
        cluster.start(1).unwrap();
        cluster.run_until(|cluster| cluster.stops.contains_key(&1));
        assert!(matches!(cluster.stops[&1], Stop::Diverged { .. }));
    }
}

#[test]
fn a_node_that_takes_a_new_id_and_restarts_never_asks_a_question_twice() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    fill(&mut cluster, 0);
    let node = (cluster.leader() + 1) % 3;
    cluster.trace = Some(Vec::new());
    for loses_its_wal in [false, true, false, false] {
        cluster.kill(node);
        let disk = &cluster.disks[node];
        disk.list()
            .unwrap()
            .iter()
            .filter(|file| loses_its_wal && file.starts_with("wal-"))
            .for_each(|file| disk.remove(file).unwrap());
        cluster.start(node).unwrap();
        wait_until_voter(&mut cluster, node, 3);
        cluster.read(node).unwrap();
    }
    let asks: Vec<_> = cluster
        .trace
        .iter()
        .flatten()
        .filter_map(|line| line.split_once("ReadAsk"))
        .map(|(_, ask)| ask)
        .collect();
    assert!(asks.len() >= 4 && std::collections::BTreeSet::from_iter(&asks).len() == asks.len(), "{asks:?}");
}
