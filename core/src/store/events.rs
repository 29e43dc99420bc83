//! Finds events by position and by time, in memory or in blocks.

use std::ops::Range;

use quorlog_model::encoding::blocks::Block;

use super::View;
use super::extents::{Extent, Place, Places};
use super::gather::Gathered;
use super::layers;
use super::manifest::MANIFEST;
use super::objects::{Object, Reach};
use super::recent::RecentLog;
use super::records::Records;
use super::run::{Access, Tree};
use super::segment::{self, Segment, SharedBlock};
use super::tables::{self, CurrentTags};
use super::times::{BlockTimes, Clock, Times};
use crate::codec;
use crate::fault::Fault;
use crate::model::{LogId, Position, StoredEvent, StoredRef, Tag, Timestamp};

/// The most that one read takes beyond the block it needs.
const READ_AHEAD_BYTES: u64 = 64 << 10;
/// The same in memory.
const COPY_AHEAD_BYTES: usize = 16 << 10;

impl View {
    /// The event at `position`, if the log keeps it.
    pub fn event(&self, log: LogId, position: Position) -> Result<Option<StoredEvent>, Fault> {
        let kept = self.kept(log, position..position.next()).contains(&position.0);
        let read = || Ok(EventReader::new(self, log).event(position.0, 0)?.to_stored());
        self.context.noted(kept.then(read).transpose())
    }

    /// The size of the events that the log keeps from `position` on, as [`super::Span::bytes`] counts it.
    pub fn bytes_from(&self, log: LogId, position: Position) -> Result<u64, Fault> {
        let Some(first) = self.kept(log, position..Position(u64::MAX)).next() else { return Ok(0) };
        let offset = self.context.noted(EventReader::of_outlines(self, log).offset(first))?;
        Ok(self.logs[&log].head_offset - offset)
    }

    /// The lowest position kept whose time by `clock` is at least `time`, or else the head.
    pub(crate) fn position_at(&self, log: LogId, time: Timestamp, clock: Clock) -> Result<Position, Fault> {
        let kept = self.kept(log, Position(0)..Position(u64::MAX));
        let stored = self.context.noted(self.stored_position_at(log, time, clock, kept.start))?;
        let in_memory = || {
            self.recent().rev().find_map(|recent| {
                recent.find(log, |recent| {
                    overlap(recent.records.positions(), &kept)
                        .find(|&position| recent.times(position).by(clock) >= time)
                })
            })
        };
        Ok(Position(stored.or_else(in_memory).unwrap_or(kept.end)))
    }

    /// Segments and blocks each know their own greatest timestamp. A running maximum would be quicker to
    /// search, but one wild timestamp would spoil it for ever, even once trimmed.
    fn stored_position_at(
        &self,
        log: LogId,
        time: Timestamp,
        clock: Clock,
        tail: u64,
    ) -> Result<Option<u64>, Fault> {
        let mut reader = EventReader::of_outlines(self, log);
        let too_early =
            self.stored.segments(log).map(|segment| segment.record).filter(|record| record.latest < time);
        let (head, mut from) = (self.stored.head(log), tail);
        for skipped in too_early.map(|record| record.first..record.end).chain(std::iter::once(head..head)) {
            let kept = from..skipped.start;
            from = from.max(skipped.end);
            if kept.is_empty() {
                continue;
            }
            for row in self.scan::<Extent>(log, Position(kept.start)..Position(kept.end)) {
                let (last, mut extent) = row?;
                if let Some(BlockTimes(times)) = self.get(log, &last)? {
                    extent
                        .blocks
                        .iter_mut()
                        .zip(times)
                        .for_each(|(block, times)| block.latest = times.by(clock));
                }
                let places = Places::of(&extent);
                let blocks = places.from(extent.first).zip(&extent.blocks);
                for (place, _) in blocks.filter(|(_, block)| block.latest >= time) {
                    for position in overlap(place.positions, &kept) {
                        let stored = reader.event(position, 0)?;
                        if Times::of(&stored.event, stored.committed).by(clock) >= time {
                            return Ok(Some(position));
                        }
                    }
                }
            }
        }
        Ok(None)
    }

