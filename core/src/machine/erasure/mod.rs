//! Erasing events, and asking for their bytes to be taken out of every node's files.
//!
//! An erased event keeps its place, its type, its times and its tags, so no position moves and every condition has
//! the answer that it had. One [`EraseEvents`] takes a bounded number of events and says where to go on, so an
//! erasure of any size holds up no other log. Erasing an event again changes nothing, so one that is cut short is
//! simply made again.
//!
//! Each step asks for a purge, which every node [carries out by itself](crate::node). [`PurgeLog`] asks once more
//! at the end, and names the entry to wait for. Erasures are remembered (`remembered`), for the sake of restores.

mod remembered;

use std::ops::Range;

pub use remembered::Erasures;
pub(crate) use remembered::Unreached;

use super::dedup;
use super::events::check_query;
use super::ingest::rejected;
use super::logs::{self, Log, LogRef, check_name};
use super::state::apply::{Apply, Change};
use super::tags;
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{LogId, Position, Query, RaftIndex, StoredEvent, Tag};
use crate::store::{Budget, Erased, View, tag_term};

/// What one step reads.
const STEP: Budget = Budget { events: 128, bytes: 1 << 20 };

/// The most fingerprints of trimmed events that one [`PurgeLog`] forgets.
const FORGOTTEN_PER_STEP: usize = 1024;

/// What may still hold an event's contents, or confirm a guess at them, after a purge.
pub const NOT_COVERED: [&str; 6] = [
    "earlier backups and exports, copies of a data directory, and the disks of members that have been removed",
    "other logs, such as copies that restore or import has made, and rejected records that lack the tags",
    "applications' snapshots, waiting timers, the errors that consumers have reported, and whatever they have derived",
    "events that are written, or sent again, from now on",
    "64-bit hashes: of each tag that was removed, and those by which sessions and timers recognise a retry",
    "what the file system, the device or a bucket keeps of deleted files",
];

/// Erases the first matches of a query in a range of positions.
#[derive(Clone, Debug, PartialEq)]
pub struct EraseEvents {
    pub(crate) log: LogRef,
    /// Whether it is for the copies in the log `NAME.rejected`. The range is then of that log.
    pub(crate) of_rejected: bool,
    pub(crate) query: Query,
    pub(crate) range: Range<Position>,
    pub(crate) untag: Vec<Tag>,
}

/// The answer to an [`EraseEvents`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ErasedEvents {
    /// How many events it has changed.
    pub events: u64,
    /// How many of those have lost a tag.
    pub untagged: u64,
    /// How many others match, and were erased already.
    pub unchanged: u64,
    /// Where the next step starts.
    pub next: Position,
}

/// Which events to erase: those that match the query, and are at one of the positions if any is given.
#[derive(Clone, Debug)]
pub struct Erasure {
    /// The log.
    pub log: LogRef,
    /// It may restrict nothing only if positions are given.
    pub query: Query,
    /// In any order.
    pub positions: Vec<Position>,
    /// The tags that those events lose.
    pub untag: Vec<Tag>,
    /// Spares the events from here on. A retry needs it, so as not to take what has been written since the first try.
    pub below: Option<Position>,
}

