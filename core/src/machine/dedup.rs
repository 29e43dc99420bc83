//! Appends that skip events whose content the log already has.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to dedup.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum DedupCommand {}

impl DedupCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: DedupCommand) -> Result<Outcome, Failure> {
    match command {}
}

/// What a [`DedupCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum DedupOutcome {}
