//! A timer's rows, all in its log's scope, and the steps that keep them in agreement.

use quorlog_model::timers::Repeat;

use super::cron::Calendar;
use super::{Scheduled, TimerState, TimerToken};
use crate::fault::Fault;
use crate::machine::state::agenda::{Alarm, Owner};
use crate::machine::state::apply::Apply;
use crate::model::{Condition, Event, LogId, Timestamp};
use crate::store::{Cleared, Key, Row, Table, View};

/// A timer, from when it is scheduled until it is forgotten.
pub(crate) struct Record {
    pub token: TimerToken,
    pub due: Timestamp,
    pub state: TimerState,
    pub id: Option<String>,
    /// The key of its [`Body`] and its [`Rule`].
    pub body: u64,
    pub remember_ms: u64,
    pub name: Option<String>,
    /// Set if it has a [`Rule`].
    pub course: Option<Course>,
}

/// How far a timer has come with its [`Rule`].
#[derive(Clone, Copy)]
pub(crate) struct Course {
    /// Its first time, from which intervals count.
    pub start: Timestamp,
    pub firings: u64,
    /// How far its condition has been searched.
    pub cleared: Option<Cleared>,
}

impl Course {
    pub fn starting(start: Timestamp) -> Self {
        Self { start, firings: 0, cleared: None }
    }
}

impl Row for Record {
    const TABLE: Table = Table::timers(0);
    /// The token's number.
    type Key = u64;
}

/// A waiting timer's event.
pub(crate) struct Body(pub Event);

impl Row for Body {
    const TABLE: Table = Table::TIMER_BODIES;
    type Key = u64;
}

/// A waiting timer's condition and repeat, if it has either. It may be large, and is never rewritten.
pub(crate) struct Rule {
    pub unless: Option<Condition>,
    pub repeat: Option<Repeat>,
    pub calendar: Option<Calendar>,
    pub search_steps: u64,
}

impl Row for Rule {
    const TABLE: Table = Table::TIMER_RULES;
    type Key = u64;
}

/// The number of the latest timer with a name, until that timer is forgotten.
pub(crate) struct Named(pub u64);

impl Row for Named {
    const TABLE: Table = Table::timers(6);
    type Key = String;
}

/// A timer's place in the order of firing: its time, and its token's number.
pub(crate) type Place = (Timestamp, u64);

/// Lists a waiting timer.
pub(crate) struct Waiting;

impl Row for Waiting {
    const TABLE: Table = Table::timers(2);
    type Key = Place;
}

/// What became of the request that first used a caller's id.
pub(crate) struct Claim {
    /// A hash of the request, which tells a retry from another use of the id.
    pub fingerprint: u64,
    pub answer: Scheduled,
}

impl Row for Claim {
    const TABLE: Table = Table::timers(3);
    type Key = String;
}

/// A log's waiting timers, in sum.
#[derive(Default)]
pub(crate) struct Summary {
    pub pending: u64,
    pub parked: u64,
    /// None of them is below this. Listings start here, and so skip the tombstones of those that have fired.
    pub floor: Place,
}

impl Row for Summary {
    const TABLE: Table = Table::timers(4);
    type Key = ();
}

impl Summary {
    pub fn of(view: &View, log: LogId) -> Result<Self, Fault> {
        Ok(view.get(log, &())?.unwrap_or_default())
    }

    /// Notes that the alarm of the timer at `place` has rung. They ring in order, so only a parked one can be below.
    fn pass(&mut self, place: Place) {
        if self.parked == 0 {
            self.floor = place;
        }
    }

    fn update(apply: &mut Apply, log: LogId, change: impl FnOnce(&mut Self)) -> Result<(), Fault> {
        let mut summary = Self::of(apply.view(), log)?;
        change(&mut summary);
        apply.store().put(log, &(), &summary);
        Ok(())
    }
}

impl Record {
    /// The timer that has `text` as its token, or else the latest to have it as its name.
    pub fn find(view: &View, log: LogId, text: &str) -> Result<Option<Self>, Fault> {
        let Some(token) = TimerToken::parse(text) else {
            return view
                .get(log, &text.to_owned())?
                .map(|Named(number)| view.require(log, &number))
                .transpose();
        };
        Ok(view.get::<Self>(log, &token.number)?.filter(|timer| timer.token == token))
    }

