//! Takes the messages of one request, each within the limits and with room for what it will be decoded to.

use std::sync::Arc;

use bytes::Bytes;
use quorlog_core::failure::{Reason, Refusal};

use super::cost::{Method, Unfit};
use super::gzip;
use crate::server::account::{Borrower, Charge, FREE_BYTES, HEAVY_BYTES, Heavy, Room, Share};
use crate::server::call::Local;
use crate::server::port::{Messages, Prefix};

/// What a caller may send in a message before it has shown a valid token, and what that may be decoded to.
const STRANGER_BYTES: usize = 8 << 10;
const STRANGER_DECODED_BYTES: usize = 64 << 10;

/// What the items of a message that is no batch of events may take, beyond their contents.
const ITEMS_BYTES: usize = 16 << 20;

/// A message up to this size arrives with no wait, and counts against its connection until it is decoded.
const SMALL_MESSAGE_BYTES: usize = 64 << 10;

/// Walking and decoding more than this is heavy work, even if it comes to little.
pub(super) const LONG_MESSAGE_BYTES: usize = HEAVY_BYTES / 4;

const PLAIN: u8 = 0;
const COMPRESSED: u8 = 1;

pub(super) struct Arrival {
    pub messages: Messages,
    pub local: Local,
    pub method: Method,
    pub is_gzip: bool,
    /// Whether anyone may call the method, so that no message need be large.
    pub is_public: bool,
    /// Whether its message came in a [`super::Posted`], and so has room already.
    pub is_posted: bool,
    pub count: usize,
    /// What has been decoded since other tasks last had a turn.
    pub unbroken_bytes: usize,
}

/// What a message holds until its door is done with it.
#[derive(Default)]
pub(in crate::server::doors) struct Held {
    pub room: Room,
    _heavy: Option<Heavy>,
}

impl Arrival {
    pub fn borrower(&self) -> &Arc<Borrower> {
        &self.messages.borrower
    }

    /// The next message, whole and plain.
    pub async fn next(&mut self) -> Result<Option<(Bytes, Held)>, Refusal> {
        if self.unbroken_bytes > HEAVY_BYTES {
            self.unbroken_bytes = 0;
            tokio::task::yield_now().await;
        }
        let Some(Prefix { flag, message_bytes }) = self.messages.prefix().await? else { return Ok(None) };
        self.count += 1;
        if self.count > 1 && !self.method.has_request_stream {
            return Reason::Invalid.refuse("the call takes one message, and this is a second");
        }
        if flag != PLAIN && !(flag == COMPRESSED && self.is_gzip) {
            return Reason::Invalid
                .refuse("a message is compressed, but the call's grpc-encoding is not gzip");
        }
        let local = self.local.clone();
        let account = local.account();
        let unpaid_bytes = if self.is_posted { 0 } else { message_bytes };
        let _sent = self.make_room(&account.arriving, unpaid_bytes).await?;
        let mut message = self.messages.message(message_bytes).await?;

        let (mut heavy, mut _inflated) = (None, None);
        if flag == COMPRESSED {
            let plain_bytes = gzip::plain_bytes(&message);
            _inflated = Some(self.make_room(&account.inflating, plain_bytes).await?);
            if plain_bytes.max(message_bytes) > SMALL_MESSAGE_BYTES {
                heavy = Some(Heavy::begin().await);
            }
            message = gzip::inflate(&message, plain_bytes)?;
        }
        if heavy.is_none() && message.len() > LONG_MESSAGE_BYTES {
            heavy = Some(Heavy::begin().await);
        }
        let cost = self.cost(&message)?;
        let room =
            if cost > FREE_BYTES { self.reserve(&account.decoded, cost).await? } else { Room::default() };
        if heavy.is_none() && cost > HEAVY_BYTES {
            heavy = Some(Heavy::begin().await);
        }
        self.unbroken_bytes += if heavy.is_none() { cost } else { 0 };
        Ok(Some((message, Held { room, _heavy: heavy })))
    }

    fn is_stranger(&self) -> bool {
        self.is_public || !self.borrower().is_trusted() && !self.local.is_open()
    }

    /// Checks the length of a message, and waits until there is room for its bytes.
    pub async fn make_room(
        &mut self,
        share: &Arc<Share>,
        bytes: usize,
    ) -> Result<(Room, Option<Charge>), Refusal> {
        if bytes > STRANGER_BYTES && self.is_stranger() {
            return Reason::LimitExceeded.refuse(format!(
                "the request is too large: it has {bytes} bytes, and the limit is {STRANGER_BYTES} until a valid \
                 token has been shown; send less in it"
            ));
        }
        if bytes > self.local.message_bytes() {
            let limits = self.local.limits();
            return Reason::LimitExceeded.refuse(format!(
                "the request is too large: it has {bytes} bytes, and the limit max-append-bytes is {} \
                 (for one event, max-event-bytes is {}); split it",
                limits.append_bytes, limits.event_bytes
            ));
        }
        if bytes > SMALL_MESSAGE_BYTES {
            return Ok((self.reserve(share, bytes).await?, None));
        }
        Ok((Room::default(), (bytes > FREE_BYTES).then(|| self.borrower().connection().charge(bytes))))
    }

    pub async fn reserve(&mut self, share: &Arc<Share>, bytes: usize) -> Result<Room, Refusal> {
        let owner = self.borrower().owner();
        self.local.reserve(share, &owner, bytes).await
    }

    /// The most that a message of this length may take once it is decoded, and the name of that limit.
    pub fn most_cost(&self, message_bytes: usize) -> (usize, &'static str) {
        if self.is_stranger() {
            (STRANGER_DECODED_BYTES, "the limit until a valid token has been shown")
        } else if self.method.takes_batches {
            (self.local.limits().decoded_bytes(), "five times max-append-bytes")
        } else {
            (2 * message_bytes + ITEMS_BYTES, "the limit for a call that carries no batch of events")
        }
    }

    fn cost(&self, message: &[u8]) -> Result<usize, Refusal> {
        let (most, limit) = self.most_cost(message.len());
        self.method.cost(message, most).or_else(|unfit| match unfit {
            Unfit::Malformed => Reason::Invalid.refuse("the request is not a well-formed Protobuf message"),
            Unfit::TooCostly => Err(too_costly(most, limit)),
        })
    }
}

pub(super) fn too_costly(most: usize, limit: &str) -> Refusal {
    Reason::LimitExceeded.refusal(format!(
        "the request has too many items: once decoded it would take more than {most} bytes, which is {limit}; split it"
    ))
}
