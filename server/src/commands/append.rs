//! `quorlog append`.
//!
//! A thread cuts standard input into batches, a chained writer sends them without waiting, and answers are
//! taken in order. So what is stored is always the first lines of the input, and a later run of the same
//! session goes on after them, once it has found its own first lines to be the same.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::thread;

use anyhow::{Context, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use quorlog_core::limits::Limits;
use quorlog_net::client::timers::TimerChanges;
use quorlog_net::client::{
    self, Append, Appended, Client, Code, Condition, Event, Pending, Position, Tag, TimedAppend, Writer,
    WriterOptions,
};
use serde_json::json;
use tokio::sync::mpsc;

use super::flags::{self, ClientArgs, Format};
use super::lines::Batches;
use super::new_timer;
use super::output::{Output, counted, note};

const BATCHES_IN_FLIGHT: usize = 8;

/// The arguments of `quorlog append`.
#[derive(Args)]
pub struct AppendArgs {
    /// The log, which is created if need be
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    log: String,
    /// The event's payload; without it, each line of standard input is an event
    payload: Option<OsString>,
    /// The type of each event
    #[arg(long = "type", value_name = "T")]
    kind: Option<String>,
    /// A tag on each event; may be repeated
    #[arg(long, value_name = "K=V", value_parser = flags::tag)]
    tag: Vec<Tag>,
    /// Metadata on each event; may be repeated
    #[arg(long, value_name = "K=V", value_parser = flags::pair)]
    metadata: Vec<(String, String)>,
    /// The MIME type of each payload
    #[arg(long, value_name = "MIME")]
    content_type: Option<String>,
    /// The routing key of each event
    #[arg(long, value_name = "KEY")]
    routing_key: Option<String>,
    /// A name for this input: run again, it skips the events already stored, and refuses other input
    #[arg(long, value_name = "S")]
    session: Option<String>,
    /// Store nothing if an event has all of these tags (and one of the --unless-type types)
    #[arg(long, value_name = "K=V", value_parser = flags::tag)]
    unless_tag: Vec<Tag>,
    /// Store nothing if an event has one of these types (and all of the --unless-tag tags)
    #[arg(long, value_name = "T")]
    unless_type: Vec<String>,
    /// Check only events at or after this position; alone, any such event conflicts
    #[arg(long, value_name = "POSITION")]
    since: Option<u64>,
    /// Cancel the timer with this token or name in the same step; may be repeated
    #[arg(long, value_name = "TIMER")]
    cancel_timer: Vec<String>,
    /// Store a timer in the same step. All that follows describes it, as for `timer create`; may be repeated
    #[arg(long, value_name = "TIMER FLAGS", num_args = 1.., allow_hyphen_values = true)]
    schedule: Vec<OsString>,
    #[command(flatten)]
    client: ClientArgs,
}

type Input = mpsc::Receiver<io::Result<Vec<Event>>>;

/// A batch on its way, with its number of events, or the reason why there will be no more.
type Sent = (u64, anyhow::Result<Pending>);

#[derive(Default)]
struct Tally {
    /// Stored by earlier runs of the session.
    skipped: u64,
    stored: u64,
    /// From the first event stored to the last. Other writers' events may lie between.
    span: Option<Appended>,
}

/// Stores the payload, or standard input.
pub fn run(args: AppendArgs) -> anyhow::Result<()> {
    let timers =
        TimerChanges { cancel: args.cancel_timer.clone(), schedule: new_timer::scheduled(&args.schedule)? };
    args.client.run(async |client| {
        let tally = store(&client, &args, timers.clone()).await?;
        if tally.skipped + tally.stored == 0 && !timers.is_empty() {
            bail!("the input is empty, and timers are changed only along with an event; nothing was stored");
        }
        report(&args, &tally)
    })
}

async fn store(client: &Client, args: &AppendArgs, timers: TimerChanges) -> anyhow::Result<Tally> {
    let options = WriterOptions { session: args.session.clone(), chained: true };
    let writer = client.writer(&args.log, options).await.context("nothing was stored")?;
    let mut tally = Tally { skipped: writer.stored_events(), ..Tally::default() };
    let (sent, mut unanswered) = mpsc::channel(BATCHES_IN_FLIGHT);
    let append = Append { condition: args.condition(), ..Append::default() };
    tokio::spawn(send(writer, args.input()?, TimedAppend { append, timers }, sent));
    while let Some((events, pending)) = unanswered.recv().await {
        let answer = async { anyhow::Ok(pending?.await?) };
        let appended = answer.await.map_err(|error| explain(error, args, &tally, events))?;
        tally.stored += events;
        tally.span.get_or_insert(appended).head = appended.head;
    }
    Ok(tally)
}

impl AppendArgs {
    fn condition(&self) -> Option<Condition> {
        let condition = Condition {
            query: flags::query(&self.unless_tag, &self.unless_type),
            since: self.since.map(Position),
        };
        (condition != Condition::default()).then_some(condition)
    }

    fn input(&self) -> anyhow::Result<Input> {
        let template = Event {
            kind: self.kind.clone().unwrap_or_default(),
            content_type: self.content_type.clone().unwrap_or_default(),
            routing_key: self.routing_key.clone().unwrap_or_default().into(),
            metadata: self.metadata.iter().cloned().collect(),
            tags: self.tag.clone(),
            ..Event::default()
        };
        let (batches, input) = mpsc::channel(1);
        if let Some(payload) = self.payload.clone() {
            batches.try_send(Ok(vec![Event { payload: payload.into_encoded_bytes(), ..template }]))?;
            return Ok(input);
        }
        if io::stdin().is_terminal() {
            note("reading one event a line; end with Ctrl-D");
        }
        let reading = thread::Builder::new().spawn(move || {
            Batches::new(io::stdin().lock(), template, Limits::default().append_bytes)
                .try_for_each(|batch| batches.blocking_send(batch))
        });
        reading.context("cannot start a thread")?;
        Ok(input)
    }
}

/// Sends the input as the events of `template`. If that has a condition or timers, it is sent once, with all of them.
async fn send(mut writer: Writer, mut input: Input, template: TimedAppend, sent: mpsc::Sender<Sent>) {
    let mut resume = writer.resume();
    loop {
        let batch = if template == TimedAppend::default() {
            input.recv().await.unwrap_or(Ok(Vec::new())).context("cannot read the line")
        } else {
            whole(&mut input).await
        };
        let next = match batch {
            Err(error) => (1, Err(error)),
            Ok(events) if events.is_empty() => match resume.finish() {
                Ok(()) => return,
                Err(refusal) => (0, Err(refusal.into())),
            },
            Ok(mut events) => match resume.skip(&mut events) {
                Err(refusal) => (0, Err(refusal.into())),
                Ok(()) if events.is_empty() => continue,
                Ok(()) => {
                    let count = events.len() as u64;
                    let mut append = template.clone();
                    append.append.events = events;
                    (count, writer.send(append).await.map_err(Into::into))
                }
            },
        };
        let failed = next.1.is_err();
        if sent.send(next).await.is_err() || failed {
            return;
        }
    }
}

/// All the rest of the input, for one atomic append.
async fn whole(input: &mut Input) -> anyhow::Result<Vec<Event>> {
    let limit = Limits::default().append_bytes;
    let (mut events, mut bytes) = (Vec::new(), 0);
    while let Some(batch) = input.recv().await {
        let batch = batch.with_context(|| format!("cannot read line {}", events.len() + 1))?;
        bytes += batch.iter().map(Event::size_bytes).sum::<usize>();
        if bytes > limit {
            bail!(
                "with a condition or timers the input is one append, and it is over the limit of {limit} bytes (append_bytes)"
            );
        }
        events.extend(batch);
    }
    Ok(events)
}

/// Says where the input stopped, and what is stored.
fn explain(error: anyhow::Error, args: &AppendArgs, tally: &Tally, events: u64) -> anyhow::Error {
    let cause = error.downcast_ref::<client::Error>();
    let unknown = cause.is_some_and(|cause| cause.code() == Code::OutcomeUnknown);
    let atomic = args.payload.is_some()
        || args.condition().is_some()
        || !args.schedule.is_empty()
        || !args.cancel_timer.is_empty()
        || events == 0;
    let stored = tally.skipped + tally.stored;
    let lines = match events {
        0 | 1 => format!("line {}", stored + 1),
        _ => format!("lines {} to {}", stored + 1, stored + events),
    };
    let rerun = match args.session {
        Some(_) => "running the same command again is safe",
        None => "read the log before running again, or use --session next time",
    };
    error.context(match (atomic, unknown) {
        (true, false) => "nothing was stored".into(),
        (true, true) => format!("not confirmed ({rerun})"),
        (false, false) => format!("stopped at {lines}, with {} stored", counted(stored, "line")),
        (false, true) => {
            format!("stopped at {lines}, with at least {} stored ({rerun})", counted(stored, "line"))
        }
    })
}

fn report(args: &AppendArgs, tally: &Tally) -> anyhow::Result<()> {
    if args.client.output == Format::Json {
        let mut output = Output::new();
        output.json(&json!({
            "log": args.log,
            "stored": tally.stored,
            "skipped": tally.skipped,
            "first": tally.span.map(|span| span.first.0),
            "head": tally.span.map(|span| span.head.0),
        }))?;
        return Ok(output.flush()?);
    }
    if tally.skipped > 0 {
        note(format_args!("skipped {} that the session had already stored", counted(tally.skipped, "event")));
    }
    let place = match tally.span {
        None => String::new(),
        Some(span) if tally.stored == 1 => format!(" at position {}", span.first),
        Some(span) => format!(" at positions {} to {}", span.first, span.head.0.saturating_sub(1)),
    };
    note(format_args!("stored {} in {:?}{place}", counted(tally.stored, "event"), args.log));
    Ok(())
}
