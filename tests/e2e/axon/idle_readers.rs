//! Readers that take nothing cost a bounded amount of memory, and lose nothing.
//!
//! `QUORLOG_TEST_STALLED_MIB` sets how much is written past them. What they cost in speed is measured with
//! the example `idle_streams`.

use futures::future::try_join_all;
use futures::stream;
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::*;
use quorlog_tests::PATIENCE;
use tokio::time::timeout;
use tonic::Streaming;
use tonic::transport::Channel;

use crate::quorlog;

type Store = DcbEventStoreClient<Channel>;

const IDLE_STREAMS: i64 = 1000;
const EVENTS_PER_MIB: i64 = 16;
/// Enough to fill every buffer on the way to the stalled reader, and the node's own.
const WARM_UP_MIB: i64 = 32;
/// A third of the least that is written after that.
const MOST_GROWTH_BYTES: u64 = 32 << 20;

fn tag(number: i64) -> Vec<Tag> {
    vec![Tag { key: "idle".into(), value: number.to_string().into() }]
}

async fn open(mut store: Store, tag: Vec<Tag>) -> Result<Streaming<StreamEventsResponse>, tonic::Status> {
    let criterion = vec![Criterion { tags_and_names: Some(TagsAndNamesCriterion { name: vec![], tag }) }];
    Ok(store.stream(StreamEventsRequest { from_sequence: 0, criterion }).await?.into_inner())
}

async fn append(store: &mut Store, event: Vec<TaggedEvent>) {
    store.append(stream::iter([AppendEventsRequest { condition: None, event }])).await.unwrap();
}

async fn fill(store: &mut Store, mib: i64) {
    let payload = vec![7; (1 << 20) / EVENTS_PER_MIB as usize].into();
    let event = TaggedEvent { event: Some(Event { payload, ..Event::default() }), tag: vec![] };
    for _ in 0..mib {
        append(store, vec![event.clone(); EVENTS_PER_MIB as usize]).await;
    }
}

async fn next_sequence(stream: &mut Streaming<StreamEventsResponse>) -> i64 {
    timeout(PATIENCE, stream.message()).await.unwrap().unwrap().unwrap().event.unwrap().sequence
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_idle_streams_and_a_stalled_one_hold_no_backlog_and_miss_nothing() {
    let mib = std::env::var("QUORLOG_TEST_STALLED_MIB").map_or(96, |text| text.parse().unwrap());
    let cluster = quorlog().cluster(1, &["--checkpoint-bytes", "2MiB", "--cache-bytes", "2MiB"]);
    let node = &cluster.nodes[0];
    let [mut writer, idler, staller] = [(); 3].map(|()| Store::new(node.channel()));
    let idle = try_join_all((0..IDLE_STREAMS).map(|number| open(idler.clone(), tag(number)))).await.unwrap();
    let mut stalled = open(staller, vec![]).await.unwrap();

    fill(&mut writer, WARM_UP_MIB).await;
    let before = node.peak_memory_bytes();
    fill(&mut writer, mib).await;
    if let Some((before, after)) = before.zip(node.peak_memory_bytes()) {
        println!("peak memory: {} MiB, and {} MiB after {mib} MiB more", before >> 20, after >> 20);
        assert!(after < before + MOST_GROWTH_BYTES, "memory grew from {before} to {after} bytes");
    }

    let head = (WARM_UP_MIB + mib) * EVENTS_PER_MIB;
    let wanted = (0..IDLE_STREAMS).map(|number| TaggedEvent { event: None, tag: tag(number) });
    append(&mut writer, wanted.collect()).await;
    for (sequence, mut stream) in (head..).zip(idle) {
        assert_eq!(next_sequence(&mut stream).await, sequence);
    }
    for sequence in 0..head + IDLE_STREAMS {
        assert_eq!(next_sequence(&mut stalled).await, sequence);
    }
}
