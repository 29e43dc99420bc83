//! Ingest: streams of numbered records, from writers that retry for ever and cut their batches anew.
//!
//! A stream holds a [session](super::sessions), which keeps the highest [`Mark`] stored. A record at or
//! below it is a repeat, and is skipped. Marks may have gaps, so the mark alone cannot tell that a batch went
//! missing. The session's steps can: a [`Chain`] numbers a stream's batches, only the next number applies,
//! and a refusal uses none. So once one batch fails, nothing behind it applies.
//!
//! Refusing a record that can never be stored would stop its writer for good. It is set aside instead
//! (`rejected`), in the same step that moves the mark.

mod chain;
mod rejected;

use std::cmp::Reverse;

use bincode::{Decode, Encode};

pub use chain::Chain;

use super::append::check_append_bytes;
use super::logs::{LogRef, check_name};
use super::schemas::{self, Validated, Validators};
use super::sessions::{self, Kind, SessionStep};
use super::{Apply, Outcome, edges};
use crate::failure::{Failure, Refusal};
use crate::limits::Limits;
use crate::model::Event;
use crate::planted::{self, Bug};
use crate::store::View;

/// A lone record may pass the limit on batches by this much, as a door adds to what it has received.
const RECORD_SLACK_BYTES: usize = 2 << 20;

/// A record's place among those of its writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Mark {
    /// The writer's number for it. Any is valid, 0 too.
    pub number: u64,
    /// How many more records follow under this number. It lets a long run of them be stored in parts.
    pub following: u64,
}

impl Mark {
    /// The mark of a record that has a number to itself.
    pub fn of(number: u64) -> Self {
        Self { number, following: 0 }
    }

    fn rank(self) -> (u64, Reverse<u64>) {
        (self.number, Reverse(self.following))
    }
}

/// How far a session's records have come, in all epochs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Progress {
    /// The highest mark stored or set aside; `None` before the first.
    pub mark: Option<Mark>,
    /// Records that were dropped as repeats.
    pub skipped: u64,
    /// Records that were set aside.
    pub rejected: u64,
}

/// An event with its mark.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Record {
    mark: Mark,
    event: Event,
    /// Why the event does not fit the log's schema.
    flaw: Option<String>,
}

impl Record {
    /// A record as its writer gave it.
    pub fn new(mark: Mark, event: Event) -> Self {
        Self { mark, event, flaw: None }
    }
}

/// Records in order of mark, as one step of a session. [`Chain`] makes them.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Batch {
    pub(super) log: LogRef,
    step: SessionStep,
    records: Vec<Record>,
    /// The limit on an event at the node that took the batch.
    event_bytes: usize,
    validated: Validated,
}

impl Batch {
    /// Notes the records that do not fit their log's schema, which apply then sets aside.
    pub(super) fn validate(&mut self, validators: &mut Validators, view: &View) -> Result<(), Failure> {
        if let Some(demand) = validators.demand(view, &self.log.name)? {
            self.validated = demand.validated;
            for record in &mut self.records {
                record.flaw = demand.judge(&record.event).err().map(|why| format!("the record {why}"));
            }
        }
        Ok(())
    }

    /// The records' size, as limits count it.
    pub fn size_bytes(&self) -> usize {
        self.records.iter().map(|record| record.event.size_bytes()).sum()
    }
}

/// A step of an ingest stream.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum IngestCommand {
    /// Starts an agent's session or takes it over. Gives [`IngestOutcome::Opened`].
    OpenAgent {
        /// Where its records go.
        log: LogRef,
        /// Its name. `None` asks for a new one.
        session: Option<String>,
    },
    /// Takes over the session of the edge that has registered this topic. Gives [`IngestOutcome::Opened`].
    OpenTopic(String),
    /// Stores the records that are new. Gives [`IngestOutcome::Stored`].
    Store(Batch),
}

/// What an [`IngestCommand`] gives back.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum IngestOutcome {
    /// The stream holds the session.
    Opened(Chain),
    /// The session's mark after the batch, with the batch's own counts.
    Stored(Progress),
}

