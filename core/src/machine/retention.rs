//! Trimming by age and size.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to retention.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum RetentionCommand {}

impl RetentionCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: RetentionCommand) -> Result<Outcome, Failure> {
    match command {}
}

/// Acts on an alarm, and returns roughly how many bytes of work that was.
pub(super) fn ring(_apply: &mut Apply, _alarm: &super::agenda::Alarm) -> Result<usize, crate::fault::Fault> {
    Ok(0)
}
