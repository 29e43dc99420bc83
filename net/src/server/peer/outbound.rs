//! Sending. Each peer has two links, each a connection of its own, so that a heartbeat never queues
//! behind entries or a checkpoint.
//!
//! A link lives as long as its connection. The first message after its end starts the next one.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::{BoxFuture, ready};
use futures::{Stream, StreamExt};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use quorlog_core::node::Message;
use quorlog_proto::peer::Packet;
use quorlog_proto::peer::peer_client::PeerClient;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::{Channel, Endpoint};
use tower::BoxError;

use super::Inbox;
use crate::server::host::{Host, Socket};

type Connecting = BoxFuture<'static, Result<Channel, BoxError>>;

const CONTROL_QUEUE_KIB: usize = 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time between two tries to connect.
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// How long a dead link is remembered, so that one outage is logged once.
const FORGET_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Traffic {
    Control,
    Bulk,
}

impl Traffic {
    /// A queue that holds this much drops what comes. So a message of any size fits in a shorter one.
    fn queue_bytes(self, host: &dyn Host) -> usize {
        let control_bytes = host.size(CONTROL_QUEUE_KIB) << 10;
        match self {
            Self::Control => control_bytes,
            Self::Bulk => 32 * control_bytes,
        }
    }

    /// A ping waits behind whatever the connection has already taken.
    fn ping_timeout(self) -> Duration {
        match self {
            Self::Control => Duration::from_secs(2),
            Self::Bulk => Duration::from_secs(5),
        }
    }
}

/// The links to every address that the node sends to.
pub(crate) struct Links {
    host: Arc<dyn Host>,
    inbox: Arc<dyn Inbox>,
    links: BTreeMap<(Arc<str>, Traffic), Link>,
}

struct Link {
    queue: mpsc::UnboundedSender<Packet>,
    queued_bytes: Arc<AtomicUsize>,
    task: JoinHandle<()>,
    started: Instant,
    /// It passes from one link to the next.
    outage: Arc<Mutex<Outage>>,
}

/// The causes that have been logged since the peer was last reached. The first is often not the telling one.
#[derive(Default)]
struct Outage(Vec<String>);

impl Outage {
    const MOST_CAUSES: usize = 8;

    /// Notes `cause`, and says whether to log it.
    fn is_news(&mut self, cause: &String) -> bool {
        let is_news = self.0.len() < Self::MOST_CAUSES && !self.0.contains(cause);
        self.0.extend(is_news.then(|| cause.clone()));
        is_news
    }
}

impl Links {
    pub fn new(host: Arc<dyn Host>, inbox: Arc<dyn Inbox>) -> Self {
        Self { host, inbox, links: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    pub fn send(&mut self, to: Arc<str>, message: &Message) {
        let traffic = if message.is_bulk() { Traffic::Bulk } else { Traffic::Control };
        let key = (to, traffic);
        if self.links.get(&key).is_none_or(Link::has_ended) {
            let link = Link::start(self, key.0.clone(), traffic, self.links.get(&key));
            self.links.retain(|_, link| !link.has_ended() || link.started.elapsed() < FORGET_AFTER);
            self.links.insert(key.clone(), link);
        }
        let link = &self.links[&key];
        if link.queued_bytes.load(Relaxed) < traffic.queue_bytes(&*self.host) {
            let packet = Packet { message: message.encode().into() };
            link.queued_bytes.fetch_add(packet.message.len(), Relaxed);
            drop(link.queue.send(packet));
        }
    }
}

impl Link {
    fn start(links: &Links, address: Arc<str>, traffic: Traffic, before: Option<&Self>) -> Self {
        let (host, inbox, now) = (links.host.clone(), links.inbox.clone(), Instant::now());
        let started = before.map_or(now, |before| now.max(before.started + RECONNECT_PAUSE));
        let outage = before.map_or_else(Arc::default, |before| before.outage.clone());
        let (queue, packets) = mpsc::unbounded_channel::<Packet>();
        let queued_bytes = Arc::<AtomicUsize>::default();

        let unsent_bytes = queued_bytes.clone();
        let packets = UnboundedReceiverStream::new(packets).inspect(move |packet| {
            unsent_bytes.fetch_sub(packet.message.len(), Relaxed);
        });
        let logged = outage.clone();
        let task = tokio::spawn(async move {
            sleep_until(started).await;
            let Err(error) = carry(host, address.clone(), traffic, packets).await else { return };
            // The control link to the same peer tells of the outage.
            if traffic == Traffic::Bulk {
                return;
            }
            inbox.disconnected(address.clone());
            let mut logged = logged.lock();
            // Only a link that outlasted every time-out has shown that it worked.
            if started.elapsed() > CONNECT_TIMEOUT + PING_INTERVAL + traffic.ping_timeout() {
                *logged = Outage::default();
            }
            let cause = std::iter::successors(Some(&*error as &dyn Error), |&error| error.source()).last();
            let cause = cause.map(ToString::to_string).unwrap_or_default();
            if logged.is_news(&cause) {
                tracing::warn!(?address, ?cause, "cannot reach a peer; trying again");
            }
        });
        Self { queue, queued_bytes, task, started, outage }
    }

    fn has_ended(&self) -> bool {
        self.task.is_finished()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Connects, and sends `packets` until the connection fails.
async fn carry(
    host: Arc<dyn Host>,
    address: Arc<str>,
    traffic: Traffic,
    packets: impl Stream<Item = Packet> + Send + 'static,
) -> Result<(), BoxError> {
    let channel = timeout(CONNECT_TIMEOUT, connect(host, address, traffic)).await??;
    PeerClient::new(channel).send(packets).await?;
    Ok(())
}

fn connect(host: Arc<dyn Host>, address: Arc<str>, traffic: Traffic) -> Connecting {
    let endpoint = Endpoint::from_static("http://peer")
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(traffic.ping_timeout())
        .keep_alive_while_idle(true);
    Box::pin(async move { speak_over(host.connect(&address).await?, endpoint).await })
}

/// A channel that never connects again by itself: that is the next link's job.
pub(crate) fn speak_over(socket: impl Socket + 'static, endpoint: Endpoint) -> Connecting {
    let mut socket = Some(TokioIo::new(socket));
    let connector =
        tower::service_fn(move |_: http::Uri| ready(socket.take().ok_or("the connection has closed")));
    Box::pin(async move { Ok(endpoint.connect_with_connector(connector).await?) })
}

#[cfg(test)]
mod tests {
    use super::Outage;

    #[test]
    fn an_outage_logs_each_of_its_first_causes_once() {
        let mut outage = Outage::default();
        let news = ["broken pipe", "broken pipe", "UnknownCA"].map(|cause| outage.is_news(&cause.into()));
        assert_eq!(news, [true, false, true]);
        let more = (0..100).filter(|n| outage.is_news(&n.to_string())).count();
        assert_eq!(more, Outage::MOST_CAUSES - 2);
    }
}
