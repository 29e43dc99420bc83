//! A disk as the worst power cut would leave it, for a checker to read.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use quorlog_core::disk::Disk;

use super::FaultyDisk;

/// It shows only what has been synced, meets no fault, and takes no change.
pub(crate) struct Durable(pub Arc<Mutex<FaultyDisk>>);

impl Durable {
    fn with_file<T>(&self, file: &str, look: impl FnOnce(&[u8]) -> Option<T>) -> io::Result<T> {
        let volume = &self.0.lock().volume;
        let inode = volume.durable_names.get(file).ok_or(io::ErrorKind::NotFound)?;
        look(&volume.inodes[inode].durable).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

fn read_only() -> io::Result<()> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for Durable {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().volume.durable_names.keys().cloned().collect())
    }

    fn size(&self, file: &str) -> io::Result<u64> {
        self.with_file(file, |bytes| Some(bytes.len() as u64))
    }

    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.with_file(file, |bytes| {
            bytes.get(offset as usize..)?.get(..buffer.len()).map(|bytes| buffer.copy_from_slice(bytes))
        })
    }

    fn create(&self, _: &str) -> io::Result<()> {
        read_only()
    }

    fn write(&self, _: &str, _: u64, _: &[u8]) -> io::Result<()> {
        read_only()
    }

    fn truncate(&self, _: &str, _: u64) -> io::Result<()> {
        read_only()
    }

    fn sync(&self, _: &str) -> io::Result<()> {
        read_only()
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        read_only()
    }

    fn link(&self, _: &str, _: &str) -> io::Result<()> {
        read_only()
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        read_only()
    }

    fn sync_dir(&self) -> io::Result<()> {
        read_only()
    }
}
