//! What a log keeps.

/// Which events a log keeps: those within both bounds. The default keeps everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// An event goes once log time is this far past its commit time.
    pub max_age_ms: Option<u64>,
    /// The oldest events go while the log is larger than this. The newest is never trimmed for size.
    pub max_bytes: Option<u64>,
}
