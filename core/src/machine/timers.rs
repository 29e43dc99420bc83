//! Events to append at a given time.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to timers.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum TimerCommand {}

impl TimerCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: TimerCommand) -> Result<Outcome, Failure> {
    match command {}
}

/// What a [`TimerCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum TimerOutcome {}

/// Acts on an alarm, and returns roughly how many bytes of work that was.
pub(super) fn ring(_apply: &mut Apply, _alarm: &super::agenda::Alarm) -> Result<usize, crate::fault::Fault> {
    Ok(0)
}
