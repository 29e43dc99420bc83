//! Reads every byte that a start would rely on.

use crate::disk::Files;
use crate::fault::Fault;
use crate::node::identity::{self, Identity};
use crate::store::{Store, Verified};
use crate::wal::{Losses, Wal};

/// Checks the identity, the WAL and the store of a stopped node, and that they fit together.
pub fn verify_node(files: &Files) -> Verified {
    let mut verified = Store::verify(files);
    let store_is_sound = verified.faults.is_empty();
    let identity = verified.note(files.size(identity::FILE).unwrap_or_default(), Identity::read(files));
    match Wal::inspect(files, Losses::default()) {
        Ok(Some(wal)) => {
            (verified.files, verified.bytes) = (verified.files + wal.files, verified.bytes + wal.bytes);
            match store_is_sound.then(|| Store::inspect(files)) {
                Some(Ok((checkpoint, _))) if checkpoint.applied().index < wal.base => {
                    verified.faults.push(older_than_wal());
                }
                Some(Err(fault)) => verified.faults.push(fault),
                Some(Ok(_)) | None => {}
            }
        }
        Ok(None) if identity.is_some_and(|identity| identity.cluster().is_some()) => {
            verified.note::<()>(0, Err(Fault::damaged("the WAL", "its files are missing")));
        }
        Ok(None) => {}
        Err(faults) => {
            verified.files += faults.len() as u64;
            verified.faults.extend(faults);
        }
    }
    verified
}

pub(super) fn older_than_wal() -> Fault {
    Fault::damaged("manifest", "it is missing, or older than the start of the WAL")
}
