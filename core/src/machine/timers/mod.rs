//! Timers: events to append at a given time.
//!
//! A timer belongs to a log, and has an alarm in the [agenda](super::agenda). The entry that rings the alarm
//! appends the event and ends the timer, so it fires once whatever fails. A cancel is an entry too: it comes
//! either before that one, and wins, or after it, and says so.
//!
//! An ended timer drops its event, and is remembered for as long as an idle session. That is what lets a
//! retry be answered truthfully after the timer has fired. Its alarm is then set for forgetting it.
//!
//! This file has the commands for a plain timer. One that is `planned` can also have a name, a condition and a
//! repeat, and can be `carried` by an append.

pub(crate) mod carried;
pub(crate) mod cron;
mod firing;
pub(crate) mod planned;
mod read;
pub(crate) mod rows;

use xxhash_rust::xxh3::xxh3_64;

pub use carried::CarriedTimers;
pub use cron::Offsets;
pub(super) use firing::ring;
pub use planned::{CreateTimer, Created, PlannedTimer};
pub use quorlog_model::timers::TimerToken;
pub use read::{Cursor, Listing, Timer, get, list};
use rows::{Body, Claim, Course, Record, Rule};

use super::events::check_events;
use super::logs::{LogRef, check_name};
use super::schemas::enforcement::Verdict;
use super::state::apply::Apply;
use crate::codec;
use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::limits::Limits;
use crate::machine::state::apply::Change;
use crate::model::{Event, Position, Timestamp};

/// A new timer, which may take the place of another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduleTimer {
    /// Where the event goes.
    pub log: LogRef,
    /// When. A past time means at once.
    pub due: Timestamp,
    /// `None` takes over the event of the replaced timer, which must then still wait.
    pub event: Option<Event>,
    /// The token or the name of a timer to stop in the same step, if it still waits. Its name, its condition and
    /// its repeat then pass to the new timer.
    pub replaces: Option<String>,
    /// The caller's name for this request. A repeat gets the first answer, and makes no second timer.
    pub id: Option<String>,
    /// Set by the node that takes the request.
    pub verdict: Verdict,
}

impl ScheduleTimer {
    /// A timer that replaces none, and has no id.
    pub fn new(log: LogRef, due: Timestamp, event: Event) -> Self {
        Self { log, due, event: Some(event), replaces: None, id: None, verdict: Verdict::default() }
    }
}

/// The answer to a [`ScheduleTimer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduled {
    /// Names the new timer.
    pub token: TimerToken,
    /// Whether it stopped the timer that it was to replace.
    pub replaced: bool,
}

/// Where a timer is in its life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimerState {
    /// Its time has not come.
    Pending,
    /// Its time came, and its event was refused for this reason. It stays until it is cancelled.
    Parked(String),
    /// Its event is at this position.
    Fired(Position),
    /// A cancel won.
    Cancelled,
    /// This timer took its place.
    Replaced(TimerToken),
    /// Its time came, and the event at this position matched its condition.
    Skipped(Position),
}

impl TimerState {
    /// Whether the timer still holds its event.
    pub fn is_waiting(&self) -> bool {
        matches!(self, Self::Pending | Self::Parked(_))
    }
}

impl Change for ScheduleTimer {
    type Answer = Scheduled;

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.log.check()?;
        self.id.as_ref().map_or(Ok(()), |id| check_name("timer", id))?;
        if self.event.is_none() && self.replaces.is_none() {
            return Reason::Invalid.refuse("a timer needs an event");
        }
        check_events(self.event.as_slice(), limits)
    }

    fn apply(self, apply: &mut Apply) -> Result<Scheduled, Failure> {
        schedule(apply, self)
    }
}

/// Stops a timer, if it still waits.
///
/// Its answer is the state in which it found the timer, or `None` if that is unknown or forgotten. The cancel
/// won if that state [is waiting](TimerState::is_waiting).
#[derive(Clone, Debug, PartialEq)]
pub struct CancelTimer {
    /// The log.
    pub log: LogRef,
    /// A token or a name, as the client gave it.
    pub token: String,
}

