//! Which slow work is due, and what its outcome changes.
//!
//! At most one job writes the manifest, one deletes, one unpacks events, and one merges each tier of each tree. A file that has
//! left the present state is *retired*. The durable [`Checkpoint`](super::Checkpoint), a manifest being
//! written and every view pin their files, so a retired file with no other pin is safe to delete.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, mem};

use super::Store;
use super::context::Context;
use super::file::Pin;
use super::flush::{Flush, Flushed};
use super::manifest::{MANIFEST, Stored};
use super::merge::Merge;
use super::recent::Recent;
use super::run::{Run, Tree};
use crate::fault::Fault;

/// The most that a purge rewrites for each byte of events that has been shed.
const PURGE_BYTES_PER_DEAD_BYTE: u64 = 8;

/// A kind of job, of which one runs at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    Unpack,
    Delete,
    Flush,
    Merge(Tree, u8),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Taken {
    Running,
    /// By a job whose fault another try would not mend.
    Failed,
}

#[derive(Default)]
pub(super) struct Schedule {
    slots: BTreeMap<Slot, Taken>,
    pub retired: Vec<Pin>,
    /// Merges swapped in so far, and how many of them the manifest records.
    merges: u64,
    recorded_merges: u64,
    /// How many of the oldest runs of each tree a purge has taken.
    purging: [usize; 2],
    /// Whether the disk is nearly full. Merges then wait, unless they free space.
    is_short_of_room: bool,
    holds_checkpoints: bool,
}

enum Work {
    Unpack(Vec<Recent>),
    Delete(Vec<Pin>),
    Flush(Box<Flush>, u64),
    Merge(Merge),
}

enum Outcome {
    Unpacked,
    /// With the files still to delete.
    Deleted(Vec<Pin>, Result<(), Fault>),
    /// With the count of merges that it records, and the state that it began from. A job that fails may
    /// have put its manifest in place all the same, so those files stay pinned until the store has heard.
    Flushed(Result<Box<Flushed>, Fault>, u64, Stored),
    Merged(Merge, Result<Option<Arc<Run>>, Fault>),
}

/// Disk work that may run on any thread. Its outcome goes to [`Store::finish`].
pub struct StoreJob {
    context: Arc<Context>,
    slot: Slot,
    work: Work,
}

/// The outcome of a [`StoreJob`].
pub struct StoreDone {
    context: Arc<Context>,
    slot: Slot,
    outcome: Outcome,
}

impl StoreJob {
    /// Whether it merges runs that are themselves merged. That takes long, and nothing waits for it.
    pub fn is_long_merge(&self) -> bool {
        matches!(self.slot, Slot::Merge(_, 1..))
    }

    /// Does the work, blocking.
    pub fn run(self) -> StoreDone {
        let Self { context, slot, work } = self;
        let outcome = match work {
            Work::Unpack(layers) => {
                tracing::debug!(rare = "unpacked_later");
                layers.iter().for_each(Recent::unpack_all);
                Outcome::Unpacked
            }
            Work::Delete(mut files) => {
                let result = files.iter().try_for_each(|file| context.files.remove(file));
                files.retain(|_| result.is_err());
                Outcome::Deleted(files, result)
            }
            Work::Flush(flush, merges) => {
                let pinned = flush.base.clone();
                Outcome::Flushed(flush.run(&context).map(Box::new), merges, pinned)
            }
            Work::Merge(merge) => {
                let output = merge.run(&context);
                Outcome::Merged(merge, output)
            }
        };
        StoreDone { context, slot, outcome }
    }
}

impl StoreDone {
    /// Whether it is a merge, which the store can do without if it has failed.
    pub fn is_merge(&self) -> bool {
        matches!(self.slot, Slot::Merge(..))
    }
}

impl fmt::Debug for StoreJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreJob").field(&self.slot).finish()
    }
}

impl fmt::Debug for StoreDone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoreDone").field(&self.slot).finish()
    }
}

