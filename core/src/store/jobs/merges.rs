//! Which runs to merge, and when.
//!
//! A merge is due for one of four reasons, in this order: a purge, space that trims have left dead, a tier that is full, or
//! searches that have to look in too many runs.

use std::ops::Range;
use std::sync::Arc;

use super::{Schedule, Slot, Work};
use crate::model::Uptime;
use crate::store::Store;
use crate::store::context::Context;
use crate::store::merge::{Merge, Purpose};
use crate::store::purge::{Survey, Surveyed};
use crate::store::run::{Run, Tree};

/// The most that a merge for space rewrites for each byte of events that has been shed.
const BYTES_PER_DEAD_BYTE: u64 = 8;

/// One lookup in the index pays for merging this much of it. That takes a few times as long, but no reader waits for it.
const BYTES_PER_LOOKUP: u64 = 2 << 10;
/// A merge for reads waits until the newer runs are one part in this many of the oldest.
const NEWER_PARTS: u64 = 4;

/// A store counts as busy for this long after a checkpoint.
const BUSY_MS: u64 = 30_000;
/// Above these tiers, catching up would take too long once searches begin.
const SKIPPING_TIERS: u8 = 4;

/// A survey counts as a merge, so that no other begins beside it.
const SURVEY: Slot = Slot::Merge(Tree::Rows, u8::MAX);

/// Two tiers of the index share a slot, as one merge may take runs of both.
fn slot_of(tree: Tree, tier: u8) -> Slot {
    Slot::Merge(tree, tier | u8::from(tree == Tree::Index))
}

impl Store {
    /// Tells the time, by which the store knows whether it is busy. One that is never told is not.
    pub fn set_time(&mut self, now: Uptime) {
        let earlier = self.schedule.busy_until.filter(|until| now < *until);
        self.schedule.busy_until = self.is_flushing().then(|| now.after_ms(BUSY_MS)).or(earlier);
    }

    pub(super) fn due_merge(&mut self) -> Option<(Slot, Work)> {
        self.due_purge().or_else(|| self.due_merge_for_space()).or_else(|| {
            (!self.schedule.is_short_of_room)
                .then(|| self.due_tier_merge().or_else(|| self.due_merge_for_reads()))?
        })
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
        let (stored, searches) = (&self.view.stored, &self.view.context.searches);
        let runs = stored.runs(Tree::Index);
        let mut sizes = runs.iter().map(|run| run.record.contents.length);
        let (oldest_bytes, newer_bytes) = (sizes.next()?, sizes.sum::<u64>());
        if newer_bytes * NEWER_PARTS < oldest_bytes
            || self.is_merging(Tree::Index)
            || !searches.extra_lookups.pay((oldest_bytes + newer_bytes).div_ceil(BYTES_PER_LOOKUP))
        {
            return None;
        }
        tracing::debug!(rare = "merge_for_reads");
        Some(self.merge_across_tiers(Tree::Index, 0..runs.len(), Purpose::Whole(stored.shed)))
    }

    /// It holds the slot of its highest tier, so that no newer run can rise above its output meanwhile.
    fn merge_across_tiers(&mut self, tree: Tree, runs: Range<usize>, purpose: Purpose) -> (Slot, Work) {
        let (stored, is_oldest) = (&self.view.stored, runs.start == 0);
        self.schedule.reserved[tree as usize] = runs.end;
        let inputs = stored.runs(tree)[runs].to_vec();
        let (tier, logs, number) = (inputs[0].record.tier, stored.logs.clone(), self.next_run);
        self.next_run += 1;
        (
            slot_of(tree, tier),
            Work::Merge(Merge { tree, tier, purpose, inputs, is_oldest, logs, number, is_searched: true }),
        )
    }

    /// Takes the oldest runs of a tier, so that its output lies beside the other runs of the next.
    fn due_tier_merge(&mut self) -> Option<(Slot, Work)> {
        let mut trees = Tree::ALL.into_iter().filter(|tree| !self.awaits_purge(*tree));
        let merge = trees.find_map(|tree| self.full_tier(tree))?;
        if merge.tree == Tree::Index {
            self.view.context.searches.forget();
        }
        if merge.inputs.last().is_some_and(|run| run.record.tier < merge.tier) {
            tracing::debug!(rare = "tier_skipped");
        }
        self.next_run += 1;
        Some((slot_of(merge.tree, merge.tier), Work::Merge(merge)))
    }

    /// Only searches gain by having few runs. So while checkpoints keep coming and nobody searches, the index's lower
    /// tiers fill in pairs: the runs of both wait until they make one of the tier above, which halves the rewriting.
    fn full_tier(&self, tree: Tree) -> Option<Merge> {
        let (Context { limits, searches, .. }, stored) = (&*self.view.context, &self.view.stored);
        let may_skip = tree == Tree::Index && self.schedule.busy_until.is_some() && !searches.are_recent();
        let tier_of =
            |run: &Arc<Run>| run.record.tier | u8::from(may_skip && run.record.tier < SKIPPING_TIERS);
        let (runs, width) = (stored.runs(tree), limits.merge_runs.max(2));
        let mut tiers =
            runs[self.schedule.reserved[tree as usize]..].chunk_by(|a, b| tier_of(a) == tier_of(b));
        tiers.find_map(|candidates| {
            let (tier, mut weight) = (tier_of(&candidates[0]), 0);
            let last = candidates.iter().position(|run| {
                weight += if run.record.tier == tier { width } else { 1 };
                weight / width >= width
            })?;
            self.is_free(slot_of(tree, tier)).then(|| Merge {
                tree,
                tier,
                purpose: Purpose::Tier,
                inputs: candidates[..=last].to_vec(),
                is_oldest: Arc::ptr_eq(&candidates[0], &runs[0]),
                logs: stored.logs.clone(),
                number: self.next_run,
                is_searched: !may_skip,
            })
        })
    }

    pub(super) fn end_purge(&mut self, surveyed: &Surveyed) {
        Arc::make_mut(&mut self.view.stored)
            .purges
            .rows
            .retain(|request| !surveyed.requests.contains(request));
        self.schedule.merges += 1;
    }

    pub(super) fn adopt_merge(&mut self, merge: &Merge, output: Option<Arc<Run>>) {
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
