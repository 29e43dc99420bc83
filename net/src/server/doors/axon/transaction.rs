//! Gathers the messages of one `Append` call into one append.
//!
//! Nothing reaches the node before the client's half-close, so an open transaction blocks nobody, and
//! one that is cancelled or broken stores nothing.

use quorlog_core::append::{Append, check_append_bytes};
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::logs::LogRef;
use quorlog_core::model::Event;
use quorlog_proto::axon::dcb::AppendEventsRequest;
use tonic::{Status, Streaming};

use super::error::status;
use super::model;
use crate::server::call::Local;
use crate::server::doors::intake::SMALL_MESSAGE_BYTES;
use crate::server::driver::Room;

pub(super) struct Transaction {
    pub append: Append,
    /// Held until the node has the append.
    pub room: Vec<Room>,
    event_bytes: usize,
    has_condition: bool,
}

impl Transaction {
    pub async fn receive(
        local: &Local,
        log: LogRef,
        mut requests: Streaming<AppendEventsRequest>,
    ) -> Result<Self, Status> {
        let mut transaction = Self {
            append: Append::new(log, Vec::new()),
            room: Vec::new(),
            event_bytes: 0,
            has_condition: false,
        };
        let mut covered_bytes = None;
        loop {
            let request = tokio::select! {
                biased;
                request = requests.message() => request?,
                refusal = local.dismissal() => return Err(status(refusal)),
            };
            let Some(request) = request else { return Ok(transaction) };
            transaction.add(request, local).map_err(status)?;

            // The intake holds room for the first message until the call ends, and for no other.
            let covered_bytes = covered_bytes.get_or_insert(transaction.event_bytes);
            let uncovered_bytes = transaction.event_bytes - *covered_bytes;
            if uncovered_bytes > SMALL_MESSAGE_BYTES {
                transaction.room.push(local.reserve(uncovered_bytes).await.map_err(status)?);
                *covered_bytes = transaction.event_bytes;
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
        let before = self.append.events.len();
        self.append.events.extend(request.event.into_iter().map(model::event));
        self.event_bytes += self.append.events[before..].iter().map(Event::size_bytes).sum::<usize>();
        check_append_bytes(self.event_bytes, local.limits())
    }
}
