//! Reads: the matching events as of one moment.

use serde::{Deserialize, Serialize};

use super::{Position, Query, Seen};

/// Asks for matching events. A read that breaks off part-way has an unknown outcome.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Read {
    /// What to return.
    pub query: Query,
    /// Inclusive. `None` means the tail, or the newest event when reading backwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Position>,
    /// The most events to return.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    /// Newest first.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub backwards: bool,
}

/// The answer to [`Read`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Found {
    /// In the order received.
    pub events: Vec<Seen>,
    /// The log's head at that moment.
    pub head: Position,
}
