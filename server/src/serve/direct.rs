//! Reads and writes that pass the page cache.
//!
//! Direct IO takes whole blocks of the device, in memory that is aligned alike. Some file systems have none, so the caller
//! does in the usual way whatever is left undone.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use quorlog_core::disk::UNCACHED_UNIT_BYTES;
use rustix::fs::{Mode, OFlags};

const ALIGNMENT: usize = 4 << 10;

/// Fills the start of `buffer`, and says how much of it.
pub(super) fn read(path: &Path, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let length = buffer.len() - buffer.len() % UNCACHED_UNIT_BYTES;
    let is_read = directly(path, OFlags::RDONLY, offset, length, |file| {
        let buffer = &mut buffer[..length];
        if is_aligned(buffer) {
            return file.read_exact_at(buffer, offset);
        }
        with_aligned(length, |copy| file.read_exact_at(copy, offset).map(|()| buffer.copy_from_slice(copy)))
    })?;
    Ok(if is_read { length } else { 0 })
}

/// Says whether it has written `bytes`.
pub(super) fn write(path: &Path, offset: u64, bytes: &[u8]) -> io::Result<bool> {
    directly(path, OFlags::WRONLY, offset, bytes.len(), |file| {
        if is_aligned(bytes) {
            return file.write_all_at(bytes, offset);
        }
        with_aligned(bytes.len(), |copy| {
            copy.copy_from_slice(bytes);
            file.write_all_at(copy, offset)
        })
    })
}

/// Runs `transfer` if this part of the file allows direct IO, and says whether it did.
fn directly(
    path: &Path,
    access: OFlags,
    offset: u64,
    length: usize,
    transfer: impl FnOnce(File) -> io::Result<()>,
) -> io::Result<bool> {
    let is_whole = length > 0 && (offset as usize | length).is_multiple_of(UNCACHED_UNIT_BYTES);
    let open = || rustix::fs::open(path, access | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty()).ok();
    let Some(file) = is_whole.then(open).flatten() else { return Ok(false) };
    match transfer(file.into()) {
        Err(error) if error.kind() == ErrorKind::InvalidInput => Ok(false),
        done => done.map(|()| true),
    }
}

fn is_aligned(bytes: &[u8]) -> bool {
    bytes.as_ptr().addr().is_multiple_of(ALIGNMENT)
}

fn with_aligned<T>(length: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
    let mut room = vec![0_u8; ALIGNMENT + length];
    let start = room.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    work(&mut room[start..][..length])
}
