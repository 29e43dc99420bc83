//! Subscribers that start anywhere, stall, and move between nodes, while others append and trim.

use futures::future::join_all;
use jepsen::history::{OpId, Outcome, Seen, Subscribe};
use quorlog_core::failure::Failure;
use quorlog_core::model::{Position, RaftIndex};
use quorlog_core::read::{Subscription, View};

use super::{Checked, Client, Context, Log, Route, Workload, events};

pub(super) const WORKLOAD: Workload = Workload {
    name: "subscriptions",
    rare_paths: &["subscriber_overtaken_by_trim"],
    run: |context| Box::pin(run(context.relaying(Route::RustClient))),
};

async fn run(context: Context) -> Checked {
    crate::lockstep::scenarios(&context.dice)?;
    let log = context.client().create_log("subscriptions").await;
    let trim_percent = context.dice.pick(&[0, 6]);
    let writers = join_all((0..2).map(|_| write(context.client(), &log, trim_percent)));
    let (_, subscribers) =
        futures::future::join(writers, join_all((0..2).map(|_| follow(context.client(), &log)))).await;
    context.settled().await;
    join_all(subscribers.into_iter().flatten().map(Subscriber::finish)).await;
    context.drain(&log).await;
    Ok(0)
}

async fn write(client: Client, log: &Log, trim_percent: u64) {
    while client.proceed().await {
        if client.dice.chance(trim_percent) {
            drop(client.trim(client.node(), log, client.draw_position(log)).await);
        } else {
            drop(client.append(client.node(), log, client.draw_append(log)).await);
        }
    }
}

/// Takes out one subscription after another, and returns the last if it is still open.
async fn follow(client: Client, log: &Log) -> Option<Subscriber> {
    let mut open: Option<Subscriber> = None;
    while client.proceed().await {
        let Some(mut subscriber) = open.take().filter(|_| !client.dice.chance(4)) else {
            open = Subscriber::start(&client, log).await;
            continue;
        };
        if client.dice.chance(3) {
            client.context.sleep_ms(client.context.beats(3)).await;
        }
        let wanted =
            if subscriber.cursor.is_caught_up() { subscriber.index.next() } else { subscriber.index };
        let ended =
            client.view_from(client.node(), wanted).await.is_ok_and(|view| !subscriber.take_page(&view));
        open = (!ended).then_some(subscriber);
    }
    open
}

struct Subscriber {
    client: Client,
    id: OpId,
    cursor: Subscription,
    /// The newest view that it has read. A node that is behind that must catch up first.
    index: RaftIndex,
}

impl Subscriber {
    async fn start(client: &Client, log: &Log) -> Option<Self> {
        let from = client.dice.chance(70).then(|| client.draw_position(log));
        let query = client.draw_query();
        let id = client.invoke(log, Subscribe { query: query.clone(), from });
        let started = client.read(client.node()).await.and_then(|view| {
            let limits = client.context.limits();
            Ok((
                Subscription::new(&view, log.target(), events::query(&query), from.map(Position), limits)?,
                view,
            ))
        });
        let (cursor, view) =
            started.inspect_err(|failure| client.complete(id, events::outcome(failure))).ok()?;
        let mut subscriber = Self { client: client.clone(), id, cursor, index: view.applied().index };
        subscriber.take_page(&view).then_some(subscriber)
    }

    /// Reads a page of `view`. False if that ended the subscription.
    fn take_page(&mut self, view: &View) -> bool {
        self.index = view.applied().index;
        match crate::pages::of_subscription(&mut self.cursor, view, self.client.draw_budget()) {
            Ok(page) => {
                let seen = page.iter().map(|stored| Seen::from(self.client.witness(stored))).collect();
                self.client
                    .recorder(|recorder, now| recorder.deliver(now, self.id, seen, self.cursor.next().0));
                true
            }
            Err(Failure::Fault(_)) => true,
            Err(failure) => {
                let outcome: Outcome = events::outcome(&failure);
                self.client.context.passed("subscriber_overtaken_by_trim");
                self.client.complete(self.id, outcome);
                false
            }
        }
    }

    /// Reads on to the end of the log.
    async fn finish(mut self) {
        loop {
            let Ok(view) = self.client.read(self.client.node()).await else { continue };
            loop {
                let before = self.cursor.next();
                if !self.take_page(&view) || self.cursor.is_caught_up() {
                    return;
                }
                if self.cursor.next() == before {
                    break;
                }
            }
        }
    }
}
