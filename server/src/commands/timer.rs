//! `quorlog timer`.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use anyhow::bail;
use clap::{Args, Subcommand};
use quorlog_net::client::timers::{Schedule, Timer, TimerState};
use quorlog_net::client::{Client, Event, Tag, Timestamp};
use serde_json::{Value, json};

use super::consent::Consent;
use super::event_json::{EventJson, shown_tag};
use super::exit::Usage;
use super::flags::{self, ClientArgs, Format};
use super::output::{Output, calendar, note};
use super::snapshot::payload_or_input;
use super::{losses, when};

/// The arguments of `quorlog timer`.
#[derive(Args)]
pub struct TimerArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List pending and parked timers, in the order in which they fire
    List {
        /// The log
        log: String,
        /// Stop after this many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Describe a timer that is waiting or has lately ended
    Show(Target),
    /// Schedule an event, and print its timer's token
    Create {
        /// The log, which is created if need be
        log: String,
        /// The event's payload; without it, all of standard input
        payload: Option<OsString>,
        #[command(flatten)]
        new: NewTimer,
    },
    /// Replace a timer with one at another time, and print the new token
    Reschedule {
        #[command(flatten)]
        target: Target,
        /// The payload of a new event; without it, the timer keeps its event
        payload: Option<OsString>,
        #[command(flatten)]
        new: NewTimer,
    },
    /// Stop a timer; fails if it is too late
    #[command(visible_alias = "delete")]
    Cancel {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
struct Target {
    /// The log
    log: String,
    /// The timer's token
    timer: String,
}

#[derive(Args)]
struct NewTimer {
    #[command(flatten)]
    due: Due,
    /// A name for this request: run again with the same --at, it makes no second timer
    #[arg(long, value_name = "ID")]
    id: Option<String>,
    /// The event's type
    #[arg(long = "type", value_name = "T")]
    kind: Option<String>,
    /// A tag on the event; may be repeated
    #[arg(long, value_name = "K=V", value_parser = flags::tag)]
    tag: Vec<Tag>,
    /// Metadata on the event; may be repeated
    #[arg(long, value_name = "K=V", value_parser = flags::pair)]
    metadata: Vec<(String, String)>,
    /// The MIME type of the payload
    #[arg(long, value_name = "MIME")]
    content_type: Option<String>,
    /// The event's routing key
    #[arg(long, value_name = "KEY")]
    routing_key: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Due {
    /// Fire at this time: RFC 3339, or milliseconds since 1970
    #[arg(long, value_name = "TIME", value_parser = when::moment)]
    at: Option<Timestamp>,
    /// Fire after this long, such as 90s or 2days
    #[arg(long = "in", value_name = "DURATION", value_parser = flags::duration)]
    delay: Option<Duration>,
}

impl NewTimer {
    fn schedule(&self) -> Schedule {
        let due = self.due.at.unwrap_or_else(|| when::after(self.due.delay.unwrap_or_default()));
        Schedule { due, id: self.id.clone(), log_id: None }
    }

    fn event(&self, payload: Vec<u8>) -> Event {
        Event {
            kind: self.kind.clone().unwrap_or_default(),
            content_type: self.content_type.clone().unwrap_or_default(),
            routing_key: self.routing_key.clone().unwrap_or_default().into(),
            metadata: self.metadata.iter().cloned().collect(),
            tags: self.tag.clone(),
            payload,
            ..Event::default()
        }
    }
}

/// Carries out the action.
pub fn run(args: TimerArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (mut output, format) = (Output::new(), args.client.output);
        match &args.action {
            Action::List { log, limit } => {
                list(&client, log, limit.unwrap_or(usize::MAX), &mut output, format).await?;
            }
            Action::Show(Target { log, timer }) => {
                show(&mut output, format, client.timer(log, timer).await?)?
            }
            Action::Create { log, payload, new } => {
                let event = new.event(payload_or_input(payload.as_ref())?);
                let schedule = new.schedule();
                let token = client.schedule(log, schedule.clone(), event).await?;
                announce(&mut output, format, &token, schedule.due, None)?;
            }
            Action::Reschedule { target, payload, new } => {
                let event = payload.clone().map(|payload| new.event(payload.into_encoded_bytes()));
                if event.is_none() && new.event(Vec::new()) != Event::default() {
                    bail!(Usage("a timer's event is replaced whole; give its payload too".into()));
                }
                let schedule = new.schedule();
                let done = client.reschedule(&target.log, &target.timer, schedule.clone(), event).await?;
                announce(&mut output, format, &done.token, schedule.due, Some(done.replaced))?;
            }
            Action::Cancel { target, consent } => {
                if consent.given(format, losses::cancel_timer(&client, &target.log, &target.timer)).await? {
                    cancel(&client, target, &mut output, format).await?;
                }
            }
        }
        Ok(output.flush()?)
    })
}

fn announce(
    output: &mut Output,
    format: Format,
    token: &str,
    due: Timestamp,
    replaced: Option<bool>,
) -> io::Result<()> {
    if format == Format::Json {
        return output.json(&json!({ "token": token, "due_ms": due.0, "replaced": replaced == Some(true) }));
    }
    if replaced == Some(false) {
        note("the old timer had ended, or never existed");
    }
    note(format_args!("scheduled for {}", calendar(due)));
    output.table([[token.to_owned()]])
}

async fn cancel(client: &Client, target: &Target, output: &mut Output, format: Format) -> anyhow::Result<()> {
    let Target { log, timer } = target;
    let state = client.cancel_timer(log, timer).await?;
    if format == Format::Json {
        output.json(&with_state(json!({ "token": timer }), &state))?;
        output.flush()?;
    }
    match state {
        TimerState::Cancelled if format == Format::Json => {}
        TimerState::Cancelled => note(format_args!("cancelled the timer {timer:?}")),
        TimerState::Unknown => bail!("the log {log:?} has no timer {timer:?}, or it ended long ago"),
        ended => bail!("too late to cancel the timer {timer:?}: {}", in_words(&ended)),
    }
    Ok(())
}

async fn list(
    client: &Client,
    log: &str,
    mut wanted: usize,
    output: &mut Output,
    format: Format,
) -> anyhow::Result<()> {
    let (mut heading, mut from) = (Some(["TOKEN", "DUE", "TYPE", "TAGS", "STATE"].map(String::from)), None);
    loop {
        let mut page = client.timers(log, from.as_deref()).await?;
        page.timers.truncate(wanted);
        wanted -= page.timers.len();
        if format == Format::Json {
            page.timers.into_iter().try_for_each(|timer| output.json(&to_json(timer)))?;
        } else {
            let rows = page.timers.into_iter().map(|timer| {
                let event = timer.event.unwrap_or_default();
                let tags = tags(&event);
                [timer.token, calendar(timer.due), event.kind, tags, in_words(&timer.state)]
            });
            output.table(heading.take().into_iter().chain(rows))?;
        }
        from = page.next;
        if from.is_none() || wanted == 0 {
            output.flush()?;
            if format == Format::Text {
                note(format_args!("{} pending, {} parked", page.pending, page.parked));
            }
            return Ok(());
        }
    }
}

fn show(output: &mut Output, format: Format, timer: Timer) -> io::Result<()> {
    if format == Format::Json {
        return output.json(&to_json(timer));
    }
    let state = in_words(&timer.state);
    let mut fields =
        vec![("token", timer.token), ("id", timer.id), ("due", calendar(timer.due)), ("state", state)];
    if let Some(event) = timer.event {
        let payload = String::from_utf8_lossy(&event.payload).into_owned();
        fields.extend([("type", event.kind.clone()), ("tags", tags(&event)), ("payload", payload)]);
    }
    output.fields(fields)
}

fn tags(event: &Event) -> String {
    event.tags.iter().map(shown_tag).collect::<Vec<_>>().join(" ")
}

fn in_words(state: &TimerState) -> String {
    match state {
        TimerState::Pending => "pending".into(),
        TimerState::Parked(reason) => format!("parked: {reason}"),
        TimerState::Fired(position) => format!("fired at position {position}"),
        TimerState::Cancelled => "cancelled".into(),
        TimerState::Replaced(token) => format!("replaced by {token}"),
        TimerState::Unknown => "unknown".into(),
    }
}

fn to_json(timer: Timer) -> Value {
    let event = timer.event.map(EventJson::from);
    with_state(
        json!({ "token": timer.token, "id": timer.id, "due_ms": timer.due.0, "event": event }),
        &timer.state,
    )
}

fn with_state(mut object: Value, state: &TimerState) -> Value {
    let (name, detail) = match state {
        TimerState::Pending => ("pending", None),
        TimerState::Parked(reason) => ("parked", Some(("reason", json!(reason)))),
        TimerState::Fired(position) => ("fired", Some(("position", json!(position.0)))),
        TimerState::Cancelled => ("cancelled", None),
        TimerState::Replaced(token) => ("replaced", Some(("replaced_by", json!(token)))),
        TimerState::Unknown => ("unknown", None),
    };
    object["state"] = name.into();
    if let Some((field, value)) = detail {
        object[field] = value;
    }
    object
}
