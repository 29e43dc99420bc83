//! The files of a cluster in each format are committed, and every later release must read them.
//!
//! Node 4 stopped early, so the others' WALs hold what it has missed: the notice that it is silent, and every
//! kind of change of members. It has to apply those entries to catch up.

use std::sync::Arc;

use quorlog_core::disk::Files;
use quorlog_core::groups::{self, CreateGroup, GroupRef, JoinGroup, Kind, Settings, Shared, Start, Ticket};
use quorlog_core::membership::Role;
use quorlog_core::node::{Order, Stop};

use super::members::wait_until_voter;
use super::*;

const FOUNDERS: usize = 5;
const WIPED: usize = 1;
const REMOVED: usize = 2;
const BEHIND: usize = 4;
const JOINED: usize = 5;

fn limits() -> Limits {
    Limits { wal_file_bytes: 16 << 10, ..Limits::default() }
}

fn group() -> GroupRef {
    GroupRef { log: LogRef::existing(LOG), name: "g".into() }
}

#[test]
fn the_committed_cluster_opens_and_its_lagging_node_applies_every_change_of_members() {
    check_cluster(1);
    check_cluster(2);
}

fn check_cluster(format: u16) {
    let disks = (0..=JOINED).map(|node| fixtures::load(&format!("format-{format}/cluster/{node}")));
    let mut cluster = Cluster::stopped(FOUNDERS, disks.collect(), limits());
    for node in [0, WIPED, 3, JOINED] {
        cluster.start(node).unwrap();
    }
    let members = groups::lookup(&cluster.read(0).unwrap(), &group()).unwrap().members;
    assert_eq!(members, [], "the member on the silent node has been ended");

    cluster.start(BEHIND).unwrap();
    assert_eq!(cluster.status(BEHIND).membership.unwrap().removed.len(), 0);
    cluster.wait_until_ready(BEHIND);
    assert_eq!(cluster.status(BEHIND).checkpoints_installed, 0);
    for node in [0, WIPED, 3, BEHIND, JOINED] {
        assert_eq!(payloads(&mut cluster, node), ["founded", "silent", "replaced", "joined", "removed"]);
        let membership = cluster.status(node).membership.unwrap();
        let names: Vec<_> = membership.members.iter().map(|member| &member.peer.name).collect();
        assert_eq!(names, ["0", "3", "4", "1", "5"]);
        assert_eq!((membership.ids(&[Role::Voter]).len(), membership.removed.len()), (5, 2));
        assert_eq!(cluster.read(node).unwrap().digest(), cluster.read(0).unwrap().digest());
    }

    cluster.start(REMOVED).unwrap();
    cluster.run_until(|cluster| cluster.stops.get(&REMOVED) == Some(&Stop::Removed));
}

#[test]
#[ignore = "it replaces the committed files, which never change once their format is released"]
fn write_the_fixtures() {
    let mut cluster = Cluster::found(FOUNDERS, limits());
    let note = |cluster: &mut Cluster, text| store(cluster, 0, append(text)).unwrap();
    note(&mut cluster, "founded");
    let settings = Settings::new(Kind::Shared(Shared::default()));
    cluster.write(0, CreateGroup { group: group(), settings, start: Start::Tail }).unwrap();
    let key = groups::lookup(&cluster.read(0).unwrap(), &group()).unwrap().key;
    cluster
        .write(
            BEHIND,
            JoinGroup { group: key, ticket: Ticket(1), client: "c".into(), relies_on_default: false },
        )
        .unwrap();
    cluster.kill(BEHIND);
    cluster.run_for(5000);
    note(&mut cluster, "silent");

    cluster.kill(WIPED);
    cluster.disks[WIPED] = Arc::default();
    cluster.start(WIPED).unwrap();
    wait_until_voter(&mut cluster, WIPED, FOUNDERS);
    note(&mut cluster, "replaced");
    assert_eq!(cluster.add(), JOINED);
    wait_until_voter(&mut cluster, JOINED, FOUNDERS + 1);
    note(&mut cluster, "joined");
    cluster.order(0, Order::Remove(REMOVED.to_string())).unwrap();
    note(&mut cluster, "removed");

    for (node, disk) in cluster.disks.iter().enumerate() {
        fixtures::save(&format!("format-2/cluster/{node}"), &Files::new(disk.clone()));
    }
}
