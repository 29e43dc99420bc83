//! Entries, the members, and the rows that belong to no concept.

use std::collections::BTreeSet;

use crate::codec::layout;
use crate::machine::dispatch::command::{Outcome, TakeCheckpoint};
use crate::machine::dispatch::members::Announce;
use crate::machine::dispatch::origin::{Answers, Origin};
use crate::machine::dispatch::proposal::{BatchHeader, Proposal};
use crate::machine::state::agenda::{Owner, Pending};
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::{Counters, Rules};
use crate::machine::state::membership::{Cluster, Founding, Member, MemberChange, Membership, Peer, Role};
use crate::model::{ClusterId, NodeId, RaftIndex, Timestamp};

layout! {
    enum Owner { 0 => Checkpoint, 1 => Session, 2 => Timer, 3 => Group, 4 => Retention, 5 => Snapshot }
    struct Pending {}
    struct Rules {
        logs: u64,
        session_results: u32,
        session_idle_ms: u64,
        tags_per_event: usize,
        event_bytes: usize,
        #[since(2, else = false)]
        whole_history: bool,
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
    struct Origin { epoch: u64, next_batch: u64, present: bool }
    struct Answers(Vec<Answer<Outcome>>)
    enum Proposal { 0 => Batch(BatchHeader), 1 => Tick, 2 => Silent(NodeId), 3 => Members(MemberChange) }
    struct BatchHeader { origin: NodeId, epoch: u64, number: u64, rules: Rules }
    struct Announce { name: String, peer_address: String, client_address: String, supported_version: Version }
    struct TakeCheckpoint {}
}
