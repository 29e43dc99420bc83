//! Plants each deliberate bug in turn, and searches fresh seeds until one catches it.
//!
//! A bug is process-wide, so this is a binary of its own with one test. `BUG` names the bugs to plant, and
//! `FIRST_SEED` repeats an earlier search.

#![cfg(not(madsim))]

use std::env;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use quorlog_core::planted::{Bug, plant};
use sim::{Plan, Sweep, Tier, workload};

const TIME_LIMIT: Duration = Duration::from_secs(120);

type Planner = Box<dyn Fn(u64) -> Plan + Sync>;

/// How the seeds for `bug` become runs, and the name of that way.
fn hunt(bug: Bug) -> Option<(String, Planner)> {
    if let Some(script) = sim::SCRIPTS.iter().find(|script| script.hunts == Some(bug)) {
        return Some((format!("the script {}", script.name), Box::new(|seed| script.plan(Tier::Core, seed))));
    }
    Tier::ALL.iter().find_map(|&tier| {
        let name = workload::all(tier).into_iter().find(|workload| workload.bugs.contains(&bug))?.name;
        Some((format!("random {name}"), Box::new(move |seed| Plan::draw(tier, seed).only(name)) as _))
    })
}

#[test]
fn every_planted_bug_is_caught() {
    let fresh = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
    let first = env::var("FIRST_SEED").map_or(fresh, |seed| seed.parse().expect("FIRST_SEED is a number"));
    let is_named = |bug: &Bug| {
        env::var("BUG").ok().is_none_or(|names| names.split(',').any(|name| name == format!("{bug:?}")))
    };
    let bugs: Vec<_> = Bug::ALL.iter().copied().filter(is_named).collect();
    assert!(!bugs.is_empty(), "BUG is one or more of {:?}", Bug::ALL);
    println!("FIRST_SEED={first}");
    let mut missed = Vec::new();
    for bug in bugs {
        let Some((way, plan)) = hunt(bug) else {
            println!("{:<24} no workload lists it", format!("{bug:?}"));
            missed.push(bug);
            continue;
        };
        let started = Instant::now();
        plant(Some(bug));
        let summary = Sweep { seeds: first..u64::MAX, most_failures: 1, time_limit: TIME_LIMIT }
            .run(|seed| plan(seed).run());
        plant(None);
        let Some(caught) = summary.failures.first() else {
            println!("{:<24} MISSED in {} seeds of {way}", format!("{bug:?}"), summary.runs);
            missed.push(bug);
            continue;
        };
        let (seeds, seconds, violation) =
            (caught.plan.seed - first + 1, started.elapsed().as_secs_f64(), &caught.violations[0]);
        println!("{:<24} {seeds:>5} seeds {seconds:>5.1} s  {way}: {violation}", format!("{bug:?}"));
        let without = caught.plan.run();
        assert!(without.passed(), "the seed fails with no bug planted: {without}");
    }
    assert_eq!(missed, [], "bugs that no seed caught in {TIME_LIMIT:?}");
}
