//! Appends and reads through the Rust client, recorded. The client's retries are inside each operation, so
//! the checkers hold it to storing once. An event's id is its payload.

use quorlog_net::client::groups::Ack;
use quorlog_net::client::{self, Client, Code, Error, Position, StoredEvent, Tag};

use super::Context;
use crate::history::{Append, Appended, Event, Found, Outcome, Query, Read, Refusal, Stored};

fn tags(texts: &[String]) -> Vec<Tag> {
    let pairs = texts.iter().map(|text| text.split_once('=').unwrap_or((text, "")));
    pairs.map(|(key, value)| Tag::new(key, value)).collect()
}

pub(super) fn event(event: &Event) -> client::Event {
    client::Event {
        kind: event.kind.clone(),
        tags: tags(&event.tags),
        routing_key: event.key.clone().unwrap_or_default().into(),
        payload: event.id.to_string().into(),
        ..client::Event::default()
    }
}

fn query(query: &Query) -> client::Query {
    let criteria = query.criteria.iter();
    let criteria =
        criteria.map(|each| client::Criterion { tags: tags(&each.tags), kinds: each.types.clone() });
    client::Query { criteria: criteria.collect() }
}

/// A payload that is no id gets one that nobody sent, which the checkers report.
pub(super) fn stored(StoredEvent { position, event, .. }: &StoredEvent) -> Stored {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let event = Event {
        id: text(&event.payload).parse().unwrap_or(u64::MAX),
        kind: event.kind.clone(),
        tags: event.tags.iter().map(|tag| format!("{}={}", text(&tag.key), text(&tag.value))).collect(),
        key: Some(text(&event.routing_key)).filter(|key| !key.is_empty()),
    };
    Stored { position: position.0, event }
}

fn outcome(error: &Error) -> Outcome {
    let Error::Refused(refusal) = error else { return Outcome::Unknown };
    let position = refusal.position.map(|position| position.0);
    Outcome::Refused(match refusal.code {
        Code::ConditionNotMet => Refusal::Conflict { position },
        Code::OutOfRange => Refusal::OutOfRange { head: position },
        Code::NotFound => Refusal::NoLog,
        // Neither groups nor damage are in the history, so these say only that nothing was stored.
        Code::Unavailable | Code::Damaged | Code::StaleAck => Refusal::Unavailable,
        _ => Refusal::Unexpected(refusal.message.clone()),
    })
}

/// One client of the history.
pub(super) struct Caller<'a> {
    context: &'a Context<'a>,
    number: u32,
    pub client: Client,
    /// Reads go to any node, even to one that is cut off, since that is where a stale one would be.
    readers: Vec<Client>,
}

impl<'a> Caller<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let readers = context.pinned_clients(super::context::CALL_LIMIT / 4);
        Self { context, number: context.caller(), client: context.client(), readers }
    }

    /// Gives the head after the append, if it is known to be stored.
    pub async fn append(&self, log: &str, append: Append, ack: Option<Ack>) -> Option<u64> {
        let request = client::Append {
            events: append.events.iter().map(event).collect(),
            condition: append.condition.as_ref().map(|condition| client::Condition {
                query: query(&condition.query),
                since: condition.since.map(Position),
            }),
            ack,
            ..client::Append::default()
        };
        let id = self.context.invoke(self.number, log, append);
        let result = self.client.append(log, request).await;
        let reply = |appended: &client::Appended| Outcome::Ok(Appended { first: appended.first.0 }.into());
        self.context.complete(id, result.as_ref().map_or_else(outcome, reply));
        result.ok().map(|appended| appended.head.0)
    }

    /// Gives the events found and the head.
    pub async fn read(&self, log: &str, read: Read) -> Option<(Vec<Stored>, u64)> {
        let request = client::Read {
            query: query(&read.query),
            from: read.from.map(Position),
            limit: read.limit,
            backwards: read.backwards,
            ..client::Read::default()
        };
        let reader = &self.readers[self.context.roll(0..self.readers.len() as u64) as usize];
        let id = self.context.invoke(self.number, log, read);
        let result = reader.read_all(log, request).await;
        let result = result.map(|all| (Vec::from_iter(all.events.iter().map(stored)), all.head.0));
        let reply = |(events, head): &(Vec<Stored>, u64)| {
            Outcome::Ok(
                Found { events: events.iter().cloned().map(Into::into).collect(), head: *head }.into(),
            )
        };
        self.context.complete(id, result.as_ref().map_or_else(outcome, reply));
        result.ok()
    }
}
