//! A decision never rests on part of a history.

use std::sync::Arc;

use quorlog_core::disk::{Disk, Files};
use quorlog_core::groups::{CreateGroup, GroupRef, Kind, Settings, Shared, Start};
use quorlog_core::logs::{
    self, DEFAULT_LOG, DeclareTrimmed, Retention, SetRetention, TrimLog, TrimmedEvents,
};
use quorlog_core::model::{Envelope, Position, Timestamp};
use quorlog_core::read::{Subscription, position_at, position_at_own_time};
use quorlog_core::snapshots::{AddSnapshot, Snapshot};
use quorlog_core::{TakeCheckpoint, Version, backup};

use super::appends::unless_stored;
use super::snapshots::add;
use super::versions::{install, old_cluster};
use super::*;

const TRIMMED: Reason = Reason::Trimmed { tail: Position(1) };

fn log() -> LogRef {
    LogRef::existing(LOG)
}

fn reason<T>(result: Result<T, Failure>) -> Result<T, Reason> {
    result.map_err(|failure| failure.reason().unwrap())
}

fn write(cluster: &mut Cluster, command: impl Into<Command>) -> Result<(), Reason> {
    reason(cluster.write(0, command)).map(drop)
}

fn trim(below: u64) -> Command {
    TrimLog { log: log(), below: Position(below) }.into()
}

fn keep_one() -> Command {
    SetRetention { log: log(), retention: Retention { max_age_ms: None, max_bytes: Some(1) } }.into()
}

fn declare(trimmed: TrimmedEvents) -> Command {
    DeclareTrimmed { log: log(), trimmed }.into()
}

fn with(mut cluster: Cluster, texts: &[&str]) -> Cluster {
    for text in texts {
        store(&mut cluster, 0, append(text)).unwrap();
    }
    cluster
}

fn lone(texts: &[&str]) -> Cluster {
    with(Cluster::found(1, Limits::tiny()), texts)
}

fn upgrade(cluster: &mut Cluster) {
    (0..3).for_each(|node| install(cluster, node, Version(2)));
    cluster.run_for(100);
}

fn request(log: LogRef, from: Option<u64>) -> ScanRequest {
    ScanRequest {
        log,
        query: Query::all(),
        from: from.map(Position),
        limit: None,
        direction: Direction::Forwards,
    }
}

fn positions(mut scan: Scan) -> Vec<u64> {
    scan.next_page(Budget { events: 99, bytes: 1 << 20 })
        .unwrap()
        .iter()
        .map(|stored| stored.position.0)
        .collect()
}

fn for_decision(cluster: &mut Cluster, from: Option<u64>) -> Result<Vec<u64>, Reason> {
    reason(Scan::for_decision(cluster.read(0).unwrap(), request(log(), from), &Limits::default()))
        .map(positions)
}

/// What a read from the snapshot under `key` finds beside it.
fn beside(cluster: &mut Cluster, key: &[u8]) -> Result<Vec<u64>, Reason> {
    let found =
        quorlog_core::snapshots::scan(cluster.read(0).unwrap(), log(), key, Query::all(), &Limits::default());
    reason(found).map(|(_, scan)| positions(scan))
}

#[test]
fn a_trimmed_log_refuses_what_needs_its_whole_history_until_its_admin_forgets_that() {
    for deletion in [trim(1), keep_one()] {
        let mut cluster = lone(&["seat", "other"]);
        write(&mut cluster, deletion).unwrap();
        for _ in 0..2 {
            for start in [None, Some(0)] {
                assert_eq!(store(&mut cluster, 0, unless_stored("seat", start)), Err(TRIMMED));
                assert_eq!(for_decision(&mut cluster, start), Err(TRIMMED));
            }
            assert_eq!(beside(&mut cluster, b"none"), Err(TRIMMED));
            assert_eq!(for_decision(&mut cluster, Some(1)), Ok(vec![1]));
            assert_eq!(payloads(&mut cluster, 0), ["other"]);
            write(&mut cluster, declare(TrimmedEvents::Count)).unwrap();
        }
        write(&mut cluster, declare(TrimmedEvents::Forget)).unwrap();
        for start in [None, Some(0)] {
            assert_eq!(for_decision(&mut cluster, start), Ok(vec![1]));
            let conflict = Reason::ConditionNotMet { position: Position(1) };
            assert_eq!(store(&mut cluster, 0, unless_stored("other", start)), Err(conflict));
        }
        assert_eq!(store(&mut cluster, 0, unless_stored("seat", None)), Ok(2));
        write(&mut cluster, declare(TrimmedEvents::Count)).unwrap();
        assert!(matches!(store(&mut cluster, 0, unless_stored("new", None)), Err(Reason::Trimmed { .. })));
    }
}