impl Store {
    /// The next job that is due. Several may be out at once.
    pub fn poll_job(&mut self) -> Option<StoreJob> {
        // Nobody knows which manifest the disk holds now, so no file may be touched.
        if self.schedule.slots.get(&Slot::Flush) == Some(&Taken::Failed) {
            return None;
        }
        let (slot, work) = self
            .due_unpack()
            .or_else(|| self.due_delete())
            .or_else(|| self.due_flush())
            .or_else(|| self.due_purge())
            .or_else(|| (!self.schedule.is_short_of_room).then(|| self.due_merge())?)?;
        self.schedule.slots.insert(slot, Taken::Running);
        Some(StoreJob { context: self.view.context.clone(), slot, work })
    }

    /// Takes in a job's outcome. After [`Fault::DiskFull`] the job is offered again; after any other, not.
    pub fn finish(&mut self, done: StoreDone) -> Result<(), Fault> {
        assert!(Arc::ptr_eq(&done.context, &self.view.context), "a job outlived the store that made it");
        let result = match done.outcome {
            Outcome::Unpacked => Ok(()),
            Outcome::Deleted(left, result) => {
                self.schedule.retired.extend(left);
                result
            }
            Outcome::Flushed(result, merges, _pinned) => {
                result.map(|flushed| self.adopt_checkpoint(*flushed, merges))
            }
            Outcome::Merged(merge, result) => {
                if merge.purges.is_some() {
                    self.schedule.purging[merge.tree as usize] = 0;
                }
                result.map(|output| self.adopt_merge(&merge, output))
            }
        };
        match result {
            Ok(()) | Err(Fault::DiskFull { .. }) => self.schedule.slots.remove(&done.slot),
            Err(_) => self.schedule.slots.insert(done.slot, Taken::Failed),
        };
        result
    }

    /// Holds merges back while the disk is nearly full.
    pub fn set_short_of_room(&mut self, is_short: bool) {
        self.schedule.is_short_of_room = is_short;
    }

    /// Offers again the merges that have met damage.
    pub fn retry_merges(&mut self) {
        self.schedule
            .slots
            .retain(|slot, taken| *taken == Taken::Running || !matches!(slot, Slot::Merge(..)));
    }

    /// Has the manifest written again, if `file` is that.
    pub fn rewrite(&mut self, file: &str) -> bool {
        self.schedule.merges += u64::from(file == MANIFEST);
        file == MANIFEST
    }

    /// Holds checkpoints back, so that no segment grows, or lets them go on. False while one is being written.
    pub fn hold_checkpoints(&mut self, hold: bool) -> bool {
        self.schedule.holds_checkpoints = hold;
        self.is_free(Slot::Flush)
    }

    /// Jobs handed out and not yet finished.
    pub fn jobs_running(&self) -> usize {
        self.schedule.slots.values().filter(|&&taken| taken == Taken::Running).count()
    }

    fn is_free(&self, slot: Slot) -> bool {
        !self.schedule.slots.contains_key(&slot)
    }

    fn due_unpack(&self) -> Option<(Slot, Work)> {
        let is_due =
            self.is_free(Slot::Unpack) && self.view.recent().any(|recent| recent.first_queued().is_some());
        is_due.then(|| (Slot::Unpack, Work::Unpack(self.view.recent().rev().cloned().collect())))
    }

    fn due_delete(&mut self) -> Option<(Slot, Work)> {
        if !self.is_free(Slot::Delete) {
            return None;
        }
        let files: Vec<_> = self.schedule.retired.extract_if(.., |pin| Arc::strong_count(pin) == 1).collect();
        (!files.is_empty()).then_some((Slot::Delete, Work::Delete(files)))
    }

    fn due_flush(&self) -> Option<(Slot, Work)> {
        let Schedule { merges, recorded_merges, .. } = self.schedule;
        let due = self.is_flushing() || merges != recorded_merges;
        (due && !self.schedule.holds_checkpoints && self.is_free(Slot::Flush)).then(|| {
            let flush =
                Flush { base: (*self.view.stored).clone(), frozen: self.view.frozen.first().cloned() };
            (Slot::Flush, Work::Flush(Box::new(flush), merges))
        })
    }

