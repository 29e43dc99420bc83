//! One log of a backup, copied into a running cluster by ordinary appends.
//!
//! Every event keeps its position, so applications' tokens and snapshots still fit. The appends are chained in a
//! session that is named after the backup and the log, so the same command goes on where an earlier run stopped.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use anyhow::{Context, anyhow, bail, ensure};
use quorlog_core::backup::LogCopy;
use quorlog_core::erasure::Erasures;
use quorlog_core::fault::Fault;
use quorlog_core::logs::{self, LogInfo, LogRef};
use quorlog_core::read::{Budget, View};
use quorlog_core::snapshots::{self, Listing};
use quorlog_net::client::snapshots::{ALL, AddSnapshot};
use quorlog_net::client::{
    Client, Code, Erase, Event, Pending, Position, TrimmedEvents, Writer, WriterOptions,
};
use serde_json::json;

use super::{Chosen, DAMAGE_ADVICE, running};
use crate::commands::flags::Format;
use crate::commands::output::{Output, calendar, counted, note};
use crate::commands::progress;

const BATCH: Budget = Budget { events: 1000, bytes: 256 << 10 };
const BATCHES_IN_FLIGHT: usize = 8;
const POSITIONS_PER_ERASURE: usize = 200;

pub(super) async fn restore(
    chosen: Chosen<'_>,
    client: &Client,
    (log, name): (&str, &str),
    format: Format,
) -> anyhow::Result<()> {
    let Chosen { history, backup, later, .. } = chosen;
    let (view, named) = (history.view(backup)?, LogRef::existing(log));
    let log = logs::lookup(&view, &named)?.expect("the backup was chosen for having it");
    let session = format!("restore-{:032x}-{}", u128::from_be_bytes(log.uid.to_bytes()), backup.index);
    let running = running::erasures(client, backup.cluster, log.uid.log).await;
    let erasures = match (running.context("cannot learn what the cluster has erased")?, later) {
        (Some(erasures), _) => erasures,
        (None, later) => {
            note(
                "the backup is of another cluster, so only the erasures that this place knows of are repeated",
            );
            later.map(|later| Erasures::of(&later, log.uid.log)).transpose()?.unwrap_or_default()
        }
    };
    let (copy, writer) =
        (LogCopy::new(view.clone(), log.uid.log, erasures), open(client, &log, name, session).await?);
    let (log_id, skipped) = (writer.log_id(), writer.stored_events());

    let from = Position(log.tail.0 + skipped);
    let copied = async {
        anyhow::Ok(
            erase_again(&copy, client, name, log.tail..from).await?
                + copy_events(&copy, writer, &log, from).await?,
        )
    };
    let erased = copied.await.map_err(|error| match error.downcast_ref() {
        Some(Fault::Damaged { .. }) => {
            anyhow!("{error}, so the log {name:?} is not whole; destroy it. {DAMAGE_ADVICE}")
        }
        _ => error.context("it has stopped part way, and the same command resumes"),
    })?;
    let snapshots = copy_snapshots(&view, &named, async |add| {
        client.add_snapshot(name, AddSnapshot { log_id: Some(log_id), ..add }).await
    });
    let snapshots =
        snapshots.await.context("its snapshots are not all copied, and the same command resumes")?;
    if log.trimmed != TrimmedEvents::Undeclared {
        client.declare_trimmed(name, log.trimmed).await?;
    }

    let (events, mut output) = (log.head.0 - log.tail.0, Output::new());
    match format {
        Format::Json => output.json(&json!({
            "log": name,
            "index": backup.index.0,
            "tail": log.tail.0,
            "head": log.head.0,
            "stored": events - skipped,
            "skipped": skipped,
            "erased": erased,
        "snapshots": snapshots,
        }))?,
        Format::Text => note(format_args!(
            "restored the log {:?} as {name:?}, from the backup with index {} of {}: {}{}, and {}\n\
             It lacks the contents of {}, erased since. Its groups, timers, sessions, retention, schema and dedup policy are not copied.",
            log.name,
            backup.index,
            calendar(backup.taken),
            counted(events, "event"),
            if skipped > 0 { format!(", of which an earlier run stored {skipped}") } else { String::new() },
            counted(snapshots, "snapshot"),
            counted(erased, "event"),
        )),
    }
    Ok(output.flush()?)
}

