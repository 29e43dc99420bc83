//! Makes the fixtures, through a real server.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use quorlog_net::client::{Position, Retention};
use quorlog_tests::{Node, wait_for};

use super::script::Record;
use super::{HALVES, MILLENNIUM_MS, copy, doors, fixture, native, text};
use crate::load::files;
use crate::quorlog;

/// The one that this release writes.
const FORMAT: u16 = 2;

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

/// The flag of `serve` under which the story's sessions last.
pub fn lasting_sessions() -> String {
    format!("--session-idle={}s", MILLENNIUM_MS / 1000)
}

/// Tells one half, and returns the consumers that are to be members when the node dies.
pub async fn tell(node: &Node, half: &str, record: &mut Record) -> impl Sized + use<> {
    record.play("story.txt", node, half);
    doors::write(node, half).await;
    let members = native::write(node, half).await;
    for (log, state) in [("timers", "fired"), ("archived", "parked")] {
        let show = ["timer", "show", &format!("{half}_{log}"), &record.kept[half][state], "--output=json"];
        wait_for(&format!("a timer to be {state}"), || {
            (node.run(&show).json()["state"] == state).then_some(())
        });
    }

    // These bring on a checkpoint at the next whole second, so they come last, and at the start of one.
    let client = node.client();
    tokio::time::sleep(Duration::from_millis((1010 - now_ms() % 1000) as u64)).await;
    client.trim_log(&format!("{half}_trimmed"), Position(2)).await.unwrap();
    client
        .retain_log(&format!("{half}_bounded"), Retention { max_age_ms: None, max_bytes: Some(1) })
        .await
        .unwrap();
    client.destroy_log(&format!("{half}_destroyed")).await.unwrap();
    client.destroy_log(&format!("/{half}/destroyed")).await.unwrap();
    members
}

/// Tells the part of one half that format 1 could not hold.
async fn tell_format_2(node: &Node, half: &str, record: &mut Record) {
    record.play("story-2.txt", node, half);
    native::send_in_series(node, half, Some(Default::default())).await;
}

/// Whether a run holds the name of the half's first log. That log's own row has it whole.
fn is_checkpointed(node: &Node, half: &str) -> bool {
    let name = format!("{half}_orders");
    let holds_name = |run| fs::read(run).unwrap().windows(name.len()).any(|bytes| bytes == name.as_bytes());
    files(&node.data_dir(), "run-").into_keys().any(holds_name)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "it replaces the committed fixtures"]
async fn write_the_fixtures() {
    let (mut node, made) = (Node::new(&quorlog(), "n1"), tempfile::tempdir().unwrap());
    node.flags =
        ["--wal-file-bytes=32KiB", "--wal-retained-bytes=0", "--segment-bytes=2KiB"].map(String::from).into();
    node.flags.push(lasting_sessions());
    node.root_token = Some(super::ROOT_TOKEN);
    let (mut record, started_ms) = (Record::default(), now_ms());
    node.restart();
    tell_format_2(&node, HALVES[0], &mut record).await;
    let members = tell(&node, HALVES[0], &mut record).await;
    // The last alarm for a checkpoint rings, and then a backup takes one more.
    tokio::time::sleep(Duration::from_secs(2)).await;
    node.run(&["backup", text(&made.path().join("unused"))]).ok();
    node.restart();
    drop(members);

    tell_format_2(&node, HALVES[1], &mut record).await;
    let members = tell(&node, HALVES[1], &mut record).await;
    node.kill();
    drop(members);
    record.made_ms = started_ms..now_ms();
    copy(&node.data_dir(), &made.path().join("data"));
    assert!(
        is_checkpointed(&node, HALVES[0]) && !is_checkpointed(&node, HALVES[1]),
        "a checkpoint came at the wrong time; run this again"
    );
    node.restart();
    node.run(&["backup", text(&made.path().join("backup"))]).ok();

    for name in ["data", "backup"] {
        if fixture(FORMAT, name).exists() {
            fs::remove_dir_all(fixture(FORMAT, name)).unwrap();
        }
        copy(&made.path().join(name), &fixture(FORMAT, name));
    }
    record.save(FORMAT);
}
