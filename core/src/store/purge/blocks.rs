//! The part of a checkpoint that writes blocks again, without their erased and trimmed events.
//!
//! A block keeps its positions, so an extent keeps its key, and only says anew where its blocks lie. A segment gets a
//! new name, as views still read the old one.

use std::ops::Range;

use super::Purges;
use crate::codec;
use crate::fault::Fault;
use crate::model::{EventRef, LogId, Position};
use crate::store::erased::Erased;
use crate::store::events::unlisted;
use crate::store::extents::{Extent, Place, Places};
use crate::store::file::{Appender, Pin};
use crate::store::flush::OwnRows;
use crate::store::manifest::Segments;
use crate::store::records::Records;
use crate::store::segment::{self, Segment, SegmentRecord, SharedBlock};
use crate::store::{Key, View, layers, tables};

/// A small segment counts as one part in this many of what one checkpoint writes again.
const MOST_SEGMENTS: u64 = 32;

pub(in crate::store) struct Rewrite<'a> {
    /// The last checkpoint, with the changes that this one writes.
    pub view: &'a View,
    pub purges: &'a mut Purges,
    pub segments: &'a mut Segments,
    /// The rows that this checkpoint writes.
    pub rows: &'a mut OwnRows,
}

impl Rewrite<'_> {
    /// Notes the purges that the changes ask for. Blocks that are rows are written again at once.
    pub fn take_requests(&mut self) -> Result<(), Fault> {
        let view = self.view;
        self.purges.segments.retain(|key, _| self.segments.contains_key(key));
        for &log in &view.active.purges {
            self.purges.rows.insert((self.purges.wanted, log));
            let kept = view.kept(log, Position(0)..Position(view.stored.head(log)));
            let has_trimmed =
                |segment: &Segment| segment.record.first.max(segment.record.purged_below) < kept.start;
            let tail = view.stored.segment_at(log, kept.start).is_none_or(has_trimmed).then_some(kept.start);
            let mut passed = 0;
            for position in tail.into_iter().chain(newly_erased(view, log)).filter(|at| kept.contains(at)) {
                if position >= passed {
                    passed = self.note(log, position)?;
                }
            }
        }
        self.purges.wanted = view.purge_wanted;
        Ok(())
    }

    /// Sees to the block or the segment that holds `position`, and gives its end.
    fn note(&mut self, log: LogId, position: u64) -> Result<u64, Fault> {
        if let Some(Segment { record, .. }) = self.view.stored.segment_at(log, position) {
            self.purges.segments.entry((log, record.first)).or_insert(self.purges.wanted);
            return Ok(record.end);
        }
        let place = self.view.places(log, position, 0)?.from(position).next();
        let Place { positions, .. } = place.ok_or_else(|| unlisted(log, position))?;
        let mut records = self.view.shared_block(log, positions.clone())?;
        let before = records.pack(positions.clone());
        self.empty(log, &mut records)?;
        if records.pack(positions.clone()) != before {
            let block = SharedBlock(segment::encode_block(log, &records, positions.clone()));
            let key = tables::key::<SharedBlock>(log, &Position(positions.end - 1));
            self.rows.insert(key, Some(codec::encode(&block)));
        }
        Ok(positions.end)
    }

    fn tail(&self, log: LogId) -> u64 {
        self.view.logs[&log].tail
    }

    /// Takes the trimmed and the erased events out of `block`.
    pub fn empty(&self, log: LogId, block: &mut Records) -> Result<(), Fault> {
        for trimmed in block.positions().start..self.tail(log) {
            block.erase(trimmed, |_| EventRef::default()).ok_or_else(layers::unwritten_malformed)?;
        }
        self.view.erase_in(log, block)
    }

    /// The segments that this checkpoint should write again: those of the oldest request, and of them first the newest.
    /// That one may be about to grow, and nodes that all write it before then go on writing equal segments.
    pub fn due(&self) -> Vec<Segment> {
        let mut waiting = Vec::from_iter(self.purges.segments.iter().rev());
        waiting.sort_by_key(|(_, before)| **before);
        let (most_bytes, mut bytes) = (self.view.context.limits.segment_bytes as u64, 0);
        let fits = |segment: &Segment| {
            let is_first = bytes == 0;
            bytes += segment.record.contents.length.max(most_bytes / MOST_SEGMENTS);
            is_first || bytes <= most_bytes
        };
        waiting.into_iter().map(|(key, _)| self.segments[key].clone()).take_while(fits).collect()
    }

    /// Puts a synced copy of `old` in its place. `begun` gets the copy's name before the file exists.
    pub fn write_again(&mut self, old: &Segment, begun: &mut Vec<Pin>) -> Result<(), Fault> {
        tracing::debug!(rare = "segment_purged");
        let (view, SegmentRecord { log, first, end, revision, .. }) = (self.view, old.record);
        let (context, tail) = (&view.context, self.tail(log));
        let record = SegmentRecord { revision: revision + 1, purged_below: tail, ..old.record };
        begun.push(record.name(context.generation).pin());
        let mut file = Appender::create(&context.files, record.name(context.generation))?;
        let kept = Position(first.max(tail))..Position(end);
        let erased = view.erased(log, kept.start.0..kept.end.0);
        let mut erased = erased.map(|row| row.map(|((_, position), _)| position.0)).peekable();
        for row in view.scan::<Extent>(log, kept) {
            let (last, mut extent) = row?;
            let places = Places::of(&extent);
            extent.file_offset = file.length();
            for (Place { positions, bytes }, entry) in places.from(extent.first).zip(&mut extent.blocks) {
                let mut is_changed = positions.start < tail;
                while let Some(position) =
                    erased.next_if(|next| next.as_ref().map_or(true, |at| *at < positions.end))
                {
                    is_changed = position.map(|_| true)?;
                }
                let block = if positions.end <= tail {
                    Vec::new()
                } else {
                    self.copy(old, positions, bytes, is_changed)?
                };
                entry.bytes = block.len() as u32;
                file.append(&block)?;
            }
            self.rows.insert(tables::key::<Extent>(log, &last), Some(codec::encode(&extent)));
        }
        file.pad_to(context.limits.page_bytes)?;
        let (file, contents) = file.finish()?;
        self.segments.insert((log, first), Segment { file, record: SegmentRecord { contents, ..record } });
        self.purges.segments.remove(&(log, first));
        Ok(())
    }

    /// Every block is checked, or the new file's checksum would vouch for damage.
    fn copy(
        &self,
        from: &Segment,
        positions: Range<u64>,
        bytes: Range<u64>,
        is_changed: bool,
    ) -> Result<Vec<u8>, Fault> {
        let log = from.record.log;
        let block =
            self.view.context.files.read(&from.file, bytes.start, (bytes.end - bytes.start) as usize)?;
        let records = segment::decode_block(log, positions.clone(), &block);
        let mut records = records.ok_or_else(|| segment::damaged_block(&from.file, bytes.start))?;
        if !is_changed {
            return Ok(block);
        }
        self.empty(log, &mut records).map(|()| segment::encode_block(log, &records, positions))
    }
}

/// The positions of `log` that the view's active changes erase, in order.
fn newly_erased(view: &View, log: LogId) -> impl Iterator<Item = u64> {
    let key = |position| tables::key::<Erased>(LogId::CLUSTER, &(log, Position(position)));
    let keys = view.active.rows.range(key(0)..=key(u64::MAX)).map(|(key, _)| key);
    keys.filter_map(|key| <(LogId, u64)>::read(&mut &key[tables::PREFIX_BYTES..]))
        .map(|(_, position)| position)
}
