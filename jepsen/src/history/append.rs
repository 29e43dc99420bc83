//! Appends, with their conditions and sessions.

use serde::{Deserialize, Serialize};

use super::{Event, Position, Query};

/// Stores all of the events, next to each other, or none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Append {
    /// At least one, unless the append is meant to be refused as invalid.
    pub events: Vec<Event>,
    /// When to refuse it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    /// Its place in a session. Every try of one seq_no in one epoch has the same events and condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionStep>,
}

/// Refuses an append if an event at or after a position matches a query.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    /// What conflicts.
    pub query: Query,
    /// Inclusive, and at most the head. `None` and 0 need the whole history, unless trimmed events are forgotten.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Position>,
}

/// An append's place in a session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SessionStep {
    /// The session's name.
    pub name: String,
    /// From [`Opened`].
    pub epoch: u64,
    /// Counts up from 1 without gaps, across epochs.
    pub seq_no: u64,
    /// Refuse this append if the one before it in this epoch was refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chained: bool,
}

/// The answer to [`Append`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Appended {
    /// The position of the first event.
    pub first: Position,
}

/// Starts a session or takes it over, which fences its earlier holder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OpenSession {
    /// The session's name. That of an expired session is not used again.
    pub name: String,
}

/// The answer to [`OpenSession`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Opened {
    /// Higher than every earlier one.
    pub epoch: u64,
    /// The last seq_no used, or for ingest the highest mark stored; 0 if there is none.
    pub last_seq_no: u64,
}
