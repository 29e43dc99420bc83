//! Refusals: requests that stored nothing and never will.

use crate::Position;

/// A definite no.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// For programs.
    pub reason: Reason,
    /// For people: what happened, to what, and what to do next.
    pub message: String,
}

/// The kinds of refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// An event matches the append's condition.
    ConditionNotMet {
        /// The first such event.
        position: Position,
    },
    /// The request is malformed.
    Invalid,
    /// The request is past one of the node's limits.
    LimitExceeded,
    /// What the request names does not exist.
    NotFound(Thing),
    /// What the request would create exists.
    AlreadyExists,
    /// The log is archived.
    ReadOnly,
    /// The log's id belongs to a destroyed log, or to another cluster.
    LogReplaced,
    /// The position is below the tail.
    Trimmed {
        /// The oldest position kept.
        tail: Position,
    },
    /// The position is past the head.
    OutOfRange {
        /// The next position to be written.
        head: Position,
    },
    /// A later holder has taken over.
    Fenced,
    /// An earlier seq_no of the session has not arrived.
    OutOfOrder,
    /// The session is gone, and with it any record of earlier tries.
    SessionExpired,
    /// The node has no quorum or no room, or is stopping. Another try may succeed.
    Unavailable,
    /// The request does not fit the present state of what it names.
    FailedPrecondition,
    /// A filter does not parse.
    BadFilter,
    /// The request needs a token, and has none.
    TokenMissing,
    /// The token is unknown or revoked.
    TokenInvalid,
    /// The token lacks the right.
    PermissionDenied,
    /// Another management call has changed the same thing since this one began. A new call may succeed.
    Superseded,
}

/// What a request can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the words are those of the model")]
pub enum Thing {
    Log,
    Session,
    Member,
    Group,
    Timer,
    Snapshot,
    Schema,
    Edge,
    Token,
    Lease,
}

impl Reason {
    /// A refusal for this reason.
    pub fn refusal(self, message: impl Into<String>) -> Refusal {
        Refusal { reason: self, message: message.into() }
    }

    /// A failed result for this reason.
    pub fn refuse<T, E: From<Refusal>>(self, message: impl Into<String>) -> Result<T, E> {
        Err(self.refusal(message).into())
    }
}
