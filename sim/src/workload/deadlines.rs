//! Appends that schedule and cancel timers, with retries and late duplicates. The timers have names, conditions
//! that other appends race to meet, and repeats that outages interrupt.

use std::cell::RefCell;

use futures::future::join_all;
use jepsen::deadlines::{self as checker, Ending, History};
use jepsen::history::{Condition, Criterion, Event, Query, Read};
use quorlog_core::Outcome;
use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::model::{Position, StoredEvent, Timestamp};
use quorlog_core::read::{Budget, View};
use quorlog_core::sessions::{OpenSession, SessionStep};
use quorlog_core::timers::{
    self, CancelTimer, CarriedTimers, CreateTimer, NewTimer, Offsets, PlannedTimer, Repeat, Since, Timer,
    TimerChanges, Unless,
};

use super::rules::{self, Rules};
use super::{Checked, Client, Context, Log, Route, Workload, events};

pub(super) const WORKLOAD: Workload = Workload {
    name: "deadlines",
    rare_paths: &["timer_skipped", "timer_put_off", "timer_name_reused"],
    run: |context| Box::pin(run(context)),
};

const WHOLE: Budget = Budget { events: usize::MAX, bytes: usize::MAX };
const NAMES: &[&str] = &["a", "b", "c"];

/// How far a right clock can be ahead of a client's.
const CLOCK_SLACK_MS: u64 = 20;

/// Tries of one append before its writer gives its session up.
const TRIES: usize = 4;

struct Run {
    log: Log,
    history: RefCell<History>,
}

async fn run(context: Context) -> Checked {
    let run = Run { log: context.client().create_log("deadlines").await, history: RefCell::default() };
    context.upgraded().await;
    let relaying = context.clone().relaying(Route::RustClient);
    join_all(
        [(context.client(), true), (context.client(), true), (relaying.client(), false)]
            .map(|(client, has_sessions)| work(client, &run, has_sessions)),
    )
    .await;
    context.settled().await;

    let (client, now, mut checked) = (context.client(), context.wall(), 0);
    for node in context.members() {
        let (log, waiting) = loop {
            match context.inspect(node, |view| run.contents(view)).await {
                Ok((_, waiting)) if waiting.iter().any(|timer| timer.due <= now) => client.back_off().await,
                Ok(contents) => break contents,
                Err(failure) => return super::broken("deadline", format!("{node} lost the log: {failure}")),
            }
        };
        let listed = |Timer { event, due, .. }| {
            let event = event.unwrap_or_default();
            (client.witness(&StoredEvent { event, ..StoredEvent::default() }).event.id, due.0)
        };
        let mut history = run.history.borrow_mut();
        history.log =
            log.iter().map(|stored| (client.witness(stored).event, stored.event.timestamp.0)).collect();
        history.waiting = waiting.into_iter().map(listed).collect();
        history.latest_ms = context.wall().after_ms(context.clock_lead_ms() + CLOCK_SLACK_MS).0;
        checked = checker::check(&history)?;
    }
    // Only timers with a name repeat. They are stopped, so that the run can come to rest.
    for &name in NAMES {
        let cancel = CancelTimer { log: run.log.target(), token: name.into() };
        while client.write(client.node(), cancel.clone()).await.is_err() {
            client.back_off().await;
        }
    }
    Ok(checked + rules::check(&context, Rules::Cron).await?)
}

impl Run {
    fn contents(&self, view: View) -> Result<(Vec<StoredEvent>, Vec<Timer>), Failure> {
        let waiting = timers::list(&view, &self.log.target(), None, WHOLE)?.timers;
        Ok((self.log.scan(view, &Read::default(), WHOLE)?.0, waiting))
    }
}

async fn work(client: Client, run: &Run, has_sessions: bool) {
    let mut session: Option<SessionStep> = None;
    while client.proceed().await {
        if client.dice.chance(15) {
            create(&client, run).await;
        } else if !has_sessions {
            append(&client, run, None).await;
        } else if let Some(last) = session.take() {
            let step = SessionStep { seq_no: last.seq_no + 1, ..last };
            session = append(&client, run, Some(step.clone())).await.then_some(step);
        } else {
            let name = format!("writer {}", client.draw_event().id);
            let open = OpenSession { log: run.log.target(), name: name.clone(), lasting: false };
            if let Ok(Outcome::Opened(opened)) = client.write(client.node(), open).await {
                session = Some(SessionStep { name, epoch: opened.epoch, seq_no: 0, chained: false });
            }
        }
    }
}

/// A query that few events match, and many nearly do.
fn draw_rare_query(client: &Client) -> Query {
    let tags = client.draw_tags(if client.dice.chance(70) { 100 } else { 60 });
    Query { criteria: vec![Criterion { tags, types: Vec::new() }] }
}

