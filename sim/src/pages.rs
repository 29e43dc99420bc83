//! Pages of events, read in either of the forms that doors ask for.

use std::iter::repeat_n;

use quorlog_core::failure::Failure;
use quorlog_core::fault::Fault;
use quorlog_core::groups::{BlockDeliveries, Cursor, Notice, Ticket};
use quorlog_core::model::StoredEvent;
use quorlog_core::read::{Blocks, Budget, Scan, Subscription, View, blocks};

pub fn of_scan(scan: &mut Scan, budget: Budget) -> Result<Vec<StoredEvent>, Fault> {
    if is_in_blocks(budget) { scan.collect_page(budget).map(events) } else { scan.next_page(budget) }
}

pub fn of_subscription(
    cursor: &mut Subscription,
    view: &View,
    budget: Budget,
) -> Result<Vec<StoredEvent>, Failure> {
    if is_in_blocks(budget) {
        cursor.collect_page(view, budget).map(events)
    } else {
        cursor.next_page(view, budget)
    }
}

/// Half of all members take blocks.
pub fn of_member(
    cursor: &mut Cursor,
    ticket: Ticket,
    view: &View,
    budget: Budget,
    is_receptive: bool,
) -> Result<Vec<Notice>, Failure> {
    if !ticket.0.is_multiple_of(2) {
        return cursor.advance(view, budget, is_receptive);
    }
    let unpack = |notice: Notice<BlockDeliveries>| match notice {
        Notice::Opened { lane, lease_id, from } => Notice::Opened { lane, lease_id, from },
        Notice::Closed { lane, lease_id } => Notice::Closed { lane, lease_id },
        Notice::Events { member, deliveries } => {
            let ways =
                Vec::from_iter(deliveries.runs().flat_map(|(way, count)| repeat_n(way.clone(), count)));
            let deliveries = ways.iter().zip(events(deliveries.events)).map(|(way, stored)| way.of(stored));
            Notice::Events { member, deliveries: deliveries.collect() }
        }
    };
    Ok(cursor.advance_into(view, budget, is_receptive)?.into_iter().map(unpack).collect())
}

/// A budget is drawn at random, so it can choose the form too.
fn is_in_blocks(budget: Budget) -> bool {
    budget.events.is_multiple_of(2)
}

fn events(page: Blocks) -> Vec<StoredEvent> {
    let (count, mut events) = (page.count(), Vec::new());
    blocks::read(&page.into_bytes(), |stored| {
        assert!(!stored.record.is_empty(), "no reader is sent the zeros that tell an erased event's length");
        events.push(stored.to_stored());
    })
    .expect("a page in blocks decodes");
    assert_eq!(events.len(), count, "a page in blocks counts its events");
    events
}
