//! One quorlog node under conditional appends for a long time, to show stalls and growth in memory.

mod plot;

use std::time::{Duration, Instant};

use serde::Serialize;

use crate::clients::Guard;
use crate::lab::Lab;
use crate::load::{Appends, Extent, Load};
use crate::machine::{CoreTime, Machine};
use crate::report::{Unit, median, save};
use crate::servers::{Cluster, System};

const IN_FLIGHT: u32 = 64;
const INTERVAL: Duration = Duration::from_secs(1);
const SAMPLES_PER_PROGRESS: usize = 10;

/// One second of the run.
#[derive(Serialize)]
struct Sample {
    end_seconds: f64,
    rate: f64,
    resident_mib: f64,
    /// The share of all cores' time that a hypervisor gave to other machines.
    stolen: f64,
}

#[derive(Serialize)]
struct Soak<'a> {
    machine: &'a Machine,
    events: u64,
    median_rate: f64,
    worst_rate: f64,
    p99_ms: f64,
    peak_resident_mib: f64,
    /// The largest sample in each.
    resident_mib_by_tenth: Vec<f64>,
    samples: Vec<Sample>,
}

pub async fn run(lab: &Lab, machine: &Machine, duration: Duration) -> anyhow::Result<()> {
    let node = lab.empty(System::Quorlog, 1).await?;
    let client = node.client().await?;
    let appends = Appends::begin(&client, Guard::NewStudent, 1).await?;
    // The load outlasts the last sample, so that every sample is of a full second under load.
    let load = Load { in_flight: IN_FLIGHT, extent: Extent::time(duration + INTERVAL / 10) };
    let (measured, samples) = tokio::try_join!(appends.run(load, 1), sample(lab, &node, &appends, duration))?;

    let rates = || samples.iter().map(|sample| sample.rate);
    let tenth = |index: usize| &samples[index * samples.len() / 10..(index + 1) * samples.len() / 10];
    let most_mib = |samples: &[Sample]| samples.iter().map(|sample| sample.resident_mib).fold(0.0, f64::max);
    let soak = Soak {
        machine,
        events: measured.units,
        median_rate: median(rates()),
        worst_rate: rates().fold(f64::INFINITY, f64::min),
        p99_ms: measured.p99_ms,
        peak_resident_mib: node.peak_resident_mib()?,
        resident_mib_by_tenth: (0..10).map(tenth).map(most_mib).collect(),
        samples,
    };
    soak.print(duration);
    save(lab.options.json.as_deref(), &serde_json::to_string_pretty(&soak)?)?;
    save(lab.options.plot.as_deref(), &plot::draw(&soak.samples)?)?;

    lab.progress("reading back");
    println!("\nAll {} events were read back.", appends.check().await?.events);
    Ok(())
}

async fn sample(
    lab: &Lab,
    node: &Cluster,
    appends: &Appends<'_>,
    duration: Duration,
) -> anyhow::Result<Vec<Sample>> {
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.tick().await;
    let (start, mut samples) = (Instant::now(), Vec::new());
    let (mut last_seconds, mut last_events, mut last_time) = (0.0, appends.answered(), CoreTime::now()?);
    for _ in 0..duration.as_secs() {
        ticks.tick().await;
        let (end_seconds, events) = (start.elapsed().as_secs_f64(), appends.answered());
        let (rate, resident_mib) =
            ((events - last_events) as f64 / (end_seconds - last_seconds), node.resident_mib()?);
        let time = CoreTime::now()?;
        samples.push(Sample { end_seconds, rate, resident_mib, stolen: time.stolen_since(last_time) });
        (last_seconds, last_events, last_time) = (end_seconds, events, time);
        if samples.len().is_multiple_of(SAMPLES_PER_PROGRESS) {
            lab.progress(format_args!("{events} events, {rate:.0}/s, {resident_mib:.0} MiB"));
        }
    }
    Ok(samples)
}

impl Soak<'_> {
    fn print(&self, duration: Duration) {
        let rate = |rate| Unit::PerSecond.show(rate);
        let tenths: Vec<_> = self.resident_mib_by_tenth.iter().map(|mib| format!("{mib:.0}")).collect();
        println!(
            "| Conditional appends for {}, 64 in flight, one node | |",
            humantime::format_duration(duration)
        );
        println!("|---|---|");
        println!("| Events | {} |", self.events);
        println!("| Median second | {} |", rate(self.median_rate));
        let share = 100.0 * self.worst_rate / self.median_rate;
        println!("| Worst second | {}, {share:.0}% of the median |", rate(self.worst_rate));
        if let Some(worst) = self.samples.iter().min_by(|a, b| a.rate.total_cmp(&b.rate)) {
            println!("| Core time that a hypervisor took in that second | {:.0}% |", 100.0 * worst.stolen);
        }
        println!("| p99 | {} |", Unit::Milliseconds.show(self.p99_ms));
        println!("| Most resident memory in each tenth | {} MiB |", tenths.join(", "));
        println!("| Peak resident memory | {} |", Unit::Mebibytes.show(self.peak_resident_mib));
    }
}
