//! Timers, from the command line and in bulk.

use std::time::{Duration, SystemTime};

use futures::{StreamExt, TryStreamExt, stream};
use quorlog_net::client::timers::TimerState;
use quorlog_net::client::{Client, Query, Timestamp};
use quorlog_tests::{Cluster, PATIENCE, wait_for};
use serde_json::json;
use tokio::time::timeout;

use crate::{event, quorlog};

const LOG: &str = "l";
const FAR: &str = "2200-01-01T00:00:00Z";

/// Calls in flight in a bulk load.
pub const IN_FLIGHT: usize = 512;

/// The count in an environment variable, for a run at full size.
pub fn count(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |count| count.parse().expect("a number"))
}

/// Holds every node to 256 MiB, in the run so far and in a restart.
pub fn assert_memory_is_bounded(cluster: &mut Cluster) {
    for node in &mut cluster.nodes {
        let loaded = node.peak_memory_bytes();
        node.restart();
        for (run, bytes) in [("loading", loaded), ("restarting", node.peak_memory_bytes())] {
            let Some(mib) = bytes.map(|bytes| bytes >> 20) else { continue };
            println!("{} peaked at {mib} MiB while {run}", node.name);
            assert!(mib < 256);
        }
    }
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Schedules timers numbered from 0, each with its number as its payload.
async fn schedule_all(client: &Client, count: u64, due: impl Fn(u64) -> i64) -> Vec<String> {
    let calls = (0..count).map(|number| client.schedule(LOG, Timestamp(due(number)), event(number)));
    stream::iter(calls).buffered(IN_FLIGHT).try_collect().await.unwrap()
}

async fn wait_for_head(client: &Client, head: u64) {
    while client.log(LOG).await.unwrap().head.0 < head {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[test]
fn a_timer_is_created_moved_fired_and_shown() {
    let cluster = quorlog().cluster(1, &[]);
    let create = ["timer", "create", LOG, "--at", FAR, "--type", "Due", "--tag", "k=v", "--id", "first"];
    let token = cluster.pipe("two\nlines", &create).text();
    assert_eq!(cluster.pipe("two\nlines", &create).text(), token);
    cluster.pipe("other", &create).fails(1, &["\"first\" belongs to the timer", token.trim()]);
    let listed = cluster.run(&["timer", "list", LOG, "--output", "json"]).json();
    assert_eq!((&listed["token"], &listed["state"]), (&json!(token.trim()), &json!("pending")));
    assert_eq!(
        (&listed["due_ms"], &listed["event"]["tags"]),
        (&json!(7_258_118_400_000_i64), &json!(["k=v"]))
    );

    cluster
        .run(&["timer", "reschedule", LOG, token.trim(), "--in", "1s", "--type", "T"])
        .fails(2, &["whole"]);
    let moved = cluster.run(&["timer", "reschedule", LOG, token.trim(), "--in", "50ms"]).text();
    let fired = wait_for("the timer", || {
        cluster.run(&["read", LOG, "--tag", "k=v", "--output", "json"]).json_lines().pop()
    });
    assert_eq!((&fired["type"], &fired["payload"]), (&json!("Due"), &json!("two\nlines")));
    assert!(
        cluster.run(&["timer", "show", LOG, token.trim()]).text().contains(&format!("replaced by {moved}"))
    );
    cluster.run(&["timer", "cancel", LOG, moved.trim()]).fails(1, &["too late", "fired at position 0"]);
    cluster.run(&["timer", "reschedule", LOG, moved.trim(), "--at", FAR]).fails(1, &["give an event"]);
}

#[test]
fn a_timer_is_cancelled_and_bad_input_is_named() {
    let cluster = quorlog().cluster(1, &[]);
    let token = cluster.run(&["timer", "create", LOG, "x", "--in", "2days"]).text();
    assert!(cluster.run(&["timer", "list", LOG]).text().contains(token.trim()));
    cluster.run(&["timer", "delete", LOG, token.trim()]).ok();
    assert_eq!(
        cluster.run(&["timer", "show", LOG, token.trim(), "--output", "json"]).json()["state"],
        "cancelled"
    );
    assert_eq!(cluster.run(&["timer", "list", LOG, "--output", "json"]).text(), "");
    cluster.run(&["timer", "cancel", LOG, "nonsense"]).fails(1, &["no timer \"nonsense\""]);
    cluster.run(&["timer", "create", LOG, "x"]).fails(2, &["--at", "--in"]);
    for verb in ["create", "reschedule"] {
        for number in ["1893456000", "20300131"] {
            cluster.run(&["timer", verb, LOG, "x", "--at", number]).fails(2, &["ambiguous"]);
        }
    }
    cluster.run(&["timer", "create", LOG, "x", "--at", "2200-01-01 00:00:00"]).fails(2, &["expected a time"]);
}

#[test]
fn a_reservation_expires_unless_it_is_paid_or_its_timer_is_cancelled() {
    let cluster = quorlog().cluster(1, &[]);
    let run = |line: &str| cluster.run(&line.split(' ').collect::<Vec<_>>());
    for order in ["paid", "cancelled", "unpaid"] {
        let expiry =
            format!("{order} --at {FAR} --name {order} --unless-type Paid --unless-tag order={order}");
        run(&format!("append l reserved --schedule {expiry} --schedule --in 1day --type Other")).ok();
    }
    run("append l payment --type Paid --tag order=paid --cancel-timer cancelled").ok();
    run("timer reschedule l cancelled --at 0").fails(1, &["give an event"]);
    run("timer reschedule l paid --at 0").ok();
    run("timer reschedule l unpaid --at 0").ok();
    wait_for("the expiry", || run("read l").text().ends_with("payment\nunpaid\n").then_some(()));
    let paid = run("timer show l paid --output json").json();
    assert_eq!((&paid["state"], &paid["matched"]), (&json!("cancelled"), &json!(3)));
    assert_eq!(run("timer list l --output json").json_lines().len(), 3);
    run("append l x --schedule --type T").fails(2, &["--schedule", "--at"]);
    run("append l x --schedule --every 10ms").fails(1, &["nothing was stored", "100 ms"]);
}

#[test]
fn a_cron_timer_follows_its_zone_through_a_change_of_clocks() {
    let cluster = quorlog().cluster(1, &[]);
    let create = |cron: &str, zone: &str, start: &str| {
        let flags = ["--cron", cron, "--time-zone", zone, "--at", start, "--name", "n", "--output", "json"];
        cluster.pipe("", &[&["timer", "create", LOG][..], &flags].concat())
    };
    // Berlin has no 02:30 on this day, and its clocks change at 01:00 UTC.
    let skipped = create("30 2 * * *", "Europe/Berlin", "2100-03-28T00:00:00Z").json();
    assert_eq!(skipped["due_ms"], 4_109_878_800_000_i64);
    let in_summer = create("30 2 * * *", "Europe/Berlin", "2100-03-28T02:00:00Z").json();
    assert_eq!((&in_summer["due_ms"], &in_summer["replaced"]), (&json!(4_109_963_400_000_i64), &json!(true)));
    assert!(cluster.run(&["timer", "list", LOG]).text().contains("30 2 * * * in Europe/Berlin"));
    create("30 2 * * *", "Europe/Atlantis", FAR).fails(1, &["no time zone \"Europe/Atlantis\""]);
    create("30 25 * * *", "UTC", FAR).fails(1, &["\"25\" as its hour"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn timers_fire_once_each_and_none_early_across_a_leader_kill_and_a_full_restart() {
    let count = count("QUORLOG_TEST_TIMERS", 1000);
    let mut cluster = quorlog().cluster(3, &[]);
    let client = cluster.client(cluster.leader());
    client.create_log(LOG).await.unwrap();
    let (start, span_ms) = (now_ms(), 4000 + count);
    let due = |number: u64| start + (number * span_ms / count) as i64;
    let faults = async {
        wait_for_head(&client, count / 10).await;
        let leader = cluster.leader();
        cluster.nodes[leader].kill();
        println!("killed the leader with {} fired", client.log(LOG).await.unwrap().head);
        wait_for_head(&client, count / 2).await;
        for (_, node) in cluster.nodes.iter_mut().enumerate().filter(|(number, _)| *number != leader) {
            node.kill();
        }
        cluster.nodes.iter_mut().for_each(|node| node.start());
        println!("restarted all with {} fired", client.log(LOG).await.unwrap().head);
        wait_for_head(&client, count).await;
    };
    // The observer's own clock tells whether an event was there before its time.
    let observer = async {
        let mut subscription = client.subscribe(LOG, Query::all()).await.unwrap();
        let mut seen = 0;
        while seen < count {
            for stored in subscription.next().await.unwrap() {
                let number = str::from_utf8(&stored.event.payload).unwrap().parse().unwrap();
                assert!(
                    (due(number)..=now_ms()).contains(&stored.event.timestamp.0),
                    "timer {number} was early"
                );
                seen += 1;
            }
        }
    };
    let run = async { tokio::join!(schedule_all(&client, count, due), faults, observer).0 };
    let tokens = timeout(PATIENCE + Duration::from_millis(3 * span_ms), run).await.unwrap();

    assert_eq!(client.timers(LOG, None).await.unwrap().pending, 0);
    for node in &cluster.nodes {
        let events = node.client().read_all(LOG, Query::all()).await.unwrap().events;
        let mut fired: Vec<u64> =
            crate::payloads(&events).iter().map(|number| number.parse().unwrap()).collect();
        let last = client.timer(LOG, &tokens[fired[fired.len() - 1] as usize]).await.unwrap();
        assert_eq!(last.state, TimerState::Fired(events[events.len() - 1].position));
        fired.sort_unstable();
        assert!(fired.into_iter().eq(0..count), "{} has {} events", node.name, events.len());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pending_timers_are_not_kept_in_memory() {
    let count = count("QUORLOG_TEST_STORED", 2500);
    let mut cluster = quorlog().cluster(1, &[]);
    let (client, tomorrow) = (cluster.client(0), now_ms() + 86_400_000);
    schedule_all(&client, count, |number| tomorrow + (number * 7919 % count) as i64).await;
    let (mut dues, mut from) = (Vec::new(), None);
    loop {
        let page = client.timers(LOG, from.as_deref()).await.unwrap();
        assert_eq!(page.pending, count);
        dues.extend(page.timers.iter().map(|timer| timer.due));
        from = page.next;
        if from.is_none() {
            break;
        }
    }
    assert!(dues.is_sorted() && dues.len() as u64 == count);
    assert_memory_is_bounded(&mut cluster);
    assert_eq!(cluster.client(0).timers(LOG, None).await.unwrap().pending, count);
}
