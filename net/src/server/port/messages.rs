//! Reads the gRPC messages of a request: a flag byte, a length of four bytes, and a message of that length.
//!
//! tonic would allocate a message before anyone had seen its length, and keep the largest buffer for as long as the
//! call lasts. It also reports a cancelled request as one that ended cleanly, which would commit half of a
//! transaction. Here anything but the client's own end of stream is an error.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use hyper::body::Body as _;
use quorlog_core::failure::{Reason, Refusal};
use tokio::time::sleep;
use tonic::body::Body;

use crate::server::account::{Borrower, FREE_BYTES};

pub(crate) const PREFIX_BYTES: usize = 5;

/// How long a sender may be silent in a message that holds room, even if nobody waits for that room.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

/// A sender counts as stalled until it has sent this part of its message, so a trickle cannot keep its room.
const STEPS: usize = 32;
const LEAST_STEP_BYTES: usize = 32 << 10;

pub(crate) struct Messages {
    body: Body,
    pub borrower: Arc<Borrower>,
    /// Received, and not yet passed on.
    held: Bytes,
    /// HTTP/1.1 reports a broken request as an error, and never says that a chunked one has ended.
    pub is_http_1: bool,
}

pub(crate) struct Prefix {
    pub flag: u8,
    pub message_bytes: usize,
}

/// Where in its request a call is that holds room.
#[derive(Clone, Copy, PartialEq)]
enum Holding {
    InMessage,
    BetweenMessages,
}

impl Messages {
    pub fn new(body: Body, borrower: Arc<Borrower>) -> Self {
        Self { body, borrower, held: Bytes::new(), is_http_1: false }
    }

    /// The start of the next message, or `None` at the end of the request.
    pub async fn prefix(&mut self) -> Result<Option<Prefix>, Refusal> {
        let mut prefix = [0; PREFIX_BYTES];
        for (count, byte) in prefix.iter_mut().enumerate() {
            if self.held.is_empty()
                && !self.receive(self.borrower.is_gathering().then_some(Holding::BetweenMessages)).await?
            {
                return if count == 0 { Ok(None) } else { cut_short() };
            }
            *byte = self.held.get_u8();
        }
        let [flag, length @ ..] = prefix;
        Ok(Some(Prefix { flag, message_bytes: u32::from_be_bytes(length) as usize }))
    }

    /// The message itself. The caller has room for it.
    pub async fn message(&mut self, bytes: usize) -> Result<Bytes, Refusal> {
        if self.held.len() >= bytes {
            return Ok(self.held.split_to(bytes));
        }
        let (mut message, step_bytes) = (Vec::with_capacity(bytes), LEAST_STEP_BYTES.max(bytes / STEPS));
        while message.len() < bytes {
            if self.held.is_empty()
                && !self.receive((bytes > FREE_BYTES).then_some(Holding::InMessage)).await?
            {
                return cut_short();
            }
            let steps = message.len() / step_bytes;
            message.extend_from_slice(&self.held.split_to(self.held.len().min(bytes - message.len())));
            if message.len() / step_bytes > steps || message.len() == bytes {
                self.borrower.hear_client();
            }
        }
        Ok(message.into())
    }

    /// Fills `body` from a request that has no prefixes, and says whether that ended within `most_bytes`. The caller
    /// has room for that many.
    pub async fn fill(&mut self, body: &mut Vec<u8>, most_bytes: usize) -> Result<bool, Refusal> {
        body.reserve_exact(most_bytes - body.len());
        let step_bytes = LEAST_STEP_BYTES.max(most_bytes / STEPS);
        let holding = (most_bytes > FREE_BYTES).then_some(Holding::InMessage);
        while self.receive(holding).await? && body.len() < most_bytes {
            let steps = body.len() / step_bytes;
            body.extend_from_slice(&self.held.split_to(self.held.len().min(most_bytes - body.len())));
            if body.len() / step_bytes > steps {
                self.borrower.hear_client();
            }
        }
        self.borrower.hear_client();
        Ok(self.held.is_empty())
    }

    /// Waits for more bytes, and says whether there are any.
    async fn receive(&mut self, holding: Option<Holding>) -> Result<bool, Refusal> {
        while self.held.is_empty() {
            let frame = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context));
            let frame = if holding.is_some() {
                self.borrower.await_client();
                let stalled = || {
                    Reason::Unavailable
                        .refuse("the client fell silent in the middle of a request; send it again")
                };
                tokio::select! {
                    biased;
                    () = self.borrower.eviction() => return stalled(),
                    frame = frame => frame,
                    () = async { sleep(STALL_TIMEOUT).await }, if holding == Some(Holding::InMessage) => return stalled(),
                }
            } else {
                frame.await
            };
            if holding == Some(Holding::BetweenMessages) {
                self.borrower.hear_client();
            }
            match frame {
                Some(Ok(frame)) => self.held = frame.into_data().unwrap_or_default(),
                None if self.is_http_1 || self.body.is_end_stream() => return Ok(false),
                None | Some(Err(_)) => {
                    return Reason::Unavailable.refuse("the request was cancelled, or its connection broke");
                }
            }
        }
        Ok(true)
    }
}

fn cut_short<T>() -> Result<T, Refusal> {
    Reason::Invalid.refuse("the request ends in the middle of a message")
}
