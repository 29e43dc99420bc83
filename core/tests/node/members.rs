use std::sync::Arc;

use quorlog_core::disk::Disk;
use quorlog_core::membership::Role;
use quorlog_core::node::{Health, Order, Stop};

use super::*;

pub fn fill(cluster: &mut Cluster, node: usize) -> Vec<String> {
    for number in 0..300 {
        store(cluster, node, append(&format!("event {number}"))).unwrap();
    }
    payloads(cluster, node)
}

fn voters(cluster: &Cluster, node: usize) -> Vec<u64> {
    let ids = cluster.status(node).membership.map(|membership| membership.ids(&[Role::Voter]));
    ids.unwrap_or_default().into_iter().map(|id| id.0).collect()
}

pub fn wait_until_voter(cluster: &mut Cluster, node: usize, among: usize) {
    cluster.run_until(|cluster| {
        let voters = voters(cluster, node);
        voters.len() == among && voters.contains(&cluster.status(node).id.0)
    });
}

/// Flips a bit in the newest file whose name starts with `part`.
fn damage(cluster: &Cluster, node: usize, part: &str) -> String {
    let disk = &cluster.disks[node];
    let file = disk.list().unwrap().into_iter().rfind(|file| file.starts_with(part)).unwrap();
    let mut byte = [0];
    disk.read(&file, 20, &mut byte).unwrap();
    disk.write(&file, 20, &[byte[0] ^ 1]).unwrap();
    file
}

#[test]
fn a_node_that_was_away_catches_up_through_a_checkpoint() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    cluster.kill(2);
    let written = fill(&mut cluster, 0);
    cluster.start(2).unwrap();
    assert_eq!(payloads(&mut cluster, 2), written);
    assert_eq!(cluster.status(2).checkpoints_installed, 1);
    assert_eq!(cluster.read(2).unwrap().digest(), cluster.read(0).unwrap().digest());
}

#[test]
fn a_node_that_lost_its_promises_replaces_its_old_self() {
    for lost in ["everything", "wal-0", "identity"] {
        let mut cluster = Cluster::found(3, Limits::tiny());
        let (written, old) = (fill(&mut cluster, 0), cluster.status(0).id);
        cluster.kill(0);
        if lost == "everything" {
            cluster.disks[0] = Arc::default();
        } else {
            damage(&cluster, 0, lost);
        }
        cluster.start(0).unwrap();
        wait_until_voter(&mut cluster, 0, 3);
        assert!(cluster.status(0).membership.unwrap().removed.contains(&old), "{lost}");
        assert_eq!(payloads(&mut cluster, 0), written);
    }
}

#[test]
fn a_damaged_store_is_repaired_under_the_same_id() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let (written, id) = (fill(&mut cluster, 0), cluster.status(1).id);
    cluster.kill(1);
    damage(&cluster, 1, "manifest");
    cluster.start(1).unwrap();
    assert_eq!(payloads(&mut cluster, 1), written);
    assert_eq!(cluster.status(1).id, id);
}

#[test]
fn a_lone_node_with_damage_names_the_file_and_stops() {
    for part in ["manifest", "wal-0", "identity"] {
        let mut cluster = Cluster::found(1, Limits::tiny());
        fill(&mut cluster, 0);
        cluster.kill(0);
        let file = damage(&cluster, 0, part);
        let message = cluster.start(0).unwrap_err().to_string();
        assert!(message.starts_with(&format!("{file} is damaged")), "{message}");
    }
}

#[test]
fn a_lone_node_that_is_starting_does_not_claim_to_lack_a_quorum() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    fill(&mut cluster, 0);
    cluster.kill(0);
    cluster.start(0).unwrap();
    assert_eq!(cluster.status(0).health, Health::CatchingUp);
}

#[test]
fn one_node_grows_to_three_and_its_founder_leaves() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    let written = fill(&mut cluster, 0);
    for among in [2, 3] {
        let node = cluster.add();
        wait_until_voter(&mut cluster, node, among);
    }
    assert_eq!(cluster.order(0, Order::Remove("0".into())), Ok(Outcome::Done));
    cluster.run_until(|cluster| cluster.stops.get(&0) == Some(&Stop::Removed));
    assert_eq!(voters(&cluster, 1).len(), 2);
    assert_eq!(payloads(&mut cluster, 2), written);
}

#[test]
fn a_removal_that_would_lose_the_quorum_is_refused() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    assert_eq!(cluster.order(1, Order::Transfer("0".into())), Ok(Outcome::Done));
    assert_eq!(cluster.leader(), 0);
    cluster.kill(2);
    cluster.run_for(1000);
    let refused = cluster.order(0, Order::Remove("1".into())).unwrap_err();
    assert_eq!(refused.reason(), Some(Reason::FailedPrecondition));
    assert_eq!(cluster.order(1, Order::Remove("2".into())), Ok(Outcome::Done));
}

#[test]
fn a_voter_that_is_left_alone_waits_for_its_disk_before_it_campaigns() {
    let mut cluster = Cluster::found(2, Limits::default());
    assert_eq!(cluster.order(0, Order::Transfer("0".into())), Ok(Outcome::Done));
    cluster.run_for(1000);
    // The leader dies with the removal in both logs, and not committed.
    cluster.cuts.insert((1, 0));
    cluster.begin_order(0, Order::Remove("1".into()));
    cluster.run_for(50);
    cluster.kill(0);
    cluster.cuts.clear();
    cluster.run_for(1200);
    // The other node wins, and commits its own removal while later entries are on their way to the disks.
    cluster.write_ms = 80;
    cluster.start(0).unwrap();
    cluster.run_until(|cluster| cluster.status(0).leader == Some(cluster.status(1).id));
    while voters(&cluster, 0).len() > 1 {
        cluster.begin_write(1, Append { log: LogRef::or_create("other"), ..append("busy") });
        cluster.run_for(20);
    }
    assert_eq!(store(&mut cluster, 0, append("alone")), Ok(0));
}

#[test]
fn every_node_says_which_members_it_reaches() {
    let mut cluster = Cluster::found(3, Limits::default());
    let dead = (cluster.leader() + 1) % 3;
    let id = cluster.status(dead).id;
    cluster.kill(dead);
    cluster.run_for(3000);
    for node in cluster.running() {
        for contact in cluster.status(node).contacts {
            assert_eq!(contact.is_reachable, contact.id != id);
            assert_eq!(contact.silent_ms.unwrap() >= 3000, contact.id == id);
        }
    }
}
