//! How a node validates events before it proposes them, and the compiled schemas that it keeps for that.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::enforcement::{Validated, Verdict};
use super::subjects::{self, Subject};
use crate::failure::{Failure, Reason};
use crate::machine::logs::{Log, LogRef};
use crate::model::{EventRef, LogId};
use crate::schema::{Allowance, COMPILED_BYTES, Schema};
use crate::store::View;

/// The memory of the compiled schemas that a node keeps, each counted with [`ENTRY_BYTES`] more.
const CACHE_BYTES: usize = 28 << 20;
const ENTRY_BYTES: usize = 1 << 10;
const _: () = assert!(COMPILED_BYTES + ENTRY_BYTES <= CACHE_BYTES);

/// Compiled schemas, kept by a node. Clones share them, and no lock is held while one is compiled or used.
#[derive(Clone, Default)]
pub(crate) struct Validators(Arc<Mutex<Cache>>);

/// The schema that has been unused for longest goes first.
#[derive(Default)]
struct Cache {
    /// By the subject's revision, so that an entry is never out of date. Each has the number of its last use.
    compiled: BTreeMap<u64, (Arc<Schema>, u64)>,
    /// The revision of each of those uses.
    uses: BTreeMap<u64, u64>,
    bytes: usize,
}

impl Cache {
    fn note_use(&mut self, revision: u64) -> u64 {
        let number = self.uses.last_key_value().map_or(0, |(last, _)| last + 1);
        self.uses.insert(number, revision);
        number
    }

    fn get(&mut self, revision: u64) -> Option<Arc<Schema>> {
        let (schema, last_use) = self.compiled.get(&revision)?.clone();
        self.uses.remove(&last_use);
        let number = self.note_use(revision);
        self.compiled.insert(revision, (schema.clone(), number));
        Some(schema)
    }

    /// Another thread may have compiled the same schema meanwhile.
    fn insert(&mut self, revision: u64, schema: &Arc<Schema>) {
        if self.compiled.contains_key(&revision) {
            return;
        }
        self.bytes += schema.size_bytes() + ENTRY_BYTES;
        while self.bytes > CACHE_BYTES
            && let Some((_, oldest)) = self.uses.pop_first()
        {
            self.bytes -=
                self.compiled.remove(&oldest).map_or(0, |(schema, _)| schema.size_bytes() + ENTRY_BYTES);
        }
        let number = self.note_use(revision);
        self.compiled.insert(revision, (schema.clone(), number));
    }
}

/// What a log demands of the events of one request, which share one bound on the work of judging them.
pub(crate) struct Demand {
    /// The stamp for events that have been put to [`Demand::judge`].
    pub validated: Validated,
    subject: String,
    version: u32,
    schema: Arc<Schema>,
    allowance: Allowance,
}

impl Demand {
    /// Says, in one short line that starts with a verb, why an event with `payload` cannot be stored.
    pub fn judge(&self, payload: &[u8]) -> Result<(), String> {
        self.schema.validate_within(payload, &self.allowance).map_err(|flaw| {
            let verb =
                if self.allowance.is_spent() { "is too costly to check against" } else { "does not fit" };
            format!("{verb} version {} of the subject {:?}: {flaw}", self.version, self.subject)
        })
    }
}

impl Validators {
    /// What the log named `log` demands in `view`, if anything.
    pub fn demand(&self, view: &View, log: &String) -> Result<Option<Demand>, Failure> {
        let Some(log) = view.get::<Log>(LogId::CLUSTER, log)? else { return Ok(None) };
        let Some((name, subject)) = log.enforced(view)? else { return Ok(None) };
        let schema = self.latest(view, &name, subject)?;
        Ok(Some(Demand {
            validated: Validated(subject.revision),
            subject: name,
            version: subject.latest,
            schema,
            allowance: Allowance::default(),
        }))
    }

    /// Judges events that are stored together. The first that does not fit refuses them all.
    pub fn verdict<'a>(
        &self,
        view: &View,
        log: &LogRef,
        events: impl IntoIterator<Item = EventRef<'a>>,
    ) -> Result<Verdict, Failure> {
        let Some(demand) = self.demand(view, &log.name)? else { return Ok(Verdict::default()) };
        let misfit =
            (1..).zip(events).find_map(|(number, event)| Some((number, demand.judge(event.payload).err()?)));
        let reason = if demand.allowance.is_spent() { Reason::LimitExceeded } else { Reason::Invalid };
        let refusal = misfit.map(|(number, why)| reason.refusal(format!("event {number} {why}")));
        Ok(Verdict { validated: demand.validated, refusal })
    }

    pub(super) fn latest(&self, view: &View, name: &str, subject: Subject) -> Result<Arc<Schema>, Failure> {
        if let Some(schema) = self.0.lock().get(subject.revision) {
            return Ok(schema);
        }
        let stored = subjects::lookup(view, name, None)?;
        let schema = Schema::parse(stored.kind, &stored.text, &stored.reading).map_err(|flaw| {
            Reason::FailedPrecondition.refusal(format!(
                "this release cannot use version {} of the subject {name:?} ({flaw}); add another with mode none",
                stored.version
            ))
        })?;
        let schema = Arc::new(schema);
        self.0.lock().insert(subject.revision, &schema);
        Ok(schema)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::{Reading, SchemaType};

    #[test]
    fn clones_on_other_threads_share_a_cache_that_keeps_what_is_in_use_within_its_memory() {
        fn shared<T: Clone + Send + Sync>(original: &T) -> T {
            original.clone()
        }
        let text = r#"{"pattern": "^a{100000}b"}"#;
        let schema = Arc::new(Schema::parse(SchemaType::JsonSchema, text, &Reading::default()).unwrap());
        let validators = Validators::default();
        for revision in 0..100 {
            shared(&validators).0.lock().insert(revision, &schema);
            assert!(validators.0.lock().get(0).is_some());
        }
        let kept = validators.0.lock().compiled.len();
        assert!(schema.size_bytes() > 1 << 20 && (20..28).contains(&kept), "{kept}");
        assert!(validators.0.lock().get(1).is_none());
    }
}
