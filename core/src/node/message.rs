//! What nodes say to each other.
//!
//! A message is sealed like a file: format first, checksum last. These types are that format, so new
//! variants go last and wait for the cluster version.

use std::sync::Arc;

use bincode::{Decode, Encode};

use crate::codec::{self, FrameError};
use crate::failure::Refusal;
use crate::machine::membership::{Founding, Peer};
use crate::model::{ClusterId, EntryId, NodeId, RaftIndex, Term, Timestamp};
use crate::wal::Entry;

const MAGIC: [u8; 4] = *b"QLPM";

/// One message from one node to another. It is opaque to the transport.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Message {
    /// Which Raft instance it is for. There is one, number 0.
    pub(super) shard: u32,
    /// `None` from a node that has no cluster yet.
    pub(super) cluster: Option<ClusterId>,
    /// `None` when the sender knows only an address.
    pub(super) to: Option<NodeId>,
    pub(super) from: NodeId,
    pub(super) from_address: String,
    /// The sender's calendar clock, from which the leader makes log time.
    pub(super) clock: Timestamp,
    pub(super) body: Body,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(super) enum Body {
    /// From a node with no cluster: do you have one?
    Hello,
    /// No, and I never had.
    Blank {
        name: String,
    },
    /// Yes, this one.
    Welcome(Founding),
    /// I am not a voter, and want to be.
    Join {
        peer: Peer,
        relayed: bool,
    },
    /// Your id has been removed.
    Removed,
    Raft(RaftMessage),
    /// A batch for the leader to propose. The sender has seen all its batches below `oldest` applied.
    Forward {
        oldest: u64,
        data: Arc<[u8]>,
    },
    /// Which entry must I have applied, to have every write acknowledged before now?
    ReadAsk(Ask),
    ReadAnswer {
        ask: Ask,
        index: RaftIndex,
    },
    Order {
        ask: Ask,
        step: Step,
    },
    Ordered {
        ask: Ask,
        result: Result<(), Refusal>,
    },
    Fetch(FetchRequest),
    Offered(FetchAnswer),
}

/// Names a question. A node never uses one twice, even across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) struct Ask {
    pub epoch: u64,
    pub number: u64,
}

/// An operator's order, with its member's name resolved.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(super) enum Step {
    Remove(NodeId),
    Transfer(NodeId),
}

/// A message of Raft. Proposals, reads and snapshots are missing on purpose: they have their own bodies.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(super) struct RaftMessage {
    pub kind: RaftKind,
    pub term: Term,
    /// The entry before `entries`, a candidate's last entry, or the entry that an answer is about.
    pub entry: EntryId,
    pub entries: Vec<Entry>,
    pub commit: EntryId,
    /// In an answer that says no, the index to try next.
    pub rejected: Option<RaftIndex>,
    pub context: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) enum RaftKind {
    Append,
    /// An empty append at the start of the leader's WAL. A follower that lacks that entry needs a checkpoint.
    AppendAtBase,
    AppendAnswer,
    Heartbeat,
    HeartbeatAnswer,
    PreVote,
    PreVoteAnswer,
    Vote,
    VoteAnswer,
    TimeoutNow,
}

/// From the node that wants a checkpoint. It drives the transfer, so the source keeps nothing but a pin.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(super) enum FetchRequest {
    /// Pin a checkpoint for me. `attempt` tells a repeat from a new wish.
    Want { attempt: u64, at_least: RaftIndex },
    /// Send a chunk.
    Get { offer: u64, part: u32, offset: u64 },
    /// I am busy; keep the pin.
    Hold { offer: u64 },
    /// This part of yours failed its checksum.
    Suspect { offer: u64, part: u32 },
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(super) enum FetchAnswer {
    Offer {
        attempt: u64,
        offer: u64,
        manifest_bytes: u64,
    },
    Chunk {
        offer: u64,
        part: u32,
        offset: u64,
        bytes: Vec<u8>,
    },
    /// The pin is gone.
    Gone {
        offer: u64,
    },
}

impl Message {
    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        codec::seal(MAGIC, self)
    }

    /// The message in `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, FrameError> {
        codec::unseal(MAGIC, bytes)
    }

    /// Whether it may be large. A transport keeps the others, heartbeats among them, from queueing behind it.
    pub fn is_bulk(&self) -> bool {
        match &self.body {
            // Empty appends too: one that overtook the entries before it would be rejected.
            Body::Raft(raft) => matches!(raft.kind, RaftKind::Append | RaftKind::AppendAtBase),
            Body::Forward { .. } | Body::Offered(FetchAnswer::Chunk { .. }) => true,
            _ => false,
        }
    }
}
