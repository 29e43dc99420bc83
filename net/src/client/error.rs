//! How calls fail: [`Error`] for the caller, and [`Failure`] for one try on one node.

use quorlog_model::Position;
use quorlog_proto::native;
pub use quorlog_proto::native::error::Code;
use tonic::Status;

use crate::wire;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was or will be stored. Calls that only read always fail this way.
    #[error(transparent)]
    Refused(Refusal),
    /// The write may or may not be stored, now or later.
    #[error("outcome unknown, the write may or may not have happened: {0}")]
    OutcomeUnknown(String),
}

/// The reason for a refusal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// The kind of reason. It is never [`Code::OutcomeUnknown`].
    pub code: Code,
    /// The reason in words.
    pub message: String,
    /// The conflicting event for a condition, the tail for `Trimmed`, the head for `OutOfRange`.
    pub position: Option<Position>,
}

impl Error {
    /// The refusal's code, or [`Code::OutcomeUnknown`].
    pub fn code(&self) -> Code {
        match self {
            Self::Refused(refusal) => refusal.code,
            Self::OutcomeUnknown(_) => Code::OutcomeUnknown,
        }
    }

    /// The position of the event that a condition ran into.
    pub fn conflict(&self) -> Option<Position> {
        match self {
            Self::Refused(Refusal { code: Code::ConditionNotMet, position, .. }) => *position,
            _ => None,
        }
    }

    pub(crate) fn refused(code: Code, message: impl Into<String>) -> Self {
        Self::Refused(Refusal { code, message: message.into(), position: None })
    }

    /// This error, for a write of which an earlier try may have been stored.
    pub(super) fn doubted(self) -> Self {
        match self {
            Self::Refused(refusal) => {
                Self::OutcomeUnknown(format!("one try went unanswered, and then: {refusal}"))
            }
            unknown @ Self::OutcomeUnknown(_) => unknown,
        }
    }
}

/// How one try on one node failed.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// The node stored nothing, and another might serve: it cannot be reached, or says it is unavailable.
    Unavailable(String),
    /// The node said nothing in time.
    Silent,
    /// The node did not take up the connection in time, so nothing was sent to it.
    Unreached,
    /// Nothing was sent, as the client was not meant for this node.
    Misdirected(Mismatch, String),
    /// The connection broke, or the node does not know the outcome.
    Lost(String),
    /// The transport turned the call down with no verdict, and would do so again.
    Rejected(String),
    /// The node's verdict.
    Refused(Refusal),
}

/// What keeps a client from ever using a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mismatch {
    /// Only one of the two speaks TLS.
    Tls,
    /// The node belongs to another cluster than the client began with.
    Cluster,
}

impl Failure {
    /// Whether the try may have been stored.
    pub(super) fn leaves_doubt(&self) -> bool {
        matches!(self, Self::Silent | Self::Lost(_) | Self::Rejected(_))
    }
}

impl From<native::Error> for Failure {
    fn from(error: native::Error) -> Self {
        match error.code() {
            // A code from a newer server reads as unspecified, and promises nothing.
            Code::OutcomeUnknown | Code::Unspecified => Self::Lost(error.message),
            Code::Unavailable => Self::Unavailable(error.message),
            code => Self::Refused(Refusal {
                code,
                message: error.message,
                position: error.position.map(Position),
            }),
        }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        use tonic::Code::{
            DeadlineExceeded, InvalidArgument, OutOfRange, PermissionDenied, Unauthenticated, Unimplemented,
        };
        if let Some(error) = wire::error_in(&status) {
            return error.into();
        }
        let cause =
            std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), root_cause);
        if causes(&status).any(|cause| cause.is::<tonic::ConnectError>()) {
            return Self::Unavailable(cause);
        }
        if status.code() == DeadlineExceeded
            || causes(&status).any(|cause| cause.is::<tonic::TimeoutExpired>())
        {
            return Self::Silent;
        }
        match status.code() {
            Unimplemented => {
                Self::Rejected("it does not serve this call; is it a quorlog client port?".into())
            }
            InvalidArgument | OutOfRange | PermissionDenied | Unauthenticated => Self::Rejected(cause),
            _ => Self::Lost(cause),
        }
    }
}

type Cause = dyn std::error::Error + 'static;

fn causes(error: &Cause) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error), |error| error.source())
}

/// The innermost error, since the layers above it say only "transport error".
pub(super) fn root_cause(error: &Cause) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
