//! The Rust client's sessions.

use futures::future::join_all;
use quorlog_net::client::{Append, Client, Code, Condition, Config, Event, Position, Query, WriterOptions};

use crate::{event, payloads, quorlog};

fn sized(bytes: usize) -> Event {
    Event { payload: vec![0; bytes], ..Event::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_oversized_append_is_refused_and_its_neighbours_are_stored_once() {
    let cluster = quorlog().cluster(1, &["--max-event-bytes", "1KiB", "--max-append-bytes", "4KiB"]);
    let client = cluster.client(0);
    // Over the event limit, over what the node will decode, and over what the client will send.
    for (round, bytes) in (1..).zip([2 << 10, 8 << 20, 33 << 20]) {
        let appends = [event("before"), sized(bytes), event("after")].map(|event| client.append("l", event));
        let codes = join_all(appends).await.into_iter().map(|answer| answer.err().map(|error| error.code()));
        assert_eq!(Vec::from_iter(codes), [None, Some(Code::LimitExceeded), None], "at {bytes} bytes");
        assert_eq!(client.log("l").await.unwrap().head, Position(2 * round));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_with_no_stream_to_spare_stores_and_refuses_as_any_other() {
    let cluster = quorlog().cluster(1, &["--max-event-bytes", "1KiB", "--max-append-bytes", "4KiB"]);
    let client = Client::new(Config::new(cluster.addresses_from(0)).streams(0)).unwrap();
    let first_only = Append::from(event("x")).unless(Condition { query: Query::all(), since: None });
    let mut codes = Vec::new();
    for append in
        [first_only.clone(), first_only, sized(2 << 10).into(), sized(8 << 20).into(), event("y").into()]
    {
        codes.push(client.append("l", append).await.err().map(|error| error.code()));
    }
    let [conflict, too_large] = [Code::ConditionNotMet, Code::LimitExceeded].map(Some);
    assert_eq!(codes, [None, conflict, too_large, too_large, None]);
    assert_eq!(payloads(&client.read_all("l", Query::all()).await.unwrap().events), ["x", "y"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn appends_that_tire_of_the_shared_stream_are_stored_once() {
    let mut cluster = quorlog().cluster(1, &[]);
    let client = Client::new(Config::new(cluster.addresses_from(0)).streams(0)).unwrap();
    let logs = Vec::from_iter((0..100).map(|log| format!("l{log}")));
    let append = async |payload| {
        let answers = join_all(logs.iter().map(|log| client.append(log, event(payload)))).await;
        Vec::from_iter(answers.into_iter().map(|answer| answer.unwrap().first.0))
    };
    assert_eq!(append("a").await, [0; 100]);
    cluster.nodes[0].pause();
    let resume = async {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        cluster.nodes[0].resume();
    };
    assert_eq!(tokio::join!(append("b"), resume).0, [1; 100]);
    assert_eq!(append("c").await, [2; 100]);
}

#[tokio::test(flavor = "multi_thread")]
async fn more_appends_than_the_window_holds_are_all_stored() {
    let cluster = quorlog().cluster(1, &[]);
    let client = cluster.client(0);
    let answers = join_all((0..10_000).map(|number| client.append("l", event(number)))).await;
    let stored = payloads(&client.read_all("l", Query::all()).await.unwrap().events);
    assert_eq!(stored.len(), answers.len());
    for (number, answer) in answers.into_iter().enumerate() {
        assert_eq!(stored[answer.unwrap().first.0 as usize], number.to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_chained_writer_stops_at_a_refusal_and_a_later_holder_fences_it() {
    let cluster = quorlog().cluster(1, &[]);
    let client = cluster.client(0);
    let open = || client.writer("l", WriterOptions { session: Some("s".into()), chained: true });
    let mut writer = open().await.unwrap();
    let mut pending = Vec::new();
    for append in
        [event("a").into(), Append::from(event("b")).unless(Condition::default()), event("c").into()]
    {
        pending.push(writer.send(append).await.unwrap());
    }
    let errors: Vec<_> = join_all(pending).await.into_iter().filter_map(Result::err).collect();
    let errors: Vec<_> = errors.iter().map(|error| (error.code(), error.conflict())).collect();
    assert_eq!(errors, [(Code::ConditionNotMet, Some(Position(0))), (Code::FailedPrecondition, None)]);

    let (mut second, mut third) = (open().await.unwrap(), open().await.unwrap());
    assert_eq!(third.stored_events(), 1);
    assert_eq!(second.send(event("d")).await.unwrap().await.unwrap_err().code(), Code::Fenced);
    third.send(event("e")).await.unwrap().await.unwrap();
    assert_eq!(payloads(&client.read_all("l", Query::all()).await.unwrap().events), ["a", "e"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_destroyed_log_fails_what_is_tied_to_its_id_and_nothing_else() {
    let cluster = quorlog().cluster(1, &[]);
    let client = cluster.client(0);
    let old = client.append("l", event("old")).await.unwrap();
    let mut subscription = client.subscribe("l", Query::all()).await.unwrap();
    assert_eq!(payloads(&subscription.next().await.unwrap()), ["old"]);
    client.destroy_log("l").await.unwrap();

    let new = client.append("l", event("new")).await.unwrap();
    assert!(new.first == Position(0) && new.log_id != old.log_id);
    let stale = Append { log_id: Some(old.log_id), ..event("stale").into() };
    let (stale, fresh) = tokio::join!(client.append("l", stale), client.append("l", event("fresh")));
    assert_eq!((stale.unwrap_err().code(), fresh.unwrap().first), (Code::LogReplaced, Position(1)));
    assert!(matches!(subscription.next().await.unwrap_err().code(), Code::LogReplaced | Code::NotFound));
}
