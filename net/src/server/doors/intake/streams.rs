//! Streams of messages that go around tonic, and keep no buffer from one message to the next.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use hyper::body::Frame;
use parking_lot::Mutex;
use prost::Message;
use quorlog_core::failure::{Reason, Refusal};
use tonic::body::Body;
use tonic::{Request, Response, Status, Streaming};

use super::arrival::Arrival;
use super::{Held, Unclaimed};
use crate::server::account::Charge;
use crate::server::port::{PIECE_BYTES, PREFIX_BYTES};

/// The messages of a request. It ends at its first error. Dropping [`Incoming::message`] loses nothing.
pub(in crate::server::doors) struct Incoming<T> {
    messages: BoxStream<'static, Result<(T, Held), Status>>,
    /// For the last message. A door that asks for the next one is done with it.
    held: Held,
}

/// The same request, with a stream that holds room for each message.
pub(in crate::server::doors) fn incoming<T: Message + Default + 'static>(
    mut request: Request<Streaming<T>>,
) -> Request<Incoming<T>> {
    let unclaimed: Arc<Unclaimed> =
        request.extensions_mut().remove().expect("every door is behind the intake");
    let (arrival, status) =
        (unclaimed.arrival.lock().take().expect("tonic has read nothing"), unclaimed.status);
    let messages = stream::try_unfold(arrival, async |mut arrival: Arrival| {
        let Some((message, held)) = arrival.next().await? else { return Ok(None) };
        let message = T::decode(message).map_err(|error| Reason::Invalid.refusal(error.to_string()))?;
        Ok::<_, Refusal>(Some(((message, held), arrival)))
    });
    let messages =
        messages.map(move |message| message.map_err(|refusal| status(refusal.into()))).fuse().boxed();
    request.map(|_| Incoming { messages, held: Held::default() })
}

impl<T> Incoming<T> {
    /// The next message, or `None` if the client has said that there are no more.
    pub async fn message(&mut self) -> Result<Option<T>, Status> {
        self.next().await.transpose()
    }

    /// For a door that works on several messages at once: each comes with its room.
    pub fn with_room(self) -> BoxStream<'static, Result<(T, Held), Status>> {
        self.messages
    }
}

impl<T> Stream for Incoming<T> {
    type Item = Result<T, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.held = Held::default();
        let next = ready!(self.messages.poll_next_unpin(context));
        Poll::Ready(next.map(|next| {
            let message;
            (message, self.held) = next?;
            Ok(message)
        }))
    }
}

/// The body that takes the place of tonic's.
#[derive(Clone)]
struct Outgoing(Arc<Mutex<Body>>);

/// A response that streams `messages`.
pub(in crate::server::doors) fn outgoing<T: Message + 'static>(
    messages: impl Stream<Item = Result<T, Status>> + Send + 'static,
) -> Response<BoxStream<'static, Result<T, Status>>> {
    let body = Body::new(Encoded { messages: Some(messages.boxed()), end: None });
    let mut response = Response::new(stream::empty().boxed());
    response.extensions_mut().insert(Outgoing(Arc::new(Mutex::new(body))));
    response
}

pub(super) fn with_outgoing(mut response: http::Response<Body>) -> http::Response<Body> {
    if let Some(Outgoing(body)) = response.extensions_mut().remove() {
        *response.body_mut() = std::mem::take(&mut *body.lock());
    }
    response
}

struct Encoded<T> {
    messages: Option<BoxStream<'static, Result<T, Status>>>,
    /// What follows the last message.
    end: Option<Status>,
}

impl<T: Message> hyper::body::Body for Encoded<T> {
    type Data = Bytes;
    type Error = Status;

    /// Messages that are ready together share a frame.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let mut frame = Vec::new();
        while frame.len() < PIECE_BYTES
            && let Some(Poll::Ready(next)) =
                self.messages.as_mut().map(|messages| messages.poll_next_unpin(context))
        {
            match next.transpose() {
                Ok(Some(message)) => {
                    let length = message.encoded_len();
                    frame.reserve(PREFIX_BYTES + length);
                    frame.put_u8(0);
                    frame.put_u32(length as u32);
                    message.encode(&mut frame).expect("a vector has room");
                }
                end => (self.messages, self.end) = (None, Some(end.err().unwrap_or_else(|| Status::ok("")))),
            }
        }
        if !frame.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(frame.into()))));
        }
        if self.messages.is_some() {
            return Poll::Pending;
        }
        let mut trailers = http::HeaderMap::new();
        Poll::Ready(
            self.end.take().map(|end| end.add_header(&mut trailers).map(|()| Frame::trailers(trailers))),
        )
    }
}

/// `body`, which keeps `charge` for as long as it lasts.
pub(super) fn keeping(body: Body, charge: Charge) -> Body {
    Body::new(Keeping { body, _charge: charge })
}

struct Keeping {
    body: Body,
    _charge: Charge,
}

impl hyper::body::Body for Keeping {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
