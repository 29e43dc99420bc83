//! Keeps a number of operations in flight, and times each.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use hdrhistogram::Histogram;

const LONGEST_LATENCY_NS: u64 = 3_600_000_000_000;
const WARM_UP_PART: u32 = 8;

/// When a run ends: at whichever limit comes first.
#[derive(Clone, Copy)]
pub struct Extent {
    pub time: Duration,
    pub operations: u64,
}

impl Extent {
    pub fn time(time: Duration) -> Self {
        Self { time, operations: u64::MAX }
    }

    pub fn operations(operations: u64) -> Self {
        Self { time: Duration::MAX, operations }
    }
}

#[derive(Clone, Copy)]
pub struct Load {
    pub in_flight: u32,
    pub extent: Extent,
}

impl Load {
    /// A short run of the same, to open sessions and fill caches.
    pub fn warm_up(self) -> Self {
        let Extent { time, operations } = self.extent;
        let extent = Extent { time: time / WARM_UP_PART, operations: operations / u64::from(WARM_UP_PART) };
        Self { extent, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Measured {
    /// Events for a write or a scan; students for a read.
    pub units: u64,
    /// Units a second, from the first start to the last answer.
    pub rate: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Measured {
    /// A run that is one long operation.
    pub fn once(units: u64, elapsed: Duration) -> Self {
        let seconds = elapsed.as_secs_f64();
        Self { units, rate: units as f64 / seconds, p50_ms: seconds * 1e3, p99_ms: seconds * 1e3 }
    }
}

impl AsRef<Measured> for Measured {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.0}/s, p50 {:.3} ms, p99 {:.3} ms", self.rate, self.p50_ms, self.p99_ms)
    }
}

/// Runs `operation`, which is given its number and returns how many units it handled. One error ends all.
pub(super) async fn run(
    load: Load,
    operation: impl AsyncFn(u64) -> anyhow::Result<u64>,
) -> anyhow::Result<Measured> {
    let latencies_ns = RefCell::new(Histogram::<u64>::new_with_max(LONGEST_LATENCY_NS, 3)?);
    let (next, units, start) = (Cell::new(0), Cell::new(0), Instant::now());
    let work = || async {
        loop {
            let (number, began) = (next.replace(next.get() + 1), Instant::now());
            if number > 0 && (number >= load.extent.operations || began - start >= load.extent.time) {
                return anyhow::Ok(());
            }
            let handled = operation(number).await?;
            units.set(units.get() + handled);
            latencies_ns.borrow_mut().saturating_record(began.elapsed().as_nanos() as u64);
        }
    };
    let workers: FuturesUnordered<_> = (0..load.in_flight).map(|_| work()).collect();
    // The workers share one task. Under tokio's budget for a task, most of a thousand would be polled in vain.
    tokio::task::unconstrained(workers.try_collect::<()>()).await?;
    let (units, elapsed) = (units.get(), start.elapsed());
    let quantile_ms = |quantile| latencies_ns.borrow().value_at_quantile(quantile) as f64 / 1e6;
    let rate = units as f64 / elapsed.as_secs_f64();
    Ok(Measured { units, rate, p50_ms: quantile_ms(0.5), p99_ms: quantile_ms(0.99) })
}
