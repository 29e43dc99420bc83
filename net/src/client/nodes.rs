//! The addresses of a cluster, and the connection to the one in use.
//!
//! All calls share one [`Link`]. The first call to give up on it replaces it with a link to the next
//! address; later ones find that done, so many failures of one node move the client only one step.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};

use super::config::Config;
use super::error::{Code, Error, Failure, root_cause};
use super::shortcut::Shortcut;

/// What one stream may have unread.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Far larger, so that streams nobody reads do not stop the others.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 1 << 20;

pub(super) struct Nodes {
    pub(super) config: Config,
    pub(super) authorization: Option<AsciiMetadataValue>,
    endpoints: Vec<Endpoint>,
    link: Mutex<Arc<Link>>,
    random: Mutex<fastrand::Rng>,
}

/// One connection to one node, made by the first call that needs it.
pub(super) struct Link {
    /// An index into the addresses.
    pub(super) node: usize,
    channel: OnceCell<Result<Channel, Failure>>,
    pub(super) shortcut: Arc<Shortcut>,
}

impl Link {
    fn to(node: usize) -> Arc<Self> {
        Arc::new(Self { node, channel: OnceCell::new(), shortcut: Arc::default() })
    }
}

impl Nodes {
    pub(super) fn new(config: Config) -> Result<Self, Error> {
        if config.addresses.is_empty() {
            return Err(Error::refused(Code::InvalidArgument, "no server address was given"));
        }
        let endpoints = config
            .addresses
            .iter()
            .map(|address| endpoint(address, config.patience))
            .collect::<Result<_, _>>()?;
        let authorization = config.token.as_deref().map(bearer).transpose()?;
        let seed = config.seed.map_or_else(getrandom::u64, Ok).map_err(|error| {
            Error::refused(Code::Unavailable, format!("the system gives no random numbers: {error}"))
        })?;
        let random = Mutex::new(fastrand::Rng::with_seed(seed));
        Ok(Self { config, authorization, endpoints, link: Mutex::new(Link::to(0)), random })
    }

    pub(super) fn count(&self) -> usize {
        self.endpoints.len()
    }

    pub(super) fn link(&self) -> Arc<Link> {
        self.link.lock().clone()
    }

    /// Moves on to the next address, unless another call has already left `link`.
    pub(super) fn abandon(&self, link: &Arc<Link>) {
        let mut current = self.link.lock();
        if Arc::ptr_eq(&current, link) {
            *current = Link::to((link.node + 1) % self.count());
        }
    }

    pub(super) async fn channel(&self, link: &Link) -> Result<Channel, Failure> {
        link.channel.get_or_init(|| Box::pin(self.connect(link.node))).await.clone()
    }

    async fn connect(&self, node: usize) -> Result<Channel, Failure> {
        let Config { connector, patience, .. } = self.config.clone();
        let address = self.config.addresses[node].clone();
        let dial = tower::service_fn(move |_| {
            let connecting = tokio::time::timeout(patience, connector(address.clone()));
            async move { io::Result::Ok(TokioIo::new(connecting.await??)) }
        });
        let connected = self.endpoints[node].connect_with_connector(dial).await;
        connected.map_err(|error| Failure::Unavailable(format!("cannot connect: {}", root_cause(&error))))
    }

    /// A name that no other session has.
    pub(super) fn session_name(&self) -> String {
        format!("client-{:016x}", self.random.lock().u64(..))
    }

    /// An id that no other request has.
    pub(super) fn request_id(&self) -> String {
        format!("{:032x}", self.random.lock().u128(..))
    }

    /// A number that no other management call has.
    pub(super) fn call_number(&self) -> u64 {
        self.random.lock().u64(..)
    }

    /// A pause that doubles with `round`, with jitter so that clients do not return all at once.
    pub(super) fn backoff(&self, first: Duration, round: u32) -> Duration {
        let longest = first * (1 << round.min(5));
        longest.mul_f64(0.5 + self.random.lock().f64() / 2.0)
    }
}

fn endpoint(address: &str, patience: Duration) -> Result<Endpoint, Error> {
    let invalid =
        || Error::refused(Code::InvalidArgument, format!("server address {address:?} is not HOST:PORT"));
    let authority: http::uri::Authority = address.parse().map_err(|_| invalid())?;
    if authority.port().is_none() || authority.host().is_empty() || address.contains('@') {
        return Err(invalid());
    }
    Ok(Endpoint::from_shared(format!("http://{authority}"))
        .map_err(|_| invalid())?
        .http2_keep_alive_interval(patience / 3)
        .keep_alive_timeout(patience)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES))
}

fn bearer(token: &str) -> Result<AsciiMetadataValue, Error> {
    let mut value = AsciiMetadataValue::try_from(format!("Bearer {token}"))
        .map_err(|_| Error::refused(Code::InvalidArgument, "the token holds a control character"))?;
    value.set_sensitive(true);
    Ok(value)
}
