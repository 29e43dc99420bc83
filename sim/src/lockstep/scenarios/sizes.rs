//! Paths that only thousands of events, or hundreds of alarms, reach.

use quorlog_core::TakeCheckpoint;
use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::limits::Limits;
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Condition, Criterion, Event, Position, Query, Tag};
use quorlog_core::read::{Budget, Direction, Scan, ScanRequest};
use quorlog_core::timers::ScheduleTimer;

use super::LOG;
use crate::lockstep::cluster::Cluster;
use crate::lockstep::{Verdict, same};

/// They are costly, so often neither is played.
pub fn either(cluster: &mut Cluster) -> Verdict {
    cluster.list(1);
    let limits = &mut cluster.hosts[0].config.limits;
    *limits =
        Limits { wal_file_bytes: 8 << 10, condition_steps: 100, run_block_bytes: 128, ..Limits::default() };
    match cluster.dice.roll(..4) {
        0 => cluster.start_all().and_then(|_| many_events(cluster)),
        1 => cluster.start_all().and_then(|_| many_alarms(cluster)),
        _ => Ok(()),
    }
}

/// The position and the first byte of each match, in the order of reading.
fn scan(cluster: &Cluster, query: &Query, direction: Direction) -> Verdict<Vec<(u64, Option<u8>)>> {
    let request =
        ScanRequest { log: LogRef::existing(LOG), query: query.clone(), from: None, limit: None, direction };
    let (mut scan, mut found) =
        (Scan::new(cluster.hosts[0].view()?, request, &Limits::default())?, Vec::new());
    while !scan.is_done() {
        let page = scan.next_page(Budget { events: 1000, bytes: usize::MAX })?;
        found.extend(page.iter().map(|stored| (stored.position.0, stored.event.payload.first().copied())));
    }
    Ok(found)
}

/// Two tags that alternate and seldom meet, and then a long stretch with neither.
fn many_events(cluster: &mut Cluster) -> Verdict {
    const TAGGED: u64 = 10_000;
    let (dice, [a, b, c]) = (cluster.dice.clone(), ["a", "b", "c"].map(|key| Tag::new(key, "")));
    let matches = [dice.roll(1000..5000), dice.roll(5000..TAGGED), 15_000 + dice.roll(..100)];
    let event = |position: u64| {
        let tags = match position {
            _ if matches.contains(&position) => vec![a.clone(), b.clone()],
            ..TAGGED => vec![[&a, &b][position as usize % 2].clone(), c.clone()],
            _ => Vec::new(),
        };
        Event { tags, ..Event::default() }
    };
    let query = Query { criteria: vec![Criterion { tags: vec![a.clone(), b.clone()], kinds: Vec::new() }] };
    let append = |events| Append::new(LogRef::existing(LOG), events);
    let guarded =
        Append { condition: Some(Condition { query: query.clone(), since: None }), ..append(vec![event(0)]) };

    // These come while the condition is on its way, and apply has too few steps to search them.
    cluster.submit(0, append((0..1000).map(event).collect()));
    same(
        "the answer to a costly condition",
        cluster.write(0, guarded.clone())?,
        Err(Some(Reason::LimitExceeded)),
    )?;
    cluster.change(0, append((1000..15_100).map(event).collect()))?;
    for _ in ["in memory", "in files"] {
        let conflict = Reason::ConditionNotMet { position: Position(matches[0]) };
        same("the answer to a long search", cluster.write(0, guarded.clone())?, Err(Some(conflict)))?;
        let mut expected = matches.map(|position| (position, None));
        same("the matches", &scan(cluster, &query, Direction::Forwards)?[..], &expected)?;
        expected.reverse();
        same("the matches backwards", &scan(cluster, &query, Direction::Backwards)?[..], &expected)?;
        cluster.change(0, TakeCheckpoint)?;
    }
    Ok(())
}

/// After a start, memory has only the earliest alarms. All ring in order, also those that are set later.
fn many_alarms(cluster: &mut Cluster) -> Verdict {
    let start = cluster.now.wall.after_ms(1000);
    let schedule = |cluster: &mut Cluster, ms: u64| {
        let event = Event { payload: vec![ms as u8], ..Event::default() };
        cluster.submit(0, ScheduleTimer::new(LogRef::existing(LOG), start.after_ms(ms), event))
    };
    let later = [cluster.dice.roll(..500), cluster.dice.roll(515..530)];
    let ids = Vec::from_iter((0..530).filter(|ms| !later.contains(ms)).map(|ms| schedule(cluster, ms)));
    cluster.answer(ids[ids.len() - 1])?.map_err(|reason| format!("a timer is refused as {reason:?}"))?;
    cluster.change(0, TakeCheckpoint)?;
    cluster.hosts[0].lose_power();
    cluster.start_all()?;
    for ms in later {
        schedule(cluster, ms);
    }
    cluster.tick();
    cluster.leap(2000, 2000);
    let expected = (0..530).map(|ms| (ms, Some(ms as u8))).collect();
    same("the order of firing", scan(cluster, &Query::all(), Direction::Forwards)?, expected)
}
