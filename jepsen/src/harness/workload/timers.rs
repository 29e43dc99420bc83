//! Timers that are scheduled, and then perhaps moved or cancelled close to their time.

use std::cell::RefCell;
use std::time::{Duration, UNIX_EPOCH};

use futures::future::join_all;
use quorlog_net::client::timers::TimerState;
use quorlog_net::client::{Client, Error, StoredEvent, Timestamp};
use tokio::time::sleep;

use super::calls::{event, stored};
use super::context::insist;
use super::{Checked, Context};
use crate::Violation;
use crate::timers::{self, Answer, Firing, Found, History, Schedule, Scheduled};

const LOG: &str = "timers";
const CALLERS: usize = 2;

struct Timers<'a> {
    context: &'a Context<'a>,
    history: RefCell<History>,
    /// For each position, the time by which it had been seen.
    seen_by_ms: RefCell<Vec<i64>>,
}

fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

pub(super) async fn run(context: &Context<'_>) -> Checked {
    let run = Timers { context, history: RefCell::default(), seen_by_ms: RefCell::default() };
    join_all((0..CALLERS).map(|_| run.work())).await;
    context.settle().await;
    let client = context.client();
    while insist(|| client.timers(LOG, None)).await.pending > 0 {
        sleep(Duration::from_millis(100)).await;
    }
    let (mut history, mut judged) = (run.history.take(), 0);
    for copy in context.copies(LOG).await {
        run.saw(copy.events.len());
        let firing = |(fired, &seen_by_ms): (&StoredEvent, &i64)| Firing {
            event: stored(fired).event.id,
            timestamp_ms: fired.event.timestamp.0,
            seen_by_ms,
        };
        history.log = copy.events.iter().zip(run.seen_by_ms.borrow().iter()).map(firing).collect();
        judged = timers::check(&history).map_err(|violation| Violation { log: LOG.into(), ..violation })?;
    }
    Ok(judged)
}

impl Timers<'_> {
    fn saw(&self, head: usize) {
        let mut seen_by_ms = self.seen_by_ms.borrow_mut();
        let head = head.max(seen_by_ms.len());
        seen_by_ms.resize(head, now_ms());
    }

    async fn work(&self) {
        let (context, client, mut latest) = (self.context, self.context.client(), None);
        while context.proceed().await {
            latest = match (context.roll(0..10), latest) {
                (0..3, Some(token)) => {
                    self.cancel(&client, token).await;
                    None
                }
                (3..5, old) => self.schedule(&client, old).await,
                _ => self.schedule(&client, None).await,
            };
        }
    }

    /// Gives the new timer's token.
    async fn schedule(&self, client: &Client, replaces: Option<String>) -> Option<String> {
        let horizon_ms = if self.context.chance(50) { 300 } else { 3000 };
        let (new, due) =
            (self.context.event(), Timestamp(now_ms() + self.context.roll(0..horizon_ms) as i64));
        let result = match &replaces {
            Some(old) => {
                client.reschedule(LOG, old, due, Some(event(&new))).await.map(|it| (it.token, it.replaced))
            }
            None => client.schedule(LOG, due, event(&new)).await.map(|token| (token, false)),
        };
        let (token, answer) = match self.context.count(result) {
            Ok((token, replaced)) => {
                let head_after = client.log(LOG).await.ok().map(|log| log.head.0);
                self.saw(head_after.unwrap_or(0) as usize);
                (Some(token.clone()), Answer::Ok(Scheduled { token, replaced, head_after }))
            }
            Err(Error::OutcomeUnknown(_)) => (None, Answer::Unknown),
            Err(Error::Refused(_)) => return None,
        };
        let schedule = Schedule { request: new.id, event: new.id, due_ms: due.0, replaces, answer };
        self.history.borrow_mut().schedules.push(schedule);
        token
    }

    async fn cancel(&self, client: &Client, token: String) {
        let answer = match self.context.count(client.cancel_timer(LOG, &token).await) {
            // Nothing else stops this timer, so one of this call's tries has.
            Ok(TimerState::Cancelled) => Answer::Ok(Found::Waiting),
            Ok(TimerState::Fired(position)) => Answer::Ok(Found::Fired(position.0)),
            Ok(TimerState::Replaced(_)) => Answer::Ok(Found::Stopped),
            Ok(_) => Answer::Ok(Found::Ended),
            Err(Error::OutcomeUnknown(_)) => Answer::Unknown,
            Err(Error::Refused(_)) => return,
        };
        self.history.borrow_mut().cancels.push((token, answer));
    }
}
