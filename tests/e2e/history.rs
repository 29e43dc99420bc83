//! A decision never rests on part of a history: from the command line, the client and the Axon door.

use futures::stream;
use quorlog_net::client::{Code, Error, Position, Query, Tag, Timestamp};
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::{self, AppendEventsRequest, GetSequenceAtRequest, StreamEventsRequest};
use quorlog_tests::Node;

use crate::formats::text;
use crate::{event, numbered_lines, payloads, quorlog};

const BOOK: [&str; 7] = ["append", "s", "a", "--tag", "seat=4", "--unless-tag", "seat=4"];

#[test]
fn a_seat_is_booked_again_only_once_an_admin_has_forgotten_its_booking() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.run(&BOOK).ok();
    cluster.run(&[&BOOK[..], &["--since", "999"]].concat()).fails(1, &["starts at 999", "head is 1"]);
    for deletion in [["log", "trim", "s", "--below=1"], ["log", "retain", "s", "--max-age=1d"]] {
        cluster.run(&deletion).fails(1, &["judged conditions", "--trimmed forget", "--trimmed count"]);
    }
    cluster.run(&BOOK).fails(3, &["position 0"]);
    cluster.run(&["log", "trim", "s", "--below=1", "--trimmed", "count"]).ok();
    cluster
        .run(&["log", "trim", "s", "--below=999", "--trimmed", "forget"])
        .fails(1, &["cannot trim to 999"]);
    cluster.run(&BOOK).fails(1, &["below 1 have been trimmed", "log declare"]);
    cluster.run(&["log", "declare", "s", "--trimmed", "forget"]).ok();
    assert_eq!(cluster.run(&["log", "show", "s", "--output", "json"]).json()["trimmed"], "forget");
    cluster.run(&BOOK).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_client_decides_on_a_whole_history_or_not_at_all() {
    let cluster = quorlog().cluster(1, &[]);
    let (client, query) = (cluster.client(0), Query::tagged(Tag::new("entity", "e")));
    cluster.pipe(numbered_lines(0..4), &["append", "l", "--tag", "entity=e"]).ok();
    cluster.run(&["log", "trim", "l", "--below=3"]).ok();
    let count = |seen: &[_]| Ok::<_, Error>(vec![event(seen.len().to_string())]);
    assert_eq!(client.decide("l", &query, count).await.unwrap_err().code(), Code::Trimmed);
    let unsaved = client.read_from_snapshot("l", b"k", query.clone()).await;
    assert_eq!(unsaved.err().map(|error| error.code()), Some(Code::Trimmed));
    assert_eq!(cluster.run(&["read", "l"]).text(), numbered_lines(3..4));

    cluster.run(&["snapshot", "add", "l", "k", "5", "state"]).fails(1, &["head is 4"]);
    cluster.run(&["snapshot", "add", "l", "k", "4", "state"]).ok();
    cluster.run(&["append", "l", "later", "--tag", "entity=e"]).ok();
    let (_, reader) = client.read_from_snapshot("l", b"k", query.clone()).await.unwrap();
    assert_eq!(payloads(&reader.all().await.unwrap().events), ["later"]);

    cluster.run(&["log", "declare", "l", "--trimmed", "forget"]).ok();
    client.decide("l", &query, count).await.unwrap();
    assert_eq!(cluster.run(&["read", "l", "--from", "5"]).text(), "2\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_position_from_before_a_restore_is_refused() {
    let (cluster, folder) = (quorlog().cluster(1, &[]), tempfile::tempdir().unwrap());
    cluster.pipe(numbered_lines(0..2), &["append", "default"]).ok();
    cluster.run(&["backup", text(folder.path())]).ok();
    let mut node = Node::new(&quorlog(), "restored");
    quorlog().run(&["restore", text(folder.path()), "--data-dir", text(&node.data_dir())]).ok();
    node.restart();

    let mut store = DcbEventStoreClient::new(node.channel());
    let from = |from_sequence| StreamEventsRequest { from_sequence, criterion: Vec::new() };
    assert_eq!(store.stream(from(5)).await.unwrap_err().code(), tonic::Code::OutOfRange);
    store.stream(from(2)).await.unwrap();
    node.run(&["read", "default", "--from", "5", "--follow"]).fails(1, &["has been restored"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_by_time_finds_the_same_event_in_an_imported_copy() {
    let cluster = quorlog().cluster(1, &[]);
    let (client, mut store) = (cluster.client(0), DcbEventStoreClient::new(cluster.nodes[0].channel()));
    let stamped = |timestamp| dcb::TaggedEvent {
        event: Some(dcb::Event { timestamp, ..Default::default() }),
        tag: Vec::new(),
    };
    let event = [100, 0, 900].map(stamped).into();
    store.append(stream::iter([AppendEventsRequest { condition: None, event }])).await.unwrap();
    cluster.run(&["append", "default", "no timestamp"]).ok();
    let committed = client.read_all("default", Query::all()).await.unwrap().events[3].committed;
    cluster.pipe(cluster.run(&["export", "default"]).text(), &["import", "copy", "-"]).ok();

    for log in ["default", "copy"] {
        for (time, position) in [(Timestamp(301), 2), (committed, 3), (committed.after_ms(1), 4)] {
            assert_eq!(client.position_at(log, time).await, Ok(Position(position)), "{log} at {time:?}");
        }
        let mut request = tonic::Request::new(GetSequenceAtRequest { timestamp: 301 });
        request.metadata_mut().insert("axoniq-context", log.parse().unwrap());
        assert_eq!(store.get_sequence_at(request).await.unwrap().into_inner().sequence, 2);
    }
}
