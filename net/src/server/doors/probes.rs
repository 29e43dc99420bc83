//! What the client port tells about itself: gRPC health and reflection, `/livez` and `/readyz`.

use std::convert::Infallible;
use std::sync::OnceLock;

use axum::extract::State;
use axum::routing::get;
use http::StatusCode;
use quorlog_core::node::Health;
use tonic::body::Body;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};
use tonic_reflection::pb::{v1, v1alpha};
use tower::ServiceExt;

use super::Services;
use super::intake::Intake;
use crate::server::call::Local;
use crate::server::port::has_grpc_content;

const REFLECTION_SERVICES: [&str; 2] =
    [v1::server_reflection_server::SERVICE_NAME, v1alpha::server_reflection_server::SERVICE_NAME];

/// All routes of the port, and the work that keeps gRPC health up to date.
pub(super) fn add(services: Services) -> (axum::Router, impl Future<Output = Infallible>) {
    let Services { local, settings, routes, names, .. } = services;
    let reflection = Intake::public(reflection(&names), local.clone())
        .map_request(|request: axum::extract::Request| request.map(Body::new));
    let (reporter, health) = health_reporter();
    let routes = routes.add_service(Intake::public(health, local.clone())).into_axum_router();
    let routes = REFLECTION_SERVICES
        .iter()
        .fold(routes, |routes, name| {
            routes.route_service(&format!("/{name}/{{*method}}"), reflection.clone())
        })
        .route("/livez", get(async || "live\n"))
        .route("/readyz", get(readyz).with_state(local.clone()))
        .merge(super::web::routes(&local, &settings))
        .fallback(unknown_path);
    (routes, report_health(local, reporter, names))
}

/// Both versions of reflection. Indexing the descriptors is most of the work of opening a port, and every port has
/// the same services, so a process does it once.
fn reflection(names: &[&'static str]) -> Routes {
    static ROUTES: OnceLock<Routes> = OnceLock::new();
    let builder = || {
        let described = tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(quorlog_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(v1::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(v1alpha::FILE_DESCRIPTOR_SET)
            .include_reflection_service(false);
        let names =
            names.iter().chain(&[tonic_health::pb::health_server::SERVICE_NAME]).chain(&REFLECTION_SERVICES);
        names.fold(described, |builder, name| builder.with_service_name(*name))
    };
    let build = || {
        Routes::new(builder().build_v1().expect("the descriptors are compiled in"))
            .add_service(builder().build_v1alpha().expect("the descriptors are compiled in"))
            .prepare()
    };
    ROUTES.get_or_init(build).clone()
}

async fn readyz(State(local): State<Local>) -> (StatusCode, String) {
    let health = local.health();
    let code = if health == Health::Ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, format!("{health}\n"))
}

/// tonic's own fallback answers 200, which a probe with a mistyped path would take for health.
async fn unknown_path(headers: http::HeaderMap) -> axum::response::Response {
    use axum::response::IntoResponse;
    if has_grpc_content(&headers) {
        return tonic::Status::unimplemented("quorlog does not serve this service").into_http();
    }
    (StatusCode::NOT_FOUND, "not found\n").into_response()
}

async fn report_health(local: Local, reporter: HealthReporter, names: Vec<&'static str>) -> Infallible {
    let mut ready = false;
    loop {
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        // The empty name stands for the whole server.
        for name in [""].iter().chain(&names) {
            reporter.set_service_status(name, status).await;
        }
        local.until_health(|health| (*health == Health::Ready) != ready).await;
        ready = !ready;
    }
}
