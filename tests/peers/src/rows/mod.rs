//! The rows of the table. Each runs its sides in turn and gives one line or a few.

mod appends;
mod delivery;
mod failover;
mod groups;
mod growth;
mod reads;
mod replicated;
mod space;
mod streaming;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};

use self::appends::Written;
use crate::lab::{Lab, Runs};
use crate::machine::Machine;
use crate::report::{Line, Report};

/// Far more than a row needs. It ends one whose server hangs.
const ROW_PATIENCE: Duration = Duration::from_secs(20 * 60);

/// What rows leave for later ones. A row that does not find what it needs measures it.
#[derive(Default)]
struct Findings {
    /// Conditional appends at 1M, from rows 1 and 2.
    conditional: Vec<Runs<Written>>,
    /// quorlog's elections, by the row during which they happened.
    elections: BTreeMap<u8, u64>,
}

pub async fn run(lab: &Lab, machine: &Machine) -> anyhow::Result<()> {
    let options = &lab.options;
    let (mut report, mut findings) = (Report::begin(options, machine), Findings::default());
    let patience = ROW_PATIENCE * options.events.div_ceil(1_000_000) as u32
        + options.run_time * 20 * options.rounds as u32;
    for row in (1..=18).filter(|row| options.row.is_empty() || options.row.contains(row)) {
        lab.progress(format_args!("row {row}"));
        let lines = tokio::time::timeout(patience, Box::pin(measure(row, lab, &mut findings))).await;
        report.add(row, lines.context("a server has stopped answering").flatten())?;
    }
    lab.progress("done");
    let failed = report.finish();
    ensure!(failed.is_empty(), "these rows could not be measured: {failed:?}");
    Ok(())
}

async fn measure(row: u8, lab: &Lab, findings: &mut Findings) -> anyhow::Result<Vec<Line>> {
    let line = match row {
        1 => return appends::native(lab, findings).await,
        2 => appends::axon(lab, findings).await,
        3 => replicated::conditional(lab, findings).await,
        4 => replicated::plain(lab, findings).await,
        5 => appends::batches(lab).await,
        6 => appends::one_writer(lab).await,
        7 => reads::warm(lab).await,
        8 => reads::scan(lab).await,
        9 => return groups::consumption(lab).await,
        10 => failover::next_write(lab, findings).await,
        11 => space::on_disk(lab).await,
        12 => return space::written(lab, findings).await,
        13 => return growth::tenfold(lab).await,
        14 => reads::cold(lab).await,
        15 => return appends::many_logs(lab).await,
        16 => return delivery::latency(lab).await,
        17 => return streaming::batches(lab).await,
        18 => return appends::ingest(lab).await,
        _ => unreachable!("there are 18 rows"),
    };
    Ok(vec![line?])
}
