//! `quorlog erase`, and the wait for a purge, which `quorlog log` shares.

use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use quorlog_net::client::{Client, Erase, ErasureProgress, ErasureStage, Position, Tag};
use serde_json::{Value, json};

use super::consent::{Consent, Losses};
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
        let done = client.erase(log, erase, show_progress()).await?;
        let mut output = Output::new();
        match format {
            Format::Json => {
                let counts =
                    json!({ "log": log, "erased": done.events, "rejected_copies": done.rejected_copies });
                output.json(&with_members(counts, &done))?
            }
            Format::Text if done.events + done.rejected_copies == 0 => note(format_args!(
                "erased nothing in the log {log:?}: no event matches that was not erased already"
            )),
            Format::Text => note(format_args!("erased {} in the log {log:?}", extent(&done))),
        }
        tell_of_purge(&done, format);
        Ok(output.flush()?)
    })
}

async fn losses(client: &Client, log: &str, erase: Erase) -> Losses {
    let untagged = erase.remove_tags.len() as u64;
    let found = client.erase(log, Erase { dry_run: true, ..erase }, show_progress()).await?;
    if found.events + found.rejected_copies == 0 {
        return Ok(Vec::new());
    }
    let tags = match untagged {
        0 => "Their tags stay.".to_owned(),
        _ => format!(
            "They will lose {}, by which conditions will no longer find them.",
            counted(untagged, "tag")
        ),
    };
    let extent = extent(&found);
    Ok(vec![
        format!("The log {log:?} will lose the payload, the metadata and the id of {extent}, for good."),
        tags,
    ])
}

fn extent(progress: &ErasureProgress) -> String {
    let events = counted(progress.events, "event");
    match progress.rejected_copies {
        0 => events,
        copies => format!("{events} and {}", counted(copies, "rejected record")),
    }
}

/// Shows each report at a terminal, until it is dropped.
pub(super) fn show_progress() -> impl FnMut(&ErasureProgress) {
    let spinner = ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    move |progress| {
        spinner.set_message(match progress.stage() {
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
        note(format_args!("The bytes are in no file of {:?}. This does not cover:", done.purged));
        done.not_covered.iter().for_each(|what| note(format_args!("- {what}")));
    }
    for name in &done.down {
        note(format_args!(
            "The member {name:?} is down, and may have the bytes still. It purges itself when it returns, and \
             `quorlog log purge` then waits for that."
        ));
    }
}
