use quorlog_core::Outcome;
use quorlog_core::groups::{
    self, Feedback, Guarantee, Kind, Permits, ReplayParked, Replayed, ResetGroup, Shared, Start,
};
use quorlog_core::model::Position;

use super::{Fixture, Member, group, positions};

pub(super) const NONE: [u64; 0] = [];

pub(super) fn fixture(shared: Shared) -> Fixture {
    Fixture::new(1, Kind::Shared(shared))
}

pub(super) fn nack(position: u64, error: &str, elsewhere: bool) -> Feedback {
    Feedback::Nack { position: Position(position), error: error.into(), elsewhere }
}

impl Fixture {
    pub(super) fn eager(&mut self) -> Member {
        let mut member = self.join(0, Permits::Unlimited);
        assert_eq!(self.run(&mut member), []);
        member
    }

    pub(super) fn take(&mut self, member: &mut Member) -> Vec<u64> {
        positions(&self.run(member))
    }

    pub(super) fn parked(&mut self) -> Vec<(u64, u32, String)> {
        let (key, view) = (self.info().key, self.cluster.read(0).unwrap());
        let parked = groups::parked(&view, key, Position(0), 100).unwrap().into_iter();
        parked.map(|event| (event.position.0, event.deliveries, event.error)).collect()
    }

    pub(super) fn replay(&mut self, most: u32) -> Replayed {
        match self.command(ReplayParked { group: group(), range: Position(0)..Position(u64::MAX), most }) {
            Ok(Outcome::Replayed(replayed)) => replayed,
            other => panic!("not a replay: {other:?}"),
        }
    }
}

#[test]
fn a_later_ack_covers_no_earlier_event_and_the_rest_move_at_once() {
    let mut fixture = fixture(Shared::default());
    let mut first = fixture.eager();
    fixture.append([""; 3]);
    let deliveries = fixture.run(&mut first);
    let mut second = fixture.eager();
    fixture.ack(&mut first, &deliveries[2..]);
    fixture.leave(first);
    let again = fixture.run(&mut second);
    assert_eq!((positions(&again), again[0].attempt), (vec![0, 1], 2));
}

#[test]
fn members_take_turns_and_hold_at_most_256_each() {
    let mut fixture = fixture(Shared::default());
    let (mut first, mut second) = (fixture.eager(), fixture.eager());
    fixture.append([""; 4]);
    assert_eq!((fixture.take(&mut first), fixture.take(&mut second)), (vec![0, 2], vec![1, 3]));

    fixture.append([""; 1000]);
    let deliveries = fixture.run(&mut first);
    assert_eq!((deliveries.len(), fixture.run(&mut second).len()), (254, 254));
    fixture.ack(&mut first, &deliveries[..10]);
    assert_eq!((fixture.run(&mut first).len(), fixture.info().lag_events), (10, 994));
}

#[test]
fn a_member_is_granted_no_more_than_its_permits() {
    let mut fixture = fixture(Shared::default());
    fixture.append([""; 10]);
    let mut member = fixture.join(0, Permits::PerMember);
    fixture.tell(&mut member, [Feedback::Permit(2)]);
    let deliveries = fixture.run(&mut member);
    fixture.ack(&mut member, &deliveries);
    assert_eq!((positions(&deliveries), fixture.take(&mut member)), (vec![0, 1], vec![]));
    assert_eq!(fixture.info().members[0].held, 0);
}

#[test]
fn a_key_has_one_event_out_even_through_a_nack_while_other_keys_go_on() {
    let mut fixture = fixture(Shared::default());
    let mut member = fixture.eager();
    fixture.append(["hot"; 1000].into_iter().chain(["cold"]));
    assert_eq!(fixture.take(&mut member), [0, 1000]);

    fixture.tell(&mut member, [nack(0, "no", false)]);
    assert_eq!(fixture.take(&mut member), NONE);
    fixture.cluster.run_for(200);
    assert_eq!(fixture.take(&mut member), [0]);
    fixture.tell(&mut member, [Feedback::AckEvent(Position(0))]);
    assert_eq!(fixture.take(&mut member), [1]);
}

#[test]
fn a_nack_can_prefer_another_member_but_does_not_wait_for_one_for_ever() {
    let mut fixture = fixture(Shared { backoff_ms: 0, ..Shared::default() });
    let mut first = fixture.eager();
    fixture.append([""]);
    assert_eq!(fixture.take(&mut first), [0]);
    let mut second = fixture.join(0, Permits::PerMember);
    fixture.tell(&mut first, [nack(0, "no", true)]);
    assert_eq!(fixture.take(&mut first), NONE);
    fixture.cluster.run_for(2100);
    assert_eq!(fixture.take(&mut first), [0]);

    fixture.tell(&mut first, [nack(0, "no", true)]);
    fixture.tell(&mut second, [Feedback::Permit(1)]);
    assert_eq!(fixture.take(&mut second), [0]);
}

