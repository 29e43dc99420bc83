//! Moves an endless call, such as a subscription, to another node when its own cannot serve.
//!
//! Silence is normal on such a call, so it cannot be timed out. Keep-alives find a dead node; a live node that is cut
//! off from the others is found by asking it, whenever the call has been quiet. That wait and the tries of an outage
//! are kept here between polls, so that a caller which never waits for long still fails over, or learns that it cannot.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use quorlog_proto::native::StatusRequest;
use quorlog_proto::native::cluster_client::ClusterClient;
use tokio::time::{Instant, sleep};

use super::Error;
use super::error::Failure;
use super::nodes::{Link, Nodes};
use super::retry::{Effect, Tries, once};

/// A future that outlasts a cancelled wait for it. The lock only lets threads share its owner.
type Kept<T> = Mutex<BoxFuture<'static, T>>;

/// `T` is what opening the call gives.
pub(super) struct Failover<T> {
    nodes: Arc<Nodes>,
    /// Since when the call has been quiet, and the wait for its node to say that it cannot serve.
    quiet: Option<(Instant, Kept<Failure>)>,
    /// How the call broke, until opening begins.
    broken: Option<(Arc<Link>, Failure)>,
    opening: Option<Kept<Result<(T, Tries), Error>>>,
    /// The tries that opened the call, until it has proved itself.
    outage: Option<Tries>,
}

impl<T: Send + 'static> Failover<T> {
    pub fn new(nodes: Arc<Nodes>) -> Self {
        Self { nodes, quiet: None, broken: None, opening: None, outage: None }
    }

    /// Returns once the node says that it cannot serve. Pass that on to [`Failover::note_break`].
    pub async fn until_unready(&mut self, link: &Arc<Link>) -> Failure {
        let begin = || (Instant::now(), until_unready(self.nodes.clone(), link.clone()).boxed().into());
        self.quiet.get_or_insert_with(begin).1.get_mut().await
    }

    /// The call has given something, which ends any outage.
    pub fn note_answer(&mut self) {
        (self.quiet, self.outage) = (None, None);
    }

    pub fn note_break(&mut self, link: Arc<Link>, failure: Failure) {
        let config = &self.nodes.config;
        let lasted = |(since, _): (Instant, _)| since.elapsed() >= config.patience.min(config.timeout / 3);
        // A call that lasted ends an outage. One that broke at once does not, so that pauses grow.
        if self.quiet.take().is_some_and(lasted) {
            self.outage = None;
        }
        self.broken = Some((link, failure));
    }

    /// Opens the call with `open`, unless an earlier wait has begun to.
    pub async fn open(
        &mut self,
        open: impl FnOnce(&mut Tries) -> BoxFuture<'_, Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let opening = self.opening.get_or_insert_with(|| {
            let mut tries = self.outage.take().unwrap_or_else(|| Tries::new(&self.nodes, Effect::Read));
            let broken = self.broken.take();
            let opening = async move {
                if let Some((link, failure)) = broken {
                    tries.recover(&link, failure).await?;
                }
                Ok((open(&mut tries).await?, tries))
            };
            opening.boxed().into()
        });
        let opened = opening.get_mut().await;
        self.opening = None;
        let (call, tries) = opened?;
        self.outage = Some(tries);
        Ok(call)
    }
}

async fn until_unready(nodes: Arc<Nodes>, link: Arc<Link>) -> Failure {
    loop {
        sleep(nodes.config.patience).await;
        let until = Instant::now() + nodes.config.patience;
        let status = once(&nodes, &link, Effect::Status, until, |attempt| async move {
            ClusterClient::new(attempt.channel()).status(attempt.request(StatusRequest {})).await
        });
        if let Ok(status) = status.await.map(tonic::Response::into_inner)
            && !status.ready
        {
            return Failure::Unavailable(status.health);
        }
    }
}
