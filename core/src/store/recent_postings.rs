//! The index of one log's recent events.
//!
//! Filing a posting in a map costs more than the rest of storing its event. So new postings are only listed, and then
//! dealt many at a time into piles, by the top bits of their terms. A pile is filed when a query comes to it, and a
//! checkpoint sorts one pile at a time.

use parking_lot::{RwLock, RwLockWriteGuard};

use super::postings::{CHUNK_POSITIONS, Chunk};

const PILES: usize = 256;
/// A log with fewer postings has at most one pile. Among many logs, most do.
const DEALT_FROM: usize = 4096;

/// In the list, and in one pile. They bound what a query has to wait for.
const MOST_UNDEALT: usize = 4096;
const MOST_UNFILED: usize = 1024;
/// So few postings are quicker to go through than to deal or to file.
const FEW: usize = 32;

/// A term and a position.
type Posting = (u64, u64);

pub(super) struct RecentPostings(RwLock<Piles>);

struct Piles {
    /// In order of term.
    piles: Vec<Pile>,
    dealt: usize,
    /// All later than those, or the same.
    undealt: Vec<Posting>,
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
        Self(RwLock::new(Piles { piles: Vec::new(), dealt: 0, undealt: Vec::with_capacity(FEW / 2) }))
    }

    #[inline]
    pub fn add(&mut self, term: u64, position: u64) {
        let piles = self.0.get_mut();
        piles.undealt.push((term, position));
        if piles.undealt.len() >= MOST_UNDEALT {
            piles.deal();
        }
    }

    /// The next few positions with `term`, starting at `from`.
    pub fn chunk(&self, term: u64, from: u64) -> Option<Chunk> {
        let mut piles = self.0.read();
        if piles.undealt.len() > FEW || piles.of(term).is_some_and(|pile| pile.unfiled.len() > FEW) {
            drop(piles);
            let mut changed = self.0.write();
            changed.deal();
            let at = changed.place(term);
            changed.piles[at].file();
            piles = RwLockWriteGuard::downgrade(changed);
        }
        let pile = piles.of(term);
        let filed = pile.and_then(|pile| pile.filed.get(&term)).map_or(&[][..], |all| all);
        let filed = &filed[filed.partition_point(|&at| at < from)..];
        let mut chunk = Chunk::from_slice(&filed[..filed.len().min(CHUNK_POSITIONS)]);
        if filed.len() < CHUNK_POSITIONS {
            let later = pile.iter().flat_map(|pile| &pile.unfiled).chain(&piles.undealt);
            later.filter(|&&(of, at)| of == term && at >= from).for_each(|&(_, at)| push_new(&mut chunk, at));
        }
        (!chunk.is_empty()).then_some(chunk)
    }

    /// Every posting, in order.
    pub fn all(&self) -> impl Iterator<Item = Posting> {
        let count = {
            let mut piles = self.0.write();
            piles.deal();
            piles.piles.len()
        };
        (0..count).flat_map(|at| {
            let mut postings = self.0.read().piles[at].postings();
            // Each term's positions are in order already, and this sort keeps them so.
            postings.sort_by_key(|&(term, _)| term);
            postings.dedup();
            postings
        })
    }
}

impl Piles {
    fn place(&self, term: u64) -> usize {
        (((term >> 32) * self.piles.len() as u64) >> 32) as usize
    }

    fn of(&self, term: u64) -> Option<&Pile> {
        self.piles.get(self.place(term))
    }

    fn deal(&mut self) {
        self.dealt += self.undealt.len();
        let count = if self.dealt < DEALT_FROM { 1 } else { PILES };
        if self.piles.len() < count {
            self.undealt.splice(..0, self.piles.drain(..).flat_map(|pile| pile.postings()));
            self.piles = (0..count).map(|_| Pile::default()).collect();
        }
        for &posting in &self.undealt {
            let at = self.place(posting.0);
            let pile = &mut self.piles[at];
            pile.unfiled.push(posting);
            if pile.unfiled.len() >= MOST_UNFILED {
                pile.file();
            }
        }
        self.undealt.clear();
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
