//! The schema registry.

use bincode::{Decode, Encode};

use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to schemas.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum SchemaCommand {}

impl SchemaCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match *self {}
    }
}

pub(super) fn apply(_apply: &mut Apply, command: SchemaCommand) -> Result<Outcome, Failure> {
    match command {}
}

/// What a [`SchemaCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum SchemaOutcome {}

/// Which schema a command's events were validated against, by the node that took it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Validated(u64);

/// Compiled schemas, kept by a node.
#[derive(Default)]
pub(crate) struct Validators {}

impl Validators {
    /// Validates the events of `command` against what their log enforces in `view`.
    pub fn admit(
        &mut self,
        _view: &crate::store::View,
        command: super::Command,
    ) -> Result<super::Command, Failure> {
        Ok(command)
    }
}

/// Refuses, as unavailable, events that were not validated against what `log` enforces now.
pub(super) fn check_current(
    _apply: &Apply,
    _log: crate::model::LogId,
    _validated: Validated,
) -> Result<(), Failure> {
    Ok(())
}
