//! The cluster version: when it rises, and what an older release is told.

use quorlog_core::Version;
use quorlog_core::node::Stop;

use super::*;

const TOO_OLD: Stop = Stop::TooOld { cluster: Version(2), node: Version(1) };

/// Three nodes, founded by the first release.
pub fn old_cluster() -> Cluster {
    let mut cluster = Cluster::stopped(3, Vec::new(), Limits::default());
    cluster.release = Version::FIRST;
    for _ in 0..3 {
        cluster.add();
    }
    (0..3).for_each(|node| cluster.wait_until_ready(node));
    cluster
}

pub fn install(cluster: &mut Cluster, node: usize, release: Version) {
    cluster.release = release;
    cluster.start(node).unwrap();
    cluster.wait_until_ready(node);
}

fn version(cluster: &mut Cluster) -> u16 {
    cluster.read(1).unwrap();
    cluster.status(1).membership.unwrap().version.0
}

/// The formats in the frames of all of a node's files.
fn formats(cluster: &Cluster, node: usize) -> Vec<u8> {
    let files = quorlog_core::disk::Files::new(cluster.disks[node].clone());
    let framed = files.list().unwrap().into_iter().map(|name| files.read_all(&name).unwrap());
    let formats = framed.filter(|bytes| bytes.starts_with(b"Q")).map(|bytes| bytes[4]);
    formats.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

#[test]
fn the_version_rises_with_the_last_member_and_files_follow_it() {
    let mut cluster = old_cluster();
    for (node, release) in [(0, 2), (1, 2), (0, 1), (2, 2)] {
        install(&mut cluster, node, Version(release));
        store(&mut cluster, node, append("a")).unwrap();
        cluster.write(node, quorlog_core::TakeCheckpoint).unwrap();
        cluster.run_for(100);
        assert_eq!((version(&mut cluster), formats(&cluster, node)), (1, vec![1]));
    }
    install(&mut cluster, 0, Version(2));
    cluster.run_for(100);
    assert_eq!((version(&mut cluster), formats(&cluster, 2).last()), (2, Some(&2)));
    assert_eq!(payloads(&mut cluster, 2).len(), 4);

    cluster.release = Version(1);
    assert_eq!(cluster.start(0), Err(TOO_OLD));
}

#[test]
fn a_dead_member_holds_the_version_back_until_it_is_removed() {
    let mut cluster = old_cluster();
    (0..2).for_each(|node| install(&mut cluster, node, Version(2)));
    cluster.kill(2);
    cluster.run_for(10_000);
    assert_eq!(version(&mut cluster), 1);
    cluster.order(0, quorlog_core::node::Order::Remove("2".into())).unwrap();
    assert_eq!(version(&mut cluster), 2);
}

#[test]
fn an_older_release_that_asks_to_join_is_told_so_and_is_not_added() {
    let mut cluster = Cluster::found(3, Limits::default());
    cluster.release = Version(1);
    let joiner = cluster.add();
    cluster.run_until(|cluster| cluster.stops.contains_key(&joiner));
    assert_eq!((&cluster.stops[&joiner], cluster.status(0).membership.unwrap().members.len()), (&TOO_OLD, 3));
}

#[test]
fn an_older_release_that_joins_during_the_last_upgrade_holds_the_version_back_or_is_not_added() {
    for delay_ms in 0..30 {
        let mut cluster = old_cluster();
        (0..2).for_each(|node| install(&mut cluster, node, Version(2)));
        cluster.start(2).unwrap();
        cluster.run_for(delay_ms);
        cluster.release = Version(1);
        cluster.add();
        cluster.run_for(3000);
        let membership = cluster.status(0).membership.unwrap();
        let outcome = (membership.version.0, membership.members.len());
        assert!(matches!(outcome, (1, 4) | (2, 3)), "{outcome:?} after {delay_ms} ms");
    }
}

#[test]
fn founders_of_two_releases_found_the_older_version() {
    let mut cluster = Cluster::stopped(3, Vec::new(), Limits::default());
    for release in [2, 2, 1] {
        cluster.release = Version(release);
        cluster.add();
    }
    (0..3).for_each(|node| cluster.wait_until_ready(node));
    assert_eq!(version(&mut cluster), 1);
}
