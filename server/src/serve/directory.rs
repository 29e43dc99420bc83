//! The data directory: a marker that says whose it is, and a folder for each shard.
//!
//! ```text
//! DATA/QUORLOG          "quorlog data directory, format 1", or another [`Holding`]
//! DATA/TOKEN-REQUIRED   empty; the node has been started with a root token
//! DATA/shard-0/         the core's files
//! ```
//!
//! The lock is on the directory itself. So it ends with the process, however that ends, and taking it
//! writes nothing into a directory that turns out to be someone else's.

use std::fmt;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use quorlog_core::fault::Fault;
use quorlog_core::node::IDENTITY_FILE;

use super::RealDisk;

pub(crate) const MARKER: &str = "QUORLOG";
const MARKER_DRAFT: &str = "QUORLOG.draft";
pub(super) const TOKEN_REQUIRED: &str = "TOKEN-REQUIRED";
pub(crate) const SHARD: &str = "shard-0";

/// What a directory is for. Its marker says so, so that none is ever taken for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    /// A node's files.
    Node,
    /// A backup.
    Backup,
    /// What will be a node's files, if the restore that is writing them ends well.
    UnfinishedRestore,
}

impl Holding {
    const ALL: [Self; 3] = [Self::Node, Self::Backup, Self::UnfinishedRestore];

    /// The format of its layout. Each file of a shard carries its own.
    fn format(self) -> u32 {
        if self == Self::Backup { 2 } else { 1 }
    }

    /// What its marker says.
    pub(crate) fn marker(self) -> String {
        format!("quorlog {self}, format {}\n", self.format())
    }

    /// What the `marker` of `place` says it holds.
    pub(crate) fn of_marker(marker: &[u8], place: impl fmt::Display) -> anyhow::Result<Self> {
        let line = str::from_utf8(marker).ok().and_then(|text| text.lines().next()).unwrap_or_default();
        let format =
            |holding: Self| line.strip_prefix(&format!("quorlog {holding}, format "))?.parse::<u32>().ok();
        match Self::ALL.into_iter().find_map(|holding| Some((holding, format(holding)?))) {
            Some((holding, found)) if found > holding.format() => bail!(
                "the {holding} {place} has format {found}, and this release reads up to format {}; run a newer quorlog",
                holding.format()
            ),
            Some((holding, 1..)) => Ok(holding),
            _ => bail!(
                "the file {MARKER} in {place} is damaged, or is not quorlog's: it should be the one line {:?}, or for a \
                 backup {:?}",
                Self::Node.marker().trim_end(),
                Self::Backup.marker().trim_end(),
            ),
        }
    }
}

impl fmt::Display for Holding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Node => "data directory",
            Self::Backup => "backup",
            Self::UnfinishedRestore => "partial restore",
        })
    }
}

/// A directory that holds something else than was asked for.
#[derive(Debug)]
pub(super) struct WrongDirectory(String);

impl fmt::Display for WrongDirectory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for WrongDirectory {}

/// A data directory that no other process can change while this lives.
pub struct DataDirectory {
    path: PathBuf,
    lock: File,
}

