//! The client port, and the doors on it.
//!
//! A door is a folder that translates one API to the core's commands and back. It holds no rule, and
//! imports no other door, except that `web`, which is the native API over plain HTTP, has its errors.
//! What they share is here: every request passes the `guard` and the `intake`, and reaches the
//! node through a [`Call`].

mod agent;
mod axon;

mod danube;
mod ensign;
mod feed;
mod guard;
mod intake;
mod native;
mod probes;
mod settings;
mod web;

use std::convert::Infallible;
use std::time::Duration;

use quorlog_core::failure::Failure;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::server::NamedService;
use tonic::service::Routes;
use tower::Service;

pub use settings::{EnsignRevision, Settings};

use crate::server::call::{Call, Local};
use crate::server::host::Listener;

use crate::server::port::{Http, Port};
use guard::{Guard, TokenIn};
use intake::Intake;
use web::{Connect, Screen};

/// Every door.
const DOORS: &[fn(&mut Services)] = &[native::mount, axon::mount, ensign::mount, agent::mount, danube::mount];

/// The stream window is what each waiting request holds. The connection's is larger than connections may hold by
/// default, so that large requests that wait never keep a small one from arriving.
const HTTP: Http = Http {
    stream_window_bytes: 256 << 10,
    connection_window_bytes: 64 << 20,
    frame_bytes: 16 << 10,
    streams: 4096,
    ping_interval: Duration::from_secs(60),
    precedence: Some(axon::SUBSCRIPTIONS_FIRST),
};

/// The gRPC services of the doors.
struct Services {
    local: Local,
    settings: Settings,
    /// Where the callers of the services that are added next put their token.
    token_in: TokenIn,
    routes: Routes,
    names: Vec<&'static str>,
}

/// Adds a generated server behind the guard and the intake, which takes the place of tonic's limit on messages.
/// `$status` is how the door words a failure.
macro_rules! add_service {
    ($services:expr, $server:expr, $status:expr) => {{
        let server = $server.max_decoding_message_size(usize::MAX);
        $services.add(server, $status)
    }};
}
use add_service;

impl Services {
    fn add<S>(&mut self, service: S, status: fn(Failure) -> Status)
    where
        S: Service<axum::extract::Request, Response = http::Response<tonic::body::Body>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send,
    {
        self.names.push(S::NAME);
        let service = Intake::new(service, self.local.clone(), status);
        let service = Guard::new(service, self.local.clone(), self.token_in, status);
        let service = Connect::new(service, Screen::new(&self.local, &self.settings));
        self.routes = std::mem::take(&mut self.routes).add_service(service);
    }
}

/// Serves the client port. See [`Port::serve`].
pub(crate) async fn serve(listener: Listener, local: Local, settings: Settings, closing: CancellationToken) {
    intake::prepare();
    let (host, account) = (local.host().clone(), local.account().clone());
    let mut services =
        Services { local, settings, token_in: guard::BEARER, routes: Routes::default(), names: Vec::new() };
    for mount in DOORS {
        services.token_in = guard::BEARER;
        mount(&mut services);
    }
    let (routes, report_health) = probes::add(services);
    let port = Port {
        http: HTTP,
        routes,
        host,
        connections: account.clients.clone(),
        responses: account.responses.clone(),
    };
    // Health goes first, so that it is set before the first call.
    tokio::select! {
        biased;
        never = report_health => match never {},
        () = port.serve(listener, closing) => {}
    }
}
