//! The job that writes a checkpoint: segments, a run for each tree, and last the manifest.
//!
//! It writes only past the recorded ends of segments and to new files, and the same bytes on every try. So
//! it can fail at any point, and be run again or forgotten.

use std::sync::Arc;

use super::Table;
use super::checkpoint::Checkpoint;
use super::context::Context;
use super::extents::Extent;
use super::file::Pin;
use super::manifest::{Segments, Stored};
use super::postings::PostingWriter;
use super::recent::{Overlay, Recent};
use super::run::{Run, RunWriter, Tree};
use super::segment::{self, Segment};
use super::tables::{self, Catalog};
use super::times::BlockTimes;
use crate::codec::{self, Version};
use crate::fault::Fault;
use crate::model::EntryId;
use crate::planted::{self, Bug};

/// The changes up to one entry, set aside for a checkpoint.
#[derive(Clone)]
pub(super) struct Frozen {
    pub applied: EntryId,
    pub version: Version,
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
            stored.version = frozen.version;
            stored.shed.bytes += frozen.shed_bytes(&stored.logs);
            stored.kept_bytes = tables::kept_bytes(&frozen.logs);
            let segments = Arc::make_mut(&mut stored.segments);
            dropped = frozen.drop_segments(segments);
            let rows = frozen.write_segments(context, segments)?;
            let runs = [frozen.write_rows(context, &rows)?, frozen.write_index(context)?];
            for (tree, run) in stored.runs.iter_mut().zip(&runs) {
                tree.extend(run.clone());
            }
            (stored.applied, stored.logs, new_runs) = (frozen.applied, frozen.logs, Some(runs));
        }
        let manifest = stored.manifest(context.generation);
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

    /// Returns the frozen rows, with those of the new extents.
    fn write_segments(&self, context: &Context, segments: &mut Segments) -> Result<Overlay, Fault> {
        let mut rows = self.recent.rows.clone();
        for (&log, recent) in self.recent.logs.read().iter() {
            let Some(state) = self.logs.get(&log) else { continue };
            let mut extents = Vec::new();
            // A tail past the first recent event has dropped every older segment, so this leaves no gap.
            let mut next = recent.records.positions().start.max(state.tail);
            while next < state.head {
                let last = segments.range((log, 0)..(log, next)).next_back().map(|(_, segment)| segment);
                // One that is mostly trimmed is closed early, so that the tail can pass it and free its space.
                let open = last.filter(|Segment { record, .. }| {
                    record.contents.length < context.limits.segment_bytes as u64
                        && state.tail <= record.first.midpoint(record.end)
                });
                let segment = segment::fill(context, log, open, recent, next, &mut extents)?;
                next = segment.record.end;
                segments.insert((log, segment.record.first), segment);
            }
            for (last, extent, times) in extents {
                if !self.version.is_first() && times.is_needed() {
                    rows.insert_mut(tables::key::<BlockTimes>(log, &last), Some(codec::encode(&times)));
                }
                rows.insert_mut(tables::key::<Extent>(log, &last), Some(codec::encode(&extent)));
            }
        }
        Ok(rows)
    }

    fn write_rows(&self, context: &Context, rows: &Overlay) -> Result<Option<Arc<Run>>, Fault> {
        let mut writer = RunWriter::new(context, Tree::Rows, self.run_numbers[Tree::Rows as usize]);
        for (key, value) in rows {
            let forgotten =
                planted::is_on(Bug::SessionsNotCheckpointed) && tables::in_block(key, Table::sessions(0));
            if tables::is_alive(&self.logs, key) && !forgotten {
                writer.add(key, value.as_deref())?;
            }
        }
        writer.finish(0)
    }

    fn write_index(&self, context: &Context) -> Result<Option<Arc<Run>>, Fault> {
        let mut writer = PostingWriter::new(context, self.run_numbers[Tree::Index as usize]);
        for (&log, recent) in self.recent.logs.read().iter() {
            let Some(state) = self.logs.get(&log) else { continue };
            for (term, position) in recent.all_postings() {
                writer.add(log, term, &[position], state.tail)?;
            }
        }
        writer.finish(0)
    }
}
