//! Idempotency keys.

use quorlog_core::Version;
use quorlog_core::model::Condition;
use quorlog_core::schemas::{AddVersion, EnforceSubject, SchemaType};

use super::versions::{install, old_cluster};
use super::*;

fn keyed(key: &str, text: &str) -> Append {
    let mut append = append(text);
    (append.key, append.condition) = (Some(key.into()), (text == "first").then(Condition::default));
    append
}

#[test]
fn a_key_gets_its_first_answer_on_any_node_and_a_refusal_leaves_it_free() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    for node in 0..3 {
        assert_eq!(store(&mut cluster, node, keyed("k1", "first")), Ok(0));
    }
    assert_eq!(store(&mut cluster, 1, keyed("k1", "other")), Err(Reason::AlreadyExists));
    assert!(matches!(store(&mut cluster, 1, keyed("k2", "first")), Err(Reason::ConditionNotMet { .. })));
    assert_eq!(store(&mut cluster, 2, keyed("k2", "second")), Ok(1));
    assert_eq!(store(&mut cluster, 2, keyed("", "third")), Err(Reason::Invalid));
    assert_eq!(payloads(&mut cluster, 0), ["first", "second"]);
}

#[test]
fn a_retry_is_not_judged_by_a_later_schema() {
    let mut cluster = Cluster::found(1, Limits::default());
    store(&mut cluster, 0, keyed("k1", "text")).unwrap();
    cluster.write(0, AddVersion::new("s", SchemaType::JsonSchema, r#"{"type": "integer"}"#, None)).unwrap();
    cluster.write(0, EnforceSubject { log: LogRef::existing(LOG), subject: "s".into() }).unwrap();
    assert_eq!(store(&mut cluster, 0, keyed("k1", "text")), Ok(0));
    assert_eq!(store(&mut cluster, 0, keyed("k2", "text")), Err(Reason::Invalid));
}

#[test]
fn a_key_lasts_as_long_as_an_idle_session() {
    let mut cluster = Cluster::found(1, Limits { session_idle_ms: 5000, ..Limits::default() });
    for (wait_ms, position) in [(0, 0), (4000, 0), (2000, 1)] {
        cluster.run_for(wait_ms);
        assert_eq!(store(&mut cluster, 0, keyed("k", "a")), Ok(position));
    }
}

#[test]
fn a_key_is_refused_until_the_cluster_can_keep_it() {
    let mut cluster = old_cluster();
    install(&mut cluster, 0, Version(2));
    assert_eq!(store(&mut cluster, 0, keyed("k", "a")), Err(Reason::FailedPrecondition));
    (1..3).for_each(|node| install(&mut cluster, node, Version(2)));
    cluster.run_for(100);
    assert_eq!([0, 1].map(|node| store(&mut cluster, node, keyed("k", "a"))), [Ok(0); 2]);
}
