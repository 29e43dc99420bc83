//! A disk that does all that POSIX allows, and on demand some things that it does not.
//!
//! `inode` and `volume` keep what is cached apart from what is durable. The end of a process loses nothing,
//! while a power cut loses any subset of the unsynced sectors, lengths and changes of names. `damage` harms
//! what was durable. A process reaches the disk through a [`Mount`], which goes dead when the process does.

mod damage;
mod durable;
mod inode;
#[cfg(test)]
mod tests;
mod volume;

use std::io;
use std::sync::Arc;

pub use damage::{Harm, Part};
pub(crate) use durable::Durable;
use parking_lot::Mutex;
use quorlog_core::disk::{Disk, Space};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use self::damage::Wound;
use self::volume::Volume;
use crate::Dice;
use crate::watched::Watched;

/// How a process ends without warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Death {
    /// The page cache lives on.
    Crash,
    PowerCut,
}

/// A death that comes between two calls to the disk.
#[derive(Clone, Copy)]
pub(crate) struct Fuse {
    /// Changes that still succeed.
    pub calls: u64,
    /// Whether it then waits for an unsynced write of several sectors.
    pub waits_to_tear: bool,
    pub death: Death,
}

/// Whether a process still runs.
pub(crate) type Life = Arc<Watched<bool>>;

/// An old copy of a disk.
pub(crate) struct Snapshot(Volume);

/// The size that a disk claims to have, and the number of the error of a bad block.
const DEVICE_BYTES: u64 = 1 << 40;
const EIO: i32 = 5;

pub(crate) struct FaultyDisk {
    volume: Volume,
    dice: Dice,
    /// What a power cut can zero as one.
    pub page_bytes: usize,
    wounds: Vec<Wound>,
    pub fuse: Option<Fuse>,
    /// The sync after this many more fails.
    pub failing_sync: Option<u64>,
    /// The call after this many more fails.
    pub failing_call: Option<u64>,
    capacity_bytes: Option<usize>,
    /// Whether a call has been made to fail since this was last cleared.
    pub has_failed: bool,
    /// A hash of all that has been written.
    pub trace: u64,
    /// Rises whenever what is durable may have changed.
    pub generation: u64,
}

impl FaultyDisk {
    pub fn new(dice: Dice) -> Self {
        Self {
            volume: Volume::default(),
            dice,
            page_bytes: inode::SECTOR_BYTES,
            wounds: Vec::new(),
            fuse: None,
            failing_sync: None,
            failing_call: None,
            capacity_bytes: None,
            has_failed: false,
            trace: 0,
            generation: 0,
        }
    }

    /// Ends the process of `life`, whether or not it has ended already.
    pub fn kill(&mut self, life: &Life, death: Death) {
        life.update(|alive| *alive = false);
        self.fuse = None;
        self.generation += 1;
        if death == Death::PowerCut {
            self.volume.lose_power(self.page_bytes, &self.dice);
        }
    }

    /// Leaves only `bytes` free, or with `None` makes room again.
    pub fn leave_free(&mut self, bytes: Option<usize>) {
        self.capacity_bytes = bytes.map(|bytes| self.volume.used_bytes() + bytes);
    }

    pub fn wipe(&mut self) {
        self.generation += 1;
        (self.volume, self.wounds) = (Volume::default(), Vec::new());
    }

    /// What a snapshot of the device would hold now.
    pub fn snapshot(&self) -> Snapshot {
        let mut volume = self.volume.clone();
        volume.lose_power(self.page_bytes, &self.dice);
        Snapshot(volume)
    }

    pub fn restore(&mut self, snapshot: Snapshot) {
        self.generation += 1;
        (self.volume, self.wounds) = (snapshot.0, Vec::new());
    }

    /// The first thing that `look` finds in a file, as it reads now or would after a power cut, and the file's name.
    /// Damage can put any bytes into a file, so it leaves those out.
    pub fn search<T>(&mut self, look: impl Fn(&[u8]) -> Option<T>) -> Option<(String, T)> {
        let damaged = Vec::from_iter(self.damaged_files().into_iter().map(str::to_owned));
        let Volume { names, durable_names, inodes, .. } = &self.volume;
        let cached = names.iter().map(|(name, inode)| (name, &inodes[inode].cached));
        let durable = durable_names.iter().map(|(name, inode)| (name, &inodes[inode].durable));
        let mut sound = cached.chain(durable).filter(|(name, _)| !damaged.contains(name));
        sound.find_map(|(name, bytes)| Some((name.clone(), look(bytes)?)))
    }

