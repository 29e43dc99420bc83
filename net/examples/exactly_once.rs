//! Two workers turn orders into invoices, and keep crashing. Each order still gets exactly one invoice.
//!
//! Start `quorlog serve`, then run `cargo run -p quorlog-net --example exactly_once [ADDRESS]...`.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use quorlog_net::client::groups::{Consume, Delivery, Kind, LanePolicy, Ordered, Settings, Start};
use quorlog_net::client::{Append, Client, Code, Config, Error, Event, Query};

const ORDERS: usize = 200;
const GROUP: &str = "invoicing";

fn invoice(order: &Delivery) -> Event {
    Event { kind: "Invoiced".into(), payload: order.stored.event.payload.clone(), ..Event::default() }
}

/// Works through a few batches, then crashes with more on their way.
async fn shift(client: &Client, orders: &str, invoices: &str) -> Result<(), Error> {
    let mut consumer = client.consume(orders, GROUP, Consume { prefetch: 10, ..Consume::default() }).await?;
    for _ in 0..3 {
        let Some(batch) = consumer.next().await? else { break };
        let events: Vec<_> = batch.deliveries.iter().map(invoice).collect();
        // The invoices and the ack are stored together, or not at all.
        match client.append(invoices, Append::from(events).acking(batch.ack())).await {
            Ok(_) => {}
            // An ack is cumulative, so after any failure the worker must start again from the group's progress.
            Err(error) if matches!(error.code(), Code::StaleAck | Code::OutcomeUnknown) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

async fn work(client: &Client, orders: &str, invoices: &str) -> Result<Infallible, Error> {
    loop {
        shift(client, orders, invoices).await?;
    }
}

async fn caught_up(client: &Client, orders: &str) -> Result<(), Error> {
    while client.group(orders, GROUP).await?.lag_events > 0 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut addresses: Vec<String> = std::env::args().skip(1).collect();
    if addresses.is_empty() {
        addresses.push("127.0.0.1:8124".into());
    }
    let client = Client::new(Config::new(addresses))?;
    let run = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
    let (orders, invoices) = (format!("orders-{run}"), format!("invoices-{run}"));

    let order = |number: usize| Event {
        routing_key: format!("customer {}", number % 7).into(),
        payload: format!("order {number}").into(),
        ..Event::default()
    };
    client.append(&orders, (0..ORDERS).map(order).collect::<Vec<_>>()).await?;
    let settings = Settings::new(Kind::Ordered(Ordered::new(4, LanePolicy::ByRoutingKey)));
    client.create_group(&orders, GROUP, settings, Start::Tail).await?;

    tokio::select! {
        Err(error) = work(&client, &orders, &invoices) => Err(error)?,
        Err(error) = work(&client, &orders, &invoices) => Err(error)?,
        done = caught_up(&client, &orders) => done?,
    }

    let stored = client.read_all(&invoices, Query::all()).await?.events;
    let invoiced: std::collections::BTreeSet<_> = stored.iter().map(|each| &each.event.payload).collect();
    println!("{ORDERS} orders, {} invoices, for {} different orders", stored.len(), invoiced.len());
    Ok(())
}
