//! Gathers the messages of one call into the events of one append.
//!
//! Nothing reaches the node before the client's half-close, so an open transaction blocks nobody, and
//! one that is cancelled or broken stores nothing.

use quorlog_core::append::check_append_bytes;
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::limits::Limits;
use quorlog_core::model::Event;
use tonic::Status;

use super::error::status;
use crate::server::account::{Borrower, FREE_BYTES, HEAVY_BYTES, Heavy, Room, event_bytes};
use crate::server::call::Local;
use crate::server::doors::intake::Incoming;

/// A transaction doubles its room as it grows, by at most this much at a time.
const MOST_STEP_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Transaction {
    pub events: Vec<Event>,
    /// Held until the node has the append. A large one is encoded off the runtime's threads.
    pub room: (Vec<Room>, Option<Heavy>),
    event_bytes: usize,
    memory_bytes: usize,
}

impl Transaction {
    /// Reads `requests` to their end. `events_of` gives the events of each.
    pub async fn receive<Message, Events: ExactSizeIterator<Item = Event>>(
        local: &Local,
        mut requests: Incoming<Message>,
        mut events_of: impl FnMut(Message) -> Result<Events, Status>,
    ) -> Result<Self, Status> {
        let mut transaction = Self::default();
        let (borrower, mut covered_bytes) =
            (Borrower::current().expect("a port polls each request as a call"), 0);
        loop {
            let request = tokio::select! {
                biased;
                request = requests.message() => request?,
                refusal = local.dismissal() => return Err(status(refusal)),
            };
            let Some(request) = request else {
                if transaction.memory_bytes > HEAVY_BYTES {
                    transaction.room.1 = Some(Heavy::begin().await);
                }
                return Ok(transaction);
            };
            transaction.add(events_of(request)?, local.limits()).map_err(status)?;

            // The intake's room for a message lasts only until the next is asked for.
            if transaction.memory_bytes > covered_bytes + FREE_BYTES {
                borrower.gather();
                let more_bytes =
                    (transaction.memory_bytes - covered_bytes).max(covered_bytes.min(MOST_STEP_BYTES));
                let room = local.reserve(&local.account().decoded, &borrower.owner(), more_bytes).await;
                transaction.room.0.push(room.map_err(status)?);
                covered_bytes += more_bytes;
            }
        }
    }

    fn add(&mut self, events: impl ExactSizeIterator<Item = Event>, limits: &Limits) -> Result<(), Refusal> {
        let before = self.events.len();
        // An event is larger than its message, so too many are refused before they are made.
        check_append_bytes(self.event_bytes + events.len() * Event::default().size_bytes(), limits)?;
        self.events.extend(events);
        self.event_bytes += self.events[before..].iter().map(Event::size_bytes).sum::<usize>();
        self.memory_bytes += self.events[before..].iter().map(event_bytes).sum::<usize>();
        check_append_bytes(self.event_bytes, limits)?;
        if self.memory_bytes > limits.decoded_bytes() {
            return Reason::LimitExceeded.refuse(format!(
                "the append has too many items: it would take more than {} bytes of memory, which is five times \
                 max-append-bytes; split it",
                limits.decoded_bytes()
            ));
        }
        Ok(())
    }
}
