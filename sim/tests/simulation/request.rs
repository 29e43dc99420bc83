//! What the environment asks for.

use std::env;
use std::ops::Range;

use sim::{Plan, SCRIPTS, Script, Tier, workload};

/// `SEED`: run this one.
pub fn seed() -> Option<u64> {
    env::var("SEED").ok().map(|seed| seed.parse().expect("SEED is a number, such as 123"))
}

/// `SEEDS`: run these.
pub fn seeds() -> Option<Range<u64>> {
    let parse = |text: String| {
        let (start, end) = text.split_once("..")?;
        Some(start.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
    };
    env::var("SEEDS").ok().map(|text| parse(text).expect("SEEDS is a range, such as 0..5000"))
}

/// `FAILURES`: stop a sweep after this many.
pub fn most_failures() -> usize {
    env::var("FAILURES").map_or(1, |count| count.parse().expect("FAILURES is a number of seeds"))
}

/// Whether to run the usual tests, rather than chosen seeds.
pub fn is_usual() -> bool {
    seed().is_none() && seeds().is_none()
}

/// `WORKLOAD`: give every run this one.
pub fn workload() -> Option<String> {
    env::var("WORKLOAD").ok()
}

/// `TIER`: run only this one. A workload limits the tiers too.
pub fn tiers() -> Vec<Tier> {
    let is_named = |tier: &Tier| env::var("TIER").ok().is_none_or(|name| name == tier.to_string());
    let has_workload =
        |tier: &Tier| workload().is_none_or(|name| workload::all(*tier).iter().any(|each| each.name == name));
    let tiers: Vec<_> = Tier::ALL.iter().copied().filter(is_named).filter(has_workload).collect();
    assert!(!tiers.is_empty(), "TIER is core or stack, and WORKLOAD names one of its workloads");
    tiers
}

/// `SCRIPT`: take the faults from the script whose name has these words.
pub fn script() -> Option<&'static Script> {
    let words = env::var("SCRIPT").ok()?;
    Some(
        SCRIPTS
            .iter()
            .find(|script| script.name.contains(&words))
            .expect("SCRIPT is part of a script's name"),
    )
}

/// The run of `seed`.
pub fn plan(tier: Tier, seed: u64) -> Plan {
    let plan = script().map_or_else(|| Plan::draw(tier, seed), |script| script.plan(tier, seed));
    workload().iter().fold(plan, |plan, name| plan.only(name))
}

/// The command that runs `plan` again.
pub fn replay(plan: &Plan) -> String {
    let workload = workload().map(|name| format!("WORKLOAD={name} ")).unwrap_or_default();
    let script = script().map(|script| format!("SCRIPT={:?} ", script.name)).unwrap_or_default();
    format!("SEED={} TIER={} {workload}{script}cargo test -p sim seeds -- --nocapture", plan.seed, plan.tier)
}
