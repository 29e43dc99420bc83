//! A durable checkpoint as numbered parts: what a peer, a backup or a scrub reads.

use std::fmt;
use std::sync::Arc;

use super::context::Context;
use super::file::{Contents, Pin};
use super::manifest::{MANIFEST, Manifest, Stored};
use crate::fault::Fault;
use crate::model::EntryId;

/// A manifest and its files, which are not deleted while any clone of this lives.
///
/// Merges change the files but not the applied entry, so all parts of a transfer must come from one value.
#[derive(Clone)]
pub struct Checkpoint(Arc<Parts>);

struct Parts {
    context: Arc<Context>,
    applied: EntryId,
    manifest: Vec<u8>,
    /// In the order of [`Manifest::files`].
    files: Vec<(Pin, Contents)>,
}

impl Checkpoint {
    pub(super) fn new(context: Arc<Context>, stored: &Stored, manifest: &Manifest) -> Self {
        let runs = stored.runs.iter().flatten().map(|run| (run.file.clone(), run.record.contents));
        let segments =
            stored.segments.values().map(|segment| (segment.file.clone(), segment.record.contents));
        let files = runs.chain(segments).collect();
        Self(Arc::new(Parts { context, applied: stored.applied, manifest: manifest.encode(), files }))
    }

    /// The last entry whose changes it holds.
    pub fn applied(&self) -> EntryId {
        self.0.applied
    }

    /// How many parts there are. Part 0 is the manifest.
    pub fn parts(&self) -> u32 {
        self.0.files.len() as u32 + 1
    }

    /// The length of part 0.
    pub fn manifest_bytes(&self) -> u64 {
        self.0.manifest.len() as u64
    }

    /// The length of all parts together.
    pub fn total_bytes(&self) -> u64 {
        self.manifest_bytes() + self.0.files.iter().map(|(_, contents)| contents.length).sum::<u64>()
    }

    /// Up to `max` bytes of a part, unchecked. Past its end, or past the last part, there are none.
    pub fn read(&self, part: u32, offset: u64, max: usize) -> Result<Vec<u8>, Fault> {
        let Parts { context, manifest, files, .. } = &*self.0;
        let available = |length: u64| length.saturating_sub(offset).min(max as u64) as usize;
        let Some(index) = part.checked_sub(1) else {
            let start = offset.min(self.manifest_bytes()) as usize;
            return Ok(manifest[start..][..available(self.manifest_bytes())].to_vec());
        };
        match files.get(index as usize) {
            Some((file, contents)) if offset < contents.length => {
                context.noted(context.files.read(file, offset, available(contents.length)))
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Reads a whole part from the disk, and checks it against its checksum.
    pub fn verify(&self, part: u32) -> Result<(), Fault> {
        let Parts { context, files, .. } = &*self.0;
        context.noted(match part.checked_sub(1).map(|index| files.get(index as usize)) {
            None => self.verify_manifest(),
            Some(Some((file, contents))) => contents.verify(&context.files, file),
            Some(None) => Ok(()),
        })
    }

    pub(super) fn pins(&self) -> impl Iterator<Item = Pin> {
        self.0.files.iter().map(|(file, _)| file.clone())
    }

    /// The file may be replaced between measuring and reading it, which looks like damage. So only the
    /// same wrong outcome twice in a row counts.
    fn verify_manifest(&self) -> Result<(), Fault> {
        let mut earlier = None;
        loop {
            let found = self.0.context.files.read_all(MANIFEST);
            match found.clone().and_then(|bytes| Manifest::decode(&bytes)) {
                Err(Fault::Damaged { .. }) if earlier.as_ref() != Some(&found) => earlier = Some(found),
                outcome => return outcome.map(drop),
            }
        }
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").field("applied", &self.applied()).field("parts", &self.parts()).finish()
    }
}