impl DataDirectory {
    /// Locks the directory at `path`. One that is missing or empty becomes a data directory.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Self::open_for(Holding::Node, path)
    }

    /// Like [`DataDirectory::open`], for any holding. A restore takes only a missing or empty directory.
    pub fn open_for(holding: Holding, path: &Path) -> anyhow::Result<Self> {
        create_durably(path).with_context(|| format!("cannot create the directory {path:?}"))?;
        let mut directory = Self::locked(path, File::try_lock)?;
        if holding == Holding::Node && directory.has_damaged_marker() {
            tracing::warn!("{:?} is damaged; writing it again", path.join(MARKER));
            directory.mark(holding)?;
        }

        match (directory.holding()?, holding) {
            (Some(found), Holding::UnfinishedRestore) => {
                bail!("{path:?} is not empty: it is a {found}; give --data-dir an empty or a new directory")
            }
            (Some(found), _) if found == holding => {}
            (Some(Holding::Backup), _) => {
                bail!(WrongDirectory(format!("{path:?} is a backup; `quorlog restore` makes a node from it")))
            }
            (Some(found), _) => bail!(WrongDirectory(format!(
                "{path:?} is a {found}, not a {holding}; choose another directory"
            ))),
            (None, _) => {
                if let Some(name) =
                    directory.foreign_entry().with_context(|| format!("cannot list {path:?}"))?
                {
                    bail!(WrongDirectory(format!(
                        "{path:?} is not a quorlog data directory or backup: it holds foreign files, such as {name:?}, \
                         and no {MARKER} file; give an empty or a new directory"
                    )));
                }
                directory.mark(holding)?;
            }
        }
        Ok(directory)
    }

    /// What `path` holds, and its files for reading. It writes nothing, and others may read at the same time.
    pub fn inspect(path: &Path) -> anyhow::Result<(Holding, RealDisk)> {
        let (directory, shard) = (Self::locked(path, File::try_lock_shared)?, path.join(SHARD));
        let Some(holding) = directory.holding()? else {
            bail!("{path:?} is neither a quorlog data directory nor a backup: it has no {MARKER} file");
        };
        let disk = RealDisk::owned_by(directory, &shard).with_context(|| format!("cannot open {shard:?}"))?;
        Ok((holding, disk.for_reading()))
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

    /// Like [`DataDirectory::into_disk`], but the two share the lock.
    pub fn borrow_disk(&self) -> anyhow::Result<RealDisk> {
        let lock = self.lock.try_clone().with_context(|| format!("cannot open {:?}", self.path))?;
        Self { path: self.path.clone(), lock }.into_disk()
    }

    /// Durably says what the directory holds.
    pub fn mark(&mut self, holding: Holding) -> anyhow::Result<()> {
        self.write_marker(holding).with_context(|| format!("cannot write to the directory {:?}", self.path))
    }

    /// Durably notes that the node is served with a root token.
    pub(crate) fn require_token(&self) -> anyhow::Result<()> {
        let path = self.path.join(TOKEN_REQUIRED);
        let created =
            File::create(&path).and_then(|file| file.sync_all()).and_then(|()| self.lock.sync_all());
        created.with_context(|| format!("cannot write {path:?}"))
    }

    /// Whether [`DataDirectory::require_token`] has been called, in this run or an earlier one.
    pub(super) fn requires_token(&self) -> anyhow::Result<bool> {
        let path = self.path.join(TOKEN_REQUIRED);
        path.try_exists().with_context(|| format!("cannot look for {path:?}"))
    }

    fn locked(path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> anyhow::Result<Self> {
        let lock = File::open(path).with_context(|| format!("cannot open the directory {path:?}"))?;
        match try_lock(&lock) {
            Ok(()) => Ok(Self { path: path.to_owned(), lock }),
            Err(TryLockError::WouldBlock) => bail!(
                "the directory {path:?} is locked: another quorlog is using it; stop that one, or choose another"
            ),
            Err(TryLockError::Error(error)) => {
                Err(error).context(format!("cannot lock the directory {path:?}"))
            }
        }
    }

    /// Whether this is a node's directory, and its marker cannot be read or is nearly what it should be.
    ///
    /// A flipped bit can make format 1 read as 3, 5 or 9, so no layout will ever have those numbers.
    fn has_damaged_marker(&self) -> bool {
        let is_damaged = match fs::read(self.path.join(MARKER)) {
            Ok(found) => {
                let right = Holding::Node.marker();
                let flipped: u32 =
                    found.iter().zip(right.bytes()).map(|(found, right)| (found ^ right).count_ones()).sum();
                flipped == 1 || !found.starts_with(b"quorlog ")
            }
            Err(error) => Fault::is_unreadable(&error),
        };
        is_damaged && self.path.join(SHARD).join(IDENTITY_FILE).exists()
    }

    /// `None` if there is no marker.
    fn holding(&self) -> anyhow::Result<Option<Holding>> {
        let path = self.path.join(MARKER);
        let marker = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {path:?}"))?,
        };
        Holding::of_marker(&marker, format_args!("{:?}", self.path)).map(Some)
    }

    fn foreign_entry(&self) -> io::Result<Option<std::ffi::OsString>> {
        let names = fs::read_dir(&self.path)?.map(|entry| entry.map(|entry| entry.file_name()));
        let mut foreign =
            names.filter(|name| !matches!(name, Ok(name) if name == "lost+found" || name == MARKER_DRAFT));
        foreign.next().transpose()
    }

    fn write_marker(&self, holding: Holding) -> io::Result<()> {
        let draft = self.path.join(MARKER_DRAFT);
        let mut file = File::create(&draft)?;
        file.write_all(holding.marker().as_bytes())?;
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
