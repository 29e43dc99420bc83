//! `quorlog recover`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use quorlog_core::backup::{self, Refounded, Survey};
use quorlog_core::disk::Files;
use quorlog_core::limits::Limits;
use quorlog_core::membership::Member;

use super::output::{Output, calendar, note};
use crate::serve::{DataDirectory, Holding, random_seed};

/// The arguments of `quorlog recover`.
#[derive(clap::Args)]
pub struct RecoverArgs {
    /// The data directory of the stopped node that has the most
    #[arg(long, value_name = "DIR", value_parser = crate::path::local())]
    data_dir: PathBuf,
    /// Do it. Without this, it only says what the node has and what may be lost
    #[arg(long)]
    yes: bool,
}

/// Runs the verb.
pub fn run(RecoverArgs { data_dir, yes }: RecoverArgs) -> anyhow::Result<()> {
    let cannot = || format!("cannot recover {data_dir:?}");
    let (holding, disk) = DataDirectory::inspect(&data_dir)?;
    ensure!(holding == Holding::Node, "{data_dir:?} is a {holding}, not a node's; see `quorlog restore`");
    let survey = backup::survey(&Files::new(Arc::new(disk))).with_context(cannot)?;
    // Not an `io::Error` any more: a closed pipe must not pass for a recovery.
    print(&survey).map_err(|error| anyhow::anyhow!("cannot print, so nothing has been changed: {error}"))?;
    note(format_args!(
        "\nWrites after entry {}, which is of {}, may have been acknowledged by other nodes, and will be lost.\n\
         Entries that the node does not know to be committed are kept, as they may have been acknowledged.\n\
         Of several survivors, recover the one whose last entry has the highest term, and then the highest index.",
        survey.last.index,
        calendar(survey.latest),
    ));
    ensure!(
        yes,
        "nothing has been changed. Make sure that every other node is stopped for good, then add --yes"
    );

    let files = Files::new(Arc::new(DataDirectory::open(&data_dir)?.into_disk()?));
    let Refounded { cluster, kept, .. } =
        backup::recover(&files, &Limits::default(), random_seed()?).with_context(cannot)?;
    note(format_args!(
        "\nrecovered up to entry {kept} as the only voter of the new cluster {cluster}\n\
         Start it without --peers or --join; other nodes then --join it from empty directories."
    ));
    Ok(())
}

fn print(survey: &Survey) -> io::Result<()> {
    let Survey { id, membership, checkpointed, wal, drops_last_write, last, latest } = survey;
    let describe = |member: &Member| {
        let own = if Some(member.peer.id) == *id { " (this node)" } else { "" };
        format!("{}{own}", member.peer.name)
    };
    let wal = wal.map_or("missing: only the checkpoint is kept".into(), |wal| {
        let dropped = if *drops_last_write { "; its last write is garbled, and is dropped" } else { "" };
        format!("known to be committed up to entry {}{dropped}", wal.committed.max(*checkpointed))
    });
    let mut output = Output::new();
    output.fields([
        ("cluster", membership.cluster.to_string()),
        ("members", membership.members.iter().map(describe).collect::<Vec<_>>().join(", ")),
        ("checkpoint", format!("at entry {checkpointed}")),
        ("WAL", wal),
        ("last entry", format!("term {}, index {}, of {}", last.term, last.index, calendar(*latest))),
    ])?;
    output.flush()
}
