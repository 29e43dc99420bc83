//! Aggregates: runs of events in a log that share an id, and are numbered from 0 with no gap.
//!
//! They have no rows and no command of their own. The event 7 of the aggregate `a1` has two tags:
//!
//! ```text
//! _aggregate=a1   _aggregate_number=7:a1
//! ```
//!
//! The first finds the aggregate's events in order, and the second finds one by its number, however many there are.
//! An append's numbers are checked against a view, and the append gets a condition that its aggregates have gained no
//! event since that view's head. So an old view can refuse right numbers, but never lets wrong ones in.
//!
//! A snapshot is filed under the position of the last event that it covers, and has that event's number as metadata.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use quorlog_model::snapshots::Snapshot;

use super::history;
use super::logs::{self, LogInfo, LogRef};
use super::read::{Direction, Scan, ScanRequest};
use super::snapshots::{self, AddSnapshot, Listing};
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{Condition, Criterion, Event, Position, Query, Tag};
use crate::store::{Budget, Page, View};

const ID_KEY: &str = "_aggregate";
const NUMBER_KEY: &str = "_aggregate_number";

const ONE: Budget = Budget { events: 1, bytes: 0 };

fn id_tag(id: &str) -> Tag {
    Tag::new(ID_KEY, id)
}

fn number_tag(id: &str, number: u64) -> Tag {
    Tag::new(NUMBER_KEY, format!("{number}:{id}"))
}

/// The id of the aggregate that `event` belongs to, and its number there.
pub fn membership(event: &Event) -> Option<(&str, u64)> {
    let tag = event.tags.iter().find(|tag| tag.key == NUMBER_KEY.as_bytes())?;
    let (number, id) = std::str::from_utf8(&tag.value).ok()?.split_once(':')?;
    let has_id = event.tags.iter().any(|tag| tag.key == ID_KEY.as_bytes() && tag.value == id.as_bytes());
    Some((id, number.parse().ok()?)).filter(|_| has_id)
}

/// Refuses to add or remove `tags` on a stored event if that would change an aggregate.
pub(super) fn check_retag(tags: &[Tag]) -> Result<(), Refusal> {
    match [ID_KEY, NUMBER_KEY].iter().find(|key| tags.iter().any(|tag| tag.key == key.as_bytes())) {
        Some(key) => Reason::Invalid.refuse(format!(
            "the tag {key} gives an event its place in an aggregate, so it cannot be added or removed; use another key"
        )),
        None => Ok(()),
    }
}

/// The key under which an aggregate's snapshots are filed.
pub fn snapshot_key(id: &str) -> Vec<u8> {
    format!("{ID_KEY}={id}").into_bytes()
}

/// The number of the last event that an aggregate's snapshot covers.
pub fn snapshot_number(snapshot: &Snapshot) -> Option<u64> {
    snapshot.metadata.get(NUMBER_KEY)?.parse().ok()
}

/// The numbers that one append gives to the events of each of its aggregates.
#[derive(Clone, Debug, Default)]
pub struct Numbering(BTreeMap<String, Range<u64>>);

impl Numbering {
    /// Makes `event` the append's next of the aggregate `id`.
    pub fn add(
        &mut self,
        event: &mut Event,
        id: String,
        number: u64,
        limits: &Limits,
    ) -> Result<(), Refusal> {
        check_id(&id, limits)?;
        event.tags.extend([id_tag(&id), number_tag(&id, number)]);
        event.routing_key = id.clone().into_bytes();
        let numbers = self.0.entry(id.clone()).or_insert(number..number);
        if number != numbers.end {
            return Err(wrong_number(&id, number, numbers.end, Position::default()));
        }
        numbers.end += 1;
        let most = limits.criteria_per_query;
        if self.0.len() > most {
            return Reason::LimitExceeded.refuse(format!(
                "the append has events of more than {most} aggregates, which is the limit max-criteria; split it"
            ));
        }
        Ok(())
    }

