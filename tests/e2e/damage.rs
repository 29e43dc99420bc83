//! Flipped bits in each kind of file: `verify` names them, and a node with peers mends them.

use std::path::PathBuf;

use quorlog_tests::{Finished, Node, wait_for};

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
    for (kind, repairs) in ["segment-", "run-", "manifest"].into_iter().zip(1..) {
        // The files of a store at rest stay as they are, so only the scrub can meet the damage.
        let mut earlier = None;
        let chosen = wait_for("the store to rest", || {
            std::thread::sleep(std::time::Duration::from_millis(300));
            let now = Some(files(&node.data_dir(), ""));
            (std::mem::replace(&mut earlier, now) == earlier).then(|| files(&node.data_dir(), kind))
        });
        let installed = node.status()["checkpoints_installed"].as_u64().unwrap();
        let since = node.logs().len();
        let name = flip(chosen.keys().next().unwrap());
        wait_for_log(node, since, &name);
        let mended = || node.status()["checkpoints_installed"].as_u64().unwrap() > installed;
        wait_for(&format!("repair {repairs}"), || mended().then_some(()));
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
