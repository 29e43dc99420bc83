//! What a run is asked to do, and the server that it does it to.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::{Nemesis, NetworkKind, Workload};

/// The flags of `run`.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// What clients do, with commas between [default: all together]
    #[arg(long = "workload", value_name = "W", value_delimiter = ',')]
    pub workloads: Vec<Workload>,
    /// The faults to mix, with commas between [default: all that the server allows]
    #[arg(long = "nemesis", value_name = "N", value_delimiter = ',')]
    pub nemeses: Vec<Nemesis>,
    /// The size of the cluster
    #[arg(long, default_value = "3")]
    #[arg(value_parser = PossibleValuesParser::new(["3", "5"]).try_map(|count| count.parse::<usize>()))]
    pub nodes: usize,
    /// What the links between nodes are made of
    #[arg(long, value_name = "KIND", default_value = "proxies")]
    pub network: NetworkKind,
    /// How long clients work and faults come
    #[arg(long, default_value = "60s", value_parser = duration)]
    pub time: Duration,
    /// A client's mean pause between calls
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = duration)]
    pub think: Duration,
    /// Fixes the random choices, though not the timing [default: random]
    #[arg(long)]
    pub seed: Option<u64>,
    /// The server to test [default: built with cargo]
    #[arg(long, value_name = "PATH")]
    pub binary: Option<PathBuf>,
    /// Turns on a planted bug, such as LocalRead, in a server that was built from the patched copy
    #[arg(long, value_name = "NAME", requires = "binary")]
    pub planted_bug: Option<String>,
    /// Has the nodes keep all that they can in this object store. They get its keys from the environment
    #[arg(long, value_name = "URL")]
    pub object_store: Option<String>,
    /// More of that environment.
    #[arg(skip)]
    pub server_env: Vec<(String, String)>,
    /// A new or empty folder for the history, the report and the logs [default: in target/jepsen]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

fn duration(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 60 * 60);
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if allowed.contains(&time) { Ok(time) } else { Err("it must be from 1ms to 24h".into()) }
}

pub(super) fn fresh_seed() -> u64 {
    RandomState::new().hash_one(()) >> 32
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in a workspace")
}

impl Settings {
    /// Each at most once, as two of a kind would share their logs.
    pub(super) fn workloads(&self) -> Vec<Workload> {
        let all = Workload::value_variants().iter().copied();
        all.filter(|each| self.workloads.is_empty() || self.workloads.contains(each)).collect()
    }

    /// The faults to inject into a server that has the test faults, or has not.
    pub(super) fn nemeses(&self, has_test_faults: bool) -> anyhow::Result<Vec<Nemesis>> {
        const LACK: &str = "a server built with `--features test-faults`";
        let is_possible = |nemesis: &Nemesis| has_test_faults || !nemesis.needs_test_faults();
        ensure!(
            self.nemeses.iter().all(is_possible),
            "the nemeses power, skew, hung-sync and read-error need {LACK}"
        );
        if !self.nemeses.is_empty() {
            return Ok(self.nemeses.clone());
        }
        if !has_test_faults {
            eprintln!("leaving out the nemeses power, skew, hung-sync and read-error, which need {LACK}");
        }
        let all = Nemesis::value_variants().iter().copied();
        Ok(all.filter(|nemesis| is_possible(nemesis) && *nemesis != Nemesis::None).collect())
    }

    /// Builds the server unless one is given. It goes to a folder of its own, so that one with the test
    /// faults is never taken for a release.
    pub(super) fn binary(&self) -> anyhow::Result<PathBuf> {
        if let Some(binary) = &self.binary {
            return Ok(binary.clone());
        }
        let target = workspace().join("target/jepsen");
        let (profile, folder) =
            if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        cargo.current_dir(workspace()).args(["build", "-p", "quorlog", "--profile", profile]);
        let needs_faults =
            self.nemeses.is_empty() || self.nemeses.iter().any(|each| each.needs_test_faults());
        if needs_faults {
            cargo.args(["--features", "test-faults"]);
        }
        let advice = "cannot build the server; name one with --binary";
        ensure!(cargo.arg("--target-dir").arg(&target).status().context(advice)?.success(), advice);
        Ok(target.join(folder).join("quorlog"))
    }

    pub(super) fn create_out(&self, seed: u64) -> anyhow::Result<PathBuf> {
        let name = format!("target/jepsen/run-{seed}-{}", std::process::id());
        let out = self.out.clone().unwrap_or_else(|| workspace().join(name));
        let entries = fs::create_dir_all(&out).and_then(|()| fs::read_dir(&out));
        let is_empty = entries.with_context(|| format!("cannot create {out:?}"))?.next().is_none();
        ensure!(is_empty, "{out:?} is not empty; give --out a new folder");
        Ok(out)
    }
}
