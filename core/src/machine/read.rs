//! Cursors over a log: a [`Scan`] of one moment, and a [`Subscription`] that follows the log.
//!
//! Both hand out bounded pages, so a slow reader holds a position and not a queue. A subscription has no
//! separate live mode: it reads each new view from where it stopped, so there is no switch to get wrong.

use std::ops::Range;

use super::events::check_query;
use super::history;
use super::logs::{self, Expect, LogInfo, LogRef};
use super::state::signal::Signal;
use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::filter::Selector;
use crate::limits::Limits;
use crate::model::{LogId, LogUid, Position, Query, StoredEvent, Timestamp};
use crate::store::{Budget, Clock, Collector, Page, View};

pub use crate::store::Direction;

/// However few events a filtered page may hold, it tests this many.
const LEAST_TESTED: usize = 256;

/// What to scan.
#[derive(Clone, Debug)]
pub struct ScanRequest {
    /// The log.
    pub log: LogRef,
    /// The events wanted.
    pub query: Query,
    /// Inclusive. `None` is the tail, or the newest event when reading backwards.
    pub from: Option<Position>,
    /// The most events wanted.
    pub limit: Option<u64>,
    /// The order.
    pub direction: Direction,
}

/// The matches of a query in one view.
#[derive(Clone, Debug)]
pub struct Scan {
    view: View,
    log: Option<LogInfo>,
    query: Query,
    direction: Direction,
    unread: Range<Position>,
    wanted: u64,
    selector: Option<Selector>,
}

pub(super) fn check_kept(log: &LogInfo, from: Position) -> Result<(), Failure> {
    let LogInfo { name, tail, .. } = log;
    if from < *tail {
        return Reason::Trimmed { tail: *tail }.refuse(format!(
            "position {from} of the log {name:?} has been trimmed; the oldest kept is {tail}"
        ));
    }
    Ok(())
}

/// The lowest position whose event's own timestamp is at or after `time`, or else the head.
///
/// Writers choose timestamps, so later events may have earlier ones. An event with none goes by its commit time.
pub fn position_at(view: &View, log: &LogRef, time: Timestamp) -> Result<Position, Failure> {
    let Some(log) = logs::lookup(view, log)? else { return Ok(Position(0)) };
    Ok(view.position_at(log.uid.log, time, Clock::OwnOrCommit)?)
}

/// As [`position_at`], for readers to whom every event has a timestamp: one with none has the timestamp 0.
pub fn position_at_own_time(view: &View, log: &LogRef, time: Timestamp) -> Result<Position, Failure> {
    let Some(log) = logs::lookup(view, log)? else { return Ok(Position(0)) };
    Ok(view.position_at(log.uid.log, time, Clock::Own)?)
}

/// A position that comes with the log's id is from this history. Any other may be from before a restore.
fn check_start(
    view: &View,
    named: &LogRef,
    log: Option<&LogInfo>,
    from: Option<Position>,
) -> Result<(), Failure> {
    match (from, named.expect) {
        (None, _) | (_, Expect::Exactly(_)) => Ok(()),
        (Some(from), _) => history::check_start(view, &named.name, log.map(|log| log.uid.log), from),
    }
}

impl Scan {
    /// Starts a scan of `view`. It is linearizable if the view came from a read request.
    pub fn new(view: View, request: ScanRequest, limits: &Limits) -> Result<Self, Failure> {
        let ScanRequest { log: named, query, from, limit, direction } = request;
        check_query(&query, limits)?;
        let log = logs::lookup(&view, &named)?;
        if direction == Direction::Forwards {
            check_start(&view, &named, log.as_ref(), from)?;
        }
        let mut unread = Range::default();
        if let Some(log) = &log {
            from.map_or(Ok(()), |from| check_kept(log, from))?;
            unread = match direction {
                Direction::Forwards => from.unwrap_or(log.tail)..log.head,
                Direction::Backwards => log.tail..from.map_or(log.head, |from| from.next().min(log.head)),
            };
        }
        Ok(Self { view, log, query, direction, unread, wanted: limit.unwrap_or(u64::MAX), selector: None })
    }

