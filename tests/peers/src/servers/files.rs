//! Data directories: copying and weighing them, and moving them into and out of the page cache.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Advice, fadvise};

const PAGE_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 1 << 20;

/// Copies a page at a time. Larger writes leave large folios in the page cache, which make a server's small writes
/// dearer than in files that it wrote itself.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs::create_dir_all(to)?;
        return fs::read_dir(from)?.try_for_each(|entry| {
            let entry = entry?;
            copy(&entry.path(), &to.join(entry.file_name()))
        });
    }
    let (mut source, mut copy, mut chunk) = (File::open(from)?, File::create(to)?, vec![0; CHUNK_BYTES]);
    loop {
        match source.read(&mut chunk)? {
            0 => return copy.sync_all(),
            length => chunk[..length].chunks(PAGE_BYTES).try_for_each(|page| copy.write_all(page))?,
        }
    }
}

#[derive(Default)]
pub struct Space {
    /// What `du` counts.
    pub allocated_bytes: u64,
    /// The same, less the zeros at the end of each file, which are room for later events.
    pub used_bytes: u64,
}

pub fn space(folder: &Path) -> io::Result<Space> {
    let mut space = Space::default();
    each_file(folder, &mut |file| {
        let allocated_bytes = file.metadata()?.blocks() * 512;
        space.allocated_bytes += allocated_bytes;
        space.used_bytes += allocated_bytes.min(length_without_zero_pages(file)?);
        Ok(())
    })?;
    Ok(space)
}

fn length_without_zero_pages(file: &File) -> io::Result<u64> {
    let mut end = file.metadata()?.len().next_multiple_of(PAGE_BYTES as u64);
    while end > 0 {
        let mut page = [0; PAGE_BYTES];
        let length = file.read_at(&mut page, end - PAGE_BYTES as u64)?;
        if page[..length].iter().any(|&byte| byte != 0) {
            break;
        }
        end -= PAGE_BYTES as u64;
    }
    Ok(end)
}

/// What the device under `folder` has been given to write, by any process. Not every file system has one device.
pub fn device_written_bytes(folder: &Path) -> Option<u64> {
    let device = fs::metadata(folder).ok()?.dev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let counters = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).ok()?;
    let sectors: u64 = counters.split_whitespace().nth(6)?.parse().ok()?;
    Some(sectors * 512)
}

/// Writes dirty pages now, so that the kernel does not write them during another side's run.
pub fn flush(folder: &Path) -> io::Result<()> {
    each_file(folder, &mut |file| file.sync_data())
}

/// Brings the files into the page cache. Some kernels drop pages that have lain unused, however much memory is free.
pub fn warm(folder: &Path) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    each_file(folder, &mut |mut file| {
        while file.read(&mut chunk)? > 0 {}
        Ok(())
    })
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
