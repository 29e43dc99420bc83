//! A backup is written as a lagging node is: by staging a checkpoint beside the one that is there.
//!
//! So files that the directory has are not fetched again, and the earlier backup stays whole until one
//! rename puts the new one in its place.

use super::refound::{Refounded, refound};
use super::{Error, sound, verify_backup};
use crate::disk::Files;
use crate::fault::Fault;
use crate::limits::Limits;
use crate::machine::state::membership;
use crate::model::ClusterId;
use crate::store::{Accepted, Checkpoint, Staging, Store};

/// A backup that is being written.
pub struct Backup {
    files: Files,
    staging: Staging,
}

impl Backup {
    /// Starts on the checkpoint of `cluster` whose part 0 is `manifest`.
    pub fn begin(files: Files, cluster: ClusterId, manifest: &[u8]) -> Result<Self, Error> {
        // A cluster that was founded afresh by mistake must not replace the last copy of the old one.
        if Store::exists(&files)? {
            let held = membership::cluster_id(&Store::inspect(&files)?.1)?;
            if held != cluster {
                return Err(Error::OtherCluster { held, offered: cluster });
            }
        }
        Ok(Self { staging: Staging::begin(files.clone(), manifest)?, files })
    }

    /// What wants the checkpoint's bytes.
    pub fn staging(&mut self) -> &mut Staging {
        &mut self.staging
    }

    /// Makes it the directory's backup, once staging needs no more, and deletes the earlier one.
    pub fn commit(self) -> Result<(), Fault> {
        self.staging.commit()?;
        Store::open(self.files, &Limits::default()).map(drop)
    }
}

/// A backup of which every byte has been checked.
pub struct SoundBackup(Checkpoint);

impl SoundBackup {
    /// Checks the backup in `files`, which are only ever read.
    pub fn check(files: Files) -> Result<Self, Error> {
        sound(verify_backup(&files)?)?;
        Ok(Self(Store::inspect(&files)?.0))
    }
}

/// Makes the empty `target` the one node of a new cluster, with the state in `backup`.
pub fn restore(backup: &SoundBackup, target: &Files, limits: &Limits, seed: u64) -> Result<Refounded, Error> {
    let SoundBackup(source) = backup;
    let mut staging = Staging::begin(target.clone(), &source.read(0, 0, usize::MAX)?)?;
    while let Some(need) = staging.need()? {
        let bytes = source.read(need.part, need.offset, limits.chunk_bytes)?;
        if staging.accept(need, &bytes)? == Accepted::SourceDamaged {
            return Err(Fault::damaged("the backup", "it reads differently from one time to the next").into());
        }
    }
    staging.commit()?;
    refound(target, limits, seed)
}
