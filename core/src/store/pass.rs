//! One pass over every event in a stretch of a log, a block at a time.
//!
//! A shared group looks at each event to queue it, and soon after delivers it. So its first pass keeps the blocks that
//! it has unpacked, and the second needs neither the disk nor their checksums.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use quorlog_model::encoding::blocks::Blocks;

use super::events::EventReader;
use super::records::Records;
use super::tables::CurrentTags;
use super::{Budget, View};
use crate::fault::Fault;
use crate::model::{LogId, Position, StoredRef};

/// Which tags the events of a pass have, and what becomes of its blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    /// Their current tags.
    Current,
    /// The tags that they were stored with.
    AsStored,
    /// The same, and the blocks are kept for a pass that follows.
    Ahead,
}

/// A log, the end of a block, and the revision of its segment.
type BlockKey = (LogId, u64, u64);

/// The blocks that were last read ahead.
pub(super) struct Kept {
    blocks: Mutex<Shelf>,
    capacity_bytes: usize,
}

#[derive(Default)]
struct Shelf {
    by_key: BTreeMap<BlockKey, Arc<Records>>,
    oldest_first: VecDeque<BlockKey>,
    bytes: usize,
}

impl Kept {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { blocks: Mutex::default(), capacity_bytes }
    }

    fn get(&self, log: LogId, position: u64, revision: u64) -> Option<Arc<Records>> {
        let by_key = &self.blocks.lock().by_key;
        let mut later = by_key.range((log, position + 1, 0)..=(log, u64::MAX, u64::MAX));
        let (&(.., of), block) = later.next()?;
        (of == revision && block.positions().contains(&position)).then(|| block.clone())
    }

    fn insert(&self, log: LogId, revision: u64, block: Arc<Records>) {
        let (Shelf { by_key, oldest_first, bytes }, key) =
            (&mut *self.blocks.lock(), (log, block.positions().end, revision));
        *bytes += block.size_bytes();
        match by_key.insert(key, block) {
            Some(same) => *bytes -= same.size_bytes(),
            None => oldest_first.push_back(key),
        }
        while *bytes > self.capacity_bytes
            && let Some(oldest) = oldest_first.pop_front().and_then(|key| by_key.remove(&key))
        {
            *bytes -= oldest.size_bytes();
        }
    }
}

impl View {
    /// Shows `visit` the first events of `range` that the log keeps, within `budget`, and gives what is left of it. It ends
    /// before an event that has to be downloaded, and fails with [`Fault::NotDownloaded`] only if that is the first.
    pub(crate) fn pass(
        &self,
        log: LogId,
        range: Range<Position>,
        pass: Pass,
        budget: Budget,
        visit: impl FnMut(&StoredRef) -> Result<(), Fault>,
    ) -> Result<Range<Position>, Fault> {
        self.go_through(log, range, budget, |first| self.visit(log, first, pass, budget.bytes, visit))
    }

    /// As a pass with [`Pass::Current`] that adds each event to `blocks`. It decodes no event that can go there as it is.
    pub(crate) fn copy(
        &self,
        log: LogId,
        range: Range<Position>,
        budget: Budget,
        blocks: &mut Blocks,
    ) -> Result<Range<Position>, Fault> {
        self.go_through(log, range, budget, |Range { start, end }| {
            let (mut reader, mut next, mut room) = (EventReader::new(self, log), start, budget.bytes);
            let unchanged_below = self.first_changed(log, start..end)?;
            blocks.reserve((end - start) as usize, budget.bytes);
            while next < end {
                if let Some(block) = reader.whole_block(next, unchanged_below)?
                    && let Some(left) = room.checked_sub(block.packed_bytes())
                {
                    tracing::debug!(rare = "whole_block");
                    blocks.push_block(&block);
                    (next, room) = (block.positions.end, left);
                    continue;
                }
                let records = match reader.block(next, end) {
                    Err(Fault::NotDownloaded(_)) if next > start => break,
                    records => records?,
                };
                let size = |end| (records.offset(end) - records.offset(next)) as usize;
                let ends = next + 1..=records.positions().end.min(unchanged_below);
                if let Some(end) = ends.take_while(|&end| size(end) <= room).last() {
                    records.add_to(blocks, next..end);
                    (room, next) = (room - size(end), end);
                    continue;
                }
                let stored = reader.event(next, end)?;
                let bytes = stored.event.size_bytes();
                if bytes > room && next > start {
                    break;
                }
                blocks.push(&stored);
                (next, room) = (next + 1, room.saturating_sub(bytes));
            }
            Ok(next)
        })
    }

