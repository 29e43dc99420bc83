//! `quorlog erase`, and the wait for a purge, which `quorlog log` shares.

use std::collections::BTreeSet;

use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;
use indicatif::{ProgressBar, ProgressFinish};
use quorlog_core::node::PurgeStatus;
use quorlog_net::client::{Client, Erase, ErasureProgress, ErasureStage, Position, Tag};
use serde_json::{Value, json};

use super::consent::{Consent, Losses};
use super::exit::unless_interrupted;
use super::flags::{self, ClientArgs, Format};
use super::output::{Output, counted, note};

/// The arguments of `quorlog erase`.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").required(true).multiple(true))]
pub struct EraseArgs {
    /// The log
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    log: String,
    /// Only events with all of these tags
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = flags::tag, group = "which")]
    tags: Vec<Tag>,
    /// Only events of one of these types
    #[arg(long = "type", value_name = "TYPE", group = "which")]
    kinds: Vec<String>,
    /// Only events at these positions
    #[arg(long = "position", value_name = "POSITION,...", value_delimiter = ',', group = "which")]
    positions: Vec<u64>,
    /// Also take this tag off those events. Conditions then no longer find them by it
    #[arg(long = "remove-tag", value_name = "KEY=VALUE", value_parser = flags::tag)]
    remove_tags: Vec<Tag>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    client: ClientArgs,
}

/// Runs the verb.
pub fn run(args: EraseArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (log, format) = (&args.log, args.client.output);
        let erase = Erase {
            query: flags::query(&args.tags, &args.kinds),
            positions: args.positions.iter().copied().map(Position).collect(),
            remove_tags: args.remove_tags.clone(),
            dry_run: false,
        };
        if !args.consent.given(format, losses(&client, log, erase.clone())).await? {
            return Ok(());
        }
        let erasing = async { Ok(client.erase(log, erase, show_progress()).await?) };
        let done =
            unless_interrupted(erasing, "a part may have been erased, and the same command does the rest")
                .await?;
        let mut output = Output::new();
        if format == Format::Json {
            let counts = json!({
                "log": log,
                "erased": done.events,
                "rejected_copies": done.rejected_copies,
                "untagged": done.untagged,
                "unchanged": done.unchanged,
                "interrupted": done.was_interrupted,
            });
            output.json(&with_members(counts, &done))?;
        }
        if done.events + done.rejected_copies + done.unchanged == 0 && !done.was_interrupted {
            let all = if args.tags.len() > 1 { ", as each would need all of the tags" } else { "" };
            note(format_args!("erased nothing: no event that the log {log:?} keeps matches{all}"));
        } else {
            if format == Format::Text {
                let earlier = if done.unchanged > 0 {
                    format!("; {} more had been erased already", done.unchanged)
                } else {
                    String::new()
                };
                note(format_args!("erased {} in the log {log:?}{earlier}", extent(&done)));
            }
            if !args.remove_tags.is_empty() && done.events > 0 && done.untagged == 0 {
                note("None of them had a tag that --remove-tag names, so all their tags stay.");
            }
            tell_of_purge(&done, format);
        }
        Ok(output.flush()?)
    })
}

async fn losses(client: &Client, log: &str, erase: Erase) -> Losses {
    let found = client.erase(log, Erase { dry_run: true, ..erase }, show_progress()).await?;
    if found.events + found.rejected_copies == 0 {
        return Ok(Vec::new());
    }
    let tags = match found.untagged {
        0 => "All their tags stay.".to_owned(),
        count => format!("Conditions will no longer find {count} of them by a tag that is removed."),
    };
    let extent = extent(&found);
    Ok(vec![
        format!("The log {log:?} will lose the payload, the metadata and the id of {extent}, for good."),
        tags,
    ])
}

fn extent(progress: &ErasureProgress) -> String {
    let events = format!(
        "{}{}",
        if progress.was_interrupted { "at least " } else { "" },
        counted(progress.events, "event")
    );
    match progress.rejected_copies {
        0 => events,
        copies => format!("{events} and {}", counted(copies, "rejected record")),
    }
}

/// Shows each report at a terminal, until it is dropped. A full disk is told of anywhere, as it ends only with help.
pub(super) fn show_progress() -> impl FnMut(&ErasureProgress) {
    let (spinner, mut told) =
        (ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear), BTreeSet::new());
    move |progress| {
        for name in progress.full.iter().filter(|name| told.insert((*name).clone())) {
            spinner.suspend(|| {
                note(format_args!(
                    "waiting for the member {name:?}, which cannot purge until its disk has room"
                ))
            });
        }
        spinner.set_message(match progress.stage {
            ErasureStage::Purging => format!("waiting for {:?} to purge their files", progress.waiting),
            _ => format!("{} so far", extent(progress)),
        })
    }
}

/// Adds what a purge has come to, to a JSON object.
pub(super) fn with_members(mut object: Value, done: &ErasureProgress) -> Value {
    for (key, names) in [("purged", &done.purged), ("down", &done.down), ("not_covered", &done.not_covered)] {
        object[key] = json!(names);
    }
    object
}

/// Says the same in words. A member that is down is always named.
pub(super) fn tell_of_purge(done: &ErasureProgress, format: Format) {
    if format == Format::Text {
        note(format_args!(
            "What was erased, trimmed or destroyed is in no file of {}. This does not cover:",
            done.purged.join(", ")
        ));
        done.not_covered.iter().for_each(|what| note(format_args!("- {what}")));
    }
    for name in &done.down {
        if name == PurgeStatus::OBJECT_STORE {
            note(
                "The object store may have the bytes still. They go once every member is up and `quorlog cluster \
                 status` shows no problem, and `quorlog log purge` then waits for that.",
            );
            continue;
        }
        note(format_args!(
            "The member {name:?} is down, and may have the bytes still. It purges itself when it returns, and \
             `quorlog log purge` then waits for that."
        ));
    }
}
