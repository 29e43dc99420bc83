//! What a node says of itself.

use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::machine::state::membership::Membership;
use crate::model::{NodeId, RaftIndex, Term};

/// Whether a node can serve, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// It serves reads and writes.
    Ready,
    /// It belongs to no cluster yet.
    Searching,
    /// It knows of no leader.
    NoLeader,
    /// It has a quorum, and is behind.
    CatchingUp,
    /// It refuses writes until there is room.
    DiskFull,
    /// It is fetching a peer's checkpoint because of this damage.
    Repairing(Fault),
    /// It is stopping, or has stopped.
    Stopping,
}

impl std::fmt::Display for Health {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ready => f.write_str("ready"),
            Self::Searching => f.write_str("waiting for its peers, to found or join a cluster"),
            Self::NoLeader => f.write_str("no quorum: a majority of the voters cannot be reached"),
            Self::CatchingUp => f.write_str("catching up with the latest writes"),
            Self::DiskFull => f.write_str("the disk is full; free some space"),
            Self::Repairing(fault) => write!(f, "repairing from a peer, because {fault}"),
            Self::Stopping => f.write_str("stopping"),
        }
    }
}

impl Health {
    /// What a write is told by a node that cannot take it.
    pub fn refusal(&self) -> Refusal {
        Reason::Unavailable.refusal(format!("refused, nothing was stored: {}", self.excuse()))
    }

    pub(super) fn read_failure(&self) -> Failure {
        match self {
            Self::Repairing(fault) => Failure::Fault(fault.clone()),
            _ => Reason::Unavailable.refusal(format!("cannot read: {}", self.excuse())).into(),
        }
    }

    /// Why a request has run out of time.
    pub(super) fn excuse(&self) -> String {
        match self {
            Self::Ready => "no quorum answered before the deadline".to_owned(),
            Self::NoLeader | Self::DiskFull => self.to_string(),
            _ => format!("the node is {self}"),
        }
    }
}

/// What a node knows of itself and its cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The node's id.
    pub id: NodeId,
    /// Whether it can serve.
    pub health: Health,
    /// The members as of the last entry applied. `None` while it has no cluster or no usable store.
    pub membership: Option<Membership>,
    /// The leader of `term`, if known.
    pub leader: Option<NodeId>,
    /// The present term.
    pub term: Term,
    /// The last entry known to be committed.
    pub committed: RaftIndex,
    /// The last entry applied.
    pub applied: RaftIndex,
    /// The last entry in a durable checkpoint.
    pub checkpointed: RaftIndex,
    /// On the leader, the last entry that each member is known to hold.
    pub matched: Vec<(NodeId, RaftIndex)>,
    /// Checkpoints fetched from peers since the process started.
    pub checkpoints_installed: u64,
}