    fn free_bytes(&self) -> Option<usize> {
        self.capacity_bytes.map(|capacity| capacity.saturating_sub(self.volume.used_bytes()))
    }

    /// Harms a file, and returns its name.
    pub fn harm(&mut self, part: Part, harm: Harm, only: Option<&str>, dice: &Dice) -> Option<String> {
        self.generation += 1;
        let wound = self.volume.harm(part, harm, only, dice)?;
        let file = wound.file.clone();
        self.wounds.push(wound);
        Some(file)
    }

    /// The name and a hash of each segment.
    pub fn segments(&self) -> Vec<(String, u64)> {
        let segments = self.volume.durable_names.iter().filter(|(file, _)| file.starts_with("segment-"));
        segments
            .map(|(file, inode)| (file.clone(), xxh3_64_with_seed(&self.volume.inodes[inode].durable, 0)))
            .collect()
    }

    /// The harmed files that are still there.
    pub fn damaged_files(&mut self) -> Vec<&str> {
        self.wounds.retain(|wound| self.volume.bears(wound));
        self.wounds.iter().map(|wound| wound.file.as_str()).collect()
    }

    /// Undoes every bit flip.
    pub fn mend(&mut self) {
        self.generation += 1;
        for wound in std::mem::take(&mut self.wounds) {
            if self.volume.bears(&wound) {
                self.volume.mend(&wound);
            }
        }
    }

    /// A flipped bit that is overwritten or cut off is no longer there to mend.
    fn forget_flips(&mut self, file: &str, bytes: std::ops::Range<usize>) {
        self.wounds
            .retain(|wound| wound.file != file || wound.flipped.is_none_or(|(at, _)| !bytes.contains(&at)));
    }

    fn fail(&mut self, kind: io::ErrorKind) -> io::Result<()> {
        self.has_failed = true;
        Err(kind.into())
    }

    fn write(&mut self, file: &str, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let free = self.free_bytes();
        let inode = self.volume.file(file)?;
        let room = free.map_or(usize::MAX, |free| (inode.cached.len() + free).saturating_sub(offset));
        let fitting = &bytes[..bytes.len().min(room)];
        inode.write(offset, fitting);
        self.trace = xxh3_64_with_seed(fitting, self.trace);
        self.forget_flips(file, offset..offset + fitting.len());
        if fitting.len() < bytes.len() { self.fail(io::ErrorKind::StorageFull) } else { Ok(()) }
    }

    fn sync(&mut self, file: &str) -> io::Result<()> {
        self.generation += 1;
        let fails = is_due(&mut self.failing_sync);
        self.volume.file(file)?.sync(|| !fails || self.dice.chance(30));
        if fails { self.fail(io::ErrorKind::Other) } else { Ok(()) }
    }
}

/// Counts one off, and says whether there were none left.
fn is_due(countdown: &mut Option<u64>) -> bool {
    let due = *countdown == Some(0);
    *countdown = countdown.and_then(|left| left.checked_sub(1));
    due
}

/// One process's way to the disk.
pub(crate) struct Mount {
    pub disk: Arc<Mutex<FaultyDisk>>,
    pub life: Life,
    /// Runs before each call.
    pub between_calls: Box<dyn Fn() + Send + Sync>,
    /// Runs once a file has been given this name.
    pub renamed: Box<dyn Fn(&str) + Send + Sync>,
}

impl Mount {
    /// One that nobody watches.
    pub fn plain(disk: Arc<Mutex<FaultyDisk>>, life: Life) -> Self {
        Self { disk, life, between_calls: Box::new(|| {}), renamed: Box::new(|_| {}) }
    }

