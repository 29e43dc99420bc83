//! `quorlog consume`.

use std::future::pending;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use quorlog_net::client::Code;
use quorlog_net::client::groups::{Consume, Consumer};
use tokio::signal::unix::{SignalKind, signal};

use super::flags::{self, ClientArgs};
use super::group::{NewGroup, unambiguous};
use super::output::note;
use super::read::Printer;

/// The arguments of `quorlog consume`.
#[derive(Args)]
pub struct ConsumeArgs {
    /// The log
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    log: String,
    /// The group, which is created if it is missing
    #[arg(long, short, value_name = "G")]
    group: String,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Stop once no event has come for this long
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    idle: Option<Duration>,
    /// The name to show among the group's members
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    #[command(flatten, next_help_heading = "If the group is missing")]
    new: NewGroup,
    #[command(flatten)]
    client: ClientArgs,
}

/// Prints the group's events, and acks each once it has been written out.
pub fn run(args: ConsumeArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        // A misspelt name should not make a log, and then wait on it for ever.
        client.log(&args.log).await?;
        let consume = Consume {
            client: args.name.clone().unwrap_or_else(|| format!("quorlog consume {}", std::process::id())),
            create: Some((args.new.settings(), unambiguous(&client, &args.log, args.new.from).await?)),
            limit: args.limit,
            ..Consume::default()
        };
        let mut consumer = client.consume(&args.log, &args.group, consume).await?;
        let mut printed = false;
        let outcome = print(&mut consumer, &args, &mut printed).await;
        let closed = if printed { consumer.close().await } else { Ok(()) };
        outcome.and(closed.map_err(Into::into))
    })
}

async fn print(consumer: &mut Consumer, args: &ConsumeArgs, printed: &mut bool) -> anyhow::Result<()> {
    let mut printer = Printer::new(args.client.output);
    let mut interrupted = tokio::spawn(interruption()?);
    loop {
        let idle = async {
            match args.idle {
                Some(idle) => tokio::time::sleep(idle).await,
                None => pending().await,
            }
        };
        let next = tokio::select! {
            biased;
            _ = &mut interrupted => return Ok(()),
            next = consumer.next() => next,
            () = idle => return Ok(()),
        };
        match next {
            Ok(Some(batch)) => {
                let ack = batch.ack();
                printer.print(batch.deliveries.into_iter().map(|delivery| delivery.stored).collect())?;
                consumer.ack(ack);
                *printed = true;
            }
            Ok(None) => return Ok(()),
            Err(error) if error.code() == Code::Unavailable => {
                note(format_args!("quorlog: still trying: {error}"));
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// Ends at the first SIGINT or SIGTERM, so that the last acks are stored. Output may be blocked, so a second
/// signal ends the process.
fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tokio::spawn(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            std::process::exit(1);
        });
    })
}
