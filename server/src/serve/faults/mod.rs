//! A disk that can fail and a clock that can be wrong. Only the `test-faults` feature builds this.
//!
//! With `QUORLOG_TEST_FAULTS` set, the server obeys lines on its standard input, and ends when that closes:
//! `skew MS` moves its calendar clock, `slow MS` lengthens each sync, `hang` holds every sync until `release`,
//! `bad-blocks` looks for new [`bad_blocks`], and `cut` is a power cut.
//!
//! Files are written for real, so `kill -9` loses nothing. But the disk remembers how to undo each write
//! until a sync covers it, and keeps the names as of the last directory sync as hard links in a second
//! folder. A cut undoes the writes, puts those names back, and ends the process.

mod bad_blocks;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};
use quorlog_core::disk::Disk;

use self::bad_blocks::BadBlocks;
use super::directory::SHARD;

static SKEW_MS: AtomicI64 = AtomicI64::new(0);

/// What the calendar clock shows at `now`.
pub(super) fn skewed(now: SystemTime) -> SystemTime {
    let skew_ms = SKEW_MS.load(Relaxed);
    let skew = Duration::from_millis(skew_ms.unsigned_abs());
    if skew_ms < 0 { now - skew } else { now + skew }
}

/// Puts `disk`, which is that of `data_dir`, under the orders on standard input, if that is asked for.
pub(super) fn attach(disk: Arc<dyn Disk>, data_dir: &Path) -> io::Result<Arc<dyn Disk>> {
    if std::env::var_os("QUORLOG_TEST_FAULTS").is_none() {
        return Ok(disk);
    }
    let disk = Arc::new(FragileDisk {
        inner: disk,
        folder: data_dir.join(SHARD),
        synced_names: data_dir.join("synced-names"),
        sync_delay_ms: AtomicU64::new(0),
        is_hung: Mutex::new(false),
        released: Condvar::new(),
        bad_blocks: BadBlocks::open(data_dir.join("bad-blocks"))?,
        unsynced: Mutex::default(),
    });
    fs::create_dir_all(&disk.synced_names)?;
    mirror(&disk.folder, &disk.synced_names)?;
    let obedient = disk.clone();
    std::thread::Builder::new().name("faults".into()).spawn(move || {
        if let Err(error) = obey(&obedient) {
            tracing::error!(%error, "a test fault failed");
        }
        std::process::exit(1);
    })?;
    tracing::warn!("test faults are on; this server is not safe");
    Ok(disk)
}

fn obey(disk: &FragileDisk) -> anyhow::Result<()> {
    for line in io::stdin().lines() {
        match line?.split(' ').collect::<Vec<_>>()[..] {
            ["skew", ms] => SKEW_MS.store(ms.parse::<i32>()?.into(), Relaxed),
            ["slow", ms] => disk.sync_delay_ms.store(ms.parse()?, Relaxed),
            ["hang"] => disk.set_hung(true),
            ["release"] => disk.set_hung(false),
            ["bad-blocks"] => disk.bad_blocks.scan()?,
            ["cut"] => disk.cut()?,
            ref other => anyhow::bail!("{other:?} is not an order"),
        }
    }
    Ok(())
}

struct FragileDisk {
    inner: Arc<dyn Disk>,
    folder: PathBuf,
    synced_names: PathBuf,
    sync_delay_ms: AtomicU64,
    is_hung: Mutex<bool>,
    released: Condvar,
    bad_blocks: BadBlocks,
    /// Every change holds this lock, so none gets in during a cut.
    unsynced: Mutex<Unsynced>,
}

#[derive(Default)]
struct Unsynced {
    changes: u64,
    /// By inode, as names move. Holding the file open keeps its inode from being used again.
    files: BTreeMap<u64, (File, Vec<Undo>)>,
}

/// What a file was like before one change.
struct Undo {
    change: u64,
    size: u64,
    offset: u64,
    bytes: Vec<u8>,
}

