//! Turns away callers with no valid token before their request is read, and ends the response of one whose
//! token is revoked. What a valid token may do is checked by [`Call`].
//!
//! It also turns away what is not gRPC, and has not been made into it by `web`. A page from anywhere can make a
//! browser post to a server with no tokens, but not over HTTP/2 with gRPC's content type.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::{self, BoxFuture};
use futures::{FutureExt, TryFutureExt};
use hyper::body::Frame;
use quorlog_core::failure::Failure;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::server::NamedService;
use tower::{Service, ServiceExt};

use crate::server::account::Borrower;
use crate::server::call::{Call, Local};
use crate::server::port::has_grpc_content;

/// Where a door's clients put their token.
#[derive(Clone, Copy)]
pub(super) struct TokenIn {
    /// Makes the call of whoever has sent these headers.
    pub headers: fn(&Local, &MetadataMap) -> Call,
    /// Methods that the guard lets pass: they are public, or find their token in a message.
    pub except: &'static [&'static str],
    /// Methods whose clients take a refusal as final. They wait while the node cannot judge a token.
    pub patient: &'static [&'static str],
}

/// `authorization: Bearer TOKEN`, on every method.
pub(super) const BEARER: TokenIn = TokenIn {
    headers: |local, headers| Call::new(local, headers, bearer(headers)),
    except: &[],
    patient: &[],
};

pub(super) fn bearer(headers: &MetadataMap) -> Option<&str> {
    let (scheme, token) = headers.get("authorization")?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// A gRPC service whose callers need a token.
#[derive(Clone)]
pub(super) struct Guard<S> {
    service: S,
    local: Local,
    token_in: TokenIn,
    status: fn(Failure) -> Status,
}

impl<S> Guard<S> {
    pub fn new(service: S, local: Local, token_in: TokenIn, status: fn(Failure) -> Status) -> Self {
        Self { service, local, token_in, status }
    }
}

impl<S: NamedService> NamedService for Guard<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Guard<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>
        + Clone
        + Send
        + 'static,
    S: Service<http::Request<Body>, Future = BoxFuture<'static, Result<http::Response<Body>, Infallible>>>,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        if !is_grpc(&request) {
            let mut response = http::Response::new(Body::empty());
            *response.status_mut() = http::StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return future::ok(response).boxed();
        }
        let method = request.uri().path().rsplit('/').next().unwrap_or_default();
        if self.token_in.except.contains(&method) {
            return self.service.call(request);
        }
        let headers = MetadataMap::from_headers(request.headers().clone());
        let (begin, status) = (self.token_in.headers, self.status);
        let is_patient = self.token_in.patient.contains(&method);
        if self.local.is_open() && !is_patient {
            trust_caller();
            let call = begin(&self.local, &headers);
            return self
                .service
                .call(request)
                .map_ok(move |response| until_revoked(response, &call, status))
                .boxed();
        }
        let (service, local) = (self.service.clone(), self.local.clone());
        Box::pin(async move {
            let begin = || begin(&local, &headers);
            let call = if is_patient {
                Call::authenticate_patiently(begin).await
            } else {
                Call::authenticate(begin).await
            };
            match call {
                Ok(call) => {
                    trust_caller();
                    Ok(until_revoked(service.oneshot(request).await?, &call, status))
                }
                Err(failure) => Ok(status(failure).into_http()),
            }
        })
    }
}

/// Lets the current call send messages of full size. It has shown a valid token, or needs none.
pub(super) fn trust_caller() {
    Borrower::current().inspect(|borrower| borrower.trust());
}

fn is_grpc(request: &http::Request<Body>) -> bool {
    request.version() == http::Version::HTTP_2 && has_grpc_content(request.headers())
}

fn until_revoked(
    response: http::Response<Body>,
    call: &Call,
    status: fn(Failure) -> Status,
) -> http::Response<Body> {
    let Some(revocation) = call.revocation() else { return response };
    response.map(|body| Body::new(UntilRevoked { open: Some((body, revocation)), is_new: true, status }))
}

/// A response that ends with an error when its caller's token is revoked.
///
/// An answer that is ready at once goes out whole, since its call was allowed. That call may have made the
/// cluster's first token, or revoked its own.
struct UntilRevoked {
    open: Option<(Body, BoxFuture<'static, Failure>)>,
    /// Whether it has never been polled.
    is_new: bool,
    status: fn(Failure) -> Status,
}

impl hyper::body::Body for UntilRevoked {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let is_new = std::mem::take(&mut self.is_new);
        let Some((body, revocation)) = &mut self.open else { return Poll::Ready(None) };
        let frame = Pin::new(body).poll_frame(context);
        let may_pass = match &frame {
            Poll::Ready(Some(Ok(frame))) => is_new || frame.is_trailers(),
            other => other.is_ready(),
        };
        if may_pass {
            return frame;
        }
        let Poll::Ready(failure) = revocation.poll_unpin(context) else { return frame };
        self.open = None;
        let status = (self.status)(failure);
        // Without details, a client takes the writes that it has in flight to be in doubt, as they are.
        let status = Status::with_metadata(status.code(), status.message(), status.metadata().clone());
        let mut trailers = http::HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.open.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }
}
