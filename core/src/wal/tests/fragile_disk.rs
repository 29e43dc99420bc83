//! A disk that fails on a chosen call, and that loses any part of what was not synced.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::SECTOR_BYTES;
use crate::disk::Disk;

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    stored: Vec<u8>,
    /// A failed fsync marks pages clean without storing them: the cache shows them, and no sync helps.
    dirty: Vec<usize>,
}

impl Inode {
    fn store(&mut self, mut keep: impl FnMut() -> bool) {
        if keep() {
            self.stored.resize(self.cached.len(), 0);
        }
        for start in self.dirty.drain(..) {
            let sector = start..start + SECTOR_BYTES;
            if sector.end <= self.stored.len().min(self.cached.len()) && keep() {
                self.stored[sector.clone()].copy_from_slice(&self.cached[sector]);
            }
        }
    }
}

#[derive(Default)]
pub struct State {
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    stored_names: BTreeMap<String, usize>,
    /// Each is one atomic change of names, not yet synced.
    changes: Vec<Vec<(String, Option<usize>)>>,
    /// How many more changes and syncs succeed before one fails.
    pub fails_after: Option<usize>,
    /// Writes fail, after storing their first sector.
    pub is_full: bool,
    pub writes: usize,
    pub syncs: usize,
}

fn apply(names: &mut BTreeMap<String, usize>, change: &[(String, Option<usize>)]) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

impl State {
    fn step(&mut self) -> io::Result<()> {
        let fails = self.fails_after == Some(0);
        self.fails_after = self.fails_after.and_then(|left| left.checked_sub(1));
        if fails { Err(io::Error::other("the disk failed")) } else { Ok(()) }
    }

    fn number(&self, file: &str) -> io::Result<usize> {
        self.names.get(file).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn inode(&mut self, file: &str) -> io::Result<&mut Inode> {
        self.number(file).map(|number| &mut self.inodes[number])
    }

    fn change(&mut self, change: &[(&str, Option<usize>)]) -> io::Result<()> {
        self.step()?;
        let change: Vec<_> = change.iter().map(|&(name, inode)| (name.to_owned(), inode)).collect();
        apply(&mut self.names, &change);
        self.changes.push(change);
        Ok(())
    }

    pub fn lose_power(&mut self, rng: &mut Rng) {
        for inode in &mut self.inodes {
            inode.store(|| rng.u8(..4) > 0);
            inode.cached.clone_from(&inode.stored);
        }
        for change in self.changes.drain(..).filter(|_| rng.bool()) {
            apply(&mut self.stored_names, &change);
        }
        self.names.clone_from(&self.stored_names);
    }
}

#[derive(Default)]
pub struct FragileDisk(Mutex<State>);

impl FragileDisk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }
}

impl Disk for FragileDisk {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn create(&self, file: &str) -> io::Result<()> {
        let mut state = self.state();
        let number = state.inodes.len();
        state.inodes.push(Inode::default());
        state.change(&[(file, Some(number))])
    }

    fn size(&self, file: &str) -> io::Result<u64> {
        Ok(self.state().inode(file)?.cached.len() as u64)
    }

    fn read(&self, file: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let range = offset as usize..offset as usize + buffer.len();
        buffer.copy_from_slice(self.state().inode(file)?.cached.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, file: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        state.writes += 1;
        let is_full = state.is_full;
        let bytes = if is_full { &bytes[..SECTOR_BYTES] } else { bytes };
        let range = offset as usize..offset as usize + bytes.len();
        let inode = state.inode(file)?;
        inode.cached.resize(inode.cached.len().max(range.end), 0);
        inode.cached[range.clone()].copy_from_slice(bytes);
        inode.dirty.extend(range.step_by(SECTOR_BYTES));
        if is_full { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, file: &str, size: u64) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        state.inode(file)?.cached.truncate(size as usize);
        Ok(())
    }

    fn sync(&self, file: &str) -> io::Result<()> {
        let mut state = self.state();
        state.syncs += 1;
        let result = state.step();
        state.inode(file)?.store(|| result.is_ok());
        result
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let number = state.number(from)?;
        state.change(&[(from, None), (to, Some(number))])
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let number = state.number(from)?;
        state.change(&[(to, Some(number))])
    }

    fn remove(&self, file: &str) -> io::Result<()> {
        let mut state = self.state();
        state.number(file)?;
        state.change(&[(file, None)])
    }

    fn sync_dir(&self) -> io::Result<()> {
        let mut state = self.state();
        state.step()?;
        state.changes.clear();
        state.stored_names = state.names.clone();
        Ok(())
    }
}
