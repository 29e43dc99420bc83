//! Brings the directory back to its manifest. It reads each file's header and each run's top, no more.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::file::{FileId, Name, Pin};
use super::manifest::{DRAFT, Manifest, Stored};
use super::run::Run;
use super::segment::Segment;
use crate::disk::Files;
use crate::fault::Fault;

/// The manifest on disk, or a new and empty one.
pub(super) fn manifest(files: &Files) -> Result<Manifest, Fault> {
    // A process that died may have renamed the manifest without syncing. We are about to act on it.
    files.sync_dir()?;
    if let Some(manifest) = Manifest::load(files)? {
        return Ok(manifest);
    }
    let manifest = Manifest::default();
    manifest.commit(files)?;
    Ok(manifest)
}

/// Opens the files of `manifest`, and deletes the store's other files unless they are `held`. Pins that
/// the manifest names are taken out of `held`.
pub(super) fn open(files: &Files, manifest: &Manifest, held: &mut BTreeSet<Pin>) -> Result<Stored, Fault> {
    let mut pins = BTreeMap::new();
    for (name, contents) in manifest.files() {
        let file = held.take(&name.pin()).unwrap_or_else(|| name.pin());
        name.check_header(files)?;
        let size = files.size(&file)?;
        match (size.cmp(&contents.length), name.id) {
            (Ordering::Equal, _) => {}
            (Ordering::Greater, FileId::Segment(..)) => files.truncate(&file, contents.length)?,
            _ => {
                let detail = format!("it has {size} bytes, and the manifest says {}", contents.length);
                return Err(Fault::damaged(&file, detail));
            }
        }
        pins.insert(name.id, file);
    }

    let mut runs = [Vec::new(), Vec::new()];
    for (runs, records) in runs.iter_mut().zip(&manifest.runs) {
        for &record in records {
            runs.push(Run::open(files, pins[&FileId::Run(record.number)].clone(), record)?);
        }
    }
    let segments = manifest
        .segments
        .iter()
        .map(|&record| ((record.log, record.first), Segment { file: pins[&record.id()].clone(), record }));
    let segments = Arc::new(segments.collect());

    let kept: BTreeSet<&str> = pins.values().chain(held.iter()).map(|pin| &**pin).collect();
    for file in files.list()? {
        if (file == DRAFT || Name::parse(&file).is_some()) && !kept.contains(&*file) {
            files.remove(&file)?;
        }
    }
    Ok(Stored { applied: manifest.applied, logs: manifest.logs.iter().copied().collect(), runs, segments })
}
