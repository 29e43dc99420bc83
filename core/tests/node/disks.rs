//! Disks that hang, fill up, and have bad blocks.

use std::sync::Arc;

use quorlog_core::TakeCheckpoint;
use quorlog_core::backup::recover;
use quorlog_core::disk::{Disk, Files};
use quorlog_core::logs::{DestroyLog, TrimLog};
use quorlog_core::model::Position;
use quorlog_core::node::{Health, Timing};

use super::members::fill;
use super::*;

fn names(cluster: &Cluster, node: usize, prefix: &str) -> Vec<String> {
    cluster.disks[node].list().unwrap().into_iter().filter(|file| file.starts_with(prefix)).collect()
}

fn flip(cluster: &Cluster, node: usize, file: &str, offset: u64) {
    let mut byte = [0];
    cluster.disks[node].read(file, offset, &mut byte).unwrap();
    cluster.disks[node].write(file, offset, &[byte[0] ^ 1]).unwrap();
}

fn found(founders: usize, limits: Limits, scrub_pause_ms: u64) -> Cluster {
    let mut cluster = Cluster::stopped(founders, Vec::new(), limits);
    cluster.timing = Timing { scrub_pause_ms, ..cluster.timing };
    (0..founders).for_each(|_| _ = cluster.add());
    (0..founders).for_each(|node| cluster.wait_until_ready(node));
    cluster
}

#[test]
fn a_node_whose_sync_hangs_hands_over_refuses_writes_and_comes_back() {
    for hangs_on_leader in [true, false] {
        let mut cluster = Cluster::found(3, Limits::default());
        let hung = (cluster.leader() + usize::from(!hangs_on_leader)) % 3;
        cluster.hung.insert(hung);
        let other = (hung + 1) % 3;
        store(&mut cluster, other, append("first")).unwrap();
        cluster.run_for(cluster.timing.stall_ms + 500);
        assert!(matches!(cluster.status(hung).health, Health::DiskHung(_)));
        assert_ne!(cluster.status(other).leader.unwrap(), cluster.status(hung).id);
        assert_eq!(store(&mut cluster, hung, append("refused")), Err(Reason::Unavailable));
        store(&mut cluster, other, append("second")).unwrap();
        cluster.hung.clear();
        cluster.wait_until_ready(hung);
        assert_eq!(payloads(&mut cluster, hung), ["first", "second"]);
    }
}

#[test]
fn a_leader_whose_sync_hangs_holds_only_so_many_entries() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let leader = cluster.leader();
    let before = cluster.status(leader).committed.0;
    cluster.hung.insert(leader);
    for _ in 0..100 {
        cluster.begin_write((leader + 1) % 3, append(&"x".repeat(250)));
        cluster.run_for(10);
    }
    assert!((5..40).contains(&(cluster.status(leader).committed.0 - before)));
}

#[test]
fn a_block_that_cannot_be_read_is_repaired_like_any_damage() {
    for kind in ["segment-", "run-", "manifest", "wal-", "identity"] {
        let mut cluster = found(3, Limits::tiny(), 50);
        let written = fill(&mut cluster, 0);
        cluster.kill(1);
        let file = names(&cluster, 1, kind).pop().unwrap();
        cluster.device(1).bad_block = Some((file.clone(), 0..4096));
        cluster.start(1).unwrap();
        cluster.run_until(|cluster| {
            cluster.device(1).bad_block.is_none() || cluster.disks[1].size(&file).is_err()
        });
        assert_eq!(payloads(&mut cluster, 1), written, "{kind}");
    }
}

#[test]
fn two_nodes_with_different_bad_blocks_in_one_file_vote_and_mend_each_other_with_no_third() {
    // At offset 0 the store does not open, and the node can only vote.
    for offsets in [[600, 1200], [0, 1200]] {
        let mut cluster = found(3, Limits::tiny(), 50);
        cluster.kill(2);
        let written = fill(&mut cluster, 0);
        let (file, ids) =
            (names(&cluster, 0, "segment-").remove(0), [0, 1].map(|node| cluster.status(node).id));
        for node in [0, 1] {
            flip(&cluster, node, &file, offsets[node]);
            cluster.start(node).unwrap();
        }
        store(&mut cluster, 1, Append { log: LogRef::or_create("other"), ..append("goes on") }).unwrap();
        cluster.run_for(5000);
        cluster.start(2).unwrap();
        (0..3).for_each(|node| assert_eq!(payloads(&mut cluster, node), written));
        assert_eq!(
            [0, 1].map(|node| (cluster.status(node).id, cluster.status(node).checkpoints_installed)),
            ids.map(|id| (id, 0))
        );
    }
}

