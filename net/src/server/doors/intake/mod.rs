//! Stands between HTTP and tonic, so that no message of any door is decoded without room.
//!
//! A message's length is read first: one that is too large is refused by the limit's name, and a large one waits for
//! room while its sender is held back. Then it is inflated if need be (`gzip`), and what it will take once decoded is
//! worked out (`cost`), checked and borrowed (`arrival`).
//!
//! The body of a request that is not gRPC takes the same steps as a [`Posted`].
//!
//! tonic keeps the largest buffer of a stream for as long as the stream lasts, in both directions. So it decodes and
//! encodes only single messages. A door reads a stream through [`incoming`], and sends one through [`outgoing`].

mod arrival;
mod cost;
mod gzip;
mod posted;
mod streams;

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::{self, BoxFuture};
use futures::{FutureExt, Stream, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use quorlog_core::failure::{Failure, Refusal};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::Service;

pub(super) use arrival::Held;
pub(super) use cost::prepare;
pub(super) use posted::Posted;
pub(super) use streams::{Incoming, incoming, outgoing};

use crate::server::account::Borrower;
use crate::server::call::Local;
use crate::server::port::Messages;
use arrival::Arrival;
use cost::Method;

/// A gRPC service whose requests are watched.
#[derive(Clone)]
pub(super) struct Intake<S> {
    service: S,
    local: Local,
    status: fn(Failure) -> Status,
    is_public: bool,
}

impl<S> Intake<S> {
    pub fn new(service: S, local: Local, status: fn(Failure) -> Status) -> Self {
        Self { service, local, status, is_public: false }
    }

    /// For a service that needs no token.
    pub fn public(service: S, local: Local) -> Self {
        Self { service, local, status: super::feed::status, is_public: true }
    }
}

impl<S: NamedService> NamedService for Intake<S> {
    const NAME: &'static str = S::NAME;
}

/// A request's messages. They go to the door if it asks for them, and otherwise to tonic.
struct Unclaimed {
    arrival: Mutex<Option<Arrival>>,
    /// For the last message that tonic has been given.
    held: Mutex<Held>,
    status: fn(Failure) -> Status,
}

impl<S> Service<http::Request<Body>> for Intake<S>
where
    S: Service<axum::extract::Request, Response = http::Response<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let Some(method) = Method::at(head.uri.path()) else {
            return future::ok(Status::unimplemented("quorlog does not serve this method").into_http())
                .boxed();
        };
        let borrower = Borrower::current().expect("a port polls each request as a call");
        let arrival = Arrival {
            messages: Messages::new(body, borrower.clone()),
            local: self.local.clone(),
            method,
            is_gzip: gzip::take_header(&mut head.headers),
            is_public: self.is_public,
            is_posted: head.extensions.get::<posted::HasRoom>().is_some(),
            count: 0,
            unbroken_bytes: 0,
        };
        let unclaimed = Arc::new(Unclaimed {
            arrival: Mutex::new(Some(arrival)),
            held: Mutex::default(),
            status: self.status,
        });
        if method.has_request_stream || method.is_relayed {
            head.extensions.insert(unclaimed.clone());
        }
        let body = axum::body::Body::from_stream(unclaimed.clone().frames());
        let respond = move |response| {
            let response = streams::with_outgoing(response);
            let held = std::mem::take(&mut *unclaimed.held.lock());
            if !method.has_response_stream || held.room.bytes() == 0 {
                return response;
            }
            // A stream keeps its query for as long as it lasts, which may be too long to make others wait.
            let charge = borrower.connection().charge(held.room.bytes());
            response.map(|body| streams::keeping(body, charge))
        };
        self.service.call(http::Request::from_parts(head, body)).map_ok(respond).boxed()
    }
}

/// The room of a request that waits for another client, for the door to give back once it has passed that on. The other
/// client may need the room for its own requests before it can answer.
pub(super) fn relayed<T>(request: &mut tonic::Request<T>) -> Held {
    let unclaimed: Arc<Unclaimed> =
        request.extensions_mut().remove().expect("every door is behind the intake");
    std::mem::take(&mut *unclaimed.held.lock())
}

impl Unclaimed {
    /// The messages as tonic reads them.
    fn frames(self: Arc<Self>) -> impl Stream<Item = Result<Bytes, Status>> {
        let status = self.status;
        let messages =
            stream::try_unfold((self, None), async |(this, arrival): (Arc<Self>, Option<Arrival>)| {
                let Some(mut arrival) = arrival.or_else(|| this.arrival.lock().take()) else {
                    return Ok(None);
                };
                // A call with one message reads to the end before it starts, and holds the message until it answers.
                if arrival.method.has_request_stream {
                    *this.held.lock() = Held::default();
                }
                let Some((message, held)) = arrival.next().await? else { return Ok(None) };
                *this.held.lock() = held;
                let prefix = Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes()].concat());
                Ok::<_, Refusal>(Some((
                    stream::iter([Ok::<_, Refusal>(prefix), Ok(message)]),
                    (this, Some(arrival)),
                )))
            });
        messages.try_flatten().map_err(move |refusal| status(refusal.into()))
    }
}
