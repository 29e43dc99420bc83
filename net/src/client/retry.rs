//! Trying a call on one node after another, until it is answered or its deadline passes.
//!
//! Every node is tried once without a pause, and then again with growing pauses. A write whose try went
//! unanswered stays in doubt: a later refusal says nothing about that try, so it is reported as unknown.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::error::{Code, Error, Failure};
use super::nodes::{Link, Nodes};
use super::shortcut::Shortcut;

const FIRST_PAUSE: Duration = Duration::from_millis(16);

/// Whether an unanswered try matters to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It does not: failure is always a refusal.
    Read,
    /// It may have changed something. The call must be safe to repeat.
    Write,
    /// It may yet change something, and would undo a later call if it landed after it. So there is no other try.
    WriteOnce,
}

/// One try on one node.
pub(crate) struct Attempt {
    channel: Channel,
    authorization: Option<AsciiMetadataValue>,
    timeout: Duration,
    pub(super) shortcut: Arc<Shortcut>,
}

impl Attempt {
    /// The connection, for a generated client.
    pub(crate) fn channel(&self) -> Channel {
        self.channel.clone()
    }

    /// A request for a call with one answer, with the token and this try's time-out.
    pub(crate) fn request<T>(&self, message: T) -> Request<T> {
        let mut request = self.stream_request(message);
        request.set_timeout(self.timeout);
        request
    }

    /// A request for a stream, which outlives the try that opens it and so carries no time-out.
    pub(crate) fn stream_request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        request
    }
}

/// What one call has been through.
pub(super) struct Tries<'a> {
    nodes: &'a Nodes,
    effect: Effect,
    pub(super) deadline: Instant,
    failures: usize,
    silences: usize,
    in_doubt: bool,
    /// The last word from each node.
    causes: BTreeMap<usize, String>,
}

impl<'a> Tries<'a> {
    pub(super) fn new(nodes: &'a Nodes, effect: Effect) -> Self {
        let deadline = Instant::now() + nodes.config.timeout;
        Self { nodes, effect, deadline, failures: 0, silences: 0, in_doubt: false, causes: BTreeMap::new() }
    }

    /// How long to wait for one node. It grows, so that a cluster that is merely slow gets to answer.
    pub(super) fn patience(&self) -> Duration {
        let config = &self.nodes.config;
        match self.nodes.count() {
            1 => config.timeout,
            count => config.patience.min(config.timeout / 3) * (1 + self.silences / count) as u32,
        }
    }

    /// When to stop waiting for an answer that is asked for now.
    pub(super) fn wait_until(&self) -> Instant {
        self.deadline.min(Instant::now() + self.patience())
    }

    /// Tries until a node answers, and tells which did.
    pub(super) async fn run<T, Answer>(
        &mut self,
        mut attempt: impl FnMut(Attempt) -> Answer,
    ) -> Result<(T, Arc<Link>), Error>
    where
        Answer: Future<Output = Result<T, Status>>,
    {
        loop {
            let link = self.nodes.link();
            match once(self.nodes, &link, self.wait_until(), &mut attempt).await {
                Ok(answer) => return Ok((answer, link)),
                Err(failure) => self.recover(&link, failure).await?,
            }
        }
    }

    /// Takes note of a failure. It returns when the next try is due, or with the call's error.
    pub(super) async fn recover(&mut self, link: &Arc<Link>, failure: Failure) -> Result<(), Error> {
        self.in_doubt |= self.effect != Effect::Read && failure.leaves_doubt();
        let hopeless = matches!(failure, Failure::Rejected(_));
        let cause = match failure {
            Failure::Refused(refusal) => {
                // Damage belongs to one node; every other verdict is the cluster's.
                if refusal.code != Code::Damaged || self.failures + 1 >= self.nodes.count() {
                    let error = Error::Refused(refusal);
                    return Err(if self.in_doubt { error.doubted() } else { error });
                }
                refusal.message
            }
            Failure::Silent => {
                self.silences += 1;
                let earlier = self.causes.remove(&link.node);
                earlier.unwrap_or_else(|| "no answer in time; it may be stopped or have no quorum".into())
            }
            Failure::Unavailable(cause) | Failure::Lost(cause) | Failure::Rejected(cause) => cause,
        };
        self.causes.insert(link.node, cause);
        self.nodes.abandon(link);
        self.failures += 1;
        let round = self.failures / self.nodes.count();
        if hopeless && round > 0 || self.in_doubt && self.effect == Effect::WriteOnce {
            return Err(self.exhausted());
        }
        if round > 0 {
            let pause = self.nodes.backoff(FIRST_PAUSE, round as u32 - 1);
            sleep_until(self.deadline.min(Instant::now() + pause)).await;
        }
        if Instant::now() >= self.deadline { Err(self.exhausted()) } else { Ok(()) }
    }

    fn exhausted(&self) -> Error {
        let addresses = &self.nodes.config.addresses;
        let causes: Vec<_> =
            self.causes.iter().map(|(&node, cause)| format!("{}: {cause}", addresses[node])).collect();
        let message = format!("no node could serve the call ({})", causes.join("; "));
        if self.in_doubt {
            Error::OutcomeUnknown(message)
        } else {
            Error::refused(Code::Unavailable, message)
        }
    }
}

/// One try on `link`.
pub(super) async fn once<T, Answer>(
    nodes: &Nodes,
    link: &Link,
    until: Instant,
    attempt: impl FnOnce(Attempt) -> Answer,
) -> Result<T, Failure>
where
    Answer: Future<Output = Result<T, Status>>,
{
    let channel = timeout_at(until, nodes.channel(link))
        .await
        .map_err(|_| Failure::Unavailable("cannot connect in time".into()))??;
    let timeout = until.saturating_duration_since(Instant::now());
    let (authorization, shortcut) = (nodes.authorization.clone(), link.shortcut.clone());
    let answer = attempt(Attempt { channel, authorization, timeout, shortcut });
    Ok(timeout_at(until, answer).await.map_err(|_| Failure::Silent)??)
}
