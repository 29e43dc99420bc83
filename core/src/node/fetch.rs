//! The receiver's side of a checkpoint transfer, for a node that is far behind or damaged.
//!
//! It asks one source for one chunk at a time, and asks again when an answer is lost. If the source goes
//! quiet it starts over with the next. That costs little: the store reuses every file that it already has.

use std::sync::Arc;

use super::Timing;
use super::job::Work;
use super::message::{Body, FetchAnswer, FetchRequest};
use super::outbox::Outbox;
use crate::disk::Files;
use crate::fault::Fault;
use crate::model::{RaftIndex, Uptime};
use crate::store::{Accepted, Need, Staging};

/// Unanswered requests before a source is given up: a few before it has offered, more once it has.
const TRIES_FOR_AN_OFFER: u32 = 3;
const TRIES_FOR_A_CHUNK: u32 = 12;

pub(super) struct Fetch {
    /// An older checkpoint would not reach the WAL that follows it.
    pub at_least: RaftIndex,
    /// Whether it is for damage, and so is needed however far the node has come.
    pub is_repair: bool,
    source: Option<Arc<str>>,
    state: State,
    /// Requests sent since the last answer, and when to send the next.
    tries: u32,
    next_try: Uptime,
}

enum State {
    Idle,
    Asking {
        attempt: u64,
    },
    Manifest {
        offer: u64,
        size: u64,
        bytes: Vec<u8>,
    },
    /// A job has the staging area.
    Working {
        offer: u64,
    },
    Waiting {
        offer: u64,
        staging: Box<Staging>,
        need: Need,
    },
}

pub(super) enum StageJob {
    Begin(Files, Vec<u8>),
    Accept(Box<Staging>, Need, Vec<u8>),
}

pub(super) enum StageDone {
    Needs(Box<Staging>, Need),
    Complete(Box<Staging>),
    SourceDamaged { part: u32 },
    Failed(Fault),
}

impl StageJob {
    pub fn run(self) -> StageDone {
        self.try_run().unwrap_or_else(StageDone::Failed)
    }

    fn try_run(self) -> Result<StageDone, Fault> {
        let mut staging = match self {
            Self::Begin(files, manifest) => Box::new(Staging::begin(files, &manifest)?),
            Self::Accept(mut staging, need, bytes) => match staging.accept(need, &bytes)? {
                Accepted::Good => staging,
                Accepted::SourceDamaged => return Ok(StageDone::SourceDamaged { part: need.part }),
            },
        };
        Ok(match staging.need()? {
            Some(need) => StageDone::Needs(staging, need),
            None => StageDone::Complete(staging),
        })
    }
}

impl Fetch {
    /// Catches up from `source`, or with none repairs from any contact.
    pub fn new(at_least: RaftIndex, source: Option<Arc<str>>) -> Self {
        Self {
            at_least,
            is_repair: source.is_none(),
            source,
            state: State::Idle,
            tries: 0,
            next_try: Uptime(0),
        }
    }

    pub fn is_working(&self) -> bool {
        matches!(self.state, State::Working { .. })
    }

    /// Whether a source has offered a checkpoint. The WAL must then keep the entries after it.
    pub fn has_begun(&self) -> bool {
        !matches!(self.state, State::Idle | State::Asking { .. })
    }

    pub fn tick(&mut self, timing: &Timing, rng: &mut fastrand::Rng, outbox: &mut Outbox) {
        if outbox.now.uptime < self.next_try {
            return;
        }
        self.next_try = outbox.now.uptime.after_ms(timing.retry_ms());
        match self.state {
            State::Asking { .. } if self.tries >= TRIES_FOR_AN_OFFER => self.give_up_source(outbox),
            State::Manifest { .. } | State::Waiting { .. } if self.tries >= TRIES_FOR_A_CHUNK => {
                self.give_up_source(outbox)
            }
            _ if self.source.is_none() => self.give_up_source(outbox),
            _ => {}
        }
        if matches!(self.state, State::Idle) {
            (self.state, self.tries) = (State::Asking { attempt: rng.u64(..) }, 0);
        }
        self.tries += 1;
        self.ask(outbox);
    }

