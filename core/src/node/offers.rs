//! The source's side of a checkpoint transfer. Any node in service can be one; it need not lead.
//!
//! An offer pins a checkpoint's files, and the WAL after it, for as long as the peer keeps asking and a
//! little longer. So the peer can catch up from where the checkpoint leaves it.

use std::collections::BTreeMap;

use super::Config;
use super::job::Work;
use super::message::{Body, FetchAnswer, FetchRequest};
use super::outbox::{Outbox, Sender};
use crate::fault::Fault;
use crate::machine::dispatch::machine::Machine;
use crate::model::{NodeId, RaftIndex, Uptime};
use crate::store::Checkpoint;

struct Offer {
    id: u64,
    /// The peer's attempt that it answers.
    attempt: u64,
    checkpoint: Checkpoint,
    last_asked: Uptime,
    reading: bool,
}

pub(super) struct Offers {
    offers: BTreeMap<NodeId, Offer>,
    chunk_bytes: usize,
    idle_ms: u64,
    rng: fastrand::Rng,
}

pub(super) struct ChunkJob {
    peer: NodeId,
    offer: u64,
    checkpoint: Checkpoint,
    part: u32,
    offset: u64,
    chunk_bytes: usize,
}

pub(super) struct ChunkDone {
    peer: NodeId,
    chunk: Result<FetchAnswer, Fault>,
}

impl ChunkJob {
    pub fn run(self) -> ChunkDone {
        let Self { peer, offer, checkpoint, part, offset, chunk_bytes } = self;
        let bytes = checkpoint.read(part, offset, chunk_bytes);
        ChunkDone { peer, chunk: bytes.map(|bytes| FetchAnswer::Chunk { offer, part, offset, bytes }) }
    }
}

impl Offers {
    pub fn new(config: &Config, rng: fastrand::Rng) -> Self {
        Self {
            offers: BTreeMap::new(),
            chunk_bytes: config.limits.chunk_bytes,
            idle_ms: config.timing.transfer_idle_ms,
            rng,
        }
    }

    pub fn oldest_pinned(&self) -> Option<RaftIndex> {
        self.offers.values().map(|offer| offer.checkpoint.applied().index).min()
    }

    pub fn tick(&mut self, now: Uptime) {
        self.offers.retain(|_, offer| now.ms_since(offer.last_asked) < self.idle_ms);
    }

    pub fn receive(
        &mut self,
        sender: &Sender,
        request: FetchRequest,
        machine: &mut Machine,
        outbox: &mut Outbox,
    ) {
        let id = match request {
            FetchRequest::Want { attempt, at_least } => {
                return self.offer(sender, attempt, at_least, machine, outbox);
            }
            FetchRequest::Get { offer, .. }
            | FetchRequest::Hold { offer }
            | FetchRequest::Suspect { offer, .. } => offer,
        };
        let Some(offer) = self.offers.get_mut(&sender.id).filter(|offer| offer.id == id) else {
            return outbox.reply(sender, Body::Offered(FetchAnswer::Gone { offer: id }));
        };
        offer.last_asked = outbox.now.uptime;
        let checkpoint = offer.checkpoint.clone();
        match request {
            FetchRequest::Get { part, offset, .. } if part < checkpoint.parts() && !offer.reading => {
                offer.reading = true;
                let chunk_bytes = self.chunk_bytes;
                outbox.start(Work::Chunk(ChunkJob {
                    peer: sender.id,
                    offer: id,
                    checkpoint,
                    part,
                    offset,
                    chunk_bytes,
                }));
            }
            FetchRequest::Suspect { part, .. } if part < checkpoint.parts() => {
                outbox.start(Work::Verify(checkpoint, part))
            }
            _ => {}
        }
    }

    fn offer(
        &mut self,
        sender: &Sender,
        attempt: u64,
        at_least: RaftIndex,
        machine: &mut Machine,
        outbox: &mut Outbox,
    ) {
        if self.offers.get(&sender.id).is_none_or(|offer| offer.attempt != attempt) {
            let checkpoint = machine.state.store.checkpoint();
            if checkpoint.applied().index < at_least {
                if machine.state.store.view().applied().index >= at_least && machine.state.store.can_freeze()
                {
                    machine.want_checkpoint();
                }
                return;
            }
            // A repeat that comes after the pin has lapsed gets another id, so two checkpoints never mix.
            let (id, last_asked) = (self.rng.u64(..), outbox.now.uptime);
            self.offers.insert(sender.id, Offer { id, attempt, checkpoint, last_asked, reading: false });
        }
        let offer = &self.offers[&sender.id];
        let manifest_bytes = offer.checkpoint.manifest_bytes();
        outbox.reply(sender, Body::Offered(FetchAnswer::Offer { attempt, offer: offer.id, manifest_bytes }));
    }

    pub fn finish(&mut self, done: ChunkDone, outbox: &mut Outbox) -> Result<(), Fault> {
        if let Some(offer) = self.offers.get_mut(&done.peer) {
            offer.reading = false;
        }
        outbox.send(done.peer, Body::Offered(done.chunk?));
        Ok(())
    }
}
