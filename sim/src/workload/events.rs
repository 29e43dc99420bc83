//! Events and queries: random ones, and the translation between the checkers' words and the product's.
//!
//! An event's payload follows from its id, so a reader can tell whether it was served damaged.

use jepsen::history::{self, Refusal, Seen, Stored};
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::model::{Condition, Criterion, Event, Position, Query, StoredEvent, Tag, Timestamp};
use xxhash_rust::xxh3::xxh3_64;

use super::Client;
use crate::clock::START_MS;

const KINDS: &[&str] = &["opened", "changed", "closed"];

/// Each key, and how many values it has. Few enough that queries match, and intersections are not empty.
const TAGS: &[(&str, u64)] = &[("colour", 2), ("shape", 3), ("owner", 8)];

impl Client {
    /// An event with a new id, and random type and tags.
    pub fn draw_event(&self) -> history::Event {
        let mut ledger = self.context.world.ledger.lock();
        ledger.last_event_id += 1;
        let kind = self.dice.pick(KINDS).to_owned();
        history::Event { id: ledger.last_event_id, kind, tags: self.draw_tags(70), key: None }
    }

    /// One event, or a few.
    pub fn draw_events(&self) -> Vec<history::Event> {
        (0..self.dice.pick(&[1, 1, 1, 2, 4])).map(|_| self.draw_event()).collect()
    }

    /// A query, drawn with no regard to any event.
    pub fn draw_query(&self) -> history::Query {
        let criterion = |_| {
            let types = self.dice.shuffled(KINDS).into_iter().take(self.dice.pick(&[0, 0, 1, 2]));
            history::Criterion {
                types: types.map(|kind| (*kind).to_owned()).collect(),
                tags: self.draw_tags(50),
            }
        };
        history::Query { criteria: (0..self.dice.pick(&[0, 1, 1, 1, 1, 2, 3])).map(criterion).collect() }
    }

    /// Tags, in which each key has a chance of `percent`.
    pub fn draw_tags(&self, percent: u64) -> Vec<String> {
        let keys = TAGS.iter().filter(|_| self.dice.chance(percent));
        keys.map(|(key, values)| format!("{key}={}", self.dice.roll(..*values))).collect()
    }

    /// The id of an event that a door has served. It fails the run unless the event has the [`labels`] that every
    /// door carries.
    pub fn identify(&self, position: u64, event: Event) -> Seen {
        let (version, metadata) = (event.version.clone(), event.metadata.clone());
        let id = self
            .witness(&StoredEvent { position: Position(position), event, ..StoredEvent::default() })
            .event
            .id;
        let written = labels(id);
        if written != Event::default() && (version, metadata) != (written.version, written.metadata) {
            self.context.world.check(
                "integrity",
                Err(format!("position {position} was served with another version or other metadata")),
            );
        }
        Seen { position, id, tags: None }
    }

    /// A served event in the checkers' words. It fails the run if the payload is not what was written.
    pub fn witness(&self, stored: &StoredEvent) -> Stored {
        let Event { payload: bytes, kind, tags, routing_key, .. } = &stored.event;
        let id = bytes.first_chunk().map_or(0, |id| u64::from_le_bytes(*id));
        if *bytes != payload(id) {
            let message = format!("position {} was served with a payload that nobody wrote", stored.position);
            self.context.world.check("integrity", Err(message));
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let tags = tags.iter().map(|tag| format!("{}={}", text(&tag.key), text(&tag.value))).collect();
        let key = (!routing_key.is_empty()).then(|| text(routing_key));
        Stored { position: stored.position.0, event: history::Event { id, kind: kind.clone(), tags, key } }
    }
}

/// The id, then filler. One in sixteen is longer than a sector.
fn payload(id: u64) -> Vec<u8> {
    let hash = xxh3_64(&id.to_le_bytes());
    let length = (hash >> 8) as usize % if hash.is_multiple_of(16) { 900 } else { 24 };
    id.to_le_bytes().into_iter().chain((0..length).map(|at| (hash >> (at % 57)) as u8)).collect()
}

/// The tag `key=value`.
pub fn tag(text: &str) -> Tag {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    Tag::new(key, value)
}

/// The event to send.
pub fn event(event: &history::Event) -> Event {
    Event {
        kind: event.kind.clone(),
        tags: event.tags.iter().map(|text| tag(text)).collect(),
        routing_key: event.key.clone().unwrap_or_default().into(),
        payload: payload(event.id),
        ..labels(event.id)
    }
}

/// The rest of an event, which also follows from its id. Most have none of it.
pub fn labels(id: u64) -> Event {
    let hash = xxh3_64(&id.to_be_bytes());
    if !hash.is_multiple_of(3) {
        return Event::default();
    }
    Event {
        id: format!("event {id}"),
        version: format!("1.{}.0", hash % 7),
        timestamp: Timestamp(START_MS).after_ms(hash % 10_000),
        metadata: [("number".to_owned(), id.to_string())].into(),
        ..Event::default()
    }
}

/// The query to send.
pub fn query(query: &history::Query) -> Query {
    let criterion = |each: &history::Criterion| Criterion {
        tags: each.tags.iter().map(|text| tag(text)).collect(),
        kinds: each.types.clone(),
    };
    Query { criteria: query.criteria.iter().map(criterion).collect() }
}

/// The condition to send.
pub fn condition(condition: &history::Condition) -> Condition {
    Condition { query: query(&condition.query), since: condition.since.map(Position) }
}

/// How a broken chain is worded, and how any failed precondition is once its answer has been through a checkpoint.
const CHAIN_WORDS: [&str; 2] = ["an earlier append", "the request does not fit the present state"];

/// A failure in the checkers' words. A refusal that no workload provokes is a violation.
pub fn outcome(failure: &Failure) -> history::Outcome {
    let Failure::Refused(refusal) = failure else { return history::Outcome::Unknown };
    history::Outcome::Refused(match refusal.reason {
        Reason::ConditionNotMet { position } => Refusal::Conflict { position: Some(position.0) },
        Reason::Trimmed { tail } => Refusal::Trimmed { tail: Some(tail.0) },
        Reason::OutOfRange { head } => Refusal::OutOfRange { head: Some(head.0) },
        Reason::Fenced => Refusal::Fenced,
        Reason::OutOfOrder => Refusal::OutOfOrder,
        Reason::FailedPrecondition if CHAIN_WORDS.iter().any(|words| refusal.message.starts_with(words)) => {
            Refusal::Chained
        }
        Reason::SessionExpired => Refusal::SessionExpired,
        Reason::ReadOnly => Refusal::ReadOnly,
        Reason::LogReplaced | Reason::NotFound(Thing::Log) => Refusal::NoLog,
        Reason::Unavailable => Refusal::Unavailable,
        _ => Refusal::Unexpected(refusal.message.clone()),
    })
}
