//! Linearizability again, by porcupine's search over the plain-scan [`Model`].
//!
//! It shares no reasoning with the near-linear checker, and is exact, but can take exponential time. So it
//! runs on logs that are short and narrow, and on those with retags, which only it can follow.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::form::LAST_ORDER;
use super::linearizability::PROMISE;
use super::log::Log;
use super::writes::Write;
use super::{Options, Verdict, Violation};
use crate::history::{Call, Drained, Found, Operation, Outcome, Position, Read, Reply, Seen, same_tags};
use crate::model::Model;

/// Each action in flight that no position pins down can double the search.
const MOST_OVERLAP: usize = 7;

#[derive(Clone, Copy)]
enum Action<'l, 'h> {
    Write(&'l Write<'h>),
    Call(&'h Operation),
    /// With the drained log, unless that was destroyed.
    End(Option<&'h Drained>),
}

struct Entry<'l, 'h> {
    action: Action<'l, 'h>,
    start: u64,
    end: u64,
    /// Whether any order that was tried got past it.
    fitted: AtomicBool,
}

#[derive(Clone)]
struct Attempt<'a> {
    entry: &'a Entry<'a, 'a>,
    steps: &'a AtomicU64,
    holes: &'a [Position],
    options: Options,
}

#[derive(Clone)]
struct Search<'a>(PhantomData<&'a ()>);

pub(super) fn check(log: &Log) -> Result<usize, Violation> {
    if log.is_retagged() {
        return search(log, &entries(log));
    }
    if log.retention.is_some() || log.operations.len() > log.options.short_operations {
        return Ok(0);
    }
    let entries = entries(log);
    if is_narrow(&entries) { search(log, &entries) } else { Ok(0) }
}

#[cfg(test)]
pub(super) fn check_however_wide(log: &Log) -> Result<usize, Violation> {
    search(log, &entries(log))
}

/// An action that may never have happened may come after the end, where it does nothing.
fn entries<'l, 'h>(log: &'l Log<'h>) -> Vec<Entry<'l, 'h>> {
    let (end, never) = (LAST_ORDER + 1, LAST_ORDER + 2);
    let mut entries = Vec::new();
    let mut add =
        |action, start, end| entries.push(Entry { action, start, end, fitted: AtomicBool::new(false) });
    for write in log.writes.all.iter().filter(|write| write.first.is_some() || !log.holes.is_empty()) {
        let latest = if write.first.is_some() { LAST_ORDER } else { never };
        if let Some(began) = write.began {
            // An ack from before the write was sent is the other checker's to report.
            let acked = write.acked.map_or(latest, Operation::end).max(began.start());
            add(Action::Write(write), began.start(), acked);
        }
    }
    for &operation in &log.operations {
        let changes = matches!(
            operation.call,
            Call::Retag(_) | Call::Trim(_) | Call::Declare(_) | Call::Archive(_) | Call::Destroy(_)
        );
        let reads = matches!(operation.call, Call::Read(_) | Call::OpenSession(_));
        let modelled = changes || reads || matches!(operation.call, Call::Append(_));
        match (&operation.outcome, log.telling_refusal(operation)) {
            (_, Some((_, began))) if modelled => add(Action::Call(operation), began.start(), operation.end()),
            (Outcome::Ok(_), _) if changes || reads => {
                add(Action::Call(operation), operation.start(), operation.end())
            }
            (Outcome::Unknown, _) if changes => add(Action::Call(operation), operation.start(), never),
            _ => {}
        }
    }
    add(Action::End(log.drained.first().copied()), end, end);
    entries
}

fn is_narrow(entries: &[Entry]) -> bool {
    let is_loose = |entry: &&Entry| {
        !matches!(entry.action, Action::Write(Write { first: Some(_), .. }) | Action::End(_))
    };
    let loose: Vec<_> = entries.iter().filter(is_loose).collect();
    // Writes into holes multiply by their orders, and not just by their subsets.
    let weight = |entry: &Entry| if matches!(entry.action, Action::Write(_)) { 2 } else { 1 };
    loose.iter().all(|entry| {
        let in_flight = loose.iter().filter(|other| (other.start..=other.end).contains(&entry.start));
        in_flight.map(|other| weight(other)).sum::<usize>() <= MOST_OVERLAP
    })
}

