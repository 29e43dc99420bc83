//! Rows 1, 2, 5, 6, 15 and 18: appends to one node.

use std::fmt;

use super::Findings;
use crate::clients::{Guard, SPREAD_LOGS};
use crate::lab::{Lab, Runs};
use crate::load::{Appends, Extent, Load, Measured};
use crate::report::{Line, Side, Target, Unit, count};
use crate::servers::{Cluster, System, files};

/// What a run appends.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub(super) guard: Guard,
    pub(super) batch: usize,
    pub(super) load: Load,
}

impl Work {
    pub(super) fn plain(lab: &Lab, in_flight: u32) -> Self {
        Self {
            guard: Guard::None,
            batch: 1,
            load: Load { in_flight, extent: Extent::time(lab.options.run_time) },
        }
    }

    pub(super) fn conditional(lab: &Lab) -> Self {
        Self { guard: Guard::NewStudent, ..Self::plain(lab, 64) }
    }

    fn batched(lab: &Lab) -> Self {
        Self { batch: 100, ..Self::plain(lab, 4) }
    }

    /// Warms up, measures, and reads both back.
    pub(super) async fn run(self, cluster: &Cluster, round: u64) -> anyhow::Result<Written> {
        let client = cluster.client().await?;
        let device_bytes = || files::device_written_bytes(&cluster.data_dir(0));
        let (bytes_before, device_bytes_before) = (cluster.written_bytes()?, device_bytes());
        let appends = Appends::begin(&client, self.guard, round).await?;
        if cluster.system == System::QuorlogSpread {
            // Nearly every log gets an event, and so exists before the measurement.
            appends
                .run(Load { extent: Extent::operations(5 * SPREAD_LOGS), ..self.load }, self.batch)
                .await?;
        }
        appends.run(self.load.warm_up(), self.batch).await?;
        let measured = appends.run(self.load, self.batch).await?;
        let events = appends.check().await?.events;
        // Checkpoints and merges that the run has set off are part of its cost.
        cluster.settle().await?;
        let per_event = |(after, before): (u64, u64)| (after - before) as f64 / events as f64;
        Ok(Written {
            measured,
            bytes_per_event: per_event((cluster.written_bytes()?, bytes_before)),
            device_bytes_per_event: device_bytes().zip(device_bytes_before).map(per_event),
        })
    }
}

pub(super) struct Written {
    pub(super) measured: Measured,
    pub(super) bytes_per_event: f64,
    pub(super) device_bytes_per_event: Option<f64>,
}

impl AsRef<Measured> for Written {
    fn as_ref(&self) -> &Measured {
        &self.measured
    }
}

impl fmt::Display for Written {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.measured.fmt(out)
    }
}

/// Replaces a node "at 1M" that earlier runs have grown by more than a tenth.
pub(super) async fn renew(lab: &Lab, node: &mut Cluster) -> anyhow::Result<()> {
    if node.client().await?.head().await? > lab.options.events + lab.options.events / 10 {
        *node = lab.preloaded(node.system).await?;
    }
    Ok(())
}

pub(super) async fn conditional(lab: &Lab, systems: &[System]) -> anyhow::Result<Vec<Runs<Written>>> {
    let mut nodes = lab.each_preloaded(systems).await?;
    lab.alternate(&mut nodes, async |node, round| {
        renew(lab, node).await?;
        Work::conditional(lab).run(node, round).await
    })
    .await
}

pub(super) async fn native(lab: &Lab, findings: &mut Findings) -> anyhow::Result<Vec<Line>> {
    let runs = conditional(lab, &[System::Quorlog, System::Tephra]).await?;
    let work = format!("Conditional appends at {}, 64 in flight", count(lab.options.events));
    let line = Line::new(work, Unit::PerSecond, Target::AtLeast(1.5), runs.iter().map(Side::rate));
    let lines = vec![line, p99(&runs, 1.0)];
    findings.conditional.extend(runs);
    Ok(lines)
}

fn p99(runs: &[Runs<Written>], most: f64) -> Line {
    let sides = runs.iter().map(|runs| Side::of(runs, |run| run.measured.p99_ms));
    Line::new("Their p99", Unit::Milliseconds, Target::AtMost(most), sides).undrawn()
}

pub(super) async fn axon(lab: &Lab, findings: &mut Findings) -> anyhow::Result<Line> {
    let runs = conditional(lab, &[System::QuorlogAxon, System::UmaDb, System::UmaDbCached]).await?;
    let work = "Conditional appends through the Axon door, one call each";
    let line = Line::new(work, Unit::PerSecond, Target::AtLeast(5.0), runs.iter().map(Side::rate));
    findings.conditional.extend(runs);
    Ok(line)
}

pub(super) async fn batches(lab: &Lab) -> anyhow::Result<Line> {
    let runs = on_empty_nodes(lab, &[System::Quorlog, System::Tephra], Work::batched(lab)).await?;
    let work = "Events, 100 an append, 4 in flight";
    Ok(Line::new(work, Unit::PerSecond, Target::AtLeast(2.5), runs.iter().map(Side::rate)))
}

pub(super) async fn one_writer(lab: &Lab) -> anyhow::Result<Line> {
    let runs = on_empty_nodes(lab, &[System::Quorlog, System::Tephra], Work::plain(lab, 1)).await?;
    let sides = runs.iter().map(|runs| Side::of(runs, |run| run.measured.p50_ms).with_p99(runs));
    Ok(Line::new("One writer's median latency", Unit::Milliseconds, Target::AtMost(1.0), sides))
}

pub(super) async fn many_logs(lab: &Lab) -> anyhow::Result<Vec<Line>> {
    let runs = on_empty_nodes(lab, &[System::QuorlogSpread, System::Quorlog], Work::conditional(lab)).await?;
    let work = "Conditional appends spread over 10,000 logs";
    let rate = Line::new(work, Unit::PerSecond, Target::AtLeast(0.7), runs.iter().map(Side::rate));
    Ok([rate, p99(&runs, 2.0)].map(|line| line.against("quorlog on one log")).into())
}

pub(super) async fn ingest(lab: &Lab) -> anyhow::Result<Vec<Line>> {
    let systems = [System::QuorlogAgent, System::QuorlogDanube, System::Quorlog];
    let runs = on_empty_nodes(lab, &systems, Work::batched(lab)).await?;
    let line = |door: &Runs<Written>| {
        let work = format!("Records through {}, 100 a batch", door.system);
        Line::new(work, Unit::PerSecond, Target::AtLeast(0.7), [door, &runs[2]].map(Side::rate))
            .against("the native API")
    };
    Ok(runs[..2].iter().map(line).collect())
}

/// Each run gets a new node, or the faster side would be measured on the larger store.
async fn on_empty_nodes(lab: &Lab, systems: &[System], work: Work) -> anyhow::Result<Vec<Runs<Written>>> {
    let mut nodes = Vec::new();
    for &system in systems {
        nodes.push(lab.empty(system, 1).await?);
    }
    lab.alternate(&mut nodes, async |node, round| {
        if round > 1 {
            *node = lab.empty(node.system, 1).await?;
        }
        node.settle().await?;
        work.run(node, round).await
    })
    .await
}
