use quorlog_core::failure::Reason;
use quorlog_core::filters::LanePolicy;
use quorlog_core::groups::{Feedback, Kind, Ordered, Permits, ResetGroup, Start, Update, UpdateGroup};
use quorlog_core::model::Position;

use super::{Fixture, Member, STALE, group, positions};

const KEYS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

pub fn lanes(lanes: u32) -> Kind {
    Kind::Ordered(Ordered::new(lanes, LanePolicy::ByRoutingKey))
}

impl Fixture {
    /// Drains the lanes that have been closed, and returns how many.
    fn drain(&mut self, member: &mut Member) -> usize {
        self.run(member);
        let closed = member.lane_news.drain(..).filter(|(what, _)| *what == "closed");
        let drained: Vec<_> = closed.map(|(_, lane)| Feedback::Drained(lane)).collect();
        self.tell(member, drained.clone());
        drained.len()
    }

    fn holdings(&mut self) -> Vec<u32> {
        self.info().members.iter().map(|member| member.held).collect()
    }

    fn resize(&mut self, lanes: u32) {
        self.command(UpdateGroup {
            group: group(),
            update: Update { lanes: Some(lanes), ..Update::default() },
        })
        .unwrap();
    }
}

#[test]
fn lanes_spread_evenly_and_as_few_move_as_can() {
    let mut fixture = Fixture::new(1, lanes(8));
    let mut first = fixture.join(0, Permits::Unlimited);
    fixture.run(&mut first);
    let mut second = fixture.join(0, Permits::Unlimited);
    assert_eq!(fixture.holdings(), [8, 0], "a lane is not taken before it is drained");
    assert_eq!(fixture.drain(&mut first), 4);
    fixture.run(&mut second);

    let _third = fixture.join(0, Permits::Unlimited);
    assert_eq!(fixture.drain(&mut first) + fixture.drain(&mut second), 2);
    assert_eq!(fixture.holdings(), [3, 3, 2]);

    fixture.leave(second);
    assert_eq!((fixture.holdings(), fixture.drain(&mut first)), (vec![4, 4], 0));
}

#[test]
fn a_lane_that_is_not_drained_moves_after_fifteen_seconds_and_late_acks_are_ignored() {
    let mut fixture = Fixture::new(1, lanes(2));
    fixture.append(KEYS);
    let mut slow = fixture.join(0, Permits::Unlimited);
    let mut moving = fixture.run(&mut slow);
    moving.retain(|delivery| delivery.lane == 1);
    let mut next = fixture.join(0, Permits::Unlimited);
    fixture.cluster.run_for(14_000);
    assert_eq!(fixture.holdings(), [2, 0]);
    fixture.cluster.run_for(1100);

    fixture.ack(&mut slow, &moving);
    assert_eq!(positions(&fixture.run(&mut next)), positions(&moving));
}

#[test]
fn an_ack_between_closed_and_drained_counts() {
    let mut fixture = Fixture::new(1, lanes(2));
    fixture.append(KEYS);
    let mut first = fixture.join(0, Permits::Unlimited);
    let mut moving = fixture.run(&mut first);
    moving.retain(|delivery| delivery.lane == 1);
    let mut second = fixture.join(0, Permits::Unlimited);
    fixture.run(&mut first);
    fixture.ack(&mut first, &moving[1..2]);
    fixture.drain(&mut first);
    assert_eq!(positions(&fixture.run(&mut second)), positions(&moving[2..]));
}

#[test]
fn a_lane_with_no_permits_holds_up_no_other() {
    let mut fixture = Fixture::new(1, lanes(2));
    (0..20).for_each(|_| fixture.append(KEYS));
    let mut member = fixture.join(0, Permits::PerLane);
    assert_eq!(fixture.run(&mut member), []);
    fixture.tell(
        &mut member,
        [Feedback::PermitLane(0, 1000), Feedback::PermitLane(1, 1), Feedback::PermitLane(1, 1)],
    );
    let mut all = fixture.run(&mut member);
    assert_eq!(all.iter().filter(|delivery| delivery.lane == 1).count(), 2);

    fixture.tell(&mut member, [Feedback::PermitLane(1, 1000)]);
    let rest = fixture.run(&mut member);
    assert!(rest.iter().all(|delivery| delivery.lane == 1) && positions(&rest).is_sorted());
    all.extend(rest);
    all.sort_by_key(|delivery| delivery.stored.position);
    assert_eq!(positions(&all), Vec::from_iter(0..240));
}

