//! Running a plan, and what comes of it.

use std::collections::BTreeMap;
use std::fmt;

use jepsen::{History, Options, Violation};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::world::{World, violation};
use crate::{Calls, Plan, runtime};

/// How often each named thing happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub BTreeMap<String, u64>);

impl Counts {
    /// How often `name` did.
    pub fn of(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, name: &str, count: u64) {
        match self.0.get_mut(name) {
            Some(sum) => *sum += count,
            None => drop(self.0.insert(name.to_owned(), count)),
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<_> = self.0.iter().map(|(name, count)| format!("{name} {count}")).collect();
        f.write_str(&counts.join(", "))
    }
}

/// The result of one run.
#[derive(Clone, Debug)]
pub struct Report {
    /// What was run.
    pub plan: Plan,
    /// The promises that were broken. None, if the run passed.
    pub violations: Vec<Violation>,
    /// What the clients saw, and what befell the nodes.
    pub history: History,
    /// A hash of every message, disk write, rare path and operation, with their times.
    pub trace: u64,
    /// How long it ran.
    pub simulated_ms: u64,
    /// Operations that a checker has judged.
    pub checked: usize,
    /// The faults that were injected.
    pub faults: Counts,
    /// The rare paths that the product took.
    pub rare_paths: Counts,
    /// The RPCs that servers took.
    pub calls: Calls,
    /// The operations that each client began.
    pub begun: Counts,
}

impl Plan {
    /// Plays the plan and checks the result. A panic anywhere is reported as a violation.
    #[cfg(not(madsim))]
    pub fn run(&self) -> Report {
        let world = World::open(self.clone());
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime::play(&world))).is_err() {
            world.close();
            world.panicked("the run panicked as it ended".to_owned());
        }
        Report::of(&world)
    }

    /// Plays the plan in the caller's madsim runtime, and checks the result.
    #[cfg(madsim)]
    pub async fn run(&self) -> Report {
        let world = World::open(self.clone());
        runtime::play(&world).await;
        Report::of(&world)
    }
}

impl Report {
    fn of(world: &World) -> Self {
        // Under madsim the hosts run on for a moment, so the ledger must stay whole.
        let ledger = world.ledger.lock();
        let (history, mut violations, mut checked) =
            (ledger.recorder.history().clone(), ledger.violations.clone(), ledger.checked);
        violations.extend(world.panic.lock().take().map(|message| violation("an assertion", message)));
        // A run that was cut short has no final logs to judge its history by.
        if violations.is_empty() {
            let options = Options {
                sessions_expire: world.plan.sessions_expire(),
                first_release: world.plan.first_release == quorlog_core::Version::FIRST,
                ..Options::default()
            };
            let report = jepsen::check_with(&history, options);
            checked += report.operations();
            violations = report.violations;
        }
        let disks = world.machines.iter().map(|machine| machine.disk.lock().trace);
        let trace = disks.fold(ledger.trace, |trace, disk| xxh3_64_with_seed(&disk.to_le_bytes(), trace));
        Self {
            plan: world.plan.clone(),
            violations,
            history,
            trace,
            simulated_ms: ledger.ended_ms,
            checked,
            faults: ledger.faults.clone(),
            rare_paths: ledger.rare_paths.clone(),
            calls: ledger.calls.clone(),
            begun: ledger.begun.clone(),
        }
    }

    /// Whether every promise was kept.
    pub fn passed(&self) -> bool {
        self.violations.is_empty()
    }

    /// A page that needs no other file, with the nodes, terms, faults, operations and violations of the run.
    pub fn timeline(&self) -> String {
        let title = format!("Seed {} of the {} tier", self.plan.seed, self.plan.tier);
        jepsen::timeline::html(&title, &self.history, &self.violations)
    }
}

/// The seed and the trace. For a failure also each broken promise with its operations, and the plan.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed={} trace={:016x} tier={}", self.plan.seed, self.trace, self.plan.tier)?;
        for violation in &self.violations {
            write!(f, "\n{}", violation.explain(&self.history))?;
        }
        if self.passed() {
            Ok(())
        } else {
            write!(f, "\n{} operations on {}", self.begun.0.values().sum::<u64>(), self.plan)
        }
    }
}
