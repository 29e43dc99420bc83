//! A dynamic consistency boundary: read a seat, then book or release it unless it has changed since.

use futures::future::join_all;

use super::calls::Caller;
use super::{Checked, Context, promised};
use crate::harness::invariants::{self, BOOKED, RELEASED};
use crate::history::{Append, Condition, Criterion, Event, Query, Read};

const LOG: &str = "seats";
const CALLERS: usize = 2;
const SEATS: u64 = 4;

pub(super) async fn run(context: &Context<'_>) -> Checked {
    // Until the log exists, there is nothing to read a decision from.
    let client = context.client();
    super::context::insist(|| client.writer(LOG, Default::default())).await;
    join_all((0..CALLERS).map(|_| work(context))).await;
    context.settle().await;
    promised("the seat invariant", LOG, invariants::seats(&context.drain(LOG).await))
}

async fn work(context: &Context<'_>) {
    let caller = Caller::new(context);
    while context.proceed().await {
        let tags = vec![format!("seat={}", context.roll(0..SEATS))];
        let query = Query { criteria: vec![Criterion { tags: tags.clone(), types: Vec::new() }] };
        let read = Read { query: query.clone(), from: None, limit: Some(1), backwards: true };
        let Some((latest, head)) = caller.read(LOG, read).await else { continue };
        let is_booked = latest.first().is_some_and(|stored| stored.event.kind == BOOKED);
        let kind = if is_booked { RELEASED } else { BOOKED };
        // Rivals that go down one stream together are likely to share a Raft entry.
        let rivals = (0..context.roll(1..4)).map(|_| {
            let events = vec![Event { kind: kind.into(), tags: tags.clone(), ..context.event() }];
            let condition = Some(Condition { query: query.clone(), since: Some(head) });
            caller.append(LOG, Append { events, condition, session: None }, None)
        });
        join_all(rivals).await;
    }
}
