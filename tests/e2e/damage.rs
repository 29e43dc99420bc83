//! Flipped bits in each kind of file: `verify` names them, and a node with peers mends them.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use quorlog_tests::{Finished, Node, Process, wait_for};

use crate::load::{Load, SMALL_FILES, contents, files, flip, stored, wait_for_voters};
use crate::quorlog;

fn verify(node: &Node) -> Finished {
    quorlog().run(&["verify", "--data-dir", node.data_dir().to_str().unwrap()])
}

/// Damages a file of a stopped node that is in use, as opposed to a leftover, and gives its name.
fn damage(node: &Node, kind: &str) -> String {
    let is_named = |file: &PathBuf| {
        let name = flip(file);
        let found = verify(node);
        if found.code == Some(0) {
            flip(file);
            return None;
        }
        found.fails(1, &[&format!("{name} is damaged")]);
        Some(name)
    };
    files(&node.data_dir(), kind).keys().find_map(is_named).expect("verify finds the damage")
}

fn wait_for_log(node: &Node, since: usize, name: &str) {
    wait_for(&format!("{name} to be found"), || {
        node.logs()[since..].contains(&format!("{name} is damaged")).then_some(())
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_mends_each_kind_of_file_under_load() {
    let mut cluster = quorlog().cluster(3, &[&SMALL_FILES[..], &["--scrub-pause=1ms"]].concat());
    let load = Load::start(&cluster.nodes);
    load.advance_by(1000);
    for kind in ["segment-", "run-", "manifest", "wal-", "identity"] {
        let node = &mut cluster.nodes[1];
        node.stop().ok();
        verify(node).ok();
        let (name, since) = (damage(node, kind), node.logs().len());
        node.start();
        wait_for_log(node, since, &name);
        node.client().append("other", crate::event(kind)).await.unwrap();
        node.wait_ready();
        // It serves while it mends a file, so being ready does not say that it has.
        wait_for("the repair", || node.status()["damaged_files"].as_array()?.is_empty().then_some(()));
        wait_for_voters(node, 3);
        load.advance();
    }
    load.finish(&cluster.nodes).await;
    cluster.nodes[1].stop().ok();
    verify(&cluster.nodes[1]).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scrub_finds_damage_that_nothing_reads() {
    let mut cluster = quorlog().cluster(3, &[&SMALL_FILES[..], &["--scrub-pause=1ms"]].concat());
    let load = Load::start(&cluster.nodes);
    load.advance_by(1000);
    let acknowledged = load.finish(&[]).await;
    let node = &mut cluster.nodes[1];
    for kind in ["segment-", "run-", "manifest", "wal-", "identity"] {
        // The files of a store at rest stay as they are, so only the scrub can meet the damage.
        let mut earlier = None;
        let chosen = wait_for("the store to rest", || {
            std::thread::sleep(std::time::Duration::from_millis(300));
            let mut now = Some(files(&node.data_dir(), ""));
            now.iter_mut().for_each(|files| files.retain(|file, _| !file.ends_with("scrub")));
            (std::mem::replace(&mut earlier, now) == earlier).then(|| files(&node.data_dir(), kind))
        });
        let (since, file) = (node.logs().len(), chosen.keys().next_back().unwrap());
        let inode = || file.metadata().map(|file| file.ino()).ok();
        let (damaged, name) = (inode(), flip(file));
        wait_for_log(node, since, &name);
        wait_for(&format!("{name} to be replaced"), || (inode() != damaged).then_some(()));
        node.wait_ready();
    }
    assert!(stored(node).await == acknowledged);
    node.stop().ok();
    verify(node).ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn verify_names_every_damaged_file_and_changes_nothing() {
    let mut cluster = quorlog().cluster(1, &[&SMALL_FILES[..2], &["--segment-bytes=8KiB"]].concat());
    let load = Load::start(&cluster.nodes);
    load.advance_by(1000);
    load.finish(&[]).await;
    let node = &mut cluster.nodes[0];
    verify(node).fails(1, &["is locked"]);
    // With no further checkpoint, two starts leave only WAL files that recovery reads.
    node.flags.retain(|flag| flag != SMALL_FILES[0]);
    node.restart();
    node.restart();
    node.kill();
    let directory = node.data_dir();
    let before = contents(&directory);
    verify(node).ok();
    assert!(contents(&directory) == before);

    let oldest_two = |kind| files(&directory, kind).into_keys().take(2);
    let mut names =
        Vec::from_iter(["wal-", "identity"].into_iter().flat_map(oldest_two).map(|file| flip(&file)));
    let first_segment = files(&directory, "segment-").into_keys().next().unwrap();
    names.push(flip(&first_segment));
    verify(node).fails(1, &Vec::from_iter(names.iter().map(String::as_str).chain(["4 unsound files"])));
    let recover = ["recover", "--yes", "--data-dir", directory.to_str().unwrap()];
    let damaged = contents(&directory);
    quorlog().run(&recover).fails(1, &[&names[3]]);
    assert!(contents(&directory) == damaged);

    let missing = directory.join("missing");
    quorlog().run(&["verify", "--data-dir", missing.to_str().unwrap()]).fails(1, &["missing"]);
    assert!(!missing.exists());
}

#[test]
fn a_flipped_bit_in_the_directory_s_marker_is_mended() {
    let mut cluster = quorlog().cluster(1, &[]);
    let node = &mut cluster.nodes[0];
    let marker = node.data_dir().join("QUORLOG");
    let whole = fs::read(&marker).unwrap();
    for (offset, bit) in [(0, 1), (12, 32), (whole.len() - 2, 2), (whole.len() - 1, 128)] {
        let mut damaged = whole.clone();
        damaged[offset] ^= bit;
        fs::write(&marker, damaged).unwrap();
        node.restart();
        assert_eq!(fs::read(&marker).unwrap(), whole);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_nodes_with_different_bad_blocks_mend_each_other_while_the_third_is_far_behind() {
    let mut cluster = quorlog().cluster(3, &[&SMALL_FILES[..], &["--scrub-pause=1ms"]].concat());
    cluster.nodes[2].kill();
    let load = Load::start(&cluster.nodes[..2]);
    load.advance_by(2000);
    let acknowledged = load.finish(&[]).await;
    for (node, offset) in cluster.nodes.iter_mut().zip([100, 700]) {
        node.kill();
        let segment = files(&node.data_dir(), "segment-").into_keys().next().unwrap();
        fs::File::options().write(true).open(segment).unwrap().write_all_at(&[0xa5; 64], offset).unwrap();
    }
    cluster.nodes.iter_mut().for_each(Node::start);
    for node in cluster.nodes.iter_mut().rev() {
        node.wait_ready();
    }
    for node in &cluster.nodes[..2] {
        wait_for("a repair", || node.logs().contains("whole again").then_some(()));
    }
    for node in &cluster.nodes {
        assert!(stored(node).await == acknowledged);
    }
}

/// A killed lone node that has acknowledged 44 events, its WAL, and where the last write to that ends.
async fn lone_node_with_events() -> (Node, fs::File, u64) {
    let mut node = quorlog().cluster(1, &[]).nodes.remove(0);
    let client = node.client();
    for number in 0..44 {
        client.append("l", crate::event(number)).await.unwrap();
    }
    node.kill();
    let wal = files(&node.data_dir(), "wal-").into_keys().next_back().unwrap();
    let end =
        (fs::read(&wal).unwrap().iter().rposition(|byte| *byte != 0).unwrap() as u64).next_multiple_of(512);
    (node, fs::File::options().write(true).open(wal).unwrap(), end)
}

async fn count(node: &Node) -> u64 {
    node.client().log("l").await.unwrap().head.0
}

#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_that_zeroes_or_half_garbles_the_page_being_written_loses_nothing() {
    for bytes in [&[0; 4096][..], &[0xa5; 512]] {
        let (mut node, wal, end) = lone_node_with_events().await;
        wal.write_all_at(bytes, end - end % bytes.len() as u64).unwrap();
        node.restart();
        assert_eq!(count(&node).await, 44);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn recover_drops_a_garbled_last_write_and_no_other() {
    let (mut node, wal, end) = lone_node_with_events().await;
    wal.write_all_at(&[0xa5; 512], end - 512).unwrap();
    Process::spawn(&mut node.serve_command()).wait().fails(1, &["drops that write alone"]);
    let told = quorlog().run(&["recover", "--yes", "--data-dir", node.data_dir().to_str().unwrap()]).text();
    assert!(told.contains("its last write is garbled"));
    node.restart();
    assert_eq!(count(&node).await, 43);
}
