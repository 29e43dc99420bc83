//! Receiving: the call `Peer.Send`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::routing::post;
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message as _;
use quorlog_core::FrameError;
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::node::Message;
use quorlog_proto::peer::{Closed, Packet};
use tokio::time::Instant;
use tonic::Status;
use tonic::codec::{Codec, EncodeBody, SingleMessageCompressionOverride};
use tonic_prost::ProstCodec;

use super::MESSAGE_BYTES;
use crate::server::account::{Account, Borrower, HEAVY_BYTES, Room};
use crate::server::host::Host;
use crate::server::port::{Http, Messages, Port, Prefix};

const PATH: &str = "/quorlog.peer.v1.Peer/Send";

const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// A connection carries one stream, whose window must cover a fast, distant link.
const HTTP: Http = Http {
    stream_window_bytes: 4 << 20,
    connection_window_bytes: 4 << 20,
    frame_bytes: 64 << 10,
    streams: 4,
    ping_interval: Duration::from_secs(10),
    precedence: None,
};

/// Where news from peers goes.
pub(crate) trait Inbox: Send + Sync + 'static {
    /// Takes a message, and holds its room until the node has it.
    fn deliver(&self, message: Message, room: Room);
    /// Takes the news that a connection to `address` has broken, or been refused.
    fn disconnected(&self, address: Arc<str>);
}

/// The peer port.
pub(crate) fn port(inbox: impl Inbox, host: Arc<dyn Host>, account: Arc<Account>) -> Port {
    let (connections, responses) = (account.peers.clone(), account.from_peers.clone());
    let inbound =
        Inbound { inbox: Box::new(inbox), host: host.clone(), account, last_complaint: Mutex::new(None) };
    let routes = axum::Router::new().route(PATH, post(send)).with_state(Arc::new(inbound));
    Port { http: HTTP, routes, host, connections, responses }
}

struct Inbound {
    inbox: Box<dyn Inbox>,
    host: Arc<dyn Host>,
    account: Arc<Account>,
    last_complaint: Mutex<Option<Instant>>,
}

async fn send(State(inbound): State<Arc<Inbound>>, request: Request) -> http::Response<tonic::body::Body> {
    let borrower = Borrower::current().expect("a port polls each request as a call");
    if let Err(refusal) =
        inbound.receive(Messages::new(tonic::body::Body::new(request.into_body()), borrower)).await
    {
        return Status::unavailable(refusal.to_string()).into_http();
    }
    let (encoder, closed) =
        (ProstCodec::<Closed, Packet>::new().encoder(), tokio_stream::once(Ok(Closed {})));
    let body =
        EncodeBody::new_server(encoder, closed, None, SingleMessageCompressionOverride::default(), None);
    let mut response = http::Response::new(tonic::body::Body::new(body));
    response.headers_mut().insert(http::header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    response
}

impl Inbound {
    async fn receive(&self, mut packets: Messages) -> Result<(), Refusal> {
        let owner = packets.borrower.owner();
        while let Some(Prefix { message_bytes, .. }) = packets.prefix().await? {
            if message_bytes > MESSAGE_BYTES {
                return Reason::LimitExceeded
                    .refuse(format!("a peer's message can have {MESSAGE_BYTES} bytes"));
            }
            // Once as it is received, and once as it is decoded.
            let room = self.account.from_peers.take(Some(&owner), 2 * message_bytes).await;
            let packet = packets.message(message_bytes).await?;
            // Not on the threads for heavy calls: replication must not wait for a client's message.
            let decoded = if message_bytes > 2 * HEAVY_BYTES {
                self.host.blocking(|| decode(packet)).await
            } else {
                decode(packet)
            };
            match decoded {
                Ok(message) => {
                    packets.borrower.trust();
                    self.inbox.deliver(message, room);
                }
                Err(error) => self.complain(error),
            }
        }
        Ok(())
    }

    fn complain(&self, error: FrameError) {
        let mut last = self.last_complaint.lock();
        if last.is_none_or(|last| last.elapsed() >= COMPLAINT_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!("dropping a peer's message: {error}");
        }
    }
}

fn decode(packet: Bytes) -> Result<Message, FrameError> {
    Message::decode(&Packet::decode(packet).map_err(|_| FrameError::Damaged)?.message)
}
