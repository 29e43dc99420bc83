use quorlog_core::logs::{DestroyLog, TrimLog};
use quorlog_core::model::{Condition, Position};
use quorlog_core::tags::AddTags;

use super::*;

pub fn unless_stored(text: &str, since: Option<u64>) -> Append {
    let condition = Condition { query: Query::tagged(Tag::new("text", text)), since: since.map(Position) };
    Append { condition: Some(condition), ..append(text) }
}

#[test]
fn a_write_on_any_node_is_read_on_every_node() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    for node in 0..3 {
        assert_eq!(store(&mut cluster, node, append(&node.to_string())), Ok(node as u64));
    }
    for node in 0..3 {
        assert_eq!(payloads(&mut cluster, node), ["0", "1", "2"]);
    }
}

#[test]
fn a_condition_sees_the_appends_before_it_in_its_own_entry() {
    let mut cluster = Cluster::found(1, Limits::default());
    let [first, second] = [(); 2].map(|()| cluster.begin_write(0, unless_stored("a", None)));
    assert_eq!(position(cluster.answer(first)), Ok(0));
    assert_eq!(position(cluster.answer(second)), Err(Reason::ConditionNotMet { position: Position(0) }));
    assert_eq!(store(&mut cluster, 0, unless_stored("a", Some(1))), Ok(1));
}

#[test]
fn a_condition_below_the_tail_cannot_be_checked() {
    let mut cluster = Cluster::found(1, Limits::default());
    store(&mut cluster, 0, append("a")).unwrap();
    cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(1) }).unwrap();
    assert_eq!(
        store(&mut cluster, 0, unless_stored("a", Some(0))),
        Err(Reason::Trimmed { tail: Position(1) })
    );
    assert_eq!(store(&mut cluster, 0, unless_stored("a", Some(1))), Ok(1));
}

#[test]
fn the_id_of_a_destroyed_log_never_works_again() {
    let mut cluster = Cluster::found(1, Limits::default());
    let Ok(Outcome::Appended(old)) = cluster.write(0, append("a")) else { panic!("not stored") };
    cluster.write(0, DestroyLog { log: LogRef::existing(LOG) }).unwrap();
    assert_eq!(store(&mut cluster, 0, append("b")), Ok(0));
    let stale = Append { log: LogRef::exactly(LOG, old.log), ..append("c") };
    assert_eq!(store(&mut cluster, 0, stale), Err(Reason::LogReplaced));
}

#[test]
fn a_write_in_flight_outlives_its_leader() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let (leader, follower) = (cluster.leader(), (cluster.leader() + 1) % 3);
    let write = cluster.begin_write(follower, append("a"));
    cluster.kill(leader);
    assert_eq!(position(cluster.answer(write)), Ok(0));
    assert_eq!(payloads(&mut cluster, follower), ["a"]);
}

#[test]
fn without_a_quorum_a_proposed_write_is_unknown_and_a_later_one_is_refused() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let leader = cluster.leader();
    let others = [(leader + 1) % 3, (leader + 2) % 3];
    others.into_iter().for_each(|node| cluster.kill(node));
    assert!(matches!(cluster.write(leader, append("a")), Err(Failure::Unknown(_))));
    assert_eq!(store(&mut cluster, leader, append("b")), Err(Reason::Unavailable));
    assert_eq!(cluster.read(leader).unwrap_err().reason(), Some(Reason::Unavailable));

    others.into_iter().for_each(|node| cluster.start(node).unwrap());
    store(&mut cluster, leader, append("c")).unwrap();
    assert_eq!(payloads(&mut cluster, leader), ["a", "c"]);
}

#[test]
fn a_scan_moves_to_a_newer_view_only_if_that_gives_the_same_events() {
    use quorlog_core::model::Position;

    let log = || LogRef::existing(LOG);
    for (change, moves) in [
        (Command::from(append("later")), true),
        (TrimLog { log: log(), below: Position(1) }.into(), true),
        (TrimLog { log: log(), below: Position(2) }.into(), false),
        (DestroyLog { log: log() }.into(), false),
        (AddTags { log: log(), position: Position(2), tags: vec![Tag::new("new", "tag")] }.into(), false),
    ] {
        let mut cluster = Cluster::found(1, Limits::tiny());
        for text in ["a", "b", "c"] {
            store(&mut cluster, 0, append(text)).unwrap();
        }
        let direction = Direction::Forwards;
        let request = ScanRequest { log: log(), query: Query::all(), from: None, limit: None, direction };
        let mut scan = Scan::new(cluster.read(0).unwrap(), request, &Limits::default()).unwrap();
        scan.next_page(Budget { events: 1, bytes: 1 << 20 }).unwrap();

        cluster.write(0, change.clone()).unwrap();
        assert_eq!(scan.refresh(cluster.read(0).unwrap()), moves, "after {change:?}");
        let rest = scan.next_page(Budget { events: 9, bytes: 1 << 20 }).unwrap();
        let rest: Vec<_> = rest.into_iter().map(|stored| stored.event).collect();
        assert_eq!(rest, [event("b"), event("c")]);
    }
}
