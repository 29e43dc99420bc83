//! Appends, and the conditions that guard them.
//!
//! A condition is judged when the append is applied, against the state with every earlier append in it,
//! those of the same entry included. So no lock is needed, and any node can take any append.

use quorlog_model::groups::Ack;

use super::events::{self, Appended, check_events, check_query};
use super::groups::carried::{check_carried, commit_carried};
use super::history;
use super::logs::{Log, LogRef};
use super::schemas::enforcement::Validated;
use super::sessions::answers::SessionCache;
use super::sessions::session::SessionStep;
use super::state::apply::{Apply, Change};
use crate::failure::{Failure, Reason, Refusal};
use crate::limits::Limits;
use crate::machine::schemas::enforcement::check_current;
use crate::machine::state::answer::describe;
use crate::model::{Condition, Event, Position};
use crate::planted::{self, Bug};

/// Events to store together, or not at all.
#[derive(Clone, Debug, PartialEq)]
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
    pub ack: Option<Ack>,
    /// Set by the node that takes the append.
    pub validated: Validated,
}

impl Append {
    /// An append with no condition and no session.
    pub fn new(log: LogRef, events: Vec<Event>) -> Self {
        Self { log, events, condition: None, session: None, ack: None, validated: Validated::default() }
    }
}

impl Change for Append {
    type Answer = Appended;

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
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

    fn apply(self, apply: &mut Apply) -> Result<Appended, Failure> {
        let mut session = SessionCache::default();
        let result = self.apply_cached(apply, &mut session);
        session.flush(apply);
        result
    }
}

impl Append {
    /// As [`Change::apply`], for one of many appends that may share a session.
    pub(super) fn apply_cached(
        &self,
        apply: &mut Apply,
        session: &mut SessionCache,
    ) -> Result<Appended, Failure> {
        let Some(step) = &self.session else {
            let log = apply.log_for_write(&self.log)?;
            log.map_or(Ok(()), |log| check_current(apply, log.id, self.validated))?;
            return store(apply, log, self);
        };
        let log = apply.existing_log(&self.log)?;
        check_current(apply, log.id, self.validated)?;
        if let Some(condition) = self.condition.as_ref().filter(|_| planted::is_on(Bug::ConditionBeforeDedup))
        {
            session.if_repeated(apply, log.id, step, |apply| judge(apply, &self.log.name, log, condition))?;
        }
        // Dedup comes first, so that a retry never conflicts with its own events.
        session.once(apply, log.id, step, Some(&self.events), |apply| store(apply, Some(log), self))
    }
}

fn store(apply: &mut Apply, log: Option<Log>, append: &Append) -> Result<Appended, Failure> {
    if let Some(ack) = &append.ack {
        check_carried(apply, ack)?;
    }
    let name = &append.log.name;
    let log = match log {
        Some(log) => log,
        None => {
            let since = append.condition.as_ref().and_then(|condition| condition.since);
            check_since(apply, since, Position(0))?;
            apply.create_log(name)?
        }
    };
    log.check_writable(name)?;
    if let Some(condition) = &append.condition {
        history::note_judged(apply, name, log);
        judge(apply, name, log, condition)?;
    }
    if let Some(ack) = &append.ack {
        commit_carried(apply, ack)?;
    }
    Ok(events::store(apply, log.id, &append.events)?)
}

/// A position past the head is from no read of this log, and would hide every event from the condition.
fn check_since(apply: &Apply, since: Option<Position>, head: Position) -> Result<(), Refusal> {
    match since {
        Some(since) if since > head && apply.rules.whole_history => Reason::OutOfRange { head }.refuse(format!(
            "the condition starts at {since}, but the log's head is {head}, so it rests on events that the log does not have; read again"
        )),
        _ => Ok(()),
    }
}

/// The first position that a condition looks at.
fn start(
    apply: &Apply,
    name: &str,
    log: Log,
    since: Option<Position>,
    tail: Position,
) -> Result<Position, Refusal> {
    match since {
        _ if planted::is_on(Bug::TrimmedConditionPasses) => Ok(since.unwrap_or(tail)),
        None | Some(Position(0)) if apply.rules.whole_history => history::check_whole(name, tail, log.trimmed).map(|()| tail),
        Some(since) if since < tail => Reason::Trimmed { tail }.refuse(format!(
            "the condition starts at {since}, but events below {tail} have been trimmed, so it cannot be checked; read again"
        )),
        _ => Ok(since.unwrap_or(tail)),
    }
}

fn judge(apply: &Apply, name: &str, log: Log, condition: &Condition) -> Result<(), Failure> {
    let span = apply.view().span(log.id).expect("a log in the catalog is in the store");
    check_since(apply, condition.since, span.head)?;
    let (mut since, mut head) = (start(apply, name, log, condition.since, span.tail)?, span.head);
    if planted::is_on(Bug::ConditionMissesOwnEntry) {
        head.0 = head.0.saturating_sub(apply.state.counters.events - apply.events_before_entry);
    }
    if planted::is_on(Bug::ValidAppendRefused) {
        since.0 = since.0.saturating_sub(1);
    }
    match apply.view().first_match(log.id, &condition.query, since.min(head)..head)? {
        Some(position) => {
            let reason = Reason::ConditionNotMet { position };
            reason.refuse(describe(reason))
        }
        None => Ok(()),
    }
}
