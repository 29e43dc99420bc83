//! One member takes every event of a log through a group of its own, and acks it.

use std::time::Instant;

use anyhow::{Context, ensure};
use quorlog_net::client::Client;
use quorlog_net::client::groups::{Consume, Kind, LanePolicy, Ordered, Settings, Shared, Start};
use tokio::sync::Mutex;

use super::meter::{self, Extent, Load, Measured};

/// An operation is one batch. The time runs until the last ack is stored.
pub(super) async fn run(
    client: &Client,
    log: &str,
    group: &str,
    lanes: Option<u32>,
    prefetch: u32,
) -> anyhow::Result<Measured> {
    let ordered = |lanes| Kind::Ordered(Ordered::new(lanes, LanePolicy::ByPosition));
    let settings = Settings::new(lanes.map_or(Kind::Shared(Shared::default()), ordered));
    client.create_group(log, group, settings, Start::Tail).await?;
    let measured = drain(client, log, group, prefetch).await;
    client.delete_group(log, group).await?;
    measured
}

async fn drain(client: &Client, log: &str, group: &str, prefetch: u32) -> anyhow::Result<Measured> {
    let info = client.log(log).await?;
    let events = info.head.0 - info.tail.0;
    let consumer = Mutex::new(client.consume(log, group, Consume { prefetch, ..Consume::default() }).await?);
    let take = async |_| {
        let mut consumer = consumer.lock().await;
        let batch = consumer.next().await?.context("the consumer has ended")?;
        consumer.ack(batch.ack());
        Ok(batch.deliveries.len() as u64)
    };
    let start = Instant::now();
    let measured = meter::run("consume", Load { in_flight: 1, extent: Extent::Events(events) }, take).await?;
    consumer.into_inner().close().await?;
    let elapsed = start.elapsed();

    let next = client.group(log, group).await?.next;
    ensure!(
        (measured.events, next) == (events, info.head),
        "{} deliveries of {events} events took the group to {next}, not to {}; is the log in use?",
        measured.events,
        info.head
    );
    Ok(Measured { elapsed, ..measured })
}
