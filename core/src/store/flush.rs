//! The job that writes a checkpoint: segments, a run for each tree, and last the manifest.
//!
//! It writes only past the recorded ends of segments, and to new files. So it can fail at any point, and be run again
//! or forgotten.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::Catalog;
use super::checkpoint::Checkpoint;
use super::context::Context;
use super::file::Pin;
use super::manifest::{Segments, Stored};
use super::pace::Pace;
use super::postings::PostingWriter;
use super::purge::Rewrite;
use super::recent::Recent;
use super::run::{Run, RunWriter, Tree};
use super::segment::{Blocks, Segment, SegmentRecord};
use super::tables::{self, RowKey};
use super::{View, catalog, objects};
use crate::codec::Version;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{EntryId, LogId, RaftIndex};

/// A log with one part in this many of a full checkpoint always gets a segment, so about this many can.
const LARGE_SEGMENTS: u64 = 32;

/// Other logs get no new segment once the store has as many as this many checkpoints may give them.
const SMALL_SEGMENT_CHECKPOINTS: usize = 16;

/// The rows that a checkpoint adds to the frozen ones, or puts in their place. No value is a tombstone.
pub(super) type OwnRows = BTreeMap<RowKey, Option<Vec<u8>>>;

/// The changes up to one entry, set aside for a checkpoint.
#[derive(Clone)]
pub(super) struct Frozen {
    pub applied: EntryId,
    pub purge_wanted: RaftIndex,
    pub version: Version,
    /// Roughly their memory.
    pub bytes: usize,
    pub logs: Catalog,
    pub recent: Recent,
    /// For the new run of each tree.
    pub run_numbers: [u64; 2],
}

pub(super) struct Flush {
    pub base: Stored,
    /// Without changes, the job only records the merges done since the last manifest.
    pub frozen: Option<Frozen>,
    /// Whether there is room to write segments again for a purge.
    pub may_rewrite: bool,
    /// Set if outlines are to take the place of the events beyond this.
    pub most_local_bytes: Option<u64>,
}

pub(super) struct Flushed {
    pub checkpoint: Checkpoint,
    pub stored: Stored,
    /// What the frozen changes added to each tree, if there were any.
    pub new_runs: Option<[Option<Arc<Run>>; 2]>,
    /// Segments that the manifest no longer names.
    pub dropped: Vec<Pin>,
    /// Whether another checkpoint could outline more.
    pub can_outline: bool,
}

impl Flush {
    pub fn run(self, context: &Arc<Context>) -> Result<Flushed, Fault> {
        let mut rewritten = Vec::new();
        let flushed = self.write(context, &mut rewritten);
        // The next try does without them, and needs their room.
        if let Err(Fault::DiskFull { .. }) = flushed {
            rewritten.iter().try_for_each(|file| context.files.remove(file))?;
        }
        flushed
    }

    fn write(self, context: &Arc<Context>, rewritten: &mut Vec<Pin>) -> Result<Flushed, Fault> {
        let (mut stored, mut new_runs, mut dropped, mut can_outline) = (self.base, None, Vec::new(), false);
        if let Some(frozen) = self.frozen {
            let view = frozen.view(context, &stored);
            let earlier_rows =
                if stored.version.is_first() { Catalog::default() } else { stored.logs.clone() };
            stored.version = frozen.version;
            stored.shed.bytes += frozen.shed_bytes(&stored.logs);
            stored.kept_bytes = tables::kept_bytes(&frozen.logs);
            let segments = Arc::make_mut(&mut stored.segments);
            dropped = frozen.drop_segments(segments);
            let mut rows = OwnRows::new();
            let mut rewrite = Rewrite { view: &view, purges: &mut stored.purges, segments, rows: &mut rows };
            rewrite.take_requests()?;
            if let Some(most_local_bytes) = self.most_local_bytes {
                let progress = rewrite.outline(most_local_bytes, rewritten)?;
                dropped.extend(progress.replaced);
                stored.shed.outlined += progress.row_bytes;
                can_outline = progress.has_more;
            }
            for old in rewrite.due().into_iter().take_while(|_| self.may_rewrite) {
                rewrite.write_again(&old, rewritten)?;
                dropped.push(old.file);
            }
            frozen.write_events(&view, segments, &mut rows)?;
            if !frozen.version.is_first() {
                for (key, row) in catalog::changes(&earlier_rows, &frozen.logs) {
                    context.files.give_way();
                    rows.insert(key, row);
                }
            }
            let runs = [frozen.write_rows(context, &rows)?, frozen.write_index(&view)?];
            for (tree, run) in stored.runs.iter_mut().zip(&runs) {
                tree.extend(run.clone());
            }
            stored.outlined = objects::outlined_in(&stored.segments).into();
            stored.hold = context.hold(frozen.applied.index);
            (stored.applied, stored.logs, new_runs) = (frozen.applied, frozen.logs, Some(runs));
        }
        let manifest = stored.manifest(context.generation);
        tracing::debug!(rare = "manifest");
        manifest.commit(&context.files)?;
        Ok(Flushed {
            checkpoint: Checkpoint::new(context.clone(), &stored, &manifest),
            stored,
            new_runs,
            dropped,
            can_outline,
        })
    }
}

