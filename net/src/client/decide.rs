//! Read, decide, append: a decision that holds because nothing it read has changed.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    Append, Appended, Client, Code, Condition, Error, Event, LogUid, Position, Query, Selection, StoredEvent,
    TimedAppend,
};

const FIRST_PAUSE: Duration = Duration::from_millis(1);

/// A decision that is taken in steps, for a caller that cannot decide in a closure.
pub struct Decision {
    client: Client,
    log: String,
    query: Query,
    deadline: Instant,
    conflicts: u32,
    /// The head and the log of the last read.
    seen: (Position, Option<LogUid>),
}

/// How [`Decision::store`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decided {
    /// The decision is stored, or is `None` as it had nothing to store.
    Done(Option<Appended>),
    /// A match has arrived since the read, and nothing was stored. Read, and decide again.
    Outdated,
}

impl Client {
    /// Reads the events that match `query`, and appends what `decide` makes of them, unless another match
    /// has arrived in between. Then it starts over, until the time-out passes and the conflict is returned.
    ///
    /// A log that does not exist reads as empty. If `decide` gives no events, the result is `None`.
    /// On a trimmed log it fails as [`Client::read_for_decision`] does.
    pub async fn decide<E: From<Error>>(
        &self,
        log: &str,
        query: &Query,
        mut decide: impl FnMut(&[StoredEvent]) -> Result<Vec<Event>, E>,
    ) -> Result<Option<Appended>, E> {
        self.decide_with_timers(log, query, |history| decide(history).map(TimedAppend::from)).await
    }

    /// As [`Client::decide`], for a decision that schedules or cancels timers along with its events.
    pub async fn decide_with_timers<E: From<Error>>(
        &self,
        log: &str,
        query: &Query,
        mut decide: impl FnMut(&[StoredEvent]) -> Result<TimedAppend, E>,
    ) -> Result<Option<Appended>, E> {
        let mut decision = self.decision(log, query.clone());
        loop {
            let append = decide(&decision.read().await?)?;
            if let Decided::Done(appended) = decision.store(append).await? {
                return Ok(appended);
            }
        }
    }

    /// Begins what [`Client::decide`] does, and its time-out.
    pub fn decision(&self, log: &str, query: Query) -> Decision {
        let deadline = Instant::now() + self.nodes.config.timeout;
        Decision {
            client: self.clone(),
            log: log.into(),
            query,
            deadline,
            conflicts: 0,
            seen: (Position(0), None),
        }
    }
}

impl Decision {
    /// The events to decide on.
    pub async fn read(&mut self) -> Result<Vec<StoredEvent>, Error> {
        let history =
            async { self.client.read_for_decision(&self.log, self.query.clone()).await?.all().await };
        let Selection { events, head, log_id } = match history.await {
            Err(error) if error.code() == Code::NotFound => Selection::default(),
            read => read?,
        };
        self.seen = (head, log_id);
        Ok(events)
    }

    /// Stores what has been decided on the last read. It must have no condition of its own.
    pub async fn store(&mut self, decided: impl Into<TimedAppend>) -> Result<Decided, Error> {
        let TimedAppend { append, timers } = decided.into();
        if append.condition.is_some() {
            let problem = "a decision's condition is its query, so its append cannot have another";
            return Err(Error::refused(Code::InvalidArgument, problem));
        }
        if append.events.is_empty() && timers.is_empty() && append.ack.is_none() {
            return Ok(Decided::Done(None));
        }
        let (head, log_id) = self.seen;
        let condition = Some(Condition { query: self.query.clone(), since: Some(head) });
        let append = Append { condition, log_id, ..append };
        match self.client.append(&self.log, TimedAppend { append, timers }).await {
            Err(error) if is_stale(&error) && Instant::now() < self.deadline => {}
            appended => return Ok(Decided::Done(Some(appended?))),
        }
        if self.conflicts > 0 {
            sleep(self.client.nodes.backoff(FIRST_PAUSE, self.conflicts)).await;
        }
        self.conflicts += 1;
        Ok(Decided::Outdated)
    }
}

/// Whether the append was refused only because the read is out of date.
fn is_stale(error: &Error) -> bool {
    matches!(
        error.code(),
        Code::ConditionNotMet | Code::Trimmed | Code::OutOfRange | Code::LogReplaced | Code::NotFound
    )
}
