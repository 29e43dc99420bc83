//! Damage at rest: the platter changes, and nobody is told.

use super::inode::SECTOR_BYTES;
use super::volume::{InodeNumber, Volume};
use crate::Dice;

/// Which files are hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The WAL or the identity. The node's promises are then in doubt, so it must take a new id.
    Promises,
    /// The manifest, a run or a segment. The node keeps its id, and fetches a peer's copy.
    Store,
}

/// What happens to one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// One bit changes.
    BitFlip,
    /// It loses its end.
    Truncation,
    /// One sector gets the contents of another, of any file.
    MisdirectedWrite,
    /// One sector gives EIO.
    Unreadable,
    /// It vanishes.
    LostFile,
}

/// Damage that has been done.
pub(super) struct Wound {
    pub file: String,
    pub inode: InodeNumber,
    /// The byte and the bit, if that is all.
    pub flipped: Option<(usize, u8)>,
}

impl Part {
    fn of(file: &str) -> Option<Self> {
        let is_wal = file.strip_prefix("wal-").is_some_and(|number| number.parse::<u64>().is_ok());
        if is_wal || file == "identity" {
            return Some(Self::Promises);
        }
        (file == "manifest" || file.starts_with("run-") || file.starts_with("segment-"))
            .then_some(Self::Store)
    }
}

impl Volume {
    /// Harms a file of `part`, or `only` that one, if there is one that this harm can be done to.
    pub fn harm(&mut self, part: Part, harm: Harm, only: Option<&str>, dice: &Dice) -> Option<Wound> {
        let mut files = dice.shuffled(self.durable_names.clone());
        files.retain(|(file, inode)| {
            let contents = &self.inodes[inode];
            self.names.get(file) == Some(inode)
                && !contents.durable.is_empty()
                && contents.durable == contents.cached
        });
        let stray = self.inodes[&files.last()?.1].durable.chunks(SECTOR_BYTES).collect::<Vec<_>>();
        let stray = dice.pick(&stray).to_vec();
        if dice.chance(40) {
            // The newest WAL file comes first, since only there can damage pass for a torn tail.
            files.sort_by(|a, b| b.cmp(a));
        }
        let (file, inode) = files
            .into_iter()
            .find(|(file, _)| Part::of(file) == Some(part) && only.is_none_or(|only| only == file))?;
        let contents = self.inodes.get_mut(&inode)?;
        // Most of a new WAL file is zeros that nothing will read.
        let at = dice.below(contents.durable.iter().rposition(|byte| *byte != 0)? + 1);
        let mut flipped = None;
        match harm {
            Harm::BitFlip => contents.durable[at] ^= flipped.insert((at, 1 << dice.below(8))).1,
            Harm::Unreadable => contents.unreadable = Some(at / SECTOR_BYTES),
            Harm::Truncation => contents.durable.truncate(at),
            // A disk that undoes its last synced write is outside the fault model.
            Harm::MisdirectedWrite
                if part == Part::Promises && contents.last_synced.contains(&(at / SECTOR_BYTES)) =>
            {
                return None;
            }
            Harm::MisdirectedWrite => {
                let sector = &mut contents.durable[at - at % SECTOR_BYTES..];
                sector.iter_mut().zip(stray).for_each(|(byte, stray)| *byte = stray);
            }
            Harm::LostFile => {
                self.names.remove(&file);
                self.durable_names.remove(&file);
            }
        }
        contents.cached.clone_from(&contents.durable);
        Some(Wound { file, inode, flipped })
    }

    /// Whether the node may still meet the wound.
    pub fn bears(&self, wound: &Wound) -> bool {
        [&self.names, &self.durable_names].iter().any(|names| names.get(&wound.file) == Some(&wound.inode))
    }

    /// Flips a flipped bit back, as restoring the file would.
    pub fn mend(&mut self, wound: &Wound) {
        if let (Some((at, bit)), Some(inode)) = (wound.flipped, self.inodes.get_mut(&wound.inode)) {
            for contents in [&mut inode.cached, &mut inode.durable] {
                contents.get_mut(at).into_iter().for_each(|byte| *byte ^= bit);
            }
        }
    }
}
