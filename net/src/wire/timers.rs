//! Timers, to and from their messages.

use quorlog_model::timers::{Due, NewTimer, Repeat, Since, TimerChanges, Unless};
use quorlog_model::{Event, Position, Query, Timestamp};
use quorlog_proto::native::{self, new_timer, timer_condition, timer_repeat};

use super::Wire;

impl Wire for TimerChanges {
    type Message = native::TimerChanges;

    fn into_wire(self) -> native::TimerChanges {
        native::TimerChanges { cancel: self.cancel, schedule: self.schedule.into_wire() }
    }

    fn from_wire(changes: native::TimerChanges) -> Self {
        Self { cancel: changes.cancel, schedule: Wire::from_wire(changes.schedule) }
    }
}

impl Wire for NewTimer {
    type Message = native::NewTimer;

    fn into_wire(self) -> native::NewTimer {
        native::NewTimer {
            event: Some(self.event.into_wire()),
            due: Some(match self.due {
                Due::At(time) => new_timer::Due::DueMs(time.0),
                Due::AfterMs(ms) => new_timer::Due::DelayMs(ms),
            }),
            name: self.name,
            unless: self.unless.into_wire(),
            repeat: self.repeat.into_wire(),
        }
    }

    fn from_wire(timer: native::NewTimer) -> Self {
        let repeat: Option<Repeat> = Wire::from_wire(timer.repeat);
        let due = match (timer.due, &repeat) {
            (Some(new_timer::Due::DueMs(ms)), _) => Due::At(Timestamp(ms)),
            (Some(new_timer::Due::DelayMs(ms)), _) | (None, &Some(Repeat::EveryMs(ms))) => Due::AfterMs(ms),
            (None, _) => Due::AfterMs(0),
        };
        let event = Event::from_wire(timer.event.unwrap_or_default());
        Self { event, due, name: timer.name, unless: Wire::from_wire(timer.unless), repeat }
    }
}

impl Wire for Unless {
    type Message = native::TimerCondition;

    fn into_wire(self) -> native::TimerCondition {
        let start = match self.since {
            Since::At(position) => timer_condition::Start::Since(position.0),
            Since::Scheduled => timer_condition::Start::SinceScheduled(true),
        };
        native::TimerCondition { query: Some(self.query.into_wire()), start: Some(start) }
    }

    fn from_wire(condition: native::TimerCondition) -> Self {
        let since = match condition.start {
            Some(timer_condition::Start::Since(position)) => Since::At(Position(position)),
            Some(timer_condition::Start::SinceScheduled(true)) => Since::Scheduled,
            Some(timer_condition::Start::SinceScheduled(false)) | None => Since::At(Position(0)),
        };
        Self { query: Query::from_wire(condition.query.unwrap_or_default()), since }
    }
}

impl Wire for Repeat {
    type Message = native::TimerRepeat;

    fn into_wire(self) -> native::TimerRepeat {
        let times = match self {
            Self::EveryMs(ms) => timer_repeat::Times::EveryMs(ms),
            Self::Cron { expression, time_zone } => {
                timer_repeat::Times::Cron(timer_repeat::Cron { expression, time_zone })
            }
        };
        native::TimerRepeat { times: Some(times) }
    }

    fn from_wire(repeat: native::TimerRepeat) -> Self {
        match repeat.times {
            Some(timer_repeat::Times::EveryMs(ms)) => Self::EveryMs(ms),
            Some(timer_repeat::Times::Cron(timer_repeat::Cron { expression, time_zone })) => {
                Self::Cron { expression, time_zone }
            }
            None => Self::EveryMs(0),
        }
    }
}
