//! A compiled [`ReadFilter`].

use quorlog_model::filter::ReadFilter;

use super::Filter;
use crate::failure::{Reason, Refusal};
use crate::model::{StoredEvent, Timestamp};

/// Which of a query's matches a reader gets.
#[derive(Clone, Debug)]
pub struct Selector {
    filter: Filter,
    pub(crate) since: Option<Timestamp>,
    until: Option<Timestamp>,
}

impl Selector {
    /// Compiles `source`, which can take milliseconds.
    pub fn compile(source: &ReadFilter) -> Result<Self, Refusal> {
        let ReadFilter { ref expression, since, until } = *source;
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
            return Reason::Invalid.refuse(format!(
                "the range of time ends at {} ms, before it starts at {} ms; swap the two",
                until.0, since.0
            ));
        }
        let filter =
            Filter::parse_axon(expression).map_err(|error| Reason::BadFilter.refusal(error.to_string()))?;
        Ok(Self { filter, since, until })
    }

    /// About the memory that it holds.
    pub fn size_bytes(&self) -> usize {
        self.filter.0.as_ref().map_or(0, |expression| expression.size_bytes())
    }

    pub(crate) fn passes(&self, stored: &StoredEvent) -> bool {
        let time = stored.event.time(stored.committed);
        self.since.is_none_or(|since| time >= since)
            && self.until.is_none_or(|until| time < until)
            && self.filter.matches(stored)
    }
}
