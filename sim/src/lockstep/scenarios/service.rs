//! Service while nodes leave and return, while the calendar steps, and while one log is busy.

use quorlog_core::append::Append;
use quorlog_core::erasure::{PurgeLog, Purging};
use quorlog_core::logs::{self, LogRef, Retention, SetRetention};
use quorlog_core::model::Timestamp;
use quorlog_core::node::{Health, Input, PurgeStatus};
use quorlog_core::{Request, TakeCheckpoint};

use super::{LOG, append, name};
use crate::lockstep::cluster::{BEAT_MS, Cluster, Host, TIMING};
use crate::lockstep::{Verdict, require, same};

/// A leader that stops hands over at once. A node that is cut off says so, and returns with no election or transfer.
pub fn absence(cluster: &mut Cluster) -> Verdict {
    let first = cluster.found(3)?;
    if cluster.dice.chance(40) {
        cluster.handle(first, Input::Drain);
        cluster.check_health(first, Health::Stopping)?;
        cluster.check_turns_away(first)?;
        cluster.tick();
        return require(cluster.leader()? != first, "a leader that is stopping leads on");
    }
    let absent = cluster.dice.pick(&[first, cluster.other_than(first)]);
    let present = cluster.other_than(absent);
    cluster.hosts[absent].is_cut_off = true;
    cluster.store(present, 20)?;
    cluster.change(present, TakeCheckpoint)?;
    cluster.pass(4);
    cluster.check_health(absent, Health::NoLeader)?;
    let status = cluster.hosts[absent].status()?;
    same("how far a node that is cut off takes a purge to be", status.purge_status(status.applied), None)?;

    let term = cluster.hosts[present].status()?.term;
    cluster.hosts[absent].is_cut_off = false;
    cluster.store(absent, 1)?;
    let status = cluster.hosts[absent].status()?;
    same(
        "its term, and the checkpoints that it has fetched",
        (status.term, status.checkpoints_installed),
        (term, 0),
    )
}

/// Broken connections to a dead leader bring an election within one time-out. No others hasten one, or depose a leader.
pub fn disconnection(cluster: &mut Cluster) -> Verdict {
    let leader = cluster.found(3)?;
    cluster.pass(1);
    let term = cluster.hosts[leader].status()?.term;
    let is_in_term =
        |cluster: &Cluster| cluster.hosts.iter().flat_map(Host::status).all(|it| it.term == term);
    let lose = |cluster: &mut Cluster, lost: usize| {
        (0..3).for_each(|index| cluster.handle(index, Input::Disconnected(name(lost).into())));
    };
    for _ in 0..2 * BEAT_MS {
        lose(cluster, leader);
        cluster.tick();
        let is_ready = cluster.hosts.iter().all(|host| host.health() == Some(Health::Ready));
        require(is_ready && is_in_term(cluster), "a broken connection deposes a leader that is heard")?;
    }
    let lost = cluster.dice.pick(&[leader, leader, cluster.other_than(leader)]);
    cluster.hosts[leader].lose_power();
    lose(cluster, lost);
    // The last heartbeat may be a few ticks old.
    let ticks = if lost == leader { BEAT_MS } else { BEAT_MS - 3 };
    (0..ticks).for_each(|_| cluster.tick());
    same(
        format_args!("whether an election has begun after {ticks} ticks"),
        !is_in_term(cluster),
        lost == leader,
    )?;
    cluster.store(cluster.other_than(leader), 1).map(drop)
}

/// Each node knows who has purged, who is at work on it, and who is down. That one purges when it returns.
pub fn purge(cluster: &mut Cluster) -> Verdict {
    let leader = cluster.found(3)?;
    let down = cluster.other_than(leader);
    cluster.hosts[down].lose_power();
    let asker = cluster.running()[0];
    cluster.store(asker, 1)?;
    let Purging::Requested(index) = PurgeLog::answer(cluster.change(asker, PurgeLog { name: LOG.into() })?)
    else {
        return require(false, "the purge is unfinished");
    };
    let status = |cluster: &Cluster| cluster.hosts[asker].status().ok()?.purge_status(index);
    let (all, none) = (Vec::from_iter((0..3).map(name)), PurgeStatus::default());
    same("the purge at first", status(cluster), Some(PurgeStatus { waiting: all.clone(), ..none.clone() }))?;
    cluster.until("the purge", |cluster| status(cluster).is_some_and(|status| status.waiting.is_empty()))?;
    let purged = (0..3).filter(|index| *index != down).map(name).collect();
    same("the purge", status(cluster), Some(PurgeStatus { purged, down: vec![name(down)], ..none }))?;
    cluster.start(down)?;
    cluster.until("the last purge", |cluster| status(cluster).is_some_and(|status| status.purged == all))
}

