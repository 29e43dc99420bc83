//! `quorlog restore`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use quorlog_core::backup::{self, Refounded, SoundBackup};
use quorlog_core::disk::Files;
use quorlog_core::limits::Limits;

use super::output::{calendar, note};
use crate::serve::{DataDirectory, Holding, random_seed};

/// The arguments of `quorlog restore`.
#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup, which is only read
    #[arg(value_name = "DIR", value_parser = crate::path::local())]
    backup: PathBuf,
    /// The new node's data directory, which must be empty or missing
    #[arg(long, value_name = "NEW", value_parser = crate::path::local())]
    data_dir: PathBuf,
}

/// Runs the verb.
pub fn run(RestoreArgs { backup: path, data_dir }: RestoreArgs) -> anyhow::Result<()> {
    let (holding, disk) = DataDirectory::inspect(&path)?;
    ensure!(
        holding == Holding::Backup,
        "{path:?} is a {holding}, not a backup; `quorlog recover` makes a cluster of one from a copy of a node"
    );
    ensure!(
        !resolved(&data_dir)?.starts_with(resolved(&path)?),
        "{data_dir:?} is inside the backup; choose a --data-dir outside it"
    );
    let backup = SoundBackup::check(Files::new(Arc::new(disk)));
    let backup = backup.with_context(|| format!("cannot restore from {path:?}"))?;

    let mut target = DataDirectory::open_for(Holding::UnfinishedRestore, &data_dir)?;
    let files = Files::new(Arc::new(target.borrow_disk()?));
    let restored = backup::restore(&backup, &files, &Limits::default(), random_seed()?);
    let Refounded { cluster, kept, latest } = restored
        .with_context(|| format!("cannot restore into {data_dir:?}; empty it before the next try"))?;
    target.mark(Holding::Node)?;
    note(format_args!(
        "restored up to entry {kept}, of {}, as the new cluster {cluster}\n\
         Start it with `quorlog serve --data-dir {data_dir:?}`; other nodes then --join it from empty directories.",
        calendar(latest)
    ));
    Ok(())
}

/// The nearest part of `path` that exists, without links.
fn resolved(path: &std::path::Path) -> anyhow::Result<PathBuf> {
    let absolute = std::path::absolute(path).with_context(|| format!("cannot find {path:?}"))?;
    let found = absolute.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    found.with_context(|| format!("cannot find {path:?}"))
}
