//! Timers that appends carry, and those with a name, a condition or a repeat.

use std::time::Duration;

use quorlog_core::Version;
use quorlog_core::logs::{DeclareTrimmed, TrimLog, TrimmedEvents};
use quorlog_core::model::{Position, Timestamp};
use quorlog_core::sessions::{OpenSession, SessionStep};
use quorlog_core::timers::{
    self, CancelTimer, CarriedTimers, CreateTimer, Created, Due, NewTimer, Offsets, PlannedTimer,
    ScheduleTimer, Since, Timer, TimerChanges, TimerState, Unless,
};

use super::appends::unless_stored;
use super::versions::{install, old_cluster};
use super::*;

fn event(text: &str) -> Event {
    Event { payload: text.into(), tags: vec![Tag::new("text", text)], ..Event::default() }
}

fn after(ms: u64, text: &str) -> NewTimer {
    NewTimer::after(Duration::from_millis(ms), event(text))
}

fn about(text: &str) -> Query {
    Query::tagged(Tag::new("text", text))
}

pub fn carrying(append: Append, cancel: &[&str], schedule: Vec<NewTimer>) -> Append {
    let changes = TimerChanges { cancel: cancel.iter().map(|&name| name.into()).collect(), schedule };
    Append { timers: CarriedTimers::plan(changes, |_| Ok(Offsets::default())), ..append }
}

pub fn creating(timer: NewTimer) -> CreateTimer {
    CreateTimer::new(
        LogRef::or_create(LOG),
        PlannedTimer::new(timer, |_| Ok(Offsets::default())).unwrap(),
        None,
    )
}

fn create(cluster: &mut Cluster, create: CreateTimer) -> Result<Created, Reason> {
    match cluster.write(0, create) {
        Ok(Outcome::TimerCreated(created)) => Ok(created),
        other => Err(other.unwrap_err().reason().unwrap()),
    }
}

fn timer(cluster: &mut Cluster, name: &str) -> Timer {
    timers::get(&cluster.read(0).unwrap(), &LogRef::existing(LOG), name).unwrap()
}

fn open(cluster: &mut Cluster) -> impl Fn(u64, Append) -> Append + use<> {
    let open = OpenSession { log: LogRef::or_create(LOG), name: "s".into(), lasting: false };
    let Ok(Outcome::Opened(opened)) = cluster.write(0, open) else { panic!("no session") };
    move |seq_no, append| Append {
        session: Some(SessionStep { name: "s".into(), epoch: opened.epoch, seq_no, chained: false }),
        ..append
    }
}

#[test]
fn an_append_changes_timers_only_if_it_is_stored_and_only_once() {
    let mut cluster = Cluster::found(3, Limits::tiny());
    let step = open(&mut cluster);
    let first =
        step(1, carrying(append("a"), &[], vec![after(500, "once"), after(500, "stopped").named("n")]));
    assert_eq!(
        (store(&mut cluster, 0, first.clone()), store(&mut cluster, 1, first.clone())),
        (Ok(0), Ok(0))
    );
    let refused = carrying(unless_stored("a", None), &["n"], vec![after(0, "never")]);
    assert!(matches!(store(&mut cluster, 2, refused), Err(Reason::ConditionNotMet { .. })));
    assert_eq!(timer(&mut cluster, "n").state, TimerState::Pending);
    store(&mut cluster, 2, carrying(append("b"), &["n", "unknown"], Vec::new())).unwrap();
    assert_eq!(store(&mut cluster, 2, first), Ok(0));
    cluster.run_for(1500);
    assert_eq!(payloads(&mut cluster, 1), ["a", "b", "once"]);
}

