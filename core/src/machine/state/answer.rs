//! How a command ends, in the form that replicas keep.

use crate::failure::{Failure, Reason};
use crate::fault::Fault;

/// An error's message, which is never stored: replicas of different releases may word one error differently.
///
/// The node that applies a command has its words in memory, and nearly always that is where the caller's
/// answer comes from. An answer that is read back from a row has none, and is worded from its reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Words(pub Option<String>);

/// The end of a command as every replica sees it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Answer<T> {
    Done(T),
    Refused { reason: Reason, words: Words },
    Unknown(Words),
}

impl<T> Answer<T> {
    /// Separates what all replicas agree on from this node's own fault.
    pub fn of(result: Result<T, Failure>) -> Result<Self, Fault> {
        match result {
            Ok(value) => Ok(Self::Done(value)),
            Err(Failure::Refused(refusal)) => {
                Ok(Self::Refused { reason: refusal.reason, words: Words(Some(refusal.message)) })
            }
            Err(Failure::Unknown(why)) => Ok(Self::Unknown(Words(Some(why)))),
            Err(Failure::Fault(fault)) => Err(fault),
        }
    }

    pub fn into_result(self) -> Result<T, Failure> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Refused { reason, words } => reason.refuse(words.0.unwrap_or_else(|| describe(reason))),
            Self::Unknown(Words(why)) => {
                Err(Failure::Unknown(why.unwrap_or_else(|| "its session no longer keeps the answer".into())))
            }
        }
    }
}

/// All that can be said of a refusal from its reason alone.
pub(crate) fn describe(reason: Reason) -> String {
    match reason {
        Reason::ConditionNotMet { position } => {
            format!("the condition is not met: the event at position {position} matches it")
        }
        Reason::Trimmed { tail } => format!("the request needs trimmed events; the oldest kept is {tail}"),
        Reason::OutOfRange { head } => format!("the request names a position past the log's head, {head}"),
        Reason::NotFound(thing) => {
            format!("the {} that the request names does not exist", format!("{thing:?}").to_lowercase())
        }
        Reason::Invalid => "the request is malformed, or its events do not fit the log's schema".into(),
        Reason::LimitExceeded => "the request is past one of the server's limits".into(),
        Reason::AlreadyExists => "what the request would create exists already".into(),
        Reason::ReadOnly => "the log is archived, and takes no more writes".into(),
        Reason::LogReplaced => {
            "the log has been destroyed or restored; its positions mean nothing now".into()
        }
        Reason::Fenced => "the session has been opened again, by a later holder".into(),
        Reason::OutOfOrder => "an earlier seq_no of the session has not arrived".into(),
        Reason::SessionExpired => "the session has expired or has been deleted; open it".into(),
        Reason::Unavailable => "the request cannot be served now; try again".into(),
        Reason::FailedPrecondition => "the request does not fit the present state of what it names".into(),
        Reason::BadFilter => "the filter does not parse".into(),
        Reason::TokenMissing => "this server needs a token, and the request has none".into(),
        Reason::TokenInvalid => "the token is unknown, or has been revoked".into(),
        Reason::Superseded => {
            "another call has changed the same thing since this one began; begin again".into()
        }
        Reason::PermissionDenied => "the token lacks the right".into(),
    }
}
