//! What the hosts of one run share. They run on one thread, so the locks are only there for `Send`.

use std::collections::BTreeSet;
use std::fmt::Arguments;
use std::sync::Arc;

use jepsen::history::NoteKind;
use jepsen::{Promise, Recorder, Verdict, Violation};
use parking_lot::Mutex;
use quorlog_core::read::View;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::agreement::Agreement;
use crate::bucket::Bucket;
use crate::disk::Death;
use crate::fault::{Calm, Trap};
use crate::machine::Machine;
use crate::network::Network;
use crate::promises::Promises;
use crate::upgrade::Releases;
use crate::watched::Watched;
use crate::{Calls, Counts, Plan, observer, runtime};

/// How far a run has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    #[default]
    Faults,
    /// No new fault begins. A majority is healed, and the others stay as they are.
    Majority,
    /// Every fault has ended.
    Healed,
    /// Every node serves, and no earlier request can still take effect.
    Settled,
    Over,
}

/// What a run leaves behind.
#[derive(Default)]
pub(crate) struct Ledger {
    pub recorder: Recorder,
    pub violations: Vec<Violation>,
    pub faults: Counts,
    pub rare_paths: Counts,
    pub calls: Calls,
    /// The workloads that have yet to give their verdict.
    pub unfinished: BTreeSet<&'static str>,
    /// Operations that each client has begun.
    pub begun: Counts,
    /// Operations that the workloads' own checkers have passed.
    pub checked: usize,
    pub last_event_id: u64,
    pub trace: u64,
    pub ended_ms: u64,
}

pub(crate) struct World {
    pub plan: Plan,
    pub machines: Vec<Machine>,
    pub network: Watched<Network>,
    pub bucket: Arc<Bucket>,
    pub stage: Watched<Stage>,
    /// Workloads and late requests that must end before the run can settle.
    pub busy: Watched<usize>,
    pub agreement: Mutex<Agreement>,
    pub promises: Mutex<Promises>,
    pub releases: Mutex<Releases>,
    pub traps: Mutex<Vec<Trap>>,
    pub calm: Watched<Calm>,
    pub ledger: Mutex<Ledger>,
    /// The first panic. It is kept apart, as it can come while any other lock is held.
    pub panic: Mutex<Option<String>>,
}

/// A broken promise that concerns no one log.
pub(crate) fn violation(promise: &'static str, message: String) -> Violation {
    Violation {
        promise: Promise(promise),
        verdict: Verdict::Broken,
        log: String::new(),
        message,
        operations: Vec::new(),
    }
}

pub(crate) fn now_ms() -> u64 {
    runtime::elapsed().as_millis() as u64
}

impl World {
    /// Makes the world of `plan`, and makes it the run of this thread.
    pub fn open(plan: Plan) -> Arc<Self> {
        let world = Arc::new(Self {
            machines: (0..plan.founders + plan.spares).map(|index| Machine::new(index, &plan)).collect(),
            plan,
            network: Watched::default(),
            bucket: Arc::default(),
            stage: Watched::default(),
            busy: Watched::default(),
            agreement: Mutex::default(),
            promises: Mutex::default(),
            releases: Mutex::default(),
            traps: Mutex::default(),
            calm: Watched::default(),
            ledger: Mutex::default(),
            panic: Mutex::default(),
        });
        observer::observe(Some(world.clone()));
        world
    }

    /// Stops listening, and ends every process. What happens as the hosts are torn down is no part of the run.
    pub fn close(&self) {
        observer::observe(None);
        for machine in &self.machines {
            machine.kill(Death::Crash);
            machine.state.peek().process = None;
        }
    }

    /// `view`, with a way to its objects that never fails.
    pub fn readable(&self, view: View) -> View {
        if self.plan.has_store { view.waiting_on(self.bucket.for_checkers()) } else { view }
    }

    pub fn stage(&self) -> Stage {
        *self.stage.peek()
    }

    pub fn enter(&self, stage: Stage) {
        self.say(None, format_args!("stage {stage:?}"));
        self.stage.update(|present| *present = stage.max(*present));
    }

    pub async fn reached(&self, stage: Stage) {
        self.stage.until(|present| *present >= stage).await;
    }

    /// This many election time-outs, in milliseconds. Every length of time in a run is measured in them.
    pub fn beats(&self, count: u64) -> u64 {
        count * self.plan.timing.election_ms
    }

    /// Records a violation and ends the run. Later ones would only follow from it.
    pub fn fail(&self, violation: Violation) {
        if self.stage() < Stage::Over {
            self.say(None, format_args!("{violation}"));
            self.ledger.lock().violations.push(violation);
            self.enter(Stage::Over);
        }
    }

    pub fn check(&self, promise: &'static str, result: Result<(), String>) {
        if let Err(message) = result {
            self.fail(violation(promise, message));
        }
    }

    pub fn panicked(&self, message: String) {
        self.panic.lock().get_or_insert(message.replace('\n', " "));
    }

    /// Adds `bytes`, and the time, to the hash of the run.
    pub fn trace(&self, bytes: &[u8]) {
        let mut ledger = self.ledger.lock();
        ledger.trace = xxh3_64_with_seed(bytes, ledger.trace ^ now_ms());
    }

    /// Prints a line, if `LOG` is set.
    pub fn say(&self, machine: Option<&Machine>, text: Arguments) {
        if *observer::VERBOSE {
            println!("{:>6} {:2} {text}", now_ms(), machine.map_or("", |machine| &machine.name));
        }
    }

    /// Marks a moment on a machine's lane of the timeline.
    pub fn note(&self, machine: &Machine, text: String) {
        self.say(Some(machine), format_args!("{text}"));
        self.ledger.lock().recorder.note(runtime::elapsed(), Some(&machine.name), NoteKind::Info, text);
    }

    /// The product has taken a rare path, on `machine` unless it was in a client.
    pub fn passed(&self, machine: Option<&Machine>, path: &str, detail: &str) {
        if machine.is_some_and(|machine| machine.process().is_none()) {
            return;
        }
        self.trace(path.as_bytes());
        self.ledger.lock().rare_paths.add(path, 1);
        if let Some(machine) = machine {
            machine.passed(self, path, detail);
            self.spring_trap(machine, path);
        }
    }

    pub fn spring_trap(&self, machine: &Machine, path: &str) {
        let mut traps = self.traps.lock();
        let Some(place) = traps.iter().position(|trap| trap.awaits(path)) else { return };
        traps.remove(place).spring(self, machine);
    }
}
