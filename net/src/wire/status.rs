//! A native [`Error`] inside a gRPC status, in the standard form that gRPC's own tools read.

use prost::Message;
use prost_types::Any;
use quorlog_proto::native::Error;
use quorlog_proto::native::error::Code;
use tonic::{Code as Grpc, Status};

const TYPE_URL: &str = "type.googleapis.com/quorlog.v1.Error";

/// The status of a call that has failed with `error`.
pub fn status_of(error: Error) -> Status {
    let code = nearest(error.code());
    let says_more = code as i32 != error.code;
    let detail = says_more.then(|| Any { type_url: TYPE_URL.into(), value: error.encode_to_vec() });
    let details = tonic_types::Status {
        code: code.into(),
        message: error.message,
        details: detail.into_iter().collect(),
    };
    Status::with_details(code, &details.message, details.encode_to_vec().into())
}

/// The node's verdict, if `status` is one.
pub fn error_in(status: &Status) -> Option<Error> {
    let details =
        tonic_types::Status::decode(status.details()).map(|status| status.details).unwrap_or_default();
    // With no detail, the standard form has the bytes of an `Error`. Nodes of release 0.1 send a bare one too.
    let detail = details.iter().find(|detail| detail.type_url == TYPE_URL);
    let error = Error::decode(detail.map_or(status.details(), |detail| &detail.value)).ok()?;
    // A proxy's status has gRPC's code where a bare `Error` has ours.
    (error.code() != Code::Unspecified && nearest(error.code()) == status.code()).then_some(error)
}

fn nearest(code: Code) -> Grpc {
    match code {
        // Not UNAVAILABLE, which proxies and client libraries take as leave to send the write again.
        Code::OutcomeUnknown | Code::Unspecified => Grpc::Unknown,
        Code::ConditionNotMet | Code::StaleAck | Code::Superseded => Grpc::Aborted,
        Code::InvalidArgument => Grpc::InvalidArgument,
        Code::LimitExceeded => Grpc::ResourceExhausted,
        Code::NotFound => Grpc::NotFound,
        Code::AlreadyExists => Grpc::AlreadyExists,
        Code::ReadOnly
        | Code::LogReplaced
        | Code::Fenced
        | Code::OutOfOrder
        | Code::SessionExpired
        | Code::FailedPrecondition => Grpc::FailedPrecondition,
        Code::Trimmed | Code::OutOfRange => Grpc::OutOfRange,
        Code::Unavailable => Grpc::Unavailable,
        Code::Unauthenticated => Grpc::Unauthenticated,
        Code::PermissionDenied => Grpc::PermissionDenied,
        Code::Damaged => Grpc::DataLoss,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every_error() -> impl Iterator<Item = Error> {
        (1..).map_while(|code| Code::try_from(code).ok()).map(|code| Error {
            code: code.into(),
            message: "why".into(),
            position: (code == Code::ConditionNotMet).then_some(7),
        })
    }

    #[test]
    fn every_error_is_a_standard_status_with_the_code_and_message_of_its_call() {
        for error in every_error() {
            let status = status_of(error.clone());
            let standard = tonic_types::Status::decode(status.details()).unwrap();
            assert_eq!((standard.code, &*standard.message), (status.code().into(), "why"));
            assert_eq!(error_in(&status), Some(error));
        }
    }

    /// That client reads the details as a bare `Error`, and has no verdict if they are not one.
    #[test]
    fn the_client_of_release_0_1_reads_the_right_error_or_none() {
        let read = |error: &Error| Error::decode(status_of(error.clone()).details()).ok();
        let understood =
            every_error().filter(|error| read(error).inspect(|read| assert_eq!(read, error)).is_some());
        assert_eq!(
            Vec::from_iter(understood.map(|error| error.code())),
            [Code::InvalidArgument, Code::NotFound, Code::AlreadyExists]
        );
    }

    #[test]
    fn a_node_of_release_0_1_is_understood() {
        for error in every_error() {
            let status = Status::with_details(nearest(error.code()), "why", error.encode_to_vec().into());
            assert_eq!(error_in(&status), Some(error));
        }
    }

    #[test]
    fn a_proxys_failure_is_no_verdict() {
        for code in
            [Grpc::Cancelled, Grpc::Unknown, Grpc::DeadlineExceeded, Grpc::Internal, Grpc::Unavailable]
        {
            let details = tonic_types::Status { code: code.into(), ..Default::default() };
            assert_eq!(error_in(&Status::with_details(code, "", details.encode_to_vec().into())), None);
            assert_eq!(error_in(&Status::new(code, "")), None);
        }
    }
}
