//! Timers: events to append at a given time.
//!
//! Every request to schedule carries an id, the caller's or a random one, so a retry makes no second timer.
//! Wherever a call takes a token, it also takes a timer's [name](NewTimer::name).

use quorlog_model::timers::TimerToken;
pub use quorlog_model::timers::{Due, NewTimer, Repeat, Since, TimerChanges, Unless};
use quorlog_proto::native::timer_state::State;
use quorlog_proto::native::timers_client::TimersClient;
use quorlog_proto::native::{
    self, CancelTimerRequest, GetTimerRequest, ListTimersRequest, RescheduleTimerRequest,
    ScheduleTimerRequest,
};
use tonic::transport::Channel;

use super::read::RESPONSE_BYTES;
use super::{Attempt, Client, Effect, Error, Event, LogUid, Position, Timestamp, id_bytes};
use crate::wire::Wire;

/// When a timer is to fire, and how its request is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// A past time means at once.
    pub due: Timestamp,
    /// With this, the same call can be made again after an unknown outcome or a crash, even by another process.
    pub id: Option<String>,
    /// Refuses the call unless the name still means this log.
    pub log_id: Option<LogUid>,
}

impl From<Timestamp> for Schedule {
    fn from(due: Timestamp) -> Self {
        Self { due, ..Self::default() }
    }
}

/// What a reschedule did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rescheduled {
    /// The new timer's token.
    pub token: String,
    /// Whether the old timer was stopped before it fired.
    pub replaced: bool,
}

/// What [`Client::create_timer`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Created {
    /// The new timer's token.
    pub token: String,
    /// When it fires next.
    pub due: Timestamp,
    /// Whether it took the place of a waiting timer of its name.
    pub replaced: bool,
}

/// A timer at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timer {
    /// Never given to another timer.
    pub token: String,
    /// From the request that made it; empty if that had none.
    pub id: String,
    /// Its next time, or its last.
    pub due: Timestamp,
    /// Where it is in its life.
    pub state: TimerState,
    /// Its event, while it is pending or parked.
    pub event: Option<Event>,
    /// Its condition, while it is pending or parked.
    pub unless: Option<Unless>,
    /// Its repeat, while it is pending or parked.
    pub repeat: Option<Repeat>,
    /// Stands for its token, until a later timer takes it.
    pub name: Option<String>,
    /// How many events it has appended.
    pub firings: u64,
    /// If its condition has cancelled it, the first event that matched.
    pub matched: Option<Position>,
}

/// Where a timer is in its life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimerState {
    /// Its time has not come.
    Pending,
    /// Its time came, and its event was refused for this reason.
    Parked(String),
    /// Its event is at this position.
    Fired(Position),
    /// A cancel or its own condition has stopped it, and it fires no more.
    Cancelled,
    /// The timer with this token took its place.
    Replaced(String),
    /// The cluster has never had it, or has forgotten it.
    Unknown,
}

/// Some of a log's pending and parked timers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimerPage {
    /// In the order in which they fire.
    pub timers: Vec<Timer>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
    /// How many of the log's timers are pending.
    pub pending: u64,
    /// How many are parked.
    pub parked: u64,
}

impl From<Option<native::TimerState>> for TimerState {
    fn from(state: Option<native::TimerState>) -> Self {
        match state.and_then(|state| state.state) {
            Some(State::Pending(_)) => Self::Pending,
            Some(State::Parked(reason)) => Self::Parked(reason),
            Some(State::Fired(position)) => Self::Fired(Position(position)),
            Some(State::Cancelled(_)) => Self::Cancelled,
            Some(State::Replaced(token)) => Self::Replaced(token),
            None => Self::Unknown,
        }
    }
}

impl From<native::Timer> for Timer {
    fn from(timer: native::Timer) -> Self {
        let native::Timer { token, id, due_ms, state, event, unless, repeat, name, firings } = timer;
        let matched = match state.as_ref().and_then(|state| state.state.as_ref()) {
            Some(State::Cancelled(cancelled)) => cancelled.matched.map(Position),
            _ => None,
        };
        Self {
            token,
            id,
            due: Timestamp(due_ms),
            state: state.into(),
            event: Wire::from_wire(event),
            unless: Wire::from_wire(unless),
            repeat: Wire::from_wire(repeat),
            name,
            firings,
            matched,
        }
    }
}

impl Client {
    /// Schedules `event`, and returns the timer's token. A missing log is created.
    pub async fn schedule(
        &self,
        log: &str,
        when: impl Into<Schedule>,
        event: Event,
    ) -> Result<String, Error> {
        let Schedule { due, id, log_id } = when.into();
        let request = &ScheduleTimerRequest {
            log: log.into(),
            log_id: id_bytes(log_id),
            due_ms: due.0,
            event: Some(event.into_wire()),
            id: self.timer_id(id),
            timer: None,
        };
        let scheduled = self.call(Effect::Write, |attempt| async move {
            service(&attempt).schedule_timer(attempt.request(request.clone())).await
        });
        Ok(scheduled.await?.token)
    }

