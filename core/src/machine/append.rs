//! Appends.
//!
//! A condition is judged when the append is applied, against the state with every earlier append in it,
//! those of the same entry included. So no lock is needed, and any node can take any append.
//!
//! Apply decides and stores in one step, whatever the size. Only a lasting session's digest needs each event, and is extended
//! a slice at a time. No view shows the state in between.

use quorlog_model::groups::Ack;
use xxhash_rust::xxh3::xxh3_64;

use super::condition::Budgets;
use super::events::{self, Appended, check_packed, check_query};
use super::groups::carried::{check_carried, commit_carried};
use super::logs::{Log, LogRef, check_name};
use super::schemas::enforcement::Validated;
use super::sessions::answers::SessionCache;
use super::sessions::keys;
use super::sessions::series::{self, SeriesStep};
use super::sessions::session::{EventsHash, SessionStep};
use super::state::apply::{Apply, Slice};
use super::timers::CarriedTimers;
use super::tokens::SecretHash;
use super::{condition, history};
use crate::failure::{Failure, Reason, Refusal};
use crate::format::packed::PackedEvents;
use crate::limits::Limits;
use crate::machine::schemas::enforcement::check_current;
use crate::model::{Condition, Event, Position};
use crate::store::Cleared;

/// Events to store together, or not at all.
#[derive(Clone, Debug, PartialEq)]
pub struct Append {
    /// Where they go.
    pub log: LogRef,
    /// At least one.
    pub events: PackedEvents,
    /// What must not have happened.
    pub condition: Option<Condition>,
    /// Makes a retry safe.
    pub session: Option<SessionStep>,
    /// Makes a retry safe with no session: the same events under the same key get their first answer again.
    pub key: Option<String>,
    /// Makes a retry safe with no row in the log.
    pub series: Option<SeriesStep>,
    /// Recorded with the events. If it would not count, the append is refused.
    pub ack: Option<Ack>,
    /// Set by the node that takes the append.
    pub validated: Validated,
    /// Set by the node that takes the append, if it has begun to search for the condition's matches.
    pub cleared: Option<Cleared>,
    /// Scheduled and cancelled with the events.
    pub timers: Option<Box<CarriedTimers>>,
}

impl Append {
    /// An append with no condition and no session.
    pub fn new(log: LogRef, events: Vec<Event>) -> Self {
        Self::packed(log, PackedEvents::of(&events))
    }

    /// The same, of events that are encoded already.
    pub fn packed(log: LogRef, events: PackedEvents) -> Self {
        Self {
            log,
            events,
            condition: None,
            session: None,
            key: None,
            series: None,
            ack: None,
            validated: Validated::default(),
            cleared: None,
            timers: None,
        }
    }

    /// Checks what needs no agreement, on the node that took the request.
    pub(crate) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.log.check()?;
        if let Some(step) = &self.session {
            step.check()?;
        }
        if let Some(key) = &self.key {
            check_name("key", key)?;
        }
        if self.session.iter().len() + self.key.iter().len() + self.series.iter().len() > 1 {
            return Reason::Invalid
                .refuse("an append has only one of a session, an idempotency key and a series");
        }
        if self.events.count == 0 {
            return Reason::Invalid.refuse("an append needs at least one event");
        }
        check_packed(&self.events, limits)?;
        self.timers.iter().try_for_each(|timers| timers.check(limits))?;
        self.condition.as_ref().map_or(Ok(()), |condition| check_query(&condition.query, limits))
    }
}

/// What the appends of one entry share.
#[derive(Default)]
pub(crate) struct Appending {
    session: SessionCache,
    /// The log of the last append under a session, which was found with its schema current.
    found: Option<(LogRef, Validated, Log)>,
    budgets: Budgets,
    /// The events of the last append that its session's digest has yet to cover.
    undigested: Option<PackedEvents>,
}

