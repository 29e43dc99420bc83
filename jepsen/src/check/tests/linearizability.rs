use super::script::*;
use crate::history::*;
use crate::{Options, Verdict, check, check_with};

/// Both checkers reject the history, and the near-linear one names `operations`.
#[track_caller]
fn rejected(script: &Script, words: &str, operations: &[u64]) {
    script.breaks("linearizability", words, operations);
    let report = check(script.0.history());
    assert!(report.violations.iter().any(|violation| violation.message.contains("porcupine")), "{report}");
}

fn odd() -> Read {
    Read { query: tagged("odd"), ..Read::default() }
}

#[test]
fn a_read_may_fall_either_side_of_a_concurrent_append() {
    for answer in [found(&[], 0), found(&[(0, 1)], 1)] {
        let mut script = Script::default();
        let write = script.start(append(&[1]));
        let report = script.ok(Read::default(), answer).finish(write, at(0)).holds(&[1]).passes();
        assert_eq!((report.checked["linearizability"], report.checked["porcupine"]), (2, 2));
    }
}

#[test]
fn a_stale_read_is_shown_with_one_append() {
    let mut script = Script::with(3);
    script.ok(Read::default(), found(&[(0, 1), (1, 2)], 2)).holds(&[1, 2, 3]);
    rejected(&script, "the write at 2 (#2) ended before #3 began", &[2, 3]);
}

#[test]
fn reads_do_not_go_back_while_an_append_is_in_doubt() {
    let mut script = Script::default();
    script.unknown(append(&[1])).ok(odd(), found(&[(0, 1)], 1)).ok(odd(), found(&[], 0));
    rejected(script.holds(&[1]), "#1 ended before #2 began", &[0, 1, 2]);
}

#[test]
fn a_read_sees_neither_the_future_nor_half_an_append() {
    rejected(
        Script::default().ok(odd(), found(&[(0, 1)], 1)).ok(append(&[1]), at(0)).holds(&[1]),
        "no order",
        &[0, 1],
    );
    rejected(
        Script::default().unknown(append(&[1, 2])).ok(odd(), found(&[(0, 1)], 1)).holds(&[1, 2]),
        "no order",
        &[0, 1],
    );
}

#[test]
fn positions_follow_real_time() {
    rejected(
        Script::default().ok(append(&[1]), at(1)).ok(append(&[2]), at(0)).holds(&[2, 1]),
        "no order",
        &[0, 1],
    );
}

#[test]
fn a_read_returns_exactly_its_matches() {
    let newest = |limit| Read { limit: Some(limit), backwards: true, ..odd() };
    let run = |read: Read, events: &[_]| {
        let mut script = Script::with(5);
        script.ok(read, found(events, 5)).holds(&[1, 2, 3, 4, 5]);
        script
    };
    run(newest(2), &[(4, 5), (2, 3)]).passes();
    run(newest(0), &[]).passes();
    run(Read { from: Some(2), ..newest(9) }, &[(2, 3), (0, 1)]).passes();
    rejected(&run(odd(), &[(0, 1), (4, 5)]), "missed the match at position 2", &[2, 5]);
    rejected(&run(odd(), &[(2, 3), (4, 5)]), "missed the match at position 0", &[0, 5]);
    rejected(&run(newest(1), &[(2, 3)]), "missed the match at position 4", &[4, 5]);
    rejected(&run(odd(), &[(0, 1), (1, 2), (2, 3), (4, 5)]), "does not match", &[1, 5]);
    rejected(&run(odd(), &[(0, 1), (0, 1), (2, 3), (4, 5)]), "order", &[0, 5]);
    rejected(&run(newest(1), &[(4, 5), (2, 3)]), "limit", &[2, 5]);
    rejected(&run(Read { from: Some(3), ..odd() }, &[(2, 3), (4, 5)]), "outside its range", &[2, 5]);
}