impl Erasure {
    /// The commands for the events that `view` has. Each is given again until it [is done](EraseEvents::advance).
    pub fn plan(self, view: &View, limits: &Limits) -> Result<Vec<EraseEvents>, Failure> {
        let Self { log: named, query, mut positions, untag, below } = self;
        if query.matches_all() && positions.is_empty() {
            return Reason::Invalid.refuse(
                "an erasure needs a tag, a type or a position; to delete every event, destroy the log",
            );
        }
        let Some(log) = logs::lookup(view, &named)? else { return named.not_found() };
        let (head, log) =
            (below.map_or(log.head, |below| below.min(log.head)), LogRef::exactly(named.name, log.uid));
        let whole = EraseEvents { log, of_rejected: false, query, range: Position(0)..head, untag };
        whole.check(limits)?;
        positions.sort_unstable();
        positions.dedup();
        let Some(&last) = positions.last() else {
            let rejected = rejected_beside(view, &whole.log.name)?.and_then(|log| view.span(log));
            let copies = rejected.map(|span| EraseEvents {
                of_rejected: true,
                range: Position(0)..span.head,
                ..whole.clone()
            });
            return Ok([whole].into_iter().chain(copies).collect());
        };
        if last >= head {
            let name = &whole.log.name;
            return Reason::OutOfRange { head }
                .refuse(format!("the log {name:?} has no event at position {last}: its head is {head}"));
        }
        let most = limits.criteria_per_query * 16;
        if positions.len().saturating_mul(1 + whole.query.terms() + whole.untag.len()) > most {
            return Reason::LimitExceeded.refuse(format!(
                "the erasure names too many positions: times its tags and types, and one, they may be {most}; split it"
            ));
        }
        let runs = positions.chunk_by(|one, other| one.next() == *other);
        Ok(runs
            .map(|run| EraseEvents { range: run[0]..run[run.len() - 1].next(), ..whole.clone() })
            .collect())
    }
}

fn rejected_beside(view: &View, name: &str) -> Result<Option<LogId>, Fault> {
    Ok(view.get::<Log>(LogId::CLUSTER, &rejected::log_name(name))?.map(|log| log.id))
}

/// The events that one step changes.
struct Found {
    log: Option<LogId>,
    events: Vec<StoredEvent>,
    answer: ErasedEvents,
}

impl EraseEvents {
    /// The log's name.
    pub fn log(&self) -> &str {
        &self.log.name
    }

    /// Whether it erases the copies of records that the log has rejected, and not the log's own events.
    pub fn is_of_rejected(&self) -> bool {
        self.of_rejected
    }

    /// What it erases, with none of the values that it goes by, since those may be what has to go.
    pub fn describe(&self) -> String {
        let keys = |tags: &mut dyn Iterator<Item = &Tag>| {
            Vec::from_iter(tags.map(|tag| String::from_utf8_lossy(&tag.key).into_owned()))
        };
        let by = keys(&mut self.query.criteria.iter().flat_map(|criterion| &criterion.tags));
        let kinds = Vec::from_iter(self.query.criteria.iter().flat_map(|criterion| &criterion.kinds));
        format!(
            "from {} below {}, by the tags {by:?} and the types {kinds:?}, removing {:?}",
            self.range.start,
            self.range.end,
            keys(&mut self.untag.iter())
        )
    }

    /// The step that follows this one's `answer`, unless it was the last.
    pub fn advance(self, answer: ErasedEvents) -> Option<Self> {
        (answer.next < self.range.end).then_some(Self { range: answer.next..self.range.end, ..self })
    }

    /// The answer that it would get in `view`.
    pub fn rehearse(&self, view: &View) -> Result<ErasedEvents, Failure> {
        self.find(view).map(|found| found.answer)
    }

    fn erased(&self) -> Erased {
        Erased { untagged: self.untag.iter().map(tag_term).collect() }
    }

