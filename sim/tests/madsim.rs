//! The core tier under a second scheduler, with madsim's check that a run draws the same randomness twice.

#![cfg(madsim)]

use madsim::runtime::Runtime;
use sim::{Plan, Tier};

/// The run of the seed that madsim was given.
async fn run() -> u64 {
    let report = Plan::draw(Tier::Core, madsim::runtime::Handle::current().seed()).run().await;
    assert!(report.passed(), "{report}");
    report.trace
}

#[test]
fn seeds_keep_every_promise_and_repeat() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..50".to_owned());
    let (start, end) = seeds.split_once("..").expect("SEEDS is a range, such as 0..500");
    for seed in start.parse().unwrap()..end.parse().unwrap() {
        let plain_run = || {
            std::thread::spawn(move || {
                Runtime::with_seed_and_config(seed, Default::default()).block_on(run())
            })
            .join()
            .unwrap()
        };
        // The schema libraries draw their hash keys at first use, once in a process. This run is that use.
        plain_run();
        let checked = Runtime::check_determinism(seed, madsim::Config::default(), run);
        assert_eq!(plain_run(), checked, "seed {seed} gave two traces");
    }
}
