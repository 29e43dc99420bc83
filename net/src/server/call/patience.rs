//! Waiting out a lost quorum, for clients that take one refusal as final.

use std::time::Duration;

use quorlog_core::failure::{Failure, Reason};
use quorlog_core::node::Health;
use tokio::time::{sleep, timeout};

use super::Call;

/// The least and the most time between two tries. A node that becomes ready ends the wait early.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const MOST_PAUSE: Duration = Duration::from_secs(1);

impl Call {
    /// Repeats `attempt`, which must be safe to repeat, for as long as it fails for a cause that may pass. It gives
    /// up only at the caller's own deadline, if that has set one, or when the node stops.
    pub async fn insist<T, Attempt: Future<Output = Result<T, Failure>>>(
        &self,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, Failure> {
        self.insist_unless(|_| false, attempt).await
    }

    /// As [`Call::insist`], but it also gives up when the node's health `is_hopeless`.
    pub async fn insist_unless<T, Attempt: Future<Output = Result<T, Failure>>>(
        &self,
        is_hopeless: impl Fn(&Health) -> bool,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, Failure> {
        let (handle, mut doubt) = (self.handle(), None);
        loop {
            let failure = match attempt().await {
                Err(unknown @ Failure::Unknown(_)) => doubt.insert(unknown).clone(),
                Err(failure) if failure.reason() == Some(Reason::Unavailable) => failure,
                Err(fault @ Failure::Fault(_)) if matches!(handle.health(), Health::Repairing(_)) => fault,
                result => return result,
            };
            let left = self.deadline.map(|end| Duration::from_millis(end.ms_since(handle.host().uptime())));
            let health = handle.health();
            if health == Health::Stopping
                || is_hopeless(&health)
                || left.is_some_and(|left| left <= LEAST_PAUSE)
            {
                return Err(doubt.unwrap_or(failure));
            }
            let has_changed =
                handle.until_health(|health| matches!(health, Health::Ready | Health::Stopping));
            let longest = left.map_or(MOST_PAUSE, |left| left.min(MOST_PAUSE));
            drop(tokio::join!(sleep(LEAST_PAUSE), timeout(longest, has_changed)));
        }
    }

    /// As [`Call::authenticate`], but it waits for as long as this node cannot tell which tokens there are.
    pub async fn authenticate_patiently(begin: impl Fn() -> Self) -> Result<Self, Failure> {
        let call = begin();
        if call.is_unsure() {
            // If it stays unsure, the call's own reads and writes are refused.
            drop(call.insist(|| call.handle().catch_up(call.deadline())).await);
        }
        call.insist(|| Self::authenticate(&begin)).await
    }
}
