//! The only way from the core to a file.
//!
//! A [`Disk`] is one flat directory. Files are named on every call, so an implementation decides how many
//! stay open. Nothing is durable until it is synced: contents by [`Disk::sync`], names by [`Disk::sync_dir`].

mod memory;

use std::io;
use std::sync::Arc;

pub use memory::MemoryDisk;

use crate::fault::Fault;

/// One directory of files. A missing file is [`io::ErrorKind::NotFound`].
pub trait Disk: Send + Sync {
    /// The names of all files, in any order.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file. A file of that name is unlinked first, never emptied.
    fn create(&self, file: &str) -> io::Result<()>;
    /// The file's length in bytes.
    fn size(&self, file: &str) -> io::Result<u64>;
    /// Fills `buffer`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Fills `buffer` if that needs no wait for the device, and says so. If not, it may start to fetch those bytes.
    fn read_at_once(&self, _file: &str, _offset: u64, _buffer: &mut [u8]) -> bool {
        false
    }
    /// As [`Disk::read`], from the device itself as far as that is possible. What is in memory stays as it is.
    fn read_uncached(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read(file, offset, buffer)
    }
    /// Writes all of `bytes`, growing the file if need be. A failure may leave part of them written.
    fn write(&self, file: &str, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// The same at the end of a file, for bytes that nobody is expected to read soon. They need not be kept in memory.
    fn write_uncached(&self, file: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write(file, offset, bytes)
    }
    /// Cuts the file down to `size`.
    fn truncate(&self, file: &str, size: u64) -> io::Result<()>;
    /// Makes the file's contents and length durable.
    fn sync(&self, file: &str) -> io::Result<()>;
    /// Moves a name, replacing `to` in one step.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Gives the contents of `from` the new name `to` as well, as a hard link or as a copy.
    fn link(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a name.
    fn remove(&self, file: &str) -> io::Result<()>;
    /// Makes all changes of names durable.
    fn sync_dir(&self) -> io::Result<()>;
    /// The room on the device, if it has a limit.
    fn space(&self) -> io::Result<Option<Space>> {
        Ok(None)
    }
    /// Sets `bytes` of the device aside for the file until it is removed. Its contents do not matter.
    fn allocate(&self, _file: &str, _bytes: u64) -> io::Result<()> {
        Ok(())
    }
    /// Lets the WAL have the core, if it wants that. Long jobs call this every few microseconds.
    fn give_way(&self) {}
}

/// The room on a device.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// What may still be used.
    pub free_bytes: u64,
    /// All of it.
    pub size_bytes: u64,
}

/// The unit in which a disk's bytes become unreadable, at the least.
pub(crate) const SECTOR_BYTES: usize = 512;

/// [`Disk::read_uncached`] and [`Disk::write_uncached`] can pass the cache only with whole units of this size. No page is
/// larger, so none is both cached and written directly.
pub const UNCACHED_UNIT_BYTES: usize = 64 << 10;

/// The WAL's next sync queues behind whatever the disk is writing. So all else is synced in pieces of at most this size.
pub(crate) const UNSYNCED_BYTES: usize = 256 << 10;

/// What [`Files::read_around_damage`] puts in a sector that it cannot read. No file has a sector like that.
pub(crate) const UNREAD_SECTOR: [u8; SECTOR_BYTES] = [0xff; SECTOR_BYTES];

/// A shared [`Disk`] whose failures are [`Fault`]s that name the file.
#[derive(Clone)]
pub struct Files(Arc<dyn Disk>);

/// What faults call the directory itself.
const DIRECTORY: &str = "the data directory";

impl Files {
    /// Wraps `disk`.
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    /// See [`Disk::list`]. The names are sorted.
    pub fn list(&self) -> Result<Vec<String>, Fault> {
        let mut names = named("list", DIRECTORY, self.0.list())?;
        names.sort();
        Ok(names)
    }

    /// See [`Disk::create`].
    pub fn create(&self, file: &str) -> Result<(), Fault> {
        named("create", file, self.0.create(file))
    }

    /// See [`Disk::size`].
    pub fn size(&self, file: &str) -> Result<u64, Fault> {
        named("measure", file, self.0.size(file))
    }

    /// Whether there is a file of this name.
    pub fn exists(&self, file: &str) -> Result<bool, Fault> {
        match self.0.size(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            other => named("measure", file, other).map(|_| true),
        }
    }

