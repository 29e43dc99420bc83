//! The registry of edges.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to edges.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum EdgeCommand {}

impl EdgeCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: EdgeCommand) -> Result<Outcome, Failure> {
    match command {}
}

/// What a [`EdgeCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum EdgeOutcome {}

/// The log of this name is about to be destroyed.
pub(super) fn log_destroyed(
    _apply: &mut Apply,
    _name: &str,
    _log: crate::model::LogId,
) -> Result<(), crate::fault::Fault> {
    Ok(())
}

/// The subject has a new version, or has been deleted.
pub(super) fn subject_changed(_apply: &mut Apply, _subject: &str) -> Result<(), crate::fault::Fault> {
    Ok(())
}