#[test]
fn a_node_that_cannot_open_its_store_still_makes_a_quorum() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    fill(&mut cluster, 0);
    cluster.kill(2);
    flip(&cluster, 1, "manifest", 20);
    cluster.lost = Some("Fetch");
    cluster.start(1).unwrap();
    cluster.start(0).unwrap();
    store(&mut cluster, 0, append("needs two")).unwrap();
    assert!(matches!(cluster.status(1).health, Health::Repairing(_)));
}

#[test]
fn the_scrub_reaches_every_file_of_a_node_that_never_runs_for_long() {
    let mut cluster = found(1, Limits::tiny(), 1000);
    fill(&mut cluster, 0);
    let segments = names(&cluster, 0, "segment-");
    cluster.device(0).read_bytes.clear();
    let mut unread = segments.clone();
    for _ in 0..3 * segments.len() + 20 {
        cluster.start(0).unwrap();
        cluster.device(0).read_bytes.clear();
        cluster.run_for(1100);
        unread.retain(|file| {
            cluster.device(0).read_bytes.get(file) < cluster.disks[0].size(file).ok().as_ref()
        });
    }
    assert!(segments.len() > 3 && unread.is_empty(), "{unread:?}");
}

#[test]
fn the_scrub_saves_a_lone_node_from_damage_to_its_wal_its_identity_and_its_manifest() {
    let mut cluster = found(1, Limits::default(), 100);
    store(&mut cluster, 0, append("a")).unwrap();
    cluster.write(0, TakeCheckpoint).unwrap();
    store(&mut cluster, 0, append("b")).unwrap();
    let wal = names(&cluster, 0, "wal-").pop().unwrap();
    for (file, offset) in [(&*wal, 4200), ("identity", 12), ("manifest", 12)] {
        flip(&cluster, 0, file, offset);
    }
    cluster.run_for(1000);
    cluster.start(0).unwrap();
    assert_eq!(payloads(&mut cluster, 0), ["a", "b"]);
}

#[test]
fn damage_to_entries_that_a_checkpoint_holds_costs_no_node_its_id() {
    let mut cluster = Cluster::found(3, Limits { wal_retained_bytes: 1 << 20, ..Limits::tiny() });
    let written = fill(&mut cluster, 0);
    for node in 0..3 {
        let id = cluster.status(node).id;
        flip(&cluster, node, &names(&cluster, node, "wal-")[node], 20);
        cluster.start(node).unwrap();
        assert_eq!((payloads(&mut cluster, node), cluster.status(node).id), (written.clone(), id));
    }
}

#[test]
fn a_node_that_stops_deletes_the_wal_files_that_it_kept_for_recycling() {
    let limits = Limits { checkpoint_bytes: 1 << 16, ..Limits::tiny() };
    let mut cluster = Cluster::found(1, limits);
    let stored = fill(&mut cluster, 0);
    cluster.write(0, TakeCheckpoint).unwrap();
    cluster.run_for(2000);
    store(&mut cluster, 0, append("last")).unwrap();
    let before = names(&cluster, 0, "wal-").len();
    cluster.drain(0);
    assert!(cluster.status(0).is_tidying);
    cluster.run_until(|cluster| !cluster.status(0).is_tidying);
    assert!(names(&cluster, 0, "wal-").len() < before);

    cluster.kill(0);
    cluster.start(0).unwrap();
    cluster.wait_until_ready(0);
    assert_eq!(payloads(&mut cluster, 0), [stored, vec!["last".into()]].concat());
}

#[test]
fn no_write_shares_a_page_with_a_synced_one() {
    let mut cluster = Cluster::found(1, Limits::default());
    for round in 0..44 {
        store(&mut cluster, 0, append(&"x".repeat(round * 100))).unwrap();
        if round % 8 == 0 {
            cluster.write(0, TakeCheckpoint).unwrap();
        }
    }
    assert_eq!((names(&cluster, 0, "segment-").len(), &cluster.device(0).rewritten), (1, &Vec::new()));
}

