//! Checks real processes, on a real disk and real sockets.
//!
//! A run starts a `cluster`, whose nodes reach each other through a `network` that can fail. Each
//! `workload` calls it and writes to the `journal`, while the `nemesis` injects one fault after another. Then
//! the cluster is healed, each workload drains its logs from every node, and the checkers judge the history.
//!
//! It all runs on one thread, so the order of the journal is the order of real time. Whatever a run starts
//! ends when its future is dropped, which is also how a signal stops it.

mod cluster;
mod directory;
mod findings;
mod invariants;
mod journal;
mod nemesis;
mod network;
mod page;
mod settings;
mod workload;

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::future::{join, join_all};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use self::cluster::Cluster;
pub use self::findings::{Findings, Tally};
pub use self::nemesis::Nemesis;
pub use self::network::NetworkKind;
pub use self::settings::Settings;
pub use self::workload::Workload;
use self::workload::{Context, Stage};
use crate::{Promise, Verdict, Violation};

/// How long a cluster with no fault left in it may take to recover, and then a workload to finish.
const RECOVERY_LIMIT: Duration = Duration::from_secs(60);

/// Comes before [`run`] in a program whose arguments are `settings`. For a run in namespaces it starts the
/// program again in a network of its own, and returns only there.
pub fn isolate(settings: &Settings) -> anyhow::Result<()> {
    match (settings.network, &settings.binary) {
        (NetworkKind::Proxies, _) => Ok(()),
        (NetworkKind::Namespaces, Some(_)) => network::enter_hub(&[]),
        // It is built first, as cargo may need the host's network.
        (NetworkKind::Namespaces, None) => {
            network::enter_hub(&["--binary".as_ref(), settings.binary()?.as_ref()])
        }
    }
}

/// Does one run, and saves its history, its report and the nodes' logs.
///
/// An error means that the run could not be made. What the servers did wrong is in the findings.
pub fn run(settings: &Settings) -> anyhow::Result<Findings> {
    let seed = settings.seed.unwrap_or_else(settings::fresh_seed);
    let binary = settings.binary()?;
    let out = settings.create_out(seed)?;
    eprintln!("seed {seed}; saving to {out:?}");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let findings = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let (mut terminate, mut hangup) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        tokio::select! {
            biased;
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
            findings = exercise(settings, &binary, &out, seed) => return findings,
        }
        bail!("interrupted; the servers are stopped and their data is removed")
    })?;
    let cannot_save = || format!("cannot save the run in {out:?}");
    let history = File::create(out.join("history.jsonl")).with_context(cannot_save)?;
    findings.history.write_to(history).with_context(cannot_save)?;
    fs::write(out.join("report.html"), findings.html()).with_context(cannot_save)?;
    Ok(findings)
}

async fn exercise(settings: &Settings, binary: &Path, out: &Path, seed: u64) -> anyhow::Result<Findings> {
    let mut cluster = Cluster::start(binary, settings, out).await?;
    let nemeses = settings.nemeses(cluster.obeys_orders()?)?;
    let mut random = fastrand::Rng::with_seed(seed);
    let stage = &Stage::new(cluster.addresses(), settings.time, settings.think);
    let contexts = Vec::from_iter(
        settings.workloads().into_iter().map(|workload| (workload, Context::new(stage, random.fork()))),
    );

    let faults = async {
        let injected = nemesis::torment(&mut cluster, stage, &nemeses, random.fork()).await;
        stage.declare_healed();
        injected
    };
    let work = contexts.iter().map(|(workload, context)| async move {
        let overdue = async {
            stage.healed().await;
            sleep(RECOVERY_LIMIT).await;
        };
        tokio::select! {
            checked = workload.run(context) => checked,
            () = overdue => Err(unfinished(format!("the workload {workload} did not finish once faults had stopped"))),
        }
    });
    let (injected, checked) = join(faults, join_all(work)).await;
    let survived = injected.and_then(|()| cluster.check_running());
    let dropped_packets = cluster.network.dropped_packets()?;
    drop(cluster);

    let title =
        format!("{} nodes for {}, seed {seed}", settings.nodes, humantime::format_duration(settings.time));
    let mut findings = Findings::of(title, stage.journal.finish());
    findings.dropped_packets = dropped_packets;
    findings.doubt_undrained();
    for ((workload, context), checked) in contexts.iter().zip(checked) {
        findings.add_workload(*workload, context.tally(), checked, settings.time);
    }
    if let Err(error) = survived {
        // First, as it is the cause of whatever else could not finish.
        findings.report.violations.insert(0, unfinished(format!("{error:#}")));
    }
    Ok(findings)
}

fn unfinished(message: String) -> Violation {
    let (promise, verdict) = (Promise("availability"), Verdict::Unfinished);
    Violation { promise, verdict, log: String::new(), message, operations: Vec::new() }
}
