//! A seed gives one trace: twice in this process, on any thread, and again in another process.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::process::Command;

use parking_lot::Mutex;
use sim::{Sweep, Tier};

use crate::request;

/// Set for the other process, which only prints.
const ECHO: &str = "SIM_ECHO_TRACES";

/// One line for each seed. `REPEAT` says how many seeds of each tier.
fn traces() -> Vec<String> {
    let lines = Mutex::new(BTreeMap::new());
    for (place, tier) in request::tiers().into_iter().enumerate() {
        let usual = if tier == Tier::Core { 20 } else { 6 };
        let count =
            env::var("REPEAT").map_or(usual, |count| count.parse().expect("REPEAT is a number of seeds"));
        let sweep = Sweep { most_failures: usize::MAX, ..Sweep::of(0..count) };
        sweep.run(|seed| {
            let report = request::plan(tier, seed).run();
            lines.lock().insert((place, seed), format!("trace {:016x} of {tier} seed {seed}", report.trace));
            report
        });
    }
    lines.into_inner().into_values().collect()
}

fn assert_same(first: &[String], again: &[String], place: &str) {
    let changed: Vec<_> = first.iter().filter(|line| !again.contains(line)).collect();
    assert!(changed.is_empty(), "these did not repeat {place}: {changed:#?}");
}

#[test]
fn a_run_repeats_exactly() {
    if !request::is_usual() {
        return;
    }
    let first = traces();
    if env::var_os(ECHO).is_some() {
        return println!("\n{}", first.join("\n"));
    }
    let hashes: BTreeSet<_> = first.iter().map(|line| line.split(' ').nth(1)).collect();
    assert_eq!(hashes.len(), first.len(), "different seeds have different traces");
    assert_same(&first, &traces(), "in this process");

    let mut other = Command::new(env::current_exe().unwrap());
    let output = other.args(["a_run_repeats_exactly", "--nocapture"]).env(ECHO, "1").output().unwrap();
    let printed: Vec<_> = String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect();
    assert_same(&first, &printed, "in another process");
    println!("{} runs gave the same trace three times", first.len());
}
