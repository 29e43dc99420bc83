//! Reads the blocks of several scattered events at once.
//!
//! One after another, each block that the page cache lacks would cost a wait for the device. Here all are asked for
//! first, so the device has them in hand together. Whatever goes wrong is left for the event's own read to report.

use std::ops::Range;

use super::View;
use super::extents::Place;
use super::segment::Segment;
use crate::model::LogId;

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
        blocks.reserve(positions.size_hint().1.unwrap_or(0));
        let mut extents = None;
        for position in positions {
            let is_new = blocks.last().is_none_or(|(_, last, _)| !last.positions.contains(&position));
            let Some(segment) = view.stored.segment_at(log, position).filter(|_| is_new) else { continue };
            let cached = extents.get_or_insert_with(|| view.context.extents.read());
            let place = match cached.get(log, position, segment.record.revision) {
                Some(places) => places.from(position).next(),
                None => {
                    // Loading the extent takes the same lock.
                    extents = None;
                    view.places(log, position, 0).ok().and_then(|places| places.from(position).next())
                }
            };
            let Some(place) = place else { continue };
            let at = end..end + (place.bytes.end - place.bytes.start) as usize;
            if at.end <= MOST_BYTES {
                end = at.end;
                blocks.push((segment, place, at));
            }
        }
        drop(extents);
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