impl FragileDisk {
    /// Runs `change`, which alters at most `length` bytes from `offset`, and perhaps the size.
    fn alter(
        &self,
        name: &str,
        offset: u64,
        length: u64,
        change: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let mut unsynced = self.unsynced.lock();
        let size = self.inner.size(name)?;
        let file = File::options().read(true).write(true).open(self.folder.join(name))?;
        let mut bytes = vec![0; size.saturating_sub(offset).min(length) as usize];
        file.read_exact_at(&mut bytes, offset)?;
        unsynced.changes += 1;
        let undo = Undo { change: unsynced.changes, size, offset, bytes };
        unsynced.files.entry(file.metadata()?.ino()).or_insert((file, Vec::new())).1.push(undo);
        self.bad_blocks.rewrite(&self.folder.join(name), offset..offset.saturating_add(length))?;
        change()
    }

    fn set_hung(&self, is_hung: bool) {
        *self.is_hung.lock() = is_hung;
        self.released.notify_all();
    }

    fn wait_while_hung(&self) {
        self.released.wait_while(&mut self.is_hung.lock(), |is_hung| *is_hung);
    }

    fn rename_with(&self, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let _powered = self.unsynced.lock();
        change()
    }

    fn cut(&self) -> io::Result<()> {
        let unsynced = self.unsynced.lock();
        let mut writes = 0;
        for (file, undos) in unsynced.files.values() {
            for undo in undos.iter().rev() {
                file.set_len(undo.size)?;
                file.write_all_at(&undo.bytes, undo.offset)?;
                writes += 1;
            }
        }
        mirror(&self.synced_names, &self.folder)?;
        tracing::warn!(writes, "the power is cut, and unsynced writes are lost");
        std::process::exit(0)
    }
}

impl Disk for FragileDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        self.inner.list()
    }

    fn create(&self, file: &str) -> io::Result<()> {
        self.rename_with(|| self.inner.create(file))
    }

    fn size(&self, file: &str) -> io::Result<u64> {
        self.inner.size(file)
    }

    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.bad_blocks.check(&self.folder.join(file), offset..offset + buffer.len() as u64)?;
        self.inner.read(file, offset, buffer)
    }

    fn write(&self, file: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.alter(file, offset, bytes.len() as u64, || self.inner.write(file, offset, bytes))
    }

    fn truncate(&self, file: &str, size: u64) -> io::Result<()> {
        self.alter(file, size, u64::MAX, || self.inner.truncate(file, size))
    }

    fn sync(&self, file: &str) -> io::Result<()> {
        let covered = self.unsynced.lock().changes;
        let inode = fs::metadata(self.folder.join(file))?.ino();
        self.wait_while_hung();
        self.inner.sync(file)?;
        std::thread::sleep(Duration::from_millis(self.sync_delay_ms.load(Relaxed)));
        let mut unsynced = self.unsynced.lock();
        if let Some((_, undos)) = unsynced.files.get_mut(&inode) {
            undos.retain(|undo| undo.change > covered);
            if undos.is_empty() {
                unsynced.files.remove(&inode);
            }
        }
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.rename_with(|| self.inner.rename(from, to))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        self.rename_with(|| self.inner.link(from, to))
    }

    fn remove(&self, file: &str) -> io::Result<()> {
        self.rename_with(|| self.inner.remove(file))
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.wait_while_hung();
        self.inner.sync_dir()?;
        self.rename_with(|| mirror(&self.folder, &self.synced_names))
    }
}

/// Gives the folder `to` the same names for the same files as `from`.
fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    let inodes = |folder: &Path| -> io::Result<BTreeMap<OsString, u64>> {
        fs::read_dir(folder)?.map(|entry| entry.map(|entry| (entry.file_name(), entry.ino()))).collect()
    };
    let (wanted, found) = (inodes(from)?, inodes(to)?);
    for (name, _) in found.iter().filter(|&(name, inode)| wanted.get(name) != Some(inode)) {
        fs::remove_file(to.join(name))?;
    }
    for (name, _) in wanted.iter().filter(|&(name, inode)| found.get(name) != Some(inode)) {
        fs::hard_link(from.join(name), to.join(name))?;
    }
    Ok(())
}
