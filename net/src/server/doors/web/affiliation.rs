//! Tells a client which cluster the node belongs to, before the client sends it anything.
//!
//! It takes no token, since a token of one cluster means nothing to another, and the id is no secret.

use axum::extract::State;
use axum::response::IntoResponse;

use crate::server::call::Local;
use crate::wire::CLUSTER_HEADER;

pub(super) async fn tell(State(local): State<Local>) -> impl IntoResponse {
    [(CLUSTER_HEADER, local.cluster().await.map(|id| id.to_string()).unwrap_or_default())]
}