#[test]
fn an_append_with_a_bad_timer_stores_nothing_and_uses_its_seq_no() {
    let mut cluster = Cluster::found(1, Limits { event_bytes: 200, ..Limits::default() });
    let step = open(&mut cluster);
    let past_head = Unless { query: about("x"), since: Since::At(Position(1)) };
    let cases = [
        (vec![NewTimer::cron("61 * * * *", "", event("x"))], Reason::Invalid),
        (vec![NewTimer::every(Duration::from_millis(99), event("x"))], Reason::Invalid),
        (vec![after(0, "x").named("4-5f0c2e9ab1d47c36")], Reason::Invalid),
        (vec![after(0, &"x".repeat(200))], Reason::LimitExceeded),
        (vec![after(0, "x"); 1001], Reason::LimitExceeded),
        (vec![NewTimer::cron("@daily", "", event("x")); 17], Reason::LimitExceeded),
        (vec![after(0, "x").unless(past_head)], Reason::OutOfRange { head: Position(0) }),
    ];
    let last = cases.len() as u64 + 1;
    for (seq_no, (timers, reason)) in (1..).zip(cases) {
        assert_eq!(store(&mut cluster, 0, step(seq_no, carrying(append("a"), &[], timers))), Err(reason));
    }
    cluster.run_for(100);
    assert_eq!(store(&mut cluster, 0, step(last, append("a"))), Ok(0));
}

#[test]
fn a_condition_is_judged_at_the_timers_time_from_where_it_starts() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    let later = |text| Unless { query: about(text), since: Since::Scheduled };
    let timers = vec![
        after(500, "a").named("paid").unless(about("paid")),
        after(500, "b").named("own").unless(about("reserved")),
        after(500, "c").unless(later("reserved")),
        after(500, "d").unless(later("paid")),
        after(500, "e").unless(about("c")),
        after(500, "f").unless(about("other")),
    ];
    store(&mut cluster, 0, carrying(append("reserved"), &[], timers)).unwrap();
    store(&mut cluster, 0, append("paid")).unwrap();
    cluster.run_for(1000);
    assert_eq!(payloads(&mut cluster, 0), ["reserved", "paid", "c", "f"]);
    assert_eq!(timer(&mut cluster, "paid").state, TimerState::Skipped(Position(1)));
    assert_eq!(timer(&mut cluster, "own").state, TimerState::Skipped(Position(0)));
}

#[test]
fn a_long_search_lets_later_timers_pass_and_still_finds_its_match() {
    let mut cluster = Cluster::found(1, Limits::default());
    let tagged =
        |keys: &[&str]| Event { tags: keys.iter().map(|&key| Tag::new(key, "")).collect(), ..event("") };
    let events = (0..200).map(|number| tagged(&[["x", "y"][number % 2], "z"])).chain([tagged(&["x", "y"])]);
    store(&mut cluster, 0, Append::new(LogRef::or_create(LOG), events.collect())).unwrap();
    let due = cluster.true_time().after_ms(500);
    for (text, keys) in [("matched", &["x", "y"][..]), ("slow", &["x", "y", "z"])] {
        let mut query = about("");
        query.criteria[0].tags = tagged(keys).tags;
        let mut costly = creating(NewTimer::at(due, event(text)).named(text).unless(query));
        costly.planned.search_steps = 16;
        create(&mut cluster, costly).unwrap();
    }
    create(&mut cluster, creating(NewTimer::at(due, event("quick")))).unwrap();
    cluster.run_for(3000);
    assert_eq!(payloads(&mut cluster, 0)[201..], ["quick", "slow"]);
    assert_eq!(timer(&mut cluster, "matched").state, TimerState::Skipped(Position(200)));
}

#[test]
fn a_condition_that_needs_trimmed_events_parks_its_timer_until_they_are_forgotten() {
    let mut cluster = Cluster::found(1, Limits::default());
    let (log, guarded) = (LogRef::existing(LOG), after(500, "b").named("n").unless(about("a")));
    store(&mut cluster, 0, carrying(append("a"), &[], vec![guarded.clone()])).unwrap();
    let trim = TrimLog { log: log.clone(), below: Position(1) };
    assert_eq!(cluster.write(0, trim.clone()).unwrap_err().reason(), Some(Reason::FailedPrecondition));
    cluster.write(0, DeclareTrimmed { log: log.clone(), trimmed: TrimmedEvents::Count }).unwrap();
    cluster.write(0, trim).unwrap();
    assert_eq!(create(&mut cluster, creating(guarded)), Err(Reason::Trimmed { tail: Position(1) }));
    cluster.run_for(1000);
    assert!(matches!(timer(&mut cluster, "n").state, TimerState::Parked(why) if why.contains("trimmed")));

    cluster.write(0, DeclareTrimmed { log: log.clone(), trimmed: TrimmedEvents::Forget }).unwrap();
    let again = ScheduleTimer {
        event: None,
        replaces: Some("n".into()),
        ..ScheduleTimer::new(log, Timestamp(0), event(""))
    };
    cluster.write(0, again).unwrap();
    assert!(timer(&mut cluster, "n").name.is_some());
    cluster.run_for(100);
    assert_eq!(payloads(&mut cluster, 0), ["b"]);
}

