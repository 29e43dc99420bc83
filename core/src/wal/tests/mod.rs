//! The WAL, through its public interface.

mod behaviour;
mod damage;
mod fragile_disk;
mod model;

use std::sync::Arc;

use quickcheck::{Gen, QuickCheck, Testable};

use crate::disk::{Files, MemoryDisk};
use crate::limits::Limits;
use crate::model::{EntryId, RaftIndex, Term, Timestamp};
use crate::wal::{Entry, HardState, Wal};

const SECTOR_BYTES: usize = 512;

fn check(tests: u64, property: impl Testable) {
    QuickCheck::new().rng(Gen::from_size_and_seed(100, 1)).tests(tests).quickcheck(property);
}

fn id(index: u64, term: u64) -> EntryId {
    EntryId { index: RaftIndex(index), term: Term(term) }
}

/// An entry whose data depends on its id, and holds no zero.
fn entry(index: u64, term: u64, bytes: usize) -> Entry {
    let data = (0..bytes as u64).map(|at| ((at + index * 31 + term * 7) % 255) as u8 + 1).collect();
    Entry { id: id(index, term), stamp: Timestamp(index as i64 * 1000), data }
}

fn new_files() -> Files {
    Files::new(Arc::new(MemoryDisk::default()))
}

fn copy(files: &Files) -> Files {
    let copy = new_files();
    for name in files.list().unwrap() {
        copy.replace(&name, &files.read_all(&name).unwrap()).unwrap();
    }
    copy
}

fn open(files: &Files) -> Wal {
    Wal::open(files.clone(), &Limits::tiny()).unwrap()
}

fn wal_names(files: &Files) -> Vec<String> {
    files.list().unwrap().into_iter().filter(|name| name.starts_with("wal-")).collect()
}

fn settle(wal: &mut Wal) {
    while let Some(job) = wal.poll_job() {
        wal.finish(job.run()).unwrap();
    }
    assert!(wal.is_idle());
}

/// Appends and syncs `count` entries, one to a write.
fn write_entries(wal: &mut Wal, count: usize, bytes: usize) {
    for _ in 0..count {
        wal.append(vec![entry(wal.last().index.0 + 1, 1, bytes)]);
        settle(wal);
    }
}

/// All that a WAL shows.
#[derive(Clone, Debug, Default, PartialEq)]
struct Contents {
    hard_state: HardState,
    base: EntryId,
    entries: Vec<Entry>,
}

impl Contents {
    fn of(wal: &Wal) -> Self {
        let entries = wal.entries(wal.base().index.next()..wal.last().index.next(), usize::MAX).unwrap();
        Self { hard_state: wal.hard_state(), base: wal.base(), entries }
    }

    fn last(&self) -> EntryId {
        self.entries.last().map_or(self.base, |entry| entry.id)
    }
}
