//! `quorlog backup list`.

use anyhow::ensure;
use indicatif::HumanBytes;
use serde_json::json;

use crate::commands::flags::Format;
use crate::commands::output::{Output, calendar, counted, note};
use crate::place::Location;

pub(super) fn run(location: &Location, format: Format) -> anyhow::Result<()> {
    let (history, mut output) = (location.history()?, Output::new());
    match format {
        Format::Json => history.backups().try_for_each(|backup| {
            output.json(&json!({
                "cluster_id": backup.cluster.to_string(),
                "index": backup.index.0,
                "taken_ms": backup.taken.0,
                "bytes": backup.bytes(),
            }))
        })?,
        Format::Text => {
            let rows = history.backups().map(|backup| {
                [
                    backup.index.to_string(),
                    calendar(backup.taken),
                    HumanBytes(backup.bytes()).to_string(),
                    backup.cluster.to_string(),
                ]
            });
            output
                .table([["INDEX", "TAKEN", "SIZE", "CLUSTER"].map(String::from)].into_iter().chain(rows))?;
            output.flush()?;
            let said = if history.backups().next().is_some() {
                "they share what is unchanged"
            } else {
                "no backup has been completed"
            };
            note(format_args!("{said}, and the place holds {}", HumanBytes(history.bytes())));
        }
    }
    output.flush()?;
    let unreadable = history.faults().map(note).count();
    ensure!(unreadable == 0, "{} in {location} cannot be read", counted(unreadable as u64, "backup"));
    Ok(())
}