#[test]
fn a_stored_append_met_its_condition() {
    Script::with(2).ok(unless("odd", Some(1), 3), at(2)).holds(&[1, 2, 3]).passes();
    rejected(
        Script::with(2).ok(unless("odd", Some(0), 3), at(2)).holds(&[1, 2, 3]),
        "meets its condition",
        &[0, 2],
    );
    rejected(Script::with(1).unknown(unless("odd", None, 2)).holds(&[1, 2]), "meets its condition", &[0, 1]);
}

#[test]
fn a_conflict_is_real_and_in_time() {
    let unnamed = Refusal::Conflict { position: None };
    Script::with(3).refused(unless("odd", None, 9), conflict(2)).holds(&[1, 2, 3]).passes();
    rejected(
        Script::with(2).refused(unless("odd", None, 9), conflict(1)).holds(&[1, 2]),
        "does not meet",
        &[1, 2],
    );
    rejected(
        Script::with(1).refused(unless("odd", Some(1), 9), conflict(0)).holds(&[1]),
        "does not meet",
        &[0, 1],
    );
    rejected(
        Script::with(1).refused(unless("even", None, 9), unnamed.clone()).holds(&[1]),
        "no event meets",
        &[1],
    );
    rejected(Script::with(1).refused(append(&[9]), unnamed).holds(&[1]), "can never be refused", &[1]);
    let mut early = Script::default();
    rejected(
        early.refused(unless("odd", None, 9), conflict(0)).ok(append(&[1]), at(0)).holds(&[1]),
        "no order",
        &[0, 1],
    );
}

#[test]
fn a_conflict_shows_its_event_to_later_reads() {
    let mut script = Script::default();
    script.unknown(append(&[1])).refused(unless("odd", None, 9), conflict(0)).ok(odd(), found(&[], 0));
    rejected(script.holds(&[1]), "no order", &[0, 1, 2]);
}

#[test]
fn conditions_and_reads_respect_the_tail() {
    let trimmed = Refusal::Trimmed { tail: Some(1) };
    let mut script = Script::with(2);
    script
        .trim(1)
        .refused(unless("odd", Some(0), 9), trimmed.clone())
        .refused(unless("odd", None, 8), trimmed.clone());
    script.ok(Declare { forget: true }, Declared {}).ok(unless("odd", None, 3), at(2));
    script.ok(odd(), found(&[(2, 3)], 3)).node("n1", 1, &[2, 3]).passes();

    rejected(
        Script::with(1).trim(1).ok(unless("even", Some(0), 2), at(1)).node("n1", 1, &[2]),
        "no order",
        &[1, 2],
    );
    rejected(
        Script::with(1)
            .ok(Declare { forget: true }, Declared {})
            .ok(unless("odd", None, 2), at(1))
            .trim(1)
            .node("n1", 1, &[2]),
        "no order",
        &[2, 3],
    );
    rejected(Script::with(1).trim(1).ok(odd(), found(&[(0, 1)], 1)).node("n1", 1, &[]), "no order", &[1, 2]);
    rejected(Script::with(1).trim(1).holds(&[1]), "the final drain", &[1]);
    rejected(
        Script::with(1).refused(Read { from: Some(0), ..odd() }, trimmed).holds(&[1]),
        "a tail of 1",
        &[1],
    );
}

#[test]
fn a_closed_log_stays_closed_and_an_open_one_open() {
    let mut script = Script::with(1);
    script
        .ok(Archive {}, Archived {})
        .refused(append(&[2]), Refusal::ReadOnly)
        .ok(odd(), found(&[(0, 1)], 1));
    script.ok(Destroy {}, Destroyed {}).refused(odd(), Refusal::NoLog).passes();

    rejected(
        Script::with(1).ok(Archive {}, Archived {}).ok(append(&[2]), at(1)).holds(&[1, 2]),
        "no order",
        &[1, 2],
    );
    rejected(Script::with(1).refused(append(&[2]), Refusal::ReadOnly).holds(&[1]), "an archived log", &[1]);
    rejected(Script::with(1).refused(odd(), Refusal::NoLog).holds(&[1]), "no order", &[0, 1]);
    rejected(Script::with(1).ok(Destroy {}, Destroyed {}).holds(&[1]), "the final drain", &[1]);
}

