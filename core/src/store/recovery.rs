//! Brings the directory back to its manifest. It reads each file's header, each run's top and the catalog.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::context::Context;
use super::file::{Contents, FileId, Name, Pin};
use super::manifest::{DRAFT, Manifest, Stored};
use super::run::{Run, Tree};
use super::segment::Segment;
use super::{catalog, objects, tables};
use crate::disk::Files;
use crate::fault::Fault;

/// What becomes of the files and the ends of segments that the manifest does not name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Leftovers {
    Discard,
    Keep,
}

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

/// Opens the files of `manifest`, and sees to the leftovers, but not to those `held`. Pins that
/// the manifest names are taken out of `held`.
pub(super) fn open(
    context: &Context,
    manifest: &Manifest,
    held: &mut BTreeSet<Pin>,
    leftovers: Leftovers,
) -> Result<Stored, Fault> {
    let (files, mut pins) = (&context.files, BTreeMap::new());
    for (name, contents) in manifest.files() {
        let file = held.take(&name.pin()).unwrap_or_else(|| name.pin());
        // A backup in a bucket is looked at often, and may have thousands of files.
        if leftovers == Leftovers::Discard {
            name.check_header(files)?;
        }
        if measure(files, name, contents)? > contents.length && leftovers == Leftovers::Discard {
            files.truncate(&file, contents.length)?;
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
        if leftovers == Leftovers::Discard
            && (file == DRAFT || Name::parse(&file).is_some())
            && !kept.contains(&*file)
        {
            files.remove(&file)?;
        }
    }
    let logs = catalog::load(context, manifest, &runs[Tree::Rows as usize])?;
    Ok(Stored {
        applied: manifest.applied,
        kept_bytes: tables::kept_bytes(&logs),
        logs,
        runs,
        all_terms: None,
        outlined: objects::outlined_in(&segments).into(),
        hold: context.hold(manifest.applied.index),
        segments,
        shed: manifest.shed,
        version: manifest.version,
        purges: manifest.purges.clone(),
    })
}

/// The size of a file. Only a segment may be longer than its `contents`, by a checkpoint that was cut short.
pub(super) fn measure(files: &Files, name: Name, contents: Contents) -> Result<u64, Fault> {
    let file = name.to_string();
    let size = files.size(&file)?;
    match (size.cmp(&contents.length), name.id) {
        (Ordering::Equal, _) | (Ordering::Greater, FileId::Segment { .. }) => Ok(size),
        _ => {
            let detail = format!("it has {size} bytes, and the manifest says {}", contents.length);
            Err(Fault::damaged(&file, detail))
        }
    }
}
