//! `quorlog verify`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use indicatif::HumanBytes;
use quorlog_core::backup::{self, Verified};
use quorlog_core::disk::Files;

use super::output::{counted, note};
use crate::serve::{DataDirectory, Holding};

/// The arguments of `quorlog verify`.
#[derive(clap::Args)]
pub struct VerifyArgs {
    /// A stopped node's data directory, or a backup. It is only read
    #[arg(long, value_name = "DIR", value_parser = crate::path::local())]
    data_dir: PathBuf,
}

/// Runs the verb.
pub fn run(VerifyArgs { data_dir }: VerifyArgs) -> anyhow::Result<()> {
    let (holding, disk) = DataDirectory::inspect(&data_dir)?;
    let files = Files::new(Arc::new(disk));
    let Verified { files, bytes, faults } = match holding {
        Holding::Node => backup::verify_node(&files),
        Holding::Backup => {
            backup::verify_backup(&files).with_context(|| format!("{data_dir:?} is unusable"))?
        }
        Holding::UnfinishedRestore => bail!("{data_dir:?} is a {holding}; empty it, and restore again"),
    };
    faults.iter().for_each(note);
    ensure!(
        faults.is_empty(),
        "the {holding} {data_dir:?} has {}",
        counted(faults.len() as u64, "unsound file")
    );
    note(format_args!(
        "the {holding} {data_dir:?} is sound: {}, {}",
        counted(files, "file"),
        HumanBytes(bytes)
    ));
    Ok(())
}
