//! What a client is told before it starts.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use quorlog_model::DEFAULT_APPEND_BYTES;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

pub(super) trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

pub(super) type Connector =
    Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Box<dyn Connection>>> + Send + Sync>;

/// The settings of a [`super::Client`].
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(super) addresses: Vec<String>,
    pub(super) token: Option<String>,
    pub(super) timeout: Duration,
    pub(super) patience: Duration,
    pub(super) append_bytes: usize,
    pub(super) streams: usize,
    pub(super) seed: Option<u64>,
    pub(super) connector: Connector,
}

impl Config {
    /// The defaults, for nodes at these `HOST:PORT` addresses. They are tried in the order given.
    pub fn new(addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            addresses: addresses.into_iter().map(Into::into).collect(),
            token: None,
            timeout: Duration::from_secs(10),
            patience: Duration::from_secs(3),
            append_bytes: DEFAULT_APPEND_BYTES,
            streams: 64,
            seed: None,
            connector: erased(connect_tcp),
        }
    }

    /// Sends this bearer token with every call.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// How long a call may take, retries included. The default is 10 s, and the most is a day.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST), ..self }
    }

    /// How long a node may be silent before the next is tried. The default is 3 s, and the most is a day.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience: patience.clamp(Duration::from_millis(1), LONGEST), ..self }
    }

    /// The largest append to send. The default is the servers' default, 32 MiB.
    pub fn append_bytes(self, append_bytes: usize) -> Self {
        Self { append_bytes, ..self }
    }

    /// How many logs get a session and a stream of their own for [`super::Client::append`]. The default is 64. Appends
    /// to further logs share one stream, and need no session.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams: streams.min(Semaphore::MAX_PERMITS), ..self }
    }

    /// Draws session names and pauses from `seed`. Two clients of one cluster must never share a seed.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Opens connections with `connect`, which is given an address, rather than over plain TCP.
    pub fn connector<Connecting, Stream>(
        self,
        connect: impl Fn(String) -> Connecting + Send + Sync + 'static,
    ) -> Self
    where
        Connecting: Future<Output = io::Result<Stream>> + Send + 'static,
        Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    {
        Self { connector: erased(connect), ..self }
    }
}

/// Keeps sums of instants and durations from overflowing.
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

fn erased<Connecting, Stream>(connect: impl Fn(String) -> Connecting + Send + Sync + 'static) -> Connector
where
    Connecting: Future<Output = io::Result<Stream>> + Send + 'static,
    Stream: Connection + 'static,
{
    Arc::new(move |address| {
        connect(address).map(|stream| Ok(Box::new(stream?) as Box<dyn Connection>)).boxed()
    })
}

pub(super) async fn connect_tcp(address: String) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
