//! A calendar that steps.

use quorlog_core::logs::{Retention, SetRetention};
use quorlog_core::model::Timestamp;
use quorlog_core::sessions::{self, OpenSession};

use super::*;

const YEAR_MS: i64 = 365 * 24 * 60 * 60 * 1000;
const AGE_MS: u64 = 100_000;

/// A lone node with one event, in a log that keeps its events for [`AGE_MS`], and a session.
fn lone_node() -> Cluster {
    let mut cluster = Cluster::found(1, Limits::default());
    let retention = Retention { max_age_ms: Some(AGE_MS), max_bytes: None };
    cluster.write(0, SetRetention { log: LogRef::or_create(LOG), retention }).unwrap();
    cluster.write(0, OpenSession { log: LogRef::existing(LOG), name: "s".into(), lasting: false }).unwrap();
    store(&mut cluster, 0, append("before")).unwrap();
    cluster
}

/// How far the commit time of a new event is from the true time.
fn error_ms(cluster: &mut Cluster, text: &str) -> i64 {
    let Ok(Outcome::Appended(appended)) = cluster.write(0, append(text)) else { panic!("not stored") };
    let (Timestamp(committed), Timestamp(now)) = (appended.committed, cluster.true_time());
    (committed - now).abs()
}

fn assert_all_kept_and_then_expire(cluster: &mut Cluster, texts: &[&str]) {
    cluster.run_for(5000);
    assert_eq!(payloads(cluster, 0), texts);
    sessions::lookup(&cluster.read(0).unwrap(), &LogRef::existing(LOG), &"s".to_owned()).unwrap();
    for _ in 0..2 {
        cluster.run_for(AGE_MS / 2);
    }
    assert_eq!(payloads(cluster, 0), [""; 0]);
}

#[test]
fn a_brief_jump_ahead_has_no_effect_even_across_a_restart() {
    for restarts in [false, true] {
        let mut cluster = lone_node();
        cluster.skew_ms = YEAR_MS;
        if restarts {
            cluster.start(0).unwrap();
        }
        assert!(error_ms(&mut cluster, "during") < 100);
        cluster.skew_ms = 0;
        assert!(error_ms(&mut cluster, "after") < 100);
        assert_all_kept_and_then_expire(&mut cluster, &["before", "during", "after"]);
    }
}

#[test]
fn a_clock_that_is_wrong_from_a_boot_on_deletes_nothing_and_leaves_no_trace_once_mended() {
    for skew_ms in [YEAR_MS, -YEAR_MS] {
        let mut cluster = lone_node();
        (cluster.skew_ms, cluster.boots) = (skew_ms, 1);
        cluster.start(0).unwrap();
        assert!(error_ms(&mut cluster, "during") > YEAR_MS - 100);
        cluster.run_for(5000);
        cluster.skew_ms = 0;
        assert!(error_ms(&mut cluster, "after") < 100);
        assert_all_kept_and_then_expire(&mut cluster, &["before", "during", "after"]);
    }
}

#[test]
fn a_step_that_lasts_is_followed_and_ages_nothing() {
    let mut cluster = lone_node();
    cluster.skew_ms = YEAR_MS;
    for _ in 0..2 {
        cluster.run_for(cluster.timing.clock_doubt_ms / 2 + 100);
    }
    assert!(error_ms(&mut cluster, "after") > YEAR_MS - 100);
    assert_all_kept_and_then_expire(&mut cluster, &["before", "after"]);
}
