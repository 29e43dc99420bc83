//! The job that makes one run of several neighbours, leaving out what nothing can read any more.
//!
//! It only makes a synced file. The store swaps that in, and the next manifest makes the swap durable.

use std::sync::Arc;

use super::catalog::Catalog;
use super::context::Context;
use super::file::FileId;
use super::layers::Layers;
use super::manifest::Shed;
use super::postings::{self, PostingWriter};
use super::purge::Surveyed;
use super::run::{Access, Run, RunWriter, Tree};
use super::tables;
use crate::fault::Fault;

/// Why runs are merged.
pub(super) enum Purpose {
    /// Their tier is full, and the output belongs to the next.
    Tier,
    /// Trims, destroys and outlines have left much in them. It takes every run of the tree, and has the bytes shed as of `logs`.
    Space(Shed),
    Purge(Surveyed),
}

pub(super) struct Merge {
    pub tree: Tree,
    /// The tier of the first input.
    pub tier: u8,
    pub purpose: Purpose,
    pub inputs: Vec<Arc<Run>>,
    /// Whether no run is older than the inputs, so that a tombstone has nothing left to hide.
    pub is_oldest: bool,
    /// The logs as of the last checkpoint. A later trim does not count: after a crash, the entries before
    /// it are applied again, and must find what they found the first time.
    pub logs: Catalog,
    pub number: u64,
}

impl Merge {
    pub fn run(&self, context: &Context) -> Result<Option<Arc<Run>>, Fault> {
        tracing::debug!(rare = "merge");
        let layers = Layers::seek(context, [], &self.inputs, Access::Direct, &[])?;
        let output = match self.tree {
            Tree::Rows => self.merge_rows(context, layers),
            Tree::Index => self.merge_index(context, layers),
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

    fn merge_rows(&self, context: &Context, mut layers: Layers) -> Result<Option<Arc<Run>>, Fault> {
        let mut writer = RunWriter::new(context, Tree::Rows, self.number);
        while let Some(entry) = layers.next(context)? {
            if tables::is_alive(&self.logs, entry.key()) {
                let value = entry.value(context)?;
                if value.is_some() || self.may_hide(entry.key()) {
                    writer.add(entry.key(), value.as_deref())?;
                }
            }
        }
        writer.finish(self.output_tier())
    }

    fn merge_index(&self, context: &Context, mut layers: Layers) -> Result<Option<Arc<Run>>, Fault> {
        let mut writer = PostingWriter::new(context, self.number);
        while let Some(entry) = layers.next(context)? {
            let decoded = entry.value(context)?.and_then(|gaps| postings::decode(entry.key(), &gaps));
            let (log, term, positions) = decoded.ok_or_else(|| entry.malformed())?;
            if let Some(state) = self.logs.get(&log) {
                writer.add(log, term, &positions, state.tail)?;
            }
        }
        writer.finish(self.output_tier())
    }
}
