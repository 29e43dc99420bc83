//! Gathers the messages of one `Append` call into one append.
//!
//! Nothing reaches the node before the client's half-close, so an open transaction blocks nobody, and
//! one that is cancelled or broken stores nothing.

use quorlog_core::append::{Append, check_append_bytes};
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::logs::LogRef;
use quorlog_core::model::Event;
use quorlog_proto::axon::dcb::AppendEventsRequest;
use tonic::Status;

use super::error::status;
use super::model;
use crate::server::account::{Borrower, FREE_BYTES, Room, event_bytes};
use crate::server::call::Local;
use crate::server::doors::intake::Incoming;

/// A transaction doubles its room as it grows, by at most this much at a time.
const MOST_STEP_BYTES: usize = 16 << 20;

pub(super) struct Transaction {
    pub append: Append,
    /// Held until the node has the append.
    pub room: Vec<Room>,
    event_bytes: usize,
    memory_bytes: usize,
    has_condition: bool,
}

impl Transaction {
    pub async fn receive(
        local: &Local,
        log: LogRef,
        mut requests: Incoming<AppendEventsRequest>,
    ) -> Result<Self, Status> {
        let mut transaction = Self {
            append: Append::new(log, Vec::new()),
            room: Vec::new(),
            event_bytes: 0,
            memory_bytes: 0,
            has_condition: false,
        };
        let (borrower, mut covered_bytes) =
            (Borrower::current().expect("a port polls each request as a call"), 0);
        loop {
            let request = tokio::select! {
                biased;
                request = requests.message() => request?,
                refusal = local.dismissal() => return Err(status(refusal)),
            };
            let Some(request) = request else { return Ok(transaction) };
            transaction.add(request, local).map_err(status)?;

            // The intake's room for a message lasts only until the next is asked for.
            if transaction.memory_bytes > covered_bytes + FREE_BYTES {
                borrower.gather();
                let more_bytes =
                    (transaction.memory_bytes - covered_bytes).max(covered_bytes.min(MOST_STEP_BYTES));
                let room = local.reserve(&local.account().decoded, &borrower.owner(), more_bytes).await;
                transaction.room.push(room.map_err(status)?);
                covered_bytes += more_bytes;
            }
        }
    }

    fn add(&mut self, request: AppendEventsRequest, local: &Local) -> Result<(), Refusal> {
        if let Some(condition) = request.condition {
            if std::mem::replace(&mut self.has_condition, true) {
                return Reason::Invalid.refuse("an append takes one condition, and this has a second");
            }
            self.append.condition = model::condition(condition);
        }
        let (before, limits) = (self.append.events.len(), local.limits());
        // An event is larger than its message, so too many are refused before they are made.
        check_append_bytes(self.event_bytes + request.event.len() * Event::default().size_bytes(), limits)?;
        self.append.events.extend(request.event.into_iter().map(model::event));
        self.event_bytes += self.append.events[before..].iter().map(Event::size_bytes).sum::<usize>();
        self.memory_bytes += self.append.events[before..].iter().map(event_bytes).sum::<usize>();
        check_append_bytes(self.event_bytes, limits)?;
        if self.memory_bytes > limits.decoded_bytes() {
            return Reason::LimitExceeded.refuse(format!("the append has too many items: it would take more than {} bytes of memory, which is five times \
    max-append-bytes; split it", limits.decoded_bytes()));
        }
        Ok(())
    }
}
