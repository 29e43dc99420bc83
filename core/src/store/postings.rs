//! The entries of the index, which lead from a tag or a type to positions.
//!
//! A *term* is a 64-bit hash of a tag or a type. Two may collide, so the index only proposes events.
//!
//! An entry holds a chunk of one term's positions. Its key is the log, the term and the chunk's last
//! position, each as eight big-endian bytes, so a seek lands on the one chunk that can hold a position. Its
//! value is the gaps from that position down to the first, as varints: nothing, for a tag used once.

use std::sync::Arc;

use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::context::Context;
use super::run::{Run, RunWriter, Sifted, Tree};
use super::{Key, View, varint};
use crate::fault::Fault;
use crate::model::{EventRef, LogId, Tag};

pub(super) const TERM_PREFIX_BYTES: usize = 16;
pub(super) const CHUNK_POSITIONS: usize = 128;

/// Rising positions.
pub(super) type Chunk = SmallVec<[u64; 2]>;

/// The number under which the index files `tag`: the xxh3 of its value, seeded with that of its key.
pub fn tag_term(tag: &Tag) -> u64 {
    pair_term(tag.borrowed())
}

pub(super) fn pair_term((key, value): (&[u8], &[u8])) -> u64 {
    xxh3_64_with_seed(value, xxh3_64(key))
}

/// Every term that `event` is filed under.
pub fn terms_of(event: &EventRef) -> impl Iterator<Item = u64> {
    event.tags.iter().copied().map(pair_term).chain([kind_term(event.kind)])
}

/// The number under which the index files events of the type `kind`: its xxh3.
pub fn kind_term(kind: &str) -> u64 {
    xxh3_64(kind.as_bytes())
}

fn key(log: LogId, term: u64, position: u64) -> [u8; 24] {
    let mut key = [0; 24];
    key.copy_from_slice([log.0, term, position].map(u64::to_be_bytes).as_flattened());
    key
}

/// The log and the term of an entry. Its positions take the place of those in `chunk`.
#[inline]
pub(super) fn decode(mut key: &[u8], mut gaps: &[u8], chunk: &mut Chunk) -> Option<(LogId, u64)> {
    let (log, term, mut position) = <(LogId, u64, u64)>::read(&mut key)?;
    chunk.clear();
    chunk.reserve(1 + gaps.len());
    chunk.push(position);
    while !gaps.is_empty() {
        position = position.checked_sub(varint::read(&mut gaps)?)?;
        chunk.push(position);
    }
    chunk.reverse();
    Some((log, term))
}

/// The log and the term in the key of an entry.
pub(super) fn term_of(mut key: &[u8]) -> Option<(LogId, u64)> {
    Key::read(&mut key)
}

/// The places of the runs that may have `term` from `from` on, newest first.
pub(super) fn sift(view: &View, log: LogId, term: u64, from: u64) -> Result<Sifted, Fault> {
    let View { context, stored, .. } = view;
    if stored.all_terms.as_ref().is_some_and(|all_terms| all_terms.rules_out(log, term)) {
        return Ok(Sifted::new());
    }
    let sifted = Run::sift(stored.runs(Tree::Index), context, Tree::Index, &key(log, term, from))?;
    context.searches.note(sifted.len());
    Ok(sifted)
}

/// The first chunk of `term` in `run` that reaches `from`.
pub(super) fn find(
    context: &Context,
    run: &Arc<Run>,
    log: LogId,
    term: u64,
    from: u64,
) -> Result<Option<Chunk>, Fault> {
    let (key, mut chunk) = (key(log, term, from), Chunk::new());
    let entry = run.find(context, &key, |found, gaps| decode(found, gaps, &mut chunk))?;
    entry.map(|decoded| decoded.map(|_| chunk).ok_or_else(|| run.malformed())).transpose()
}

/// Writes a run of the index from postings in order, in chunks as full as they can be.
pub(super) struct PostingWriter<'a> {
    run: RunWriter<'a>,
    term: (LogId, u64),
    positions: Vec<u64>,
    gaps: Vec<u8>,
}

impl<'a> PostingWriter<'a> {
    pub fn new(context: &'a Context, number: u64, is_cached: bool) -> Self {
        Self {
            run: RunWriter::new(context, Tree::Index, number).cached_if(is_cached),
            term: Default::default(),
            positions: Vec::new(),
            gaps: Vec::new(),
        }
    }

    /// Adds those of `positions` that are not below `tail`.
    #[inline]
    pub fn add(&mut self, log: LogId, term: u64, positions: &[u64], tail: u64) -> Result<(), Fault> {
        for &position in positions.iter().filter(|&&position| position >= tail) {
            if self.term != (log, term) || self.positions.len() == CHUNK_POSITIONS {
                self.end_chunk()?;
                self.term = (log, term);
            }
            self.positions.push(position);
        }
        Ok(())
    }

    pub fn finish(mut self, tier: u8) -> Result<Option<Arc<Run>>, Fault> {
        self.end_chunk()?;
        self.run.finish(tier)
    }

    fn end_chunk(&mut self) -> Result<(), Fault> {
        let Some(&last) = self.positions.last() else { return Ok(()) };
        self.gaps.clear();
        for pair in self.positions.windows(2).rev() {
            varint::write(pair[1] - pair[0], &mut self.gaps);
        }
        self.positions.clear();
        self.run.add(&key(self.term.0, self.term.1, last), Some(&self.gaps))
    }
}
