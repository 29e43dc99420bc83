//! Shared groups: keys with more events than the queue has room for.

use quorlog_core::groups::{Feedback, ResetGroup, Shared, Start};
use quorlog_core::model::Position;

use super::shared::{NONE, fixture};
use super::{Fixture, Member, group};

/// A member that holds the first of so many events with one key, and has acked one of another key behind them.
fn stuck(count: usize) -> (Fixture, Member) {
    let mut fixture = fixture(Shared { delivery_timeout_ms: 3_600_000, ..Shared::default() });
    let mut member = fixture.eager();
    fixture.append(std::iter::repeat_n("hot", count).chain(["cold"]));
    assert_eq!(fixture.take(&mut member), [0, count as u64]);
    fixture.tell(&mut member, [Feedback::AckEvent(Position(count as u64))]);
    (fixture, member)
}

#[test]
fn another_key_comes_behind_any_backlog_and_the_stuck_key_then_goes_on_in_order() {
    let (mut fixture, mut member) = stuck(2100);
    assert_eq!((fixture.info().next, fixture.info().lag_events), (Position(0), 2100));
    for position in 1..2100 {
        fixture.tell(&mut member, [Feedback::AckEvent(Position(position - 1))]);
        assert_eq!(fixture.take(&mut member), [position]);
    }
    assert_eq!(fixture.info().lag_events, 1);
}

#[test]
fn many_stuck_keys_hold_up_no_other() {
    let mut fixture = fixture(Shared::default());
    let mut member = fixture.eager();
    let keys = Vec::from_iter((0..200).map(|key| key.to_string()));
    fixture.append(keys.iter().map(String::as_str).cycle().take(6000).chain(["cold", ""]));
    assert_eq!(fixture.take(&mut member), Vec::from_iter((0..200).chain([6000, 6001])));
    fixture.tell(&mut member, (0..200).map(|position| Feedback::AckEvent(Position(position))));
    assert_eq!(fixture.take(&mut member), Vec::from_iter(200..400));
}

#[test]
fn a_backlog_expires_like_any_other_events() {
    let (mut fixture, mut member) = stuck(9000);
    fixture.trim(6000);
    let counts =
        |fixture: &mut Fixture| Some(fixture.info()).map(|info| (info.next.0, info.expired, info.lag_events));
    assert_eq!(counts(&mut fixture), Some((6000, 6000, 3000)));
    assert_eq!(fixture.take(&mut member), NONE);
    fixture.tell(&mut member, [Feedback::AckEvent(Position(0))]);
    assert_eq!((fixture.take(&mut member), counts(&mut fixture)), (vec![6000], Some((6000, 5999, 3000))));
}

#[test]
fn a_reset_forgets_a_backlog() {
    let (mut fixture, mut member) = stuck(9000);
    fixture.command(ResetGroup { group: group(), start: Start::At(Position(5000)) }).unwrap();
    assert_eq!(fixture.take(&mut member), [5000, 9000]);
    fixture.cluster.run_for(1000);
    fixture.tell(&mut member, [Feedback::AckEvent(Position(5000))]);
    assert_eq!((fixture.take(&mut member), fixture.info().lag_events), (vec![5001], 4000));
}
