//! One Bloom filter of all terms in the index, so that a search for a term that a log has never had asks no run.
//!
//! Conditions often name a new tag. Each run's own filter can rule that out, but in a large index those miss every cache,
//! and each false positive reads the disk. This filter has a fixed size, so it rules out fewer terms as it fills. It is only
//! in memory, and no result depends on it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::context::Context;
use super::postings;
use super::run::{BlockCache, Claim, Run, Traversal};
use crate::fault::Fault;
use crate::model::LogId;

/// Spreads one term of many logs over the filter.
const LOG_MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct AllTerms {
    bytes: usize,
    /// The first job that adds a term makes them, as that would hold up the node's thread.
    words: OnceLock<Box<[AtomicU64]>>,
    /// Whether it has the terms of the runs that are older than it.
    is_whole: AtomicBool,
    _claim: Claim,
}

impl AllTerms {
    pub fn new(cache: &BlockCache, bytes: usize) -> Self {
        Self { bytes, words: OnceLock::new(), is_whole: AtomicBool::new(false), _claim: cache.claim(bytes) }
    }

    /// Adds the terms of `runs`, which were all that the index had when checkpoints began to add theirs.
    pub fn complete(&self, context: &Context, runs: &[Arc<Run>]) -> Result<(), Fault> {
        for run in runs {
            let mut pass = Traversal::new(run, context);
            while pass.advance()? {
                let (log, term) = postings::term_of(&pass.key).ok_or_else(|| run.malformed())?;
                self.add(log, term);
            }
        }
        self.is_whole.store(true, Release);
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole.load(Acquire)
    }

    pub fn add(&self, log: LogId, term: u64) {
        let (word, bits) = self.place(log, term);
        if word.load(Relaxed) & bits != bits {
            word.fetch_or(bits, Relaxed);
        }
    }

    /// Whether it is sure that no run has `term`.
    pub fn rules_out(&self, log: LogId, term: u64) -> bool {
        let place = self.is_whole().then(|| self.place(log, term));
        place.is_some_and(|(word, bits)| word.load(Relaxed) & bits != bits)
    }

    /// A term is a hash already. Its top bits pick the word, so adding a run goes through memory in order.
    fn place(&self, log: LogId, term: u64) -> (&AtomicU64, u64) {
        let hash = term.wrapping_add(log.0.wrapping_mul(LOG_MIXER));
        let count = self.bytes.div_ceil(size_of::<u64>());
        let words = self.words.get_or_init(|| (0..count).map(|_| AtomicU64::new(0)).collect());
        let bits = [0, 6, 12].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63));
        (&words[((u128::from(hash) * count as u128) >> 64) as usize], bits)
    }
}
