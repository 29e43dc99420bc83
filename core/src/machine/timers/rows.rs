//! A timer's rows, all in its log's scope, and the steps that keep them in agreement.

use super::{Scheduled, TimerState, TimerToken};
use crate::fault::Fault;
use crate::machine::state::agenda::{Alarm, Owner};
use crate::machine::state::apply::Apply;
use crate::model::{Event, LogId, Timestamp};
use crate::store::{Key, Row, Table, View};

/// A timer, from when it is scheduled until it is forgotten.
pub(crate) struct Record {
    pub token: TimerToken,
    pub due: Timestamp,
    pub state: TimerState,
    pub id: Option<String>,
    /// The key of its [`Body`].
    pub body: u64,
    pub remember_ms: u64,
}

impl Row for Record {
    const TABLE: Table = Table::timers(0);
    /// The token's number.
    type Key = u64;
}

/// A waiting timer's event.
pub(crate) struct Body(pub Event);

impl Row for Body {
    const TABLE: Table = Table::timers(1);
    type Key = u64;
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

    fn update(apply: &mut Apply, log: LogId, change: impl FnOnce(&mut Self)) -> Result<(), Fault> {
        let mut summary = Self::of(apply.view(), log)?;
        change(&mut summary);
        apply.store().put(log, &(), &summary);
        Ok(())
    }
}

impl Record {
    pub fn find(view: &View, log: LogId, token: &str) -> Result<Option<Self>, Fault> {
        let Some(token) = TimerToken::parse(token) else { return Ok(None) };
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
        apply.set_alarm(self.alarm(log, self.due))?;
        Summary::update(apply, log, |summary| {
            if summary.pending + summary.parked == 0 || self.place() < summary.floor {
                summary.floor = self.place();
            }
            summary.pending += 1;
        })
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

    /// Ends a waiting timer. One that is replaced leaves its body to its successor.
    pub fn end(self, apply: &mut Apply, log: LogId, ending: TimerState) -> Result<(), Fault> {
        let fired = matches!(ending, TimerState::Fired(_));
        Summary::update(apply, log, |summary| {
            match self.state {
                TimerState::Pending => summary.pending -= 1,
                _ => summary.parked -= 1,
            }
            // Timers fire in order, so only a parked one can be below.
            if fired && summary.parked == 0 {
                summary.floor = self.place();
            }
        })?;
        if !fired {
            apply.clear_alarm(&self.alarm(log, self.due));
        }
        if !matches!(ending, TimerState::Replaced(_)) {
            apply.store().delete::<Body>(log, &self.body);
        }
        apply.store().delete::<Waiting>(log, &self.place());
        apply.set_alarm(self.alarm(log, apply.now().after_ms(self.remember_ms)))?;
        apply.store().put(log, &self.token.number, &Self { state: ending, ..self });
        Ok(())
    }

    /// Removes the last traces of an ended timer.
    pub fn forget(self, apply: &mut Apply, log: LogId) {
        tracing::debug!(rare = "timer_forgotten");
        apply.store().delete::<Self>(log, &self.token.number);
        if let Some(id) = &self.id {
            apply.store().delete::<Claim>(log, id);
        }
    }
}
