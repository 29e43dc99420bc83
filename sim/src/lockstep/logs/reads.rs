//! Every way to read a view, held to the model.

use std::collections::BTreeSet;

use quorlog_core::failure::{Failure, Reason};
use quorlog_core::filters::{ReadFilter, Selector};
use quorlog_core::logs::{self, DEFAULT_LOG, Expect, LogRef};
use quorlog_core::model::{Event, LogId, Position, Query, StoredEvent, Timestamp};
use quorlog_core::read::{self, Budget, Direction, Scan, ScanRequest, Subscription, View};
use quorlog_core::{Signal, tags, tokens};

use super::draw::{Draw, NAMES};
use super::model::{Judged, Log, Model, allow};
use crate::Dice;
use crate::lockstep::{Verdict, require, same};

const MOST_PAGES: usize = 2000;
const KIND_FILTER: &str = "payloadType = \"x\"";

/// Tells a refusal from a fault, which nothing here has caused.
pub fn judged<T>(result: Result<T, Failure>) -> Verdict<Judged<T>> {
    match result {
        Err(Failure::Refused(refusal)) => Ok(Err(refusal.reason)),
        other => Ok(Ok(other?)),
    }
}

fn draw_budget(dice: &Dice) -> Budget {
    Budget { events: dice.pick(&[1, 3, 50, 1000, 1000]), bytes: dice.pick(&[1, 400, 1 << 20, 1 << 20]) }
}

fn check_page(page: &[StoredEvent], budget: Budget) -> Verdict {
    let bytes: usize = page.iter().map(|stored| stored.event.size_bytes()).sum();
    let fits = page.len() <= 1 || page.len() <= budget.events && bytes <= budget.bytes;
    require(fits, format_args!("a page has {} events of {bytes} bytes, under {budget:?}", page.len()))
}

fn draw_filter(draw: &Draw) -> ReadFilter {
    let (dice, times) = (draw.dice, [draw.time(), draw.time()]);
    let filter = ReadFilter {
        expression: dice.pick(&["", KIND_FILTER]).to_owned(),
        since: dice.chance(60).then_some(times[0].min(times[1])),
        until: dice.chance(40).then_some(times[0].max(times[1])),
    };
    if dice.chance(30) { filter } else { ReadFilter::default() }
}

fn passes(filter: &ReadFilter, stored: &StoredEvent) -> bool {
    let time = stored.event.time(stored.committed);
    (filter.expression.is_empty() || stored.event.kind == "x")
        && filter.since.is_none_or(|since| since <= time)
        && filter.until.is_none_or(|until| time < until)
}

impl Model {
    /// The log of a reader that starts at `from`.
    fn start(
        &self,
        named: &LogRef,
        query: &Query,
        from: Option<Position>,
        direction: Direction,
    ) -> Judged<Option<&Log>> {
        self.check_query(query)?;
        let (log, Some(from)) = (self.lookup(named)?, from) else { return self.lookup(named) };
        let is_restored =
            self.is_restored && named.name == DEFAULT_LOG || log.is_some_and(|log| log.is_restored);
        if is_restored && direction == Direction::Forwards && !matches!(named.expect, Expect::Exactly(_)) {
            let head = log.map_or(Position(0), |log| log.info.head);
            allow(from <= head, Reason::OutOfRange { head })?;
        }
        log.map_or(Ok(()), |log| log.check_kept(from)).map(|()| log)
    }

    fn scan(
        &self,
        request: &ScanRequest,
        filter: &ReadFilter,
        is_decision: bool,
    ) -> Judged<Vec<StoredEvent>> {
        let ScanRequest { log: named, query, limit, direction, .. } = request;
        let is_forwards = *direction == Direction::Forwards;
        let from = request.from.filter(|from| !(is_decision && is_forwards && *from == Position(0)));
        if is_decision && (from.is_none() || !is_forwards) {
            self.lookup(named)?.map_or(Ok(()), Log::check_whole)?;
        }
        let is_wanted = |stored: &&StoredEvent| {
            from.is_none_or(
                |from| if is_forwards { stored.position >= from } else { stored.position <= from },
            ) && query.matches(&stored.event)
                && passes(filter, stored)
        };
        let events = self.start(named, query, from, *direction)?.into_iter().flat_map(Log::events);
        let mut found = Vec::from_iter(events.filter(is_wanted));
        if !is_forwards {
            found.reverse();
        }
        Ok(found.into_iter().take(limit.map_or(usize::MAX, |limit| limit as usize)).cloned().collect())
    }
}

