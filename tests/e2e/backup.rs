//! Backups of a cluster under load, and what is restored from them.

use std::fs;
use std::path::Path;

use quorlog_net::client::{Code, Read};
use quorlog_tests::{Cluster, Finished, Node, Process, wait_for};
use serde_json::Value;

use crate::load::{LOG, Load, SMALL_FILES, configure, contents, files, flip, stored, wait_for_voters};
use crate::{numbered_lines, quorlog};

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn back_up(cluster: &Cluster, directory: &Path) -> Value {
    cluster.run(&["backup", text(directory), "--output", "json"]).json()
}

fn restore(backup: &Path, target: &Path) -> Finished {
    quorlog().run(&["restore", text(backup), "--data-dir", text(target)])
}

fn verify(directory: &Path) -> Finished {
    quorlog().run(&["verify", "--data-dir", text(directory)])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_under_load_restores_everything_into_a_new_cluster() {
    let (cluster, folder) = (quorlog().cluster(3, &SMALL_FILES), tempfile::tempdir().unwrap());
    let load = Load::start(&cluster.nodes);
    let resume = ["append", "l", "--session", "input", "--output", "json"];
    cluster.pipe(numbered_lines(0..5), &resume).ok();
    cluster.run(&["snapshot", "add", "l", "cart", "3", "saved"]).ok();
    cluster.pipe(r#"{"type": "integer"}"#, &["schema", "add", "numbers", "--type", "json_schema", "-"]).ok();
    cluster.run(&["schema", "enforce", "typed", "numbers"]).ok();
    let client = cluster.client(0);
    let far = quorlog_net::client::Timestamp(7_000_000_000_000);
    let token = client.schedule("l", far, crate::event("later")).await.unwrap();
    let log_id = client.log(LOG).await.unwrap().log_id;
    cluster.run(&["log", "retain", "l", "--max-age=1000d"]).ok();
    assert_eq!(cluster.run(&["consume", "l", "--group", "g", "--limit", "2"]).text(), numbered_lines(0..2));
    cluster.run(&["append", "quiet", "first"]).ok();
    let member = Process::spawn(&mut cluster.command(&["consume", "quiet", "--group", "g"]));
    wait_for("a member", || (!member.stdout().is_empty()).then_some(()));
    let members = |node: &Node| {
        node.run(&["group", "show", "quiet", "g", "--output", "json"]).json()["members"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(members(&cluster.nodes[0]), 1);
    load.advance_by(1000);

    let before = load.acknowledged();
    back_up(&cluster, folder.path());
    let all = load.finish(&cluster.nodes).await;
    let old_cluster = cluster.nodes[0].status()["cluster_id"].clone();
    drop(cluster);

    let (mut node, untouched) = (Node::new(&quorlog(), "restored"), contents(folder.path()));
    verify(folder.path()).ok();
    restore(folder.path(), &node.data_dir()).ok();
    assert!(contents(folder.path()) == untouched);
    verify(&node.data_dir()).ok();
    configure(&mut node, None);
    node.restart();
    let mut joiner = Node::new(&quorlog(), "joiner");
    configure(&mut joiner, Some(node.peer_address()));
    joiner.restart();
    wait_for_voters(&node, 2);
    assert_ne!(joiner.status()["cluster_id"], old_cluster);

    for node in [&node, &joiner] {
        let held = stored(node).await;
        assert!(
            before.keys().all(|position| held.contains_key(position)),
            "an acknowledged event is missing"
        );
        assert!(held.iter().eq(all.iter().take(held.len())), "the events are no prefix of the original");
    }
    let stale = joiner.client().read_all(LOG, Read { log_id, ..Read::default() }).await;
    assert_eq!(stale.unwrap_err().code(), Code::LogReplaced);
    let mut command = quorlog().command(resume);
    command.env("QUORLOG_SERVER", joiner.address());
    assert_eq!(
        Process::spawn_with_input(&mut command, numbered_lines(0..7).as_bytes()).wait().json()["skipped"],
        5
    );
    assert_eq!(joiner.run(&["consume", "l", "--group", "g", "--limit", "5"]).text(), numbered_lines(2..7));
    assert_eq!(members(&joiner), 0);
    joiner.run(&["append", "typed", "1.5"]).fails(1, &["numbers"]);
    joiner.run(&["append", "typed", "1"]).ok();
    assert_eq!(joiner.run(&["snapshot", "show", "l", "cart"]).text(), "saved");
    assert_eq!(joiner.run(&["timer", "list", "l", "--output", "json"]).json()["token"], token);
    assert_eq!(
        joiner.run(&["log", "show", "l", "--output", "json"]).json()["max_age_ms"],
        86_400_000_000_u64
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_backup_fetches_only_what_is_new_and_passes_over_a_damaged_node() {
    let (cluster, folder) = (quorlog().cluster(3, &["--segment-bytes=64KiB"]), tempfile::tempdir().unwrap());
    let fill = "bench append --log l --events-per-append 100 --count 30";
    cluster.run(&Vec::from_iter(fill.split(' '))).ok();
    let first = back_up(&cluster, folder.path());
    assert_eq!(first["fetched_bytes"], first["bytes"]);
    let file_count = files(folder.path(), "piece.segment-").len();

    cluster.run(&["append", "l", "more"]).ok();
    let second = back_up(&cluster, folder.path());
    assert!(second["fetched_bytes"].as_u64().unwrap() < second["bytes"].as_u64().unwrap() / 10);
    assert!(files(folder.path(), "piece.segment-").len() <= file_count + 2);

    // The same file is damaged in the backup and on the first node.
    let first_segment = |directory: &Path, prefix| files(directory, prefix).into_keys().next().unwrap();
    let name = flip(&first_segment(folder.path(), "piece.segment-"));
    let target = Node::new(&quorlog(), "restored");
    verify(folder.path()).fails(1, &[&name]);
    restore(folder.path(), &target.data_dir()).fails(1, &[&name]);
    assert!(!target.data_dir().exists());
    flip(&first_segment(&cluster.nodes[0].data_dir(), "segment-"));
    back_up(&cluster, folder.path());
    verify(folder.path()).ok();
    wait_for("the repair", || cluster.nodes[0].logs().contains("whole again").then_some(()));
}

#[test]
fn backups_keep_a_history_from_which_one_is_chosen_by_index_or_time() {
    let (cluster, folder) = (quorlog().cluster(1, &[]), tempfile::tempdir().unwrap());
    let (place, mut made) = (text(folder.path()), Vec::new());
    for number in 0..4 {
        cluster.pipe(numbered_lines(number..number + 1), &["append", "l"]).ok();
        made.push(cluster.run(&["backup", place, "--keep", "3", "--output", "json"]).json());
    }
    let listed = quorlog().run(&["backup", "list", place, "--output", "json"]).json_lines();
    assert!(listed.iter().map(|backup| &backup["index"]).eq(made[1..].iter().map(|backup| &backup["index"])));

    let [index, at] = [&made[1]["index"], &made[2]["taken_ms"]].map(Value::to_string);
    for (choice, lines) in [(&["--index", &index][..], 2), (&["--at", &at], 3), (&[], 4)] {
        let mut node = Node::new(&quorlog(), "restored");
        quorlog().run(&[&["restore", place, "--data-dir", text(&node.data_dir())], choice].concat()).ok();
        node.restart();
        assert_eq!(node.run(&["read", "l"]).text(), numbered_lines(0..lines));
    }
    let pruned = made[0]["index"].to_string();
    cluster
        .run(&["restore", place, "--log", "l", "--as", "m", "--index", &pruned])
        .fails(1, &["no such backup"]);
    cluster.run(&["backup", place, "--keep-for", "30"]).fails(2, &["unit"]);
    assert_eq!(
        cluster.run(&["backup", place, "--keep-for", "1h", "--keep", "1", "--output", "json"]).json()["deleted"],
        0
    );
}

#[test]
fn a_log_is_copied_back_with_its_positions_and_snapshots_and_without_what_was_erased_since() {
    let (cluster, folder) = (quorlog().cluster(1, &[]), tempfile::tempdir().unwrap());
    let (place, run) = (text(folder.path()), |line: &str| cluster.run(&Vec::from_iter(line.split(' '))));
    cluster.pipe(numbered_lines(0..6), &["append", "l"]).ok();
    run("snapshot add l cart 3 saved").ok();
    run("log trim l --below 2").ok();
    back_up(&cluster, folder.path());
    run("erase l --position 4").ok();
    // The place knows nothing of that. Then a second run finds a copy that has yet to lose position 5.
    assert_eq!(run(&format!("restore {place} --log l --as early --output json")).json()["erased"], 1);
    run("erase l --position 5").ok();
    run(&format!("restore {place} --log l --as early")).ok();
    assert_eq!(run("read early --from 3").text(), "line 3\n\n\n");
    run("log destroy l").ok();
    back_up(&cluster, folder.path());

    let copy = |name: &str| cluster.run(&["restore", place, "--log", "l", "--as", name, "--output", "json"]);
    assert_eq!(copy("back").json()["stored"], 4);
    assert_eq!(run("read back --from 3").text(), "line 3\n\n\n");
    assert_eq!(run("snapshot show back cart").text(), "saved");
    assert_eq!(copy("back").json()["skipped"], 4);
    run(&format!("restore {place} --log typo --as other")).fails(1, &["a log of that name"]);
    run("append other first").ok();
    copy("other").fails(1, &["already"]);
    assert_eq!(run("read other").text(), "first\n");
}

#[test]
fn a_restore_that_revokes_the_last_token_does_not_let_everyone_in() {
    let (cluster, folder) = (quorlog().cluster(1, &[]), tempfile::tempdir().unwrap());
    let create = |name: &str, token: &str| {
        cluster.run(&["token", "create", name, "--admin", "", "--token", token]).text().trim().to_owned()
    };
    let (place, old) = (text(folder.path()), create("old", ""));
    let index =
        cluster.run(&["backup", place, "--token", &old, "--output", "json"]).json()["index"].to_string();
    let new = create("new", &old);
    cluster.run(&["token", "revoke", "old", "--token", &new]).ok();
    cluster.run(&["backup", place, "--token", &new]).ok();

    let mut node = Node::new(&quorlog(), "restored");
    quorlog().run(&["restore", place, "--index", &index, "--data-dir", text(&node.data_dir())]).ok();
    node.restart();
    for token in ["", &old] {
        node.run(&["log", "list", "--token", token]).fails(1, &["token"]);
    }
}

#[test]
fn no_directory_is_taken_for_what_it_is_not() {
    let (mut cluster, folder) = (quorlog().cluster(1, &[]), tempfile::tempdir().unwrap());
    let (backup, foreign) = (folder.path().join("backup"), folder.path().join("foreign"));
    cluster.run(&["append", "l", "precious"]).ok();
    back_up(&cluster, &backup);
    let untouched = contents(&backup);

    let other = quorlog().cluster(1, &[]);
    other.run(&["backup", text(&backup)]).fails(1, &["holds a backup of cluster"]);
    quorlog()
        .run(&["serve", "--listen", "127.0.0.1:0", "--data-dir", text(&backup)])
        .fails(2, &["is a backup"]);
    quorlog().run(&["recover", "--yes", "--data-dir", text(&backup)]).fails(1, &["is a backup"]);
    restore(&backup, &backup.join("inside")).fails(1, &["inside the backup"]);
    assert!(contents(&backup) == untouched);

    cluster.nodes[0].stop().ok();
    let node = cluster.nodes[0].data_dir();
    let untouched = contents(&node);
    other.run(&["backup", text(&node)]).fails(1, &["is a data directory"]);
    restore(&backup, &node).fails(1, &["not empty"]);
    restore(&node, &foreign).fails(1, &["not a backup"]);
    assert!(contents(&node) == untouched);

    fs::create_dir(&foreign).unwrap();
    fs::write(foreign.join("notes.txt"), "mine").unwrap();
    other.run(&["backup", text(&foreign)]).fails(1, &["notes.txt"]);
    restore(&backup, &foreign).fails(1, &["notes.txt"]);
    assert_eq!(fs::read_dir(&foreign).unwrap().count(), 1);
}
