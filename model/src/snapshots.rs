//! Snapshots: applications' saved state.

use std::collections::BTreeMap;

use crate::{Position, Timestamp};

/// An application's saved state. The log gives back every field as it was given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The type of the state.
    pub kind: String,
    /// The version of the type.
    pub version: String,
    /// When the writer says it was taken.
    pub timestamp: Timestamp,
    /// Carried along.
    pub metadata: BTreeMap<String, String>,
    /// The state.
    pub payload: Vec<u8>,
}

impl Snapshot {
    /// An upper bound on its size in storage and in any door's message, without its key.
    pub fn size_bytes(&self) -> usize {
        const FRAMING_BYTES: usize = 64;
        const PAIR_FRAMING_BYTES: usize = 20;
        let metadata = self.metadata.iter().map(|(key, value)| key.len() + value.len() + PAIR_FRAMING_BYTES);
        FRAMING_BYTES + self.kind.len() + self.version.len() + metadata.sum::<usize>() + self.payload.len()
    }
}

/// A snapshot with its position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredSnapshot {
    /// The position that it was filed under: the last that it covers, or the head at that time.
    pub position: Position,
    /// What was stored.
    pub snapshot: Snapshot,
}
