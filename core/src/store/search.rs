//! Queries: pages of events in either direction.
//!
//! The index proposes, and the event itself decides: terms can collide, and retagging leaves old postings.

use std::ops::Range;

use quorlog_model::encoding::blocks::Blocks;
use smallvec::SmallVec;

use super::events::EventReader;
use super::gather::GATHERED;
use super::matcher::Matcher;
use super::{Pass, View};
use crate::fault::Fault;
use crate::model::{LogId, Position, Query, StoredEvent, StoredRef};

/// The fruitless work after which a page ends, however little it holds, in steps of the [`Matcher`].
const PAGE_WORK: u64 = 65_536;
/// The work of reading an event that turns out not to match.
pub(super) const FALSE_CANDIDATE_WORK: u64 = 64;
/// The rounds that one window of a backwards read may take. A window no wider than this always fits.
const WINDOW_ROUNDS: u64 = 4096;
const WINDOW_GROWTH: u64 = 4;

/// How much one page may hold. A first event is taken whatever this says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Events.
    pub events: usize,
    /// Their [`crate::model::Event::size_bytes`] together. A whole block counts as the size of its records.
    pub bytes: usize,
}

/// Some of the events that match a query. It may be empty even though more are to come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Page<Events = Vec<StoredEvent>> {
    /// In the order of reading.
    pub events: Events,
    /// What is still unread. Empty when the read is done.
    pub rest: Range<Position>,
}

/// Where the events of a page go.
pub trait Collector {
    /// An empty one, for about this much.
    fn with_room(budget: Budget) -> Self;
    /// Adds an event. It is borrowed from its block, so one that only looks at it, or writes it out, builds no event.
    fn add(&mut self, stored: &StoredRef);
    /// How many have been added.
    fn count(&self) -> usize;

    /// Where whole blocks may go, if it takes those.
    fn blocks(&mut self) -> Option<&mut Blocks> {
        None
    }
}

impl Collector for Blocks {
    fn with_room(budget: Budget) -> Self {
        let mut blocks = Self::default();
        blocks.reserve(budget.events, budget.bytes);
        blocks
    }

    fn add(&mut self, stored: &StoredRef) {
        self.push(stored);
    }

    fn count(&self) -> usize {
        self.count()
    }

    fn blocks(&mut self) -> Option<&mut Blocks> {
        Some(self)
    }
}

impl Collector for Vec<StoredEvent> {
    fn with_room(_: Budget) -> Self {
        Self::new()
    }

    fn add(&mut self, stored: &StoredRef) {
        self.push(stored.to_stored());
    }

    fn count(&self) -> usize {
        self.len()
    }
}

/// A page being filled.
struct Filling<'a, Events> {
    reader: EventReader<'a>,
    /// For a log with outlines, which tell a false candidate with no download.
    outlines: Option<Box<EventReader<'a>>>,
    query: &'a Query,
    budget: Budget,
    events: Events,
    bytes: usize,
    work: u64,
}

impl<'a, Events: Collector> Filling<'a, Events> {
    fn new(view: &'a View, log: LogId, query: &'a Query, budget: Budget) -> Self {
        let budget = Budget { events: budget.events.max(1), bytes: budget.bytes.max(1) };
        let reader = EventReader::new(view, log);
        let outlines = reader.is_remote(0).then(|| EventReader::of_outlines(view, log).into());
        Self { reader, outlines, query, budget, events: Events::with_room(budget), bytes: 0, work: 0 }
    }

    fn is_full(&self) -> bool {
        self.events.count() >= self.budget.events || self.bytes >= self.budget.bytes || self.work >= PAGE_WORK
    }

    /// How many candidates it takes at a time.
    fn wanted(&self) -> usize {
        self.budget.events.saturating_sub(self.events.count()).min(GATHERED)
    }

    /// Deals with some candidates, and gives the first that must wait for the next page.
    fn offer_all(&mut self, positions: &[u64]) -> Result<Option<u64>, Fault> {
        self.reader.expect(positions);
        for &position in positions {
            if self.bytes >= self.budget.bytes || !self.offer(position)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    /// Deals with a candidate. False if it matches but must wait for the next page.
    fn offer(&mut self, position: u64) -> Result<bool, Fault> {
        if let Some(outlines) = self.outlines.as_mut().filter(|_| self.reader.is_remote(position))
            && !self.query.matches_all()
            && !self.query.matches_ref(&outlines.event(position, 0)?.event)
        {
            self.work += FALSE_CANDIDATE_WORK;
            return Ok(true);
        }
        let candidate = match self.reader.event(position, 0) {
            Err(Fault::NotDownloaded(_)) if self.events.count() > 0 => return Ok(false),
            candidate => candidate?,
        };
        if !self.query.matches_ref(&candidate.event) {
            self.work += FALSE_CANDIDATE_WORK;
            return Ok(true);
        }
        self.bytes += candidate.event.size_bytes();
        let fits = self.bytes <= self.budget.bytes || self.events.count() == 0;
        if fits {
            self.events.add(&candidate);
        }
        Ok(fits)
    }

    fn page(self, rest: Range<u64>) -> Page<Events> {
        Page { events: self.events, rest: Position(rest.start)..Position(rest.end) }
    }
}

/// Which end a read starts from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// Oldest first.
    #[default]
    Forwards,
    /// Newest first.
    Backwards,
}

impl View {
    /// The oldest matches in the part of `range` that the log keeps. Every page makes progress.
    pub fn read(
        &self,
        log: LogId,
        query: &Query,
        range: Range<Position>,
        budget: Budget,
    ) -> Result<Page, Fault> {
        self.collect(log, query, range, Direction::Forwards, budget)
    }