    fn find(&self, view: &View) -> Result<Found, Failure> {
        let view = &view.outlines();
        let Some(own) = logs::lookup(view, &self.log)? else { return self.log.not_found() };
        let log = if self.of_rejected { rejected_beside(view, &own.name)? } else { Some(own.uid.log) };
        let (mut events, mut answer) =
            (Vec::new(), ErasedEvents { next: self.range.end, ..Default::default() });
        let Some(id) = log else { return Ok(Found { log, events, answer }) };
        let (page, untagged) =
            (view.read(id, &self.query, self.range.clone(), STEP)?, self.erased().untagged);
        answer.next = if page.rest.is_empty() { self.range.end } else { page.rest.start };
        let has_records = self.of_rejected || rejected::is_log_name(&own.name);
        for stored in page.events {
            let (position, parts) =
                (stored.position, if has_records { rejected::parts_of(&stored.event) } else { 0 });
            let before = view.get::<Erased>(LogId::CLUSTER, &(id, position))?;
            // An admin of the log has no say over whatever else is written beside it.
            let is_covered = !self.of_rejected || parts > 0 || before.is_some();
            // A later part has been taken with its first.
            if !is_covered || events.last().is_some_and(|last: &StoredEvent| last.position >= position) {
                continue;
            }
            let has_tag = stored.event.tags.iter().any(|tag| self.untag.contains(tag));
            if !has_tag && before.is_some_and(|before| before.untagged.is_superset(&untagged)) {
                answer.unchanged += 1;
                continue;
            }
            answer.untagged += u64::from(has_tag);
            events.push(stored);
            // The other parts of a large record have no tags.
            for part in 1..parts {
                let later = view.event(id, Position(position.0 + part))?;
                let Some(later) =
                    later.filter(|later| later.event.is_erased() || rejected::is_later_part(&later.event))
                else {
                    break;
                };
                answer.next = answer.next.max(later.position.next());
                events.push(later);
            }
        }
        answer.events = events.len() as u64;
        Ok(Found { log, events, answer })
    }
}

impl Change for EraseEvents {
    type Answer = ErasedEvents;

    fn check(&self, limits: &Limits) -> Result<(), Refusal> {
        if self.untag.len() > limits.tags_per_event {
            let (count, most) = (self.untag.len(), limits.tags_per_event);
            return Reason::LimitExceeded
                .refuse(format!("the erasure removes {count} tags, and the limit max-tags is {most}"));
        }
        check_query(&self.query, limits).and(tags::check(&self.log, &self.untag, limits))
    }

    fn apply(self, apply: &mut Apply) -> Result<ErasedEvents, Failure> {
        let (Found { log, events, answer }, erased) = (self.find(apply.view())?, self.erased());
        if let Some(log) = log {
            Unreached::remember(apply, log, &self.query, self.range, &erased);
            events.iter().try_for_each(|stored| erase(apply, log, stored, &erased))?;
        }
        Ok(answer)
    }
}

fn erase(apply: &mut Apply, log: LogId, stored: &StoredEvent, erased: &Erased) -> Result<(), Fault> {
    apply.store().request_purge(log);
    apply.store().erase(log, stored, erased)?;
    dedup::forget_event(apply, log, stored.position)
}

/// Asks every node to take out of its files what has been erased or trimmed from a log, and all that is left of
/// the logs that have been destroyed.
#[derive(Clone, Debug, PartialEq)]
pub struct PurgeLog {
    /// There need be no log of this name any more.
    pub name: String,
}

/// The answer to a [`PurgeLog`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purging {
    /// There was too much to forget in one step. Give the command again.
    Unfinished,
    /// A member is done once its [`crate::node::Contact::purged`] has reached this.
    Requested(RaftIndex),
}

impl Change for PurgeLog {
    type Answer = Purging;

    fn check(&self, _: &Limits) -> Result<(), Refusal> {
        check_name("log", &self.name)
    }

    fn apply(self, apply: &mut Apply) -> Result<Purging, Failure> {
        let own = apply.view().get::<Log>(LogId::CLUSTER, &self.name)?.map(|log| log.id);
        if let Some(log) = own
            && !dedup::forget_stale(apply, log, FORGOTTEN_PER_STEP)?
        {
            return Ok(Purging::Unfinished);
        }
        for log in
            [Some(LogId::CLUSTER), own, rejected_beside(apply.view(), &self.name)?].into_iter().flatten()
        {
            apply.store().request_purge(log);
        }
        apply.state.checkpoint_wanted = true;
        Ok(Purging::Requested(apply.view().purge_wanted()))
    }
}
