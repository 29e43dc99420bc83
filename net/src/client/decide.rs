//! Read, decide, append: a decision that holds because nothing it read has changed.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Append, Appended, Client, Code, Condition, Error, Event, Query, Selection, StoredEvent};

const FIRST_PAUSE: Duration = Duration::from_millis(1);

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
        let deadline = Instant::now() + self.nodes.config.timeout;
        let mut conflicts = 0;
        loop {
            let history = async { self.read_for_decision(log, query.clone()).await?.all().await };
            let seen = match history.await {
                Err(error) if error.code() == Code::NotFound => Selection::default(),
                read => read?,
            };
            let events = decide(&seen.events)?;
            if events.is_empty() {
                return Ok(None);
            }
            let condition = Some(Condition { query: query.clone(), since: Some(seen.head) });
            match self.append(log, Append { events, condition, log_id: seen.log_id, ack: None }).await {
                Err(error) if is_stale(&error) && Instant::now() < deadline => {}
                appended => return Ok(Some(appended?)),
            }
            if conflicts > 0 {
                sleep(self.nodes.backoff(FIRST_PAUSE, conflicts)).await;
            }
            conflicts += 1;
        }
    }
}

/// Whether the append was refused only because the read is out of date.
fn is_stale(error: &Error) -> bool {
    matches!(
        error.code(),
        Code::ConditionNotMet | Code::Trimmed | Code::OutOfRange | Code::LogReplaced | Code::NotFound
    )
}
