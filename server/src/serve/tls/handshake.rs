//! A socket whose TLS handshake is made as it is first used.
//!
//! So a caller that is silent in its handshake is a connection like any other: the port counts it, and closes it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use quorlog_net::server::host::Socket;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(super) enum Handshaking {
    Pending(BoxFuture<'static, io::Result<Box<dyn Socket>>>),
    Done(Box<dyn Socket>),
}

impl Handshaking {
    fn poll_with<T>(
        &mut self,
        context: &mut Context<'_>,
        poll: impl FnOnce(Pin<&mut Box<dyn Socket>>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        loop {
            match self {
                Self::Done(socket) => return poll(Pin::new(socket), context),
                Self::Pending(handshake) => {
                    let socket = ready!(handshake.poll_unpin(context));
                    *handshake = ready(Err(io::ErrorKind::NotConnected.into())).boxed();
                    *self = Self::Done(socket?);
                }
            }
        }
    }
}

impl AsyncRead for Handshaking {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_with(context, |socket, context| socket.poll_read(context, buffer))
    }
}

impl AsyncWrite for Handshaking {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_with(context, |socket, context| socket.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_with(context, |socket, context| socket.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_with(context, |socket, context| socket.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_with(context, |socket, context| socket.poll_shutdown(context))
    }
}
