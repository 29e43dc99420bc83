//! When to make the filter of [`AllTerms`], and when to drop it.
//!
//! The size of the runs' own filters stands for the number of terms here.

use std::sync::Arc;

use super::{Slot, Work};
use crate::store::Store;
use crate::store::all_terms::AllTerms;
use crate::store::run::Tree;

/// It takes one part in this many of the cache.
const CACHE_PARTS: usize = 2;

/// While the runs' filters are less than one part in this many of its size, they are quick enough.
const FEWEST_PARTS: u64 = 4;
/// Once they are this many times its size, it would let more than half of all terms pass.
const MOST_TIMES: u64 = 8;

/// One search that finds nothing pays for gathering the terms of this much filter.
const BYTES_PER_MISS: u64 = 128;

impl Store {
    /// A checkpoint adds its terms to the filter that there was when it began, so this acts only between two.
    pub(super) fn due_terms(&mut self) -> Option<(Slot, Work)> {
        if !self.is_free(Slot::Flush) || !self.is_free(Slot::Terms) {
            return None;
        }
        let (context, stored) = (&self.view.context, &mut self.view.stored);
        let bytes = context.limits.cache_bytes / CACHE_PARTS;
        let filter_bytes: u64 = stored.runs(Tree::Index).iter().map(|run| run.filter_bytes).sum();
        let is_of_use = (1 + bytes as u64 / FEWEST_PARTS..bytes as u64 * MOST_TIMES).contains(&filter_bytes);
        if let Some(all_terms) = &stored.all_terms {
            // A term never leaves it, so trims would fill it with dead ones.
            let is_half_dead = self.schedule.gathered_bytes > 2 * filter_bytes;
            if is_of_use && !is_half_dead && all_terms.is_whole() {
                return None;
            }
            Arc::make_mut(stored).all_terms = None;
        }
        if !is_of_use || !context.searches.misses.pay(filter_bytes.div_ceil(BYTES_PER_MISS)) {
            return None;
        }
        tracing::debug!(rare = "terms_gathered");
        let all_terms = Arc::new(AllTerms::new(&context.cache, bytes));
        Arc::make_mut(stored).all_terms = Some(all_terms.clone());
        self.schedule.gathered_bytes = filter_bytes;
        Some((Slot::Terms, Work::Terms(all_terms, stored.runs(Tree::Index).to_vec())))
    }
}
