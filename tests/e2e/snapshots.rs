//! Snapshots, from the command line, the client and the native API.

use futures::{StreamExt, TryStreamExt, stream};
use quorlog_net::client::snapshots::{ALL, AddSnapshot, Snapshot};
use quorlog_net::client::{Position, Query};
use quorlog_proto::native::ReadFromSnapshotRequest;
use quorlog_proto::native::snapshots_client::SnapshotsClient;
use serde_json::json;

use crate::timers::{IN_FLIGHT, assert_memory_is_bounded, count};
use crate::{numbered_lines, payloads, quorlog};

const LOG: &str = "default";

#[test]
fn snapshots_are_added_listed_shown_and_deleted() {
    let cluster = quorlog().cluster(1, &["--max-snapshot-key-bytes", "8"]);
    let positions = |args: &[&str]| {
        let listed =
            cluster.run(&[&["snapshot", "list", "--output", "json", LOG], args].concat()).json_lines();
        listed.iter().map(|each| each["position"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    cluster.pipe(numbered_lines(0..10), &["append", LOG]).ok();
    for position in ["1", "5", "3"] {
        cluster.run(&["snapshot", "add", LOG, "k", position, position, "--type", "Cart"]).ok();
    }
    cluster.pipe(b"\xff\n", &["snapshot", "add", LOG, "/w==", "9", "--base64"]).ok();
    assert_eq!((positions(&["k"]), positions(&[])), (vec![5, 3, 1], vec![5, 9]));
    assert_eq!(cluster.run(&["snapshot", "show", LOG, "k"]).text(), "5");
    assert_eq!(cluster.run(&["snapshot", "show", LOG, "k", "3", "--output", "json"]).json()["type"], "Cart");
    let binary = cluster.run(&["snapshot", "show", LOG, "/w==", "--base64", "--output", "json"]).json();
    assert_eq!((&binary["key_base64"], &binary["payload_base64"]), (&json!("/w=="), &json!("/wo=")));

    cluster.run(&["snapshot", "add", LOG, "k", "2", "x", "--prune"]).ok();
    assert_eq!(positions(&["k"]), [5, 3, 2]);
    cluster.run(&["snapshot", "delete", LOG, "k", "--below", "5"]).ok();
    assert_eq!(positions(&["k"]), [5]);
    cluster.run(&["snapshot", "delete", LOG, "k"]).ok();
    cluster.run(&["snapshot", "show", LOG, "k"]).fails(1, &["no snapshot under the key \"k\""]);
    cluster.run(&["snapshot", "add", LOG, "nine bytes", "0", "x"]).fails(1, &["max-snapshot-key-bytes is 8"]);
    cluster.run(&["snapshot", "add", "missing", "k", "0", "x"]).fails(1, &["no log named \"missing\""]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_from_a_snapshot_has_it_and_then_the_events_above_it() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe(numbered_lines(0..3), &["append", LOG]).ok();
    cluster.run(&["snapshot", "add", LOG, "k", "1", "state"]).ok();

    let (snapshot, mut reader) = cluster.client(0).read_from_snapshot(LOG, b"k", Query::all()).await.unwrap();
    assert_eq!(snapshot.unwrap().snapshot.payload, b"state");
    assert_eq!(payloads(&reader.next().await.unwrap().unwrap()), ["line 2"]);

    let request = ReadFromSnapshotRequest { key: "k".into(), ..Default::default() };
    let responses =
        SnapshotsClient::new(cluster.nodes[0].channel()).read_from_snapshot(request).await.unwrap();
    let shapes = responses.into_inner().map_ok(|response| {
        let events: Vec<_> = response.events.iter().map(|stored| stored.position).collect();
        (response.snapshot.map(|stored| stored.position), events, response.head)
    });
    assert_eq!(shapes.try_collect::<Vec<_>>().await.unwrap(), [(Some(1), vec![], 3), (None, vec![2], 3)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_snapshots_are_not_kept_in_memory() {
    let count = count("QUORLOG_TEST_STORED", 2500);
    let mut cluster = quorlog().cluster(1, &[]);
    let client = cluster.client(0);
    cluster.pipe("\n".repeat(count as usize), &["append", LOG]).ok();
    // Half have a key of their own, and half share one.
    let adds = (0..count).map(|number| {
        let key = if number % 2 == 0 { format!("cart-{number}").into() } else { b"shared".into() };
        let snapshot = Snapshot { payload: format!("{number:0256}").into(), ..Snapshot::default() };
        client.add_snapshot(
            LOG,
            AddSnapshot { key, position: Position(number), snapshot, ..Default::default() },
        )
    });
    stream::iter(adds).buffer_unordered(IN_FLIGHT).try_collect::<()>().await.unwrap();

    let (mut keys, mut after) = (0, None::<Vec<u8>>);
    while let page @ [.., (last, _)] = &client.snapshot_keys(LOG, after.as_deref()).await.unwrap()[..] {
        (keys, after) = (keys + page.len() as u64, Some(last.clone()));
    }
    let (mut shared, mut range) = (0, ALL);
    while let page @ [.., last] = &client.snapshots(LOG, b"shared", range.clone()).await.unwrap()[..] {
        (shared, range.end) = (shared + page.len() as u64, last.position);
    }
    assert_eq!(keys - 1 + shared, count);
    client.delete_snapshots(LOG, b"shared", ALL.end).await.unwrap();
    assert_eq!(client.snapshot(LOG, b"shared", ALL).await.unwrap(), None);
    assert_memory_is_bounded(&mut cluster);
    assert!(cluster.client(0).snapshot(LOG, b"cart-0", ALL).await.unwrap().is_some());
}
