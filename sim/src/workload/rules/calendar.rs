//! Every clock jumps past the idle time and is mended. Timers follow the calendar, and nothing grows older by it.

use quorlog_core::append::Append;
use quorlog_core::failure::Reason;
use quorlog_core::logs::{Retention, SetRetention};
use quorlog_core::model::{Event, Position, Timestamp};
use quorlog_core::sessions::{self, OpenSession};
use quorlog_core::timers::{self, ScheduleTimer};

use super::trial::{DAY_MS, Step, Trial, same};
use crate::clock::START_MS;
use crate::workload::Log;

const JUMP_MS: i64 = 9 * DAY_MS;

/// After every alarm that the jump could ring early.
const LATE: Timestamp = Timestamp(START_MS + JUMP_MS - DAY_MS);

pub(super) async fn run(trial: &Trial) -> Step {
    let world = &trial.client.context.world;
    // Other workloads count on right clocks once the run has settled.
    if world.plan.workloads.len() > 1
        || trial.has_wrong_clocks()
        || world.plan.timing.clock_doubt_ms > world.beats(10)
    {
        return Ok(());
    }
    let log = trial.create_log().await?;
    let retention = Retention { max_age_ms: Some(DAY_MS as u64), max_bytes: None };
    trial.must(SetRetention { log: log.target(), retention }).await?;
    trial.must(OpenSession { log: log.target(), name: "session".into(), lasting: false }).await?;
    trial.must(keyed(&log, "first")).await?;
    let timer = trial.must(ScheduleTimer::new(log.target(), LATE, Event::default())).await?.token.to_string();

    let step = |ms| world.machines.iter().for_each(|machine| machine.clock.lock().step(ms));
    step(JUMP_MS);
    let ahead = async {
        while timers::get(&trial.view().await?, &log.target(), &timer)
            .is_ok_and(|timer| timer.state.is_waiting())
        {
            trial.client.back_off().await;
        }
        compare(trial, &log).await
    };
    let ahead = ahead.await;
    step(-JUMP_MS);
    ahead?;
    // New events get true times again.
    while trial.must(Append::new(log.target(), vec![Event::default()])).await?.committed >= LATE {
        trial.client.back_off().await;
    }
    compare(trial, &log).await
}

fn keyed(log: &Log, kind: &str) -> Append {
    let event = Event { kind: kind.into(), ..Event::default() };
    Append { key: Some("key".into()), ..Append::new(log.target(), vec![event]) }
}

async fn compare(trial: &Trial, log: &Log) -> Step {
    let view = trial.view().await?;
    same("the tail", view.require_span(log.uid.log)?.tail, Position(0))?;
    if !trial.forgets_soon() {
        sessions::lookup(&view, &log.target(), &"session".into())?;
        same(
            "other events under a key",
            trial.write(keyed(log, "second")).await?,
            Err(Reason::AlreadyExists),
        )?;
    }
    Ok(())
}
