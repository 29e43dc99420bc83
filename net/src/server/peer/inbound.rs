//! Receiving: the one service of the peer port.

use std::time::Duration;

use parking_lot::Mutex;
use quorlog_core::FrameError;
use quorlog_core::node::Message;
use quorlog_proto::peer::peer_server::{Peer, PeerServer};
use quorlog_proto::peer::{Closed, Packet};
use tokio::time::Instant;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::MESSAGE_BYTES;
use crate::server::port::Http;

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// A connection carries one stream, whose window must cover a fast, distant link.
pub(crate) fn http() -> Http {
    Http {
        stream_window_bytes: 8 << 20,
        connection_window_bytes: 8 << 20,
        streams: 4,
        ping_interval: Duration::from_secs(10),
    }
}

/// Where peers' messages go.
pub(crate) trait Inbox: Send + Sync + 'static {
    /// Takes a message, which had `bytes` on the wire. The peer's stream waits until there is room for it.
    fn deliver(&self, message: Message, bytes: usize) -> impl Future<Output = ()> + Send;
}

pub(crate) fn routes(inbox: impl Inbox) -> axum::Router {
    let inbound = Inbound { inbox, last_complaint: Mutex::new(None) };
    Routes::new(PeerServer::new(inbound).max_decoding_message_size(MESSAGE_BYTES)).into_axum_router()
}

struct Inbound<I> {
    inbox: I,
    last_complaint: Mutex<Option<Instant>>,
}

#[tonic::async_trait]
impl<I: Inbox> Peer for Inbound<I> {
    async fn send(&self, request: Request<Streaming<Packet>>) -> Result<Response<Closed>, Status> {
        let mut packets = request.into_inner();
        while let Some(packet) = packets.message().await? {
            match Message::decode(&packet.message) {
                Ok(message) => self.inbox.deliver(message, packet.message.len()).await,
                Err(error) => self.complain(error),
            }
        }
        Ok(Response::new(Closed {}))
    }
}

impl<I> Inbound<I> {
    fn complain(&self, error: FrameError) {
        let mut last = self.last_complaint.lock();
        if last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!("dropping a peer's message: {error}");
        }
    }
}
