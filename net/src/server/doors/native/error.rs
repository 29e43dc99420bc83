//! A failure as the native API tells it: an `Error` message, inside a gRPC status with the nearest code.

use prost::Message;
use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::fault::Fault;
use quorlog_proto::native::Error;
use quorlog_proto::native::error::Code;
use tonic::{Code as Grpc, Status};

pub(super) fn error(failure: &Failure) -> Error {
    let position = match failure.reason() {
        Some(Reason::ConditionNotMet { position }) => Some(position.0),
        Some(Reason::Trimmed { tail }) => Some(tail.0),
        Some(Reason::OutOfRange { head }) => Some(head.0),
        _ => None,
    };
    Error { code: codes(failure).0.into(), message: failure.to_string(), position }
}

pub(super) fn status(failure: impl Into<Failure>) -> Status {
    let failure = failure.into();
    let error = error(&failure);
    Status::with_details(codes(&failure).1, &error.message, error.encode_to_vec().into())
}

fn codes(failure: &Failure) -> (Code, Grpc) {
    let reason = match failure {
        Failure::Refused(refusal) => refusal.reason,
        // Not UNAVAILABLE, which proxies and client libraries take as leave to send the write again.
        Failure::Unknown(_) => return (Code::OutcomeUnknown, Grpc::Unknown),
        Failure::Fault(Fault::Damaged { .. }) => return (Code::Damaged, Grpc::DataLoss),
        Failure::Fault(_) => Reason::Unavailable,
    };
    match reason {
        Reason::ConditionNotMet { .. } => (Code::ConditionNotMet, Grpc::Aborted),
        Reason::Invalid | Reason::BadFilter => (Code::InvalidArgument, Grpc::InvalidArgument),
        Reason::LimitExceeded => (Code::LimitExceeded, Grpc::ResourceExhausted),
        Reason::NotFound(Thing::Lease) => (Code::StaleAck, Grpc::Aborted),
        Reason::NotFound(_) => (Code::NotFound, Grpc::NotFound),
        Reason::AlreadyExists => (Code::AlreadyExists, Grpc::AlreadyExists),
        Reason::ReadOnly => (Code::ReadOnly, Grpc::FailedPrecondition),
        Reason::LogReplaced => (Code::LogReplaced, Grpc::FailedPrecondition),
        Reason::Trimmed { .. } => (Code::Trimmed, Grpc::OutOfRange),
        Reason::OutOfRange { .. } => (Code::OutOfRange, Grpc::OutOfRange),
        Reason::Fenced => (Code::Fenced, Grpc::FailedPrecondition),
        Reason::OutOfOrder => (Code::OutOfOrder, Grpc::FailedPrecondition),
        Reason::SessionExpired => (Code::SessionExpired, Grpc::FailedPrecondition),
        Reason::Unavailable => (Code::Unavailable, Grpc::Unavailable),
        Reason::FailedPrecondition => (Code::FailedPrecondition, Grpc::FailedPrecondition),
        Reason::TokenMissing | Reason::TokenInvalid => (Code::Unauthenticated, Grpc::Unauthenticated),
        Reason::PermissionDenied => (Code::PermissionDenied, Grpc::PermissionDenied),
    }
}
