//! `quorlog log`.

use std::io;
use std::time::Duration;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use quorlog_net::client::{Client, Code, LogInfo, Position, Retention, TrimmedEvents};
use serde_json::{Value, json};

use super::consent::Consent;
use super::flags::{ClientArgs, Format};
use super::output::{Output, calendar, note};
use super::{erase, losses};
use crate::serve::values::{Size, duration, size};

/// The arguments of `quorlog log`.
#[derive(Args)]
pub struct LogArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List logs in order of name
    List {
        /// Only names that start with this
        prefix: Option<String>,
    },
    /// Describe a log
    Show {
        /// The log
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
    },
    /// Create an empty log
    Create {
        /// 1 to 512 bytes, with no control characters
        log: String,
    },
    /// Make a log read-only, for good
    Archive {
        /// The log
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Say which events a log keeps, in place of its earlier policy. Others are deleted at once
    #[command(group = ArgGroup::new("policy").required(true).multiple(true))]
    Retain {
        /// The log
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
        /// Delete events this long after their commit, such as 12h or 30d
        #[arg(long, value_name = "DURATION", value_parser = duration, group = "policy")]
        max_age: Option<humantime::Duration>,
        /// Delete the oldest events while the log is larger than this, such as 10GiB
        #[arg(long, value_name = "SIZE", value_parser = size(1..=usize::MAX), group = "policy")]
        max_bytes: Option<Size>,
        /// Keep everything, as a new log does
        #[arg(long, group = "policy", conflicts_with_all = ["max_age", "max_bytes"])]
        forever: bool,
        /// First declare what trimmed events mean, as a log that has judged conditions needs
        #[arg(long, value_enum, value_name = "MEANING")]
        trimmed: Option<Meaning>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete a log's oldest events
    Trim {
        /// The log
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
        /// The oldest position to keep
        #[arg(long, value_name = "POSITION")]
        below: u64,
        /// Wait until their bytes are in no live member's files
        #[arg(long)]
        purge: bool,
        /// First declare what trimmed events mean, as a log that has judged conditions needs
        #[arg(long, value_enum, value_name = "MEANING")]
        trimmed: Option<Meaning>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Say whether a log's trimmed events still count for conditions and decisions
    Declare {
        /// The log
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
        /// What they mean, whether they are trimmed already or later
        #[arg(long, value_enum, value_name = "MEANING")]
        trimmed: Meaning,
    },
    /// Delete a log with all its events, and free its name
    #[command(visible_alias = "delete")]
    Destroy {
        /// The log
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
        /// Wait until its bytes are in no live member's files
        #[arg(long)]
        purge: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Wait until no live member's files have what was erased or trimmed from a log, or any destroyed log
    Purge {
        /// The log, which need not exist any more
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Meaning {
    /// They still count, so a condition or a decision that needs them is refused
    Count,
    /// They no longer count, so what they guarded can be stored again
    Forget,
}

impl From<Meaning> for TrimmedEvents {
    fn from(meaning: Meaning) -> Self {
        match meaning {
            Meaning::Count => Self::Count,
            Meaning::Forget => Self::Forget,
        }
    }
}

/// Carries out the action.
pub fn run(args: LogArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (mut output, format) = (Output::new(), args.client.output);
        let goes_on = match &args.action {
            Action::Archive { log, consent } => {
                consent.given(format, losses::archive_log(&client, log)).await?
            }
            Action::Destroy { log, consent, .. } => {
                consent.given(format, losses::destroy_log(&client, log)).await?
            }
            Action::Trim { log, below, consent, .. } => {
                consent.given(format, losses::trim_log(&client, log, Position(*below))).await?
            }
            Action::Retain { log, max_age, max_bytes, consent, .. } => {
                consent
                    .given(format, losses::retain_log(&client, log, retention(*max_age, *max_bytes)))
                    .await?
            }
            _ => true,
        };
        if !goes_on {
            return Ok(());
        }
        // A trim that will be refused must not leave its declaration behind. The head only rises.
        if let Action::Trim { log, below, trimmed: Some(_), .. } = &args.action {
            let head = client.log(log).await?.head;
            anyhow::ensure!(*below <= head.0, "cannot trim to {below}: the log's head is {head}");
        }
        if let Action::Retain { log, trimmed: Some(meaning), .. }
        | Action::Trim { log, trimmed: Some(meaning), .. } = &args.action
        {
            let log = client.declare_trimmed(log, (*meaning).into()).await?;
            note(format_args!("{} log {:?}", declared(&log), log.name));
        }
        match &args.action {
            Action::List { prefix } => {
                let logs = client.logs(prefix.as_deref().unwrap_or_default()).await?;
                list(&mut output, format, &logs)?;
            }
            Action::Show { log } => show(&mut output, format, &client.log(log).await?)?,
            Action::Create { log } => {
                confirm(&mut output, format, "created", &client.create_log(log).await?)?
            }
            Action::Archive { log, .. } => {
                confirm(&mut output, format, "archived", &client.archive_log(log).await?)?
            }
            Action::Retain { log, max_age, max_bytes, .. } => {
                let log = client.retain_log(log, retention(*max_age, *max_bytes)).await?;
                let done = format!("set retention to {}; the tail is {} in", policy(&log), log.tail);
                confirm(&mut output, format, &done, &log)?
            }
            Action::Declare { log, trimmed } => {
                let log = client.declare_trimmed(log, (*trimmed).into()).await?;
                confirm(&mut output, format, declared(&log), &log)?
            }
            Action::Trim { log, below, purge, .. } => {
                let log = client.trim_log(log, Position(*below)).await?;
                let done = format!("the tail is now {} in log {:?}", log.tail, log.name);
                conclude(&client, &mut output, format, (&done, to_json(&log)), purge.then_some(&log.name))
                    .await?
            }
            Action::Destroy { log, purge, .. } => {
                client.destroy_log(log).await?;
                let done = (&*format!("destroyed log {log:?}"), json!({ "name": log, "destroyed": true }));
                conclude(&client, &mut output, format, done, purge.then_some(log)).await?
            }
            Action::Purge { log } => {
                let words = match client.log(log).await {
                    Err(error) if error.code() == Code::NotFound => {
                        format!("there is no log {log:?}, so only destroyed logs are purged")
                    }
                    found => found.map(|_| format!("purging log {log:?}"))?,
                };
                conclude(&client, &mut output, format, (&words, json!({ "name": log })), Some(log)).await?
            }
        }
        Ok(output.flush()?)
    })
}

/// Reports what is `done`, in words or as JSON, and waits for the purge of a log if one is named.
async fn conclude(
    client: &Client,
    output: &mut Output,
    format: Format,
    (words, mut object): (&str, Value),
    purge: Option<&String>,
) -> anyhow::Result<()> {
    if format == Format::Text {
        note(words);
    }
    if let Some(log) = purge {
        let purged = client.purge_log(log, erase::show_progress()).await;
        let purged = purged.context("cannot wait for the purge")?;
        erase::tell_of_purge(&purged, format);
        object = erase::with_members(object, &purged);
    }
    if format == Format::Json {
        output.json(&object)?;
    }
    Ok(())
}

fn retention(max_age: Option<humantime::Duration>, max_bytes: Option<Size>) -> Retention {
    let max_age_ms = max_age.map(|age| age.as_millis().try_into().unwrap_or(u64::MAX));
    Retention { max_age_ms, max_bytes: max_bytes.map(|size| size.0 as u64) }
}

fn list(output: &mut Output, format: Format, logs: &[LogInfo]) -> io::Result<()> {
    if format == Format::Json {
        return logs.iter().try_for_each(|log| output.json(&to_json(log)));
    }
    let rows = logs.iter().map(|log| {
        [log.name.clone(), log.tail.to_string(), log.head.to_string(), log.bytes.to_string(), state(log)]
    });
    output.table([["NAME", "TAIL", "HEAD", "BYTES", "STATE"].map(String::from)].into_iter().chain(rows))
}

fn show(output: &mut Output, format: Format, log: &LogInfo) -> io::Result<()> {
    if format == Format::Json {
        return output.json(&to_json(log));
    }
    let tiers = log.tiers.iter().flat_map(|tiers| {
        [
            ("local", tiers.local_bytes),
            ("uploaded", tiers.uploaded_bytes),
            ("upload lag", tiers.upload_lag_bytes),
        ]
    });
    let fields = [
        ("name", log.name.clone()),
        ("id", id(log).unwrap_or_else(|| "none yet".into())),
        ("tail", log.tail.to_string()),
        ("head", log.head.to_string()),
        ("bytes", log.bytes.to_string()),
        ("state", state(log)),
        ("retention", policy(log)),
        ("trimmed", trimmed(log).into()),
        ("created", calendar(log.created)),
    ];
    output.fields(fields.into_iter().chain(tiers.map(|(name, bytes)| (name, format!("{bytes} bytes")))))
}

fn confirm(output: &mut Output, format: Format, done: &str, log: &LogInfo) -> io::Result<()> {
    match format {
        Format::Json => output.json(&to_json(log))?,
        Format::Text => note(format_args!("{done} log {:?}", log.name)),
    }
    Ok(())
}

fn to_json(log: &LogInfo) -> Value {
    let mut object = json!({
        "name": log.name,
        "id": id(log),
        "tail": log.tail.0,
        "head": log.head.0,
        "bytes": log.bytes,
        "archived": log.archived,
        "created_ms": log.created.0,
        "max_age_ms": log.retention.max_age_ms,
        "max_bytes": log.retention.max_bytes,
        "trimmed": trimmed(log),
    });
    if let Some(tiers) = log.tiers {
        object["local_bytes"] = tiers.local_bytes.into();
        object["uploaded_bytes"] = tiers.uploaded_bytes.into();
        object["upload_lag_bytes"] = tiers.upload_lag_bytes.into();
    }
    object
}

fn id(log: &LogInfo) -> Option<String> {
    log.log_id.map(|id| format!("{:032x}", u128::from_be_bytes(id.to_bytes())))
}

fn state(log: &LogInfo) -> String {
    if log.archived { "archived" } else { "active" }.into()
}

fn trimmed(log: &LogInfo) -> &'static str {
    match log.trimmed {
        TrimmedEvents::Undeclared => "undeclared",
        TrimmedEvents::Count => "count",
        TrimmedEvents::Forget => "forget",
    }
}

fn declared(log: &LogInfo) -> &'static str {
    if log.trimmed == TrimmedEvents::Forget {
        "trimmed events no longer count in"
    } else {
        "trimmed events still count in"
    }
}

fn policy(log: &LogInfo) -> String {
    let Retention { max_age_ms, max_bytes } = log.retention;
    let age = max_age_ms.map(|ms| humantime::format_duration(Duration::from_millis(ms)).to_string());
    let size = max_bytes.map(|bytes| Size(bytes as usize)).map(|size| match size.to_string() {
        text if text.ends_with('B') => text,
        count => format!("{count} bytes"),
    });
    match (age, size) {
        (Some(age), Some(size)) => format!("at most {age} and {size}"),
        (Some(bound), None) | (None, Some(bound)) => format!("at most {bound}"),
        (None, None) => "forever".into(),
    }
}
