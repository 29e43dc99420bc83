//! Timers.

use crate::codec::layout;
use crate::machine::logs::LogRef;
use crate::machine::schemas::enforcement::Verdict;
use crate::machine::timers::rows::{Body, Claim, Place, Record, Summary, Waiting};
use crate::machine::timers::token::TimerToken;
use crate::machine::timers::{CancelTimer, ScheduleTimer, Scheduled, TimerState};
use crate::model::{ClusterId, Event, Position, Timestamp};

layout! {
    struct Scheduled { token: TimerToken, replaced: bool }
    enum TimerState {
        0 => Pending,
        1 => Parked(String),
        2 => Fired(Position),
        3 => Cancelled,
        4 => Replaced(TimerToken),
    }
    struct Record {
        token: TimerToken,
        due: Timestamp,
        state: TimerState,
        id: Option<String>,
        body: u64,
        remember_ms: u64,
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
}
