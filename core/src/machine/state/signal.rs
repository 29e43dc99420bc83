//! Names for things that change, so that a reader is woken only by what it waits for.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::{LogId, Query};
use crate::store::{kind_term, tag_term};

/// Something that a reader can wait for. It is a hash: a collision wakes a reader for nothing, and no worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Signal(pub u64);

impl Signal {
    /// The thing called `name` among those of its `kind`.
    pub fn named(kind: &str, name: &[u8]) -> Self {
        Self(xxh3_64_with_seed(name, xxh3_64_with_seed(kind.as_bytes(), 0)))
    }

    /// The log of this name is created, archived, trimmed or destroyed.
    pub fn catalog(name: &str) -> Self {
        Self::named("catalog", name.as_bytes())
    }

    /// Any event is appended to `log`.
    pub fn appended(log: LogId) -> Self {
        Self::term(log, 0)
    }

    /// An event that the index files under `term` is appended to `log`.
    pub(crate) fn term(log: LogId, term: u64) -> Self {
        Self(term ^ log.0.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// Signals of which at least one is raised whenever a match of `query` is appended to `log`.
    pub fn of_query(log: LogId, query: &Query) -> Vec<Self> {
        if query.matches_all() {
            return vec![Self::appended(log)];
        }
        let terms = query.criteria.iter().flat_map(|criterion| match criterion.tags.first() {
            Some(tag) => vec![tag_term(tag)],
            None => criterion.kinds.iter().map(|kind| kind_term(kind)).collect(),
        });
        terms.map(|term| Self::term(log, term)).chain([Self::flooded(log)]).collect()
    }

    /// So many events are appended to `log` that their tags and types raise no signals of their own.
    pub(crate) fn flooded(log: LogId) -> Self {
        Self::term(log, 1)
    }
}
