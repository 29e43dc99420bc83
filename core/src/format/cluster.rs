//! Entries, the members, and the rows that belong to no concept.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::codec::layout;
use crate::machine::clock::{Anchor, Clock, ClockStep};
use crate::machine::dispatch::command::{Outcome, TakeCheckpoint};
use crate::machine::dispatch::members::Announce;
use crate::machine::dispatch::origin::{Answers, Origin};
use crate::machine::dispatch::pieces::{HeldPiece, Piece};
use crate::machine::dispatch::proposal::{BatchHeader, Proposal};
use crate::machine::dispatch::terms::TermStart;
use crate::machine::state::agenda::{Owner, Pending};
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::{Counters, Rules};
use crate::machine::state::membership::{Cluster, Founding, Member, MemberChange, Membership, Peer, Role};
use crate::model::{ClusterId, NodeId, RaftIndex, Term, Timestamp, Uptime};

layout! {
    enum Owner { 0 => Checkpoint, 1 => Session, 2 => Timer, 3 => Group, 4 => Retention, 5 => Snapshot, #[since(2, "an idempotency key")] 6 => Key, #[since(2, "a series")] 7 => Series }
    struct Pending {}
    struct Rules {
        logs: u64,
        session_results: u32,
        session_idle_ms: u64,
        tags_per_event: usize,
        event_bytes: usize,
        #[since(2, else = false)]
        whole_history: bool,
        #[since(2, else = None)]
        condition_steps: Option<u64>,
    }
    struct Peer { id: NodeId, name: String, address: String }
    struct Founding { cluster: ClusterId, voters: Vec<Peer>, version: Version }
    enum Role { 0 => Voter, 1 => Learner, 2 => Arriving, 3 => Leaving }
    struct Member { peer: Peer, role: Role, client_address: String, supported_version: Version }
    struct Membership {
        cluster: ClusterId,
        version: Version,
        members: Vec<Member>,
        removed: BTreeSet<NodeId>,
        changed_at: RaftIndex,
    }
    enum MemberChange {
        0 => AddLearner(Peer),
        1 => Promote(NodeId),
        2 => Remove(NodeId),
        3 => Replace { old: NodeId, new: NodeId },
        4 => LeaveJoint,
    }
    struct Cluster(ClusterId)
    struct Counters { stamp: Timestamp, committed: Timestamp, events: u64, ids: u64 }
    struct Origin {
        epoch: u64,
        next_batch: u64,
        present: bool,
        #[since(2, else = 0)]
        hash: u64,
        #[since(2, else = 0)]
        pieces: u32,
        #[since(2, else = 0)]
        piece_bytes: usize,
        #[since(2, else = RaftIndex(0))]
        pieces_after: RaftIndex,
    }
    struct Piece { number: u32, is_last: bool }
    struct HeldPiece(Bytes)
    struct Anchor { boot: u64, uptime: Uptime }
    struct Uptime(u64)
    struct ClockStep { events: u64, ms: i64, landed: Timestamp }
    struct Clock { anchor: Option<(Anchor, Timestamp)>, steps: Vec<ClockStep> }
    struct TermStart { term: Term, began: Option<Timestamp> }
    struct Answers(Vec<Answer<Outcome>>)
    enum Proposal {
        0 => Batch(BatchHeader),
        1 => Tick,
        2 => Silent(NodeId),
        3 => Members(MemberChange),
        #[since(2, "the boot clock")]
        4 => Anchor(Anchor),
    }
    struct BatchHeader {
        origin: NodeId,
        epoch: u64,
        number: u64,
        rules: Rules,
        #[since(2, "a command in pieces", else = None)]
        piece: Option<Piece>,
    }
    struct Announce { name: String, peer_address: String, client_address: String, supported_version: Version }
    struct TakeCheckpoint {}
}
