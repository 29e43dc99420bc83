//! A data directory and a backup in each format are committed, and every later release must read them.
//!
//! `generate` tells one story twice, in two *halves* whose names start the names of all that they make. In
//! the data directory the first half is in the checkpoint and the second only in the WAL. The backup has both.
//! What the command line can do is in `story.txt`, and what it must then find is in `contents.txt`. `native`
//! and `doors` do the rest. The `upgrade` tests tell the story to release 0.1, and check it with that release's
//! command line too, so these scripts use only its flags and fields. `story-2.txt` adds what came with format 2.
//!
//! Nothing here may depend on today's date: all that can expire or come due does so in about a thousand years.

mod doors;
mod generate;
mod native;
mod script;

use std::fs;
use std::path::{Path, PathBuf};

use quorlog_tests::Node;

pub use self::generate::{lasting_sessions, now_ms, tell};
pub use self::script::Record;
use crate::quorlog;

pub const HALVES: [&str; 2] = ["checkpointed", "replayed"];
const FORMATS: [u16; 2] = [1, 2];
/// The story makes tokens, and from then on every call needs one.
const ROOT_TOKEN: &str = "a-root-token-that-only-this-test-uses";
const MILLENNIUM_MS: i64 = 365_000 * 86_400_000;

fn tests_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests")
}

fn fixture(format: u16, name: &str) -> PathBuf {
    tests_folder().join(format!("fixtures/format-{format}")).join(name)
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { fs::write(to, fs::read(from).unwrap()).unwrap() }
    }
}

pub fn verify(directory: &Path) {
    quorlog().run(&["verify", "--data-dir", text(directory)]).ok();
}

/// Checks what one half left. That consumes some of it, so it passes only once.
pub async fn check_half(node: &Node, half: &str, record: &mut Record) {
    record.play("contents.txt", node, half);
    native::check(node, half).await;
    doors::check(node, half).await;
}

/// Starts a node on its data directory, and checks all that both halves left there.
async fn check(mut node: Node, format: u16) {
    let mut record = Record::load(format);
    verify(&node.data_dir());
    node.root_token = Some(ROOT_TOKEN);
    node.restart();
    for half in HALVES {
        check_half(&node, half, &mut record).await;
    }

    node.stop().ok();
    verify(&node.data_dir());

    node.restart();
    for half in HALVES {
        record.play("access.txt", &node, half);
        record.play(if format == 1 { "prefixes.txt" } else { "contents-2.txt" }, &node, half);
        if format > 1 {
            native::send_in_series(&node, half, None).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_committed_data_directory_opens_with_all_its_contents() {
    for format in FORMATS {
        let node = Node::new(&quorlog(), "n1");
        copy(&fixture(format, "data"), &node.data_dir());
        check(node, format).await;
    }
}

#[test]
fn the_committed_sessions_refuse_other_input() {
    let mut node = Node::new(&quorlog(), "n1");
    copy(&fixture(1, "data"), &node.data_dir());
    node.root_token = Some(ROOT_TOKEN);
    node.restart();
    for half in HALVES {
        let mut append = node.command(&["append", &format!("{half}_resumed"), "--session", "input"]);
        quorlog_tests::Process::spawn_with_input(&mut append, b"x\nb\nc\n").wait().fails(1, &["differs"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_committed_backup_restores_with_all_its_contents() {
    for format in FORMATS {
        let (node, backup) = (Node::new(&quorlog(), "n1"), tempfile::tempdir().unwrap());
        copy(&fixture(format, "backup"), backup.path());
        verify(backup.path());
        assert_eq!(
            quorlog().run(&["backup", "list", text(backup.path()), "--output", "json"]).json_lines().len(),
            1
        );
        quorlog().run(&["restore", text(backup.path()), "--data-dir", text(&node.data_dir())]).ok();
        check(node, format).await;
    }
}
