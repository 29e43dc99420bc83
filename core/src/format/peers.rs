//! A node's identity, and the messages between nodes.

use std::sync::Arc;

use crate::codec::layout;
use crate::failure::Refusal;
use crate::machine::state::membership::{Founding, Peer};
use crate::model::{ClusterId, EntryId, NodeId, RaftIndex, Term, Timestamp};
use crate::node::identity::{Affiliation, Identity};
use crate::node::message::{
    Ask, Body, Echo, FetchAnswer, FetchRequest, Header, Promised, Pulse, RaftKind, RaftMessage, Step,
};
use crate::store::Original;
use crate::wal::Entry;

layout! {
    struct Identity { id: NodeId, epoch: u64, affiliation: Affiliation }
    enum Affiliation { 0 => Blank, 1 => Lost, 2 => Member(Founding) }
    enum Body {
        0 => Hello,
        1 => Blank { name: String },
        2 => Welcome(Founding),
        3 => Join { peer: Peer, relayed: bool },
        4 => Removed,
        5 => Raft(RaftMessage),
        6 => Forward { oldest: u64, data: Arc<[u8]> },
        7 => ReadAsk(Ask),
        8 => ReadAnswer { ask: Ask, index: RaftIndex },
        9 => Order { ask: Ask, step: Step },
        10 => Ordered { ask: Ask, result: Result<(), Refusal> },
        11 => Fetch(FetchRequest),
        12 => Offered(FetchAnswer),
        #[since(2, "pulses")]
        13 => Pulse(Pulse),
        #[since(2, "telling an old copy")]
        14 => Replaced,
        #[since(2, "refusing a node")]
        15 => NotAdmitted { why: String },
    }
    struct Pulse {
        epoch: u64,
        promised: Promised,
        committed: EntryId,
        began: Option<(EntryId, Timestamp)>,
        leads: bool,
        has_room: bool,
        purged: RaftIndex,
        oldest_hold: RaftIndex,
        reaches_objects: bool,
        wants_answer: bool,
        echo: Echo,
    }
    struct Promised { term: Term, index: RaftIndex }
    struct Echo { epoch: u64, promised: Promised, applied_epoch: u64, disputed: Option<RaftIndex> }
    struct Ask { epoch: u64, number: u64 }
    enum Step { 0 => Remove(NodeId), 1 => Transfer(NodeId) }
    struct RaftMessage {
        kind: RaftKind,
        term: Term,
        entry: EntryId,
        entries: Vec<Entry>,
        commit: EntryId,
        rejected: Option<RaftIndex>,
        context: Vec<u8>,
    }
    enum RaftKind {
        0 => Append,
        1 => AppendAtBase,
        2 => AppendAnswer,
        3 => Heartbeat,
        4 => HeartbeatAnswer,
        5 => PreVote,
        6 => PreVoteAnswer,
        7 => Vote,
        8 => VoteAnswer,
        9 => TimeoutNow,
    }
    enum FetchRequest {
        0 => Want { attempt: u64, at_least: RaftIndex },
        1 => Get { offer: u64, part: u32, offset: u64 },
        2 => Hold { offer: u64 },
        3 => Suspect { offer: u64, part: u32 },
        #[since(2, "repairing one file")]
        4 => Copy { original: Original, offset: u64 },
    }
    enum FetchAnswer {
        0 => Offer { attempt: u64, offer: u64, manifest_bytes: u64 },
        1 => Chunk { offer: u64, part: u32, offset: u64, bytes: Vec<u8> },
        2 => Gone { offer: u64 },
        #[since(2, "repairing one file")]
        3 => Copy { original: Original, offset: u64, bytes: Vec<u8> },
    }
    struct Header {
        shard: u32,
        cluster: Option<ClusterId>,
        to: Option<NodeId>,
        from: NodeId,
        from_address: String,
        clock: Timestamp,
    }
}
