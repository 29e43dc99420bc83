//! Requests that cost much, and the writer on another log that must not notice.
//!
//! Each step of a cluster gives a node one slice of work, so steps stand for time here.

use quorlog_core::append::Append;
use quorlog_core::model::{Condition, Criterion, Position};
use quorlog_core::node::RequestId;
use quorlog_core::tags::{AddTags, RemoveTags};
use quorlog_core::{TakeCheckpoint, Version};

use super::*;

fn limits() -> Limits {
    Limits { batch_bytes: 4 << 10, slice_bytes: 16 << 10, condition_steps: 1000, ..Limits::default() }
}

fn tagged(count: usize, values: &[&str]) -> Append {
    let event = |value: &&str| Event { tags: vec![Tag::new("t", *value)], ..Event::default() };
    Append::new(LogRef::or_create(LOG), values.iter().cycle().take(count).map(event).collect())
}

/// An append unless an event has all of these tags. Its criteria differ, and each costs as much as the first.
fn unless(values: &[&str], criteria: usize) -> Append {
    let criterion = |nth: usize| Criterion {
        tags: values.iter().map(|value| Tag::new("t", *value)).collect(),
        kinds: vec![String::new(), nth.to_string()],
    };
    let query = Query { criteria: (0..criteria).map(criterion).collect() };
    Append { condition: Some(Condition { query, since: None }), ..append("x") }
}

/// How many writes to another log are answered, one after another, before `costly` is.
fn writes_beside(cluster: &mut Cluster, node: usize, costly: RequestId) -> usize {
    let mut writes = 0;
    while !cluster.is_answered(costly) {
        store(cluster, node, Append { log: LogRef::or_create("other"), ..append("small") }).unwrap();
        writes += 1;
    }
    writes
}

#[test]
fn other_logs_go_on_while_a_condition_on_tags_that_never_meet_is_searched() {
    let mut cluster = Cluster::found(3, limits());
    store(&mut cluster, 0, tagged(4000, &["a", "b"])).unwrap();
    let costly = cluster.begin_write(0, unless(&["a", "b"], 5));
    let behind = cluster.begin_write(0, append("behind"));
    assert!(writes_beside(&mut cluster, 0, costly) > 10);
    assert_eq!([costly, behind].map(|id| position(cluster.answer(id))), [Ok(4000), Ok(4001)]);
}

#[test]
fn small_writes_go_on_when_the_searches_ahead_of_them_expire_while_they_wait_for_a_job() {
    let mut cluster = Cluster::found(1, limits());
    let logs = ["a", "b", "c", "d"];
    let to = |log, append| Append { log: LogRef::or_create(log), ..append };
    for log in logs {
        store(&mut cluster, 0, to(log, tagged(4000, &["a", "b"]))).unwrap();
    }
    let costly = logs.map(|log| cluster.begin_write(0, to(log, unless(&["a", "b"], 5))));
    cluster.pause_for(crate::cluster::DEADLINE_MS);
    let behind = logs.map(|log| cluster.begin_write(0, to(log, append("behind"))));
    assert_eq!(costly.map(|id| position(cluster.answer(id))), logs.map(|_| Err(Reason::Unavailable)));
    assert_eq!(behind.map(|id| position(cluster.answer(id))), logs.map(|_| Ok(4000)));
}

#[test]
fn a_tag_that_is_added_behind_a_search_still_counts() {
    let mut cluster = Cluster::found(3, limits());
    store(&mut cluster, 0, tagged(4000, &["a", "b"])).unwrap();
    let retag = |position| AddTags {
        log: LogRef::existing(LOG),
        position: Position(position),
        tags: vec![Tag::new("t", "b")],
    };
    let costly = cluster.begin_write(0, unless(&["a", "b"], 5));
    cluster.run_for(50);
    cluster.write(1, retag(8)).unwrap();
    assert_eq!(position(cluster.answer(costly)), Err(Reason::ConditionNotMet { position: Position(8) }));
    cluster.write(1, retag(2)).unwrap();
    assert_eq!(
        store(&mut cluster, 0, unless(&["a", "b"], 5)),
        Err(Reason::ConditionNotMet { position: Position(2) })
    );
}