fn retagged() -> Script {
    let mut script = Script::with(1);
    script.ok(Retag { position: 0, add: vec!["even".into()], remove: vec!["odd".into()] }, Retagged {});
    script
}

#[test]
fn reads_and_conditions_see_current_tags() {
    let mut script = retagged();
    script
        .ok(odd(), found(&[], 1))
        .refused(unless("even", None, 2), conflict(0))
        .ok(Destroy {}, Destroyed {})
        .passes();
    retagged().ok(odd(), found(&[(0, 1)], 1)).ok(Destroy {}, Destroyed {}).breaks(
        "linearizability",
        "porcupine",
        &[2],
    );
    retagged().holds(&[1]).breaks("linearizability", "ends in the drained log", &[]);
}

#[test]
fn a_search_that_runs_out_of_steps_has_not_passed() {
    let mut script = retagged();
    let history = script.ok(Destroy {}, Destroyed {}).0.history();
    let report = check_with(history, Options { search_steps: 2, ..Options::default() });
    assert!(!report.passed());
    assert_eq!(report.violations[0].verdict, Verdict::Unfinished);
}

#[test]
fn appends_that_nobody_saw_are_tried_only_in_holes() {
    let mut script = retagged();
    for id in 10..30 {
        script.unknown(append(&[id]));
    }
    let history = script.ok(append(&[2]), at(2)).trim(2).node("n1", 2, &[2]).0.history();
    let report = check_with(history, Options { search_steps: 1000, ..Options::default() });
    assert!(report.passed() && report.checked["porcupine"] > 0, "{report}");
}

/// Both checkers reject the history, unless the rules of the first release are allowed.
#[track_caller]
fn only_in_the_first_release(script: &Script) {
    let report = check(script.0.history());
    assert_eq!(
        report.violations.iter().filter(|violation| violation.promise.0 == "linearizability").count(),
        2,
        "{report}"
    );
    let report = check_with(script.0.history(), Options { first_release: true, ..Options::default() });
    assert!(report.passed(), "{report}");
}

#[test]
fn a_condition_rests_on_the_whole_history_or_on_a_declaration() {
    let (forget, count) = (Declare { forget: true }, Declare { forget: false });
    for tag in ["odd", "even"] {
        let book = || unless(tag, None, 2);
        only_in_the_first_release(Script::with(1).trim(1).ok(book(), at(1)).node("n1", 1, &[2]));
        only_in_the_first_release(Script::with(1).ok(count, Declared {}).trim(1).ok(book(), at(1)).node(
            "n1",
            1,
            &[2],
        ));
        only_in_the_first_release(Script::with(1).trim(1).ok(book(), at(1)).ok(forget, Declared {}).node(
            "n1",
            1,
            &[2],
        ));
    }
    only_in_the_first_release(Script::with(1).ok(unless("odd", Some(9), 2), at(1)).holds(&[1, 2]));
    let mut script = Script::with(1);
    script
        .ok(forget, Declared {})
        .trim(1)
        .refused(unless("odd", None, 2), Refusal::Trimmed { tail: Some(1) });
    rejected(script.node("n1", 1, &[]), "no order", &[1, 3]);
}

#[test]
fn a_trim_needs_a_declaration_exactly_once_a_condition_has_been_judged() {
    let judged = || {
        let mut script = Script::default();
        script.ok(unless("odd", None, 1), at(0));
        script
    };
    let (trim, count) = (Trim { below: 1 }, Declare { forget: false });
    judged().refused(trim, Refusal::Undeclared).ok(count, Declared {}).trim(1).node("n1", 1, &[]).passes();
    only_in_the_first_release(judged().trim(1).node("n1", 1, &[]));
    rejected(
        judged().ok(count, Declared {}).refused(trim, Refusal::Undeclared).holds(&[1]),
        "no order",
        &[1, 2],
    );
    Script::with(1).refused(trim, Refusal::Undeclared).holds(&[1]).breaks(
        "honest errors",
        "before any condition",
        &[1],
    );
}
