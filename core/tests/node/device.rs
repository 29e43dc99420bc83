//! What lies under a node's files in these tests: a device that counts its work, and can be full or have a bad block.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use quorlog_core::disk::{Disk, MemoryDisk, Space};

const PAGE_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Device {
    pub syncs: usize,
    /// The bytes read from each file.
    pub read_bytes: BTreeMap<String, u64>,
    /// Each file that has had a write in a page that a sync had covered.
    pub rewritten: Vec<String>,
    /// These bytes of this file give EIO, until it is replaced.
    pub bad_block: Option<(String, Range<u64>)>,
    /// What may still be written. `None` is no limit.
    pub free_bytes: Option<u64>,
    pub size_bytes: Option<u64>,
    allocated: BTreeMap<String, u64>,
    /// Where each file's last write ends, and where it did at the last sync.
    ends: BTreeMap<String, (u64, u64)>,
}

impl Device {
    fn take(&mut self, bytes: u64) -> io::Result<()> {
        if let Some(free) = &mut self.free_bytes {
            *free = free.checked_sub(bytes).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(())
    }
}

pub struct Mounted(pub Arc<MemoryDisk>, pub Arc<Mutex<Device>>);

impl Mounted {
    fn forget(&self, file: &str) {
        let mut device = self.1.lock();
        let bytes = self.0.size(file).unwrap_or(0) + device.allocated.remove(file).unwrap_or(0);
        device.free_bytes = device.free_bytes.map(|free| free + bytes);
        device.bad_block.take_if(|(bad, _)| bad == file);
        device.ends.remove(file);
    }
}

impl Disk for Mounted {
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn create(&self, file: &str) -> io::Result<()> {
        self.forget(file);
        self.0.create(file)
    }

    fn size(&self, file: &str) -> io::Result<u64> {
        self.0.size(file)
    }

    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let (mut device, end) = (self.1.lock(), offset + buffer.len() as u64);
        if device
            .bad_block
            .as_ref()
            .is_some_and(|(bad, bytes)| bad == file && bytes.start < end && offset < bytes.end)
        {
            return Err(io::Error::from_raw_os_error(5));
        }
        *device.read_bytes.entry(file.to_owned()).or_default() += buffer.len() as u64;
        self.0.read(file, offset, buffer)
    }

    fn write(&self, file: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut device, end) = (self.1.lock(), offset + bytes.len() as u64);
        device.take(end.saturating_sub(self.0.size(file)?))?;
        let (written, synced) = device.ends.entry(file.to_owned()).or_default();
        *written = end;
        if offset / PAGE_BYTES < synced.div_ceil(PAGE_BYTES)
            && (file.starts_with("wal-") || file.starts_with("segment-"))
        {
            device.rewritten.push(file.to_owned());
        }
        self.0.write(file, offset, bytes)
    }

    fn truncate(&self, file: &str, size: u64) -> io::Result<()> {
        let (mut device, freed) = (self.1.lock(), self.0.size(file)?.saturating_sub(size));
        device.free_bytes = device.free_bytes.map(|free| free + freed);
        self.0.truncate(file, size)
    }

    fn sync(&self, file: &str) -> io::Result<()> {
        let mut device = self.1.lock();
        device.syncs += 1;
        device.ends.entry(file.to_owned()).and_modify(|(written, synced)| *synced = *written);
        self.0.sync(file)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.forget(to);
        self.0.rename(from, to)
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.link(from, to)
    }

    fn remove(&self, file: &str) -> io::Result<()> {
        self.forget(file);
        self.0.remove(file)
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.0.sync_dir()
    }

    fn space(&self) -> io::Result<Option<Space>> {
        let Device { free_bytes, size_bytes, .. } = *self.1.lock();
        Ok(Some(Space {
            free_bytes: free_bytes.unwrap_or(1 << 40),
            size_bytes: size_bytes.unwrap_or(1 << 40),
        }))
    }

    fn allocate(&self, file: &str, bytes: u64) -> io::Result<()> {
        let mut device = self.1.lock();
        if !device.allocated.contains_key(file) {
            device.take(bytes)?;
            device.allocated.insert(file.to_owned(), bytes);
        }
        Ok(())
    }
}
