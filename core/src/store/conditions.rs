//! The first match of a condition, found a bounded number of steps at a time.
//!
//! A search can be long: two common tags may never meet, and a tag that has been removed leaves its postings.
//! But events never change, so what a search has [`Cleared`] stays clear, unless an event there gains a tag.
//! [`Addition`] rows say which have. So a search can go on in a later view, on another node, and inside apply.
//!
//! A node also remembers how far its long searches have cleared each criterion, and begins the next one there.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::View;
use super::events::EventReader;
use super::matcher::Matcher;
use super::postings::tag_term;
use super::search::FALSE_CANDIDATE_WORK;
use super::tables::Addition;
use crate::codec;
use crate::fault::Fault;
use crate::model::{Criterion, LogId, Position, Query, RaftIndex};

/// Reading this many bytes of an event, or comparing this many pairs of tags, counts as a step.
const BYTES_PER_STEP: usize = 64;

/// From where a search began, no event of `log` below `below` matched once the entry `as_of` was applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cleared {
    pub(crate) log: LogId,
    pub(crate) as_of: RaftIndex,
    pub(crate) below: Position,
}

/// How a search has ended. Nothing matches before the position that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Searched {
    /// This event matches.
    Match(Position),
    /// It has reached this head.
    Clear(Position),
    /// Its steps have run out here.
    Stopped(Position),
}

/// One criterion in one log, encoded.
type GapKey = (LogId, Vec<u8>);
/// Where a search began, and what it cleared.
type Gap = (u64, Cleared);

/// The stretch of its log in which each criterion is known to match nothing.
pub(super) struct Gaps {
    /// With their size.
    known: Mutex<(BTreeMap<GapKey, Gap>, usize)>,
    capacity_bytes: usize,
}

impl Gaps {
    const ENTRY_BYTES: usize = 128;

    pub fn new(capacity_bytes: usize) -> Self {
        Self { known: Mutex::default(), capacity_bytes }
    }

    fn get(&self, log: LogId, criterion: &Criterion) -> Option<Gap> {
        let known = &self.known.lock().0;
        known.first_key_value().and_then(|_| known.get(&(log, codec::encode(criterion))).copied())
    }

    fn insert(&self, criterion: &Criterion, from: u64, cleared: Cleared) {
        let (key, (known, bytes)) = ((cleared.log, codec::encode(criterion)), &mut *self.known.lock());
        let size = |key: &GapKey| key.1.len() + Self::ENTRY_BYTES;
        *bytes += if known.contains_key(&key) { 0 } else { size(&key) };
        known.insert(key, (from, cleared));
        if *bytes > self.capacity_bytes {
            // Each gap costs one search to learn again, and only many different long searches fill this.
            (*known, *bytes) = Default::default();
        }
    }
}

impl View {
    /// Looks for the oldest match from `from` on, and takes what that cost from `steps`. The result and the cost
    /// are the same on every replica.
    pub fn search(
        &self,
        log: LogId,
        query: &Query,
        from: Position,
        cleared: Option<Cleared>,
        steps: &mut u64,
    ) -> Result<Searched, Fault> {
        self.context
            .noted(Search::new(self, log, query, from, cleared, steps).and_then(|mut search| search.run()))
    }

    /// As [`View::search`], with the help of earlier searches on this node. One that `is_long` is remembered.
    /// The view must be of a whole entry, in format 2 or later.
    pub fn search_ahead(
        &self,
        log: LogId,
        query: &Query,
        from: Position,
        cleared: Option<Cleared>,
        steps: &mut u64,
        is_long: bool,
    ) -> Result<Searched, Fault> {
        let search = Search::new(self, log, query, from, cleared, steps);
        self.context.noted(search.and_then(|search| search.run_between_gaps(is_long)))
    }

    /// The first position from `from` on at which `criterion` may match, given what has been `cleared`.
    fn first_uncleared(
        &self,
        criterion: &Criterion,
        from: u64,
        cleared: Cleared,
        steps: &mut u64,
    ) -> Result<u64, Fault> {
        let mut below = cleared.below.0;
        for term in criterion.tags.iter().map(tag_term).take_while(|_| self.is_retagged(cleared.log)) {
            let later = (term, cleared.as_of.next().0, Position(0))..(term, u64::MAX, Position(0));
            for row in self.scan::<Addition>(cleared.log, later) {
                // Rows below the tail are dropped at different times on each replica, so those cost nothing.
                let ((.., Position(position)), _) = row?;
                if position >= from {
                    let Some(left) = steps.checked_sub(1) else { return Ok(from) };
                    (*steps, below) = (left, below.min(position));
                }
            }
        }
        Ok(below.max(from))
    }
}

