use quorlog_core::machine::Outcome;
use quorlog_core::machine::groups::{
    self, Feedback, GroupCommand, GroupOutcome, Guarantee, Kind, Permits, Replayed, Shared, Start,
};
use quorlog_core::model::Position;

use super::{Member, Scene, group, positions};

const NONE: [u64; 0] = [];

fn scene(shared: Shared) -> Scene {
    Scene::new(1, Kind::Shared(shared))
}

fn nack(position: u64, error: &str, elsewhere: bool) -> Feedback {
    Feedback::Nack { position: Position(position), error: error.into(), elsewhere }
}

impl Scene {
    fn eager(&mut self) -> Member {
        let mut member = self.join(0, Permits::Unlimited);
        assert_eq!(self.run(&mut member), []);
        member
    }

    fn take(&mut self, member: &mut Member) -> Vec<u64> {
        positions(&self.run(member))
    }

    fn parked(&mut self) -> Vec<(u64, u32, String)> {
        let (key, view) = (self.info().key, self.cluster.read(0).unwrap());
        let parked = groups::parked(&view, key, Position(0), 100).unwrap().into_iter();
        parked.map(|event| (event.position.0, event.deliveries, event.error)).collect()
    }

    fn replay(&mut self, most: u32) -> Replayed {
        match self.command(GroupCommand::Replay(group(), Position(0)..Position(u64::MAX), most)) {
            Ok(Outcome::Group(GroupOutcome::Replayed(replayed))) => replayed,
            other => panic!("not a replay: {other:?}"),
        }
    }
}

#[test]
fn a_later_ack_covers_no_earlier_event_and_the_rest_move_at_once() {
    let mut scene = scene(Shared::default());
    let mut first = scene.eager();
    scene.append([""; 3]);
    let deliveries = scene.run(&mut first);
    let mut second = scene.eager();
    scene.ack(&mut first, &deliveries[2..]);
    scene.leave(first);
    let again = scene.run(&mut second);
    assert_eq!((positions(&again), again[0].attempt), (vec![0, 1], 2));
}

#[test]
fn members_take_turns_and_hold_at_most_256_each() {
    let mut scene = scene(Shared::default());
    let (mut first, mut second) = (scene.eager(), scene.eager());
    scene.append([""; 4]);
    assert_eq!((scene.take(&mut first), scene.take(&mut second)), (vec![0, 2], vec![1, 3]));

    scene.append([""; 1000]);
    let deliveries = scene.run(&mut first);
    assert_eq!((deliveries.len(), scene.run(&mut second).len()), (254, 254));
    scene.ack(&mut first, &deliveries[..10]);
    assert_eq!((scene.run(&mut first).len(), scene.info().lag_events), (10, 994));
}

#[test]
fn a_member_is_granted_no_more_than_its_permits() {
    let mut scene = scene(Shared::default());
    scene.append([""; 10]);
    let mut member = scene.join(0, Permits::PerMember);
    scene.tell(&mut member, [Feedback::Permit(2)]);
    let deliveries = scene.run(&mut member);
    scene.ack(&mut member, &deliveries);
    assert_eq!((positions(&deliveries), scene.take(&mut member)), (vec![0, 1], vec![]));
    assert_eq!(scene.info().members[0].held, 0);
}

#[test]
fn a_key_has_one_event_out_even_through_a_nack_while_other_keys_go_on() {
    let mut scene = scene(Shared::default());
    let mut member = scene.eager();
    scene.append(["hot"; 1000].into_iter().chain(["cold"]));
    assert_eq!(scene.take(&mut member), [0, 1000]);

    scene.tell(&mut member, [nack(0, "no", false)]);
    assert_eq!(scene.take(&mut member), NONE);
    scene.cluster.run_for(200);
    assert_eq!(scene.take(&mut member), [0]);
    scene.tell(&mut member, [Feedback::AckEvent(Position(0))]);
    assert_eq!(scene.take(&mut member), [1]);
}

#[test]
fn the_look_ahead_past_a_busy_key_is_bounded() {
    let mut scene = scene(Shared::default());
    let mut member = scene.eager();
    scene.append(["hot"; 3000].into_iter().chain(["cold"]));
    assert_eq!(scene.take(&mut member), [0]);
}

#[test]
fn a_nack_can_prefer_another_member_but_does_not_wait_for_one_for_ever() {
    let mut scene = scene(Shared { backoff_ms: 0, ..Shared::default() });
    let mut first = scene.eager();
    scene.append([""]);
    assert_eq!(scene.take(&mut first), [0]);
    let mut second = scene.join(0, Permits::PerMember);
    scene.tell(&mut first, [nack(0, "no", true)]);
    assert_eq!(scene.take(&mut first), NONE);
    scene.cluster.run_for(2100);
    assert_eq!(scene.take(&mut first), [0]);

    scene.tell(&mut first, [nack(0, "no", true)]);
    scene.tell(&mut second, [Feedback::Permit(1)]);
    assert_eq!(scene.take(&mut second), [0]);
}

