//! The flags that describe a timer, in `timer create`, `timer reschedule` and `append --schedule`.

use std::ffi::OsString;
use std::time::Duration;

use clap::{ArgGroup, Args, Parser};
use quorlog_net::client::timers::{Due, NewTimer, Since, Unless};
use quorlog_net::client::{Event, Position, Tag, Timestamp};

use super::exit::Usage;
use super::{flags, when};

#[derive(Args)]
pub(super) struct EventFlags {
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
#[group(multiple = false)]
pub(super) struct DueFlags {
    /// Fire at this time: RFC 3339, or milliseconds since 1970
    #[arg(long, value_name = "TIME", value_parser = when::moment)]
    at: Option<Timestamp>,
    /// Fire after this long, such as 90s or 2days
    #[arg(long = "in", value_name = "DURATION", value_parser = flags::duration)]
    delay: Option<Duration>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("time").args(["at", "delay", "every", "cron"]).required(true).multiple(true))]
pub(super) struct TimerFlags {
    #[command(flatten)]
    pub due: DueFlags,
    /// Repeat at this interval, from --at or --in if one is given
    #[arg(long, value_name = "DURATION", value_parser = flags::duration, conflicts_with = "cron")]
    every: Option<Duration>,
    /// Repeat at the times of a cron expression, such as '0 9 * * mon-fri'
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<String>,
    /// The time zone of --cron, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "cron", conflicts_with = "every")]
    time_zone: Option<String>,
    /// Stands for the timer's token, and replaces a waiting timer of this name
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// End without firing if an event has all of these tags (and one of the --unless-type types)
    #[arg(long, value_name = "K=V", value_parser = flags::tag)]
    unless_tag: Vec<Tag>,
    /// End without firing if an event has one of these types (and all of the --unless-tag tags)
    #[arg(long, value_name = "T")]
    unless_type: Vec<String>,
    /// Check only events from this position on, or with `now` those after the timer; alone, any such event stops it
    #[arg(long, value_name = "POSITION|now", value_parser = since)]
    since: Option<Since>,
    #[command(flatten)]
    event: EventFlags,
}

/// A timer to store with the events. It takes the flags of `timer create`.
#[derive(Parser)]
#[command(name = "quorlog append LOG --schedule", no_binary_name = true)]
struct Scheduled {
    /// The payload of the timer's event
    payload: Option<OsString>,
    #[command(flatten)]
    timer: TimerFlags,
}

fn since(text: &str) -> Result<Since, &'static str> {
    match text {
        "now" => Ok(Since::Scheduled),
        _ => {
            text.parse().map(|position| Since::At(Position(position))).or(Err("expected a position, or now"))
        }
    }
}

impl EventFlags {
    pub fn event(&self, payload: Vec<u8>) -> Event {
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

impl DueFlags {
    /// The time by this machine's clock.
    pub fn time(&self) -> Timestamp {
        self.at.unwrap_or_else(|| when::after(self.delay.unwrap_or_default()))
    }
}

impl TimerFlags {
    pub fn timer(&self, payload: Vec<u8>) -> NewTimer {
        let event = self.event.event(payload);
        let due = match self.due {
            DueFlags { at: Some(time), .. } => Some(Due::At(time)),
            DueFlags { delay, .. } => delay.map(|delay| NewTimer::after(delay, Event::default()).due),
        };
        let timer = match (self.every, &self.cron) {
            (Some(interval), _) => NewTimer::every(interval, event),
            (_, Some(cron)) => NewTimer::cron(cron, self.time_zone.as_deref().unwrap_or_default(), event),
            _ => NewTimer::after(Duration::ZERO, event),
        };
        let query = flags::query(&self.unless_tag, &self.unless_type);
        let unless = (!query.matches_all() || self.since.is_some())
            .then(|| Unless { query, since: self.since.unwrap_or(Since::At(Position(0))) });
        NewTimer { due: due.unwrap_or(timer.due), name: self.name.clone(), unless, ..timer }
    }
}

/// The timers in all that follows the first `--schedule`.
pub(super) fn scheduled(words: &[OsString]) -> Result<Vec<NewTimer>, Usage> {
    let timers = words.split(|word| word == "--schedule").filter(|_| !words.is_empty());
    let timer = |words| {
        let Scheduled { payload, timer } = Scheduled::try_parse_from(words).map_err(|error| {
            let error = error.to_string();
            let problem = error.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            let problem = problem.split_whitespace().collect::<Vec<_>>().join(" ");
            Usage(format!("all that follows --schedule describes a timer, as for `timer create`: {problem}"))
        })?;
        Ok(timer.timer(payload.unwrap_or_default().into_encoded_bytes()))
    };
    timers.map(timer).collect()
}
