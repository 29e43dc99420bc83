//! Rows 7, 8 and 14: reads of a preloaded node.

use anyhow::ensure;

use crate::lab::Lab;
use crate::load::{self, Extent, Load, Measured, Roster};
use crate::report::{Line, Side, Target, Unit, count};
use crate::servers::{Cluster, System, files};

const READERS: u32 = 16;
/// A cold run reads one student in a hundred. A longer one would find much of the store in the cache again.
const EVENTS_PER_COLD_READ: u64 = 1000;
const AGAINST_UMADB: [System; 3] = [System::Quorlog, System::UmaDb, System::UmaDbCached];

pub(super) async fn warm_run(
    lab: &Lab,
    node: &Cluster,
    roster: Roster,
    round: u64,
) -> anyhow::Result<Measured> {
    files::warm(&node.data_dir(0))?;
    let client = node.client().await?;
    let load = Load { in_flight: READERS, extent: Extent::time(lab.options.run_time) };
    // Another seed, so that the warm-up does not fetch the very students that are then measured.
    load::read_students(&client, roster, load.warm_up(), !round).await?;
    load::read_students(&client, roster, load, round).await
}

pub(super) async fn warm(lab: &Lab) -> anyhow::Result<Line> {
    let mut nodes = lab.each_preloaded(&[System::Quorlog, System::Tephra]).await?;
    let runs =
        lab.alternate(&mut nodes, async |node, round| warm_run(lab, node, lab.roster(), round).await).await?;
    let work = format!("Read one student at {}, 16 readers", count(lab.options.events));
    Ok(Line::new(work, Unit::PerSecond, Target::AtLeast(1.5), runs.iter().map(Side::rate)))
}

pub(super) async fn scan(lab: &Lab) -> anyhow::Result<Line> {
    let mut nodes = lab.each_preloaded(&AGAINST_UMADB).await?;
    let scan = async |node: &mut Cluster, _| {
        files::warm(&node.data_dir(0))?;
        load::scan(&node.client().await?, lab.roster()).await
    };
    let runs = lab.alternate(&mut nodes, scan).await?;
    let work = format!("Full scan of {} events", count(lab.options.events));
    let sides = runs.iter().map(|runs| Side::of(runs, |run| run.rate));
    Ok(Line::new(work, Unit::PerSecond, Target::AtLeast(4.0), sides))
}

pub(super) async fn cold(lab: &Lab) -> anyhow::Result<Line> {
    let mut nodes = lab.each_preloaded(&AGAINST_UMADB).await?;
    let load =
        Load { in_flight: READERS, extent: Extent::operations(lab.options.events / EVENTS_PER_COLD_READ) };
    let read = async |node: &mut Cluster, round| {
        node.stop().await?;
        node.start().await?;
        node.settle().await?;
        let client = node.client().await?;
        client.head().await?;
        // After the start, which reads some of the files.
        files::evict(&node.data_dir(0))?;
        let bytes_before = node.read_bytes()?;
        let measured = load::read_students(&client, lab.roster(), load, round).await?;
        let bytes = node.read_bytes()? - bytes_before;
        lab.progress(format_args!("  {} fetched {} KiB a read", node.system, bytes / measured.units / 1024));
        // A small quorlog store is all in memory after a start, so only the peer can show that eviction works.
        let is_cold = bytes > 0 || node.system == System::Quorlog;
        ensure!(is_cold, "nothing was read from the device; give --scratch a folder on a real disk");
        Ok(measured)
    };
    let runs = lab.alternate(&mut nodes, read).await?;
    let work = "Read one student, files evicted from the page cache";
    Ok(Line::new(work, Unit::PerSecond, Target::AtLeast(1.3), runs.iter().map(Side::rate)))
}
