use std::collections::BTreeSet;

use fastrand::Rng;

use super::random::{Features, generate};
use crate::check::{Options, Verdict, durability, linearizability, search};
use crate::history::*;

/// Changes one answer, or moves one operation in time. The history may well stay valid.
fn mutate(history: &mut History, rng: &mut Rng) {
    let operation = rng.choice(&mut history.operations).unwrap();
    let nudge = |position: &mut u64, rng: &mut Rng| *position = (*position + rng.u64(..5)).saturating_sub(2);
    match (rng.u8(..3), &mut operation.call, &mut operation.outcome) {
        (0, _, Outcome::Ok(Reply::Read(found))) if !found.events.is_empty() => {
            found.events.remove(rng.usize(..found.events.len()));
        }
        (1, _, Outcome::Ok(Reply::Read(found))) => nudge(&mut found.head, rng),
        (0, _, Outcome::Refused(Refusal::Conflict { position: Some(position) })) => nudge(position, rng),
        (0, _, Outcome::Refused(Refusal::Trimmed { tail: Some(tail) })) => nudge(tail, rng),
        (0, Call::Append(_), outcome @ Outcome::Refused(_)) => {
            *outcome = Outcome::Refused(Refusal::Conflict { position: Some(rng.u64(..8)) });
        }
        (1, Call::Append(Append { condition: Some(condition), .. }), _) => {
            condition.since = rng.bool().then(|| rng.u64(..8));
        }
        _ => {
            operation.invoked.order = (operation.invoked.order + rng.u64(..24)).saturating_sub(12);
            operation.completed.as_mut().unwrap().order = operation.invoked.order + rng.u64(..3);
        }
    }
}

/// Whether the near-linear checker and porcupine accept a mutant, and whether it has holes.
fn verdicts(seed: u64, features: Features) -> Option<(bool, bool, bool)> {
    let mut history = generate(seed, 20, features);
    mutate(&mut history, &mut Rng::with_seed(!seed));
    history.operations.sort_by_key(Operation::start);
    let (operations, drained) = (history.operations.iter().collect(), history.drained.iter().collect());
    let log = durability::rebuild(operations, drained, &BTreeSet::new(), Options::default()).ok()?;
    let searched = search::check_however_wide(&log);
    assert!(
        searched.as_ref().err().is_none_or(|violation| violation.verdict == Verdict::Broken),
        "seed {seed}"
    );
    Some((linearizability::check(&log).is_ok(), searched.is_ok(), !log.holes.is_empty()))
}

#[test]
fn every_checker_accepts_valid_histories() {
    let mut searched = 0;
    for seed in 0..3_000 {
        let features = Features::from_seed(seed);
        let history = generate(seed, if features.retags { 25 } else { 80 }, features);
        let report = crate::check(&history);
        assert!(report.passed(), "seed {seed}: {}", report.violations[0].explain(&history));
        searched += usize::from(report.checked["porcupine"] > 0);
    }
    assert!(searched > 2_000, "porcupine ran on only {searched}");
}

#[test]
fn the_checkers_agree_on_mutants_of_appends_and_reads() {
    let mut rejected = 0;
    for seed in 0..4_000 {
        let features = Features { sessions: seed % 2 == 0, ..Features::default() };
        let Some((near_linear, porcupine, _)) = verdicts(seed, features) else { continue };
        assert_eq!(near_linear, porcupine, "seed {seed}");
        rejected += usize::from(!porcupine);
    }
    assert!((1_000..3_000).contains(&rejected), "{rejected} mutants were rejected");
}

#[test]
fn with_trims_and_retags_the_near_linear_checker_blames_only_what_porcupine_does() {
    let (mut rejected, mut missed) = (0, 0);
    for seed in 0..8_000 {
        let features = Features { trims: true, witness: false, ..Features::from_seed(seed) };
        let Some((near_linear, porcupine, holes)) = verdicts(seed, features) else { continue };
        assert!(near_linear || !porcupine, "seed {seed}");
        if !porcupine && !holes && !features.retags {
            rejected += 1;
            missed += usize::from(near_linear);
        }
    }
    assert!(rejected > 500 && missed * 50 < rejected, "{missed} of {rejected} were missed");
}

#[test]
fn a_long_history_is_checked_without_porcupine() {
    let mut history = generate(1, 5_000, Features { sessions: true, witness: true, ..Features::default() });
    let report = crate::check(&history);
    assert_eq!((report.passed(), report.checked["porcupine"]), (true, 0), "{report}");

    let read =
        history.operations.iter_mut().find(|operation| matches!(operation.reply(), Some(Reply::Read(_))));
    let stale = read.unwrap();
    (stale.invoked.order, stale.completed.as_mut().unwrap().order) = (1_000_000, 1_000_001);
    let (stale, violation) = (stale.id, crate::check(&history).violations.remove(0));
    assert!(violation.operations.contains(&stale) && violation.operations.len() <= 4, "{violation}");
}