fn search(log: &Log, entries: &[Entry]) -> Result<usize, Violation> {
    if let Some(retention) = log.retention {
        let message = "the model has no retention, and retags need the model; keep them in separate logs";
        return PROMISE.fail(Verdict::Unfinished, [retention], message);
    }
    let (steps, budget) = (AtomicU64::new(0), log.options.search_steps);
    let history: Vec<_> = entries
        .iter()
        .map(|entry| porcupine_rs::Operation::<Search> {
            client_id: None,
            call_time: entry.start as i64,
            return_time: entry.end as i64,
            op: Attempt { entry, steps: &steps, holes: &log.holes, options: log.options },
            metadata: None,
        })
        .collect();
    if porcupine_rs::check_operations(&history) {
        return Ok(entries.iter().filter(|entry| !matches!(entry.action, Action::End(_))).count());
    }
    if steps.load(Relaxed) > budget {
        let message =
            format!("porcupine used up its {budget} steps; shorten the log, or overlap fewer calls");
        return PROMISE.fail(Verdict::Unfinished, [], message);
    }
    let stuck = entries.iter().filter(|entry| !entry.fitted.load(Relaxed)).min_by_key(|entry| entry.end);
    let involved: Vec<_> = match stuck.map(|entry| entry.action) {
        Some(Action::Write(write)) => write.witnesses().collect(),
        Some(Action::Call(operation)) => vec![operation],
        Some(Action::End(_)) => {
            return PROMISE.broken([], "porcupine finds no order that ends in the drained log");
        }
        None => Vec::new(),
    };
    let whose = involved
        .last()
        .map_or("every answer".to_owned(), |operation| format!("the answer of {}", operation.id));
    PROMISE.broken(involved, format!("porcupine finds no order that gives {whose}"))
}

impl<'a> porcupine_rs::Model for Search<'a> {
    /// `None` after the end.
    type State = Option<Model>;
    type Op = Attempt<'a>;
    type Metadata = ();

    fn init() -> Option<Model> {
        Some(Model::default())
    }

    /// Once the budget is spent nothing fits, so the search backs out at once.
    fn step(model: &Option<Model>, attempt: &Attempt<'a>) -> (bool, Option<Model>) {
        let &Attempt { entry, steps, holes, options } = attempt;
        let Some(mut model) = model.clone() else { return (true, None) };
        model.allow_first_release(options.first_release);
        let fits =
            steps.fetch_add(1, Relaxed) < options.search_steps && entry.action.apply(&mut model, holes);
        entry.fitted.fetch_or(fits, Relaxed);
        (fits, (!matches!(entry.action, Action::End(_))).then_some(model))
    }
}

impl std::fmt::Debug for Attempt<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the action from {} to {}", self.entry.start, self.entry.end)
    }
}

impl Action<'_, '_> {
    /// Whether the model gives the answer that was recorded.
    fn apply(self, model: &mut Model, holes: &[Position]) -> bool {
        match self {
            Self::Write(write) => {
                // One that nobody saw can only be in holes. Trying it elsewhere would try every order of all such.
                let mut places = (model.head()..).take(write.events.len());
                let has_place = match write.first {
                    Some(first) => first == model.head(),
                    None => places.all(|place| holes.binary_search(&place).is_ok()),
                };
                has_place && model.append(write.events, write.condition).is_ok()
            }
            Self::Call(operation) => call(model, operation),
            Self::End(None) => true,
            Self::End(Some(copy)) => {
                let events = copy.events.iter().cloned().map(Seen::from).collect();
                model.tail() == copy.tail
                    && reads(model, &Read::default(), &Found { events, head: copy.head })
            }
        }
    }
}

fn call(model: &mut Model, operation: &Operation) -> bool {
    if let Some(refusal) = operation.refusal() {
        return model.justifies(&operation.call, refusal);
    }
    match (&operation.call, operation.reply()) {
        (Call::Read(read), Some(Reply::Read(found))) => reads(model, read, found),
        (Call::Trim(trim), Some(Reply::Trim(trimmed))) => model.trim(trim.below) == Ok(trimmed.tail),
        (Call::Trim(trim), _) => model.trim(trim.below).is_ok(),
        (Call::Retag(retag), _) => model.retag(retag).is_ok(),
        (Call::OpenSession(_), _) => model.exists().is_ok(),
        (Call::Declare(declare), _) => model.declare(declare.forget).is_ok(),
        (Call::Archive(_), _) => model.archive().is_ok(),
        (Call::Destroy(_), _) => model.destroy().is_ok(),
        _ => false,
    }
}

fn reads(model: &Model, read: &Read, found: &Found) -> bool {
    let same = |(due, seen): (&Seen, &Seen)| {
        (due.position, due.id) == (seen.position, seen.id)
            && due.tags.as_ref().zip(seen.tags.as_ref()).is_none_or(|(due, seen)| same_tags(due, seen))
    };
    model.head() == found.head
        && model.read(read).is_ok_and(|due| {
            due.events.len() == found.events.len() && due.events.iter().zip(&found.events).all(same)
        })
}