    /// Reads exactly `length` bytes.
    pub fn read(&self, file: &str, offset: u64, length: usize) -> Result<Vec<u8>, Fault> {
        let mut buffer = vec![0; length];
        self.read_into(file, offset, &mut buffer).map(|()| buffer)
    }

    /// See [`Disk::read`].
    pub fn read_into(&self, file: &str, offset: u64, buffer: &mut [u8]) -> Result<(), Fault> {
        named("read", file, self.0.read(file, offset, buffer))
    }

    /// See [`Disk::read_uncached`].
    pub(crate) fn read_uncached(&self, file: &str, offset: u64, buffer: &mut [u8]) -> Result<(), Fault> {
        named("read", file, self.0.read_uncached(file, offset, buffer))
    }

    /// See [`Disk::read_at_once`].
    pub(crate) fn read_at_once(&self, file: &str, offset: u64, buffer: &mut [u8]) -> bool {
        self.0.read_at_once(file, offset, buffer)
    }

    /// As [`Files::read_into`], with [`UNREAD_SECTOR`] for each sector that is missing or unreadable.
    pub(crate) fn read_around_damage(&self, file: &str, offset: u64, buffer: &mut [u8]) -> Result<(), Fault> {
        let length = buffer.len();
        match self.read_into(file, offset, buffer) {
            Err(Fault::Damaged { .. }) if length <= SECTOR_BYTES => {
                buffer.copy_from_slice(&UNREAD_SECTOR[..length]);
                Ok(())
            }
            Err(Fault::Damaged { .. }) => {
                let (first, second) = buffer.split_at_mut((length / 2).next_multiple_of(SECTOR_BYTES));
                self.read_around_damage(file, offset, first)?;
                self.read_around_damage(file, offset + first.len() as u64, second)
            }
            other => other,
        }
    }

    /// See [`Disk::space`].
    pub fn space(&self) -> Result<Option<Space>, Fault> {
        named("measure", DIRECTORY, self.0.space())
    }

    /// See [`Disk::allocate`].
    pub fn allocate(&self, file: &str, bytes: u64) -> Result<(), Fault> {
        named("allocate", file, self.0.allocate(file, bytes))
    }

    /// See [`Disk::give_way`].
    pub fn give_way(&self) {
        self.0.give_way();
    }

    /// Reads a small file whole.
    pub fn read_all(&self, file: &str) -> Result<Vec<u8>, Fault> {
        self.read(file, 0, self.size(file)? as usize)
    }

    /// See [`Disk::write`].
    pub fn write(&self, file: &str, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        named("write", file, self.0.write(file, offset, bytes))
    }

    /// See [`Disk::write_uncached`].
    pub(crate) fn write_uncached(&self, file: &str, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        named("write", file, self.0.write_uncached(file, offset, bytes))
    }

    /// See [`Disk::truncate`].
    pub fn truncate(&self, file: &str, size: u64) -> Result<(), Fault> {
        named("truncate", file, self.0.truncate(file, size))
    }

    /// See [`Disk::sync`].
    pub fn sync(&self, file: &str) -> Result<(), Fault> {
        named("sync", file, self.0.sync(file))
    }

    /// See [`Disk::rename`].
    pub fn rename(&self, from: &str, to: &str) -> Result<(), Fault> {
        named("rename", from, self.0.rename(from, to))
    }

    /// See [`Disk::link`].
    pub fn link(&self, from: &str, to: &str) -> Result<(), Fault> {
        named("link", from, self.0.link(from, to))
    }

    /// Removes `file`, if it is there.
    pub fn remove(&self, file: &str) -> Result<(), Fault> {
        match self.0.remove(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => named("remove", file, other),
        }
    }

    /// See [`Disk::sync_dir`].
    pub fn sync_dir(&self) -> Result<(), Fault> {
        named("sync", DIRECTORY, self.0.sync_dir())
    }

    /// Durably gives `file` these contents. After a crash it has the old ones or the new ones, whole.
    pub fn replace(&self, file: &str, bytes: &[u8]) -> Result<(), Fault> {
        let draft = format!("{file}.draft");
        self.create(&draft)?;
        self.write(&draft, 0, bytes)?;
        self.sync(&draft)?;
        self.rename(&draft, file)?;
        self.sync_dir()
    }
}

fn named<T>(action: &'static str, file: &str, result: io::Result<T>) -> Result<T, Fault> {
    result.map_err(|error| Fault::from_io(action, file, &error))
}
