//! How the leader changes the members, one step at a time.
//!
//! A node that asks to join becomes a learner, and a voter once it has caught up. If a silent voter has its
//! name and its address, it is that node with a new disk, and the two change places in one joint change: the cluster never
//! has an extra voter that cannot answer, nor one too few.

use std::collections::BTreeMap;

use super::Config;
use super::consensus::Consensus;
use super::message::Step;
use super::outbox::Outbox;
use super::peers::Peers;
use crate::Version;
use crate::failure::{Reason, Refusal, Thing};
use crate::machine::state::membership::{Member, MemberChange, Membership, Peer, Role};
use crate::model::{NodeId, RaftIndex, Uptime};

/// What the leader knows when it decides.
pub(super) struct Situation<'a> {
    pub consensus: &'a mut Consensus,
    pub membership: &'a Membership,
    pub peers: &'a Peers,
    pub me: NodeId,
    pub now: Uptime,
}

pub(super) struct Reconfigure {
    since: Uptime,
    /// The commit index when each learner last asked. Reaching it by its next request is having caught up.
    targets: BTreeMap<NodeId, RaftIndex>,
    /// The step decided on, and the state of the members that it was decided from.
    decided: Option<((RaftIndex, Version), MemberChange)>,
}

/// Why `peer` may not take the place of the member with its name, if it may not. It may be another cluster's node,
/// started with the wrong peers, and the member merely away.
pub(super) fn objection(
    peer: &Peer,
    membership: &Membership,
    config: &Config,
    outbox: &Outbox,
) -> Option<String> {
    let is_there = |member: &Member| {
        member.peer.address == peer.address || outbox.address_of(member.peer.id) == Some(&peer.address)
    };
    let mut namesakes = membership.members.iter().filter(|member| member.peer.name == peer.name);
    let first = namesakes.clone().next()?;
    let Peer { name, address, .. } = &first.peer;
    (!config.lists(peer) && !namesakes.any(is_there)).then(|| {
        format!(
            "its member {name:?} is at {address:?}, not at {:?}. To put this node in that member's place, run \
             `quorlog cluster remove` for it; if this node is meant for another cluster, empty its data directory and correct its peers",
            peer.address
        )
    })
}

impl Situation<'_> {
    /// Whether `id` is live, and was so after the last change of members. Late messages can make the id of
    /// a wiped disk seem live, but it cannot hold the entry that added its successor.
    fn is_current(&self, id: NodeId) -> bool {
        self.peers.is_live(id, self.now) && self.consensus.matched(id) >= Some(self.membership.changed_at)
    }

    /// Hands leadership to the live voter that has the most entries. False if there is none.
    pub fn step_down(&mut self) -> bool {
        let voters = self.membership.ids(&[Role::Voter]).into_iter();
        let heirs = voters.filter(|id| *id != self.me && self.peers.is_live(*id, self.now));
        let heir = heirs.max_by_key(|id| self.consensus.matched(*id));
        if let Some(heir) = heir.filter(|_| !self.consensus.is_transferring()) {
            self.consensus.transfer(heir);
        }
        heir.is_some()
    }
}

impl Reconfigure {
    pub fn new(now: Uptime) -> Self {
        Self { since: now, targets: BTreeMap::new(), decided: None }
    }

    /// The change to propose now, if any. One that cannot be made now is dropped; its asker will ask again.
    pub fn take_change(&mut self, consensus: &Consensus, membership: &Membership) -> Option<MemberChange> {
        let decided =
            self.decided.take().filter(|(basis, _)| *basis == (membership.changed_at, membership.version));
        let change = if membership.is_joint() {
            Some(MemberChange::LeaveJoint)
        } else {
            decided.map(|(_, change)| change)
        };
        change.filter(|_| consensus.can_change_members())
    }

    pub fn is_adding(&self) -> bool {
        matches!(self.decided, Some((_, MemberChange::AddLearner(_))))
    }

    fn decide(&mut self, situation: &Situation, change: MemberChange) {
        self.decided = Some(((situation.membership.changed_at, situation.membership.version), change));
    }

    fn is_dead(&self, situation: &Situation, id: NodeId) -> bool {
        situation.peers.silent_ms(id, self.since, situation.now) >= situation.peers.live_ms()
    }