#[test]
fn a_condition_that_would_be_costly_inside_apply_is_refused_alike_on_every_node() {
    let mut cluster = Cluster::found(3, limits());
    let (bulk, late) =
        (cluster.begin_write(0, tagged(4000, &["a", "b"])), cluster.begin_write(0, unless(&["a", "b"], 5)));
    assert_eq!([bulk, late].map(|id| position(cluster.answer(id))), [Ok(0), Err(Reason::LimitExceeded)]);
    assert_eq!(store(&mut cluster, 0, unless(&["a", "b"], 5)), Ok(4000));
    assert_eq!(cluster.read(1).unwrap().digest(), cluster.read(2).unwrap().digest());
}

#[test]
fn a_costly_condition_of_format_1_is_applied_in_slices_and_costs_no_election() {
    let mut cluster = Cluster::stopped(3, Vec::new(), limits());
    cluster.release = Version::FIRST;
    (0..3).map(|_| cluster.add()).for_each(drop);
    store(&mut cluster, 0, tagged(20_000, &["a", "b"])).unwrap();
    let (term, costly) = (cluster.status(0).term, cluster.begin_write(0, unless(&["a", "b"], 10)));
    cluster.run_for(2 * cluster.timing.election_ms);
    assert!(!cluster.is_answered(costly));
    assert_eq!((position(cluster.answer(costly)), cluster.status(0).term), (Ok(20_000), term));
}

#[test]
fn a_condition_on_a_removed_tag_does_not_read_those_events_again() {
    let mut cluster = Cluster::found(1, limits());
    store(&mut cluster, 0, tagged(500, &["pending"])).unwrap();
    let remove = |position| RemoveTags {
        log: LogRef::existing(LOG),
        position: Position(position),
        tags: vec![Tag::new("t", "pending")],
    };
    (0..500).for_each(|position| drop(cluster.write(0, remove(position)).unwrap()));
    cluster.write(0, TakeCheckpoint).unwrap();
    let mut segment_bytes_read = || {
        cluster.device(0).read_bytes.clear();
        store(&mut cluster, 0, unless(&["pending"], 1)).unwrap();
        cluster
            .device(0)
            .read_bytes
            .iter()
            .filter(|(file, _)| file.starts_with("segment"))
            .map(|(_, bytes)| bytes)
            .sum::<u64>()
    };
    assert!(segment_bytes_read() > 0);
    assert_eq!(segment_bytes_read(), 0);
}

#[test]
fn a_restart_does_not_read_the_wal_again_for_each_entry_that_it_replays() {
    let (mut cluster, event) =
        (Cluster::found(1, Limits::default()), Event { payload: vec![0; 8000], ..Event::default() });
    for _ in 0..200 {
        store(&mut cluster, 0, Append::new(LogRef::or_create(LOG), vec![event.clone()])).unwrap();
    }
    cluster.kill(0);
    cluster.device(0).read_bytes.clear();
    cluster.start(0).unwrap();
    cluster.wait_until_ready(0);
    assert_eq!(store(&mut cluster, 0, tagged(1, &["next"])), Ok(200));
    // Opening also reads the unused rest of the WAL's files.
    let read_bytes: u64 = cluster.device(0).read_bytes.values().sum();
    assert!(read_bytes < 3 * cluster.limits.wal_file_bytes as u64, "it read {read_bytes} bytes");
}

#[test]
fn a_query_past_the_limit_on_all_its_terms_is_refused() {
    let mut cluster = Cluster::found(1, Limits::default());
    assert_eq!(store(&mut cluster, 0, unless(&["a"; 14], 1024)), Ok(0));
    assert_eq!(store(&mut cluster, 0, unless(&["a"; 15], 1024)), Err(Reason::LimitExceeded));
}

