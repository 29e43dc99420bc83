//! What a Raft entry holds.

use bincode::{Decode, Encode};

use super::Rules;
use super::membership::Change;
use crate::codec;
use crate::fault::Fault;
use crate::model::{EntryId, NodeId};

/// The start of an entry's data.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) enum Proposal {
    /// Clients' commands, which follow to the end of the entry.
    Batch(BatchHeader),
    /// Log time has reached an alarm.
    Tick,
    /// The leader has not heard from this node for a while.
    Silent(NodeId),
    /// The members change.
    Members(Change),
}

/// A batch's place in the session of the node that made it.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(crate) struct BatchHeader {
    pub origin: NodeId,
    /// Rises with each start of the node.
    pub epoch: u64,
    /// From 0 in each epoch, with no gap.
    pub number: u64,
    pub rules: Rules,
}

impl Proposal {
    /// The proposal at the start of an entry's data, if there is one.
    pub fn peek(mut data: &[u8]) -> Option<Self> {
        codec::decode_next(&mut data)
    }
}

/// The entry passed its checksum, so a peer's copy would be no better: the node must stop.
pub(super) fn unreadable(entry: EntryId) -> Fault {
    let detail = "it holds a command that this release does not know; run a newer quorlog".to_owned();
    Fault::Io { action: "apply", file: format!("entry {} of the WAL", entry.index), detail }
}
