//! Which events a reader gets, and in which lane.
//!
//! Two languages, Axon's (`axon`) and EnSQL (`ensql`), compile to one tree (`expression`) over loosely
//! typed values (`value`). All that can be wrong with a filter is found when it is compiled, and has a
//! column. Evaluation never fails: what is missing or makes no sense equals nothing.
//!
//! The work on one event is counted (`subject`), and may grow only in line with the event. None of this runs in
//! apply: a filter is compiled before its group is proposed, and runs where its events are read.
//!
//! A group stores a [`FilterSource`] and a [`LanePolicy`], and compiles them when it needs them.

mod axon;
mod cursor;
mod ensql;
mod expression;
mod function;
mod lanes;
mod path;
mod select;
mod selector;
mod subject;
mod value;

use std::sync::Arc;

pub use lanes::LaneKey;
pub use quorlog_model::filter::{
    Fallback, FilterSource, LanePolicy, Language, Parameter, ParameterValue, Property, ReadFilter,
};
pub use select::{Column, Select};
pub use selector::Selector;

use self::expression::Expression;
use self::subject::Subject;
use crate::model::StoredEvent;

/// The longest text of a filter, and the most that its parameters may hold.
pub const FILTER_TEXT_BYTES: usize = 16 << 10;

/// How deep parentheses, lists, calls and negations may nest.
pub const FILTER_NESTING: usize = 64;

/// Why a text is not a filter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("bad filter at column {column}: {problem}")]
pub struct FilterError {
    /// In characters from the start of the text. The first is 1.
    pub column: usize,
    /// What is wrong there.
    pub problem: String,
}

/// A test of one event. Clones are cheap, and the default passes every event.
#[derive(Clone, Debug, Default)]
pub struct Filter(Option<Arc<Expression>>);

impl Filter {
    /// Compiles `source`. Of a `SELECT` that is its type, version and `WHERE`; [`Select::parse`] gives the rest.
    pub fn compile(source: &FilterSource) -> Result<Self, FilterError> {
        match source.language {
            Language::Axon => Self::parse_axon(&source.text),
            Language::EnSql => Select::parse(&source.text, &source.parameters).map(|select| select.filter),
        }
    }

    /// Compiles Axon's filter language. Blank text passes every event.
    pub fn parse_axon(text: &str) -> Result<Self, FilterError> {
        axon::parse(text).map(Self::all_of)
    }

    fn all_of(conditions: impl IntoIterator<Item = Expression>) -> Self {
        let conditions: Vec<_> = conditions.into_iter().collect();
        Self((!conditions.is_empty()).then(|| Arc::new(Expression::All(conditions))))
    }

    /// Whether there is nothing to test.
    pub fn matches_all(&self) -> bool {
        self.0.is_none()
    }

    /// Whether `event` passes. One that is too costly to test does, so that no reader skips it unseen.
    pub fn matches(&self, event: &StoredEvent) -> bool {
        self.test(event).unwrap_or_else(|| {
            tracing::warn!(position = %event.position, "a filter reached the limit on its work for an event, and lets it pass");
            true
        })
    }

    /// Whether `event` passes, or `None` if finding that out takes more work or memory than is allowed.
    pub fn test(&self, event: &StoredEvent) -> Option<bool> {
        let Some(expression) = &self.0 else { return Some(true) };
        let subject = Subject::new(event);
        Some(expression.holds(&subject)).filter(|_| !subject.meter.is_spent())
    }
}

#[cfg(test)]
mod tests;
