//! Which events have been erased.
//!
//! Each has a row for good, even once its log is gone, so that restoring an earlier backup can erase it again. Reads
//! look at these rows only until a [purge](super::purge) has written the event's block again. From then on the block
//! itself says so, and only a read that would send it whole still looks.

use std::collections::BTreeSet;
use std::ops::Range;

use super::postings::pair_term;
use super::records::Records;
use super::tables::CurrentTags;
use super::view::Scan;
use super::{Budget, Pass, Row, Store, Table, View, layers, tag_term};
use crate::codec::layout;
use crate::fault::Fault;
use crate::model::{EventRef, LogId, Position, StoredEvent};

/// An erased event, filed in [`LogId::CLUSTER`].
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Erased {
    /// The terms of the tags that it has lost. The tags themselves may be what had to go.
    pub untagged: BTreeSet<u64>,
}

impl Row for Erased {
    const TABLE: Table = Table::store(7);
    type Key = (LogId, Position);
}

layout! {
    struct Erased { untagged: BTreeSet<u64> }
}

impl Erased {
    /// What this leaves of `event`.
    pub fn of<'a>(&self, mut event: EventRef<'a>) -> EventRef<'a> {
        event.tags.retain(|tag| !self.untagged.contains(&pair_term(*tag)));
        event.erased()
    }
}

impl Store {
    /// Erases an event that `log` keeps. The caller asks for the purge.
    pub(crate) fn erase(&mut self, log: LogId, stored: &StoredEvent, erased: &Erased) -> Result<(), Fault> {
        assert!(self.view.active.purges.contains(&log), "reads look for erasures only while a purge is due");
        let mut row = self.view.get::<Erased>(LogId::CLUSTER, &(log, stored.position))?.unwrap_or_default();
        row.untagged.extend(&erased.untagged);
        // Its block still has the tags that were removed from it earlier.
        if self.view.is_retagged(log) {
            let (only, one) = (stored.position..stored.position.next(), Budget { events: 1, bytes: 1 });
            self.view.outlines().pass(log, only, Pass::AsStored, one, |first| {
                let kept = stored.event.borrowed().tags;
                let removed = first.event.tags.iter().filter(|tag| !kept.iter().any(|kept| kept == *tag));
                row.untagged.extend(removed.copied().map(pair_term));
                Ok(())
            })?;
        }
        self.put(LogId::CLUSTER, &(log, stored.position), &row);
        // The next checkpoint may have to hold the event's block.
        self.pending_bytes += self.view.context.limits.segment_block_bytes.max(stored.event.size_bytes());
        if self.view.is_retagged(log)
            && let Some(CurrentTags(mut tags)) = self.view.get(log, &stored.position)?
        {
            tags.retain(|tag| !erased.untagged.contains(&tag_term(tag)));
            self.put(log, &stored.position, &CurrentTags(tags));
        }
        Ok(())
    }
}

impl View {
    /// Whether some block of `log` may still hold an event that has been erased.
    pub(super) fn is_erasing(&self, log: LogId) -> bool {
        self.recent().any(|recent| recent.purges.contains(&log))
            || self.stored.purges.segments.range((log, 0)..=(log, u64::MAX)).next().is_some()
    }

    /// The rows of the events at these positions of `log`.
    pub(super) fn erased(&self, log: LogId, positions: Range<u64>) -> Scan<Erased> {
        self.scan(LogId::CLUSTER, (log, Position(positions.start))..(log, Position(positions.end)))
    }

    /// Empties those events of a block of `log` that have been erased.
    pub(super) fn erase_in(&self, log: LogId, block: &mut Records) -> Result<(), Fault> {
        for row in self.erased(log, block.positions()) {
            let ((_, position), erased) = row?;
            block.erase(position.0, |event| erased.of(event)).ok_or_else(layers::unwritten_malformed)?;
        }
        Ok(())
    }
}
