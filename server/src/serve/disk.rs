//! A real directory as the core's [`Disk`].
//!
//! A store may have far more files than a process may hold open, so descriptors are kept in a bounded
//! cache, by name. A name is dropped from the cache before it changes meaning, under a lock that also
//! keeps it from being opened meanwhile. A file that is open already is used without that lock.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use quick_cache::sync::Cache;
use quorlog_core::disk::{Disk, Space};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::DataDirectory;

/// The files of one directory.
pub struct RealDisk {
    path: PathBuf,
    directory: File,
    open: Cache<String, Arc<File>>,
    names: RwLock<()>,
    /// If not, files are opened for reading alone, as a write-protected backup needs.
    writable: bool,
    /// Jobs outlive their server, and the lock must outlive them.
    _owner: Option<DataDirectory>,
}

impl RealDisk {
    /// The files in `path`, which must exist. It takes no lock.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::new(path, open_files(), None)
    }

    pub(super) fn owned_by(owner: DataDirectory, path: &Path) -> io::Result<Self> {
        Self::new(path, open_files(), Some(owner))
    }

    pub(super) fn for_reading(self) -> Self {
        Self { writable: false, ..self }
    }

    fn new(path: &Path, open_files: usize, owner: Option<DataDirectory>) -> io::Result<Self> {
        let (directory, open) = (File::open(path)?, Cache::new(open_files));
        Ok(Self {
            path: path.to_owned(),
            directory,
            open,
            names: RwLock::new(()),
            writable: true,
            _owner: owner,
        })
    }

    /// Some names come from peers, so none may lead out of the directory.
    fn path_of(&self, name: &str) -> io::Result<PathBuf> {
        if matches!(name, "" | "." | "..") || name.contains('/') {
            return Err(io::Error::new(ErrorKind::InvalidInput, "that is not the name of a file"));
        }
        Ok(self.path.join(name))
    }

    fn file(&self, name: &str) -> io::Result<Arc<File>> {
        if let Some(file) = self.open.get(name) {
            return Ok(file);
        }
        let _steady = self.names.read();
        let file = Arc::new(File::options().read(true).write(self.writable).open(self.path_of(name)?)?);
        self.open.insert(name.to_owned(), file.clone());
        Ok(file)
    }

    /// Runs `change`, which gives `names` new meanings.
    fn change_names<const N: usize>(
        &self,
        names: [&str; N],
        change: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let changing = self.names.write();
        let closed = names.map(|name| self.open.remove(name));
        let result = change();
        // Closing a large file that has lost its name is slow, so that waits until others can go on.
        drop(changing);
        drop(closed);
        result
    }
}

