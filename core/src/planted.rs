//! Deliberate bugs, which prove that the checkers can fail.
//!
//! Each is a branch on [`is_on`]. Without the `planted-bugs` feature that is constant and false, so a
//! released binary holds none of them.

macro_rules! bugs {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// One way in which a replicated log goes wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Bug {
            $($(#[$doc])* $name,)*
        }

        impl Bug {
            /// Every bug.
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

bugs! {
    /// An entry counts toward commit before its fsync.
    CommitBeforeSync,
    /// A vote is sent before it is synced.
    VoteBeforeSync,
    /// A late fsync completion is credited to an entry that has since been replaced.
    LateSyncCredited,
    /// A follower reads locally, without ReadIndex.
    LocalRead,
    /// A ReadIndex context is used again.
    ReadContextReused,
    /// Damage in the middle of the WAL is taken for a torn tail.
    DamageTakenForTornTail,
    /// A wiped node returns as its old voter.
    WipedNodeKeepsVote,
    /// The WAL is recycled before the checkpoint is synced.
    WalRecycledEarly,
    /// A new file's directory is not synced.
    DirectoryNotSynced,
    /// A failed fsync is retried and trusted.
    FailedSyncTrusted,
    /// A condition ignores earlier appends of the same entry.
    ConditionMissesOwnEntry,
    /// Tag intersection misses a match at the edge of an index run.
    IndexMissesRunEdge,
    /// A valid append is refused.
    ValidAppendRefused,
    /// Sessions are left out of a checkpoint.
    SessionsNotCheckpointed,
    /// The condition is judged before dedup.
    ConditionBeforeDedup,
    /// A later batch overtakes a lost one.
    BatchOvertakes,
    /// A deposed leader reports "refused" for an entry that later commits.
    DeposedLeaderRefuses,
    /// A subscription skips an event between catch-up and live.
    SubscriptionSkips,
    /// A former owner's ack is accepted.
    FormerOwnerAcks,
    /// A shared group's progress jumps an unacked event.
    ProgressJumpsUnacked,
    /// A timer's firing and removal are separate entries.
    TimerRemovedLater,
    /// Apply reads the local clock.
    ApplyReadsLocalClock,
    /// A condition below a trimmed tail passes.
    TrimmedConditionPasses,
    /// A leader never resumes a follower after a lost checkpoint transfer.
    TransferNeverResumed,
    /// Events are stored or rejected by a version of their schema that is no longer the latest.
    OutdatedValidationCounts,
    /// A new version of a schema is accepted after a comparison with one that is no longer the latest.
    OutdatedReviewCounts,
    /// A retry under a session is stored again.
    NoDedup,
    /// Ingest judges a batch by its last record, and so stores an overlap again.
    IngestDedupsByBatch,
    /// An ingest session with no mark yet drops offset 0 as a repeat.
    NoMarkTakenForZero,
    /// An ingest batch applies although an earlier one of its stream was refused.
    IngestBatchOvertakes,
    /// An ingest door acknowledges a batch before it is committed.
    IngestAcksEarly,
    /// An event is dropped as the duplicate of one that has been trimmed.
    TrimmedContentCounts,
}

#[cfg(feature = "planted-bugs")]
static PLANTED: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(usize::MAX);

/// Turns one bug on for the whole process, or none.
#[cfg(feature = "planted-bugs")]
pub fn plant(bug: Option<Bug>) {
    PLANTED.store(bug.map_or(usize::MAX, |bug| bug as usize), std::sync::atomic::Ordering::Relaxed);
}

/// Whether `bug` is the one planted.
#[cfg(feature = "planted-bugs")]
pub fn is_on(bug: Bug) -> bool {
    PLANTED.load(std::sync::atomic::Ordering::Relaxed) == bug as usize
}

/// Whether `bug` is the one planted: in this build, never.
#[cfg(not(feature = "planted-bugs"))]
#[inline(always)]
pub const fn is_on(_bug: Bug) -> bool {
    false
}
