//! Notices a server that answers a plain connection in TLS, which HTTP/2 reports only as a malformed frame.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::config::Connection;

/// The type of a TLS record that holds an alert. A server's first HTTP/2 frame is short, and so starts with 0.
const TLS_ALERT: u8 = 21;

/// The first byte that a server has sent.
#[derive(Clone, Default)]
pub(super) struct Greeting(Arc<OnceLock<u8>>);

impl Greeting {
    /// The same connection, whose first byte is noted here.
    pub(super) fn listen_to(&self, connection: Box<dyn Connection>) -> impl Connection + use<> {
        Overheard { connection, greeting: self.clone() }
    }

    pub(super) fn is_tls(&self) -> bool {
        self.0.get() == Some(&TLS_ALERT)
    }
}

struct Overheard {
    connection: Box<dyn Connection>,
    greeting: Greeting,
}

impl AsyncRead for Overheard {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.connection).poll_read(context, buffer))?;
        if let Some(&first) = buffer.filled().get(start) {
            self.greeting.0.get_or_init(|| first);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Overheard {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.connection).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.connection.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.connection).poll_shutdown(context)
    }
}
