//! What a run or a check found, and its summary for a terminal.

use std::fmt;
use std::time::Duration;

use super::{Workload, page, unfinished};
use crate::history::NoteKind;
use crate::{History, Report, Verdict, Violation};

/// The result of a run, or of checking a history.
#[derive(Debug)]
pub struct Findings {
    /// What was run.
    pub title: String,
    /// What clients saw.
    pub history: History,
    /// What the checkers say, the workloads' own among them.
    pub report: Report,
    /// How each workload fared.
    pub tallies: Vec<(Workload, Tally)>,
    /// How many packets the cuts dropped, in a run in namespaces.
    pub dropped_packets: Option<u64>,
}

/// How a workload's calls ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// They succeeded.
    pub ok: u64,
    /// They were refused for a reason that the workload provokes, such as a conflict.
    pub conflicts: u64,
    /// No node could serve them, or their outcome is unknown.
    pub failed: u64,
}

impl Tally {
    /// A run in which little succeeds proves little. A client that waits on a dead cluster makes few
    /// calls, so the rate counts as well as the share.
    fn is_healthy(self, time: Duration) -> bool {
        self.ok > self.failed && self.ok >= time.as_secs()
    }
}

impl Findings {
    /// Runs the checkers of histories.
    pub fn of(title: String, history: History) -> Self {
        Self { title, report: crate::check(&history), history, tallies: Vec::new(), dropped_packets: None }
    }

    /// To the checkers, a log that the run could not drain has lost everything. That is not known.
    pub(super) fn doubt_undrained(&mut self) {
        for violation in &mut self.report.violations {
            if self.history.drained.iter().all(|drained| drained.log != violation.log) {
                violation.verdict = Verdict::Unfinished;
                violation.message = "the run could not drain it".into();
                violation.operations.clear();
            }
        }
    }

    pub(super) fn add_workload(
        &mut self,
        workload: Workload,
        tally: Tally,
        checked: Result<usize, Violation>,
        time: Duration,
    ) {
        self.tallies.push((workload, tally));
        match checked {
            Ok(judged) => *self.report.checked.entry(workload.name()).or_default() += judged,
            Err(violation) => self.report.violations.push(violation),
        }
        if !tally.is_healthy(time) {
            self.report
                .violations
                .push(unfinished(format!("too little of the workload {workload} succeeded: {tally}")));
        }
    }

    /// The report, as one page.
    pub fn html(&self) -> String {
        page::html(self)
    }

    /// The totals, a line each.
    pub(super) fn totals(&self) -> Vec<String> {
        let Report { ok, refused, unknown, events, checked, .. } = &self.report;
        let faults = self.history.notes.iter().filter(|note| note.kind == NoteKind::Fault).count();
        let checked = checked.iter().filter(|(_, judged)| **judged > 0);
        let checked = Vec::from_iter(checked.map(|(checker, judged)| format!("{checker} {judged}")));
        let mut lines = vec![
            format!(
                "history: {ok} ok, {refused} refused, {unknown} unknown; {events} events; {faults} faults"
            ),
            format!(
                "judged and passed: {}",
                if checked.is_empty() { "nothing".into() } else { checked.join(", ") }
            ),
        ];
        lines.extend(self.dropped_packets.map(|count| format!("packets dropped by cuts: {count}")));
        lines.extend(self.tallies.iter().map(|(workload, tally)| format!("{workload}: {tally}")));
        lines
    }

    pub(super) fn verdict(&self) -> &'static str {
        if self.report.passed() { "passed" } else { "FAILED" }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ok, {} conflicts, {} failed", self.ok, self.conflicts, self.failed)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.report.violations.iter().try_for_each(|each| writeln!(f, "{}", each.explain(&self.history)))?;
        self.totals().iter().try_for_each(|line| writeln!(f, "{line}"))?;
        write!(f, "{}: {}", self.verdict(), self.title.escape_debug())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Recorder;
    use crate::history::{Append, Appended, Drained, Event};

    #[test]
    fn only_a_log_that_was_drained_is_said_to_have_lost_events() {
        let mut recorder = Recorder::default();
        for log in ["drained", "undrained"] {
            let append = Append { events: vec![Event::default()], ..Append::default() };
            let id = recorder.invoke(Duration::ZERO, 0, log, append);
            recorder.ok(Duration::ZERO, id, Appended { first: 0 });
        }
        recorder.drained(Drained {
            log: "drained".into(),
            node: "n1".into(),
            tail: 0,
            head: 0,
            events: Vec::new(),
        });
        let mut findings = Findings::of(String::new(), recorder.finish());
        findings.doubt_undrained();
        let verdicts = Vec::from_iter(findings.report.violations.iter().map(|each| each.verdict));
        assert_eq!(verdicts, [Verdict::Broken, Verdict::Unfinished]);
    }

    #[test]
    fn a_run_in_which_little_succeeded_fails() {
        for (ok, failed, passes) in [(600, 100, true), (600, 700, false), (30, 0, false)] {
            let mut findings = Findings::of(String::new(), History::default());
            let tally = Tally { ok, conflicts: 1000, failed };
            findings.add_workload(Workload::Seats, tally, Ok(1), Duration::from_secs(60));
            assert_eq!(findings.report.passed(), passes, "{tally}");
        }
    }
}
