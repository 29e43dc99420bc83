//! The snapshot checker: the calls on one key are linearizable, against a plain map.
//!
//! It is porcupine's search, so each change that overlaps others or has an unknown outcome can double its
//! work. A workload moves to a new key after a few unknown outcomes.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Promise, Violation};

const PROMISE: Promise = Promise("snapshot");

/// One call on the key, with its answer. A snapshot is a number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Stores a snapshot.
    Add {
        /// Where.
        position: u64,
        /// What.
        value: u64,
        /// Whether lower ones go.
        prune: bool,
    },
    /// Removes those below this position.
    Delete(u64),
    /// Found these positions and values in this range, in this order.
    List(Range<u64>, Vec<(u64, u64)>),
    /// Found this position and value to be the latest.
    Latest(Option<(u64, u64)>),
}

/// A call that was not refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    /// What it did.
    pub call: Call,
    /// When it was made, in any unit.
    pub invoked: i64,
    /// When it was answered; `None` if its outcome is unknown.
    pub completed: Option<i64>,
}

#[derive(Clone)]
struct Shelf;

impl porcupine_rs::Model for Shelf {
    type State = BTreeMap<u64, u64>;
    type Op = Call;
    type Metadata = ();

    fn init() -> Self::State {
        BTreeMap::new()
    }

    fn step(before: &Self::State, call: &Call) -> (bool, Self::State) {
        let mut after = before.clone();
        let mut highest_first = before.iter().rev().map(|(position, value)| (*position, *value));
        let fits = match call {
            Call::Add { position, value, prune } => {
                after.retain(|kept, _| !prune || kept >= position);
                after.insert(*position, *value);
                true
            }
            Call::Delete(below) => {
                after.retain(|kept, _| kept >= below);
                true
            }
            Call::List(range, found) => {
                highest_first.filter(|(position, _)| range.contains(position)).eq(found.iter().copied())
            }
            Call::Latest(found) => highest_first.next() == *found,
        };
        (fits, after)
    }
}

/// Gives the number of operations that it judged.
pub fn check(operations: &[Operation]) -> Result<usize, Violation> {
    let searched = operations.iter().map(|operation| porcupine_rs::Operation::<Shelf> {
        client_id: None,
        call_time: operation.invoked,
        return_time: operation.completed.unwrap_or(i64::MAX),
        op: operation.call.clone(),
        metadata: None,
    });
    if porcupine_rs::check_operations(&searched.collect::<Vec<_>>()) {
        return Ok(operations.len());
    }
    let lines: String = operations.iter().map(|operation| format!("\n  {operation:?}")).collect();
    PROMISE.broken([], format!("no order of these calls on one key gives their answers:{lines}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(position: u64, value: u64, prune: bool) -> Call {
        Call::Add { position, value, prune }
    }

    fn in_turn(calls: impl IntoIterator<Item = Call>) -> Vec<Operation> {
        let timed = (0..).step_by(2).zip(calls);
        timed.map(|(invoked, call)| Operation { call, invoked, completed: Some(invoked + 1) }).collect()
    }

    #[test]
    fn only_the_listing_of_a_plain_map_passes() {
        let passes = |found: &[(u64, u64)]| {
            let changes = [add(1, 10, false), add(5, 50, false), add(3, 30, true), add(5, 51, false)];
            check(&in_turn(changes.into_iter().chain([Call::List(0..9, found.into())]))).is_ok()
        };
        assert!(passes(&[(5, 51), (3, 30)]));
        let unpruned = [(5, 51), (3, 30), (1, 10)];
        for bad in [&unpruned[..], &[(5, 50), (3, 30)], &[(3, 30), (5, 51)], &[(3, 30)]] {
            assert!(!passes(bad), "{bad:?}");
        }
    }

    #[test]
    fn an_unknown_delete_may_land_late_but_is_never_undone() {
        let (kept, gone) = (Call::Latest(Some((1, 10))), Call::Latest(None));
        let passes = |reads: [&Call; 2]| {
            let mut operations =
                in_turn([add(1, 10, false), Call::Delete(2), reads[0].clone(), reads[1].clone()]);
            operations[1].completed = None;
            check(&operations).is_ok()
        };
        assert_eq!([[&kept, &kept], [&kept, &gone], [&gone, &kept]].map(passes), [true, true, false]);
    }
}
