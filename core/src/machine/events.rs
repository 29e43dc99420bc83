//! The limits on events and queries, and the one way in which events enter a log.

use super::retention;
use super::state::apply::{Apply, State};
use super::state::signal::Signal;
use crate::failure::{Reason, Refusal};
use crate::fault::Fault;
use crate::format::packed::PackedEvents;
use crate::limits::Limits;
use crate::model::{Event, EventRef, LogId, LogUid, Position, Query, Timestamp};

/// The tags and types that a query may list in all, for each criterion that it may have.
const TERMS_PER_CRITERION: usize = 16;

/// Past this many signals for one view, waking every reader of a log costs less than looking each signal up.
const MOST_SIGNALS: usize = 1 << 14;

/// Where an append's events are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// The log.
    pub log: LogUid,
    /// The first event's position.
    pub first: Position,
    /// The position after the last event.
    pub head: Position,
    /// The events' commit time.
    pub committed: Timestamp,
}

/// Checks the size of each event, and of all together.
pub fn check_events(events: &[Event], limits: &Limits) -> Result<(), Refusal> {
    check_each(events.iter().map(Event::borrowed), limits)
}

/// The same. It reads the events only to name one that is past a limit.
pub(super) fn check_packed(events: &PackedEvents, limits: &Limits) -> Result<(), Refusal> {
    let totals = events.totals;
    if totals.largest_bytes > limits.event_bytes || totals.most_tags > limits.tags_per_event {
        check_each(events.iter(), limits)?;
    }
    check_append_bytes(totals.size_bytes, limits)
}

fn check_each<'a>(events: impl Iterator<Item = EventRef<'a>>, limits: &Limits) -> Result<(), Refusal> {
    let mut total_bytes = 0;
    for (number, event) in (1..).zip(events) {
        let (bytes, tags) = (event.size_bytes(), event.tags.len());
        if bytes > limits.event_bytes {
            return Reason::LimitExceeded.refuse(format!(
                "event {number} is too large: it has {bytes} bytes, and the limit max-event-bytes is {}",
                limits.event_bytes
            ));
        }
        if tags > limits.tags_per_event {
            return Reason::LimitExceeded.refuse(format!(
                "event {number} has {tags} tags, and the limit max-tags is {}",
                limits.tags_per_event
            ));
        }
        total_bytes += bytes;
    }
    check_append_bytes(total_bytes, limits)
}

/// Checks the size of an append, or of as much of one as has arrived.
pub fn check_append_bytes(bytes: usize, limits: &Limits) -> Result<(), Refusal> {
    if bytes > limits.append_bytes {
        return Reason::LimitExceeded.refuse(format!(
            "the append is too large: with their tags and framing its events have {bytes} bytes or more, and the \
             limit max-append-bytes is {}; split it",
            limits.append_bytes
        ));
    }
    Ok(())
}

/// Checks the size of a query.
pub fn check_query(query: &Query, limits: &Limits) -> Result<(), Refusal> {
    let (criteria, most) = (query.criteria.len(), limits.criteria_per_query);
    if criteria > most {
        return Reason::LimitExceeded
            .refuse(format!("the query has {criteria} criteria, and the limit max-criteria is {most}"));
    }
    let terms = query.criteria.iter().map(|each| each.tags.len().max(each.kinds.len())).max().unwrap_or(0);
    if terms > limits.tags_per_event.max(most) {
        return Reason::LimitExceeded.refuse(format!(
            "a criterion lists {terms} tags or types, and the limit max-criteria is {most}"
        ));
    }
    let (terms, most) = (query.terms(), TERMS_PER_CRITERION * limits.tags_per_event.max(most));
    if terms > most {
        return Reason::LimitExceeded.refuse(format!(
            "the query lists {terms} tags and types in all, and the limit is {most}: {TERMS_PER_CRITERION} times max-criteria"
        ));
    }
    Ok(())
}

/// Stores `events` in a log that the caller has found writable.
pub(super) fn store(apply: &mut Apply, log: LogId, events: &[Event]) -> Result<Appended, Fault> {
    store_packed(apply, log, PackedEvents::of(events))
}

pub(super) fn store_packed(apply: &mut Apply, log: LogId, events: PackedEvents) -> Result<Appended, Fault> {
    let State { store, counters, signals, .. } = &mut *apply.state;
    signals.push(Signal::appended(log));
    let (committed, count) = (counters.committed.max(counters.stamp), events.count);
    let has_room = signals.len() < MOST_SIGNALS;
    let raise = |term| signals.extend(has_room.then(|| Signal::term(log, term)));
    let (first, are_raised) = store.append(log, events, committed, counters.events, raise);
    if !(has_room && are_raised) {
        signals.push(Signal::flooded(log));
    }
    (counters.committed, counters.events) = (committed, counters.events + count);
    retention::appended(apply, log)?;
    Ok(Appended { log: apply.uid(log), first, head: Position(first.0 + count), committed })
}
