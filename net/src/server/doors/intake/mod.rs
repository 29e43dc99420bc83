//! Stands between HTTP and tonic, and watches the bytes of every request.
//!
//! - tonic reports a cancelled request stream as one that ended cleanly, which would commit half of a
//!   transaction. Here anything but the client's own end of stream becomes an error.
//! - tonic buffers a message whole before a door sees it. Here its length is read first: one that is too
//!   large is refused by the limit's name, and a large one waits for room while its sender is held back.
//! - tonic would inflate a compressed message with no room taken for it. Here that is done first (`gzip`).

mod framing;
mod gzip;

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt, stream};
use hyper::body::Body as _;
use quorlog_core::failure::{Failure, Reason, Refusal};
use tokio::sync::oneshot;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::Service;

use self::framing::{Framing, Passed};
use crate::server::call::Local;
use crate::server::driver::Room;

/// A message up to this size needs no room to arrive: it is small beside its stream's window.
pub(super) const SMALL_MESSAGE_BYTES: usize = 64 << 10;

/// How long the sender of a large message may be silent in the middle of it, while it holds room.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

/// A gRPC service whose requests are watched.
#[derive(Clone)]
pub(super) struct Intake<S> {
    service: S,
    local: Local,
    status: fn(Failure) -> Status,
}

impl<S> Intake<S> {
    pub fn new(service: S, local: Local, status: fn(Failure) -> Status) -> Self {
        Self { service, local, status }
    }
}

impl<S: NamedService> NamedService for Intake<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Intake<S>
where
    S: Service<axum::extract::Request, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let is_gzip = gzip::take_header(request.headers_mut());
        let (keep_first, first_room) = oneshot::channel();
        let (local, status) = (self.local.clone(), self.status);
        let request = request.map(|body| {
            let chunks =
                stream::try_unfold(Arrival::new(body, local, keep_first), move |arrival| async move {
                    if is_gzip { Box::pin(arrival.next_inflated()).await } else { arrival.next_chunk().await }
                });
            axum::body::Body::from_stream(chunks.map_err(move |refusal| status(refusal.into())))
        });
        // A unary call reads its request to the end before it starts, and holds the message until it answers.
        self.service.call(request).inspect(move |_| drop(first_room)).boxed()
    }
}

/// A request's body, on its way to tonic.
struct Arrival {
    body: Body,
    local: Local,
    framing: Framing,
    /// Received, and not yet passed on.
    held: Bytes,
    /// For the large message that is being passed on.
    room: Option<Arc<Room>>,
    keep_first: Option<oneshot::Sender<Arc<Room>>>,
}

impl Arrival {
    fn new(body: Body, local: Local, keep_first: oneshot::Sender<Arc<Room>>) -> Self {
        let (framing, held) = Default::default();
        Self { body, local, framing, held, room: None, keep_first: Some(keep_first) }
    }

    /// tonic asks for more only when it has no whole message left, so the door is done with those before.
    async fn next_chunk(mut self) -> Result<Option<(Bytes, Self)>, Refusal> {
        if !self.framing.is_in_large_message() {
            self.room = None;
        }
        while self.held.is_empty() {
            let Some(chunk) = self.receive().await? else { return Ok(None) };
            self.held = chunk;
        }
        loop {
            match self.framing.pass(&self.held) {
                Passed::Bytes(count) => return Ok(Some((self.held.split_to(count), self))),
                Passed::NothingBefore { message_bytes } => self.admit(message_bytes).await?,
            }
        }
    }

    async fn receive(&mut self) -> Result<Option<Bytes>, Refusal> {
        let frame = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context));
        let frame = match self.room {
            None => frame.await,
            Some(_) => tokio::time::timeout(STALL_TIMEOUT, frame).await.map_err(|_| {
                Reason::Unavailable
                    .refusal("the client fell silent in the middle of a message; send it again")
            })?,
        };
        match frame {
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            None if self.body.is_end_stream() => Ok(None),
            None | Some(Err(_)) => {
                Reason::Unavailable.refuse("the request was cancelled, or its connection broke")
            }
        }
    }

    fn check_size(&self, message_bytes: usize) -> Result<(), Refusal> {
        if message_bytes > self.local.message_bytes() {
            let limits = self.local.limits();
            return Reason::LimitExceeded.refuse(format!(
                "the request is too large: it has {message_bytes} bytes, and the limit max-append-bytes is {} \
                 (for one event, max-event-bytes is {}); split it",
                limits.append_bytes, limits.event_bytes
            ));
        }
        Ok(())
    }

    async fn admit(&mut self, message_bytes: usize) -> Result<(), Refusal> {
        self.check_size(message_bytes)?;
        // Once as it is received, and once as it is decoded.
        let room = Arc::new(self.local.reserve(2 * message_bytes).await?);
        if let Some(keep_first) = self.keep_first.take() {
            drop(keep_first.send(room.clone()));
        }
        self.room = Some(room);
        Ok(())
    }
}
