//! Backups and recoveries that are cut short, and what a restore repeats.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use quorlog_core::TakeCheckpoint;
use quorlog_core::backup::{self, Choice, Error, History, Keep, Restored, Upload, UploadSettings};
use quorlog_core::disk::{Disk, Files, MemoryDisk};
use quorlog_core::limits::Limits;
use quorlog_core::logs::{DestroyLog, LogRef, TrimLog};
use quorlog_core::model::{Position, RaftIndex};
use quorlog_core::tokens::{self, CreateToken, Grant, RevokeToken, Right, SecretHash};

use crate::cluster::Cluster;
use crate::erasure::{erase, holders, person, secret};
use crate::{LOG, append, payloads, store};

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

pub fn back_up(cluster: &mut Cluster, into: Files, count: Option<u64>) -> Result<RaftIndex, Error> {
    cluster.write(0, TakeCheckpoint).unwrap();
    cluster.run_for(100);
    let (source, id) = (cluster.checkpoint(0).with_objects()?, cluster.status(0).membership.unwrap().cluster);
    let settings = UploadSettings { taken: cluster.true_time(), writer: 1, piece_bytes: 600, rechecks: true };
    let mut upload = Upload::begin(Arc::new(into), id, &source.read(0, 0, usize::MAX)?, settings)?;
    while let Some(need) = upload.need()? {
        upload.accept(&source.read(need.part, need.offset, 1000)?)?;
    }
    let index = upload.commit()?.index;
    upload.prune(Keep { count, age_ms: None })?;
    Ok(index)
}

/// A cluster whose one node has `disk`, if that starts.
fn started(disk: MemoryDisk) -> Option<Cluster> {
    let mut cluster = Cluster::found(1, Limits::tiny());
    cluster.disks[0] = Arc::new(disk);
    cluster.start(0).ok().map(|()| cluster)
}

fn restored(place: &Arc<MemoryDisk>, choice: Choice) -> Result<(Cluster, Restored), Error> {
    let (history, target) =
        (History::read(Arc::new(Doomed::files(place, 0)))?, Arc::new(MemoryDisk::default()));
    let backup = history.choose(choice, None)?;
    let (later, files) = (history.later(backup)?.view, Files::new(target.clone()));
    let restored =
        backup::restore((&history, backup), later.as_ref(), (&files, None), (&Limits::tiny(), 99), |_| {})?;
    Ok((started(target.copy()).unwrap(), restored))
}

/// The payloads in each backup that `place` lists.
fn held(place: &Arc<MemoryDisk>) -> Vec<Vec<String>> {
    let history = History::read(Arc::new(Doomed::files(place, 0))).unwrap();
    assert_eq!(history.faults().next(), None);
    history
        .backups()
        .map(|backup| payloads(&mut restored(place, Choice::Index(backup.index)).unwrap().0, 0))
        .collect()
}

#[test]
fn a_backup_cut_short_anywhere_leaves_every_earlier_one_whole() {
    let (mut cluster, mut place) = (Cluster::found(1, Limits::tiny()), Arc::new(MemoryDisk::default()));
    let mut all = Vec::new();
    for round in 0..3_usize {
        all.push(fill(&mut cluster, 15));
        // Two are kept, so the third round deletes the first backup, but only once it has made its own.
        let (before, after) = (&all[..round], &all[round.saturating_sub(1)..]);
        for changes in 0.. {
            let disk = Arc::new(place.copy());
            let ended = back_up(&mut cluster, Doomed::files(&disk, changes), Some(2)).is_ok();
            let found = held(&disk);
            assert!(
                found == after || !ended && (found == before || found == all),
                "after {changes} changes: {found:?}"
            );
            if ended {
                place = disk;
                break;
            }
            back_up(&mut cluster, Files::new(disk.clone()), Some(1)).unwrap();
            assert_eq!(held(&disk), all[round..]);
        }
    }
}

#[test]
fn a_restore_repeats_the_erasures_and_revocations_of_later_backups() {
    let (mut cluster, place) = (Cluster::found(1, Limits::tiny()), Arc::new(MemoryDisk::default()));
    for name in ["kept", "leaked"] {
        let grants = vec![Grant::new(Right::Admin, "")];
        cluster.write(0, CreateToken { name: name.into(), secret: SecretHash::of(name), grants }).unwrap();
    }
    for number in 0..12 {
        store(&mut cluster, 0, person(number)).unwrap();
    }
    let first = back_up(&mut cluster, Files::new(place.clone()), None).unwrap();
    // The erasure no longer reaches events 1 and 4, and the last backup has no trace of the log.
    cluster.write(0, TrimLog { log: LogRef::existing(LOG), below: Position(6) }).unwrap();
    assert_eq!(erase(&mut cluster, 0, "1", true).0, 2);
    cluster.write(0, RevokeToken { name: "leaked".into() }).unwrap();
    cluster.write(0, DestroyLog { log: LogRef::existing(LOG) }).unwrap();
    back_up(&mut cluster, Files::new(place.clone()), None).unwrap();

    let (mut node, Restored { erased, revoked, lacks_tokens, .. }) =
        restored(&place, Choice::Index(first)).unwrap();
    assert_eq!((erased, revoked, lacks_tokens), (4, vec!["leaked".to_owned()], false));
    let expected = (0..12).map(|number| if number % 3 == 1 { String::new() } else { secret(number) });
    assert_eq!(payloads(&mut node, 0), Vec::from_iter(expected));
    assert_eq!(Vec::from_iter((0..12).filter(|number| holders(&node, 0, *number).is_empty())), [1, 4, 7, 10]);
    let left = tokens::list(&node.read(0).unwrap(), "", 9).unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|token| &token.name)), ["kept"]);

    cluster.write(0, RevokeToken { name: "kept".into() }).unwrap();
    back_up(&mut cluster, Files::new(place.clone()), None).unwrap();
    assert!(restored(&place, Choice::Index(first)).unwrap().1.lacks_tokens);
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
