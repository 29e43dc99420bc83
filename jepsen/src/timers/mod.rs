//! The timer checker: once, never early, never after a stop that won, in order, and never lost.
//!
//! It needs no real-time order, since each answer says which side of the firing it fell on. Every event has a
//! number of its own, which a reschedule that keeps the event passes on to the new timer.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crate::{Promise, Violation};

const PROMISE: Promise = Promise("timer");

/// How one try ended. Refused tries are left out of a history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer<T> {
    /// It took effect.
    Ok(T),
    /// It may have.
    Unknown,
}

/// One try of a schedule or a reschedule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// Shared by the tries of one request, which must make one timer between them.
    pub request: u64,
    /// The event that the timer would append.
    pub event: u64,
    /// When.
    pub due_ms: i64,
    /// The token of the timer that it is to stop.
    pub replaces: Option<String>,
    /// How it ended.
    pub answer: Answer<Scheduled>,
}

/// The answer to a [`Schedule`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scheduled {
    /// The new timer's.
    pub token: String,
    /// Whether it stopped the old one.
    pub replaced: bool,
    /// The log's head in a read that began after the answer, if there was one.
    pub head_after: Option<u64>,
}

/// What a cancel found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    /// The timer was waiting, so the cancel won.
    Waiting,
    /// Another cancel or a reschedule had stopped it.
    Stopped,
    /// Its event is at this position.
    Fired(u64),
    /// It had ended, in a way that the store does not say.
    Ended,
}

/// An event in the final log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Firing {
    /// Which event.
    pub event: u64,
    /// The time of firing that the store gave it.
    pub timestamp_ms: i64,
    /// The latest that the store's time could rightly have been when a client first saw the event.
    pub seen_by_ms: i64,
}

/// All that the clients did with the timers of one log, which nothing else writes to, and how it ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// In any order.
    pub schedules: Vec<Schedule>,
    /// Each try of a cancel, by token, in any order.
    pub cancels: Vec<(String, Answer<Found>)>,
    /// The whole log, once no request can still take effect.
    pub log: Vec<Firing>,
    /// The tokens that are listed as waiting at that same moment.
    pub waiting: BTreeSet<String>,
}

/// What is known of the attempts to stop one token.
#[derive(Clone, Copy, Default)]
struct Stops {
    won: usize,
    reported: bool,
    in_doubt: bool,
    ended: bool,
}

/// A request, as its most telling try shows it.
struct Timer<'h> {
    schedule: &'h Schedule,
    /// `None` if the timer may not exist.
    answer: Option<&'h Scheduled>,
    stops: Stops,
}

impl Timer<'_> {
    fn is_stopped(&self) -> bool {
        self.stops.won > 0 || self.stops.reported
    }

    /// Its answer, if it exists and nothing can have stopped it.
    fn certain(&self) -> Option<&Scheduled> {
        self.answer.filter(|_| !self.is_stopped() && !self.stops.in_doubt)
    }
}

fn broken<T>(message: String) -> Result<T, Violation> {
    PROMISE.broken([], message)
}

/// Gives the number of calls and firings that it judged.
pub fn check(history: &History) -> Result<usize, Violation> {
    let timers = timers(history)?;
    let mut positions = BTreeMap::new();
    for (position, Firing { event, .. }) in (0..).zip(&history.log) {
        if let Some(first) = positions.insert(*event, position) {
            return broken(format!("event {event} fired twice, at positions {first} and {position}"));
        }
    }
    let dues = check_firings(history, &timers)?;
    check_endings(history, &timers, &positions)?;
    check_order(history, &timers, &positions, &dues)?;
    Ok(history.schedules.len() + history.cancels.len() + history.log.len())
}

