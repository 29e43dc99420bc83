//! What the node relies on, one promise at a time.

use std::sync::Arc;

use super::fragile_disk::FragileDisk;
use super::{Contents, SECTOR_BYTES, entry, id, new_files, open, settle, wal_names, write_entries};
use crate::codec;
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{NodeId, RaftIndex, Term};
use crate::wal::{HardState, Synced, Wal};

const VOTED: HardState = HardState { term: Term(2), vote: Some(NodeId(7)), commit: RaftIndex(0) };

fn on_fragile_disk() -> (Arc<FragileDisk>, Wal) {
    let disk = Arc::new(FragileDisk::default());
    (disk.clone(), open(&Files::new(disk)))
}

fn run_next(wal: &mut Wal) -> Result<Option<Synced>, Fault> {
    let job = wal.poll_job().unwrap();
    wal.finish(job.run())
}

fn total_bytes(files: &Files) -> u64 {
    files.list().unwrap().iter().map(|name| files.size(name).unwrap()).sum()
}

#[test]
fn all_that_queues_during_a_write_shares_the_next_write_and_sync() {
    let (disk, mut wal) = on_fragile_disk();
    wal.append(vec![entry(1, 1, 10)]);
    let first = wal.poll_job().unwrap();
    assert_eq!(wal.queued_bytes(), 0);
    (2..=9).for_each(|index| wal.append(vec![entry(index, 2, 100)]));
    wal.set_hard_state(VOTED);
    assert!(wal.poll_job().is_none() && wal.queued_bytes() >= 800);
    assert_eq!(
        wal.finish(first.run()),
        Ok(Some(Synced { last: id(1, 1), hard_state: HardState::default() }))
    );

    disk.state().writes = 0;
    disk.state().syncs = 0;
    assert_eq!(run_next(&mut wal), Ok(Some(Synced { last: id(9, 2), hard_state: VOTED })));
    let state = disk.state();
    assert_eq!((state.writes, state.syncs, wal.is_idle()), (1, 1, true));
}

#[test]
fn a_new_commit_index_causes_no_write_and_rides_with_the_next() {
    let files = new_files();
    let mut wal = open(&files);
    write_entries(&mut wal, 1, 10);
    wal.set_hard_state(HardState { commit: RaftIndex(1), ..HardState::default() });
    assert!(wal.is_idle() && wal.poll_job().is_none());
    write_entries(&mut wal, 1, 10);
    assert_eq!(open(&files).hard_state().commit, RaftIndex(1));
}

#[test]
fn reads_stop_at_the_byte_limit_but_give_at_least_one_entry() {
    let mut wal = open(&new_files());
    write_entries(&mut wal, 20, 300);
    for first in 1..=18 {
        let read = |max_bytes| wal.entries(RaftIndex(first)..RaftIndex(21), max_bytes).unwrap();
        assert_eq!(read(0), [entry(first, 1, 300)]);
        assert_eq!(read(899), [entry(first, 1, 300), entry(first + 1, 1, 300)]);
    }
}

#[test]
fn terms_are_known_from_the_base_to_the_last_entry() {
    let mut wal = open(&new_files());
    wal.reset(id(5, 2));
    wal.append(vec![entry(6, 3, 0)]);
    assert_eq!(
        [4, 5, 6, 7].map(|index| wal.term(RaftIndex(index))),
        [None, Some(Term(2)), Some(Term(3)), None]
    );
}

#[test]
fn a_write_that_found_the_disk_full_is_offered_again() {
    for bytes in [1000, 20_000] {
        let (disk, mut wal) = on_fragile_disk();
        disk.state().is_full = true;
        wal.append(vec![entry(1, 1, bytes)]);
        assert!(matches!(run_next(&mut wal), Err(Fault::DiskFull { .. })));
        assert!(!wal.is_idle());
        disk.state().is_full = false;
        assert_eq!(run_next(&mut wal).unwrap().unwrap().last, id(1, 1));
        assert_eq!(Contents::of(&open(&Files::new(disk))).entries, [entry(1, 1, bytes)]);
    }
}

