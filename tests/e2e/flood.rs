//! More of the largest appends than a node can take. `QUORLOG_TEST_FLOOD_CONNECTIONS=200` is the full size.

use bytes::{BufMut, Bytes};
use futures::future::join_all;
use prost::Message;
use quorlog_core::limits::Limits;
use quorlog_proto::native::{AppendRequest, Event};
use tokio::net::TcpStream;

use super::quorlog;

const EVENTS: usize = 8;

/// One gRPC message, which every connection shares.
fn largest_append(limits: &Limits) -> Bytes {
    let mut payload = vec![0; limits.event_bytes.min(limits.append_bytes / EVENTS) - 64];
    fastrand::Rng::with_seed(1).fill(&mut payload);
    let events = vec![Event { payload: payload.into(), ..Event::default() }.encode_to_vec().into(); EVENTS];
    let request = AppendRequest { log: "flood".into(), events, ..AppendRequest::default() };
    let mut frame = vec![0];
    frame.put_u32(request.encoded_len() as u32);
    request.encode(&mut frame).unwrap();
    frame.into()
}

/// The gRPC status code and message of one append, on a connection of its own.
async fn append(address: &str, frame: Bytes) -> (String, String) {
    let (mut sender, connection) =
        h2::client::handshake(TcpStream::connect(address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let request = http::Request::post(format!("http://{address}/quorlog.v1.Events/Append"));
    let request = request.header("content-type", "application/grpc").header("grpc-timeout", "60S");
    let (response, mut body) = sender.send_request(request.body(()).unwrap(), false).unwrap();
    body.send_data(frame, true).unwrap();
    let (head, mut body) = response.await.unwrap().into_parts();
    let mut headers = head.headers;
    if !headers.contains_key("grpc-status") {
        while body.data().await.is_some() {}
        headers = body.trailers().await.unwrap().unwrap();
    }
    let text = |name| headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
    (text("grpc-status"), text("grpc-message"))
}

#[tokio::test]
async fn a_flood_is_slowed_or_refused_in_bounded_memory() {
    let connections =
        std::env::var("QUORLOG_TEST_FLOOD_CONNECTIONS").map_or(24, |text| text.parse().unwrap());
    let cluster = quorlog().cluster(1, &[]);
    let (node, frame) = (&cluster.nodes[0], largest_append(&Limits::default()));
    let address = node.address();
    let answers = join_all((0..connections).map(|_| append(&address, frame.clone()))).await;

    let (stored, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(|(code, _)| code == "0");
    assert!(!stored.is_empty());
    assert!(refused.iter().all(|(_, message)| message.contains("max-in-flight-bytes")), "{refused:?}");
    assert_eq!(cluster.client(0).log("flood").await.unwrap().head.0, (stored.len() * EVENTS) as u64);
    if let Some(peak_mib) = node.peak_memory_bytes().map(|bytes| bytes >> 20) {
        eprintln!("{} stored, {} refused, peak memory {peak_mib} MiB", stored.len(), refused.len());
        assert!(peak_mib < 512);
    }
}
