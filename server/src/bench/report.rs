//! A run's figures.

use indicatif::HumanCount;
use serde::Serialize;

use super::Workload;
use super::meter::Measured;
use crate::commands::flags::Format;
use crate::commands::output::Output;

#[derive(Serialize)]
pub(super) struct Report {
    workload: Workload,
    in_flight: u32,
    preload: u64,
    seconds: f64,
    operations: u64,
    events: u64,
    operations_per_second: f64,
    events_per_second: f64,
    latency_ms: Latency,
}

#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    pub(super) fn new(workload: Workload, in_flight: u32, preload: u64, measured: &Measured) -> Self {
        let (seconds, operations) = (measured.elapsed.as_secs_f64(), measured.latencies_us.len());
        let [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1.0]
            .map(|quantile| measured.latencies_us.value_at_quantile(quantile) as f64 / 1000.0);
        Self {
            workload,
            in_flight,
            preload,
            seconds,
            operations,
            events: measured.events,
            operations_per_second: operations as f64 / seconds,
            events_per_second: measured.events as f64 / seconds,
            latency_ms: Latency { p50, p90, p99, p999, max },
        }
    }

    pub(super) fn print(&self, format: Format) -> anyhow::Result<()> {
        let mut output = Output::new();
        let with_rate =
            |count, rate: f64| format!("{} ({}/s)", HumanCount(count), HumanCount(rate.round() as u64));
        let Latency { p50, p90, p99, p999, max } = self.latency_ms;
        match format {
            Format::Json => output.json(self)?,
            Format::Text => output.fields([
                ("preload", HumanCount(self.preload).to_string()),
                ("in flight", self.in_flight.to_string()),
                ("seconds", format!("{:.2}", self.seconds)),
                ("operations", with_rate(self.operations, self.operations_per_second)),
                ("events", with_rate(self.events, self.events_per_second)),
                (
                    "latency ms",
                    format!("p50 {p50:.2}  p90 {p90:.2}  p99 {p99:.2}  p99.9 {p999:.2}  max {max:.2}"),
                ),
            ])?,
        }
        Ok(output.flush()?)
    }
}
