//! The checkers.
//!
//! Each log is checked alone. First [`durability`] works out which event is at each position, which also
//! settles the unknown outcomes. Then each of [`CHECKERS`] holds the operations against that [`Log`].
//! A checker reports the first violation that it finds, since the rest tend to follow from it.

mod dedup;
mod durability;
mod form;
mod ingest;
mod linearizability;
mod log;
mod matches;
mod needs;
mod precedence;
pub mod repeats;
mod report;
mod search;
mod steps;
mod subscription;
mod writes;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::log::Log;
pub use self::report::{Promise, Report, Verdict, Violation};
use crate::history::{Drained, History, Operation, Outcome};

/// Gives the number of operations that it judged.
type Checker = fn(&Log) -> Result<usize, Violation>;

const CHECKERS: &[(&str, Checker)] = &[
    ("dedup", dedup::check),
    ("ingest", ingest::check),
    ("subscription", subscription::check),
    ("linearizability", linearizability::check),
    ("porcupine", search::check),
];

/// What the checkers cannot learn from a history.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether sessions could idle long enough to expire. If not, one that does was lost.
    pub sessions_expire: bool,
    /// Whether some calls may have had the rules of release 0.1: a condition with no position covers the events
    /// kept, one past the head passes, and no trim needs a declaration.
    pub first_release: bool,
    /// Porcupine also checks a log with at most this many operations, if few of them overlap.
    pub short_operations: usize,
    /// How many model steps porcupine may take on a log. A count, so that a verdict never depends on a clock.
    pub search_steps: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { sessions_expire: false, first_release: false, short_operations: 200, search_steps: 5_000_000 }
    }
}

/// Runs every checker, with the default options.
#[must_use]
pub fn check(history: &History) -> Report {
    check_with(history, Options::default())
}

/// Runs every checker.
#[must_use]
pub fn check_with(history: &History, options: Options) -> Report {
    let mut report = Report::default();
    let mut logs: BTreeMap<&str, (Vec<&Operation>, Vec<&Drained>)> = BTreeMap::new();
    for operation in &history.operations {
        logs.entry(&operation.log).or_default().0.push(operation);
        match operation.outcome {
            Outcome::Ok(_) => report.ok += 1,
            Outcome::Refused(_) => report.refused += 1,
            Outcome::Unknown => report.unknown += 1,
        }
    }
    for drained in &history.drained {
        logs.entry(&drained.log).or_default().1.push(drained);
    }
    let nodes: BTreeSet<&str> = history.drained.iter().map(|drained| drained.node.as_str()).collect();

    for (name, (mut operations, drained)) in logs {
        operations.sort_by_key(|operation| (operation.start(), operation.id));
        let built =
            form::check(&operations).and_then(|()| durability::rebuild(operations, drained, &nodes, options));
        let log = match built {
            Ok(log) => log,
            Err(violation) => {
                report.record(name, "durability", Err(violation));
                continue;
            }
        };
        report.events += log.len() as usize - log.holes.len();
        report.unwitnessed += log.holes.len();
        report.record(name, "durability", Ok(log.operations.len()));
        for (checker, run) in CHECKERS {
            report.record(name, checker, run(&log));
        }
    }
    report
}
