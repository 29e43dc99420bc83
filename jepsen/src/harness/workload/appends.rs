//! Random conditional appends and reads. Each log is left while porcupine can still check it.

use std::cell::Cell;

use futures::future::{join, join_all};

use super::calls::Caller;
use super::{Checked, Context, repeats};
use crate::history::{Append, Condition, Criterion, Event, Query, Read};

const CALLERS: usize = 3;
const OPERATIONS_PER_LOG: u64 = 150;

pub(super) async fn run(context: &Context<'_>) -> Checked {
    let operations = Cell::new(0);
    join(join_all((0..CALLERS).map(|_| work(context, &operations))), repeats::work(context)).await;
    context.settle().await;
    context.drain(repeats::LOG).await;
    for number in 0..operations.get().div_ceil(OPERATIONS_PER_LOG) {
        context.drain(&log(number)).await;
    }
    Ok(0)
}

fn log(number: u64) -> String {
    format!("appends-{number}")
}

async fn work(context: &Context<'_>, operations: &Cell<u64>) {
    let (mut caller, mut current, mut head) = (Caller::new(context), 0, 0);
    while context.proceed().await {
        // A read on the heels of an append is the likeliest to be stale.
        for appends in [true, false] {
            let number = operations.replace(operations.get() + 1) / OPERATIONS_PER_LOG;
            if number != current {
                (caller.client, current, head) = (context.client(), number, 0);
            }
            let seen = if appends {
                caller.append(&log(number), append(context, head), None).await
            } else {
                caller.read(&log(number), read(context, head)).await.map(|(_, head)| head)
            };
            head = head.max(seen.unwrap_or(0));
        }
    }
}

fn tag(context: &Context) -> String {
    format!("k={}", context.roll(0..4))
}

fn kind(context: &Context) -> String {
    format!("T{}", context.roll(0..3))
}

fn query(context: &Context) -> Query {
    let criterion = |_| Criterion {
        tags: Vec::from_iter(context.chance(85).then(|| tag(context))),
        types: Vec::from_iter(context.chance(40).then(|| kind(context))),
    };
    Query { criteria: (0..context.roll(1..3)).map(criterion).collect() }
}

fn append(context: &Context, head: u64) -> Append {
    let event = |_| Event { kind: kind(context), tags: vec![tag(context)], ..context.event() };
    let condition =
        || Condition { query: query(context), since: Some(head.saturating_sub(context.roll(0..2))) };
    let events = (0..context.roll(1..4)).map(event).collect();
    Append { events, condition: context.chance(60).then(condition), session: None }
}

fn read(context: &Context, head: u64) -> Read {
    let backwards = context.chance(40);
    Read {
        query: if context.chance(30) { Query::default() } else { query(context) },
        from: (!backwards).then(|| head.saturating_sub(context.roll(0..10))),
        limit: (backwards || context.chance(30)).then(|| context.roll(1..6)),
        backwards,
    }
}