#[test]
fn a_log_that_has_judged_a_condition_is_trimmed_only_after_a_declaration() {
    // The condition is met in one log, and not in the other.
    for (deletion, text) in [(trim(1), "new"), (keep_one(), "a")] {
        let mut cluster = lone(&["a", "b"]);
        assert_eq!(store(&mut cluster, 0, unless_stored(text, None)).is_ok(), text == "new");
        assert_eq!(write(&mut cluster, deletion.clone()), Err(Reason::FailedPrecondition));
        write(&mut cluster, trim(0)).unwrap();
        write(&mut cluster, SetRetention { log: log(), retention: Retention::default() }).unwrap();
        assert_eq!(payloads(&mut cluster, 0)[0], "a");
        assert_eq!(write(&mut cluster, declare(TrimmedEvents::Undeclared)), Err(Reason::Invalid));
        write(&mut cluster, declare(TrimmedEvents::Count)).unwrap();
        write(&mut cluster, deletion).unwrap();
        assert_eq!(payloads(&mut cluster, 0)[0], "b");
    }
}

#[test]
fn a_condition_past_the_head_is_out_of_range_and_creates_no_log() {
    let mut cluster = lone(&[]);
    assert_eq!(
        store(&mut cluster, 0, unless_stored("a", Some(1))),
        Err(Reason::OutOfRange { head: Position(0) })
    );
    assert!(logs::lookup(&cluster.read(0).unwrap(), &log()).is_err());
    assert_eq!(store(&mut cluster, 0, unless_stored("a", Some(0))), Ok(0));
    for since in [2, 999, u64::MAX] {
        assert_eq!(
            store(&mut cluster, 0, unless_stored("a", Some(since))),
            Err(Reason::OutOfRange { head: Position(1) })
        );
    }
    assert_eq!(write(&mut cluster, trim(1)), Err(Reason::FailedPrecondition));
}

#[test]
fn version_1_keeps_its_rules_and_what_it_left_gets_the_new_ones() {
    let mut cluster = with(old_cluster(), &["seat"]);
    install(&mut cluster, 0, Version(2));
    assert_eq!(store(&mut cluster, 0, unless_stored("seat", Some(999))), Ok(1));
    write(&mut cluster, trim(1)).unwrap();
    assert_eq!(store(&mut cluster, 0, unless_stored("other", None)), Ok(2));
    for (key, position) in [(b"last", 2), (b"head", 3), (b"past", 99)] {
        write(&mut cluster, add(key, position, b"", false)).unwrap();
    }
    assert_eq!(write(&mut cluster, declare(TrimmedEvents::Forget)), Err(Reason::FailedPrecondition));

    upgrade(&mut cluster);
    assert_eq!(store(&mut cluster, 0, unless_stored("new", None)), Err(TRIMMED));
    assert_eq!(for_decision(&mut cluster, None), Err(TRIMMED));
    assert_eq!(write(&mut cluster, trim(2)), Err(Reason::FailedPrecondition));
    write(&mut cluster, declare(TrimmedEvents::Forget)).unwrap();
    assert_eq!(store(&mut cluster, 0, unless_stored("new", None)), Ok(3));
    for key in [b"last", b"head", b"past"] {
        assert_eq!(beside(&mut cluster, key), Ok(vec![3]));
    }
}