    /// A run is otherwise rewritten only when others join its tier, which on a quiet node is never. A purge
    /// waits until a third of the events are dead, and until they outweigh the work.
    fn due_purge(&mut self) -> Option<(Slot, Work)> {
        let stored = &self.view.stored;
        let tree = Tree::ALL.into_iter().find(|&tree| {
            let dead_bytes = stored.shed.bytes - stored.shed.purged[tree as usize];
            let run_bytes = || stored.runs(tree).iter().map(|run| run.record.contents.length).sum::<u64>();
            dead_bytes > 0
                && (1..=dead_bytes.saturating_mul(PURGE_BYTES_PER_DEAD_BYTE)).contains(&run_bytes())
                && dead_bytes >= stored.kept_bytes / 2
                && !self.schedule.slots.keys().any(|slot| matches!(slot, Slot::Merge(of, _) if *of == tree))
        })?;
        tracing::debug!(rare = "purge");
        let (inputs, purges) = (stored.runs(tree).to_vec(), Some(stored.shed.bytes));
        let (tier, logs, number) = (inputs[0].record.tier, stored.logs.clone(), self.next_run);
        self.schedule.purging[tree as usize] = inputs.len();
        self.next_run += 1;
        // It holds the top tier's slot, so that no newer run can rise above its output meanwhile.
        let merge = Merge { tree, tier, purges, inputs, is_oldest: true, logs, number };
        Some((Slot::Merge(tree, tier), Work::Merge(merge)))
    }

    /// Takes the oldest runs of a tier, so that tiers never rise from the oldest run to the newest.
    fn due_merge(&mut self) -> Option<(Slot, Work)> {
        let (stored, width) = (&self.view.stored, self.view.context.limits.merge_runs.max(2));
        let merge = Tree::ALL.into_iter().find_map(|tree| {
            stored.runs(tree).windows(width).enumerate().skip(self.schedule.purging[tree as usize]).find_map(
                |(at, inputs)| {
                    let tier = inputs[0].record.tier;
                    let due = inputs.iter().all(|run| run.record.tier == tier)
                        && self.is_free(Slot::Merge(tree, tier));
                    due.then(|| Merge {
                        tree,
                        tier,
                        purges: None,
                        inputs: inputs.to_vec(),
                        is_oldest: at == 0,
                        logs: stored.logs.clone(),
                        number: self.next_run,
                    })
                },
            )
        })?;
        self.next_run += 1;
        Some((Slot::Merge(merge.tree, merge.tier), Work::Merge(merge)))
    }

    fn adopt_checkpoint(&mut self, flushed: Flushed, merges: u64) {
        if let Some(new_runs) = flushed.new_runs {
            // Merges may have finished meanwhile, so the present runs stay, not those the job started from.
            let stored = Arc::make_mut(&mut self.view.stored);
            let present = mem::replace(stored, flushed.stored);
            (stored.runs, stored.shed.purged) = (present.runs, present.shed.purged);
            for (runs, new) in stored.runs.iter_mut().zip(new_runs) {
                runs.extend(new);
            }
            Arc::make_mut(&mut self.view.frozen).remove(0);
            self.view.hot = Arc::default();
        }
        self.checkpoint = flushed.checkpoint;
        self.schedule.recorded_merges = merges;
        self.schedule.retired.extend(flushed.dropped);
    }

    fn adopt_merge(&mut self, merge: &Merge, output: Option<Arc<Run>>) {
        let stored = Arc::make_mut(&mut self.view.stored);
        if let Some(shed_bytes) = merge.purges {
            stored.shed.purged[merge.tree as usize] = shed_bytes;
        }
        let runs = &mut stored.runs[merge.tree as usize];
        let at = runs.iter().position(|run| Arc::ptr_eq(run, &merge.inputs[0]));
        let at = at.expect("only the merge of a tier removes its runs");
        self.schedule
            .retired
            .extend(runs.splice(at..at + merge.inputs.len(), output).map(|run| run.file.clone()));
        self.schedule.merges += 1;
    }
}
