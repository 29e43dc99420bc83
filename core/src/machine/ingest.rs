//! Batches of records that are deduplicated one by one.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to ingest.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum IngestCommand {}

impl IngestCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: IngestCommand) -> Result<Outcome, Failure> {
    match command {}
}

/// What a [`IngestCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum IngestOutcome {}
