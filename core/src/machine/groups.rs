//! Durable progress through a log.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to groups.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum GroupCommand {}

impl GroupCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: GroupCommand) -> Result<Outcome, Failure> {
    match command {}
}

/// What a [`GroupCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum GroupOutcome {}

/// Acts on an alarm, and returns roughly how many bytes of work that was.
pub(super) fn ring(_apply: &mut Apply, _alarm: &super::agenda::Alarm) -> Result<usize, crate::fault::Fault> {
    Ok(0)
}

/// A consumer's acknowledgement.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Ack {}

/// Refuses an ack that an append carries, if it would not count. Changes nothing.
pub(super) fn check_carried(_apply: &Apply, ack: &Ack) -> Result<(), Failure> {
    match *ack {}
}

/// Records an ack that [`check_carried`] has passed, in the same step as its append.
pub(super) fn commit_carried(_apply: &mut Apply, ack: &Ack) -> Result<(), crate::fault::Fault> {
    match *ack {}
}

/// The clients of `node` are gone: it has restarted, fallen silent or left.
pub(super) fn end_members_of(
    _apply: &mut Apply,
    _node: crate::model::NodeId,
) -> Result<(), crate::fault::Fault> {
    Ok(())
}
