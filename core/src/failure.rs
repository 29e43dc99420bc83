//! How a request fails. The difference that matters is whether anything may have been stored.

pub use quorlog_model::{Reason, Refusal, Thing};

use crate::fault::Fault;

/// A request that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Nothing was or will be stored.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The write may be stored, now or later.
    #[error("outcome unknown, the write may or may not be stored: {0}")]
    Unknown(String),
    /// This node's disk, or the object store, failed a read. A write never ends this way.
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl Failure {
    /// The reason, if this is a refusal.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Refused(refusal) => Some(refusal.reason),
            Self::Unknown(_) | Self::Fault(_) => None,
        }
    }
}
