//! `quorlog backup`.

mod list;

use std::time::Duration;

use anyhow::Context;
use indicatif::{HumanBytes, ProgressBar};
use quorlog_core::backup::{Accepted, Backup, Keep, Pruned, Upload, UploadSettings};
use quorlog_net::client::{self, BackupSource, Client, Code};
use serde_json::json;

use super::flags::{ClientArgs, Format, duration};
use super::output::{Output, calendar, counted, note};
use super::{progress, when};
use crate::place::{Destination, Location, location};
use crate::serve::random_seed;

/// A try that breaks off leaves its pieces for the next, which goes to another node.
const TRIES: u32 = 3;
const PIECE_BYTES: u64 = 8 << 20;

/// The arguments of `quorlog backup`.
#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true, disable_help_subcommand = true)]
pub struct BackupArgs {
    #[command(subcommand)]
    action: Option<Action>,
    /// A directory, or a URL such as s3://BUCKET/PREFIX, gs://... or az://... It is new, or has this cluster's backups
    #[arg(value_name = "PLACE", value_parser = location(), required = true)]
    place: Option<Location>,
    /// Afterwards, delete all but the newest N backups there [default: keep all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    keep: Option<u64>,
    /// Afterwards, delete the backups that are older than this, such as 30d. With --keep, either one keeps a backup
    #[arg(long, value_name = "DURATION", value_parser = age)]
    keep_for: Option<Duration>,
    /// Read what a bucket has already, and store again what is damaged. A directory is always read
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the backups in a place, oldest first
    List {
        /// A directory, or a bucket's URL
        #[arg(value_name = "PLACE", value_parser = location())]
        place: Location,
    },
}

/// A bare 30 would be seconds, where days were meant, and delete every earlier backup.
fn age(text: &str) -> Result<Duration, &'static str> {
    if text.parse::<f64>().is_ok() { Err("give a unit, as in 12h or 30d") } else { duration(text) }
}

/// One run of the command.
struct Run<'a> {
    args: &'a BackupArgs,
    destination: Destination,
    writer: u64,
    bar: ProgressBar,
    fetched_bytes: u64,
}

/// Runs the verb.
pub fn run(args: BackupArgs) -> anyhow::Result<()> {
    let location = match (&args.action, &args.place) {
        (Some(Action::List { place }), _) => return list::run(place, args.client.output),
        (None, place) => place.as_ref().expect("it is required"),
    };
    args.client.run(async |client| {
        let source = client.backup().await?;
        let (destination, bar) = (location.destination()?, progress::of_bytes("backing up", 0));
        let mut run = Run { args: &args, destination, writer: random_seed()?, bar, fetched_bytes: 0 };
        let made = run.make(&client, source).await;
        let (upload, backup) = made.with_context(|| format!("cannot back up into {location}"))?;
        run.bar.finish_and_clear();

        let age_ms = args.keep_for.map(|age| age.as_millis().try_into().unwrap_or(u64::MAX));
        let pruned = upload.prune(Keep { count: args.keep, age_ms }).with_context(|| {
            format!("the backup as of entry {} is whole, but {location} cannot be tidied", backup.index)
        })?;
        run.report(location, &backup, pruned)
    })
}

impl Run<'_> {
    async fn make(&mut self, client: &Client, mut source: BackupSource) -> anyhow::Result<(Upload, Backup)> {
        for _ in 1..TRIES {
            let error = match self.try_once(source).await {
                Ok(made) => return Ok(made),
                Err(error) => error,
            };
            let code = error.downcast_ref::<client::Error>().map(client::Error::code);
            if !matches!(code, Some(Code::Unavailable | Code::Damaged)) {
                return Err(error);
            }
            self.bar.suspend(|| note(format_args!("{error}; trying again")));
            source = client.backup().await?;
        }
        self.try_once(source).await
    }

    async fn try_once(&mut self, mut source: BackupSource) -> anyhow::Result<(Upload, Backup)> {
        let (offer, taken, place) = (source.offer(), when::now(), self.destination.place.clone());
        let manifest = source.manifest().await?;
        self.fetched_bytes += manifest.len() as u64;
        let rechecks = self.args.check || !place.is_shared();
        let settings = UploadSettings { taken, writer: self.writer, piece_bytes: PIECE_BYTES, rechecks };
        let mut upload = Upload::begin(place, offer.cluster, &manifest, settings)?;
        self.destination.raise_format()?;
        self.bar.set_length(offer.total_bytes);
        while let Some(need) = upload.need()? {
            self.bar.set_position(upload.done_bytes());
            let chunk = source.chunk(need.part, need.offset).await?;
            self.fetched_bytes += chunk.len() as u64;
            if upload.accept(&chunk)? == Accepted::SourceDamaged {
                return Err(source.reject(need.part).await.into());
            }
        }
        let backup = upload.commit()?.clone();
        Ok((upload, backup))
    }

    fn report(&self, location: &Location, backup: &Backup, pruned: Pruned) -> anyhow::Result<()> {
        let (Pruned { kept, deleted, put_off }, mut output) = (pruned, Output::new());
        match self.args.client.output {
            Format::Json => output.json(&json!({
                "cluster_id": backup.cluster.to_string(),
                "index": backup.index.0,
                "taken_ms": backup.taken.0,
                "bytes": backup.bytes(),
                "fetched_bytes": self.fetched_bytes,
                "kept": kept,
                "deleted": deleted,
            }))?,
            Format::Text => note(format_args!(
                "backed up cluster {} as of entry {} into {location}: {}, of which {} fetched\n\
                 It has the index {} and the time {}. The place now has {}{}.",
                backup.cluster,
                backup.index,
                HumanBytes(backup.bytes()),
                HumanBytes(self.fetched_bytes),
                backup.index,
                calendar(backup.taken),
                counted(kept, "backup"),
                if deleted > 0 { format!(", and lost the oldest {deleted}") } else { String::new() },
            )),
        }
        if let Some(reason) = put_off {
            note(format_args!("what no backup needs is left for a later run to delete: {reason}"));
        }
        Ok(output.flush()?)
    }
}
