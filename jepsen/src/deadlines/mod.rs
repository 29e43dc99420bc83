//! The checker for timers that appends carry, and for timers with a condition or a repeat.
//!
//! Each append has one event of its own, so the final log gives the order of all changes and all firings. The
//! checker replays that log on a plain list of timers. Each firing must be allowed by the list, and at the end the
//! list must be the store's. A timer that its condition has stopped leaves no event, so once the log has a match the
//! store may have dropped that timer or not.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{Event, EventId, Query};
use crate::{Promise, Violation};

const PROMISE: Promise = Promise("deadline");

/// A timer as it was asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timer {
    /// The event that it appends, which no other timer has.
    pub event: EventId,
    /// Its first time.
    pub due_ms: i64,
    /// The time between its firings, if it repeats.
    pub every_ms: Option<i64>,
    /// A later timer of this name replaces it.
    pub name: Option<String>,
    /// The events that stop it.
    pub unless: Option<Query>,
    /// Whether only those count that come after its append.
    pub since_scheduled: bool,
}

/// What a client learnt of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It was stored.
    Stored,
    /// It never will be.
    Refused,
    /// It may be.
    Unknown,
}

/// An append, with all its tries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Append {
    /// The names that it cancels.
    pub cancel: Vec<String>,
    /// The timers that it then schedules.
    pub schedule: Vec<Timer>,
    /// How it ended.
    pub ending: Ending,
}

/// All that was done to one log, and how it ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// By the event of each.
    pub appends: BTreeMap<EventId, Append>,
    /// Timers that were scheduled by themselves. They have no name, and their conditions cover the whole log.
    pub alone: Vec<(Timer, Ending)>,
    /// Each event with its timestamp, once no request can still take effect.
    pub log: Vec<(Event, i64)>,
    /// The next time of each timer that is listed at that same moment, by its event.
    pub waiting: BTreeMap<EventId, i64>,
    /// The latest that the store's time has been.
    pub latest_ms: i64,
}

struct Waiting<'h> {
    timer: &'h Timer,
    due_ms: i64,
    since: usize,
    is_certain: bool,
}

impl<'h> Waiting<'h> {
    fn new(timer: &'h Timer, since: usize, is_certain: bool) -> (EventId, Self) {
        (timer.event, Self { timer, due_ms: timer.due_ms, since, is_certain })
    }

    fn first_match(&self, log: &[(Event, i64)]) -> Option<usize> {
        let query = self.timer.unless.as_ref()?;
        (self.since..log.len()).find(|&position| query.matches(&log[position].0))
    }
}

fn broken<T>(message: String) -> Result<T, Violation> {
    PROMISE.broken([], message)
}

/// Gives the number of requests and events that it judged.
pub fn check(history: &History) -> Result<usize, Violation> {
    let alone = history.alone.iter().filter(|(_, ending)| *ending != Ending::Refused);
    let mut timers: BTreeMap<_, _> =
        alone.map(|(timer, ending)| Waiting::new(timer, 0, *ending == Ending::Stored)).collect();
    let mut stored = BTreeSet::new();
    for (position, (Event { id, .. }, timestamp_ms)) in history.log.iter().enumerate() {
        let Some(append) = history.appends.get(id) else {
            fire(&mut timers, *id, *timestamp_ms, &history.log[..position])?;
            continue;
        };
        if append.ending == Ending::Refused || !stored.insert(*id) {
            return broken(format!(
                "the append of event {id} is at position {position}, though refused or stored before"
            ));
        }
        timers.retain(|_, old| old.timer.name.as_ref().is_none_or(|name| !append.cancel.contains(name)));
        for timer in &append.schedule {
            timers.retain(|_, old| timer.name.is_none() || old.timer.name != timer.name);
            timers.extend([Waiting::new(timer, if timer.since_scheduled { position + 1 } else { 0 }, true)]);
        }
    }
    if let Some((id, _)) =
        history.appends.iter().find(|(id, it)| it.ending == Ending::Stored && !stored.contains(id))
    {
        return broken(format!("the append of event {id} was acknowledged, and is not in the log"));
    }
    check_listing(history, &timers)?;
    Ok(history.appends.len() + history.alone.len() + history.log.len())
}

fn fire(
    timers: &mut BTreeMap<EventId, Waiting>,
    event: EventId,
    at_ms: i64,
    before: &[(Event, i64)],
) -> Result<(), Violation> {
    let firing = format!("event {event} fired at position {}", before.len());
    let Some(waiting) = timers.remove(&event) else {
        return broken(format!("{firing}, when its timer had ended or had not been stored"));
    };
    if at_ms < waiting.due_ms {
        return broken(format!("{firing} at {at_ms} ms, before its next time, {} ms", waiting.due_ms));
    }
    if let Some(position) = waiting.first_match(before) {
        return broken(format!("{firing}, though position {position} matches its condition"));
    }
    if let Some(every_ms) = waiting.timer.every_ms {
        let due_ms = waiting.due_ms + ((at_ms - waiting.due_ms) / every_ms + 1) * every_ms;
        timers.insert(event, Waiting { due_ms, is_certain: true, ..waiting });
    }
    Ok(())
}

fn check_listing(history: &History, timers: &BTreeMap<EventId, Waiting>) -> Result<(), Violation> {
    if let Some(event) = history.waiting.keys().find(|event| !timers.contains_key(event)) {
        return broken(format!(
            "the timer of event {event} is listed, though it has ended or was not stored"
        ));
    }
    for (event, waiting @ &Waiting { due_ms, .. }) in timers {
        let is_due = due_ms <= history.latest_ms;
        match history.waiting.get(event) {
            Some(&listed_ms) if listed_ms == due_ms => {}
            // A search that takes several turns puts its timer off.
            Some(&listed_ms) if listed_ms > due_ms && is_due && waiting.timer.unless.is_some() => {}
            Some(listed_ms) => {
                return broken(format!(
                    "the timer of event {event} is listed for {listed_ms} ms, not {due_ms} ms"
                ));
            }
            None if !waiting.is_certain || is_due && waiting.first_match(&history.log).is_some() => {}
            None => return broken(format!("the timer of event {event}, due at {due_ms} ms, is lost")),
        }
    }
    Ok(())
}
