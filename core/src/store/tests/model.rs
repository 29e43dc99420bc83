//! What a store should hold, in maps and lists, and the comparison of a view with that.

use std::collections::BTreeMap;
use std::ops::{Bound, Range, RangeBounds};

use fastrand::Rng;
use quorlog_model::StoredRef;
use quorlog_model::encoding::blocks::{self, Blocks};

use crate::codec::{self, layout};
use crate::fault::Fault;
use crate::model::{Criterion, EntryId, LogId, Position, Query, StoredEvent, Tag, Timestamp};
use crate::store::{Budget, Clock, Direction, Page, Row, Span, Table, View};

pub const KEYS: u32 = 24;
pub const EVERYTHING: Range<Position> = Position(0)..Position(u64::MAX);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note(pub Vec<u8>);

layout! { struct Note(Vec<u8>) }

impl Row for Note {
    const TABLE: Table = Table::sessions(3);
    type Key = u32;
}

#[derive(Clone, Default)]
pub struct ModelLog {
    pub tail: u64,
    /// From position 0, each with its size when written.
    pub events: Vec<(StoredEvent, u64)>,
}

#[derive(Clone, Default)]
pub struct Model {
    pub applied: EntryId,
    pub last_log: u64,
    pub logs: BTreeMap<LogId, ModelLog>,
    pub rows: BTreeMap<(LogId, u32), Note>,
}

pub fn stored_bytes(stored: &StoredEvent) -> u64 {
    codec::encode(&(stored.committed, stored.counter, stored.event.clone())).len() as u64
}

pub fn tags(rng: &mut Rng, most: usize) -> Vec<Tag> {
    (0..rng.usize(..=most)).map(|_| Tag::new([rng.u8(..2)], [rng.u8(..4).min(rng.u8(..4))])).collect()
}

pub fn kind(rng: &mut Rng) -> String {
    ["", "opened", "closed"][rng.usize(..3)].to_owned()
}

fn query(rng: &mut Rng) -> Query {
    let criterion = |rng: &mut Rng| Criterion {
        tags: tags(rng, 2),
        kinds: (0..rng.u8(..3)).map(|_| kind(rng)).collect(),
    };
    Query { criteria: (0..rng.u8(..3)).map(|_| criterion(rng)).collect() }
}

type Read = fn(&View, LogId, &Query, Range<Position>, Budget) -> Result<Page, Fault>;

/// Follows pages to the end, and checks that each keeps its budget and makes progress.
pub fn read_all(
    view: &View,
    log: LogId,
    query: &Query,
    mut rest: Range<Position>,
    budget: Budget,
    read: Read,
) -> Result<Vec<StoredEvent>, Fault> {
    let mut events = Vec::new();
    loop {
        let page = read(view, log, query, rest.clone(), budget)?;
        let bytes: usize = page.events.iter().map(|stored| stored.event.size_bytes()).sum();
        assert!(page.events.len() <= 1 || (page.events.len() <= budget.events && bytes <= budget.bytes));
        events.extend(page.events);
        if page.rest.is_empty() {
            return Ok(events);
        }
        assert!(page.rest.end.0 - page.rest.start.0 < rest.end.0 - rest.start.0);
        rest = page.rest;
    }
}

fn read_in_blocks(
    view: &View,
    log: LogId,
    query: &Query,
    mut rest: Range<Position>,
    budget: Budget,
) -> Result<Vec<StoredEvent>, Fault> {
    let mut events = Vec::new();
    while !rest.is_empty() {
        let page = view.collect::<Blocks>(log, query, rest, Direction::Forwards, budget)?;
        let (count, before, mut bytes) = (page.events.count(), events.len(), 0);
        let add = |stored: &mut StoredRef| {
            bytes += stored.event.payload.len();
            events.push(stored.to_stored());
        };
        blocks::read(&page.events.into_bytes(), add).unwrap();
        assert_eq!(events.len() - before, count);
        assert!(count <= 1 || (count <= budget.events && bytes <= budget.bytes));
        rest = page.rest;
    }
    Ok(events)
}

impl Model {
    /// Panics on a wrong answer, and returns a fault.
    pub fn check(&self, view: &View, rng: &mut Rng) -> Result<(), Fault> {
        assert_eq!(view.applied(), self.applied);
        for log in (0..=self.last_log + 1).map(LogId) {
            self.check_rows(view, log, rng)?;
            match self.logs.get(&log) {
                Some(expected) => expected.check(view, log, rng)?,
                None => assert_eq!((view.span(log), view.event(log, Position(0))?), (None, None)),
            }
        }
        Ok(())
    }

    fn check_rows(&self, view: &View, scope: LogId, rng: &mut Rng) -> Result<(), Fault> {
        for key in 0..KEYS {
            assert_eq!(view.get::<Note>(scope, &key)?.as_ref(), self.rows.get(&(scope, key)));
        }
        let mut bound =
            || [Bound::Included(rng.u32(..KEYS)), Bound::Excluded(rng.u32(..KEYS))][rng.usize(..2)];
        for range in [(Bound::Unbounded, Bound::Unbounded), (bound(), bound())] {
            let expected = self.rows.iter().filter(|((log, key), _)| *log == scope && range.contains(key));
            let expected: Vec<_> = expected.map(|((_, key), note)| (*key, note.clone())).collect();
            assert_eq!(view.scan::<Note>(scope, range).collect::<Result<Vec<_>, _>>()?, expected);
        }
        Ok(())
    }
}

impl ModelLog {
    fn check(&self, view: &View, log: LogId, rng: &mut Rng) -> Result<(), Fault> {
        let (head, kept) = (self.events.len() as u64, &self.events[self.tail as usize..]);
        let bytes = kept.iter().map(|(_, bytes)| bytes).sum();
        assert_eq!(view.span(log), Some(Span { tail: Position(self.tail), head: Position(head), bytes }));
        let kept = || kept.iter().map(|(stored, _)| stored);
        for round in 0..6 {
            let (from, to) = (Position(rng.u64(..head + 2)), Position(rng.u64(..head * 2 + 2)));
            let (query, range) = if round == 0 { (Query::all(), EVERYTHING) } else { (query(rng), from..to) };
            let budget = Budget { events: rng.usize(..20), bytes: rng.usize(..4000) };
            let matches =
                |stored: &&StoredEvent| range.contains(&stored.position) && query.matches(&stored.event);
            let mut expected: Vec<_> = kept().filter(matches).cloned().collect();
            assert_eq!(
                view.first_match(log, &query, range.clone())?,
                expected.first().map(|first| first.position)
            );
            assert_eq!(read_all(view, log, &query, range.clone(), budget, View::read)?, expected);
            assert_eq!(read_in_blocks(view, log, &query, range.clone(), budget)?, expected);
            expected.reverse();
            assert_eq!(read_all(view, log, &query, range, budget, View::read_backwards)?, expected);

            assert_eq!(view.event(log, from)?.as_ref(), kept().find(|stored| stored.position == from));
            let time = Timestamp(rng.i64(-60..=head as i64 + 60));
            let first = kept().find(|stored| match stored.event.timestamp {
                Timestamp(0) => stored.committed >= time,
                given => given >= time,
            });
            let own = kept().find(|stored| stored.event.timestamp >= time);
            for (clock, first) in [(Clock::OwnOrCommit, first), (Clock::Format1, first), (Clock::Own, own)] {
                assert_eq!(
                    view.position_at(log, time, clock)?,
                    first.map_or(Position(head), |stored| stored.position)
                );
            }
        }
        Ok(())
    }
}