    /// Takes the next step toward making `peer` a voter.
    pub fn join(&mut self, situation: &Situation, peer: Peer) {
        let membership = situation.membership;
        let is_namesake = |member: &&Member| member.peer.name == peer.name && member.peer.id != peer.id;
        let namesakes = || membership.members.iter().filter(is_namesake);
        if membership.removed.contains(&peer.id) {
            return;
        }
        if namesakes().any(|member| !self.is_dead(situation, member.peer.id)) {
            return tracing::debug!(name = ?peer.name, "a node asks to join under the name of a live member");
        }
        match membership.member(peer.id).map(|member| member.role) {
            None => self.decide(situation, MemberChange::AddLearner(peer)),
            Some(Role::Learner) => {
                let target = self.targets.insert(peer.id, situation.consensus.committed());
                let caught_up = target.is_some() && situation.consensus.matched(peer.id) >= target;
                // Learners left over from earlier disks go first.
                match namesakes().min_by_key(|member| member.role.votes()) {
                    _ if !caught_up || !situation.is_current(peer.id) => {}
                    Some(old) if !old.role.votes() => {
                        self.decide(situation, MemberChange::Remove(old.peer.id))
                    }
                    Some(old) => {
                        self.decide(situation, MemberChange::Replace { old: old.peer.id, new: peer.id })
                    }
                    None => self.decide(situation, MemberChange::Promote(peer.id)),
                }
            }
            Some(_) => {}
        }
    }

    /// Drops a learner that a late request brought back after its name had passed to a live voter.
    pub fn tidy(&mut self, situation: &Situation) {
        let members = &situation.membership.members;
        let has_live_namesake = |learner: &Member| {
            let mut voters = members.iter().filter(|member| member.role.votes());
            voters.any(|voter| voter.peer.name == learner.peer.name && situation.is_current(voter.peer.id))
        };
        let is_ghost = |member: &&Member| {
            !member.role.votes() && self.is_dead(situation, member.peer.id) && has_live_namesake(member)
        };
        if let Some(ghost) = members.iter().find(is_ghost) {
            self.decide(situation, MemberChange::Remove(ghost.peer.id));
        }
    }

    /// Works on an operator's order. `None` means not yet.
    pub fn order(&mut self, situation: &mut Situation, step: Step) -> Option<Result<(), Refusal>> {
        let (Step::Remove(id) | Step::Transfer(id)) = step;
        if step == Step::Transfer(situation.me)
            || step == Step::Remove(id) && situation.membership.removed.contains(&id)
        {
            return Some(Ok(()));
        }
        // Until then an earlier try may still be on its way, and the leader cannot tell who is live.
        if !situation.consensus.can_change_members()
            || situation.membership.is_joint()
            || situation.now.ms_since(self.since) < situation.peers.live_ms()
        {
            return None;
        }
        let Some(member) = situation.membership.member(id) else {
            return Some(Reason::NotFound(Thing::Member).refuse("that node is no longer a member"));
        };
        let name = &member.peer.name;
        let is_live = |id: &NodeId| situation.peers.is_live(*id, situation.now);
        let mut others = situation.membership.ids(&[Role::Voter]);
        others.retain(|other| *other != id);
        let live_others = others.iter().filter(|id| is_live(id)).count();
        let objection = match step {
            Step::Transfer(_) if !member.role.votes() => {
                format!("cannot transfer to {name:?}: it is still a learner")
            }
            Step::Transfer(_) if !is_live(&id) => format!("cannot transfer to {name:?}: it does not answer"),
            Step::Remove(_) if others.is_empty() => format!("cannot remove {name:?}: it is the only voter"),
            Step::Remove(_) if live_others <= others.len() / 2 => format!(
                "cannot remove {name:?}: only {live_others} of the {} other voters answer, which is no quorum",
                others.len()
            ),
            Step::Transfer(_) => {
                situation.consensus.transfer(id);
                return None;
            }
            // A removed leader would not step down, so the next leader removes it.
            Step::Remove(_) if id == situation.me => {
                situation.step_down();
                return None;
            }
            Step::Remove(_) => {
                self.decide(situation, MemberChange::Remove(id));
                return None;
            }
        };
        Some(Reason::FailedPrecondition.refuse(objection))
    }
}
