//! Reads the blocks of several scattered events at once.
//!
//! One after another, each block that the page cache lacks would cost a wait for the device. Here all are asked for
//! first, so the device has them in hand together. Whatever goes wrong is left for the event's own read to report.

use std::ops::Range;

use smallvec::SmallVec;

use super::View;
use super::extents::Place;
use super::segment::Segment;
use crate::model::LogId;

/// The events whose blocks are read together.
pub(super) const GATHERED: usize = 16;

/// Larger blocks are not worth reading before they are known to fit in the page.
const MOST_BYTES: usize = 64 << 10;

/// Blocks of one log's segments, as they are in their files.
#[derive(Default)]
pub(super) struct Gathered<'a> {
    /// Each with its place in `bytes`.
    blocks: Vec<(&'a Segment, Place, Range<usize>)>,
    bytes: Vec<u8>,
}

impl<'a> Gathered<'a> {
    /// Replaces its blocks by those of `positions` that the page cache has, and has the others fetched into that.
    pub fn gather(&mut self, view: &'a View, log: LogId, positions: impl Iterator<Item = u64>) {
        let (Self { blocks, bytes }, mut end) = (self, 0);
        blocks.clear();
        let in_segment = |at| {
            let segment = view.stored.segment_at(log, at)?;
            Some((segment, (at, segment.record.revision)))
        };
        let (segments, wanted): (SmallVec<[_; GATHERED]>, SmallVec<[_; GATHERED]>) =
            positions.filter_map(in_segment).unzip();
        let cached = view.context.extents.blocks(log, &wanted);
        blocks.reserve(wanted.len());
        for ((segment, (position, _)), cached) in segments.into_iter().zip(wanted).zip(cached) {
            if blocks.last().is_some_and(|(_, last, _)| last.positions.contains(&position)) {
                continue;
            }
            let load = || view.places(log, position, 0).ok()?.from(position).next();
            let Some(place) = cached.or_else(load) else { continue };
            let at = end..end + (place.bytes.end - place.bytes.start) as usize;
            if at.end <= MOST_BYTES {
                end = at.end;
                blocks.push((segment, place, at));
            }
        }
        bytes.resize(end, 0);
        blocks.retain(|(segment, place, at)| {
            view.context.files.read_at_once(&segment.file, place.bytes.start, &mut bytes[at.clone()])
        });
    }

    /// The block that holds `position`, not yet checked.
    pub fn block(&self, position: u64) -> Option<(&'a Segment, &Place, &[u8])> {
        let found = self.blocks.iter().find(|(_, place, _)| place.positions.contains(&position));
        found.map(|(segment, place, at)| (*segment, place, &self.bytes[at.clone()]))
    }
}