impl Disk for RealDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if !entry.file_type()?.is_dir() {
                names.extend(entry.file_name().into_string());
            }
        }
        Ok(names)
    }

    fn create(&self, file: &str) -> io::Result<()> {
        let path = self.path_of(file)?;
        self.change_names([file], || {
            remove_if_there(&path)?;
            let created = File::options().read(true).write(true).create_new(true).open(&path)?;
            self.open.insert(file.to_owned(), Arc::new(created));
            Ok(())
        })
    }

    fn size(&self, file: &str) -> io::Result<u64> {
        Ok(fs::metadata(self.path_of(file)?)?.len())
    }

    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file(file)?.read_exact_at(buffer, offset)
    }

    #[cfg(target_os = "linux")]
    fn read_at_once(&self, file: &str, offset: u64, buffer: &mut [u8]) -> bool {
        use rustix::io::{ReadWriteFlags, preadv2};
        let (wanted, buffers) = (buffer.len(), &mut [io::IoSliceMut::new(buffer)]);
        self.file(file)
            .is_ok_and(|file| preadv2(&*file, buffers, offset, ReadWriteFlags::NOWAIT) == Ok(wanted))
    }

    fn write(&self, file: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file(file)?.write_all_at(bytes, offset)
    }

    #[cfg(target_os = "linux")]
    fn read_uncached(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let length = super::direct::read(&self.path_of(file)?, offset, buffer)?;
        self.read(file, offset + length as u64, &mut buffer[length..])
    }

    #[cfg(target_os = "linux")]
    fn write_uncached(&self, file: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let is_written = self.writable && super::direct::write(&self.path_of(file)?, offset, bytes)?;
        if is_written { Ok(()) } else { self.write(file, offset, bytes) }
    }

    fn truncate(&self, file: &str, size: u64) -> io::Result<()> {
        let file = self.file(file)?;
        if size < file.metadata()?.len() { file.set_len(size) } else { Ok(()) }
    }

    /// A sync covers the file, whichever descriptor wrote to it.
    fn sync(&self, file: &str) -> io::Result<()> {
        self.file(file)?.sync_data()
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let (old, new) = (self.path_of(from)?, self.path_of(to)?);
        self.change_names([from, to], || {
            fs::rename(&old, &new)?;
            // Between two links to one file, rename does nothing and reports success.
            if from == to { Ok(()) } else { remove_if_there(&old) }
        })
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let (old, new) = (self.path_of(from)?, self.path_of(to)?);
        fs::metadata(&old)?;
        if from == to {
            return Ok(());
        }
        self.change_names([to], || remove_if_there(&new))?;
        // A link to a synced file needs no sync of its own, so neither may the copy that stands in for it.
        fs::hard_link(&old, &new).or_else(|_| fs::copy(&old, &new).and_then(|_| self.sync(to)))
    }

    fn remove(&self, file: &str) -> io::Result<()> {
        let path = self.path_of(file)?;
        self.change_names([file], || fs::remove_file(path))
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn space(&self) -> io::Result<Option<Space>> {
        Ok(Some(space(&self.path)?).filter(|space| space.size_bytes > 0))
    }

    fn give_way(&self) {
        super::pauses::pause_briefly();
    }

    /// The file stays empty, so that copies of the directory do not carry the room along.
    #[cfg(target_os = "linux")]
    fn allocate(&self, file: &str, bytes: u64) -> io::Result<()> {
        use rustix::fs::{FallocateFlags, fallocate};
        use rustix::io::Errno;
        match fallocate(&*self.file(file)?, FallocateFlags::KEEP_SIZE, 0, bytes) {
            Err(error) if ![Errno::NOSPC, Errno::DQUOT].contains(&error) => {
                tracing::warn!(%error, "this file system cannot set room aside, so a full disk may refuse even a trim");
                Ok(())
            }
            other => Ok(other?),
        }
    }
}

/// The room on the device that holds `path`.
pub(super) fn space(path: &Path) -> io::Result<Space> {
    let device = rustix::fs::statvfs(path)?;
    Ok(Space { free_bytes: device.f_bavail * device.f_frsize, size_bytes: device.f_blocks * device.f_frsize })
}

fn remove_if_there(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Raises the limit on descriptors as far as is allowed, and takes a quarter: sockets need the rest.
fn open_files() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).clamp(8, 4096) as usize
}

#[cfg(test)]
mod tests {
    use quorlog_core::disk::MemoryDisk;

    use super::*;

    fn contents(disk: &dyn Disk, name: &str) -> Result<Vec<u8>, ErrorKind> {
        let mut bytes = vec![0; disk.size(name).map_err(|error| error.kind())? as usize];
        disk.read(name, 0, &mut bytes).map_err(|error| error.kind())?;
        Ok(bytes)
    }

