//! A segment: a file of one log's events, which only checkpoints append to.
//!
//! ```text
//! segment = header block+
//! block   = log first-position count first-offset body checksum
//! ```
//!
//! Numbers are varints, and [`blocks`] has the body. The checksum is the CRC-32C of the rest of the block, little-endian. A block says
//! where it belongs, so one written to the wrong place is caught. An [`Extent`] row locates a few dozen
//! blocks. Nothing here depends on the node, so equal checkpoints make equal segments. From format 2 on, each
//! checkpoint pads its blocks to the end of a page, so that the next does not write to a page that is synced.
//!
//! A file for each log would cost a checkpoint a sync for each. So a log that has gained little keeps those
//! blocks as rows instead, and they share a run with those of the other logs.

use std::ops::Range;

use quorlog_model::encoding::blocks;

use super::context::Context;
use super::extents::{BlockRecord, EXTENT_BLOCKS, Extent};
use super::file::{Appender, Contents, FileId, Name, Pin};
use super::flush::OwnRows;
use super::pace::Pace;
use super::recent::RecentLog;
use super::records::Records;
use super::times::{BlockTimes, Times};
use super::{Row, Table, View, tables, varint};
use crate::codec::{self, Version, layout};
use crate::fault::Fault;
use crate::model::{LogId, Position, Timestamp};

/// A segment, as the manifest describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SegmentRecord {
    pub log: LogId,
    pub first: u64,
    /// The position after its last.
    pub end: u64,
    /// The greatest timestamp of its events.
    pub latest: Timestamp,
    pub contents: Contents,
    /// See [`Name::revision`].
    pub revision: u64,
    /// The tail as of the last purge. The file has nothing of the events below it.
    pub purged_below: u64,
    /// Set if it has only [outlines](super::objects): the offset of the record that follows its last.
    pub outline_end_offset: Option<u64>,
}

impl SegmentRecord {
    pub fn name(&self, generation: u64) -> Name {
        Name { generation, id: self.id(), revision: self.revision }
    }
    pub fn id(&self) -> FileId {
        FileId::Segment { log: self.log, first: Position(self.first) }
    }
}

#[derive(Clone)]
pub(super) struct Segment {
    pub file: Pin,
    pub record: SegmentRecord,
}

pub(super) fn encode_block(log: LogId, records: &Records, positions: Range<u64>) -> Vec<u8> {
    let packed = records.pack(positions.clone());
    let mut block = Vec::with_capacity(packed.len() + 48);
    for number in [log.0, positions.start, positions.end - positions.start, records.offset(positions.start)] {
        varint::write(number, &mut block);
    }
    blocks::write_body(&packed, &mut block);
    block.extend(codec::checksum(&block).to_le_bytes());
    block
}

/// `None` unless `block` is whole and holds exactly these positions of this log.
pub(super) fn decode_block(log: LogId, positions: Range<u64>, block: &[u8]) -> Option<Records> {
    decode_block_over(None, log, positions, block)
}

/// The same, in the memory of a block that is no longer needed.
pub(super) fn decode_block_over(
    spent: Option<Records>,
    log: LogId,
    positions: Range<u64>,
    block: &[u8],
) -> Option<Records> {
    let (first_offset, body) = open_block(log, &positions, block)?;
    Records::unpack(positions, first_offset, spent, |packed| blocks::read_body(body, packed))
}

/// The offset of its first record and its body, on the terms of [`decode_block`].
pub(super) fn open_block<'a>(log: LogId, positions: &Range<u64>, block: &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (mut rest, sum) = block.split_last_chunk()?;
    if codec::checksum(rest) != u32::from_le_bytes(*sum) {
        return None;
    }
    for expected in [log.0, positions.start, positions.end - positions.start] {
        varint::read(&mut rest).filter(|&found| found == expected)?;
    }
    Some((varint::read(&mut rest)?, rest))
}

pub(super) fn damaged_block(file: &str, offset: u64) -> Fault {
    Fault::damaged(file, format!("the block at byte {offset} is not what was written"))
}

/// A block that is in no segment.
pub(super) struct SharedBlock(pub Vec<u8>);

impl Row for SharedBlock {
    const TABLE: Table = Table::store(6);
    /// Its last position.
    type Key = Position;
}

layout! {
    struct SegmentRecord {
        log: LogId,
        first: u64,
        end: u64,
        latest: Timestamp,
        contents: Contents,
        #[since(2, else = 0)]
        revision: u64,
        #[since(2, else = 0)]
        purged_below: u64,
        #[since(2, "an object store", else = None)]
        outline_end_offset: Option<u64>,
    }
    struct SharedBlock(Vec<u8>)
}

