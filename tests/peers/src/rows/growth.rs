//! Row 13: quorlog with ten times the events, against itself.

use std::cell::Cell;
use std::fmt;
use std::time::Instant;

use anyhow::ensure;

use super::appends::{Work, renew};
use super::reads::warm_run;
use crate::lab::Lab;
use crate::load::{Measured, Roster};
use crate::report::{Line, Side, Target, Unit, count};
use crate::servers::{Cluster, System};

const MEMORY_LIMIT_MIB: f64 = 256.0;

struct Round {
    appends: Measured,
    restart_ms: f64,
}

impl AsRef<Measured> for Round {
    fn as_ref(&self) -> &Measured {
        &self.appends
    }
}

impl fmt::Display for Round {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}, restart {:.0} ms", self.appends, self.restart_ms)
    }
}

pub(super) async fn tenfold(lab: &Lab) -> anyhow::Result<Vec<Line>> {
    let (small, large) = (lab.roster(), Roster { events: 10 * lab.options.events });
    let mut grown = lab.filled(System::Quorlog, 1, large).await?;
    let preload_peak_mib = grown.peak_resident_mib()?;
    // The small side starts from its files too.
    grown.stop().await?;
    grown.start().await?;
    grown.settle().await?;
    let large_dir = grown.data_dir(0);
    let is_large = |node: &Cluster| node.data_dir(0) == large_dir;
    let mut nodes = [grown, lab.preloaded(System::Quorlog).await?];

    lab.progress("in each round the large store runs first");
    let read = async |node: &mut Cluster, round| {
        warm_run(lab, node, if is_large(node) { large } else { small }, round).await
    };
    let reads = lab.alternate(&mut nodes, read).await?;

    // The large store is too slow to copy, and all its runs together grow it by about a tenth.
    let runs_peak_mib = Cell::new(0.0_f64);
    let append = async |node: &mut Cluster, round| {
        if !is_large(node) {
            renew(lab, node).await?;
        }
        let appends = Work::conditional(lab).run(node, round).await?.measured;
        if is_large(node) {
            runs_peak_mib.set(runs_peak_mib.get().max(node.peak_resident_mib()?));
        }
        Ok(Round { appends, restart_ms: restart_ms(node).await? })
    };
    let rounds = lab.alternate(&mut nodes, append).await?;

    let (at, base) = (count(large.events), format!("quorlog at {}", count(small.events)));
    let restarts = rounds.iter().map(|runs| Side::of(runs, |round| round.restart_ms));
    let runs_peak_mib = runs_peak_mib.get();
    let memory = [
        Side::single(System::Quorlog, preload_peak_mib.max(runs_peak_mib)),
        Side::single("limit", MEMORY_LIMIT_MIB),
    ];

    Ok(vec![
        Line::new(
            format!("Conditional appends at {at}"),
            Unit::PerSecond,
            Target::AtLeast(0.85),
            rounds.iter().map(Side::rate),
        )
        .against(&base),
        Line::new(
            format!("Read one student at {at}"),
            Unit::PerSecond,
            Target::AtLeast(0.8),
            reads.iter().map(Side::rate),
        )
        .against(&base),
        Line::new(format!("Peak resident memory at {at}"), Unit::Mebibytes, Target::AtMost(1.0), memory)
            .noting(format!("{preload_peak_mib:.0} MiB in the preload, {runs_peak_mib:.0} MiB in the runs"))
            .undrawn(),
        Line::new(
            format!("Restart after kill -9 at {at}"),
            Unit::Milliseconds,
            Target::AtMost(2.0),
            restarts,
        )
        .against(&base)
        .undrawn(),
    ])
}

/// The time from starting a killed node until it answers a read.
async fn restart_ms(node: &mut Cluster) -> anyhow::Result<f64> {
    let head = node.client().await?.head().await?;
    node.kill(0);
    let start = Instant::now();
    node.start().await?;
    let elapsed = start.elapsed();
    let found = node.client().await?.head().await?;
    ensure!(found == head, "the log had {head} events before a restart and {found} after it");
    Ok(elapsed.as_secs_f64() * 1e3)
}
