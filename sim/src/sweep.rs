//! Many runs on all cores, and their sum.

use std::fmt;
use std::io::{IsTerminal, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Calls, Counts, Report, Tier, workload};

/// Rare paths of the node itself. Those of each feature are listed with its workload.
const RARE_PATHS: &[&str] = &[
    "batch_repeated",
    "batch_resent",
    "checkpoint_install",
    "clock_doubted",
    "clock_stepped",
    "disk_full",
    "disk_hung",
    "entry_sliced",
    "file_mended",
    "jobs_interleaved",
    "long_search",
    "entries_replaced",
    "late_sync",
    "leader_doubted",
    "lone_node_names_damage",
    "membership_change",
    "merge",
    "merge_for_reads",
    "new_identity",
    "old_copy",
    "pieces_joined",
    "repair",
    "replay_compared",
    "checkpoint_compared",
    "segment_roll",
    "shared_block",
    "tier_skipped",
    "told_too_old",
    "torn_tail",
    "transfer_reuse",
    "unpacked_later",
    "version_raised",
    "wal_condemned",
    "wal_recycle",
    "whole_block",
    "written_ahead",
];

/// A range of seeds to run.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// The seeds, which are begun in order. A search with no end shows no progress.
    pub seeds: Range<u64>,
    /// No seed is begun once this many have failed.
    pub most_failures: usize,
    /// No seed is begun after this long.
    pub time_limit: Duration,
}

/// What the runs of a sweep add up to.
#[derive(Debug, Default)]
pub struct Summary {
    /// How many there were.
    pub runs: u64,
    /// The time that passed in them.
    pub simulated_ms: u64,
    /// Operations that a checker has judged.
    pub checked: usize,
    /// The faults that were injected.
    pub faults: Counts,
    /// The rare paths that the product took.
    pub rare_paths: Counts,
    /// The RPCs that servers took.
    pub calls: Calls,
    /// The runs that failed, in order of seed.
    pub failures: Vec<Report>,
}

impl Sweep {
    /// All of `seeds`, unless several fail.
    pub fn of(seeds: Range<u64>) -> Self {
        Self { seeds, most_failures: 10, time_limit: Duration::MAX }
    }

    /// Calls `run` for each seed. On a terminal it keeps a line of progress.
    pub fn run(&self, run: impl Fn(u64) -> Report + Sync) -> Summary {
        let (started, shared) = (Instant::now(), Mutex::new((self.seeds.clone(), Summary::default())));
        let next_seed = || {
            let (seeds, summary) = &mut *shared.lock();
            seeds.next().filter(|_| {
                summary.failures.len() < self.most_failures && started.elapsed() < self.time_limit
            })
        };
        std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
                scope.spawn(|| {
                    while let Some(report) = next_seed().map(&run) {
                        let summary = &mut shared.lock().1;
                        summary.add(report);
                        self.show_progress(summary);
                    }
                });
            }
        });
        let (_, mut summary) = shared.into_inner();
        summary.failures.sort_by_key(|report| report.plan.seed);
        summary
    }

    /// Writes past the test harness, which would hold the line back until the end.
    fn show_progress(&self, summary: &Summary) {
        let (mut stderr, total) = (std::io::stderr(), self.seeds.end - self.seeds.start);
        if self.seeds.end == u64::MAX {
            return;
        }
        let end = match stderr.is_terminal() {
            true if summary.runs < total => "\r",
            _ if summary.runs.is_multiple_of(1000) || summary.runs == total && total > 1000 => "\n",
            true => "\n",
            false => return,
        };
        drop(write!(stderr, "{} of {total} seeds, {} failed{end}", summary.runs, summary.failures.len()));
    }
}

impl Summary {
    fn add(&mut self, report: Report) {
        self.runs += 1;
        self.simulated_ms += report.simulated_ms;
        self.checked += report.checked;
        report.faults.0.iter().for_each(|(name, count)| self.faults.add(name, *count));
        report.rare_paths.0.iter().for_each(|(name, count)| self.rare_paths.add(name, *count));
        self.calls.add(&report.calls);
        self.failures.extend(Some(report).filter(|report| !report.passed()));
    }

    /// The rare paths that `tier` should reach and no run took.
    pub fn paths_never_taken(&self, tier: Tier) -> Vec<&'static str> {
        let of_workloads = workload::all(tier).into_iter().flat_map(|workload| workload.rare_paths);
        RARE_PATHS.iter().chain(of_workloads).copied().filter(|path| self.rare_paths.of(path) == 0).collect()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { runs, simulated_ms, checked, faults, rare_paths, calls, failures } = self;
        let (seconds, failed) = (simulated_ms / 1000, failures.len());
        writeln!(
            f,
            "{runs} seeds, {failed} failed, {seconds} simulated seconds, {checked} operations checked"
        )?;
        write!(f, "faults: {faults}\nrare paths: {rare_paths}{calls}")
    }
}