impl Frozen {
    /// No changes to `stored`, for a checkpoint that only goes on with a purge.
    pub fn unchanged(stored: &Stored, run_numbers: [u64; 2]) -> Self {
        let Stored { applied, version, .. } = *stored;
        let (purge_wanted, logs) = (stored.purges.wanted, stored.logs.clone());
        Self { applied, purge_wanted, version, bytes: 0, logs, recent: Recent::default(), run_numbers }
    }

    /// The state that its checkpoint will hold.
    fn view(&self, context: &Arc<Context>, base: &Stored) -> View {
        View {
            applied: self.applied,
            purge_wanted: self.purge_wanted,
            logs: self.logs.clone(),
            active: self.recent.clone(),
            ..View::of_stored(context.clone(), Arc::new(base.clone()))
        }
    }

    /// How much of what the `earlier` checkpoint kept is gone.
    fn shed_bytes(&self, earlier: &Catalog) -> u64 {
        let tail_offset = |log| self.logs.get(log).map_or(u64::MAX, |state| state.tail_offset);
        earlier.iter().map(|(log, old)| tail_offset(log).min(old.head_offset) - old.tail_offset).sum()
    }

    fn drop_segments(&self, segments: &mut Segments) -> Vec<Pin> {
        segments
            .extract_if(.., |(log, _), segment| {
                self.logs.get(log).is_none_or(|log| segment.record.end <= log.tail)
            })
            .map(|(_, segment)| segment.file)
            .collect()
    }

    /// Adds the new extents and shared blocks to `rows`.
    fn write_events(&self, view: &View, segments: &mut Segments, rows: &mut OwnRows) -> Result<(), Fault> {
        let context = &*view.context;
        let (limits, mut small_segments) = (&context.limits, 0);
        let entries = self.applied.index.0 - view.stored.applied.index.0;
        let pace = Pace::of_segments(self.bytes as u64 / entries.max(1));
        for (log, recent) in self.recent.all_logs(&context.files) {
            let recent = &*recent.read();
            let Some(state) = self.logs.get(&log) else { continue };
            assert_eq!(
                recent.records.positions().end,
                state.head,
                "a log's events follow one another to its head"
            );
            // A tail past the first recent event has dropped every older block, so this leaves no gap.
            let next = recent.records.positions().start.max(state.tail);
            let erasures = self.recent.purges.contains(&log).then_some(view);
            let mut blocks =
                Blocks { context, version: self.version, log, recent, erasures, next, rows, pace };
            let bytes = state.head_offset - recent.records.offset(next);
            if !self.version.is_first()
                && !blocks.is_done()
                && bytes < limits.checkpoint_bytes as u64 / LARGE_SEGMENTS
            {
                small_segments += 1;
                let has_file = segments.len() < SMALL_SEGMENT_CHECKPOINTS * limits.small_segments
                    || self.open_segment(limits, segments, log, next).is_some();
                if small_segments > limits.small_segments || !has_file {
                    blocks.share()?;
                }
            }
            while !blocks.is_done() {
                let segment = blocks.fill_segment(self.open_segment(limits, segments, log, blocks.next))?;
                segments.insert((log, segment.record.first), segment);
            }
        }
        Ok(())
    }

    /// The segment that the event at `next` can be appended to.
    fn open_segment<'a>(
        &self,
        limits: &Limits,
        segments: &'a Segments,
        log: LogId,
        next: u64,
    ) -> Option<&'a Segment> {
        let (_, last) = segments.range((log, 0)..(log, next)).next_back()?;
        let last = Some(last).filter(|last| last.record.outline_end_offset.is_none())?;
        let SegmentRecord { first, end, contents, .. } = last.record;
        let is_padded = self.version.is_first() || contents.length.is_multiple_of(limits.page_bytes as u64);
        // One that is mostly trimmed is closed early, so that the tail can pass it and free its space.
        let is_mostly_kept = self.logs[&log].tail <= first.midpoint(end);
        (end == next && contents.length < limits.segment_bytes as u64 && is_padded && is_mostly_kept)
            .then_some(last)
    }

    fn write_rows(&self, context: &Context, own: &OwnRows) -> Result<Option<Arc<Run>>, Fault> {
        let mut writer = RunWriter::new(context, Tree::Rows, self.run_numbers[Tree::Rows as usize]);
        let mut add = |(key, value): (&RowKey, &Option<Vec<u8>>)| match tables::is_alive(&self.logs, key) {
            true => writer.add(key, value.as_deref()),
            false => Ok(()),
        };
        let mut own = own.iter().peekable();
        for frozen in &self.recent.rows {
            while let Some(row) = own.next_if(|(key, _)| *key < frozen.0) {
                add(row)?;
            }
            add(own.next_if(|(key, _)| *key == frozen.0).unwrap_or(frozen))?;
        }
        own.try_for_each(add)?;
        writer.finish(0)
    }

    fn write_index(&self, view: &View) -> Result<Option<Arc<Run>>, Fault> {
        let (context, all_terms) = (&*view.context, view.stored.all_terms.as_deref());
        let mut writer = PostingWriter::new(context, self.run_numbers[Tree::Index as usize], true);
        for (log, recent) in self.recent.all_logs(&context.files) {
            let recent = &*recent.read();
            let Some(state) = self.logs.get(&log) else { continue };
            for (term, position) in recent.postings.all() {
                writer.add(log, term, &[position], state.tail)?;
                all_terms.inspect(|all_terms| all_terms.add(log, term));
            }
        }
        writer.finish(0)
    }
}
