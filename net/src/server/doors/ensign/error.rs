//! A failure as Ensign's clients expect it: a gRPC status, or for one published event a nack.

use bytes::Bytes;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::fault::Fault;
use quorlog_proto::ensign::{Nack, nack};
use tonic::{Code, Status};

pub(super) fn status(failure: impl Into<Failure>) -> Status {
    let failure = failure.into();
    Status::new(codes(&failure).0, failure.to_string())
}

pub(super) fn nack(id: Bytes, failure: &Failure) -> Nack {
    Nack { id, code: codes(failure).1.into(), error: failure.to_string() }
}

fn codes(failure: &Failure) -> (Code, nack::Code) {
    use nack::Code as Nacked;
    let reason = match failure {
        Failure::Refused(refusal) => refusal.reason,
        Failure::Unknown(_) => return (Code::Unknown, Nacked::ConsensusFailure),
        Failure::Fault(Fault::Damaged { .. }) => return (Code::DataLoss, Nacked::Internal),
        Failure::Fault(_) => return (Code::Unavailable, Nacked::Internal),
    };
    match reason {
        Reason::Invalid | Reason::BadFilter => (Code::InvalidArgument, Nacked::Unknown),
        Reason::LimitExceeded => (Code::ResourceExhausted, Nacked::MaxEventSizeExceeded),
        Reason::NotFound(_) => (Code::NotFound, Nacked::TopicUnknown),
        Reason::LogReplaced => (Code::NotFound, Nacked::TopicDeleted),
        Reason::ReadOnly => (Code::FailedPrecondition, Nacked::TopicArchived),
        Reason::AlreadyExists => (Code::AlreadyExists, Nacked::Unknown),
        Reason::Trimmed { .. } | Reason::OutOfRange { .. } => (Code::OutOfRange, Nacked::Unknown),
        Reason::Unavailable | Reason::Superseded => (Code::Unavailable, Nacked::ConsensusFailure),
        Reason::TokenMissing | Reason::TokenInvalid => (Code::Unauthenticated, Nacked::PermissionDenied),
        Reason::PermissionDenied => (Code::PermissionDenied, Nacked::PermissionDenied),
        Reason::ConditionNotMet { .. }
        | Reason::Fenced
        | Reason::OutOfOrder
        | Reason::SessionExpired
        | Reason::FailedPrecondition => (Code::FailedPrecondition, Nacked::Unknown),
    }
}
