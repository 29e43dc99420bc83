//! `quorlog export`.

use anyhow::Context;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use quorlog_net::client::{Position, Read};

use super::event_json::EventJson;
use super::flags::ClientArgs;
use super::output::{Output, counted};
use super::progress;

/// The arguments of `quorlog export`.
#[derive(Args)]
pub struct ExportArgs {
    /// The log
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    log: String,
    /// The first position to export
    #[arg(long, value_name = "N")]
    from: Option<u64>,
    #[command(flatten)]
    client: ClientArgs,
}

/// Prints the events that the log has at this moment.
pub fn run(args: ExportArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let mut reader =
            client.read(&args.log, Read { from: args.from.map(Position), ..Read::default() }).await?;
        let (mut output, head) = (Output::new(), reader.head().0);
        let bar =
            if output.is_terminal { ProgressBar::hidden() } else { progress::of_events("exporting", 0) };
        let incomplete = || format!("the export is incomplete, with {}", counted(bar.position(), "event"));
        while let Some(events) = reader.next().await.with_context(incomplete)? {
            bar.set_length(bar.position() + head - events[0].position.0);
            bar.inc(events.len() as u64);
            events.into_iter().try_for_each(|event| output.json(&EventJson::from(event)))?;
        }
        Ok(output.flush()?)
    })
}
