use super::script::*;
use crate::history::*;
use crate::{Options, check_with};

const PROMISE: &str = "dedup";

fn step(epoch: u64, seq_no: u64, append: Append) -> Append {
    Append { session: Some(SessionStep { name: "s".into(), epoch, seq_no, chained: false }), ..append }
}

/// Epoch 1's append of the event that has the seq_no as its id.
fn nth(seq_no: u64) -> Append {
    step(1, seq_no, append(&[seq_no]))
}

fn chained(mut append: Append) -> Append {
    append.session.as_mut().unwrap().chained = true;
    append
}

fn opened() -> Script {
    let mut script = Script::default();
    script.open(1, 0);
    script
}

#[test]
fn retries_and_late_duplicates_get_the_first_answer() {
    let mut script = opened();
    script.refused(nth(2), Refusal::OutOfOrder).unknown(nth(1)).refused(nth(1), Refusal::Unavailable);
    script.ok(nth(1), at(0)).ok(nth(2), at(1)).open(2, 2).ok(nth(1), at(0)).refused(nth(3), Refusal::Fenced);
    assert_eq!(script.ok(step(2, 3, append(&[4])), at(2)).holds(&[1, 2, 4]).passes().checked[PROMISE], 10);
}

#[test]
fn a_repeated_refusal_may_be_older_than_its_retry() {
    let refused = step(1, 1, unless("odd", None, 2));
    let mut script = Script::with(1);
    script
        .open(1, 0)
        .unknown(refused.clone())
        .trim(1)
        .refused(refused, conflict(0))
        .node("n1", 1, &[])
        .passes();
}

#[test]
fn a_step_is_stored_once() {
    opened().unknown(nth(1)).ok(nth(1), at(1)).holds(&[1, 1]).breaks(PROMISE, "stored twice", &[1, 2]);
}

#[test]
fn a_step_has_one_answer() {
    let guarded = step(1, 1, unless("odd", None, 1));
    let mut script = opened();
    script.ok(guarded.clone(), at(0)).refused(guarded.clone(), conflict(0));
    script.holds(&[1]).breaks(PROMISE, "two different answers", &[1, 2]);
    let mut script = opened();
    script.unknown(guarded.clone()).refused(guarded, conflict(0));
    script.holds(&[1]).breaks("durability", "was refused", &[1, 2]);
}

#[test]
fn steps_are_stored_in_order_without_gaps() {
    opened().unknown(nth(1)).unknown(nth(2)).holds(&[2, 1]).breaks(PROMISE, "overtook", &[1, 2]);
    opened().unknown(nth(1)).ok(nth(2), at(0)).holds(&[2]).breaks(PROMISE, "without 1", &[1, 2]);
    Script::with(1)
        .open(1, 0)
        .unknown(step(1, 1, unless("odd", None, 3)))
        .ok(nth(2), at(1))
        .holds(&[1, 2])
        .passes();
}

#[test]
fn a_fenced_epoch_stores_nothing() {
    opened().open(2, 0).unknown(nth(1)).holds(&[1]).breaks(PROMISE, "began epoch 2", &[1, 2]);
    opened().unknown(nth(1)).open(2, 0).holds(&[1]).breaks(PROMISE, "began epoch 2", &[1, 2]);
    opened().unknown(nth(1)).open(2, 1).holds(&[1]).passes();
}

#[test]
fn two_epochs_do_not_share_a_seq_no() {
    let mut script = opened();
    script.unknown(OpenSession { name: "s".into() }).ok(nth(1), at(0)).ok(step(2, 1, append(&[2])), at(1));
    script.holds(&[1, 2]).breaks(PROMISE, "used seq_no 1 in epoch 1, and 1 in 2", &[2, 3]);
}

#[test]
fn opens_rise_and_tell_the_truth() {
    opened().open(1, 0).holds(&[]).breaks(PROMISE, "two opens", &[0, 1]);
    opened().open(0, 0).holds(&[]).breaks(PROMISE, "fell", &[0, 1]);
    opened().unknown(nth(1)).open(2, 1).holds(&[]).breaks(PROMISE, "which it was not", &[2]);
}

#[test]
fn a_session_refusal_needs_its_reason() {
    opened().refused(nth(1), Refusal::Fenced).holds(&[]).breaks(PROMISE, "nobody had opened", &[0, 1]);
    opened().refused(nth(1), Refusal::OutOfOrder).holds(&[]).breaks(PROMISE, "out of order", &[0, 1]);
    opened().ok(nth(1), at(0)).refused(nth(2), Refusal::OutOfOrder).holds(&[1]).breaks(
        PROMISE,
        "out of order",
        &[1, 2],
    );
}

#[test]
fn a_chain_breaks_exactly_at_a_refusal() {
    let halted = || {
        let mut script = Script::with(1);
        script.open(1, 0).refused(step(1, 1, unless("odd", None, 3)), conflict(0));
        script
    };
    halted().refused(chained(nth(2)), Refusal::Chained).holds(&[1]).passes();
    halted().ok(chained(nth(2)), at(1)).holds(&[1, 2]).breaks(PROMISE, "chained to a refusal", &[2, 3]);
    let mut script = opened();
    script.ok(nth(1), at(0)).refused(chained(nth(2)), Refusal::Chained);
    script.holds(&[1]).breaks(PROMISE, "follows no refusal", &[1, 2]);
}

#[test]
fn a_session_vanishes_only_if_sessions_expire() {
    let mut script = opened();
    script.ok(nth(1), at(0)).refused(nth(2), Refusal::SessionExpired).open(2, 0);
    let history = script.ok(step(2, 1, append(&[3])), at(1)).holds(&[1, 3]).0.history();
    assert!(!crate::check(history).passed());
    assert_eq!(check_with(history, Options { sessions_expire: true, ..Options::default() }).violations, []);
    opened().refused(nth(1), Refusal::SessionExpired).holds(&[]).breaks(PROMISE, "session gone", &[0, 1]);
}
