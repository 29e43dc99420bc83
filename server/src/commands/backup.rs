//! `quorlog backup`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use quorlog_core::backup::{Accepted, Backup};
use quorlog_core::disk::Files;
use quorlog_net::client::{self, BackupSource, Code};
use serde_json::json;

use super::flags::{ClientArgs, Format};
use super::output::{Output, note};
use crate::serve::{DataDirectory, Holding};

/// A try that breaks off leaves its files for the next, which goes to another node.
const TRIES: u32 = 3;

/// The arguments of `quorlog backup`.
#[derive(clap::Args)]
pub struct BackupArgs {
    /// A new or empty directory, or an earlier backup of this cluster, which is brought up to date
    #[arg(value_name = "DIR", value_parser = crate::path::local())]
    directory: PathBuf,
    #[command(flatten)]
    client: ClientArgs,
}

/// Runs the verb.
pub fn run(args: BackupArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let mut source = client.backup().await?;
        let files =
            Files::new(Arc::new(DataDirectory::open_for(Holding::Backup, &args.directory)?.into_disk()?));
        let progress = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template("{spinner} {bytes} fetched, {bytes_per_sec}")?);
        let (mut offer, mut tries) = (source.offer(), 1);
        while let Err(error) = copy(source, &files, &progress).await {
            let code = error.downcast_ref::<client::Error>().map(client::Error::code);
            if tries == TRIES || !matches!(code, Some(Code::Unavailable | Code::Damaged)) {
                return Err(error).with_context(|| format!("cannot back up into {:?}", args.directory));
            }
            progress.suspend(|| note(format_args!("{error}; trying again")));
            source = client.backup().await?;
            (offer, tries) = (source.offer(), tries + 1);
        }
        progress.finish_and_clear();

        let (cluster, mut output) = (offer.cluster, Output::new());
        match args.client.output {
            Format::Json => output.json(&json!({
                "cluster_id": cluster.to_string(),
                "index": offer.index,
                "bytes": offer.total_bytes,
                "fetched_bytes": progress.position(),
            }))?,
            Format::Text => note(format_args!(
                "backed up cluster {cluster} as of entry {} into {:?}: {}, of which {} fetched",
                offer.index,
                args.directory,
                HumanBytes(offer.total_bytes),
                HumanBytes(progress.position()),
            )),
        }
        Ok(output.flush()?)
    })
}

async fn copy(mut source: BackupSource, files: &Files, progress: &ProgressBar) -> anyhow::Result<()> {
    let manifest = source.manifest().await?;
    progress.inc(manifest.len() as u64);
    let mut backup = Backup::begin(files.clone(), source.offer().cluster, &manifest)?;
    while let Some(need) = backup.staging().need()? {
        let chunk = source.chunk(need.part, need.offset).await?;
        progress.inc(chunk.len() as u64);
        if backup.staging().accept(need, &chunk)? == Accepted::SourceDamaged {
            return Err(source.reject(need.part).await.into());
        }
    }
    Ok(backup.commit()?)
}
