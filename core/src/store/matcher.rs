//! Walks the index for the positions that may match a query.
//!
//! A criterion is an intersection, done by leapfrog: each of its clauses in turn jumps to the highest
//! position that the others have proposed. A query is the union of its criteria. Everything moves forward
//! only, so each chunk of postings is read at most once.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::View;
use super::postings::{self, Chunk};
use super::run::{Sifted, Tree};
use super::tables::AddedTag;
use crate::fault::Fault;
use crate::model::{Criterion, LogId, Position, Query};

/// Past every position.
const END: u64 = u64::MAX;

pub(super) struct Matcher<'a> {
    view: &'a View,
    log: LogId,
    /// None, for a query that matches everything.
    pub criteria: SmallVec<[Intersection<'a>; 1]>,
    /// The work so far. It does not depend on how the index lies in files, so every replica counts the same.
    pub steps: u64,
}

pub(super) struct Intersection<'a> {
    pub criterion: &'a Criterion,
    /// Each tag is a clause of one term. The types together are one more, which any of them satisfies.
    clauses: SmallVec<[SmallVec<[TermCursor; 1]>; 1]>,
    /// Nothing below this is left to match.
    pub bound: u64,
}

impl<'a> Matcher<'a> {
    pub fn new(view: &'a View, log: LogId, query: &'a Query, from: u64) -> Self {
        // Most searches from the start need the runs, so they do not ask.
        let is_in_memory = from > 0 && from >= view.stored.head(log);
        let retagged = view.is_retagged(log);
        let cursor = |term, retagged: bool| TermCursor {
            term,
            runs: is_in_memory.then(Sifted::new),
            layer: 0,
            chunk: Chunk::new(),
            added: (!retagged).then_some(END),
        };
        let intersection = |criterion: &'a Criterion| {
            let tags = criterion.tags.iter().map(|tag| [cursor(postings::tag_term(tag), retagged)].into());
            let kinds = criterion.kinds.iter().map(|kind| cursor(postings::kind_term(kind), false));
            let kinds = (!criterion.kinds.is_empty()).then(|| kinds.collect());
            Intersection { criterion, clauses: tags.chain(kinds).collect(), bound: 0 }
        };
        let mut seen = BTreeSet::new();
        let is_new =
            |each: &&'a Criterion| query.criteria.len() == 1 || seen.insert((&each.tags, &each.kinds));
        let criteria = if query.matches_all() {
            SmallVec::new()
        } else {
            query.criteria.iter().filter(is_new).map(intersection).collect()
        };
        Self { view, log, criteria, steps: 0 }
    }

    /// One round of leapfrog. Returns `from` if that is a candidate, and otherwise a higher position below
    /// which there is none. `from` must not fall from call to call.
    pub fn leap(&mut self, from: u64) -> Result<u64, Fault> {
        let mut least = None;
        self.steps += 1 + self.criteria.len() as u64 / 8;
        for criterion in &mut self.criteria {
            if criterion.bound <= from {
                criterion.leap(self.view, self.log, from)?;
                self.steps += criterion.criterion.terms() as u64;
            }
            least = Some(criterion.bound.min(least.unwrap_or(END)));
        }
        Ok(least.unwrap_or(from))
    }
}

impl Intersection<'_> {
    fn leap(&mut self, view: &View, log: LogId, from: u64) -> Result<(), Fault> {
        self.bound = from;
        for clause in &mut self.clauses {
            let mut least = END;
            for cursor in clause {
                least = least.min(cursor.seek(view, log, self.bound)?);
            }
            self.bound = least;
            if least == END {
                break;
            }
        }
        Ok(())
    }
}

struct TermCursor {
    term: u64,
    /// The runs that may hold more, once their filters have been asked. The last has the lowest positions.
    runs: Option<Sifted>,
    /// The oldest layer in memory that may.
    layer: usize,
    chunk: Chunk,
    /// The next position that gained the term by retagging, once looked up.
    added: Option<u64>,
}

impl TermCursor {
    /// The first position with the term, from `from` on.
    fn seek(&mut self, view: &View, log: LogId, from: u64) -> Result<u64, Fault> {
        if self.added.is_none_or(|added| added < from) {
            let range = (self.term, Position(from))..(self.term, Position(END));
            let row = view.scan::<AddedTag>(log, range).next().transpose()?;
            self.added = Some(row.map_or(END, |((_, position), _)| position.0));
        }
        if self.chunk.last().is_none_or(|&last| last < from) {
            self.chunk = self.next_chunk(view, log, from)?;
        }
        let indexed = self.chunk[self.chunk.partition_point(|&position| position < from)];
        Ok(indexed.min(self.added.unwrap_or(END)))
    }

    /// A chunk that reaches `from`. When the layers run out, that is [`END`] alone.
    fn next_chunk(&mut self, view: &View, log: LogId, from: u64) -> Result<Chunk, Fault> {
        let runs = view.stored.runs(Tree::Index);
        let sifted = match &mut self.runs {
            Some(sifted) => sifted,
            unknown => unknown.insert(postings::sift(view, log, self.term, from)?),
        };
        while let Some(at) = sifted.pop() {
            if let Some(chunk) = postings::find(&view.context, &runs[at], log, self.term, from)? {
                // Only a term's last chunk in a run is not full.
                sifted.extend((chunk.len() == postings::CHUNK_POSITIONS).then_some(at));
                return Ok(chunk);
            }
        }
        for recent in view.recent().rev().skip(self.layer) {
            if let Some(chunk) = recent.find(log, |recent| recent.postings.chunk(self.term, from)) {
                return Ok(chunk);
            }
            self.layer += 1;
        }
        Ok(Chunk::from_slice(&[END]))
    }
}
