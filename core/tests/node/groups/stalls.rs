//! Ordered groups: members that are connected and make no progress.

use quorlog_core::filters::LanePolicy;
use quorlog_core::groups::{Delivery, Feedback, Kind, Ordered, Permits};

use super::ordered::lanes;
use super::shared::NONE;
use super::{BUDGET, Fixture, Member, positions};

impl Fixture {
    /// Lets so many seconds pass for the member.
    pub(super) fn idle(&mut self, member: &mut Member, seconds: u32) {
        for _ in 0..seconds {
            member.cursor.tick();
            self.run(member);
        }
    }

    /// With three lanes: a member that holds lanes 0 and 1 and their events, and an idle one with lane 2.
    fn with_two_busy_lanes() -> (Self, Member, Vec<Delivery>, Member) {
        let mut fixture = Self::new(1, Kind::Ordered(Ordered::new(3, LanePolicy::ByPosition)));
        let mut first = fixture.join(0, Permits::Unlimited);
        let second = fixture.join(0, Permits::Unlimited);
        fixture.append([""; 150]);
        let held = fixture.run(&mut first);
        assert_eq!(fixture.owners(), [0, 0, 1]);
        (fixture, first, held, second)
    }

    /// For each lane, the place of its holder among the members.
    fn owners(&mut self) -> Vec<usize> {
        let info = self.info();
        let place = |id| info.members.iter().position(|member| Some(member.id) == id).unwrap();
        info.lanes.iter().map(|lane| place(lane.member)).collect()
    }
}

#[test]
fn a_lane_with_events_out_and_no_progress_moves_to_a_waiting_member_after_thirty_seconds() {
    let mut fixture = Fixture::new(1, lanes(1));
    fixture.append(["a"; 2]);
    let mut hung = fixture.join(0, Permits::Unlimited);
    let held = fixture.run(&mut hung);
    let mut waiting = fixture.join(0, Permits::Unlimited);
    fixture.idle(&mut hung, 30);
    assert_eq!(fixture.take(&mut waiting), NONE);
    fixture.idle(&mut hung, 1);
    assert!(fixture.info().members[0].stalled);
    fixture.ack(&mut hung, &held);
    assert_eq!(fixture.take(&mut waiting), [0, 1]);
}

#[test]
fn a_lane_stays_if_it_has_nothing_to_do_or_nobody_else_could_do_it() {
    let mut fixture = Fixture::new(1, lanes(1));
    fixture.append(["a"]);
    let mut first = fixture.join(0, Permits::Unlimited);
    let held = fixture.run(&mut first);
    fixture.idle(&mut first, 100);
    fixture.ack(&mut first, &held);
    fixture.idle(&mut first, 1);
    let _second = fixture.join(0, Permits::Unlimited);
    fixture.idle(&mut first, 100);
    assert_eq!((fixture.owners(), first.lane_news), (vec![0], vec![("opened", 0)]));
}

#[test]
fn a_lane_moves_from_a_member_that_gives_no_permits_or_takes_no_notices() {
    for receptive in [true, false] {
        let mut fixture = Fixture::new(1, lanes(1));
        fixture.append(["a"]);
        let mut hung = fixture.join(0, Permits::PerMember);
        let mut waiting = fixture.join(0, Permits::Unlimited);
        for _ in 0..33 {
            hung.cursor.tick();
            hung.cursor.advance(&fixture.cluster.read(0).unwrap(), BUDGET, receptive).unwrap();
            fixture.flush(&mut hung);
        }
        assert_eq!(fixture.take(&mut waiting), [0]);
    }
}

#[test]
fn a_lane_that_waits_behind_another_in_the_buffer_of_a_working_member_stays() {
    let (mut fixture, mut first, mut held, _second) = Fixture::with_two_busy_lanes();
    held.retain(|delivery| delivery.lane == 0);
    assert!(held.len() > 35);
    for delivery in held.chunks(1) {
        fixture.ack(&mut first, delivery);
        fixture.idle(&mut first, 1);
    }
    assert_eq!(fixture.owners(), [0, 0, 1]);
}

#[test]
fn a_lane_that_a_working_member_has_passed_over_moves_and_the_others_stay() {
    let (mut fixture, mut first, _, _second) = Fixture::with_two_busy_lanes();
    for _ in 0..35 {
        fixture.append([""; 12]);
        let mut held = fixture.run(&mut first);
        held.retain(|delivery| delivery.lane == 0);
        fixture.ack(&mut first, &held);
        fixture.idle(&mut first, 1);
    }
    assert_eq!(fixture.owners(), [0, 1, 1]);
}

#[test]
fn members_that_are_slower_than_the_time_out_do_not_take_a_lane_from_each_other_for_ever() {
    let mut fixture = Fixture::new(1, lanes(1));
    fixture.append(["a"]);
    let mut members = [(); 2].map(|()| fixture.join(0, Permits::Unlimited));
    let mut turns = 0;
    while fixture.info().lag_events > 0 {
        let member = &mut members[turns % 2];
        let held = fixture.run(member);
        assert_eq!(positions(&held), [0]);
        fixture.idle(member, 100);
        fixture.ack(member, &held);
        fixture.tell(member, [Feedback::Drained(0)]);
        fixture.run(member);
        turns += 1;
        assert!(turns <= 3, "the time-out goes from 30 s to 60 s and then 120 s");
    }
    assert_eq!(turns, 3);
}

#[test]
fn a_member_that_acks_while_its_stall_is_being_reported_was_only_slow() {
    let mut fixture = Fixture::new(1, lanes(1));
    fixture.append(["a"; 2]);
    let mut slow = fixture.join(0, Permits::Unlimited);
    let held = fixture.run(&mut slow);
    let _waiting = fixture.join(0, Permits::Unlimited);
    fixture.idle(&mut slow, 30);
    slow.cursor.tick();
    slow.cursor.advance(&fixture.cluster.read(0).unwrap(), BUDGET, true).unwrap();
    fixture.ack(&mut slow, &held);
    assert!(fixture.info().members[0].stalled);
    fixture.run(&mut slow);
    assert!(!fixture.info().members[0].stalled);
}