impl Change for CancelTimer {
    type Answer = Option<TimerState>;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check()
    }

    fn apply(self, apply: &mut Apply) -> Result<Option<TimerState>, Failure> {
        cancel(apply, &self.log, &self.token)
    }
}

fn schedule(apply: &mut Apply, request: ScheduleTimer) -> Result<Scheduled, Failure> {
    let ScheduleTimer { log: named, mut due, event, replaces, id, verdict } = request;
    let id = id.map(|id| (id, fingerprint(due, &event, &replaces)));
    let mut old = None;
    if let Some(log) = apply.log_for_write(&named)? {
        if let Some((id, fingerprint)) = &id
            && let Some(claim) = apply.view().get::<Claim>(log.id, id)?
        {
            return repeat(id, *fingerprint, &claim);
        }
        log.check_writable(&named.name)?;
        verdict.check(apply, log)?;
        if let Some(token) = &replaces {
            old = Record::find(apply.view(), log.id, token)?.filter(|old| old.state.is_waiting());
        }
    }
    if event.is_none() && old.is_none() {
        return Reason::NotFound(Thing::Timer).refuse(format!(
            "the timer has fired, was stopped or never existed in the log {:?}; give an event to schedule it anew",
            named.name
        ));
    }

    let log = apply.log_or_create(&named)?.id;
    let token = TimerToken { number: apply.fresh_id(), cluster: apply.cluster() };
    let scheduled = Scheduled { token, replaced: old.is_some() };
    // The event stays in its row, so that a small command never copies a large event.
    let body = old.as_ref().map_or(token.number, |old| old.body);
    let (name, mut course) = old.as_ref().map_or((None, None), |old| (old.name.clone(), old.course));
    if let Some(course) = &mut course {
        due = apply.view().require::<Rule>(log, &body)?.first_from(due);
        *course = Course::starting(due);
    }
    if let Some(old) = old {
        old.end(apply, log, TimerState::Replaced(token))?;
    }
    if let Some(event) = event {
        apply.store().put(log, &body, &Body(event));
    }
    let id = id.map(|(id, fingerprint)| {
        apply.store().put(log, &id, &Claim { fingerprint, answer: scheduled });
        id
    });
    let remember_ms = apply.rules.session_idle_ms;
    Record { token, due, state: TimerState::Pending, id, body, remember_ms, name, course }
        .begin(apply, log)?;
    Ok(scheduled)
}

/// Tells a retry from another use of its id. It is stored, so its making never changes.
fn fingerprint(due: Timestamp, event: &Option<Event>, replaces: &Option<String>) -> u64 {
    xxh3_64(&[codec::encode(&due), codec::encode(event), codec::encode(replaces)].concat())
}

/// Answers a request whose id has been used.
fn repeat(id: &str, fingerprint: u64, claim: &Claim) -> Result<Scheduled, Failure> {
    if claim.fingerprint != fingerprint {
        return Reason::AlreadyExists.refuse(format!(
            "the id {id:?} belongs to the timer {}, which has another time or event; reschedule that, or use a new id",
            claim.answer.token
        ));
    }
    tracing::debug!(rare = "timer_retry");
    Ok(claim.answer)
}

fn cancel(apply: &mut Apply, named: &LogRef, token: &str) -> Result<Option<TimerState>, Failure> {
    let Some(log) = apply.log_for_write(named)? else { return Ok(None) };
    let Some(timer) = Record::find(apply.view(), log.id, token)? else { return Ok(None) };
    let found = timer.state.clone();
    if found.is_waiting() {
        timer.end(apply, log.id, TimerState::Cancelled)?;
    } else {
        tracing::debug!(rare = "timer_cancel_lost");
    }
    Ok(Some(found))
}
