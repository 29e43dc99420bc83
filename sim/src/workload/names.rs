//! Conditions on tags that are mostly new, as when names must be unique. Nodes then make a filter of all terms.

use jepsen::history::{Append, Condition, Criterion, Event, Query};

use super::Client;

/// So many make an index of some size.
const NAMES_PER_EVENT: u64 = 24;

/// Claims names in a log of its own, and now and then one that it has claimed before. The history's checker judges the answers.
pub(super) async fn claim(client: Client) {
    let (log, mut count) = (client.create_log("names").await, 0);
    let name = |number: u64| format!("name={number}");
    while client.proceed().await {
        let is_old = count > 0 && client.dice.chance(40);
        let wanted = if is_old { client.dice.roll(..count) } else { count };
        let event =
            Event { tags: (count..count + NAMES_PER_EVENT).map(name).collect(), ..client.draw_event() };
        count += if is_old { 0 } else { NAMES_PER_EVENT };
        let query = Query { criteria: vec![Criterion { types: Vec::new(), tags: vec![name(wanted)] }] };
        let condition = Some(Condition { query, since: None });
        drop(
            client
                .append(client.node(), &log, Append { events: vec![event], condition, session: None })
                .await,
        );
    }
    client.context.settled().await;
    client.context.drain(&log).await;
}
