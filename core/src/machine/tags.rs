//! Changing the tags of stored events.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to tags.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum TagCommand {}

impl TagCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: TagCommand) -> Result<Outcome, Failure> {
    match command {}
}