#[test]
fn an_event_moves_when_its_time_is_up_and_the_former_holder_cannot_ack_it() {
    let mut fixture = fixture(Shared::default());
    let mut slow = fixture.eager();
    fixture.append([""]);
    let deliveries = fixture.run(&mut slow);
    let mut next = fixture.eager();
    fixture.cluster.run_for(19_000);
    assert_eq!(fixture.take(&mut next), NONE);
    fixture.cluster.run_for(1100);
    fixture.ack(&mut slow, &deliveries);
    assert_eq!((fixture.take(&mut next), fixture.info().lag_events), (vec![0], 1));
}

#[test]
fn a_late_ack_counts_if_nobody_else_has_had_the_event() {
    let mut fixture = fixture(Shared { delivery_timeout_ms: 100, ..Shared::default() });
    let mut slow = fixture.eager();
    fixture.append([""]);
    let deliveries = fixture.run(&mut slow);
    fixture.cluster.run_for(2000);
    assert_eq!(fixture.parked(), [], "a stalled member is not given the event again and again");
    fixture.ack(&mut slow, &deliveries);
    assert_eq!((fixture.take(&mut slow), fixture.info().lag_events), (vec![], 0));
}

#[test]
fn after_ten_deliveries_an_event_is_parked_with_its_last_error_until_it_is_replayed() {
    let mut fixture = fixture(Shared { backoff_ms: 0, ..Shared::default() });
    let mut member = fixture.eager();
    fixture.append(["a", "b", "c", "a"]);
    for round in 1..=10 {
        assert_eq!(fixture.take(&mut member), [0, 1, 2]);
        fixture.tell(&mut member, (0..3).map(|position| nack(position, &format!("try {round}"), false)));
    }
    assert_eq!(fixture.take(&mut member), [3]);
    assert_eq!(fixture.parked(), [0, 1, 2].map(|position| (position, 10, "try 10".into())));

    fixture.trim(1);
    assert_eq!(fixture.replay(2), Replayed { queued: 1, trimmed: 1, remaining: 1 });
    let again = fixture.run(&mut member);
    assert_eq!((positions(&again), again[0].attempt), (vec![1], 1));
    assert_eq!(fixture.parked().len(), 1);
}

#[test]
fn a_reset_voids_acks_and_takes_parked_events_in_again() {
    let mut fixture = fixture(Shared { max_deliveries: 1, ..Shared::default() });
    let mut member = fixture.eager();
    fixture.append([""; 3]);
    let before = fixture.run(&mut member);
    fixture.tell(&mut member, [nack(0, "no", false), nack(1, "no", false)]);
    fixture.command(ResetGroup { group: group(), start: Start::At(Position(1)) }).unwrap();
    fixture.ack(&mut member, &before[2..]);
    fixture.append([""]);

    let replays: Vec<_> =
        fixture.run(&mut member).iter().map(|each| (each.stored.position.0, each.replay)).collect();
    assert_eq!(replays, [(1, true), (2, true), (3, false)]);
    assert_eq!((fixture.parked(), fixture.info().parked), (vec![(0, 1, "no".into())], 1));
}

#[test]
fn at_most_once_commits_before_it_delivers() {
    let mut fixture = fixture(Shared { guarantee: Guarantee::AtMostOnce, ..Shared::default() });
    let mut first = fixture.eager();
    fixture.append(["a"; 3].into_iter().chain([""; 600]));
    let mut delivered = fixture.take(&mut first);
    delivered.sort_unstable();
    assert_eq!((delivered, fixture.info().lag_events), (Vec::from_iter(0..603), 0));
    fixture.leave(first);
    fixture.eager();
}

#[test]
fn one_at_a_time_waits_for_each_ack() {
    let mut fixture = fixture(Shared { guarantee: Guarantee::OneAtATime, ..Shared::default() });
    let mut member = fixture.eager();
    fixture.append([""; 3]);
    for position in 0..3 {
        assert_eq!(fixture.take(&mut member), [position]);
        fixture.tell(&mut member, [Feedback::AckEvent(Position(position))]);
    }
}

#[test]
fn a_backlog_is_dealt_in_runs_of_neighbours() {
    let mut fixture = fixture(Shared::default());
    let (mut first, mut second) = (fixture.eager(), fixture.eager());
    fixture.append([""; 12]);
    let dealt = (fixture.take(&mut first), fixture.take(&mut second));
    assert_eq!(dealt, (vec![0, 1, 2, 6, 7, 8], vec![3, 4, 5, 9, 10, 11]));
}
