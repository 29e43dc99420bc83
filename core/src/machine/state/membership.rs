//! Who is in the cluster. Raft's configuration is derived from this row, and never stored on its own.

use std::collections::BTreeSet;

use crate::codec::Version;
use crate::fault::Fault;
use crate::model::{ClusterId, LogId, NodeId, RaftIndex};
use crate::store::{Row, Table, View};

/// A node, as others find it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    /// The id of its data directory.
    pub id: NodeId,
    /// The operator's name for it. A node that loses its disk returns with this name and a new id.
    pub name: String,
    /// Its peer address. Empty for a lone node with no peer port.
    pub address: String,
}

/// How a cluster began. Every member keeps it, as the state before the first entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Founding {
    /// The cluster's id.
    pub cluster: ClusterId,
    /// The first voters.
    pub voters: Vec<Peer>,
    /// The first cluster version.
    pub version: Version,
}

/// A member's part in elections and commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It votes.
    Voter,
    /// It copies the log, and has no vote.
    Learner,
    /// In a joint change: it votes in the new set only.
    Arriving,
    /// In a joint change: it votes in the old set only.
    Leaving,
}

/// One node of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Which node.
    pub peer: Peer,
    /// Its part.
    pub role: Role,
    /// Where clients reach it. Empty until it has announced itself.
    pub client_address: String,
    /// The newest cluster version that it has announced it can apply.
    pub supported_version: Version,
}

/// The members, past and present.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    /// The cluster's id.
    pub cluster: ClusterId,
    /// The newest commands and formats that may be used. It rises once every member supports more.
    pub version: Version,
    /// In order of arrival.
    pub members: Vec<Member>,
    /// Ids that may never return.
    pub removed: BTreeSet<NodeId>,
    /// The entry that last changed the members.
    pub changed_at: RaftIndex,
}

impl Row for Membership {
    const TABLE: Table = Table::cluster(1);
    type Key = ();
}

/// One step from one Raft configuration to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MemberChange {
    AddLearner(Peer),
    Promote(NodeId),
    Remove(NodeId),
    /// Enters a joint configuration in which a learner takes the place of a voter.
    Replace {
        old: NodeId,
        new: NodeId,
    },
    LeaveJoint,
}

impl Role {
    /// Whether the member counts toward any majority.
    pub fn votes(self) -> bool {
        self != Self::Learner
    }
}

impl Membership {
    /// The members before the first entry.
    pub fn founded(founding: &Founding) -> Self {
        let Founding { cluster, version, .. } = *founding;
        let members =
            founding.voters.iter().map(|peer| Member::new(peer.clone(), Role::Voter, version)).collect();
        Self { cluster, version, members, removed: BTreeSet::new(), changed_at: RaftIndex(0) }
    }

    /// Whether Raft can run with these members.
    pub(crate) fn is_sound(&self) -> bool {
        let ids = BTreeSet::from_iter(self.members.iter().map(|member| member.peer.id));
        ids.len() == self.members.len()
            && !ids.contains(&NodeId(0))
            && self.voter_sets().iter().all(|voters| !voters.is_empty())
    }

    /// The member with this id.
    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.peer.id == id)
    }

    /// The ids of the members with any of `roles`.
    pub fn ids(&self, roles: &[Role]) -> Vec<NodeId> {
        self.members
            .iter()
            .filter(|member| roles.contains(&member.role))
            .map(|member| member.peer.id)
            .collect()
    }

    /// Whether a replacement is half done.
    pub fn is_joint(&self) -> bool {
        self.members.iter().any(|member| member.role == Role::Leaving)
    }

    /// The sets of voters. A decision needs a majority of each; outside a joint change they are equal.
    pub fn voter_sets(&self) -> [Vec<NodeId>; 2] {
        [self.ids(&[Role::Voter, Role::Arriving]), self.ids(&[Role::Voter, Role::Leaving])]
    }

    /// Whether no node but `id` has a vote.
    pub fn is_sole_voter(&self, id: NodeId) -> bool {
        self.members.iter().all(|member| member.role.votes() == (member.peer.id == id))
    }

    pub(crate) fn set_role(&mut self, id: NodeId, role: Role) {
        self.members.iter_mut().filter(|member| member.peer.id == id).for_each(|member| member.role = role);
    }
}

impl Member {
    pub(crate) fn new(peer: Peer, role: Role, supported_version: Version) -> Self {
        Self { peer, role, client_address: String::new(), supported_version }
    }
}

/// The members as of `view`.
pub fn current(view: &View) -> Result<Membership, Fault> {
    view.require(LogId::CLUSTER, &())
}

/// The cluster's id again, in a row that is cheap to read.
pub(crate) struct Cluster(pub ClusterId);

impl Row for Cluster {
    const TABLE: Table = Table::cluster(6);
    type Key = ();
}

/// The id of the cluster that `view` belongs to.
pub fn cluster_id(view: &View) -> Result<ClusterId, Fault> {
    Ok(view.require::<Cluster>(LogId::CLUSTER, &())?.0)
}

/// Writes the members that a store starts from.
pub(crate) fn install(store: &mut crate::store::Store, membership: &Membership) {
    store.set_version(membership.version);
    store.put(LogId::CLUSTER, &(), membership);
    store.put(LogId::CLUSTER, &(), &Cluster(membership.cluster));
}