/// A scan that has begun, and all that it must give.
pub struct Reading {
    scan: Scan,
    request: ScanRequest,
    found: Vec<StoredEvent>,
    expected: Vec<StoredEvent>,
}

impl Reading {
    /// Reads the first page of a random scan, unless that is rightly refused. It may go on in a second scan.
    pub fn begin(draw: &Draw, view: &View) -> Verdict<Option<Self>> {
        let (Draw { dice, model, .. }, filter, is_decision) = (draw, draw_filter(draw), draw.dice.chance(25));
        let request = ScanRequest {
            log: draw.named(),
            query: draw.query(),
            from: dice.chance(60).then(|| draw.position()),
            limit: dice.chance(40).then(|| dice.roll(..6)),
            direction: dice.pick(&[Direction::Forwards, Direction::Backwards]),
        };
        let filtered = |scan: Scan| -> Verdict<Scan> {
            Ok(if filter.is_empty() { scan } else { scan.filtered(Selector::compile(&filter)?)? })
        };
        let start = if is_decision { Scan::for_decision } else { Scan::new };
        let scan = judged(start(view.clone(), request.clone(), &model.limits))?;
        let expected = model.scan(&request, &filter, is_decision);
        same(format_args!("the refusal of {request:?}"), scan.as_ref().err(), expected.as_ref().err())?;
        let (Ok(scan), Ok(expected)) = (scan, expected) else { return Ok(None) };
        let info = draw.log().map(|log| &log.info);
        let place = (info.map(|info| info.uid), info.map_or(Position(0), |info| info.head));
        same("a scan's log and head", (scan.log(), scan.head()), place)?;

        let mut reading = Self { scan: filtered(scan)?, request, found: Vec::new(), expected };
        reading.take_page(dice)?;
        if let Some(next) = reading.scan.next().filter(|_| dice.chance(40)) {
            let limit = reading.request.limit.map(|limit| limit - reading.found.len() as u64);
            let rest = ScanRequest { from: Some(next), limit, ..reading.request.clone() };
            reading.scan = filtered(Scan::new(view.clone(), rest, &model.limits)?)?;
        }
        Ok(Some(reading))
    }

    fn take_page(&mut self, dice: &Dice) -> Verdict {
        let budget = draw_budget(dice);
        let page = self.scan.next_page(budget)?;
        check_page(&page, budget).map(|()| self.found.extend(page))
    }

    pub fn finish(mut self, newest: &View, dice: &Dice) -> Verdict {
        self.scan.refresh(newest.clone());
        for _ in 0..MOST_PAGES {
            if self.scan.is_done() {
                return same(format_args!("the result of {:?}", self.request), self.found, self.expected);
            }
            self.take_page(dice)?;
        }
        require(false, "a scan never ends")
    }
}

pub struct Subscriber {
    cursor: Subscription,
    named: LogRef,
    query: Query,
    filter: ReadFilter,
    next: Position,
}

impl Subscriber {
    /// A random one that has caught up, unless it is rightly refused.
    pub fn begin(draw: &Draw, view: &View) -> Verdict<Option<Self>> {
        let (named, query, filter, model) = (draw.named(), draw.query(), draw_filter(draw), draw.model);
        let from = draw.dice.chance(60).then(|| draw.position());
        let cursor = judged(Subscription::new(view, named.clone(), query.clone(), from, &model.limits))?;
        let log = model.start(&named, &query, from, Direction::Forwards);
        same(
            format_args!("the refusal of {named:?} from {from:?}"),
            cursor.as_ref().err(),
            log.as_ref().err(),
        )?;
        let (Ok(mut cursor), Ok(log)) = (cursor, log) else { return Ok(None) };
        if !filter.is_empty() {
            cursor = cursor.filtered(view, Selector::compile(&filter)?)?;
        }
        let next = from.or(log.map(|log| log.info.tail)).unwrap_or_default();
        Self { cursor, named, query, filter, next }.catch_up(model, view, None, draw.dice)
    }

