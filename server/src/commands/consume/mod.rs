//! `quorlog consume`.

mod exec;

use std::future::pending;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use quorlog_net::client::Code;
use quorlog_net::client::groups::{Consume, Consumer};
use tokio::signal::unix::{SignalKind, signal};

use self::exec::Worker;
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
    /// Run this shell command for each event, with the payload as its input. Exit 0 acks, and any other nacks
    #[arg(long, value_name = "CMD", value_parser = NonEmptyStringValueParser::new())]
    exec: Option<String>,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Stop once no event has come for this long
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    idle: Option<Duration>,
    /// The name to show among the group's members
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    #[command(
        flatten,
        next_help_heading = "The group (one that exists must have the kind, filter, lane key and guarantee given)"
    )]
    new: NewGroup,
    #[command(flatten)]
    client: ClientArgs,
}

/// Prints the group's events or runs a command for each, and acks those that are done.
pub fn run(args: ConsumeArgs) -> anyhow::Result<()> {
    let settings = args.new.settings(args.exec.is_some())?;
    args.client.run(async |client| {
        // A misspelt name should not make a log, and then wait on it for ever.
        client.log(&args.log).await?;
        let consume = Consume {
            client: args.name.clone().unwrap_or_else(|| format!("quorlog consume {}", std::process::id())),
            create: Some((settings, unambiguous(&client, &args.log, args.new.from).await?)),
            terms: Some(args.new.terms()),
            limit: args.limit,
            // An event that waits for a busy command could be with another worker.
            prefetch: if args.exec.is_some() { 1 } else { Consume::default().prefetch },
        };
        let mut consumer = client.consume(&args.log, &args.group, consume).await?;
        let mut answered = false;
        let outcome = work(&mut consumer, &args, &mut answered).await;
        let closed = if answered { consumer.close().await } else { Ok(()) };
        outcome.and(closed.map_err(Into::into))
    })
}

async fn work(consumer: &mut Consumer, args: &ConsumeArgs, answered: &mut bool) -> anyhow::Result<()> {
    let mut printer = Printer::new(args.client.output);
    let worker = args.exec.as_deref().map(|command| Worker { command, format: args.client.output });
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
            Ok(Some(batch)) if let Some(worker) = &worker => {
                *answered = true;
                worker.work(consumer, &batch, || interrupted.is_finished()).await?;
            }
            Ok(Some(batch)) => {
                let ack = batch.ack();
                printer.print(batch.deliveries.into_iter().map(|delivery| delivery.stored).collect())?;
                consumer.ack(ack);
                *answered = true;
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
