//! The data directory: a marker that says whose it is, and a folder for each shard.
//!
//! ```text
//! DATA/QUORLOG     "quorlog data directory, format 1"
//! DATA/shard-0/    the core's files
//! ```
//!
//! The lock is on the directory itself. So it ends with the process, however that ends, and taking it
//! writes nothing into a directory that turns out to be someone else's.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::RealDisk;

const MARKER: &str = "QUORLOG";
const MARKER_DRAFT: &str = "QUORLOG.draft";
const MARKER_TEXT: &str = "quorlog data directory, format ";
/// The format of this layout. Each file of a shard carries its own.
const FORMAT: u32 = 1;
const SHARD: &str = "shard-0";

/// A data directory that no other process can open while this lives.
pub struct DataDirectory {
    path: PathBuf,
    lock: File,
}

impl DataDirectory {
    /// Locks the directory at `path`. One that is missing or empty becomes a data directory.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let cannot = |action| format!("cannot {action} the data directory {path:?}");
        create_durably(path).with_context(|| cannot("create"))?;
        let lock = File::open(path).with_context(|| cannot("open"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "the data directory {path:?} is locked: another quorlog is using it; \
                 stop that one, or choose another --data-dir"
            ),
            Err(TryLockError::Error(error)) => return Err(error).context(cannot("lock")),
        }
        let directory = Self { path: path.to_owned(), lock };
        match fs::read(path.join(MARKER)) {
            Ok(marker) => directory.check_marker(&marker)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if let Some(name) = directory.foreign_entry().with_context(|| cannot("list"))? {
                    bail!(
                        "{path:?} is not a quorlog data directory: it holds foreign files, such as {name:?}, \
                         and no {MARKER} file; give --data-dir an empty or a new directory"
                    );
                }
                directory.write_marker().with_context(|| cannot("write to"))?;
            }
            Err(error) => return Err(error).context(cannot("read")),
        }
        Ok(directory)
    }

    /// The files of the one shard. The disk keeps the lock.
    pub fn into_disk(self) -> anyhow::Result<RealDisk> {
        let shard = self.path.join(SHARD);
        // An earlier start may have made these names and died before it synced them.
        let durable = create_durably(&shard).and_then(|()| self.lock.sync_all());
        durable
            .and_then(|()| RealDisk::owned_by(self, &shard))
            .with_context(|| format!("cannot open {shard:?}"))
    }

    fn check_marker(&self, marker: &[u8]) -> anyhow::Result<()> {
        let first_line = str::from_utf8(marker).ok().and_then(|text| text.lines().next());
        match first_line.and_then(|line| line.strip_prefix(MARKER_TEXT)?.parse::<u32>().ok()) {
            Some(FORMAT) => Ok(()),
            Some(found) if found > FORMAT => bail!(
                "the data directory {:?} has format {found}, and this release reads up to format {FORMAT}; \
                 run a newer quorlog",
                self.path
            ),
            _ => bail!(
                "{:?} is damaged, or is not quorlog's: it should be the one line \"{MARKER_TEXT}{FORMAT}\"",
                self.path.join(MARKER)
            ),
        }
    }

    fn foreign_entry(&self) -> io::Result<Option<std::ffi::OsString>> {
        let names = fs::read_dir(&self.path)?.map(|entry| entry.map(|entry| entry.file_name()));
        let mut foreign =
            names.filter(|name| !matches!(name, Ok(name) if name == "lost+found" || name == MARKER_DRAFT));
        foreign.next().transpose()
    }

    fn write_marker(&self) -> io::Result<()> {
        let draft = self.path.join(MARKER_DRAFT);
        let mut file = File::create(&draft)?;
        file.write_all(format!("{MARKER_TEXT}{FORMAT}\n").as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(MARKER))?;
        self.lock.sync_all()
    }
}

/// Makes `path` and its missing parents, for their owner alone, and syncs each into its parent.
fn create_durably(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    create_durably(parent)?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(_) if path.is_dir() => {}
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(ErrorKind::NotADirectory.into()),
        result => result?,
    }
    File::open(parent)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(path: &Path) -> String {
        format!("{:#}", DataDirectory::open(path).err().expect("the directory is refused"))
    }

    #[test]
    fn a_directory_is_locked_for_as_long_as_its_disk_lives() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/data");
        let disk = DataDirectory::open(&path).unwrap().into_disk().unwrap();
        assert!(refusal(&path).contains("is locked"));
        drop(disk);
        DataDirectory::open(&path).unwrap();
    }

    #[test]
    fn a_foreign_directory_is_refused_and_left_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("lost+found")).unwrap();
        fs::write(folder.path().join("notes.txt"), "mine").unwrap();
        assert!(refusal(folder.path()).contains("notes.txt"));
        assert!(refusal(&folder.path().join("notes.txt")).contains("not a directory"));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);

        fs::remove_file(folder.path().join("notes.txt")).unwrap();
        DataDirectory::open(folder.path()).unwrap();
    }

    #[test]
    fn a_newer_format_is_told_from_a_damaged_marker() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(MARKER), "quorlog data directory, format 2\n").unwrap();
        assert!(refusal(folder.path()).contains("has format 2"));
        fs::write(folder.path().join(MARKER), [0xff; 8]).unwrap();
        assert!(refusal(folder.path()).contains("is damaged"));
    }
}
