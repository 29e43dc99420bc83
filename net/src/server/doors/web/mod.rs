//! The native API over plain HTTP, and what is built on it.
//!
//! | Part | Serves |
//! |---|---|
//! | `connect` | Each native RPC that takes one message, by the Connect protocol |
//! | `events` | Appending, reading and following, in the JSON form that `export` prints |
//! | `metrics` | `/metrics` |
//! | `console` | The console's files, whose script calls the three above |
//!
//! A request to any of them passes the `screen` first.

mod affiliation;
mod connect;
mod console;
mod events;
mod metrics;
mod problem;
mod screen;

use axum::extract::Request;
use axum::http::{HeaderMap, header};
use axum::middleware::{self, Next};
use axum::routing::get;
use quorlog_core::failure::Failure;
use tonic::metadata::MetadataMap;

pub(super) use connect::Connect;
pub(super) use screen::Screen;

use super::{Call, Settings, guard};
use crate::server::call::Local;
use crate::wire::CLUSTER_PATH;
use problem::Problem;

pub(super) fn routes(local: &Local, settings: &Settings) -> axum::Router {
    let screen = Screen::new(local, settings);
    let screened = move |request: Request, next: Next| {
        let screen = screen.clone();
        async move { screen.pass(request, |request| next.run(request)).await }
    };
    console::routes()
        .merge(events::routes())
        .route("/metrics", get(metrics::scrape))
        .route_layer(middleware::from_fn(screened))
        .route(CLUSTER_PATH, get(affiliation::tell))
        .with_state(local.clone())
}

/// The context of a request whose bearer token is valid.
async fn begin(local: &Local, headers: HeaderMap) -> Result<Call, Failure> {
    let headers = MetadataMap::from_headers(headers);
    let call = Call::authenticate(|| Call::new(local, &headers, guard::bearer(&headers))).await?;
    guard::trust_caller();
    Ok(call)
}

/// A request's content type, in lower case and without its parameters.
fn content_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}
