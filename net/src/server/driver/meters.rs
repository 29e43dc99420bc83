//! What the driver counts and times. Every request passes through it, whichever door it came by.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use quorlog_core::failure::Failure;
use quorlog_core::model::Timestamp;
use tokio::time::Instant;

use crate::server::account::Account;

/// Totals since the process started.
pub struct Meters {
    /// Writes, from when the node takes them.
    pub writes: Requests,
    /// The wait for a linearizable view.
    pub reads: Requests,
    /// Commands on the bus, until their answer.
    pub commands: Requests,
    /// Queries on the bus, until their first answer.
    pub queries: Requests,
    /// One write of the WAL with its fsync, in seconds.
    pub fsync: Histogram,
    /// When each TLS file in use expires, by the name of its setting. The binary sets it.
    pub certificates: Mutex<Vec<(&'static str, Timestamp)>>,
    /// The memory and the connections that are in use.
    pub account: Arc<Account>,
}

/// One kind of request.
pub struct Requests {
    /// Those that succeeded.
    pub ok: Counter,
    /// Those that were refused, or met a fault.
    pub refused: Counter,
    /// Those whose outcome is unknown.
    pub unknown: Counter,
    /// How long each took, in seconds.
    pub latency: Histogram,
}

/// From 0.1 ms to 13 s.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 2.0, 18))
}

impl Meters {
    pub(super) fn new(account: Arc<Account>) -> Self {
        let requests = || Requests {
            ok: Counter::default(),
            refused: Counter::default(),
            unknown: Counter::default(),
            latency: seconds(),
        };
        Self {
            writes: requests(),
            reads: requests(),
            commands: requests(),
            queries: requests(),
            fsync: seconds(),
            certificates: Mutex::default(),
            account,
        }
    }
}

impl Requests {
    pub(super) fn record<T>(&self, result: &Result<T, Failure>, started: Instant) {
        match result {
            Ok(_) => self.ok.inc(),
            Err(Failure::Unknown(_)) => self.unknown.inc(),
            Err(Failure::Refused(_) | Failure::Fault(_)) => self.refused.inc(),
        };
        self.latency.observe(started.elapsed().as_secs_f64());
    }
}
