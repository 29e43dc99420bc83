//! A durable checkpoint as numbered parts: what a peer, a backup or a scrub reads.

use std::fmt;
use std::sync::Arc;

use super::context::Context;
use super::file::{Contents, FileId, Original, Pin, Source};
use super::manifest::{MANIFEST, Manifest, Stored};
use super::{ObjectStore, View};
use crate::codec::Version;
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::{EntryId, RaftIndex};

/// A manifest and its files, which are not deleted while any clone of this lives.
///
/// Merges change the files but not the applied entry, so all parts of a transfer must come from one value.
#[derive(Clone)]
pub struct Checkpoint(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    context: Arc<Context>,
    /// `None` if the store cannot be opened.
    stored: Option<Arc<Stored>>,
    applied: EntryId,
    version: Version,
    purged: RaftIndex,
    manifest: Vec<u8>,
    /// In the order of [`Manifest::files`].
    files: Vec<(Pin, Original)>,
    /// In a backup, the parts that follow those.
    objects: Vec<(String, Contents)>,
}

impl Checkpoint {
    pub(super) fn new(context: Arc<Context>, stored: &Stored, manifest: &Manifest) -> Self {
        let runs = stored.runs.iter().flatten().map(|run| run.file.clone());
        let pins = runs.chain(stored.segments.values().map(|segment| segment.file.clone()));
        Self::of(context, Some(Arc::new(stored.clone())), manifest, pins)
    }

    /// What the manifest names, in a directory whose store cannot be opened. Nothing may delete files meanwhile.
    pub(crate) fn on_disk(files: &Files, limits: &Limits) -> Result<Option<Self>, Fault> {
        Ok(Manifest::load(files)?.map(|manifest| {
            let context = Arc::new(Context::new(files.clone(), limits, manifest.generation));
            Self::of(context, None, &manifest, manifest.files().map(|(name, _)| name.pin()))
        }))
    }

    fn of(
        context: Arc<Context>,
        stored: Option<Arc<Stored>>,
        manifest: &Manifest,
        pins: impl Iterator<Item = Pin>,
    ) -> Self {
        let files =
            pins.zip(manifest.files().map(|(name, contents)| Original { id: name.id, contents })).collect();
        let (applied, version, purged) = (manifest.applied, manifest.version, manifest.purges.done());
        let (manifest, objects) = (manifest.encode(), Vec::new());
        Self(Arc::new(Parts { context, stored, applied, version, purged, manifest, files, objects }))
    }

    /// The same with a part for each of its objects, as a backup needs it. Reading those waits for the object store.
    pub fn with_objects(&self) -> Result<Self, Fault> {
        let view = self.0.stored.clone().map(|stored| View::of_stored(self.0.context.clone(), stored));
        let objects = view
            .iter()
            .flat_map(View::objects)
            .map(|object| object.map(|object| (object.name(), object.contents)));
        let manifest =
            Manifest { objects: objects.collect::<Result<_, _>>()?, ..Manifest::decode(&self.0.manifest)? };
        Ok(Self(Arc::new(Parts {
            manifest: manifest.encode(),
            objects: manifest.objects,
            ..(*self.0).clone()
        })))
    }

    /// Whether reading this part waits for the object store.
    pub fn is_object(&self, part: u32) -> bool {
        self.object(part).is_some()
    }

    fn object(&self, part: u32) -> Option<&(String, Contents)> {
        self.0.objects.get((part as usize).checked_sub(1 + self.0.files.len())?)
    }

    fn object_store(&self) -> Result<&ObjectStore, Fault> {
        self.0.context.objects.as_ref().ok_or_else(ObjectStore::missing)
    }

    /// The format of its manifest.
    pub(crate) fn version(&self) -> Version {
        self.0.version
    }

    /// The last request for a purge whose bytes are in none of its files.
    pub(crate) fn purged(&self) -> RaftIndex {
        self.0.purged
    }

    /// What its file of this name should hold.
    pub(crate) fn original(&self, file: &str) -> Option<Original> {
        self.0.files.iter().find(|(pin, _)| **pin == *file).map(|(_, original)| *original)
    }

