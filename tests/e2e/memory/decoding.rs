//! Requests that are far larger decoded than on the wire.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::future::join_all;
use quorlog_tests::{Node, PATIENCE};

use super::raw::{AGENT, APPEND, AXON_APPEND, Connection, calls_of_empty_items, empty_items, field, framed};
use super::{MIB, assert_unharmed, capped_node, metric};
use crate::quorlog;

#[tokio::test]
async fn megabytes_of_empty_items_are_refused_by_every_door_before_they_are_decoded() {
    let cluster = capped_node();
    let node = &cluster.nodes[0];
    let connection = Connection::open(&node.address()).await;
    for (path, frames) in calls_of_empty_items(30 * MIB) {
        let end = connection.call(path, &[], frames).await;
        assert!(end.message.contains("too many items"), "{path}: {end:?}");
    }

    let mut compressed = GzEncoder::new(Vec::new(), Compression::fast());
    compressed.write_all(&empty_items(3, 30 * MIB)).unwrap();
    let mut frame = framed(compressed.finish().unwrap()).to_vec();
    frame[0] = 1;
    let end = connection.call(APPEND, &[("grpc-encoding", "gzip")], frame.into()).await;
    assert!(end.message.contains("too many items"), "{end:?}");
    assert_unharmed(node, 200).await;
}

#[tokio::test]
async fn many_small_messages_of_empty_items_take_turns() {
    let cluster = capped_node();
    let node = &cluster.nodes[0];
    let connection = Connection::open(&node.address()).await;
    // Each is decoded to 8 MiB, and then kept for as long as its transaction is open.
    let frames = framed(empty_items(2, 60_000));
    let mut calls = join_all((0..100).map(|_| connection.start(AXON_APPEND, &[], frames.clone()))).await;
    let ends = calls.iter_mut().flatten().map(|call| Box::pin(async { call.begun().await.map(drop) }));
    let refusal = tokio::time::timeout(PATIENCE, futures::future::select_all(ends)).await;
    refusal.expect("there is no room for them all").0.unwrap();
    assert_unharmed(node, 250).await;
}

#[tokio::test]
async fn one_append_of_half_a_million_tiny_events_is_legal() {
    let cluster = capped_node();
    let node = &cluster.nodes[0];
    let events = field(3, [field(2, "t"), field(9, "p")].concat()).repeat(500_000);
    let request = framed([field(1, "tiny"), events].concat());
    let end = Connection::open(&node.address()).await.call(APPEND, &[], request).await;
    assert_eq!(end.code, "0", "{end:?}");
    assert_eq!(node.client().log("tiny").await.unwrap().head.0, 500_000);
    assert_unharmed(node, 512).await;
}

#[tokio::test]
async fn a_caller_with_no_token_yet_gets_a_few_kib() {
    let mut node = Node::new(&quorlog().under_ulimit("-d 2097152"), "n1");
    node.root_token = Some("a-root-token-that-is-long-enough");
    node.restart();
    let connection = Connection::open(&node.address()).await;
    let large = framed(field(1, empty_items(2, 30 * MIB)));
    for path in [AGENT, "ensign.v1beta1.Ensign/Status", "grpc.health.v1.Health/Check"] {
        let end = connection.call(path, &[], large.clone()).await;
        assert!(end.message.contains("8192 until a valid token"), "{path}: {end:?}");
    }

    let initialize = framed(field(1, field(3, node.root_token.unwrap())));
    let batch = framed(field(2, [field(1, [1]), field(2, [1]), field(100, vec![7; MIB])].concat()));
    let end = connection.call(AGENT, &[], [initialize, batch].concat().into()).await;
    assert_eq!(end.code, "0", "{end:?}");
    assert_unharmed(&node, 100).await;
}

#[tokio::test]
async fn an_open_stream_keeps_nothing_of_a_large_message() {
    let cluster = capped_node();
    let node = &cluster.nodes[0];
    let connection = Connection::open(&node.address()).await;
    // A field that no release knows, so the append is refused for having no events.
    let (request, mut streams) = (framed(field(99, vec![7; 30 * MIB])), Vec::new());
    for _ in 0..12 {
        let mut stream =
            connection.start("quorlog.v1.Events/AppendStream", &[], request.clone()).await.unwrap();
        assert!(stream.read(1).await.unwrap() > 0);
        streams.push(stream);
    }
    assert_unharmed(node, 200).await;
}

#[tokio::test]
async fn a_sender_that_stalls_in_a_large_message_gives_way() {
    let cluster = capped_node();
    let node = &cluster.nodes[0];
    let connection = Connection::open(&node.address()).await;
    let request: Bytes = framed([field(1, "large"), field(3, field(9, vec![7; 3 * MIB])).repeat(8)].concat());
    let stalled = connection.start(APPEND, &[], request.slice(..MIB)).await.unwrap();
    while metric(node, r#"memory_used_bytes{share="arriving"}"#) == 0 {
        tokio::task::yield_now().await;
    }
    assert_unharmed(node, 100).await;
    assert_eq!(connection.call(APPEND, &[], request).await.code, "0");
    assert!(stalled.end().await.message.contains("fell silent"));
}
