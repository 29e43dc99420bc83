//! The schema registry: subjects, their versions, and the logs that enforce them.
//!
//! Apply never parses a schema or a payload, since libraries may disagree from one release to the next. The
//! node that takes a command judges it, in `validators`, and the verdict travels with the command, stamped
//! with the subject's revision. Apply checks only that stamp: a verdict for or against that rests on an
//! outdated subject is refused as unavailable, and the next try is judged afresh.

mod enforcement;
mod subjects;
mod validators;

use bincode::{Decode, Encode};

pub(super) use enforcement::check_current;
pub use enforcement::{Rejection, Validated, Verdict, enforced_by, enforcers};
pub use subjects::{Fingerprint, NewVersion, SchemaVersion, Subject, VERSIONS, latest, list, lookup};
pub(crate) use validators::Validators;

use super::logs::{LogRef, check_name};
use super::{Apply, Outcome};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;

/// A change to schemas.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum SchemaCommand {
    /// Adds a version, and its subject if need be. Gives [`SchemaOutcome::Version`].
    Add(NewVersion),
    /// Deletes the named subject, unless a log enforces it. Gives [`Outcome::Done`].
    Delete(String),
    /// Makes the log take only events that fit the named subject's latest version. Gives [`Outcome::Done`].
    Enforce(LogRef, String),
    /// Lets the log take any event again. Gives [`Outcome::Done`].
    Unenforce(LogRef),
    /// Stands in for an append whose events do not fit.
    Reject(Rejection),
    /// As `Delete`, but does nothing unless the subject has this id, and so is safe to repeat.
    DeleteExactly(String, u64),
}

/// What a [`SchemaCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum SchemaOutcome {
    /// The version that has the text.
    Version {
        /// The subject's id.
        id: u64,
        /// From 1.
        version: u32,
        /// Whether this command added it.
        is_new: bool,
    },
}

impl SchemaCommand {
    pub(super) fn check(&self, _limits: &Limits) -> Result<(), Refusal> {
        match self {
            Self::Add(NewVersion { subject, .. })
            | Self::Delete(subject)
            | Self::DeleteExactly(subject, _) => check_name("subject", subject),
            Self::Enforce(log, subject) => log.check().and(check_name("subject", subject)),
            Self::Unenforce(log) | Self::Reject(Rejection { log, .. }) => log.check(),
        }
    }
}

pub(super) fn apply(apply: &mut Apply, command: SchemaCommand) -> Result<Outcome, Failure> {
    match command {
        SchemaCommand::Add(new) => return subjects::add(apply, new).map(Outcome::Schema),
        SchemaCommand::Reject(rejection) => return enforcement::reject(apply, rejection),
        SchemaCommand::Delete(subject) => subjects::delete(apply, &subject)?,
        SchemaCommand::DeleteExactly(subject, id) => {
            if subjects::find(apply.view(), &subject)?.is_some_and(|found| found.id == id) {
                subjects::delete(apply, &subject)?;
            }
        }
        SchemaCommand::Enforce(log, subject) => enforcement::enforce(apply, &log, subject)?,
        SchemaCommand::Unenforce(log) => {
            let log = apply.existing_log(&log)?.id;
            enforcement::lift(apply, log)?;
        }
    }
    Ok(Outcome::Done)
}
