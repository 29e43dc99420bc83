//! Carries the buses' packets between nodes: `Buses.Link`, a standing call on the peer port.
//!
//! Each node dials every other, on a connection of its own, so that Raft's messages never queue behind a client's.
//! A packet takes all that is waiting when the connection can send, so a busy link sends few.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::routing::post;
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, stream};
use prost::Message as _;
use quorlog_core::buses::{LinkId, Packet, Party};
use quorlog_core::membership;
use quorlog_core::model::ClusterId;
use quorlog_proto::peer;
use quorlog_proto::peer::buses_client::BusesClient;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::body::Body;
use tonic::codec::{Codec, EncodeBody, SingleMessageCompressionOverride};
use tonic::transport::Endpoint;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;
use tower::BoxError;

use super::SharedBuses;
use crate::server::account::Borrower;
use crate::server::host::Host;
use crate::server::peer::{MESSAGE_BYTES, speak_over};
use crate::server::port::Messages;

const PATH: &str = "/quorlog.peer.v1.Buses/Link";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause before the next try, after a link that worked and after one that did not.
const SHORT_PAUSE: Duration = Duration::from_millis(20);
const LONG_PAUSE: Duration = Duration::from_millis(250);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A ping waits behind whatever the connection has already taken.
const PING_TIMEOUT: Duration = Duration::from_secs(4);
const WINDOW_BYTES: u32 = 4 << 20;

/// One end of a link. Dropping it closes the link.
struct OpenLink {
    buses: SharedBuses,
    id: LinkId,
}

impl OpenLink {
    fn packets(&self) -> impl Stream<Item = peer::Packet> + use<> {
        let (buses, id) = (self.buses.clone(), self.id);
        stream::poll_fn(move |context| buses.poll(Party::Link(id), context, |buses, _| buses.poll_link(id)))
            .map(|packet| peer::Packet { message: packet.encode().into() })
    }

    fn receive(&self, packet: Packet) {
        self.buses.change(|buses, now| buses.receive(now, self.id, packet));
    }
}

impl Drop for OpenLink {
    fn drop(&mut self) {
        self.buses.change(|buses, now| buses.close_link(now, self.id));
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Peer {
    cluster: ClusterId,
    name: String,
    address: String,
}

/// A task for each peer, which keeps a link to it.
#[derive(Default)]
pub(super) struct Dialers(BTreeMap<Peer, JoinSet<()>>);

impl Dialers {
    pub fn follow_members(&mut self, buses: &SharedBuses) {
        let (node, config) = (&buses.0.node, buses.0.node.config());
        let Some(members) = node.latest().ok().and_then(|view| membership::current(&view).ok()) else {
            return;
        };
        let linked = members.members.into_iter().filter(|member| {
            member.peer.name != config.name && member.supported_version.min(config.version) >= Packet::VERSION
        });
        // A member and the one that replaces it have the same name, and the later is the one that runs.
        let addresses = BTreeMap::from_iter(linked.map(|member| (member.peer.name, member.peer.address)));
        buses.change(|buses, now| buses.set_peers(now, &addresses.keys().cloned().collect()));
        self.0.retain(|peer, _| {
            peer.cluster == members.cluster && addresses.get(&peer.name) == Some(&peer.address)
        });
        for (name, address) in addresses {
            self.0
                .entry(Peer { cluster: members.cluster, name, address })
                .or_insert_with_key(|peer| JoinSet::from_iter([keep_linked(buses.clone(), peer.clone())]));
        }
    }
}

async fn keep_linked(buses: SharedBuses, peer: Peer) {
    loop {
        let id = buses.change(|buses, now| buses.dial(now, peer.cluster, &peer.name));
        let (link, mut pause) = (OpenLink { buses: buses.clone(), id }, LONG_PAUSE);
        let dialed = dial(buses.0.node.host().clone(), peer.address.clone(), link.packets());
        // The links of Raft warn of a peer that cannot be reached, so these say nothing.
        if let Ok(Ok(mut packets)) = timeout(CONNECT_TIMEOUT, dialed).await {
            while let Ok(Some(packet)) = packets.message().await
                && let Ok(packet) = Packet::decode(&packet.message)
            {
                link.receive(packet);
                pause = SHORT_PAUSE;
            }
        }
        drop(link);
        sleep(pause).await;
    }
}

/// Connects, starts to send `packets`, and gives those that come back.
fn dial(
    host: Arc<dyn Host>,
    address: String,
    packets: impl Stream<Item = peer::Packet> + Send + 'static,
) -> BoxFuture<'static, Result<Streaming<peer::Packet>, BoxError>> {
    let endpoint = Endpoint::from_static("http://peer")
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    Box::pin(async move {
        let channel = speak_over(host.connect(&address).await?, endpoint).await?;
        let mut client = BusesClient::new(channel).max_decoding_message_size(MESSAGE_BYTES);
        Ok(client.link(packets).await?.into_inner())
    })
}

/// What the buses serve on the peer port.
pub(crate) fn routes(buses: SharedBuses) -> axum::Router {
    let answer = async |State(buses): State<SharedBuses>, request: Request| {
        accept(buses, request)
            .await
            .unwrap_or_else(|error| Status::unavailable(error.to_string()).into_http())
    };
    axum::Router::new().route(PATH, post(answer)).with_state(buses)
}

async fn accept(buses: SharedBuses, request: Request) -> Result<http::Response<Body>, BoxError> {
    let borrower = Borrower::current().expect("a port polls each request as a call");
    let mut messages = Messages::new(Body::new(request.into_body()), borrower);
    let hello = next_packet(&buses, &mut messages).await?;
    let cluster = membership::cluster_id(&buses.0.node.latest()?)?;
    let id = buses.change(|buses, now| buses.accept(now, cluster, &hello));
    let link = OpenLink { id: id.ok_or("this is another node, or a node of another cluster")?, buses };
    messages.borrower.trust();
    link.buses.wake_up();

    let packets = link.packets();
    let reader = JoinSet::from_iter([async move {
        while let Ok(packet) = next_packet(&link.buses, &mut messages).await {
            link.receive(packet);
        }
    }]);
    // The reader closes the link as it ends, which ends the response. The response, as it is dropped, ends the reader.
    let packets = packets.map(move |packet| {
        let _reader = &reader;
        Ok(packet)
    });
    let encoder = ProstCodec::<peer::Packet, peer::Packet>::new().encoder();
    let body =
        EncodeBody::new_server(encoder, packets, None, SingleMessageCompressionOverride::default(), None);
    let mut response = http::Response::new(Body::new(body));
    response.headers_mut().insert(http::header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    Ok(response)
}

async fn next_packet(buses: &SharedBuses, messages: &mut Messages) -> Result<Packet, BoxError> {
    let bytes = messages.prefix().await?.ok_or("the link has ended")?.message_bytes;
    if bytes > MESSAGE_BYTES {
        return Err(format!("a peer's message can have {MESSAGE_BYTES} bytes").into());
    }
    // Once as it is received, and once as it is decoded.
    let owner = messages.borrower.owner();
    let _room = buses.0.node.account().from_peers.take(Some(&owner), 2 * bytes).await;
    Ok(Packet::decode(&peer::Packet::decode(messages.message(bytes).await?)?.message)?)
}
