//! Proves that the checkers can fail: plants each bug of `sim/planted/`, and runs seeds until one catches it.
//!
//! `BUG` names the bugs to hunt, and `FIRST_SEED` starts the search elsewhere than at 0.

#![cfg(not(madsim))]

mod copy;
mod patch;

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use copy::Copy;
use patch::Bug;

const MOST_SEEDS: u64 = 3000;

#[test]
fn every_patch_fits_the_source() {
    let bugs = patch::all();
    let sources = patch::plant(&bugs);
    for Bug { name, .. } in &bugs {
        assert!(sources.values().any(|source| source.contains(&format!("planted({name:?})"))), "{name}");
    }
}

#[test]
#[ignore = "builds a patched copy of the workspace"]
fn every_planted_bug_is_caught() {
    let first = env::var("FIRST_SEED").map_or(0, |seed| seed.parse().expect("FIRST_SEED is a number"));
    let mut bugs = patch::all();
    let copy = Copy::make(&patch::plant(&bugs));
    if let Ok(names) = env::var("BUG") {
        bugs.retain(|bug| names.split(',').any(|name| name == bug.name));
        assert!(!bugs.is_empty(), "BUG names one or more of the files in sim/planted");
    }
    let simulator = copy.build_simulator();
    let mut missed = Vec::new();
    for bug in &bugs {
        let started = Instant::now();
        let result = hunt(&simulator, bug, first);
        let (Ok(verdict) | Err(verdict)) = &result;
        println!("{:<25} {:>5.1} s  {verdict}", bug.name, started.elapsed().as_secs_f64());
        missed.extend(result.is_err().then_some(&bug.name));
    }
    assert!(missed.is_empty(), "not caught: {missed:?}");
}

/// Finds a seed that fails with the bug, and passes without it.
fn hunt(simulator: &Path, bug: &Bug, first: u64) -> Result<String, String> {
    let run = |seeds: std::ops::Range<u64>, planted: &str| {
        let mut simulator = Command::new(simulator);
        simulator.args(["-q", "seeds_keep_every_promise"]).envs(bug.hunt.clone()).env(patch::SWITCH, planted);
        let output = simulator.env("SEEDS", format!("{seeds:?}")).output().unwrap();
        (!output.status.success()).then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let failure = run(first..first + MOST_SEEDS, &bug.name).ok_or(format!("MISSED in {MOST_SEEDS} seeds"))?;
    let mut report = failure.lines().skip_while(|line| !line.starts_with("seed="));
    let seed = report.next().and_then(|line| line.split(['=', ' ']).nth(1)?.parse::<u64>().ok());
    let seed = seed.ok_or_else(|| format!("the simulator failed, and named no seed:\n{failure}"))?;
    match run(seed..seed + 1, "") {
        Some(without) => Err(format!("seed {seed} fails with no bug planted:\n{without}")),
        None => Ok(format!("seed {seed}: {:.110}", report.next().unwrap_or_default())),
    }
}