    /// Reads all that is new, for which one of the signals that have been `raised` must have woken it.
    pub fn catch_up(
        mut self,
        model: &Model,
        view: &View,
        raised: Option<&BTreeSet<Signal>>,
        dice: &Dice,
    ) -> Verdict<Option<Self>> {
        let is_woken =
            raised.is_none_or(|raised| self.cursor.signals().iter().any(|own| raised.contains(own)));
        let (log, from, mut found) = (model.lookup(&self.named), self.next, Vec::new());
        let unread = || {
            log.into_iter().flatten().flat_map(|log| &log.events).filter(|kept| kept.stored.position >= from)
        };
        let was_appended = unread().any(|kept| {
            let (kind, tags) = (kept.stored.event.kind.clone(), kept.first_tags.clone());
            self.query.matches(&Event { kind, tags, ..Event::default() })
        });
        require(is_woken || !was_appended && log.is_ok(), format_args!("no signal wakes {:?}", self.cursor))?;

        let refusal = log.and_then(|log| log.map_or(Ok(()), |log| log.check_kept(from))).err();
        for _ in 0..MOST_PAGES {
            let budget = draw_budget(dice);
            let page = judged(self.cursor.next_page(view, budget))?;
            same(format_args!("the refusal of {:?}", self.cursor), page.as_ref().err(), refusal.as_ref())?;
            let Ok(page) = page else { return Ok(None) };
            check_page(&page, budget).map(|()| found.extend(page))?;
            if self.cursor.is_caught_up() {
                break;
            }
        }
        let is_wanted =
            |stored: &&StoredEvent| self.query.matches(&stored.event) && passes(&self.filter, stored);
        let expected = Vec::from_iter(unread().map(|kept| &kept.stored).filter(is_wanted));
        same(format_args!("what {:?} gives", self.cursor), Vec::from_iter(&found), expected)?;
        if let Ok(Some(Log { info, .. })) = log {
            (self.named.expect, self.next) = (Expect::Exactly(info.uid), from.max(info.head));
        }
        same("a subscription's next position", self.cursor.next(), self.next).map(|()| Some(self))
    }
}

/// A few reads of the catalog, of one event, and by time.
pub fn sample(draw: &Draw, view: &View) -> Verdict {
    let (Draw { dice, model, .. }, named, position, time) =
        (draw, draw.named(), draw.position(), draw.time());
    let (prefix, after, most) =
        (dice.pick(&["", "a", "ab", "c"]), dice.pick(&["", dice.pick(&NAMES)]), dice.below(5));
    let infos = || model.logs.values().map(|log| log.info.clone());
    let listed = infos().filter(|info| info.name.starts_with(prefix) && *info.name > *after).take(most);
    same(
        format_args!("the list of {prefix:?} after {after:?}"),
        logs::list(view, prefix, after, most)?,
        listed.collect(),
    )?;
    let id = LogId(dice.roll(1..=model.last_id + 1));
    same(format_args!("the log {id}"), logs::lookup_id(view, id)?, infos().find(|info| info.uid.log == id))?;
    let log = model.lookup(&named);
    same(
        format_args!("{named:?}"),
        judged(logs::lookup(view, &named))?,
        log.map(|log| log.map(|log| log.info.clone())),
    )?;
    same("the count of all events", read::events_appended(view)?, model.events_appended)?;

    let tags = model.event_at(&named, position).map(|event| event.tags.clone());
    same(format_args!("the tags at {position}"), judged(tags::get(view, &named, position))?, tags)?;
    let first = |time_of: fn(&StoredEvent) -> Timestamp| {
        let within = |log: &Log| {
            log.events().find(|stored| time_of(stored) >= time).map_or(log.info.head, |it| it.position)
        };
        log.map(|log| log.map_or(Position(0), within))
    };
    let found = [
        judged(read::position_at(view, &named, time))?,
        judged(read::position_at_own_time(view, &named, time))?,
    ];
    let expected =
        [first(|stored| stored.event.time(stored.committed)), first(|stored| stored.event.timestamp)];
    same(format_args!("the position at {time:?}"), found, expected)?;
    let Some(log) = draw.log() else { return Ok(()) };
    same(
        format_args!("the size from {position}"),
        view.bytes_from(log.info.uid.log, position)?,
        log.bytes_from(position),
    )
}

/// Every log, every event, and the names of the tokens.
pub fn whole(model: &Model, view: &View) -> Verdict {
    let infos = model.logs.values().map(|log| log.info.clone());
    same("the catalog", logs::list(view, "", "", usize::MAX)?, infos.collect())?;
    for (name, log) in &model.logs {
        let all = Budget { events: usize::MAX, bytes: usize::MAX };
        let page = view.read(log.info.uid.log, &Query::all(), log.info.tail..log.info.head, all)?;
        same(format_args!("the log {name:?}"), Vec::from_iter(&page.events), log.events().collect())?;
    }
    let tokens = tokens::list(view, "", usize::MAX)?;
    same(
        "the list of tokens",
        Vec::from_iter(tokens.iter().map(|token| &token.name)),
        model.tokens.keys().collect(),
    )
}
