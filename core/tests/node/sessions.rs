use quorlog_core::Version;
use quorlog_core::logs::{ArchiveLog, TrimLog};
use quorlog_core::model::{Condition, Position};
use quorlog_core::sessions::{self, OpenSession, Opened, Resume, SessionStep};

use super::versions::{install, old_cluster};
use super::*;

fn open(cluster: &mut Cluster) -> Opened {
    open_as(cluster, false)
}

fn open_as(cluster: &mut Cluster, lasting: bool) -> Opened {
    match cluster.write(0, OpenSession { log: LogRef::or_create(LOG), name: "s".into(), lasting }) {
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
    let reopen = OpenSession { log: LogRef::existing(LOG), name: "s".into(), lasting: false };
    let asked = [append(1), append(2), append(2), append(3), reopen.into(), append(4)];
    let [_, _, retried, _, reopened, fenced] =
        asked.map(|command| cluster.begin_write(0, command)).map(|id| cluster.answer(id));
    assert_eq!([position(retried), position(fenced)], [Ok(1), Err(Reason::Fenced)]);
    assert!(matches!(reopened, Ok(Outcome::Opened(Opened { last_seq_no: 3, events: 3, .. }))));
}

#[test]
fn an_append_sees_a_change_to_its_log_that_comes_before_it_in_its_own_entry() {
    let mut cluster = Cluster::found(1, Limits::default());
    let session = open(&mut cluster);
    let append = |seq_no| Command::from(step(&session, seq_no, "a"));
    let asked = [append(1), ArchiveLog { log: LogRef::existing(LOG) }.into(), append(2)];
    let [first, _, second] =
        asked.map(|command| cluster.begin_write(0, command)).map(|id| cluster.answer(id));
    assert_eq!([position(first), position(second)], [Ok(0), Err(Reason::ReadOnly)]);
}

#[test]
fn other_events_under_a_used_seq_no_are_refused() {
    let mut cluster = Cluster::found(1, Limits::default());
    let session = open(&mut cluster);
    store(&mut cluster, 0, step(&session, 1, "a")).unwrap();
    let longer =
        Append { events: PackedEvents::of(&[event("a"), Event::default()]), ..step(&session, 1, "a") };
    for other in [step(&session, 1, "b"), longer] {
        assert_eq!(store(&mut cluster, 0, other), Err(Reason::FailedPrecondition));
    }
    assert_eq!(store(&mut cluster, 0, step(&session, 1, "a")), Ok(0));
    assert_eq!(store(&mut cluster, 0, step(&session, 2, "b")), Ok(1));
}

/// Whether the session would go on with an input of one event for each letter.
fn resumes(cluster: &mut Cluster, letters: &str) -> bool {
    let opened = open_as(cluster, true);
    let older = sessions::older_digest(&cluster.read(0).unwrap(), opened.log.log, &"s".into()).unwrap();
    let mut resume = Resume::new(opened.events, &[older, opened.digest]);
    let mut input = letters.chars().map(|letter| event(&letter.to_string())).collect();
    resume.skip(&mut input).and_then(|()| resume.finish()).is_ok()
}

#[test]
fn a_session_of_format_1_knows_its_input_before_and_after_the_rise() {
    let mut cluster = old_cluster();
    let session = open(&mut cluster);
    store(&mut cluster, 0, step(&session, 1, "a")).unwrap();
    store(&mut cluster, 0, append("another writer's")).unwrap();
    store(&mut cluster, 0, step(&session, 2, "b")).unwrap();
    assert_eq!(store(&mut cluster, 0, step(&session, 2, "x")), Ok(2), "format 1 goes by the number alone");
    assert_eq!(["abc", "xbc", "axc"].map(|input| resumes(&mut cluster, input)), [true, false, false]);

    (0..3).for_each(|node| install(&mut cluster, node, Version(2)));
    cluster.run_for(100);
    let session = open_as(&mut cluster, true);
    store(&mut cluster, 0, step(&session, 3, "c")).unwrap();
    assert_eq!(["abcd", "xbcd", "abxd"].map(|input| resumes(&mut cluster, input)), [true, false, false]);
}

#[test]
fn a_session_that_stays_open_across_the_rise_digests_what_it_stores_after_that() {
    let mut cluster = old_cluster();
    let session = open_as(&mut cluster, true);
    store(&mut cluster, 0, step(&session, 1, "a")).unwrap();
    (0..3).for_each(|node| install(&mut cluster, node, Version(2)));
    cluster.run_for(100);
    for (seq_no, text) in [(2, "b"), (3, "c")] {
        store(&mut cluster, 0, step(&session, seq_no, text)).unwrap();
    }
    let digest = open_as(&mut cluster, true).digest;
    assert_eq!((digest.from, digest.events), (1, 2));
}

#[test]
fn a_session_that_becomes_lasting_knows_its_earlier_input_too() {
    let mut cluster = Cluster::found(1, Limits::default());
    for (seq_no, text, lasting) in [(1, "a", false), (2, "b", true), (3, "c", false)] {
        let session = open_as(&mut cluster, lasting);
        store(&mut cluster, 0, step(&session, seq_no, text)).unwrap();
    }
    let digest = open(&mut cluster).digest;
    assert_eq!((digest.from, digest.events), (1, 2));
    assert_eq!(["abcd", "xbcd", "abxd"].map(|input| resumes(&mut cluster, input)), [true, false, false]);
}

#[test]
fn a_lasting_session_and_an_agents_stay_while_the_log_keeps_their_events() {
    let mut cluster = Cluster::found(1, Limits { session_idle_ms: 1000, ..Limits::default() });
    let log = LogRef::or_create(LOG);
    for name in ["s", "unused"] {
        cluster.write(0, OpenSession { log: log.clone(), name: name.into(), lasting: true }).unwrap();
    }
    let session = open(&mut cluster);
    store(&mut cluster, 0, step(&session, 1, "a")).unwrap();
    let agent = quorlog_core::ingest::OpenAgent { log: log.clone(), session: Some("agent".into()) };
    let mut chain = ingest::try_open(&mut cluster, agent).unwrap();
    ingest::send_numbers(&mut cluster, &mut chain, &[1]).unwrap();
    for (below, left) in [(0, &["agent", "s"][..]), (1, &["agent"]), (2, &[])] {
        cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(below) }).unwrap();
        cluster.run_for(5000);
        let found = sessions::list(&cluster.read(0).unwrap(), &log, "", 10).unwrap();
        assert_eq!(Vec::from_iter(found.into_iter().map(|(name, _)| name)), left);
    }
}
