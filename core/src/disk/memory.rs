//! A disk in memory that never fails, for tests and examples. The simulator has one that does.

use std::collections::BTreeMap;
use std::io;

use parking_lot::Mutex;

use super::Disk;

/// Files in a map. Syncs do nothing.
#[derive(Default)]
pub struct MemoryDisk {
    files: Mutex<BTreeMap<String, Vec<u8>>>,
}

impl MemoryDisk {
    /// A second disk with the same contents.
    #[must_use]
    pub fn copy(&self) -> Self {
        Self { files: Mutex::new(self.files.lock().clone()) }
    }

    fn with<T>(&self, file: &str, action: impl FnOnce(&mut Vec<u8>) -> T) -> io::Result<T> {
        self.files.lock().get_mut(file).map(action).ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

impl Disk for MemoryDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.files.lock().keys().cloned().collect())
    }

    fn create(&self, file: &str) -> io::Result<()> {
        self.files.lock().insert(file.to_owned(), Vec::new());
        Ok(())
    }

    fn size(&self, file: &str) -> io::Result<u64> {
        self.with(file, |bytes| bytes.len() as u64)
    }

    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let range = offset as usize..offset as usize + buffer.len();
        self.with(file, |bytes| bytes.get(range).map(|found| buffer.copy_from_slice(found)))?
            .ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }

    fn read_at_once(&self, file: &str, offset: u64, buffer: &mut [u8]) -> bool {
        self.read(file, offset, buffer).is_ok()
    }

    fn write(&self, file: &str, offset: u64, new: &[u8]) -> io::Result<()> {
        let range = offset as usize..offset as usize + new.len();
        self.with(file, |bytes| {
            bytes.resize(bytes.len().max(range.end), 0);
            bytes[range].copy_from_slice(new);
        })
    }

    fn truncate(&self, file: &str, size: u64) -> io::Result<()> {
        self.with(file, |bytes| bytes.truncate(size as usize))
    }

    fn sync(&self, file: &str) -> io::Result<()> {
        self.with(file, |_| ())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.files.lock();
        let bytes = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        files.insert(to.to_owned(), bytes);
        Ok(())
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let bytes = self.with(from, |bytes| bytes.clone())?;
        self.files.lock().insert(to.to_owned(), bytes);
        Ok(())
    }

    fn remove(&self, file: &str) -> io::Result<()> {
        self.files.lock().remove(file).map(drop).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn sync_dir(&self) -> io::Result<()> {
        Ok(())
    }
}
