//! Groups through the command line and the Rust client.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::future::join_all;
use quorlog_net::client::groups::{
    Consume, Consumer, Delivery, GroupUpdate, Kind, LanePolicy, Ordered, Settings, Shared, Start,
};
use quorlog_net::client::{Append, Client, Code, Event, Query, StoredRef};
use quorlog_tests::{PATIENCE, Process, wait_for};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{event, numbered_lines, payloads, quorlog};

const KEYS: u64 = 23;

fn keyed(numbers: std::ops::Range<u64>) -> Vec<Event> {
    numbers.map(|number| Event { routing_key: (number % KEYS).to_string().into(), ..event(number) }).collect()
}

fn ordered(lanes: u32) -> Settings {
    Settings::new(Kind::Ordered(Ordered::new(lanes, LanePolicy::ByRoutingKey)))
}

fn shared() -> Settings {
    Settings::new(Kind::Shared(Shared::default()))
}

async fn until_caught_up(client: &Client, log: &str) {
    let caught_up = async {
        while client.group(log, "g").await.unwrap().lag_events > 0 {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(PATIENCE, caught_up).await.expect("the group catches up");
}

async fn next_positions(consumer: &mut Consumer) -> (quorlog_net::client::groups::Batch, Vec<u64>) {
    let batch = timeout(PATIENCE, consumer.next()).await.unwrap().unwrap().unwrap();
    let positions = batch.deliveries.iter().map(|delivery| delivery.stored.position.0).collect();
    (batch, positions)
}

#[tokio::test(flavor = "multi_thread")]
async fn deliveries_that_are_visited_are_the_events_and_their_ack_covers_them() {
    let cluster = quorlog().cluster(1, &[]);
    let client = cluster.client(0);
    client.append("l", keyed(0..500)).await.unwrap();
    for settings in [ordered(3), shared()] {
        let consume =
            Consume { create: Some((settings, Start::Tail)), limit: Some(500), ..Consume::default() };
        let (mut consumer, mut seen) = (client.consume("l", "g", consume).await.unwrap(), BTreeMap::new());
        let mut note = |delivery: Delivery<&StoredRef>| {
            assert!(seen.insert(delivery.stored.position, delivery.stored.event.to_event()).is_none());
        };
        while let Some(ack) = consumer.visit_next(&mut note).await.unwrap() {
            consumer.ack(ack);
        }
        consumer.close().await.unwrap();
        assert_eq!(Vec::from_iter(seen.into_values()), keyed(0..500));
        until_caught_up(&client, "l").await;
        cluster.run(&["group", "delete", "l", "g", "--yes"]).ok();
    }
}

#[test]
fn consume_goes_on_where_its_group_stopped() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe(numbered_lines(0..10), &["append", "l"]).ok();
    for (group, kind) in [("ordered", &[][..]), ("shared", &["--shared"])] {
        let consume =
            |more: &[&str]| cluster.run(&[&["consume", "l", "--group", group], kind, more].concat());
        assert_eq!(consume(&["--limit", "3"]).text(), numbered_lines(0..3));
        assert_eq!(consume(&["--limit", "1", "--output", "json"]).json()["payload"], "line 3");
        let shown = cluster.run(&["group", "show", "l", group, "--output", "json"]).json();
        assert_eq!(
            [&shown["kind"], &shown["next"], &shown["lag_events"]],
            [&json!(group), &json!(4), &json!(6)]
        );

        let mut running = Process::spawn(&mut cluster.command(&["consume", "l", "--group", group]));
        wait_for("the rest", || (running.stdout() == numbered_lines(4..10).as_bytes()).then_some(()));
        running.signal(Signal::INT);
        running.wait().ok();
        assert_eq!(consume(&["--idle", "100ms"]).text(), "");

        cluster.run(&["group", "reset", "l", group, "--to", "8"]).ok();
        assert_eq!(consume(&["--limit", "2"]).text(), numbered_lines(8..10));
    }
    assert_eq!(cluster.run(&["group", "list", "--output", "json"]).json_lines().len(), 2);
}

#[test]
fn consume_refuses_a_filter_that_its_group_does_not_have() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe(numbered_lines(0..3), &["append", "l", "--type", "A"]).ok();
    let consume = |filter| cluster.run(&["consume", "l", "--group", "g", "--limit", "1", "--filter", filter]);
    assert_eq!(consume(r#"payloadType = "A""#).text(), numbered_lines(0..1));
    consume(r#"payloadType = "B""#).fails(1, &["another filter"]);
    assert_eq!(consume(r#"payloadType = "A""#).text(), numbered_lines(1..2));
}

#[test]
fn consume_refuses_a_group_that_is_not_what_its_flags_ask_for() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe(numbered_lines(0..3), &["append", "l"]).ok();
    cluster.run(&["group", "create", "l", "lanes", "--lane-by", "position"]).ok();
    cluster.run(&["group", "create", "l", "queue", "--shared"]).ok();
    let consume = |more: &[&str]| cluster.run(&[&["consume", "l", "--limit", "1", "--group"], more].concat());
    consume(&["lanes", "--shared"]).fails(1, &["is an ordered group"]);
    consume(&["lanes", "--lane-by", "single"]).fails(1, &["keys its lanes"]);
    consume(&["queue", "--lanes", "2"]).fails(1, &["is a shared group"]);
    consume(&["queue", "--shared", "--guarantee", "at-most-once"]).fails(1, &["another guarantee"]);
    assert_eq!(consume(&["lanes", "--lanes", "2"]).text(), numbered_lines(0..1));
    assert_eq!(consume(&["queue"]).text(), numbered_lines(0..1));
}

#[test]
fn exec_acks_on_success_and_nacks_otherwise() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe("a\nbad\nc\n", &["append", "l"]).ok();
    cluster.run(&["group", "create", "l", "g", "--shared", "--max-deliveries", "2"]).ok();
    let job = r#"job=$(cat); echo "$job $QUORLOG_EVENT_POSITION $QUORLOG_EVENT_ATTEMPT"; [ "$job" != bad ]"#;
    let ran = cluster.run(&["consume", "l", "--group", "g", "--limit", "4", "--exec", job]).text();
    assert_eq!(BTreeSet::from_iter(ran.lines()), ["a 0 1", "bad 1 1", "bad 1 2", "c 2 1"].into());
    let parked = cluster.run(&["group", "parked", "l", "g", "--output", "json"]).json();
    assert_eq!(
        [&parked["position"], &parked["error"]],
        [&json!(1), &json!("the command failed (exit status: 1)")]
    );
    assert_eq!(cluster.run(&["group", "show", "l", "g", "--output", "json"]).json()["lag_events"], 0);
}

#[test]
fn exec_acks_no_job_that_it_has_not_run() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe(numbered_lines(0..500), &["append", "l"]).ok();
    let exec = |job| cluster.run(&["consume", "l", "--group", "g", "--limit", "1", "--exec", job]);
    exec("./no-such-worker").fails(1, &["cannot run"]);
    exec("true").ok();
    let shown = cluster.run(&["group", "show", "l", "g", "--output", "json"]).json();
    assert_eq!(
        [&shown["kind"], &shown["lag_events"], &shown["parked"]],
        [&json!("shared"), &json!(499), &json!(0)]
    );
}

#[test]
fn exec_tries_an_event_of_an_ordered_group_again_before_it_goes_on() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe("a\nb\n", &["append", "l"]).ok();
    let job = r#"cat; [ "$QUORLOG_EVENT_ATTEMPT" = 2 ]"#;
    let ran = cluster.run(&["consume", "l", "--group", "g", "--lanes", "1", "--limit", "2", "--exec", job]);
    assert_eq!(ran.text(), "aabb");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lane_of_a_hung_consumer_moves_by_itself_or_by_eviction() {
    let cluster = quorlog().cluster(1, &[]);
    let client = cluster.client(0);
    client.append("l", keyed(0..3)).await.unwrap();
    for (group, timeout) in [("stalled", "1s"), ("evicted", "1h")] {
        cluster.run(&["group", "create", "l", group, "--stall-timeout", timeout]).ok();
        let mut hung = client
            .consume("l", group, Consume { client: "hung".into(), ..Consume::default() })
            .await
            .unwrap();
        next_positions(&mut hung).await;
        let mut waiting = client.consume("l", group, Consume::default()).await.unwrap();
        if group == "evicted" {
            cluster.run(&["group", "evict", "l", group, "nobody"]).fails(1, &["no member named"]);
            cluster.run(&["group", "evict", "l", group, "9999"]).fails(1, &["no member 9999"]);
            cluster.run(&["group", "evict", "l", group, "hung"]).ok();
        }
        assert_eq!(next_positions(&mut waiting).await.1, [0, 1, 2]);
        waiting.close().await.unwrap();
        assert_eq!(next_positions(&mut hung).await.1, [0, 1, 2], "it goes on when it wakes");
    }
}

#[test]
fn an_update_changes_only_what_it_names() {
    let cluster = quorlog().cluster(1, &[]);
    let group = |args: &[&str]| cluster.run(&[&["group", "--output", "json"], args].concat());
    group(&["create", "l", "g", "--shared", "--guarantee", "at-most-once", "--max-deliveries", "3"]).ok();
    group(&["update", "l", "g", "--delivery-timeout", "1m"]).ok();
    assert_eq!(
        group(&["update", "l", "g", "--guarantee", "at-least-once"]).json()["settings"],
        json!({ "guarantee": "at-least-once", "delivery_timeout_ms": 60_000, "max_deliveries": 3 })
    );
    group(&["update", "l", "g", "--stall-timeout", "1m"]).fails(1, &["ordered"]);
    group(&["update", "l", "g"]).fails(2, &["--guarantee"]);
}

#[test]
fn a_shared_group_shows_what_has_expired_and_goes_on() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe(numbered_lines(0..10), &["append", "l"]).ok();
    cluster.run(&["consume", "l", "--group", "g", "--shared", "--limit", "1"]).ok();
    cluster.run(&["log", "trim", "l", "--below", "4"]).ok();
    assert_eq!(cluster.run(&["consume", "l", "--group", "g", "--limit", "1"]).text(), numbered_lines(4..5));
    let shown = cluster.run(&["group", "show", "l", "g", "--output", "json"]).json();
    assert_eq!([&shown["expired"], &shown["lag_events"]], [3, 5]);
    let (_, metrics) = cluster.nodes[0].get("/metrics").unwrap();
    assert!(metrics.contains(r#"quorlog_group_expired_events{log="l",group="g"} 3.0"#), "{metrics}");
}

#[test]
fn consume_acks_nothing_that_it_could_not_write() {
    let cluster = quorlog().cluster(1, &[]);
    cluster.pipe(numbered_lines(0..3), &["append", "l"]).ok();
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    cluster.command(&["consume", "l", "--group", "g", "--limit", "3"]).stdout(closed).status().unwrap();
    assert_eq!(cluster.run(&["consume", "l", "--group", "g", "--limit", "3"]).text(), numbered_lines(0..3));
}

#[test]
fn the_group_verb_manages_groups_and_says_what_is_wrong() {
    let cluster = quorlog().cluster(1, &[]);
    let group = |args: &[&str]| cluster.run(&[&["group"], args].concat());
    group(&["create", "l", "g", "--lanes", "2", "--lane-by", "tag:order", "--display-name", "Orders"]).ok();
    group(&["resize", "l", "g", "--lanes", "3"]).ok();
    let shown = group(&["show", "l", "g", "--output", "json"]).json();
    assert_eq!(shown["settings"], json!({ "lanes": 3, "lane_by": "tag:order", "stall_timeout_ms": 30_000 }));
    assert!(group(&["show", "l", "g"]).text().contains("Orders"));

    group(&["create", "l", "g"]).fails(1, &["already has a group"]);
    group(&["create", "l", "h", "--filter", "payloadType ="]).fails(1, &["column"]);
    group(&["create", "l", "h", "--shared", "--lanes", "2"]).fails(2, &["--lanes"]);
    group(&["resize", "l", "g", "--lanes", "5000"]).fails(1, &["max-lanes"]);
    group(&["reset", "l", "g", "--to", "soon"]).fails(2, &["tail, head"]);
    group(&["reset", "l", "g", "--to", "1893456000"]).fails(2, &["ambiguous"]);
    group(&["reset", "l", "g", "--to", "2030"]).fails(2, &["past the head"]);
    group(&["create", "l", "h", "--from", "20300131"]).fails(2, &["ambiguous"]);
    cluster.run(&["consume", "l", "--group", "h", "--from", "20300131"]).fails(2, &["ambiguous"]);
    group(&["reset", "l", "g", "--to", "2020-01-31t09:00:00z"]).ok();
    group(&["parked", "l", "g"]).fails(1, &["shared"]);
    cluster.run(&["consume", "typo", "--group", "g"]).fails(1, &["no log named"]);

    let mut running = Process::spawn(&mut cluster.command(&["consume", "l", "--group", "g"]));
    wait_for("a member", || group(&["show", "l", "g", "--output", "json"]).json()["members"].get(0).cloned());
    group(&["delete", "l", "g"]).ok();
    running.wait().fails(1, &["deleted"]);
    group(&["show", "l", "g"]).fails(1, &["no group named"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parked_event_is_listed_and_replayed() {
    let cluster = quorlog().cluster(1, &[]);
    let client = cluster.client(0);
    cluster.run(&["group", "create", "l", "g", "--shared", "--max-deliveries", "2"]).ok();
    client.append("l", event("poison")).await.unwrap();
    let mut consumer = client.consume("l", "g", Consume::default()).await.unwrap();
    for attempt in 1..=2 {
        let (batch, _) = next_positions(&mut consumer).await;
        assert_eq!(batch.deliveries[0].attempt, attempt);
        consumer.nack(&batch.deliveries[0], format!("try {attempt}"));
    }
    consumer.close().await.unwrap();

    let parked = cluster.run(&["group", "parked", "l", "g", "--output", "json"]).json();
    assert_eq!([&parked["position"], &parked["error"]], [&json!(0), &json!("try 2")]);
    let replayed = cluster.run(&["group", "replay", "l", "g", "--output", "json"]).json();
    assert_eq!(replayed, json!({ "queued": 1, "trimmed": 0, "remaining": 0 }));
    assert_eq!(cluster.run(&["consume", "l", "--group", "g", "--limit", "1"]).text(), "poison\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn after_the_leader_dies_only_unacked_events_come_again_and_at_once() {
    let mut cluster = quorlog().cluster(3, &[]);
    let leader = cluster.leader();
    let client = cluster.client((leader + 1) % 3);
    let patient = Shared { delivery_timeout_ms: 3_600_000, ..Shared::default() };
    client.create_group("l", "g", Settings::new(Kind::Shared(patient)), Start::Tail).await.unwrap();
    client.append("l", keyed(0..3)).await.unwrap();
    let mut first = client.consume("l", "g", Consume::default()).await.unwrap();
    let (batch, positions) = next_positions(&mut first).await;
    assert_eq!(positions, [0, 1, 2]);

    cluster.nodes[leader].kill();
    first.ack(batch.ack_of(&batch.deliveries[2..]));
    first.close().await.unwrap();
    let mut second = client.consume("l", "g", Consume::default()).await.unwrap();
    assert_eq!(next_positions(&mut second).await.1, [0, 1]);

    drop(second);
    let mut third = client.consume("l", "g", Consume::default()).await.unwrap();
    assert_eq!(next_positions(&mut third).await.1, [0, 1]);
}

/// Copies events of `log` to its output, with carried acks.
async fn transform(client: &Client, log: &str) -> Infallible {
    loop {
        let mut consumer =
            client.consume(log, "g", Consume { prefetch: 20, ..Consume::default() }).await.unwrap();
        while let Some(batch) = consumer.next().await.unwrap() {
            let copies: Vec<_> = batch.deliveries.iter().map(|each| each.stored.event.clone()).collect();
            match client.append(&format!("{log} out"), Append::from(copies).acking(batch.ack())).await {
                Ok(_) => {}
                Err(error) if matches!(error.code(), Code::StaleAck | Code::OutcomeUnknown) => break,
                Err(error) => panic!("{error}"),
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transform_is_exactly_once_and_in_order_through_deaths_and_resizes() {
    const EVENTS: u64 = 1200;
    let mut cluster = quorlog().cluster(3, &[]);
    let leader = cluster.leader();
    let client = cluster.client((leader + 1) % 3);
    let mut workers = Vec::new();
    for (log, settings) in [("ordered", ordered(8)), ("shared", shared())] {
        client.create_group(log, "g", settings, Start::Tail).await.unwrap();
        for client in (0..3).map(|node| cluster.client(node)) {
            workers.push(tokio::spawn(async move { transform(&client, log).await }));
        }
    }
    for step in 0..6 {
        for log in ["ordered", "shared"] {
            client.append(log, keyed(step * EVENTS / 6..(step + 1) * EVENTS / 6)).await.unwrap();
        }
        let resize = |lanes| GroupUpdate { lanes: Some(lanes), ..GroupUpdate::default() };
        match step {
            1 => drop(client.update_group("ordered", "g", resize(5)).await.unwrap()),
            2 => [0, 3].into_iter().for_each(|worker| workers[worker + (leader + 1) % 3].abort()),
            3 => cluster.nodes[leader].kill(),
            4 => drop(client.update_group("ordered", "g", resize(11)).await.unwrap()),
            _ => {}
        }
    }
    for log in ["ordered", "shared"] {
        until_caught_up(&client, log).await;
        let mut by_key = BTreeMap::<_, Vec<u64>>::new();
        for payload in payloads(&client.read_all(&format!("{log} out"), Query::all()).await.unwrap().events) {
            let number = payload.parse().unwrap();
            by_key.entry(number % KEYS).or_default().push(number);
        }
        let expected = (0..KEYS).map(|key| (key, Vec::from_iter((key..EVENTS).step_by(KEYS as usize))));
        assert_eq!(by_key, expected.collect(), "{log}");
    }
    workers.iter().for_each(tokio::task::JoinHandle::abort);
}

/// `QUORLOG_GROUP_EVENTS=1000000` with `--nocapture` measures the rates.
#[tokio::test(flavor = "multi_thread")]
async fn four_members_share_a_backlog_with_no_gap_or_repeat() {
    let events = std::env::var("QUORLOG_GROUP_EVENTS").map_or(5000, |count| count.parse::<u64>().unwrap());
    let cluster = quorlog().cluster(3, &[]);
    let client = cluster.client(cluster.leader());
    for first in (0..events).step_by(5000) {
        let sized =
            |number: u64| Event { routing_key: number.to_string().into(), ..event(format!("{number:256}")) };
        client.append("l", (first..events.min(first + 5000)).map(sized).collect::<Vec<_>>()).await.unwrap();
    }
    for (kind, settings) in [("ordered", ordered(8)), ("shared", shared())] {
        client.create_group("l", "g", settings, Start::At(quorlog_net::client::Position(0))).await.unwrap();
        let (started, done) = (Instant::now(), tokio::sync::watch::Sender::new(false));
        let work = async |_| {
            let (mut consumer, mut seen) =
                (client.consume("l", "g", Consume::default()).await.unwrap(), Vec::new());
            let mut done = done.subscribe();
            loop {
                let batch = tokio::select! {
                    batch = consumer.next() => batch.unwrap().unwrap(),
                    _ = done.wait_for(|done| *done) => return seen,
                };
                seen.extend(batch.deliveries.iter().map(|delivery| delivery.stored.position));
                consumer.ack(batch.ack());
            }
        };
        let watch = async {
            until_caught_up(&client, "l").await;
            done.send_replace(true);
        };
        let seen = tokio::join!(join_all((0..4).map(work)), watch).0.concat();
        println!("{kind}: {:.0} events/s", events as f64 / started.elapsed().as_secs_f64());
        assert_eq!((seen.len() as u64, BTreeSet::from_iter(seen).len() as u64), (events, events), "{kind}");
        client.delete_group("l", "g").await.unwrap();
    }
}