    /// The blocks around `position`. Older runs hold lower extents, so the oldest run that has any from here on has
    /// the right one, as it was first written. They are cached, unless the caller is on its way to a position `ahead` of them.
    pub(super) fn places(&self, log: LogId, position: u64, ahead: u64) -> Result<Places, Fault> {
        let revision = self.stored.segment_at(log, position).map_or(0, |segment| segment.record.revision);
        if let Some(places) = self.context.extents.get(log, position, revision) {
            return Ok(places);
        }
        let key = tables::key::<Extent>(log, &Position(position));
        for run in self.stored.runs(Tree::Rows) {
            if let Some(cursor) = run.seek(&self.context, Access::DirectData, &key)?
                && cursor.key().starts_with(&key[..tables::PREFIX_BYTES])
            {
                let extent = match revision {
                    0 => cursor.value(&self.context)?.and_then(|value| codec::decode::<Extent>(&value)),
                    _ => self.find(cursor.key())?,
                };
                let mut places = Places::of(&extent.ok_or_else(|| run.malformed())?);
                places.revision = revision;
                if !places.end_before(ahead) {
                    self.context.extents.insert(log, places.clone());
                }
                return Ok(places);
            }
        }
        Err(unlisted(log, position))
    }

    /// The block with these `positions`, which is in no segment.
    pub(super) fn shared_block(&self, log: LogId, positions: Range<u64>) -> Result<Records, Fault> {
        let (first, block) = (positions.start, self.get::<SharedBlock>(log, &Position(positions.end - 1))?);
        block
            .and_then(|block| segment::decode_block(log, positions, &block.0))
            .ok_or_else(|| unlisted(log, first))
    }
}

fn overlap(one: Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

pub(super) fn unlisted(log: LogId, position: u64) -> Fault {
    Fault::damaged(MANIFEST, format!("none of its files holds position {position} of log {log}"))
}

/// Reads positions that one log keeps, and remembers enough to make their neighbours cheap.
pub(super) struct EventReader<'a> {
    view: &'a View,
    log: LogId,
    retagged: bool,
    /// Whether the log's blocks may still hold events that have been erased.
    is_erasing: bool,
    stored_head: u64,
    /// Events below this come from objects. `object` is the last that was used.
    remote_below: u64,
    object: Option<Object>,
    /// The current extent, and its segment.
    places: Places,
    segment: Option<&'a Segment>,
    /// Some blocks of that extent, as they are in the file from `raw_offset` on.
    raw: Vec<u8>,
    raw_offset: u64,
    gathered: Gathered<'a>,
    block: Records,
    /// The block before that, whose memory the next one takes.
    spent: Option<Records>,
    /// Those of the last event, if it has been retagged.
    current_tags: Vec<Tag>,
}

impl<'a> EventReader<'a> {
    pub fn new(view: &'a View, log: LogId) -> Self {
        let remote_below = if matches!(view.reach, Reach::Outlines) { 0 } else { view.outlined(log).below };
        Self { remote_below, ..Self::of_outlines(view, log) }
    }

    /// One that reads as [`View::outlines`] does.
    pub fn of_outlines(view: &'a View, log: LogId) -> Self {
        view.context.demand.note_read(log);
        Self {
            view,
            log,
            retagged: view.is_retagged(log),
            is_erasing: view.is_erasing(log),
            stored_head: view.stored.head(log),
            remote_below: 0,
            object: None,
            places: Places::default(),
            segment: None,
            raw: Vec::new(),
            raw_offset: 0,
            gathered: Gathered::default(),
            block: Records::new(0, 0),
            spent: None,
            current_tags: Vec::new(),
        }
    }

    /// Gets ready for the events at `positions`, which may be far apart.
    pub fn expect(&mut self, positions: &[u64]) {
        if positions.len() > 1 {
            let is_unread = |at: &u64| *at >= self.remote_below && !self.block.positions().contains(at);
            self.gathered.gather(self.view, self.log, positions.iter().copied().filter(is_unread));
        }
    }

