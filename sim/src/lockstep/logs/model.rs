//! The catalog and its logs as plain values, and what each command does to them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use quorlog_core::append::{Append, Appended};
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::limits::Limits;
use quorlog_core::logs::{DEFAULT_LOG, Expect, LogInfo, LogRef, Retention, TrimmedEvents};
use quorlog_core::model::{
    ClusterId, Condition, Event, LogId, LogUid, Position, Query, StoredEvent, Tag, Timestamp,
};
use quorlog_core::{Command, Outcome};

use super::draw;

pub type Judged<T = ()> = Result<T, Reason>;

pub fn allow(is_allowed: bool, otherwise: Reason) -> Judged {
    if is_allowed { Ok(()) } else { Err(otherwise) }
}

#[derive(Clone)]
pub struct Kept {
    pub stored: StoredEvent,
    pub first_tags: Vec<Tag>,
    /// What it counts for in the size of its log.
    pub bytes: u64,
}

#[derive(Clone)]
pub struct Log {
    pub info: LogInfo,
    /// From the tail on.
    pub events: Vec<Kept>,
    has_judged: bool,
    pub is_restored: bool,
    /// Since when it may have exceeded its policy, if it does.
    pub exceeds_since: Option<Timestamp>,
    /// The tail that the last trim by hand has left.
    pub trimmed_below: Position,
    /// The secrets of its trimmed events.
    pub trimmed_secrets: Vec<u64>,
}

#[derive(Clone, Default)]
pub struct Model {
    pub limits: Limits,
    pub cluster: ClusterId,
    pub now: Timestamp,
    pub has_first_format: bool,
    pub is_restored: bool,
    pub logs: BTreeMap<String, Log>,
    pub last_id: u64,
    pub events_appended: u64,
    /// The tags that each erased event has lost.
    pub erased: BTreeMap<(LogId, Position), BTreeSet<Tag>>,
    /// Erasures that were meant for trimmed positions too, with the tags that they remove.
    pub unreached: Vec<(LogId, Range<Position>, Query, Vec<Tag>)>,
    /// Those of erased events and destroyed logs, which any purge takes.
    pub dead_secrets: Vec<u64>,
    /// The number in each token's secret.
    pub tokens: BTreeMap<String, u64>,
}

/// The size of an event's record, as the format lays it out.
fn record_bytes(stored: &StoredEvent) -> u64 {
    let number =
        |number: u64| [251, 1 << 16, 1 << 32, 1 << 32].iter().filter(|from| number >= **from).count() * 2 + 1;
    let time = |time: Timestamp| number((time.0 << 1 ^ time.0 >> 63) as u64);
    let field = |bytes: &[u8]| number(bytes.len() as u64) + bytes.len();
    let event = stored.event.borrowed();
    let texts = [event.id, event.kind, event.version, event.content_type].map(str::as_bytes);
    let metadata = event.metadata.iter().map(|(key, value)| (key.as_bytes(), value.as_bytes()));
    let envelope = event.envelope.map(|(door, bytes)| (door.as_bytes(), bytes));
    let pairs = metadata.chain(event.tags.iter().copied()).chain(envelope).flat_map(<[_; 2]>::from);
    let fields: usize =
        texts.into_iter().chain([event.routing_key, event.payload]).chain(pairs).map(field).sum();
    (time(stored.committed) + number(stored.counter) + time(event.timestamp) + 3 + fields) as u64
}

fn check_name(name: &str) -> Judged {
    allow((1..=512).contains(&name.len()) && !name.chars().any(char::is_control), Reason::Invalid)
}

impl Log {
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &StoredEvent> {
        self.events.iter().map(|kept| &kept.stored)
    }

    pub fn bytes_from(&self, from: Position) -> u64 {
        self.events.iter().filter(|kept| kept.stored.position >= from).map(|kept| kept.bytes).sum()
    }

    pub fn check_kept(&self, position: Position) -> Judged {
        allow(position >= self.info.tail, Reason::Trimmed { tail: self.info.tail })
    }

    pub fn check_whole(&self) -> Judged {
        if self.info.trimmed == TrimmedEvents::Forget { Ok(()) } else { self.check_kept(Position(0)) }
    }

    fn check_may_trim(&self) -> Judged {
        allow(!self.has_judged || self.info.trimmed != TrimmedEvents::Undeclared, Reason::FailedPrecondition)
    }

    pub fn trim(&mut self, tail: Position) {
        let trimmed = self.events.drain(..(tail.0 - self.info.tail.0) as usize);
        self.trimmed_secrets.extend(trimmed.flat_map(|kept| draw::secrets(&kept.stored.event)));
        (self.info.tail, self.info.bytes) = (tail, self.bytes_from(tail));
    }

