//! The ingest form of a session: each record has a mark, and one at or below the highest stored is dropped.

use serde::{Deserialize, Serialize};

use super::Event;

/// Sends a batch of records. Batches may overlap, but never leave out a record that is not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ingest {
    /// The session's name.
    pub session: String,
    /// From [`Opened`](super::Opened), if the client is told it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u64>,
    /// In order of mark.
    pub records: Vec<Record>,
}

/// An event with its mark. In one session a mark always means the same event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// Above 0 and rising, perhaps with gaps.
    pub mark: u64,
    /// What to store.
    pub event: Event,
}

/// The answer to [`Ingest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ingested {
    /// Every record of the session up to this mark is stored.
    pub mark: u64,
}