    #[test]
    fn it_agrees_with_the_disk_in_memory_whether_or_not_descriptors_stay_cached() {
        for open_files in [2, 64] {
            let folder = tempfile::tempdir().unwrap();
            let (real, model) =
                (RealDisk::new(folder.path(), open_files, None).unwrap(), MemoryDisk::default());
            let mut random = fastrand::Rng::with_seed(7);
            for step in 0..2000_u32 {
                let [a, b] = [(); 2].map(|()| format!("f{}", random.u8(..6)));
                let action = random.u8(..4);
                let [got, expected] = [&real as &dyn Disk, &model].map(|disk| {
                    let result = match action {
                        0 => disk.create(&a).and_then(|()| disk.write(&a, 3, &step.to_be_bytes())),
                        1 => disk.rename(&a, &b),
                        2 => disk.link(&a, &b),
                        _ => disk.remove(&a),
                    };
                    (result.map_err(|error| error.kind()), contents(disk, &a), contents(disk, &b))
                });
                assert_eq!(got, expected, "step {step}: action {action} on {a} and {b}");
            }
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_read_at_once_gives_all_of_its_bytes_or_says_that_it_has_not() {
        use rustix::io::{ReadWriteFlags, preadv2};
        let folder = tempfile::tempdir().unwrap();
        let (disk, mut buffer) = (RealDisk::open(folder.path()).unwrap(), [0; 3]);
        disk.create("file").and_then(|()| disk.write("file", 0, b"abcde")).unwrap();
        // Some file systems never can.
        let file = disk.file("file").unwrap();
        let can = preadv2(&*file, &mut [io::IoSliceMut::new(&mut [0])], 0, ReadWriteFlags::NOWAIT).is_ok();
        assert_eq!(disk.read_at_once("file", 1, &mut buffer).then_some(buffer), can.then_some(*b"bcd"));
        assert!(!disk.read_at_once("file", 3, &mut buffer));
        assert!(!disk.read_at_once("missing", 0, &mut buffer));
    }

    #[test]
    fn uncached_reads_and_writes_agree_with_cached_ones_whether_or_not_they_are_aligned() {
        let folder = tempfile::tempdir().unwrap();
        let (disk, mut random) = (RealDisk::open(folder.path()).unwrap(), fastrand::Rng::with_seed(1));
        let (unit, mut all) = (256 << 10, Vec::new());
        disk.create("file").unwrap();
        for length in [10, unit - 10, unit, 2 * unit, 5, unit] {
            let mut bytes = vec![0; length];
            random.fill(&mut bytes);
            disk.write_uncached("file", all.len() as u64, &bytes).unwrap();
            all.extend(bytes);
            assert!(contents(&disk, "file").unwrap() == all, "after {length} bytes more");
            for (offset, shift) in [(0, 0), (0, 1), (3, 0)] {
                let mut found = vec![0; all.len() - offset + shift];
                disk.read_uncached("file", offset as u64, &mut found[shift..]).unwrap();
                assert!(found[shift..] == all[offset..], "from {offset}, after {length} bytes more");
            }
        }
        let past_end = disk.read_uncached("file", 0, &mut vec![0; all.len() + unit]);
        assert_eq!(past_end.unwrap_err().kind(), ErrorKind::UnexpectedEof);
        assert_eq!(
            disk.read_uncached("missing", 0, &mut vec![0; unit]).unwrap_err().kind(),
            ErrorKind::NotFound
        );
    }

    #[test]
    fn many_files_hold_few_descriptors() {
        let folder = tempfile::tempdir().unwrap();
        let disk = RealDisk::new(folder.path(), 256, None).unwrap();
        let names: Vec<_> = (0..3000).map(|number| number.to_string()).collect();
        for name in &names {
            disk.create(name).unwrap();
            disk.write(name, 0, name.as_bytes()).unwrap();
        }
        assert!(names.iter().all(|name| contents(&disk, name).unwrap() == name.as_bytes()));
        assert!(disk.open.len() <= 256);
        assert_eq!(disk.list().unwrap().len(), names.len());
    }

    #[test]
    fn a_name_cannot_leave_the_directory() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("inner")).unwrap();
        let disk = RealDisk::open(&folder.path().join("inner")).unwrap();
        assert_eq!(disk.create("../outside").unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
