//! The way out for every response.
//!
//! What HTTP/2 has been given cannot be taken back. So it gets a response in small pieces, as the client takes them,
//! and the rest waits where an eviction can drop it. Each piece costs a copy and a system call, so a port that has
//! memory to spare gives it whole pages.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use futures::{StreamExt, stream};
use hyper::body::{Body, Frame, SizeHint};
use tonic::Status;

use super::Port;
use super::ending::Ending;
use crate::server::account::{Borrower, Charge, FREE_BYTES, HEAVY_BYTES, Offloaded, Room, Share};

pub(crate) const PIECE_BYTES: usize = 32 << 10;

const EVICTED: &str = "the client stopped reading while others waited for the memory that its response held (the \
                       limit is max-response-bytes); call again from the last event received";

type Framed = Result<Frame<Bytes>, axum::Error>;

pub(super) struct Outlet {
    borrower: Arc<Borrower>,
    responses: Arc<Share>,
    is_grpc: bool,
    /// If the response has a known length.
    left_bytes: Option<u64>,
    state: State,
    ending: Option<Box<Ending>>,
}

enum State {
    /// It waits for the door.
    Here(Box<Rest>),
    /// It waits for the client, and the borrower has the rest.
    Parked,
    Ended,
}

struct Rest {
    frames: Offloaded<Framed>,
    /// What is left of the last frame, and the room for it.
    unsent: Bytes,
    room: Vec<Room>,
}

/// Bytes that count against their connection until they have been written.
struct Piece {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Outlet {
    pub fn new(
        mut body: axum::body::Body,
        is_grpc: bool,
        port: &Port,
        borrower: Arc<Borrower>,
        ending: Option<Box<Ending>>,
    ) -> Self {
        let left_bytes = body.size_hint().exact();
        let state = if body.is_end_stream() {
            State::Ended
        } else {
            let frames = stream::poll_fn(move |context| Pin::new(&mut body).poll_frame(context)).boxed();
            let frames = Offloaded::new(port.host.clone(), borrower.clone(), frames);
            State::Here(Box::new(Rest { frames, unsent: Bytes::new(), room: Vec::new() }))
        };
        Self { borrower, responses: port.responses.clone(), is_grpc, left_bytes, state, ending }
    }

    /// Readers take room before they read. This covers any response that is larger than its call has room for.
    fn cover(&self, bytes: usize) -> Vec<Room> {
        let mut room = self.borrower.take_kept();
        if bytes > FREE_BYTES {
            let owner = self.borrower.owner();
            let uncovered_bytes = bytes.saturating_sub(self.responses.held_by(&owner));
            room.push(self.responses.force(Some(&owner), uncovered_bytes, Room::default()));
        }
        room
    }

    fn next_piece(&mut self, rest: &mut Rest, is_whole: bool) -> Bytes {
        // A slice would keep the whole of a large frame in memory.
        let bytes = if is_whole {
            std::mem::take(&mut rest.unsent)
        } else {
            let piece = Bytes::copy_from_slice(&rest.unsent[..rest.unsent.len().min(PIECE_BYTES)]);
            rest.unsent.advance(piece.len());
            piece
        };
        if rest.unsent.is_empty() {
            (rest.unsent, rest.room) = Default::default();
        }
        self.left_bytes = self.left_bytes.map(|left| left.saturating_sub(bytes.len() as u64));
        Bytes::from_owner(Piece { _charge: self.borrower.connection().charge(bytes.len()), bytes })
    }

    fn eviction(&self) -> Framed {
        let (status, mut trailers) = (Status::unavailable(EVICTED), http::HeaderMap::new());
        if self.is_grpc && status.add_header(&mut trailers).is_ok() {
            Ok(Frame::trailers(trailers))
        } else {
            Err(axum::Error::new(status))
        }
    }
}

impl Body for Outlet {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Framed>> {
        let mut rest = match std::mem::replace(&mut self.state, State::Ended) {
            State::Here(rest) => rest,
            State::Parked => match self.borrower.resume() {
                Some(rest) => rest.downcast().expect("only an outlet parks"),
                None => return Poll::Ready(Some(self.eviction())),
            },
            State::Ended => return Poll::Ready(None),
        };
        let mut is_whole = false;
        if rest.unsent.is_empty() {
            rest.unsent = match rest.frames.poll_next_unpin(context) {
                Poll::Ready(Some(Ok(frame))) if frame.is_data() => frame.into_data().unwrap_or_default(),
                Poll::Ready(last) => {
                    if let (Some(ending), Some(Ok(frame))) = (&mut self.ending, &last) {
                        frame.trailers_ref().into_iter().for_each(|trailers| ending.note(trailers));
                    }
                    return Poll::Ready(last);
                }
                Poll::Pending => {
                    self.state = State::Here(rest);
                    return Poll::Pending;
                }
            };
            self.ending.iter_mut().for_each(|ending| ending.has_responded = true);
            rest.room = self.cover(rest.unsent.len());
            // A batch of small messages ends a little past the size of a piece.
            let bytes = rest.unsent.len();
            is_whole = bytes <= PIECE_BYTES + FREE_BYTES
                || bytes <= HEAVY_BYTES && self.borrower.connection().can_spare(bytes);
        }
        let piece = self.next_piece(&mut rest, is_whole);
        self.borrower.park(rest);
        self.state = State::Parked;
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.state, State::Ended) || self.left_bytes == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left_bytes.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        // What is parked refers to its borrower, so it would never be freed.
        drop(self.borrower.resume());
    }
}
