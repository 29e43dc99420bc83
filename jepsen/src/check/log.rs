//! One log as the checkers see it: its operations, and the event at each position.
//!
//! Two things can leave a match in doubt: a *hole*, which is a position that nobody saw before it was
//! trimmed or destroyed, and a retag. So there are two questions, [`Log::matches`] for what surely matches
//! and [`Log::may_match`], and each check asks the one that cannot blame a correct store.

use std::collections::{BTreeMap, BTreeSet};

use super::Options;
use super::matches::{Index, Matches};
use super::steps::{self, Steps};
use super::writes::{Write, Writes};
use crate::history::{Call, Declare, Drained, Event, Operation, Position, Query, Refusal, same_tags};

pub(super) struct Log<'h> {
    pub options: Options,
    /// In order of invocation.
    pub operations: Vec<&'h Operation>,
    /// Empty if the log was destroyed, or never created.
    pub drained: Vec<&'h Drained>,
    pub steps: Steps<'h>,
    pub writes: Writes<'h>,
    /// In order. Those at the end of a destroyed log may never have been written.
    pub holes: Vec<Position>,
    /// The first operation that may have set a retention policy.
    pub retention: Option<&'h Operation>,
    /// The first operation that may have declared what trimmed events mean.
    pub declaration: Option<&'h Operation>,
    /// The tail never rose above this.
    pub highest_tail: Position,
    /// Each position's event as it was sent.
    events: Vec<Option<&'h Event>>,
    retags: BTreeMap<Position, Retags<'h>>,
    index: Index<'h>,
}

/// Every change that may have been made to one event.
#[derive(Default)]
struct Retags<'h> {
    added: BTreeSet<&'h String>,
    removed: BTreeSet<&'h String>,
}

impl<'h> Log<'h> {
    pub fn new(
        operations: Vec<&'h Operation>,
        drained: Vec<&'h Drained>,
        steps: Steps<'h>,
        writes: Writes<'h>,
        events: Vec<Option<&'h Event>>,
        options: Options,
    ) -> Self {
        let len = events.len() as Position;
        let (mut retags, mut retention, mut highest_tail) = (BTreeMap::<_, Retags>::new(), None, 0);
        for &operation in operations.iter().filter(|operation| operation.refusal().is_none()) {
            match &operation.call {
                Call::Retag(retag) => {
                    let changes = retags.entry(retag.position).or_default();
                    changes.added.extend(&retag.add);
                    changes.removed.extend(&retag.remove);
                }
                Call::Trim(trim) if trim.below <= len => highest_tail = highest_tail.max(trim.below),
                Call::Retain(_) => (retention, highest_tail) = (retention.or(Some(operation)), len),
                _ => {}
            }
        }
        let declares = |operation: &&Operation| {
            matches!(operation.call, Call::Declare(_)) && operation.refusal().is_none()
        };
        let declaration = operations.iter().copied().find(declares);
        let (mut index, mut holes) = (Index::default(), Vec::new());
        for (position, event) in (0..).zip(&events) {
            let removed = retags.get(&position).map(|changes| &changes.removed);
            let lasts = |tag: &&String| removed.is_none_or(|removed| !removed.contains(tag));
            match event {
                Some(event) => index.push(position, &event.kind, event.tags.iter().filter(lasts)),
                None => holes.push(position),
            }
        }
        Self {
            options,
            operations,
            drained,
            steps,
            writes,
            holes,
            retention,
            declaration,
            highest_tail,
            events,
            retags,
            index,
        }
    }

    /// The head never rose above this.
    pub fn len(&self) -> Position {
        self.events.len() as Position
    }

    pub fn event(&self, position: Position) -> Option<&'h Event> {
        *self.events.get(usize::try_from(position).ok()?)?
    }

    pub fn write_at(&self, position: Position) -> Option<&Write<'h>> {
        self.event(position).map(|event| self.writes.of(event))
    }

    /// `operation`, and those that stored the event at `position`.
    pub fn with_writer(&self, operation: &'h Operation, position: Position) -> Vec<&'h Operation> {
        self.write_at(position).into_iter().flat_map(Write::witnesses).chain([operation]).collect()
    }

    /// Whether trimmed events may have been forgotten by the place `order` of the history.
    pub fn may_forget(&self, order: u64) -> bool {
        self.declaration.is_some_and(|declaration| {
            declaration.call == Declare { forget: true }.into() && declaration.start() <= order
        })
    }

    pub fn is_retagged(&self) -> bool {
        !self.retags.is_empty()
    }

    /// The positions that matched `query` at all times.
    pub fn matches(&self, query: &'h Query) -> Matches {
        self.index.matches(query)
    }

    /// Whether the event at `position` may have matched `query` at some time.
    pub fn may_match(&self, position: Position, query: &Query) -> bool {
        match (self.event(position), self.retags.get(&position)) {
            (None, _) => position < self.len(),
            (Some(event), None) => query.matches(event),
            (Some(event), Some(changes)) => {
                let tags = event.tags.iter().chain(changes.added.iter().copied()).cloned().collect();
                query.matches(&Event { tags, ..event.clone() })
            }
        }
    }

    /// The lowest and highest positions from `since` on that may have matched `query`.
    pub fn possible_matches(&self, query: &'h Query, since: Position) -> Option<(Position, Position)> {
        let sure = self.matches(query);
        let holes = &self.holes[self.holes.partition_point(|&hole| hole < since)..];
        let retagged = self.retags.range(since..).map(|(&at, _)| at).filter(|&at| self.may_match(at, query));
        let ends = [sure.first(since..self.len()), sure.last(since..self.len())];
        let all =
            ends.into_iter().chain([holes.first().copied(), holes.last().copied()]).flatten().chain(retagged);
        all.clone().min().zip(all.max())
    }

    /// Whether `event`, which is at `position`, may have had exactly `tags` at some time.
    pub fn may_have(&self, position: Position, event: &Event, tags: &[String]) -> bool {
        let Some(Retags { added, removed }) = self.retags.get(&position) else {
            return same_tags(&event.tags, tags);
        };
        tags.iter().all(|tag| event.tags.contains(tag) || added.contains(tag))
            && event.tags.iter().all(|tag| tags.contains(tag) || removed.contains(tag))
    }

    /// A refusal that says something about the log's state, and the try at whose start it may have been true.
    pub fn telling_refusal(&self, operation: &'h Operation) -> Option<(&'h Refusal, &'h Operation)> {
        use Refusal::{Chained, Fenced, Invalid, OutOfOrder, SessionExpired, Unavailable};
        let step = steps::key(operation).map(|key| &self.steps[&key]);
        match operation.refusal()? {
            Unavailable | Invalid => None,
            Fenced | OutOfOrder | Chained | SessionExpired if step.is_some() => None,
            Fenced | SessionExpired if matches!(operation.call, Call::Ingest(_)) => None,
            refusal => {
                let began =
                    step.filter(|_| steps::is_lasting(&operation.outcome)).and_then(|step| step.began);
                Some((refusal, began.unwrap_or(operation)))
            }
        }
    }
}
