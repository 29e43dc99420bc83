//! `quorlog bench`: load for a running cluster, and what it achieved.
//!
//! A run fills its log if asked, then keeps a fixed number of operations in flight (`meter`), each made of
//! the same kind of event (`events`). Every workload checks what it wrote or read (`workloads`), and a run
//! that fails its check prints no figures. It all runs on one thread, to leave the other cores to the nodes.

mod consume;
mod events;
mod meter;
mod report;
mod workloads;

use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum, value_parser};
use quorlog_net::client::Client;

use self::meter::{Extent, Load};
use self::report::Report;
use self::workloads::Target;
use crate::commands::exit::Usage;
use crate::commands::flags::{self, ClientArgs};
use crate::commands::output::note;

const DEFAULT_READ_EVENTS: u64 = 100_000;

/// The arguments of `quorlog bench`.
#[derive(Args)]
pub struct BenchArgs {
    /// What to measure
    #[arg(value_enum, default_value_t = Workload::Append)]
    workload: Workload,
    /// Operations in flight; for consume, events [default: 64; 16 for read, 1 for scan, 4096 for consume]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=4096))]
    in_flight: Option<u32>,
    /// Events in one append
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    events_per_append: u32,
    /// How long to measure
    #[arg(long, value_parser = flags::duration, default_value = "10s")]
    duration: Duration,
    /// Measure this many operations, rather than for a time
    #[arg(long, value_name = "N", conflicts_with = "duration", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Events to store first, ten for each student [default: 0; 100000 for read, scan and consume]
    #[arg(long, value_name = "N")]
    preload: Option<u64>,
    /// Consume through an ordered group of this many lanes, rather than a shared group
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    lanes: Option<u32>,
    /// Use this log and keep it, rather than a fresh one that is destroyed afterwards
    #[arg(long)]
    log: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Workload {
    /// Appends with no condition
    Append,
    /// Appends that are refused if their new student occurs anywhere in the log
    Conditional,
    /// Reads of one student's events
    Read,
    /// Reads of the whole log
    Scan,
    /// One delivery and ack of each event of the log, through a new group
    Consume,
}

impl BenchArgs {
    fn reads(&self) -> bool {
        matches!(self.workload, Workload::Read | Workload::Scan | Workload::Consume)
    }

    fn preload(&self) -> u64 {
        self.preload.unwrap_or(if self.reads() { DEFAULT_READ_EVENTS } else { 0 })
    }

    fn load(&self) -> Load {
        let in_flight = self.in_flight.unwrap_or(match self.workload {
            Workload::Append | Workload::Conditional => 64,
            Workload::Read => 16,
            Workload::Scan => 1,
            Workload::Consume => 4096,
        });
        Load { in_flight, extent: self.count.map_or(Extent::Time(self.duration), Extent::Operations) }
    }
}

/// Runs one workload and prints its figures.
pub fn run(args: BenchArgs) -> anyhow::Result<()> {
    if args.workload == Workload::Read && args.preload() == 0 {
        return Err(Usage("the read workload needs a --preload above 0".into()).into());
    }
    if args.workload == Workload::Consume && args.count.is_some() {
        return Err(Usage("consume takes the whole log once; set its size with --preload".into()).into());
    }
    if args.workload != Workload::Consume && args.lanes.is_some() {
        return Err(Usage("--lanes is for the consume workload".into()).into());
    }
    let client = args.client.client()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let seed = getrandom::u64().map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
        if let Some(log) = &args.log {
            return measure(&client, log, seed, &args).await?.print(args.client.output);
        }
        let log = format!("bench-{seed:016x}");
        client.create_log(&log).await?;
        let outcome = tokio::select! {
            report = measure(&client, &log, seed, &args) => report.and_then(|report| report.print(args.client.output)),
            Ok(()) = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        };
        if let Err(error) = client.destroy_log(&log).await {
            note(format_args!("quorlog: log {log:?} may be left behind: {error}"));
        }
        outcome
    })
}

async fn measure(client: &Client, log: &str, seed: u64, args: &BenchArgs) -> anyhow::Result<Report> {
    let target = Target::new(client, log, seed);
    target.preload(args.preload()).await.context("cannot preload")?;
    let load = args.load();
    let measured = match args.workload {
        Workload::Append => target.append(load, args.events_per_append, false).await?,
        Workload::Conditional => target.append(load, args.events_per_append, true).await?,
        Workload::Read => target.read(load, args.preload()).await?,
        Workload::Scan => target.scan(load).await?,
        Workload::Consume => {
            consume::run(client, log, &format!("bench-{seed:016x}"), args.lanes, load.in_flight).await?
        }
    };
    Ok(Report::new(args.workload, load.in_flight, args.preload(), &measured))
}