/// A stopped lone node whose last write, of `"last"`, is one page. It gives the WAL's file and that page.
fn lone_node_with_last_write() -> (Cluster, String, u64) {
    let mut cluster = Cluster::found(1, Limits::default());
    for text in ["first", "last"] {
        store(&mut cluster, 0, append(text)).unwrap();
    }
    cluster.kill(0);
    let wal = names(&cluster, 0, "wal-").pop().unwrap();
    let bytes = Files::new(cluster.disks[0].clone()).read_all(&wal).unwrap();
    (cluster, wal, bytes.iter().rposition(|byte| *byte != 0).unwrap() as u64 / 4096 * 4096)
}

#[test]
fn a_lone_node_starts_after_a_garbled_write_that_cannot_have_ended() {
    let (mut cluster, wal, last) = lone_node_with_last_write();
    cluster.disks[0].write(&wal, last + 4096, &[0xa5; 1024]).unwrap();
    cluster.start(0).unwrap();
    assert_eq!(payloads(&mut cluster, 0), ["first", "last"]);
}

#[test]
fn a_garbled_write_that_may_have_been_acknowledged_is_dropped_alone_and_only_by_recover() {
    let (mut cluster, wal, last) = lone_node_with_last_write();
    cluster.disks[0].write(&wal, last, &[0xa5; 4096]).unwrap();
    assert!(cluster.start(0).unwrap_err().to_string().contains("`quorlog recover` drops that write alone"));
    recover(&Files::new(cluster.disks[0].clone() as Arc<dyn Disk>), &Limits::default(), 1).unwrap();
    cluster.start(0).unwrap();
    assert_eq!(payloads(&mut cluster, 0), ["first"]);
}

#[test]
fn when_every_disk_is_full_a_checkpoint_a_trim_and_a_destroy_work_and_make_room() {
    for founders in [1, 3] {
        let mut cluster = Cluster::found(founders, Limits { reserve_bytes: 2 << 20, ..Limits::tiny() });
        let mut rng = fastrand::Rng::with_seed(1);
        let mut noise = || append(&String::from_iter((0..300).map(|_| rng.alphanumeric())));
        (0..2000).for_each(|_| _ = cluster.write(0, noise()).unwrap());
        // The disks fill one after another.
        (0..founders).for_each(|node| cluster.device(node).free_bytes = Some(20_000 * node as u64));
        while cluster.write(founders - 1, noise()).is_ok() {}
        // Another program takes the room that the nodes have freed beyond their reserves.
        for mut device in (0..founders).map(|node| cluster.device(node)) {
            device.free_bytes = device.free_bytes.min(Some(2 << 20));
        }
        cluster.run_for(3000);
        cluster.start(0).unwrap();
        cluster.run_for(3000);
        for node in 0..founders {
            assert_eq!(store(&mut cluster, node, noise()), Err(Reason::Unavailable));
        }
        cluster.write(0, TakeCheckpoint).unwrap();
        cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(1) }).unwrap();
        cluster.write(0, DestroyLog { log: LogRef::existing(LOG) }).unwrap();
        (0..founders).for_each(|node| cluster.wait_until_ready(node));
        assert_eq!(store(&mut cluster, 0, noise()), Ok(0));
    }
}

#[test]
fn a_disk_that_is_smaller_than_a_few_checkpoints_can_still_be_freed_after_a_restart() {
    let mut cluster = Cluster::stopped(3, Vec::new(), Limits::default());
    for node in 0..3 {
        let mut device = cluster.devices.entry(node).or_default().lock();
        (device.free_bytes, device.size_bytes) = (Some(48 << 20), Some(48 << 20));
        drop(device);
        cluster.add();
    }
    (0..3).for_each(|node| cluster.wait_until_ready(node));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut noise = || append(&String::from_iter((0..500_000).map(|_| rng.alphanumeric())));
    while cluster.write(0, noise()).is_ok() {}
    (0..3).for_each(|node| cluster.start(node).unwrap());
    cluster.run_for(3000);
    cluster.write(0, TakeCheckpoint).unwrap();
    cluster.write(0, DestroyLog { log: LogRef::existing(LOG) }).unwrap();
    (0..3).for_each(|node| cluster.wait_until_ready(node));
    assert_eq!(store(&mut cluster, 0, noise()), Ok(0));
}