    /// The tail that its policy asks for.
    pub fn policy_tail(&self, now: Timestamp) -> Position {
        let (Retention { max_age_ms, max_bytes }, mut bytes) = (self.info.retention, self.info.bytes);
        let stays = |Kept { stored, bytes: own, .. }: &&Kept| {
            let fits = max_bytes.is_none_or(|most| bytes <= most) || stored.position.next() == self.info.head;
            bytes -= own;
            fits && max_age_ms.is_none_or(|age_ms| now < stored.committed.after_ms(age_ms))
        };
        self.events.iter().find(stays).map_or(self.info.head, |kept| kept.stored.position)
    }

    fn judge(&mut self, Condition { query, since }: &Condition, has_first_format: bool) -> Judged {
        let (from, head) = (since.unwrap_or_default(), self.info.head);
        if has_first_format {
            since.map_or(Ok(()), |since| self.check_kept(since))?;
        } else {
            self.has_judged = true;
            allow(from <= head, Reason::OutOfRange { head })?;
            if from == Position(0) { self.check_whole() } else { self.check_kept(from) }?;
        }
        let found = self.events().find(|stored| stored.position >= from && query.matches(&stored.event));
        found.map_or(Ok(()), |stored| Err(Reason::ConditionNotMet { position: stored.position }))
    }
}

impl Model {
    /// The most tags, and the most types, in one criterion.
    pub fn criterion_terms(&self) -> usize {
        self.limits.tags_per_event.max(self.limits.criteria_per_query)
    }

    pub fn check_query(&self, query: &Query) -> Judged {
        let (criteria, most) = (&query.criteria, self.criterion_terms());
        let each_fits = criteria.iter().all(|each| each.tags.len() <= most && each.kinds.len() <= most);
        let fits =
            criteria.len() <= self.limits.criteria_per_query && each_fits && query.terms() <= 16 * most;
        allow(fits, Reason::LimitExceeded)
    }

    pub fn check_format(&self) -> Judged {
        allow(!self.has_first_format, Reason::FailedPrecondition)
    }

    fn find(&self, named: &LogRef, may_be_missing: bool) -> Judged<Option<&Log>> {
        check_name(&named.name)?;
        match (named.expect, self.logs.get(&named.name)) {
            (Expect::Exactly(uid), found) if found.is_none_or(|log| log.info.uid != uid) => {
                Err(Reason::LogReplaced)
            }
            (_, None) if !may_be_missing => Err(Reason::NotFound(Thing::Log)),
            (_, found) => Ok(found),
        }
    }

    /// The log to read, which only the default log need not be.
    pub fn lookup(&self, named: &LogRef) -> Judged<Option<&Log>> {
        self.find(named, named.name == DEFAULT_LOG)
    }

    pub fn existing(&mut self, named: &LogRef) -> Judged<&mut Log> {
        self.find(named, false)?;
        Ok(self.logs.get_mut(&named.name).expect("it has been found"))
    }

    fn must_create(&self, named: &LogRef) -> Judged<bool> {
        Ok(self.find(named, named.name == DEFAULT_LOG || named.expect == Expect::OrCreate)?.is_none())
    }

    fn log_or_create(&mut self, named: &LogRef) -> Judged<&mut Log> {
        if self.must_create(named)? { self.create(&named.name, Position(0)) } else { self.existing(named) }
    }

    fn create(&mut self, name: &str, first: Position) -> Judged<&mut Log> {
        check_name(name)?;
        allow(!self.logs.contains_key(name), Reason::AlreadyExists)?;
        allow((self.logs.len() as u64) < self.limits.logs, Reason::LimitExceeded)?;
        self.last_id += 1;
        let info = LogInfo {
            name: name.to_owned(),
            uid: LogUid { cluster: self.cluster, log: LogId(self.last_id) },
            tail: first,
            head: first,
            bytes: 0,
            archived: false,
            created: self.now,
            retention: Retention::default(),
            trimmed: TrimmedEvents::Undeclared,
        };
        let (events, has_judged, is_restored, exceeds_since, trimmed_below, trimmed_secrets) =
            Default::default();
        let log =
            Log { info, events, has_judged, is_restored, exceeds_since, trimmed_below, trimmed_secrets };
        Ok(self.logs.entry(name.to_owned()).or_insert(log))
    }

    pub fn event_at(&self, named: &LogRef, position: Position) -> Judged<&Event> {
        let log = self.lookup(named)?.ok_or(Reason::OutOfRange { head: Position(0) })?;
        log.check_kept(position)?;
        let kept = log.events.get((position.0 - log.info.tail.0) as usize);
        Ok(&kept.ok_or(Reason::OutOfRange { head: log.info.head })?.stored.event)
    }

