//! What a node does in the background for its files: scrub, repair and purge them, fetch a checkpoint, and release the WAL.

use super::backlog::Prepared;
use super::fetch::Fetch;
use super::job::{Finished, Work};
use super::lifecycle::{Restart, Trouble};
use super::purge::Parts;
use super::scrub::ScrubJob;
use super::{Done, Node, Phase, Stop};
use crate::fault::Fault;
use crate::machine::dispatch::command::TakeCheckpoint;
use crate::model::RaftIndex;

impl Node {
    /// The entry before the first that the WAL keeps.
    pub(super) fn consensus_base(&self) -> RaftIndex {
        match &self.phase {
            Phase::Serving(replica) => replica.consensus.wal().base().index,
            Phase::Repairing(witness) => witness.consensus.wal().base().index,
            _ => RaftIndex(0),
        }
    }

    pub(super) fn keep_up(&mut self) -> Result<(), Trouble> {
        let (now, base, timing) = (self.outbox.now.uptime, self.consensus_base(), self.config.timing);
        self.offers.tick(now);
        match &mut self.phase {
            Phase::Serving(replica) => {
                let hold = self.repair.holds_checkpoints() || self.purge.holds_checkpoints();
                let is_steady = replica.machine.state.store.hold_checkpoints(hold);
                let is_copying = self.fetch.is_some() || !self.repair.damaged.is_empty();
                let parts =
                    Parts { replica, writer: &mut self.writer, files: &self.files, is_copying, is_steady };
                self.purge.tick(parts, &timing, &mut self.outbox);
                if self.purge.is_sweeping() {
                    return Ok(());
                }
                let store = &mut replica.machine.state.store;
                self.repair.tick(&store.checkpoint(), is_steady, &self.files, &timing, &mut self.outbox);
                if self.next_scrub.take_if(|due| *due <= now).is_some() {
                    self.outbox.start(Work::Scrub(ScrubJob {
                        files: self.files.clone(),
                        checkpoint: store.checkpoint(),
                        wal: replica.consensus.wal().check(),
                        identity: self.identity.clone(),
                        step_bytes: self.config.limits.segment_bytes as u64,
                    }));
                    if self.repair.damaged.is_empty() {
                        store.retry_jobs();
                    }
                }
                let fetched = self.fetch.as_ref().filter(|fetch| fetch.is_repair && fetch.has_begun());
                let of_peers =
                    self.pulses.held_by_all(now).filter(|_| self.purge.waits_for_peers(&timing, now));
                let pins = [self.offers.oldest_pinned(), fetched.map(|fetch| fetch.at_least), of_peers];
                replica.release_wal(pins.into_iter().flatten(), self.room.is_short());
                // A later leader may have had the entries after all, or a peer the one file.
                let is_needless = |fetch: &Fetch| {
                    if fetch.is_repair {
                        self.repair.damaged.is_empty()
                    } else {
                        replica.applied() >= fetch.at_least
                    }
                };
                self.fetch.take_if(|fetch| !fetch.is_working() && is_needless(fetch));
            }
            Phase::Repairing(witness) => {
                if let Some(checkpoint) = &witness.checkpoint {
                    self.repair.tick(checkpoint, true, &self.files, &timing, &mut self.outbox);
                }
                if self.repair.damaged.is_empty() && !self.repair.needs_checkpoint {
                    self.restart = Some(Restart::Reopen);
                    return Ok(());
                }
            }
            _ => return Ok(()),
        }
        if self.repair.needs_checkpoint {
            self.fetch.get_or_insert_with(|| Fetch::new(base, None));
        }
        if let Some(fetch) = &mut self.fetch {
            if !fetch.has_begun() {
                fetch.at_least = fetch.at_least.max(base);
            }
            fetch.tick(&timing, &mut self.rng, &mut self.outbox);
        }
        let Phase::Serving(replica) = &self.phase else { return Ok(()) };
        replica.machine.state.store.take_fault().map_or(Ok(()), Err).map_err(Trouble::Read)
    }

    /// Takes back a job.
    pub(super) fn finish(&mut self, done: Done) -> Result<(), Trouble> {
        let (timing, now) = (&self.config.timing, self.outbox.now.uptime);
        match (self.outbox.take_back(done), &mut self.phase) {
            (Finished::Wal(done), Phase::Serving(replica)) => {
                replica.consensus.finish(done).map_err(Trouble::Wal)
            }
            (Finished::Wal(done), Phase::Repairing(witness)) => {
                witness.consensus.finish(done).map_err(Trouble::Wal)
            }
            (Finished::Store(done), Phase::Serving(replica)) => {
                replica.has_new_files = true;
                let trouble = if done.is_optional() { Trouble::Read } else { Trouble::Store };
                replica.machine.state.store.finish(done).map_err(trouble)
            }
            (Finished::Wal(_) | Finished::Store(_), _) => Ok(()),
            (Finished::Admitted(done), _) => {
                self.admission.finish(done, &mut self.writer, &mut self.outbox);
                Ok(())
            }
            (Finished::Object(done), _) => {
                self.objects.as_mut().expect("it made the job").finish(done, &mut self.writer, timing, now);
                Ok(())
            }
            (Finished::Chunk(done), _) => self.offers.finish(done, &mut self.outbox).map_err(Trouble::Read),
            (Finished::Verified(result), _) => result.map_err(Trouble::Read),
            (Finished::Swept(result), _) => self.purge.finish(result).map_err(Trouble::Read),
            (Finished::Room(is_held), _) => {
                self.room.finish(is_held == Ok(true));
                is_held.map(drop).map_err(Trouble::Read)
            }
            (Finished::Repaired(done), phase) => {
                self.repair.finish(done, timing, &mut self.outbox).map_err(Stop::Fault)?;
                if let (Phase::Serving(replica), true) = (phase, self.repair.damaged.is_empty()) {
                    replica.machine.state.store.retry_jobs();
                }
                Ok(())
            }
            (Finished::Scrubbed(result), phase) => {
                self.next_scrub = Some(now.after_ms(timing.scrub_pause_ms));
                if let (Some(fault @ Fault::Damaged { file, .. }), Phase::Serving(replica)) =
                    (&result.map_err(Trouble::Read)?, phase)
                    && replica.consensus.wal_mut().condemn(file)
                {
                    tracing::debug!(rare = "wal_condemned");
                    tracing::warn!("{fault}; taking a checkpoint, so as to do without it");
                    // Through the log, so that every node still takes its checkpoints at the same entries.
                    self.writer.push(None, 0, Prepared::Whole(Box::new(TakeCheckpoint.into()), 0));
                }
                Ok(())
            }
            (Finished::Staged(step), _) => {
                let Some(fetch) = &mut self.fetch else { return Ok(()) };
                if let Some(staging) = fetch.finish(step, &mut self.outbox).map_err(Stop::Fault)? {
                    self.fetch = None;
                    self.restart.get_or_insert(Restart::Install(staging));
                }
                Ok(())
            }
        }
    }
}
