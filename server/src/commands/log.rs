//! `quorlog log`.

use std::io;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use quorlog_net::client::LogInfo;
use serde_json::{Value, json};

use super::flags::{ClientArgs, Format};
use super::output::{Output, calendar, note};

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
    },
    /// Delete a log with all its events, and free its name
    #[command(visible_alias = "delete")]
    Destroy {
        /// The log
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
    },
}

/// Carries out the action.
pub fn run(args: LogArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (mut output, format) = (Output::new(), args.client.output);
        match &args.action {
            Action::List { prefix } => {
                let logs = client.logs(prefix.as_deref().unwrap_or_default()).await?;
                list(&mut output, format, &logs)?;
            }
            Action::Show { log } => show(&mut output, format, &client.log(log).await?)?,
            Action::Create { log } => {
                confirm(&mut output, format, "created", &client.create_log(log).await?)?
            }
            Action::Archive { log } => {
                confirm(&mut output, format, "archived", &client.archive_log(log).await?)?
            }
            Action::Destroy { log } => {
                client.destroy_log(log).await?;
                match format {
                    Format::Json => output.json(&json!({ "name": log, "destroyed": true }))?,
                    Format::Text => note(format_args!("destroyed log {log:?}")),
                }
            }
        }
        Ok(output.flush()?)
    })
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
    output.fields([
        ("name", log.name.clone()),
        ("id", id(log).unwrap_or_else(|| "none yet".into())),
        ("tail", log.tail.to_string()),
        ("head", log.head.to_string()),
        ("bytes", log.bytes.to_string()),
        ("state", state(log)),
        ("created", calendar(log.created)),
    ])
}

fn confirm(output: &mut Output, format: Format, done: &str, log: &LogInfo) -> io::Result<()> {
    match format {
        Format::Json => output.json(&to_json(log))?,
        Format::Text => note(format_args!("{done} log {:?}", log.name)),
    }
    Ok(())
}

fn to_json(log: &LogInfo) -> Value {
    json!({
        "name": log.name,
        "id": id(log),
        "tail": log.tail.0,
        "head": log.head.0,
        "bytes": log.bytes,
        "archived": log.archived,
        "created_ms": log.created.0,
    })
}

fn id(log: &LogInfo) -> Option<String> {
    log.log_id.map(|id| format!("{:032x}", u128::from_be_bytes(id.to_bytes())))
}

fn state(log: &LogInfo) -> String {
    if log.archived { "archived" } else { "active" }.into()
}
