//! Acks that ride on an append, so that consuming events and appending their results is one step.
//!
//! Such an ack is stricter than a member's own: it must be the first for each of its events, under a grant
//! that still stands. Of all the appends that answer one event, exactly one can then be stored.

use std::collections::{BTreeMap, BTreeSet};

use bincode::{Decode, Encode};

use super::{Grant, Group, GroupKey, MemberId, State};
use crate::failure::{Failure, Reason, Thing};
use crate::fault::Fault;
use crate::machine::Apply;
use crate::model::Position;

/// Names one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Receipt {
    /// Under which the event was delivered.
    pub grant: Grant,
    /// The event.
    pub position: Position,
}

/// A consumer's acknowledgement.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Ack {
    /// The group, which may be on any log.
    pub group: GroupKey,
    /// Who had the events delivered.
    pub member: MemberId,
    /// At least one. In an ordered group each also covers the earlier events of its lane.
    pub receipts: Vec<Receipt>,
}

impl Ack {
    /// The least and the highest position under each grant.
    fn by_grant(&self) -> BTreeMap<Grant, (Position, Position)> {
        let mut spans = BTreeMap::new();
        for &Receipt { grant, position } in &self.receipts {
            let (least, highest) = spans.entry(grant).or_insert((position, position));
            (*least, *highest) = (position.min(*least), position.max(*highest));
        }
        spans
    }
}

/// Not `Fenced`, which a writer takes as the end of its session.
fn stale<T>(position: Position) -> Result<T, Failure> {
    tracing::debug!(rare = "carried_ack_fenced");
    Reason::NotFound(Thing::Grant).refuse(format!(
        "the append acks the event at {position}, which has been acked already or is no longer this consumer's; \
         nothing was stored"
    ))
}

/// Refuses an ack that an append carries, if it would not count. Changes nothing.
pub(in crate::machine) fn check_carried(apply: &Apply, ack: &Ack) -> Result<(), Failure> {
    let Some(first) = ack.receipts.first() else {
        return Reason::Invalid.refuse("an append's ack needs at least one receipt");
    };
    let (group, view) = (Group::from(ack.group), apply.view());
    match group.state(view)?.filter(|_| ack.group.log.cluster == apply.cluster()) {
        None => stale(first.position),
        Some(State::Ordered(roster)) => {
            let head = view.span(group.log).unwrap_or_default().head;
            for (grant, (least, highest)) in ack.by_grant() {
                let Some(lane) = roster.lane_under(grant) else { return stale(least) };
                if least < group.progress(view, lane)?.next {
                    return stale(least);
                }
                if highest >= head {
                    return Reason::OutOfRange { head }
                        .refuse(format!("the append acks position {highest}, but the log's head is {head}"));
                }
            }
            Ok(())
        }
        Some(State::Shared(queue)) => {
            // Leases are filed by member, and this one may be of another group.
            let is_member = queue.takers.iter().any(|taker| taker.member == ack.member);
            let leases = group.leases(view, ack.member)?;
            let held = leases
                .items()
                .filter(|_| is_member)
                .map(|(grant, item)| Receipt { grant, position: item.position });
            let held: BTreeSet<_> = held.collect();
            let unheld = ack.receipts.iter().find(|receipt| !held.contains(receipt));
            unheld.map_or(Ok(()), |receipt| stale(receipt.position))
        }
    }
}

/// Records an ack that [`check_carried`] has passed, in the same step as its append.
pub(in crate::machine) fn commit_carried(apply: &mut Apply, ack: &Ack) -> Result<(), Fault> {
    let group = Group::from(ack.group);
    match group.state(apply.view())?.expect("the ack has been checked") {
        State::Ordered(roster) => {
            for (grant, (_, highest)) in ack.by_grant() {
                let lane = roster.lane_under(grant).expect("the ack has been checked");
                group.set_progress(apply, lane, highest.next(), None);
            }
            Ok(())
        }
        State::Shared(mut queue) => {
            let mut positions = ack.receipts.iter().map(|receipt| receipt.position).collect();
            queue.ack(apply, group, ack.member, &mut positions)?;
            queue.save(apply, group)
        }
    }
}
