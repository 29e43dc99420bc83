//! Which slow work is due, and what its outcome changes.
//!
//! At most one job writes the manifest, one deletes, one unpacks events, one frees memory, and one merges each tier of each tree. A file that has
//! left the present state is *retired*. The durable [`Checkpoint`](super::Checkpoint), a manifest being
//! written and every view pin their files, so a retired file with no other pin is safe to delete.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, mem};

use super::Store;
use super::context::Context;
use super::file::Pin;
use super::flush::{Flush, Flushed, Frozen};
use super::manifest::{MANIFEST, Stored};
use super::merge::{Merge, Purpose};
use super::purge::{Survey, Surveyed};
use super::recent::Recent;
use super::run::{Run, Tree};
use crate::fault::Fault;

/// The most that a merge for space rewrites for each byte of events that has been shed.
const BYTES_PER_DEAD_BYTE: u64 = 8;

/// One lookup in the index pays for merging this much of it. That takes a few times as long, but no reader waits for it.
const BYTES_PER_LOOKUP: u64 = 2 << 10;
/// A merge for reads waits until the newer runs are one part in this many of the oldest.
const NEWER_PARTS: u64 = 4;

/// A survey counts as a merge, so that no other begins beside it.
const SURVEY: Slot = Slot::Merge(Tree::Rows, u8::MAX);

/// A kind of job, of which one runs at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Slot {
    Unpack,
    Free,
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
    /// Layers that a checkpoint has taken the place of. Freeing one takes milliseconds.
    spent: Vec<Recent>,
    /// Merges swapped in so far, and how many of them the manifest records.
    merges: u64,
    recorded_merges: u64,
    /// How many of the oldest runs of each tree no tier may merge, as a merge across tiers has the last of them.
    reserved: [usize; 2],
    /// A survey whose merge has yet to start.
    surveyed: Option<Surveyed>,
    /// Whether the disk is nearly full. Merges then wait, unless they free space.
    is_short_of_room: bool,
    holds_checkpoints: bool,
    outlining: Outlining,
}

/// Whether checkpoints make [outlines](super::objects).
#[derive(Default)]
struct Outlining {
    is_allowed: bool,
    /// Whether there may be some to make, even with no change to write.
    is_due: bool,
    /// The last checkpoint found no room, so the next try does without them.
    is_put_off: bool,
}

enum Work {
    Unpack(Vec<Recent>),
    Free(Vec<Recent>),
    Delete(Vec<Pin>),
    Flush(Box<Flush>, u64),
    Survey(Survey),
    Merge(Merge),
}

