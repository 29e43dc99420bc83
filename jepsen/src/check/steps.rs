//! Gathers the tries of each session step, and holds them to one answer.

use std::collections::BTreeMap;

use super::{Violation, dedup, form};
use crate::history::{Append, Call, Operation, Outcome, Refusal};

/// A session's name, a seq_no and an epoch: in this order, so that a session's steps sort by seq_no.
pub(super) type StepKey<'h> = (&'h str, u64, u64);

/// Every step of every session in a log.
pub(super) type Steps<'h> = BTreeMap<StepKey<'h>, Step<'h>>;

/// One seq_no in one epoch.
pub(super) struct Step<'h> {
    pub append: &'h Append,
    /// The first try that may have been judged. A retry repeats that judgement, however old it is.
    pub began: Option<&'h Operation>,
    /// The first try to come back with the step's lasting answer.
    pub answer: Option<&'h Operation>,
}

impl<'h> Step<'h> {
    pub fn refusal(&self) -> Option<&'h Refusal> {
        self.answer?.refusal()
    }
}

pub(super) fn key(operation: &Operation) -> Option<StepKey<'_>> {
    let Call::Append(Append { session: Some(step), .. }) = &operation.call else { return None };
    Some((&step.name, step.seq_no, step.epoch))
}

/// Whether an outcome speaks for the step, and not just for one try of it.
pub(super) fn is_lasting(outcome: &Outcome) -> bool {
    use Refusal::{NoLog, OutOfOrder, SessionExpired, Unavailable};
    !matches!(outcome, Outcome::Unknown | Outcome::Refused(Unavailable | OutOfOrder | SessionExpired | NoLog))
}

/// `operations` are in order of invocation.
pub(super) fn gather<'h>(operations: &[&'h Operation]) -> Result<Steps<'h>, Violation> {
    let mut steps = Steps::new();
    for &operation in operations {
        let (Some(key @ (name, seq_no, _)), Call::Append(append)) = (key(operation), &operation.call) else {
            continue;
        };
        let step = steps.entry(key).or_insert(Step { append, began: None, answer: None });
        if step.append != append {
            let message = format!("{} differs from an earlier try of its seq_no", operation.id);
            return form::malformed(step.began.into_iter().chain([operation]), message);
        }
        let lasting = is_lasting(&operation.outcome);
        if lasting || operation.outcome == Outcome::Unknown {
            step.began.get_or_insert(operation);
        }
        match step.answer {
            _ if !lasting => {}
            Some(earlier) if earlier.outcome != operation.outcome => {
                let message = format!("seq_no {seq_no} of the session {name:?} got two different answers");
                return dedup::PROMISE.broken([earlier, operation], message);
            }
            Some(earlier) if earlier.end() <= operation.end() => {}
            _ => step.answer = Some(operation),
        }
    }
    Ok(steps)
}
