//! An edge that begins to count again, and what is still a repeat.

use std::ops::Range;

use quorlog_core::Version;
use quorlog_core::edges::{Declaration, RegisterEdge, ResetEdge};
use quorlog_core::ingest::{Mark, OpenAgent, OpenTopic, Record};
use quorlog_core::logs::TrimLog;
use quorlog_core::model::{Position, Timestamp};

use super::ingest::{send, try_open};
use super::versions::{install, old_cluster};
use super::*;
use crate::bucket::Bucket;

const TOPIC: &str = "/e/t";

fn registered(mut cluster: Cluster) -> Cluster {
    let topics = vec![Declaration { topic: TOPIC.into(), subject: None }];
    cluster.write(0, RegisterEdge { edge: "e".into(), topics }).unwrap();
    cluster
}

fn cluster() -> Cluster {
    registered(Cluster::found(1, Limits::default()))
}

fn upgrade(cluster: &mut Cluster) {
    (0..3).for_each(|node| install(cluster, node, Version(2)));
    cluster.run_for(100);
}

/// The payloads of a life are its letter and the offset. `time` gives each offset's.
fn messages(life: char, offsets: Range<u64>, time: impl Fn(i64) -> i64) -> Vec<Record> {
    let record = |offset: u64| {
        let (id, payload) = (format!("{TOPIC}:{offset}"), format!("{life}{offset}").into());
        let timestamp = Timestamp(time(offset.cast_signed()));
        Record::new(Mark::of(offset), Event { id, payload, timestamp, ..Event::default() })
    };
    offsets.map(record).collect()
}

fn from(start: i64) -> impl Fn(i64) -> i64 + Copy {
    move |offset| start + offset
}

/// Sends the records down a stream of their own, and returns how many were skipped.
fn skipped(cluster: &mut Cluster, records: Vec<Record>) -> u64 {
    let mut chain = try_open(cluster, OpenTopic { topic: TOPIC.into() }).unwrap();
    send(cluster, &mut chain, records).unwrap().skipped
}

/// Each event as `PAYLOAD=ID`, with the topic left out of the id.
fn stored(cluster: &mut Cluster) -> String {
    let (log, direction) = (LogRef::existing(TOPIC), Direction::Forwards);
    let request = ScanRequest { log, query: Query::all(), from: None, limit: None, direction };
    let mut scan = Scan::new(cluster.read(0).unwrap(), request, &Limits::default()).unwrap();
    let page = scan.next_page(Budget { events: 100, bytes: 1 << 20 }).unwrap();
    let shown = |event: Event| {
        format!("{}={}", String::from_utf8(event.payload).unwrap(), &event.id[TOPIC.len() + 1..])
    };
    Vec::from_iter(page.into_iter().map(|stored| shown(stored.event))).join(" ")
}

#[test]
fn a_new_life_is_stored_and_its_replay_is_not_whatever_its_clock_says() {
    for start in [2000, 1000, 5] {
        let mut cluster = cluster();
        skipped(&mut cluster, messages('a', 0..3, from(1000)));
        assert_eq!(skipped(&mut cluster, messages('a', 0..3, from(1000))), 3);
        assert_eq!(skipped(&mut cluster, messages('b', 0..1, from(start))), 0);
        assert_eq!(skipped(&mut cluster, messages('b', 0..2, from(start))), 1);
        assert_eq!(skipped(&mut cluster, messages('c', 0..1, from(start))), 0);
        assert_eq!(stored(&mut cluster), "a0=0 a1=1 a2=2 b0=0@2 b1=1@2 c0=0@3", "from {start}");
    }
}

#[test]
fn equal_payloads_at_later_times_are_new_and_so_is_a_life_that_starts_above_0() {
    let mut cluster = cluster();
    for (offsets, start) in [(0..2, 1000), (0..2, 2000), (1..2, 3000), (0..1, 5)] {
        assert_eq!(skipped(&mut cluster, messages('a', offsets, from(start))), 0);
    }
    assert_eq!(stored(&mut cluster), "a0=0 a1=1 a0=0@2 a1=1@2 a1=1@3 a0=0@4");
}

#[test]
fn an_edge_with_no_clock_is_known_by_its_first_message_that_differs() {
    let mut cluster = cluster();
    skipped(&mut cluster, messages('a', 0..3, |_| 0));
    assert_eq!(skipped(&mut cluster, [messages('a', 0..1, |_| 0), messages('b', 1..3, |_| 0)].concat()), 1);
    assert_eq!(stored(&mut cluster), "a0=0 a1=1 a2=2 b1=1@2 b2=2@2");
}

