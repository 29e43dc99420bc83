//! The exactly-once transform through the Rust client and the native door.
//!
//! The group is shared. A client that is lost with its connection stays a member until its node's keep-alive
//! fails, and a run can be shorter than the time after which its lanes would move.
//!
//! Once the faults are over, drills check the rest of the client's calls on groups.

pub(in crate::workload) mod consuming;
mod settings;

use futures::future::{join, join_all, join3};
use quorlog_core::groups::{Kind, Shared};
use quorlog_net::client::groups::{Consume, Consumer};
use quorlog_net::client::{self, Append};

use super::{Answering, NEVER_PARKED, Setup, copy_of, drill, write};
use crate::runtime::within;
use crate::workload::{Checked, Client, Context, Workload};

const NAME: &str = "native_transform";

pub(in crate::workload) const WORKLOAD: Workload =
    Workload { name: NAME, rare_paths: &[], run: |context| Box::pin(run(context)) };

async fn run(context: Context) -> Checked {
    let (client, delivery_timeout_ms) = (context.client(), context.beats(2));
    let kind =
        Kind::Shared(Shared { delivery_timeout_ms, max_deliveries: NEVER_PARKED, ..Shared::default() });
    let setup = Setup::create(&client, NAME, kind, Answering::Appends).await;
    let work = async |client: Client| {
        let (native, mut open) = (client.native(), None);
        while client.proceed().await {
            let kept = open.take().filter(|_| !client.dice.chance(5));
            open = step(&client, &native, &setup, kept, client.dice.roll(1..=4) as u32).await;
        }
    };
    join(write(context.client(), &setup), join_all((0..2).map(|_| work(context.client())))).await;
    context.settled().await;

    let finish = async {
        let (native, mut open) = (client.native(), None);
        while setup.info().await.lag_events > 0 {
            open = step(&client, &native, &setup, open, 100).await;
        }
    };
    let managing = Box::pin(drill::run(context.client(), "settings", settings::drill));
    let consuming = Box::pin(drill::run(context.client(), "queue", consuming::shared));
    let ((), managed, consumed) = join3(finish, managing, consuming).await;
    let drills = managed? + consumed?;
    let transcript = setup.transcript().await;
    setup.conclude(setup.check_output(&transcript).await, drills + transcript.inputs.len())
}

/// Joins if it must, and copies one batch. It gives the consumer back unless that has failed.
async fn step(
    client: &Client,
    native: &client::Client,
    setup: &Setup,
    open: Option<Consumer>,
    prefetch: u32,
) -> Option<Consumer> {
    let mut consumer = match open {
        Some(consumer) => consumer,
        None => {
            let consume = Consume { prefetch, ..Consume::default() };
            native.consume(&setup.input.name, &setup.group.name, consume).await.ok()?
        }
    };
    if let Some(batch) = within(client.context.beats(2), consumer.next()).await {
        let batch = batch.ok()??;
        let copies =
            Vec::from_iter(batch.deliveries.iter().map(|delivery| copy_of(delivery.stored.position)));
        let output = &setup.output.as_ref().expect("a transform has an output").name;
        native.append(output, Append::from(copies).acking(batch.ack())).await.ok()?;
    }
    Some(consumer)
}
