//! Conditions: how they are judged, and why a costly one holds up no other log.
//!
//! The node that takes an append searches its own view first, off its thread if that takes long, and the append
//! says how far that has [`Cleared`] the log. Apply searches only the events that have come since. It has a budget
//! of steps for that, which is the same on every replica, and refuses the append if that runs out.

use std::collections::BTreeMap;

use super::append::Append;
use super::history;
use super::logs::Log;
use super::state::answer::describe;
use super::state::apply::{Apply, Slice};
use crate::failure::{Failure, Reason, Refusal};
use crate::fault::Fault;
use crate::model::{Condition, LogId, Position, RaftIndex};
use crate::store::{Cleared, Searched, View};

/// The steps that each log's conditions have left in the present entry, if they have taken more than their own.
#[derive(Default)]
pub(crate) struct Budgets(BTreeMap<LogId, u64>);

/// The steps that a condition may take whatever others have taken. They are in proportion to its size.
pub(crate) fn own_steps(condition: &Condition) -> u64 {
    512 + 16 * condition.query.terms() as u64
}

impl Append {
    /// Searches a view of a whole entry for at most about `steps`, and says whether apply has little left to do.
    pub(crate) fn clear_ahead(&mut self, view: &View, steps: &mut u64, is_long: bool) -> Result<bool, Fault> {
        let Some((log, condition, from)) = self.to_search(view, if is_long { 0 } else { *steps })? else {
            return Ok(true);
        };
        if !is_long && view.has_queued(log) {
            return Ok(false);
        }
        let searched = view.search_ahead(log, &condition.query, from, self.cleared, steps, is_long)?;
        Ok(self.note(searched, log, view.applied().index))
    }

    /// Does inside apply, a slice at a time, what could make judging long: unpacking the log's newest events, and the
    /// search of a condition that has no budget.
    pub(super) fn clear_in_apply(&mut self, apply: &Apply, slice: &mut Slice) -> Result<bool, Fault> {
        if self.condition.is_none() || apply.rules.condition_steps.is_some() && !apply.view().has_any_queued()
        {
            return Ok(true);
        }
        let Some((log, condition, from)) = self.to_search(apply.view(), 0)? else { return Ok(true) };
        if apply.view().has_queued(log) {
            slice.spend(apply.view().unpack_some(log));
            return Ok(false);
        }
        if apply.rules.condition_steps.is_some() {
            return Ok(true);
        }
        let given = own_steps(condition).max((slice.0 / Slice::STEP) as u64);
        let mut steps = given;
        let searched = apply.view().search(log, &condition.query, from, self.cleared, &mut steps)?;
        slice.spend(((given - steps) as usize).saturating_mul(Slice::STEP));
        Ok(self.note(searched, log, apply.view().applied().index.next()))
    }

    /// The log, the condition and its first position, unless the search cannot take more than `few_steps`.
    fn to_search(&self, view: &View, few_steps: u64) -> Result<Option<(LogId, &Condition, Position)>, Fault> {
        let Some(condition) = &self.condition else { return Ok(None) };
        let Some(log) = view.get::<Log>(LogId::CLUSTER, &self.log.name)? else { return Ok(None) };
        let (from, head) = (condition.since.unwrap_or_default(), view.span(log.id).unwrap_or_default().head);
        let most_steps = head.0.saturating_sub(from.0).saturating_mul(2 * condition.query.terms() as u64);
        Ok((most_steps > few_steps || view.is_retagged(log.id)).then_some((log.id, condition, from)))
    }

    fn note(&mut self, searched: Searched, log: LogId, as_of: RaftIndex) -> bool {
        let (Searched::Match(below) | Searched::Clear(below) | Searched::Stopped(below)) = searched;
        self.cleared = Some(Cleared { log, as_of, below });
        !matches!(searched, Searched::Stopped(_))
    }
}

/// A position past the head is from no read of this log, and would hide every event from the condition.
pub(super) fn check_since(apply: &Apply, since: Option<Position>, head: Position) -> Result<(), Refusal> {
    match since {
        Some(since) if since > head && apply.rules.whole_history => Reason::OutOfRange { head }.refuse(format!(
            "the condition starts at {since}, but the log's head is {head}, so it rests on events that the log does not have; read again"
        )),
        _ => Ok(()),
    }
}

/// The first position that a condition looks at.
fn start(
    apply: &Apply,
    name: &str,
    log: Log,
    since: Option<Position>,
    tail: Position,
) -> Result<Position, Refusal> {
    match since {
        None | Some(Position(0)) if apply.rules.whole_history => history::check_whole(name, tail, log.trimmed).map(|()| tail),
        Some(since) if since < tail => Reason::Trimmed { tail }.refuse(format!(
            "the condition starts at {since}, but events below {tail} have been trimmed, so it cannot be checked; read again"
        )),
        _ => Ok(since.unwrap_or(tail)),
    }
}

/// Refuses `append` if an event of `log` matches its condition.
pub(super) fn judge(apply: &Apply, log: Log, append: &Append, budgets: &mut Budgets) -> Result<(), Failure> {
    let Some(condition) = &append.condition else { return Ok(()) };
    let span = apply.view().require_span(log.id)?;
    check_since(apply, condition.since, span.head)?;
    let since = start(apply, &append.log.name, log, condition.since, span.tail)?;
    let left = budgets.0.get(&log.id).copied().or(apply.rules.condition_steps).unwrap_or(u64::MAX);
    let mut steps = left.saturating_add(own_steps(condition));
    let searched = apply.view().search(log.id, &condition.query, since, append.cleared, &mut steps)?;
    budgets.0.extend((steps < left).then_some((log.id, steps)));
    match searched {
        Searched::Match(position) => {
            let reason = Reason::ConditionNotMet { position };
            reason.refuse(describe(reason))
        }
        Searched::Clear(_) => Ok(()),
        Searched::Stopped(_) => Reason::LimitExceeded.refuse(
            "the condition is costly to check, and too many events that nearly match it were appended while this \
             append was on its way; nothing was stored, so try again, or use tags that fewer events have",
        ),
    }
}