    /// As [`Scan::new`], for a read that a decision will rest on. If it reaches back to the start of the log,
    /// it is refused where a condition over the whole history would be, and otherwise goes as far as the tail.
    pub fn for_decision(view: View, mut request: ScanRequest, limits: &Limits) -> Result<Self, Failure> {
        if request.direction == Direction::Forwards {
            request.from = request.from.filter(|from| *from > Position(0));
        }
        if (request.from.is_none() || request.direction == Direction::Backwards)
            && let Some(log) = logs::lookup(&view, &request.log)?
        {
            history::check_whole(&log.name, log.tail, log.trimmed)?;
        }
        Self::new(view, request, limits)
    }

    /// Gives only the matches that `selector` passes. Finding where its range of time starts may read the disk.
    pub fn filtered(mut self, selector: Selector) -> Result<Self, Fault> {
        if let Some((log, since)) = self.log().zip(selector.since) {
            self.unread.start =
                self.unread.start.max(self.view.position_at(log.log, since, Clock::OwnOrCommit)?);
        }
        Ok(Self { selector: Some(selector), ..self })
    }

    /// Whether it has a filter, and so may work long on few events.
    pub fn is_filtered(&self) -> bool {
        self.selector.is_some()
    }

    /// The `from` of a scan that goes on where this one has got to, unless it is done.
    pub fn next(&self) -> Option<Position> {
        (!self.is_done()).then(|| match self.direction {
            Direction::Forwards => self.unread.start,
            Direction::Backwards => Position(self.unread.end.0 - 1),
        })
    }

    /// The log's id; `None` for the default log before its first write.
    pub fn log(&self) -> Option<LogUid> {
        self.log.as_ref().map(|log| log.uid)
    }

    /// The head at which the scan was cut: the `since` of a condition that rests on it.
    pub fn head(&self) -> Position {
        self.log.as_ref().map_or_else(Position::default, |log| log.head)
    }

    /// Whether every match has been returned.
    pub fn is_done(&self) -> bool {
        self.unread.is_empty() || self.wanted == 0
    }

    /// Moves to `newer` if that would give the same events, but for erasures, and says whether it did. A view keeps the changes
    /// of its time in memory, so a slow reader should not stay on one.
    pub fn refresh(&mut self, newer: View) -> bool {
        let Some(LogUid { log, .. }) = self.log() else { return false };
        let is_same = newer.applied().index >= self.view.applied().index
            && newer.span(log).is_some_and(|span| span.tail <= self.unread.start)
            && !newer.is_retagged(log);
        if is_same {
            self.view = newer;
        }
        is_same
    }

    /// Whether it keeps files from deletion that a purge has replaced in `newer`.
    pub fn holds_up_purge(&self, newer: &View) -> bool {
        self.view.purged() < newer.purged()
    }

    /// The next matches. A page can be empty before the end, as its work is bounded too.
    pub fn next_page(&mut self, budget: Budget) -> Result<Vec<StoredEvent>, Fault> {
        self.collect_page(budget)
    }

    /// As [`Scan::next_page`], into any collector.
    pub fn collect_page<Events: Collector>(&mut self, budget: Budget) -> Result<Events, Fault> {
        let budget = Budget { events: self.wanted.min(budget.events as u64) as usize, ..budget };
        let Some(log) = self.log().filter(|_| !self.is_done()) else { return Ok(Events::with_room(budget)) };
        let (unread, selector) = (self.unread.clone(), self.selector.as_ref());
        let page: Page<Events> =
            select(&self.view, log.log, &self.query, selector, unread, self.direction, budget)?;
        self.unread = page.rest;
        self.wanted -= page.events.count() as u64;
        Ok(page.events)
    }
}

/// The first matches in `range` that pass `selector`. Any that `budget` has no room for count as unread.
fn select<Events: Collector>(
    view: &View,
    log: LogId,
    query: &Query,
    selector: Option<&Selector>,
    range: Range<Position>,
    direction: Direction,
    budget: Budget,
) -> Result<Page<Events>, Fault> {
    let Some(selector) = selector else { return view.collect(log, query, range, direction, budget) };
    let tested: Page = view.collect(
        log,
        query,
        range,
        direction,
        Budget { events: budget.events.max(LEAST_TESTED), ..budget },
    )?;
    let (mut events, mut rest) = (Events::with_room(budget), tested.rest);
    for stored in tested.events {
        if events.count() >= budget.events.max(1) {
            match direction {
                Direction::Forwards => rest.start = stored.position,
                Direction::Backwards => rest.end = stored.position.next(),
            }
            break;
        }
        if selector.passes(&stored) {
            events.add(&stored.borrowed());
        }
    }
    Ok(Page { events, rest })
}

