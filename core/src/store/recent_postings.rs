//! The index of one log's recent events.
//!
//! Filing a posting costs more than the rest of storing its event, so it waits until a query comes.

use parking_lot::RwLock;

use super::postings::{CHUNK_POSITIONS, Chunk};
use crate::disk::Files;

/// Bounds what the first query has to wait for.
const MOST_UNFILED: usize = 1 << 15;

/// So few postings are quicker to go through than to file. Among many logs, most have no more.
const FEW: usize = 64;

/// A checkpoint sorts about this many postings at a time.
const SORTED_AT_ONCE: usize = 1024;

/// A term and a position.
type Posting = (u64, u64);

#[derive(Default)]
pub(super) struct RecentPostings(RwLock<Postings>);

#[derive(Default)]
struct Postings {
    /// For each term, the positions that have it, rising.
    #[expect(
        clippy::disallowed_types,
        reason = "it is only looked up in, or sorted; clients choose the terms, so its hash needs a secret"
    )]
    filed: std::collections::HashMap<u64, Chunk, foldhash::fast::RandomState>,
    /// All later than the others.
    unfiled: Vec<Posting>,
    /// Those that piled up with no query, sorted, in order of age.
    sorted: Vec<Vec<Posting>>,
}

impl RecentPostings {
    /// How many terms have been filed, unless finding out would mean a wait.
    pub fn terms(&self) -> Option<usize> {
        Some(self.0.try_read()?.filed.len())
    }

    pub fn reserve(&mut self, terms: usize) {
        self.0.get_mut().filed.reserve(terms);
    }

    pub fn add(&mut self, terms: impl Iterator<Item = u64>, position: u64) {
        let Postings { unfiled, sorted, .. } = self.0.get_mut();
        unfiled.extend(terms.map(|term| (term, position)));
        if unfiled.len() >= MOST_UNFILED {
            unfiled.sort_unstable();
            unfiled.dedup();
            sorted.push(unfiled.clone());
            unfiled.clear();
        }
    }

    /// The next few positions with `term`, starting at `from`.
    pub fn chunk(&self, term: u64, from: u64) -> Option<Chunk> {
        let mut postings = self.0.read();
        if postings.filed.is_empty() && postings.sorted.is_empty() && postings.unfiled.len() <= FEW {
            let found = postings.unfiled.iter().filter(|&&(of, at)| of == term && at >= from);
            let mut chunk: Chunk = found.map(|&(_, position)| position).collect();
            chunk.dedup();
            return (!chunk.is_empty()).then_some(chunk);
        }
        if !postings.unfiled.is_empty() {
            drop(postings);
            self.0.write().file();
            postings = self.0.read();
        }
        let filed =
            postings.filed.get(&term).map_or(&[][..], |all| &all[all.partition_point(|&at| at < from)..]);
        let mut chunk = Chunk::from_slice(&filed[..filed.len().min(CHUNK_POSITIONS)]);
        let mut taken = 0;
        for sorted in &postings.sorted {
            let rest = sorted[sorted.partition_point(|&posting| posting < (term, from))..].iter();
            let found = rest.take_while(|(of, _)| *of == term).take(CHUNK_POSITIONS - taken);
            chunk.extend(found.inspect(|_| taken += 1).map(|&(_, position)| position));
            if taken == CHUNK_POSITIONS {
                break;
            }
        }
        if taken > 0 {
            chunk.sort_unstable();
            chunk.truncate(CHUNK_POSITIONS);
        }
        (!chunk.is_empty()).then_some(chunk)
    }

    /// Every posting of a layer that is frozen, in order. `events` is how many the log has there.
    pub fn all(&self, events: usize, files: &Files) -> impl Iterator<Item = Posting> {
        let mut postings = self.0.write();
        // Or the next query would wait for the copy below.
        if !postings.filed.is_empty() {
            postings.file();
        }
        let postings = parking_lot::RwLockWriteGuard::downgrade(postings);
        // Terms are hashes, so their top bits deal them out evenly.
        let count = events.div_ceil(SORTED_AT_ONCE / 2).max(1);
        let mut piles = vec![Vec::new(); count];
        let filed = postings.filed.iter().flat_map(|(&term, all)| all.iter().map(move |&at| (term, at)));
        let others = postings.sorted.iter().flatten().chain(&postings.unfiled).copied();
        for (number, posting) in filed.chain(others).enumerate() {
            piles[(((posting.0 >> 32) * count as u64) >> 32) as usize].push(posting);
            if number % SORTED_AT_ONCE == SORTED_AT_ONCE - 1 {
                files.give_way();
            }
        }
        drop(postings);
        piles.into_iter().flat_map(|mut pile| {
            // This sort merges the stretches that are in order already.
            pile.sort();
            pile.dedup();
            pile
        })
    }
}

impl Postings {
    fn file(&mut self) {
        for (term, position) in self.unfiled.drain(..) {
            let positions = self.filed.entry(term).or_default();
            // An event may have a tag twice.
            if positions.last() != Some(&position) {
                positions.push(position);
            }
        }
    }
}