impl Appending {
    /// Applies the `append` of a caller with `token`. [`Appending::digest_more`] must finish before anything else is applied.
    pub fn apply(
        &mut self,
        apply: &mut Apply,
        token: Option<SecretHash>,
        append: &Append,
    ) -> Result<Appended, Failure> {
        let Self { session, found, budgets, undigested } = self;
        if let Some(step) = append.series {
            return series::once(apply, token, step, append, |apply| {
                store_with_no_session(apply, append, budgets)
            });
        }
        let Some(step) = &append.session else { return store_with_no_session(apply, append, budgets) };
        // All that an append can change in its log's row is whether that has judged a condition.
        let is_same = |(name, validated, log): &&(LogRef, Validated, Log)| {
            (name, *validated) == (&append.log, append.validated)
                && (log.has_judged || append.condition.is_none())
        };
        let log = match found.as_ref().filter(is_same) {
            Some(&(.., log)) => log,
            None => {
                let log = apply.existing_log(&append.log)?;
                check_current(apply, log, append.validated)?;
                found.insert((append.log.clone(), append.validated, log)).2
            }
        };
        // Dedup comes first, so that a retry never conflicts with its own events.
        let events = EventsHash { xxh3: Some(xxh3_64(&append.events.bytes)) };
        let mut is_new = false;
        let appended = session.once(apply, log.id, step, events, |apply| {
            store(apply, Some(log), append, budgets).inspect(|_| is_new = true)
        });
        *undigested = session.digest().filter(|_| is_new).map(|_| append.events.clone());
        appended
    }

    /// Writes what it has held aside, and forgets what it has looked up. It comes before any other kind of command.
    pub fn flush(&mut self, apply: &mut Apply) {
        self.session.flush(apply);
        self.found = None;
    }

    /// Extends the session's digest until `slice` is spent, and says whether it has every event.
    pub fn digest_more(&mut self, slice: &mut Slice) -> bool {
        let Some((events, digest)) = self.undigested.as_mut().zip(self.session.digest()) else { return true };
        while !slice.is_spent() && events.count > 0 {
            events.pop(|event, encoded| {
                digest.push_ref(event);
                slice.spend(Slice::EVENT + encoded.len());
            });
        }
        self.undigested.take_if(|events| events.count == 0).is_some()
    }
}

fn store_with_no_session(
    apply: &mut Apply,
    append: &Append,
    budgets: &mut Budgets,
) -> Result<Appended, Failure> {
    let log = apply.log_for_write(&append.log)?;
    if let Some((log, key)) = log.zip(append.key.as_ref())
        && let Some(appended) = keys::recall(apply.view(), log.id, key, &append.events)?
    {
        return Ok(appended);
    }
    log.map_or(Ok(()), |log| check_current(apply, log, append.validated))?;
    let appended = store(apply, log, append, budgets)?;
    if let Some(key) = &append.key {
        keys::remember(apply, key, &append.events, appended)?;
    }
    Ok(appended)
}

fn store(
    apply: &mut Apply,
    log: Option<Log>,
    append: &Append,
    budgets: &mut Budgets,
) -> Result<Appended, Failure> {
    if let Some(ack) = &append.ack {
        check_carried(apply, ack)?;
    }
    let name = &append.log.name;
    append.timers.iter().try_for_each(|timers| timers.check_against(apply, name, log))?;
    let log = match log {
        Some(log) => log,
        None => {
            let since = append.condition.as_ref().and_then(|condition| condition.since);
            condition::check_since(apply, since, Position(0))?;
            apply.create_log(name)?
        }
    };
    log.check_writable(name)?;
    if append.condition.is_some() {
        history::note_judged(apply, name, log);
        condition::judge(apply, log, append, budgets)?;
    }
    if let Some(ack) = &append.ack {
        commit_carried(apply, ack)?;
    }
    let appended = events::store_packed(apply, log.id, append.events.clone())?;
    append.timers.iter().try_for_each(|timers| timers.commit(apply, name, log))?;
    Ok(appended)
}
