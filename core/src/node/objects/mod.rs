//! What a node does for the object store. None of it holds up a write.
//!
//! Every node reads a block now and then. It drops no event from its disk unless the last such probe has passed, so a node
//! that is pointed at the wrong store keeps what it has. The `leader` uploads and sweeps.

mod job;
mod leader;

pub(super) use job::{ObjectDone, ObjectJob};

use super::job::Work;
use super::outbox::Outbox;
use super::replica::Replica;
use super::writer::Writer;
use super::{Config, Node, Phase, Timing};
use crate::fault::Fault;
use crate::model::{RaftIndex, Uptime};
use crate::store::ObjectStore;
use job::Task;
use leader::Leader;

/// The longest pause after a failure, in retries.
const MOST_PATIENCE: u64 = 16;

/// How long a probe may take before the store counts as failing, in retries. The request itself waits much longer.
const PROBE_RETRIES: u64 = 10;

const IS_COPY: &str = "it has objects from a later state of this cluster, so this node runs on a copy of a data directory, \
    and stores and deletes nothing there; stop it, and run `quorlog recover` to give it objects of its own";

/// One kind of job: how it has been failing, and when it may be tried again.
#[derive(Default)]
struct Attempts {
    fault: Option<Fault>,
    patience: u64,
    next: Uptime,
}

impl Attempts {
    fn note<T>(&mut self, result: Result<T, Fault>, timing: &Timing, now: Uptime) -> Option<T> {
        match (&result, self.fault.is_some()) {
            (Err(fault), false) => tracing::warn!("{fault}; trying again until it works"),
            (Ok(_), true) => tracing::info!("the object store answers again"),
            _ => {}
        }
        self.fault = result.as_ref().err().cloned();
        self.patience = if result.is_ok() { 0 } else { (2 * self.patience).clamp(1, MOST_PATIENCE) };
        self.next = now.after_ms(self.patience * timing.retry_ms());
        result.ok()
    }
}

/// What a step works with.
struct Parts<'a> {
    replica: &'a mut Replica,
    writer: &'a mut Writer,
    config: &'a Config,
    rng: &'a mut fastrand::Rng,
    outbox: &'a mut Outbox,
    /// The oldest entry whose objects any member may still need.
    oldest_hold: RaftIndex,
    /// Whether the node's own commands can be written.
    can_write: bool,
}

impl Node {
    pub(super) fn tend_objects(&mut self) {
        let (Some(_), now) = (&self.objects, self.outbox.now.uptime) else { return };
        let of_peer = |id| self.pulses.last(id).map(|pulse| pulse.oldest_hold).unwrap_or_default();
        let oldest_hold = self.peer_ids().into_iter().map(of_peer).fold(self.oldest_hold(), RaftIndex::min);
        let can_write = self.writer.has_announced() && !self.room.is_full(now) && !self.draining;
        let Self {
            phase: Phase::Serving(replica), objects: Some(objects), writer, config, rng, outbox, ..
        } = self
        else {
            return;
        };
        objects.tick(Parts { replica, writer, config, rng, outbox, oldest_hold, can_write });
    }

    /// The oldest entry whose objects this node may still need.
    pub(super) fn oldest_hold(&self) -> RaftIndex {
        let Some(replica) = self.replica() else { return RaftIndex(0) };
        let held = self.objects.as_ref().and_then(|objects| objects.store.oldest_hold());
        held.unwrap_or(replica.machine.state.store.checkpointed().index)
    }

    /// What is wrong with the object store, as far as this node's jobs and reads have seen.
    pub(super) fn object_fault(&self) -> Option<Fault> {
        let sweeps = self.replica().and_then(|replica| replica.machine.state.sweeps);
        match &self.objects {
            Some(_) if sweeps.is_some_and(|sweeps| sweeps.is_copy) => {
                Some(Fault::ObjectStore(IS_COPY.to_owned()))
            }
            Some(objects) => objects
                .probes
                .fault
                .as_ref()
                .or(objects.leader.fault())
                .cloned()
                .or_else(|| objects.store.loss()),
            None => sweeps.map(|_| ObjectStore::missing()),
        }
    }
}

pub(super) struct Objects {
    store: ObjectStore,
    probes: Attempts,
    /// When the probe that is out began.
    probing: Option<Uptime>,
    is_proven: bool,
    leader: Leader,
}

impl Objects {
    pub fn new(store: ObjectStore) -> Self {
        Self {
            store,
            probes: Attempts::default(),
            probing: None,
            is_proven: false,
            leader: Leader::default(),
        }
    }

    fn tick(&mut self, mut parts: Parts) {
        let machine = &mut parts.replica.machine;
        let is_copy = machine.state.sweeps.is_some_and(|sweeps| sweeps.is_copy);
        machine.state.store.allow_outlines(self.is_proven && !is_copy);
        if is_copy || machine.unfinished().is_some() || machine.state.membership.version.is_first() {
            return;
        }
        let (timing, now, mut tasks) = (&parts.config.timing, parts.outbox.now.uptime, Vec::new());
        let is_overdue = |since| now.ms_since(since) >= PROBE_RETRIES * timing.retry_ms();
        if self.probing.is_some_and(is_overdue) && self.probes.fault.is_none() {
            let silence = Err(Fault::ObjectStore("it does not answer".into()));
            self.is_proven = self.probes.note(silence, timing, now) == Some(true);
        }
        if self.probing.is_none() && now >= self.probes.next {
            self.probing = Some(now);
            tasks.push(Task::Probe(machine.state.store.view().clone(), parts.rng.u64(..)));
        }
        tasks.extend(self.leader.tick(&mut parts));
        for task in tasks {
            parts.outbox.start(Work::Object(ObjectJob { objects: self.store.clone(), task }));
        }
    }

    pub fn finish(&mut self, done: ObjectDone, writer: &mut Writer, timing: &Timing, now: Uptime) {
        match done {
            ObjectDone::Probed(result) => {
                let found = self.probes.note(result, timing, now);
                (self.probing, self.is_proven) = (None, found == Some(true));
                if found.is_some() {
                    self.probes.next = now.after_ms(if self.is_proven {
                        timing.probe_pause_ms()
                    } else {
                        timing.retry_ms()
                    });
                }
            }
            ObjectDone::Uploaded(result) => self.leader.uploaded(result, writer, timing, now),
            ObjectDone::Swept(result) => self.leader.swept(result, writer, timing, now),
        }
    }
}
