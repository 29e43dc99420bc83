//! What the node that takes a new version makes of it: how its text is read, and whether it is compatible.
//!
//! A log keeps the events of every version, and compatibility is not transitive: a field can be dropped in
//! one step and return as another type in the next. So a new version is compared with every earlier one,
//! except one with which the latest has already broken. Without that exception, one deliberate break would
//! block every version after it.

use super::subjects::{self, AddVersion, Repeats, Review, SchemaVersion, Subject};
use super::validators::Validators;
use crate::codec::Version;
use crate::failure::{Failure, Reason, Refusal};
use crate::schema::{Budget, Direction, Flaw, Formats, Mode, Outline, Schema, SchemaType};
use crate::store::View;

/// The work of all the comparisons for one new version.
const STEPS: usize = 4_000_000;

impl AddVersion {
    /// Settles its reading and adds its review, by what `view` holds. `format` is the cluster's.
    pub(in crate::machine) fn review(
        &mut self,
        validators: &Validators,
        view: &View,
        format: Version,
    ) -> Result<(), Failure> {
        let found = subjects::find(view, &self.subject)?;
        let mode = self.mode.or(found.map(|subject| subject.mode)).unwrap_or(Mode::Backward);
        let latest = match found.map(|subject| validators.latest(view, &self.subject, subject)).transpose() {
            // This is the way out for a subject whose latest version this release cannot use.
            Err(Failure::Refused(_)) if mode == Mode::None => None,
            latest => latest?,
        };
        let latest = latest.as_deref();

        // Format 1 cannot store a reading. And to start checking a format would break with the latest version.
        if format.is_first() || mode != Mode::None && latest.is_some_and(Schema::has_unchecked_format) {
            self.reading.formats = Formats::CheckedUpToDraft7;
        }
        let mut schema = Schema::parse(self.kind, &self.text, &self.reading).map_err(|flaw| {
            Reason::Invalid.refusal(format!("the text is not a usable {} schema: {flaw}", self.kind))
        })?;
        let mut objection = None;
        if let Some(message) = latest.and_then(Schema::message)
            && self.kind == SchemaType::Protobuf
            && self.reading.message.is_none()
        {
            match schema.for_message(message) {
                Some(same) => schema = same,
                None => objection = (mode != Mode::None).then(|| self.lacks(message)),
            }
        }
        self.reading.message = schema.message().filter(|_| schema.needs_message_named()).map(str::to_owned);

        if let Some(subject) = found
            && subjects::repeated(view, subject, self, Repeats::Latest)?.is_none()
        {
            if format.is_first()
                && let Some(version) = subjects::repeated(view, subject, self, Repeats::Any)?
            {
                return Err(self.cannot_return_to(version).into());
            }
            if let Some(latest) = latest.filter(|_| mode != Mode::None && objection.is_none()) {
                objection = self.compare(view, subject, mode, schema.outline(), latest.outline())?;
            }
        }
        self.review = Some(Review { revision: found.map_or(0, |subject| subject.revision), objection });
        Ok(())
    }

    /// The objection of the newest version that has one.
    fn compare(
        &self,
        view: &View,
        subject: Subject,
        mode: Mode,
        new: &Outline,
        latest: &Outline,
    ) -> Result<Option<Refusal>, Failure> {
        let directions: &[_] = match mode {
            Mode::None => &[],
            Mode::Backward => &[Direction::Backward],
            Mode::Forward => &[Direction::Forward],
            Mode::Full => &[Direction::Backward, Direction::Forward],
        };
        let budget = Budget::new(STEPS);
        for version in (1..=subject.latest).rev() {
            let SchemaVersion { kind, text, reading, .. } =
                subjects::lookup(view, &self.subject, Some(version))?;
            // A version that this release cannot parse is one that the latest cannot be shown to follow either.
            let broken = Outline::parse(kind, &text, &reading, &budget).ok().and_then(|earlier| {
                directions.iter().find_map(|&direction| {
                    let flaw = new.follows(&earlier, latest, direction, &budget).err()?;
                    let binds = version == subject.latest
                        || latest.follows(&earlier, latest, direction, &budget).is_ok();
                    binds.then_some((direction, flaw))
                })
            });
            if budget.is_exhausted() {
                return Ok(Some(self.too_costly(version)));
            }
            if let Some((direction, flaw)) = broken {
                return Ok(Some(self.incompatible(version, direction, &flaw)));
            }
        }
        Ok(None)
    }

    fn incompatible(&self, version: u32, direction: Direction, flaw: &Flaw) -> Refusal {
        let (role, mode) = match direction {
            Direction::Backward => ("reader", Mode::Backward),
            Direction::Forward => ("writer", Mode::Forward),
        };
        Reason::FailedPrecondition.refusal(format!(
            "the new schema, as the {role}, is not {mode} compatible with version {version} of the subject {:?}: \
             {flaw}; change it, or give another mode",
            self.subject
        ))
    }

    fn too_costly(&self, version: u32) -> Refusal {
        Reason::LimitExceeded.refusal(format!(
            "comparing the new schema with the subject {:?} reached the limit on its work at version {version}; \
             simplify the schema, start another subject, or give the mode none",
            self.subject
        ))
    }

    fn lacks(&self, message: &str) -> Refusal {
        Reason::FailedPrecondition.refusal(format!(
            "the subject {:?} is of the message {message:?}, which the new schema lacks; if it has been renamed, \
             give its new name as the message",
            self.subject
        ))
    }

    /// Format 1 would answer with that version, and leave the latest in force.
    fn cannot_return_to(&self, version: u32) -> Refusal {
        Reason::FailedPrecondition.refusal(format!(
            "this is the text of version {version} of the subject {:?}, and putting it back in force needs \
             cluster version 2; change the text, or upgrade every member",
            self.subject
        ))
    }
}
