//! What a run needs of its scheduler: hosts, tasks, time and datagrams.
//!
//! The scheduler is turmoil, or madsim when built with `--cfg madsim`. Nothing else in the core tier knows which.

#[cfg(madsim)]
mod on_madsim;
#[cfg(not(madsim))]
mod on_turmoil;

#[cfg(madsim)]
pub(crate) use on_madsim::*;
#[cfg(not(madsim))]
pub(crate) use on_turmoil::*;

/// The port on which nodes talk to each other.
pub(crate) const PEER_PORT: u16 = 8125;

/// The result of `work`, unless `limit` comes first.
pub(crate) async fn unless<T>(limit: impl Future, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        result = work => Some(result),
        _ = limit => None,
    }
}

/// The result of `work`, unless it takes longer than `ms`.
pub(crate) async fn within<T>(ms: u64, work: impl Future<Output = T>) -> Option<T> {
    unless(sleep_ms(ms), work).await
}
