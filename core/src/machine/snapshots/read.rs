//! Finding snapshots, and the scan that starts from one.

use std::cmp::Reverse;
use std::ops::{Bound, Range};

use super::sweep::Sweep;
use super::{Shelf, Snapshot, slot};
use crate::failure::Failure;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::logs::{self, LogRef};
use crate::machine::read::{Direction, Scan, ScanRequest};
use crate::model::{LogId, Position, Query};
use crate::store::{Budget, View};

/// A snapshot with its position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shelved {
    /// The last position that it covers.
    pub position: Position,
    /// What was stored.
    pub snapshot: Snapshot,
}

fn find(view: &View, log: &LogRef, key: &[u8]) -> Result<Option<(LogId, Shelf)>, Failure> {
    let Some(log) = logs::lookup(view, log)?.map(|log| log.uid.log) else { return Ok(None) };
    Ok(view.get(log, &key.to_vec())?.map(|shelf| (log, shelf)))
}

fn fetch(view: &View, log: LogId, shelf: u64, position: Position) -> Result<Shelved, Fault> {
    let snapshot = view.get(log, &slot(shelf, position))?.expect("a shelf holds what it lists");
    Ok(Shelved { position, snapshot })
}

/// The key's snapshot with the highest position.
pub fn latest(view: &View, log: &LogRef, key: &[u8]) -> Result<Option<Shelved>, Failure> {
    Ok(find(view, log, key)?.map(|(log, shelf)| fetch(view, log, shelf.id, shelf.highest)).transpose()?)
}

/// The key's latest snapshot, and a scan of the matches above it, both from `view`.
///
/// With no snapshot the scan starts at the tail. If events above the snapshot have been trimmed it is refused.
pub fn scan(
    view: View,
    log: LogRef,
    key: &[u8],
    query: Query,
    limits: &Limits,
) -> Result<(Option<Shelved>, Scan), Failure> {
    let snapshot = latest(&view, &log, key)?;
    let from = snapshot.as_ref().map(|snapshot| snapshot.position.next());
    let request = ScanRequest { log, query, from, limit: None, direction: Direction::Forwards };
    Ok((snapshot, Scan::new(view, request, limits)?))
}

/// Up to `most` keys that have snapshots and sort after `after`, in order, each with its highest position.
pub fn keys(
    view: &View,
    log: &LogRef,
    after: Option<Vec<u8>>,
    most: usize,
) -> Result<Vec<(Vec<u8>, Position)>, Failure> {
    let Some(log) = logs::lookup(view, log)? else { return Ok(Vec::new()) };
    let start = after.map_or(Bound::Unbounded, Bound::Excluded);
    let rows = view.scan::<Shelf>(log.uid.log, (start, Bound::Unbounded)).take(most);
    Ok(rows.map(|row| row.map(|(key, shelf)| (key, shelf.highest))).collect::<Result<_, _>>()?)
}

/// One key's snapshots in one view, highest first.
#[derive(Debug)]
pub struct Listing {
    view: View,
    log: LogId,
    shelf: u64,
    /// The next to return.
    ahead: Option<Shelved>,
    /// Every row here is wanted.
    unread: Range<Position>,
    /// The wanted ones below that, among rows that a sweep has yet to erase.
    spared: Vec<Position>,
}

impl Listing {
    /// Lists the snapshots whose positions are in `range`.
    pub fn new(view: View, log: &LogRef, key: &[u8], range: Range<Position>) -> Result<Self, Failure> {
        let found = find(&view, log, key)?;
        let (unread, spared) = Default::default();
        let mut listing = Self { view, log: LogId::CLUSTER, shelf: 0, ahead: None, unread, spared };
        let Some((log, shelf)) = found else { return Ok(listing) };
        let mut unread = range.start.max(shelf.lowest)..range.end.min(shelf.highest.next());
        if let Some(sweep) = listing.view.get::<Sweep>(log, &shelf.id)? {
            listing.spared.extend(sweep.spared.into_iter().filter(|position| unread.contains(position)));
            unread.start = unread.start.max(sweep.end);
        }
        (listing.log, listing.shelf, listing.unread) = (log, shelf.id, unread);
        listing.ahead = listing.next_snapshot()?;
        Ok(listing)
    }

    /// Whether every snapshot has been returned.
    pub fn is_done(&self) -> bool {
        self.ahead.is_none()
    }

    /// The next snapshots. Only a page of one can be over the budget.
    pub fn next_page(&mut self, budget: Budget) -> Result<Vec<Shelved>, Fault> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        while let Some(next) = &self.ahead {
            bytes += next.snapshot.size_bytes();
            if !page.is_empty() && (page.len() >= budget.events || bytes > budget.bytes) {
                break;
            }
            let following = self.next_snapshot()?;
            page.extend(std::mem::replace(&mut self.ahead, following));
        }
        Ok(page)
    }

    fn next_snapshot(&mut self) -> Result<Option<Shelved>, Fault> {
        if !self.unread.is_empty() {
            let slots =
                slot(self.shelf, Position(self.unread.end.0 - 1))..=slot(self.shelf, self.unread.start);
            if let Some(((_, Reverse(position)), snapshot)) =
                self.view.scan::<Snapshot>(self.log, slots).next().transpose()?
            {
                self.unread.end = Position(position.cast_unsigned());
                return Ok(Some(Shelved { position: self.unread.end, snapshot }));
            }
            self.unread = Range::default();
        }
        self.spared.pop().map(|position| fetch(&self.view, self.log, self.shelf, position)).transpose()
    }
}