    fn give_up_source(&mut self, outbox: &Outbox) {
        let contacts = outbox.contacts();
        let next = contacts.iter().find(|address| Some(*address) > self.source.as_ref());
        (self.source, self.state) = (next.or(contacts.first()).cloned(), State::Idle);
    }

    /// Sends the request that the present state waits on.
    fn ask(&self, outbox: &mut Outbox) {
        let request = match self.state {
            State::Idle => return,
            State::Asking { attempt } => FetchRequest::Want { attempt, at_least: self.at_least },
            State::Manifest { offer, ref bytes, .. } => {
                FetchRequest::Get { offer, part: 0, offset: bytes.len() as u64 }
            }
            State::Working { offer } => FetchRequest::Hold { offer },
            State::Waiting { offer, need, .. } => {
                FetchRequest::Get { offer, part: need.part, offset: need.offset }
            }
        };
        self.send(request, outbox);
    }

    fn send(&self, request: FetchRequest, outbox: &mut Outbox) {
        if let Some(source) = &self.source {
            outbox.send_to_address(source.clone(), Body::Fetch(request));
        }
    }

    fn enter(&mut self, state: State, outbox: &mut Outbox) {
        (self.state, self.tries) = (state, 0);
        if !self.is_working() {
            self.ask(outbox);
        }
    }

    pub fn receive(&mut self, answer: FetchAnswer, files: &Files, outbox: &mut Outbox) {
        let next = match (std::mem::replace(&mut self.state, State::Idle), answer) {
            (State::Asking { attempt }, FetchAnswer::Offer { attempt: answered, offer, manifest_bytes })
                if answered == attempt =>
            {
                State::Manifest { offer, size: manifest_bytes, bytes: Vec::new() }
            }
            (
                State::Manifest { offer, size, bytes: mut manifest },
                FetchAnswer::Chunk { offer: of, part, offset, bytes },
            ) if (of, part, offset) == (offer, 0, manifest.len() as u64) => {
                manifest.extend(bytes);
                if (manifest.len() as u64) < size {
                    State::Manifest { offer, size, bytes: manifest }
                } else {
                    outbox.start(Work::Stage(StageJob::Begin(files.clone(), manifest)));
                    State::Working { offer }
                }
            }
            (
                State::Waiting { offer, staging, need },
                FetchAnswer::Chunk { offer: of, part, offset, bytes },
            ) if (of, part, offset) == (offer, need.part, need.offset) => {
                outbox.start(Work::Stage(StageJob::Accept(staging, need, bytes)));
                State::Working { offer }
            }
            (
                State::Manifest { offer, .. } | State::Waiting { offer, .. },
                FetchAnswer::Gone { offer: gone },
            ) if gone == offer => State::Idle,
            (state, _) => {
                self.state = state;
                return;
            }
        };
        self.enter(next, outbox);
    }

    /// Takes back a job, and returns the staging area once it is complete.
    pub fn finish(&mut self, done: StageDone, outbox: &mut Outbox) -> Result<Option<Box<Staging>>, Fault> {
        let State::Working { offer } = self.state else { return Ok(None) };
        match done {
            StageDone::Needs(staging, need) => self.enter(State::Waiting { offer, staging, need }, outbox),
            StageDone::Complete(staging) => return Ok(Some(staging)),
            StageDone::SourceDamaged { part } => {
                tracing::warn!(source = ?self.source, "a file of the peer's checkpoint is damaged; trying another peer");
                self.send(FetchRequest::Suspect { offer, part }, outbox);
                self.give_up_source(outbox);
            }
            StageDone::Failed(fault @ (Fault::Damaged { .. } | Fault::DiskFull { .. })) => {
                tracing::warn!("cannot fetch a checkpoint yet: {fault}");
                self.give_up_source(outbox);
            }
            StageDone::Failed(fault) => return Err(fault),
        }
        Ok(None)
    }
}
