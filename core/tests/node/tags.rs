use quorlog_core::logs::{ArchiveLog, TrimLog};
use quorlog_core::model::{Condition, Criterion, Position, Timestamp};
use quorlog_core::read::position_at;
use quorlog_core::tags::{self, AddTags, RemoveTags};

use super::*;

type Change = fn(LogRef, Position, Vec<Tag>) -> Command;
const ADD: Change = |log, position, tags| AddTags { log, position, tags }.into();
const REMOVE: Change = |log, position, tags| RemoveTags { log, position, tags }.into();

fn texts(values: &[&str]) -> Vec<Tag> {
    values.iter().map(|value| Tag::new("text", *value)).collect()
}

fn change(cluster: &mut Cluster, change: Change, position: u64, values: &[&str]) -> Result<(), Reason> {
    let command = change(LogRef::existing(LOG), Position(position), texts(values));
    cluster.write(0, command).map(drop).map_err(|failure| failure.reason().unwrap())
}

fn tags_of_first(cluster: &mut Cluster) -> Vec<Tag> {
    tags::get(&cluster.read(0).unwrap(), &LogRef::existing(LOG), Position(0)).unwrap()
}

#[test]
fn tags_are_a_set_in_the_order_of_adding() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    store(&mut cluster, 0, append("m")).unwrap();
    change(&mut cluster, ADD, 0, &["z", "m", "a", "z"]).unwrap();
    change(&mut cluster, ADD, 0, &["a"]).unwrap();
    assert_eq!(tags_of_first(&mut cluster), texts(&["m", "z", "a"]));
    change(&mut cluster, REMOVE, 0, &["m", "absent"]).unwrap();
    change(&mut cluster, ADD, 0, &["m"]).unwrap();
    assert_eq!(tags_of_first(&mut cluster), texts(&["z", "a", "m"]));
}

#[test]
fn conditions_see_the_current_tags() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    store(&mut cluster, 0, append("old")).unwrap();
    change(&mut cluster, ADD, 0, &["new"]).unwrap();
    change(&mut cluster, REMOVE, 0, &["old"]).unwrap();
    let unless = |text| {
        let query = Query { criteria: vec![Criterion { tags: texts(&[text]), kinds: Vec::new() }] };
        Append { condition: Some(Condition { query, since: None }), ..append("x") }
    };
    assert_eq!(store(&mut cluster, 0, unless("new")), Err(Reason::ConditionNotMet { position: Position(0) }));
    assert_eq!(store(&mut cluster, 0, unless("old")), Ok(1));
}

#[test]
fn a_change_that_would_pass_a_limit_changes_nothing() {
    let mut cluster = Cluster::found(1, Limits { tags_per_event: 2, event_bytes: 200, ..Limits::default() });
    store(&mut cluster, 0, append("a")).unwrap();
    assert_eq!(change(&mut cluster, ADD, 0, &["b", "c"]), Err(Reason::LimitExceeded));
    assert_eq!(change(&mut cluster, ADD, 0, &[&"b".repeat(100)]), Err(Reason::LimitExceeded));
    assert_eq!(change(&mut cluster, ADD, 0, &["a", "b", "b"]), Ok(()));
    assert_eq!(tags_of_first(&mut cluster), texts(&["a", "b"]));
}

#[test]
fn only_a_kept_event_of_an_active_log_can_be_changed() {
    let mut cluster = Cluster::found(1, Limits::default());
    for text in ["a", "b"] {
        store(&mut cluster, 0, append(text)).unwrap();
    }
    cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(1) }).unwrap();
    assert_eq!(change(&mut cluster, ADD, 0, &["x"]), Err(Reason::Trimmed { tail: Position(1) }));
    for past in [2, u64::MAX] {
        assert_eq!(change(&mut cluster, ADD, past, &["x"]), Err(Reason::OutOfRange { head: Position(2) }));
    }
    cluster.write(0, ArchiveLog { log: LogRef::existing(LOG) }).unwrap();
    assert_eq!(change(&mut cluster, REMOVE, 1, &["b"]), Err(Reason::ReadOnly));
}

#[test]
fn a_time_finds_the_lowest_position_at_or_after_it() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    let events = [10, 30, 20, 40].map(|time| Event { timestamp: Timestamp(time), ..Event::default() });
    store(&mut cluster, 0, Append::new(LogRef::or_create(LOG), events.into())).unwrap();
    let view = cluster.read(0).unwrap();
    let at = |time| position_at(&view, &LogRef::existing(LOG), Timestamp(time)).unwrap().0;
    assert_eq!([i64::MIN, 10, 20, 31, 41].map(at), [0, 0, 1, 3, 4]);
}

#[test]
fn an_event_with_no_timestamp_is_found_by_its_commit_time() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    let Ok(Outcome::Appended(appended)) = cluster.write(0, append("a")) else { panic!() };
    let (view, Timestamp(committed)) = (cluster.read(0).unwrap(), appended.committed);
    let at = |time| position_at(&view, &LogRef::existing(LOG), Timestamp(time)).unwrap().0;
    assert!(committed > 0);
    assert_eq!([at(committed), at(committed + 1)], [0, 1]);
}
