//! Carries the core's messages between nodes, one way, as well as it can.
//!
//! The core is safe under loss, repeats and reordering, and sends again what matters. So nothing here
//! retries or waits: a message for a peer that is slow or gone is dropped.

mod inbound;
mod outbound;

pub(crate) use inbound::{Inbox, port};
pub(crate) use outbound::{Links, speak_over};

/// The highest that `Limits::append_bytes` may be set: an append travels to a peer as one message.
pub const MAX_APPEND_BYTES: usize = 64 << 20;

/// It does not follow this node's own limits, as its peers may have others.
pub(crate) const MESSAGE_BYTES: usize = MAX_APPEND_BYTES + (16 << 20);
