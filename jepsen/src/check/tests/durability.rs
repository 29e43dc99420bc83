use super::script::*;
use crate::history::*;

const PROMISE: &str = "durability";

#[test]
fn an_unknown_append_may_be_stored_or_not() {
    let report = Script::with(1).unknown(append(&[2, 3])).unknown(append(&[4])).holds(&[1, 2, 3]).passes();
    assert_eq!((report.ok, report.unknown, report.events, report.checked["durability"]), (1, 2, 3, 3));
}

#[test]
fn an_acknowledged_event_is_not_lost_or_replaced() {
    Script::with(2).holds(&[1]).breaks(PROMISE, "is lost", &[1]);
    Script::with(1).unknown(append(&[2])).holds(&[2]).breaks(PROMISE, "is lost", &[0, 1]);
    Script::with(2).holds(&[2, 1]).breaks(PROMISE, "moved", &[0]);
    Script::with(1).breaks(PROMISE, "no drained copy", &[0]);
}

#[test]
fn an_event_that_was_read_is_not_lost() {
    let mut script = Script::default();
    script.unknown(append(&[1])).ok(Read::default(), found(&[(0, 1)], 1));
    script.holds(&[]).breaks(PROMISE, "is lost", &[0, 1]);
}

#[test]
fn a_refused_event_is_not_stored() {
    Script::with(1).refused(append(&[2]), Refusal::Unavailable).holds(&[1, 2]).breaks(
        PROMISE,
        "was refused",
        &[1],
    );
}

#[test]
fn nothing_is_invented_or_repeated() {
    Script::with(1).holds(&[1, 9]).breaks(PROMISE, "nobody sent", &[]);
    Script::with(1).holds(&[1, 1]).breaks(PROMISE, "stored twice", &[0]);
    Script::with(1).trim(1).node("n1", 1 << 60, &[]).breaks(PROMISE, "only 1 events", &[]);
}

#[test]
fn an_append_is_whole_and_contiguous() {
    Script::default().unknown(append(&[1, 2])).holds(&[1]).breaks(
        PROMISE,
        "event 2 of its append is lost",
        &[0],
    );
    Script::default().unknown(append(&[1, 2])).holds(&[2]).breaks(PROMISE, "no room", &[0]);
    let mut script = Script::default();
    script.unknown(append(&[1, 2])).unknown(append(&[3])).holds(&[1, 3, 2]).breaks(
        PROMISE,
        "is lost",
        &[0, 1],
    );
}

#[test]
fn every_node_holds_the_same() {
    Script::with(2).holds(&[1, 2]).node("n2", 0, &[1, 2]).passes();
    Script::with(2).holds(&[1, 2]).node("n2", 0, &[1]).breaks(PROMISE, "\"n2\" holds 0..1", &[1]);
    let mut script = Script::with(1);
    script.0.drained(Drained {
        log: "other".into(),
        node: "n2".into(),
        tail: 0,
        head: 0,
        events: Vec::new(),
    });
    assert!(crate::check(script.holds(&[1]).0.history()).violations[0].message.contains("\"n2\" does not"));
}

#[test]
fn a_copy_has_no_gap_and_no_changed_event() {
    let mut script = Script::with(3);
    let good = script.holds(&[1, 2, 3]).0.history();
    let damaged = |damage: fn(&mut Vec<Stored>)| {
        let mut history = good.clone();
        damage(&mut history.drained[0].events);
        history
    };
    breaks(&damaged(|events| drop(events.remove(1))), PROMISE, "out of turn", &[]);
    breaks(&damaged(|events| drop(events.pop())), PROMISE, "2 events for 0..3", &[]);
    breaks(&damaged(|events| events[1].event.tags.clear()), PROMISE, "other than it was written", &[1]);
    breaks(
        &damaged(|events| events[2].event.key = Some("k".into())),
        PROMISE,
        "other than it was written",
        &[2],
    );
}

#[test]
fn a_prefix_goes_only_by_a_trim_or_retention() {
    Script::with(2).node("n1", 1, &[2]).breaks(PROMISE, "no trim", &[0]);
    Script::with(2).trim(1).node("n1", 1, &[2]).passes();
    Script::with(2).ok(Retain {}, Retained {}).node("n1", 1, &[2]).node("n2", 2, &[]).passes();
}

#[test]
fn a_trimmed_position_that_nobody_saw_is_counted() {
    let mut script = Script::default();
    script.unknown(append(&[1])).ok(append(&[2]), at(1)).refused(unless("odd", None, 3), conflict(0));
    assert_eq!(script.trim(1).node("n1", 1, &[2]).passes().unwitnessed, 1);
}

#[test]
fn a_destroyed_log_is_judged_by_what_was_seen() {
    Script::with(2).ok(Destroy {}, Destroyed {}).passes();
    Script::with(2).ok(append(&[3]), at(1)).ok(Destroy {}, Destroyed {}).breaks(PROMISE, "is lost", &[1, 2]);
}
