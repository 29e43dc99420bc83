//! Timers, to and from the classes of `quorlog/_timers.py`.

use pyo3::prelude::*;
use quorlog_net::client::timers::{self, Due, NewTimer, Repeat, Since, TimerState, Unless};
use quorlog_net::client::{Position, Timestamp};

use crate::values::{Event, Query};

/// A `Timer`, from the tuple of its `_parts`.
pub struct Timer(pub NewTimer);

impl FromPyObject<'_, '_> for Timer {
    type Error = PyErr;

    fn extract(timer: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        type Condition = Option<(Query, Option<u64>)>;
        type Parts =
            (Event, Option<i64>, u64, Option<String>, Condition, Option<u64>, Option<(String, String)>);
        let (Event(event), at_ms, after_ms, name, unless, every_ms, cron): Parts = timer.extract()?;
        let unless = unless.map(|(Query(query), since)| Unless {
            query,
            since: since.map_or(Since::Scheduled, |position| Since::At(Position(position))),
        });
        let cron = cron.map(|(expression, time_zone)| Repeat::Cron { expression, time_zone });
        let due = at_ms.map_or(Due::AfterMs(after_ms), |ms| Due::At(Timestamp(ms)));
        Ok(Self(NewTimer { event, due, name, unless, repeat: every_ms.map(Repeat::EveryMs).or(cron) }))
    }
}

/// The fields of a `TimerInfo`, as a dictionary.
#[derive(IntoPyObject)]
pub struct TimerInfo {
    token: String,
    name: Option<String>,
    state: &'static str,
    due_ms: i64,
    event: Option<Event>,
    unless: Option<Query>,
    every_ms: Option<u64>,
    cron: Option<String>,
    time_zone: Option<String>,
    firings: u64,
    position: Option<u64>,
    detail: Option<String>,
}

impl From<timers::Timer> for TimerInfo {
    fn from(timer: timers::Timer) -> Self {
        let (state, position, detail) = match timer.state {
            TimerState::Pending => ("pending", None, None),
            TimerState::Parked(reason) => ("parked", None, Some(reason)),
            TimerState::Fired(position) => ("fired", Some(position), None),
            TimerState::Cancelled => ("cancelled", timer.matched, None),
            TimerState::Replaced(token) => ("replaced", None, Some(token)),
            TimerState::Unknown => ("unknown", None, None),
        };
        let (every_ms, cron, time_zone) = match timer.repeat {
            Some(Repeat::EveryMs(ms)) => (Some(ms), None, None),
            Some(Repeat::Cron { expression, time_zone }) => (None, Some(expression), Some(time_zone)),
            None => (None, None, None),
        };
        Self {
            token: timer.token,
            name: timer.name,
            state,
            due_ms: timer.due.0,
            event: timer.event.map(Event),
            unless: timer.unless.map(|unless| Query(unless.query)),
            every_ms,
            cron,
            time_zone,
            firings: timer.firings,
            position: position.map(|position| position.0),
            detail,
        }
    }
}
