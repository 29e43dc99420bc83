//! The scripted scenarios, and the simulator's own tools.

use jepsen::{Promise, Verdict, Violation};
use sim::{Fault, Plan, Report, SCRIPTS, Tier, Who, shrink};

use crate::request;

/// A script must reach its order within this many seeds.
const MOST_SEEDS: u64 = 40;

#[test]
fn every_script_reaches_its_order_and_keeps_every_promise() {
    for script in SCRIPTS.iter().filter(|_| request::is_usual()) {
        for tier in request::tiers() {
            let reached = (0..MOST_SEEDS).any(|seed| {
                let report = script.plan(tier, seed).run();
                assert!(report.passed(), "{}: {report}", script.name);
                let all_struck = report.faults.0.values().sum::<u64>() >= report.plan.steps.len() as u64;
                all_struck && script.reaches.iter().all(|path| report.rare_paths.of(path) > 0)
            });
            assert!(reached, "in the {tier} tier no seed reached this: {}", script.name);
        }
    }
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
