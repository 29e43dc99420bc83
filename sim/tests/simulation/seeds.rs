//! Random runs: a fixed range, every seed that ever failed, or those that the environment names.

use std::path::Path;

use sim::{Plan, Report, Sweep, Tier, shrink};

use crate::request;

/// A sweep of fewer seeds may miss a rare path by chance.
const SEEDS_FOR_EVERY_PATH: u64 = 500;

/// The same for an RPC.
const SEEDS_FOR_EVERY_RPC: u64 = 150;

const SHRINKING_RUNS: usize = 400;

/// A seed that has found a bug: its tier, its `WORKLOAD` if it had one, and what it found.
type Regression = (Tier, u64, Option<&'static str>, &'static str);

const REGRESSIONS: &[Regression] = &[
    (Tier::Stack, 92, None, "a file was deleted that the manifest of a failed checkpoint named"),
    (Tier::Core, 5104, Some("appends"), "late messages from a wiped disk got its successor removed"),
    (Tier::Stack, 267, None, "a node that was elected with its own removal in its log panicked"),
    (Tier::Core, 487, None, "a request that arrived as the node stopped was answered after the stop"),
    (Tier::Core, 347, None, "an older release was added as the version rose"),
    (Tier::Core, 900_412, None, "new nodes founded an old version when one answer overtook another"),
    (Tier::Core, 7_000_932, None, "a node that had not seen the version rise panicked when asked for a file"),
    (Tier::Core, 7_118_789, None, "a node that had missed the version's rise let a revoked token write"),
    (Tier::Core, 8_147_991, None, "a joining node was not told that the only member had moved"),
    (Tier::Core, 828, None, "verifying took the unused end of a closed WAL file for damage"),
    (Tier::Core, 311, None, "a node panicked over a write that had queued behind an expired search"),
    (
        Tier::Core,
        2_003_296,
        None,
        "a member that drained a lane as its stall was reported never got one again",
    ),
];

#[test]
fn seeds_keep_every_promise() {
    for tier in request::tiers() {
        match request::seed() {
            Some(seed) => replay(&request::plan(tier, seed)),
            None => sweep(tier),
        }
    }
}

#[test]
fn seeds_that_once_failed_pass() {
    for &(tier, seed, workload, bug) in REGRESSIONS.iter().filter(|_| request::is_usual()) {
        let report = workload.into_iter().fold(Plan::draw(tier, seed), Plan::only).run();
        assert!(report.passed(), "{}\nthis seed once found that {bug}", describe(&report));
    }
}

#[test]
fn a_wiped_writer_of_format_1_loses_nothing_after_its_events_were_uploaded() {
    let report = Plan::draw(Tier::Core, 28_000_121).with_store().run();
    assert!(report.passed(), "{report}");
}

#[test]
fn an_upload_that_is_damaged_on_its_way_there_and_back_is_not_recorded() {
    let report = Plan::draw(Tier::Core, 29_000_887).with_store().run();
    assert!(report.passed(), "{report}");
}

fn describe(failure: &Report) -> String {
    format!("{failure}\nreplay: {}", request::replay(&failure.plan))
}

fn sweep(tier: Tier) {
    let seeds = request::seeds().unwrap_or(if tier == Tier::Core { 0..1000 } else { 0..300 });
    let summary = Sweep { most_failures: request::most_failures(), ..Sweep::of(seeds) }
        .run(|seed| request::plan(tier, seed).run());
    println!("{tier} tier: {summary}");
    let failures: Vec<_> = summary.failures.iter().map(describe).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    let is_general = request::workload().is_none() && request::script().is_none();
    if is_general && tier == Tier::Stack && summary.runs >= SEEDS_FOR_EVERY_RPC {
        assert_eq!(summary.calls.never_served(), [""; 0], "RPCs that never succeeded");
    }
    if is_general && summary.runs >= SEEDS_FOR_EVERY_PATH {
        assert_eq!(
            summary.paths_never_taken(tier),
            [""; 0],
            "rare paths that no seed of the {tier} tier took"
        );
    }
}

/// Runs one seed. If it fails it is shrunk, unless its log was asked for.
fn replay(plan: &Plan) {
    let report = plan.run();
    println!("{report}");
    if std::env::var_os("TIMELINE").is_some() || !report.passed() {
        write_timeline(&report, "");
    }
    if !report.passed() && std::env::var_os("LOG").is_none() {
        let smallest = shrink(report.clone(), SHRINKING_RUNS, Plan::run);
        println!("\nshrunk to {smallest}");
        write_timeline(&smallest, "-shrunk");
    }
    assert!(report.passed(), "{}", describe(&report));
}

fn write_timeline(report: &Report, suffix: &str) {
    let name = format!("{}-{}{suffix}.html", report.plan.tier, report.plan.seed);
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, report.timeline()).expect("the build folder can be written");
    println!("timeline: {}", path.display());
}
