//! The snapshot store, and the source that starts from it.

use bytes::Bytes;
use futures::TryStreamExt;
use quorlog_proto::axon::dcb::dcb_snapshot_store_client::DcbSnapshotStoreClient;
use quorlog_proto::axon::dcb::snapshotted_dcb_event_store_client::SnapshottedDcbEventStoreClient;
use quorlog_proto::axon::dcb::snapshotted_source_events_response::Result as Sourced;
use quorlog_proto::axon::dcb::*;
use tonic::Code;
use tonic::transport::Channel;

use super::{Store, about, append, codes, events};
use crate::harness::TestServer;

type Snapshots = DcbSnapshotStoreClient<Channel>;

const KEY: Bytes = Bytes::from_static(b"\0\xff key");

fn adding(sequence: i64, name: &str) -> AddSnapshotRequest {
    let snapshot = Some(Snapshot { name: name.into(), ..Snapshot::default() });
    AddSnapshotRequest { key: KEY, sequence, prune: false, snapshot }
}

async fn with_snapshots(server: &TestServer, sequences: impl IntoIterator<Item = i64>) -> Snapshots {
    let mut snapshots = Snapshots::new(server.channel());
    let sequences = Vec::from_iter(sequences);
    if let Some(&highest) = sequences.iter().max() {
        append(&mut Store::new(server.channel()), vec![events(&vec!["z"; highest as usize + 1])])
            .await
            .unwrap();
    }
    for sequence in sequences {
        snapshots.add(adding(sequence, "")).await.unwrap();
    }
    snapshots
}

async fn list(snapshots: &mut Snapshots, from_sequence: i64, to_sequence: i64) -> Vec<i64> {
    let request = ListSnapshotsRequest { key: KEY, from_sequence, to_sequence };
    let listed = snapshots.list(request).await.unwrap().into_inner();
    listed
        .inspect_ok(|each| assert_eq!(each.key, KEY))
        .map_ok(|each| each.sequence)
        .try_collect()
        .await
        .unwrap()
}

#[tokio::test]
async fn a_snapshot_comes_back_as_sent_and_replaces_one_at_its_sequence() {
    let server = TestServer::start().await;
    let snapshots = &mut with_snapshots(&server, [7, 3]).await;
    let snapshot = Some(Snapshot {
        name: "Course".into(),
        version: "2".into(),
        payload: vec![0, 255].into(),
        timestamp: -1,
        metadata: [("k".into(), "v".into())].into(),
    });
    snapshots.add(AddSnapshotRequest { snapshot: snapshot.clone(), ..adding(7, "") }).await.unwrap();
    let last = snapshots.get_last(GetLastSnapshotRequest { key: KEY }).await.unwrap().into_inner();
    assert_eq!(last, GetLastSnapshotResponse { key: KEY, sequence: 7, snapshot });
    assert_eq!(list(snapshots, 0, 0).await, [7, 3]);
}

#[tokio::test]
async fn prune_and_delete_drop_the_lower_sequences_of_one_key() {
    let server = TestServer::start().await;
    let snapshots = &mut with_snapshots(&server, [1, 2, 5, 9]).await;
    snapshots.add(AddSnapshotRequest { key: Bytes::new(), ..adding(0, "") }).await.unwrap();
    snapshots.add(AddSnapshotRequest { prune: true, ..adding(4, "") }).await.unwrap();
    assert_eq!(list(snapshots, 0, 0).await, [9, 5, 4]);
    for (to_sequence, left) in [(-1, &[9, 5, 4][..]), (0, &[9, 5, 4]), (5, &[9, 5]), (i64::MAX, &[])] {
        snapshots.delete(DeleteSnapshotsRequest { key: KEY, to_sequence }).await.unwrap();
        assert_eq!(list(snapshots, 0, 0).await, left);
    }
    snapshots.get_last(GetLastSnapshotRequest::default()).await.unwrap();
}

