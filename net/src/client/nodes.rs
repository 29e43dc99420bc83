//! The addresses of a cluster, and the connection to the one in use.
//!
//! All calls share one [`Link`]. The first call to give up on it replaces it with a link to the next
//! address; later ones find that done, so many failures of one node move the client only one step.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures::future::join_all;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};

use super::affiliation::{self, Affiliation};
use super::config::Config;
use super::error::{Code, Error, Failure, Mismatch, Refusal, root_cause};
use super::greeting::Greeting;
use super::retry::Effect;
use super::shortcut::Shortcuts;
use super::tls::NotTls;

/// What one stream may have unread.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
/// Far larger, so that streams nobody reads do not stop the others.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const FRAME_BYTES: u32 = 1 << 20;
/// The longest that a client's first call waits for the other nodes to name their cluster.
const SURVEY_WAIT: Duration = Duration::from_millis(500);

pub(super) struct Nodes {
    pub(super) config: Config,
    pub(super) authorization: Option<AsciiMetadataValue>,
    endpoints: Vec<Endpoint>,
    link: Mutex<Arc<Link>>,
    random: Mutex<fastrand::Rng>,
    /// The id of the cluster that the client began with.
    cluster: OnceCell<String>,
    /// Set once that cluster has been seen at version 2 or later.
    pub(super) has_version_2: AtomicBool,
    /// See [`Config::streams`].
    pub(super) streams: Semaphore,
}

/// One connection to one node, made by the first call that needs it.
pub(super) struct Link {
    /// An index into the addresses.
    pub(super) node: usize,
    channel: OnceCell<Result<Channel, Failure>>,
    greeting: Greeting,
    /// Set once the node is known to belong to the client's cluster.
    admitted: OnceCell<()>,
    pub(super) shortcuts: Arc<Shortcuts>,
}

impl Link {
    fn to(node: usize) -> Arc<Self> {
        let (channel, greeting, admitted, shortcuts) = Default::default();
        Arc::new(Self { node, channel, greeting, admitted, shortcuts })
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
        Ok(Self {
            streams: Semaphore::new(config.streams),
            config,
            authorization,
            endpoints,
            link: Mutex::new(Link::to(0)),
            random,
            cluster: OnceCell::new(),
            has_version_2: AtomicBool::new(false),
        })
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

    /// The connection of `link`, for a call with this `effect`.
    pub(super) async fn channel(&self, link: &Link, effect: Effect) -> Result<Channel, Failure> {
        let connected = link.channel.get_or_init(|| Box::pin(self.connect(link.node, &link.greeting)));
        let channel = connected.await.clone()?;
        match link.admitted.get_or_try_init(|| Box::pin(self.admit(link.node, channel.clone()))).await {
            Ok(()) => Ok(channel),
            Err(NotAdmitted::Pending(_)) if effect == Effect::Status => Ok(channel),
            Err(NotAdmitted::Pending(cause)) => Err(Failure::Unavailable(cause)),
            Err(NotAdmitted::Failed(_)) if link.greeting.is_tls() => Err(Failure::Misdirected(
                Mismatch::Tls,
                "it speaks TLS, and this client does not; give --tls-ca the authority of its certificate"
                    .into(),
            )),
            Err(NotAdmitted::Failed(failure)) => Err(failure),
        }
    }

    /// A channel that never connects again by itself, since another cluster's node may have the address by then.
    async fn connect(&self, node: usize, greeting: &Greeting) -> Result<Channel, Failure> {
        let Config { connector, patience, addresses, .. } = &self.config;
        let connection = timeout(*patience, connector(addresses[node].clone())).await;
        let connection =
            connection.map_err(|_| Failure::Unreached)?.map_err(|error| cannot_connect(&error))?;
        let mut connection = Some(TokioIo::new(greeting.listen_to(connection)));
        let dial = tower::service_fn(move |_| ready(connection.take().ok_or("the connection has closed")));
        self.endpoints[node].connect_with_connector(dial).await.map_err(|error| cannot_connect(&error))
    }

    async fn admit(&self, node: usize, channel: Channel) -> Result<(), NotAdmitted> {
        let id = match affiliation::ask(channel, self.authorization.clone()).await? {
            Affiliation::Member(id) => id,
            Affiliation::Pending(cause) => return Err(NotAdmitted::Pending(cause)),
            Affiliation::Untold => return Ok(()),
        };
        let own = self.cluster.get_or_try_init(|| self.survey(node, &id)).await?;
        if *own != id {
            let cause = format!("it belongs to cluster {id}, and this client began with cluster {own}");
            return Err(Failure::Misdirected(Mismatch::Cluster, cause).into());
        }
        Ok(())
    }

    /// Gives `id`, which is that of node `first`, unless another node soon names another cluster. One that
    /// answers too late for this is still asked before it gets a call.
    async fn survey(&self, first: usize, id: &str) -> Result<String, Failure> {
        let Config { addresses, patience, .. } = &self.config;
        // It must fit well within one try.
        let wait = SURVEY_WAIT.min(*patience / 2).min(self.config.timeout / 6);
        let ask = async |node| {
            affiliation::ask(self.connect(node, &Greeting::default()).await?, self.authorization.clone())
                .await
        };
        let others = (0..self.count()).filter(|&node| node != first);
        let answers = join_all(others.clone().map(|node| timeout(wait, ask(node)))).await;
        for (node, answer) in others.zip(answers) {
            if let Ok(Ok(Affiliation::Member(other))) = answer
                && other != id
            {
                let message = format!(
                    "the server list spans two clusters: {} belongs to cluster {id}, and {} to cluster {other}; \
                     list the nodes of only one",
                    addresses[first], addresses[node]
                );
                return Err(Failure::Refused(Refusal {
                    code: Code::FailedPrecondition,
                    message,
                    position: None,
                }));
            }
        }
        Ok(id.into())
    }

    /// A name that no other session has.
    pub(super) fn session_name(&self) -> String {
        format!("client-{:016x}", self.random.lock().u64(..))
    }

    /// An id that no other request has.
    pub(super) fn request_id(&self) -> String {
        format!("{:032x}", self.random.lock().u128(..))
    }

    /// A number that no other management call or series has.
    pub(super) fn call_number(&self) -> u64 {
        self.random.lock().u64(..)
    }

    /// A pause that doubles with `round`, with jitter so that clients do not return all at once.
    pub(super) fn backoff(&self, first: Duration, round: u32) -> Duration {
        let longest = first * (1 << round.min(5));
        longest.mul_f64(0.5 + self.random.lock().f64() / 2.0)
    }
}

enum NotAdmitted {
    /// The node does not know its cluster yet, for this reason.
    Pending(String),
    Failed(Failure),
}

impl From<Failure> for NotAdmitted {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

fn cannot_connect(error: &(dyn std::error::Error + 'static)) -> Failure {
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(cause) if cause.is::<NotTls>() => {
            Failure::Misdirected(Mismatch::Tls, format!("{cause}; leave out --tls-ca"))
        }
        _ => Failure::Unavailable(format!("cannot connect: {}", root_cause(error))),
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
