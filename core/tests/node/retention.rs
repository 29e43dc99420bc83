//! Trimming by age and size.

use quorlog_core::failure::Reason;
use quorlog_core::limits::Limits;
use quorlog_core::logs::{self, DestroyLog, LogInfo, LogRef, REVIEW_PAUSE_MS, Retention, SetRetention};
use quorlog_core::{Command, TakeCheckpoint};

use crate::cluster::Cluster;
use crate::{LOG, append, payloads, store};

fn retain(max_age_ms: Option<u64>, max_bytes: Option<u64>) -> Command {
    SetRetention { log: LogRef::or_create(LOG), retention: Retention { max_age_ms, max_bytes } }.into()
}

fn info(cluster: &mut Cluster) -> LogInfo {
    logs::lookup(&cluster.read(0).unwrap(), &LogRef::existing(LOG)).unwrap().unwrap()
}

fn assert_rests(cluster: &mut Cluster) {
    cluster.run_for(3 * REVIEW_PAUSE_MS);
    let applied = cluster.status(0).applied;
    cluster.run_for(20_000);
    assert_eq!(cluster.status(0).applied, applied, "a log at rest costs entries");
}

#[test]
fn events_go_when_they_are_old_and_an_empty_log_wakes_for_the_next() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    cluster.write(0, retain(Some(5000), None)).unwrap();
    for _ in 0..2 {
        store(&mut cluster, 0, append("old")).unwrap();
        cluster.run_for(3000);
        store(&mut cluster, 1, append("young")).unwrap();
        cluster.run_for(1900);
        assert_eq!(payloads(&mut cluster, 2), ["old", "young"]);
        cluster.run_for(200);
        assert_eq!(payloads(&mut cluster, 2), ["young"]);
        cluster.run_for(3000);
        assert_eq!(info(&mut cluster).bytes, 0);
        assert_rests(&mut cluster);
        cluster.start(0).unwrap();
        cluster.wait_until_ready(0);
    }
}

#[test]
fn a_log_keeps_the_newest_events_that_fit_and_always_the_last() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    store(&mut cluster, 0, append("00")).unwrap();
    let event_bytes = info(&mut cluster).bytes;
    cluster.write(0, retain(None, Some(3 * event_bytes))).unwrap();
    cluster.write(0, TakeCheckpoint).unwrap();
    assert_rests(&mut cluster);
    cluster.start(0).unwrap();
    for number in 10..99 {
        store(&mut cluster, 0, append(&number.to_string())).unwrap();
    }
    assert_rests(&mut cluster);
    assert_eq!(payloads(&mut cluster, 0), ["96", "97", "98"]);

    let large = "x".repeat(500);
    store(&mut cluster, 0, append(&large)).unwrap();
    assert_rests(&mut cluster);
    assert_eq!(payloads(&mut cluster, 0), [large]);
}

#[test]
fn a_policy_ends_with_its_removal_or_its_log() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    assert_eq!(cluster.write(0, retain(Some(0), None)).unwrap_err().reason(), Some(Reason::Invalid));
    for end in [retain(None, None), DestroyLog { log: LogRef::existing(LOG) }.into()] {
        cluster.write(0, retain(Some(500), Some(1))).unwrap();
        store(&mut cluster, 0, append("first")).unwrap();
        cluster.write(0, end).unwrap();
        store(&mut cluster, 0, append("second")).unwrap();
        let before = payloads(&mut cluster, 0);
        assert_rests(&mut cluster);
        assert_eq!(payloads(&mut cluster, 0), before);
    }
}