#[tokio::test]
async fn a_list_is_highest_first_from_inclusive_to_exclusive_and_may_be_empty() {
    let server = TestServer::start().await;
    assert_eq!(list(&mut with_snapshots(&server, []).await, 0, 0).await, [0; 0]);
    let snapshots = &mut with_snapshots(&server, 0..300).await;
    assert_eq!(list(snapshots, 2, 5).await, [4, 3, 2]);
    assert_eq!(list(snapshots, 298, 0).await, [299, 298]);
    assert_eq!(list(snapshots, i64::MIN, i64::MAX).await, Vec::from_iter((0..300).rev()));
    for (from, to) in [(5, 5), (5, 2), (0, -1), (300, 0)] {
        assert_eq!(list(snapshots, from, to).await, [0; 0], "{from}..{to}");
    }
}

#[tokio::test]
async fn what_is_missing_negative_or_too_large_is_refused() {
    let server = TestServer::start().await;
    let snapshots = &mut with_snapshots(&server, []).await;
    let large = Some(Snapshot { payload: vec![0; 4 << 20].into(), ..Snapshot::default() });
    for (request, code) in [
        (adding(-1, ""), None),
        (AddSnapshotRequest { snapshot: None, ..adding(1, "") }, None),
        (AddSnapshotRequest { snapshot: large, ..adding(1, "") }, Some("AXONIQ-2001")),
    ] {
        assert_eq!(codes(&snapshots.add(request).await.unwrap_err()), (Code::InvalidArgument, code));
    }
    let none = snapshots.get_last(GetLastSnapshotRequest { key: KEY }).await.unwrap_err();
    assert_eq!(none.code(), Code::NotFound);
    assert!(none.message().contains("No snapshot found"), "{none}");
}

#[tokio::test]
async fn a_snapshotted_source_is_the_snapshot_the_matches_above_it_and_the_marker() {
    let server = TestServer::start().await;
    let snapshots = &mut with_snapshots(&server, []).await;
    append(&mut Store::new(server.channel()), vec![events(&["a", "a", "b", "a"])]).await.unwrap();
    let source = async || {
        let request = SnapshottedSourceRequest { snapshot_key: KEY, criterion: about("a") };
        let results = SnapshottedDcbEventStoreClient::new(server.channel()).source(request).await.unwrap();
        let words = results.into_inner().map_ok(|response| match response.result.unwrap() {
            Sourced::Snapshot(snapshot) => snapshot.name,
            Sourced::Event(event) => event.sequence.to_string(),
            Sourced::ConsistencyMarker(marker) => format!("marker={marker}"),
        });
        words.try_collect::<Vec<_>>().await.unwrap().join(" ")
    };
    assert_eq!(source().await, "0 1 3 marker=4");
    snapshots.add(adding(1, "early")).await.unwrap();
    assert_eq!(source().await, "early 3 marker=4");
    snapshots.add(adding(4, "at-head")).await.unwrap();
    assert_eq!(source().await, "at-head marker=4");
    append(&mut Store::new(server.channel()), vec![events(&["a"])]).await.unwrap();
    assert_eq!(source().await, "at-head 4 marker=5");
    assert_eq!(
        snapshots.get_last(GetLastSnapshotRequest { key: KEY }).await.unwrap().into_inner().sequence,
        4
    );
    assert_eq!(snapshots.add(adding(6, "past")).await.unwrap_err().code(), Code::OutOfRange);

    // Axon Framework files a snapshot under its marker, which is the first sequence that it does not cover.
    append(&mut Store::new(server.channel()), vec![events(&["a", "a"])]).await.unwrap();
    let mut under_marker = adding(5, "framework");
    under_marker.snapshot.as_mut().unwrap().metadata =
        [("__AxonFramework__:Position-Type".into(), "GIP".into())].into();
    snapshots.add(under_marker).await.unwrap();
    assert_eq!(source().await, "framework 5 6 marker=7");
}