    pub fn of_alarm(view: &View, alarm: &Alarm) -> Result<Option<Self>, Fault> {
        u64::read(&mut &alarm.subject[..]).map_or(Ok(None), |number| view.get(alarm.log, &number))
    }

    /// The subject makes timers of one time fire in the order in which they were scheduled.
    pub fn alarm(&self, log: LogId, due: Timestamp) -> Alarm {
        Alarm { due, owner: Owner::Timer, log, subject: self.token.number.to_be_bytes().into() }
    }

    pub fn place(&self) -> Place {
        (self.due, self.token.number)
    }

    /// The event of a timer that is waiting.
    pub fn event(&self, view: &View, log: LogId) -> Result<Event, Fault> {
        Ok(view.require::<Body>(log, &self.body)?.0)
    }

    /// Stores a pending timer, whose body is in place.
    pub fn begin(self, apply: &mut Apply, log: LogId) -> Result<(), Fault> {
        apply.store().put(log, &self.token.number, &self);
        apply.store().put(log, &self.place(), &Waiting);
        if let Some(name) = &self.name {
            apply.store().put(log, name, &Named(self.token.number));
        }
        apply.set_alarm(self.alarm(log, self.due))?;
        Summary::update(apply, log, |summary| {
            if summary.pending + summary.parked == 0 || self.place() < summary.floor {
                summary.floor = self.place();
            }
            summary.pending += 1;
        })
    }

    /// Gives a later time to a pending timer whose alarm has rung.
    pub fn ring_again(self, apply: &mut Apply, log: LogId, due: Timestamp) -> Result<(), Fault> {
        apply.store().delete::<Waiting>(log, &self.place());
        Summary::update(apply, log, |summary| summary.pass(self.place()))?;
        let moved = Self { due, ..self };
        apply.store().put(log, &moved.token.number, &moved);
        apply.store().put(log, &moved.place(), &Waiting);
        apply.set_alarm(moved.alarm(log, due))
    }

    /// Sets aside a pending timer whose alarm has rung.
    pub fn park(self, apply: &mut Apply, log: LogId, reason: String) -> Result<(), Fault> {
        let parked = Self { state: TimerState::Parked(reason), ..self };
        apply.store().put(log, &parked.token.number, &parked);
        Summary::update(apply, log, |summary| {
            summary.pending -= 1;
            summary.parked += 1;
        })
    }

    /// Ends a waiting timer. One that is replaced leaves its body and its rule to its successor.
    pub fn end(self, apply: &mut Apply, log: LogId, ending: TimerState) -> Result<(), Fault> {
        let fired = matches!(ending, TimerState::Fired(_) | TimerState::Skipped(_));
        Summary::update(apply, log, |summary| {
            match self.state {
                TimerState::Pending => summary.pending -= 1,
                _ => summary.parked -= 1,
            }
            if fired {
                summary.pass(self.place());
            }
        })?;
        if !fired {
            apply.clear_alarm(&self.alarm(log, self.due));
        }
        if !matches!(ending, TimerState::Replaced(_)) {
            self.drop_contents(apply, log);
        }
        apply.store().delete::<Waiting>(log, &self.place());
        apply.set_alarm(self.alarm(log, apply.now().after_ms(self.remember_ms)))?;
        apply.store().put(log, &self.token.number, &Self { state: ending, ..self });
        Ok(())
    }

    /// Deletes its body and its rule.
    pub fn drop_contents(&self, apply: &mut Apply, log: LogId) {
        apply.store().delete::<Body>(log, &self.body);
        if self.course.is_some() {
            apply.store().delete::<Rule>(log, &self.body);
        }
    }

    /// Removes the last traces of an ended timer.
    pub fn forget(self, apply: &mut Apply, log: LogId) -> Result<(), Fault> {
        tracing::debug!(rare = "timer_forgotten");
        apply.store().delete::<Self>(log, &self.token.number);
        if let Some(id) = &self.id {
            apply.store().delete::<Claim>(log, id);
        }
        if let Some(name) = &self.name
            && apply.view().get(log, name)?.is_some_and(|Named(latest)| latest == self.token.number)
        {
            apply.store().delete::<Named>(log, name);
        }
        Ok(())
    }
}
