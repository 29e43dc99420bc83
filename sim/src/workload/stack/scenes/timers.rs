//! Every field and every state of a timer, through the native door.

use std::time::Duration;

use quorlog_core::model::{Position, Query, Tag, Timestamp};
use quorlog_core::timers::{Due, NewTimer, Repeat, Since, Unless};
use quorlog_net::client::Code;
use quorlog_net::client::timers::{Schedule, TimerState};
use serde_json::json;

use super::writes::odd_event;
use super::{Played, Scene, Script, event, stale};

pub(super) const SCRIPT: Script = Script::new("timers", 45, |scene| Box::pin(play(scene))).remembering();

const DAY_MS: u64 = 86_400_000;
/// The start of 2040.
const LATER: Timestamp = Timestamp(2_208_988_800_000);

async fn play(scene: &Scene) -> Played {
    waiting(scene).await?;
    ending(scene).await
}

async fn waiting(scene: &Scene) -> Played {
    let (log, native, dice) = (&scene.log, &scene.native, &scene.dice);
    let log_id = scene.append(&["a", "b"]).await?.log_id;
    let (odd, query) = (odd_event(Tag::new("k", "v")), Query::tagged(Tag::new("k", "v")));
    let (since, shown) = dice.pick(&[(Since::At(Position(1)), 1), (Since::Scheduled, 2)]);
    let repeat = Some(Repeat::EveryMs(500));
    let timer = NewTimer { repeat: repeat.clone(), ..NewTimer::at(LATER, odd.clone()) }.named("name");
    let timer = timer.unless(Unless { query: query.clone(), since });
    let first = native.create_timer(log, timer.clone(), Some("one".into())).await?;
    scene.same((first.due, first.replaced), (LATER, false))?;
    scene.same(&native.create_timer(log, timer, Some("one".into())).await?, &first)?;

    let when = Schedule { due: LATER.after_ms(5), id: Some("two".into()), log_id: Some(log_id) };
    let with_stale_id = Schedule { log_id: Some(stale(log_id)), ..when.clone() };
    scene.fails(native.reschedule(log, "name", with_stale_id, None).await, Code::LogReplaced)?;
    let new_event = dice.chance(50).then(|| event("new"));
    let second = native.reschedule(log, "name", when.clone(), new_event.clone()).await?;
    let it = native.timer(log, "name").await?;
    let unless = Some(Unless { query, since: Since::At(Position(shown)) });
    scene.same((second.replaced, &it.token, &*it.id, it.due), (true, &second.token, "two", when.due))?;
    scene.same((it.event, it.unless, it.repeat), (new_event.or(Some(odd)), unless, repeat))?;
    scene.same(
        (it.state, it.name, it.firings, it.matched),
        (TimerState::Pending, Some("name".into()), 0, None),
    )?;
    scene.same(native.cancel_timer(log, &first.token).await?, TimerState::Replaced(second.token))?;
    scene.fails(native.reschedule(log, &first.token, LATER, None).await, Code::NotFound)?;

    // A delay counts from log time, and so does the first interval of a timer with no time.
    let delayed = NewTimer::after(Duration::from_millis(DAY_MS), event("delayed")).named("name");
    let third = native.create_timer(log, delayed, None).await?;
    let timer = json!({ "timer": { "repeat": { "everyMs": 2 * DAY_MS }, "unless": {} } });
    let fourth = scene.answers("Timers/ScheduleTimer", timer, json!({ "replaced": false })).await?;
    let fourth_due = fourth["dueMs"].as_str().unwrap_or_default().parse()?;
    let now = scene.stored().await?[0].committed;
    let days = [third.due.0, fourth_due].map(|due| (due - now.0 + DAY_MS as i64 / 2) / DAY_MS as i64);
    scene.same((third.replaced, days), (true, [1, 2]))?;
    let page = json!({ "timers": [{ "token": third.token }], "pending": 2, "parked": 0 });
    let cursor = scene.answers("Timers/ListTimers", json!({ "limit": 1 }), page).await?["cursor"].take();
    let page = json!({ "timers": [{ "token": fourth["token"], "unless": { "since": 0 } }], "cursor": "" });
    scene.answers("Timers/ListTimers", json!({ "cursor": cursor }), page).await?;
    for (won, state) in [(true, "pending"), (false, "cancelled")] {
        let answer =
            scene.answers("Timers/CancelTimer", json!({ "token": "name" }), json!({ "won": won })).await?;
        scene.same(answer["found"][state].is_object(), true)?;
    }
    scene.same(native.cancel_timer(log, "none").await?, TimerState::Unknown)?;
    scene.same(
        native.cancel_timer(log, fourth["token"].as_str().unwrap_or_default()).await?,
        TimerState::Cancelled,
    )?;
    for both in [json!({ "timer": {}, "dueMs": 1 }), json!({ "timer": {}, "event": {} })] {
        scene.refuses(scene.rpc("Timers/ScheduleTimer", both), "INVALID_ARGUMENT").await?;
    }

    // Noon in Berlin, in winter or in summer. A machine may have no database of zones.
    let (start, hour) = dice.pick(&[(LATER, 11), (LATER.after_ms(182 * DAY_MS), 10)]);
    let cron =
        NewTimer { due: Due::At(start), ..NewTimer::cron("0 12 * * *", "Europe/Berlin", event("noon")) };
    match native.create_timer(log, cron, None).await {
        Err(error) if error.to_string().contains("tzdata") => Ok(()),
        created => scene.same(created?.due, start.after_ms(hour * DAY_MS / 24)),
    }
}

async fn ending(scene: &Scene) -> Played {
    let (log, native) = (&scene.log, &scene.native);
    let ended = async |token: &str| {
        scene.until(async || Ok(native.timer(log, token).await?.state != TimerState::Pending)).await?;
        let timer = native.timer(log, token).await?;
        Played::Ok((timer.state, timer.firings, timer.matched))
    };
    let when = Schedule { id: Some("three".into()), ..Timestamp(1).into() };
    let fired = native.schedule(log, when.clone(), event("fired")).await?;
    scene.same(ended(&fired).await?, (TimerState::Fired(Position(2)), 1, None))?;
    scene.same(&native.schedule(log, when, event("fired")).await?, &fired)?;
    scene.same(native.cancel_timer(log, &fired).await?, TimerState::Fired(Position(2)))?;
    scene.same(native.reschedule(log, &fired, LATER, Some(event("anew"))).await?.replaced, false)?;
    let unless = Unless { query: Query::all(), since: Since::At(Position(1)) };
    let skipped =
        native.create_timer(log, NewTimer::at(Timestamp(1), event("skipped")).unless(unless), None).await?;
    scene.same(ended(&skipped.token).await?, (TimerState::Cancelled, 0, Some(Position(1))))?;

    // Log time can stand still after a clock has been put back, and a slow call can let the timer fire.
    let late = NewTimer::after(Duration::from_millis(scene.context().beats(1)), event("late"));
    let late = native.create_timer(log, late, None).await?;
    native.archive_log(log).await?;
    scene.pause(2).await;
    if scene.inspect(|view, log| quorlog_core::timers::get(view, log, &late.token)).await?.state
        != quorlog_core::timers::TimerState::Pending
        && scene.stored().await?.len() == 3
    {
        let page = native.timers(log, None).await?;
        scene.same((page.parked, matches!(page.timers[0].state, TimerState::Parked(_))), (1, true))?;
    }
    Ok(())
}
