//! The job that makes one run of several neighbours, leaving out what nothing can read any more.
//!
//! It only makes a synced file. The store swaps that in, and the next manifest makes the swap durable.

use std::hint::select_unpredictable;
use std::sync::Arc;

use super::catalog::Catalog;
use super::context::Context;
use super::file::FileId;
use super::layers::Layers;
use super::manifest::Shed;
use super::postings::{self, Chunk, PostingWriter};
use super::purge::Surveyed;
use super::run::{Access, Run, RunWriter, Traversal, Tree};
use super::tables;
use crate::fault::Fault;

/// Why runs are merged.
pub(super) enum Purpose {
    /// Their tier is full, and the output belongs to the next.
    Tier,
    /// Trims, destroys and outlines have left much in them, or reads have to look in too many. It takes every run of the
    /// tree, and has the bytes shed as of `logs`.
    Whole(Shed),
    Purge(Surveyed),
}

pub(super) struct Merge {
    pub tree: Tree,
    /// No input is of a higher one.
    pub tier: u8,
    pub purpose: Purpose,
    pub inputs: Vec<Arc<Run>>,
    /// Whether no run is older than the inputs, so that a tombstone has nothing left to hide.
    pub is_oldest: bool,
    /// The logs as of the last checkpoint. A later trim does not count: after a crash, the entries before
    /// it are applied again, and must find what they found the first time.
    pub logs: Catalog,
    pub number: u64,
    /// If not, an output in the index stays out of the page cache.
    pub is_searched: bool,
}

impl Merge {
    pub fn run(&self, context: &Context) -> Result<Option<Arc<Run>>, Fault> {
        tracing::debug!(rare = "merge");
        let output = match self.tree {
            Tree::Rows => self.merge_rows(context),
            Tree::Index => self.merge_index(context),
        };
        if let Err(Fault::DiskFull { .. } | Fault::Damaged { .. }) = output {
            context.files.remove(&context.name(FileId::Run(self.number)).to_string())?;
        }
        output
    }

    fn output_tier(&self) -> u8 {
        self.tier.saturating_add(matches!(self.purpose, Purpose::Tier).into())
    }

    /// Whether a run that is older than the inputs may have a row under `key`, which a tombstone must go on hiding.
    fn may_hide(&self, key: &[u8]) -> bool {
        let is_surveyed = |surveyed: &Surveyed| {
            key.get(..tables::PREFIX_BYTES).is_some_and(|prefix| surveyed.prefixes.contains(prefix))
        };
        !self.is_oldest && !matches!(&self.purpose, Purpose::Purge(surveyed) if is_surveyed(surveyed))
    }

    fn merge_rows(&self, context: &Context) -> Result<Option<Arc<Run>>, Fault> {
        let mut layers = Layers::seek(context, [], &self.inputs, Access::Direct, &[])?;
        let mut writer = RunWriter::new(context, Tree::Rows, self.number);
        while let Some(entry) = layers.next(context)? {
            context.files.give_way();
            if tables::is_alive(&self.logs, entry.key()) {
                let value = entry.value(context)?;
                if value.is_some() || self.may_hide(entry.key()) {
                    writer.add(entry.key(), value.as_deref())?;
                }
            }
        }
        writer.finish(self.output_tier())
    }

    /// An older run has lower positions, so of two that stand on one term it goes first.
    fn merge_index(&self, context: &Context) -> Result<Option<Arc<Run>>, Fault> {
        let mut writer = PostingWriter::new(context, self.number, self.is_searched);
        let mut passes = Vec::from_iter(self.inputs.iter().map(|run| Traversal::new(run, context)));
        let mut terms: Vec<_> = passes.iter_mut().map(next_term).collect::<Result<_, _>>()?;
        let mut positions = Chunk::new();
        while let Some(at) = least(&terms) {
            let pass = &mut passes[at];
            let decoded = postings::decode(&pass.key, &pass.value, &mut positions);
            let (log, term) = decoded.ok_or_else(|| pass.run.malformed())?;
            if let Some(state) = self.logs.get(&log) {
                writer.add(log, term, &positions, state.tail)?;
            }
            terms[at] = next_term(pass)?;
        }
        writer.finish(self.output_tier())
    }
}

/// Past every log and term, as no log has the last id.
const END: u128 = u128::MAX;

/// The place of the first of the least. Terms are hashes, so a branch on their order would be mispredicted half the time.
fn least(terms: &[u128]) -> Option<usize> {
    let lesser = |least: (usize, u128), (at, &term)| select_unpredictable(term < least.1, (at, term), least);
    let (at, term) = terms.iter().enumerate().fold((0, END), lesser);
    (term < END).then_some(at)
}

/// Moves on, and gives the log and the term of that entry as one number.
#[inline]
fn next_term(pass: &mut Traversal) -> Result<u128, Fault> {
    if !pass.advance()? {
        return Ok(END);
    }
    pass.key.first_chunk().map(|start| u128::from_be_bytes(*start)).ok_or_else(|| pass.run.malformed())
}
