//! The Connect protocol, for each native RPC that takes one message.
//!
//! A request is turned into the gRPC request of the same path, and its response is turned back, by the descriptors
//! alone. So it passes the same guard and the same intake, and a new RPC needs no code here.

mod reply;

use std::convert::Infallible;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{HeaderValue, Method, StatusCode, header};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor};
use quorlog_core::failure::{Failure, Reason, Refusal};
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::{Service, ServiceExt};

use super::{Screen, begin, content_type};
use crate::server::call::Local;
use crate::server::doors::intake::Posted;
use crate::server::doors::native;
use crate::server::port::{PREFIX_BYTES, has_grpc_content};
use crate::wire::status_of;

const PACKAGE: &str = "quorlog.v1.";

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(quorlog_proto::DESCRIPTORS).expect("the descriptors are compiled in")
});

/// How a call's messages travel.
#[derive(Clone, Copy)]
struct Format {
    is_json: bool,
    /// Whether each message follows a flag and a length, as in the protocol's streams.
    is_enveloped: bool,
}

impl Format {
    fn of(content_type: &str) -> Option<Self> {
        let (is_json, is_enveloped) = match content_type {
            "application/json" => (true, false),
            "application/proto" => (false, false),
            "application/connect+json" => (true, true),
            "application/connect+proto" => (false, true),
            _ => return None,
        };
        Some(Self { is_json, is_enveloped })
    }

    /// Beyond the protocol, a stream that is asked for in bare JSON comes as JSON Lines, which curl can show.
    fn suits(self, method: &MethodDescriptor) -> bool {
        if method.is_server_streaming() { self.is_enveloped || self.is_json } else { !self.is_enveloped }
    }
}

/// A gRPC service that, if it is native, also takes Connect's requests.
#[derive(Clone)]
pub(in crate::server::doors) struct Connect<S> {
    service: S,
    screen: Screen,
}

impl<S> Connect<S> {
    pub fn new(service: S, screen: Screen) -> Self {
        Self { service, screen }
    }
}

impl<S: NamedService> NamedService for Connect<S> {
    const NAME: &'static str = S::NAME;
}

type Answer = BoxFuture<'static, Result<http::Response<Body>, Infallible>>;

/// A service behind its guard.
trait Grpc:
    Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future = Answer>
    + Send
    + 'static
{
}

impl<S> Grpc for S where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future = Answer>
        + Send
        + 'static
{
}

impl<S: Grpc + NamedService + Clone> Service<http::Request<Body>> for Connect<S> {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Answer;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Answer {
        if has_grpc_content(request.headers()) || !S::NAME.starts_with(PACKAGE) {
            return self.service.call(request);
        }
        let service = self.service.clone();
        screened(self.screen.clone(), request, Box::new(move |request| service.oneshot(request).boxed()))
    }
}

/// Makes the gRPC call. It is boxed so that all services share the code below.
type Forward = Box<dyn FnOnce(http::Request<Body>) -> Answer + Send>;

fn screened(screen: Screen, request: http::Request<Body>, forward: Forward) -> Answer {
    Box::pin(async move {
        let format = Format::of(&content_type(request.headers()));
        let response = if request.method() == Method::POST && format.is_none() {
            unsupported()
        } else {
            let request = request.map(axum::body::Body::new);
            screen.pass(request, |request| answer(&screen.local, format, request, forward)).await
        };
        Ok(response.map(Body::new))
    })
}

fn unsupported() -> Response {
    let advice = "send application/json or application/proto, and for a stream application/connect+json or \
                  application/connect+proto\n";
    (StatusCode::UNSUPPORTED_MEDIA_TYPE, advice).into_response()
}

async fn answer(
    local: &Local,
    format: Option<Format>,
    request: axum::extract::Request,
    forward: Forward,
) -> Response {
    let Some(format) = format.filter(|_| request.method() == Method::POST) else {
        return (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response();
    };
    let method = match find(request.uri().path()) {
        Some(method) if method.is_client_streaming() => {
            return reply::failure(
                format,
                &Status::unimplemented("this method takes a stream, which needs gRPC"),
            );
        }
        Some(method) if format.suits(&method) => method,
        Some(_) => return unsupported(),
        None => return reply::failure(format, &Status::unimplemented("quorlog does not serve this method")),
    };
    match translate(local, format, &method, request).await {
        Ok(request) => {
            let Ok(response) = forward(request).await;
            reply::translate(format, &method, response).await
        }
        Err(failure) => reply::failure(format, &status_of(native::error(&failure))),
    }
}

fn find(path: &str) -> Option<MethodDescriptor> {
    let (service, method) = path.strip_prefix('/')?.split_once('/')?;
    let service = POOL.get_service_by_name(service).filter(|found| found.full_name() == service)?;
    service.methods().find(|found| found.name() == method)
}

async fn translate(
    local: &Local,
    format: Format,
    method: &MethodDescriptor,
    request: axum::extract::Request,
) -> Result<http::Request<Body>, Failure> {
    let (mut head, body) = request.into_parts();
    head.headers.remove("grpc-encoding");
    if let Some(timeout) = head.headers.get("connect-timeout-ms") {
        let Some(ms) = timeout.to_str().ok().and_then(|ms| ms.parse::<u64>().ok()) else {
            return Reason::Invalid.refuse("the header connect-timeout-ms must be a whole number");
        };
        head.headers.insert("grpc-timeout", HeaderValue::try_from(format!("{ms}m")).expect("it is ASCII"));
    }
    begin(local, head.headers.clone()).await?;
    let mut posted = Posted::read(local, head.uri.path(), &head, Body::new(body)).await?;
    let encoding = if format.is_enveloped {
        let is_compressed = open_envelope(&mut posted)?;
        head.headers.get("connect-content-encoding").filter(|_| is_compressed)
    } else {
        head.headers.get(header::CONTENT_ENCODING)
    };
    posted.inflate(encoding).await?;
    let message = if format.is_json {
        posted.reserve_for_json().await?;
        from_json(method.input(), &posted.bytes)?.into()
    } else {
        posted.bytes.clone()
    };
    Ok(posted.into_grpc(head, &message))
}

/// Leaves the one message of a stream's request, and says whether it is compressed.
fn open_envelope(posted: &mut Posted) -> Result<bool, Refusal> {
    match posted.bytes.split_first_chunk() {
        Some((&[flag @ (0 | 1), a, b, c, d], rest)) if u32::from_be_bytes([a, b, c, d]) as usize == rest.len() => {
            posted.bytes = posted.bytes.slice(PREFIX_BYTES..);
            Ok(flag == 1)
        }
        _ => Reason::Invalid.refuse(
            "the request is not one message after its flag and its length; with the content type application/json, \
             it needs neither",
        ),
    }
}

/// An unknown field is refused, since dropping a misspelt condition would store what it should stop.
fn from_json(kind: MessageDescriptor, json: &[u8]) -> Result<Vec<u8>, Refusal> {
    if json.is_empty() {
        return Ok(Vec::new());
    }
    let mut parser = serde_json::Deserializer::from_slice(json);
    let parsed =
        DynamicMessage::deserialize(kind.clone(), &mut parser).and_then(|it| parser.end().map(|()| it));
    parsed.map(|message| message.encode_to_vec()).or_else(|error| {
        Reason::Invalid.refuse(format!(
            "the request is not the JSON of a {}: {:.300}",
            kind.name(),
            error.to_string()
        ))
    })
}