    /// The first of `positions` that has been erased or has other tags now, or else their end. Even once it is purged, the
    /// block of an erased event tells how long that was.
    fn first_changed(&self, log: LogId, positions: Range<u64>) -> Result<u64, Fault> {
        let Range { start, end } = positions;
        if start >= end {
            return Ok(end);
        }
        let end =
            self.erased(log, start..end).next().transpose()?.map_or(end, |((_, position), _)| position.0);
        let retagged = self
            .is_retagged(log)
            .then(|| self.scan::<CurrentTags>(log, Position(start)..Position(end)).next());
        Ok(retagged.flatten().transpose()?.map_or(end, |(position, _)| position.0))
    }

    /// Gives `go` the first events of `range` that the log keeps and `budget` allows. It says how far it has got.
    fn go_through(
        &self,
        log: LogId,
        range: Range<Position>,
        budget: Budget,
        go: impl FnOnce(Range<u64>) -> Result<u64, Fault>,
    ) -> Result<Range<Position>, Fault> {
        let kept = self.kept(log, range);
        let end = kept.end.min(kept.start.saturating_add(budget.events.max(1) as u64));
        Ok(Position(self.context.noted(go(kept.start..end))?)..Position(kept.end))
    }

    fn visit(
        &self,
        log: LogId,
        Range { start, end }: Range<u64>,
        pass: Pass,
        most_bytes: usize,
        mut visit: impl FnMut(&StoredRef) -> Result<(), Fault>,
    ) -> Result<u64, Fault> {
        let (mut reader, mut next, mut bytes) = (EventReader::new(self, log), start, 0);
        let (is_retagged, is_erasing) =
            (pass == Pass::Current && self.is_retagged(log), self.is_erasing(log));
        while next < end {
            // Only a segment has a revision, which tells a block from what a purge has made of it.
            let revision = self
                .stored
                .segment_at(log, next)
                .filter(|segment| !is_erasing && segment.record.outline_end_offset.is_none())
                .map(|segment| segment.record.revision);
            let block = match revision.and_then(|revision| self.context.kept.get(log, next, revision)) {
                Some(block) => block,
                None => {
                    let block = match reader.take_block(next, end) {
                        Err(Fault::NotDownloaded(_)) if next > start => return Ok(next),
                        block => Arc::new(block?),
                    };
                    if let Some(revision) = revision.filter(|_| pass == Pass::Ahead) {
                        self.context.kept.insert(log, revision, block.clone());
                    }
                    block
                }
            };
            let mut stored = StoredRef::default();
            while next < end.min(block.positions().end) {
                block.get_into(next, &mut stored).ok_or_else(|| reader.malformed(next))?;
                let mut show = |stored: &StoredRef| {
                    bytes += stored.event.size_bytes();
                    if bytes > most_bytes && next > start { Ok(false) } else { visit(stored).map(|()| true) }
                };
                let fits = match if is_retagged { self.changed_tags(log, stored.position)? } else { None } {
                    None => show(&stored)?,
                    Some(tags) => show(&stored.with_tags(&tags))?,
                };
                if !fits {
                    return Ok(next);
                }
                next += 1;
            }
        }
        Ok(next)
    }
}
