//! Data directories: copying, weighing, flushing and evicting them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use rustix::fs::{Advice, fadvise};

/// Copies every byte. Shared extents would make later writes dearer, and new holes would undo a server's zeroing.
pub fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    let flags = ["--archive", "--no-target-directory", "--reflink=never", "--sparse=never"];
    let status = Command::new("cp").args(flags).arg(from).arg(to).status()?;
    ensure!(status.success(), "cannot copy {}; is the disk full?", from.display());
    Ok(flush(to)?)
}

/// What `du` counts.
pub fn used_bytes(folder: &Path) -> io::Result<u64> {
    let mut total = 0;
    each_file(folder, &mut |file| {
        total += file.metadata()?.blocks() * 512;
        Ok(())
    })?;
    Ok(total)
}

/// Writes dirty pages now, so that the kernel does not write them during another side's run.
pub fn flush(folder: &Path) -> io::Result<()> {
    each_file(folder, &mut |file| file.sync_data())
}

/// Drops the files from the page cache. That needs no root, but works only on clean pages.
pub fn evict(folder: &Path) -> io::Result<()> {
    flush(folder)?;
    each_file(folder, &mut |file| Ok(fadvise(file, 0, None, Advice::DontNeed)?))
}

fn each_file(path: &Path, visit: &mut impl FnMut(&File) -> io::Result<()>) -> io::Result<()> {
    let visited = if path.is_dir() {
        fs::read_dir(path)
            .and_then(|mut entries| entries.try_for_each(|entry| each_file(&entry?.path(), visit)))
    } else {
        File::open(path).and_then(|file| visit(&file))
    };
    // A running server may remove a file at any moment.
    visited.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
