//! A failure as the native API tells it: an `Error` message, alone or inside a gRPC status.

use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::fault::Fault;
use quorlog_proto::native::Error;
use quorlog_proto::native::error::Code;
use tonic::Status;

use crate::wire;

pub(in crate::server::doors) fn error(failure: &Failure) -> Error {
    let position = match failure.reason() {
        Some(Reason::ConditionNotMet { position }) => Some(position.0),
        Some(Reason::Trimmed { tail }) => Some(tail.0),
        Some(Reason::OutOfRange { head }) => Some(head.0),
        _ => None,
    };
    Error { code: code(failure).into(), message: failure.to_string(), position }
}

pub(super) fn status(failure: impl Into<Failure>) -> Status {
    wire::status_of(error(&failure.into()))
}

fn code(failure: &Failure) -> Code {
    let reason = match failure {
        Failure::Refused(refusal) => refusal.reason,
        Failure::Unknown(_) => return Code::OutcomeUnknown,
        Failure::Fault(Fault::Damaged { .. }) => return Code::Damaged,
        Failure::Fault(_) => Reason::Unavailable,
    };
    match reason {
        Reason::ConditionNotMet { .. } => Code::ConditionNotMet,
        Reason::Invalid | Reason::BadFilter => Code::InvalidArgument,
        Reason::LimitExceeded => Code::LimitExceeded,
        Reason::NotFound(Thing::Lease) => Code::StaleAck,
        Reason::NotFound(_) => Code::NotFound,
        Reason::AlreadyExists => Code::AlreadyExists,
        Reason::ReadOnly => Code::ReadOnly,
        Reason::LogReplaced => Code::LogReplaced,
        Reason::Trimmed { .. } => Code::Trimmed,
        Reason::OutOfRange { .. } => Code::OutOfRange,
        Reason::Fenced => Code::Fenced,
        Reason::OutOfOrder => Code::OutOfOrder,
        Reason::SessionExpired => Code::SessionExpired,
        Reason::Unavailable => Code::Unavailable,
        Reason::FailedPrecondition => Code::FailedPrecondition,
        Reason::TokenMissing | Reason::TokenInvalid => Code::Unauthenticated,
        Reason::Superseded => Code::Superseded,
        Reason::PermissionDenied => Code::PermissionDenied,
    }
}
