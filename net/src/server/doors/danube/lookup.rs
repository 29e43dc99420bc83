//! `TopicLookup`, by which an edge learns where to send a topic's messages. Every node takes every topic.

use std::task::{Context, Poll};

use http::Uri;
use http::uri::Scheme;
use quorlog_core::failure::Reason;
use quorlog_core::logs::LogRef;
use quorlog_proto::danube::discovery_server::Discovery;
use quorlog_proto::danube::topic_lookup_response::LookupType;
use quorlog_proto::danube::{TopicLookupRequest, TopicLookupResponse};
use tonic::server::NamedService;
use tonic::{Request, Response, Status};
use tower::Service;

use super::Door;
use crate::server::doors::feed::status;

#[tonic::async_trait]
impl Discovery for Door {
    async fn topic_lookup(
        &self,
        request: Request<TopicLookupRequest>,
    ) -> Result<Response<TopicLookupResponse>, Status> {
        let url = self.url(request.extensions().get());
        let (call, TopicLookupRequest { request_id, topic }) = self.begin(request);
        match call.lookup(&LogRef::existing(topic)).await {
            Ok(_) => {}
            Err(failure) if failure.reason() == Some(Reason::Invalid) => {
                return Err(Status::not_found(failure.to_string()));
            }
            Err(failure) => return Err(status(failure)),
        }
        Ok(Response::new(TopicLookupResponse {
            request_id,
            response_type: LookupType::Connect.into(),
            connect_url: url.clone(),
            broker_url: url,
            proxy: false,
        }))
    }
}

impl Door {
    /// A stock edge cannot use TLS. One that has dialled `http` and reached a port with TLS has come through a tunnel,
    /// and must go on using that.
    fn url(&self, dialled: Option<&Uri>) -> String {
        let tunnel = dialled.filter(|uri| uri.scheme() == Some(&Scheme::HTTP)).and_then(Uri::authority);
        let address = &self.local.config().client_address;
        match (self.has_tls, tunnel) {
            (false, _) => format!("http://{address}"),
            (true, Some(tunnel)) => format!("http://{tunnel}"),
            (true, None) => format!("https://{address}"),
        }
    }
}

/// Puts each request's URI among its extensions, as tonic shows a method only those and the headers.
#[derive(Clone)]
pub(super) struct WithUri<S>(pub S);

impl<S: NamedService> NamedService for WithUri<S> {
    const NAME: &'static str = S::NAME;
}

impl<S: Service<http::Request<Body>>, Body> Service<http::Request<Body>> for WithUri<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> S::Future {
        let uri = request.uri().clone();
        request.extensions_mut().insert(uri);
        self.0.call(request)
    }
}