enum Outcome {
    Finished,
    /// With the files still to delete.
    Deleted(Vec<Pin>, Result<(), Fault>),
    /// With the count of merges that it records, and the state that it began from. A job that fails may
    /// have put its manifest in place all the same, so those files stay pinned until the store has heard.
    Flushed(Result<Box<Flushed>, Fault>, u64, Stored),
    Surveyed(Result<Surveyed, Fault>),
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
                layers.iter().for_each(|layer| layer.unpack_all(&context.files));
                Outcome::Finished
            }
            Work::Free(layers) => {
                layers.into_iter().for_each(|layer| layer.free(&context.files));
                Outcome::Finished
            }
            Work::Delete(mut files) => {
                context.cache.forget(&files);
                let result = files.iter().try_for_each(|file| context.files.remove(file));
                files.retain(|_| result.is_err());
                Outcome::Deleted(files, result)
            }
            Work::Flush(flush, merges) => {
                let pinned = flush.base.clone();
                Outcome::Flushed(flush.run(&context).map(Box::new), merges, pinned)
            }
            Work::Survey(survey) => Outcome::Surveyed(survey.run(&context)),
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
            .or_else(|| self.due_free())
            .or_else(|| self.due_delete())
            .or_else(|| self.due_flush())
            .or_else(|| self.due_purge())
            .or_else(|| self.due_merge_for_space())
            .or_else(|| {
                (!self.schedule.is_short_of_room)
                    .then(|| self.due_merge().or_else(|| self.due_merge_for_reads()))?
            })?;
        self.schedule.slots.insert(slot, Taken::Running);
        Some(StoreJob { context: self.view.context.clone(), slot, work })
    }

    /// Takes in a job's outcome. After [`Fault::DiskFull`] the job is offered again; after any other, not.
    pub fn finish(&mut self, done: StoreDone) -> Result<(), Fault> {
        assert!(Arc::ptr_eq(&done.context, &self.view.context), "a job outlived the store that made it");
        let result = match done.outcome {
            Outcome::Finished => Ok(()),
            Outcome::Deleted(left, result) => {
                self.schedule.retired.extend(left);
                result
            }
            Outcome::Flushed(result, merges, _pinned) => {
                self.schedule.outlining.is_put_off = result.is_err();
                result.map(|flushed| self.adopt_checkpoint(*flushed, merges))
            }
            Outcome::Surveyed(result) => result.map(|surveyed| match surveyed.runs.is_empty() {
                true => self.end_purge(&surveyed),
                false => self.schedule.surveyed = Some(surveyed),
            }),
            Outcome::Merged(merge, result) => {
                if !matches!(merge.purpose, Purpose::Tier) {
                    self.schedule.reserved[merge.tree as usize] = 0;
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
        self.schedule.outlining.is_due |= is_short && !self.schedule.is_short_of_room;
        self.schedule.is_short_of_room = is_short;
    }

    /// Lets checkpoints drop the events that the object store has, or stops them.
    pub(crate) fn allow_outlines(&mut self, is_allowed: bool) {
        let outlining = &mut self.schedule.outlining;
        outlining.is_due |= is_allowed && !outlining.is_allowed;
        outlining.is_allowed = is_allowed;
    }

    /// The events that it keeps whole once the object store has them: none, on a disk that is nearly full.
    pub(crate) fn most_local_bytes(&self) -> u64 {
        if self.schedule.is_short_of_room { 0 } else { self.view.context.limits.local_bytes }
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

    pub(super) fn is_deleting(&self) -> bool {
        !self.is_free(Slot::Delete)
    }

    fn is_merging(&self, tree: Tree) -> bool {
        self.schedule.slots.keys().any(|slot| matches!(slot, Slot::Merge(of, _) if *of == tree))
    }

    /// Whether the runs of `tree` must stay as they are, so that a purge can survey them and take its pick.
    fn awaits_purge(&self, tree: Tree) -> bool {
        let Schedule { reserved, is_short_of_room, surveyed, .. } = &self.schedule;
        let is_due = !self.view.stored.purges.rows.is_empty() && !is_short_of_room;
        tree == Tree::Rows && reserved[tree as usize] == 0 && (is_due || surveyed.is_some())
    }

    fn due_unpack(&self) -> Option<(Slot, Work)> {
        let is_due = self.is_free(Slot::Unpack) && self.view.has_any_queued();
        is_due.then(|| (Slot::Unpack, Work::Unpack(self.view.recent().rev().cloned().collect())))
    }

    fn due_free(&mut self) -> Option<(Slot, Work)> {
        if !self.is_free(Slot::Free) {
            return None;
        }
        let layers: Vec<_> = self.schedule.spent.extract_if(.., |layer| layer.is_unused()).collect();
        (!layers.is_empty()).then_some((Slot::Free, Work::Free(layers)))
    }

    fn due_delete(&mut self) -> Option<(Slot, Work)> {
        if !self.is_free(Slot::Delete) {
            return None;
        }
        let files: Vec<_> = self.schedule.retired.extract_if(.., |pin| Arc::strong_count(pin) == 1).collect();
        (!files.is_empty()).then_some((Slot::Delete, Work::Delete(files)))
    }

    fn due_flush(&mut self) -> Option<(Slot, Work)> {
        let Schedule { merges, recorded_merges, holds_checkpoints, is_short_of_room, .. } = self.schedule;
        if holds_checkpoints || !self.is_free(Slot::Flush) {
            return None;
        }
        let Outlining { is_allowed, is_due, is_put_off } = self.schedule.outlining;
        let most_local_bytes = (is_allowed && !is_put_off).then(|| self.most_local_bytes());
        let is_purging = !is_short_of_room && !self.view.stored.purges.segments.is_empty();
        if !self.is_flushing() && (is_purging || is_due && most_local_bytes.is_some()) {
            let unchanged = Frozen::unchanged(&self.view.stored, [self.next_run, self.next_run + 1]);
            Arc::make_mut(&mut self.view.frozen).push(unchanged);
            self.next_run += 2;
        }
        self.schedule.outlining.is_due &= most_local_bytes.is_none();
        (self.is_flushing() || merges != recorded_merges).then(|| {
            let (base, frozen) = ((*self.view.stored).clone(), self.view.frozen.first().cloned());
            (
                Slot::Flush,
                Work::Flush(
                    Box::new(Flush { base, frozen, may_rewrite: !is_short_of_room, most_local_bytes }),
                    merges,
                ),
            )
        })
    }

    fn due_purge(&mut self) -> Option<(Slot, Work)> {
        if !self.awaits_purge(Tree::Rows) || self.is_merging(Tree::Rows) {
            return None;
        }
        if let Some(surveyed) = self.schedule.surveyed.take() {
            tracing::debug!(rare = "runs_purged");
            return Some(self.merge_across_tiers(
                Tree::Rows,
                surveyed.runs.clone(),
                Purpose::Purge(surveyed),
            ));
        }
        let stored = &self.view.stored;
        let (requests, runs) = (stored.purges.rows.clone(), stored.runs(Tree::Rows).to_vec());
        Some((SURVEY, Work::Survey(Survey { requests, runs, logs: stored.logs.clone() })))
    }

    /// A run is otherwise rewritten only when others join its tier, which on a quiet node is never. This
    /// waits until a third of the events are dead, and until they outweigh the work, or until half of the rows are
    /// blocks that have been outlined.
    fn due_merge_for_space(&mut self) -> Option<(Slot, Work)> {
        let stored = &self.view.stored;
        let tree = Tree::ALL.into_iter().find(|&tree| {
            let dead_bytes = stored.shed.bytes - stored.shed.merged[tree as usize];
            let run_bytes = || stored.runs(tree).iter().map(|run| run.record.contents.length).sum::<u64>();
            let is_trimmed = dead_bytes > 0
                && (1..=dead_bytes.saturating_mul(BYTES_PER_DEAD_BYTE)).contains(&run_bytes())
                && dead_bytes >= stored.kept_bytes / 2;
            let outlined_bytes =
                if tree == Tree::Rows { stored.shed.outlined - stored.shed.outlined_merged } else { 0 };
            let is_outlined = outlined_bytes > 0 && (1..=2 * outlined_bytes).contains(&run_bytes());
            (is_trimmed || is_outlined) && !self.is_merging(tree)
        })?;
        tracing::debug!(rare = "merge_for_space");
        Some(self.merge_across_tiers(tree, 0..stored.runs(tree).len(), Purpose::Whole(stored.shed)))
    }

    /// A tag that is spread over a log costs a read or a condition one lookup in each run. This waits until those have
    /// paid for the merge, so a node that nobody searches never makes one. It also waits for newer runs, so however much
    /// is searched, these merges together write at most about five times what checkpoints add to the index.
    fn due_merge_for_reads(&mut self) -> Option<(Slot, Work)> {
        let (stored, lookups) = (&self.view.stored, &self.view.context.extra_lookups);
        let runs = stored.runs(Tree::Index);
        let mut sizes = runs.iter().map(|run| run.record.contents.length);
        let (oldest_bytes, newer_bytes) = (sizes.next()?, sizes.sum::<u64>());
        if newer_bytes * NEWER_PARTS < oldest_bytes
            || lookups.load(Relaxed) < (oldest_bytes + newer_bytes).div_ceil(BYTES_PER_LOOKUP)
            || self.is_merging(Tree::Index)
        {
            return None;
        }
        tracing::debug!(rare = "merge_for_reads");
        lookups.store(0, Relaxed);
        Some(self.merge_across_tiers(Tree::Index, 0..runs.len(), Purpose::Whole(stored.shed)))
    }

    /// It holds the slot of its highest tier, so that no newer run can rise above its output meanwhile.
    fn merge_across_tiers(&mut self, tree: Tree, runs: Range<usize>, purpose: Purpose) -> (Slot, Work) {
        let (stored, is_oldest) = (&self.view.stored, runs.start == 0);
        self.schedule.reserved[tree as usize] = runs.end;
        let inputs = stored.runs(tree)[runs].to_vec();
        let (tier, logs, number) = (inputs[0].record.tier, stored.logs.clone(), self.next_run);
        self.next_run += 1;
        (Slot::Merge(tree, tier), Work::Merge(Merge { tree, tier, purpose, inputs, is_oldest, logs, number }))
    }

    /// Takes the oldest runs of a tier, so that tiers never rise from the oldest run to the newest.
    fn due_merge(&mut self) -> Option<(Slot, Work)> {
        let (stored, width) = (&self.view.stored, self.view.context.limits.merge_runs.max(2));
        let merge = Tree::ALL.into_iter().filter(|tree| !self.awaits_purge(*tree)).find_map(|tree| {
            stored.runs(tree).windows(width).enumerate().skip(self.schedule.reserved[tree as usize]).find_map(
                |(at, inputs)| {
                    let tier = inputs[0].record.tier;
                    let due = inputs.iter().all(|run| run.record.tier == tier)
                        && self.is_free(Slot::Merge(tree, tier));
                    due.then(|| Merge {
                        tree,
                        tier,
                        purpose: Purpose::Tier,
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
            (stored.runs, stored.shed.merged) = (present.runs, present.shed.merged);
            stored.shed.outlined_merged = present.shed.outlined_merged;
            let is_due = |request: &(_, _)| {
                request.0 >= present.purges.wanted || present.purges.rows.contains(request)
            };
            stored.purges.rows.retain(is_due);
            for (runs, new) in stored.runs.iter_mut().zip(new_runs) {
                runs.extend(new);
            }
            self.schedule.spent.push(Arc::make_mut(&mut self.view.frozen).remove(0).recent);
        }
        self.schedule.outlining.is_due |= flushed.can_outline;
        self.checkpoint = flushed.checkpoint;
        self.schedule.recorded_merges = merges;
        self.schedule.retired.extend(flushed.dropped);
    }

    fn end_purge(&mut self, surveyed: &Surveyed) {
        Arc::make_mut(&mut self.view.stored)
            .purges
            .rows
            .retain(|request| !surveyed.requests.contains(request));
        self.schedule.merges += 1;
    }

    fn adopt_merge(&mut self, merge: &Merge, output: Option<Arc<Run>>) {
        match &merge.purpose {
            Purpose::Tier => {}
            Purpose::Whole(before) => {
                let shed = &mut Arc::make_mut(&mut self.view.stored).shed;
                shed.merged[merge.tree as usize] = before.bytes;
                if merge.tree == Tree::Rows {
                    shed.outlined_merged = before.outlined;
                }
            }
            Purpose::Purge(surveyed) => self.end_purge(surveyed),
        }
        let stored = Arc::make_mut(&mut self.view.stored);
        let runs = &mut stored.runs[merge.tree as usize];
        let at = runs.iter().position(|run| Arc::ptr_eq(run, &merge.inputs[0]));
        let at = at.expect("only the merge of a tier removes its runs");
        self.schedule
            .retired
            .extend(runs.splice(at..at + merge.inputs.len(), output).map(|run| run.file.clone()));
        self.schedule.merges += 1;
    }
}
