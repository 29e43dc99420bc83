//! Counts the bytes of requests that a connection has received and no call has read.
//!
//! HTTP/2 buffers them up to its windows, and does not say how much it holds. So they are added as their frames
//! come from the socket, and taken off as calls read them.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::server::account::Connection;
use crate::server::host::Socket;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADER_BYTES: usize = 9;
const DATA: u8 = 0;

/// What a buffered frame takes beside its bytes.
const FRAME_OVERHEAD_BYTES: usize = 256;

fn buffered_bytes(frame_bytes: usize) -> usize {
    if frame_bytes == 0 { 0 } else { FRAME_OVERHEAD_BYTES + frame_bytes }
}

/// Follows the frames of HTTP/2.
#[derive(Default)]
struct Frames {
    /// How much of the preface has been passed.
    preface_bytes: usize,
    is_http_1: bool,
    header: [u8; HEADER_BYTES],
    header_bytes: usize,
    /// What is left of the present frame.
    left_bytes: usize,
}

impl Frames {
    /// What the data frames that begin in `bytes` will take.
    fn pass(&mut self, mut bytes: &[u8]) -> usize {
        let mut data_bytes = 0;
        while !self.is_http_1 {
            let skipped = self.left_bytes.min(bytes.len());
            (bytes, self.left_bytes) = (&bytes[skipped..], self.left_bytes - skipped);
            let Some(&byte) = bytes.split_off_first() else { break };
            if let Some(&expected) = PREFACE.get(self.preface_bytes) {
                (self.is_http_1, self.preface_bytes) = (byte != expected, self.preface_bytes + 1);
                continue;
            }
            self.header[self.header_bytes] = byte;
            self.header_bytes = (self.header_bytes + 1) % HEADER_BYTES;
            if self.header_bytes == 0 {
                let [high, middle, low, kind, ..] = self.header;
                self.left_bytes = u32::from_be_bytes([0, high, middle, low]) as usize;
                data_bytes += if kind == DATA { buffered_bytes(self.left_bytes) } else { 0 };
            }
        }
        data_bytes
    }
}

pub(super) struct CountedSocket {
    socket: Box<dyn Socket>,
    connection: Arc<Connection>,
    frames: Frames,
}

impl CountedSocket {
    pub fn new(socket: Box<dyn Socket>, connection: Arc<Connection>) -> Self {
        Self { socket, connection, frames: Frames::default() }
    }
}

impl AsyncRead for CountedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        let data_bytes = self.frames.pass(&buffer.filled()[before..]);
        self.connection.receive(data_bytes);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for CountedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

/// The body of a request.
pub(super) struct CountedBody {
    body: Incoming,
    connection: Arc<Connection>,
}

impl CountedBody {
    pub fn new(body: Incoming, connection: Arc<Connection>) -> Self {
        connection.open_request();
        Self { body, connection }
    }
}

impl Body for CountedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            self.connection.consume(buffered_bytes(data.len()));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for CountedBody {
    fn drop(&mut self) {
        self.connection.close_request();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_data_frames_count_however_the_bytes_are_cut() {
        let mut bytes = PREFACE.to_vec();
        for (kind, length) in [(4, 0), (1, 30), (DATA, 5), (DATA, 0), (8, 4), (DATA, 16_384)] {
            bytes.extend(&u32::to_be_bytes(length)[1..]);
            bytes.extend([kind, 0, 0, 0, 0, 1]);
            bytes.resize(bytes.len() + length as usize, 0);
        }
        for chunk_bytes in [1, 2, 7, 1000, bytes.len()] {
            let mut frames = Frames::default();
            let counted: usize = bytes.chunks(chunk_bytes).map(|chunk| frames.pass(chunk)).sum();
            assert_eq!(counted, 5 + 16_384 + 2 * FRAME_OVERHEAD_BYTES);
        }
        assert_eq!(Frames::default().pass(&[b"POST / HTTP/1.1\r\n\r\n", &bytes[..]].concat()), 0);
    }
}
