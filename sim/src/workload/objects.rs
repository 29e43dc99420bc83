//! A long log, read as a door reads it: through the node's own cache, with downloads from a store that fails.
//!
//! The other workloads run with a store too, but read past its faults.

use futures::future::{join, join_all, try_join_all};
use jepsen::history::{Append, Found, Read, Seen};
use quorlog_core::failure::Failure;
use quorlog_core::fault::Fault;
use quorlog_core::model::NodeId;
use quorlog_core::node::Health;

use super::{Checked, Client, Context, Log, NodeIndex, Workload, broken};
use crate::bucket::MISSING;
use crate::machine::{Duty, Machine};

pub(crate) const WORKLOAD: Workload = Workload {
    name: "objects",
    rare_paths: &[
        "download_awaited",
        "download_damaged",
        "late_object",
        "object_deleted",
        "object_renewed",
        "object_uploaded",
        "objects_swept",
        "outlined",
        "outlines_joined",
        "shared_block_outlined",
    ],
    run: |context| Box::pin(run(context)),
};

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("objects").await;
    let trim_percent = context.dice.pick(&[0, 3, 10]);
    let writers = join_all((0..2).map(|_| write(context.client(), &log, trim_percent)));
    let reads = join(writers, try_join_all((0..2).map(|_| read(context.client(), &log)))).await.1?;
    context.settled().await;
    context.drain(&log).await;
    Ok(reads.into_iter().sum())
}

async fn write(client: Client, log: &Log, trim_percent: u64) {
    while client.proceed().await {
        if client.dice.chance(trim_percent) {
            drop(client.trim(client.node(), log, client.dice.roll(..=log.head.get() / 2)).await);
        } else if client.dice.chance(50) {
            let events = (0..3).flat_map(|_| client.draw_events()).collect();
            drop(client.append(client.node(), log, Append { events, ..Append::default() }).await);
        } else {
            // Its condition reaches far back, into what only the store has whole.
            let mut append = client.draw_append(log);
            append.condition.iter_mut().for_each(|it| it.since = Some(client.dice.roll(..=log.head.get())));
            drop(client.append(client.node(), log, append).await);
        }
    }
}

/// The id under which the machine's node is a member in service.
fn serving_id(machine: &Machine) -> Option<NodeId> {
    let state = machine.state.peek();
    let status = state.status.as_ref().filter(|_| state.duty == Duty::Member)?;
    (status.health == Health::Ready).then_some(status.id)
}

async fn read(client: Client, log: &Log) -> Checked {
    let mut checked = 0;
    while client.proceed().await {
        let (node, from) =
            (client.node(), client.dice.chance(50).then(|| client.dice.roll(..=log.head.get())));
        let machine = &client.context.world.machines[node.0];
        let (before, process, read) =
            (serving_id(machine), machine.process(), Read { from, ..client.draw_read(log) });
        let found = client.record(log, read.clone(), scan(&client, node, log, &read)).await;
        let has_served =
            before.is_some() && before == serving_id(machine) && process.is_some_and(|it| it.is_alive());
        match found {
            Err(Failure::Fault(Fault::ObjectLost(cause))) if has_served && cause.contains(MISSING) => {
                return broken("objects", format!("a reader of {node} lost an object of its view: {cause}"));
            }
            Err(Failure::Fault(Fault::NotDownloaded(_))) => {
                return broken(
                    "objects",
                    format!("a reader of {node} got no further with what it had downloaded"),
                );
            }
            found => checked += usize::from(found.is_ok()),
        }
    }
    Ok(checked)
}

async fn scan(client: &Client, node: NodeIndex, log: &Log, read: &Read) -> Result<Found, Failure> {
    let (context, view) = (&client.context, client.read_as_served(node).await?);
    let objects = context.world.machines[node.0].state.peek().objects.clone().expect("the run has a store");
    // A slow reader's objects must outlive trims and sweeps.
    if client.dice.chance(15) {
        context.sleep_ms(client.dice.roll(..context.beats(12))).await;
    }
    let (mut scan, mut events, budget) = (log.start_scan(view, read)?, Vec::new(), client.draw_budget());
    while !scan.is_done() {
        let page = match crate::pages::of_scan(&mut scan, budget) {
            Err(Fault::NotDownloaded(downloads)) => {
                context.passed("download_awaited");
                let _held =
                    downloads.iter().map(|each| objects.download(each)).collect::<Result<Vec<_>, _>>()?;
                context.sleep_ms(client.dice.roll(..=2)).await;
                crate::pages::of_scan(&mut scan, budget)?
            }
            page => page?,
        };
        events.extend(page.iter().map(|stored| Seen::from(client.witness(stored))));
    }
    Ok(Found { events, head: scan.head().0 })
}
