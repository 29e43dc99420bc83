//! Blocks that give EIO on every read, until they are written again or their file is replaced.
//!
//! Each is a hard link to its file, named `BLOCK-ANYTHING`, in a folder of the data directory. So it outlasts a
//! restart and follows a rename, and no new file can get its inode.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::io::Errno;

const BLOCK_BYTES: u64 = 4096;

pub(super) struct BadBlocks {
    folder: PathBuf,
    blocks: Mutex<Vec<BadBlock>>,
}

struct BadBlock {
    inode: u64,
    start: u64,
    link: PathBuf,
}

impl BadBlock {
    fn is_in(&self, inode: u64, bytes: &Range<u64>) -> bool {
        self.inode == inode && bytes.start.max(self.start) < bytes.end.min(self.start + BLOCK_BYTES)
    }
}

impl BadBlocks {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        let blocks = Self { folder, blocks: Mutex::default() };
        blocks.scan().map(|()| blocks)
    }

    /// Takes note of the links that are in the folder now.
    pub fn scan(&self) -> io::Result<()> {
        let mut blocks = self.blocks.lock();
        blocks.clear();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let number =
                entry.file_name().to_str().and_then(|name| name.split('-').next()?.parse::<u64>().ok());
            let number = number.ok_or_else(|| io::Error::other(format!("{entry:?} names no block")))?;
            blocks.push(BadBlock {
                inode: entry.metadata()?.ino(),
                start: number * BLOCK_BYTES,
                link: entry.path(),
            });
        }
        Ok(())
    }

    /// Fails if one of these bytes of `file` is in a bad block.
    pub fn check(&self, file: &Path, bytes: Range<u64>) -> io::Result<()> {
        let blocks = self.blocks.lock();
        if blocks.is_empty() {
            return Ok(());
        }
        let inode = fs::metadata(file)?.ino();
        if blocks.iter().any(|block| block.is_in(inode, &bytes)) {
            tracing::warn!(?file, ?bytes, "a read meets a bad block");
            return Err(Errno::IO.into());
        }
        Ok(())
    }

    /// Mends the blocks that hold these bytes of `file`. A page cache writes whole blocks, so any byte will do.
    pub fn rewrite(&self, file: &Path, bytes: Range<u64>) -> io::Result<()> {
        let mut blocks = self.blocks.lock();
        if blocks.is_empty() {
            return Ok(());
        }
        let inode = fs::metadata(file)?.ino();
        blocks
            .extract_if(.., |block| block.is_in(inode, &bytes))
            .try_for_each(|block| fs::remove_file(block.link))
    }
}
