use quorlog_core::model::{Condition, Position};
use quorlog_core::sessions::{OpenSession, Opened, SessionStep};

use super::*;

fn open(cluster: &mut Cluster) -> Opened {
    match cluster.write(0, OpenSession { log: LogRef::or_create(LOG), name: "s".into() }) {
        Ok(Outcome::Opened(opened)) => opened,
        other => panic!("not opened: {other:?}"),
    }
}

fn step(opened: &Opened, seq_no: u64, text: &str) -> Append {
    let session = Some(SessionStep { name: "s".into(), epoch: opened.epoch, seq_no, chained: true });
    Append { session, ..append(text) }
}

#[test]
fn a_retry_gets_its_first_answer_and_never_conflicts_with_itself() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let session = open(&mut cluster);
    let only_first = Append { condition: Some(Condition::default()), ..step(&session, 1, "a") };
    for node in 0..3 {
        assert_eq!(store(&mut cluster, node, only_first.clone()), Ok(0));
    }
    assert_eq!(payloads(&mut cluster, 0), ["a"]);
}

#[test]
fn opening_again_fences_the_earlier_holder_but_keeps_its_answers() {
    let mut cluster = Cluster::found(1, Limits::default());
    let old = open(&mut cluster);
    store(&mut cluster, 0, step(&old, 1, "a")).unwrap();
    let new = open(&mut cluster);
    assert_eq!((new.last_seq_no, new.events), (1, 1));
    assert_eq!(store(&mut cluster, 0, step(&old, 2, "b")), Err(Reason::Fenced));
    assert_eq!(store(&mut cluster, 0, step(&new, 3, "d")), Err(Reason::OutOfOrder));
    assert_eq!(store(&mut cluster, 0, step(&new, 2, "c")), Ok(1));
    assert_eq!(store(&mut cluster, 0, step(&old, 1, "a")), Ok(0));
    assert_eq!(store(&mut cluster, 0, step(&old, 2, "b")), Err(Reason::Fenced));
}

#[test]
fn an_oversized_append_uses_its_seq_no_and_halts_a_chain() {
    let mut cluster = Cluster::found(1, Limits { event_bytes: 200, ..Limits::default() });
    let session = open(&mut cluster);
    assert_eq!(store(&mut cluster, 0, step(&session, 1, &"x".repeat(200))), Err(Reason::LimitExceeded));
    assert_eq!(store(&mut cluster, 0, step(&session, 2, "a")), Err(Reason::FailedPrecondition));
    let reopened = open(&mut cluster);
    assert_eq!(store(&mut cluster, 0, step(&reopened, 3, "a")), Ok(0));
}

#[test]
fn a_retry_older_than_the_kept_answers_is_unknown() {
    let mut cluster = Cluster::found(1, Limits { session_results: 2, ..Limits::default() });
    let session = open(&mut cluster);
    for seq_no in 1..=3 {
        store(&mut cluster, 0, step(&session, seq_no, "a")).unwrap();
    }
    assert_eq!(store(&mut cluster, 0, step(&session, 2, "a")), Ok(1));
    assert!(matches!(cluster.write(0, step(&session, 1, "a")), Err(Failure::Unknown(_))));
}

#[test]
fn a_session_expires_only_when_idle() {
    let mut cluster = Cluster::found(1, Limits { session_idle_ms: 1000, ..Limits::default() });
    let session = open(&mut cluster);
    for seq_no in 1..=3 {
        cluster.run_for(700);
        assert_eq!(
            store(&mut cluster, 0, step(&session, seq_no, "a")).map(Position),
            Ok(Position(seq_no - 1))
        );
    }
    cluster.run_for(1100);
    assert_eq!(store(&mut cluster, 0, step(&session, 4, "a")), Err(Reason::SessionExpired));
    open(&mut cluster);
    assert_eq!(store(&mut cluster, 0, step(&session, 1, "a")), Err(Reason::SessionExpired));
}

#[test]
fn every_kept_answer_is_found_however_the_appends_were_batched() {
    for (kept, together) in [(1, 1), (16, 7), (17, 16), (40, 100)] {
        let mut cluster = Cluster::found(1, Limits { session_results: kept, ..Limits::default() });
        let (session, mut last) = (open(&mut cluster), 0);
        let command = |seq_no| step(&session, seq_no, "a");
        while last < 100 {
            let seq_nos = last + 1..=last + together;
            let asked: Vec<_> = seq_nos.map(|seq_no| cluster.begin_write(0, command(seq_no))).collect();
            asked.into_iter().for_each(|id| drop(cluster.answer(id).unwrap()));
            last += together;
            for seq_no in 1..=last {
                match cluster.write(0, command(seq_no)) {
                    answer if last - seq_no < kept.into() => assert_eq!(position(answer), Ok(seq_no - 1)),
                    answer => assert!(matches!(answer, Err(Failure::Unknown(_))), "{answer:?}"),
                }
            }
        }
    }
}

#[test]
fn a_retry_and_a_reopening_see_the_appends_before_them_in_their_own_entry() {
    let mut cluster = Cluster::found(1, Limits::default());
    let session = open(&mut cluster);
    let append = |seq_no| Command::from(step(&session, seq_no, "a"));
    let reopen = OpenSession { log: LogRef::existing(LOG), name: "s".into() };
    let asked = [append(1), append(2), append(2), append(3), reopen.into(), append(4)];
    let [_, _, retried, _, reopened, fenced] =
        asked.map(|command| cluster.begin_write(0, command)).map(|id| cluster.answer(id));
    assert_eq!([position(retried), position(fenced)], [Ok(1), Err(Reason::Fenced)]);
    assert!(matches!(reopened, Ok(Outcome::Opened(Opened { last_seq_no: 3, events: 3, .. }))));
}
