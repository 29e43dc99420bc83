//! What people and monitors reach over plain HTTP: `/metrics`, and the console with its JSON.

mod affiliation;
mod console;
mod host;
mod metrics;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use quorlog_core::failure::{Failure, Reason};
use tonic::metadata::MetadataMap;

use super::{Call, guard};
use crate::server::call::Local;
use crate::wire::CLUSTER_PATH;

pub(super) fn routes(local: &Local) -> axum::Router {
    console::routes(local)
        .route(CLUSTER_PATH, get(affiliation::tell).with_state(local.clone()))
        .route("/metrics", get(metrics::scrape).with_state(local.clone()))
}

/// The context of a request whose bearer token is valid.
async fn begin(local: &Local, headers: HeaderMap) -> Result<Call, Problem> {
    let headers = MetadataMap::from_headers(headers);
    Ok(Call::authenticate(|| Call::new(local, &headers, guard::bearer(&headers))).await?)
}

/// A failure, as a status code and a line of text.
struct Problem(Failure);

impl<E: Into<Failure>> From<E> for Problem {
    fn from(failure: E) -> Self {
        Self(failure.into())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let text = format!("{}\n", self.0);
        let code = match self.0.reason() {
            Some(Reason::TokenMissing | Reason::TokenInvalid) => {
                return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text)
                    .into_response();
            }
            Some(Reason::PermissionDenied) => StatusCode::FORBIDDEN,
            Some(Reason::NotFound(_) | Reason::LogReplaced) => StatusCode::NOT_FOUND,
            Some(Reason::Unavailable) | None => StatusCode::SERVICE_UNAVAILABLE,
            Some(_) => StatusCode::BAD_REQUEST,
        };
        (code, [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")], text).into_response()
    }
}
