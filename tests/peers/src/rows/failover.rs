//! Row 10: from `kill -9` of the leader to the next write.
//!
//! A write that a survivor passes to the dead leader can hang long after a new one is elected. So a new write
//! starts every few milliseconds, whatever has become of the earlier ones, and the first answer counts.

use std::time::{Duration, Instant};

use anyhow::ensure;
use fastrand::Rng;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::{Findings, replicated};
use crate::clients::{Client, Guard};
use crate::lab::Lab;
use crate::load::{Event, Student};
use crate::report::{Line, Side, Target, Unit};
use crate::servers::{Cluster, System};

const WRITE_INTERVAL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(30);
/// A node that has just started hurries its first election. The spread varies the phase of the heartbeats.
const CALM_MS: std::ops::Range<u64> = 1000..1200;

pub(super) async fn next_write(lab: &Lab, findings: &mut Findings) -> anyhow::Result<Line> {
    let elections = replicated::elections(lab, findings).await?;
    let mut sides = [lab.empty(System::Quorlog, 3).await?, lab.empty(System::Etcd, 3).await?];
    lab.progress("outages are in milliseconds");
    let runs = lab.alternate(&mut sides, outage_ms).await?;
    let outages = runs.iter().map(|runs| Side::of(runs, |&outage_ms| outage_ms));
    let work = "From kill -9 of the leader to the next write";
    let mut line = Line::new(work, Unit::Milliseconds, Target::AtMost(0.4), outages);
    line.met &= elections == 0;
    Ok(line.noting(format!("elections under the load of rows 3 and 4: {elections}")))
}

async fn outage_ms(cluster: &mut Cluster, round: u64) -> anyhow::Result<f64> {
    let mut random = Rng::with_seed(round);
    tokio::time::sleep(Duration::from_millis(random.u64(CALM_MS))).await;
    let leader = cluster.leader().await?;
    // quorlog's client finds a survivor by itself. The one for etcd cannot, and is handed one.
    let node = if cluster.system == System::Quorlog { leader } else { (leader + 1) % 3 };
    let client = cluster.client_of(node).await?;
    let before = write(&client, Event::of_new_student(&mut random)).await?;

    let start = Instant::now();
    cluster.kill(leader);
    let (mut writes, mut ticks) = (FuturesUnordered::new(), tokio::time::interval(WRITE_INTERVAL));
    let after = loop {
        ensure!(start.elapsed() < PATIENCE, "no write was stored within {PATIENCE:?} of the kill");
        tokio::select! {
            Some(answer) = writes.next() => if let Ok(student) = answer { break student },
            _ = ticks.tick() => writes.push(write(&client, Event::of_new_student(&mut random))),
        }
    };
    let outage = start.elapsed();
    drop(writes);

    for student in [before, after] {
        ensure!(client.read_student(student).await? == 1, "a write that was answered is not stored once");
    }
    cluster.start().await?;
    Ok(outage.as_micros() as f64 / 1e3)
}

async fn write(client: &Client, event: Event) -> anyhow::Result<Student> {
    let student = event.student;
    client.append(vec![event], Guard::NewStudent).await?;
    Ok(student)
}
