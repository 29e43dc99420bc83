//! The index of one log's recent events.
//!
//! Filing a posting in a map costs more than the rest of storing its event. So postings are only dealt into piles, by
//! the top bits of their terms. A pile is filed when a query comes to it, and a checkpoint sorts one pile at a time.

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::postings::{CHUNK_POSITIONS, Chunk};

const PILES: usize = 256;
/// A log with fewer postings has one pile. Among many logs, most do.
const DEALT_FROM: usize = 4096;

/// In one pile. It bounds what a query has to wait for.
const MOST_UNFILED: usize = 1024;
/// So few postings are quicker to go through than to file.
const FEW: usize = 32;

/// A term and a position.
type Posting = (u64, u64);

pub(super) struct RecentPostings {
    /// In order of term.
    piles: SmallVec<[RwLock<Pile>; 1]>,
    count: usize,
}

#[derive(Default)]
struct Pile {
    /// For each term, the positions that have it, rising.
    #[expect(
        clippy::disallowed_types,
        reason = "it is only looked up in, or sorted; clients choose the terms, so its hash needs a secret"
    )]
    filed: std::collections::HashMap<u64, Chunk, foldhash::fast::RandomState>,
    /// All later than those, or the same: an event may have a tag twice.
    unfiled: Vec<Posting>,
}

impl RecentPostings {
    pub fn new() -> Self {
        Self { piles: [RwLock::default()].into(), count: 0 }
    }

    pub fn add(&mut self, term: u64, position: u64) {
        self.count += 1;
        if self.count == DEALT_FROM {
            let earlier = Vec::from_iter(self.all());
            self.piles = (0..PILES).map(|_| RwLock::default()).collect();
            earlier.into_iter().for_each(|posting| self.deal(posting));
        }
        self.deal((term, position));
    }

    #[inline]
    fn deal(&mut self, posting: Posting) {
        let at = self.pile_of(posting.0);
        let pile = self.piles[at].get_mut();
        pile.unfiled.push(posting);
        if pile.unfiled.len() >= MOST_UNFILED {
            pile.file();
        }
    }

    fn pile_of(&self, term: u64) -> usize {
        (((term >> 32) * self.piles.len() as u64) >> 32) as usize
    }

    /// The next few positions with `term`, starting at `from`.
    pub fn chunk(&self, term: u64, from: u64) -> Option<Chunk> {
        let lock = &self.piles[self.pile_of(term)];
        let mut pile = lock.read();
        if pile.unfiled.len() > FEW {
            drop(pile);
            lock.write().file();
            pile = lock.read();
        }
        let filed = pile.filed.get(&term).map_or(&[][..], |all| &all[all.partition_point(|&at| at < from)..]);
        let mut chunk = Chunk::from_slice(&filed[..filed.len().min(CHUNK_POSITIONS)]);
        if filed.len() < CHUNK_POSITIONS {
            let unfiled = pile.unfiled.iter().filter(|&&(of, at)| of == term && at >= from);
            unfiled.for_each(|&(_, position)| push_new(&mut chunk, position));
        }
        (!chunk.is_empty()).then_some(chunk)
    }

    /// Every posting, in order.
    pub fn all(&self) -> impl Iterator<Item = Posting> {
        self.piles.iter().flat_map(|pile| {
            let mut postings = pile.read().postings();
            // Each term's positions are in order already, and this sort keeps them so.
            postings.sort_by_key(|&(term, _)| term);
            postings.dedup();
            postings
        })
    }
}

impl Pile {
    fn file(&mut self) {
        for (term, position) in self.unfiled.drain(..) {
            push_new(self.filed.entry(term).or_default(), position);
        }
    }

    fn postings(&self) -> Vec<Posting> {
        let mut postings = Vec::with_capacity(self.filed.len() + self.unfiled.len());
        for (&term, positions) in &self.filed {
            postings.extend(positions.iter().map(|&position| (term, position)));
        }
        postings.extend_from_slice(&self.unfiled);
        postings
    }
}

fn push_new(positions: &mut Chunk, position: u64) {
    if positions.last() != Some(&position) {
        positions.push(position);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn postings_read_as_a_sorted_set_whether_they_are_dealt_filed_or_neither() {
        for (seed, events_per_query) in [1, 7, 300, u64::MAX].into_iter().enumerate() {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            let terms = Vec::from_iter((0..3000).map(|_| random.u64(..)).chain([0, u64::MAX]).rev());
            let mut any_term = || {
                let among = [2, 20, terms.len()][random.usize(..3)];
                terms[random.usize(..among)]
            };
            let (mut postings, mut model) = (RecentPostings::new(), BTreeSet::new());
            for position in 0..DEALT_FROM as u64 {
                for term in [(); 3].map(|()| any_term()) {
                    postings.add(term, position);
                    model.insert((term, position));
                }
                if (position + 1) % events_per_query == 0 {
                    let (term, from) = (any_term(), any_term() % (position + 2));
                    let chunk = postings.chunk(term, from).unwrap_or_default();
                    let wanted = model.range((term, from)..=(term, u64::MAX)).map(|&(_, at)| at);
                    assert_eq!(chunk[..], Vec::from_iter(wanted.take(chunk.len().max(CHUNK_POSITIONS))));
                }
            }
            assert!(postings.all().eq(model));
        }
    }
}
