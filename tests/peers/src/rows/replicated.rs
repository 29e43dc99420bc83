//! Rows 3 and 4: appends to the leader of three nodes.

use super::Findings;
use super::appends::{Work, Written};
use crate::lab::{Lab, Runs};
use crate::report::{Line, Side, Target, Unit, count};
use crate::servers::{Cluster, System};

pub(super) async fn conditional(lab: &Lab, findings: &mut Findings) -> anyhow::Result<Line> {
    let runs = conditional_runs(lab, findings, Some(System::Etcd)).await?;
    let work = format!("Conditional appends at {}, three nodes", count(lab.options.events));
    let line = Line::new(work, Unit::PerSecond, Target::AtLeast(7.0), runs.iter().map(Side::rate));
    Ok(line.noting("etcd starts empty"))
}

pub(super) async fn plain(lab: &Lab, findings: &mut Findings) -> anyhow::Result<Line> {
    let runs = plain_runs(lab, findings, Some(System::Nats)).await?;
    let work = "Plain appends, 1,000 in flight, three nodes";
    let line = Line::new(work, Unit::PerSecond, Target::AtLeast(2.0), runs.iter().map(Side::rate));
    Ok(line.noting("NATS does not fsync"))
}

/// How many elections quorlog held under the load of rows 3 and 4.
pub(super) async fn elections(lab: &Lab, findings: &mut Findings) -> anyhow::Result<u64> {
    if !findings.elections.contains_key(&3) {
        conditional_runs(lab, findings, None).await?;
    }
    if !findings.elections.contains_key(&4) {
        plain_runs(lab, findings, None).await?;
    }
    Ok(findings.elections.values().sum())
}

/// The peer is not preloaded. That would take long, and could only slow it.
async fn conditional_runs(
    lab: &Lab,
    findings: &mut Findings,
    peer: Option<System>,
) -> anyhow::Result<Vec<Runs<Written>>> {
    let mut work = Work::conditional(lab);
    // Three stores are too slow to copy for each round, so a bound keeps them near their size.
    work.load.extent.operations = lab.options.events / 10;
    let (runs, elections) =
        contest(lab, lab.filled(System::Quorlog, 3, lab.roster()).await?, peer, work).await?;
    findings.elections.insert(3, elections);
    Ok(runs)
}

async fn plain_runs(
    lab: &Lab,
    findings: &mut Findings,
    peer: Option<System>,
) -> anyhow::Result<Vec<Runs<Written>>> {
    let (runs, elections) =
        contest(lab, lab.empty(System::Quorlog, 3).await?, peer, Work::plain(lab, 1000)).await?;
    findings.elections.insert(4, elections);
    Ok(runs)
}

async fn contest(
    lab: &Lab,
    quorlog: Cluster,
    peer: Option<System>,
    work: Work,
) -> anyhow::Result<(Vec<Runs<Written>>, u64)> {
    let mut sides = vec![quorlog];
    if let Some(peer) = peer {
        sides.push(lab.empty(peer, 3).await?);
    }
    for side in &sides {
        side.settle().await?;
    }
    let term_before = sides[0].client().await?.term().await?;
    let runs = lab.alternate(&mut sides, async |cluster, round| work.run(cluster, round).await).await?;
    Ok((runs, sides[0].client().await?.term().await? - term_before))
}