#[test]
fn a_repeat_fires_once_for_an_outage_keeps_its_phase_and_ends_at_a_match() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    let every = NewTimer::every(Duration::from_secs(2), event("tick")).named("n").unless(about("stop"));
    let first = create(&mut cluster, creating(every)).unwrap().due;
    cluster.run_for(4100);
    cluster.kill(0);
    cluster.run_for(6000);
    cluster.start(0).unwrap();
    cluster.run_for(1500);
    let found = timer(&mut cluster, "n");
    assert_eq!((found.firings, found.due), (3, first.after_ms(10_000)));
    store(&mut cluster, 0, append("stop")).unwrap();
    cluster.run_for(5000);
    assert_eq!(payloads(&mut cluster, 0), ["tick", "tick", "tick", "stop"]);
    assert_eq!(timer(&mut cluster, "n").state, TimerState::Skipped(Position(3)));
}

#[test]
fn a_cron_timer_goes_by_the_offsets_that_it_was_given_and_a_retry_may_bring_others() {
    let mut cluster = Cluster::found(1, Limits::default());
    let start = Timestamp((cluster.true_time().0 / 60_000 + 1) * 60_000);
    let in_zone = |first_s| {
        let timer =
            NewTimer { due: Due::At(start), ..NewTimer::cron("0,1 * * * * *", "Odd/Zone", event("tick")) };
        let planned = PlannedTimer::new(timer, |_| Ok(Offsets { first_s, changes: Vec::new() })).unwrap();
        CreateTimer::new(LogRef::or_create(LOG), planned, Some("id".into()))
    };
    let created = create(&mut cluster, in_zone(-7)).unwrap();
    assert_eq!((created.due, create(&mut cluster, in_zone(0))), (start.after_ms(7000), Ok(created)));
    let wait_ms = start.0 + 9000 - cluster.true_time().0;
    cluster.run_for(wait_ms as u64);
    let found = timer(&mut cluster, &created.token.to_string());
    assert_eq!((found.firings, found.due), (2, start.after_ms(67_000)));
}

#[test]
fn a_name_passes_to_each_new_timer_and_outlasts_the_forgetting_of_the_old() {
    let mut cluster = Cluster::found(1, Limits { session_idle_ms: 500, ..Limits::default() });
    let old = create(&mut cluster, creating(after(100, "old").named("n"))).unwrap();
    let new = create(&mut cluster, creating(after(5000, "new").named("n"))).unwrap();
    assert!(new.replaced && !old.replaced);
    assert_eq!(timer(&mut cluster, &old.token.to_string()).state, TimerState::Replaced(new.token));
    cluster.run_for(1000);
    let cancel = CancelTimer { log: LogRef::existing(LOG), token: "n".into() };
    assert_eq!(cluster.write(0, cancel.clone()).unwrap(), Outcome::Cancelled(Some(TimerState::Pending)));
    cluster.run_for(5000);
    assert_eq!(cluster.write(0, cancel).unwrap(), Outcome::Cancelled(None));
    assert!(payloads(&mut cluster, 0).is_empty());
}

#[test]
fn a_cluster_of_version_1_refuses_the_new_timers_and_fires_its_old_ones_after_the_rise() {
    let mut cluster = old_cluster();
    install(&mut cluster, 0, Version(2));
    let timed = carrying(append("a"), &[], vec![after(0, "new")]);
    assert_eq!(store(&mut cluster, 0, timed.clone()), Err(Reason::FailedPrecondition));
    assert_eq!(create(&mut cluster, creating(after(0, "x"))), Err(Reason::FailedPrecondition));
    let old = ScheduleTimer::new(LogRef::or_create(LOG), cluster.true_time().after_ms(10_000), event("old"));
    cluster.write(0, old).unwrap();
    (1..3).for_each(|node| install(&mut cluster, node, Version(2)));
    cluster.run_for(500);
    store(&mut cluster, 0, timed).unwrap();
    cluster.run_for(10_000);
    assert_eq!(payloads(&mut cluster, 2), ["a", "new", "old"]);
}
