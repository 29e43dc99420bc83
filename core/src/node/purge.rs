//! Takes what has been erased out of every file of the node, and knows how far that has got.
//!
//! The store [writes its own files again](crate::store). The rest is done here, in rounds:
//!
//! 1. The WAL goes on in a new file. The earlier ones go once a checkpoint holds their entries.
//! 2. The files that the store has replaced go once no reader has them.
//! 3. A job removes every other file that could hold a copy, and syncs the directory.
//!
//! Only then do the node's pulses say that it has purged. A transfer or a repair can bring the bytes back from a peer
//! that has not, so each of those, like each start, is followed by another round.

use super::Timing;
use super::backlog::Prepared;
use super::job::Work;
use super::outbox::Outbox;
use super::replica::Replica;
use super::writer::Writer;
use crate::codec::{self, Version};
use crate::disk::Files;
use crate::fault::{Fault, damage_as_none};
use crate::machine::dispatch::command::TakeCheckpoint;
use crate::model::{NodeId, RaftIndex, Uptime};
use crate::store::{Retired, Strays};
use crate::wal::Wal;

/// It saves a node from giving up its WAL at every start. It names the id, as a WAL lives and dies with that.
const FILE: &str = "purged";
const MAGIC: [u8; 4] = *b"QLPG";

/// A long erasure asks for a purge at every step. A round waits for a pause in those, but for this many retries at most.
const MOST_RETRIES: u64 = 20;

#[derive(Default)]
pub(super) struct Purge {
    /// The last request whose bytes, like those of all before it, are in no file of the node.
    pub done: RaftIndex,
    /// The same for the WAL alone.
    wal_done: RaftIndex,
    stage: Stage,
}

#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    Gathering {
        wanted: RaftIndex,
        since: Uptime,
        changed: Uptime,
    },
    /// With the files that the store had replaced, once it has done its part.
    Waiting(Round, Option<Retired>),
    /// For the checkpoint that is being written.
    Holding(Round),
    Sweeping(Round),
}

#[derive(Clone, Copy)]
struct Round {
    wanted: RaftIndex,
    began: Uptime,
    /// The last WAL file that must go, or 0.
    wal_file: u64,
}

pub(super) struct SweepJob {
    files: Files,
    strays: Strays,
    wal_file: u64,
    mark: (NodeId, RaftIndex),
}

impl SweepJob {
    pub fn run(self) -> Result<(), Fault> {
        let Self { files, strays, wal_file, mark } = self;
        strays.remove(&files)?;
        Wal::remove_old(&files, wal_file)?;
        files.sync_dir()?;
        if wal_file > 0 { files.replace(FILE, &codec::seal(MAGIC, Version::NEWEST, &mark)) } else { Ok(()) }
    }
}

/// What a step of the purge works with.
pub(super) struct Parts<'a> {
    pub replica: &'a mut Replica,
    pub writer: &'a mut Writer,
    pub files: &'a Files,
    /// Whether a transfer or a repair is under way.
    pub is_copying: bool,
    /// Whether no checkpoint is being written.
    pub is_steady: bool,
}

impl Purge {
    /// For a store that was last asked for a purge by the entry `wanted`.
    pub fn open(files: &Files, me: NodeId, wanted: RaftIndex) -> Result<Self, Fault> {
        let bytes = if wanted > RaftIndex(0) { damage_as_none(files.read_all(FILE))? } else { None };
        let mark = bytes.and_then(|bytes| codec::unseal::<(NodeId, RaftIndex)>(MAGIC, &bytes).ok());
        Ok(Self { wal_done: mark.filter(|(id, _)| *id == me).unwrap_or_default().1, ..Self::default() })
    }

    pub fn holds_checkpoints(&self) -> bool {
        matches!(self.stage, Stage::Holding(_) | Stage::Sweeping(_))
    }

    /// While it is, no transfer or repair may begin a file.
    pub fn is_sweeping(&self) -> bool {
        matches!(self.stage, Stage::Sweeping(_))
    }

    /// Whether the WAL should be kept for peers that are a little behind. They would otherwise have to fetch a checkpoint.
    pub fn waits_for_peers(&self, timing: &Timing, now: Uptime) -> bool {
        matches!(&self.stage, Stage::Waiting(round, _) if round.wal_file > 0 && now.ms_since(round.began) < timing.transfer_idle_ms)
    }

    pub fn tick(&mut self, parts: Parts, timing: &Timing, outbox: &mut Outbox) {
        let Parts { replica, writer, files, is_copying, is_steady } = parts;
        let (store, now) = (&replica.machine.state.store, outbox.now.uptime);
        let latest = replica.whole.view.purge_wanted();
        if is_copying {
            self.done = RaftIndex(0);
        }
        self.stage = match std::mem::take(&mut self.stage) {
            Stage::Idle if latest > self.done => {
                Stage::Gathering { wanted: latest, since: now, changed: now }
            }
            Stage::Gathering { wanted, since, changed } => {
                let changed = if wanted == latest { changed } else { now };
                if now.ms_since(changed) < timing.retry_ms()
                    && now.ms_since(since) < MOST_RETRIES * timing.retry_ms()
                {
                    Stage::Gathering { wanted: latest, since, changed }
                } else {
                    let wal = replica.consensus.wal_mut();
                    let wal_file = if latest > self.wal_done { wal.condemn_all() } else { 0 };
                    if store.checkpointed().index < latest.max(wal.last_in(wal_file)) {
                        // Through the log, so that every node still takes its checkpoints at the same entries.
                        writer.push(None, 0, Prepared::Whole(Box::new(TakeCheckpoint.into()), 0));
                    }
                    Stage::Waiting(Round { wanted: latest, began: now, wal_file }, None)
                }
            }
            Stage::Waiting(round, None) if store.checkpoint().purged() >= round.wanted => {
                Stage::Waiting(round, store.retired())
            }
            Stage::Waiting(round, Some(retired))
                if !is_copying
                    && retired.are_deleted()
                    && replica.consensus.wal().has_left(round.wal_file) =>
            {
                Stage::Holding(round)
            }
            Stage::Holding(round) if is_copying => Stage::Waiting(round, None),
            Stage::Holding(round) if is_steady => {
                let (files, strays, mark) = (files.clone(), store.strays(), (outbox.me, round.wanted));
                outbox.start(Work::Sweep(SweepJob { files, strays, wal_file: round.wal_file, mark }));
                Stage::Sweeping(round)
            }
            stage => stage,
        };
    }

    pub fn finish(&mut self, result: Result<(), Fault>) -> Result<(), Fault> {
        let Stage::Sweeping(round) = std::mem::take(&mut self.stage) else { return result };
        if result.is_ok() {
            tracing::debug!(rare = "purged");
            if round.wal_file > 0 {
                tracing::info!(index = %round.wanted, "purged: what was erased up to this entry is in no file of this node");
            }
            (self.done, self.wal_done) = (round.wanted, self.wal_done.max(round.wanted));
        }
        result
    }
}
