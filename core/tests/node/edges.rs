use quorlog_core::edges::{self, Admission, Declaration, DeleteEdge, RegisterEdge, Registered, ResetEdge};
use quorlog_core::failure::Thing;
use quorlog_core::ingest::{Chain, Mark, OpenTopic};
use quorlog_core::logs::DestroyLog;

use super::ingest::{send_numbers, try_open};
use super::*;

const UNREGISTERED: Reason = Reason::NotFound(Thing::Log);

fn register(cluster: &mut Cluster, topics: &[&str]) -> (u64, Vec<Admission>) {
    let topics = topics.iter().map(|&topic| Declaration { topic: topic.into(), subject: None });
    match cluster.write(0, RegisterEdge { edge: "e".into(), topics: topics.collect() }) {
        Ok(Outcome::Registered(Registered { version, topics })) => (version, topics),
        other => panic!("not registered: {other:?}"),
    }
}

fn open(cluster: &mut Cluster, topic: &str) -> Result<Chain, Reason> {
    try_open(cluster, OpenTopic { topic: topic.into() })
}

fn removed_since(cluster: &mut Cluster, knows: u64) -> (u64, Vec<String>) {
    let (version, topics) = edges::changes(&cluster.read(0).unwrap(), &"e".into(), knows).unwrap();
    assert!(topics.iter().all(|(_, topic)| topic.removed));
    (version, topics.into_iter().map(|(name, _)| name).collect())
}

#[test]
fn the_version_rises_only_when_the_topics_change() {
    let mut cluster = Cluster::found(1, Limits::default());
    assert_eq!(register(&mut cluster, &[]), (1, vec![]));
    assert_eq!(register(&mut cluster, &["/e/a", "/e/b"]), (2, vec![Admission::Created; 2]));
    assert_eq!(register(&mut cluster, &["/e/b", "/e/a", "/e/a"]), (2, vec![Admission::Found; 3]));
    assert_eq!(register(&mut cluster, &["/e/a", "/other/b"]).0, 3);
    assert_eq!(open(&mut cluster, "/e/b"), Err(UNREGISTERED));
}

#[test]
fn a_topic_past_the_limit_on_logs_is_refused_alone() {
    let mut cluster = Cluster::found(1, Limits { logs: 1, ..Limits::default() });
    let (_, topics) = register(&mut cluster, &["/e/a", "/e/b"]);
    assert!(
        matches!(&topics[..], [Admission::Created, other] if other.refusal().unwrap().contains("max-logs"))
    );
    assert_eq!(open(&mut cluster, "/e/b"), Err(UNREGISTERED));
}

#[test]
fn changes_are_told_since_any_version() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    register(&mut cluster, &["/e/a", "/e/b", "/e/c"]);
    for topic in ["/e/b", "/e/a"] {
        cluster.write(0, DestroyLog { log: LogRef::existing(topic) }).unwrap();
    }
    let both = (3, vec!["/e/a".to_owned(), "/e/b".to_owned()]);
    assert_eq!(removed_since(&mut cluster, 1), both);
    assert_eq!(removed_since(&mut cluster, 2), (3, vec!["/e/a".to_owned()]));
    assert_eq!(removed_since(&mut cluster, 3), (3, vec![]));
    assert_eq!(removed_since(&mut cluster, 99), both);
    register(&mut cluster, &["/e/a", "/e/c"]);
    assert_eq!(removed_since(&mut cluster, 1), (4, vec![]));
}

#[test]
fn an_edges_mark_outlives_idleness_and_a_dropped_topic() {
    let mut cluster = Cluster::found(1, Limits { session_idle_ms: 100, ..Limits::default() });
    register(&mut cluster, &["/e/a"]);
    let mut chain = open(&mut cluster, "/e/a").unwrap();
    send_numbers(&mut cluster, &mut chain, &[4]).unwrap();
    register(&mut cluster, &[]);
    assert_eq!(send_numbers(&mut cluster, &mut chain, &[5]), Err(UNREGISTERED));
    cluster.run_for(1000);
    register(&mut cluster, &["/e/a"]);
    assert_eq!(open(&mut cluster, "/e/a").unwrap().found(), Some(Mark::of(4)));
}

#[test]
fn resetting_or_deleting_clears_every_mark_and_stops_late_batches() {
    for command in
        [Command::from(ResetEdge { edge: "e".into(), topic: None }), DeleteEdge { edge: "e".into() }.into()]
    {
        let mut cluster = Cluster::found(1, Limits::default());
        register(&mut cluster, &["/e/a", "/e/dropped"]);
        let mut chains = ["/e/a", "/e/dropped"].map(|topic| open(&mut cluster, topic).unwrap());
        for chain in &mut chains {
            send_numbers(&mut cluster, chain, &[4]).unwrap();
        }
        register(&mut cluster, &["/e/a"]);
        cluster.write(0, command).unwrap();
        register(&mut cluster, &["/e/a", "/e/dropped"]);
        assert_eq!(send_numbers(&mut cluster, &mut chains[0], &[5]), Err(Reason::SessionExpired));
        for topic in ["/e/a", "/e/dropped"] {
            assert_eq!(open(&mut cluster, topic).unwrap().found(), None);
        }
    }
}
