//! The part of a checkpoint that puts outlines in the place of blocks that have been uploaded.
//!
//! An outline is a segment whose events have zeros for their ids, keys, metadata values and payloads. Every record keeps its
//! length, so sizes, offsets and the cost of a search stay as they were, and compression takes the zeros away. A log's
//! outlines always come before its other blocks. Each replaces whole segments, and any shared blocks between them.

use std::collections::BTreeMap;

use crate::codec;
use crate::fault::Fault;
use crate::model::{LogId, Position, Timestamp};
use crate::store::events::EventReader;
use crate::store::extents::{BlockRecord, Extent, Places};
use crate::store::file::{Appender, Contents, Pin};
use crate::store::manifest::Segments;
use crate::store::purge::Rewrite;
use crate::store::run::Access;
use crate::store::segment::{self, Segment, SegmentRecord, SharedBlock};
use crate::store::times::{BlockTimes, Times};
use crate::store::{View, layers, tables};

/// However little is over the limit, an outline takes one part in this many of a segment, if it can.
const LEAST_PARTS: u64 = 8;
/// A small outline counts as one part in this many of what one checkpoint may do.
const MOST_OUTLINES: u64 = 32;
/// An outline of less than one part in this many of a segment becomes part of the next, so that files stay few.
const SMALL_PARTS: usize = 64;

/// Where a log's outlines end.
#[derive(Clone, Copy, Default)]
pub(in crate::store) struct Outlined {
    pub below: u64,
    pub offset: u64,
}

/// Those of each log that has any.
pub(in crate::store) fn outlined_in(segments: &Segments) -> BTreeMap<LogId, Outlined> {
    let ends = |Segment { record, .. }: &Segment| {
        Some((record.log, Outlined { below: record.end, offset: record.outline_end_offset? }))
    };
    segments.values().filter_map(ends).collect()
}

/// What one checkpoint has outlined.
#[derive(Default)]
pub(in crate::store) struct Progress {
    pub replaced: Vec<Pin>,
    /// The size of the shared blocks, which stay in their runs until those are merged.
    pub row_bytes: u64,
    /// Whether another checkpoint could do more.
    pub has_more: bool,
}

impl View {
    pub(in crate::store) fn outlined(&self, log: LogId) -> Outlined {
        self.stored.outlined.get(&log).copied().unwrap_or_default()
    }

    /// The offset from which the node has the events of `log` whole.
    pub(super) fn local_offset(&self, log: LogId) -> u64 {
        self.outlined(log).offset.max(self.logs[&log].tail_offset)
    }
}

