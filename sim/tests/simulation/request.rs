//! What the environment asks for.

use std::collections::BTreeSet;
use std::env;
use std::num::NonZeroUsize;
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
    let parse = |text: String| text.parse::<NonZeroUsize>().expect("FAILURES is a number of seeds, from 1");
    env::var("FAILURES").map_or(1, |text| parse(text).get())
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
    let mut tiers: Vec<_> = Tier::ALL.iter().copied().filter(is_named).collect();
    assert!(!tiers.is_empty(), "TIER is core or stack");
    if let Some(name) = workload() {
        let all = |tier: &Tier| workload::all(*tier).into_iter().map(|each| each.name);
        let known = BTreeSet::from_iter(tiers.iter().flat_map(all));
        assert!(known.contains(&*name), "WORKLOAD is {name:?}, and the tiers {tiers:?} have only {known:?}");
        tiers.retain(|tier| all(tier).any(|each| each == name));
    }
    tiers
}

/// `SCRIPT`: take the faults from the script whose name has these words.
pub fn script() -> Option<&'static Script> {
    let words = env::var("SCRIPT").ok()?;
    let found = Vec::from_iter(SCRIPTS.iter().filter(|script| script.name.contains(&words)));
    let &[script] = &found[..] else {
        let choices = if found.is_empty() { Vec::from_iter(SCRIPTS) } else { found };
        let names = Vec::from_iter(choices.iter().map(|script| script.name));
        panic!("SCRIPT is {words:?}, and must be in exactly one of these names: {names:#?}");
    };
    Some(script)
}

/// The run of `seed`.
pub fn plan(tier: Tier, seed: u64) -> Plan {
    let plan = script().map_or_else(|| Plan::draw(tier, seed), |script| script.plan(tier, seed));
    let plan = workload().iter().fold(plan, |plan, name| plan.only(name));
    if has_store() { plan.with_store() } else { plan }
}

/// `STORE=1`: give every run an object store.
fn has_store() -> bool {
    env::var("STORE").inspect(|value| assert_eq!(value, "1", "STORE is 1, or not set")).is_ok()
}

/// The command that runs `plan` again.
pub fn replay(plan: &Plan) -> String {
    let workload = workload().map(|name| format!("WORKLOAD={name} ")).unwrap_or_default();
    let script = script().map(|script| format!("SCRIPT={:?} ", script.name)).unwrap_or_default();
    let store = if has_store() { "STORE=1 " } else { "" };
    format!(
        "SEED={} TIER={} {workload}{script}{store}cargo test -p sim seeds -- --nocapture",
        plan.seed, plan.tier
    )
}
