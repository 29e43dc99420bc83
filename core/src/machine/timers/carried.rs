//! The changes to timers that an append carries. They are made with its events, or not at all.

use quorlog_model::timers::{NewTimer, Repeat, TimerChanges};

use super::cron::Offsets;
use super::rows::Record;
use super::{PlannedTimer, TimerState};
use crate::codec;
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::events::check_append_bytes;
use crate::machine::logs::{Log, LogRef, check_name};
use crate::machine::schemas::validators::Validators;
use crate::machine::state::apply::Apply;
use crate::store::View;

/// Apply makes all the changes of one append in one step.
const MOST_CHANGES: usize = 1000;
/// A cron timer takes a few kilobytes for its time zone, however short its request is.
const MOST_CRON_TIMERS: usize = 16;

/// What an append does to the timers of its log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CarriedTimers {
    /// Tokens or names.
    pub cancel: Vec<String>,
    /// These come after the cancels.
    pub schedule: Vec<PlannedTimer>,
    /// Why the changes could not be planned. It is given when the append is checked, so that an append of a
    /// session uses its seq_no, as at any other refusal.
    pub(crate) flaw: Option<Refusal>,
}

impl CarriedTimers {
    /// The value for [`crate::append::Append::timers`]. `offsets` looks up a time zone by its name.
    pub fn plan(
        changes: TimerChanges,
        offsets: impl Fn(&str) -> Result<Offsets, Refusal>,
    ) -> Option<Box<Self>> {
        if changes.is_empty() {
            return None;
        }
        let TimerChanges { cancel, schedule } = changes;
        let is_cron = |timer: &&NewTimer| matches!(timer.repeat, Some(Repeat::Cron { .. }));
        let planned = if cancel.len() + schedule.len() > MOST_CHANGES
            || schedule.iter().filter(is_cron).count() > MOST_CRON_TIMERS
        {
            Reason::LimitExceeded.refuse(format!(
                "an append may schedule and cancel at most {MOST_CHANGES} timers, {MOST_CRON_TIMERS} of them by cron; split it"
            ))
        } else {
            schedule.into_iter().map(|timer| PlannedTimer::new(timer, &offsets)).collect()
        };
        Some(Box::new(match planned {
            Ok(schedule) => Self { cancel, schedule, flaw: None },
            Err(flaw) => Self { flaw: Some(flaw), ..Self::default() },
        }))
    }

    pub(crate) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        self.flaw.clone().map_or(Ok(()), Err)?;
        self.cancel.iter().try_for_each(|timer| check_name("timer", timer))?;
        self.schedule.iter().try_for_each(|planned| planned.check(limits))?;
        check_append_bytes(codec::encode(self).len(), limits)
    }

    /// About the memory that they take, which is also a measure of the work of applying them.
    pub(crate) fn size_bytes(&self) -> usize {
        codec::encode(self).len() + size_of::<PlannedTimer>() * (self.cancel.len() + self.schedule.len())
    }

    /// Why the timers' events do not fit the schema that `log` enforces in `view`, if they do not.
    pub(crate) fn misfit(
        &self,
        validators: &Validators,
        view: &View,
        log: &LogRef,
    ) -> Result<Option<Refusal>, Failure> {
        let events = self.schedule.iter().map(|planned| planned.timer.event.borrowed());
        let refusal = validators.verdict(view, log, events)?.refusal;
        Ok(refusal.map(|Refusal { reason, message }| reason.refusal(format!("among the timers, {message}"))))
    }

    /// The refusals that need the state. `log` is `None` if it has yet to be created.
    pub(crate) fn check_against(&self, apply: &Apply, name: &str, log: Option<Log>) -> Result<(), Failure> {
        self.schedule.iter().try_for_each(|planned| planned.check_since(apply, name, log))
    }

    /// Makes the changes, once the append's events are stored.
    pub(crate) fn commit(&self, apply: &mut Apply, name: &String, log: Log) -> Result<(), Fault> {
        for timer in &self.cancel {
            if let Some(timer) = Record::find(apply.view(), log.id, timer)?.filter(|it| it.state.is_waiting())
            {
                timer.end(apply, log.id, TimerState::Cancelled)?;
            }
        }
        self.schedule.iter().try_for_each(|planned| planned.clone().start(apply, name, log, None).map(drop))
    }
}
