//! Joining and leaving.
//!
//! A member belongs to the node that its client is connected to. The node ends it when the client goes, and
//! the cluster ends it when the node goes. So no member needs a heartbeat of its own.

use quorlog_model::groups::{GroupKey, MemberId};

use super::catalog;
use super::group::{AlarmSubject, Group, GroupRef, GroupState, Ticket, member_changed};
use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::model::{LogId, NodeId};
use crate::store::{Row, Table, View};

const MEMBERS_PER_GROUP: usize = 1024;

/// The most members of a lost node that one step ends.
const ENDED_AT_ONCE: usize = 64;

/// Who a member is, filed in its log's scope under its number.
pub(crate) struct Member {
    pub node: NodeId,
    pub client: String,
    pub ticket: Ticket,
    /// It is no longer in its group. The row stays until its node leaves, and tells the node not to join again.
    pub evicted: bool,
}

impl Row for Member {
    const TABLE: Table = Table::groups(3);
    type Key = u64;
}

/// What a node's ticket stands for. It outlives a destroyed log, until the node takes it back.
pub(crate) struct TicketHolder {
    pub group: Group,
    pub member: MemberId,
}

impl Row for TicketHolder {
    const TABLE: Table = Table::groups(4);
    type Key = (NodeId, u64);
}

impl Group {
    pub(crate) fn member(self, view: &View, member: MemberId) -> Result<Option<Member>, Fault> {
        view.get(self.log, &member.0)
    }
}

impl GroupState {
    pub(crate) fn members(&self) -> Vec<MemberId> {
        match self {
            Self::Ordered(roster) => roster.members.clone(),
            Self::Shared(queue) => queue.consumers.iter().map(|consumer| consumer.member).collect(),
        }
    }
}

fn origin(apply: &Apply) -> NodeId {
    apply.origin.expect("a command comes from a node")
}

pub(crate) fn join(
    apply: &mut Apply,
    key: GroupKey,
    ticket: Ticket,
    client: String,
) -> Result<MemberId, Failure> {
    if catalog::state(apply, key)?.members().len() >= MEMBERS_PER_GROUP {
        return Reason::LimitExceeded
            .refuse(format!("the group has {MEMBERS_PER_GROUP} members, and can have no more"));
    }
    leave(apply, ticket)?;
    let (group, node, member) = (Group::from(key), origin(apply), MemberId(apply.fresh_id()));
    apply.store().put(group.log, &member.0, &Member { node, client, ticket, evicted: false });
    apply.store().put(LogId::CLUSTER, &(node, ticket.0), &TicketHolder { group, member });
    match catalog::state(apply, key)? {
        GroupState::Ordered(roster) => roster.add(apply, group, member)?,
        GroupState::Shared(queue) => queue.add(apply, group, member, node)?,
    }
    Ok(member)
}

pub(crate) fn leave(apply: &mut Apply, ticket: Ticket) -> Result<(), Fault> {
    let key = (origin(apply), ticket.0);
    apply.view().get(LogId::CLUSTER, &key)?.map_or(Ok(()), |holder| end(apply, key, &holder))
}

fn end(
    apply: &mut Apply,
    key: (NodeId, u64),
    &TicketHolder { group, member }: &TicketHolder,
) -> Result<(), Fault> {
    apply.store().delete::<TicketHolder>(LogId::CLUSTER, &key);
    let Some(row) = group.member(apply.view(), member)? else { return Ok(()) };
    apply.store().delete::<Member>(group.log, &member.0);
    if row.evicted { Ok(()) } else { remove(apply, group, member) }
}

pub(crate) fn evict(apply: &mut Apply, named: &GroupRef, member: MemberId) -> Result<(), Failure> {
    let group = catalog::find(apply, named)?;
    let is_member = group.rows(apply.view())?.1.members().contains(&member);
    let Some(row) = group.member(apply.view(), member)?.filter(|_| is_member) else {
        return Reason::FailedPrecondition.refuse(format!(
            "the group {:?} has no member {}; it may have left, and `group show` lists those that remain",
            named.name, member.0
        ));
    };
    tracing::debug!(rare = "member_evicted");
    apply.store().put(group.log, &member.0, &Member { evicted: true, ..row });
    Ok(remove(apply, group, member)?)
}

/// Takes the member out of its group, and gives what it held to the others.
fn remove(apply: &mut Apply, group: Group, member: MemberId) -> Result<(), Fault> {
    let Some(state) = group.state(apply.view())? else { return Ok(()) };
    apply.signal(member_changed(member));
    match state {
        GroupState::Ordered(roster) => roster.remove(apply, group, member),
        GroupState::Shared(queue) => queue.remove(apply, group, member),
    }
}

/// The clients of `node` are gone: it has restarted, fallen silent or left.
pub(crate) fn end_members_of(apply: &mut Apply, node: NodeId) -> Result<(), Fault> {
    if apply
        .view()
        .scan::<TicketHolder>(LogId::CLUSTER, (node, 0)..=(node, u64::MAX))
        .next()
        .transpose()?
        .is_none()
    {
        return Ok(());
    }
    tracing::debug!(rare = "members_ended_with_node");
    let below = MemberId(apply.fresh_id());
    end_some(apply, node, Ticket(0), below)
}

/// Ends the node's members that joined before `below`, and leaves to an alarm what is too much for now.
pub(crate) fn end_some(apply: &mut Apply, node: NodeId, from: Ticket, below: MemberId) -> Result<(), Fault> {
    let holders = apply.view().scan::<TicketHolder>(LogId::CLUSTER, (node, from.0)..=(node, u64::MAX));
    let holders: Vec<_> = holders.take(ENDED_AT_ONCE + 1).collect::<Result<_, _>>()?;
    for (key, holder) in holders.iter().take(ENDED_AT_ONCE).filter(|(_, holder)| holder.member < below) {
        end(apply, *key, holder)?;
    }
    match holders.get(ENDED_AT_ONCE) {
        Some(&((_, next), _)) => {
            apply.set_alarm(AlarmSubject::EndMembers { node, from: Ticket(next), below }.at(apply.now()))
        }
        None => Ok(()),
    }
}

/// Removes the rows of the members of a group that is being deleted.
pub(crate) fn forget_all(apply: &mut Apply, group: Group, state: &GroupState) -> Result<(), Fault> {
    for member in state.members() {
        if let Some(Member { node, ticket, .. }) = group.member(apply.view(), member)? {
            apply.store().delete::<TicketHolder>(LogId::CLUSTER, &(node, ticket.0));
            apply.store().delete::<Member>(group.log, &member.0);
        }
    }
    Ok(())
}
