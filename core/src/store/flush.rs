//! The job that writes a checkpoint: segments, a run for each tree, and last the manifest.
//!
//! It writes only past the recorded ends of segments and to new files, and the same bytes on every try. So
//! it can fail at any point, and be run again or forgotten.

use std::sync::Arc;

use super::catalog;
use super::checkpoint::Checkpoint;
use super::context::Context;
use super::file::Pin;
use super::manifest::{Segments, Stored};
use super::postings::PostingWriter;
use super::recent::{Overlay, Recent};
use super::run::{Run, RunWriter, Tree};
use super::segment::{Blocks, Segment, SegmentRecord};
use super::tables::{self, Catalog};
use crate::codec::Version;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{EntryId, LogId};

/// A log with one part in this many of a full checkpoint always gets a segment, so about this many can.
const LARGE_SEGMENTS: u64 = 32;

/// Other logs get no new segment once the store has as many as this many checkpoints may give them.
const SMALL_SEGMENT_CHECKPOINTS: usize = 16;

/// The changes up to one entry, set aside for a checkpoint.
#[derive(Clone)]
pub(super) struct Frozen {
    pub applied: EntryId,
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
}

pub(super) struct Flushed {
    pub checkpoint: Checkpoint,
    pub stored: Stored,
    /// What the frozen changes added to each tree, if there were any.
    pub new_runs: Option<[Option<Arc<Run>>; 2]>,
    /// Segments that the manifest no longer names.
    pub dropped: Vec<Pin>,
}

impl Flush {
    pub fn run(self, context: &Arc<Context>) -> Result<Flushed, Fault> {
        let (mut stored, mut new_runs, mut dropped) = (self.base, None, Vec::new());
        if let Some(frozen) = self.frozen {
            let earlier_rows =
                if stored.version.is_first() { Catalog::default() } else { stored.logs.clone() };
            stored.version = frozen.version;
            stored.shed.bytes += frozen.shed_bytes(&stored.logs);
            stored.kept_bytes = tables::kept_bytes(&frozen.logs);
            let segments = Arc::make_mut(&mut stored.segments);
            dropped = frozen.drop_segments(segments);
            let mut rows = frozen.write_events(context, segments)?;
            if !frozen.version.is_first() {
                catalog::write_changes(&earlier_rows, &frozen.logs, &mut rows);
            }
            let runs = [frozen.write_rows(context, &rows)?, frozen.write_index(context)?];
            for (tree, run) in stored.runs.iter_mut().zip(&runs) {
                tree.extend(run.clone());
            }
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
        })
    }
}

impl Frozen {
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

    /// Returns the frozen rows, with those of the new extents and shared blocks.
    fn write_events(&self, context: &Context, segments: &mut Segments) -> Result<Overlay, Fault> {
        let (limits, mut rows, mut small_segments) = (&context.limits, self.recent.rows.clone(), 0);
        for (log, recent) in self.recent.all_logs() {
            let recent = &*recent.read();
            let Some(state) = self.logs.get(&log) else { continue };
            assert_eq!(
                recent.records.positions().end,
                state.head,
                "a log's events follow one another to its head"
            );
            // A tail past the first recent event has dropped every older block, so this leaves no gap.
            let next = recent.records.positions().start.max(state.tail);
            let mut blocks = Blocks { context, version: self.version, log, recent, next, rows: &mut rows };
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
        Ok(rows)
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
        let SegmentRecord { first, end, contents, .. } = last.record;
        let is_padded = self.version.is_first() || contents.length.is_multiple_of(limits.page_bytes as u64);
        // One that is mostly trimmed is closed early, so that the tail can pass it and free its space.
        let is_mostly_kept = self.logs[&log].tail <= first.midpoint(end);
        (end == next && contents.length < limits.segment_bytes as u64 && is_padded && is_mostly_kept)
            .then_some(last)
    }

    fn write_rows(&self, context: &Context, rows: &Overlay) -> Result<Option<Arc<Run>>, Fault> {
        let mut writer = RunWriter::new(context, Tree::Rows, self.run_numbers[Tree::Rows as usize]);
        for (key, value) in rows {
            if tables::is_alive(&self.logs, key) {
                writer.add(key, value.as_deref())?;
            }
        }
        writer.finish(0)
    }

    fn write_index(&self, context: &Context) -> Result<Option<Arc<Run>>, Fault> {
        let mut writer = PostingWriter::new(context, self.run_numbers[Tree::Index as usize]);
        for (log, recent) in self.recent.all_logs() {
            let recent = &*recent.read();
            let Some(state) = self.logs.get(&log) else { continue };
            for (term, position) in recent.all_postings() {
                writer.add(log, term, &[position], state.tail)?;
            }
        }
        writer.finish(0)
    }
}
