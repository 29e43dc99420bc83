//! Rows 11 and 12: bytes kept and bytes written.

use super::{Findings, appends};
use crate::lab::Lab;
use crate::report::{Line, Side, Target, Unit, count};
use crate::servers::{System, files};

pub(super) async fn on_disk(lab: &Lab) -> anyhow::Result<Line> {
    let mut sides = Vec::new();
    for system in [System::Quorlog, System::UmaDb] {
        let bytes = files::used_bytes(&lab.original(system).await?)?;
        sides.push(Side::single(system, bytes as f64 / lab.options.events as f64));
    }
    let work = format!("Bytes on disk an event at {}", count(lab.options.events));
    Ok(Line::new(work, Unit::Bytes, Target::AtMost(0.95), sides))
}

pub(super) async fn written(lab: &Lab, findings: &mut Findings) -> anyhow::Result<Line> {
    let systems = [System::Quorlog, System::UmaDb, System::UmaDbCached];
    let is_missing = |system: &System| findings.conditional.iter().all(|runs| runs.system != *system);
    let missing: Vec<_> = systems.into_iter().filter(is_missing).collect();
    findings.conditional.extend(appends::conditional(lab, &missing).await?);

    let runs =
        systems.iter().filter_map(|&system| findings.conditional.iter().find(|runs| runs.system == system));
    let sides = runs.map(|runs| Side::of(runs, |run| run.bytes_per_event));
    Ok(Line::new("Bytes written an event, in conditional appends", Unit::Bytes, Target::AtMost(0.1), sides))
}
