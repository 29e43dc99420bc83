//! The fine rules of groups, held to exact models on a node of their own (`bench`).
//!
//! That node meets no faults, and its clock moves only when it is told to. So a model can say who holds each lane and
//! event after every command, and a wait can end a millisecond before a time-out, or exactly at it.
//!
//! `driver` draws what members and an operator do, and `ordered` and `shared` say what must come of it. `keys` and
//! `catalog` have cases with known answers.

mod bench;
mod catalog;
mod driver;
mod facts;
mod keys;
mod member;
mod ordered;
mod shared;

use std::fmt::Debug;

use quorlog_core::Version;
use quorlog_core::groups::Kind;

use self::bench::Bench;
use self::driver::Driver;
#[cfg(not(madsim))]
pub(in crate::workload) use self::keys::{draw_policy, hash};
use crate::workload::{Checked, Context, broken};
use crate::{Dice, observer};

pub(in crate::workload) type Verdict = Result<(), String>;

/// Checks groups of the same kind as `kind`. It takes no simulated time.
pub(super) fn check(context: &Context, name: &str, kind: &Kind) -> Checked {
    let (world, dice) = (&context.world, Dice::new(context.world.plan.seed, &format!("{name} bench")));
    // A sweep must reach its rare paths in the cluster, so those of the bench do not count.
    let rare_paths = world.ledger.lock().rare_paths.clone();
    observer::attribute_to(None);
    let mut bench = Bench::new(dice.roll(..), Version::NEWEST);
    let verdict = match kind {
        Kind::Ordered(_) => Driver::<ordered::Roster>::run(&mut bench, &dice)
            .and_then(|()| keys::check_paths(&mut bench, &dice)),
        Kind::Shared(_) => Driver::<shared::Queue>::run(&mut bench, &dice),
    };
    let verdict = verdict.and_then(|()| catalog::check(&mut bench, &dice));
    world.ledger.lock().rare_paths = rare_paths;
    verdict
        .map_or_else(|why| broken("group", format!("on the bench of {name}, {why}")), |()| Ok(bench.writes))
}

/// Says how `found` differs from what was `expected`, if it does.
pub(in crate::workload) fn same<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Verdict {
    if found == expected {
        Ok(())
    } else {
        Err(format!("{what}:\n  found    {found:?}\n  expected {expected:?}"))
    }
}
