//! Random requests. Many lie exactly at a bound of the model's state or of a limit, or one step from it.

use std::cell::Cell;

use quorlog_core::Command;
use quorlog_core::append::Append;
use quorlog_core::erasure::Erasure;
use quorlog_core::logs::{
    ArchiveLog, CreateLog, CreateTrimmedLog, DEFAULT_LOG, DeclareTrimmed, DestroyLog, LogRef, Retention,
    SetRetention, TrimLog, TrimmedEvents,
};
use quorlog_core::model::{
    ClusterId, Condition, Criterion, Envelope, Event, LogId, LogUid, Position, Query, StoredEvent, Tag,
    Timestamp,
};
use quorlog_core::tags::{AddTags, RemoveTags};

use super::model::{Log, Model};
use crate::Dice;
use crate::secrets::wrapped;

pub const NAMES: [&str; 6] = ["a", "a", "a.rejected", "ab", "b", DEFAULT_LOG];
pub const SECRET_KEY: &[u8] = b"secret";
pub const REJECTED: &str = ".rejected";
pub const REASON_KEY: &str = "quorlog.rejected_reason";
pub const PART_KEY: &str = "quorlog.rejected_part";
const KINDS: [&str; 3] = ["x", "y", ""];

/// The numbers of the secrets that an event was written with: that of its contents, and that of its own tag.
pub fn secrets(event: &Event) -> impl Iterator<Item = u64> + use<> {
    event.version.parse().into_iter().flat_map(|number: u64| [number, number + 1])
}

/// The requests for one log.
pub struct Draw<'a> {
    pub dice: &'a Dice,
    pub model: &'a Model,
    pub name: String,
    pub last_number: &'a Cell<u64>,
}