    /// Whether none of the append's events belongs to an aggregate.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Checks that the numbers continue their aggregates in `view`, and gives the log and the condition that keep
    /// that true. A repeat or a gap is refused as an unmet condition, which counts only if the view is up to date.
    pub fn guard(&self, view: &View, log: &LogRef) -> Result<(LogRef, Option<Condition>), Failure> {
        let found = logs::lookup(view, log)?;
        let head = found.as_ref().map_or_else(Position::default, |log| log.head);
        for (id, numbers) in &self.0 {
            let next = match &found {
                Some(log) => Aggregate { view, log, id }.next_expecting(numbers.start)?,
                None => 0,
            };
            if numbers.start != next {
                return Err(wrong_number(id, numbers.start, next, head).into());
            }
        }
        let criteria = self.0.keys().map(|id| Criterion { tags: vec![id_tag(id)], kinds: Vec::new() });
        let condition = Condition { query: Query { criteria: criteria.collect() }, since: Some(head) };
        Ok((found.map_or_else(|| log.clone(), |log| exactly(&log)), (!self.is_empty()).then_some(condition)))
    }
}

/// An id must fit in the key of a snapshot.
fn check_id(id: &str, limits: &Limits) -> Result<(), Refusal> {
    let (bytes, most) = (id.len(), limits.snapshot_key_bytes.saturating_sub(snapshot_key("").len()));
    if bytes > most {
        return Reason::LimitExceeded.refuse(format!(
            "an aggregate's id has {bytes} bytes, and the limit max-snapshot-key-bytes leaves room for {most}"
        ));
    }
    Ok(())
}

/// Applications match this text, so it is the one that they know from Axon Server.
fn wrong_number(id: &str, number: u64, next: u64, position: Position) -> Refusal {
    Reason::ConditionNotMet { position }.refusal(format!(
        "Invalid sequence number {number} for aggregate {}, expected {next}",
        id.escape_debug()
    ))
}

fn exactly(log: &LogInfo) -> LogRef {
    LogRef::exactly(&log.name, log.uid)
}

/// The number of the aggregate's last event, if it has any.
pub fn highest(view: &View, log: &LogRef, id: &str) -> Result<Option<u64>, Failure> {
    let Some(log) = &logs::lookup(view, log)? else { return Ok(None) };
    Ok(Aggregate { view, log, id }.next()?.checked_sub(1))
}

/// What an aggregate is built from.
#[derive(Debug, Default)]
pub struct Loaded {
    /// Comes before the events.
    pub snapshot: Option<Snapshot>,
    /// From the first event wanted to the aggregate's last, if there is such an event. Other writers' events may have
    /// the aggregate's tag, so go by [`membership`].
    pub events: Option<Scan>,
}

/// The aggregate's events with these `numbers`. With `from_snapshot`, the newest snapshot that has one of them takes the
/// place of the events that it covers. It is refused if an event that it needs has been trimmed.
pub fn load(
    view: &View,
    log: &LogRef,
    id: &str,
    numbers: RangeInclusive<u64>,
    from_snapshot: bool,
    limits: &Limits,
) -> Result<Loaded, Failure> {
    let Some(log) = &logs::lookup(view, log)? else { return Ok(Loaded::default()) };
    let aggregate = Aggregate { view, log, id };
    let newest = if from_snapshot { aggregate.newest_snapshot(&numbers)? } else { None };
    let first = newest.as_ref().map_or(*numbers.start(), |(covered, _)| covered.saturating_add(1));
    let from = if numbers.contains(&first) { aggregate.locate(first)? } else { None };
    let scan = |from| {
        let (log, query) = (exactly(log), Query::tagged(id_tag(id)));
        let request =
            ScanRequest { log, query, from: Some(from), limit: None, direction: Direction::Forwards };
        Scan::new(view.clone(), request, limits)
    };
    Ok(Loaded { snapshot: newest.map(|(_, snapshot)| snapshot), events: from.map(scan).transpose()? })
}

/// Positions that take in every snapshot of the aggregate with one of `numbers`. Where the event at a bound is not
/// kept they take in others too, so go by [`snapshot_number`].
pub fn snapshot_positions(
    view: &View,
    log: &LogRef,
    id: &str,
    numbers: &RangeInclusive<u64>,
) -> Result<Range<Position>, Failure> {
    let Some(log) = &logs::lookup(view, log)? else { return Ok(Range::default()) };
    Ok(Aggregate { view, log, id }.positions(numbers)?)
}

