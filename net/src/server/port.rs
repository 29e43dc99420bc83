//! Serves HTTP/2 and HTTP/1.1 on the connections of one listener.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::server::host::{Listener, Socket};

/// A failed accept usually means no free descriptors, which trying at once would not mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

const FRAME_BYTES: u32 = 256 << 10;

/// How a port speaks HTTP/2. It answers pings however often they come.
pub(crate) struct Http {
    /// What a caller may send on one stream before the server has read it.
    pub stream_window_bytes: u32,
    /// The same, for all streams of a connection together.
    pub connection_window_bytes: u32,
    /// Calls at one time on one connection.
    pub streams: u32,
    /// A connection that is silent for this long is pinged, and has as long again to answer.
    pub ping_interval: Duration,
}

impl Http {
    fn builder(&self) -> Builder<TokioExecutor> {
        // A Date header would come from the real clock, and no run would repeat.
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).auto_date_header(false);
        builder
            .http2()
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .initial_stream_window_size(self.stream_window_bytes)
            .initial_connection_window_size(self.connection_window_bytes)
            .max_frame_size(FRAME_BYTES)
            .max_concurrent_streams(self.streams)
            .max_pending_accept_reset_streams(self.streams as usize)
            .keep_alive_interval(self.ping_interval)
            .keep_alive_timeout(self.ping_interval);
        builder
    }
}

/// Serves until `closing`, then until the calls under way have ended. Dropping it cuts every connection.
pub(crate) async fn serve(listener: Listener, http: Http, routes: axum::Router, closing: CancellationToken) {
    let Listener { address, mut sockets } = listener;
    let (builder, routes) = (http.builder(), routes.with_state(()));
    let mut connections = JoinSet::new();
    while let Some(Some(socket)) = closing.run_until_cancelled(sockets.next()).await {
        while connections.try_join_next().is_some() {}
        match socket {
            Ok(socket) => {
                connections.spawn(converse(socket, &builder, routes.clone(), closing.child_token()));
            }
            Err(error) => {
                tracing::warn!(address, %error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(sockets);
    while connections.join_next().await.is_some() {}
}

fn converse(
    socket: impl Socket + 'static,
    builder: &Builder<TokioExecutor>,
    routes: axum::Router,
    closing: CancellationToken,
) -> BoxFuture<'static, ()> {
    let connection =
        builder.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes)).into_owned();
    Box::pin(async move {
        let mut connection = pin!(connection);
        let result = match closing.run_until_cancelled(connection.as_mut()).await {
            Some(result) => result,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = result {
            tracing::debug!(%error, "a connection has broken");
        }
    })
}
