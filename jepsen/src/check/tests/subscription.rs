use std::time::Duration;

use super::script::*;
use crate::history::*;

const PROMISE: &str = "subscription";

/// Follows the odd events, and gets batches of positions with their `next`.
fn follow(script: &mut Script, from: Option<Position>, batches: &[(&[Position], Position)]) -> OpId {
    let id = script.start(Subscribe { query: tagged("odd"), from });
    for &(positions, next) in batches {
        let events: Vec<_> = positions.iter().map(|&position| (position, position + 1)).collect();
        script.0.deliver(Duration::ZERO, id, seen(&events), next);
    }
    id
}

fn followed(from: Option<Position>, batches: &[(&[Position], Position)]) -> Script {
    let mut script = Script::with(5);
    follow(&mut script, from, batches);
    script.holds(&[1, 2, 3, 4, 5]);
    script
}

#[test]
fn a_subscriber_may_stop_anywhere_and_wait_past_the_head() {
    assert_eq!(followed(None, &[(&[], 0), (&[0], 2), (&[2, 4], 5)]).passes().checked[PROMISE], 1);
    followed(Some(1), &[(&[2], 4)]).passes();
    followed(Some(9), &[(&[], 9)]).passes();
}

#[test]
fn no_match_is_skipped() {
    followed(None, &[(&[0], 1), (&[4], 5)]).breaks(PROMISE, "not sent the match at position 2", &[2, 5]);
    followed(None, &[(&[2, 4], 5)]).breaks(PROMISE, "not sent the match at position 0", &[0, 5]);
    followed(Some(0), &[(&[0, 2], 5)]).breaks(PROMISE, "not sent the match at position 4", &[4, 5]);
}

#[test]
fn nothing_comes_twice_early_or_unasked() {
    followed(None, &[(&[0, 2], 3), (&[2], 3)]).breaks(PROMISE, "had reached 3", &[2, 5]);
    followed(Some(1), &[(&[0], 1)]).breaks(PROMISE, "had reached 1", &[0, 5]);
    followed(None, &[(&[0, 1], 2)]).breaks(PROMISE, "does not match", &[1, 5]);
}

#[test]
fn the_position_to_resume_from_is_right() {
    followed(Some(4), &[(&[4], 6)]).breaks(PROMISE, "past the head", &[5]);
    followed(Some(4), &[(&[4], 4)]).breaks(PROMISE, "behind an event", &[4, 5]);
}

#[test]
fn a_trim_moves_the_start_and_ends_a_slow_subscriber() {
    let overtaken = |before| {
        let mut script = Script::with(5);
        let id = follow(script.trim(1), None, &[(&[2], 3)]);
        script.trim(before).0.refuse(Duration::ZERO, id, Refusal::Trimmed { tail: None });
        script.node("n1", before, &[1, 2, 3, 4, 5][before as usize..]);
        script
    };
    overtaken(4).passes();
    overtaken(3).breaks("linearizability", "a tail of 4", &[6]);
}

#[test]
fn a_delivered_event_is_there_for_later_reads() {
    let mut script = Script::default();
    follow(script.unknown(append(&[1])), None, &[(&[0], 1)]);
    script.ok(Read::default(), found(&[], 0)).holds(&[1]).breaks("linearizability", "no order", &[0, 1, 2]);
}