#[test]
fn resizes_deliver_exactly_what_was_not_acked() {
    let mut fixture = Fixture::new(1, lanes(2));
    (0..5).for_each(|_| fixture.append(KEYS));
    let mut member = fixture.join(0, Permits::Unlimited);
    let mut delivered = fixture.run(&mut member);
    for lanes in [3, 5, 2, 1] {
        let busiest = delivered.last().unwrap().lane;
        let (acked, unacked): (Vec<_>, Vec<_>) = delivered.into_iter().partition(|each| each.lane == busiest);
        let (acked, kept) = acked.split_at(acked.len() / 2);
        fixture.ack(&mut member, acked);
        fixture.resize(lanes);
        fixture.drain(&mut member);

        let mut expected = [positions(&unacked), positions(kept)].concat();
        expected.sort_unstable();
        delivered = fixture.run(&mut member);
        assert_eq!((fixture.info().lanes.len(), positions(&delivered)), (lanes as usize, expected));
    }
}

#[test]
fn a_reset_voids_acks_and_marks_what_was_acked_as_a_replay() {
    let mut fixture = Fixture::new(1, lanes(1));
    fixture.append(["a"; 4]);
    let mut member = fixture.join(0, Permits::Unlimited);
    let before = fixture.run(&mut member);
    fixture.ack(&mut member, &before[..3]);
    fixture.command(ResetGroup { group: group(), start: Start::At(Position(1)) }).unwrap();
    assert_eq!(fixture.answer(&member, &before[3]), STALE);
    fixture.ack(&mut member, &before[3..]);
    assert_eq!(fixture.drain(&mut member), 1);

    let after = fixture.run(&mut member);
    let replays: Vec<_> =
        after.iter().map(|delivery| (delivery.stored.position.0, delivery.replay)).collect();
    assert_eq!(replays, [(1, true), (2, true), (3, false)]);
}

#[test]
fn an_ack_of_what_has_not_been_delivered_is_ignored() {
    let mut fixture = Fixture::new(1, lanes(1));
    fixture.append(["a"; 4]);
    let mut member = fixture.join(0, Permits::PerMember);
    fixture.tell(&mut member, [Feedback::Permit(2)]);
    assert_eq!(positions(&fixture.run(&mut member)), [0, 1]);
    fixture.tell(&mut member, [Feedback::AckLane(0, Position(2)), Feedback::AckLane(7, Position(0))]);
    assert_eq!(fixture.info().next, Position(0));
}

#[test]
fn an_error_is_shown_until_its_lane_advances() {
    let mut fixture = Fixture::new(1, lanes(1));
    fixture.append(["a"]);
    let mut member = fixture.join(0, Permits::Unlimited);
    let deliveries = fixture.run(&mut member);
    fixture.tell(&mut member, [Feedback::LaneError(0, "é".repeat(1000))]);
    assert_eq!(fixture.info().lanes[0].error, Some("é".repeat(512)));
    fixture.ack(&mut member, &deliveries);
    assert_eq!(fixture.info().lanes[0].error, None);
}

#[test]
fn a_nack_ends_the_member_before_a_later_ack_can_cover_the_event() {
    let mut fixture = Fixture::new(1, lanes(1));
    fixture.append(["a"; 3]);
    let mut member = fixture.join(0, Permits::Unlimited);
    let held = fixture.run(&mut member);
    let ack = |number: usize| Feedback::Ack(held[number].receipt());
    fixture.tell(&mut member, [ack(0), super::shared::nack(1, "no", false), ack(2)]);
    assert_eq!(fixture.try_run(&mut member).unwrap_err().reason(), Some(Reason::FailedPrecondition));
    fixture.leave(member);
    assert_eq!(fixture.info().next, Position(1));
}
