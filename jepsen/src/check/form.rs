//! What operations must satisfy whatever the log holds.

use std::collections::HashSet;

use super::{Promise, Verdict, Violation};
use crate::history::{Call, Declare, Operation, Outcome, Refusal, Reply};

const HONEST_ERRORS: Promise = Promise("honest errors");

/// Orders above this are left for moments that come after the whole history.
pub(super) const LAST_ORDER: u64 = 1 << 62;

pub(super) fn malformed<'h, T>(
    operations: impl IntoIterator<Item = &'h Operation>,
    message: String,
) -> Result<T, Violation> {
    Promise("the history").fail(Verdict::Malformed, operations, message)
}

pub(super) fn check(operations: &[&Operation]) -> Result<(), Violation> {
    let mut ids = HashSet::with_capacity(operations.len());
    for &operation in operations {
        if let Some(flaw) = flaw(operation).or((!ids.insert(operation.id)).then_some("shares its id")) {
            return malformed([operation], format!("{} {flaw}", operation.id));
        }
        let refusal = match operation.reply() {
            Some(Reply::Subscribe(received)) => received.ended.as_ref(),
            _ => operation.refusal(),
        };
        if let Some(Refusal::Unexpected(error)) = refusal {
            return HONEST_ERRORS.broken([operation], format!("{} was refused with {error:?}", operation.id));
        }
        if let (Call::Append(append), Some(_)) = (&operation.call, operation.reply())
            && append.events.is_empty()
        {
            return HONEST_ERRORS
                .broken([operation], format!("{} has no events, yet succeeded", operation.id));
        }
    }
    check_declarations(operations)
}

fn check_declarations(operations: &[&Operation]) -> Result<(), Violation> {
    let declaring =
        |forget| operations.iter().copied().find(|operation| operation.call == Declare { forget }.into());
    if let (Some(one), Some(other)) = (declaring(true), declaring(false)) {
        return malformed([one, other], format!("{} and {} declare different things", one.id, other.id));
    }
    let has_condition = |call: &Call| matches!(call, Call::Append(append) if append.condition.is_some());
    let conditions = operations.iter().filter(|operation| has_condition(&operation.call));
    let judged = conditions.map(|operation| operation.start()).min().unwrap_or(u64::MAX);
    let is_early = |operation: &&Operation| {
        operation.refusal() == Some(&Refusal::Undeclared) && operation.end() < judged
    };
    operations.iter().copied().find(is_early).map_or(Ok(()), |trim| {
        HONEST_ERRORS.broken([trim], format!("{} was asked for a declaration before any condition", trim.id))
    })
}

fn flaw(operation: &Operation) -> Option<&'static str> {
    let last = operation.completed.unwrap_or(operation.invoked).order;
    if last < operation.start() {
        return Some("completes before it is invoked");
    }
    if last >= LAST_ORDER {
        return Some("has an order of 2^62 or more");
    }
    if operation.completed.is_none() && operation.outcome != Outcome::Unknown {
        return Some("has an answer, but never completed");
    }
    match (&operation.call, operation.reply()) {
        (call, Some(reply)) if !reply.answers(call) => Some("has the reply of another kind of call"),
        (Call::Ingest(ingest), _) if !ingest.records.is_sorted_by(|a, b| a.mark < b.mark) => {
            Some("has marks that do not rise")
        }
        (_, Some(Reply::Subscribe(received)))
            if received.batches.iter().any(|batch| !(operation.start()..=last).contains(&batch.at.order)) =>
        {
            Some("has a batch from before it was invoked or after it completed")
        }
        _ => None,
    }
}
