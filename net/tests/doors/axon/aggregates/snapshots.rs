//! Snapshots of aggregates.

use super::*;

/// As the server returns it.
fn snapshot(id: &str, number: i64) -> Event {
    Event { aggregate_sequence_number: number, snapshot: true, ..elaborate(id) }
}

impl Aggregates {
    async fn save(&self, id: &str, number: i64) -> Result<(), Status> {
        let confirmed =
            self.0.clone().append_snapshot(Event { snapshot: false, ..snapshot(id, number) }).await?;
        assert!(confirmed.into_inner().success);
        Ok(())
    }

    async fn saved(&self, initial_sequence: i64, max_sequence: i64, max_results: i32) -> Vec<i64> {
        let request = GetAggregateSnapshotsRequest {
            aggregate_id: "a".into(),
            initial_sequence,
            max_sequence,
            max_results,
        };
        let listed = self.0.clone().list_aggregate_snapshots(request).await.unwrap().into_inner();
        let checked =
            listed.inspect_ok(|found| assert_eq!(*found, snapshot("a", found.aggregate_sequence_number)));
        checked.map_ok(|found| found.aggregate_sequence_number).try_collect().await.unwrap()
    }
}

/// The aggregate `a` has ten events at even positions, and snapshots at 0, 3 and 6.
async fn prepared(server: &TestServer) -> Aggregates {
    let store = Aggregates::of(server);
    store.append((0..10).flat_map(|number| [event("a", number), event("b", number)])).await.unwrap();
    for number in [3, 6, 0, 6] {
        store.save("a", number).await.unwrap();
    }
    store
}

#[tokio::test]
async fn a_load_that_allows_snapshots_starts_with_the_newest_within_its_bounds() {
    let server = TestServer::start().await;
    let store = prepared(&server).await;
    for (first, last, covered, rest) in [
        (0, 0, Some(6), 7..10),
        (0, 5, Some(3), 4..6),
        (0, 6, Some(6), 0..0),
        (7, 0, None, 7..10),
        (1, 2, None, 1..3),
    ] {
        let expected = covered.map(|number| snapshot("a", number)).into_iter().chain(events("a", rest));
        assert_eq!(store.load("a", first, last, true).await.unwrap(), Vec::from_iter(expected));
    }
    assert_eq!(store.load("a", 0, 0, false).await.unwrap(), events("a", 0..10));
    assert_eq!(store.load("b", 0, 0, true).await.unwrap(), events("b", 0..10));

    store.save("a", 9).await.unwrap();
    assert_eq!(store.load("a", 0, 0, true).await.unwrap(), [snapshot("a", 9)]);
    store.append([event("a", 10)]).await.unwrap();
    assert_eq!(store.load("a", 0, 0, true).await.unwrap(), [snapshot("a", 9), event("a", 10)]);
}

#[tokio::test]
async fn snapshots_are_listed_newest_first_within_both_bounds_of_which_0_is_one() {
    let server = TestServer::start().await;
    let store = prepared(&server).await;
    for tail in [0, 19] {
        declare(&server, TrimmedEvents::Count).await;
        trim(&server, tail).await;
        assert_eq!(store.saved(0, i64::MAX, 0).await, [6, 3, 0]);
        assert_eq!(store.saved(0, i64::MAX, 2).await, [6, 3]);
        assert_eq!(store.saved(0, 5, 1).await, [3]);
        assert_eq!(store.saved(3, 6, 9).await, [6, 3]);
        assert_eq!(store.saved(0, 0, 9).await, [0]);
        for (first, last) in [(4, 5), (0, -1), (6, 3), (50, 60)] {
            assert_eq!(store.saved(first, last, 9).await, [0; 0]);
        }
    }
}

#[tokio::test]
async fn a_snapshot_of_an_event_that_is_not_stored_is_refused() {
    let server = TestServer::start().await;
    assert_eq!(Aggregates::of(&server).save("a", 0).await.unwrap_err().code(), Code::OutOfRange);
    let store = prepared(&server).await;
    for (id, number, code) in [
        ("a", 10, Code::OutOfRange),
        ("c", 0, Code::OutOfRange),
        ("a", -1, Code::InvalidArgument),
        ("", 0, Code::InvalidArgument),
    ] {
        assert_eq!(codes(&store.save(id, number).await.unwrap_err()), (code, None));
    }
}

#[tokio::test]
async fn a_snapshot_takes_the_place_of_the_trimmed_events_that_it_covers_and_of_no_others() {
    let server = TestServer::start().await;
    let store = prepared(&server).await;
    declare(&server, TrimmedEvents::Count).await;
    trim(&server, 14).await;
    assert_eq!(
        store.load("a", 0, 0, true).await.unwrap(),
        [vec![snapshot("a", 6)], events("a", 7..10)].concat()
    );
    trim(&server, 15).await;
    assert_trimmed(store.load("a", 0, 0, true).await);

    store.save("a", 9).await.unwrap();
    trim(&server, 19).await;
    assert_eq!(store.load("a", 0, 0, true).await.unwrap(), [snapshot("a", 9)]);
    // From here on, a later event of the aggregate might be among the trimmed ones.
    trim(&server, 20).await;
    assert_trimmed(store.load("a", 0, 0, true).await);
    declare(&server, TrimmedEvents::Forget).await;
    assert_eq!(store.highest("a").await.unwrap(), 9);
    assert_eq!(codes(&store.append([event("a", 0)]).await.unwrap_err()), CONFLICT);
    store.append([event("a", 10)]).await.unwrap();
    assert_eq!(store.load("a", 0, 0, true).await.unwrap(), [snapshot("a", 9), event("a", 10)]);
}
