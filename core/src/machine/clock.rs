//! Steps of the calendar, so that nothing expires because a clock was set.
//!
//! Now and then the leader ties log time to its boot clock, which nobody sets. If the two have moved by different
//! amounts since the last [`Anchor`], the calendar has stepped. Commit times follow the calendar, and ages do not:
//!
//! ```text
//! 09:00  an event is stored, in a log that keeps a day
//! 09:05  the calendar jumps a year; the boot clock has moved 5 minutes   the event is 5 minutes old, and stays
//! 09:10  the calendar is mended                                          new events get true times again
//! ```

use super::retention;
use super::state::apply::Apply;
use crate::fault::Fault;
use crate::model::{LogId, Timestamp, Uptime};
use crate::store::{Row, Table};

/// A smaller difference between the clocks is no step.
pub(crate) const TOLERANCE_MS: i64 = 10_000;

/// Nothing measures the time between two boots, or two leaders. This much of it is believed.
const UNMEASURED_MS: i64 = 24 * 60 * 60 * 1000;

const MOST_STEPS: usize = 64;

/// A reading of the leader's boot clock, taken with its entry's stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Anchor {
    /// Which machine, and which of its boots.
    pub boot: u64,
    pub uptime: Uptime,
}

impl Anchor {
    /// The time that the boot clock gives for `uptime`, if it was `stamp` at this anchor.
    pub fn project(self, stamp: Timestamp, uptime: Uptime) -> Timestamp {
        Timestamp(stamp.0.saturating_add(uptime.0.wrapping_sub(self.uptime.0).cast_signed()))
    }
}

/// One step of the calendar.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockStep {
    /// How many events had been appended before it.
    pub events: u64,
    /// Negative if it went back.
    pub ms: i64,
    /// Log time after it.
    pub landed: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    /// The last anchor, with its stamp.
    pub anchor: Option<(Anchor, Timestamp)>,
    /// Oldest first.
    pub steps: Vec<ClockStep>,
}

impl Row for Clock {
    const TABLE: Table = Table::cluster(8);
    type Key = ();
}

impl Clock {
    /// The time, by today's calendar, that the age of an event counts from. In doubt, it is the later one.
    pub fn born(&self, committed: Timestamp, counter: u64) -> Timestamp {
        self.steps.iter().filter(|step| counter < step.events).fold(committed, |born, step| {
            Timestamp(born.0.saturating_add(step.ms)).max(committed).min(step.landed)
        })
    }

    /// The same for something whose order among the steps is not known.
    pub fn no_earlier_than_last_step(&self, time: Timestamp) -> Timestamp {
        self.steps.last().map_or(time, |step| time.max(step.landed))
    }

    /// How far the last step went back, if it did.
    pub fn set_back_ms(&self) -> i64 {
        self.steps.last().map_or(0, |step| step.ms.saturating_neg().max(0))
    }
}

/// Takes the leader's anchor. `before` is the stamp of the entry before it.
pub(super) fn anchor(apply: &mut Apply, anchor: Anchor, before: Timestamp) -> Result<(), Fault> {
    let (now, state) = (apply.now(), &mut *apply.state);
    let gap_ms = now.0.saturating_sub(before.max(state.counters.committed).0);
    let measured_ms = match state.clock.anchor.replace((anchor, now)) {
        Some((last, stamp)) if last.boot == anchor.boot => {
            now.0.saturating_sub(last.project(stamp, anchor.uptime).0)
        }
        Some(_) if gap_ms > UNMEASURED_MS => gap_ms,
        Some(_) => gap_ms.clamp(0, state.clock.set_back_ms()),
        None => 0,
    };
    let ms = if gap_ms < -TOLERANCE_MS { measured_ms.min(gap_ms) } else { measured_ms };
    if ms.saturating_abs() > TOLERANCE_MS {
        tracing::debug!(rare = "clock_stepped");
        tracing::warn!(
            by_ms = ms,
            "the calendar has stepped; the ages of events and sessions do not follow it"
        );
        let steps = &mut state.clock.steps;
        steps.push(ClockStep { events: state.counters.events, ms, landed: now });
        if steps.len() > MOST_STEPS {
            // All that came before the oldest step that is kept is then as young as that step.
            steps.remove(0);
            steps[0].ms = i64::MAX;
        }
        state.counters.committed = state.counters.committed.min(now);
    }
    state.store.put(LogId::CLUSTER, &(), &state.clock);
    if ms < -TOLERANCE_MS { retention::review_soon(apply) } else { Ok(()) }
}
