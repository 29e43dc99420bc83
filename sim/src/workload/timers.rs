//! Timers that are scheduled, moved and cancelled close to their time, with retries and late duplicates.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures::future::{join, join_all};
use jepsen::history::Read;
use jepsen::timers::{self as checker, Answer, Firing, Found, History};
use quorlog_core::Outcome;
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::logs::ArchiveLog;
use quorlog_core::model::{StoredEvent, Timestamp};
use quorlog_core::read::{Budget, View};
use quorlog_core::timers::{self, CancelTimer, ScheduleTimer, Timer, TimerState};

use super::rules::{self, Rules};
use super::{Checked, Client, Context, Log, Workload, events};

pub(super) const WORKLOAD: Workload = Workload {
    name: "timers",
    rare_paths: &["timer_retry", "timer_cancel_lost", "timer_parked", "timer_forgotten"],
    run: |context| Box::pin(run(context)),
};

const WHOLE: Budget = Budget { events: usize::MAX, bytes: usize::MAX };

/// How far a right clock can be ahead of a client's.
const CLOCK_SLACK_MS: u64 = 20;

/// What the clients share.
struct Run {
    log: Log,
    history: RefCell<History>,
    /// Each token given, with its event.
    tokens: RefCell<Vec<(String, u64)>>,
    /// For each position, the latest that log time could have been when it was first seen.
    seen_by_ms: RefCell<Vec<i64>>,
    requests: Cell<u64>,
    archives: bool,
}

async fn run(context: Context) -> Checked {
    let run = Rc::new(Run {
        log: context.client().create_log("timers").await,
        history: RefCell::default(),
        tokens: RefCell::default(),
        seen_by_ms: RefCell::default(),
        requests: Cell::default(),
        archives: context.dice.chance(15),
    });
    join(join_all((0..3).map(|_| work(context.client(), &run))), watch(context.client(), &run)).await;
    context.settled().await;

    let (client, now, mut checked) = (context.client(), context.wall(), 0);
    let is_overdue = |timer: &Timer| timer.state == TimerState::Pending && timer.due <= now;
    for node in context.members() {
        let (log, waiting) = loop {
            match context.inspect(node, |view| run.contents(view)).await {
                Ok((_, waiting)) if waiting.iter().any(is_overdue) => client.back_off().await,
                Ok(contents) => break contents,
                Err(failure) => return super::broken("timer", format!("{node} lost the log: {failure}")),
            }
        };
        run.saw(&context, log.len());
        let firing = |(stored, &seen_by_ms): (&StoredEvent, _)| Firing {
            event: client.witness(stored).event.id,
            timestamp_ms: stored.event.timestamp.0,
            seen_by_ms,
        };
        let mut history = run.history.borrow_mut();
        history.log = log.iter().zip(&*run.seen_by_ms.borrow()).map(firing).collect();
        history.waiting = waiting.iter().map(|timer| timer.token.to_string()).collect();
        checked = checker::check(&history)?;
    }
    Ok(checked + rules::check(&context, Rules::Timers).await?)
}

impl Run {
    fn contents(&self, view: View) -> Result<(Vec<StoredEvent>, Vec<Timer>), Failure> {
        let waiting = timers::list(&view, &self.log.target(), None, WHOLE)?.timers;
        Ok((self.log.scan(view, &Read::default(), WHOLE)?.0, waiting))
    }

    fn saw(&self, context: &Context, head: usize) {
        let mut seen = self.seen_by_ms.borrow_mut();
        let head = head.max(seen.len());
        seen.resize(head, context.wall().after_ms(context.clock_lead_ms() + CLOCK_SLACK_MS).0);
    }

    async fn head(&self, client: &Client) -> Option<u64> {
        let view = client.read(client.node()).await.ok()?;
        let head = view.span(self.log.uid.log)?.head.0;
        self.saw(&client.context, head as usize);
        Some(head)
    }

    /// One of the latest tokens, whose timer is likely to be about to fire or just fired.
    fn draw_token(&self, client: &Client) -> Option<(String, u64)> {
        self.tokens.borrow().iter().rev().nth(client.dice.pick(&[0, 1, 2, 3, 4, 6, 12])).cloned()
    }
}

async fn watch(client: Client, run: &Run) {
    while client.proceed().await {
        run.head(&client).await;
        if run.archives && client.dice.chance(4) {
            drop(client.write(client.node(), ArchiveLog { log: run.log.target() }).await);
        }
    }
}