impl Draw<'_> {
    pub fn log(&self) -> Option<&Log> {
        self.model.logs.get(&self.name)
    }

    pub fn named(&self) -> LogRef {
        let uid = self.log().map(|log| log.info.uid);
        let other = LogUid { cluster: self.model.cluster, log: LogId(self.dice.roll(..=self.model.last_id)) };
        match (self.dice.roll(..40), uid) {
            (0, _) => LogRef::exactly(&self.name, other),
            (1, Some(uid)) => LogRef::exactly(&self.name, LogUid { cluster: ClusterId(1), ..uid }),
            (2..12, Some(uid)) => LogRef::exactly(&self.name, uid),
            (..20, _) => LogRef::existing(&self.name),
            _ => LogRef::or_create(&self.name),
        }
    }

    fn near(&self, number: u64) -> u64 {
        number.saturating_add_signed(self.dice.pick(&[-1, 0, 0, 1]))
    }

    fn stored(&self) -> Option<&StoredEvent> {
        let events = &self.log()?.events;
        Some(&events.get(self.dice.below(events.len().max(1)))?.stored)
    }

    pub fn position(&self) -> Position {
        let (tail, head) = self.log().map_or((0, 0), |log| (log.info.tail.0, log.info.head.0));
        Position(match self.dice.roll(..10) {
            0 => 0,
            1 => self.near(tail),
            2 | 3 => self.near(head),
            4 | 5 => head.saturating_sub(self.dice.roll(1..5)),
            _ => self.dice.roll(tail..=head),
        })
    }

    pub fn time(&self) -> Timestamp {
        let times =
            self.stored().map_or([self.model.now; 2], |stored| [stored.event.timestamp, stored.committed]);
        Timestamp(self.dice.pick(&times).0 + self.dice.pick(&[-1, 0, 0, 1]))
    }

    fn tags(&self, count: usize) -> Vec<Tag> {
        let all: [(&[u8], &[u8]); 5] =
            [(b"a", b""), (b"b", b""), (b"", b"a"), (b"c", b"1"), (b"c", b"\0\xff")];
        (0..count).map(|_| self.dice.pick(&all)).map(|(key, value)| Tag::new(key, value)).collect()
    }

    /// A few tags, which may be those of some event.
    fn some_tags(&self) -> Vec<Tag> {
        let count = self.dice.pick(&[0, 1, 1, 1, 2]);
        match self.stored().filter(|_| self.dice.chance(50)) {
            Some(stored) => self.dice.shuffled(&stored.event.tags).into_iter().take(count).cloned().collect(),
            None => self.tags(count),
        }
    }

    fn kinds(&self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.dice.pick(&KINDS).to_owned()).collect()
    }

    pub fn query(&self) -> Query {
        let (dice, most, extra) = (self.dice, self.model.criterion_terms(), self.dice.below(2));
        let sized = |tags, kinds| Criterion { tags: self.tags(tags), kinds: self.kinds(kinds) };
        let any = |_| Criterion { tags: self.some_tags(), kinds: self.kinds(dice.pick(&[0, 0, 1, 2])) };
        let criteria = match dice.roll(..80) {
            0 => vec![sized(1, 0); self.model.limits.criteria_per_query + extra],
            1 => vec![dice.pick(&[sized(most + extra, 0), sized(0, most + extra)])],
            2 => [vec![sized(most, most); 8], vec![sized(1, 0); extra]].concat(),
            // In a bulk of events these two never meet, so their search is long.
            3..14 => vec![Criterion { tags: vec![Tag::new("a", ""), Tag::new("b", "")], kinds: Vec::new() }],
            _ => (0..dice.pick(&[0, 1, 1, 1, 1, 2, 3])).map(any).collect(),
        };
        Query { criteria }
    }

    fn event(&self) -> Event {
        let (dice, limits) = (self.dice, &self.model.limits);
        let number = self.last_number.replace(self.last_number.get() + 2);
        let mut tags = self.tags(if dice.chance(4) { limits.tags_per_event } else { dice.below(3) });
        tags.extend(dice.chance(30).then(|| Tag::new(SECRET_KEY, wrapped(number + 1))));
        let door = dice.pick(&[None, None, Some(Envelope::ZERO_TIME), Some("door")]);
        let mut event = Event {
            kind: dice.pick(&KINDS).to_owned(),
            version: number.to_string(),
            timestamp: Timestamp(dice.pick(&[
                0,
                0,
                -3,
                5,
                self.model.now.0 - 500 + dice.roll(..1000) as i64,
            ])),
            tags,
            payload: wrapped(number),
            envelope: door.map(|door| Envelope { door: door.to_owned(), bytes: wrapped(number) }),
            ..Event::default()
        };
        if dice.chance(30) {
            (event.id, event.content_type, event.routing_key) = ("id".into(), "text".into(), wrapped(number));
            event.metadata.insert("key".into(), "value".into());
        }
        if dice.chance(10) {
            // The last has room for exactly one more tag.
            let bytes = dice.pick(&[self.near(limits.event_bytes as u64) as usize, limits.event_bytes - 21]);
            event.payload.resize(event.payload.len() + bytes.saturating_sub(event.size_bytes()), 0);
        }
        event
    }

    fn events(&self) -> Vec<Event> {
        let (dice, limits) = (self.dice, &self.model.limits);
        let filler =
            |bytes| Event { payload: vec![0; bytes - Event::default().size_bytes()], ..Event::default() };
        match dice.roll(..60) {
            0 => Vec::new(),
            1 => {
                [vec![filler(512); limits.append_bytes / 512 - 1], vec![filler(512 + dice.below(2))]].concat()
            }
            2..5 => {
                let tags = |place: usize| vec![Tag::new(["a", "b"][place % 2], "")];
                (0..dice.roll(127..150) as usize)
                    .map(|place| Event { tags: tags(place), ..Event::default() })
                    .collect()
            }
            5..45 if self.name.ends_with(REJECTED) => {
                let count = dice.roll(1..4);
                let part = |number| {
                    let mut event = self.event();
                    event.tags.retain(|_| number == 1);
                    event.metadata.insert(REASON_KEY.into(), "misfit".into());
                    event
                        .metadata
                        .extend((count > 1).then(|| (PART_KEY.into(), format!("{number}/{count}"))));
                    event
                };
                (1..=count).map(part).collect()
            }
            45..48 => {
                let noise = || Vec::from_iter((0..dice.roll(32..50)).map(|_| dice.roll(..256) as u8));
                let encrypted = |Event { version, payload, .. }| Event {
                    version,
                    payload: [noise(), payload, noise()].concat(),
                    ..Event::default()
                };
                (0..dice.roll(4..16)).map(|_| encrypted(self.event())).collect()
            }
            _ => (0..dice.roll(1..5)).map(|_| self.event()).collect(),
        }
    }

    pub fn append(&self, condition_percent: u64) -> Command {
        let since = self.dice.chance(80).then(|| self.position());
        let condition = self.dice.chance(condition_percent).then(|| Condition { query: self.query(), since });
        Append { condition, ..Append::new(self.named(), self.events()) }.into()
    }

    pub fn retag(&self) -> Command {
        let (dice, log, position) = (self.dice, self.named(), self.position());
        if dice.chance(4) {
            let bytes = self.model.limits.event_bytes + dice.below(2) - Event::default().size_bytes();
            return RemoveTags { log, position, tags: vec![Tag::new("", vec![0; bytes - 20])] }.into();
        }
        let mut tags = self.tags(dice.below(4));
        if dice.chance(60) {
            return AddTags { log, position, tags }.into();
        }
        tags.extend(self.model.event_at(&log, position).ok().and_then(|event| event.tags.last().cloned()));
        RemoveTags { log, position, tags }.into()
    }

    pub fn retain(&self) -> Command {
        let (dice, stored) = (self.dice, self.stored());
        let age_ms = stored.map_or(0, |stored| (self.model.now.0 - stored.committed.0) as u64);
        let bytes = self.log().zip(stored).map_or(0, |(log, stored)| log.bytes_from(stored.position));
        let retention = Retention {
            max_age_ms: dice.chance(55).then(|| dice.pick(&[self.near(age_ms), dice.roll(1..4000)])),
            max_bytes: dice
                .chance(55)
                .then(|| dice.pick(&[self.near(bytes), self.near(bytes), dice.roll(1..1500)])),
        };
        SetRetention { log: self.named(), retention }.into()
    }

    pub fn manage(&self) -> Command {
        use TrimmedEvents::{Count, Forget, Undeclared};
        let (dice, log) = (self.dice, self.named());
        let odd_names = [String::new(), "é".repeat(256), "é".repeat(256) + "a", "a\n".to_owned()];
        let name = dice.pick(&NAMES).to_owned();
        match dice.roll(..20) {
            0 => CreateLog { name: dice.pick(&odd_names) }.into(),
            1 | 2 => CreateLog { name }.into(),
            3 | 4 => {
                CreateTrimmedLog { name, first: Position(dice.pick(&[0, 1, 250, self.near(1 << 62)])) }.into()
            }
            5 => ArchiveLog { log }.into(),
            6 | 7 => DestroyLog { log }.into(),
            8..13 => {
                DeclareTrimmed { log, trimmed: dice.pick(&[Undeclared, Count, Count, Forget, Forget]) }.into()
            }
            _ => TrimLog { log, below: self.position() }.into(),
        }
    }

    pub fn erasure(&self) -> Erasure {
        let dice = self.dice;
        let mut positions = Vec::from_iter((0..dice.pick(&[0, 0, 0, 1, 3])).map(|_| self.position()));
        let mut query = if !positions.is_empty() && dice.chance(60) { Query::all() } else { self.query() };
        let mut untag = if dice.chance(50) { self.some_tags() } else { Vec::new() };
        match dice.roll(..30) {
            0 => untag = self.tags(self.model.limits.tags_per_event + dice.below(2)),
            // With two positions, 79 tags are the most that an erasure may list.
            1 => {
                let widest = Criterion { tags: self.tags(10), kinds: Vec::new() };
                let last = Criterion { tags: self.tags(9 + dice.below(2)), kinds: Vec::new() };
                query.criteria = [vec![widest; 7], vec![last]].concat();
                (positions, untag) = (vec![Position(0), Position(1)], Vec::new());
            }
            _ => {}
        }
        Erasure {
            log: self.named(),
            query,
            positions,
            untag,
            below: dice.chance(20).then(|| self.position()),
        }
    }
}
