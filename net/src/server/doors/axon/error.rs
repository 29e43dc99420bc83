//! A failure as Axon's clients expect it: a gRPC code, and for some an error code in a trailer.

use quorlog_core::failure::{Failure, Reason, Thing};
use quorlog_core::fault::Fault;
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// Clients know a conflict by this text, so it is exact, and is used for nothing else.
const CONDITION_NOT_MET: &str =
    "io.axoniq.axonserver.eventstore.api.ConsistencyConditionException: Consistency condition is not met.";

pub(super) fn status(failure: impl Into<Failure>) -> Status {
    let failure = failure.into();
    let (code, axon_code) = match &failure {
        Failure::Refused(refusal) => codes(refusal.reason),
        Failure::Unknown(_) => (Code::Unknown, None),
        Failure::Fault(Fault::Damaged { .. }) => (Code::DataLoss, None),
        Failure::Fault(_) => (Code::Unavailable, None),
    };
    let mut status = match failure.reason() {
        Some(Reason::ConditionNotMet { .. }) => Status::new(code, CONDITION_NOT_MET),
        _ => Status::new(code, failure.to_string()),
    };
    if let Some(axon_code) = axon_code {
        status.metadata_mut().insert("axoniq-errorcode", MetadataValue::from_static(axon_code));
    }
    status
}

/// The failure of an append. A marker past the head is from a history that the log does not have, and a
/// conflict is what makes a client read again.
pub(super) fn append_status(failure: Failure) -> Status {
    match failure.reason() {
        Some(Reason::OutOfRange { head }) => {
            status(Reason::ConditionNotMet { position: head }.refusal(CONDITION_NOT_MET))
        }
        _ => status(failure),
    }
}

/// The failure of an append to aggregates, whose only condition is that their sequence numbers go on.
pub(super) fn sequence_status(failure: impl Into<Failure>) -> Status {
    let failure = failure.into();
    let Some(Reason::ConditionNotMet { .. }) = failure.reason() else { return status(failure) };
    // Framework 4 passes only the text on to a command's sender, so that has the code too.
    let mut status = Status::out_of_range(format!("[AXONIQ-2000] {failure}"));
    status.metadata_mut().insert("axoniq-errorcode", MetadataValue::from_static("AXONIQ-2000"));
    status
}

/// The end of a stream that has no end of its own. Clients open it again, and a cause that lasts is then
/// refused by its own code.
pub(super) fn ending(failure: impl Into<Failure>) -> Status {
    Status::unavailable(failure.into().to_string())
}

fn codes(reason: Reason) -> (Code, Option<&'static str>) {
    match reason {
        Reason::ConditionNotMet { .. } => (Code::Cancelled, Some("AXONIQ-0001")),
        Reason::TokenMissing => (Code::PermissionDenied, Some("AXONIQ-1000")),
        Reason::TokenInvalid | Reason::PermissionDenied => (Code::PermissionDenied, Some("AXONIQ-1001")),
        Reason::NotFound(Thing::Log) | Reason::LogReplaced => (Code::NotFound, Some("AXONIQ-1302")),
        Reason::LimitExceeded => (Code::InvalidArgument, Some("AXONIQ-2001")),
        Reason::BadFilter => (Code::InvalidArgument, Some("AXONIQ-2511")),
        Reason::NotFound(Thing::Timer) => (Code::InvalidArgument, Some("AXONIQ-2610")),
        Reason::NotFound(_) => (Code::NotFound, None),
        Reason::Invalid => (Code::InvalidArgument, None),
        Reason::AlreadyExists => (Code::AlreadyExists, None),
        Reason::Trimmed { .. } | Reason::OutOfRange { .. } => (Code::OutOfRange, None),
        Reason::Unavailable | Reason::Superseded => (Code::Unavailable, None),
        Reason::ReadOnly
        | Reason::Fenced
        | Reason::OutOfOrder
        | Reason::SessionExpired
        | Reason::FailedPrecondition => (Code::FailedPrecondition, None),
    }
}
