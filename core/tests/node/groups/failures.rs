//! Shared groups: what counts as a failure, and of which event.

use std::collections::VecDeque;

use quorlog_core::groups::{Feedback, Permits, Shared};
use quorlog_core::model::Position;

use super::shared::{NONE, fixture};
use super::{Fixture, Member};

const QUICK: u64 = 1000;

fn quick() -> Fixture {
    fixture(Shared { delivery_timeout_ms: QUICK, ..Shared::default() })
}

fn ack(position: u64) -> [Feedback; 1] {
    [Feedback::AckEvent(Position(position))]
}

impl Fixture {
    /// Acks what is in `buffer` and all that follows, in order, and returns how many deliveries that was.
    fn work_through(&mut self, member: &mut Member, mut buffer: VecDeque<u64>, each_ms: u64) -> usize {
        let mut runs = 0;
        buffer.extend(self.take(member));
        while let Some(position) = buffer.pop_front() {
            self.cluster.run_for(each_ms);
            self.tell(member, ack(position));
            buffer.extend(self.take(member));
            runs += 1;
            assert!(runs < 3000, "the deliveries never end");
        }
        runs
    }
}

#[test]
fn a_member_that_works_through_a_backlog_runs_each_event_once() {
    let mut fixture = quick();
    let mut member = fixture.eager();
    fixture.append([""; 1000]);
    assert_eq!(fixture.work_through(&mut member, VecDeque::new(), QUICK / 50), 1000);
    assert_eq!((fixture.parked(), fixture.info().lag_events), (vec![], 0));
}

#[test]
fn one_pause_repeats_what_the_member_held_and_nothing_later() {
    let mut fixture = quick();
    let mut member = fixture.eager();
    fixture.append([""; 600]);
    let buffer = fixture.take(&mut member).into();
    fixture.cluster.run_for(QUICK * 3 / 2);
    assert_eq!(fixture.work_through(&mut member, buffer, QUICK / 50), 600 + 256);
}

#[test]
fn acks_of_later_deliveries_do_not_hold_off_the_time_out_of_a_forgotten_event() {
    let mut fixture = quick();
    let mut member = fixture.eager();
    let mut delivered = Vec::new();
    for position in 0..15 {
        fixture.append([""]);
        delivered.extend(fixture.take(&mut member));
        fixture.tell(&mut member, ack(position).into_iter().filter(|_| position > 0));
        fixture.cluster.run_for(QUICK / 10);
    }
    assert_eq!(delivered.iter().filter(|position| **position == 0).count(), 2);
}

#[test]
fn work_on_another_group_holds_off_the_time_out_of_what_waits_behind_it() {
    let mut fixture = quick();
    let mut member = fixture.eager();
    fixture.append([""]);
    let lease_id = fixture.run(&mut member)[0].lease_id;
    for _ in 0..5 {
        fixture.cluster.run_for(QUICK / 2);
        fixture.tell(&mut member, [Feedback::Queued(lease_id)]);
        assert_eq!(fixture.take(&mut member), NONE);
    }
    fixture.cluster.run_for(2 * QUICK);
    assert_eq!(fixture.take(&mut member), [0]);
}

#[test]
fn an_event_that_crashes_its_consumers_is_parked_alone_though_their_last_acks_are_lost() {
    const POISON: u64 = 3;
    for (max_deliveries, deliveries) in [(10, 10), (3, 3), (2, 3), (1, 2)] {
        let mut fixture = fixture(Shared { max_deliveries, ..Shared::default() });
        fixture.append([""; 5]);
        for _ in 0..deliveries + 1 {
            let mut member = fixture.join(0, Permits::Unlimited);
            // The client sends its acks only when it runs out of events.
            while let Some(batch) =
                Some(fixture.take(&mut member)).filter(|batch| !batch.is_empty() && !batch.contains(&POISON))
            {
                fixture.tell(&mut member, batch.into_iter().flat_map(ack));
            }
            fixture.leave(member);
        }
        let expected = vec![(POISON, deliveries, "its consumer left without acking it".into())];
        assert_eq!((fixture.parked(), fixture.info().lag_events), (expected, 0));
    }
}

#[test]
fn an_event_that_hangs_its_handler_is_parked_alone() {
    let mut fixture = quick();
    let mut member = fixture.eager();
    fixture.append([""; 3]);
    for _ in 0..20 {
        let batch = fixture.take(&mut member);
        if batch.contains(&1) {
            fixture.cluster.run_for(QUICK * 3 / 2);
        } else {
            fixture.tell(&mut member, batch.into_iter().flat_map(ack));
        }
    }
    let expected = vec![(1, 10, "it was not acked within 1000 ms".into())];
    assert_eq!((fixture.parked(), fixture.info().lag_events), (expected, 0));
}

#[test]
fn a_busy_member_is_drained_for_an_event_that_must_be_alone() {
    let mut fixture = fixture(Shared { max_deliveries: 1, ..Shared::default() });
    let mut crashing = fixture.eager();
    fixture.append([""; 2]);
    fixture.run(&mut crashing);
    let mut busy = fixture.join(0, Permits::Unlimited);

    fixture.run(&mut busy);
    fixture.append([""; 2]);
    fixture.run(&mut crashing);
    let [held] = fixture.take(&mut busy)[..] else { panic!("members take turns") };
    fixture.leave(crashing);
    fixture.append([""]);
    assert_eq!(fixture.take(&mut busy), NONE);
    fixture.tell(&mut busy, ack(held));
    assert_eq!(fixture.take(&mut busy), [0]);
}

#[test]
fn a_late_ack_finishes_an_event_that_has_been_parked_meanwhile() {
    let mut fixture = fixture(Shared { delivery_timeout_ms: QUICK, max_deliveries: 1, ..Shared::default() });
    let mut member = fixture.eager();
    fixture.append([""]);
    fixture.run(&mut member);
    fixture.cluster.run_for(2 * QUICK);
    assert_eq!(fixture.info().parked, 1);
    fixture.tell(&mut member, ack(0));
    assert_eq!((fixture.parked(), fixture.info().parked), (vec![], 0));
}

#[test]
fn a_shared_group_goes_on_past_trimmed_events_and_counts_them() {
    let mut fixture = quick();
    let mut member = fixture.join(0, Permits::PerMember);
    fixture.append([""; 1000]);
    fixture.tell(&mut member, [Feedback::Permit(3)]);
    assert_eq!(fixture.take(&mut member), [0, 1, 2]);
    fixture.tell(&mut member, ack(0));
    fixture.trim(998);
    let info = fixture.info();
    assert_eq!(
        (info.expired, info.lag_events, info.next, info.is_behind_tail()),
        (997, 2, Position(998), false)
    );

    fixture.tell(&mut member, ack(1));
    fixture.cluster.run_for(2 * QUICK);
    fixture.tell(&mut member, [Feedback::Permit(10)]);
    assert_eq!(fixture.take(&mut member), [998, 999]);
    assert_eq!((fixture.info().expired, fixture.parked()), (996, vec![]));
}

#[test]
fn an_event_that_is_trimmed_between_its_lease_and_its_delivery_expires() {
    let mut fixture = fixture(Shared { max_deliveries: 1, ..Shared::default() });
    let (mut scout, mut other) = (fixture.eager(), fixture.eager());
    fixture.append([""; 4]);
    assert_eq!(fixture.take(&mut scout), [0, 2]);
    fixture.trim(2);
    assert_eq!(fixture.take(&mut other), [3]);
    let info = fixture.info();
    assert_eq!((info.members[1].held, info.parked, info.expired), (1, 0, 2));
}
