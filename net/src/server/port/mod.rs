//! Serves HTTP/2 and HTTP/1.1 on the connections of one listener, within the account.
//!
//! Each request becomes a [`Borrower`], which its code finds with [`Borrower::current`].

mod ending;
mod messages;
mod open;
mod outlet;
mod precedence;
mod socket;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

pub use ending::CALLS_TARGET;
pub(crate) use messages::{Messages, PREFIX_BYTES, Prefix};
pub(crate) use outlet::PIECE_BYTES;
pub(crate) use precedence::{Ahead, Behind, Precedence};

use crate::server::account::{Borrower, Connection, Connections, Share, offloaded};
use crate::server::host::{Host, Listener, Socket};
use ending::Ending;
use open::Open;
use outlet::Outlet;
use socket::{CountedBody, CountedSocket};

/// A failed accept usually means no free descriptors, which trying at once would not mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

/// How long a connection has for its handshakes and its first request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// How long it then has to take its leave.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long requests that are told to give up have to do so, before connections are closed.
const SHEDDING_TIME: Duration = Duration::from_millis(10);

/// How many calls of one connection begin before those of others have a turn.
const CALLS_PER_TURN: usize = 64;

/// The most that HTTP/1.1 buffers of a request's head or of a response.
const HTTP_1_BUFFER_BYTES: usize = 32 << 10;

/// How a port speaks HTTP/2. It answers pings however often they come.
pub(crate) struct Http {
    /// What a caller may send on one stream before the server has read it.
    pub stream_window_bytes: u32,
    /// The same, for all streams of a connection together.
    pub connection_window_bytes: u32,
    /// A connection keeps a buffer as large as the largest frame that it has had.
    pub frame_bytes: u32,
    /// Calls at one time on one connection.
    pub streams: u32,
    /// A connection that is silent for this long is pinged, and has as long again to answer.
    pub ping_interval: Duration,
    pub precedence: Option<Precedence>,
}

impl Http {
    fn builder(&self) -> Builder<TokioExecutor> {
        // A Date header would come from the real clock, and no run would repeat.
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).auto_date_header(false).max_buf_size(HTTP_1_BUFFER_BYTES);
        builder
            .http2()
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .initial_stream_window_size(self.stream_window_bytes)
            .initial_connection_window_size(self.connection_window_bytes)
            .max_frame_size(self.frame_bytes)
            .max_send_buf_size(4 * PIECE_BYTES)
            .max_concurrent_streams(self.streams)
            .max_pending_accept_reset_streams(self.streams as usize)
            .keep_alive_interval(self.ping_interval)
            .keep_alive_timeout(self.ping_interval);
        builder
    }
}

/// What a port serves, and what it may use for that.
pub(crate) struct Port {
    pub http: Http,
    pub routes: axum::Router,
    pub host: Arc<dyn Host>,
    pub connections: Arc<Connections>,
    pub responses: Arc<Share>,
}

impl Port {
    /// Serves until `closing`, then until the calls under way have ended. Dropping it cuts every connection.
    pub async fn serve(self, listener: Listener, closing: CancellationToken) {
        let Listener { address, mut sockets } = listener;
        let port = Arc::new(Self { routes: self.routes.with_state(()), ..self });
        let (builder, mut open) = (port.http.builder(), Open::new(address.clone(), port.connections.clone()));
        let mut overdraft = port.overdraft().boxed();
        loop {
            let socket = tokio::select! {
                biased;
                () = closing.cancelled() => break,
                () = &mut overdraft => {
                    open.close_largest();
                    overdraft = port.overdraft().boxed();
                    continue;
                }
                Some(()) = open.reap() => continue,
                socket = sockets.next() => socket,
            };
            match socket {
                Some(Ok(socket)) => {
                    if open.make_room().await {
                        let connection = port.connections.open(port.http.stream_window_bytes as usize);
                        open.add(
                            connection.clone(),
                            port.converse(socket, connection, &builder, closing.child_token()),
                        );
                    }
                }
                Some(Err(error)) => {
                    tracing::warn!(address, %error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
                None => break,
            }
        }
        drop(sockets);
        while open.reap().await.is_some() {}
    }

    /// Waits until the connections have held too much, and the requests that could give up have done so.
    async fn overdraft(&self) {
        self.connections.overdrawn.notified().await;
        for _ in 0..2 {
            if self.connections.used_bytes() > self.connections.bytes {
                self.connections.shedding.notify_waiters();
                sleep(SHEDDING_TIME).await;
            }
        }
    }

    fn converse(
        self: &Arc<Self>,
        socket: Box<dyn Socket>,
        connection: Arc<Connection>,
        builder: &Builder<TokioExecutor>,
        closing: CancellationToken,
    ) -> BoxFuture<'static, ()> {
        let socket = TokioIo::new(CountedSocket::new(socket, connection.clone()));
        let (port, caller, burst) = (self.clone(), connection.clone(), Arc::new(()));
        let behind = Behind::default();
        let service = service_fn(move |mut request| {
            port.http.precedence.inspect(|precedence| precedence.mark(&mut request, &behind));
            in_turn(burst.clone(), port.answer(request, &caller))
        });
        let served = builder.serve_connection(socket, service).into_owned();
        Box::pin(async move {
            let mut served = pin!(served);
            let silence = async {
                sleep(FIRST_REQUEST_TIMEOUT).await;
                !connection.usage().has_called
            };
            let result = tokio::select! {
                biased;
                result = served.as_mut() => result,
                () = closing.cancelled() => {
                    served.as_mut().graceful_shutdown();
                    served.await
                }
                true = silence => {
                    served.as_mut().graceful_shutdown();
                    match timeout(GOODBYE_TIMEOUT, served.as_mut()).await {
                        Ok(result) => result,
                        // A first request has crossed the goodbye.
                        Err(_) if connection.usage().has_called => served.await,
                        Err(_) => Ok(()),
                    }
                }
            };
            if let Err(error) = result {
                tracing::debug!(%error, "a connection has broken");
            }
        })
    }

    fn answer(
        self: &Arc<Self>,
        request: http::Request<Incoming>,
        connection: &Arc<Connection>,
    ) -> impl Future<Output = Result<http::Response<Outlet>, Infallible>> + Send + use<> {
        let header_bytes =
            request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let (port, borrower) = (self.clone(), Borrower::new(connection, header_bytes));
        let mut ending = Ending::of(request.uri());
        let request = request.map(|body| CountedBody::new(body, connection.clone()));
        let response = offloaded(self.host.clone(), borrower.clone(), self.routes.clone().oneshot(request));
        response.map(move |response| {
            let response = response?;
            let is_grpc = has_grpc_content(response.headers());
            ending.iter_mut().for_each(|ending| ending.note(response.headers()));
            Ok(response.map(|body| Outlet::new(body, is_grpc, &port, borrower, ending)))
        })
    }
}

/// Lets other connections be served between the parts of a burst of calls. Each call that has yet to begin holds a
/// clone of its connection's `burst`.
fn in_turn<T>(burst: Arc<()>, call: impl Future<Output = T>) -> impl Future<Output = T> {
    let turns = Arc::strong_count(&burst) / CALLS_PER_TURN;
    async move {
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
        drop(burst);
        call.await
    }
}

pub(crate) fn has_grpc_content(headers: &http::HeaderMap) -> bool {
    headers
        .get(http::header::CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}