async fn work(client: Client, run: &Rc<Run>) {
    while client.proceed().await {
        match (client.dice.roll(..10), run.draw_token(&client)) {
            (0..3, Some((token, _))) => cancel(&client, run, token).await,
            (3..5, old) => schedule(&client, run, old).await,
            _ => schedule(&client, run, None).await,
        }
    }
}

async fn schedule(client: &Client, run: &Rc<Run>, old: Option<(String, u64)>) {
    let Client { context, dice, .. } = client;
    let (beat, request) = (context.beats(1), run.requests.replace(run.requests.get() + 1));
    let horizon_ms = beat * dice.pick(&[1, 2, 2, 4, 8, 1000]);
    let due = Timestamp(context.wall().0 - (beat / 4) as i64).after_ms(dice.roll(..horizon_ms));
    let (new, kept) =
        (client.draw_event(), old.as_ref().map(|(_, event)| *event).filter(|_| dice.chance(60)));
    let replaces = old.map(|(token, _)| token);
    let command = ScheduleTimer {
        event: kept.is_none().then(|| events::event(&new)),
        replaces: replaces.clone(),
        id: dice.chance(80).then(|| request.to_string()),
        ..ScheduleTimer::new(run.log.target(), due, Default::default())
    };
    let record = checker::Schedule {
        request,
        event: kept.unwrap_or(new.id),
        due_ms: due.0,
        replaces,
        answer: Answer::Unknown,
    };
    // An id protects a retry only for as long as it is remembered.
    let may_retry = command.id.is_some() && !context.world.plan.sessions_expire();
    if may_retry && dice.chance(15) {
        let (late, run, command, record) = (client.clone(), run.clone(), command.clone(), record.clone());
        client.later(async move {
            try_schedule(&late, &run, command, record).await;
        });
    }
    while !try_schedule(client, run, command.clone(), record.clone()).await
        && may_retry
        && client.proceed().await
    {}
}

/// Says whether the answer is final.
async fn try_schedule(
    client: &Client,
    run: &Run,
    command: ScheduleTimer,
    mut record: checker::Schedule,
) -> bool {
    let keeps_event = command.event.is_none();
    match client.write(client.node(), command).await {
        Ok(Outcome::Scheduled(scheduled)) => {
            let token = scheduled.token.to_string();
            run.tokens.borrow_mut().push((token.clone(), record.event));
            let head_after = run.head(client).await;
            record.answer =
                Answer::Ok(checker::Scheduled { token, replaced: scheduled.replaced, head_after });
            run.history.borrow_mut().schedules.push(record);
        }
        Err(Failure::Unknown(_)) => {
            run.history.borrow_mut().schedules.push(record);
            return false;
        }
        Err(failure) if failure.reason() == Some(Reason::Unavailable) => return false,
        Err(failure) if failure.reason() == Some(Reason::ReadOnly) && run.archives => {}
        Err(failure) if failure.reason() == Some(Reason::NotFound(Thing::Timer)) && keeps_event => {
            run.history
                .borrow_mut()
                .cancels
                .extend(record.replaces.map(|old| (old, Answer::Ok(Found::Ended))));
        }
        other => client.context.world.check("timer", Err(format!("a schedule was answered {other:?}"))),
    }
    true
}

async fn cancel(client: &Client, run: &Run, token: String) {
    let command = CancelTimer { log: run.log.target(), token: token.clone() };
    let answer = match client.write(client.node(), command).await {
        Ok(Outcome::Cancelled(None)) if !client.context.world.plan.sessions_expire() => {
            return client
                .context
                .world
                .check("timer", Err(format!("the timer {token} was forgotten early")));
        }
        Ok(Outcome::Cancelled(found)) => Answer::Ok(match found {
            Some(TimerState::Pending | TimerState::Parked(_)) => Found::Waiting,
            Some(TimerState::Cancelled | TimerState::Replaced(_) | TimerState::Skipped(_)) => Found::Stopped,
            Some(TimerState::Fired(position)) => Found::Fired(position.0),
            None => Found::Ended,
        }),
        Err(Failure::Unknown(_)) => Answer::Unknown,
        Err(failure) if failure.reason() == Some(Reason::Unavailable) => return,
        other => return client.context.world.check("timer", Err(format!("a cancel was answered {other:?}"))),
    };
    run.history.borrow_mut().cancels.push((token, answer));
}