    fn call<T>(&self, act: impl FnOnce(&mut FaultyDisk) -> io::Result<T>) -> io::Result<T> {
        (self.between_calls)();
        if !*self.life.peek() {
            return Err(io::Error::other("the process is dead"));
        }
        let mut disk = self.disk.lock();
        if is_due(&mut disk.failing_call) {
            disk.fail(io::ErrorKind::Other)?;
        }
        act(&mut disk)
    }

    fn change(&self, act: impl FnOnce(&mut FaultyDisk) -> io::Result<()>) -> io::Result<()> {
        self.call(|disk| {
            match &mut disk.fuse {
                &mut Some(Fuse { calls: 0, waits_to_tear, death })
                    if !waits_to_tear || disk.volume.could_tear() =>
                {
                    disk.kill(&self.life, death);
                    return Err(io::Error::other("the process has died"));
                }
                Some(fuse) => fuse.calls = fuse.calls.saturating_sub(1),
                None => {}
            }
            act(disk)
        })
    }

    fn relink(&self, file: &str, from: Option<&str>, to: Option<&str>) -> io::Result<()> {
        self.change(|disk| disk.volume.number(file).map(|inode| disk.volume.relink(inode, from, to)))
    }
}

impl Disk for Mount {
    fn list(&self) -> io::Result<Vec<String>> {
        self.call(|disk| Ok(disk.volume.names.keys().rev().cloned().collect()))
    }

    fn create(&self, file: &str) -> io::Result<()> {
        self.change(|disk| {
            disk.volume.create(file);
            Ok(())
        })
    }

    fn size(&self, file: &str) -> io::Result<u64> {
        self.call(|disk| Ok(disk.volume.file(file)?.cached.len() as u64))
    }

    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.call(|disk| {
            let (inode, start) = (disk.volume.file(file)?, offset as usize);
            let sectors = start / inode::SECTOR_BYTES..(start + buffer.len()).div_ceil(inode::SECTOR_BYTES);
            if inode.unreadable.is_some_and(|sector| sectors.contains(&sector)) {
                return Err(io::Error::from_raw_os_error(EIO));
            }
            let rest = inode.cached.get(start..).unwrap_or_default();
            buffer.copy_from_slice(rest.get(..buffer.len()).ok_or(io::ErrorKind::UnexpectedEof)?);
            Ok(())
        })
    }

    /// A quarter of the blocks count as not cached.
    fn read_at_once(&self, file: &str, offset: u64, buffer: &mut [u8]) -> bool {
        !offset.is_multiple_of(4) && self.read(file, offset, buffer).is_ok()
    }

    fn write(&self, file: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(|disk| disk.write(file, offset as usize, bytes))
    }

    fn truncate(&self, file: &str, size: u64) -> io::Result<()> {
        self.change(|disk| {
            disk.forget_flips(file, size as usize..usize::MAX);
            disk.volume.file(file).map(|inode| inode.truncate(size as usize))
        })
    }

    fn sync(&self, file: &str) -> io::Result<()> {
        self.change(|disk| disk.sync(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.relink(from, Some(from), Some(to)).inspect(|()| (self.renamed)(to))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        self.relink(from, None, Some(to))
    }

    fn remove(&self, file: &str) -> io::Result<()> {
        self.relink(file, Some(file), None)
    }

    fn space(&self) -> io::Result<Option<Space>> {
        let space = |free: Option<usize>| Space {
            free_bytes: free.map_or(DEVICE_BYTES, |free| free as u64),
            size_bytes: DEVICE_BYTES,
        };
        self.call(|disk| Ok(Some(space(disk.free_bytes()))))
    }

    fn allocate(&self, file: &str, bytes: u64) -> io::Result<()> {
        self.change(|disk| {
            let (free, inode) = (disk.free_bytes(), disk.volume.file(file)?);
            if free.is_some_and(|free| inode.allocated + free < bytes as usize) {
                return disk.fail(io::ErrorKind::StorageFull);
            }
            inode.allocated = bytes as usize;
            Ok(())
        })
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.change(|disk| {
            if is_due(&mut disk.failing_sync) {
                return disk.fail(io::ErrorKind::Other);
            }
            disk.generation += 1;
            disk.volume.sync_names();
            Ok(())
        })
    }
}
