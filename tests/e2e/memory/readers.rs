//! Readers of the largest events that stop reading.

use bytes::Bytes;
use futures::future::join_all;
use prost::Message;
use quorlog_net::client::{Event, Query};
use quorlog_proto::axon::streams::{InitializationProperties, Open, Requests, StreamRequest, stream_request};
use quorlog_proto::native::consume_request::Join;
use quorlog_proto::native::{
    AddSnapshotRequest, ConsumeRequest, GroupName, GroupSettings, OrderedSettings, Snapshot, group_settings,
};
use quorlog_tests::{Cluster, Node};

use super::raw::{Call, Connection, READ, field, framed};
use super::{MIB, assert_unharmed, capped_node, metric};

const LOG: &str = "large";
const EVENT_BYTES: usize = 4_000_000;
const EVENTS: usize = 4;
const CONTEXT: [(&str, &str); 1] = [("axoniq-context", LOG)];

async fn node_with_large_events() -> Cluster {
    let cluster = capped_node();
    let large = Event { payload: vec![7; EVENT_BYTES], ..Event::default() };
    for _ in 0..EVENTS {
        cluster.client(0).append(LOG, vec![large.clone()]).await.unwrap();
    }
    cluster
}

/// Starts a call that is never read. A request of one message is ended.
async fn stall(connection: &Connection, path: &str, frames: Bytes) -> Call {
    let call = connection.start(path, &CONTEXT, frames).await.unwrap();
    let is_open = ["/Consume", "/OpenStream", "Ensign/Subscribe"].iter().any(|name| path.ends_with(name));
    if is_open { call } else { call.half_closed() }
}

async fn assert_others_are_served(node: &Node) {
    assert_eq!(node.client().read_all(LOG, Query::all()).await.unwrap().events.len(), EVENTS);
    assert_unharmed(node, 300).await;
}

