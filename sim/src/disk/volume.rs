//! A directory and its inodes. A change of names is durable only once the directory has been synced.

use std::collections::BTreeMap;
use std::io;

use super::inode::Inode;
use crate::Dice;

pub(super) type InodeNumber = u64;

/// One atomic change of names, all for one inode.
#[derive(Clone)]
struct Relink {
    inode: InodeNumber,
    from: Option<String>,
    to: Option<String>,
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<String, InodeNumber>) {
        if let Some(from) = self.from.as_ref().filter(|from| names.get(*from) == Some(&self.inode)) {
            names.remove(from);
        }
        names.extend(self.to.clone().map(|to| (to, self.inode)));
    }
}

#[derive(Clone, Default)]
pub(super) struct Volume {
    pub names: BTreeMap<String, InodeNumber>,
    pub durable_names: BTreeMap<String, InodeNumber>,
    unsynced: Vec<Relink>,
    pub inodes: BTreeMap<InodeNumber, Inode>,
    last_number: InodeNumber,
}

impl Volume {
    pub fn number(&self, file: &str) -> io::Result<InodeNumber> {
        self.names.get(file).copied().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn file(&mut self, file: &str) -> io::Result<&mut Inode> {
        let number = self.number(file)?;
        Ok(self.inodes.get_mut(&number).expect("a name keeps its inode"))
    }

    pub fn create(&mut self, file: &str) {
        self.last_number += 1;
        self.inodes.insert(self.last_number, Inode::default());
        self.relink(self.last_number, None, Some(file));
    }

    /// Takes the name `from` from an inode, and gives it the name `to`.
    pub fn relink(&mut self, inode: InodeNumber, from: Option<&str>, to: Option<&str>) {
        let change = Relink { inode, from: from.map(str::to_owned), to: to.map(str::to_owned) };
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    pub fn sync_names(&mut self) {
        self.settle_names(|| true);
    }

    pub fn lose_power(&mut self, page_bytes: usize, dice: &Dice) {
        let percent = dice.pick(&[0, 30, 50, 50, 80]);
        self.settle_names(|| dice.chance(percent));
        self.names.clone_from(&self.durable_names);
        self.inodes.values_mut().for_each(|inode| inode.lose_power(percent, page_bytes, dice));
    }

    fn settle_names(&mut self, reaches: impl Fn() -> bool) {
        if self.unsynced.is_empty() {
            return;
        }
        for change in self.unsynced.drain(..).filter(|_| reaches()) {
            change.apply(&mut self.durable_names);
        }
        let named: Vec<_> = self.durable_names.values().collect();
        self.inodes.retain(|number, _| named.contains(&number));
    }

    /// Whether a file is being overwritten in several sectors.
    pub fn could_tear(&self) -> bool {
        self.inodes.values().any(|inode| inode.dirty.len() > 1 && inode.cached.len() == inode.durable.len())
    }

    pub fn used_bytes(&self) -> usize {
        let named = self.inodes.iter().filter(|(number, _)| self.names.values().any(|each| each == *number));
        named.map(|(_, inode)| inode.cached.len() + inode.allocated).sum()
    }
}
