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
    /// Until there is room, it takes only the writes that make some.
    DiskFull,
    /// The same, because too few of the other voters have room.
    PeersFull,
    /// Its disk has not finished this work, and it refuses writes until it has.
    DiskHung(&'static str),
    /// It cannot apply entries until a peer has helped it to repair this damage. It still votes.
    Repairing(Fault),
    /// Its peers are another cluster, or do not take it. It serves nothing, and this says why.
    Misplaced(String),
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
            Self::PeersFull => f.write_str("too few of the voters have room on their disks; free some space"),
            Self::DiskHung(work) => write!(f, "its disk has hung: {work} has not returned"),
            Self::Misplaced(why) => f.write_str(why),
            Self::Stopping => f.write_str("stopping"),
        }
    }
}

impl Health {
    /// What a write is told by a node that cannot take it.
    pub fn refusal(&self) -> Refusal {
        Reason::Unavailable.refusal(format!("refused, nothing was stored: {}", self.excuse()))
    }

    /// Whether a write that is in no batch yet is refused without waiting.
    pub(super) fn turns_away(&self, may_use_reserve: bool) -> bool {
        match self {
            Self::DiskFull | Self::PeersFull => !may_use_reserve,
            other => matches!(other, Self::DiskHung(_) | Self::Misplaced(_)),
        }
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
            Self::NoLeader | Self::DiskFull | Self::PeersFull | Self::DiskHung(_) | Self::Misplaced(_) => {
                self.to_string()
            }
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
    /// When it last heard from each member, in the order of `membership`.
    pub contacts: Vec<Contact>,
    /// Its files that are damaged, and wait for a peer's copy.
    pub damaged_files: Vec<String>,
    /// Writes that it has taken, and that are in no batch yet.
    pub waiting_writes: usize,
    /// Roughly the memory of the changes that no checkpoint holds yet.
    pub unwritten_bytes: usize,
    /// The same of all changes since its store was opened, written or not.
    pub changed_bytes: u64,
    /// Whether it is making or deleting files of the WAL.
    pub is_tidying: bool,
    /// The last request for a purge that the object store has been through. `None` if the cluster has no store.
    pub objects_purged: Option<RaftIndex>,
    /// What is wrong with that store, as far as this node knows.
    pub object_fault: Option<Fault>,
}

/// The members, by name, and how far each is with one purge. The object store is listed like one of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PurgeStatus {
    /// Those that have its bytes in no file.
    pub purged: Vec<String>,
    /// Those that are at work on it.
    pub waiting: Vec<String>,
    /// Those of them that cannot go on until their disks have room.
    pub full: Vec<String>,
    /// Those that cannot be reached.
    pub down: Vec<String>,
}

impl PurgeStatus {
    /// What the object store is listed as.
    pub const OBJECT_STORE: &str = "the object store";
}

impl Status {
    /// What is wrong with the object store for this node, or else which member to ask.
    pub fn object_problem(&self) -> Option<String> {
        let of_member = || {
            let contact = self.contacts.iter().find(|it| it.is_reachable && !it.reaches_objects)?;
            let member = self.membership.as_ref()?.members.iter().find(|it| it.peer.id == contact.id)?;
            Some(format!(
                "the node {:?} has a problem with the object store; ask it for `cluster status`",
                member.peer.name
            ))
        };
        self.object_fault.as_ref().map(Fault::to_string).or_else(of_member)
    }

    /// How far the members are with the purge that the entry `index` has asked for. `None` unless this node has a
    /// leader: one that is cut off would take all the others to be down.
    pub fn purge_status(&self, index: RaftIndex) -> Option<PurgeStatus> {
        let (members, mut status) =
            (&self.membership.as_ref().filter(|_| self.leader.is_some())?.members, PurgeStatus::default());
        for (member, contact) in members.iter().zip(&self.contacts) {
            let names = match (contact.purged >= index, contact.is_reachable) {
                (true, _) => &mut status.purged,
                (false, true) => {
                    status.full.extend((!contact.has_room).then(|| member.peer.name.clone()));
                    &mut status.waiting
                }
                (false, false) => &mut status.down,
            };
            names.push(member.peer.name.clone());
        }
        if let Some(purged) = self.objects_purged {
            // The leader does this part, and deletes no object that a member may come back for.
            let is_stuck =
                |it: &Contact| !it.is_reachable || Some(it.id) == self.leader && !it.reaches_objects;
            let names = match (purged >= index, self.contacts.iter().any(is_stuck)) {
                (true, _) => &mut status.purged,
                (false, false) => &mut status.waiting,
                (false, true) => &mut status.down,
            };
            names.push(PurgeStatus::OBJECT_STORE.to_owned());
        }
        Some(status)
    }
}

/// What a node has heard from a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contact {
    /// The member.
    pub id: NodeId,
    /// Whether it has been heard lately. A node always reaches itself.
    pub is_reachable: bool,
    /// How long ago. `None` if not since this node started.
    pub silent_ms: Option<u64>,
    /// The last request for a purge that it has said is done in all of its files.
    pub purged: RaftIndex,
    /// False if it has said that it is living on its disk's reserve.
    pub has_room: bool,
    /// False if it has said that the object store fails it.
    pub reaches_objects: bool,
}
