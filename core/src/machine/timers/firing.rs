//! What happens at a timer's time: its condition is judged, its event is appended, and its next time is set.
//!
//! The entry that appends the event is the one that searches the condition up to the head, so no match can come
//! between the two. One turn searches only so far. The timer then notes how far it got, and is put off by a
//! millisecond, so that a costly condition holds up no other alarm.

use quorlog_model::logs::TrimmedEvents;
use quorlog_model::timers::Repeat;

use super::TimerState;
use super::rows::{Course, Record, Rule};
use crate::codec;
use crate::fault::Fault;
use crate::machine::state::agenda::Alarm;
use crate::machine::state::apply::Apply;
use crate::machine::state::texts;
use crate::machine::{events, logs};
use crate::model::{Event, LogId, Position, Timestamp};
use crate::store::{Cleared, Searched};

/// What a step of a search counts as in a tick's work. That decides where the tick ends, so it never changes.
const STEP_BYTES: usize = 64;

/// Fires a pending timer or forgets an ended one, and returns roughly how many bytes of work that was.
pub(crate) fn ring(apply: &mut Apply, alarm: &Alarm) -> Result<usize, Fault> {
    let Some(timer) = Record::of_alarm(apply.view(), alarm)? else { return Ok(0) };
    if timer.state.is_waiting() {
        return fire(apply, alarm.log, timer);
    }
    timer.forget(apply, alarm.log).map(|()| 0)
}

fn fire(apply: &mut Apply, log: LogId, mut timer: Record) -> Result<usize, Fault> {
    let info = logs::lookup_id(apply.view(), log)?;
    if let Some(info) = info.as_ref().filter(|info| info.archived) {
        tracing::debug!(rare = "timer_parked");
        return timer.park(apply, log, texts::log_archived(&info.name)).map(|()| 0);
    }
    let (Some(info), Some(mut course)) = (info, timer.course) else {
        let (position, work_bytes) = append(apply, log, &timer)?;
        return timer.end(apply, log, TimerState::Fired(position)).map(|()| work_bytes);
    };
    let rule: Rule = apply.view().require(log, &timer.body)?;
    let (now, mut work_bytes) = (apply.now(), codec::encode(&rule).len());
    if let Some(unless) = &rule.unless {
        let since = unless.since.unwrap_or_default();
        if since < info.tail && info.trimmed != TrimmedEvents::Forget {
            return timer.park(apply, log, texts::condition_trimmed(info.tail)).map(|()| work_bytes);
        }
        let mut steps = rule.search_steps;
        let searched =
            apply.view().search(log, &unless.query, since.max(info.tail), course.cleared, &mut steps)?;
        work_bytes += STEP_BYTES * ((rule.search_steps - steps) as usize + unless.query.terms());
        let (Searched::Match(below) | Searched::Clear(below) | Searched::Stopped(below)) = searched;
        course.cleared = Some(Cleared { log, as_of: apply.view().applied().index.next(), below });
        timer.course = Some(course);
        match searched {
            Searched::Clear(_) => {}
            Searched::Match(position) => {
                tracing::debug!(rare = "timer_skipped");
                return timer.end(apply, log, TimerState::Skipped(position)).map(|()| work_bytes);
            }
            Searched::Stopped(_) => {
                tracing::debug!(rare = "timer_put_off");
                return timer.ring_again(apply, log, now.after_ms(1)).map(|()| work_bytes);
            }
        }
    }
    let (position, event_bytes) = append(apply, log, &timer)?;
    timer.course = Some(Course { firings: course.firings + 1, ..course });
    // It counts from now, and not from the timer's time, so one firing stands for all that an outage has missed.
    match rule.next_after(now, course.start) {
        Some(next) => timer.ring_again(apply, log, next)?,
        None => timer.end(apply, log, TimerState::Fired(position))?,
    }
    Ok(work_bytes + event_bytes)
}

/// Appends the timer's event, and gives its position and its size.
fn append(apply: &mut Apply, log: LogId, timer: &Record) -> Result<(Position, usize), Fault> {
    let event = Event { timestamp: apply.now(), ..timer.event(apply.view(), log)? };
    let position = events::store(apply, log, std::slice::from_ref(&event))?.first;
    Ok((position, event.size_bytes()))
}

impl Rule {
    /// The first time of a timer that starts at `start`.
    pub fn first_from(&self, start: Timestamp) -> Timestamp {
        self.calendar
            .as_ref()
            .map_or(Some(start), |calendar| calendar.first_from(start))
            .unwrap_or(Timestamp(i64::MAX))
    }

    /// The first time after `now` of a timer whose first time was `start`. `None` if it has no more.
    fn next_after(&self, now: Timestamp, start: Timestamp) -> Option<Timestamp> {
        let next = match self.repeat.as_ref()? {
            Repeat::EveryMs(interval) => {
                now.after_ms(interval - now.0.abs_diff(start.0).checked_rem(*interval)?)
            }
            Repeat::Cron { .. } => self.calendar.as_ref()?.first_from(now.after_ms(1))?,
        };
        (next > now).then_some(next)
    }
}
