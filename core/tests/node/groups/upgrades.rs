//! Groups that were made in format 1: its rules hold until the cluster's version rises, and today's after.

use quorlog_core::Version;
use quorlog_core::failure::Reason;
use quorlog_core::groups::{
    CreateGroup, Cursor, EvictMember, Guarantee, Kind, Permits, Settings, Shared, SharedChange, Start,
    Ticket, Update, UpdateGroup,
};
use quorlog_core::model::Position;

use super::ordered::lanes;
use super::shared::NONE;
use super::{Fixture, Member, group};
use crate::versions::{install, old_cluster};

impl Fixture {
    /// Node 2 runs the first release, and the others this one.
    fn mixed(kind: Kind) -> Self {
        let mut fixture = Self { cluster: old_cluster(), tickets: 0 };
        fixture
            .command(CreateGroup { group: group(), settings: Settings::new(kind), start: Start::Tail })
            .unwrap();
        (0..2).for_each(|node| install(&mut fixture.cluster, node, Version(2)));
        fixture
    }

    fn finish_upgrade(&mut self) {
        install(&mut self.cluster, 2, Version(2));
        self.cluster.run_for(100);
    }

    fn crash_with(&mut self, expected: &[u64]) {
        let mut member = self.join(0, Permits::Unlimited);
        assert_eq!(self.take(&mut member), expected);
        self.leave(member);
    }

    fn guarantee_after_a_join_that_names_none(&mut self) -> Guarantee {
        let cursor = Cursor::new(&self.info(), Ticket(0), String::new(), Permits::Unlimited).unwrap();
        self.flush(&mut Member { node: 0, cursor: cursor.relying_on_default(true), lane_news: Vec::new() });
        let Kind::Shared(shared) = self.info().settings.kind else { panic!("not a shared group") };
        shared.guarantee
    }
}

#[test]
fn a_joint_failure_parks_an_event_only_until_the_version_rises() {
    let mut fixture = Fixture::mixed(Kind::Shared(Shared { max_deliveries: 1, ..Shared::default() }));
    fixture.append([""; 3]);
    fixture.crash_with(&[0, 1, 2]);
    assert_eq!(fixture.info().parked, 1);
    fixture.finish_upgrade();
    fixture.crash_with(&[1, 2]);
    assert_eq!(fixture.info().parked, 1);
}

#[test]
fn a_group_that_a_trim_or_a_stuck_key_had_stopped_goes_on_once_the_version_rises() {
    let mut fixture = Fixture::mixed(Kind::Shared(Shared::default()));
    fixture.append(["hot"; 2100].into_iter().chain(["cold"]));
    fixture.crash_with(&[0]);
    fixture.trim(1);
    let mut member = fixture.join(0, Permits::Unlimited);
    assert_eq!(
        fixture.try_run(&mut member).unwrap_err().reason(),
        Some(Reason::Trimmed { tail: Position(1) })
    );
    fixture.leave(member);

    fixture.finish_upgrade();
    fixture.crash_with(&[1, 2100]);
    assert_eq!(fixture.info().expired, 1);
}

#[test]
fn a_stalled_lane_moves_once_the_version_rises() {
    let mut fixture = Fixture::mixed(lanes(1));
    fixture.append(["a"]);
    let [mut hung, mut waiting] = [(); 2].map(|()| fixture.join(0, Permits::Unlimited));
    fixture.idle(&mut hung, 40);
    let evict = EvictMember { group: group(), member: hung.cursor.member().unwrap() };
    assert_eq!(fixture.command(evict).unwrap_err().reason(), Some(Reason::FailedPrecondition));
    assert_eq!(fixture.take(&mut waiting), NONE);

    fixture.finish_upgrade();
    fixture.idle(&mut hung, 31);
    assert_eq!(fixture.take(&mut waiting), [0]);
}

#[test]
fn one_setting_can_be_changed_during_an_upgrade() {
    let seen = Shared { max_deliveries: 3, ..Shared::default() };
    let mut fixture = Fixture::mixed(Kind::Shared(seen));
    let update =
        Update::changing(seen, SharedChange { delivery_timeout_ms: Some(5), ..SharedChange::default() });
    fixture.command(UpdateGroup { group: group(), update }).unwrap();
    assert_eq!(fixture.info().settings.kind, Kind::Shared(Shared { delivery_timeout_ms: 5, ..seen }));
}

#[test]
fn a_group_that_may_be_at_most_once_by_the_old_default_takes_the_new_one() {
    let lossy = Kind::Shared(Shared { guarantee: Guarantee::AtMostOnce, ..Shared::default() });
    let mut fixture = Fixture::mixed(lossy.clone());
    assert_eq!(fixture.guarantee_after_a_join_that_names_none(), Guarantee::AtMostOnce);
    fixture.finish_upgrade();
    assert_eq!(fixture.guarantee_after_a_join_that_names_none(), Guarantee::AtLeastOnce);
    assert_eq!(Fixture::new(1, lossy).guarantee_after_a_join_that_names_none(), Guarantee::AtMostOnce);
}
