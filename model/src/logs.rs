//! What a log keeps.

/// Which events a log keeps: those within both bounds. The default keeps everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// An event goes once log time is this far past its commit time.
    pub max_age_ms: Option<u64>,
    /// The oldest events go while the log is larger than this. The newest is never trimmed for size.
    pub max_bytes: Option<u64>,
}

/// What a log's admin has declared of the events that are trimmed from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TrimmedEvents {
    /// As `Count`, but once the log has judged a condition, a trim or a retention policy is refused.
    #[default]
    Undeclared,
    /// They still count, so a condition or a decision that needs them is refused.
    Count,
    /// They no longer count: the events kept are the log's whole history.
    Forget,
}
