use quorlog_core::TakeCheckpoint;
use quorlog_core::failure::Thing;
use quorlog_core::logs::{self, ArchiveLog, DEFAULT_LOG, DestroyLog};
use quorlog_core::model::{Position, Timestamp};
use quorlog_core::read::log_time;
use quorlog_core::timers::{self, CancelTimer, Cursor, ScheduleTimer, Scheduled, TimerState};

use super::*;

fn now(cluster: &mut Cluster) -> i64 {
    cluster.write(0, TakeCheckpoint).unwrap();
    log_time(&cluster.read(0).unwrap()).unwrap().0
}

fn at(due: i64, text: &str) -> ScheduleTimer {
    ScheduleTimer::new(LogRef::or_create(LOG), Timestamp(due), event(text))
}

fn replacing(old: Scheduled, due: i64) -> ScheduleTimer {
    ScheduleTimer { event: None, replaces: Some(old.token.to_string()), ..at(due, "") }
}

fn schedule(cluster: &mut Cluster, schedule: ScheduleTimer) -> Result<Scheduled, Reason> {
    match cluster.write(0, schedule) {
        Ok(Outcome::Scheduled(scheduled)) => Ok(scheduled),
        other => Err(other.unwrap_err().reason().unwrap()),
    }
}

fn cancel(cluster: &mut Cluster, token: impl ToString) -> Option<TimerState> {
    match cluster.write(0, CancelTimer { log: LogRef::existing(LOG), token: token.to_string() }) {
        Ok(Outcome::Cancelled(found)) => found,
        other => panic!("a cancel failed: {other:?}"),
    }
}

/// The payloads and states of the waiting timers, read two at a time.
fn waiting(cluster: &mut Cluster) -> Vec<(String, TimerState)> {
    let (view, mut found, mut from) = (cluster.read(0).unwrap(), Vec::new(), None);
    loop {
        let page =
            timers::list(&view, &LogRef::existing(LOG), from, Budget { events: 2, bytes: 1 << 20 }).unwrap();
        let listed = page.timers.into_iter();
        found.extend(
            listed.map(|timer| (String::from_utf8(timer.event.unwrap().payload).unwrap(), timer.state)),
        );
        let Some(next) = page.next else {
            assert_eq!(page.pending + page.parked, found.len() as u64);
            return found;
        };
        from = Some(Cursor::parse(&next.to_string()).unwrap());
    }
}

#[test]
fn timers_fire_once_in_order_of_time_and_never_early() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let start = now(&mut cluster);
    for (delay, text) in [(3000, "d"), (1000, "a"), (2000, "b"), (2000, "c")] {
        schedule(&mut cluster, at(start + delay, text)).unwrap();
    }
    assert_eq!(waiting(&mut cluster), ["a", "b", "c", "d"].map(|text| (text.into(), TimerState::Pending)));
    cluster.run_for(1500);
    assert_eq!(payloads(&mut cluster, 1), ["a"]);
    for node in 0..3 {
        cluster.kill(node);
        cluster.start(node).unwrap();
    }
    cluster.run_for(5000);
    assert_eq!(payloads(&mut cluster, 1), ["a", "b", "c", "d"]);
    assert_eq!(waiting(&mut cluster), []);

    let view = cluster.read(2).unwrap();
    let log = logs::lookup(&view, &LogRef::existing(LOG)).unwrap().unwrap().uid.log;
    let first = view.event(log, Position(0)).unwrap().unwrap().event;
    assert!((start + 1000..start + 1500).contains(&first.timestamp.0));
    assert_eq!(first.tags, [Tag::new("text", "a")]);
}

