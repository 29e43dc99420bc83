//! Keeps a number of operations in flight, times each, and shows progress.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use hdrhistogram::Histogram;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

const REDRAW: Duration = Duration::from_millis(200);
const LONGEST_LATENCY_US: u64 = 3_600_000_000;

#[derive(Clone, Copy)]
pub(super) enum Extent {
    Time(Duration),
    Operations(u64),
    Events(u64),
}

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) in_flight: u32,
    pub(super) extent: Extent,
}

pub(super) struct Measured {
    pub(super) events: u64,
    /// From the first start to the last answer.
    pub(super) elapsed: Duration,
    /// One value for each operation.
    pub(super) latencies_us: Histogram<u64>,
}

/// Runs `operation`, which is given its number and returns how many events it handled. One error ends all.
pub(super) async fn run(
    label: &'static str,
    load: Load,
    operation: impl AsyncFn(u64) -> anyhow::Result<u64>,
) -> anyhow::Result<Measured> {
    let latencies_us = Histogram::new_with_max(LONGEST_LATENCY_US, 3)?;
    let measured = RefCell::new(Measured { events: 0, elapsed: Duration::ZERO, latencies_us });
    let (next, start) = (Cell::new(0), Instant::now());
    let work = || async {
        loop {
            let (number, began) = (next.replace(next.get() + 1), Instant::now());
            let over = match load.extent {
                Extent::Time(duration) => began - start >= duration && number > 0,
                Extent::Operations(count) => number >= count,
                Extent::Events(count) => measured.borrow().events >= count,
            };
            if over {
                return anyhow::Ok(());
            }
            let events = operation(number).await?;
            let mut measured = measured.borrow_mut();
            measured.events += events;
            measured.latencies_us.saturating_record(began.elapsed().as_micros() as u64);
        }
    };
    let workers: FuturesUnordered<_> = (0..load.in_flight).map(|_| work()).collect();
    let bar = ProgressBar::new(1000)
        .with_style(ProgressStyle::with_template("{prefix:11} {bar:32} {percent:>3}% {msg}")?)
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear);
    tokio::select! {
        biased;
        done = workers.try_collect::<()>() => done?,
        () = draw(&bar, load.extent, start, &measured) => {}
    }
    Ok(Measured { elapsed: start.elapsed(), ..measured.into_inner() })
}

async fn draw(bar: &ProgressBar, extent: Extent, start: Instant, measured: &RefCell<Measured>) {
    loop {
        tokio::time::sleep(REDRAW).await;
        let (measured, elapsed) = (measured.borrow(), start.elapsed());
        let done = match extent {
            Extent::Time(duration) => elapsed.div_duration_f64(duration),
            Extent::Operations(count) => measured.latencies_us.len() as f64 / count as f64,
            Extent::Events(count) => measured.events as f64 / count as f64,
        };
        bar.set_position((done.min(1.0) * 1000.0) as u64);
        let rate = measured.events as f64 / elapsed.as_secs_f64();
        bar.set_message(format!("{} events/s", HumanCount(rate as u64)));
    }
}