/// A timer in the checker's words and in the product's. One that an append carries beside its `own` event may have more.
fn draw_timer(client: &Client, own: Option<&Event>) -> (checker::Timer, NewTimer) {
    let (Client { context, dice, .. }, carried) = (client, own.is_some());
    let (event, beat) = (client.draw_event(), context.beats(1));
    let horizon_ms = beat * dice.pick(&[1, 2, 2, 4, 8, 1000]);
    let start = Timestamp(context.wall().0 - (beat / 4) as i64).after_ms(dice.roll(..horizon_ms));
    let name = (carried && dice.chance(50)).then(|| dice.pick(NAMES).to_owned());
    let (repeat, every_ms, due_ms) = match dice.roll(..6) {
        0..3 if name.is_some() => {
            let every_ms = 100 + dice.roll(..2 * beat);
            (Some(Repeat::EveryMs(every_ms)), Some(every_ms as i64), start.0)
        }
        3 if name.is_some() => {
            let each_second = Repeat::Cron { expression: "* * * * * *".into(), time_zone: String::new() };
            (Some(each_second), Some(1000), (start.0 + 999) / 1000 * 1000)
        }
        _ => (None, None, start.0),
    };
    // As a heartbeat's alarm does, it may wait for another event like the one that carries it.
    let alike = |own: &Event| Query {
        criteria: vec![Criterion { tags: own.tags.clone(), types: vec![own.kind.clone()] }],
    };
    let query = own.filter(|_| dice.chance(30)).map_or_else(|| draw_rare_query(client), alike);
    let (unless, since_scheduled) = (dice.chance(60).then_some(query), carried && dice.chance(50));
    let since = if since_scheduled { Since::Scheduled } else { Since::At(Position(0)) };
    let new = NewTimer {
        name: name.clone(),
        unless: unless.as_ref().map(|query| Unless { query: events::query(query), since }),
        repeat,
        ..NewTimer::at(start, events::event(&event))
    };
    (checker::Timer { event: event.id, due_ms, every_ms, name, unless, since_scheduled }, new)
}

/// So few that a log of some dozen events can take several turns.
fn draw_steps(client: &Client) -> u64 {
    client.dice.pick(&[1, 4, 16, 4096])
}

/// What a try says of itself.
fn ending(client: &Client, result: &Result<Outcome, Failure>) -> Ending {
    let Err(failure) = result else { return Ending::Stored };
    match failure.reason() {
        None => Ending::Unknown,
        Some(Reason::ConditionNotMet { .. } | Reason::Unavailable | Reason::SessionExpired) => {
            Ending::Refused
        }
        // A node may not know yet that the version has risen.
        Some(Reason::FailedPrecondition) if client.context.starts_in_old_format() => Ending::Refused,
        Some(_) => {
            client.context.world.check("deadline", Err(format!("a request was answered: {failure}")));
            Ending::Refused
        }
    }
}

async fn create(client: &Client, run: &Run) {
    let (timer, new) = draw_timer(client, None);
    let mut planned = PlannedTimer::new(new, |_| Ok(Offsets::default())).expect("it has no cron expression");
    planned.search_steps = draw_steps(client);
    let result = client.write(client.node(), CreateTimer::new(run.log.target(), planned, None)).await;
    run.history.borrow_mut().alone.push((timer, ending(client, &result)));
}

/// Says whether the session can go on.
async fn append(client: &Client, run: &Run, session: Option<SessionStep>) -> bool {
    let (dice, event) = (&client.dice, client.draw_event());
    let cancel = Vec::from_iter(dice.chance(20).then(|| dice.pick(NAMES).to_owned()));
    let (drawn, schedule) = (0..dice.pick(&[0, 1, 1, 2])).map(|_| draw_timer(client, Some(&event))).unzip();
    let mut timers =
        CarriedTimers::plan(TimerChanges { cancel: cancel.clone(), schedule }, |_| Ok(Offsets::default()));
    for planned in timers.iter_mut().flat_map(|timers| &mut timers.schedule) {
        planned.search_steps = draw_steps(client);
    }
    let condition = dice.chance(30).then(|| Condition { query: draw_rare_query(client), since: None });
    let tries = if session.is_some() { TRIES } else { 1 };
    let has_twin = session.is_some() && dice.chance(15);
    let command = Append {
        condition: condition.as_ref().map(events::condition),
        session,
        timers,
        ..Append::new(run.log.target(), vec![events::event(&event)])
    };
    if has_twin {
        let (twin, command) = (client.clone(), command.clone());
        client.later(async move { drop(twin.write(twin.any_node(), command).await) });
    }
    let mut known = if has_twin { Ending::Unknown } else { Ending::Refused };
    let mut is_final = false;
    for _ in 0..tries {
        let result = client.write(client.node(), command.clone()).await;
        let reason = result.as_ref().err().and_then(Failure::reason);
        is_final = result.is_ok() || matches!(reason, Some(Reason::ConditionNotMet { .. }));
        match ending(client, &result) {
            Ending::Refused if !is_final => {}
            ended => known = ended,
        }
        if is_final || reason.is_some_and(|reason| reason != Reason::Unavailable) {
            break;
        }
        client.back_off().await;
    }
    run.history
        .borrow_mut()
        .appends
        .insert(event.id, checker::Append { cancel, schedule: drawn, ending: known });
    is_final
}
