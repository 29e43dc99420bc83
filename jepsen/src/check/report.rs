//! What the checkers found.

use std::collections::BTreeMap;
use std::fmt;

use crate::history::{History, OpId, Operation};

/// The most operations that a violation prints.
const SHOWN_OPERATIONS: usize = 8;

/// The name of a promise that a store makes, such as "durability".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promise(pub &'static str);

/// Why a check did not pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The store broke the promise.
    Broken,
    /// The checker could not decide.
    Unfinished,
    /// The history breaks a rule of the format, so the fault is its recorder's.
    Malformed,
}

/// A check that did not pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// What was being checked.
    pub promise: Promise,
    /// Whose fault it is.
    pub verdict: Verdict,
    /// In which log.
    pub log: String,
    /// What happened, in a sentence.
    pub message: String,
    /// The operations that show it, in order of id.
    pub operations: Vec<OpId>,
}

/// The result of checking a history.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// At most one for each checker and log.
    pub violations: Vec<Violation>,
    /// Operations that succeeded.
    pub ok: usize,
    /// Operations that were refused.
    pub refused: usize,
    /// Operations whose client never learnt the outcome.
    pub unknown: usize,
    /// Events whose position is known.
    pub events: usize,
    /// Positions that were trimmed or destroyed before anyone saw them. They may have held any unknown write.
    pub unwitnessed: usize,
    /// How many operations each checker judged and passed.
    pub checked: BTreeMap<&'static str, usize>,
}

impl Promise {
    pub(crate) fn broken<'h, T>(
        self,
        operations: impl IntoIterator<Item = &'h Operation>,
        message: impl Into<String>,
    ) -> Result<T, Violation> {
        self.fail(Verdict::Broken, operations, message)
    }

    pub(super) fn fail<'h, T>(
        self,
        verdict: Verdict,
        operations: impl IntoIterator<Item = &'h Operation>,
        message: impl Into<String>,
    ) -> Result<T, Violation> {
        let mut operations: Vec<_> = operations.into_iter().map(|operation| operation.id).collect();
        operations.sort();
        operations.dedup();
        Err(Violation { promise: self, verdict, log: String::new(), message: message.into(), operations })
    }
}

impl Violation {
    /// The violation, then a line for each of its operations.
    pub fn explain(&self, history: &History) -> String {
        let involved = history.operations.iter().filter(|operation| self.operations.contains(&operation.id));
        let involved: Vec<_> = involved.collect();
        // The last ones are those that could not be explained.
        let (earlier, last) = involved.split_at(involved.len().saturating_sub(SHOWN_OPERATIONS));
        let opening = match earlier.len() {
            0 => self.to_string(),
            count => format!("{self}\n  after {count} more, which the timeline marks:"),
        };
        last.iter().fold(opening, |text, operation| format!("{text}\n  {operation}"))
    }
}

impl Report {
    /// Whether every check finished and found nothing.
    pub fn passed(&self) -> bool {
        self.violations.is_empty()
    }

    /// How many operations the history has.
    pub fn operations(&self) -> usize {
        self.ok + self.refused + self.unknown
    }

    pub(super) fn record(&mut self, log: &str, checker: &'static str, result: Result<usize, Violation>) {
        match result {
            Ok(judged) => *self.checked.entry(checker).or_default() += judged,
            Err(violation) => self.violations.push(Violation { log: log.to_owned(), ..violation }),
        }
    }
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Broken => "is broken",
            Verdict::Unfinished => "could not be checked",
            Verdict::Malformed => "is malformed",
        };
        let place = if self.log.is_empty() { String::new() } else { format!(" in the log {:?}", self.log) };
        write!(f, "{} {verdict}{place}: {}", self.promise, self.message)
    }
}

impl std::error::Error for Violation {}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ok, refused, unknown, events, unwitnessed, .. } = self;
        let verdict = if self.passed() { "passed" } else { "FAILED" };
        write!(
            f,
            "{verdict}: {} operations ({ok} ok, {refused} refused, {unknown} unknown)",
            self.operations()
        )?;
        write!(f, ", {events} events, {unwitnessed} unwitnessed positions")?;
        self.violations.iter().try_for_each(|violation| write!(f, "\n{violation}"))
    }
}
