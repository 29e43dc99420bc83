//! The leader's work on the object store: uploads, and sweeps. It has one job or one command out at a time.
//!
//! A sweep follows each election, failed upload, trim and purge:
//!
//! 1. It raises the floor ([`crate::machine::objects`]), and surveys the objects below that.
//! 2. It makes those again that hold what has been purged, or are another cluster's, and surveys once more.
//! 3. It waits until no member holds a state from before that survey. Then no reader, backup or restart needs an object that
//!    the survey did not find, and no upload from below the floor is still going on.
//! 4. It lists the store, and deletes every other object from below the floor.
//!
//! An object that is lost cannot be made again. The sweep goes on without it, and claims no purge at its end.
//!
//! Each step rests on committed entries alone, so a leader that has been deposed does no harm by going on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::job::{Step, Task};
use super::{Attempts, Parts};
use crate::fault::Fault;
use crate::machine::dispatch::command::{Command, TakeCheckpoint};
use crate::machine::objects::{BeginSweep, EndSweep, RecordObject};
use crate::model::{LogId, Position, RaftIndex, Term, Uptime};
use crate::node::Timing;
use crate::node::backlog::Prepared;
use crate::node::writer::Writer;
use crate::store::{Inventory, Object, ObjectId};

/// How long a command is waited for, in retries. Another node's may have hidden its ticket.
const COMMAND_RETRIES: u64 = 10;
/// How long a checkpoint has to come by itself after the last upload, in retries.
const CHECKPOINT_RETRIES: u64 = 3;
const DELETES_PER_JOB: usize = 64;
/// A listing takes a request for this many objects, and each request adds a pause before the next sweep.
const OBJECTS_PER_REQUEST: usize = 1000;
/// With no known cause a sweep waits this many pauses. It finds what a request has stored after it was given up.
const IDLE_PAUSES: u64 = 360;

#[derive(Clone, Copy, Default)]
enum Awaited {
    #[default]
    Nothing,
    Job,
    Command {
        ticket: u64,
        since: Uptime,
    },
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Surveying,
    Renewing(Vec<(LogId, Position)>),
    Waiting {
        as_of: RaftIndex,
        kept: Arc<BTreeMap<u64, u64>>,
    },
    Deleting(Vec<String>),
}

#[derive(Default)]
pub(super) struct Leader {
    /// The term that the node leads, and that the rest is about.
    term: Option<Term>,
    awaited: Awaited,
    /// Uploads and sweeps take turns.
    has_just_swept: bool,

    uploads: Attempts,
    /// Whether a survey of this term has passed.
    may_upload: bool,
    /// The checkpoint and the limit with which the last look for something to upload was made, unless it found any.
    looked: Option<(RaftIndex, u64)>,
    /// When an upload last ended. Outlines wait for a checkpoint with its record.
    unsaved: Option<Uptime>,

    sweeps: Attempts,
    stage: Stage,
    floor: RaftIndex,
    /// See [`BeginSweep::newest`]. A leader that has merely been deposed finds such objects too, so apply decides.
    newest: RaftIndex,
    has_cause: bool,
    /// The store's count of bytes trimmed or destroyed, when the last sweep began.
    shed_bytes: u64,
    /// When the last sweep ended, and the requests of its listing.
    ended: Option<(Uptime, u64)>,
    /// The objects that this sweep could not make again.
    skipped: BTreeMap<(LogId, Position), Fault>,
    loss: Option<Fault>,
}

fn give(writer: &mut Writer, command: impl Into<Command>) {
    writer.push(None, 0, Prepared::Whole(Box::new(command.into().into()), 0));
}

impl Leader {
    pub fn fault(&self) -> Option<&Fault> {
        self.uploads.fault.as_ref().or(self.sweeps.fault.as_ref()).or(self.loss.as_ref())
    }