/// The matches of a query from a position on, in ever newer views.
#[derive(Clone, Debug)]
pub struct Subscription {
    log: LogRef,
    query: Query,
    next: Position,
    caught_up: bool,
    selector: Option<Selector>,
}

impl Subscription {
    /// Starts at `from`, or at the tail. From here on it follows this log, not whichever has its name.
    pub fn new(
        view: &View,
        log: LogRef,
        query: Query,
        from: Option<Position>,
        limits: &Limits,
    ) -> Result<Self, Failure> {
        check_query(&query, limits)?;
        check_start(view, &log, logs::lookup(view, &log)?.as_ref(), from)?;
        let mut subscription =
            Self { log, query, next: from.unwrap_or_default(), caught_up: false, selector: None };
        if let Some(log) = subscription.find_log(view)? {
            subscription.next = from.unwrap_or(log.tail);
            check_kept(&log, subscription.next)?;
        }
        Ok(subscription)
    }

    /// As [`Scan::filtered`].
    pub fn filtered(mut self, view: &View, selector: Selector) -> Result<Self, Fault> {
        if let Some((log, since)) = self.log().zip(selector.since) {
            self.next = self.next.max(view.position_at(log.log, since, Clock::OwnOrCommit)?);
        }
        Ok(Self { selector: Some(selector), ..self })
    }

    /// As [`Scan::is_filtered`].
    pub fn is_filtered(&self) -> bool {
        self.selector.is_some()
    }

    fn find_log(&mut self, view: &View) -> Result<Option<LogInfo>, Failure> {
        let found = logs::lookup(view, &self.log)?;
        if let Some(log) = &found {
            self.log.expect = Expect::Exactly(log.uid);
        }
        Ok(found)
    }

    /// The log's id; `None` for the default log before its first write.
    pub fn log(&self) -> Option<LogUid> {
        match self.log.expect {
            Expect::Exactly(uid) => Some(uid),
            Expect::Existing | Expect::OrCreate => None,
        }
    }

    /// Every match below this has been returned.
    pub fn next(&self) -> Position {
        self.next
    }

    /// Whether the last page reached the head of its view.
    pub fn is_caught_up(&self) -> bool {
        self.caught_up
    }

    /// What to wait for once caught up. They change only when [`Subscription::log`] does.
    pub fn signals(&self) -> Vec<Signal> {
        let mut signals = self.log().map_or_else(Vec::new, |uid| Signal::of_query(uid.log, &self.query));
        signals.push(Signal::catalog(&self.log.name));
        signals
    }

    /// The next matches in `view`, which must be no older than the views before it.
    pub fn next_page(&mut self, view: &View, budget: Budget) -> Result<Vec<StoredEvent>, Failure> {
        self.collect_page(view, budget)
    }

    /// As [`Subscription::next_page`], into any collector.
    pub fn collect_page<Events: Collector>(
        &mut self,
        view: &View,
        budget: Budget,
    ) -> Result<Events, Failure> {
        let Some(log) = self.find_log(view)?.filter(|log| self.next < log.head) else {
            self.caught_up = true;
            return Ok(Events::with_room(Budget { events: 0, bytes: 0 }));
        };
        check_kept(&log, self.next)?;
        let (unread, selector) = (self.next..log.head, self.selector.as_ref());
        let budget =
            Budget { events: (log.head.0 - self.next.0).min(budget.events as u64) as usize, ..budget };
        let page: Page<Events> =
            select(view, log.uid.log, &self.query, selector, unread, Direction::Forwards, budget)?;
        self.caught_up = page.rest.is_empty();
        self.next = if self.caught_up { log.head } else { page.rest.start };
        Ok(page.events)
    }
}
