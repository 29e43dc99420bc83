//! What a node does about schemas before it proposes a command: it validates events and reviews new versions.

use std::collections::BTreeMap;

use super::enforcement::{self, Validated, Verdict};
use super::subjects::{self, AddVersion, Review, Subject};
use crate::failure::{Failure, Reason, Refusal};
use crate::machine::logs::{Log, LogRef};
use crate::model::{Event, LogId};
use crate::schema::{Mode, Schema};
use crate::store::View;

/// The text of the compiled schemas that a node keeps, each counted with [`ENTRY_BYTES`] more.
const CACHE_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 1 << 10;

/// Compiled schemas, kept by a node.
#[derive(Default)]
pub(crate) struct Validators {
    /// By the subject's revision, so that an entry is never out of date, and the oldest goes first.
    compiled: BTreeMap<u64, (Schema, usize)>,
    bytes: usize,
}

/// What a log demands of its events.
pub(crate) struct Demand<'a> {
    /// The stamp for events that have been put to [`Demand::judge`].
    pub validated: Validated,
    subject: String,
    version: u32,
    schema: &'a Schema,
}

impl Demand<'_> {
    /// Says, in one short line that starts with a verb, why `event` does not fit.
    pub fn judge(&self, event: &Event) -> Result<(), String> {
        self.schema.validate(&event.payload).map_err(|flaw| {
            format!("does not fit version {} of the subject {:?}: {flaw}", self.version, self.subject)
        })
    }
}

impl Validators {
    /// What the log named `log` demands in `view`, if anything.
    pub fn demand(&mut self, view: &View, log: &String) -> Result<Option<Demand<'_>>, Failure> {
        let Some(log) = view.get::<Log>(LogId::CLUSTER, log)? else { return Ok(None) };
        let Some((name, subject)) = enforcement::enforced_by(view, log.id)? else { return Ok(None) };
        let schema = self.latest(view, &name, subject)?;
        Ok(Some(Demand {
            validated: Validated(subject.revision),
            subject: name,
            version: subject.latest,
            schema,
        }))
    }

    /// Judges events that are stored together. The first that does not fit refuses them all.
    pub fn verdict(&mut self, view: &View, log: &LogRef, events: &[Event]) -> Result<Verdict, Failure> {
        let Some(demand) = self.demand(view, &log.name)? else { return Ok(Verdict::default()) };
        let misfit = (1..).zip(events).find_map(|(number, event)| Some((number, demand.judge(event).err()?)));
        let refusal = misfit.map(|(number, why)| Reason::Invalid.refusal(format!("event {number} {why}")));
        Ok(Verdict { validated: demand.validated, refusal })
    }

    pub fn review(&mut self, view: &View, new: &AddVersion) -> Result<Review, Failure> {
        let AddVersion { subject: name, kind, .. } = new;
        let schema = Schema::parse(*kind, &new.text).map_err(|flaw| {
            Reason::Invalid.refusal(format!("the text is not a usable {kind} schema: {flaw}"))
        })?;
        let Some(subject) = subjects::find(view, name)? else {
            return Ok(Review { revision: 0, objection: None });
        };
        let mode = new.mode.unwrap_or(subject.mode);
        let objection = if mode == Mode::None || subjects::known(view, subject, new)?.is_some() {
            None
        } else {
            compare(&schema, self.latest(view, name, subject)?, mode, name, subject.latest).err()
        };
        Ok(Review { revision: subject.revision, objection })
    }

    fn latest(&mut self, view: &View, name: &str, subject: Subject) -> Result<&Schema, Failure> {
        if !self.compiled.contains_key(&subject.revision) {
            let stored = subjects::lookup(view, name, None)?;
            let schema = Schema::parse(stored.kind, &stored.text).map_err(|flaw| {
                Reason::FailedPrecondition.refusal(format!(
                    "this release cannot use version {} of the subject {name:?} ({flaw}); add another with mode none",
                    stored.version
                ))
            })?;
            let bytes = stored.text.len() + ENTRY_BYTES;
            while self.bytes + bytes > CACHE_BYTES
                && let Some((_, (_, freed))) = self.compiled.pop_first()
            {
                self.bytes -= freed;
            }
            self.bytes += bytes;
            self.compiled.insert(subject.revision, (schema, bytes));
        }
        Ok(&self.compiled[&subject.revision].0)
    }
}

fn compare(new: &Schema, old: &Schema, mode: Mode, name: &str, version: u32) -> Result<(), Refusal> {
    let directions = [(Mode::Backward, new, old, "reader"), (Mode::Forward, old, new, "writer")];
    for (direction, reader, writer, role) in directions {
        if [direction, Mode::Full].contains(&mode)
            && let Err(flaw) = reader.reads(writer)
        {
            return Reason::FailedPrecondition.refuse(format!(
                "the new schema, as the {role}, is not {direction} compatible with version {version} of the \
                 subject {name:?}: {flaw}; change it, or give another mode"
            ));
        }
    }
    Ok(())
}
