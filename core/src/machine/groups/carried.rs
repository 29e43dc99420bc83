//! Acks that ride on an append, so that consuming events and appending their results is one step.
//!
//! Such an ack is stricter than a member's own: it must be the first for each of its events, under a lease
//! that still stands. Of all the appends that answer one event, exactly one can then be stored.

use std::collections::{BTreeMap, BTreeSet};

use quorlog_model::groups::{Ack, LeaseId, Receipt};

use super::group::{Group, GroupState};
use crate::failure::{Failure, Reason, Thing};
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::model::Position;

/// The least and the highest position under each lease.
fn by_lease(ack: &Ack) -> BTreeMap<LeaseId, (Position, Position)> {
    let mut spans = BTreeMap::new();
    for &Receipt { lease_id, position } in &ack.receipts {
        let (least, highest) = spans.entry(lease_id).or_insert((position, position));
        (*least, *highest) = (position.min(*least), position.max(*highest));
    }
    spans
}

/// Not `Fenced`, which a writer takes as the end of its session.
fn stale<T>(position: Position) -> Result<T, Failure> {
    tracing::debug!(rare = "carried_ack_fenced");
    Reason::NotFound(Thing::Lease).refuse(format!(
        "the append acks the event at {position}, which has been acked already or is no longer this consumer's; \
         nothing was stored"
    ))
}

/// Refuses an ack that an append carries, if it would not count. Changes nothing.
pub(crate) fn check_carried(apply: &Apply, ack: &Ack) -> Result<(), Failure> {
    let Some(first) = ack.receipts.first() else {
        return Reason::Invalid.refuse("an append's ack needs at least one receipt");
    };
    let (group, view) = (Group::from(ack.group), apply.view());
    match group.state(view)?.filter(|_| ack.group.log.cluster == apply.cluster()) {
        None => stale(first.position),
        Some(GroupState::Ordered(roster)) => {
            let head = view.span(group.log).unwrap_or_default().head;
            for (lease, (least, highest)) in by_lease(ack) {
                let Some(lane) = roster.lane_under(lease) else { return stale(least) };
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
        Some(GroupState::Shared(queue)) => {
            // Leases are filed by member, and this one may be of another group.
            let is_member = queue.consumers.iter().any(|consumer| consumer.member == ack.member);
            let leases = group.leases(view, ack.member)?;
            let held = leases
                .items()
                .filter(|_| is_member)
                .map(|(lease_id, item)| Receipt { lease_id, position: item.position });
            let held: BTreeSet<_> = held.collect();
            let unheld = ack.receipts.iter().find(|receipt| !held.contains(receipt));
            unheld.map_or(Ok(()), |receipt| stale(receipt.position))
        }
    }
}

/// Records an ack that [`check_carried`] has passed, in the same step as its append.
pub(crate) fn commit_carried(apply: &mut Apply, ack: &Ack) -> Result<(), Fault> {
    let group = Group::from(ack.group);
    match group.state(apply.view())?.expect("the ack has been checked") {
        GroupState::Ordered(roster) => {
            for (lease, (_, highest)) in by_lease(ack) {
                let lane = roster.lane_under(lease).expect("the ack has been checked");
                group.set_progress(apply, lane, highest.next(), None);
            }
            Ok(())
        }
        GroupState::Shared(mut queue) => {
            let mut positions = ack.receipts.iter().map(|receipt| receipt.position).collect();
            queue.ack(apply, group, ack.member, &mut positions)?;
            queue.save(apply, group)
        }
    }
}
