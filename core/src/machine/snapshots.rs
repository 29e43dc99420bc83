//! Applications' saved state.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to snapshots.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum SnapshotCommand {}

impl SnapshotCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: SnapshotCommand) -> Result<Outcome, Failure> {
    match command {}
}