    /// Like [`View::read`], from either end and into any collector.
    pub fn collect<Events: Collector>(
        &self,
        log: LogId,
        query: &Query,
        range: Range<Position>,
        direction: Direction,
        budget: Budget,
    ) -> Result<Page<Events>, Fault> {
        let kept = self.kept(log, range.clone());
        let mut page = self.context.noted(match direction {
            Direction::Forwards => self.page_forwards(log, query, kept, budget),
            Direction::Backwards => self.page_backwards(log, query, kept, budget),
        });
        // A scan's events are neighbours, so its one download has them.
        if let Err(Fault::NotDownloaded(downloads)) = &mut page
            && (direction == Direction::Backwards || !query.matches_all())
        {
            self.add_downloads(
                log,
                self.outlines().collect(log, query, range, direction, budget)?.events,
                downloads,
            )?;
        }
        page
    }

    /// Like [`View::read`], newest first.
    pub fn read_backwards(
        &self,
        log: LogId,
        query: &Query,
        range: Range<Position>,
        budget: Budget,
    ) -> Result<Page, Fault> {
        self.collect(log, query, range, Direction::Backwards, budget)
    }

    fn page_forwards<Events: Collector>(
        &self,
        log: LogId,
        query: &Query,
        mut rest: Range<u64>,
        budget: Budget,
    ) -> Result<Page<Events>, Fault> {
        if query.matches_all() {
            let (mut events, all) = (Events::with_room(budget), Position(rest.start)..Position(rest.end));
            if let Some(blocks) = events.blocks() {
                return self.copy(log, all, budget, blocks).map(|rest| Page { events, rest });
            }
            let add = |stored: &StoredRef| {
                events.add(stored);
                Ok(())
            };
            return self.pass(log, all, Pass::Current, budget, add).map(|rest| Page { events, rest });
        }
        let mut filling = Filling::<Events>::new(self, log, query, budget);
        let mut matcher = Matcher::new(self, log, query, rest.start);
        while !rest.is_empty() && !filling.is_full() {
            let (mut candidates, wanted) = (SmallVec::<[u64; GATHERED]>::new(), filling.wanted());
            // A page may fill up before its last candidate, so the search does not run far ahead.
            for _ in 0..2 * GATHERED {
                let (next, steps) = (matcher.leap(rest.start)?, std::mem::take(&mut matcher.steps));
                if next == rest.start {
                    candidates.push(next);
                } else {
                    filling.work += steps;
                }
                rest.start = next.clamp(rest.start + 1, rest.end);
                if rest.is_empty() || candidates.len() == wanted || filling.is_full() {
                    break;
                }
            }
            if let Some(left_over) = filling.offer_all(&candidates)? {
                return Ok(filling.page(left_over..rest.end));
            }
        }
        Ok(filling.page(rest))
    }

    /// The index only goes forwards, so this searches windows that step back from the end. They widen
    /// while they find little, and narrow when one proves too dense.
    fn page_backwards<Events: Collector>(
        &self,
        log: LogId,
        query: &Query,
        mut rest: Range<u64>,
        budget: Budget,
    ) -> Result<Page<Events>, Fault> {
        let mut filling = Filling::<Events>::new(self, log, query, budget);
        let mut width = (budget.events as u64).clamp(1, WINDOW_ROUNDS);
        while !rest.is_empty() && !filling.is_full() {
            width = width.min(rest.end - rest.start);
            let (mut candidates, rounds) = loop {
                match self.candidates(log, query, rest.end - width..rest.end)? {
                    Some(found) => break found,
                    None => width /= WINDOW_GROWTH * WINDOW_GROWTH,
                }
            };
            let (start, idle_rounds) = (rest.end - width, rounds - candidates.len() as u64);
            candidates.reverse();
            let mut candidates = &candidates[..];
            while let Some(&first) = candidates.first() {
                let next;
                (next, candidates) = candidates.split_at(filling.wanted().min(candidates.len()));
                if let Some(left_over) =
                    if filling.is_full() { Some(first) } else { filling.offer_all(next)? }
                {
                    return Ok(filling.page(rest.start..left_over + 1));
                }
            }
            filling.work += idle_rounds * (1 + query.terms() as u64);
            rest.end = start;
            if rounds * WINDOW_GROWTH <= WINDOW_ROUNDS {
                width = width.saturating_mul(WINDOW_GROWTH);
            }
        }
        Ok(filling.page(rest))
    }

    /// All candidates in `window` and the rounds they took, unless that is too many.
    fn candidates(
        &self,
        log: LogId,
        query: &Query,
        mut window: Range<u64>,
    ) -> Result<Option<(Vec<u64>, u64)>, Fault> {
        let (mut matcher, mut found) = (Matcher::new(self, log, query, window.start), Vec::new());
        for rounds in 1..=WINDOW_ROUNDS {
            let next = matcher.leap(window.start)?;
            if next == window.start {
                found.push(next);
            }
            window.start = next.max(window.start + 1);
            if window.is_empty() {
                return Ok(Some((found, rounds)));
            }
        }
        Ok(None)
    }
}
