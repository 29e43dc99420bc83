//! Reads every file again and again, to find damage while the other copies are whole.
//!
//! Each step reads about a segment's worth, and notes in a file where it stopped, so a pass goes on after a restart.
//! It goes from the newest file to the oldest, or new files could keep it from ever ending. The last step of a pass
//! reads the manifest, the identity and the WAL.

use super::identity::Identity;
use crate::codec::{self, Version};
use crate::disk::Files;
use crate::fault::{Fault, damage_as_none};
use crate::store::{Checkpoint, FileId};
use crate::wal::WalCheck;

const FILE: &str = "scrub";
const MAGIC: [u8; 4] = *b"QSCR";

/// A small file counts as one part in this many of a step.
const FILES_PER_STEP: u64 = 256;

/// One step.
pub(super) struct ScrubJob {
    pub files: Files,
    pub checkpoint: Checkpoint,
    pub wal: WalCheck,
    pub identity: Identity,
    pub step_bytes: u64,
}

impl ScrubJob {
    /// Gives what is wrong with the WAL. The store hears of its own faults from its checkpoint.
    pub fn run(self) -> Result<Option<Fault>, Fault> {
        let last = damage_as_none(self.files.read_all(FILE))?
            .and_then(|bytes| codec::unseal::<Option<FileId>>(MAGIC, &bytes).ok()?);
        let (mut read_bytes, mut stopped) = (0, None);
        for (id, part, bytes) in self.checkpoint.parts_below(last) {
            let is_whole = damage_as_none(self.checkpoint.scrub(part))?.is_some();
            read_bytes += bytes.max(self.step_bytes / FILES_PER_STEP);
            if read_bytes >= self.step_bytes || !is_whole {
                stopped = Some(id);
                break;
            }
        }
        if stopped != last {
            // It is not synced: if it is lost, a pass starts again.
            self.files.create(FILE)?;
            self.files.write(FILE, 0, &codec::seal(MAGIC, Version::FIRST, &stopped))?;
        }
        if stopped.is_some() {
            return Ok(None);
        }
        damage_as_none(self.checkpoint.verify(0))?;
        if let Err(fault) = Identity::read(&self.files) {
            damage_as_none::<()>(Err(fault.clone()))?;
            tracing::warn!("{fault}; writing it again");
            self.identity.save(&self.files)?;
        }
        match self.wal.run() {
            Err(fault @ Fault::Damaged { .. }) => Ok(Some(fault)),
            other => other.map(|()| None),
        }
    }
}
