//! Appends, and the conditions that guard them.
//!
//! A condition is judged when the append is applied, against the state with every earlier append in it,
//! those of the same entry included. So no lock is needed, and any node can take any append.

use bincode::{Decode, Encode};

use super::logs::{Log, LogRef};
use super::schemas::{self, Validated};
use super::sessions::{self, SessionStep};
use super::{Apply, Outcome, groups};
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{Condition, Event, LogId, LogUid, Position, Query, Timestamp};
use crate::planted::{self, Bug};

/// Events to store together, or not at all.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Append {
    /// Where they go.
    pub log: LogRef,
    /// At least one.
    pub events: Vec<Event>,
    /// What must not have happened.
    pub condition: Option<Condition>,
    /// Makes a retry safe.
    pub session: Option<SessionStep>,
    /// Recorded with the events. If it would not count, the append is refused.
    pub ack: Option<groups::Ack>,
    /// Set by the node that takes the append.
    pub validated: Validated,
}

/// Where an append's events are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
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

impl Append {
    /// An append with no condition and no session.
    pub fn new(log: LogRef, events: Vec<Event>) -> Self {
        Self { log, events, condition: None, session: None, ack: None, validated: Validated::default() }
    }

    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.log.check()?;
        if let Some(step) = &self.session {
            step.check()?;
        }
        if self.events.is_empty() {
            return Reason::Invalid.refuse("an append needs at least one event");
        }
        check_events(&self.events, limits)?;
        self.condition.as_ref().map_or(Ok(()), |condition| check_query(&condition.query, limits))
    }
}

/// Checks the size of each event, and of all together.
pub fn check_events(events: &[Event], limits: &Limits) -> Result<(), Refusal> {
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
            "the append is too large: it has {bytes} bytes, and the limit max-append-bytes is {}; split it",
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
    Ok(())
}

pub(super) fn apply(apply: &mut Apply, append: Append) -> Result<Outcome, Failure> {
    let Some(step) = &append.session else {
        let log = apply.log_for_write(&append.log)?;
        log.map_or(Ok(()), |log| schemas::check_current(apply, log.id, append.validated))?;
        return store(apply, log, &append).map(Outcome::Appended);
    };
    let log = apply.existing_log(&append.log)?;
    schemas::check_current(apply, log.id, append.validated)?;
    if let Some(condition) = append.condition.as_ref().filter(|_| planted::is_on(Bug::ConditionBeforeDedup)) {
        sessions::if_repeated(apply, log.id, step, |apply| judge(apply, log.id, condition))?;
    }
    // Dedup comes first, so that a retry never conflicts with its own events.
    sessions::once(apply, log.id, step, |apply| store(apply, Some(log), &append))
}

fn store(apply: &mut Apply, log: Option<Log>, append: &Append) -> Result<Appended, Failure> {
    if let Some(ack) = &append.ack {
        groups::check_carried(apply, ack)?;
    }
    let log = match log {
        Some(log) => {
            log.check_writable(&append.log.name)?;
            if let Some(condition) = &append.condition {
                judge(apply, log.id, condition)?;
            }
            log
        }
        None => apply.create_log(&append.log.name)?,
    };
    if let Some(ack) = &append.ack {
        groups::commit_carried(apply, ack)?;
    }
    Ok(apply.append(log.id, &append.events)?)
}

impl Apply<'_> {
    /// Stores `events` in a log that the caller has found writable.
    pub(crate) fn append(&mut self, log: LogId, events: &[Event]) -> Result<Appended, Fault> {
        let first = self.store_events(log, events)?;
        let head = Position(first.0 + events.len() as u64);
        Ok(Appended { log: self.uid(log), first, head, committed: self.machine.counters.committed })
    }
}

fn judge(apply: &Apply, log: LogId, condition: &Condition) -> Result<(), Failure> {
    let span = apply.view().span(log).expect("a log in the catalog is in the store");
    let (mut since, mut head, tail) = (condition.since.unwrap_or(span.tail), span.head, span.tail);
    if since < tail && !planted::is_on(Bug::TrimmedConditionPasses) {
        return Reason::Trimmed { tail }.refuse(format!(
            "the condition starts at {since}, but events below {tail} have been trimmed, so it cannot be checked; read again"
        ));
    }
    if planted::is_on(Bug::ConditionMissesOwnEntry) {
        head.0 = head.0.saturating_sub(apply.machine.counters.events - apply.events_before_entry);
    }
    if planted::is_on(Bug::ValidAppendRefused) {
        since.0 = since.0.saturating_sub(1);
    }
    match apply.view().first_match(log, &condition.query, since.min(head)..head)? {
        Some(position) => Reason::ConditionNotMet { position }
            .refuse(format!("the condition is not met: the event at position {position} matches it")),
        None => Ok(()),
    }
}
