//! What an answer says about the log at the moment that it was true.
//!
//! Given the event at each position, a log's state is only its head, its tail and three flags. So an answer
//! is either wrong in every state, which is reported here, or right within bounds on those.

use super::Violation;
use super::linearizability::PROMISE;
use super::log::Log;
use crate::history::{Call, Condition, Found, Operation, Position, Read, Refusal};

/// Inclusive bounds.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub least: Position,
    pub most: Position,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub head: Bounds,
    pub tail: Bounds,
    pub archived: bool,
    /// Whether a declaration has been made, if the answer depends on it.
    pub declared: Option<bool>,
    /// Otherwise the log must not be destroyed yet.
    pub destroyed: bool,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { least: 0, most: Position::MAX }
    }
}

impl Bounds {
    pub fn at_least(&mut self, least: Position) {
        self.least = self.least.max(least);
    }

    pub fn above(&mut self, position: Position) {
        self.at_least(position.saturating_add(1));
    }

    /// `None`, here and below, is a position that the call or its answer left out.
    pub fn at_most(&mut self, most: Option<Position>) {
        self.most = self.most.min(most.unwrap_or(Position::MAX));
    }

    pub fn exactly(&mut self, value: Option<Position>) {
        self.at_least(value.unwrap_or(0));
        self.at_most(value);
    }
}

/// The highest tail at which `operation` can have judged a condition from `since` on. `None` is any.
fn tail_for_condition(log: &Log, operation: &Operation, since: Option<Position>) -> Option<Position> {
    match since {
        None if log.options.first_release => None,
        None | Some(0) if log.may_forget(operation.end()) => None,
        _ => since.or(Some(0)),
    }
}

/// An append with `condition` was stored at `first`.
pub(super) fn condition_held<'h>(
    log: &Log<'h>,
    append: &'h Operation,
    condition: &'h Condition,
    first: Position,
) -> Result<Needs, Violation> {
    let mut needs = Needs::default();
    let (highest_tail, has_new_rules) =
        (tail_for_condition(log, append, condition.since), !log.options.first_release);
    needs.tail.at_most(highest_tail);
    if has_new_rules && let Some(since) = condition.since.filter(|since| *since > first) {
        let message =
            format!("{} was stored at {first}, though its condition starts past that, at {since}", append.id);
        return PROMISE.broken([append], message);
    }
    // With no declaration, only retention can move the tail once a condition has been judged.
    if has_new_rules
        && log.declaration.or(log.retention).is_none()
        && let Some(copy) = log.drained.first()
    {
        needs.tail.at_least(copy.tail);
    }
    if let Some(conflict) = log.matches(&condition.query).last(condition.since.unwrap_or(0)..first) {
        if highest_tail.is_some() || conflict >= log.highest_tail {
            let message = format!(
                "{} was stored at {first}, though position {conflict} meets its condition",
                append.id
            );
            return PROMISE.broken(log.with_writer(append, conflict), message);
        }
        needs.tail.above(conflict);
        needs.declared = has_new_rules.then_some(true);
    }
    Ok(needs)
}