#[test]
fn more_timers_than_the_agenda_keeps_in_memory_fire_in_order() {
    const COUNT: i64 = 6000;
    let mut cluster = Cluster::found(1, Limits { checkpoint_bytes: 1 << 20, ..Limits::default() });
    let start = now(&mut cluster) + 2000;
    let offsets = (0..COUNT).map(|number| number * 2377 % COUNT);
    let requests = offsets.map(|offset| at(start + offset, &offset.to_string()));
    for id in requests.map(|command| cluster.begin_write(0, command)).collect::<Vec<_>>() {
        cluster.answer(id).unwrap();
    }
    cluster.run_for(3000);
    cluster.kill(0);
    cluster.start(0).unwrap();
    cluster.run_for(6000);
    assert_eq!(payloads(&mut cluster, 0), (0..COUNT).map(|offset| offset.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_past_time_fires_at_once_and_creates_the_default_log() {
    let mut cluster = Cluster::found(1, Limits::default());
    let on = |name| ScheduleTimer { log: LogRef::existing(name), ..at(i64::MIN, "a") };
    assert_eq!(schedule(&mut cluster, on("missing")), Err(Reason::NotFound(Thing::Log)));
    schedule(&mut cluster, on(DEFAULT_LOG)).unwrap();
    cluster.run_for(50);
    let log = logs::lookup(&cluster.read(0).unwrap(), &LogRef::existing(DEFAULT_LOG)).unwrap();
    assert_eq!(log.unwrap().head, Position(1));
}

#[test]
fn a_cancel_says_what_it_found() {
    let mut cluster = Cluster::found(1, Limits::default());
    let start = now(&mut cluster);
    let [stopped, fired] =
        ["a", "b"].map(|text| schedule(&mut cluster, at(start + 500, text)).unwrap().token);
    assert_eq!(cancel(&mut cluster, stopped), Some(TimerState::Pending));
    assert_eq!(cancel(&mut cluster, format!("{fired}0")), None);
    assert_eq!(cancel(&mut cluster, "no token"), None);
    cluster.run_for(1000);
    assert_eq!(cancel(&mut cluster, stopped), Some(TimerState::Cancelled));
    assert_eq!(cancel(&mut cluster, fired), Some(TimerState::Fired(Position(0))));
    assert_eq!(payloads(&mut cluster, 0), ["b"]);
}

#[test]
fn a_reschedule_keeps_the_event_unless_one_is_given() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    let start = now(&mut cluster);
    let [a, b] = ["a", "b"].map(|text| schedule(&mut cluster, at(start + 500, text)).unwrap());
    let moved = schedule(&mut cluster, replacing(a, start + 2000)).unwrap();
    let changed = ScheduleTimer { replaces: Some(b.token.to_string()), ..at(start + 1000, "c") };
    assert!(moved.replaced && schedule(&mut cluster, changed).unwrap().replaced);
    assert_eq!(cancel(&mut cluster, a.token), Some(TimerState::Replaced(moved.token)));
    cluster.run_for(2500);
    assert_eq!(payloads(&mut cluster, 0), ["c", "a"]);

    assert_eq!(schedule(&mut cluster, replacing(moved, 0)), Err(Reason::NotFound(Thing::Timer)));
    let anew = ScheduleTimer { replaces: Some(moved.token.to_string()), ..at(0, "d") };
    assert!(!schedule(&mut cluster, anew).unwrap().replaced);
    cluster.run_for(50);
    assert_eq!(payloads(&mut cluster, 0), ["c", "a", "d"]);
}

#[test]
fn a_retry_makes_no_second_timer_until_the_first_is_forgotten() {
    let mut cluster = Cluster::found(1, Limits { session_idle_ms: 1000, ..Limits::default() });
    let named = |text| ScheduleTimer { id: Some("once".into()), ..at(0, text) };
    let first = schedule(&mut cluster, named("a")).unwrap();
    cluster.run_for(500);
    assert_eq!(schedule(&mut cluster, named("a")), Ok(first));
    assert_eq!(schedule(&mut cluster, named("b")), Err(Reason::AlreadyExists));
    cluster.run_for(1000);
    assert_eq!(payloads(&mut cluster, 0), ["a"]);
    assert_eq!(cancel(&mut cluster, first.token), None);
    assert_ne!(schedule(&mut cluster, named("b")).unwrap().token, first.token);
}

#[test]
fn a_timer_of_an_archived_log_is_parked_until_it_is_cancelled() {
    let mut cluster = Cluster::found(1, Limits::default());
    let start = now(&mut cluster);
    let timer = schedule(&mut cluster, at(start + 500, "a")).unwrap();
    cluster.write(0, ArchiveLog { log: LogRef::existing(LOG) }).unwrap();
    assert_eq!(schedule(&mut cluster, replacing(timer, 0)), Err(Reason::ReadOnly));
    cluster.run_for(1000);
    let parked = TimerState::Parked("the log \"log\" is archived".into());
    assert_eq!(waiting(&mut cluster), [("a".into(), parked.clone())]);
    assert_eq!(cancel(&mut cluster, timer.token), Some(parked));
    assert_eq!((waiting(&mut cluster), payloads(&mut cluster, 0)), (vec![], vec![]));
}

#[test]
fn a_timer_dies_with_its_log_and_spares_the_next_of_that_name() {
    let mut cluster = Cluster::found(1, Limits::default());
    let start = now(&mut cluster);
    schedule(&mut cluster, at(start + 500, "a")).unwrap();
    cluster.write(0, DestroyLog { log: LogRef::existing(LOG) }).unwrap();
    store(&mut cluster, 0, append("b")).unwrap();
    cluster.run_for(1000);
    assert_eq!(payloads(&mut cluster, 0), ["b"]);
}

#[test]
fn an_event_past_the_limits_is_refused_when_it_is_scheduled() {
    let mut cluster = Cluster::found(1, Limits { event_bytes: 200, ..Limits::default() });
    assert_eq!(schedule(&mut cluster, at(0, &"x".repeat(200))), Err(Reason::LimitExceeded));
    assert_eq!(schedule(&mut cluster, ScheduleTimer { event: None, ..at(0, "") }), Err(Reason::Invalid));
}
