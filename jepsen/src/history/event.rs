//! Events and queries, cut down to what decides a match. A workload keeps an event's id in its payload.

use serde::{Deserialize, Serialize};

/// A place in a log, counted from 0.
pub type Position = u64;

/// Tells an event from every other in its log. Only a retry in a session may send one again.
pub type EventId = u64;

/// An event as its writer gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    /// Its unique number.
    pub id: EventId,
    /// Its type.
    #[serde(rename = "type", default, skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// A set: order and repeats mean nothing. By custom each is `key=value`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// Its routing key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

/// An event at its position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stored {
    /// Where it is.
    pub position: Position,
    /// What it is.
    pub event: Event,
}

/// An event as a reader saw it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seen {
    /// Where it was.
    pub position: Position,
    /// Which it was.
    pub id: EventId,
    /// Its tags, if the reader was told them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tags: Option<Vec<String>>,
}

impl From<Stored> for Seen {
    fn from(Stored { position, event }: Stored) -> Self {
        Self { position, id: event.id, tags: Some(event.tags) }
    }
}

/// Matches an event that meets any criterion. With none it matches every event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Query {
    /// The alternatives.
    pub criteria: Vec<Criterion>,
}

/// Matches an event with all of the tags and one of the types. An empty list restricts nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Criterion {
    /// All of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// One of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub types: Vec<String>,
}

impl Query {
    /// Whether `event` meets the query.
    pub fn matches(&self, event: &Event) -> bool {
        self.criteria.is_empty() || self.criteria.iter().any(|criterion| criterion.matches(event))
    }
}

impl Criterion {
    /// Whether `event` meets the criterion.
    pub fn matches(&self, event: &Event) -> bool {
        (self.types.is_empty() || self.types.contains(&event.kind))
            && self.tags.iter().all(|tag| event.tags.contains(tag))
    }
}

/// Whether two lists hold the same set of tags.
pub(crate) fn same_tags(a: &[String], b: &[String]) -> bool {
    a == b || (a.iter().all(|tag| b.contains(tag)) && b.iter().all(|tag| a.contains(tag)))
}
