//! How a node validates events before it proposes them, and the compiled schemas that it keeps for that.

use std::collections::BTreeMap;

use super::enforcement::{self, Validated, Verdict};
use super::subjects::{self, Subject};
use crate::failure::{Failure, Reason};
use crate::machine::logs::{Log, LogRef};
use crate::model::{Event, LogId};
use crate::schema::Schema;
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

    pub(super) fn latest(&mut self, view: &View, name: &str, subject: Subject) -> Result<&Schema, Failure> {
        if !self.compiled.contains_key(&subject.revision) {
            let stored = subjects::lookup(view, name, None)?;
            let schema = Schema::parse(stored.kind, &stored.text, &stored.reading).map_err(|flaw| {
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
