//! Whether a request is meant for this server, or comes from a page whose own name has been pointed at it.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};

/// The host that a request names, with its port. It is empty if there is none.
pub(super) fn of<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> &'a str {
    let header = || headers.get(header::HOST)?.to_str().ok();
    uri.authority().map(Authority::as_str).or_else(header).unwrap_or_default()
}

/// A stranger can point any name at this server's address, but cannot own an address or `localhost`.
pub(super) fn is_ours(host: &str, advertised: &str) -> bool {
    let name =
        |text: &str| text.parse::<Authority>().ok().map(|authority| authority.host().to_ascii_lowercase());
    name(host).is_some_and(|host| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || Some(host) == name(advertised)
    })
}
