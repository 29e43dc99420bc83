//! Keeps other sites' pages out.
//!
//! A server with no tokens trusts whoever reaches its port, and a page from anywhere can make a browser reach it.
//! So a browser's request must come from this server's own pages, or from an origin that the operator allows. A
//! stranger can also point a name of its own at this server, and then be that origin. So with no tokens, a request must
//! name a host that no stranger can own.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use quorlog_core::failure::{Reason, Refusal};

use super::Problem;
use crate::server::call::Local;
use crate::server::doors::Settings;

/// The ends of names that cannot be registered in public. Kubernetes uses the last two.
const PRIVATE_SUFFIXES: [&str; 4] = [".localhost", ".internal", ".local", ".svc"];

const ALLOWED_HEADERS: &str = "authorization, connect-content-encoding, connect-protocol-version, connect-timeout-ms, \
                               content-encoding, content-type, idempotency-key, last-event-id, quorlog-call, x-user-agent";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Clone)]
pub(in crate::server::doors) struct Screen {
    pub(super) local: Local,
    allowed_origins: Arc<[String]>,
}

impl Screen {
    pub fn new(local: &Local, settings: &Settings) -> Self {
        Self { local: local.clone(), allowed_origins: settings.allowed_origins.clone().into() }
    }

    /// Lets `answer` have `request`, unless it comes from where it may not.
    pub(super) async fn pass<Answer: Future<Output = Response>>(
        &self,
        request: Request,
        answer: impl FnOnce(Request) -> Answer,
    ) -> Response {
        let origin = request.headers().get(header::ORIGIN);
        let allowed = origin.filter(|origin| self.allowed_origins.iter().any(|it| it == *origin)).cloned();
        let mut response = match self.check(&request, allowed.is_some()) {
            Err(refusal) => Problem::from(refusal).into_response(),
            Ok(()) if allowed.is_some() && request.method() == Method::OPTIONS => {
                let leave = [
                    (header::ACCESS_CONTROL_ALLOW_HEADERS, ALLOWED_HEADERS),
                    (header::ACCESS_CONTROL_MAX_AGE, "600"),
                ];
                (StatusCode::NO_CONTENT, leave).into_response()
            }
            Ok(()) => answer(request).await,
        };
        let headers = response.headers_mut();
        headers.extend(allowed.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
        for (name, value) in [
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ] {
            headers.insert(name, HeaderValue::from_static(value));
        }
        response
    }

    fn check(&self, request: &Request, is_allowed: bool) -> Result<(), Refusal> {
        let headers = request.headers();
        let host =
            request.uri().authority().map(Authority::as_str).or(text(headers, "host")).unwrap_or_default();
        if self.local.is_open() && !is_private(host, &self.local.config().client_address) {
            return Reason::PermissionDenied.refuse(
                "a server with no tokens answers only under an IP address, a name that is not public, such as \
                 localhost, or the host given to --advertise; use one of those, or require tokens",
            );
        }
        if !is_allowed && is_from_elsewhere(headers, host) {
            return Reason::PermissionDenied.refuse(
                "the request comes from another site's page; to let that in, give serve --allow-origin",
            );
        }
        Ok(())
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_from_elsewhere(headers: &HeaderMap, host: &str) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        // The browser's word holds even if a proxy has changed the host.
        (Some("same-origin"), _) => false,
        (_, Some(origin)) => {
            origin.split_once("://").is_none_or(|(_, from)| !from.eq_ignore_ascii_case(host))
        }
        // A link from elsewhere shows its answer to the person, and not to the page.
        (Some("cross-site" | "same-site"), None) => text(headers, "sec-fetch-mode") != Some("navigate"),
        (_, None) => false,
    }
}

/// Whether no stranger can own `host`. A name with no dot is one of a local network, such as a container's.
fn is_private(host: &str, advertised: &str) -> bool {
    let name =
        |text: &str| text.parse::<Authority>().ok().map(|authority| authority.host().to_ascii_lowercase());
    name(host).is_some_and(|host| {
        !host.contains('.')
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || PRIVATE_SUFFIXES.iter().any(|suffix| host.ends_with(suffix))
            || Some(host) == name(advertised)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_that_no_stranger_can_own_is_private() {
        let private = [
            "localhost:1",
            "10.0.0.1",
            "[::1]:1",
            "n1:8124",
            "Q.example",
            "q.default.svc",
            "q.svc.cluster.local",
        ];
        let public = [
            "",
            "evil.example",
            "localhost.evil.example",
            "evil.local.example",
            "localhost@evil.example",
            "ai.",
        ];
        assert_eq!(private.map(|host| is_private(host, "q.example:8124")), [true; 7]);
        assert_eq!(public.map(|host| is_private(host, "q.example:8124")), [false; 6]);
    }
}
