//! A gRPC response, as Connect has it.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;

use axum::Json;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bytes::{Buf, Bytes};
use futures::stream;
use http::{StatusCode, header};
use hyper::body::Body as _;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};
use serde_json::{Value, json};
use tonic::body::Body;
use tonic::{Code, Status};

use super::{Format, POOL};
use crate::server::account::{HEAVY_BYTES, Heavy};
use crate::server::port::PREFIX_BYTES;
use crate::wire::error_in;

const ERROR_TYPE: &str = "quorlog.v1.Error";

const MESSAGE: u8 = 0;
const END_OF_STREAM: u8 = 2;

/// The messages of a gRPC response.
struct Messages {
    body: Body,
    /// Whole messages, as every door puts only those in a frame.
    unread: Bytes,
}

impl Messages {
    /// The next message, or else the status at the end.
    async fn next(&mut self) -> Result<Bytes, Status> {
        while self.unread.is_empty() {
            let frame = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context)).await;
            let cut_short = || Status::unknown("the response ended with no status");
            self.unread = frame.ok_or_else(cut_short)??.into_data().map_err(|frame| {
                frame.trailers_ref().and_then(Status::from_header_map).unwrap_or_else(cut_short)
            })?;
        }
        self.unread.advance(1);
        let length = self.unread.get_u32() as usize;
        let message = self.unread.split_to(length);
        if self.unread.is_empty() {
            self.unread = Bytes::new();
        }
        Ok(message)
    }
}

pub(super) async fn translate(
    format: Format,
    method: &MethodDescriptor,
    response: http::Response<Body>,
) -> Response {
    if let Some(status) = Status::from_header_map(response.headers()) {
        return failure(format, &status);
    }
    let (mut messages, kind) =
        (Messages { body: response.into_body(), unread: Bytes::new() }, method.output());
    if !method.is_server_streaming() {
        return match messages.next().await {
            Ok(message) => respond(format, false, encode(format, &kind, message).await.into()),
            Err(status) => failure(format, &status),
        };
    }
    let frames = stream::unfold(Some((messages, kind)), move |open| async move {
        let (mut messages, kind) = open?;
        let (frame, open) = match messages.next().await {
            Ok(message) => {
                (frame(format, MESSAGE, encode(format, &kind, message).await), Some((messages, kind)))
            }
            Err(status) if status.code() == Code::Ok && !format.is_enveloped => return None,
            Err(status) => (last_frame(format, &status), None),
        };
        Some((Ok::<_, Infallible>(frame), open))
    });
    respond(format, true, axum::body::Body::from_stream(frames))
}

/// The response to a call that has failed before its first message.
pub(super) fn failure(format: Format, status: &Status) -> Response {
    if format.is_enveloped {
        return respond(format, true, last_frame(format, status).into());
    }
    let code = StatusCode::from_u16(words(status.code()).1).expect("it has three digits");
    (code, Json(describe(status))).into_response()
}

fn respond(format: Format, is_stream: bool, body: axum::body::Body) -> Response {
    let kind = match (format.is_enveloped, format.is_json) {
        (true, true) => "application/connect+json",
        (true, false) => "application/connect+proto",
        (false, true) if is_stream => "application/x-ndjson",
        (false, true) => "application/json",
        (false, false) => "application/proto",
    };
    ([(header::CONTENT_TYPE, kind)], body).into_response()
}

async fn encode(format: Format, kind: &MessageDescriptor, message: Bytes) -> Vec<u8> {
    if !format.is_json {
        return message.into();
    }
    let _heavy = if message.len() > HEAVY_BYTES / 8 { Some(Heavy::begin().await) } else { None };
    let mut json = Vec::with_capacity(message.len());
    to_json(kind.clone(), message, &mut serde_json::Serializer::new(&mut json));
    json
}

/// Fields with their default value are written too, so that position 0 does not look like no position.
fn to_json<S: serde::Serializer>(kind: MessageDescriptor, message: Bytes, output: S) -> S::Ok {
    let message = DynamicMessage::decode(kind, message).expect("the door has encoded it as this type");
    let options = SerializeOptions::new().skip_default_fields(false);
    message.serialize_with_options(output, &options).expect("every native message has a JSON form")
}

fn frame(format: Format, flag: u8, mut message: Vec<u8>) -> Vec<u8> {
    if !format.is_enveloped {
        message.push(b'\n');
        return message;
    }
    let mut prefix = [flag; PREFIX_BYTES];
    prefix[1..].copy_from_slice(&(message.len() as u32).to_be_bytes());
    [&prefix[..], &message].concat()
}

fn last_frame(format: Format, status: &Status) -> Vec<u8> {
    let end = if status.code() == Code::Ok { json!({}) } else { json!({ "error": describe(status) }) };
    frame(format, END_OF_STREAM, end.to_string().into())
}

/// The detail is the node's verdict. As over gRPC, an error without one says nothing of whether a write was stored.
fn describe(status: &Status) -> Value {
    let detail = error_in(status).map(|error| {
        let (bytes, kind) = (error.encode_to_vec(), POOL.get_message_by_name(ERROR_TYPE).expect("it is compiled in"));
        let value = STANDARD_NO_PAD.encode(&bytes);
        json!({ "type": ERROR_TYPE, "value": value, "debug": to_json(kind, bytes.into(), serde_json::value::Serializer) })
    });
    json!({ "code": words(status.code()).0, "message": status.message(), "details": Vec::from_iter(detail) })
}

/// The protocol's name for a code, and its HTTP status.
fn words(code: Code) -> (&'static str, u16) {
    match code {
        Code::Cancelled => ("canceled", 499),
        Code::Ok | Code::Unknown => ("unknown", 500),
        Code::InvalidArgument => ("invalid_argument", 400),
        Code::DeadlineExceeded => ("deadline_exceeded", 504),
        Code::NotFound => ("not_found", 404),
        Code::AlreadyExists => ("already_exists", 409),
        Code::PermissionDenied => ("permission_denied", 403),
        Code::ResourceExhausted => ("resource_exhausted", 429),
        Code::FailedPrecondition => ("failed_precondition", 400),
        Code::Aborted => ("aborted", 409),
        Code::OutOfRange => ("out_of_range", 400),
        Code::Unimplemented => ("unimplemented", 501),
        Code::Internal => ("internal", 500),
        Code::Unavailable => ("unavailable", 503),
        Code::DataLoss => ("data_loss", 500),
        Code::Unauthenticated => ("unauthenticated", 401),
    }
}
