//! Receiving: the one service of the peer port.

use std::time::Duration;

use parking_lot::Mutex;
use quorlog_core::codec::FrameError;
use quorlog_core::node::Message;
use quorlog_proto::peer::peer_server::{Peer, PeerServer};
use quorlog_proto::peer::{Closed, Packet};
use tokio::time::Instant;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::MESSAGE_BYTES;
use crate::driver::Handle;
use crate::port::Http;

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

pub(crate) fn routes(handle: Handle) -> axum::Router {
    let inbound = Inbound { handle, last_complaint: Mutex::new(None) };
    Routes::new(PeerServer::new(inbound).max_decoding_message_size(MESSAGE_BYTES)).into_axum_router()
}

struct Inbound {
    handle: Handle,
    last_complaint: Mutex<Option<Instant>>,
}

#[tonic::async_trait]
impl Peer for Inbound {
    async fn send(&self, request: Request<Streaming<Packet>>) -> Result<Response<Closed>, Status> {
        let mut packets = request.into_inner();
        while let Some(packet) = packets.message().await? {
            match Message::decode(&packet.message) {
                Ok(message) => self.handle.deliver(message, packet.message.len()).await,
                Err(error) => self.complain(error),
            }
        }
        Ok(Response::new(Closed {}))
    }
}

impl Inbound {
    fn complain(&self, error: FrameError) {
        let mut last = self.last_complaint.lock();
        if last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!("dropping a peer's message: {error}");
        }
    }
}
