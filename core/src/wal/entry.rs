//! What Raft asks the WAL to keep.

use bytes::Bytes;

use crate::codec::layout;
use crate::model::{EntryId, NodeId, RaftIndex, Term, Timestamp};

/// One entry of the Raft log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its index and term.
    pub id: EntryId,
    /// Log time, as its leader stamped it.
    pub stamp: Timestamp,
    /// Opaque to the WAL.
    pub data: Bytes,
}

/// What a node must remember of elections, and how much it knows to be committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    /// The latest term seen.
    pub term: Term,
    /// Who got this node's vote in that term.
    pub vote: Option<NodeId>,
    /// A hint: after a restart it may be behind.
    pub commit: RaftIndex,
}

layout! {
    struct Entry { id: EntryId, stamp: Timestamp, data: Bytes }
    struct HardState { term: Term, vote: Option<NodeId>, commit: RaftIndex }
}

/// What a finished write made durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Synced {
    /// The last entry when the write was cut. It may have been replaced since.
    pub last: EntryId,
    /// The hard state when the write was cut.
    pub hard_state: HardState,
}
