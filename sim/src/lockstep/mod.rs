//! Exact checks on private nodes, which move only when the check moves them.
//!
//! The nodes of a run meet faults at any moment, so their checkers must allow for many outcomes. Here the check
//! decides when time passes and when each job runs, so every call has one right answer. `logs` holds a lone node to a
//! plain model, and `scenarios` hold small clusters to what operators are told. A workload runs one of the two first.

mod cluster;
mod logs;
mod scenarios;

use std::fmt::{Debug, Display};

use crate::workload::{Checked, broken};
use crate::{Dice, observer};

type Verdict<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Makes a few dozen random calls on a lone node, and holds each answer and many reads to a model.
pub fn logs(dice: &Dice) -> Checked {
    judge("the model of logs", dice, logs::run)
}

/// Plays a few of the scenarios.
pub fn scenarios(dice: &Dice) -> Checked {
    judge("operations", dice, scenarios::run)
}

fn judge(promise: &'static str, dice: &Dice, check: fn(&Dice) -> Verdict<usize>) -> Checked {
    let dice = Dice::new(dice.roll(..), promise);
    observer::unheard(|| check(&dice)).or_else(|why| broken(promise, why.to_string()))
}

fn same<T: PartialEq + Debug>(what: impl Display, found: T, expected: T) -> Verdict {
    if found == expected {
        return Ok(());
    }
    // Long values are shown from a little before their first difference.
    let [found, expected] = [found, expected].map(|value| format!("{value:?}"));
    let start = found.chars().zip(expected.chars()).take_while(|(one, other)| one == other).count();
    let [found, expected] = [found, expected]
        .map(|text| String::from_iter(text.chars().skip(start.saturating_sub(100)).take(400)));
    Err(format!("{what} is {found}, and should be {expected}").into())
}

/// Fails with the sentence `otherwise`, unless the condition holds.
fn require(holds: bool, otherwise: impl Display) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.to_string().into()) }
}
