//! Timers.

use quorlog_model::timers::{Due, NewTimer, Repeat, Since, Unless};

use crate::codec::layout;
use crate::failure::Refusal;
use crate::machine::logs::LogRef;
use crate::machine::schemas::enforcement::Verdict;
use crate::machine::timers::TimerToken;
use crate::machine::timers::cron::{Calendar, Offsets, Pattern};
use crate::machine::timers::rows::{Body, Claim, Course, Named, Place, Record, Rule, Summary, Waiting};
use crate::machine::timers::{
    CancelTimer, CarriedTimers, CreateTimer, Created, PlannedTimer, ScheduleTimer, Scheduled, TimerState,
};
use crate::model::{ClusterId, Condition, Event, Position, Query, Timestamp};
use crate::store::Cleared;

layout! {
    struct Scheduled { token: TimerToken, replaced: bool }
    enum TimerState {
        0 => Pending,
        1 => Parked(String),
        2 => Fired(Position),
        3 => Cancelled,
        4 => Replaced(TimerToken),
        #[since(2, "a timer with a condition")]
        5 => Skipped(Position),
    }
    struct Record {
        token: TimerToken,
        due: Timestamp,
        state: TimerState,
        id: Option<String>,
        body: u64,
        remember_ms: u64,
        #[since(2, else = None)]
        name: Option<String>,
        #[since(2, else = None)]
        course: Option<Course>,
    }
    struct Body(Event)
    struct Waiting {}
    struct Claim { fingerprint: u64, answer: Scheduled }
    struct Summary { pending: u64, parked: u64, floor: Place }
    struct TimerToken { number: u64, cluster: ClusterId }
    struct ScheduleTimer {
        log: LogRef,
        due: Timestamp,
        event: Option<Event>,
        replaces: Option<String>,
        id: Option<String>,
        verdict: Verdict,
    }
    struct CancelTimer { log: LogRef, token: String }
    struct Course { start: Timestamp, firings: u64, cleared: Option<Cleared> }
    struct Rule {
        unless: Option<Condition>,
        repeat: Option<Repeat>,
        calendar: Option<Calendar>,
        search_steps: u64,
    }
    struct Named(u64)
    struct NewTimer {
        event: Event,
        due: Due,
        name: Option<String>,
        unless: Option<Unless>,
        repeat: Option<Repeat>,
    }
    enum Due { 0 => At(Timestamp), 1 => AfterMs(u64) }
    struct Unless { query: Query, since: Since }
    enum Since { 0 => At(Position), 1 => Scheduled }
    enum Repeat { 0 => EveryMs(u64), 1 => Cron { expression: String, time_zone: String } }
    struct Pattern {
        seconds: u64,
        minutes: u64,
        hours: u64,
        days: u64,
        months: u64,
        weekdays: u64,
        either_day: bool,
    }
    struct Offsets { first_s: i64, changes: Vec<(i64, i64)> }
    struct Calendar { pattern: Pattern, offsets: Offsets }
    struct PlannedTimer { timer: NewTimer, calendar: Option<Calendar>, search_steps: u64 }
    struct CarriedTimers { cancel: Vec<String>, schedule: Vec<PlannedTimer>, flaw: Option<Refusal> }
    struct CreateTimer { log: LogRef, planned: Box<PlannedTimer>, id: Option<String>, verdict: Verdict }
    struct Created { token: TimerToken, replaced: bool, due: Timestamp }
}
