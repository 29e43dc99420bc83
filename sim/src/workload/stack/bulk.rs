//! Slow readers of large pages, who contend for a node's memory for responses. Each must get every event, in order.

use futures::future::join_all;
use quorlog_core::append::Append;
use quorlog_core::model::{Event, Query};

use super::scenes;
use super::streams::{self, Door};
use crate::workload::{Checked, Client, Context, Log, NodeIndex, Workload, broken};

pub(super) const WORKLOAD: Workload =
    Workload { name: "bulk", rare_paths: &[], run: |context| Box::pin(run(context)) };

const BATCH: u64 = 4;
pub(super) const EVENTS: u64 = 6 * BATCH;
pub(super) const LOG: &str = "bulk";
const PAYLOAD_BYTES: usize = 3500;

/// The event at `position`.
pub(super) fn event(position: u64) -> Event {
    Event { payload: vec![position as u8; PAYLOAD_BYTES], ..Event::default() }
}

async fn run(context: Context) -> Checked {
    let client = context.client();
    let log = client.create_log(LOG).await;
    for first in (0..EVENTS).step_by(BATCH as usize) {
        client.fill(&log, first, (first..first + BATCH).map(event).collect()).await;
    }
    let checked: Checked = join_all((0..3).map(|_| read(context.client(), &log))).await.into_iter().sum();
    let checked = checked?;
    context.settled().await;
    Ok(checked + scenes::play(&context, scenes::BULK).await?)
}

async fn read(client: Client, log: &Log) -> Checked {
    let (dice, mut checked) = (&client.dice, 0);
    while client.proceed().await {
        // Most go to one node.
        let (node, from) =
            (dice.pick(&[NodeIndex(0), NodeIndex(0), client.any_node()]), dice.roll(..EVENTS / 2));
        let (door, link) = (dice.pick(&[Door::Native, Door::Axon]), client.link(node, &log.name));
        let Ok(mut events) =
            client.hear(streams::follow(door, link, &log.name, &Query::all(), Some(from))).await
        else {
            continue;
        };
        client.context.sleep_ms(dice.roll(..client.context.beats(2))).await;
        // A stream that has skipped all that there is would only fall silent.
        let last = Event { kind: "last".into(), ..Event::default() };
        drop(client.write(client.node(), Append::new(log.target(), vec![last])).await);
        for expected in from..EVENTS {
            let Ok((position, event)) = streams::next(&client, &mut events).await else { break };
            if position != expected || event.payload != [expected as u8; PAYLOAD_BYTES] {
                return broken(
                    "subscription",
                    format!("a reader of the {door:?} door got event {position} in place of {expected}"),
                );
            }
            checked += 1;
        }
    }
    Ok(checked)
}
