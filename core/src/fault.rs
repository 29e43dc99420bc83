//! Failures of one node's own disk, or of its way to the object store. Unlike a refusal, no other replica shares them.

use std::io;

use crate::store::Download;

/// How Linux reports a block that cannot be read, or that fails the file system's own check: EIO, EBADMSG and EUCLEAN.
const UNREADABLE: [i32; 3] = [5, 74, 117];

/// Something is wrong with this node's files, or keeps it from reading an object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The bytes are not what was written, or cannot be read. A peer's copy can repair it.
    #[error("{file} is damaged: {detail}")]
    Damaged {
        /// The file's name.
        file: String,
        /// What was wrong, and where.
        detail: String,
    },
    /// The file is whole, but a later release wrote it.
    #[error(
        "{file} has format {found}, and this release reads up to format {supported}; run a newer quorlog"
    )]
    NewerFormat {
        /// The file's name.
        file: String,
        /// The format in its header.
        found: u16,
        /// The newest format that this release reads.
        supported: u16,
    },
    /// A write found no room. Nothing is lost, and the work can be tried again.
    #[error("the disk is full while writing {file}; free some space")]
    DiskFull {
        /// The file's name.
        file: String,
    },
    /// Any other failure, and every failed fsync. The node stops: it cannot know what the disk holds.
    #[error("cannot {action} {file}: {detail}")]
    Io {
        /// What was being done, such as `sync`.
        action: &'static str,
        /// The file's name.
        file: String,
        /// The system's words.
        detail: String,
    },
    /// The object store has failed, with this cause. The node goes on.
    #[error("the object store has failed: {0}")]
    ObjectStore(String),
    /// It answers, but one object is missing or damaged.
    #[error("the object store has failed: {0}; check --object-store, or put the object back")]
    ObjectLost(String),
    /// A read needs events that only the object store has. It gets further after these downloads.
    #[error("the events are in the object store, and have not been downloaded")]
    NotDownloaded(Vec<Download>),
}

impl Fault {
    /// Damage in `file`.
    pub fn damaged(file: &str, detail: impl Into<String>) -> Self {
        Self::Damaged { file: file.to_owned(), detail: detail.into() }
    }

    /// Sorts the failure of a call on a [`crate::disk::Disk`].
    pub fn from_io(action: &'static str, file: &str, error: &io::Error) -> Self {
        // A disk that is made of other files knows best which of those has failed.
        if let Some(fault) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return fault.clone();
        }
        match (action, error.kind()) {
            // After a failed fsync the kernel may have dropped the pages, so a retry proves nothing.
            ("sync", _) => Self::Io { action, file: file.to_owned(), detail: error.to_string() },
            (_, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
                Self::DiskFull { file: file.to_owned() }
            }
            (_, io::ErrorKind::UnexpectedEof) => Self::damaged(file, "it is shorter than was written"),
            (_, io::ErrorKind::NotFound) => Self::damaged(file, "it is missing"),
            ("read", _) if Self::is_unreadable(error) => {
                Self::damaged(file, format!("it cannot be read: {error}"))
            }
            _ => Self::Io { action, file: file.to_owned(), detail: error.to_string() },
        }
    }

    /// Whether the node's own disk is to blame.
    pub(crate) fn is_local(&self) -> bool {
        !matches!(self, Self::ObjectStore(_) | Self::ObjectLost(_) | Self::NotDownloaded(_))
    }

    /// Whether a read has failed because of a bad block, and not for lack of rights or resources.
    pub fn is_unreadable(error: &io::Error) -> bool {
        error.raw_os_error().is_some_and(|code| UNREADABLE.contains(&code))
    }
}

/// For a caller that can do without a file that is damaged or missing.
pub(crate) fn damage_as_none<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(Fault::Damaged { .. }) => Ok(None),
        other => other.map(Some),
    }
}
