//! Changes to the members, and to the cluster version that follows from them.

use super::origin;
use crate::codec::Version;
use crate::failure::Failure;
use crate::fault::Fault;
use crate::machine::snapshots;
use crate::machine::state::apply::{Apply, Change, State};
use crate::machine::state::membership::{Member, MemberChange, Role};
use crate::model::{LogId, RaftIndex};

/// What a node tells the cluster about itself at each start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announce {
    pub(crate) name: String,
    pub(crate) peer_address: String,
    pub(crate) client_address: String,
    pub(crate) supported_version: Version,
}

impl Change for Announce {
    type Answer = ();

    fn apply(self, apply: &mut Apply) -> Result<(), Failure> {
        let mut members = apply.state.membership.members.iter_mut();
        if let Some(member) = members.find(|member| Some(member.peer.id) == apply.origin) {
            member.peer.name = self.name;
            member.peer.address = self.peer_address;
            member.client_address = self.client_address;
            member.supported_version = self.supported_version;
            save(apply)?;
        }
        Ok(())
    }
}

pub(super) fn apply_change(apply: &mut Apply, index: RaftIndex, change: &MemberChange) -> Result<(), Fault> {
    let membership = &mut apply.state.membership;
    let mut gone = Vec::new();
    match change {
        MemberChange::AddLearner(peer) => {
            membership.members.push(Member::new(peer.clone(), Role::Learner, membership.version));
        }
        MemberChange::Promote(id) => membership.set_role(*id, Role::Voter),
        MemberChange::Remove(id) => gone.push(*id),
        MemberChange::Replace { old, new } => {
            membership.set_role(*old, Role::Leaving);
            membership.set_role(*new, Role::Arriving);
        }
        MemberChange::LeaveJoint => {
            gone = membership.ids(&[Role::Leaving]);
            for id in membership.ids(&[Role::Arriving]) {
                membership.set_role(id, Role::Voter);
            }
        }
    }
    membership.members.retain(|member| !gone.contains(&member.peer.id));
    membership.removed.extend(&gone);
    membership.changed_at = index;
    save(apply)?;
    // A removed node is told so only by a member that cannot forget the change.
    apply.state.checkpoint_wanted = true;
    gone.into_iter().try_for_each(|id| origin::forget(apply, id))
}

/// Raises the version of a store that no member has open, and that only this release will.
pub(crate) fn raise_version(apply: &mut Apply) -> Result<(), Fault> {
    apply.state.membership.members.iter_mut().for_each(|member| member.supported_version = Version::NEWEST);
    save(apply)
}

/// Writes the members, and raises the cluster version to the newest that all of them support.
fn save(apply: &mut Apply) -> Result<(), Fault> {
    let before = apply.state.membership.version;
    let State { store, membership, checkpoint_wanted, .. } = &mut *apply.state;
    let supported_by_all = membership.members.iter().map(|member| member.supported_version).min();
    if let Some(version) = supported_by_all.filter(|version| *version > membership.version) {
        tracing::debug!(rare = "version_raised");
        membership.version = version;
        store.set_version(version);
        // The new manifest makes an older release refuse the directory as it starts.
        *checkpoint_wanted = true;
    }
    store.put(LogId::CLUSTER, &(), membership);
    if before.is_first() && !membership.version.is_first() {
        snapshots::leave_format_1(apply)?;
    }
    Ok(())
}
