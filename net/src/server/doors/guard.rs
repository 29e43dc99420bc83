//! Turns away callers with no valid token before their request is read, and ends the response of one whose
//! token is revoked. What a valid token may do is checked by [`Call`].

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use hyper::body::Frame;
use quorlog_core::failure::Failure;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::server::NamedService;
use tower::{Service, ServiceExt};

use crate::server::call::{Call, Local};

/// Where a door's clients put their token.
#[derive(Clone, Copy)]
pub(super) struct TokenIn {
    /// Finds it in the headers.
    pub headers: fn(&MetadataMap) -> Option<String>,
    /// Methods that the guard lets pass: they are public, or find their token in a message.
    pub except: &'static [&'static str],
}

/// `authorization: Bearer TOKEN`, on every method.
pub(super) const BEARER: TokenIn =
    TokenIn { headers: |headers| bearer(headers).map(str::to_owned), except: &[] };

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
        let method = request.uri().path().rsplit('/').next().unwrap_or_default();
        if self.local.config().root_token.is_none() || self.token_in.except.contains(&method) {
            return self.service.call(request);
        }
        let headers = MetadataMap::from_headers(request.headers().clone());
        let call = Call::new(&self.local, &headers, (self.token_in.headers)(&headers).as_deref());
        let (service, status) = (self.service.clone(), self.status);
        Box::pin(async move {
            if let Err(failure) = call.authenticate().await {
                return Ok(status(failure).into_http());
            }
            let response = service.oneshot(request).await?;
            let Some(revocation) = call.revocation() else { return Ok(response) };
            let revocation = revocation.map(status).boxed();
            Ok(response.map(|body| Body::new(UntilRevoked(Some((body, revocation))))))
        })
    }
}

/// A response that ends with an error when its caller's token is revoked.
struct UntilRevoked(Option<(Body, BoxFuture<'static, Status>)>);

impl hyper::body::Body for UntilRevoked {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some((body, revocation)) = &mut self.0 else { return Poll::Ready(None) };
        let Poll::Ready(status) = revocation.poll_unpin(context) else {
            return Pin::new(body).poll_frame(context);
        };
        self.0 = None;
        // Without details, a client takes the writes that it has in flight to be in doubt, as they are.
        let status = Status::with_metadata(status.code(), status.message(), status.metadata().clone());
        let mut trailers = http::HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|(body, _)| body.is_end_stream())
    }
}
