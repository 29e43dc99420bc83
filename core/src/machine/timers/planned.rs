//! Timers with a name, a delay, a condition or a repeat, from the request to their first rows.

use quorlog_model::timers::{Due, NewTimer, Repeat, Since, Unless};
use xxhash_rust::xxh3::xxh3_64;

use super::cron::{Calendar, Offsets, Pattern};
use super::rows::{Body, Claim, Course, Record, Rule};
use super::{Scheduled, TimerState, TimerToken, repeat};
use crate::codec;
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::events::{check_events, check_query};
use crate::machine::logs::{Log, LogRef, check_name};
use crate::machine::schemas::enforcement::Verdict;
use crate::machine::state::apply::{Apply, Change};
use crate::machine::{condition, history};
use crate::model::{Condition, Position, Timestamp};

const SHORTEST_INTERVAL_MS: u64 = 100;

/// The usual [`PlannedTimer::search_steps`].
const SEARCH_STEPS: u64 = 4096;

/// A timer with all that apply needs to fire it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedTimer {
    pub(crate) timer: NewTimer,
    /// Set if it repeats by cron.
    pub(crate) calendar: Option<Calendar>,
    /// How many steps the search for its condition takes before other alarms have their turn.
    pub search_steps: u64,
}

impl PlannedTimer {
    /// Reads the timer's cron expression, if it has one. `offsets` looks up a time zone by its name.
    pub fn new(
        timer: NewTimer,
        offsets: impl FnOnce(&str) -> Result<Offsets, Refusal>,
    ) -> Result<Self, Refusal> {
        let calendar = match &timer.repeat {
            Some(Repeat::Cron { expression, time_zone }) => Some(Calendar {
                pattern: Pattern::parse(expression)?,
                offsets: if time_zone.is_empty() { Offsets::default() } else { offsets(time_zone)? },
            }),
            _ => None,
        };
        Ok(Self { timer, calendar, search_steps: SEARCH_STEPS })
    }

    /// The timer as it was asked for.
    pub fn timer(&self) -> &NewTimer {
        &self.timer
    }

    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        let NewTimer { event, name, unless, repeat, .. } = &self.timer;
        if let Some(name) = name {
            check_name("timer", name)?;
            if TimerToken::parse(name).is_some() {
                return Reason::Invalid
                    .refuse(format!("the timer name {name:?} has the form of a token; choose another"));
            }
        }
        if let Some(Repeat::EveryMs(ms @ ..SHORTEST_INTERVAL_MS)) = repeat {
            return Reason::Invalid.refuse(format!(
                "a timer cannot repeat every {ms} ms; the shortest interval is {SHORTEST_INTERVAL_MS} ms"
            ));
        }
        if let Some(Unless { query, .. }) = unless {
            check_query(query, limits)?;
            let (bytes, most) = (codec::encode(query).len(), limits.event_bytes);
            if bytes > most {
                return Reason::LimitExceeded.refuse(format!(
                    "a timer's condition has {bytes} bytes, and the limit max-event-bytes is {most}"
                ));
            }
        }
        check_events(std::slice::from_ref(event), limits).map_err(|Refusal { reason, message }| {
            reason.refusal(message.replacen("event 1", "a timer's event", 1))
        })
    }

    /// Refuses a condition that could not be judged now. `log` is `None` if it has yet to be created.
    pub(super) fn check_since(&self, apply: &Apply, name: &str, log: Option<Log>) -> Result<(), Failure> {
        let Some(Unless { since: Since::At(since), .. }) = self.timer.unless else { return Ok(()) };
        let span = log.and_then(|log| apply.view().span(log.id)).unwrap_or_default();
        condition::check_since(apply, Some(since), span.head)?;
        match log {
            Some(log) if since < span.tail => Ok(history::check_whole(name, span.tail, log.trimmed)?),
            _ => Ok(()),
        }
    }

    /// Stores the timer, in place of a waiting one of its name. `claim` is the request's id and fingerprint.
    pub(super) fn start(
        self,
        apply: &mut Apply,
        log_name: &String,
        log: Log,
        claim: Option<(String, u64)>,
    ) -> Result<Created, Fault> {
        let Self { timer: NewTimer { event, due, name, unless, repeat }, calendar, search_steps } = self;
        let token = TimerToken { number: apply.fresh_id(), cluster: apply.cluster() };
        let old = name.as_ref().map_or(Ok(None), |name| Record::find(apply.view(), log.id, name))?;
        let old = old.filter(|old| old.state.is_waiting());
        let replaced = old.is_some();
        if let Some(old) = old {
            tracing::debug!(rare = "timer_name_reused");
            old.drop_contents(apply, log.id);
            old.end(apply, log.id, TimerState::Replaced(token))?;
        }
        let mut due = match due {
            Due::At(time) => time,
            Due::AfterMs(ms) => apply.now().after_ms(ms),
        };
        let mut course = None;
        if unless.is_some() || repeat.is_some() {
            let head = apply.view().require_span(log.id)?.head;
            let unless = unless.map(|Unless { query, since }| {
                history::note_judged(apply, log_name, log);
                let since: Position = if let Since::At(since) = since { since } else { head };
                Condition { query, since: Some(since) }
            });
            let rule = Rule { unless, repeat, calendar, search_steps };
            due = rule.first_from(due);
            course = Some(Course::starting(due));
            apply.store().put(log.id, &token.number, &rule);
        }
        apply.store().put(log.id, &token.number, &Body(event));
        let id = claim.map(|(id, fingerprint)| {
            apply.store().put(log.id, &id, &Claim { fingerprint, answer: Scheduled { token, replaced } });
            id
        });
        let (state, body, remember_ms) = (TimerState::Pending, token.number, apply.rules.session_idle_ms);
        Record { token, due, state, id, body, remember_ms, name, course }.begin(apply, log.id)?;
        Ok(Created { token, replaced, due })
    }
}

