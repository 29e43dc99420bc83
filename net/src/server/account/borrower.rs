//! One call, as the account sees it: whose it is, whether its client keeps up, and how to end it.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{CALL_BYTES, Charge, Connection, Room};

pub(crate) struct Borrower {
    number: u64,
    connection: Arc<Connection>,
    _charge: Charge,
    is_trusted: AtomicBool,
    is_gathering: AtomicBool,
    /// How many [`super::Heavy`] there are.
    pub(super) heavy: AtomicUsize,
    evicted: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The rest of the response, and since when the client has had no room for it.
    parked: Option<(Box<dyn Any + Send>, Instant)>,
    /// Since when the client has owed the next part of a request that holds room.
    silent_since: Option<Instant>,
    /// For the next message of the response.
    kept: Vec<Room>,
    charges: Vec<Charge>,
}

/// Whom room is lent to. It does not keep the call alive.
#[derive(Clone)]
pub(crate) struct Owner {
    pub(super) number: u64,
    pub(super) connection: Arc<Connection>,
    pub(super) borrower: Weak<Borrower>,
    /// Whether the call needs more room before it can give any back.
    pub(super) is_gathering: bool,
}

impl Borrower {
    /// A call whose headers take `header_bytes`.
    pub fn new(connection: &Arc<Connection>, header_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            number: connection.begin_call(),
            connection: connection.clone(),
            _charge: connection.charge(CALL_BYTES + header_bytes),
            is_trusted: AtomicBool::new(false),
            is_gathering: AtomicBool::new(false),
            heavy: AtomicUsize::new(0),
            evicted: CancellationToken::new(),
            state: Mutex::default(),
        })
    }

    pub fn owner(self: &Arc<Self>) -> Owner {
        Owner {
            number: self.number,
            connection: self.connection.clone(),
            borrower: Arc::downgrade(self),
            is_gathering: self.is_gathering(),
        }
    }

    pub fn connection(&self) -> &Arc<Connection> {
        &self.connection
    }

    /// Counts `bytes` more against the call's connection, until the call ends.
    pub fn charge(&self, bytes: usize) {
        self.state.lock().charges.push(self.connection.charge(bytes));
    }

    /// Notes that the caller has shown a valid token, or needs none. Its connection no longer gives way.
    pub fn trust(&self) {
        if !self.is_trusted.swap(true, Relaxed) {
            self.connection.begin_trusted_call();
        }
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted.load(Relaxed)
    }

    /// Notes that the call holds room for earlier messages while it receives more, so it must not wait for itself.
    pub fn gather(&self) {
        self.is_gathering.store(true, Relaxed);
    }

    pub fn is_gathering(&self) -> bool {
        self.is_gathering.load(Relaxed)
    }

    /// Keeps the rest of the response while the client takes a piece of it. An eviction drops it.
    pub fn park(&self, rest: Box<dyn Any + Send>) {
        let mut state = self.state.lock();
        if !self.evicted.is_cancelled() {
            state.parked = Some((rest, Instant::now()));
        }
    }

    /// What was parked, unless the call has been evicted.
    pub fn resume(&self) -> Option<Box<dyn Any + Send>> {
        self.state.lock().parked.take().map(|(rest, _)| rest)
    }

    /// Starts the clock on the client's next part of its request, unless it is running.
    pub fn await_client(&self) {
        self.state.lock().silent_since.get_or_insert_with(Instant::now);
    }

    /// Stops that clock.
    pub fn hear_client(&self) {
        self.state.lock().silent_since = None;
    }

    /// Holds `room` until the next message of the response has gone out.
    pub fn keep(&self, room: Room) {
        self.state.lock().kept.push(room);
    }

    pub fn take_kept(&self) -> Vec<Room> {
        std::mem::take(&mut self.state.lock().kept)
    }

    /// How long the call has been waiting for its client, if it is.
    pub(super) fn stalled_for(&self) -> Option<Duration> {
        let state = self.state.lock();
        let since =
            state.parked.as_ref().map(|&(_, since)| since).into_iter().chain(state.silent_since).min();
        since.filter(|_| !self.evicted.is_cancelled()).map(|since| since.elapsed())
    }

    pub(super) fn evict(&self) {
        self.evicted.cancel();
        drop(self.resume());
    }

    pub async fn eviction(&self) {
        self.evicted.cancelled().await;
    }
}

impl Drop for Borrower {
    fn drop(&mut self) {
        if self.is_trusted() {
            self.connection.end_trusted_call();
        }
    }
}
