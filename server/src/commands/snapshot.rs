//! `quorlog snapshot`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::{Args, Subcommand};
use quorlog_core::limits::Limits;
use quorlog_net::client::snapshots::{ALL, AddSnapshot, Snapshot, StoredSnapshot};
use quorlog_net::client::{Client, Position};
use serde_json::{Value, json};

use super::consent::Consent;
use super::exit::Usage;
use super::flags::{self, ClientArgs, Format};
use super::output::{Output, calendar, note};
use super::{losses, when};

/// The arguments of `quorlog snapshot`.
#[derive(Args)]
pub struct SnapshotArgs {
    #[command(subcommand)]
    action: Action,
    /// KEY is in base64, for keys that are not text
    #[arg(long, global = true)]
    base64: bool,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List a key's snapshots, highest first, or the log's keys
    List {
        /// The log
        log: String,
        /// The key
        key: Option<String>,
    },
    /// Print a key's latest snapshot
    Show {
        /// The log
        log: String,
        /// The key
        key: String,
        /// The one at this position instead
        position: Option<u64>,
    },
    /// Store a snapshot
    #[command(visible_alias = "create")]
    Add(Add),
    /// Delete a key's snapshots
    Delete {
        /// The log
        log: String,
        /// The key
        key: String,
        /// Only those below this position
        #[arg(long, value_name = "POSITION")]
        below: Option<u64>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
struct Add {
    /// The log
    log: String,
    /// The key
    key: String,
    /// The last position that the snapshot covers
    position: u64,
    /// The state; without it, all of standard input
    payload: Option<OsString>,
    /// The type of the state
    #[arg(long = "type", value_name = "T", default_value = "", hide_default_value = true)]
    kind: String,
    /// The version of the type
    #[arg(long, value_name = "V", default_value = "", hide_default_value = true)]
    type_version: String,
    /// Metadata; may be repeated
    #[arg(long, value_name = "K=V", value_parser = flags::pair)]
    metadata: Vec<(String, String)>,
    /// Delete the key's snapshots at lower positions
    #[arg(long)]
    prune: bool,
}

/// Carries out the action.
pub fn run(args: SnapshotArgs) -> anyhow::Result<()> {
    let bytes = |key: &str| match args.base64 {
        true => STANDARD.decode(key).map_err(|error| Usage(format!("the key is not base64: {error}"))),
        false => Ok(key.into()),
    };
    args.client.run(async |client| {
        let (mut output, format) = (Output::new(), args.client.output);
        match &args.action {
            Action::List { log, key: None } => list_keys(&client, log, &mut output, format).await?,
            Action::List { log, key: Some(key) } => {
                list(&client, log, &bytes(key)?, &mut output, format).await?
            }
            Action::Show { log, key, position } => {
                let range = position.map(Position).map_or(ALL, |position| position..position.next());
                let Some(found) = client.snapshot(log, &bytes(key)?, range).await? else {
                    let place =
                        position.map(|position| format!(" at position {position}")).unwrap_or_default();
                    bail!("the log {log:?} has no snapshot under the key {key:?}{place}");
                };
                match format {
                    Format::Json => output.json(&to_json(&bytes(key)?, &found))?,
                    Format::Text => output.payload(&found.snapshot.payload)?,
                }
            }
            Action::Add(add) => {
                let Add { log, key, position, .. } = add;
                client.add_snapshot(log, add.request(bytes(key)?)?).await?;
                match format {
                    Format::Json => output.json(&keyed(&bytes(key)?, json!({ "position": position })))?,
                    Format::Text => note(format_args!("stored the snapshot {key:?} at position {position}")),
                }
            }
            Action::Delete { log, key, below, consent } => {
                let end = below.map_or(ALL.end, Position);
                if !consent.given(format, losses::delete_snapshots(&client, log, &bytes(key)?, end)).await? {
                    return Ok(());
                }
                client.delete_snapshots(log, &bytes(key)?, end).await?;
                let place = below.map(|below| format!(" below position {below}")).unwrap_or_default();
                match format {
                    Format::Json => {
                        output.json(&keyed(&bytes(key)?, json!({ "deleted": true, "below": below })))?
                    }
                    Format::Text => note(format_args!("the key {key:?} has no more snapshots{place}")),
                }
            }
        }
        Ok(output.flush()?)
    })
}

impl Add {
    fn request(&self, key: Vec<u8>) -> anyhow::Result<AddSnapshot> {
        let snapshot = Snapshot {
            kind: self.kind.clone(),
            version: self.type_version.clone(),
            timestamp: when::now(),
            metadata: self.metadata.iter().cloned().collect(),
            payload: payload_or_input(self.payload.as_ref())?,
        };
        Ok(AddSnapshot { key, position: Position(self.position), snapshot, prune: self.prune, log_id: None })
    }
}

/// The payload on the command line, or else all of standard input.
pub(super) fn payload_or_input(given: Option<&OsString>) -> anyhow::Result<Vec<u8>> {
    if let Some(payload) = given {
        return Ok(payload.clone().into_encoded_bytes());
    }
    if io::stdin().is_terminal() {
        note("reading the payload; end with Ctrl-D");
    }
    let (limit, mut payload) = (Limits::default().append_bytes, Vec::new());
    io::stdin().take(limit as u64 + 1).read_to_end(&mut payload).context("cannot read standard input")?;
    if payload.len() > limit {
        bail!("standard input is over the limit of {limit} bytes (max-append-bytes); nothing was stored");
    }
    Ok(payload)
}

async fn list_keys(client: &Client, log: &str, output: &mut Output, format: Format) -> anyhow::Result<()> {
    let (mut heading, mut after) = (Some(["KEY", "LATEST"].map(String::from)), None::<Vec<u8>>);
    loop {
        let mut page = client.snapshot_keys(log, after.as_deref()).await?;
        if format == Format::Json {
            page.iter()
                .try_for_each(|(key, latest)| output.json(&keyed(key, json!({ "position": latest.0 }))))?;
        } else {
            let shown = |key: &[u8]| {
                str::from_utf8(key).map_or_else(|_| key.escape_ascii().to_string(), String::from)
            };
            let rows = page.iter().map(|(key, latest)| [shown(key), latest.to_string()]);
            output.table(heading.take().into_iter().chain(rows))?;
        }
        let Some((last, _)) = page.pop() else { return Ok(()) };
        after = Some(last);
    }
}

async fn list(
    client: &Client,
    log: &str,
    key: &[u8],
    output: &mut Output,
    format: Format,
) -> anyhow::Result<()> {
    let (mut heading, mut range) =
        (Some(["POSITION", "TYPE", "VERSION", "BYTES", "TAKEN"].map(String::from)), ALL);
    loop {
        let page = client.snapshots(log, key, range.clone()).await?;
        if format == Format::Json {
            page.iter().try_for_each(|stored| output.json(&to_json(key, stored)))?;
        } else {
            let rows = page.iter().map(|StoredSnapshot { position, snapshot }| {
                let Snapshot { kind, version, timestamp, payload, .. } = snapshot;
                [
                    position.to_string(),
                    kind.clone(),
                    version.clone(),
                    payload.len().to_string(),
                    calendar(*timestamp),
                ]
            });
            output.table(heading.take().into_iter().chain(rows))?;
        }
        let Some(last) = page.last() else { return Ok(()) };
        range.end = last.position;
    }
}

fn to_json(key: &[u8], StoredSnapshot { position, snapshot }: &StoredSnapshot) -> Value {
    let object = json!({
        "position": position.0,
        "type": snapshot.kind,
        "version": snapshot.version,
        "timestamp_ms": snapshot.timestamp.0,
        "metadata": snapshot.metadata,
    });
    keyed(key, with_bytes(object, "payload", &snapshot.payload))
}

fn keyed(key: &[u8], object: Value) -> Value {
    with_bytes(object, "key", key)
}

/// Adds `bytes` as text under `name` if they are UTF-8, and otherwise under `name_base64`.
fn with_bytes(mut object: Value, name: &str, bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => object[name] = text.into(),
        Err(_) => object[format!("{name}_base64")] = STANDARD.encode(bytes).into(),
    }
    object
}
