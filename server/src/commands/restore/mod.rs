//! `quorlog restore`: it chooses a backup, and makes a new `node` of it or copies one `log` out of it, less
//! what the `running` cluster has erased.

mod log;
mod node;
mod running;

use std::path::PathBuf;

use anyhow::Context;
use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;
use quorlog_core::backup::{Backup, Choice, History, Later};
use quorlog_core::model::{RaftIndex, Timestamp};
use quorlog_core::read::View;

use super::exit::unless_interrupted;
use super::flags::ClientArgs;
use super::output::note;
use super::when;
use crate::place::{Location, Url, location};

const DAMAGE_ADVICE: &str = "`quorlog verify` shows which backups can be restored, and --index chooses one";

/// The arguments of `quorlog restore`.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct RestoreArgs {
    /// The directory or the bucket's URL that has the backups. It is only read
    #[arg(value_name = "PLACE", value_parser = location())]
    source: Location,
    /// Make a new cluster of one node in this directory, which must be empty or missing
    #[arg(long, value_name = "NEW", value_parser = crate::path::local(), group = "target")]
    data_dir: Option<PathBuf>,
    /// Where the new cluster keeps its history, if the old one had an object store. It may be the same
    #[arg(long, value_name = "URL", conflicts_with = "log")]
    object_store: Option<Url>,
    /// Copy only this log, into a running cluster
    #[arg(long, value_parser = NonEmptyStringValueParser::new(), group = "target", requires = "name")]
    log: Option<String>,
    /// The name of the copy. No log may have it yet
    #[arg(long = "as", value_name = "NAME", value_parser = NonEmptyStringValueParser::new(), conflicts_with = "data_dir")]
    name: Option<String>,
    /// The backup with this index [default: the newest, or with --log the newest that has that log]
    #[arg(long, value_name = "N")]
    index: Option<u64>,
    /// The newest backup that was taken by this time
    #[arg(long, value_name = "TIME", value_parser = when::moment, conflicts_with = "index")]
    at: Option<Timestamp>,
    #[command(flatten)]
    client: ClientArgs,
}

/// The backup to restore, and the newest state after it.
struct Chosen<'a> {
    source: &'a Location,
    history: &'a History,
    backup: &'a Backup,
    later: Option<View>,
}

/// Runs the verb.
pub fn run(args: RestoreArgs) -> anyhow::Result<()> {
    let (source, history) = (&args.source, &args.source.history()?);
    let choice = args.index.map(|index| Choice::Index(RaftIndex(index))).or(args.at.map(Choice::At));
    let failed = || match &args.log {
        Some(log) => format!("cannot restore the log {log:?} from {source}"),
        None => format!("cannot restore from {source}"),
    };
    let backup =
        history.choose(choice.unwrap_or(Choice::Newest), args.log.as_deref()).with_context(failed)?;
    let Later { view: later, faults } = history.later(backup).with_context(failed)?;
    for fault in faults {
        note(format_args!(
            "a later backup cannot be read, so repeat any erasure or revocation that only it knows of: {fault}"
        ));
    }
    let chosen = Chosen { source, history, backup, later };
    match (&args.data_dir, args.log.as_deref().zip(args.name.as_deref())) {
        (Some(data_dir), _) => {
            node::restore(chosen, data_dir, args.object_store.as_ref(), args.client.output)
        }
        (None, names) => args.client.run(async |client| {
            let (log, name) = names.expect("one target is required");
            let copying = log::restore(chosen, &client, (log, name), args.client.output);
            unless_interrupted(copying, "the same command resumes").await.with_context(failed)
        }),
    }
}
