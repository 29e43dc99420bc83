//! Random use of a WAL on a fragile disk, against a plain list.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;

use super::fragile_disk::FragileDisk;
use super::{Contents, check, entry, id, open};
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{NodeId, RaftIndex, Term};
use crate::wal::{Wal, WalDone, WalJob};

struct Run {
    rng: Rng,
    disk: Arc<FragileDisk>,
    wal: Wal,
    jobs: Vec<WalJob>,
    dones: VecDeque<WalDone>,
    term: u64,
    model: Contents,
    /// What was last reported durable, then the model at each later poll. A restart finds one of these.
    possible: Vec<Contents>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let disk = Arc::new(FragileDisk::default());
        let wal = open(&Files::new(disk.clone()));
        let (model, possible) = (Contents::default(), vec![Contents::default()]);
        Self {
            rng: Rng::with_seed(seed),
            disk,
            wal,
            jobs: Vec::new(),
            dones: VecDeque::new(),
            term: 1,
            model,
            possible,
        }
    }

    fn step(&mut self) {
        let (base, last) = (self.model.base.index.0, self.model.last().index.0);
        match self.rng.u8(..128) {
            0..22 => self.append(last + 1),
            22..26 => {
                self.term += 1;
                let first = self.rng.u64(base + 1..=last + 1);
                self.append(first);
            }
            26..30 => {
                self.model.hard_state.term = Term(self.term);
                self.model.hard_state.vote = self.rng.bool().then(|| NodeId(self.rng.u64(1..)));
                self.model.hard_state.commit = RaftIndex(last);
                self.wal.set_hard_state(self.model.hard_state);
            }
            30 => {
                self.term += 1;
                self.model.base = id(self.rng.u64(base..last + 9), self.term);
                self.model.entries.clear();
                self.wal.reset(self.model.base);
            }
            31..37 => {
                let upto = self.rng.u64(base..=last);
                self.wal.release(RaftIndex(upto));
                let new = self.wal.base().index.0;
                assert!((base..=upto).contains(&new));
                let dropped = self.model.entries.drain(..(new - base) as usize).next_back();
                self.model.base = dropped.map_or(self.model.base, |entry| entry.id);
            }
            37..39 => self.restart(),
            39..41 => self.disk.state().fails_after = Some(self.rng.usize(..8)),
            41..45 => self.disk.state().is_full = self.rng.u8(..3) == 0,
            45..72 => {
                self.jobs.extend(self.wal.poll_job());
                self.possible.push(self.model.clone());
            }
            72..100 => self.run_job(),
            _ => self.finish_job(),
        }
        assert_eq!(Contents::of(&self.wal), self.model);
        assert_eq!(self.wal.last(), self.model.last());
    }

    fn append(&mut self, first: u64) {
        let most_bytes = [1, 60, 600, 600, 1500, 9000][self.rng.usize(..6)];
        let indexes = first..first + self.rng.u64(1..4);
        let entries: Vec<_> =
            indexes.map(|index| entry(index, self.term, self.rng.usize(..most_bytes))).collect();
        self.model.entries.retain(|entry| entry.id.index.0 < first);
        self.model.entries.extend(entries.clone());
        self.wal.append(entries);
    }

    fn run_job(&mut self) {
        if self.jobs.is_empty() {
            return;
        }
        let job = self.jobs.swap_remove(self.rng.usize(..self.jobs.len()));
        let mut done = job.run();
        self.jobs.extend(self.rng.bool().then(|| done.take_next()).flatten());
        self.dones.push_back(done);
    }

    fn finish_job(&mut self) {
        let Some(done) = self.dones.pop_front() else { return };
        match self.wal.finish(done) {
            Ok(Some(synced)) => {
                let is_it = |cut: &Contents| (cut.last(), cut.hard_state) == (synced.last, synced.hard_state);
                let at = self.possible.iter().position(is_it).expect("a write holds the log of some poll");
                self.possible.drain(..at);
            }
            Ok(None) | Err(Fault::DiskFull { .. }) => {}
            Err(fault) => {
                assert!(matches!(fault, Fault::Io { .. }), "{fault}");
                assert!(self.wal.poll_job().is_none());
                self.restart();
            }
        }
    }

    fn restart(&mut self) {
        self.jobs.clear();
        self.dones.clear();
        self.disk.state().is_full = false;
        self.wal = loop {
            if self.rng.bool() {
                self.disk.state().lose_power(&mut self.rng);
            }
            self.disk.state().fails_after = self.rng.bool().then(|| self.rng.usize(..12));
            match Wal::open(Files::new(self.disk.clone()), &Limits::tiny()) {
                Ok(wal) => break wal,
                Err(fault) => assert!(matches!(fault, Fault::Io { .. }), "{fault}"),
            }
        };
        self.model = Contents::of(&self.wal);
        assert!(self.possible.contains(&self.model), "recovered a log that ends at {:?}", self.model.last());
        self.possible = vec![self.model.clone()];
    }
}

#[test]
fn nothing_reported_durable_is_lost_to_crashes_failed_syncs_or_a_full_disk() {
    fn property(seed: u64) {
        let mut run = Run::new(seed);
        (0..700).for_each(|_| run.step());
        run.restart();
    }
    check(300, property as fn(u64));
}
