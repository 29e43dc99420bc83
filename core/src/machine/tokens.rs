//! Access tokens.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to tokens.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum TokenCommand {}

impl TokenCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: TokenCommand) -> Result<Outcome, Failure> {
    match command {}
}

/// What a [`TokenCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum TokenOutcome {}
