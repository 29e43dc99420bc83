//! Appends, and their answers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use quorlog_model::timers::{NewTimer, TimerChanges};
use quorlog_model::{Condition, Event, LogUid, Position};
use tokio::sync::oneshot;

use super::groups::Ack;
use super::pipeline::Pipeline;
use super::window::Mode;
use super::{Client, Error};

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
        self.pipeline(log).submit(append.into()).await?.await
    }

    fn pipeline(&self, log: &str) -> Arc<Pipeline> {
        let mut pipelines = self.pipelines.lock();
        if let Some(pipeline) = pipelines.get(log).filter(|pipeline| pipeline.is_running()) {
            return pipeline.clone();
        }
        let pipeline = Arc::new(Pipeline::start(self.nodes.clone(), log, Mode::Automatic, None));
        pipelines.insert(log.to_owned(), pipeline.clone());
        pipeline
    }
}
