//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, value_parser};

/// Measures quorlog side by side with Tephra, UmaDB, etcd, NATS and Kafka, and prints the table of ratios.
///
/// The exit status is 1 if a row could not be measured. A missed target shows only in the table.
#[derive(Parser)]
#[command(bin_name = "tests/peers/run")]
pub struct Options {
    /// Run only this row; may be repeated
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u8).range(1..=18))]
    pub row: Vec<u8>,
    /// Runs of each side, of which the median counts
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u64).range(1..=1000))]
    pub rounds: u64,
    /// The length of a run
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    pub run_time: Duration,
    /// Events in a preloaded store
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    #[arg(value_parser = value_parser!(u64).range(1000..=1_000_000_000))]
    pub events: u64,
    /// In place of the table, run conditional appends on one quorlog node for this long [default: 10m]
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "10m")]
    #[arg(value_parser = soak_time, conflicts_with_all = ["row", "rounds", "run_time", "events"])]
    pub soak: Option<Duration>,
    /// Also write the results, with every run's figure, as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Also draw the results
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
    /// Keep the stores under this folder, which must be on a real disk [default: where the peers are installed]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
    /// The quorlog program
    #[arg(long, hide = true)]
    pub quorlog: PathBuf,
    /// Where the peers are installed
    #[arg(long, hide = true)]
    pub peers: PathBuf,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.01 to 3600")
}

fn soak_time(text: &str) -> Result<Duration, &'static str> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| duration.as_secs() >= 10);
    duration.ok_or("give a duration of at least 10s, such as 90s or 10m")
}
