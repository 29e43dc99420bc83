//! Looking at timers: one by its token, or a log's waiting ones in the order in which they fire.

use std::fmt;
use std::ops::Bound;

use quorlog_model::timers::Repeat;

use super::rows::{Place, Record, Rule, Summary, Waiting};
use super::{TimerState, TimerToken};
use crate::codec;
use crate::failure::{Failure, Reason, Refusal, Thing};
use crate::fault::Fault;
use crate::machine::logs::{self, LogRef};
use crate::model::{Condition, Event, LogId, Timestamp};
use crate::store::{Budget, View};

/// A timer at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timer {
    /// The cluster's name for it.
    pub token: TimerToken,
    /// The caller's name for the request that made it.
    pub id: Option<String>,
    /// It fires when log time reaches this.
    pub due: Timestamp,
    /// Where it is in its life.
    pub state: TimerState,
    /// Its event, while it is waiting.
    pub event: Option<Event>,
    /// Stands for its token, until a later timer takes it.
    pub name: Option<String>,
    /// Its condition, while it is waiting.
    pub unless: Option<Condition>,
    /// Its repeat, while it is waiting.
    pub repeat: Option<Repeat>,
    /// How many events it has appended.
    pub firings: u64,
}

/// Where a listing goes on. It can be displayed and parsed back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor(Place);

/// Some of a log's waiting timers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// In the order in which they fire.
    pub timers: Vec<Timer>,
    /// Set if there are more.
    pub next: Option<Cursor>,
    /// How many of the log's timers are pending.
    pub pending: u64,
    /// How many are parked.
    pub parked: u64,
}

impl Cursor {
    /// The cursor that is displayed as `text`.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        text.split_once('/')
            .and_then(|(due, number)| Some(Self((Timestamp(due.parse().ok()?), number.parse().ok()?))))
            .ok_or_else(|| Reason::Invalid.refusal("the cursor is not from a listing of timers"))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self((Timestamp(due), number)) = self;
        write!(f, "{due}/{number}")
    }
}

fn describe(view: &View, log: LogId, record: Record) -> Result<Timer, Fault> {
    let event = record.state.is_waiting().then(|| record.event(view, log)).transpose()?;
    let Record { token, id, due, state, name, course, body, .. } = record;
    let rule =
        (state.is_waiting() && course.is_some()).then(|| view.require::<Rule>(log, &body)).transpose()?;
    let (unless, repeat) = rule.map_or((None, None), |rule| (rule.unless, rule.repeat));
    let firings = course.map_or(matches!(state, TimerState::Fired(_)).into(), |course| course.firings);
    Ok(Timer { token, id, due, state, event, name, unless, repeat, firings })
}

/// The timer with this token or name, waiting or lately ended.
pub fn get(view: &View, named: &LogRef, token: &str) -> Result<Timer, Failure> {
    if let Some(log) = logs::lookup(view, named)?
        && let Some(record) = Record::find(view, log.uid.log, token)?
    {
        return Ok(describe(view, log.uid.log, record)?);
    }
    Reason::NotFound(Thing::Timer).refuse(format!(
        "the log {:?} has no timer with that token or name, or it ended long ago",
        named.name
    ))
}

/// The waiting timers from `from` on. A page has at least one if there is one, whatever its size.
pub fn list(view: &View, log: &LogRef, from: Option<Cursor>, budget: Budget) -> Result<Listing, Failure> {
    let Some(log) = logs::lookup(view, log)?.map(|log| log.uid.log) else { return Ok(Listing::default()) };
    let Summary { pending, parked, floor } = Summary::of(view, log)?;
    let mut page = Listing { pending, parked, ..Listing::default() };
    let start = from.map_or(floor, |Cursor(place)| place.max(floor));
    let mut bytes = 0;
    let rows = view.scan::<Waiting>(log, (Bound::Included(start), Bound::Unbounded));
    // Stopping at the count skips the tombstones of later timers that were cancelled.
    for row in rows.take(usize::try_from(pending + parked).unwrap_or(usize::MAX)) {
        let (place, Waiting) = row?;
        let record = view.require(log, &place.1)?;
        let timer = describe(view, log, record)?;
        bytes += timer.event.as_ref().map_or(0, Event::size_bytes)
            + timer.id.iter().chain(&timer.name).map(String::len).sum::<usize>()
            + timer.unless.as_ref().map_or(0, |unless| codec::encode(unless).len())
            + timer.repeat.as_ref().map_or(0, |repeat| codec::encode(repeat).len());
        if !page.timers.is_empty() && (page.timers.len() >= budget.events || bytes > budget.bytes) {
            page.next = Some(Cursor(place));
            break;
        }
        page.timers.push(timer);
    }
    Ok(page)
}
