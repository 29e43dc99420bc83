//! The scripted scenarios, and the simulator's own tools.

use std::ops::Range;

use jepsen::history::{Operation, Refusal};
use jepsen::{Promise, Verdict, Violation};
use sim::{Dice, Fault, Plan, Report, SCRIPTS, Tier, Who, lockstep, shrink};

use crate::request;

/// Each script runs under at least this many seeds of the core tier.
const CORE_SEEDS: u64 = 8;

/// A script must reach its order within this many seeds.
const MOST_SEEDS: u64 = 40;

#[test]
fn every_script_reaches_its_order_and_keeps_every_promise() {
    for script in SCRIPTS.iter().filter(|_| request::is_usual()) {
        for tier in request::tiers() {
            let reaches = |seed| {
                let report = script.plan(tier, seed).run();
                assert!(report.passed(), "{}: {report}", script.name);
                let all_struck = report.faults.0.values().sum::<u64>() >= report.plan.steps.len() as u64;
                all_struck && script.reaches.iter().all(|path| report.rare_paths.of(path) > 0)
            };
            let fewest = if tier == Tier::Core { CORE_SEEDS } else { 1 };
            let reached =
                (0..fewest).filter(|seed| reaches(*seed)).count() > 0 || (fewest..MOST_SEEDS).any(reaches);
            assert!(reached, "in the {tier} tier no seed reached this: {}", script.name);
        }
    }
}

#[test]
fn a_full_disk_refuses_writes_and_serves_reads() {
    for (founders, full) in [(1, Who::All), (3, Who::Followers)].into_iter().filter(|_| request::is_usual()) {
        let plan = Plan::calm(Tier::Core, 0, founders).only("appends").during(5..40, Fault::FullDisk, full);
        let report = plan.run();
        assert!(report.passed(), "{report}");
        let beat_us = plan.timing.election_ms * 1000;
        let count = |beats: Range<u64>, family, is_ok| {
            let within =
                report.history.operations.iter().filter(|op| beats.contains(&(op.invoked.time_us / beat_us)));
            let ended = |op: &&Operation| {
                if is_ok { op.reply().is_some() } else { op.refusal() == Some(&Refusal::Unavailable) }
            };
            within.filter(|op| op.call.family() == family).filter(ended).count()
        };
        // A node takes appends again whenever its own checkpoints have freed enough room.
        let only_reads = |beats: Range<u64>| {
            count(beats.clone(), "Append", true) == 0
                && count(beats.clone(), "Append", false) > 0
                && count(beats, "Read", true) > 0
        };
        assert!((5..34).any(|from| only_reads(from..from + 6)), "{founders} nodes");
    }
}

/// The workloads run these checks too. Alone, they get through many more seeds.
#[test]
#[ignore = "a search, which SEEDS sets the length of"]
fn the_checks_in_lockstep_pass_alone() {
    let mut failures = 0;
    let seeds = request::seed().map(|seed| seed..seed + 1).or_else(request::seeds).unwrap_or(0..1000);
    for seed in seeds.clone() {
        for check in [lockstep::logs, lockstep::scenarios] {
            if let Err(violation) = check(&Dice::new(seed, "lockstep")) {
                println!(
                    "{violation}\nreplay: SEED={seed} cargo test -p sim lockstep -- --ignored --nocapture"
                );
                failures += 1;
            }
        }
    }
    println!("{} seeds, {failures} failures", seeds.count());
    assert_eq!(failures, 0);
}

/// Runs `plan` against a false promise: that no log gets its third event in a run in which a node is wiped.
fn run_strictly(plan: &Plan) -> Report {
    let mut report = plan.run();
    if report.faults.of("Wipe") > 0 && report.history.drained.iter().any(|log| log.head >= 3) {
        let (log, message, operations) = (String::new(), "a <third> event".to_owned(), Vec::new());
        report.violations.push(Violation {
            promise: Promise("brevity"),
            verdict: Verdict::Broken,
            log,
            message,
            operations,
        });
    }
    report
}

#[test]
fn a_failure_shrinks_to_the_fault_and_operations_that_it_needs() {
    if !request::is_usual() {
        return;
    }
    let plan = Plan::calm(Tier::Core, 1, 3).only("appends").during(3..4, Fault::Pause, Who::Follower);
    let plan = plan.during(9..10, Fault::Wipe, Who::Leader).during(12..14, Fault::Loss, Who::All);
    let failure = run_strictly(&plan);
    assert!(failure.history.operations.len() > 50);

    let smallest = shrink(failure, 200, run_strictly);
    assert_eq!(Vec::from_iter(smallest.plan.steps.iter().map(|step| step.fault)), [Fault::Wipe]);
    assert!(smallest.begun.0.values().sum::<u64>() <= 8, "{smallest}");
    assert!(smallest.to_string().contains("brevity is broken: a <third> event"));
    let page = smallest.timeline();
    assert!(["Wipe", "term 1", "n3", "a &#60;third&#62; event"].iter().all(|text| page.contains(text)));
}
