//! Queries, and the conditions made from them.

use super::{Event, EventRef, Position, Tag};

/// Matches an event that has all of these tags and one of these types. An empty list restricts nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Criterion {
    /// All must be present.
    pub tags: Vec<Tag>,
    /// One must be the event's type.
    pub kinds: Vec<String>,
}

impl Criterion {
    /// How many tags and types it lists.
    pub fn terms(&self) -> usize {
        self.tags.len() + self.kinds.len()
    }

    /// Whether `event` meets this criterion.
    pub fn matches(&self, event: &Event) -> bool {
        self.matches_ref(&event.borrowed())
    }

    fn matches_ref(&self, event: &EventRef) -> bool {
        (self.kinds.is_empty() || self.kinds.iter().any(|kind| kind == event.kind))
            && self.tags.iter().all(|tag| event.tags.contains(&tag.borrowed()))
    }
}

/// Matches an event that meets any of its criteria. With none it matches every event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Query {
    /// The alternatives.
    pub criteria: Vec<Criterion>,
}

impl Query {
    /// The query that matches every event.
    pub fn all() -> Self {
        Self::default()
    }

    /// The query that matches events with `tag`.
    pub fn tagged(tag: Tag) -> Self {
        Self { criteria: vec![Criterion { tags: vec![tag], kinds: Vec::new() }] }
    }

    /// How many tags and types its criteria list.
    pub fn terms(&self) -> usize {
        self.criteria.iter().map(Criterion::terms).sum()
    }

    /// Whether the query restricts nothing.
    pub fn matches_all(&self) -> bool {
        self.criteria.is_empty()
            || self.criteria.iter().any(|each| each.tags.is_empty() && each.kinds.is_empty())
    }

    /// Whether `event` meets any criterion.
    pub fn matches(&self, event: &Event) -> bool {
        self.matches_ref(&event.borrowed())
    }

    /// As [`Query::matches`], for a borrowed event.
    pub fn matches_ref(&self, event: &EventRef) -> bool {
        self.criteria.is_empty() || self.criteria.iter().any(|criterion| criterion.matches_ref(event))
    }
}

/// Refuses an append if an event at or after `since` matches `query`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    /// The events that conflict.
    pub query: Query,
    /// Inclusive, and at most the head. `None` and 0 mean the whole history, which a trimmed log has only
    /// under [`crate::logs::TrimmedEvents::Forget`]. Any other position below the tail is refused.
    pub since: Option<Position>,
}
