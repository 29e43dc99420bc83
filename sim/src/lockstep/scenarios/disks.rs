//! Disks that fill, hang and rot.

use quorlog_core::logs::{
    DeclareTrimmed, DestroyLog, LogRef, Retention, SetRetention, TrimLog, TrimmedEvents,
};
use quorlog_core::model::Position;
use quorlog_core::node::{Health, Job};
use quorlog_core::{Command, Outcome, TakeCheckpoint, backup};

use super::{LOG, append};
use crate::lockstep::cluster::{BEAT_MS, Cluster, TIMING};
use crate::lockstep::{Verdict, require, same};

/// A node takes only what makes room while it, or too many of the voters, have none. It returns by itself.
pub fn full(cluster: &mut Cluster) -> Verdict {
    let count = cluster.dice.pick(&[1, 3, 3]);
    let leader = cluster.found(count)?;
    cluster.store(leader, 2)?;
    let full = cluster.running().split_off(cluster.dice.below(count));
    full.iter().for_each(|index| cluster.hosts[*index].disk.lock().leave_free(Some(0)));
    cluster.change(leader, TakeCheckpoint)?;
    cluster.pass(6);
    for index in 0..count {
        if !full.contains(&index) && 2 * full.len() < count {
            cluster.check_health(index, Health::Ready).and_then(|()| cluster.store(index, 1))?;
        } else {
            cluster.check_health(
                index,
                if full.contains(&index) { Health::DiskFull } else { Health::PeersFull },
            )?;
            cluster.check_turns_away(index)?;
        }
        same("the answer to a read", cluster.read(index)?, Ok(Outcome::Done))?;
    }
    let log = || LogRef::existing(LOG);
    let deletions: [Command; 4] = [
        DeclareTrimmed { log: log(), trimmed: TrimmedEvents::Forget }.into(),
        TrimLog { log: log(), below: Position(1) }.into(),
        SetRetention { log: log(), retention: Retention { max_bytes: Some(1), max_age_ms: None } }.into(),
        DestroyLog { log: log() }.into(),
    ];
    deletions.into_iter().try_for_each(|command| cluster.change(cluster.running()[0], command).map(drop))?;
    full.iter().for_each(|index| cluster.hosts[*index].disk.lock().leave_free(None));
    cluster.until_ready()?;
    cluster.store(full[0], 1)
}

/// A leader whose WAL, spare WAL file or checkpoint hangs says so in time, and hands leadership over.
pub fn hung(cluster: &mut Cluster) -> Verdict {
    type Runs = fn(&Job) -> bool;
    let hangs: [(Runs, u64); 3] =
        [(|_| false, 1), (|job| !job.keeps_wal(), 1), (|job| job.is_urgent() || job.keeps_wal(), 10)];
    let ((runs, stalls), leader) = (cluster.dice.pick(&hangs), cluster.found(3)?);
    let follower = cluster.other_than(leader);
    cluster.hosts[leader].runs = runs;
    if stalls == 1 {
        cluster.store(follower, 32)?;
    } else {
        (0..6).try_for_each(|_| cluster.change(follower, TakeCheckpoint).map(drop))?;
    }
    cluster.pass(stalls * TIMING.stall_ms / BEAT_MS - 1);
    cluster.check_health(leader, Health::Ready)?;
    cluster.pass(2);
    let health = cluster.hosts[leader].health();
    require(matches!(health, Some(Health::DiskHung(_))), format_args!("its node is {health:?}"))?;
    require(cluster.leader()? != leader, "its node leads on")?;
    cluster.check_turns_away(leader)?;
    cluster.store(follower, 1)?;
    cluster.hosts[leader].runs = |_| true;
    cluster.until_ready()?;
    cluster.store(leader, 1)
}

/// Damage that no reader meets is found and repaired, even if every copy of a segment has some. No node loses its id.
pub fn scrub(cluster: &mut Cluster) -> Verdict {
    let prefix = cluster.dice.pick(&["segment-", "segment-", "run-", "manifest", "identity", "wal-"]);
    let needs_peers = ["segment-", "run-"].contains(&prefix);
    cluster.list(if needs_peers { 3 } else { 1 });
    for host in &mut cluster.hosts {
        (host.config.timing.scrub_pause_ms, host.config.limits.segment_bytes) = (BEAT_MS / 2, 2 << 10);
    }
    let leader = cluster.start_all()?;
    for _ in 0..3 {
        cluster.change(leader, append(LOG, (0..2500).map(|_| cluster.dice.roll(..256) as u8).collect()))?;
    }
    cluster.change(leader, TakeCheckpoint)?;
    cluster.pass(1);

    let harmed = cluster.running().split_off(if prefix == "run-" { 2 } else { 0 });
    let mut files = cluster.hosts[harmed[0]].files_named(prefix)?;
    let file = if prefix == "wal-" { files.pop() } else { cluster.dice.shuffled(files).pop() };
    let file = file.ok_or_else(|| format!("there is no file {prefix}"))?;
    for (sector, index) in (0..).zip(harmed) {
        let host = &cluster.hosts[index];
        host.flip(&file, sector * 512 + 12)?;
        same("the count of damaged files", backup::verify_node(&host.files()).faults.len(), 1)?;
    }
    let identities = |cluster: &Cluster| {
        Vec::from_iter(
            cluster.hosts.iter().map(|host| host.status().ok().map(|it| (it.id, it.checkpoints_installed))),
        )
    };
    let before = identities(cluster);
    cluster.until(&format!("the repair of {file}"), |cluster| {
        cluster.now.uptime.0.is_multiple_of(BEAT_MS)
            && cluster.hosts.iter().all(|host| backup::verify_node(&host.files()).faults.is_empty())
    })?;
    cluster.store(leader, 1)?;
    same("each node's id, and the checkpoints that it has fetched", identities(cluster), before)
}

/// A node that cannot open its store still votes and takes entries, and keeps its id.
pub fn witness(cluster: &mut Cluster) -> Verdict {
    let leader = cluster.found(3)?;
    cluster.store(leader, 2)?;
    cluster.change(leader, TakeCheckpoint)?;
    let harmed = cluster.other_than(leader);
    let id = cluster.hosts[harmed].status()?.id;
    cluster.hosts[harmed].lose_power();
    let file = cluster.hosts[harmed].files_named(cluster.dice.pick(&["manifest", "run-"]))?.remove(0);
    cluster.hosts[harmed].flip(&file, 1)?;
    let survivor = cluster.other_than(leader);
    cluster.hosts[leader].lose_power();

    // Its repair can get nowhere.
    cluster.hosts[harmed].runs = |job| job.is_urgent() || job.keeps_wal();
    cluster.start(harmed)?;
    cluster.store(survivor, 2)?;
    let health = cluster.hosts[harmed].health();
    require(matches!(health, Some(Health::Repairing(_))), format_args!("its node is {health:?}"))?;
    cluster.hosts[harmed].runs = |_| true;
    cluster.store(harmed, 1)?;
    same("its id", cluster.hosts[harmed].status()?.id, id)
}