    /// As [`Client::schedule`], for a timer with a name, a delay, a condition or a repeat. See [`Schedule::id`] for `id`.
    pub async fn create_timer(
        &self,
        log: &str,
        timer: NewTimer,
        id: Option<String>,
    ) -> Result<Created, Error> {
        if let NewTimer { event, due: Due::At(due), name: None, unless: None, repeat: None } = timer {
            let token = self.schedule(log, Schedule { due, id, log_id: None }, event).await?;
            return Ok(Created { token, due, replaced: false });
        }
        self.require_version_2("a timer with a name, a delay, a condition or a repeat").await?;
        let (timer, id) = (Some(timer.into_wire()), self.timer_id(id));
        let request = &ScheduleTimerRequest { log: log.into(), timer, id, ..Default::default() };
        let created = self.call(Effect::Write, |attempt| async move {
            service(&attempt).schedule_timer(attempt.request(request.clone())).await
        });
        let created = created.await?;
        Ok(Created { due: Timestamp(created.due_ms()), token: created.token, replaced: created.replaced })
    }

    /// Stops a timer and schedules another, in one step. One that still waits passes on its name, its condition and
    /// its repeat.
    ///
    /// With no `event` the old one is kept, and the call fails with `NotFound` if that timer has ended.
    pub async fn reschedule(
        &self,
        log: &str,
        token: &str,
        when: impl Into<Schedule>,
        event: Option<Event>,
    ) -> Result<Rescheduled, Error> {
        let Schedule { due, id, log_id } = when.into();
        let request = &RescheduleTimerRequest {
            log: log.into(),
            log_id: id_bytes(log_id),
            token: token.into(),
            due_ms: due.0,
            event: event.into_wire(),
            id: self.timer_id(id),
        };
        let scheduled = self.call(Effect::Write, |attempt| async move {
            service(&attempt).reschedule_timer(attempt.request(request.clone())).await
        });
        let scheduled = scheduled.await?;
        Ok(Rescheduled { token: scheduled.token, replaced: scheduled.replaced })
    }

    /// Stops a timer if it is still waiting, and returns how it has ended.
    ///
    /// That is [`TimerState::Cancelled`] if this cancel won, or an earlier one: a retry cannot tell which.
    pub async fn cancel_timer(&self, log: &str, token: &str) -> Result<TimerState, Error> {
        // A name passes to later timers, which a try that lands late must not cancel.
        let effect = if TimerToken::parse(token).is_some() { Effect::Write } else { Effect::Manage };
        let cancelled = self.call(effect, |attempt| async move {
            let request = CancelTimerRequest { log: log.into(), token: token.into(), ..Default::default() };
            service(&attempt).cancel_timer(attempt.request(request)).await
        });
        let cancelled = cancelled.await?;
        Ok(if cancelled.won { TimerState::Cancelled } else { cancelled.found.into() })
    }

    /// Describes a timer that is waiting or has lately ended, or fails with `NotFound`.
    pub async fn timer(&self, log: &str, token: &str) -> Result<Timer, Error> {
        let timer = self.call(Effect::Read, |attempt| async move {
            let request = GetTimerRequest { log: log.into(), token: token.into(), ..Default::default() };
            service(&attempt).get_timer(attempt.request(request)).await
        });
        Ok(timer.await?.into())
    }

    /// A page of the log's pending and parked timers: the first, or the one at [`TimerPage::next`].
    pub async fn timers(&self, log: &str, from: Option<&str>) -> Result<TimerPage, Error> {
        let page = self.call(Effect::Read, |attempt| async move {
            let cursor = from.unwrap_or_default().into();
            let request = ListTimersRequest { log: log.into(), cursor, ..Default::default() };
            service(&attempt).list_timers(attempt.request(request)).await
        });
        let page = page.await?;
        Ok(TimerPage {
            timers: page.timers.into_iter().map(Timer::from).collect(),
            next: Some(page.cursor).filter(|cursor| !cursor.is_empty()),
            pending: page.pending,
            parked: page.parked,
        })
    }

    fn timer_id(&self, given: Option<String>) -> String {
        given.filter(|id| !id.is_empty()).unwrap_or_else(|| self.nodes.request_id())
    }
}

fn service(attempt: &Attempt) -> TimersClient<Channel> {
    TimersClient::new(attempt.channel()).max_decoding_message_size(RESPONSE_BYTES)
}
