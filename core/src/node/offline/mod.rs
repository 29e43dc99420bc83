//! What an operator does with files that no node has open: back up, verify, restore and recover.
//!
//! A backup is a store alone, with no identity and no WAL. Restoring copies it, and recovering starts from
//! a node's own files; both end in `refound`, which makes the files the one voter of a new cluster. All of
//! it blocks on the disk.

mod backup;
mod refound;
mod verify;

pub use backup::{Backup, SoundBackup, restore};
pub use refound::{Refounded, Survey, recover, survey};
pub use verify::{verify_backup, verify_node};

use crate::fault::Fault;
use crate::model::ClusterId;
use crate::store::Verified;

/// Why files cannot be used as asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A file has failed.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// These files have failed their check, and nothing has been changed.
    #[error("{}", .0.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n"))]
    Unsound(Vec<Fault>),
    /// The WAL has failed its check, and nothing has been changed.
    #[error(
        "{0}; prefer another node. To recover this one from its checkpoint alone, and lose every later \
         write, move its wal-* files elsewhere first"
    )]
    UnsoundWal(Fault),
    /// The directory's first backup was cut short.
    #[error("no backup into it has been completed; run the backup again")]
    NoBackup,
    /// A backup would replace that of another cluster.
    #[error("it holds a backup of cluster {held}, and this is cluster {offered}; choose a new directory")]
    OtherCluster {
        /// The cluster that the directory is a backup of.
        held: ClusterId,
        /// The cluster that was to be backed up.
        offered: ClusterId,
    },
    /// The files say nothing of any cluster.
    #[error("it holds no cluster's data")]
    NoCluster,
}

fn sound(verified: Verified) -> Result<(), Error> {
    if verified.faults.is_empty() { Ok(()) } else { Err(Error::Unsound(verified.faults)) }
}
