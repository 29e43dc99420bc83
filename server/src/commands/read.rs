//! `quorlog read`.

use std::io;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use quorlog_net::client::{Client, Code, Position, Read, ReadFilter, StoredEvent, Subscribe, Tag, Timestamp};

use super::event_json::EventJson;
use super::flags::{self, ClientArgs, Format};
use super::lines::had_newline;
use super::output::{Output, note};
use super::when;

/// The arguments of `quorlog read`.
#[derive(Args)]
pub struct ReadArgs {
    /// The log
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    log: String,
    /// The first position to look at
    #[arg(long, value_name = "N")]
    from: Option<u64>,
    /// Only events with all of these tags
    #[arg(long, value_name = "K=V", value_parser = flags::tag)]
    tag: Vec<Tag>,
    /// Only events with one of these types
    #[arg(long = "type", value_name = "T")]
    kind: Vec<String>,
    /// Only events that meet this condition, such as 'payloadData contains "ada"'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// Only events of this time or later, in RFC 3339
    #[arg(long, value_name = "TIME", value_parser = when::moment)]
    since: Option<Timestamp>,
    /// Only events before this time
    #[arg(long, value_name = "TIME", value_parser = when::moment, conflicts_with = "follow")]
    until: Option<Timestamp>,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Newest first
    #[arg(long)]
    backwards: bool,
    /// Go on to print new events as they are stored
    #[arg(long, short, conflicts_with = "backwards")]
    follow: bool,
    #[command(flatten)]
    client: ClientArgs,
}

impl ReadArgs {
    fn filter(&self) -> ReadFilter {
        ReadFilter {
            expression: self.filter.clone().unwrap_or_default(),
            since: self.since,
            until: self.until,
        }
    }
}

/// Prints the matching events.
pub fn run(args: ReadArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let mut printer = Printer::new(args.client.output);
        if args.follow {
            follow(&client, &args, &mut printer).await
        } else {
            read(&client, &args, &mut printer).await
        }
    })
}

async fn read(client: &Client, args: &ReadArgs, printer: &mut Printer) -> anyhow::Result<()> {
    let read = Read {
        query: flags::query(&args.tag, &args.kind),
        from: args.from.map(Position),
        filter: args.filter(),
        limit: args.limit,
        backwards: args.backwards,
        log_id: None,
    };
    let mut reader = client.read(&args.log, read).await?;
    while let Some(events) = reader.next().await? {
        printer.print(events)?;
    }
    Ok(())
}

async fn follow(client: &Client, args: &ReadArgs, printer: &mut Printer) -> anyhow::Result<()> {
    let query = flags::query(&args.tag, &args.kind);
    let subscribe = Subscribe { query, filter: args.filter(), from: args.from.map(Position), log_id: None };
    let mut subscription = client.subscribe(&args.log, subscribe).await?;
    let mut wanted = args.limit.unwrap_or(u64::MAX);
    while wanted > 0 {
        match subscription.next().await {
            Ok(mut events) => {
                events.truncate(usize::try_from(wanted).unwrap_or(usize::MAX));
                wanted -= events.len() as u64;
                printer.print(events)?;
            }
            Err(error) if error.code() == Code::Unavailable => {
                note(format_args!("quorlog: still trying: {error}"))
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

pub(super) struct Printer {
    output: Output,
    format: Format,
    /// The last event had no newline when it was written, and gets one only if another event follows.
    owes_newline: bool,
}

impl Printer {
    pub(super) fn new(format: Format) -> Self {
        Self { output: Output::new(), format, owes_newline: false }
    }

    /// Returns once the events have been flushed.
    pub(super) fn print(&mut self, events: Vec<StoredEvent>) -> io::Result<()> {
        for stored in events {
            if self.format == Format::Json {
                self.output.json(&EventJson::from(stored))?;
                continue;
            }
            if self.owes_newline {
                self.output.bytes(b"\n")?;
            }
            self.output.payload(&stored.event.payload)?;
            self.owes_newline = !had_newline(&stored.event) && !self.output.is_terminal;
            if !self.owes_newline {
                self.output.bytes(b"\n")?;
            }
        }
        self.output.flush()
    }
}
