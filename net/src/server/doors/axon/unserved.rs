//! The parts of Axon Server that quorlog does not have. They say so, where an unknown path says nothing.

use axum::body::Body;
use axum::routing::post;
use tonic::Status;
use tonic::service::Routes;

const SERVICES: [(&str, &str); 2] = [
    ("command.CommandService", "quorlog has no command bus; use a local or another distributed one"),
    ("query.QueryService", "quorlog has no query bus; use a local or another distributed one"),
];

pub(super) fn mount(routes: &mut Routes) {
    let router = routes.axum_router_mut();
    for (service, advice) in SERVICES {
        let path = format!("/io.axoniq.axonserver.grpc.{service}/{{method}}");
        let refuse = move || std::future::ready(Status::unimplemented(advice).into_http::<Body>());
        *router = std::mem::take(router).route(&path, post(refuse));
    }
}