/// Creates the copy, or takes over one that has nothing but what this `session` stored.
async fn open(client: &Client, log: &LogInfo, name: &str, session: String) -> anyhow::Result<Writer> {
    match client.create_log_at(name, log.tail).await {
        Err(error) if error.code() == Code::AlreadyExists => {
            let stored = match client.session(name, &session).await {
                Err(error) if error.code() == Code::NotFound => 0,
                found => found?.events,
            };
            let (found, is_whole) = (client.log(name).await?, log.tail.0 + stored == log.head.0);
            let is_ours = found.head.0 == log.tail.0 + stored && (stored > 0 || found.tail == found.head);
            if !(is_ours || stored > 0 && is_whole) {
                bail!("the cluster has a log named {name:?} already; choose a new name with --as");
            }
        }
        created => drop(created?),
    }
    Ok(client.writer(name, WriterOptions { session: Some(session), chained: true }).await?)
}

/// Erases, among the events that an earlier run has stored, those that have been erased since the backup. Counts them.
async fn erase_again(
    copy: &LogCopy,
    client: &Client,
    name: &str,
    mut stored: Range<Position>,
) -> anyhow::Result<u64> {
    let mut by_lost_tags = BTreeMap::<_, Vec<_>>::new();
    while let Some(narrowed) = copy.narrow(stored) {
        stored = narrowed;
        for (event, lost) in copy.next_page(&mut stored, BATCH)? {
            lost.into_iter().for_each(|lost| by_lost_tags.entry(lost).or_default().push(event.position));
        }
    }
    for (lost, positions) in &by_lost_tags {
        for positions in positions.chunks(POSITIONS_PER_ERASURE) {
            let erase =
                Erase { positions: positions.to_vec(), remove_tags: lost.clone(), ..Erase::default() };
            client.erase(name, erase, |_| {}).await?;
        }
    }
    Ok(by_lost_tags.values().map(Vec::len).sum::<usize>() as u64)
}

/// Says how many of them have been erased since the backup.
async fn copy_events(
    copy: &LogCopy,
    mut writer: Writer,
    log: &LogInfo,
    from: Position,
) -> anyhow::Result<u64> {
    let bar = progress::of_events("restoring", log.head.0 - log.tail.0).with_position(from.0 - log.tail.0);
    let (mut in_flight, mut unread, mut erased) = (VecDeque::new(), from..log.head, 0);
    let settle = async |(first, pending): (Position, Pending)| {
        let appended = pending.await?;
        ensure!(
            appended.first == first,
            "something else writes to the new log, so positions have moved; destroy it, and choose another name"
        );
        bar.inc(appended.head.0 - first.0);
        anyhow::Ok(())
    };
    while !unread.is_empty() {
        let (first, page) = (unread.start, copy.next_page(&mut unread, BATCH)?);
        erased += page.iter().filter(|(_, lost)| lost.is_some()).count() as u64;
        // Its commit time will be new, so an event that had no time of its own gets its old one.
        let events = page
            .into_iter()
            .map(|(stored, _)| Event { timestamp: stored.event.time(stored.committed), ..stored.event });
        in_flight.push_back((first, writer.send(Vec::from_iter(events)).await?));
        if in_flight.len() == BATCHES_IN_FLIGHT {
            settle(in_flight.pop_front().expect("it is full")).await?;
        }
    }
    for sent in in_flight {
        settle(sent).await?;
    }
    Ok(erased)
}

async fn copy_snapshots(
    view: &View,
    log: &LogRef,
    add: impl AsyncFn(AddSnapshot) -> Result<(), quorlog_net::client::Error>,
) -> anyhow::Result<u64> {
    let (mut after, mut count) = (None, 0);
    while let Some((key, _)) = snapshots::keys(view, log, after, 1)?.pop() {
        let mut listing = Listing::new(view.clone(), log, &key, ALL)?;
        while !listing.is_done() {
            for stored in listing.next_page(BATCH)? {
                let Some(position) = snapshots::position_in_copy(view, log, &key, &stored)? else { continue };
                add(AddSnapshot {
                    key: key.clone(),
                    position,
                    snapshot: stored.snapshot,
                    ..AddSnapshot::default()
                })
                .await?;
                count += 1;
            }
        }
        after = Some(key);
    }
    Ok(count)
}
