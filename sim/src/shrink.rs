//! Cuts a failing run down to the fewest faults and operations that still break the same promise.
//!
//! It drops faults, in large groups and then one by one; then workloads; then each client's operations, by
//! halves. It goes round until nothing more can go, since one cut can make another possible.

use crate::{Plan, Report};

/// The smallest failure that `run` could reach from `failure` in `most_runs` tries.
pub fn shrink(failure: Report, most_runs: usize, run: impl FnMut(&Plan) -> Report) -> Report {
    let mut search = Search { best: failure, runs_left: most_runs, run };
    while search.drop_faults() | search.drop_workloads() | search.drop_operations() {}
    search.best
}

struct Search<Run> {
    best: Report,
    runs_left: usize,
    run: Run,
}

impl<Run: FnMut(&Plan) -> Report> Search<Run> {
    /// Keeps the change if the run still fails in the same way.
    fn attempt(&mut self, change: impl FnOnce(&mut Plan)) -> bool {
        let Some(runs_left) = self.runs_left.checked_sub(1) else { return false };
        self.runs_left = runs_left;
        let mut plan = self.best.plan.clone();
        change(&mut plan);
        let report = (self.run)(&plan);
        let promise = |report: &Report| report.violations.first().map(|violation| violation.promise);
        let still_fails = !report.passed() && promise(&report) == promise(&self.best);
        if still_fails {
            self.best = report;
        }
        still_fails
    }

    fn drop_faults(&mut self) -> bool {
        let before = self.best.plan.steps.len();
        let mut size = before;
        while size > 0 {
            let mut end = self.best.plan.steps.len();
            while end > 0 {
                let start = end.saturating_sub(size);
                self.attempt(|plan| drop(plan.steps.drain(start..end)));
                end = start;
            }
            size /= 2;
        }
        self.best.plan.steps.len() < before
    }

    fn drop_workloads(&mut self) -> bool {
        (0..self.best.plan.workloads.len()).any(|place| self.attempt(|plan| _ = plan.workloads.remove(place)))
    }

    fn drop_operations(&mut self) -> bool {
        let mut shrank = false;
        for client in self.best.begun.0.clone().into_keys() {
            let mut cut = self.best.begun.of(&client);
            while cut > 0 {
                let quota = self.best.begun.of(&client) - cut;
                let kept = self.attempt(|plan| _ = plan.quotas.0.insert(client.clone(), quota));
                shrank |= kept;
                cut = if kept { cut.min(self.best.begun.of(&client)) } else { cut / 2 };
            }
        }
        shrank
    }
}
