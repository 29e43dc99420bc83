//! Conditional appends, reads and trims, by clients that contend for one log and never retry.

use futures::future::join_all;
use jepsen::history::{Append, Condition, Read};

use super::{Checked, Client, Context, Log, Route, Workload};

pub(super) const WORKLOAD: Workload = Workload {
    name: "appends",
    rare_paths: &[],
    run: |context| Box::pin(run(context.relaying(Route::RustClient))),
};

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("appends").await;
    let trim_percent = context.dice.pick(&[0, 0, 4]);
    join_all((0..context.dice.roll(2..=4)).map(|_| contend(context.client(), &log, trim_percent))).await;
    context.settled().await;
    context.drain(&log).await;
    Ok(0)
}

async fn contend(client: Client, log: &Log, trim_percent: u64) {
    while client.proceed().await {
        if client.dice.chance(trim_percent) {
            drop(client.trim(client.node(), log, client.draw_position(log)).await);
        } else if client.dice.chance(15) {
            decide(&client, log).await;
        } else if client.dice.chance(10) {
            // Sent to one node at one moment, these share an entry.
            let node = client.node();
            join_all((0..3).map(|_| client.append(node, log, client.draw_append(log)))).await;
        } else if client.dice.chance(30) {
            // A stale read shows best straight after a write.
            let append = Append { events: client.draw_events(), ..Append::default() };
            drop(client.append(client.node(), log, append).await);
            let newest = Read { limit: Some(1), backwards: true, ..Read::default() };
            drop(client.scan(client.node(), log, newest).await);
        } else {
            client.append_or_read(log).await;
        }
    }
}

/// Reads, and then appends unless what it read has changed.
async fn decide(client: &Client, log: &Log) {
    let query = client.draw_query();
    let read = Read { query: query.clone(), from: None, limit: Some(1), backwards: true };
    if let Ok(found) = client.scan(client.node(), log, read).await {
        let condition = Some(Condition { query, since: Some(found.head) });
        drop(
            client
                .append(client.node(), log, Append { events: client.draw_events(), condition, session: None })
                .await,
        );
    }
}
