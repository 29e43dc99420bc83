//! Series of appends.

use quorlog_core::model::{Condition, RaftIndex};
use quorlog_core::schemas::{AddVersion, EnforceSubject, SchemaType};
use quorlog_core::sessions::SeriesStep;
use quorlog_core::tokens::{CreateToken, Grant, Right, SecretHash};
use quorlog_core::{Guard, Guarded, Version};

use super::versions::{install, old_cluster};
use super::*;

/// The first step of a series that begins now.
fn begin(cluster: &mut Cluster) -> SeriesStep {
    SeriesStep { since: cluster.read(0).unwrap().applied().index, id: 7, seq_no: 1 }
}

fn at(first: SeriesStep, seq_no: u64, text: &str) -> Append {
    let mut append = append(text);
    append.series = Some(SeriesStep { seq_no, ..first });
    append.condition = (text == "first").then(Condition::default);
    append
}

#[test]
fn the_latest_step_gets_its_first_answer_on_any_node_and_an_earlier_one_stores_nothing() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let series = begin(&mut cluster);
    for node in 0..3 {
        assert_eq!(store(&mut cluster, node, at(series, 1, "first")), Ok(0));
    }
    assert_eq!(store(&mut cluster, 1, at(series, 1, "other")), Err(Reason::FailedPrecondition));
    let mut elsewhere = at(series, 1, "first");
    elsewhere.log = LogRef::or_create("another");
    assert_eq!(store(&mut cluster, 1, elsewhere), Err(Reason::FailedPrecondition));

    assert_eq!(store(&mut cluster, 2, at(series, 3, "second")), Ok(1));
    for seq_no in [1, 2] {
        assert!(matches!(cluster.write(0, at(series, seq_no, "late")), Err(Failure::Unknown(_))));
    }
    assert_eq!(payloads(&mut cluster, 0), ["first", "second"]);
}

#[test]
fn a_refused_step_stays_refused_when_its_cause_has_gone() {
    let mut cluster = Cluster::found(1, Limits::default());
    let mut early = at(begin(&mut cluster), 1, "early");
    early.log = LogRef::existing(LOG);
    let refusal = store(&mut cluster, 0, early.clone()).unwrap_err();
    store(&mut cluster, 0, append("maker")).unwrap();
    assert_eq!(store(&mut cluster, 0, early), Err(refusal));
}

#[test]
fn a_retry_is_not_judged_by_a_later_schema_but_the_next_step_is() {
    let mut cluster = Cluster::found(1, Limits::default());
    let series = begin(&mut cluster);
    store(&mut cluster, 0, at(series, 1, "text")).unwrap();
    cluster.write(0, AddVersion::new("s", SchemaType::JsonSchema, r#"{"type": "integer"}"#, None)).unwrap();
    cluster.write(0, EnforceSubject { log: LogRef::existing(LOG), subject: "s".into() }).unwrap();
    assert_eq!(store(&mut cluster, 0, at(series, 1, "text")), Ok(0));
    assert_eq!(store(&mut cluster, 0, at(series, 2, "text")), Err(Reason::Invalid));
}

#[test]
fn a_caller_with_another_token_has_another_series() {
    let mut cluster = Cluster::found(1, Limits::default());
    let series = begin(&mut cluster);
    for (position, name) in (0..).zip(["a", "b"]) {
        let (secret, grants) = (SecretHash::of(name), vec![Grant::new(Right::Write, LOG)]);
        cluster.write(0, CreateToken { name: name.into(), secret, grants }).unwrap();
        let guard = Guard { token: Some(secret), call: None };
        let step = Guarded { guard, command: at(series, 1, "same").into() };
        assert_eq!(
            [step.clone(), step].map(|step| super::position(cluster.write(0, step))),
            [Ok(position); 2]
        );
    }
}

#[test]
fn a_series_lasts_while_it_is_used_and_cannot_begin_again_once_it_has_expired() {
    let mut cluster = Cluster::found(1, Limits { session_idle_ms: 5000, ..Limits::default() });
    let series = begin(&mut cluster);
    for (wait_ms, seq_no, answer) in
        [(0, 1, Ok(0)), (4000, 2, Ok(1)), (4000, 2, Ok(1)), (2000, 2, Err(Reason::SessionExpired))]
    {
        cluster.run_for(wait_ms);
        assert_eq!(store(&mut cluster, 0, at(series, seq_no, "a")), answer);
    }
    let foreign = SeriesStep { since: RaftIndex(u64::MAX), ..series };
    assert_eq!(store(&mut cluster, 0, at(foreign, 1, "a")), Err(Reason::SessionExpired));
    let successor = begin(&mut cluster);
    assert_eq!(store(&mut cluster, 0, at(successor, 1, "a")), Ok(2));
}

#[test]
fn a_series_is_refused_beside_a_key_and_until_the_cluster_can_keep_it() {
    let mut cluster = old_cluster();
    install(&mut cluster, 0, Version(2));
    let series = begin(&mut cluster);
    assert_eq!(store(&mut cluster, 0, at(series, 1, "a")), Err(Reason::FailedPrecondition));
    (1..3).for_each(|node| install(&mut cluster, node, Version(2)));
    cluster.run_for(100);
    let mut keyed = at(series, 1, "a");
    keyed.key = Some("k".into());
    assert_eq!(store(&mut cluster, 0, keyed), Err(Reason::Invalid));
    assert_eq!([0, 1].map(|node| store(&mut cluster, node, at(series, 1, "a"))), [Ok(0); 2]);
}