#[tokio::test]
async fn a_hundred_stalled_reads_share_one_budget_and_all_finish_once_they_are_read() {
    let cluster = node_with_large_events().await;
    let node = &cluster.nodes[0];
    let connection = Connection::open(&node.address()).await;
    let mut calls = join_all((0..100).map(|_| stall(&connection, READ, framed(field(1, LOG))))).await;
    join_all(calls.iter_mut().map(Call::begun)).await;
    assert_others_are_served(node).await;
    assert!((MIB..=32 * MIB).contains(&metric(node, r#"memory_used_bytes{share="responses"}"#)));

    calls.truncate(10);
    for end in join_all(calls.into_iter().map(Call::end)).await {
        assert!(end.code == "0" && end.received_bytes > EVENTS * EVENT_BYTES, "{end:?}");
    }
    assert_unharmed(node, 300).await;
}

#[tokio::test]
async fn stalled_readers_on_many_connections_are_evicted_for_one_that_reads() {
    let cluster = node_with_large_events().await;
    let node = &cluster.nodes[0];
    let mut calls = Vec::new();
    for _ in 0..12 {
        calls.push(stall(&Connection::open(&node.address()).await, READ, framed(field(1, LOG))).await);
    }
    join_all(calls.iter_mut().map(Call::begun)).await;
    assert_others_are_served(node).await;
    let ends = join_all(calls.into_iter().map(Call::end)).await;
    let (whole, evicted): (Vec<_>, Vec<_>) = ends.iter().partition(|end| end.code == "0");
    assert!(whole.iter().all(|end| end.received_bytes > EVENTS * EVENT_BYTES));
    assert!(
        evicted.iter().all(|end| end.code == "14" && end.message.contains("max-response-bytes")),
        "{evicted:?}"
    );
    assert!(!evicted.is_empty());
}

fn consume(group: String) -> Bytes {
    let kind = group_settings::Kind::Ordered(OrderedSettings { lanes: 1, ..Default::default() });
    let join = Join {
        name: Some(GroupName { log: LOG.into(), group, ..Default::default() }),
        create: Some(GroupSettings { kind: Some(kind), ..Default::default() }),
        ..Default::default()
    };
    framed(ConsumeRequest { join: Some(join), permits: 100, ..Default::default() }.encode_to_vec())
}

fn open_stream(stream_id: String) -> Bytes {
    let initialization_properties = Some(InitializationProperties { segments: 1, ..Default::default() });
    let open =
        stream_request::Request::Open(Open { stream_id, client_id: "c".into(), initialization_properties });
    framed(StreamRequest { request: Some(open) }.encode_to_vec())
}

#[tokio::test]
async fn every_call_that_sends_events_or_snapshots_stays_within_the_budget() {
    const EACH: usize = 40;
    let cluster = node_with_large_events().await;
    let node = &cluster.nodes[0];
    let snapshot = Some(Snapshot { payload: vec![7; EVENT_BYTES].into(), ..Default::default() });
    let add =
        AddSnapshotRequest { log: LOG.into(), key: "k".into(), position: 1, snapshot, ..Default::default() };
    let connection = Connection::open(&node.address()).await;
    let added = connection.call("quorlog.v1.Snapshots/AddSnapshot", &[], framed(add.encode_to_vec())).await;
    assert_eq!(added.code, "0", "{added:?}");

    let by_key = [field(1, LOG), field(3, "k")].concat();
    let requests: [(&str, &dyn Fn(String) -> Bytes); 12] = [
        ("quorlog.v1.Events/Subscribe", &|_| framed(field(1, LOG))),
        ("quorlog.v1.Groups/Consume", &consume),
        ("quorlog.v1.Snapshots/ListSnapshots", &|_| framed(&by_key)),
        ("quorlog.v1.Snapshots/ReadFromSnapshot", &|_| framed(&by_key)),
        ("io.axoniq.axonserver.grpc.event.dcb.DcbEventStore/Source", &|_| framed([])),
        ("io.axoniq.axonserver.grpc.event.dcb.DcbEventStore/Stream", &|_| framed([])),
        ("io.axoniq.axonserver.grpc.event.dcb.DcbSnapshotStore/List", &|_| framed(field(1, "k"))),
        ("io.axoniq.axonserver.grpc.event.dcb.DcbSnapshotStore/GetLast", &|_| framed(field(1, "k"))),
        ("io.axoniq.axonserver.grpc.event.dcb.SnapshottedDcbEventStore/Source", &|_| framed(field(1, "k"))),
        ("io.axoniq.axonserver.grpc.streams.PersistentStreamService/OpenStream", &open_stream),
        ("ensign.v1beta1.Ensign/EnSQL", &|_| framed(field(1, format!("SELECT * FROM {LOG}")))),
        ("ensign.v1beta1.Ensign/Subscribe", &|group| {
            framed(field(3, [field(2, LOG), field(4, field(3, group))].concat()))
        }),
    ];
    let permit = stream_request::Request::Requests(Requests { segment: 0, requests: 100 });
    let permit = framed(StreamRequest { request: Some(permit) }.encode_to_vec());
    let mut all = Vec::new();
    for (kind, (path, request)) in requests.into_iter().enumerate() {
        // One call shows that the request is one that gets large responses.
        let first = Connection::open(&node.address()).await;
        let mut calls = vec![stall(&first, path, request(format!("first-{kind}"))).await];
        for number in 0..EACH {
            calls.push(stall(&connection, path, request(format!("g-{kind}-{number}"))).await);
        }
        if path.ends_with("/OpenStream") {
            for call in &mut calls {
                call.read(1).await.unwrap();
                call.requests.send_data(permit.clone(), false).unwrap();
            }
        }
        let mut shown = calls.remove(0);
        assert!(shown.read(MIB).await.unwrap() >= MIB, "{path}: {:?}", shown.end().await);
        all.push(calls);
    }
    assert_others_are_served(node).await;
}
