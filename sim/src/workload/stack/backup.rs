//! Backups under load, each into the directory of the last. A restored one must start, and hold every event that was
//! acknowledged before its call began.

use std::sync::Arc;

use futures::future::join;
use jepsen::history::Read;
use quorlog_core::backup::{self, Accepted, Backup, SoundBackup};
use quorlog_core::disk::{Disk, Files, MemoryDisk};
use quorlog_core::logs::{self, LogRef};
use quorlog_core::model::{Now, Uptime};
use quorlog_core::node::{Config, Input, Node, Output};
use quorlog_core::read::{Budget, View};

use crate::workload::{Checked, Client, Context, Log, Workload, broken};

pub(super) const WORKLOAD: Workload =
    Workload { name: "backup", rare_paths: &["backup_restored"], run: |context| Box::pin(run(context)) };

type Trouble = Box<dyn std::error::Error>;

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("backup").await;
    let (client, files) = (context.client(), Files::new(Arc::new(MemoryDisk::default())));
    let write = async |client: Client| {
        while client.proceed().await {
            client.append_or_read(&log).await;
        }
    };
    let mut restored = Vec::new();
    let mut back_up = async || {
        let head = log.head.get();
        let ids = async {
            Ok::<_, Trouble>(if copy(&client, &files).await? {
                Some(restore(&client, &files, &log)?)
            } else {
                None
            })
        };
        let ids = ids.await.or_else(|trouble| broken("backup", trouble.to_string()))?;
        restored.extend(ids.map(|ids| (head, ids)));
        Checked::Ok(0)
    };
    let operate = async {
        while client.proceed().await {
            if client.dice.chance(10) {
                back_up().await?;
            }
        }
        Checked::Ok(0)
    };
    join(write(context.client()), operate).await.1?;
    context.settled().await;
    back_up().await?;

    let stored = context.drain(&log).await.unwrap_or_default();
    let all: Vec<_> = stored.iter().map(|stored| client.witness(stored).event.id).collect();
    match restored.iter().find(|(head, ids)| (ids.len() as u64) < *head || !all.starts_with(ids)) {
        Some((head, ids)) => {
            broken("backup", format!("one that began at head {head} holds the events {ids:?}, of {all:?}"))
        }
        None => Ok(restored.len()),
    }
}

/// False if a fault has cut it short, which must leave the earlier backup whole.
async fn copy(client: &Client, files: &Files) -> Result<bool, Trouble> {
    let native = client.native();
    let Ok(mut source) = native.backup().await else { return Ok(false) };
    let Ok(manifest) = source.manifest().await else { return Ok(false) };
    let mut backup = Backup::begin(files.clone(), source.offer().cluster, &manifest)?;
    while let Some(need) = backup.staging().need()? {
        let Ok(bytes) = source.chunk(need.part, need.offset).await else { return Ok(false) };
        if backup.staging().accept(need, &bytes)? == Accepted::SourceDamaged {
            source.reject(need.part).await;
            return Ok(false);
        }
    }
    Ok(backup.commit().map(|()| true)?)
}

/// The ids of the events that a cluster restored from `files` has in `log`.
fn restore(client: &Client, files: &Files, log: &Log) -> Result<Vec<u64>, Trouble> {
    let disk: Arc<dyn Disk> = Arc::new(MemoryDisk::default());
    let config = Config { limits: client.context.limits().clone(), ..Config::alone("restored", 1) };
    backup::restore(&SoundBackup::check(files.clone())?, &Files::new(disk.clone()), &config.limits, 1)?;
    let view = first_view(config, disk, client)?;
    let info = logs::lookup(&view, &LogRef::existing(&log.name))?.ok_or("the log is missing")?;
    if info.uid == log.uid {
        return Err("the restored log has the id of the old one".into());
    }
    client.context.passed("backup_restored");
    let (stored, _) =
        Log::of(&info).scan(view, &Read::default(), Budget { events: 1000, bytes: usize::MAX })?;
    Ok(stored.iter().map(|stored| client.witness(stored).event.id).collect())
}

fn first_view(config: Config, disk: Arc<dyn Disk>, client: &Client) -> Result<View, Trouble> {
    let now = |ms| Now { uptime: Uptime(ms), wall: client.context.wall() };
    let mut node = Node::open(config, disk, now(0))?;
    for now in (0..100).map(|step| now(step * 50)) {
        while let Some(output) = node.poll(now) {
            match output {
                Output::Job(job) => node.handle(now, Input::Done(job.run())),
                Output::Applied { view, .. } => return Ok(view),
                Output::Stopped(stop) => return Err(stop.into()),
                _ => {}
            }
        }
    }
    Err("the restored node shows no view".into())
}
