//! Appends, and their answers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use prost::Message;
use quorlog_model::timers::{NewTimer, TimerChanges};
use quorlog_model::{Condition, Event, LogUid, Position};
use quorlog_proto::native::AppendRequest;
use tokio::sync::oneshot;

use super::groups::Ack;
use super::nodes::Nodes;
use super::pipeline::Pipeline;
use super::retry::require_version_2;
use super::window::Mode;
use super::{Client, Code, Error, id_bytes};
use crate::wire::groups::ack_message;
use crate::wire::{Wire, packed};

/// Events to store, all or none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Append {
    /// In the order that they get positions.
    pub events: Vec<Event>,
    /// Refuses the append if it finds an event.
    pub condition: Option<Condition>,
    /// Refuses the append unless the name still means this log. Give it with any position that was read.
    pub log_id: Option<LogUid>,
    /// Stored with the events. Refuses the append, with `StaleAck`, if it would not count.
    pub ack: Option<Ack>,
}

impl Append {
    /// This append, refused if `condition` finds an event.
    #[must_use]
    pub fn unless(self, condition: Condition) -> Self {
        Self { condition: Some(condition), ..self }
    }

    /// This append as the answer to the deliveries in `ack`, of which only one can be stored.
    #[must_use]
    pub fn acking(self, ack: Ack) -> Self {
        Self { ack: Some(ack), ..self }
    }

    /// This append, with a timer that is stored if and only if its events are.
    pub fn scheduling(self, timer: NewTimer) -> TimedAppend {
        TimedAppend::from(self).scheduling(timer)
    }

    /// This append, which also cancels the timer that has this token or name, if that still waits.
    pub fn cancelling(self, timer: impl Into<String>) -> TimedAppend {
        TimedAppend::from(self).cancelling(timer)
    }
}

/// An append, and the changes to its log's timers that are made in the same step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct TimedAppend {
    /// It needs at least one event.
    pub append: Append,
    /// Any change needs cluster version 2.
    pub timers: TimerChanges,
}

impl TimedAppend {
    /// As [`Append::scheduling`].
    pub fn scheduling(mut self, timer: NewTimer) -> Self {
        self.timers.schedule.push(timer);
        self
    }

    /// As [`Append::cancelling`].
    pub fn cancelling(mut self, timer: impl Into<String>) -> Self {
        self.timers.cancel.push(timer.into());
        self
    }
}

/// An append's request, with no log name, session or series.
pub(super) struct EncodedAppend {
    pub(super) encoded: Vec<u8>,
    pub(super) log_id: Option<LogUid>,
    /// How many events it has, if it has some and nothing else to judge or to do.
    pub(super) plain_events: Option<u64>,
}

impl TimedAppend {
    pub(super) async fn encode(self, nodes: &Arc<Nodes>) -> Result<EncodedAppend, Error> {
        let timers = Some(self.timers).filter(|timers| !timers.is_empty());
        if timers.is_some() {
            // Boxed, or the future of every append would have room for it.
            Box::pin(require_version_2(nodes, "an append that changes timers")).await?;
        }
        let Append { events, condition, log_id, ack } = self.append;
        let is_plain = !events.is_empty() && condition.is_none() && ack.is_none() && timers.is_none();
        let rest = AppendRequest {
            log_id: id_bytes(log_id),
            condition: condition.into_wire(),
            ack: ack.map(ack_message),
            timers: timers.into_wire(),
            ..AppendRequest::default()
        };
        let (mut encoded, event_bytes) = packed::append_request(&events, rest.encoded_len());
        rest.encode(&mut encoded).expect("a vector grows");

        // A node cannot decode a message far past its limit, and would end the stream for all who share it.
        let (bytes, limit) = (encoded.len().max(event_bytes), nodes.config.append_bytes);
        if bytes > limit {
            let message =
                format!("an append of {bytes} bytes is over the limit of {limit} (append_bytes); split it");
            return Err(Error::refused(Code::LimitExceeded, message));
        }
        Ok(EncodedAppend { encoded, log_id, plain_events: is_plain.then_some(events.len() as u64) })
    }
}

impl<T: Into<Append>> From<T> for TimedAppend {
    fn from(append: T) -> Self {
        Self { append: append.into(), timers: TimerChanges::default() }
    }
}

impl From<Vec<Event>> for Append {
    fn from(events: Vec<Event>) -> Self {
        Self { events, ..Self::default() }
    }
}

impl From<Event> for Append {
    fn from(event: Event) -> Self {
        vec![event].into()
    }
}

/// Where an append's events are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The position of the first event.
    pub first: Position,
    /// The position after the last.
    pub head: Position,
    /// The log that holds them.
    pub log_id: LogUid,
}

/// The answer to an append that is on its way. Dropping it does not withdraw the append.
#[must_use = "an append can fail"]
pub struct Pending(pub(super) oneshot::Receiver<Result<Appended, Error>>);

impl Future for Pending {
    type Output = Result<Appended, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|answer| {
            answer.unwrap_or_else(|_| Err(Error::OutcomeUnknown("the client's runtime has stopped".into())))
        })
    }
}

impl Client {
    /// Stores events once, however many tries it takes, and creates the log if need be.
    ///
    /// Concurrent calls share one stream, so many at once are far faster than one after another. They
    /// have no order among themselves; a [`super::Writer`] gives one.
    pub async fn append(&self, log: &str, append: impl Into<TimedAppend>) -> Result<Appended, Error> {
        let append = append.into().encode(&self.nodes).await?;
        let pipeline = match self.pipeline(log, self.nodes.config.streams) {
            Some(pipeline) => pipeline,
            None => match Box::pin(self.series.append(&self.nodes, log, &append.encoded)).await? {
                Some(appended) => return Ok(appended),
                None => self.pipeline(log, usize::MAX).expect("there is no limit"),
            },
        };
        pipeline.queue(append).await?.await
    }

    /// That of `log`, unless `most` other logs have one already.
    fn pipeline(&self, log: &str, most: usize) -> Option<Arc<Pipeline>> {
        let mut pipelines = self.pipelines.lock();
        match pipelines.get(log) {
            Some(pipeline) if pipeline.is_running() => return Some(pipeline.clone()),
            None if pipelines.len() >= most => return None,
            _ => {}
        }
        let pipeline = Arc::new(Pipeline::start(self.nodes.clone(), log, Mode::Automatic, None));
        pipelines.insert(log.to_owned(), pipeline.clone());
        Some(pipeline)
    }
}