/// The command that files `snapshot` as the aggregate's state after its event `number`, which `view` must have.
pub fn add_snapshot(
    view: &View,
    log: &LogRef,
    id: &str,
    number: u64,
    mut snapshot: Snapshot,
) -> Result<AddSnapshot, Failure> {
    let found = logs::lookup(view, log)?;
    if let Some(log) = &found
        && let Some(position) = (Aggregate { view, log, id }).locate(number)?
    {
        snapshot.metadata.insert(NUMBER_KEY.to_owned(), number.to_string());
        return Ok(AddSnapshot {
            log: exactly(log),
            key: snapshot_key(id),
            position,
            snapshot,
            prune: false,
        });
    }
    Reason::OutOfRange { head: found.map_or_else(Position::default, |log| log.head) }.refuse(format!(
        "the snapshot would cover the event {number} of the aggregate {id:?}, which has no such event; store that first"
    ))
}

/// One aggregate in one view.
struct Aggregate<'a> {
    view: &'a View,
    log: &'a LogInfo,
    id: &'a str,
}

impl Aggregate<'_> {
    /// The position and the number of the first of its kept events with `tag`, from either end.
    fn find(&self, tag: Tag, direction: Direction) -> Result<Option<(Position, u64)>, Fault> {
        let (view, query, mut rest) =
            (self.view.outlines(), Query::tagged(tag), self.log.tail..self.log.head);
        while !rest.is_empty() {
            let page: Page = view.collect(self.log.uid.log, &query, rest, direction, ONE)?;
            if let Some(stored) = page.events.first()
                && let Some((id, number)) = membership(&stored.event)
                && id == self.id
            {
                return Ok(Some((stored.position, number)));
            }
            rest = page.rest;
        }
        Ok(None)
    }

    /// Where the event `number` is, if it is kept.
    fn kept(&self, number: u64) -> Result<Option<Position>, Fault> {
        Ok(self.find(number_tag(self.id, number), Direction::Forwards)?.map(|(position, _)| position))
    }

    /// The number that its next event must have.
    fn next(&self) -> Result<u64, Failure> {
        // One look at the index rules out a new aggregate, where the search backwards would take many.
        if self.find(id_tag(self.id), Direction::Forwards)?.is_some()
            && let Some((_, last)) = self.find(id_tag(self.id), Direction::Backwards)?
        {
            return Ok(last.saturating_add(1));
        }
        // It is new, or all of its events are trimmed. A snapshot vouches only for the log up to its position.
        let LogInfo { name, tail, trimmed, .. } = self.log;
        let latest = snapshots::latest(self.view, &exactly(self.log), &snapshot_key(self.id))?;
        if latest.as_ref().is_none_or(|latest| latest.position.next() < *tail) {
            history::check_whole(name, *tail, *trimmed)?;
        }
        Ok(latest
            .and_then(|latest| snapshot_number(&latest.snapshot))
            .map_or(0, |last| last.saturating_add(1)))
    }

    /// As [`Aggregate::next`]. If that is `likely`, it takes two looks at the index.
    fn next_expecting(&self, likely: u64) -> Result<u64, Failure> {
        if likely > 0 && self.kept(likely)?.is_none() && self.kept(likely - 1)?.is_some() {
            return Ok(likely);
        }
        self.next()
    }

    /// Where the event `number` is, or `None` if the aggregate has not reached it. Refused if it has been trimmed.
    fn locate(&self, number: u64) -> Result<Option<Position>, Failure> {
        let (position, LogInfo { name, tail, .. }) = (self.kept(number)?, self.log);
        if position.is_none() && number < self.next_expecting(number)? {
            return Reason::Trimmed { tail: *tail }.refuse(format!(
                "this needs the event {number} of the aggregate {:?}, which has been trimmed from the log {name:?}; \
                 only a snapshot that covers it can take its place",
                self.id
            ));
        }
        Ok(position)
    }

    fn positions(&self, numbers: &RangeInclusive<u64>) -> Result<Range<Position>, Fault> {
        let (start, last) = (self.kept(*numbers.start())?, self.kept(*numbers.end())?);
        Ok(start.unwrap_or_default()..last.map_or(Position(u64::MAX), Position::next))
    }

    /// With its number.
    fn newest_snapshot(&self, numbers: &RangeInclusive<u64>) -> Result<Option<(u64, Snapshot)>, Failure> {
        let (log, key) = (exactly(self.log), snapshot_key(self.id));
        let mut listing = Listing::new(self.view.clone(), &log, &key, self.positions(numbers)?)?;
        while let Some(stored) = listing.next_page(ONE)?.pop() {
            if let Some(number) = snapshot_number(&stored.snapshot).filter(|number| numbers.contains(number))
            {
                return Ok(Some((number, stored.snapshot)));
            }
        }
        Ok(None)
    }
}
