//! Row 17: batches of events on three nodes, written and then consumed, against Kafka.

use std::fmt;
use std::time::Instant;

use crate::clients::{Acks, Guard};
use crate::lab::Lab;
use crate::load::{Appends, Extent, Load, Measured};
use crate::report::{Line, Side, Target, Unit};
use crate::servers::{Cluster, System};

const GROUP: &str = "streaming";
const BATCH_EVENTS: u64 = 100;
/// Unmeasured rounds, in which the JVM compiles what it runs. Kafka gets faster for about five.
const WARM_UP_ROUNDS: u64 = 6;

struct Round {
    written: Measured,
    consumed: Measured,
}

impl fmt::Display for Round {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}; consumed at {:.0}/s", self.written, self.consumed.rate)
    }
}

pub(super) async fn batches(lab: &Lab) -> anyhow::Result<Vec<Line>> {
    let mut sides = [lab.empty(System::Quorlog, 3).await?, lab.empty(System::Kafka, 3).await?];
    sides[0].client().await?.create_group(GROUP, Acks::Cumulative).await?;
    let batches = lab.options.events.div_ceil(BATCH_EVENTS);
    for side in &sides {
        for round in 1..=WARM_UP_ROUNDS {
            run(side, batches, lab.options.rounds + round).await?;
        }
        side.settle().await?;
    }
    let runs = lab.alternate(&mut sides, async |side, round| run(side, batches, round).await).await?;
    let line = |work: &str, rate: fn(&Round) -> f64| {
        Line::new(work, Unit::PerSecond, Target::AtLeast(1.0), runs.iter().map(|runs| Side::of(runs, rate)))
    };
    Ok(vec![
        line("Events written, 100 an append, three nodes", |round| round.written.rate)
            .noting("Kafka does not fsync"),
        line("The same events consumed in order", |round| round.consumed.rate)
            .noting("quorlog records its acks, and Kafka no offset"),
    ])
}

async fn run(side: &Cluster, batches: u64, seed: u64) -> anyhow::Result<Round> {
    let client = side.client().await?;
    let (head, appends) = (client.head().await?, Appends::begin(&client, Guard::None, seed).await?);
    let written = appends
        .run(Load { in_flight: 4, extent: Extent::operations(batches) }, BATCH_EVENTS as usize)
        .await?;
    let start = Instant::now();
    let found = match side.system {
        System::Kafka => client.read_since(head).await?,
        _ => client.consume(GROUP, Acks::Cumulative, written.units, &|_| ()).await?,
    };
    let consumed = Measured::once(found.events, start.elapsed());
    found.check_is(appends.written())?;
    Ok(Round { written, consumed })
}
