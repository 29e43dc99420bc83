//! What an operator does with files that no node has open: verify, restore and recover.
//!
//! Restoring copies a store out of a [backup](crate::backups), and recovering starts from a node's own files. Both
//! end in `refound`, which makes the files the one voter of a new cluster. All of it blocks on the disk.

mod refound;
mod restore;
mod verify;

pub use refound::{Refounded, Survey, recover, survey};
pub(crate) use restore::check_later;
pub use restore::{LogCopy, Restored, restore};
pub use verify::verify_node;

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
    /// No backup fits the choice.
    #[error("it has no such backup; `quorlog backup list` shows those that it has")]
    NoSuchBackup,
    /// Those that fit it lack the log that is wanted.
    #[error("no backup that could be meant has a log of that name")]
    NoSuchLog,
    /// The backup that was meant may be one whose record cannot be read.
    #[error("{0}; choose another backup with --index, as `quorlog backup list` shows them")]
    UnreadableChoice(Fault),
    /// The place's first backup was cut short.
    #[error("no backup into it has been completed; run the backup again")]
    NoBackup,
    /// The place has the backups of another cluster.
    #[error("it holds a backup of cluster {held}, and this is cluster {offered}; choose a new place")]
    OtherCluster {
        /// The cluster whose backups it has.
        held: ClusterId,
        /// The cluster that was to be backed up.
        offered: ClusterId,
    },
    /// The backup has objects, and there is nowhere to put them.
    #[error("the backup is of a cluster with an object store; give the new cluster one with --object-store")]
    NoObjectStore,
    /// The files say nothing of any cluster.
    #[error("it holds no cluster's data")]
    NoCluster,
}

fn sound(verified: Verified) -> Result<(), Error> {
    if verified.faults.is_empty() { Ok(()) } else { Err(Error::Unsound(verified.faults)) }
}