#[test]
fn an_event_moves_when_its_time_is_up_and_the_former_holder_cannot_ack_it() {
    let mut scene = scene(Shared::default());
    let mut slow = scene.eager();
    scene.append([""]);
    let deliveries = scene.run(&mut slow);
    let mut next = scene.eager();
    scene.cluster.run_for(19_000);
    assert_eq!(scene.take(&mut next), NONE);
    scene.cluster.run_for(1100);
    scene.ack(&mut slow, &deliveries);
    assert_eq!((scene.take(&mut next), scene.info().lag_events), (vec![0], 1));
}

#[test]
fn a_late_ack_counts_if_nobody_else_has_had_the_event() {
    let mut scene = scene(Shared { delivery_timeout_ms: 100, ..Shared::default() });
    let mut slow = scene.eager();
    scene.append([""]);
    let deliveries = scene.run(&mut slow);
    scene.cluster.run_for(2000);
    assert_eq!(scene.parked(), [], "a stalled member is not given the event again and again");
    scene.ack(&mut slow, &deliveries);
    assert_eq!((scene.take(&mut slow), scene.info().lag_events), (vec![], 0));
}

#[test]
fn after_ten_deliveries_an_event_is_parked_with_its_last_error_until_it_is_replayed() {
    let mut scene = scene(Shared { backoff_ms: 0, ..Shared::default() });
    let mut member = scene.eager();
    scene.append(["a", "b", "c", "a"]);
    for round in 1..=10 {
        assert_eq!(scene.take(&mut member), [0, 1, 2]);
        scene.tell(&mut member, (0..3).map(|position| nack(position, &format!("try {round}"), false)));
    }
    assert_eq!(scene.take(&mut member), [3]);
    assert_eq!(scene.parked(), [0, 1, 2].map(|position| (position, 10, "try 10".into())));

    scene.trim(1);
    assert_eq!(scene.replay(2), Replayed { queued: 1, trimmed: 1, remaining: 1 });
    let again = scene.run(&mut member);
    assert_eq!((positions(&again), again[0].attempt), (vec![1], 1));
    assert_eq!(scene.parked().len(), 1);
}

#[test]
fn an_event_that_crashes_its_consumers_is_parked_alone() {
    let mut scene = scene(Shared { max_deliveries: 3, ..Shared::default() });
    scene.append([""; 3]);
    for expected in [vec![0, 1, 2], vec![0, 1, 2], vec![0, 1, 2], vec![1, 2]] {
        let mut member = scene.join(0, Permits::Unlimited);
        assert_eq!(scene.take(&mut member), expected);
        scene.leave(member);
    }
    assert_eq!(scene.parked(), [(0, 3, "its consumer left without acking it".into())]);
}

#[test]
fn a_reset_voids_acks_and_takes_parked_events_in_again() {
    let mut scene = scene(Shared { max_deliveries: 1, ..Shared::default() });
    let mut member = scene.eager();
    scene.append([""; 3]);
    let before = scene.run(&mut member);
    scene.tell(&mut member, [nack(0, "no", false), nack(1, "no", false)]);
    scene.command(GroupCommand::Reset(group(), Start::At(Position(1)))).unwrap();
    scene.ack(&mut member, &before[2..]);
    scene.append([""]);

    let replays: Vec<_> =
        scene.run(&mut member).iter().map(|each| (each.stored.position.0, each.replay)).collect();
    assert_eq!(replays, [(1, true), (2, true), (3, false)]);
    assert_eq!((scene.parked(), scene.info().parked), (vec![(0, 1, "no".into())], 1));
}

#[test]
fn at_most_once_commits_before_it_delivers() {
    let mut scene = scene(Shared { guarantee: Guarantee::AtMostOnce, ..Shared::default() });
    let mut first = scene.eager();
    scene.append(["a"; 3].into_iter().chain([""; 600]));
    let mut delivered = scene.take(&mut first);
    delivered.sort_unstable();
    assert_eq!((delivered, scene.info().lag_events), (Vec::from_iter(0..603), 0));
    scene.leave(first);
    scene.eager();
}

#[test]
fn one_at_a_time_waits_for_each_ack() {
    let mut scene = scene(Shared { guarantee: Guarantee::OneAtATime, ..Shared::default() });
    let mut member = scene.eager();
    scene.append([""; 3]);
    for position in 0..3 {
        assert_eq!(scene.take(&mut member), [position]);
        scene.tell(&mut member, [Feedback::AckEvent(Position(position))]);
    }
}

#[test]
fn a_backlog_is_dealt_in_runs_of_neighbours() {
    let mut scene = scene(Shared::default());
    let (mut first, mut second) = (scene.eager(), scene.eager());
    scene.append([""; 12]);
    let dealt = (scene.take(&mut first), scene.take(&mut second));
    assert_eq!(dealt, (vec![0, 1, 2, 6, 7, 8], vec![3, 4, 5, 9, 10, 11]));
}