    pub(super) fn tick(&mut self, parts: &mut Parts) -> Option<Task> {
        let (consensus, now) = (&parts.replica.consensus, parts.outbox.now.uptime);
        let (term, sweeps) =
            (Some(consensus.term()).filter(|_| consensus.is_leader()), parts.replica.machine.state.sweeps);
        match self.awaited {
            Awaited::Job => return None,
            _ if self.term != term => *self = Self { term, ..Self::default() },
            Awaited::Command { ticket, .. } if sweeps.is_some_and(|sweeps| sweeps.ticket == ticket) => {}
            Awaited::Command { since, .. }
                if now.ms_since(since) < COMMAND_RETRIES * parts.config.timing.retry_ms() =>
            {
                return None;
            }
            Awaited::Command { .. } => self.has_cause = true,
            Awaited::Nothing => {}
        }
        self.awaited = Awaited::Nothing;
        if term.is_none() || !parts.can_write {
            return None;
        }
        for sweeps in [!self.has_just_swept, self.has_just_swept] {
            let task = if sweeps { self.sweep(parts) } else { self.upload(parts) };
            if task.is_some() {
                self.awaited = Awaited::Job;
            }
            if !matches!(self.awaited, Awaited::Nothing) {
                self.has_just_swept = sweeps;
                return task;
            }
        }
        let patience_ms = CHECKPOINT_RETRIES * parts.config.timing.retry_ms();
        if self.unsaved.take_if(|since| now.ms_since(*since) >= patience_ms).is_some() {
            give(parts.writer, TakeCheckpoint);
        }
        None
    }

    fn order(&mut self, command: impl Into<Command>, ticket: u64, writer: &mut Writer, now: Uptime) {
        give(writer, command);
        self.awaited = Awaited::Command { ticket, since: now };
    }

    fn record(&mut self, object: Object, writer: &mut Writer, now: Uptime) {
        let ticket = object.id.nonce;
        self.order(RecordObject { object }, ticket, writer, now);
    }

    fn next_id(parts: &mut Parts) -> ObjectId {
        let (cluster, as_of) = (parts.replica.machine.state.membership.cluster, parts.replica.applied());
        ObjectId { cluster, as_of, nonce: parts.rng.u64(..) }
    }

    fn upload(&mut self, parts: &mut Parts) -> Option<Task> {
        let store = &parts.replica.machine.state.store;
        let (view, look) = (store.view(), (store.checkpointed().index, store.most_local_bytes()));
        if !self.may_upload
            || parts.outbox.now.uptime < self.uploads.next
            || self.looked.replace(look) == Some(look)
        {
            return None;
        }
        Some(Task::Upload(view.without_recent_events(), Self::next_id(parts), look.1))
    }

    pub fn uploaded(
        &mut self,
        result: Result<Option<Object>, Fault>,
        writer: &mut Writer,
        timing: &Timing,
        now: Uptime,
    ) {
        self.awaited = Awaited::Nothing;
        match self.uploads.note(result, timing, now) {
            Some(Some(object)) => {
                tracing::debug!(rare = "object_uploaded");
                (self.looked, self.unsaved) = (None, Some(now));
                self.record(object, writer, now);
            }
            Some(None) => {}
            None => (self.looked, self.has_cause) = (None, true),
        }
    }

    fn is_sweep_due(&self, parts: &Parts) -> bool {
        let (state, timing) = (&parts.replica.machine.state, &parts.config.timing);
        let Some((ended, requests)) = self.ended else { return true };
        let pause_ms = if state.store.view().purge_wanted() > self.floor {
            timing.retry_ms()
        } else if self.has_cause
            || state.store.shed_bytes() != self.shed_bytes
            || state.sweeps.is_some_and(|sweeps| sweeps.floor > self.floor)
        {
            timing.probe_pause_ms()
        } else {
            IDLE_PAUSES * timing.probe_pause_ms()
        };
        parts.outbox.now.uptime.ms_since(ended) >= requests * pause_ms
    }