/// Cuts one log's recent events into blocks, and adds the rows that locate them to `rows`.
pub(super) struct Blocks<'a> {
    pub context: &'a Context,
    pub version: Version,
    pub log: LogId,
    pub recent: &'a RecentLog,
    /// Set if some of them may have been erased, which this view then knows.
    pub erasures: Option<&'a View>,
    /// The first event that is in no block yet.
    pub next: u64,
    pub rows: &'a mut OwnRows,
    pub pace: Pace,
}

impl Blocks<'_> {
    pub fn is_done(&self) -> bool {
        self.next >= self.recent.records.positions().end
    }

    /// Appends blocks to `open`, or to a new segment, until they run out or it is full, and syncs it.
    pub fn fill_segment(&mut self, open: Option<&Segment>) -> Result<Segment, Fault> {
        let Context { files, limits, .. } = self.context;
        let (mut record, mut file) = match open {
            Some(open) => (open.record, Appender::resume(files, open.file.clone(), open.record.contents)),
            None => {
                let (latest, contents) = (Timestamp(i64::MIN), Contents::default());
                let record = SegmentRecord {
                    log: self.log,
                    first: self.next,
                    end: self.next,
                    latest,
                    contents,
                    revision: 0,
                    purged_below: 0,
                    outline_end_offset: None,
                };
                (record, Appender::create(files, self.context.name(record.id()))?)
            }
        };
        file.pace = Pace { is_cached: self.context.demand.note_write(self.log), ..self.pace };
        let has_room = |file: &Appender| file.length() < limits.segment_bytes as u64;
        while !self.is_done() && has_room(&file) {
            let latest = self
                .write_extent(file.length(), |_, _, block| file.append(&block).map(|()| has_room(&file)))?;
            record.latest = record.latest.max(latest);
        }
        if !has_room(&file) {
            tracing::debug!(rare = "segment_roll");
        }
        if !self.version.is_first() {
            file.pad_to(limits.page_bytes)?;
        }
        let (file, contents) = file.finish()?;
        Ok(Segment { file, record: SegmentRecord { end: self.next, contents, ..record } })
    }

    /// Makes rows of all the blocks.
    pub fn share(&mut self) -> Result<(), Fault> {
        tracing::debug!(rare = "shared_block");
        let (log, files) = (self.log, &self.context.files);
        while !self.is_done() {
            self.write_extent(0, |rows, last, block| {
                rows.insert(tables::key::<SharedBlock>(log, &last), Some(codec::encode(&SharedBlock(block))));
                files.give_way();
                Ok(true)
            })?;
        }
        Ok(())
    }

    /// Gives blocks to `put`, which says whether it takes another, and returns their greatest timestamp.
    fn write_extent(
        &mut self,
        file_offset: u64,
        mut put: impl FnMut(&mut OwnRows, Position, Vec<u8>) -> Result<bool, Fault>,
    ) -> Result<Timestamp, Fault> {
        let (recent, records) = (self.recent, &self.recent.records);
        let head = records.positions().end;
        let mut extent = Extent { first: self.next, file_offset, blocks: Vec::new() };
        let (mut times, mut takes_more, mut latest) = (BlockTimes(Vec::new()), true, Timestamp(i64::MIN));
        while !self.is_done() && takes_more && extent.blocks.len() < EXTENT_BLOCKS {
            let first = self.next;
            let room = records.offset(first) + self.context.limits.segment_block_bytes as u64;
            self.next = (first + 1..head).find(|&next| records.offset(next + 1) > room).unwrap_or(head);
            let block = match self.erasures {
                None => encode_block(self.log, records, first..self.next),
                Some(view) => {
                    let mut copy = records.copy(first, self.next, usize::MAX);
                    view.erase_in(self.log, &mut copy)?;
                    encode_block(self.log, &copy, first..self.next)
                }
            };
            let greatest =
                (first..self.next).map(|at| recent.times(at)).fold(recent.times(first), Times::latest);
            let (events, bytes) = ((self.next - first) as u32, block.len() as u32);
            extent.blocks.push(BlockRecord { events, bytes, latest: greatest.bound() });
            times.0.push(greatest);
            latest = latest.max(greatest.bound());
            takes_more = put(self.rows, Position(self.next - 1), block)?;
        }
        let last = Position(self.next - 1);
        if !self.version.is_first() && times.is_needed() {
            self.rows.insert(tables::key::<BlockTimes>(self.log, &last), Some(codec::encode(&times)));
        }
        self.rows.insert(tables::key::<Extent>(self.log, &last), Some(codec::encode(&extent)));
        Ok(latest)
    }
}
