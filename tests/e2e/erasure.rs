//! Erasing on real nodes, judged by a search of their files.

use std::collections::HashSet;
use std::fs;

use quorlog_net::client::{Event, Query, Tag, WriterOptions};
use quorlog_tests::{Node, wait_for};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_128;

use crate::load::{Load, files};
use crate::quorlog;

const CUSTOMERS: u64 = 1000;
const VICTIM: u64 = 7;

fn payload(number: u64) -> [u8; 16] {
    xxh3_128(&number.to_le_bytes()).to_le_bytes()
}

/// The middle of the payload, which compression leaves as it is.
fn secret(number: u64) -> [u8; 10] {
    payload(number)[3..13].try_into().unwrap()
}

fn personal(number: u64) -> Event {
    let tags = vec![Tag::new("customer", (number % CUSTOMERS).to_string())];
    Event { kind: "ordered".into(), tags, payload: payload(number).into(), ..Event::default() }
}

/// How many of `secrets` are in any of the node's files. A file may go while it is read.
fn found(node: &Node, secrets: &HashSet<[u8; 10]>) -> usize {
    let mut starts = vec![false; 1 << 16];
    secrets.iter().for_each(|secret| starts[usize::from(secret[0]) << 8 | usize::from(secret[1])] = true);
    let mut seen = HashSet::<&[u8; 10]>::new();
    for bytes in files(&node.data_dir(), "").into_keys().filter_map(|path| fs::read(path).ok()) {
        let (mut at, bytes, starts) = (0, &bytes[..], &starts[..]);
        while at + 10 <= bytes.len() {
            if starts[(bytes[at] as usize) << 8 | bytes[at + 1] as usize] {
                seen.extend(secrets.get(&bytes[at..at + 10]));
            }
            at += 1;
        }
    }
    seen.len()
}

async fn erase_one_customer_of(events: u64, flags: &[&str]) {
    let mut cluster = quorlog().cluster(3, flags);
    let mut writer = cluster.client(0).writer("people", WriterOptions::default()).await.unwrap();
    for first in (0..events).step_by(1000) {
        writer.send(Vec::from_iter((first..first + 1000).map(personal))).await.unwrap().await.unwrap();
    }
    let before = cluster.nodes[2].client().read_all("people", Query::all()).await.unwrap().events;
    let secrets = HashSet::from_iter((VICTIM..events).step_by(CUSTOMERS as usize).map(secret));
    cluster.nodes[2].kill();
    assert!(found(&cluster.nodes[2], &secrets) * 10 > secrets.len() * 9, "the search is blind");
    let load = Load::start(&cluster.nodes);

    let erase = ["erase", "people", "--tag", "customer=7", "--output", "json"];
    assert!(
        cluster
            .run(&[&erase[..], &["--dry-run"]].concat())
            .text()
            .contains(&format!("{} events", secrets.len()))
    );
    let done = cluster.run(&erase).ok();
    assert!(done.stderr.contains(r#""n3" is down"#), "{}", done.stderr);
    let done = done.json();
    assert_eq!((&done["erased"], &done["down"]), (&json!(secrets.len()), &json!(["n3"])));
    assert_eq!([0, 1].map(|node| found(&cluster.nodes[node], &secrets)), [0, 0]);

    cluster.nodes[2].restart();
    wait_for("the third purge", || cluster.nodes[2].logs().contains("purged: ").then_some(()));
    assert_eq!(found(&cluster.nodes[2], &secrets), 0);
    load.finish(&cluster.nodes).await;
    let mut expected = before;
    for stored in expected.iter_mut().filter(|stored| stored.position.0 % CUSTOMERS == VICTIM) {
        stored.event.payload.clear();
        stored.event.metadata.insert(Event::ERASED_KEY.into(), "true".into());
    }
    for node in &cluster.nodes {
        assert!(
            node.client().read_all("people", Query::all()).await.unwrap().events == expected,
            "on {}",
            node.name
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_customer_is_erased_from_every_file_under_load_with_a_member_down() {
    erase_one_customer_of(
        20_000,
        &["--checkpoint-bytes=1MiB", "--wal-file-bytes=256KiB", "--segment-bytes=64KiB"],
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it is slow"]
async fn a_customer_is_erased_from_a_million_events() {
    erase_one_customer_of(1_000_000, &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trim_and_a_destroy_can_be_awaited() {
    let cluster = quorlog().cluster(3, &[]);
    cluster.client(0).append("people", Vec::from_iter((0..100).map(personal))).await.unwrap();
    let left = || cluster.nodes.iter().map(|node| found(node, &(0..100).map(secret).collect())).max();
    cluster.run(&["log", "trim", "people", "--below", "60", "--purge"]).ok();
    assert_eq!(left(), Some(40));
    let done = cluster.run(&["log", "destroy", "people", "--purge", "--output", "json"]).json();
    assert_eq!((left(), &done["purged"].as_array().unwrap().len()), (Some(0), &3));
}

#[test]
fn erasing_takes_the_admin_right_and_leaves_a_mark_on_every_read() {
    let cluster = quorlog().cluster(1, &[]);
    let run = |line: &str| cluster.run(&Vec::from_iter(line.split(' ')));
    run("append l private --tag customer=ada --type signed_up").ok();
    run("erase l").fails(2, &["--tag"]);
    run("erase l --position 1").fails(1, &["no event at position 1"]);
    assert!(run("erase l --tag customer=typo").ok().stderr.starts_with("erased nothing"));
    run("erase missing --position 0").fails(1, &["missing"]);
    let admin = cluster.run(&["token", "create", "admin", "--admin", ""]).text();
    let writer = run(&format!("token create writer --write l --token {}", admin.trim())).text();
    run(&format!("erase l --position 0 --token {}", writer.trim())).fails(1, &["admin"]);

    run(&format!("erase l --tag customer=ada --remove-tag customer=ada --token {}", admin.trim())).ok();
    let event = run(&format!("export l --token {}", admin.trim())).json();
    assert_eq!(
        (&event["type"], &event["metadata"]),
        (&json!("signed_up"), &json!({ "quorlog-erased": "true" }))
    );
    assert!(!event.to_string().contains("ada\"") && !event.to_string().contains("private"), "{event}");
    let consume = ["consume", "l", "--group", "g", "--limit", "1", "--token", admin.trim()];
    assert_eq!(
        cluster.run(&[&consume[..], &["--exec", "echo $QUORLOG_EVENT_ERASED"]].concat()).text(),
        "1\n"
    );
    let logs = cluster.nodes[0].logs();
    assert!(logs.contains("customer") && !logs.contains("=ada") && !logs.contains("\"ada"), "{logs}");
}