fn timers(history: &History) -> Result<Vec<Timer<'_>>, Violation> {
    let mut requests = BTreeMap::new();
    for schedule in &history.schedules {
        let timer = Timer { schedule, answer: None, stops: Stops::default() };
        let timer = requests.entry(schedule.request).or_insert(timer);
        if let Answer::Ok(answer) = &schedule.answer {
            let first = timer.answer.get_or_insert(answer);
            if (&first.token, first.replaced) != (&answer.token, answer.replaced) {
                return broken(format!("request {} was answered {first:?} and {answer:?}", schedule.request));
            }
        }
    }
    let mut stops = BTreeMap::<&str, Stops>::new();
    for timer in requests.values() {
        let Some(old) = &timer.schedule.replaces else { continue };
        let stops = stops.entry(old).or_default();
        match timer.answer {
            Some(answer) if answer.replaced => stops.won += 1,
            Some(_) => stops.ended = true,
            None => stops.in_doubt = true,
        }
    }
    for (token, answer) in &history.cancels {
        let stops = stops.entry(token).or_default();
        match answer {
            Answer::Ok(Found::Waiting) => stops.won += 1,
            Answer::Ok(Found::Stopped) => stops.reported = true,
            Answer::Ok(Found::Fired(_) | Found::Ended) => stops.ended = true,
            Answer::Unknown => stops.in_doubt = true,
        }
    }
    let mut tokens = BTreeSet::new();
    for timer in requests.values_mut() {
        let Some(Scheduled { token, .. }) = timer.answer else { continue };
        if !tokens.insert(token) {
            return broken(format!("the token {token:?} was given twice"));
        }
        timer.stops = stops.get(&**token).copied().unwrap_or_default();
        let Stops { won, reported, in_doubt, .. } = timer.stops;
        if won > 1 {
            return broken(format!("{won} calls each stopped the timer {token:?}"));
        }
        if reported && won == 0 && !in_doubt {
            return broken(format!("the timer {token:?} was found stopped, and nobody stopped it"));
        }
    }
    Ok(requests.into_values().collect())
}

/// Gives the earliest time that each event of the log can have been due.
fn check_firings(history: &History, timers: &[Timer]) -> Result<Vec<i64>, Violation> {
    let mut dues = BTreeMap::new();
    for Timer { schedule, .. } in timers.iter().filter(|timer| !timer.is_stopped()) {
        let due_ms = dues.entry(schedule.event).or_insert(schedule.due_ms);
        *due_ms = schedule.due_ms.min(*due_ms);
    }
    let check = |&Firing { event, timestamp_ms, seen_by_ms }: &Firing| match dues.get(&event) {
        None => broken(format!("event {event} fired, but its timer was stopped or never scheduled")),
        Some(&due_ms) if !(due_ms..=seen_by_ms).contains(&timestamp_ms) => broken(format!(
            "event {event} fired early: it was due at {due_ms}, is stamped {timestamp_ms}, and was seen by {seen_by_ms}"
        )),
        Some(&due_ms) => Ok(due_ms),
    };
    history.log.iter().map(check).collect()
}

fn check_endings(
    history: &History,
    timers: &[Timer],
    positions: &BTreeMap<u64, u64>,
) -> Result<(), Violation> {
    let mut events = BTreeMap::new();
    for timer in timers {
        let Some(Scheduled { token, .. }) = timer.answer else { continue };
        let (fired, waits) = (positions.contains_key(&timer.schedule.event), history.waiting.contains(token));
        if waits && (fired || timer.is_stopped() || timer.stops.ended) {
            return broken(format!("the timer {token:?} has ended, and is still listed"));
        }
        if !waits && !fired && timer.certain().is_some() {
            return broken(format!("the timer {token:?} was lost"));
        }
        events.insert(token, timer.schedule.event);
    }
    for (token, answer) in &history.cancels {
        if let (Answer::Ok(Found::Fired(position)), Some(event)) = (answer, events.get(token))
            && positions.get(event) != Some(position)
        {
            return broken(format!("the timer {token:?} is said to have fired at {position}, and did not"));
        }
    }
    Ok(())
}

/// No event fires while one that is due earlier is known to be waiting.
fn check_order(
    history: &History,
    timers: &[Timer],
    positions: &BTreeMap<u64, u64>,
    dues: &[i64],
) -> Result<(), Violation> {
    let mut arrivals = BTreeMap::<u64, Vec<_>>::new();
    for timer in timers {
        if let Some(head) = timer.certain().and_then(|answer| answer.head_after) {
            arrivals.entry(head).or_default().push((timer.schedule.due_ms, timer.schedule.event));
        }
    }
    let mut known = BTreeSet::new();
    for ((position, firing), due_ms) in (0..).zip(&history.log).zip(dues) {
        known.extend(arrivals.remove(&position).unwrap_or_default());
        while known.first().is_some_and(|(_, event)| positions.get(event).is_some_and(|at| *at <= position)) {
            known.pop_first();
        }
        if let Some((_, passed)) = known.first().filter(|(earlier_ms, _)| earlier_ms < due_ms) {
            return broken(format!(
                "event {} fired ahead of event {passed}, which was due first",
                firing.event
            ));
        }
    }
    Ok(())
}
