//! The console: three static files, and the read-only JSON that they show.
//!
//! A server with no tokens trusts whoever reaches its port, and a page from elsewhere can make a browser
//! reach it. So a request must name this server as its host, and come from no other origin.

mod api;

use axum::Router;
use axum::extract::{Request, State};

use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::host;
use crate::server::call::Local;

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/console", "text/html; charset=utf-8", include_str!("index.html")),
    ("/console/console.css", "text/css; charset=utf-8", include_str!("console.css")),
    ("/console/console.js", "text/javascript; charset=utf-8", include_str!("console.js")),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) fn routes(local: &Local) -> Router {
    let add = |routes: Router, (path, kind, text): (&str, &'static str, &'static str)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    };
    let routes = FILES.into_iter().fold(api::routes().with_state(local.clone()), add);
    routes.route_layer(middleware::from_fn_with_state(local.clone(), screen))
}

async fn screen(State(local): State<Local>, request: Request, next: Next) -> Response {
    if let Some(objection) = objection(&request, &local) {
        return (StatusCode::FORBIDDEN, objection).into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn objection(request: &Request, local: &Local) -> Option<&'static str> {
    let host = host::of(request.uri(), request.headers());
    if !host::is_ours(host, &local.config().client_address) {
        return Some(
            "open the console by an IP address, by localhost, or by the host given to --advertise\n",
        );
    }
    let origin = request.headers().get(header::ORIGIN).map(|value| value.to_str().unwrap_or_default());
    let is_foreign = |origin: &str| origin.split_once("://").is_none_or(|(_, from)| from != host);
    origin.is_some_and(is_foreign).then_some("the console answers only its own pages\n")
}
