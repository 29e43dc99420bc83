//! Row 16: from an append to its delivery in a group, on three nodes, at a steady rate.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};

use crate::clients::{Acks, Client, Guard};
use crate::lab::Lab;
use crate::load::{Digest, Event, Measured};
use crate::report::{Line, Side, Target, Unit};
use crate::servers::System;

const EVENTS_PER_SECOND: u32 = 5000;
const GROUP: &str = "delivery";
/// For the members to join.
const HEAD_START: Duration = Duration::from_millis(200);

pub(super) async fn latency(lab: &Lab) -> anyhow::Result<Vec<Line>> {
    let mut sides = [lab.empty(System::Quorlog, 3).await?, lab.empty(System::NatsSynced, 3).await?];
    for side in &sides {
        side.client().await?.create_group(GROUP, Acks::Each).await?;
    }
    let events = (lab.options.run_time * EVENTS_PER_SECOND).as_secs() as u32;
    let runs = lab
        .alternate(&mut sides, async |side, round| run(&side.client().await?, events, round).await)
        .await?;
    let line = |name: &str, figure: fn(&Measured) -> f64| {
        let work = format!("From an append to its delivery at 5,000/s, three nodes: {name}");
        Line::new(
            work,
            Unit::Milliseconds,
            Target::AtMost(1.0),
            runs.iter().map(|runs| Side::of(runs, figure)),
        )
        .noting("a side that cannot keep the rate shows the length of its queue")
        .undrawn()
    };
    Ok(vec![line("median", |run| run.p50_ms), line("p99", |run| run.p99_ms)])
}

/// Events are sent on time whether or not earlier ones have been answered, so a queue counts as latency.
async fn run(client: &Client, events: u32, seed: u64) -> anyhow::Result<Measured> {
    let (due, latencies) = (RefCell::new(BTreeMap::new()), RefCell::new(Vec::new()));
    let (mut random, start) = (Rng::with_seed(seed), Instant::now() + HEAD_START);
    let paced = stream::iter(0..events).then(async |number| {
        // The timer counts whole milliseconds.
        let time = start + Duration::from_millis((number * 1000 / EVENTS_PER_SECOND).into());
        if Instant::now() < time {
            tokio::time::sleep_until(time.into()).await;
        }
        Ok(Instant::now())
    });
    let write = paced.try_for_each_concurrent(None, |time| {
        let event = Event::of_new_student(&mut random);
        due.borrow_mut().insert(Digest::fingerprint(&event.payload), time);
        client.append(vec![event], Guard::None)
    });
    let seen = |payload: &[u8]| {
        let time = due.borrow_mut().remove(&Digest::fingerprint(payload));
        latencies.borrow_mut().extend(time.map(|time| time.elapsed().as_secs_f64() * 1e3));
    };
    tokio::try_join!(write, client.consume(GROUP, Acks::Each, events.into(), &seen))?;
    let mut latencies = latencies.into_inner();
    ensure!(latencies.len() == events as usize, "{} of {events} events were delivered", latencies.len());
    latencies.sort_by(f64::total_cmp);
    let [p50_ms, p99_ms] = [50, 99].map(|percent| latencies[(latencies.len() - 1) * percent / 100]);
    Ok(Measured { p50_ms, p99_ms, ..Measured::once(events.into(), start.elapsed()) })
}
