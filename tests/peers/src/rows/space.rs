//! Rows 11 and 12: bytes kept and bytes written.

use super::Findings;
use super::appends::{self, Written};
use crate::lab::Lab;
use crate::report::{Line, Side, Target, Unit, count};
use crate::servers::{System, files};

pub(super) async fn on_disk(lab: &Lab) -> anyhow::Result<Line> {
    let per_event = |bytes| bytes as f64 / lab.options.events as f64;
    let (mut sides, mut allocated) = (Vec::new(), Vec::new());
    for system in [System::Quorlog, System::UmaDb] {
        // UmaDB extends its file by 256 MiB at a time.
        let space = files::space(&lab.original(system).await?)?;
        sides.push(Side::single(system, per_event(space.used_bytes)));
        allocated.push(format!("{system} {:.0} B", per_event(space.allocated_bytes)));
    }
    let work = format!("Bytes on disk an event at {}", count(lab.options.events));
    let line = Line::new(work, Unit::Bytes, Target::AtMost(0.9), sides);
    Ok(line
        .noting(format!("zeros at the end of a file do not count; with them, {}", allocated.join(" and "))))
}

/// Neither count is enough alone. A process is charged for a whole folio of the page cache when it changes one page
/// of it, and the device also counts the file system's journal and every other process.
pub(super) async fn written(lab: &Lab, findings: &mut Findings) -> anyhow::Result<Vec<Line>> {
    let systems = [System::Quorlog, System::UmaDb, System::UmaDbCached];
    let is_missing = |system: &System| findings.conditional.iter().all(|runs| runs.system != *system);
    let missing: Vec<_> = systems.into_iter().filter(is_missing).collect();
    findings.conditional.extend(appends::conditional(lab, &missing).await?);

    let line = |counter: &str, bytes: fn(&Written) -> f64| {
        let runs = systems
            .iter()
            .filter_map(|&system| findings.conditional.iter().find(|runs| runs.system == system));
        let work = format!("Bytes written an event, by {counter}");
        Line::new(work, Unit::Bytes, Target::AtMost(0.1), runs.map(|runs| Side::of(runs, bytes)))
    };
    let mut lines = vec![line("the process's count", |run| run.bytes_per_event).undrawn()];
    if findings.conditional.iter().flat_map(|runs| &runs.each).all(|run| run.device_bytes_per_event.is_some())
    {
        lines.push(line("the device's count", |run| run.device_bytes_per_event.unwrap_or_default()));
    }
    Ok(lines)
}