    /// Up to `max` bytes of this node's copy of another node's file, damaged or not. None if it has no such copy.
    pub(crate) fn read_copy(&self, wanted: Original, offset: u64, max: usize) -> Result<Vec<u8>, Fault> {
        // A run's number means nothing on another node, and a segment may have grown.
        let is_copy = |own: &Original| match wanted.id {
            FileId::Run(_) => own.contents == wanted.contents,
            FileId::Segment { .. } => own.id == wanted.id && own.contents.length >= wanted.contents.length,
        };
        let Some((file, _)) = self.0.files.iter().find(|(_, own)| is_copy(own)) else {
            return Ok(Vec::new());
        };
        let mut bytes = vec![0; wanted.contents.length.saturating_sub(offset).min(max as u64) as usize];
        self.0.context.files.read_around_damage(file, offset, &mut bytes).map(|()| bytes)
    }

    /// The parts of the files below `id`, highest first, with their sizes.
    pub(crate) fn parts_below(&self, id: Option<FileId>) -> Vec<(FileId, u32, u64)> {
        let all = self.0.files.iter().zip(1..).map(|((_, file), part)| (file.id, part, file.contents.length));
        let mut parts: Vec<_> = all.filter(|(own, ..)| id.is_none_or(|id| *own < id)).collect();
        parts.sort_unstable_by(|a, b| b.cmp(a));
        parts
    }

    /// The last entry whose changes it holds.
    pub fn applied(&self) -> EntryId {
        self.0.applied
    }

    /// How many parts there are. Part 0 is the manifest.
    pub fn parts(&self) -> u32 {
        (self.0.files.len() + self.0.objects.len()) as u32 + 1
    }

    /// The length of part 0.
    pub fn manifest_bytes(&self) -> u64 {
        self.0.manifest.len() as u64
    }

    /// The length of all parts together.
    pub fn total_bytes(&self) -> u64 {
        let files = self.0.files.iter().map(|(_, file)| &file.contents);
        let all = files.chain(self.0.objects.iter().map(|(_, contents)| contents));
        self.manifest_bytes() + all.map(|contents| contents.length).sum::<u64>()
    }

    /// Up to `max` bytes of a part, unchecked. Past its end, or past the last part, there are none.
    pub fn read(&self, part: u32, offset: u64, max: usize) -> Result<Vec<u8>, Fault> {
        let Parts { context, manifest, files, .. } = &*self.0;
        let available = |length: u64| length.saturating_sub(offset).min(max as u64) as usize;
        let Some(index) = part.checked_sub(1) else {
            let start = offset.min(self.manifest_bytes()) as usize;
            return Ok(manifest[start..][..available(self.manifest_bytes())].to_vec());
        };
        if let Some((name, contents)) = self.object(part).filter(|(_, contents)| offset < contents.length) {
            let range = offset..offset + available(contents.length) as u64;
            return self.object_store()?.call(|place| place.get(name, range));
        }
        match files.get(index as usize) {
            Some((file, Original { contents, .. })) if offset < contents.length => {
                context.noted(context.files.read(file, offset, available(contents.length)))
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Reads a whole part as [`Checkpoint::read`] would, and checks it against its checksum.
    pub fn verify(&self, part: u32) -> Result<(), Fault> {
        self.verify_in(Source::Cache, part)
    }

    /// The same, of what the device holds.
    pub(crate) fn scrub(&self, part: u32) -> Result<(), Fault> {
        self.verify_in(Source::Device, part)
    }

    fn verify_in(&self, source: Source, part: u32) -> Result<(), Fault> {
        let Parts { context, files, .. } = &*self.0;
        if let Some((name, contents)) = self.object(part) {
            return self.object_store()?.verify(name, *contents);
        }
        context.noted(match part.checked_sub(1).map(|index| files.get(index as usize)) {
            None => self.verify_manifest(),
            Some(Some((file, original))) => original.contents.verify(&context.files, source, file),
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
