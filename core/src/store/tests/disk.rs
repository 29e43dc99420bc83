//! A disk that knows what has been synced, remembers itself after every change, and can fill up.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{Disk, Files, MemoryDisk};

#[derive(Clone, Default)]
struct Inode {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

/// The disk at one moment. Links share an inode, as on a real one.
#[derive(Clone, Default)]
pub struct Image {
    inodes: Vec<Arc<Inode>>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
}

impl Image {
    /// What a power cut leaves: each name, and each file's contents, as last synced or as last written.
    pub fn after_power_cut(&self, rng: &mut fastrand::Rng) -> Files {
        let files = Files::new(Arc::new(MemoryDisk::default()));
        let all: BTreeMap<_, _> = self.names.iter().chain(&self.synced_names).collect();
        for name in all.into_keys() {
            if let Some(&inode) = if rng.bool() { &self.names } else { &self.synced_names }.get(name) {
                let Inode { bytes, synced } = &*self.inodes[inode];
                files.create(name).unwrap();
                files.write(name, 0, if rng.bool() { bytes } else { synced }).unwrap();
            }
        }
        files
    }

    fn number(&self, file: &str) -> io::Result<usize> {
        self.names.get(file).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn inode(&mut self, file: &str) -> io::Result<&mut Inode> {
        let number = self.number(file)?;
        Ok(Arc::make_mut(&mut self.inodes[number]))
    }
}

#[derive(Default)]
pub struct TestDisk {
    now: Mutex<Image>,
    /// When set, gathers an image after every change.
    pub history: Mutex<Option<Vec<Image>>>,
    /// When set, how many more writes find room.
    pub writes_left: Mutex<Option<usize>>,
    /// When set, the directory cannot be synced once the manifest has been replaced.
    pub fails_after_commit: Mutex<bool>,
    /// When set, a file whose first byte has rotted on the device, but not in the cache.
    pub rotted: Mutex<Option<String>>,
    pub bytes_read: Mutex<usize>,
    pub ways_given: Mutex<usize>,
    pub largest_uncached_write: Mutex<usize>,
}

impl TestDisk {
    fn change(&self, action: impl FnOnce(&mut Image) -> io::Result<()>) -> io::Result<()> {
        let mut now = self.now.lock();
        let result = action(&mut now);
        if let Some(history) = &mut *self.history.lock() {
            history.push(now.clone());
        }
        result
    }
}

impl Disk for TestDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.now.lock().names.keys().cloned().collect())
    }

    fn create(&self, file: &str) -> io::Result<()> {
        self.change(|image| {
            image.names.insert(file.to_owned(), image.inodes.len());
            image.inodes.push(Arc::default());
            Ok(())
        })
    }

    fn size(&self, file: &str) -> io::Result<u64> {
        let image = self.now.lock();
        Ok(image.inodes[image.number(file)?].bytes.len() as u64)
    }

    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let image = self.now.lock();
        let found =
            image.inodes[image.number(file)?].bytes.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(found.ok_or(io::ErrorKind::UnexpectedEof)?);
        *self.bytes_read.lock() += buffer.len();
        Ok(())
    }

    fn read_uncached(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read(file, offset, buffer)?;
        buffer[0] ^= u8::from(offset == 0 && self.rotted.lock().as_deref() == Some(file));
        Ok(())
    }

    fn write(&self, file: &str, offset: u64, new: &[u8]) -> io::Result<()> {
        let mut left = self.writes_left.lock();
        let full = *left == Some(0);
        *left = left.map(|left| left.saturating_sub(1));
        let new = if full { &new[..new.len() / 2] } else { new };
        self.change(|image| {
            let (bytes, end) = (&mut image.inode(file)?.bytes, offset as usize + new.len());
            bytes.resize(bytes.len().max(end), 0);
            bytes[offset as usize..end].copy_from_slice(new);
            if full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    fn write_uncached(&self, file: &str, offset: u64, new: &[u8]) -> io::Result<()> {
        let mut largest = self.largest_uncached_write.lock();
        *largest = new.len().max(*largest);
        self.write(file, offset, new)
    }

    fn truncate(&self, file: &str, size: u64) -> io::Result<()> {
        self.change(|image| image.inode(file).map(|inode| inode.bytes.truncate(size as usize)))
    }

    fn sync(&self, file: &str) -> io::Result<()> {
        self.change(|image| image.inode(file).map(|inode| inode.synced = inode.bytes.clone()))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|image| {
            let inode = image.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
            image.names.insert(to.to_owned(), inode);
            Ok(())
        })
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|image| {
            image.names.insert(to.to_owned(), image.number(from)?);
            Ok(())
        })
    }

    fn remove(&self, file: &str) -> io::Result<()> {
        self.change(|image| image.names.remove(file).map(drop).ok_or_else(|| io::ErrorKind::NotFound.into()))
    }

    fn give_way(&self) {
        *self.ways_given.lock() += 1;
    }

    fn sync_dir(&self) -> io::Result<()> {
        self.change(|image| {
            if *self.fails_after_commit.lock()
                && image.names.get("manifest") != image.synced_names.get("manifest")
            {
                return Err(io::Error::other("the sync failed"));
            }
            image.synced_names = image.names.clone();
            Ok(())
        })
    }
}
