//! Backups under load, into one place that fails now and then. Every backup that the place lists must restore, start,
//! and hold every event that was acknowledged before its call began.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::join;
use jepsen::history::Read;
use quorlog_core::backup::{
    self, Accepted, Backup, Error, History, Keep, Object, Place, Upload, UploadSettings,
};
use quorlog_core::disk::{Disk, Files, MemoryDisk};
use quorlog_core::fault::Fault;
use quorlog_core::logs::{self, LogRef};
use quorlog_core::model::{Now, RaftIndex, Uptime};
use quorlog_core::node::{Config, Input, Node, Output};
use quorlog_core::read::{Budget, View};

use crate::bucket::Bucket;
use crate::workload::{Checked, Client, Context, Log, Workload, broken};

pub(super) const WORKLOAD: Workload = Workload {
    name: "backup",
    rare_paths: &["backup_restored", "backup_cut_short", "backup_pruned"],
    run: |context| Box::pin(run(context)),
};

type Trouble = Box<dyn std::error::Error>;

/// A place that stops answering after some changes. The last of them is made, and its answer lost.
struct Failing {
    files: Files,
    changes_left: AtomicU64,
}

impl Failing {
    fn change(&self, name: &str, change: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        let left =
            self.changes_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        left.map_or(Ok(()), |_| change())?;
        let lost = Fault::Io { action: "change", file: name.to_owned(), detail: "no answer".to_owned() };
        if left.is_ok_and(|left| left > 1) { Ok(()) } else { Err(lost) }
    }
}

impl Place for Failing {
    fn objects(&self, prefix: &str) -> Result<Vec<Object>, Fault> {
        self.files.objects(prefix)
    }
    fn get(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        self.files.get(name, range)
    }
    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        self.change(name, || self.files.put(name, bytes))
    }
    fn delete(&self, name: &str) -> Result<(), Fault> {
        self.change(name, || self.files.delete(name))
    }
    fn is_shared(&self) -> bool {
        false
    }
}

/// A place, and what is known of the backups that have been begun in it.
struct Vault {
    files: Files,
    /// By index, the head of the log when the call began.
    heads: BTreeMap<RaftIndex, u64>,
    /// That head, and the ids of the events, of each one that has been restored.
    restored: Vec<(u64, Vec<u64>)>,
}

async fn run(context: Context) -> Checked {
    let (log, client) = (context.client().create_log("backup").await, context.client());
    let files = Files::new(Arc::new(MemoryDisk::default()));
    let mut vault = Vault { files, heads: BTreeMap::new(), restored: Vec::new() };
    let write = async |client: Client| {
        while client.proceed().await {
            client.append_or_read(&log).await;
        }
    };
    let mut back_up =
        async || vault.back_up(&client, &log).await.or_else(|trouble| broken("backup", trouble.to_string()));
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
    match vault.restored.iter().find(|(head, ids)| (ids.len() as u64) < *head || !all.starts_with(ids)) {
        Some((head, ids)) => {
            broken("backup", format!("one that began at head {head} holds the events {ids:?}, of {all:?}"))
        }
        None => Ok(vault.restored.len()),
    }
}

impl Vault {
    /// However that ends, the place then has what it should keep, all of it whole.
    async fn back_up(&mut self, client: &Client, log: &Log) -> Result<(), Trouble> {
        let (dice, read) = (&client.dice, |files: &Files| History::read(Arc::new(files.clone())));
        let (before, count) = (read(&self.files)?.backups().count(), dice.pick(&[None, Some(1), Some(3)]));
        let changes_left = if dice.chance(30) { dice.roll(..40) } else { u64::MAX }.into();
        let place = Arc::new(Failing { files: self.files.clone(), changes_left });
        let made = match self.copy(client, log, place, Keep { count, age_ms: None }).await {
            Err(Error::Fault(Fault::Io { .. })) => {
                client.context.passed("backup_cut_short");
                None
            }
            made => made?,
        };
        let history = read(&self.files)?;
        let backups = Vec::from_iter(history.backups());
        let least = before.min(count.map_or(usize::MAX, |count| count as usize));
        if backups.len() < least || made.as_ref().is_some_and(|made| !backups.contains(&made)) {
            return Err(format!("{} are left of {before}, with {count:?} to keep", backups.len()).into());
        }
        if let Some(fault) =
            history.verify(&backups, |_, _| {})?.0.faults.iter().chain(history.faults()).next()
        {
            return Err(fault.clone().into());
        }
        if !backups.is_empty() {
            let backup = made.as_ref().filter(|_| dice.chance(60)).unwrap_or(dice.pick(&backups));
            self.restored.push((self.heads[&backup.index], restore(client, &history, backup, log)?));
        }
        Ok(())
    }

    /// `None` if a fault of the cluster has cut it short.
    async fn copy(
        &mut self,
        client: &Client,
        log: &Log,
        place: Arc<Failing>,
        keep: Keep,
    ) -> Result<Option<Backup>, Error> {
        let (native, head, dice) = (client.native(), log.head.get(), &client.dice);
        let Ok(mut source) = native.backup().await else { return Ok(None) };
        let Ok(manifest) = source.manifest().await else { return Ok(None) };
        self.heads.insert(RaftIndex(source.offer().index), head);
        let (writer, piece_bytes) = (dice.roll(..), dice.pick(&[700, 5000, 1 << 20]));
        let settings =
            UploadSettings { taken: client.context.wall(), writer, piece_bytes, rechecks: dice.chance(50) };
        let mut upload = Upload::begin(place, source.offer().cluster, &manifest, settings)?;
        while let Some(need) = upload.need()? {
            let Ok(bytes) = source.chunk(need.part, need.offset).await else { return Ok(None) };
            if upload.accept(&bytes)? == Accepted::SourceDamaged {
                source.reject(need.part).await;
                return Ok(None);
            }
        }
        let backup = upload.commit()?.clone();
        if upload.prune(keep)?.deleted > 0 {
            client.context.passed("backup_pruned");
        }
        Ok(Some(backup))
    }
}

/// The ids of the events that a cluster restored from `backup` has in `log`.
fn restore(client: &Client, history: &History, backup: &Backup, log: &Log) -> Result<Vec<u64>, Trouble> {
    let disk: Arc<dyn Disk> = Arc::new(MemoryDisk::default());
    // A bucket of its own, so all that it reads has come from the backup.
    let objects = Arc::<Bucket>::default().for_checkers();
    let (limits, own) =
        (client.context.limits().clone(), client.context.world.plan.has_store.then(|| objects.clone()));
    let config = Config { limits, objects: own, ..Config::alone("restored", 1) };
    let later = history.later(backup)?.view;
    backup::restore(
        (history, backup),
        later.as_ref(),
        (&Files::new(disk.clone()), config.objects.as_ref()),
        (&config.limits, 1),
        |_| {},
    )?;
    let view = first_view(config, disk, client)?.waiting_on(objects);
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