pub(super) fn read<'h>(
    log: &Log<'h>,
    operation: &'h Operation,
    read: &'h Read,
    found: &Found,
) -> Result<Needs, Violation> {
    let wrong = |at: Position, what: &str| {
        PROMISE.broken(log.with_writer(operation, at), format!("{} {what} position {at}", operation.id))
    };
    let mut needs = Needs::default();
    needs.head.exactly(Some(found.head));
    needs.tail.at_most(read.from);

    let limit = read.limit.unwrap_or(u64::MAX);
    if let Some(extra) = usize::try_from(limit).ok().and_then(|limit| found.events.get(limit)) {
        return wrong(extra.position, "went past its limit to return");
    }
    let mut range = match read.from {
        Some(from) if read.backwards => 0..found.head.min(from.saturating_add(1)),
        from => from.unwrap_or(0)..found.head,
    };
    let mut positions: Vec<_> = found.events.iter().map(|seen| seen.position).collect();
    if read.backwards {
        positions.reverse();
    }
    if let Some(&outside) = positions.iter().find(|at| !range.contains(at)) {
        return wrong(outside, "went outside its range to return");
    }
    // A read that reached its limit says nothing of what lies beyond its last event.
    if positions.len() as u64 == limit {
        let (Some(&lowest), Some(&highest)) = (positions.first(), positions.last()) else { return Ok(needs) };
        range = if read.backwards { lowest..range.end } else { range.start..highest + 1 };
    }

    let matches = log.matches(&read.query);
    let lowest = positions.first().copied();
    let mut next = lowest.unwrap_or(range.end);
    needs.tail.at_most(lowest);
    if let Some(skipped) = matches.last(range.start..next) {
        if skipped >= log.highest_tail || read.from.is_some_and(|from| !read.backwards || skipped >= from) {
            return wrong(skipped, "missed the match at");
        }
        needs.tail.above(skipped);
    }
    for at in positions {
        if at < next {
            return wrong(at, "broke its order at");
        }
        if !log.may_match(at, &read.query) {
            return wrong(at, "returned an event that does not match, at");
        }
        if let Some(skipped) = matches.first(next..at) {
            return wrong(skipped, "missed the match at");
        }
        next = at + 1;
    }
    matches.first(next..range.end).map_or(Ok(needs), |skipped| wrong(skipped, "missed the match at"))
}

/// `position` is the one that the call starts from. [`Refusal::NoLog`] is the caller's to judge.
pub(super) fn refusal<'h>(
    log: &Log<'h>,
    operation: &'h Operation,
    position: Option<Position>,
    refusal: &Refusal,
) -> Result<Needs, Violation> {
    let mut needs = Needs::default();
    let condition = if let Call::Append(append) = &operation.call { append.condition.as_ref() } else { None };
    let past_head = match &operation.call {
        Call::Trim(trim) => trim.below.checked_sub(1),
        Call::Retag(retag) => Some(retag.position),
        _ => position.and_then(|position| position.checked_sub(1)),
    };
    match (refusal, condition, position) {
        (&Refusal::Conflict { position: named }, Some(Condition { query, since }), _) => {
            let start = since.unwrap_or(0);
            let conflicts = match named {
                Some(at) => (at >= start && log.may_match(at, query)).then_some((at, at)),
                None => log.possible_matches(query, start),
            };
            let Some((lowest, highest)) = conflicts else {
                let involved = log.with_writer(operation, named.unwrap_or(log.len()));
                let fact = named.map_or("no event meets".into(), |at| format!("position {at} does not meet"));
                return PROMISE
                    .broken(involved, format!("{} was refused, but {fact} its condition", operation.id));
            };
            needs.head.above(lowest);
            needs.tail.at_most(tail_for_condition(log, operation, *since).or(Some(highest)));
        }
        (&Refusal::Trimmed { tail }, Some(_), None | Some(0)) => {
            needs.tail.above(0);
            needs.tail.exactly(tail);
            let is_old_rule = log.options.first_release && position.is_some();
            needs.declared = (log.may_forget(u64::MAX) && !is_old_rule).then_some(false);
        }
        (Refusal::Undeclared, ..) if matches!(operation.call, Call::Trim(_)) && past_head.is_some() => {
            needs.tail.at_most(past_head);
            past_head.into_iter().for_each(|last| needs.head.above(last));
            needs.declared = Some(false);
        }
        (&Refusal::Trimmed { tail }, _, Some(position)) => {
            needs.tail.above(position);
            needs.tail.exactly(tail);
        }
        (&Refusal::OutOfRange { head }, ..) if past_head.is_some() => {
            needs.head.at_most(past_head);
            needs.head.exactly(head);
        }
        (Refusal::ReadOnly, ..) if !matches!(operation.call, Call::Read(_) | Call::Subscribe(_)) => {
            needs.archived = true;
        }
        _ => {
            return PROMISE
                .broken([operation], format!("{} can never be refused as {refusal:?}", operation.id));
        }
    }
    Ok(needs)
}