#[test]
fn a_failed_sync_stops_the_wal_and_what_recovery_then_shows_is_durable() {
    let (disk, mut wal) = on_fragile_disk();
    wal.append(vec![entry(1, 1, 1000)]);
    disk.state().fails_after = Some(1);
    assert!(matches!(run_next(&mut wal), Err(Fault::Io { action: "sync", .. })));
    wal.set_hard_state(VOTED);
    assert!(wal.poll_job().is_none());

    let files = Files::new(disk.clone());
    assert_eq!(open(&files).last(), id(1, 1));
    disk.state().lose_power(&mut fastrand::Rng::with_seed(1));
    assert_eq!(Contents::of(&open(&files)).entries, [entry(1, 1, 1000)]);
}

#[test]
fn release_keeps_the_retained_bytes_and_space_stays_bounded() {
    let files = new_files();
    let limits = Limits { wal_retained_bytes: 16 << 10, ..Limits::tiny() };
    let mut wal = Wal::open(files.clone(), &limits).unwrap();
    for _ in 0..20 {
        write_entries(&mut wal, 50, 700);
        wal.release(wal.last().index);
        settle(&mut wal);
        assert!((12..=21).contains(&Contents::of(&wal).entries.len()));
        assert!(total_bytes(&files) <= 6 * limits.wal_file_bytes as u64);
    }
    assert_eq!(Contents::of(&open(&files)), Contents::of(&wal));
}

#[test]
fn a_restart_costs_one_sector_until_the_next_release() {
    let files = new_files();
    write_entries(&mut open(&files), 1, 3000);
    let before = total_bytes(&files);
    (0..100).for_each(|_| drop(open(&files)));
    assert!(total_bytes(&files) <= before + 101 * SECTOR_BYTES as u64);

    let mut wal = open(&files);
    wal.release(RaftIndex(1));
    settle(&mut wal);
    assert!(wal_names(&files).len() <= 7);
    assert_eq!(Contents::of(&open(&files)).entries, [entry(1, 1, 3000)]);
}

#[test]
fn entries_larger_than_one_read_survive_a_restart() {
    let (files, limits) = (new_files(), Limits { wal_cache_bytes: 0, ..Limits::default() });
    let mut wal = Wal::open(files.clone(), &limits).unwrap();
    write_entries(&mut wal, 3, 1_500_000);
    let expected: Vec<_> = (1..=3).map(|index| entry(index, 1, 1_500_000)).collect();
    assert!(Contents::of(&Wal::open(files, &limits).unwrap()).entries == expected);
}

#[test]
fn an_entry_travels_as_its_id_stamp_and_data() {
    let bytes = [1, 2, 251, 208, 7, 2, 46, 47];
    assert_eq!(codec::encode(&entry(1, 2, 2)), bytes);
    assert_eq!(codec::decode(&bytes), Some(entry(1, 2, 2)));
}

#[test]
fn format_1_has_these_bytes() {
    let files = new_files();
    let mut wal = open(&files);
    wal.set_hard_state(VOTED);
    wal.append(vec![entry(1, 2, 3)]);
    settle(&mut wal);

    let mut golden = vec![0; 8192];
    let parts: [(usize, &[u8]); 6] = [
        (0, b"QWAL\x01\x00\x01\x10\x00"),
        (508, &[250, 213, 165, 193]),
        (512, &[187, 116, 54, 109, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0]),
        (532, &[0, 0, 0, 0, 0, 1, 0, 0]),
        (1024, &[136, 40, 236, 98, 1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0]),
        (1044, &[2, 1, 7, 0, 0, 0, 1, 0, 1, 2, 251, 208, 7, 3, 46, 47, 48]),
    ];
    for (at, bytes) in parts {
        golden[at..at + bytes.len()].copy_from_slice(bytes);
    }
    // The header now has the size of a page too, in a place that release 0.1 leaves zero and never reads.
    let written = files.read_all("wal-0000000001").unwrap();
    assert_eq!((&written[..9], written[9], &written[10..508]), (&golden[..9], 1, &golden[10..508]));
    assert_eq!(written[512..], golden[512..]);
    files.replace("wal-0000000001", &golden).unwrap();
    assert_eq!(Contents::of(&open(&files)), Contents::of(&wal));
}
