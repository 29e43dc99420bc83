//! The HTTP routes by which Ensign's clients get their JWTs, and ask whether they can.
//!
//! Bodies are read as JSON whatever their content type, since pyensign labels them as a form.

use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::{StatusCode, header};
use quorlog_core::failure::Reason;
use quorlog_core::model::Uptime;
use quorlog_core::node::Health;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tonic::metadata::MetadataMap;

use super::jwt;
use crate::server::call::{Call, Local};

const BODY_BYTES: usize = 16 << 10;

/// The id and the secret together. The id goes into a header of every call.
const CREDENTIAL_BYTES: usize = 1 << 10;

/// go-ensign refuses an answer with any other spelling of this.
const JSON: &str = "application/json; charset=utf-8";

#[derive(Deserialize)]
struct Credentials {
    client_id: String,
    client_secret: String,
}

#[derive(Deserialize)]
struct Refresh {
    refresh_token: String,
}

pub(super) fn add_routes(routes: Router, local: &Local, started: Uptime) -> Router {
    let limit = DefaultBodyLimit::max(BODY_BYTES);
    let tell = async move |State(local)| status(&local, started);
    routes
        .route("/v1/authenticate", post(authenticate).layer(limit).with_state(local.clone()))
        .route("/v1/refresh", post(refresh).layer(limit).with_state(local.clone()))
        // go-ensign asks in both ways.
        .route("/v1/status", get(tell).post(tell).with_state(local.clone()))
}

/// Needs no token, and tells no more than the RPC `Status` does.
fn status(local: &Local, started: Uptime) -> Response {
    let (code, status) = match local.health() {
        Health::Ready => (StatusCode::OK, "ok"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
    };
    let uptime = format!("{}s", local.host().uptime().ms_since(started) / 1000);
    answer(code, json!({ "status": status, "uptime": uptime, "version": env!("CARGO_PKG_VERSION") }))
}

async fn authenticate(State(local): State<Local>, body: Bytes) -> Response {
    let Ok(Credentials { client_id, client_secret }) = serde_json::from_slice(&body) else {
        return refuse(StatusCode::BAD_REQUEST, "the body must be JSON with client_id and client_secret");
    };
    if client_id.len() + client_secret.len() > CREDENTIAL_BYTES {
        let problem = format!("client_id and client_secret can have {CREDENTIAL_BYTES} bytes together");
        return refuse(StatusCode::BAD_REQUEST, &problem);
    }
    admit(&client_id, || Call::new(&local, &MetadataMap::new(), Some(&client_secret))).await
}

async fn refresh(State(local): State<Local>, body: Bytes) -> Response {
    let Ok(Refresh { refresh_token }) = serde_json::from_slice(&body) else {
        return refuse(StatusCode::BAD_REQUEST, "the body must be JSON with refresh_token");
    };
    match jwt::client_id(&refresh_token) {
        Some(client_id) => {
            admit(&client_id, || jwt::call(&local, &MetadataMap::new(), Some(&refresh_token))).await
        }
        None => refuse(StatusCode::UNAUTHORIZED, "this is not a refresh token of quorlog's; log in again"),
    }
}

async fn admit(client_id: &str, begin: impl Fn() -> Call) -> Response {
    match Call::authenticate(begin).await.and_then(|call| jwt::issue(&call, client_id)) {
        Ok(pair) => answer(StatusCode::OK, pair),
        Err(failure) if matches!(failure.reason(), Some(Reason::TokenMissing | Reason::TokenInvalid)) => {
            refuse(StatusCode::UNAUTHORIZED, &failure.to_string())
        }
        Err(failure) => refuse(StatusCode::SERVICE_UNAVAILABLE, &failure.to_string()),
    }
}

fn refuse(code: StatusCode, problem: &str) -> Response {
    answer(code, json!({ "success": false, "error": problem }))
}

fn answer(code: StatusCode, body: impl Serialize) -> Response {
    (code, [(header::CONTENT_TYPE, JSON)], Json(body)).into_response()
}
