//! Moments on the command line.

use std::time::{Duration, SystemTime};

use quorlog_net::client::Timestamp;
pub(crate) use quorlog_net::text::time::{calendar, moment, rfc3339};

/// This machine's time.
pub(super) fn now() -> Timestamp {
    after(Duration::ZERO)
}

/// This machine's time once `delay` has passed. It is rounded up, so that what is due then is never early.
pub(super) fn after(delay: Duration) -> Timestamp {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(delay);
    Timestamp(i64::try_from(time.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX))
}