    pub fn apply(&mut self, command: &Command) -> Judged<Outcome> {
        let now = self.now;
        let log = match command {
            Command::Append(append) => return self.append(append).map(Outcome::from),
            Command::AddTags(add) => return self.retag(&add.log, add.position, &add.tags, true),
            Command::RemoveTags(remove) => {
                return self.retag(&remove.log, remove.position, &remove.tags, false);
            }
            Command::DestroyLog(destroy) => {
                let log = self.existing(&destroy.log)?;
                log.trim(log.info.head);
                let log = self.logs.remove(&destroy.log.name).expect("it has been found");
                self.dead_secrets.extend(log.trimmed_secrets);
                return Ok(Outcome::Done);
            }
            Command::CreateLog(create) => self.create(&create.name, Position(0))?,
            Command::CreateTrimmedLog(create) => {
                allow(create.first.0 <= 1 << 62, Reason::Invalid).and(check_name(&create.name))?;
                self.check_format()?;
                self.create(&create.name, create.first)?
            }
            Command::ArchiveLog(archive) => {
                let log = self.existing(&archive.log)?;
                log.info.archived = true;
                log
            }
            Command::DeclareTrimmed(declare) => {
                allow(declare.trimmed != TrimmedEvents::Undeclared, Reason::Invalid)?;
                check_name(&declare.log.name).and(self.check_format())?;
                let log = self.log_or_create(&declare.log)?;
                log.info.trimmed = declare.trimmed;
                log
            }
            Command::TrimLog(trim) => {
                let log = self.existing(&trim.log)?;
                allow(trim.below <= log.info.head, Reason::OutOfRange { head: log.info.head })?;
                if trim.below > log.info.tail {
                    log.check_may_trim()?;
                    log.trim(trim.below);
                    log.trimmed_below = trim.below;
                }
                log
            }
            Command::SetRetention(set) => {
                allow(
                    ![set.retention.max_age_ms, set.retention.max_bytes].contains(&Some(0)),
                    Reason::Invalid,
                )?;
                let log = self.log_or_create(&set.log)?;
                if set.retention != Retention::default() {
                    log.check_may_trim()?;
                }
                (log.info.retention, log.exceeds_since) = (set.retention, None);
                log.trim(log.policy_tail(now));
                log
            }
            other => unreachable!("{other:?} is not drawn"),
        };
        Ok(log.info.clone().into())
    }

    fn fits(&self, event: &Event) -> bool {
        event.size_bytes() <= self.limits.event_bytes && event.tags.len() <= self.limits.tags_per_event
    }

    fn append(&mut self, Append { log: named, events, condition, .. }: &Append) -> Judged<Appended> {
        let events = Vec::from_iter(events.iter().map(|event| event.to_event()));
        check_name(&named.name).and(allow(!events.is_empty(), Reason::Invalid))?;
        let bytes: usize = events.iter().map(Event::size_bytes).sum();
        allow(
            bytes <= self.limits.append_bytes && events.iter().all(|each| self.fits(each)),
            Reason::LimitExceeded,
        )?;
        condition.iter().try_for_each(|condition| self.check_query(&condition.query))?;

        let Self { now: committed, events_appended, has_first_format, .. } = *self;
        if self.must_create(named)? && !has_first_format {
            let since = condition.as_ref().and_then(|condition| condition.since).unwrap_or_default();
            allow(since == Position(0), Reason::OutOfRange { head: Position(0) })?;
        }
        let log = self.log_or_create(named)?;
        allow(!log.info.archived, Reason::ReadOnly)?;
        condition.iter().try_for_each(|condition| log.judge(condition, has_first_format))?;

        let first = log.info.head;
        for (counter, event) in (events_appended..).zip(events) {
            let stored = StoredEvent { position: log.info.head, committed, counter, event };
            let kept = Kept { bytes: record_bytes(&stored), first_tags: stored.event.tags.clone(), stored };
            (log.info.head, log.info.bytes) = (log.info.head.next(), log.info.bytes + kept.bytes);
            log.events.push(kept);
        }
        let appended = Appended { log: log.info.uid, first, head: log.info.head, committed };
        self.events_appended += appended.head.0 - first.0;
        Ok(appended)
    }

    fn retag(&mut self, named: &LogRef, position: Position, tags: &[Tag], adds: bool) -> Judged<Outcome> {
        let bytes = Event { tags: tags.to_vec(), ..Event::default() }.size_bytes();
        check_name(&named.name).and(allow(bytes <= self.limits.event_bytes, Reason::LimitExceeded))?;
        let mut event = self.event_at(named, position)?.clone();
        allow(!self.existing(named)?.info.archived, Reason::ReadOnly)?;
        let before = event.tags.len();
        for tag in tags {
            if !adds {
                event.tags.retain(|own| own != tag);
            } else if !event.tags.contains(tag) {
                event.tags.push(tag.clone());
            }
        }
        allow(event.tags.len() <= before || self.fits(&event), Reason::LimitExceeded)?;
        let log = self.existing(named)?;
        log.events[(position.0 - log.info.tail.0) as usize].stored.event = event;
        Ok(Outcome::Done)
    }
}
