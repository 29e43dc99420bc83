//! Subscriptions. One operation covers a subscriber's whole life, across its reconnects.

use serde::{Deserialize, Serialize};

use super::{Moment, Position, Query, Refusal, Seen};

/// Follows the matching events from a position on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Subscribe {
    /// What to deliver.
    pub query: Query,
    /// Inclusive. `None` means the tail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Position>,
}

/// The answer to [`Subscribe`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Received {
    /// In the order received.
    pub batches: Vec<Batch>,
    /// Why the store ended the subscription, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Refusal>,
}

/// One response to a subscriber.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// Taken after it came.
    pub at: Moment,
    /// In the order received.
    pub events: Vec<Seen>,
    /// The store's claim that every match below this position has been sent.
    pub next: Position,
}
