//! One end of a TCP connection in the stack tier, with the network's faults between it and turmoil.
//!
//! Turmoil's TCP never sends again what a partition dropped. Real TCP does, so here a cut link only holds
//! back what it carries, and it is the product's own time-outs that end the connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::TcpStream;

use crate::Dice;
use crate::network::{Link, Network};
use crate::process::Process;
use crate::runtime::{self, sleep_ms, unless};
use crate::world::{Stage, World};

/// Who holds one end.
#[derive(Clone)]
pub(crate) struct End {
    pub world: Arc<World>,
    /// `None` for a client.
    pub process: Option<Arc<Process>>,
    pub dice: Dice,
}

pub(crate) struct Wire {
    stream: TcpStream,
    end: End,
    /// From the other end to this one.
    link: Link,
    /// The link's count of disconnections when it was made.
    disconnections: u32,
    /// It breaks once it has read this much, unless the faults are over by then.
    pub bytes_left: usize,
    reading_waits: Option<BoxFuture<'static, ()>>,
    writing_waits: Option<BoxFuture<'static, ()>>,
}

fn is_open(network: &Network, link: Link) -> bool {
    !network.is_cut(link) && !network.is_clogged(link)
}

impl End {
    fn index(&self) -> usize {
        self.process.as_ref().map_or(self.world.machines.len(), |process| process.machine().index)
    }

    fn is_paused(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.is_paused())
    }

    async fn awake(self) {
        if let Some(process) = self.process {
            process.awake().await;
        }
    }

    /// Connects to a `HOST:PORT`, once both directions of the link are open.
    pub async fn connect(self, address: String) -> io::Result<Wire> {
        let (name, port) = address.split_once(':').ok_or(io::ErrorKind::InvalidInput)?;
        let port: u16 = port.parse().map_err(io::Error::other)?;
        let to = self.world.machines.iter().position(|machine| machine.name == name);
        let (from, to) = (self.index(), to.ok_or(io::ErrorKind::HostUnreachable)?);
        self.world
            .network
            .until(|network| is_open(network, (from, to)) && is_open(network, (to, from)))
            .await;
        let stream = TcpStream::connect((runtime::address(to), port)).await?;
        Ok(self.hold(stream, to))
    }

    /// Takes up a connection with the host `other`.
    pub fn hold(self, stream: TcpStream, other: usize) -> Wire {
        let link = (other, self.index());
        let disconnections = self.world.network.peek().disconnections(link);
        Wire {
            stream,
            end: self,
            link,
            disconnections,
            bytes_left: usize::MAX,
            reading_waits: None,
            writing_waits: None,
        }
    }
}

impl Wire {
    fn check(&self) -> io::Result<()> {
        let is_dead = self.end.process.as_ref().is_some_and(|process| !process.is_alive());
        if is_dead
            || self.bytes_left == 0
            || self.end.world.network.peek().disconnections(self.link) != self.disconnections
        {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Ok(())
    }
}

fn poll_wait(wait: &mut Option<BoxFuture<'static, ()>>, context: &mut Context<'_>) -> Poll<()> {
    if let Some(waiting) = wait {
        ready!(waiting.poll_unpin(context));
    }
    *wait = None;
    Poll::Ready(())
}

impl AsyncRead for Wire {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let wire = self.get_mut();
        loop {
            wire.check()?;
            ready!(poll_wait(&mut wire.reading_waits, context));
            if !wire.end.is_paused() && is_open(&wire.end.world.network.peek(), wire.link) {
                break;
            }
            let (end, link) = (wire.end.clone(), wire.link);
            wire.reading_waits = Some(Box::pin(async move {
                end.world.network.until(|network| is_open(network, link)).await;
                end.awake().await;
            }));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut wire.stream).poll_read(context, buffer))?;
        let End { world, dice, .. } = &wire.end;
        if world.stage() == Stage::Faults {
            let count = wire.bytes_left.min(buffer.filled().len() - before);
            buffer.set_filled(before + count);
            wire.bytes_left -= count;
        }
        world.trace(&buffer.filled()[before..]);
        // A connection loses no bytes, so loss and delay both show as a stall.
        let delay_ms = {
            let network = world.network.peek();
            network.delay_ms(dice) + if dice.chance(network.loss_percent) { world.beats(1) / 2 } else { 0 }
        };
        if delay_ms > 0 {
            let world = world.clone();
            wire.reading_waits = Some(Box::pin(async move {
                unless(world.reached(Stage::Majority), sleep_ms(delay_ms)).await;
            }));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let wire = self.get_mut();
        if wire.end.is_paused() {
            wire.writing_waits.get_or_insert_with(|| wire.end.clone().awake().boxed());
        }
        ready!(poll_wait(&mut wire.writing_waits, context));
        wire.check()?;
        Pin::new(&mut wire.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
