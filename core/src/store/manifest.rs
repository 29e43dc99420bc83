//! The manifest, which names everything in a checkpoint. Replacing it is the store's only commit point.
//!
//! The file is [`codec::seal`] of a [`Manifest`], with the magic `QMAN`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::all_terms::AllTerms;
use super::catalog::Catalog;
use super::file::{Contents, FileId, Name};
use super::objects::{Hold, Outlined};
use super::purge::Purges;
use super::run::{Run, RunRecord, Tree};
use super::segment::{Segment, SegmentRecord};
use super::tables::LogState;
use crate::codec::{self, Version, layout};
use crate::disk::Files;
use crate::fault::Fault;
use crate::model::{EntryId, LogId};

pub(super) const MANIFEST: &str = "manifest";
/// Where [`Files::replace`] prepares it.
pub(super) const DRAFT: &str = "manifest.draft";
const MAGIC: [u8; 4] = *b"QMAN";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Manifest {
    /// Part of every file's name. It rises with each transfer, so new files never meet old ones.
    pub generation: u64,
    pub applied: EntryId,
    /// Empty from format 2 on; see [`super::catalog`].
    pub logs: Vec<(LogId, LogState)>,
    /// The runs of rows, and those of the index, each oldest first.
    pub runs: [Vec<RunRecord>; 2],
    /// By log, and then by position.
    pub segments: Vec<SegmentRecord>,
    pub shed: Shed,
    /// The format of the newest rows. A release that lacks it cannot open the manifest.
    pub version: Version,
    pub purges: Purges,
    /// Only in a backup, which has them as files: the name and the contents of each object.
    pub objects: Vec<(String, Contents)>,
}

/// Bytes of events that were trimmed or destroyed after runs had recorded them. They stand for the dead
/// entries in those runs, which nobody counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Shed {
    pub bytes: u64,
    /// What `bytes` was when all runs of each tree were last merged.
    pub merged: [u64; 2],
    /// The size of the shared blocks that outlines have replaced, and what it was when the rows were last merged so.
    pub outlined: u64,
    pub outlined_merged: u64,
}

layout! {
    struct Manifest {
        generation: u64,
        applied: EntryId,
        logs: Vec<(LogId, LogState)>,
        runs: [Vec<RunRecord>; 2],
        segments: Vec<SegmentRecord>,
        shed: Shed,
        #[since(2, else = Version::FIRST)]
        version: Version,
        #[since(2, else = Purges::default())]
        purges: Purges,
        #[since(2, "an object store", else = Vec::new())]
        objects: Vec<(String, Contents)>,
    }
    struct Shed {
        bytes: u64,
        merged: [u64; 2],
        #[since(2, else = 0)]
        outlined: u64,
        #[since(2, else = 0)]
        outlined_merged: u64,
    }
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        codec::seal(MAGIC, self.version, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        codec::unseal(MAGIC, bytes).map_err(|error| error.in_file(MANIFEST))
    }

    /// `None` if the directory holds no store. A store's first file is its manifest, so any other without
    /// it is damage.
    pub fn load(files: &Files) -> Result<Option<Self>, Fault> {
        if !files.exists(MANIFEST)? && files.list()?.iter().all(|file| Name::parse(file).is_none()) {
            return Ok(None);
        }
        Self::decode(&files.read_all(MANIFEST)?).map(Some)
    }

    /// Makes this the checkpoint. The contents of its files must be synced already.
    pub fn commit(&self, files: &Files) -> Result<(), Fault> {
        // Changes of names reach the disk in any order, and the manifest must not get there first.
        files.sync_dir()?;
        files.replace(MANIFEST, &self.encode())
    }

    /// Every run and segment, in the order of a transfer.
    pub fn files(&self) -> impl Iterator<Item = (Name, Contents)> {
        let generation = self.generation;
        let run = move |run: &RunRecord| {
            (Name { generation, id: FileId::Run(run.number), revision: 0 }, run.contents)
        };
        let segments = self.segments.iter().map(move |segment| (segment.name(generation), segment.contents));
        self.runs.iter().flatten().map(run).chain(segments)
    }
}

/// Segments by log and first position.
pub(super) type Segments = BTreeMap<(LogId, u64), Segment>;

/// A manifest's files, open and pinned.
#[derive(Clone)]
pub(super) struct Stored {
    pub applied: EntryId,
    pub logs: Catalog,
    pub runs: [Vec<Arc<Run>>; 2],
    /// If there is one, a checkpoint adds its terms to it.
    pub all_terms: Option<Arc<AllTerms>>,
    pub segments: Arc<Segments>,
    pub outlined: Arc<BTreeMap<LogId, Outlined>>,
    pub hold: Hold,
    /// The size of the events that `logs` keep.
    pub kept_bytes: u64,
    pub shed: Shed,
    pub version: Version,
    pub purges: Purges,
}

impl Stored {
    /// Oldest first.
    pub fn runs(&self, tree: Tree) -> &[Arc<Run>] {
        &self.runs[tree as usize]
    }

    pub fn segments(&self, log: LogId) -> impl Iterator<Item = &Segment> {
        self.segments.range((log, 0)..=(log, u64::MAX)).map(|(_, segment)| segment)
    }

    /// `None` if the event is in a [`super::segment::SharedBlock`].
    pub fn segment_at(&self, log: LogId, position: u64) -> Option<&Segment> {
        let (_, segment) = self.segments.range((log, 0)..=(log, position)).next_back()?;
        Some(segment).filter(|segment| position < segment.record.end)
    }

    /// The first position of `log` that is still only in memory.
    pub fn head(&self, log: LogId) -> u64 {
        self.logs.get(&log).map_or(0, |state| state.head)
    }

    pub fn manifest(&self, generation: u64) -> Manifest {
        Manifest {
            generation,
            applied: self.applied,
            logs: self
                .logs
                .iter()
                .take_while(|_| self.version.is_first())
                .map(|(log, state)| (*log, *state))
                .collect(),
            runs: self.runs.each_ref().map(|runs| runs.iter().map(|run| run.record).collect()),
            segments: self.segments.values().map(|segment| segment.record).collect(),
            shed: self.shed,
            version: self.version,
            purges: self.purges.clone(),
            objects: Vec::new(),
        }
    }
}
