//! What the two ends of a link say to each other. The caller's node dials.

use std::collections::VecDeque;

use bytes::Bytes;

use super::memory::Loan;
pub(crate) use super::words::PartId;
use super::{Handler, Kind, Route, StreamId, Trouble};
use crate::codec::{self, FrameError, Version};
use crate::model::ClusterId;

const MAGIC: [u8; 4] = *b"QLBU";

/// A packet takes no more messages once it has this much.
const PACKET_BYTES: usize = 128 << 10;

/// Messages that travel together. It is opaque to the transport.
#[derive(Clone, Debug, PartialEq)]
pub struct Packet(pub(super) Vec<Message>);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message {
    /// From the caller's node: the first packet, alone.
    Hello {
        cluster: ClusterId,
        from: String,
        to: String,
    },
    /// From the caller's node: give this to that handler.
    Work {
        part: PartId,
        stream: StreamId,
        work: Work,
    },
    /// From the caller's node: the handler may send more replies.
    Credit {
        part: PartId,
        count: u32,
    },
    /// From the caller's node: nobody waits for it any more.
    Cancel {
        part: PartId,
    },
    /// From the caller's node: I route by all your changes up to this one.
    Seen {
        change: u64,
    },
    /// A handler takes this name.
    Offer {
        route: Route,
        stream: StreamId,
        handler: Handler,
    },
    /// It no longer does. Unless it chose that, it is likely to come back through some node.
    Withdraw {
        route: Route,
        stream: StreamId,
        may_return: bool,
    },
    /// You have all my changes up to this one. A link's first packet has all offers, and this.
    Listed {
        change: u64,
    },
    Reply {
        part: PartId,
        body: Bytes,
    },
    /// No more replies follow.
    Ended {
        part: PartId,
        trouble: Option<Trouble>,
    },
    /// The handler never had this, and never will. Its `Withdraw` has come before.
    Returned {
        part: PartId,
        work: Work,
    },
}

/// A caller's message, on its way to one handler.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Work {
    pub route: Route,
    pub kind: Kind,
    pub id: String,
    pub priority: i64,
    /// The replies that the handler may send at first, or 0 if it needs no credit.
    pub credit: u32,
    pub body: Bytes,
}

impl Work {
    /// The id is also the key under which a handler's node finds it.
    pub fn size_bytes(&self) -> usize {
        self.route.log.len() + self.route.name.len() + 2 * self.id.len() + self.body.len()
    }
}

impl Packet {
    /// The first format that has buses. A member that supports only an older one is never dialed.
    pub const VERSION: Version = Version(2);

    /// The bytes to send.
    pub fn encode(&self) -> Vec<u8> {
        codec::seal(MAGIC, Self::VERSION, &self.0)
    }

    /// The packet in `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, FrameError> {
        codec::unseal(MAGIC, bytes).map(Self)
    }
}

/// What waits to be sent on a link.
#[derive(Default)]
pub(super) struct Outbox(VecDeque<(Message, Option<Loan>)>);

impl Outbox {
    /// A message with no `loan` is small, and a part has few such at a time.
    pub fn push(&mut self, message: Message, loan: Option<Loan>) {
        self.0.push_back((message, loan));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A packet of `messages`, and of as many of its own as fit after them. `None` if there are none.
    pub fn take(&mut self, mut messages: Vec<Message>) -> Option<Packet> {
        let mut bytes = 0;
        while bytes < PACKET_BYTES
            && let Some((message, _loan)) = self.0.pop_front()
        {
            bytes += 16;
            bytes += match &message {
                Message::Work { work, .. } | Message::Returned { work, .. } => work.size_bytes(),
                Message::Reply { body, .. } => body.len(),
                Message::Hello { .. } => PACKET_BYTES,
                _ => 0,
            };
            messages.push(message);
        }
        (!messages.is_empty()).then_some(Packet(messages))
    }
}
