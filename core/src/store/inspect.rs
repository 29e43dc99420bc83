//! Looks at a store that no node has open, and writes nothing.

use std::collections::BTreeSet;

use super::context::Context;
use super::file::{Contents, FileId, Name, Source};
use super::manifest::Manifest;
use super::recovery::{self, Leftovers};
use super::{Checkpoint, Store, View};
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::model::RaftIndex;

/// What reading every byte of some files has shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verified {
    /// How many files were checked.
    pub files: u64,
    /// The bytes that they should hold.
    pub bytes: u64,
    /// One for each file that failed.
    pub faults: Vec<Fault>,
}

impl Verified {
    /// Counts one more file, and its fault.
    pub(crate) fn note<T>(&mut self, bytes: u64, checked: Result<T, Fault>) -> Option<T> {
        (self.files, self.bytes) = (self.files + 1, self.bytes + bytes);
        checked.map_err(|fault| self.faults.push(fault)).ok()
    }
}

/// A file that a manifest names.
pub(crate) struct Listed {
    pub name: String,
    /// `None` for an object.
    pub id: Option<FileId>,
    pub contents: Contents,
}

impl Store {
    /// The last entry of the checkpoint whose part 0 is `manifest`, and its other parts in order.
    pub(crate) fn list(manifest: &[u8]) -> Result<(RaftIndex, Vec<Listed>), Fault> {
        let manifest = Manifest::decode(manifest)?;
        let files = manifest.files().map(|(name, contents)| Listed {
            name: name.to_string(),
            id: Some(name.id),
            contents,
        });
        let objects =
            manifest.objects.iter().cloned().map(|(name, contents)| Listed { name, id: None, contents });
        Ok((manifest.applied.index, files.chain(objects).collect()))
    }

    /// Whether `name` is that of a segment or a run, whole or unfinished.
    pub(crate) fn is_file(name: &str) -> bool {
        Name::parse(name).is_some()
    }

    /// The last checkpoint and its state. A directory with no store has an empty one.
    pub fn inspect(files: &Files) -> Result<(Checkpoint, View), Fault> {
        let manifest = Manifest::load(files)?.unwrap_or_default();
        let context = Context::new(files.clone(), &Limits::default(), manifest.generation);
        let stored = recovery::open(&context, &manifest, &mut BTreeSet::new(), Leftovers::Keep)?;
        let store = Self::at(context, &manifest, stored);
        Ok((store.checkpoint, store.view))
    }

    /// Checks the manifest, and every file that it names.
    pub fn verify(files: &Files) -> Verified {
        let mut verified = Verified::default();
        let Some(manifest) = Manifest::load(files).transpose() else { return verified };
        let bytes = manifest.as_ref().map_or(0, |manifest| manifest.encode().len() as u64);
        for (name, contents) in verified.note(bytes, manifest).iter().flat_map(Manifest::files) {
            let checked = name
                .check_header(files)
                .and_then(|()| contents.verify(files, Source::Device, &name.to_string()));
            verified.note(contents.length, checked.and_then(|()| recovery::measure(files, name, contents)));
        }
        verified
    }
}
