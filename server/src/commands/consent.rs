//! Asks before a command does what cannot be undone.
//!
//! It asks only if standard input is a terminal. A script is not asked, and makes no call to learn what would go.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, ensure};
use quorlog_net::client::{self, Code};
use serde_json::json;

use super::flags::Format;
use super::output::{Output, note};

const ANSWER_BYTES: u64 = 4096;

/// What a command would do for good, a sentence each. Nothing, if it would do no such thing.
pub(super) type Losses = Result<Vec<String>, client::Error>;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Consent {
    /// Do not ask at a terminal
    #[arg(long, short)]
    yes: bool,
    /// Say what would be lost, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Consent {
    /// Whether the command is to go on. It is not after a dry run, and it is an error if the user declines.
    pub(super) async fn given(
        &self,
        format: Format,
        losses: impl Future<Output = Losses>,
    ) -> anyhow::Result<bool> {
        if !self.dry_run && (self.yes || !io::stdin().is_terminal()) {
            return Ok(true);
        }
        let losses = match losses.await {
            // A token may have the right to change what it has no right to see.
            Err(error) if error.code() == Code::PermissionDenied && !self.dry_run => {
                vec![format!("This cannot be undone, and what would be lost cannot be shown: {error}.")]
            }
            losses => losses?,
        };
        if self.dry_run {
            print(format, losses)?;
            return Ok(false);
        }
        if !losses.is_empty() {
            losses.iter().for_each(note);
            ensure!(ask().context("cannot ask; give --yes")?, "nothing has been changed");
        }
        Ok(true)
    }
}

fn print(format: Format, losses: Vec<String>) -> io::Result<()> {
    let mut output = Output::new();
    match format {
        Format::Json => output.json(&json!({ "dry_run": true, "losses": losses }))?,
        Format::Text if losses.is_empty() => output.bytes(b"Nothing will be lost.\n")?,
        Format::Text => output.table(losses.into_iter().map(|loss| [loss]))?,
    }
    output.flush()?;
    note("this was a dry run, and nothing has been changed");
    Ok(())
}

/// Anything but a yes is a no, the end of input included.
fn ask() -> anyhow::Result<bool> {
    // Not an `io::Error`: a closed pipe must not pass for success.
    write!(io::stderr(), "Go on? [y/N] ").map_err(|error| anyhow::anyhow!("{error}"))?;
    let mut answer = Vec::new();
    io::stdin().lock().take(ANSWER_BYTES).read_until(b'\n', &mut answer)?;
    Ok(matches!(&answer.trim_ascii().to_ascii_lowercase()[..], b"y" | b"yes"))
}
