//! More connections than a node has descriptors for, and more bytes in them than it has memory for.

use std::net::TcpStream;

use futures::future::join_all;
use quorlog_net::client::Query;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::raw::{APPEND, Connection, field, framed};
use super::{MIB, assert_unharmed, capped_node, metric};
use crate::{event, quorlog};

fn silent(address: &str, count: usize) -> Vec<TcpStream> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    (0..count).map(|_| TcpStream::connect(address).unwrap()).collect()
}

#[tokio::test]
async fn silent_connections_on_both_ports_leave_room_for_files_peers_and_clients() {
    // Every few writes need a new file.
    let flags = ["--checkpoint-bytes", "8KiB", "--wal-file-bytes", "16KiB", "--election-ms", "1000"];
    let mut cluster = quorlog().under_ulimit("-n 1024").cluster(3, &flags);
    let node = &cluster.nodes[0];
    let (known, request) =
        (Connection::open(&node.address()).await, framed([field(1, "a"), field(3, [])].concat()));
    assert_eq!(known.call(APPEND, &[], request.clone()).await.code, "0");

    let _silent = [node.address(), node.peer_address()].map(|address| silent(&address, 1100));
    let newcomer = node.client();
    for number in 0..30 {
        newcomer.append(&format!("log-{number}"), vec![event("x".repeat(4000))]).await.unwrap();
    }
    assert_eq!(known.call(APPEND, &[], request).await.code, "0");
    assert!(metric(node, r#"connections{port="client"}"#) <= 576);

    // The others have a quorum only if the one that returns can reach the crowded peer port.
    cluster.nodes[2].kill();
    cluster.nodes[1].restart();
    assert_eq!(cluster.client(1).read_all("a", Query::all()).await.unwrap().events.len(), 2);
}

#[tokio::test]
async fn requests_that_nobody_reads_yet_count_against_their_connections() {
    let cluster = capped_node();
    let node = &cluster.nodes[0];
    // Each announces a large message, and sends as much of it as its window takes.
    let start = framed(field(99, vec![7; 30 * MIB])).slice(..256 << 10);
    let mut calls = Vec::new();
    for _ in 0..30 {
        let connection = Connection::open(&node.address()).await;
        calls.extend(join_all((0..60).map(|_| connection.start(APPEND, &[], start.clone()))).await);
    }
    let ends = calls.into_iter().flatten().map(|call| Box::pin(call.end()));
    let (_, _, ends) = futures::future::select_all(ends).await;
    assert_unharmed(node, 250).await;
    drop(ends);
}