struct Search<'a> {
    view: &'a View,
    log: LogId,
    query: &'a Query,
    matcher: Matcher<'a>,
    from: u64,
    head: u64,
    steps: &'a mut u64,
}

impl<'a> Search<'a> {
    fn new(
        view: &'a View,
        log: LogId,
        query: &'a Query,
        from: Position,
        cleared: Option<Cleared>,
        steps: &'a mut u64,
    ) -> Result<Self, Fault> {
        let kept = view.kept(log, from..Position(u64::MAX));
        let cleared = cleared.filter(|cleared| cleared.log == log);
        let first = match cleared {
            Some(cleared) if !view.is_retagged(log) => cleared.below.0.max(kept.start),
            _ => kept.start,
        };
        let mut matcher = Matcher::new(view, log, query, first);
        for each in &mut matcher.criteria {
            each.bound = cleared.map_or(Ok(first), |cleared| {
                view.first_uncleared(each.criterion, kept.start, cleared, steps)
            })?;
        }
        Ok(Self { view, log, query, matcher, from: kept.start, head: kept.end, steps })
    }

    /// Each call gets somewhere, however few its steps are.
    fn run(&mut self) -> Result<Searched, Fault> {
        let (mut reader, bounds) = (None, self.matcher.criteria.iter().map(|each| each.bound));
        let mut at = bounds.min().unwrap_or(self.from);
        while at < self.head {
            let next = self.matcher.leap(at)?;
            if next == at {
                if self.query.matches_all() {
                    return Ok(Searched::Match(Position(at)));
                }
                let event = reader
                    .get_or_insert_with(|| EventReader::of_outlines(self.view, self.log))
                    .event(at, 0)?
                    .event;
                if self.query.matches_ref(&event) {
                    return Ok(Searched::Match(Position(at)));
                }
                let compared = event.size_bytes() + self.query.terms() * event.tags.len();
                self.matcher.steps += FALSE_CANDIDATE_WORK + (compared / BYTES_PER_STEP) as u64;
            }
            at = next.max(at + 1);
            *self.steps = self.steps.saturating_sub(std::mem::take(&mut self.matcher.steps));
            if *self.steps == 0 && at < self.head {
                return Ok(Searched::Stopped(Position(at)));
            }
        }
        Ok(Searched::Clear(Position(self.head)))
    }

    fn run_between_gaps(mut self, is_long: bool) -> Result<Searched, Fault> {
        let (view, log, as_of) = (self.view, self.log, self.view.applied().index);
        let (gaps, tail) = (&view.context.gaps, view.span(log).unwrap_or_default().tail.0);
        let mut starts = Vec::new();
        for each in &mut self.matcher.criteria {
            let mut start = is_long.then_some(self.from);
            let is_usable = |(from, cleared): &(u64, Cleared)| *from <= self.from && cleared.as_of <= as_of;
            if let Some((from, cleared)) = gaps.get(log, each.criterion).filter(is_usable) {
                let below = view.first_uncleared(each.criterion, from.max(tail), cleared, self.steps)?;
                if below >= self.from {
                    (each.bound, start) = (each.bound.max(below), Some(from));
                }
            }
            starts.push(start);
        }
        let searched = self.run()?;
        let (Searched::Match(end) | Searched::Clear(end) | Searched::Stopped(end)) = searched;
        for (each, start) in self.matcher.criteria.iter().zip(starts) {
            let below = Position(each.bound.clamp(end.0, self.head));
            start.inspect(|&from| gaps.insert(each.criterion, from, Cleared { log, as_of, below }));
        }
        Ok(searched)
    }
}

#[cfg(test)]
impl View {
    /// The oldest match in `range`, found in searches of a few steps each.
    pub fn first_match(
        &self,
        log: LogId,
        query: &Query,
        range: std::ops::Range<Position>,
    ) -> Result<Option<Position>, Fault> {
        let mut cleared = None;
        loop {
            match self.search(log, query, range.start, cleared, &mut 8)? {
                Searched::Stopped(below) => {
                    cleared = Some(Cleared { log, as_of: self.applied().index.next(), below })
                }
                Searched::Match(position) => return Ok(Some(position).filter(|found| *found < range.end)),
                Searched::Clear(_) => return Ok(None),
            }
        }
    }
}
