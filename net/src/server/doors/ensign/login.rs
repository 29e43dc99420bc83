//! The two HTTP routes by which Ensign's clients get their JWTs.
//!
//! Bodies are read as JSON whatever their content type, since pyensign labels them as a form.

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use http::StatusCode;
use quorlog_core::failure::Reason;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::metadata::MetadataMap;

use super::jwt::{self, Pair};
use crate::server::call::{Call, Local};

const BODY_BYTES: usize = 16 << 10;

/// The id and the secret together. The id goes into a header of every call.
const CREDENTIAL_BYTES: usize = 1 << 10;

type Answer = Result<Json<Pair>, (StatusCode, Json<Value>)>;

#[derive(Deserialize)]
struct Credentials {
    client_id: String,
    client_secret: String,
}

#[derive(Deserialize)]
struct Refresh {
    refresh_token: String,
}

pub(super) fn add_routes(routes: Router, local: &Local) -> Router {
    let limit = DefaultBodyLimit::max(BODY_BYTES);
    routes
        .route("/v1/authenticate", post(authenticate).layer(limit).with_state(local.clone()))
        .route("/v1/refresh", post(refresh).layer(limit).with_state(local.clone()))
}

async fn authenticate(State(local): State<Local>, body: Bytes) -> Answer {
    let Ok(Credentials { client_id, client_secret }) = serde_json::from_slice(&body) else {
        return refuse(StatusCode::BAD_REQUEST, "the body must be JSON with client_id and client_secret");
    };
    if client_id.len() + client_secret.len() > CREDENTIAL_BYTES {
        let problem = format!("client_id and client_secret can have {CREDENTIAL_BYTES} bytes together");
        return refuse(StatusCode::BAD_REQUEST, &problem);
    }
    admit(&client_id, || Call::new(&local, &MetadataMap::new(), Some(&client_secret))).await
}

async fn refresh(State(local): State<Local>, body: Bytes) -> Answer {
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

async fn admit(client_id: &str, begin: impl Fn() -> Call) -> Answer {
    match Call::authenticate(begin).await.and_then(|call| jwt::issue(&call, client_id)) {
        Ok(pair) => Ok(Json(pair)),
        Err(failure) if matches!(failure.reason(), Some(Reason::TokenMissing | Reason::TokenInvalid)) => {
            refuse(StatusCode::UNAUTHORIZED, &failure.to_string())
        }
        Err(failure) => refuse(StatusCode::SERVICE_UNAVAILABLE, &failure.to_string()),
    }
}

fn refuse(code: StatusCode, problem: &str) -> Answer {
    Err((code, Json(json!({ "success": false, "error": problem }))))
}
