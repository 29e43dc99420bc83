//! `quorlog timer`.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use anyhow::bail;
use clap::{ArgGroup, Args, Subcommand};
use quorlog_net::client::timers::{Due, NewTimer, Repeat, Schedule, Since, Timer, TimerState, Unless};
use quorlog_net::client::{Client, Criterion, Event, Timestamp};
use serde_json::{Value, json};

use super::consent::Consent;
use super::event_json::{EventJson, shown_tag};
use super::exit::Usage;
use super::flags::{ClientArgs, Format};
use super::losses;
use super::new_timer::{DueFlags, EventFlags, TimerFlags};
use super::output::{Output, calendar, note};
use super::snapshot::payload_or_input;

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
        timer: TimerFlags,
        /// A name for this request: run again with the same --at, it makes no second timer
        #[arg(long, value_name = "ID")]
        id: Option<String>,
    },
    /// Replace a timer with one at another time, and print the new token
    #[command(group = ArgGroup::new("time").args(["at", "delay"]).required(true))]
    Reschedule {
        #[command(flatten)]
        target: Target,
        /// The payload of a new event; without it, the timer keeps its event
        payload: Option<OsString>,
        #[command(flatten)]
        due: DueFlags,
        /// A name for this request: run again with the same --at, it makes no second timer
        #[arg(long, value_name = "ID")]
        id: Option<String>,
        #[command(flatten)]
        event: EventFlags,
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
    /// The timer's token or name
    timer: String,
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
            Action::Create { log, payload, timer: flags, id } => {
                let mut timer = flags.timer(payload_or_input(payload.as_ref())?);
                // At a fixed time, a plain timer needs no more than cluster version 1.
                if let NewTimer { name: None, unless: None, repeat: None, due, .. } = &mut timer {
                    *due = Due::At(flags.due.time());
                }
                let created = client.create_timer(log, timer, id.clone()).await?;
                if created.replaced && format == Format::Text {
                    note("replaced the waiting timer of that name");
                }
                announce(&mut output, format, &created.token, created.due, created.replaced)?;
            }
            Action::Reschedule { target, payload, due, id, event: flags } => {
                let event = payload.clone().map(|payload| flags.event(payload.into_encoded_bytes()));
                if event.is_none() && flags.event(Vec::new()) != Event::default() {
                    bail!(Usage("a timer's event is replaced whole; give its payload too".into()));
                }
                let schedule = Schedule { due: due.time(), id: id.clone(), log_id: None };
                let done = client.reschedule(&target.log, &target.timer, schedule.clone(), event).await?;
                if !done.replaced && format == Format::Text {
                    note("the old timer had ended, or never existed");
                }
                announce(&mut output, format, &done.token, schedule.due, done.replaced)?;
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
    replaced: bool,
) -> io::Result<()> {
    if format == Format::Json {
        return output.json(&json!({ "token": token, "due_ms": due.0, "replaced": replaced }));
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
    let (mut heading, mut from) =
        (Some(["TOKEN", "DUE", "TYPE", "TAGS", "STATE", "NAME", "REPEAT"].map(String::from)), None);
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
                let (name, repeat) =
                    (timer.name.unwrap_or_default(), timer.repeat.map(repeat_in_words).unwrap_or_default());
                [timer.token, calendar(timer.due), event.kind, tags, in_words(&timer.state), name, repeat]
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
    let state = match timer.matched {
        Some(position) => {
            format!("cancelled by its condition, which the event at position {position} matches")
        }
        None => in_words(&timer.state),
    };
    let mut fields =
        vec![("token", timer.token), ("id", timer.id), ("due", calendar(timer.due)), ("state", state)];
    fields.extend(timer.name.map(|name| ("name", name)));
    fields.extend(timer.unless.map(|unless| ("unless", unless_to_json(unless).to_string())));
    if let Some(repeat) = timer.repeat {
        fields.extend([("repeat", repeat_in_words(repeat)), ("firings", timer.firings.to_string())]);
    }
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

fn repeat_in_words(repeat: Repeat) -> String {
    match repeat {
        Repeat::EveryMs(ms) => format!("every {}", humantime::format_duration(Duration::from_millis(ms))),
        Repeat::Cron { expression, time_zone } if time_zone.is_empty() => format!("{expression} in UTC"),
        Repeat::Cron { expression, time_zone } => format!("{expression} in {time_zone}"),
    }
}

fn unless_to_json(Unless { query, since }: Unless) -> Value {
    let criterion = |each: &Criterion| json!({ "tags": Vec::from_iter(each.tags.iter().map(shown_tag)), "types": each.kinds });
    let since = if let Since::At(position) = since { Some(position.0) } else { None };
    json!({ "criteria": Vec::from_iter(query.criteria.iter().map(criterion)), "since": since })
}

fn to_json(timer: Timer) -> Value {
    let repeat = timer.repeat.map(|repeat| match repeat {
        Repeat::EveryMs(ms) => json!({ "every_ms": ms }),
        Repeat::Cron { expression, time_zone } => json!({ "cron": expression, "time_zone": time_zone }),
    });
    let object = json!({
        "token": timer.token,
        "id": timer.id,
        "name": timer.name,
        "due_ms": timer.due.0,
        "event": timer.event.map(EventJson::from),
        "unless": timer.unless.map(unless_to_json),
        "repeat": repeat,
        "firings": timer.firings,
        "matched": timer.matched.map(|position| position.0),
    });
    with_state(object, &timer.state)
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