#[test]
fn a_small_write_goes_between_the_pieces_of_a_large_append_which_no_reader_sees_in_part() {
    let mut cluster = Cluster::found(3, limits());
    let large = cluster.begin_write(1, tagged(20_000, &["a"]));
    cluster.hung.extend([0, 1, 2]);
    cluster.run_for(10);
    let small = cluster.begin_write(1, Append { log: LogRef::or_create("other"), ..append("small") });
    cluster.hung.clear();
    cluster.run_until(|cluster| cluster.is_answered(small));
    assert!(!cluster.is_answered(large));
    let head = |cluster: &mut Cluster| {
        let found = quorlog_core::logs::lookup(&cluster.read(2).unwrap(), &LogRef::or_create(LOG));
        found.ok().flatten().map_or(0, |log| log.head.0)
    };
    while !cluster.is_answered(large) {
        assert!([0, 20_000].contains(&head(&mut cluster)));
    }
    assert_eq!((position(cluster.answer(large)), head(&mut cluster)), (Ok(0), 20_000));
}

#[test]
fn other_logs_go_on_while_a_large_append_waits_for_one_whose_node_has_died() {
    let mut cluster = Cluster::found(3, limits());
    let [dying, node] = [1, 2].map(|step| (cluster.leader() + step) % 3);
    cluster.write_ms = 5;
    cluster.begin_write(dying, tagged(20_000, &["a"]));
    cluster.run_for(50);
    cluster.kill(dying);
    let began = cluster.true_time();
    let [large, behind] = [3000, 1].map(|count| cluster.begin_write(node, tagged(count, &["b"])));
    while !cluster.is_answered(large) {
        let sent = cluster.true_time();
        let other = Append { log: LogRef::or_create("other"), ..append(&"x".repeat(900)) };
        store(&mut cluster, node, other).unwrap();
        assert!(cluster.true_time() < sent.after_ms(100));
    }
    let patience_ms = 2 * cluster.timing.election_ms;
    assert!((began.after_ms(patience_ms)..began.after_ms(2 * patience_ms)).contains(&cluster.true_time()));
    assert_eq!([large, behind].map(|id| position(cluster.answer(id))), [Ok(0), Ok(3000)]);
}

#[test]
fn a_large_append_that_is_given_up_half_sent_stores_nothing_and_leaves_nothing_behind() {
    let mut cluster = Cluster::found(3, limits());
    let leader = cluster.leader();
    let origin = (leader + 1) % 3;
    cluster.cuts.insert((leader, origin));
    let large = cluster.begin_write(origin, tagged(20_000, &["a"]));
    assert_eq!(position(cluster.answer(large)), Err(Reason::Unavailable));
    cluster.cuts.clear();
    assert_eq!(store(&mut cluster, origin, tagged(3000, &["b"])), Ok(0));
}

#[test]
fn a_checkpoint_of_many_logs_takes_as_few_syncs_and_as_small_a_manifest_as_one_of_some() {
    let cost = |logs: usize| {
        let mut cluster = Cluster::found(1, Limits::default());
        let to = |log: usize| Append { log: LogRef::or_create(log.to_string()), ..append("one") };
        let writes: Vec<_> = (0..logs).map(|log| cluster.begin_write(0, to(log))).collect();
        writes.into_iter().for_each(|id| drop(cluster.answer(id).unwrap()));
        cluster.device(0).syncs = 0;
        cluster.write(0, TakeCheckpoint).unwrap();
        let cost = (cluster.device(0).syncs, cluster.checkpoint(0).manifest_bytes() / 100);
        cluster.start(0).unwrap();
        let view = cluster.read(0).unwrap();
        for log in
            quorlog_core::logs::list(&view, "", "", usize::MAX).unwrap().iter().filter(|log| log.head.0 > 0)
        {
            assert_eq!(view.event(log.uid.log, Position(0)).unwrap().unwrap().event.payload, b"one");
        }
        assert_eq!(store(&mut cluster, 0, to(logs - 1)), Ok(1));
        cost
    };
    // A run is synced every 256 KiB, and the larger has that much.
    let (syncs, manifest) = cost(200);
    assert_eq!(cost(2000), (syncs + 1, manifest));
}