#[test]
fn a_reader_past_the_head_waits_unless_the_log_has_been_restored() {
    let follow = |cluster: &mut Cluster, log, from| {
        let view = cluster.read(0).unwrap();
        reason(Subscription::new(&view, log, Query::all(), Some(Position(from)), &Limits::default()))
            .map(drop)
    };
    let group = |log: LogRef, from| {
        let kind = Kind::Shared(Shared::default());
        let settings = Settings { kind, filter: Default::default(), display_name: String::new(), door: None };
        CreateGroup { group: GroupRef { log, name: "g".into() }, settings, start: Start::At(Position(from)) }
    };
    let mut cluster = lone(&["a", "b"]);
    assert_eq!(follow(&mut cluster, log(), 5), Ok(()));
    let disk = Arc::new(cluster.disks[0].copy());
    backup::recover(&Files::new(disk.clone()), &Limits::tiny(), 7).unwrap();
    cluster.disks[0] = disk;
    cluster.start(0).unwrap();

    for (log, head) in [(log(), 2), (LogRef::existing(DEFAULT_LOG), 0)] {
        let past = Err(Reason::OutOfRange { head: Position(head) });
        assert_eq!(follow(&mut cluster, log.clone(), 5), past);
        let scan = Scan::new(cluster.read(0).unwrap(), request(log.clone(), Some(5)), &Limits::default());
        assert_eq!(reason(scan).map(drop), past);
        assert_eq!(write(&mut cluster, group(log.clone(), 5)), past);
        assert_eq!(follow(&mut cluster, log.clone(), head), Ok(()));
        assert_eq!(write(&mut cluster, group(log, head)), Ok(()));
    }
    let uid = logs::lookup(&cluster.read(0).unwrap(), &log()).unwrap().unwrap().uid;
    assert_eq!(follow(&mut cluster, LogRef::exactly(LOG, uid), 5), Ok(()));
    write(&mut cluster, logs::CreateLog { name: "later".into() }).unwrap();
    assert_eq!(follow(&mut cluster, LogRef::existing("later"), 5), Ok(()));
}

#[test]
fn a_snapshot_hides_no_later_event_and_is_not_filed_past_the_head() {
    let mut cluster = lone(&[]);
    write(&mut cluster, add(b"empty", 0, b"", false)).unwrap();
    let mut cluster = with(cluster, &["a", "b"]);
    write(&mut cluster, add(b"head", 2, b"", false)).unwrap();
    assert_eq!(
        write(&mut cluster, add(b"head", 3, b"", true)),
        Err(Reason::OutOfRange { head: Position(2) })
    );
    let mut cluster = with(cluster, &["c"]);
    // Axon Framework files under the head of its read, which an append may have passed since.
    let metadata = [("__AxonFramework__:Position-Type".into(), "GIP".into())].into();
    let snapshot = Snapshot { metadata, ..Snapshot::default() };
    write(
        &mut cluster,
        AddSnapshot { log: log(), key: "late".into(), position: Position(2), snapshot, prune: false },
    )
    .unwrap();
    assert_eq!(beside(&mut cluster, b"empty"), Ok(vec![0, 1, 2]));
    write(&mut cluster, trim(2)).unwrap();
    assert_eq!([b"head", b"late"].map(|key| beside(&mut cluster, key)), [Ok(vec![2]), Ok(vec![2])]);
}

fn timed(time: i64, door: Option<&str>) -> Event {
    let envelope = door.map(|door| Envelope { door: door.into(), bytes: Vec::new() });
    Event { timestamp: Timestamp(time), envelope, ..Event::default() }
}

#[test]
fn a_timestamp_of_0_is_a_time_if_the_writer_or_the_reader_takes_it_for_one() {
    let mut cluster = lone(&[]);
    let events =
        vec![timed(100, None), timed(0, Some(Envelope::ZERO_TIME)), timed(0, None), timed(900, None)];
    store(&mut cluster, 0, Append::new(LogRef::or_create(LOG), events)).unwrap();
    for _ in 0..2 {
        let view = cluster.read(0).unwrap();
        assert_eq!(
            [position_at, position_at_own_time].map(|at| at(&view, &log(), Timestamp(301)).unwrap().0),
            [2, 3]
        );
        write(&mut cluster, TakeCheckpoint).unwrap();
        cluster.run_for(100);
    }
}

#[test]
fn a_lookup_by_time_reads_no_block_of_events_that_all_have_the_time_0() {
    let mut cluster = lone(&[]);
    store(
        &mut cluster,
        0,
        Append::new(LogRef::or_create(LOG), vec![timed(0, Some(Envelope::ZERO_TIME)); 50]),
    )
    .unwrap();
    write(&mut cluster, TakeCheckpoint).unwrap();
    cluster.run_for(100);
    let (view, disk) = (cluster.read(0).unwrap(), &cluster.disks[0]);
    disk.list()
        .unwrap()
        .iter()
        .filter(|file| file.starts_with("segment-"))
        .for_each(|file| disk.remove(file).unwrap());
    assert_eq!(
        [position_at, position_at_own_time].map(|at| at(&view, &log(), Timestamp(1)).unwrap().0),
        [50, 50]
    );
    assert!(position_at(&view, &log(), Timestamp(0)).is_err(), "the segments are still there");
}