#[test]
fn a_long_replay_is_skipped_although_the_clock_stepped_back_in_the_middle() {
    let mut cluster = cluster();
    let all = messages('a', 0..3000, |offset| if offset < 100 { 9000 + offset } else { offset });
    assert_eq!([all.clone(), all].map(|all| skipped(&mut cluster, all)), [0, 3000]);
}

#[test]
fn a_late_batch_of_the_life_before_is_stored_once_and_leaves_the_mark_alone() {
    let mut cluster = cluster();
    skipped(&mut cluster, messages('a', 0..3, from(1000)));
    skipped(&mut cluster, messages('b', 0..1, |_| 2000));
    assert_eq!([0, 0].map(|_| skipped(&mut cluster, messages('a', 0..4, from(1000)))), [3, 4]);
    assert_eq!(skipped(&mut cluster, messages('b', 0..3, |_| 2000)), 1);
    assert_eq!(stored(&mut cluster), "a0=0 a1=1 a2=2 b0=0@2 a3=3 b1=1@2 b2=2@2");
}

#[test]
fn ids_stay_distinct_after_a_reset() {
    for mut cluster in [cluster(), registered(old_cluster())] {
        skipped(&mut cluster, messages('a', 0..1, from(1000)));
        cluster.write(0, ResetEdge { edge: "e".into(), topic: None }).unwrap();
        if cluster.release == Version::FIRST {
            upgrade(&mut cluster);
        }
        skipped(&mut cluster, messages('a', 0..1, from(1000)));
        assert_eq!(stored(&mut cluster), "a0=0 a0=0@2");
    }
}

#[test]
fn a_mark_of_format_1_skips_by_number_and_after_the_rise_skips_only_a_replay() {
    for (replays, start) in [(false, 2000), (false, 5), (true, 2000), (true, 5)] {
        let mut cluster = registered(old_cluster());
        skipped(&mut cluster, messages('a', 0..3, from(1000)));
        assert_eq!(skipped(&mut cluster, messages('x', 0..2, from(1500))), 2);
        upgrade(&mut cluster);
        if replays {
            assert_eq!(skipped(&mut cluster, messages('a', 0..3, from(1000))), 3);
        }
        assert_eq!(skipped(&mut cluster, messages('b', 0..2, from(start))), 0);
        assert_eq!(stored(&mut cluster), "a0=0 a1=1 a2=2 b0=0@2 b1=1@2");
    }
}

#[test]
fn a_mark_of_format_1_whose_events_are_trimmed_goes_by_when_they_were_taken() {
    let mut cluster = registered(old_cluster());
    let now = |cluster: &mut Cluster| quorlog_core::read::log_time(&cluster.read(0).unwrap()).unwrap().0;
    let before = now(&mut cluster) - 10;
    skipped(&mut cluster, messages('a', 0..3, from(before)));
    cluster.write(0, TrimLog { log: LogRef::existing(TOPIC), below: Position(3) }).unwrap();
    cluster.run_for(1000);
    upgrade(&mut cluster);
    let after = now(&mut cluster) - 10;
    assert_eq!(skipped(&mut cluster, messages('a', 0..3, from(before))), 3);
    assert_eq!(skipped(&mut cluster, messages('b', 0..2, from(after))), 0);
}

#[test]
fn many_agents_of_format_1_each_know_their_records_once_those_are_uploaded() {
    const AGENTS: usize = 40;
    let skipped = |cluster: &mut Cluster, agent: usize, life: char, start: i64| {
        let open = OpenAgent { log: LogRef::or_create(LOG), session: Some(agent.to_string()) };
        let mut chain = try_open(cluster, open).unwrap();
        let record = |number: u64| {
            let (id, payload) = (format!("{agent}:{number}"), format!("{life}{number}").into());
            let timestamp = Timestamp(start + number.cast_signed());
            Record::new(Mark::of(number), Event { id, payload, timestamp, ..Event::default() })
        };
        send(cluster, &mut chain, (0..2).map(record).collect()).unwrap().skipped
    };
    let mut cluster = old_cluster();
    (0..AGENTS).for_each(|agent| assert_eq!(skipped(&mut cluster, agent, 'a', 1000), 0));
    (cluster.bucket, cluster.limits) = (Some(Bucket::new()), Limits { local_bytes: 0, ..Limits::tiny() });
    upgrade(&mut cluster);
    cluster.run_for(60_000);
    let tiers = cluster.read(0).unwrap().all_tiers();
    assert!(tiers.uploaded_bytes > 0 && tiers.lag_bytes == 0, "{tiers:?}");
    for agent in 0..AGENTS {
        assert_eq!(skipped(&mut cluster, agent, 'a', 1000), 2, "a replay of {agent}");
        assert_eq!(skipped(&mut cluster, agent, 'b', 2000), 0, "a new life of {agent}");
    }
}
