//! Backups and recoveries that are cut short.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use quorlog_core::TakeCheckpoint;
use quorlog_core::backup::{self, Backup, Error, SoundBackup};
use quorlog_core::disk::{Disk, Files, MemoryDisk};
use quorlog_core::limits::Limits;

use crate::cluster::Cluster;
use crate::{append, payloads, store};

/// A disk whose process dies after some changes.
struct Doomed {
    disk: Arc<MemoryDisk>,
    changes_left: AtomicUsize,
}

impl Doomed {
    fn files(disk: &Arc<MemoryDisk>, changes: usize) -> Files {
        Files::new(Arc::new(Self { disk: disk.clone(), changes_left: changes.into() }))
    }

    fn change(&self) -> io::Result<&MemoryDisk> {
        let left =
            self.changes_left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        left.map(|_| &*self.disk).map_err(|_| io::Error::other("the process has died"))
    }
}

impl Disk for Doomed {
    fn list(&self) -> io::Result<Vec<String>> {
        self.disk.list()
    }
    fn size(&self, file: &str) -> io::Result<u64> {
        self.disk.size(file)
    }
    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.disk.read(file, offset, buffer)
    }
    fn create(&self, file: &str) -> io::Result<()> {
        self.change()?.create(file)
    }
    fn write(&self, file: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.change()?.write(file, offset, bytes)
    }
    fn truncate(&self, file: &str, size: u64) -> io::Result<()> {
        self.change()?.truncate(file, size)
    }
    fn sync(&self, file: &str) -> io::Result<()> {
        self.change()?.sync(file)
    }
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change()?.rename(from, to)
    }
    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        self.change()?.link(from, to)
    }
    fn remove(&self, file: &str) -> io::Result<()> {
        self.change()?.remove(file)
    }
    fn sync_dir(&self) -> io::Result<()> {
        self.change()?.sync_dir()
    }
}

fn fill(cluster: &mut Cluster, count: usize) -> Vec<String> {
    for number in 0..count {
        store(cluster, 0, append(&number.to_string())).unwrap();
    }
    payloads(cluster, 0)
}

fn back_up(cluster: &mut Cluster, into: Files) -> Result<(), Error> {
    let source = cluster.checkpoint(0);
    let id = cluster.status(0).membership.unwrap().cluster;
    let mut backup = Backup::begin(into, id, &source.read(0, 0, usize::MAX)?)?;
    while let Some(need) = backup.staging().need()? {
        backup.staging().accept(need, &source.read(need.part, need.offset, 1000)?)?;
    }
    Ok(backup.commit()?)
}

/// A cluster whose one node has `disk`, if that starts.
fn started(disk: MemoryDisk) -> Option<Cluster> {
    let mut cluster = Cluster::found(1, Limits::tiny());
    cluster.disks[0] = Arc::new(disk);
    cluster.start(0).ok().map(|()| cluster)
}

fn restored(backup: &Arc<MemoryDisk>) -> Result<Vec<String>, Error> {
    let (backup, target) = (SoundBackup::check(Doomed::files(backup, 0))?, Arc::new(MemoryDisk::default()));
    backup::restore(&backup, &Files::new(target.clone()), &Limits::tiny(), 99)?;
    Ok(payloads(&mut started(target.copy()).unwrap(), 0))
}

#[test]
fn a_backup_cut_short_anywhere_leaves_the_earlier_one_or_the_new_one() {
    let mut cluster = Cluster::found(1, Limits::tiny());
    let (mut earlier, mut held) = (Arc::new(MemoryDisk::default()), Err(Error::NoBackup));
    for _ in 0..2 {
        let new = Ok(fill(&mut cluster, 25));
        cluster.write(0, TakeCheckpoint).unwrap();
        cluster.run_for(100);
        for changes in 0.. {
            let disk = Arc::new(earlier.copy());
            let ended = back_up(&mut cluster, Doomed::files(&disk, changes)).is_ok();
            let found = restored(&disk);
            assert!(found == new || !ended && found == held, "after {changes} changes: {found:?}");
            back_up(&mut cluster, Files::new(disk.clone())).unwrap();
            assert_eq!(restored(&disk), new);
            if ended {
                (earlier, held) = (disk, new);
                break;
            }
        }
    }
}

#[test]
fn a_recovery_cut_short_anywhere_never_takes_uncommitted_entries_into_the_old_cluster() {
    // Before the node's first checkpoint, and after it.
    for count in [1, 12] {
        let mut cluster = Cluster::found(3, Limits::tiny());
        let mut expected = fill(&mut cluster, count);
        let (leader, old) = (cluster.leader(), cluster.status(0));
        (0..3).filter(|node| *node != leader).for_each(|node| cluster.kill(node));
        cluster.begin_write(leader, append("uncommitted"));
        cluster.run_for(50);
        expected.push("uncommitted".into());

        for changes in 0.. {
            let disk = Arc::new(cluster.disks[leader].copy());
            backup::survey(&Doomed::files(&disk, 0)).unwrap();
            let ended = backup::recover(&Doomed::files(&disk, changes), &Limits::tiny(), 98).is_ok();
            if !ended {
                let checkpointed = backup::survey(&Files::new(disk.clone())).unwrap().checkpointed;
                let status = started(disk.copy()).map(|cluster| cluster.status(0));
                let is_old =
                    status.is_some_and(|status| old.membership.as_ref().unwrap().member(status.id).is_some());
                assert!(!is_old || checkpointed <= cluster.status(leader).committed);
                backup::recover(&Files::new(disk.clone()), &Limits::tiny(), 99).unwrap();
            }
            assert_eq!(backup::verify_node(&Doomed::files(&disk, 0)).faults, []);
            let mut recovered = started(disk.copy()).unwrap();
            assert_eq!(payloads(&mut recovered, 0), expected, "after {changes} changes");
            assert_ne!(
                recovered.status(0).membership.unwrap().cluster,
                old.membership.as_ref().unwrap().cluster
            );
            if ended {
                break;
            }
        }
    }
}
