//! Backups, and a cluster's `history`, in a real S3 server. These need SeaweedFS, so `.ci/run` has a step for them.

mod history;
mod s3;

use std::time::Duration;

use quorlog_tests::{Cluster, Finished, Node, Process, wait_for};
use serde_json::Value;

use self::s3::{BUCKET, S3, Trouble};
use crate::quorlog;

struct Site {
    s3: S3,
    cluster: Cluster,
}

impl Site {
    fn new(nodes: usize) -> Self {
        let s3 = S3::start();
        Self { cluster: quorlog().with_env(s3.env()).cluster(nodes, &["--segment-bytes=128KiB"]), s3 }
    }

    /// In `line`, PLACE stands for the bucket and a prefix.
    fn spawn(&self, line: &str) -> Process {
        let line = line.replace("PLACE", &format!("s3://{BUCKET}/nightly/quorlog"));
        Process::spawn(&mut self.cluster.command(&Vec::from_iter(line.split(' '))))
    }

    fn run(&self, line: &str) -> Finished {
        self.spawn(line).wait()
    }

    /// Adds about 500 kB that do not compress.
    fn fill(&self) {
        let mut dice =
            fastrand::Rng::with_seed(self.run("log list").stdout.iter().map(|byte| u64::from(*byte)).sum());
        let line = |_| String::from_iter((0..1000).map(|_| dice.alphanumeric()).chain(['\n']));
        self.cluster.pipe(String::from_iter((0..500).map(line)), &["append", "orders"]).ok();
    }

    /// The backup's index, and what it holds.
    fn back_up(&self) -> (Value, String) {
        (self.run("backup PLACE --output json").json()["index"].clone(), self.run("read orders").text())
    }

    fn check(&self, (index, lines): &(Value, String)) {
        let mut node = Node::new(&quorlog(), "restored");
        self.run(&format!("restore PLACE --index {index} --data-dir {}", node.data_dir().display())).ok();
        node.restart();
        assert!(node.run(&["read", "orders"]).text() == *lines, "backup {index} differs");
    }
}

#[test]
#[ignore = "it needs SeaweedFS"]
fn a_destroyed_log_comes_back_from_the_bucket_into_the_running_cluster() {
    let site = Site::new(3);
    site.fill();
    let (_, lines) = site.back_up();
    site.run("log destroy orders").ok();
    // The nightly run after the mistake.
    site.run("backup PLACE --keep 7").ok();
    site.run("restore PLACE --log orders --as orders-back").ok();
    assert!(site.run("read orders-back").text() == lines);

    assert_eq!(site.run("backup list PLACE --output json").json_lines().len(), 2);
    site.run(&format!("backup s3://{BUCKET}/nightly")).fails(1, &["foreign"]);
    site.run("backup s3://no-such-bucket/q").fails(1, &["no-such-bucket"]);
    site.run("verify PLACE/typo").fails(1, &["no quorlog backup"]);
    let mut stranger = site.cluster.command(&["backup", &format!("s3://{BUCKET}/other")]);
    let refused =
        Process::spawn(stranger.env("AWS_SECRET_ACCESS_KEY", "wrong-secret")).wait().fails(1, &["403"]);
    assert!(!refused.stderr.contains("wrong-secret"));
    assert_eq!(site.run("backup PLACE --keep 1 --output json").json()["deleted"], 2);
    site.run("verify PLACE").ok();
}

#[test]
#[ignore = "it needs SeaweedFS"]
fn a_backup_that_is_killed_anywhere_leaves_the_earlier_ones_whole_and_is_resumed() {
    let site = Site::new(1);
    site.fill();
    let first = site.back_up();
    site.fill();
    // Each try gets further than the last, since it finds what that one stored.
    for (kills, bytes) in (0..).zip((0..).step_by(9_000)) {
        site.s3.after(bytes, Trouble::Stall);
        let mut backup = site.spawn("backup PLACE --output json");
        wait_for("a stall or the end", || {
            (site.s3.relay.lock().has_struck || !backup.is_running()).then_some(())
        });
        if !site.s3.relay.lock().has_struck {
            let made = backup.wait().json();
            assert!(
                kills > 10 && made["fetched_bytes"].as_u64() < Some(250_000),
                "after {kills} kills: {made}"
            );
            break;
        }
        drop(backup);
        site.s3.after(0, Trouble::None);
        site.run("verify PLACE").ok();
    }
    site.s3.after(0, Trouble::None);
    site.check(&site.back_up());
    site.check(&first);
}

#[test]
#[ignore = "it needs SeaweedFS"]
fn a_store_that_fails_or_is_slow_harms_no_backup() {
    let (site, mut made) = (Site::new(1), Vec::new());
    for (trouble, is_overcome) in [
        (Trouble::None, Some(true)),
        (Trouble::Refuse("503 Slow Down", true), Some(true)),
        (Trouble::Refuse("403 Forbidden", false), Some(false)),
        (Trouble::Slow(Duration::from_millis(100)), Some(true)),
        (Trouble::Cut, Some(true)),
        // The server may refuse what was changed on its way, or the backup find that it reads back differently.
        (Trouble::Flip, None),
    ] {
        site.fill();
        site.s3.after(100_000, trouble);
        let ended = site.run("backup PLACE --output json");
        assert_eq!(site.s3.relay.lock().has_struck, trouble != Trouble::None);
        assert!(
            is_overcome.is_none_or(|is_so| is_so == (ended.code == Some(0))),
            "{trouble:?}: {}",
            ended.stderr
        );
        site.s3.after(0, Trouble::None);
        if ended.code == Some(0) {
            made.push((ended.json()["index"].clone(), site.run("read orders").text()));
        }
        site.run("verify PLACE").ok();
    }
    assert_eq!(site.run("backup list PLACE --output json").json_lines().len(), made.len());
    made.iter().for_each(|backup| site.check(backup));
}
