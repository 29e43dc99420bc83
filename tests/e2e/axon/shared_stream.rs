//! Three clients share a persistent stream through every kind of upheaval.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use parking_lot::Mutex;
use quorlog_net::client::{Client, Event, Tag, WriterOptions};
use quorlog_proto::axon::streams::persistent_stream_service_client::PersistentStreamServiceClient;
use quorlog_proto::axon::streams::reset_stream_configuration::Type as Reset;
use quorlog_proto::axon::streams::stream_request::Request;
use quorlog_proto::axon::streams::stream_signal::Type;
use quorlog_proto::axon::streams::*;
use quorlog_tests::PATIENCE;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::transport::Channel;

use super::order::{self, KEYS, Processed};
use crate::quorlog;

type Streams = PersistentStreamServiceClient<Channel>;

const ID: &str = "projection";
const DRAINED: i64 = -45;
const RESET: i64 = 45;

#[derive(Default)]
struct Run {
    history: Mutex<Vec<Processed>>,
    openings: AtomicUsize,
    /// The client that is to die at its next event, which it has then received and not processed.
    doomed: Mutex<&'static str>,
    stop_writing: AtomicBool,
}

/// Consumes until it is doomed, and moves to the next node whenever its call fails.
async fn client(name: &'static str, nodes: Vec<Streams>, run: Arc<Run>) {
    for node in nodes.into_iter().cycle() {
        if consume(name, node, &run).await.is_ok() {
            return;
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn consume(name: &str, mut node: Streams, run: &Run) -> Result<(), Status> {
    let (requests, sent) = mpsc::unbounded_channel();
    // A call that has failed says so on its other side.
    let send = |request| drop(requests.send(StreamRequest { request: Some(request) }));
    send(Request::Open(Open {
        stream_id: ID.into(),
        client_id: name.into(),
        initialization_properties: None,
    }));
    let mut signals = node.open_stream(UnboundedReceiverStream::new(sent)).await?.into_inner();
    let mut openings = BTreeMap::new();
    loop {
        let StreamSignal { segment, r#type } = signals.message().await?.expect("the stream never ends well");
        let ack =
            |position| send(Request::AcknowledgeProgress(ProgressAcknowledgement { segment, position }));
        let permit = |requests| send(Request::Requests(Requests { segment, requests }));
        match r#type.unwrap() {
            Type::Open(_) => {
                openings.insert(segment, run.openings.fetch_add(1, Ordering::Relaxed));
                permit(16);
            }
            Type::Closed(_) => {
                openings.remove(&segment);
                ack(DRAINED);
            }
            Type::Event(_) if *run.doomed.lock() == name => return Ok(()),
            Type::Event(PersistentStreamEvent { event, replay }) => {
                let position = event.unwrap().token;
                run.history.lock().push(Processed { opening: openings[&segment], position, replay });
                ack(position);
                permit(1);
            }
        }
    }
}

/// Appends an event for each key, again and again. Returns the head.
async fn write(client: Client, run: Arc<Run>) -> i64 {
    let mut writer = client.writer("default", WriterOptions { session: None, chained: true }).await.unwrap();
    let event = |key: i64| Event { tags: vec![Tag::new("key", key.to_string())], ..Event::default() };
    let mut head = 0;
    while !run.stop_writing.load(Ordering::Relaxed) {
        writer.send((0..KEYS).map(event).collect::<Vec<_>>()).await.unwrap().await.unwrap();
        head += KEYS;
        sleep(Duration::from_millis(20)).await;
    }
    head
}

async fn until(node: &mut Streams, what: &str, holds: impl Fn(&[SegmentPosition]) -> bool) {
    let mut segments = Vec::new();
    let wait = async {
        loop {
            let mut listed = node.list_streams(ListStreamsRequest {}).await.unwrap().into_inner();
            segments = listed.message().await.unwrap().unwrap().segments;
            if holds(&segments) {
                return;
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    let waited = timeout(PATIENCE, wait).await;
    assert!(waited.is_ok(), "gave up waiting for {what}: {segments:?}");
}

/// Waits until `clients` hold all of so many segments, and have come well past what had been seen by then.
async fn until_shared(node: &mut Streams, run: &Run, count: usize, clients: &[&str]) {
    until(node, "the segments to be shared", |segments| {
        let owners: BTreeSet<_> = segments.iter().map(|segment| segment.client_id.as_str()).collect();
        segments.len() == count && owners.iter().eq(clients)
    })
    .await;
    let goal = run.history.lock().iter().map(|event| event.position).max().unwrap_or(0) + 5 * KEYS;
    until(node, "progress", |segments| segments.iter().all(|segment| segment.position > goal)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_skipped_or_reordered_by_a_death_a_resize_a_reset_and_a_failover() {
    let mut cluster = quorlog().cluster(3, &[]);
    let (leader, run) = (cluster.leader(), Arc::<Run>::default());
    let nodes_from = |first: usize| {
        let node = |step: usize| Streams::new(cluster.nodes[(first + step) % 3].channel());
        (0..3).map(node).collect::<Vec<_>>()
    };
    let admin = &mut nodes_from(leader + 1).remove(0);
    let policy =
        SequencingPolicy { policy_name: "TagSequencingPolicy".into(), parameter: vec!["key".into()] };
    let properties =
        InitializationProperties { segments: 8, sequencing_policy: Some(policy), ..<_>::default() };
    let create = CreateStreamRequest { stream_id: ID.into(), initialization_properties: Some(properties) };
    admin.create_stream(create).await.unwrap();
    let writer = tokio::spawn(write(cluster.client(leader), run.clone()));
    let [_a, _b, c] = [("a", 0), ("b", 1), ("c", 2)]
        .map(|(name, step)| tokio::spawn(client(name, nodes_from(leader + step), run.clone())));
    until_shared(admin, &run, 8, &["a", "b", "c"]).await;

    // The resize must cope with segments that the dead client will never drain.
    *run.doomed.lock() = "c";
    timeout(PATIENCE, c).await.unwrap().unwrap();
    let resize = UpdateStreamRequest { stream_id: ID.into(), segments: 5, stream_name: String::new() };
    admin.update_stream(resize).await.unwrap().into_inner().try_collect::<()>().await.unwrap();
    until_shared(admin, &run, 5, &["a", "b"]).await;

    // The leader dies during the replay, and takes a client's connection with it.
    let leader = cluster.leader();
    let admin = &mut nodes_from(leader + 1).remove(0);
    let options = Some(ResetStreamConfiguration { r#type: Some(Reset::Position(RESET)) });
    let reset = ResetStreamRequest { stream_id: ID.into(), options };
    admin.reset_stream(reset).await.unwrap().into_inner().try_collect::<()>().await.unwrap();
    cluster.nodes[leader].kill();
    until_shared(admin, &run, 5, &["a", "b"]).await;

    run.stop_writing.store(true, Ordering::Relaxed);
    let head = writer.await.unwrap();
    until(admin, "the head", |segments| segments.iter().all(|segment| segment.position == head - 1)).await;
    let history = run.history.lock();
    println!("{head} events, {} processed, {:?} openings", history.len(), run.openings);
    assert_eq!(order::check(&history, RESET, head), Ok(()));
}
