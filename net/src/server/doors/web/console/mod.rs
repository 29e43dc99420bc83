//! The console: static files, whose scripts use the public HTTP API alone. `main.js` is the place to start.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::server::call::Local;

const PAGE: &str = include_str!("index.html");

macro_rules! scripts {
    ($($name:literal),*) => { [$((concat!("/console/", $name, ".js"), include_str!(concat!($name, ".js")))),*] };
}

const SCRIPTS: [(&str, &str); 13] = scripts!(
    "access", "api", "catalog", "event", "events", "groups", "main", "overview", "tail", "text", "timers",
    "view", "widgets"
);

pub(super) fn routes() -> Router<Local> {
    let files = [
        ("/", "text/html; charset=utf-8", PAGE),
        ("/console", "text/html; charset=utf-8", PAGE),
        ("/console/console.css", "text/css; charset=utf-8", include_str!("console.css")),
    ];
    let scripts = SCRIPTS.map(|(path, text)| (path, "text/javascript; charset=utf-8", text));
    files.into_iter().chain(scripts).fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}
