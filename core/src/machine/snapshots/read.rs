//! Finding snapshots, and the scan that starts from one.

use std::cmp::Reverse;
use std::ops::{Bound, Range};

use quorlog_model::snapshots::{Snapshot, StoredSnapshot};

use super::sweep::Sweep;
use super::{HeadAtUpgrade, Marker, Series, slot};
use crate::failure::Failure;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::logs::{self, LogRef};
use crate::machine::read::{Direction, Scan, ScanRequest};
use crate::model::{LogId, Position, Query};
use crate::store::{Budget, View};

fn find(view: &View, log: &LogRef, key: &[u8]) -> Result<Option<(LogId, Series)>, Failure> {
    let Some(log) = logs::lookup(view, log)?.map(|log| log.uid.log) else { return Ok(None) };
    Ok(view.get(log, &key.to_vec())?.map(|series| (log, series)))
}

fn fetch(view: &View, log: LogId, series: u64, position: Position) -> Result<StoredSnapshot, Fault> {
    let snapshot = view.require(log, &slot(series, position))?;
    Ok(StoredSnapshot { position, snapshot })
}

/// The key's snapshot with the highest position.
pub fn latest(view: &View, log: &LogRef, key: &[u8]) -> Result<Option<StoredSnapshot>, Failure> {
    Ok(find(view, log, key)?.map(|(log, series)| fetch(view, log, series.id, series.highest)).transpose()?)
}

/// Axon Framework files a snapshot under the first position that it does not cover, and says so with this.
const FILED_UNDER_NEXT: (&str, &str) = ("__AxonFramework__:Position-Type", "GIP");

/// The first position that `stored` does not cover. It is one of the key's snapshots in `view`.
pub fn read_from(
    view: &View,
    log: &LogRef,
    key: &[u8],
    stored: &StoredSnapshot,
) -> Result<Position, Failure> {
    let next = filed_next(stored);
    let Some((log, series)) = find(view, log, key)? else { return Ok(next) };
    let head = match view.get::<Marker>(log, &(series.id, stored.position))?.and_then(|marker| marker.head) {
        Some(head) => head,
        None => {
            view.get(log, &())?.map_or(view.span(log).unwrap_or_default().head, |HeadAtUpgrade(head)| head)
        }
    };
    Ok(next.min(head))
}

/// The first position that it would not cover, had the log reached that far when it was stored.
fn filed_next(StoredSnapshot { position, snapshot }: &StoredSnapshot) -> Position {
    let (name, value) = FILED_UNDER_NEXT;
    if snapshot.metadata.get(name).is_some_and(|found| found == value) { *position } else { position.next() }
}

/// Where to file `stored` in a copy of the whole log, so that it covers the same events. `None` if it covers none.
pub fn position_in_copy(
    view: &View,
    log: &LogRef,
    key: &[u8],
    stored: &StoredSnapshot,
) -> Result<Option<Position>, Failure> {
    let uncovered = filed_next(stored).0 - read_from(view, log, key, stored)?.0;
    Ok(stored.position.0.checked_sub(uncovered).map(Position))
}

/// The key's latest snapshot, and a scan of the matches that it does not cover, both from `view`.
///
/// The two are a whole history, so the scan is refused as [`Scan::for_decision`] is.
pub fn scan(
    view: View,
    log: LogRef,
    key: &[u8],
    query: Query,
    limits: &Limits,
) -> Result<(Option<StoredSnapshot>, Scan), Failure> {
    let snapshot = latest(&view, &log, key)?;
    let from = snapshot.as_ref().map(|snapshot| read_from(&view, &log, key, snapshot)).transpose()?;
    let request = ScanRequest { log, query, from, limit: None, direction: Direction::Forwards };
    Ok((snapshot, Scan::for_decision(view, request, limits)?))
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
    let rows = view.scan::<Series>(log.uid.log, (start, Bound::Unbounded)).take(most);
    Ok(rows.map(|row| row.map(|(key, series)| (key, series.highest))).collect::<Result<_, _>>()?)
}

/// One key's snapshots in one view, highest first.
#[derive(Debug)]
pub struct Listing {
    view: View,
    log: LogId,
    series: u64,
    /// The next to return.
    ahead: Option<StoredSnapshot>,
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
        let mut listing = Self { view, log: LogId::CLUSTER, series: 0, ahead: None, unread, spared };
        let Some((log, series)) = found else { return Ok(listing) };
        let mut unread = range.start.max(series.lowest)..range.end.min(series.highest.next());
        if let Some(sweep) = listing.view.get::<Sweep>(log, &series.id)? {
            listing.spared.extend(sweep.spared.into_iter().filter(|position| unread.contains(position)));
            unread.start = unread.start.max(sweep.end);
        }
        (listing.log, listing.series, listing.unread) = (log, series.id, unread);
        listing.ahead = listing.next_snapshot()?;
        Ok(listing)
    }

    /// Whether every snapshot has been returned.
    pub fn is_done(&self) -> bool {
        self.ahead.is_none()
    }

    /// The next snapshots. Only a page of one can be over the budget.
    pub fn next_page(&mut self, budget: Budget) -> Result<Vec<StoredSnapshot>, Fault> {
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

    fn next_snapshot(&mut self) -> Result<Option<StoredSnapshot>, Fault> {
        if !self.unread.is_empty() {
            let slots =
                slot(self.series, Position(self.unread.end.0 - 1))..=slot(self.series, self.unread.start);
            if let Some(((_, Reverse(position)), snapshot)) =
                self.view.scan::<Snapshot>(self.log, slots).next().transpose()?
            {
                self.unread.end = Position(position.cast_unsigned());
                return Ok(Some(StoredSnapshot { position: self.unread.end, snapshot }));
            }
            self.unread = Range::default();
        }
        self.spared.pop().map(|position| fetch(&self.view, self.log, self.series, position)).transpose()
    }
}
