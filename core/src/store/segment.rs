//! A segment: a file of one log's events, which only checkpoints append to.
//!
//! ```text
//! segment = header block+
//! block   = log first-position count first-offset codec body checksum
//! body    = packed records                       codec 0
//!         | packed-length lz4(packed records)    codec 1
//! ```
//!
//! Numbers are varints. The checksum is the CRC-32C of the rest of the block, little-endian. A block says
//! where it belongs, so one written to the wrong place is caught. An [`Extent`] row locates a few dozen
//! blocks. Nothing here depends on the node, so equal checkpoints make equal segments.

use std::ops::Range;

use super::context::Context;
use super::extents::{BlockRecord, EXTENT_BLOCKS, Extent};
use super::file::{Appender, Contents, FileId, Pin};
use super::recent::RecentLog;
use super::records::Records;
use super::times::{BlockTimes, Times};
use super::varint;
use crate::codec::{self, layout};
use crate::fault::Fault;
use crate::model::{LogId, Position, Timestamp};

const PLAIN: u64 = 0;
const LZ4: u64 = 1;
/// LZ4 cannot shrink anything by more than this.
const LZ4_BEST_RATIO: usize = 256;
/// Compression must save one part in this many to be worth undoing on every read.
const WORTHWHILE_SAVING: usize = 16;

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
}

layout! {
    struct SegmentRecord { log: LogId, first: u64, end: u64, latest: Timestamp, contents: Contents }
}

impl SegmentRecord {
    pub fn id(&self) -> FileId {
        FileId::Segment(self.log, Position(self.first))
    }
}

#[derive(Clone)]
pub(super) struct Segment {
    pub file: Pin,
    pub record: SegmentRecord,
}

fn encode_block(log: LogId, records: &Records, positions: Range<u64>) -> Vec<u8> {
    let packed = records.pack(positions.clone());
    let compressed = lz4_flex::block::compress(&packed);
    let mut block = Vec::with_capacity(packed.len() + 48);
    for number in [log.0, positions.start, positions.end - positions.start, records.offset(positions.start)] {
        varint::write(number, &mut block);
    }
    if compressed.len() + packed.len() / WORTHWHILE_SAVING < packed.len() {
        varint::write(LZ4, &mut block);
        varint::write(packed.len() as u64, &mut block);
        block.extend_from_slice(&compressed);
    } else {
        varint::write(PLAIN, &mut block);
        block.extend_from_slice(&packed);
    }
    block.extend(codec::checksum(&block).to_le_bytes());
    block
}

/// `None` unless `block` is whole and holds exactly these positions of this log.
pub(super) fn decode_block(log: LogId, positions: Range<u64>, block: &[u8]) -> Option<Records> {
    let (mut rest, sum) = block.split_last_chunk()?;
    if codec::checksum(rest) != u32::from_le_bytes(*sum) {
        return None;
    }
    for expected in [log.0, positions.start, positions.end - positions.start] {
        varint::read(&mut rest).filter(|&found| found == expected)?;
    }
    let first_offset = varint::read(&mut rest)?;
    let packed = match varint::read(&mut rest)? {
        PLAIN => rest.to_vec(),
        LZ4 => {
            let length =
                varint::read_length(&mut rest).filter(|length| length / LZ4_BEST_RATIO <= block.len())?;
            lz4_flex::block::decompress(rest, length).ok()?
        }
        _ => return None,
    };
    Records::unpack(positions, first_offset, packed)
}

/// Appends recent events from `from` on to `open`, or to a new segment, until they run out or it is full.
/// Syncs it, and adds its new extents to `extents` under their last positions.
pub(super) fn fill(
    context: &Context,
    log: LogId,
    open: Option<&Segment>,
    recent: &RecentLog,
    from: u64,
    extents: &mut Vec<(Position, Extent, BlockTimes)>,
) -> Result<Segment, Fault> {
    let (mut record, mut file) = match open {
        Some(open) => {
            (open.record, Appender::resume(&context.files, open.file.clone(), open.record.contents))
        }
        None => {
            let (latest, contents) = (Timestamp(i64::MIN), Contents::default());
            let record = SegmentRecord { log, first: from, end: from, latest, contents };
            (record, Appender::create(&context.files, context.name(record.id()))?)
        }
    };
    let (records, head) = (&recent.records, recent.records.positions().end);
    let mut full = false;
    while record.end < head && !full {
        let mut extent = Extent { first: record.end, file_offset: file.length(), blocks: Vec::new() };
        let mut times = Vec::new();
        while record.end < head && !full && extent.blocks.len() < EXTENT_BLOCKS {
            let first = record.end;
            let room = records.offset(first) + context.limits.segment_block_bytes as u64;
            record.end = (first + 1..head).find(|&next| records.offset(next + 1) > room).unwrap_or(head);
            let block = encode_block(log, records, first..record.end);
            let greatest =
                (first..record.end).map(|at| recent.times(at)).fold(recent.times(first), Times::latest);
            let latest = greatest.bound();
            times.push(greatest);
            file.append(&block)?;
            extent.blocks.push(BlockRecord {
                events: (record.end - first) as u32,
                bytes: block.len() as u32,
                latest,
            });
            record.latest = record.latest.max(latest);
            full = file.length() >= context.limits.segment_bytes as u64;
        }
        extents.push((Position(record.end - 1), extent, BlockTimes(times)));
    }
    if full {
        tracing::debug!(rare = "segment_roll");
    }
    let (file, contents) = file.finish()?;
    Ok(Segment { file, record: SegmentRecord { contents, ..record } })
}
