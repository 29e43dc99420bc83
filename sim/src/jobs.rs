//! The jobs of one process. Each runs at a moment of its own, or else between two disk calls of another, as it
//! could on a thread.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use quorlog_core::node::{Done, Job};

use crate::Dice;

/// The chance, at each disk call of a job, that a waiting one runs first.
const INTERLEAVE_PERCENT: u64 = 15;

#[derive(Default)]
pub(crate) struct Jobs(Mutex<State>);

#[derive(Default)]
struct State {
    last_number: u64,
    waiting: BTreeMap<u64, Job>,
    /// Those that have run inside another.
    done: BTreeMap<u64, Done>,
    /// Whether a job is running, and none inside it.
    is_open: bool,
}

impl Jobs {
    /// Returns the job's number.
    pub fn add(&self, job: Job) -> u64 {
        let mut state = self.0.lock();
        state.last_number += 1;
        let number = state.last_number;
        state.waiting.insert(number, job);
        number
    }

    /// Runs the job, unless it has run already.
    pub fn finish(&self, number: u64) -> Done {
        let mut state = self.0.lock();
        let Some(job) = state.waiting.remove(&number) else {
            return state.done.remove(&number).expect("a job is finished once");
        };
        state.is_open = true;
        drop(state);
        let done = job.run();
        self.0.lock().is_open = false;
        done
    }

    /// May run a waiting job, if this is inside another. Says whether it did.
    pub fn interleave(&self, dice: &Dice) -> bool {
        let mut state = self.0.lock();
        if !state.is_open || state.waiting.is_empty() || !dice.chance(INTERLEAVE_PERCENT) {
            return false;
        }
        let number = dice.pick(&Vec::from_iter(state.waiting.keys().copied()));
        let job = state.waiting.remove(&number).expect("it was picked from these");
        state.is_open = false;
        drop(state);
        let done = job.run();
        let mut state = self.0.lock();
        state.done.insert(number, done);
        state.is_open = true;
        true
    }
}
