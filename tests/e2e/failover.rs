//! A node dies or hangs under load.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join_all;
use quorlog_net::client::{Client, Event, Query, StoredEvent, WriterOptions};
use quorlog_net::wire::packed;
use quorlog_net::wire::packed::pack_new;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{AppendRequest, ReadRequest};
use quorlog_tests::{Cluster, Node, PATIENCE};
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::{event, payloads, quorlog};

const LOG: &str = "l";

/// Payloads by the position that their append was told.
type Acknowledged = Vec<(u64, String)>;

/// Appends and reads with no session and no retry, so any failed call shows.
async fn raw_calls(channel: Channel, name: String, stop: Arc<AtomicBool>) -> Acknowledged {
    let (mut events, mut acknowledged) = (EventsClient::new(channel), Vec::new());
    while !stop.load(Ordering::Relaxed) {
        let payload = format!("{name} {}", acknowledged.len());
        let append =
            AppendRequest { log: LOG.into(), events: pack_new(&[event(&payload)]), ..Default::default() };
        let first = events.append(append).await.expect("an append to a surviving node").into_inner().first;
        let read = ReadRequest { log: LOG.into(), from: Some(first), limit: Some(1), ..Default::default() };
        let mut responses = events.read(read).await.expect("a read on a surviving node").into_inner();
        let mut found = Vec::new();
        while let Some(response) = responses.message().await.unwrap() {
            found.extend(payloads(&packed::unpack(&response.events).unwrap()));
        }
        assert_eq!(found, [payload.as_str()]);
        acknowledged.push((first, payload));
    }
    acknowledged
}

/// Keeps many appends unanswered, so that some are in doubt when the node goes.
async fn pipelined(client: Client, stop: Arc<AtomicBool>) -> Acknowledged {
    let mut writer = client.writer(LOG, WriterOptions { session: None, chained: true }).await.unwrap();
    let (mut pending, mut acknowledged) = (VecDeque::new(), Acknowledged::new());
    loop {
        while pending.len() < 32 && !stop.load(Ordering::Relaxed) {
            let payload = format!("pipelined {}", acknowledged.len() + pending.len());
            pending.push_back((writer.send(event(&payload)).await.unwrap(), payload));
        }
        let Some((answer, payload)) = pending.pop_front() else { break };
        acknowledged.push((answer.await.unwrap().first.0, payload));
    }
    assert!(acknowledged.is_sorted(), "a writer's appends keep their order");
    acknowledged
}

async fn one_by_one(client: Client, stop: Arc<AtomicBool>) -> Acknowledged {
    let mut acknowledged = Vec::new();
    while !stop.load(Ordering::Relaxed) {
        let payload = format!("single {}", acknowledged.len());
        acknowledged.push((client.append(LOG, event(&payload)).await.unwrap().first.0, payload));
    }
    acknowledged
}

/// Brings `fault` on the leader, with retrying clients on it and raw ones on the others.
async fn survive(fault: fn(&mut Node)) -> (Cluster, usize, Vec<StoredEvent>) {
    let mut cluster = quorlog().cluster(3, &[]);
    let leader = cluster.leader();
    let (client, stop) = (cluster.client(leader), Arc::new(AtomicBool::new(false)));
    client.create_log(LOG).await.unwrap();
    let mut subscription = cluster.client(leader).subscribe(LOG, Query::all()).await.unwrap();
    let mut writers = vec![
        tokio::spawn(pipelined(client.clone(), stop.clone())),
        tokio::spawn(one_by_one(client.clone(), stop.clone())),
    ];
    for node in [1, 2].map(|step| &cluster.nodes[(leader + step) % 3]) {
        writers.push(tokio::spawn(raw_calls(node.channel(), node.name.clone(), stop.clone())));
    }

    let mut followed = Vec::new();
    let mut follow = async |count: usize| {
        while followed.len() < count {
            followed.extend(timeout(PATIENCE, subscription.next()).await.unwrap().unwrap());
        }
    };
    follow(500).await;
    fault(&mut cluster.nodes[leader]);
    let marker = cluster.client(leader + 1).append(LOG, event("after")).await.unwrap().first.0;
    follow(marker as usize + 200).await;
    stop.store(true, Ordering::Relaxed);

    let mut acknowledged = try_join_all(writers).await.unwrap().concat();
    acknowledged.push((marker, "after".into()));
    let stored = client.read_all(LOG, Query::all()).await.unwrap().events;
    assert_eq!(stored.len(), acknowledged.len());
    assert!(
        BTreeMap::from_iter(acknowledged) == (0..).zip(payloads(&stored)).collect(),
        "an event has moved"
    );
    follow(stored.len()).await;
    assert!(followed == stored, "the subscription has a gap or a repeat");
    (cluster, leader, stored)
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_the_leader_loses_and_repeats_nothing_and_fails_no_call_to_a_survivor() {
    let (mut cluster, old_leader, stored) = survive(Node::kill).await;
    let node = &mut cluster.nodes[old_leader];
    node.restart();
    assert!(node.client().read_all(LOG, Query::all()).await.unwrap().events == stored);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_hangs_is_left_and_stores_nothing_twice_when_it_wakes() {
    let (mut cluster, old_leader, stored) = survive(Node::pause).await;
    let node = &mut cluster.nodes[old_leader];
    node.resume();
    assert_eq!(node.client().append(LOG, event("last")).await.unwrap().first.0, stored.len() as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_goes_on_from_another_node_and_still_ends_at_its_first_head() {
    const EVENTS: u64 = 240;
    let mut cluster = quorlog().cluster(3, &[]);
    // Far more than a stream's window, so that most of it is unsent when the node dies.
    let large = Event { payload: vec![b'x'; 100_000], ..Event::default() };
    let client = cluster.client(1);
    try_join_all((0..EVENTS / 10).map(|_| client.append(LOG, vec![large.clone(); 10]))).await.unwrap();

    let mut readers = Vec::new();
    for backwards in [false, true] {
        let read = quorlog_net::client::Read { backwards, ..Default::default() };
        readers.push((backwards, cluster.client(0).read(LOG, read).await.unwrap()));
    }
    cluster.nodes[0].kill();
    client.append(LOG, event("too late")).await.unwrap();
    for (backwards, mut reader) in readers {
        let mut positions = Vec::new();
        while let Some(batch) = reader.next().await.unwrap() {
            positions.extend(batch.iter().map(|stored| stored.position.0));
        }
        if backwards {
            positions.reverse();
        }
        assert_eq!(positions, Vec::from_iter(0..EVENTS));
    }
}