impl IngestCommand {
    pub(super) fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        match self {
            Self::OpenAgent { log, session } => {
                log.check().and(session.as_ref().map_or(Ok(()), |name| check_name("session", name)))
            }
            Self::OpenTopic(topic) => edges::owner(topic).map(drop).ok_or_else(|| edges::unregistered(topic)),
            Self::Store(batch) => {
                check_append_bytes(batch.size_bytes().saturating_sub(RECORD_SLACK_BYTES), limits)
            }
        }
    }
}

pub(super) fn apply(apply: &mut Apply, command: IngestCommand) -> Result<Outcome, Failure> {
    let outcome = match command {
        IngestCommand::OpenAgent { log, session } => {
            IngestOutcome::Opened(open(apply, &log, session, Kind::Agent)?)
        }
        IngestCommand::OpenTopic(topic) => {
            let session = edges::session_name(edges::registered_owner(apply.view(), &topic)?);
            IngestOutcome::Opened(open(apply, &LogRef::existing(topic), Some(session), Kind::Edge)?)
        }
        IngestCommand::Store(batch) => IngestOutcome::Stored(store(apply, batch)?),
    };
    Ok(Outcome::Ingest(outcome))
}

fn open(apply: &mut Apply, named: &LogRef, name: Option<String>, kind: Kind) -> Result<Chain, Failure> {
    // A log that this creates is writable and has no session, so nothing is refused after it.
    let log = apply.log_or_create(named)?;
    log.check_writable(&named.name)?;
    let name = name.unwrap_or_else(|| format!("{}-{}", apply.cluster(), apply.fresh_id()));
    let session = sessions::open(apply, log.id, &name, kind)?;
    Ok(Chain::new(named.name.clone(), apply.uid(log.id), name, &session))
}

fn store(apply: &mut Apply, batch: Batch) -> Result<Progress, Failure> {
    let Batch { log: named, step, records, event_bytes, validated } = batch;
    let log = apply.existing_log(&named)?;
    let mut session = sessions::held(apply.view(), log.id, &step)?;
    if !planted::is_on(Bug::IngestBatchOvertakes) {
        sessions::check_turn(&session, &step)?;
    }
    if session.kind == Kind::Edge {
        edges::registered_owner(apply.view(), &named.name)?;
    }
    log.check_writable(&named.name)?;
    schemas::check_current(apply, log.id, validated)?;

    let Sorted { events, set_aside, progress } = sort(records, session.progress.mark, event_bytes);
    if !set_aside.is_empty() {
        tracing::debug!(rare = "record_rejected");
        rejected::store(apply, &named.name, &set_aside)?;
    }
    if !events.is_empty() {
        apply.append(log.id, &events)?;
    }
    session.progress = Progress {
        mark: progress.mark,
        skipped: session.progress.skipped + progress.skipped,
        rejected: session.progress.rejected + progress.rejected,
    };
    session.events += events.len() as u64;
    (session.last_seq_no, session.last_used) = (step.seq_no, apply.now());
    apply.store().put(log.id, &step.name, &session);
    Ok(progress)
}

/// Where the records of a batch go.
struct Sorted {
    events: Vec<Event>,
    set_aside: Vec<Event>,
    progress: Progress,
}

fn sort(records: Vec<Record>, mut mark: Option<Mark>, event_bytes: usize) -> Sorted {
    if planted::is_on(Bug::NoMarkTakenForZero) {
        mark = mark.or(Some(Mark::of(0)));
    }
    let is_new = |new: Mark, mark: Option<Mark>| mark.is_none_or(|mark| new.rank() > mark.rank());
    if planted::is_on(Bug::IngestDedupsByBatch) && records.last().is_some_and(|last| is_new(last.mark, mark))
    {
        mark = None;
    }
    let (mut events, mut set_aside) = (Vec::with_capacity(records.len()), Vec::new());
    let mut progress = Progress { mark, ..Progress::default() };
    for Record { mark, event, flaw } in records {
        if !is_new(mark, progress.mark) {
            progress.skipped += 1;
            continue;
        }
        progress.mark = Some(mark);
        match rejected::too_large(&event, event_bytes).or(flaw) {
            None => events.push(event),
            Some(reason) => {
                progress.rejected += 1;
                rejected::wrap(event, &reason, event_bytes, &mut set_aside);
            }
        }
    }
    if progress.skipped > 0 {
        tracing::debug!(rare = "record_repeated");
    }
    Sorted { events, set_aside, progress }
}
