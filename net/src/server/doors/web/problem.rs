//! A failure as the plain routes tell it: a status code, and the native `Error` as JSON.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use quorlog_core::failure::Failure;
use quorlog_proto::native::error::Code;
use serde::Serialize;

use crate::server::doors::native;

#[derive(Serialize)]
pub(super) struct Problem {
    #[serde(skip)]
    pub status: StatusCode,
    code: String,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    position: Option<u64>,
}

impl<E: Into<Failure>> From<E> for Problem {
    fn from(failure: E) -> Self {
        let error = native::error(&failure.into());
        let (status, code) = (status(error.code()), error.code().as_str_name().to_ascii_lowercase());
        Self { status, code, message: error.message, position: error.position }
    }
}

impl Problem {
    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

/// 409 is kept for an unmet condition, so that a script can go by the status alone.
fn status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::ConditionNotMet => StatusCode::CONFLICT,
        Code::Trimmed | Code::LogReplaced => StatusCode::GONE,
        Code::LimitExceeded => StatusCode::PAYLOAD_TOO_LARGE,
        Code::AlreadyExists
        | Code::ReadOnly
        | Code::OutOfRange
        | Code::FailedPrecondition
        | Code::Fenced
        | Code::OutOfOrder
        | Code::SessionExpired
        | Code::StaleAck
        | Code::Superseded => StatusCode::UNPROCESSABLE_ENTITY,
        Code::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::OutcomeUnknown | Code::Unspecified => StatusCode::GATEWAY_TIMEOUT,
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        };
        let mut response = (self.status, Json(self)).into_response();
        response.headers_mut().extend(advice);
        response
    }
}
