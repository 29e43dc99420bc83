//! What the buses of one node may hold. Nothing waits for room: a message that has none is refused.
//!
//! Requests may take less than replies, so that work which was accepted can finish. Large messages may take less
//! than small ones, and one queue only a quarter, so that a stalled client does not stop the others.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::limits::Limits;

/// What is kept about a message, beside its own bytes.
const RECORD_BYTES: usize = 256;
const SMALL_BYTES: usize = 64 << 10;

/// Clones share one count.
#[derive(Clone)]
pub(super) struct Memory {
    used: Arc<AtomicUsize>,
    pub bytes: usize,
    /// The largest request or reply.
    pub message_bytes: usize,
    queue_length: usize,
}

/// Bytes that count until this is dropped.
pub(super) struct Loan {
    used: Arc<AtomicUsize>,
    bytes: usize,
}

impl Memory {
    pub fn new(limits: &Limits) -> Self {
        Self {
            used: Arc::default(),
            bytes: limits.bus_bytes.max(16 * (limits.event_bytes + RECORD_BYTES)),
            message_bytes: limits.event_bytes,
            queue_length: limits.bus_queue,
        }
    }

    /// A separate count, with a quarter of the size.
    pub fn quarter(&self) -> Self {
        Self { used: Arc::default(), bytes: self.bytes / 4, ..*self }
    }

    pub fn used_bytes(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Whether a queue of `length` messages may grow to `bytes`.
    pub fn lets_queue_grow(&self, length: usize, bytes: usize) -> bool {
        length < self.queue_length && bytes <= self.bytes / 4
    }

    pub fn for_request(&self, bytes: usize) -> Option<Loan> {
        self.within(if bytes > SMALL_BYTES { 4 } else { 6 }, bytes)
    }

    pub fn for_reply(&self, bytes: usize) -> Option<Loan> {
        self.within(if bytes > SMALL_BYTES { 7 } else { 8 }, bytes)
    }

    /// For what takes the place of a larger loan, and so cannot be refused.
    pub fn regardless(&self, bytes: usize) -> Loan {
        self.used.fetch_add(bytes + RECORD_BYTES, Relaxed);
        Loan { used: self.used.clone(), bytes: bytes + RECORD_BYTES }
    }

    fn within(&self, eighths: usize, bytes: usize) -> Option<Loan> {
        (self.used_bytes() + bytes + RECORD_BYTES <= self.bytes / 8 * eighths).then(|| self.regardless(bytes))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}
