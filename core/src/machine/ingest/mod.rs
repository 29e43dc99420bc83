//! Ingest: streams of numbered records, from writers that retry for ever and cut their batches anew.
//!
//! A stream holds a [session](super::sessions), which keeps the highest [`Mark`] stored. A record at or
//! below it is a repeat, and is skipped, unless it shows that its writer has begun to count again (`lives`).
//! Marks may have gaps, so the mark alone cannot tell that a batch went
//! missing. The session's steps can: a [`Chain`] numbers a stream's batches, only the next number applies,
//! and a refusal uses none. So once one batch fails, nothing behind it applies.
//!
//! Refusing a record that can never be stored would stop its writer for good. It is set aside instead
//! (`rejected`), in the same step that moves the mark.

mod adoption;
pub(crate) mod chain;
mod lives;
pub(super) mod rejected;

pub(crate) use adoption::adopt_before_upload;
pub use chain::Chain;

use self::lives::{Lives, Source};
use super::edges;
use super::events::{self, check_append_bytes};
use super::logs::{LogRef, check_name};
use super::schemas::enforcement::Validated;
use super::schemas::validators::Validators;
use super::sessions::mark::{Mark, Progress};
use super::sessions::session::{self, Kind, SessionStep};
use super::state::apply::{Apply, Change};
use crate::failure::{Failure, Refusal};
use crate::format::packed::{PackedEvent, PackedEvents, Packer};
use crate::limits::Limits;
use crate::machine::schemas::enforcement::check_current;
use crate::model::Event;
use crate::store::View;

/// A lone record may pass the limit on batches by this much, as a door adds to what it has received.
const RECORD_SLACK_BYTES: usize = 2 << 20;

/// An event with its mark.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub(crate) mark: Mark,
    pub(crate) event: PackedEvent,
    /// Why the event does not fit the log's schema.
    pub(crate) flaw: Option<String>,
}

impl Record {
    /// A record as its writer gave it.
    pub fn new(mark: Mark, event: Event) -> Self {
        Self { mark, event: PackedEvent::of(&event), flaw: None }
    }
}

/// Stores those of a batch of records that are new, as one step of a session. [`Chain`] makes it.
///
/// Its answer is the session's mark after the batch, with the batch's own counts.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreRecords {
    pub(crate) log: LogRef,
    pub(crate) step: SessionStep,
    pub(crate) records: Vec<Record>,
    /// The limit on an event at the node that took the batch.
    pub(crate) event_bytes: usize,
    pub(crate) validated: Validated,
    /// Format 1 skips every record at or below the mark.
    pub(crate) by_lives: bool,
}

impl StoreRecords {
    /// Notes the records that do not fit their log's schema, which apply then sets aside.
    pub(super) fn validate(&mut self, validators: &mut Validators, view: &View) -> Result<(), Failure> {
        if let Some(demand) = validators.demand(view, &self.log.name)? {
            self.validated = demand.validated;
            for record in &mut self.records {
                record.flaw =
                    demand.judge(record.event.get().payload).err().map(|why| format!("the record {why}"));
            }
        }
        Ok(())
    }

    /// The records' size, as limits count it.
    pub fn size_bytes(&self) -> usize {
        self.records.iter().map(|record| record.event.size_bytes).sum()
    }
}

/// Starts an agent's session, or takes it over.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenAgent {
    /// Where its records go.
    pub log: LogRef,
    /// Its name. `None` asks for a new one.
    pub session: Option<String>,
}

impl Change for OpenAgent {
    type Answer = Chain;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        self.log.check().and(self.session.as_ref().map_or(Ok(()), |name| check_name("session", name)))
    }

    fn apply(self, apply: &mut Apply) -> Result<Chain, Failure> {
        open(apply, &self.log, self.session, Kind::Agent)
    }
}

/// Takes over the session of the edge that has registered a topic.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenTopic {
    /// `/EDGE/NAME`.
    pub topic: String,
}

impl Change for OpenTopic {
    type Answer = Chain;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        edges::owner(&self.topic).map(drop).ok_or_else(|| edges::unregistered(&self.topic))
    }

    fn apply(self, apply: &mut Apply) -> Result<Chain, Failure> {
        let session = edges::session_name(edges::registered_owner(apply.view(), &self.topic)?);
        open(apply, &LogRef::existing(self.topic), Some(session), Kind::Edge)
    }
}