    fn sweep(&mut self, parts: &mut Parts) -> Option<Task> {
        let (state, now) = (&parts.replica.machine.state, parts.outbox.now.uptime);
        let (view, cluster) = (state.store.view(), state.membership.cluster);
        match &self.stage {
            _ if now < self.sweeps.next => None,
            Stage::Idle if !self.is_sweep_due(parts) => None,
            Stage::Surveying if let Some(sweeps) = state.sweeps => {
                self.floor = sweeps.floor;
                Some(Task::Survey {
                    view: view.clone(),
                    cluster,
                    floor: self.floor,
                    seed: parts.rng.u64(..),
                    is_first: !self.may_upload,
                })
            }
            Stage::Idle | Stage::Surveying => {
                (self.stage, self.has_cause, self.shed_bytes) =
                    (Stage::Surveying, false, state.store.shed_bytes());
                self.skipped.clear();
                let ticket = parts.rng.u64(..);
                self.order(BeginSweep { ticket, newest: self.newest }, ticket, parts.writer, now);
                None
            }
            Stage::Renewing(stale) => {
                Some(Task::UploadAgain(view.clone(), Self::next_id(parts), stale[stale.len() - 1]))
            }
            Stage::Waiting { as_of, kept } => (parts.oldest_hold >= *as_of).then(|| Task::List {
                cluster,
                floor: self.floor,
                kept: kept.clone(),
            }),
            Stage::Deleting(names) if names.is_empty() => {
                tracing::debug!(rare = "objects_swept");
                let ticket = parts.rng.u64(..);
                (self.stage, self.ended) = (Stage::Idle, self.ended.map(|(_, requests)| (now, requests)));
                if self.skipped.is_empty() {
                    self.order(EndSweep { ticket, floor: self.floor }, ticket, parts.writer, now);
                }
                None
            }
            Stage::Deleting(names) => {
                Some(Task::Delete(names[names.len().saturating_sub(DELETES_PER_JOB)..].to_vec()))
            }
        }
    }

    pub fn swept(&mut self, result: Result<Step, Fault>, writer: &mut Writer, timing: &Timing, now: Uptime) {
        self.awaited = Awaited::Nothing;
        let Some(step) = self.sweeps.note(result, timing, now) else {
            // An upload that has failed may have left an object above the floor.
            self.has_cause |= matches!(self.stage, Stage::Renewing(_));
            return;
        };
        match (step, &mut self.stage) {
            (Step::Overtaken(newest), stage) => (*stage, self.newest) = (Stage::Idle, newest),
            (Step::Surveyed(Inventory { as_of, mut stale, kept }), stage) => {
                self.may_upload = true;
                stale.retain(|key| !self.skipped.contains_key(key));
                if stale.is_empty() {
                    *stage = Stage::Waiting { as_of, kept: kept.into() };
                    // Every member lets go of its older states once it has a later checkpoint.
                    give(writer, TakeCheckpoint);
                } else {
                    *stage = Stage::Renewing(stale);
                }
            }
            (Step::UploadedAgain(made), Stage::Renewing(stale)) => {
                tracing::debug!(rare = "object_renewed");
                let key = stale.pop().expect("the job was for the last of them");
                if stale.is_empty() {
                    self.stage = Stage::Surveying;
                }
                match made {
                    Ok(object) => object.into_iter().for_each(|object| self.record(object, writer, now)),
                    Err(loss) => drop(self.skipped.insert(key, loss)),
                }
            }
            (Step::Listed { count, unneeded, loss }, stage) => {
                let loss = self.skipped.values().next().cloned().or(loss);
                loss.iter().filter(|_| loss != self.loss).for_each(|loss| tracing::error!("{loss}"));
                self.has_cause |= loss.is_some();
                (*stage, self.loss) = (Stage::Deleting(unneeded), loss);
                self.ended = Some((now, count.div_ceil(OBJECTS_PER_REQUEST).max(1) as u64));
            }
            (Step::Deleted(count), Stage::Deleting(names)) => {
                tracing::debug!(rare = "object_deleted");
                names.truncate(names.len() - count);
            }
            (Step::UploadedAgain(_) | Step::Deleted(_), _) => {
                unreachable!("a sweep waits for its job")
            }
        }
    }
}