    /// The event with its current tags. The caller expects to want all positions below `ahead` next.
    pub fn event(&mut self, position: u64, ahead: u64) -> Result<StoredRef<'_>, Fault> {
        self.block(position, ahead)?;
        let mut stored = self.block.get(position).ok_or_else(|| self.malformed(position))?;
        if self.retagged
            && let Some(CurrentTags(tags)) = self.view.get(self.log, &stored.position)?
        {
            self.current_tags = tags;
            (stored.event.tags, stored.record) = (self.current_tags.iter().map(Tag::borrowed).collect(), &[]);
        }
        Ok(stored)
    }

    /// The block that holds `position`, as [`EventReader::event`] would read it.
    pub fn block(&mut self, position: u64, ahead: u64) -> Result<&Records, Fault> {
        if !self.block.positions().contains(&position) {
            let block = self.take_block(position, ahead)?;
            self.spent = Some(std::mem::replace(&mut self.block, block));
        }
        Ok(&self.block)
    }

    /// The same, read anew for the caller to keep.
    pub fn take_block(&mut self, position: u64, ahead: u64) -> Result<Records, Fault> {
        let mut block = if self.is_remote(position) {
            self.view.object_block(self.log, position, &mut self.object)?.copy(position, ahead, usize::MAX)
        } else if position < self.stored_head {
            self.load(position, ahead)?
        } else {
            // Events in memory are copied, so that no slow reader holds their lock.
            let copy = |log: &RecentLog| {
                let holds = log.records.positions().contains(&position);
                holds.then(|| log.records.copy(position, ahead, COPY_AHEAD_BYTES))
            };
            let found = self.view.recent().find_map(|recent| recent.find(self.log, copy));
            found.expect("a kept event that no checkpoint holds is in memory")
        };
        // An object may be older than an erasure, however far this node's purge has got.
        if self.is_erasing || self.is_remote(position) {
            self.view.erase_in(self.log, &mut block)?;
        }
        Ok(block)
    }

    /// The block of a segment that begins at `position` and ends by `end`, if there is one, checked but not unpacked. It
    /// knows nothing of erasures and changed tags.
    pub fn whole_block(&mut self, position: u64, end: u64) -> Result<Option<Block<'_>>, Fault> {
        let is_in_file = !self.is_remote(position) && position < self.stored_head.min(end);
        if !is_in_file || self.block.positions().contains(&position) {
            return Ok(None);
        }
        let Place { positions, bytes } = self.place(position, end)?;
        let Some(segment) = self.segment.filter(|_| positions.start == position && positions.end <= end)
        else {
            return Ok(None);
        };
        let at = self.fetch(segment, position, &bytes, end)?;
        let (_, body) = segment::open_block(self.log, &positions, &self.raw[at])
            .ok_or_else(|| segment::damaged_block(&segment.file, bytes.start))?;
        Ok(Some(Block { positions, body }))
    }

    /// Whether the event comes from an object.
    pub fn is_remote(&self, position: u64) -> bool {
        position < self.remote_below
    }

    /// The fault of an event that does not decode.
    pub fn malformed(&self, position: u64) -> Fault {
        match self.view.stored.segment_at(self.log, position) {
            Some(segment) => Fault::damaged(&segment.file, format!("event {position} does not decode")),
            None => layers::unwritten_malformed(),
        }
    }

    /// The size of all events before this one, trimmed or not.
    pub fn offset(&mut self, position: u64) -> Result<u64, Fault> {
        self.block(position, 0).map(|block| block.offset(position))
    }

    /// Moves to the extent that holds `position`. A caller that has its `places` saves the reader a lookup.
    pub fn enter(&mut self, position: u64, places: Places) {
        (self.places, self.raw_offset) = (places, u64::MAX);
        self.segment = self.view.stored.segment_at(self.log, position);
    }

    fn load(&mut self, position: u64, ahead: u64) -> Result<Records, Fault> {
        let (segment, Place { positions, bytes }, block) = match self.gathered.block(position) {
            Some((segment, place, block)) => (segment, place.clone(), block),
            None => {
                let place = self.place(position, ahead)?;
                let Some(segment) = self.segment else {
                    return self.view.shared_block(self.log, place.positions);
                };
                let at = self.fetch(segment, position, &place.bytes, ahead)?;
                (segment, place, &self.raw[at])
            }
        };
        segment::decode_block_over(self.spent.take(), self.log, positions, block)
            .ok_or_else(|| segment::damaged_block(&segment.file, bytes.start))
    }

    fn place(&mut self, position: u64, ahead: u64) -> Result<Place, Fault> {
        if !self.places.hold(position) {
            self.enter(position, self.view.places(self.log, position, ahead)?);
        }
        self.places.from(position).next().ok_or_else(|| unlisted(self.log, position))
    }

    /// Has `raw` hold the `bytes` of the block with `position`, and says where.
    fn fetch(
        &mut self,
        segment: &Segment,
        position: u64,
        bytes: &Range<u64>,
        ahead: u64,
    ) -> Result<Range<usize>, Fault> {
        if bytes.start < self.raw_offset || bytes.end > self.raw_offset + self.raw.len() as u64 {
            let wanted =
                |next: &Place| next.positions.start < ahead && next.bytes.end - bytes.end <= READ_AHEAD_BYTES;
            let last =
                (ahead > position).then(|| self.places.from(position).take_while(wanted).last()).flatten();
            self.raw.resize((last.map_or(bytes.end, |last| last.bytes.end) - bytes.start) as usize, 0);
            self.raw_offset = bytes.start;
            let read = self.view.context.files.read_into(&segment.file, bytes.start, &mut self.raw);
            read.inspect_err(|_| self.raw.clear())?;
        }
        Ok((bytes.start - self.raw_offset) as usize..(bytes.end - self.raw_offset) as usize)
    }
}