impl Rewrite<'_> {
    /// Outlines until `most_local_bytes` of whole events are left. The logs that have most to give go first. `begun` gets
    /// the name of each file before that exists.
    pub fn outline(&mut self, most_local_bytes: u64, begun: &mut Vec<Pin>) -> Result<Progress, Fault> {
        let (view, limits, mut progress) = (self.view, &self.view.context.limits, Progress::default());
        let local_bytes: u64 =
            view.logs.iter().map(|(&log, state)| state.head_offset - view.local_offset(log)).sum();
        let mut excess = local_bytes.saturating_sub(most_local_bytes);
        let logs = view.logs.iter().filter(|_| excess > 0);
        let uploaded =
            logs.map(|(&log, state)| (state.uploaded_offset.saturating_sub(view.local_offset(log)), log));
        let mut logs = Vec::from_iter(uploaded.filter(|(bytes, _)| *bytes > 0));
        logs.sort_unstable();
        let most_work = limits.segment_bytes.max(2 * limits.checkpoint_bytes) as u64;
        let mut work = most_work;
        while let Some((_, log)) = logs.pop().filter(|_| excess > 0 && work > 0) {
            let extents =
                self.next_extents(log, excess.max(limits.segment_bytes as u64 / LEAST_PARTS).min(work))?;
            if !extents.is_empty() {
                let freed = self.write_outline(log, extents, begun, &mut progress)? - view.local_offset(log);
                (excess, work) =
                    (excess.saturating_sub(freed), work.saturating_sub(freed.max(most_work / MOST_OUTLINES)));
                progress.has_more = excess > 0;
            }
        }
        Ok(progress)
    }

    /// The extents for the next outline of `log`: about `wanted_bytes` that have been uploaded, and end where a file may.
    fn next_extents(&self, log: LogId, wanted_bytes: u64) -> Result<Vec<(Position, Extent)>, Fault> {
        let (view, state, limits) = (self.view, self.view.logs[&log], &self.view.context.limits);
        let (start, end) =
            (view.outlined(log).below.max(state.tail), state.uploaded.min(view.stored.head(log)));
        let (mut extents, mut usable, mut bytes) = (Vec::new(), 0, 0);
        for row in view.scan_with::<Extent>(Access::Direct, log, Position(start)..Position(end)) {
            let (last, extent) = row?;
            bytes += extent.blocks.iter().map(|block| u64::from(block.bytes)).sum::<u64>();
            extents.push((last, extent));
            if view.stored.segment_at(log, last.0).is_none_or(|segment| segment.record.end == last.0 + 1) {
                usable = extents.len();
                if bytes >= wanted_bytes {
                    break;
                }
            }
        }
        extents.truncate(usable);
        let small_bytes = (limits.segment_bytes / SMALL_PARTS).max(limits.object_block_bytes) as u64;
        if usable > 0
            && start > state.tail
            && let Some(Segment { record, .. }) = view.stored.segment_at(log, start - 1)
            && record.contents.length < small_bytes
        {
            tracing::debug!(rare = "outlines_joined");
            let earlier = view.scan::<Extent>(log, Position(record.first.max(state.tail))..Position(start));
            extents.splice(..0, earlier.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(extents)
    }

    /// Puts one synced outline in the place of `extents`, and gives the offset at its end.
    fn write_outline(
        &mut self,
        log: LogId,
        extents: Vec<(Position, Extent)>,
        begun: &mut Vec<Pin>,
        progress: &mut Progress,
    ) -> Result<u64, Fault> {
        tracing::debug!(rare = "outlined");
        let (view, context) = (self.view, &self.view.context);
        let (first, end) = (extents[0].1.first, extents[extents.len() - 1].0.next().0);
        let blocks = extents.iter().flat_map(|(_, extent)| &extent.blocks);
        let mut record = SegmentRecord {
            log,
            first,
            end,
            latest: blocks.map(|block| block.latest).fold(Timestamp(i64::MIN), Timestamp::max),
            contents: Contents::default(),
            revision: 1,
            purged_below: view.logs[&log].tail,
            outline_end_offset: None,
        };
        for (key, old) in self.segments.extract_if((log, 0)..(log, end), |_, old| old.record.end > first) {
            record.revision = record.revision.max(old.record.revision + 1);
            // The outline has nothing that a purge would take out.
            self.purges.segments.remove(&key);
            progress.replaced.push(old.file);
        }
        begun.push(record.name(context.generation).pin());
        let mut file = Appender::create(&context.files, record.name(context.generation))?;
        let (mut reader, mut end_offset) = (EventReader::of_outlines(view, log), 0);
        let has_erased = view.erased(log, first..end).next().transpose()?.is_some();
        for (last, extent) in extents {
            if view.stored.segment_at(log, last.0).is_none() {
                tracing::debug!(rare = "shared_block_outlined");
                for place in Places::of(&extent).from(extent.first) {
                    progress.row_bytes += place.bytes.end - place.bytes.start;
                    let key = tables::key::<SharedBlock>(log, &Position(place.positions.end - 1));
                    self.rows.insert(key, None);
                }
            }
            end_offset = self.write_extent(&mut reader, (log, last), &extent, has_erased, &mut file)?;
        }
        let (file, contents) = file.finish()?;
        let record = SegmentRecord { contents, outline_end_offset: Some(end_offset), ..record };
        self.segments.insert((log, first), Segment { file, record });
        tracing::info!(%log, below = end, "the object store has these events, and this node keeps only their outlines");
        Ok(end_offset)
    }

    /// Joins the blocks of `old`, as zeros would otherwise leave little but their headers. Gives the offset at its end.
    fn write_extent(
        &mut self,
        reader: &mut EventReader,
        (log, last): (LogId, Position),
        old: &Extent,
        has_erased: bool,
        file: &mut Appender,
    ) -> Result<u64, Fault> {
        let (view, tail) = (self.view, self.view.logs[&log].tail);
        let (places, old_times) = (Places::of(old), view.get::<BlockTimes>(log, &last)?);
        reader.enter(last.0, places.clone());
        let places = Vec::from_iter(places.from(old.first));
        let (mut new, mut times) =
            (Extent { file_offset: file.length(), blocks: Vec::new(), ..*old }, Vec::new());
        let (mut next, mut end_offset) = (0, 0);
        while let Some(place) = places.get(next) {
            let (start, mut block) = (next, Vec::new());
            next += 1;
            if place.positions.end > tail {
                let mut records = reader.take_block(place.positions.start.max(tail), last.next().0)?;
                records.reserve(0, view.context.limits.object_block_bytes / 2);
                while next < places.len() && records.size_bytes() < view.context.limits.object_block_bytes / 2
                {
                    let positions = places[next].positions.clone();
                    records.extend(reader.block(positions.start, last.next().0)?, positions);
                    next += 1;
                }
                if has_erased || place.positions.start < tail {
                    self.empty(log, &mut records)?;
                }
                records.blank().ok_or_else(layers::unwritten_malformed)?;
                (block, end_offset) = (
                    segment::encode_block(log, &records, records.positions()),
                    records.offset(records.positions().end),
                );
            }
            let joined = &old.blocks[start..next];
            new.blocks.push(BlockRecord {
                events: joined.iter().map(|block| block.events).sum(),
                bytes: block.len() as u32,
                latest: joined.iter().map(|block| block.latest).fold(joined[0].latest, Timestamp::max),
            });
            times.extend(
                old_times
                    .as_ref()
                    .and_then(|old| old.0.get(start..next)?.iter().copied().reduce(Times::latest)),
            );
            file.append(&block)?;
        }
        if old_times.is_some() {
            self.rows.insert(tables::key::<BlockTimes>(log, &last), Some(codec::encode(&BlockTimes(times))));
        }
        self.rows.insert(tables::key::<Extent>(log, &last), Some(codec::encode(&new)));
        Ok(end_offset)
    }
}
