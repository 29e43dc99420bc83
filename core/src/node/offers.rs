//! The source's side of a checkpoint transfer. Any node can be one: it need not lead, nor be whole.
//!
//! An offer pins a checkpoint's files, and the WAL after it, for as long as the peer keeps asking and a
//! little longer. So the peer can catch up from where the checkpoint leaves it.

use std::collections::{BTreeMap, BTreeSet};

use super::Config;
use super::job::Work;
use super::message::{Body, FetchAnswer, FetchRequest};
use super::outbox::{Outbox, Sender};
use crate::fault::Fault;
use crate::model::{NodeId, RaftIndex, Uptime};
use crate::store::Checkpoint;

struct Offer {
    id: u64,
    /// The peer's attempt that it answers.
    attempt: u64,
    checkpoint: Checkpoint,
    last_asked: Uptime,
}

pub(super) struct Offers {
    offers: BTreeMap<NodeId, Offer>,
    /// The peers for which a chunk is being read.
    reading: BTreeSet<NodeId>,
    chunk_bytes: usize,
    idle_ms: u64,
    rng: fastrand::Rng,
}

pub(super) struct ChunkJob {
    peer: NodeId,
    checkpoint: Checkpoint,
    /// The answer, but for its bytes.
    answer: FetchAnswer,
    chunk_bytes: usize,
}

pub(super) struct ChunkDone {
    peer: NodeId,
    chunk: Result<FetchAnswer, Fault>,
}

impl ChunkJob {
    pub fn run(self) -> ChunkDone {
        let Self { peer, checkpoint, mut answer, chunk_bytes } = self;
        let read = match &mut answer {
            FetchAnswer::Chunk { part, offset, bytes, .. } => {
                checkpoint.read(*part, *offset, chunk_bytes).map(|read| *bytes = read)
            }
            FetchAnswer::Copy { original, offset, bytes } => {
                checkpoint.read_copy(*original, *offset, chunk_bytes).map(|read| *bytes = read)
            }
            FetchAnswer::Offer { .. } | FetchAnswer::Gone { .. } => Ok(()),
        };
        ChunkDone { peer, chunk: read.map(|()| answer) }
    }
}

impl Offers {
    pub fn new(config: &Config, rng: fastrand::Rng) -> Self {
        Self {
            offers: BTreeMap::new(),
            reading: BTreeSet::new(),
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

    /// Answers from `latest`. Returns an index if the peer needs a checkpoint that has reached it.
    pub fn receive(
        &mut self,
        sender: &Sender,
        request: FetchRequest,
        latest: Checkpoint,
        outbox: &mut Outbox,
    ) -> Option<RaftIndex> {
        let id = match request {
            FetchRequest::Want { attempt, at_least } => {
                return (!self.offer(sender, attempt, at_least, latest, outbox)).then_some(at_least);
            }
            // This node has not yet learnt that the version has risen, and its format has no answer. The peer asks again.
            FetchRequest::Copy { .. } if outbox.version.is_first() => return None,
            FetchRequest::Copy { original, offset } => {
                self.read(
                    sender.id,
                    latest,
                    FetchAnswer::Copy { original, offset, bytes: Vec::new() },
                    outbox,
                );
                return None;
            }
            FetchRequest::Get { offer, .. }
            | FetchRequest::Hold { offer }
            | FetchRequest::Suspect { offer, .. } => offer,
        };
        let Some(offer) = self.offers.get_mut(&sender.id).filter(|offer| offer.id == id) else {
            outbox.reply(sender, Body::Offered(FetchAnswer::Gone { offer: id }));
            return None;
        };
        offer.last_asked = outbox.now.uptime;
        let checkpoint = offer.checkpoint.clone();
        match request {
            FetchRequest::Get { part, offset, .. } if part < checkpoint.parts() => {
                self.read(
                    sender.id,
                    checkpoint,
                    FetchAnswer::Chunk { offer: id, part, offset, bytes: Vec::new() },
                    outbox,
                );
            }
            FetchRequest::Suspect { part, .. } if part < checkpoint.parts() => {
                outbox.start(Work::Verify(checkpoint, part))
            }
            _ => {}
        }
        None
    }

    fn read(&mut self, peer: NodeId, checkpoint: Checkpoint, answer: FetchAnswer, outbox: &mut Outbox) {
        if self.reading.insert(peer) {
            outbox.start(Work::Chunk(ChunkJob { peer, checkpoint, answer, chunk_bytes: self.chunk_bytes }));
        }
    }

    /// False if `checkpoint` is too old.
    fn offer(
        &mut self,
        sender: &Sender,
        attempt: u64,
        at_least: RaftIndex,
        checkpoint: Checkpoint,
        outbox: &mut Outbox,
    ) -> bool {
        if self.offers.get(&sender.id).is_none_or(|offer| offer.attempt != attempt) {
            if checkpoint.applied().index < at_least {
                return false;
            }
            // A repeat that comes after the pin has lapsed gets another id, so two checkpoints never mix.
            let (id, last_asked) = (self.rng.u64(..), outbox.now.uptime);
            self.offers.insert(sender.id, Offer { id, attempt, checkpoint, last_asked });
        }
        let offer = &self.offers[&sender.id];
        let manifest_bytes = offer.checkpoint.manifest_bytes();
        outbox.reply(sender, Body::Offered(FetchAnswer::Offer { attempt, offer: offer.id, manifest_bytes }));
        true
    }

    pub fn finish(&mut self, done: ChunkDone, outbox: &mut Outbox) -> Result<(), Fault> {
        self.reading.remove(&done.peer);
        outbox.send(done.peer, Body::Offered(done.chunk?));
        Ok(())
    }

    /// Lets go of every checkpoint, before the store is opened afresh.
    pub fn withdraw(&mut self) {
        self.offers.clear();
    }
}
