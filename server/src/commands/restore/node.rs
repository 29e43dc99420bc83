//! A new cluster of one node, from a backup.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use quorlog_core::backup::{self, Error, Refounded, Restored};
use quorlog_core::disk::Files;
use quorlog_core::limits::Limits;
use quorlog_core::objects::ObjectStore;
use serde_json::json;

use super::{Chosen, DAMAGE_ADVICE};
use crate::commands::flags::Format;
use crate::commands::output::{Output, calendar, counted, note};
use crate::commands::progress;
use crate::place::{Bucket, Location, Url};
use crate::serve::{DataDirectory, Holding, random_seed};

pub(super) fn restore(
    chosen: Chosen,
    data_dir: &Path,
    url: Option<&Url>,
    format: Format,
) -> anyhow::Result<()> {
    let Chosen { source, history, backup, later } = chosen;
    ensure!(
        url.is_some() || !backup.has_objects()?,
        "cannot restore from {source}: {}",
        Error::NoObjectStore
    );
    let objects = url
        .map(Bucket::open)
        .transpose()?
        .map(|bucket| ObjectStore::new(Arc::new(bucket), &Limits::default()));
    // A bucket is read only once, and checked on the way.
    if let Location::Directory(path) = source {
        ensure!(
            !resolved(data_dir)?.starts_with(resolved(path)?),
            "{data_dir:?} is inside the backup; choose a --data-dir outside it"
        );
        let bar = progress::of_bytes("checking", backup.bytes());
        let faults = history.verify(&[backup], |read, _| bar.set_position(read))?.0.faults;
        ensure!(
            faults.is_empty(),
            "cannot restore from {source}: {}\n{DAMAGE_ADVICE}",
            Error::Unsound(faults)
        );
    }

    let mut target = DataDirectory::open_for(Holding::UnfinishedRestore, data_dir)?;
    let (files, bar) =
        (Files::new(Arc::new(target.borrow_disk()?)), progress::of_bytes("restoring", backup.bytes()));
    let settings = (&Limits::default(), random_seed()?);
    let restored =
        backup::restore((history, backup), later.as_ref(), (&files, objects.as_ref()), settings, |bytes| {
            bar.inc(bytes)
        })
        .with_context(|| format!("cannot restore into {data_dir:?}; empty it before the next try"))?;
    bar.finish_and_clear();
    if restored.lacks_tokens {
        target.require_token()?;
    }
    target.mark(Holding::Node)?;
    note(format_args!(
        "restored the backup with index {}, taken at {}",
        backup.index,
        calendar(backup.taken)
    ));
    report(restored, data_dir, url, format)
}

fn report(restored: Restored, data_dir: &Path, url: Option<&Url>, format: Format) -> anyhow::Result<()> {
    let Restored { cluster: Refounded { cluster, kept, .. }, erased, revoked, lacks_tokens } = restored;
    note(format_args!("It is the new cluster {cluster}."));
    if erased > 0 {
        note(format_args!("It has {} erased, as later backups do.", counted(erased, "more event")));
    }
    if !revoked.is_empty() {
        note(format_args!("These tokens are revoked, as in later backups: {revoked:?}."));
    }
    let token = if lacks_tokens { " --root-token SECRET" } else { "" };
    let objects = url.map(|url| format!(" --object-store {url}")).unwrap_or_default();
    note(format_args!(
        "Start it with `quorlog serve --data-dir {data_dir:?}{objects}{token}`; other nodes then --join it from empty directories."
    ));
    let mut output = Output::new();
    if format == Format::Json {
        output.json(&json!({ "cluster_id": cluster.to_string(), "index": kept.0, "erased": erased, "revoked": revoked }))?;
    }
    Ok(output.flush()?)
}

/// The nearest part of `path` that exists, without links.
fn resolved(path: &Path) -> anyhow::Result<PathBuf> {
    let absolute = std::path::absolute(path).with_context(|| format!("cannot find {path:?}"))?;
    let found = absolute.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    found.with_context(|| format!("cannot find {path:?}"))
}
