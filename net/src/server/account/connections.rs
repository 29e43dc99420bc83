//! Counts what the connections of one port hold. The port acts on the count.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::CONNECTION_BYTES;

pub(crate) struct Connections {
    /// What they may hold together.
    pub bytes: usize,
    /// How many there may be.
    pub most: usize,
    pub evictions: Counter,
    /// Tells the port that they hold too much.
    pub overdrawn: Notify,
    /// Tells large requests that wait for room to give up, as each has a full window in memory.
    pub shedding: Notify,
    used_bytes: AtomicUsize,
    count: AtomicUsize,
    numbers: AtomicU64,
}

pub(crate) struct Connection {
    pub number: u64,
    all: Arc<Connections>,
    stream_window_bytes: usize,
    /// From the share that is divided among connections.
    borrowed_bytes: AtomicUsize,
    usage: Mutex<Usage>,
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    charged_bytes: usize,
    /// Received, and waiting in HTTP/2's buffers.
    unread_bytes: usize,
    /// Requests that may still be read from.
    open_requests: usize,
    pub has_called: bool,
    /// Whether any of its calls has been trusted.
    pub is_known: bool,
    pub trusted_calls: usize,
    /// When its last trusted call ended, or else when it was opened.
    pub idle_since: Instant,
}

impl Usage {
    pub fn bytes(&self) -> usize {
        self.charged_bytes + self.unread_bytes
    }
}

/// Bytes that count against a connection until this is dropped.
pub(crate) struct Charge(Arc<Connection>, usize);

impl Connections {
    pub fn new(bytes: usize, most: usize) -> Arc<Self> {
        let (evictions, overdrawn, shedding, used_bytes, count, numbers) = Default::default();
        Arc::new(Self { bytes, most, evictions, overdrawn, shedding, used_bytes, count, numbers })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn set_count(&self, count: usize) {
        self.count.store(count, Relaxed);
    }

    /// A connection, each of whose requests may send `stream_window_bytes` before they are read.
    pub fn open(self: &Arc<Self>, stream_window_bytes: usize) -> Arc<Connection> {
        let usage = Usage {
            charged_bytes: 0,
            unread_bytes: 0,
            open_requests: 0,
            has_called: false,
            is_known: false,
            trusted_calls: 0,
            idle_since: Instant::now(),
        };
        let connection = Connection {
            number: self.numbers.fetch_add(1, Relaxed),
            all: self.clone(),
            stream_window_bytes,
            borrowed_bytes: AtomicUsize::new(0),
            usage: Mutex::new(usage),
        };
        connection.change(|usage| usage.charged_bytes = CONNECTION_BYTES);
        Arc::new(connection)
    }
}

impl Connection {
    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.change(|usage| usage.charged_bytes += bytes);
        Charge(self.clone(), bytes)
    }

    /// Whether the port's connections would still hold only a small part of their share with `bytes` more.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.all.used_bytes() + bytes <= self.all.bytes / 8
    }

    /// Notes bytes of requests that have come from the socket.
    pub fn receive(&self, bytes: usize) {
        self.change(|usage| usage.unread_bytes += bytes);
    }

    /// Notes that a call has taken some of them.
    pub fn consume(&self, bytes: usize) {
        self.change(|usage| usage.unread_bytes = usage.unread_bytes.saturating_sub(bytes));
    }

    pub fn open_request(&self) {
        self.usage.lock().open_requests += 1;
    }

    pub fn close_request(&self) {
        self.usage.lock().open_requests -= 1;
        self.forget_discarded();
    }

    /// HTTP/2 discards the bytes of a closed request and tells nobody. The open ones hold at most a window each.
    pub fn forget_discarded(&self) {
        self.change(|usage| {
            usage.unread_bytes = usage.unread_bytes.min(usage.open_requests * self.stream_window_bytes);
        });
    }

    /// Gives the call a number that no other call on this port has.
    pub(super) fn begin_call(&self) -> u64 {
        self.usage.lock().has_called = true;
        self.all.numbers.fetch_add(1, Relaxed)
    }

    pub(super) fn begin_trusted_call(&self) {
        let mut usage = self.usage.lock();
        usage.is_known = true;
        usage.trusted_calls += 1;
    }

    pub(super) fn end_trusted_call(&self) {
        let mut usage = self.usage.lock();
        usage.idle_since = Instant::now();
        usage.trusted_calls -= 1;
    }

    pub(super) fn borrowed_bytes(&self) -> usize {
        self.borrowed_bytes.load(Relaxed)
    }

    pub(super) fn borrow(&self, bytes: usize) {
        self.borrowed_bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn repay(&self, bytes: usize) {
        self.borrowed_bytes.fetch_sub(bytes, Relaxed);
    }

    fn change(&self, change: impl FnOnce(&mut Usage)) {
        let mut usage = self.usage.lock();
        let before = usage.bytes();
        change(&mut usage);
        if usage.bytes() <= before {
            self.all.used_bytes.fetch_sub(before - usage.bytes(), Relaxed);
            return;
        }
        let added = usage.bytes() - before;
        if self.all.used_bytes.fetch_add(added, Relaxed) + added > self.all.bytes {
            self.all.overdrawn.notify_one();
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.all.used_bytes.fetch_sub(self.usage.get_mut().bytes(), Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.change(|usage| usage.charged_bytes -= self.1);
    }
}
