//! Shared groups: what is read ahead, and what a delivery costs.

use quorlog_core::TakeCheckpoint;
use quorlog_core::append::Append;
use quorlog_core::groups::{Feedback, Kind, Notice, ResetGroup, Shared, Start};
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Event, Position, Tag};
use quorlog_core::read::Budget;

use super::shared::{NONE, fixture};
use super::{Fixture, Member, group, positions};
use crate::LOG;
use crate::erasure::erase;

/// What a member delivers before it writes anything.
fn at_once(fixture: &mut Fixture, member: &mut Member) -> Vec<u64> {
    let (view, all) = (fixture.cluster.read(0).unwrap(), Budget { events: 4096, bytes: 1 << 20 });
    match &member.cursor.advance(&view, all, true).unwrap()[..] {
        [Notice::Events { deliveries, .. }] => positions(deliveries),
        _ => Vec::new(),
    }
}

/// Sixteen members with full hands, and the events that each holds. All events have keys of their own.
fn crowd(events: usize) -> (Fixture, Vec<(Member, Vec<u64>)>) {
    let mut fixture = fixture(Shared { delivery_timeout_ms: 3_600_000, ..Shared::default() });
    let members = Vec::from_iter((0..16).map(|_| fixture.eager()));
    let keys = Vec::from_iter((0..events).map(|key| key.to_string()));
    fixture.append(keys.iter().map(String::as_str));
    let fill = |mut member| {
        let held = fixture.take(&mut member);
        (member, held)
    };
    let members = members.into_iter().map(fill).collect();
    (fixture, members)
}

fn acks(held: &[u64]) -> impl Iterator<Item = Feedback> {
    held.iter().map(|position| Feedback::AckEvent(Position(*position)))
}

#[test]
fn the_commit_of_each_ack_brings_its_member_as_many_new_events() {
    let (mut fixture, mut members) = crowd(20_000);
    for (member, held) in &mut members {
        fixture.tell(member, acks(held));
    }
    let next = members.iter_mut().flat_map(|(member, _)| at_once(&mut fixture, member));
    assert_eq!(Vec::from_iter(next), Vec::from_iter(4096..8192));
}

#[test]
fn an_ack_writes_neither_what_waits_nor_what_others_hold() {
    let (mut fixture, mut members) = crowd(20_000);
    let ((member, held), before) = (&mut members[5], fixture.cluster.status(0).changed_bytes);
    fixture.tell(member, acks(&held[..1]));
    let bytes = fixture.cluster.status(0).changed_bytes - before;
    assert!(bytes < 12 << 10, "{bytes}");
}

#[test]
fn a_new_event_is_offered_while_the_last_is_on_its_way() {
    let mut fixture = fixture(Shared::default());
    let mut member = fixture.eager();
    let offers = [(); 2].map(|()| {
        fixture.append([""]);
        assert_eq!(at_once(&mut fixture, &mut member), NONE);
        member.cursor.next_command().unwrap()
    });
    for offer in offers {
        fixture.command(offer).unwrap();
    }
    assert_eq!(at_once(&mut fixture, &mut member), [0, 1]);
}

#[test]
fn events_that_were_read_ahead_expire_and_are_reset_like_any_others() {
    let (mut fixture, mut members) = crowd(20_000);
    let (member, held) = &mut members[0];
    fixture.trim(7000);
    fixture.tell(member, acks(held));
    assert_eq!(fixture.take(member), Vec::from_iter(7000..7256));
    assert_eq!((fixture.info().expired, fixture.info().lag_events), (7000 - 256, 13_000));

    members.drain(1..).for_each(|(member, _)| fixture.leave(member));
    fixture.command(ResetGroup { group: group(), start: Start::At(Position(7100)) }).unwrap();
    assert_eq!(fixture.take(&mut members[0].0), Vec::from_iter(7100..7356));
}

#[test]
fn a_replica_that_has_restarted_knows_which_keys_are_leased() {
    let mut fixture =
        Fixture::new(3, Kind::Shared(Shared { delivery_timeout_ms: 3_600_000, ..Shared::default() }));
    let mut member = fixture.eager();
    fixture.append(["a"]);
    assert_eq!(fixture.take(&mut member), [0]);
    fixture.command(TakeCheckpoint).unwrap();
    fixture.cluster.run_for(1000);
    fixture.cluster.kill(2);
    fixture.cluster.start(2).unwrap();
    fixture.cluster.wait_until_ready(2);

    fixture.append(["a", "b"]);
    assert_eq!(fixture.take(&mut member), [2]);
    let [first, restarted] = [0, 2].map(|node| fixture.cluster.read(node).unwrap().digest().unwrap());
    assert_eq!(first, restarted);
}

#[test]
fn an_event_that_is_erased_after_it_was_read_ahead_is_delivered_empty() {
    let mut fixture = fixture(Shared { delivery_timeout_ms: 3_600_000, ..Shared::default() });
    let event = |customer| Event {
        routing_key: "k".into(),
        payload: "secret".into(),
        tags: vec![Tag::new("customer", customer)],
        ..Event::default()
    };
    fixture.command(Append::new(LogRef::existing(LOG), vec![event("0"), event("1")])).unwrap();
    fixture.command(TakeCheckpoint).unwrap();
    fixture.cluster.run_for(1000);
    let mut member = fixture.join(0, quorlog_core::groups::Permits::Unlimited);
    assert_eq!(fixture.take(&mut member), [0]);
    erase(&mut fixture.cluster, 0, "1", false);
    fixture.tell(&mut member, acks(&[0]));
    let event = fixture.run(&mut member).remove(0).stored.event;
    assert!(event.is_erased() && event.payload.is_empty());
}