/// Stores a [`PlannedTimer`] by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreateTimer {
    /// Where its event goes.
    pub log: LogRef,
    /// The timer.
    pub planned: Box<PlannedTimer>,
    /// As [`super::ScheduleTimer::id`].
    pub id: Option<String>,
    /// Set by the node that takes the request.
    pub verdict: Verdict,
}

/// The answer to a [`CreateTimer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Created {
    /// Names the new timer.
    pub token: TimerToken,
    /// Whether it took the place of a waiting timer of its name.
    pub replaced: bool,
    /// When it fires next.
    pub due: Timestamp,
}

impl CreateTimer {
    /// A request with an `id`, or with none.
    pub fn new(log: LogRef, planned: PlannedTimer, id: Option<String>) -> Self {
        Self { log, planned: planned.into(), id, verdict: Verdict::default() }
    }
}

impl Change for CreateTimer {
    type Answer = Created;

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.log.check()?;
        self.id.as_ref().map_or(Ok(()), |id| check_name("timer", id))?;
        self.planned.check(limits)
    }

    fn apply(self, apply: &mut Apply) -> Result<Created, Failure> {
        let Self { log: named, planned, id, verdict } = self;
        // It leaves out the offsets, as a retry may come through a node with other time zone data.
        let claim = id.map(|id| (id, xxh3_64(&codec::encode(&planned.timer))));
        let log = apply.log_for_write(&named)?;
        if let Some(log) = log {
            if let Some((id, fingerprint)) = &claim
                && let Some(earlier) = apply.view().get::<Claim>(log.id, id)?
            {
                let Scheduled { token, replaced } = repeat(id, *fingerprint, &earlier)?;
                let due = apply.view().require::<Record>(log.id, &token.number)?.due;
                return Ok(Created { token, replaced, due });
            }
            log.check_writable(&named.name)?;
            verdict.check(apply, log)?;
        }
        planned.check_since(apply, &named.name, log)?;
        let log = apply.log_or_create(&named)?;
        Ok(planned.start(apply, &named.name, log, claim)?)
    }
}
