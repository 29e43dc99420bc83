//! Joining and leaving.
//!
//! A member belongs to the node that its client is connected to. The node ends it when the client goes, and
//! the cluster ends it when the node goes. So no member needs a heartbeat of its own.

use bincode::{Decode, Encode};

use super::{Chore, Group, GroupKey, GroupOutcome, MemberId, State, Ticket, catalog};
use crate::failure::{Failure, Reason};
use crate::fault::Fault;
use crate::machine::Apply;
use crate::model::{LogId, NodeId};
use crate::store::{Row, Table, View};

const MEMBERS_PER_GROUP: usize = 1024;

/// The most members of a lost node that one step ends.
const ENDED_AT_ONCE: usize = 64;

/// Who a member is, filed in its log's scope under its number.
#[derive(Encode, Decode)]
pub(super) struct Member {
    pub node: NodeId,
    pub client: String,
    ticket: Ticket,
}

impl Row for Member {
    const TABLE: Table = Table::groups(3);
    type Key = u64;
}

/// What a node's ticket stands for. It outlives a destroyed log, until the node takes it back.
#[derive(Encode, Decode)]
struct Seat {
    group: Group,
    member: MemberId,
}

impl Row for Seat {
    const TABLE: Table = Table::groups(4);
    type Key = (NodeId, u64);
}

impl Group {
    pub(super) fn member(self, view: &View, member: MemberId) -> Result<Option<Member>, Fault> {
        view.get(self.log, &member.0)
    }
}

impl State {
    pub(super) fn members(&self) -> Vec<MemberId> {
        match self {
            Self::Ordered(roster) => roster.members.clone(),
            Self::Shared(queue) => queue.takers.iter().map(|taker| taker.member).collect(),
        }
    }
}

fn origin(apply: &Apply) -> NodeId {
    apply.origin.expect("a command comes from a node")
}

pub(super) fn join(
    apply: &mut Apply,
    key: GroupKey,
    ticket: Ticket,
    client: String,
) -> Result<GroupOutcome, Failure> {
    if catalog::state(apply, key)?.members().len() >= MEMBERS_PER_GROUP {
        return Reason::LimitExceeded
            .refuse(format!("the group has {MEMBERS_PER_GROUP} members, and can have no more"));
    }
    leave(apply, ticket)?;
    let (group, node, member) = (Group::from(key), origin(apply), MemberId(apply.fresh_id()));
    apply.store().put(group.log, &member.0, &Member { node, client, ticket });
    apply.store().put(LogId::CLUSTER, &(node, ticket.0), &Seat { group, member });
    match catalog::state(apply, key)? {
        State::Ordered(roster) => roster.add(apply, group, member)?,
        State::Shared(queue) => queue.add(apply, group, member, node)?,
    }
    Ok(GroupOutcome::Joined(member))
}

pub(super) fn leave(apply: &mut Apply, ticket: Ticket) -> Result<(), Fault> {
    let key = (origin(apply), ticket.0);
    apply.view().get(LogId::CLUSTER, &key)?.map_or(Ok(()), |seat| end(apply, key, &seat))
}

fn end(apply: &mut Apply, key: (NodeId, u64), &Seat { group, member }: &Seat) -> Result<(), Fault> {
    apply.store().delete::<Seat>(LogId::CLUSTER, &key);
    let Some(state) = group.state(apply.view())? else { return Ok(()) };
    apply.store().delete::<Member>(group.log, &member.0);
    apply.signal(member.changed());
    match state {
        State::Ordered(roster) => roster.remove(apply, group, member),
        State::Shared(queue) => queue.remove(apply, group, member),
    }
}

/// The clients of `node` are gone: it has restarted, fallen silent or left.
pub(in crate::machine) fn end_members_of(apply: &mut Apply, node: NodeId) -> Result<(), Fault> {
    if apply.view().scan::<Seat>(LogId::CLUSTER, (node, 0)..=(node, u64::MAX)).next().transpose()?.is_none() {
        return Ok(());
    }
    tracing::debug!(rare = "members_ended_with_node");
    let below = MemberId(apply.fresh_id());
    end_some(apply, node, Ticket(0), below)
}

/// Ends the node's members that joined before `below`, and leaves to an alarm what is too much for now.
pub(super) fn end_some(apply: &mut Apply, node: NodeId, from: Ticket, below: MemberId) -> Result<(), Fault> {
    let seats = apply.view().scan::<Seat>(LogId::CLUSTER, (node, from.0)..=(node, u64::MAX));
    let seats: Vec<_> = seats.take(ENDED_AT_ONCE + 1).collect::<Result<_, _>>()?;
    for (key, seat) in seats.iter().take(ENDED_AT_ONCE).filter(|(_, seat)| seat.member < below) {
        end(apply, *key, seat)?;
    }
    match seats.get(ENDED_AT_ONCE) {
        Some(&((_, next), _)) => {
            apply.set_alarm(Chore::EndMembers { node, from: Ticket(next), below }.at(apply.now()))
        }
        None => Ok(()),
    }
}

/// Removes the rows of the members of a group that is being deleted.
pub(super) fn forget_all(apply: &mut Apply, group: Group, state: &State) -> Result<(), Fault> {
    for member in state.members() {
        if let Some(Member { node, ticket, .. }) = group.member(apply.view(), member)? {
            apply.store().delete::<Seat>(LogId::CLUSTER, &(node, ticket.0));
            apply.store().delete::<Member>(group.log, &member.0);
        }
    }
    Ok(())
}
