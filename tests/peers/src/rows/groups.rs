//! Row 9: a new group works through a log on three nodes, until its last ack is recorded.
//!
//! Both systems have two kinds of ack, whose costs differ widely, so each kind is compared with its like.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::clients::{Acks, Guard};
use crate::lab::Lab;
use crate::load::{Appends, Extent, Load, Measured};
use crate::report::{Line, Side, Target, Unit};
use crate::servers::{Cluster, System};

pub(super) async fn consumption(lab: &Lab) -> anyhow::Result<Vec<Line>> {
    let events = lab.options.events / 8;
    let mut sides = [lab.empty(System::Quorlog, 3).await?, lab.empty(System::Nats, 3).await?];
    let mut written = BTreeMap::new();
    for side in &sides {
        let client = side.client().await?;
        let appends = Appends::begin(&client, Guard::None, 1).await?;
        appends.run(Load { in_flight: 1000, extent: Extent::operations(events) }, 1).await?;
        written.insert(side.system, appends.check().await?);
        side.settle().await?;
    }

    let mut lines = Vec::new();
    for (acks, name, target, work) in [
        (Acks::Each, "each", 1.5, "Group consumption, an ack for each event, three nodes"),
        (Acks::Cumulative, "cumulative", 3.0, "Group consumption, cumulative acks, three nodes"),
    ] {
        let consume = async |cluster: &mut Cluster, round| {
            let group = format!("{name}-{round}");
            let leader = cluster.client().await?.create_group(&group, acks).await?;
            let client = cluster.client_named(&leader).await?;
            let start = Instant::now();
            let found = client.consume(&group, acks, events, &|_| ()).await?;
            let measured = Measured::once(events, start.elapsed());
            found.check_is(written[&cluster.system])?;
            Ok(measured)
        };
        let runs = lab.alternate(&mut sides, consume).await?;
        let rates = runs.iter().map(|runs| Side::of(runs, |run| run.rate));
        lines.push(Line::new(work, Unit::PerSecond, Target::AtLeast(target), rates));
    }
    Ok(lines)
}
