//! What a later state knows of erasures, for an earlier one that is being restored.
//!
//! The store has a row for each event that was erased. But an earlier backup can hold events that had been trimmed by
//! the time of the erasure, which never saw them. For those the query is kept, as hashes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::STEP;
use crate::codec;
use crate::fault::Fault;
use crate::machine::state::apply::Apply;
use crate::model::{LogId, Position, Query, StoredEvent};
use crate::store::{Erased, Row, Table, View, kind_term, tag_term, terms_of};

/// One criterion of an erasure, and the trimmed positions that it was meant for.
#[derive(Clone)]
pub(crate) struct Unreached {
    pub range: Range<Position>,
    /// The terms of its tags, and of its types.
    pub tags: BTreeSet<u64>,
    pub kinds: BTreeSet<u64>,
    pub erased: Erased,
}

impl Row for Unreached {
    const TABLE: Table = Table::logs(5);
    /// The log, and a hash of the row. It is filed in [`LogId::CLUSTER`], so that it outlives the log.
    type Key = (LogId, u64);
}

impl Unreached {
    pub(super) fn remember(
        apply: &mut Apply,
        log: LogId,
        query: &Query,
        range: Range<Position>,
        erased: &Erased,
    ) {
        let range = range.start..range.end.min(apply.view().span(log).unwrap_or_default().tail);
        let all = [Default::default()];
        let criteria = if query.matches_all() { &all[..] } else { &query.criteria };
        for criterion in criteria.iter().filter(|_| !range.is_empty()) {
            let tags = criterion.tags.iter().map(tag_term).collect();
            let kinds = criterion.kinds.iter().map(|kind| kind_term(kind)).collect();
            let row = Self { range: range.clone(), tags, kinds, erased: erased.clone() };
            apply.store().put(LogId::CLUSTER, &(log, xxh3_64(&codec::encode(&row))), &row);
        }
    }

    fn covers(&self, stored: &StoredEvent, terms: &BTreeSet<u64>) -> bool {
        self.range.contains(&stored.position)
            && self.tags.is_subset(terms)
            && (self.kinds.is_empty() || self.kinds.contains(&kind_term(&stored.event.kind)))
    }
}

/// The erasures in one log that a later state knows of.
#[derive(Default)]
pub struct Erasures {
    erased: BTreeMap<Position, Erased>,
    /// By the term of their first tag.
    unreached: BTreeMap<Option<u64>, Vec<Unreached>>,
    /// None of those reaches this far.
    unreached_below: Position,
}

impl Erasures {
    /// Reads all of them.
    pub fn of(later: &View, log: LogId) -> Result<Self, Fault> {
        let rows = later.scan::<Erased>(LogId::CLUSTER, (log, Position(0))..=(log, Position(u64::MAX)));
        let erased = rows
            .map(|row| row.map(|((_, position), erased)| (position, erased)))
            .collect::<Result<_, _>>()?;
        let mut all = Self { erased, ..Self::default() };
        for row in later.scan::<Unreached>(LogId::CLUSTER, (log, 0)..=(log, u64::MAX)) {
            let (_, row) = row?;
            all.unreached_below = all.unreached_below.max(row.range.end);
            all.unreached.entry(row.tags.first().copied()).or_default().push(row);
        }
        Ok(all)
    }

    /// `range` from the first event on that may be erased. `None` if there is none.
    pub(crate) fn narrow(&self, range: Range<Position>) -> Option<Range<Position>> {
        let first = self.erased.range(range.start..).next().map(|(position, _)| *position);
        let first = if range.start < self.unreached_below { range.start } else { first? };
        (first < range.end).then_some(first..range.end)
    }

    /// The erasure that covers `stored`.
    pub(crate) fn covering(&self, stored: &StoredEvent) -> Option<Erased> {
        let mut found = self.erased.get(&stored.position).cloned();
        if stored.position < self.unreached_below {
            let terms = BTreeSet::from_iter(terms_of(&stored.event.borrowed()));
            let near =
                terms.iter().copied().map(Some).chain([None]).filter_map(|term| self.unreached.get(&term));
            for row in near.flatten().filter(|row| row.covers(stored, &terms)) {
                found.get_or_insert_default().untagged.extend(&row.erased.untagged);
            }
        }
        found
    }

    /// Makes the first of them in `range` again, and takes those off the range. Says how many events that changed.
    pub(crate) fn repeat_some(
        &self,
        apply: &mut Apply,
        log: LogId,
        range: &mut Range<Position>,
    ) -> Result<u64, Fault> {
        let (page, mut changed) = (apply.view().outlines().read(log, &Query::all(), range.clone(), STEP)?, 0);
        for stored in &page.events {
            let Some(erased) = self.covering(stored) else { continue };
            if apply.view().get(LogId::CLUSTER, &(log, stored.position))?.as_ref() != Some(&erased) {
                super::erase(apply, log, stored, &erased)?;
                changed += 1;
            }
        }
        range.start = if page.rest.is_empty() { range.end } else { page.rest.start };
        Ok(changed)
    }
}
