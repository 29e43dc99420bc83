//! One ordered pass over overlays and runs, in which the newest entry for a key hides the others.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use smallvec::SmallVec;

use super::context::Context;
use super::manifest::MANIFEST;
use super::recent::Overlay;
use super::run::{Access, Cursor, Run};
use super::tables::RowKey;
use crate::fault::Fault;

/// Stands on one entry of one layer.
pub(super) enum Source {
    Overlay { rows: Overlay, key: RowKey },
    Run(Cursor),
}

impl Source {
    pub fn key(&self) -> &[u8] {
        match self {
            Self::Overlay { key, .. } => key,
            Self::Run(cursor) => cursor.key(),
        }
    }

    /// `None` for a tombstone.
    pub fn value(&self, context: &Context) -> Result<Option<Cow<'_, [u8]>>, Fault> {
        match self {
            Self::Overlay { rows, key } => Ok(rows[key].as_deref().map(Cow::from)),
            Self::Run(cursor) => cursor.value(context),
        }
    }

    /// As [`Source::value`] being `None`, with no need to read a large one.
    pub fn is_tombstone(&self) -> bool {
        match self {
            Self::Overlay { rows, key } => rows[key].is_none(),
            Self::Run(cursor) => cursor.is_tombstone(),
        }
    }

    /// The fault of an entry here that does not decode.
    pub fn malformed(&self) -> Fault {
        match self {
            Self::Overlay { .. } => unwritten_malformed(),
            Self::Run(cursor) => cursor.run().malformed(),
        }
    }

    fn advance(&mut self, context: &Context) -> Result<bool, Fault> {
        match self {
            Self::Overlay { rows, key } => {
                Ok(first_key(rows, Bound::Excluded(key)).map(|next| *key = next).is_some())
            }
            Self::Run(cursor) => cursor.advance(context),
        }
    }
}

/// Memory has no file to blame, so this names the store as a whole.
pub(super) fn unwritten_malformed() -> Fault {
    Fault::damaged(MANIFEST, "a change that awaits the next checkpoint does not decode")
}

fn first_key(rows: &Overlay, from: Bound<&[u8]>) -> Option<RowKey> {
    rows.range::<[u8], _>((from, Bound::Unbounded)).next().map(|(key, _)| key.clone())
}

pub(super) struct Layers {
    /// Newest first. A source leaves when it runs out.
    sources: Vec<Source>,
    /// Those that still stand on the key last returned, in the same order.
    least: SmallVec<[usize; 4]>,
}

impl Layers {
    /// Starts at `from`. Overlays come newest first, and runs oldest first, as the store keeps them.
    pub fn seek<'a>(
        context: &Context,
        overlays: impl IntoIterator<Item = &'a Overlay>,
        runs: &[Arc<Run>],
        access: Access,
        from: &[u8],
    ) -> Result<Self, Fault> {
        let mut sources = Vec::new();
        for rows in overlays {
            let first = first_key(rows, Bound::Included(from));
            sources.extend(first.map(|key| Source::Overlay { rows: rows.clone(), key }));
        }
        for run in runs.iter().rev() {
            sources.extend(run.seek(context, access, from)?.map(Source::Run));
        }
        Ok(Self { sources, least: SmallVec::new() })
    }

    /// The runs that have an entry for the key last returned, newest first.
    pub fn holders(&self) -> impl Iterator<Item = &Run> {
        self.least.iter().filter_map(|&at| match &self.sources[at] {
            Source::Run(cursor) => Some(cursor.run()),
            Source::Overlay { .. } => None,
        })
    }

    /// The newest entry for the next key, which may be a tombstone.
    pub fn next(&mut self, context: &Context) -> Result<Option<&Source>, Fault> {
        while let Some(at) = self.least.pop() {
            if !self.sources[at].advance(context)? {
                self.sources.remove(at);
            }
        }
        let mut least_key = None;
        for (at, key) in self.sources.iter().map(Source::key).enumerate() {
            match least_key.map_or(Ordering::Less, |least| key.cmp(least)) {
                Ordering::Less => self.least.clear(),
                Ordering::Equal => {}
                Ordering::Greater => continue,
            }
            least_key = Some(key);
            self.least.push(at);
        }
        Ok(self.least.first().map(|&at| &self.sources[at]))
    }
}
