//! `quorlog verify`.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::ArgGroup;
use indicatif::HumanBytes;
use quorlog_core::backup::{self, Error, History, Place, Verified};
use quorlog_core::disk::Files;

use super::output::{calendar, counted, note};
use super::progress;
use crate::place::{Location, location};
use crate::serve::{DataDirectory, Holding};

/// The arguments of `quorlog verify`.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("what").required(true))]
pub struct VerifyArgs {
    /// A stopped node's data directory, or a directory or a bucket's URL with backups. It is only read
    #[arg(value_name = "PLACE", value_parser = location(), group = "what")]
    place: Option<Location>,
    /// The same as PLACE
    #[arg(long, value_name = "DIR", value_parser = location(), group = "what")]
    data_dir: Option<Location>,
}

/// Runs the verb.
pub fn run(args: VerifyArgs) -> anyhow::Result<()> {
    let location = args.place.or(args.data_dir).expect("one is required");
    let (holding, place) = location.inspect()?;
    let Verified { files, bytes, faults } = match (holding, &location) {
        (Holding::Backup, _) => verify_backups(place).with_context(|| format!("{location} is unusable"))?,
        (Holding::Node, Location::Directory(path)) => {
            backup::verify_node(&Files::new(Arc::new(DataDirectory::inspect(path)?.1)))
        }
        (Holding::Node, Location::Bucket(_)) => bail!("{location} is a copy of a {holding}; fetch it first"),
        (Holding::UnfinishedRestore, _) => bail!("{location} is a {holding}; empty it, and restore again"),
    };
    faults.iter().for_each(note);
    ensure!(
        faults.is_empty(),
        "the {holding} {location} has {}",
        counted(faults.len() as u64, "unsound file")
    );
    note(format_args!(
        "the {holding} {location} is sound: {}, {}",
        counted(files, "file"),
        HumanBytes(bytes)
    ));
    Ok(())
}

fn verify_backups(place: Arc<dyn Place>) -> Result<Verified, Error> {
    let (history, bar) = (History::read(place)?, progress::of_bytes("checking", 0));
    let backups = Vec::from_iter(history.backups());
    let (mut verified, harmed) = history.verify(&backups, |read, all| {
        bar.set_length(all);
        bar.set_position(read);
    })?;
    bar.finish_and_clear();
    verified.faults.extend(history.faults().cloned());
    if backups.is_empty() && verified.faults.is_empty() {
        return Err(Error::NoBackup);
    }
    for backup in &harmed {
        note(format_args!(
            "the backup with index {}, of {}, cannot be restored",
            backup.index,
            calendar(backup.taken)
        ));
    }
    if !harmed.is_empty() {
        note(
            "`quorlog backup --check` mends what the cluster still has. Until then, give `restore` another --index.",
        );
    }
    note(format_args!("{} can be restored", counted((backups.len() - harmed.len()) as u64, "backup")));
    Ok(verified)
}