impl Change for StoreRecords {
    type Answer = Progress;

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        check_append_bytes(self.size_bytes().saturating_sub(RECORD_SLACK_BYTES), limits)
    }

    fn apply(self, apply: &mut Apply) -> Result<Progress, Failure> {
        store(apply, self)
    }
}

fn open(apply: &mut Apply, named: &LogRef, name: Option<String>, kind: Kind) -> Result<Chain, Failure> {
    // A log that this creates is writable and has no session, so nothing is refused after it.
    let log = apply.log_or_create(named)?;
    log.check_writable(&named.name)?;
    let name = name.unwrap_or_else(|| format!("{}-{}", apply.cluster(), apply.fresh_id()));
    let session = session::open(apply, log.id, &name, kind, kind == Kind::Agent)?;
    Ok(Chain::new(named.name.clone(), apply.uid(log.id), name, &session))
}

fn store(apply: &mut Apply, batch: StoreRecords) -> Result<Progress, Failure> {
    let StoreRecords { log: named, step, records, event_bytes, validated, by_lives } = batch;
    let log = apply.existing_log(&named)?;
    let mut session = session::held(apply.view(), log.id, &step)?;
    session::check_turn(&session, &step)?;
    if session.kind == Kind::Edge {
        edges::registered_owner(apply.view(), &named.name)?;
    }
    log.check_writable(&named.name)?;
    check_current(apply, log, validated)?;

    let source = Source { log: log.id, log_name: &named.name, name: &step.name, session: &session };
    let mut lives = Lives::load(apply.view(), source, by_lives)?;
    let Sorted { events, set_aside, progress } =
        sort(records, session.progress.mark, lives.as_mut(), event_bytes);
    if !set_aside.is_empty() {
        tracing::debug!(rare = "record_rejected");
        rejected::store(apply, &named.name, &set_aside)?;
    }
    if let Some(lives) = lives {
        lives.save(apply, source);
    }
    session.events += events.count;
    if events.count > 0 {
        session.head = Some(events::store_packed(apply, log.id, events)?.head);
    }
    session.progress = Progress {
        mark: progress.mark,
        skipped: session.progress.skipped + progress.skipped,
        rejected: session.progress.rejected + progress.rejected,
        restarts: session.progress.restarts + progress.restarts,
    };

    (session.last_seq_no, session.last_used) = (step.seq_no, apply.now());
    apply.store().put(log.id, &step.name, &session);
    Ok(progress)
}

/// Where the records of a batch go.
struct Sorted {
    events: PackedEvents,
    set_aside: Vec<Event>,
    progress: Progress,
}

fn sort(
    records: Vec<Record>,
    mark: Option<Mark>,
    mut lives: Option<&mut Lives>,
    event_bytes: usize,
) -> Sorted {
    let is_new = |new: Mark, mark: Option<Mark>| mark.is_none_or(|mark| new.rank() > mark.rank());
    let bytes = records.iter().map(|record| record.event.size_bytes).sum();
    let (mut events, mut set_aside) = (Packer::with_capacity(0, bytes), Vec::new());
    let mut progress = Progress { mark, ..Progress::default() };
    if let Some(lives) = &mut lives {
        lives.present.mark = mark;
    }
    for Record { mark, event, flaw } in records {
        let id;
        let mut event = event.get();
        let earlier_lives = match &mut lives {
            Some(lives) => {
                let earlier = lives.present.earlier;
                let taken = lives.take(mark, &event);
                progress.restarts += lives.present.earlier - earlier;
                taken
            }
            None => is_new(mark, progress.mark).then_some(0),
        };
        let Some(earlier_lives) = earlier_lives else {
            progress.skipped += 1;
            continue;
        };
        // After the first life, an id gains its life's number.
        if earlier_lives > 0 {
            id = format!("{}@{}", event.id, earlier_lives + 1);
            event.id = &id;
        }
        progress.mark = lives.as_ref().map_or(Some(mark), |lives| lives.present.mark);
        match rejected::too_large(&event, event_bytes).or(flaw) {
            None => events.push(&event),
            Some(reason) => {
                progress.rejected += 1;
                rejected::wrap(event.to_event(), &reason, event_bytes, &mut set_aside);
            }
        }
    }
    if progress.skipped > 0 {
        tracing::debug!(rare = "record_repeated");
    }
    Sorted { events: events.finish(), set_aside, progress }
}
