//! Replaces damaged files with peers' copies, one file at a time, while the node goes on.
//!
//! It asks each peer in turn. Nodes write equal segments, and mostly equal runs, but need not. If the peers that
//! answer have no copy that helps, the node needs a whole checkpoint, and [`super::fetch`] takes over.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Timing;
use super::job::Work;
use super::message::{Body, FetchRequest};
use super::outbox::Outbox;
use crate::disk::Files;
use crate::fault::Fault;
use crate::model::Uptime;
use crate::store::{Checkpoint, Mending, Original};

/// Unanswered requests before a peer is given up.
const TRIES: u32 = 4;

/// The pause after a round in which no peer could help, in retries.
const PAUSE_RETRIES: u64 = 8;

#[derive(Default)]
pub(super) struct Repair {
    /// The first is being worked on.
    pub damaged: VecDeque<String>,
    /// Whether some file cannot be had by itself.
    pub needs_checkpoint: bool,
    state: State,
    /// The peers that this round has left. The last is being asked.
    sources: Vec<Arc<str>>,
    /// Whether a peer has answered in this round, and could not help.
    was_refused: bool,
    tries: u32,
    next_try: Uptime,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    Working,
    Asking(Box<Mending>),
    Built(Box<Mending>),
    Committing,
}

pub(super) enum RepairJob {
    Begin(Files, String, Original),
    Accept(Box<Mending>, Vec<u8>),
    Commit(Box<Mending>, Option<Original>),
}

pub(super) enum RepairDone {
    Going(Box<Mending>),
    Useless,
    Whole,
}

impl RepairJob {
    pub fn run(self) -> Result<RepairDone, Fault> {
        Ok(match self {
            Self::Begin(files, file, original) => Mending::begin(files, file, original)?
                .map_or(RepairDone::Whole, |mending| RepairDone::Going(mending.into())),
            Self::Accept(mut mending, bytes) => {
                if mending.accept(&bytes)? {
                    RepairDone::Going(mending)
                } else {
                    RepairDone::Useless
                }
            }
            Self::Commit(mending, present) => mending.commit(present).map(|()| RepairDone::Whole)?,
        })
    }
}

impl Repair {
    /// Takes on `file`, and says whether that is news.
    pub fn add(&mut self, file: &str) -> bool {
        let is_news = !self.damaged.iter().any(|known| known == file);
        self.damaged.extend(is_news.then(|| file.to_owned()));
        is_news
    }

    /// Whether a copy is about to take its file's place, so that no checkpoint may start.
    pub fn holds_checkpoints(&self) -> bool {
        matches!(self.state, State::Built(_) | State::Committing)
    }

    /// `is_steady` says that no checkpoint is being written.
    pub fn tick(
        &mut self,
        checkpoint: &Checkpoint,
        is_steady: bool,
        files: &Files,
        timing: &Timing,
        outbox: &mut Outbox,
    ) {
        let (Some(file), now) = (self.damaged.front(), outbox.now.uptime) else { return };
        match std::mem::replace(&mut self.state, State::Working) {
            State::Built(mending) if is_steady => {
                outbox.start(Work::Repair(RepairJob::Commit(mending, checkpoint.original(file))));
                self.state = State::Committing;
            }
            State::Idle if now >= self.next_try => match checkpoint.original(file) {
                Some(original) if !outbox.version.is_first() => {
                    if self.sources.is_empty() {
                        (self.sources, self.was_refused) = (outbox.contacts(), false);
                    }
                    outbox.start(Work::Repair(RepairJob::Begin(files.clone(), file.clone(), original)));
                }
                Some(_) => (self.state, self.needs_checkpoint) = (State::Idle, true),
                None => self.end_file(),
            },
            State::Asking(_) if now >= self.next_try && self.tries >= TRIES => self.next_source(timing, now),
            State::Asking(mending) if now >= self.next_try => self.ask(mending, timing, outbox),
            state => self.state = state,
        }
    }

    fn ask(&mut self, mending: Box<Mending>, timing: &Timing, outbox: &mut Outbox) {
        let Some((original, offset)) = mending.need() else { return self.state = State::Built(mending) };
        if let Some(source) = self.sources.last() {
            outbox.send_to_address(source.clone(), Body::Fetch(FetchRequest::Copy { original, offset }));
        }
        (self.state, self.tries) = (State::Asking(mending), self.tries + 1);
        self.next_try = outbox.now.uptime.after_ms(timing.retry_ms());
    }

    pub fn receive(
        &mut self,
        from: &Arc<str>,
        original: Original,
        offset: u64,
        bytes: Vec<u8>,
        outbox: &mut Outbox,
    ) {
        // Any peer's bytes will do, but a late "I have none" must not count against the next peer.
        let is_heeded = !bytes.is_empty() || self.sources.last() == Some(from) || self.tries > 1;
        match std::mem::replace(&mut self.state, State::Working) {
            State::Asking(mending) if is_heeded && mending.need() == Some((original, offset)) => {
                outbox.start(Work::Repair(RepairJob::Accept(mending, bytes)));
            }
            state => self.state = state,
        }
    }

    pub fn finish(
        &mut self,
        done: Result<RepairDone, Fault>,
        timing: &Timing,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        self.tries = 0;
        match done {
            Ok(RepairDone::Going(mending)) => self.ask(mending, timing, outbox),
            Ok(RepairDone::Whole) => {
                tracing::debug!(rare = "file_mended");
                tracing::info!(file = self.damaged.front(), "the file is whole again");
                self.end_file();
            }
            Ok(RepairDone::Useless) | Err(Fault::Damaged { .. } | Fault::DiskFull { .. }) => {
                self.was_refused |= done.is_ok();
                self.next_source(timing, outbox.now.uptime);
            }
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    fn end_file(&mut self) {
        self.damaged.pop_front();
        *self = Self { damaged: std::mem::take(&mut self.damaged), ..Self::default() };
    }

    fn next_source(&mut self, timing: &Timing, now: Uptime) {
        self.sources.pop();
        (self.state, self.next_try) = (State::Idle, now);
        if self.sources.is_empty() {
            self.needs_checkpoint |= self.was_refused;
            self.next_try = now.after_ms(PAUSE_RETRIES * timing.retry_ms());
            self.damaged.rotate_left(1);
        }
    }
}
