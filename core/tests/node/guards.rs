//! Writes that a cut-off node keeps, and that reach the leader only after the world has moved on.

use quorlog_core::logs::{CreateLog, DestroyLog};
use quorlog_core::model::{Position, Timestamp};
use quorlog_core::snapshots::{AddSnapshot, DeleteSnapshots};
use quorlog_core::tags::{self, AddTags, RemoveTags};
use quorlog_core::timers::{CancelTimer, NewTimer};
use quorlog_core::tokens::{CreateToken, Grant, RevokeToken, Right, SecretHash};
use quorlog_core::{CallId, Guard, Guarded};

use super::*;

/// A call that begins now.
fn call(cluster: &mut Cluster, number: u64, command: impl Into<Command>) -> Guarded {
    let seen = cluster.read(cluster.leader()).unwrap().applied().index;
    let call = Some(CallId { seen, number: Some(number), again: false });
    Guarded { guard: Guard { token: None, call }, command: command.into() }
}

/// Gives `late` to a follower that cannot reach the others until `meanwhile` is over.
fn land_late(
    cluster: &mut Cluster,
    late: Guarded,
    meanwhile: impl FnOnce(&mut Cluster, usize),
) -> Option<Reason> {
    let (leader, follower) = (cluster.leader(), (cluster.leader() + 1) % 3);
    cluster.cuts.extend((0..3).flat_map(|other| [(follower, other), (other, follower)]));
    let id = cluster.begin_write(follower, late);
    cluster.run_for(10);
    meanwhile(cluster, leader);
    cluster.cuts.clear();
    cluster.answer(id).err().map(|failure| failure.reason().unwrap())
}

fn tag() -> AddTags {
    AddTags { log: LogRef::existing(LOG), position: Position(0), tags: vec![Tag::new("held", "yes")] }
}

fn with_one_event() -> Cluster {
    let mut cluster = Cluster::found(3, Limits::default());
    store(&mut cluster, 0, append("a")).unwrap();
    cluster
}

#[test]
fn a_write_through_a_cut_off_node_is_refused_once_its_token_has_been_revoked() {
    let (mut cluster, secret) = (with_one_event(), SecretHash::of("a secret"));
    let grants = vec![Grant::new(Right::Write, LOG)];
    cluster.write(0, CreateToken { name: "t".into(), secret, grants }).unwrap();
    let write =
        |text| Guarded { guard: Guard { token: Some(secret), call: None }, command: append(text).into() };
    assert_eq!(land_late(&mut cluster, write("b"), |_, _| ()), None);
    let revoke = |cluster: &mut Cluster, leader| {
        drop(cluster.write(leader, RevokeToken { name: "t".into() }).unwrap())
    };
    assert_eq!(land_late(&mut cluster, write("c"), revoke), Some(Reason::TokenInvalid));
    assert_eq!(payloads(&mut cluster, 0), ["a", "b"]);
}

#[test]
fn a_late_call_cannot_undo_the_one_after_it() {
    let mut cluster = with_one_event();
    let first = call(&mut cluster, 1, tag());
    let refusal = land_late(&mut cluster, first, |cluster, leader| {
        let AddTags { log, position, tags } = tag();
        let second = call(cluster, 2, RemoveTags { log, position, tags });
        cluster.write(leader, second).unwrap();
    });
    assert_eq!(refusal, Some(Reason::Superseded));
    let tags = tags::get(&cluster.read(0).unwrap(), &LogRef::existing(LOG), Position(0)).unwrap();
    assert_eq!(tags, [Tag::new("text", "a")]);
}

#[test]
fn a_late_call_does_not_reach_a_new_log_of_the_same_name() {
    let mut cluster = with_one_event();
    let first = call(&mut cluster, 1, tag());
    let refusal = land_late(&mut cluster, first, |cluster, leader| {
        let destroy = call(cluster, 2, DestroyLog { log: LogRef::existing(LOG) });
        cluster.write(leader, destroy).unwrap();
        store(cluster, leader, append("b")).unwrap();
    });
    assert_eq!(refusal, Some(Reason::Superseded));
}

#[test]
fn a_late_call_is_applied_if_only_other_things_have_changed() {
    let mut cluster = with_one_event();
    let first = call(&mut cluster, 1, tag());
    let refusal = land_late(&mut cluster, first, |cluster, leader| {
        let create = call(cluster, 2, CreateLog { name: "other".into() });
        cluster.write(leader, create).unwrap();
        store(cluster, leader, append("b")).unwrap();
    });
    assert_eq!(refusal, None);
}

#[test]
fn another_try_gets_the_first_answer_while_that_is_kept_and_is_then_unknown_rather_than_refused() {
    let mut cluster = Cluster::found(1, Limits::default());
    let mut create = call(&mut cluster, 1, CreateLog { name: LOG.into() });
    let created = cluster.write(0, create.clone()).unwrap();
    create.guard.call.as_mut().unwrap().again = true;
    for number in 2..6 {
        assert_eq!(cluster.write(0, create.clone()), Ok(created.clone()));
        let log = LogRef::existing(LOG);
        let next = if number % 2 == 0 {
            Command::from(DestroyLog { log })
        } else {
            CreateLog { name: log.name }.into()
        };
        let next = call(&mut cluster, number, next);
        cluster.write(0, next).unwrap();
    }
    assert!(matches!(cluster.write(0, create), Err(Failure::Unknown(_))));
}

#[test]
fn a_late_call_to_snapshots_yields_only_to_one_that_it_would_undo() {
    let (log, key) = (|| LogRef::existing(LOG), || b"k".to_vec());
    let add = |at, prune| {
        Command::from(AddSnapshot {
            log: log(),
            key: key(),
            position: Position(at),
            snapshot: Default::default(),
            prune,
        })
    };
    let delete = || Command::from(DeleteSnapshots { log: log(), key: key(), below: Position(9) });
    for (first, second, yields) in [
        (add(0, false), add(1, false), false),
        (add(1, false), add(1, false), true),
        (add(1, true), add(0, false), true),
        (add(0, false), delete(), true),
        (delete(), add(0, false), true),
    ] {
        let mut cluster = with_one_event();
        let late = call(&mut cluster, 1, first.clone());
        let refusal = land_late(&mut cluster, late, |cluster, leader| {
            let second = call(cluster, 2, second);
            cluster.write(leader, second).unwrap();
        });
        assert_eq!(refusal, yields.then_some(Reason::Superseded), "{first:?}");
    }
}

#[test]
fn a_late_cancel_by_name_spares_the_timer_that_has_taken_the_name_since() {
    let mut cluster = with_one_event();
    let late = call(&mut cluster, 1, CancelTimer { log: LogRef::existing(LOG), token: "n".into() });
    let schedule = |cluster: &mut Cluster, leader| {
        let timer = NewTimer::at(Timestamp(i64::MAX), Event::default()).named("n");
        let create = call(cluster, 2, super::deadlines::creating(timer));
        cluster.write(leader, create).unwrap();
    };
    assert_eq!(land_late(&mut cluster, late, schedule), Some(Reason::Superseded));
}
