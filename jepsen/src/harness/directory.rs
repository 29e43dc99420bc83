//! What the nemeses do to the files of a node's data directory.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const SHARD: &str = "shard-0";
/// Where a server with the test faults looks for its bad blocks.
const BAD_BLOCKS: &str = "bad-blocks";
const BLOCK_BYTES: u64 = 4096;

/// One of the core's files.
pub(super) struct StoredFile {
    pub name: String,
    pub path: PathBuf,
    pub size: u64,
    inode: u64,
}

impl StoredFile {
    /// Whether a node that cannot read it must give up its id, now or once the file is in use.
    pub fn holds_promises(&self) -> bool {
        ["wal-", "spare-wal", "identity"].iter().any(|kind| self.name.starts_with(kind))
    }
}

/// In order of name. The node may be running, so a file may go while they are listed.
fn files(data_dir: &Path) -> io::Result<Vec<StoredFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(data_dir.join(SHARD))? {
        let entry = entry?;
        let Ok(metadata) = entry.metadata() else { continue };
        let name = entry.file_name().to_string_lossy().into_owned();
        files.push(StoredFile { name, path: entry.path(), size: metadata.len(), inode: metadata.ino() });
    }
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

/// A file that is not empty. Each kind of file is as likely.
pub(super) fn pick_file(data_dir: &Path, random: &mut fastrand::Rng) -> io::Result<Option<StoredFile>> {
    let mut files = files(data_dir)?;
    random.shuffle(&mut files);
    let mut kinds = ["wal-", "segment-", "run-", "manifest", "identity"];
    random.shuffle(&mut kinds);
    let of_kind = |kind: &&str| files.iter().position(|file| file.name.starts_with(*kind) && file.size > 0);
    Ok(kinds.iter().find_map(of_kind).map(|index| files.swap_remove(index)))
}

/// Makes a random block of `file` unreadable, and gives its number. `None` if the file has gone, or has it already.
pub(super) fn spoil_block(
    data_dir: &Path,
    file: &StoredFile,
    random: &mut fastrand::Rng,
) -> io::Result<Option<u64>> {
    let block = random.u64(..file.size.div_ceil(BLOCK_BYTES));
    match fs::hard_link(&file.path, data_dir.join(BAD_BLOCKS).join(format!("{block}-{}", file.inode))) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists) => {
            Ok(None)
        }
        linked => linked.map(|()| Some(block)),
    }
}

/// Whether a bad block still lies in the WAL or the identity, where the node may meet it at any time.
pub(super) fn has_unreadable_promises(data_dir: &Path) -> io::Result<bool> {
    let Ok(links) = fs::read_dir(data_dir.join(BAD_BLOCKS)) else { return Ok(false) };
    let spoiled = Vec::from_iter(links.filter_map(|link| Some(link.ok()?.metadata().ok()?.ino())));
    Ok(files(data_dir)?.iter().any(|file| file.holds_promises() && spoiled.contains(&file.inode)))
}

/// Copies the node's own files, and none that the test faults keep. The node must not be running.
pub(super) fn copy(data_dir: &Path, to: &Path) -> io::Result<()> {
    for (from, to) in [(data_dir.to_owned(), to.to_owned()), (data_dir.join(SHARD), to.join(SHARD))] {
        fs::create_dir(&to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                fs::copy(entry.path(), to.join(entry.file_name()))?;
            }
        }
    }
    Ok(())
}