/// A step ahead counts only once it has lasted. A step back, and its undoing, count at once. No step ages an event.
pub fn calendar(cluster: &mut Cluster) -> Verdict {
    const AGE_MS: u64 = 2 * TIMING.clock_doubt_ms;
    let check_commit = |cluster: &mut Cluster, lag_ms: i64| {
        let committed = Append::answer(cluster.change(0, append(LOG, Vec::new()))?).committed;
        same("a commit time", committed, Timestamp(cluster.now.wall.0 - lag_ms))
    };
    let wait = |cluster: &mut Cluster, ms: u64| cluster.leap(ms, ms as i64);
    cluster.found(1)?;
    let retention = Retention { max_age_ms: Some(AGE_MS), max_bytes: None };
    cluster.change(0, SetRetention { log: LogRef::existing(LOG), retention })?;
    check_commit(cluster, 0)?;
    let (born, step_ms) = (cluster.now.uptime, cluster.dice.pick(&[10_001, 3_600_000]));
    if cluster.dice.chance(30) {
        cluster.leap(0, -step_ms);
        check_commit(cluster, 0)?;
        cluster.leap(0, step_ms);
    } else {
        if cluster.dice.chance(50) {
            // A step that is undone in time leaves no doubt behind.
            cluster.leap(0, step_ms);
            wait(cluster, 5000);
            cluster.leap(0, -step_ms);
        }
        cluster.leap(0, step_ms);
        wait(cluster, TIMING.clock_doubt_ms - 1);
        check_commit(cluster, step_ms)?;
        wait(cluster, 1);
        check_commit(cluster, 0)?;
        if cluster.dice.chance(50) {
            cluster.leap(0, -step_ms);
        }
    }
    check_commit(cluster, 0)?;
    for (age_ms, is_trimmed) in [(AGE_MS - 1, false), (AGE_MS + logs::REVIEW_PAUSE_MS, true)] {
        wait(cluster, born.after_ms(age_ms).ms_since(cluster.now.uptime));
        let info = logs::lookup(&cluster.hosts[0].view()?, &LogRef::existing(LOG))?;
        same(
            format_args!("whether an event is gone after {age_ms} ms"),
            info.map(|info| info.tail.0 > 0),
            Some(is_trimmed),
        )?;
    }
    Ok(())
}

/// A small write goes ahead of another log's backlog, which keeps its order.
pub fn fairness(cluster: &mut Cluster) -> Verdict {
    cluster.found(1)?;
    let busy = Vec::from_iter((0..24).map(|_| cluster.submit(0, append("busy", vec![0; 2000]))));
    let small = cluster.submit(0, append(LOG, Vec::new()));
    cluster.until("every answer", |cluster| cluster.answers.len() > busy.len())?;
    let place = cluster.answers.iter().position(|(id, _)| *id == small);
    require(
        place.is_some_and(|place| place < 4),
        format_args!("a small write is answered in place {place:?}"),
    )?;
    for (position, id) in (0..).zip(busy) {
        same(
            "the position of a write",
            cluster.answer(id)?.map(|it| Append::answer(it).first.0),
            Ok(position),
        )?;
    }
    Ok(())
}

/// Each node's writes to a log keep their order, while their large ones wait for those of other nodes.
pub fn crowd(cluster: &mut Cluster) -> Verdict {
    cluster.found(3)?;
    let mut writes = Vec::new();
    for node in cluster.running() {
        for position in 0..6 {
            let bytes = cluster.dice.pick(&[0, 0, 100, 5000, 12_000]);
            writes.push((cluster.submit(node, append(&name(node), vec![0; bytes])), position));
        }
    }
    for (id, position) in writes {
        let placed = cluster.answer(id)?.map(|it| Append::answer(it).first.0);
        same("the position of a write", placed, Ok(position))?;
    }
    Ok(())
}
