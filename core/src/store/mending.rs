//! Builds a whole copy of one damaged file beside it, from a peer's copy, which may be damaged too.
//!
//! Where the two differ, one of them is right, and the manifest's checksum says which. A CRC is linear: taking
//! this disk's sector in place of the peer's flips the same bits of it, whatever else is taken. So the sectors to
//! take are those whose flips add up to the error in the peer's copy.

use super::file::{Contents, Original, Source, UNFINISHED};
use crate::disk::{Files, SECTOR_BYTES, UNREAD_SECTOR};
use crate::fault::{Fault, damage_as_none};

/// The sectors that can be chosen between. Each one halves the checksum's power to reject a wrong choice.
const MOST_DISPUTED: usize = 40;

/// A sector in which the copies differ.
struct Disputed {
    offset: u64,
    local: Vec<u8>,
    /// The peer's copy so far, with this one sector from this disk.
    variant: Contents,
}

/// One try at replacing a file. Every method blocks on the disk.
pub struct Mending {
    files: Files,
    file: String,
    original: Original,
    copied: Contents,
    disputed: Vec<Disputed>,
}

impl Mending {
    /// `None` if the file turns out to be whole.
    pub fn begin(files: Files, file: String, original: Original) -> Result<Option<Self>, Fault> {
        let mending = Self { files, file, original, copied: Contents::default(), disputed: Vec::new() };
        let verify = |source| original.contents.verify(&mending.files, source, &mending.file);
        if damage_as_none(verify(Source::Cache).and_then(|()| verify(Source::Device)))?.is_some() {
            return mending.discard().map(|()| None);
        }
        mending.files.create(&mending.draft())?;
        Ok(Some(mending))
    }

    /// The file, and the offset of the bytes that it needs next. `None` once it has them all.
    pub fn need(&self) -> Option<(Original, u64)> {
        (self.copied.length < self.original.contents.length).then_some((self.original, self.copied.length))
    }

    /// Takes the peer's next bytes. False if no whole file can come of them.
    pub fn accept(&mut self, bytes: &[u8]) -> Result<bool, Fault> {
        let offset = self.copied.length;
        if bytes.is_empty() || bytes.len() as u64 > self.original.contents.length - offset {
            return Ok(false);
        }
        self.files.write(&self.draft(), offset, bytes)?;
        let mut local = vec![0; bytes.len()];
        self.files.read_around_damage(&self.file, offset, &mut local)?;
        self.disputed.iter_mut().for_each(|sector| sector.variant.extend(bytes));
        for (at, (local, theirs)) in
            (0..).step_by(SECTOR_BYTES).zip(local.chunks(SECTOR_BYTES).zip(bytes.chunks(SECTOR_BYTES)))
        {
            if local != theirs && !UNREAD_SECTOR.starts_with(local) && self.disputed.len() < MOST_DISPUTED {
                let mut variant = self.copied;
                [&bytes[..at], local, &bytes[at + local.len()..]]
                    .iter()
                    .for_each(|part| variant.extend(part));
                self.disputed.push(Disputed { offset: offset + at as u64, local: local.to_vec(), variant });
            }
        }
        self.copied.extend(bytes);
        if self.need().is_some() {
            return Ok(true);
        }
        let flips: Vec<_> =
            self.disputed.iter().map(|sector| sector.variant.checksum ^ self.copied.checksum).collect();
        let Some(taken) = subset_with_xor(&flips, self.copied.checksum ^ self.original.contents.checksum)
        else {
            return Ok(false);
        };
        for (_, sector) in self.disputed.iter().enumerate().filter(|(place, _)| taken >> place & 1 == 1) {
            self.files.write(&self.draft(), sector.offset, &sector.local)?;
        }
        self.files.sync(&self.draft()).map(|()| true)
    }

    /// Puts the copy in the file's place. `present` is what the file should hold by now, if it is still needed.
    /// No checkpoint may be written meanwhile.
    pub fn commit(self, present: Option<Original>) -> Result<(), Fault> {
        let Self { files, file, .. } = &self;
        let Some(Original { contents, .. }) = present else { return self.discard() };
        for offset in (self.copied.length..contents.length).step_by(1 << 20) {
            let grown = files.read(file, offset, (contents.length - offset).min(1 << 20) as usize)?;
            files.write(&self.draft(), offset, &grown)?;
        }
        contents.verify(files, Source::Cache, &self.draft())?;
        files.sync(&self.draft())?;
        files.rename(&self.draft(), file)?;
        files.sync_dir()
    }

    fn discard(self) -> Result<(), Fault> {
        self.files.remove(&self.draft())
    }

    fn draft(&self) -> String {
        format!("{}{UNFINISHED}", self.file)
    }
}

/// A bit for each of `values` that is in a set whose xor is `target`, by Gaussian elimination.
fn subset_with_xor(values: &[u64], target: u64) -> Option<u64> {
    // Each row is the xor of a set, and that set. No row has the highest bit of an earlier one.
    let reduce = |rows: &[(u64, u64)], start: (u64, u64)| {
        rows.iter().fold(
            start,
            |(xor, set), row| if xor ^ row.0 < xor { (xor ^ row.0, set ^ row.1) } else { (xor, set) },
        )
    };
    let mut rows = Vec::new();
    for (place, &value) in values.iter().enumerate() {
        rows.push(reduce(&rows, (value, 1 << place)));
    }
    let (rest, set) = reduce(&rows, (target, 0));
    (rest == 0).then_some(set)
}
