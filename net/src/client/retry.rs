//! Trying a call on one node after another, until it is answered or its deadline passes.
//!
//! Every node is tried once without a pause, and then again with growing pauses. A write whose try went
//! unanswered stays in doubt: a later refusal says nothing about that try, so it is reported as unknown.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use quorlog_proto::native::BeginCallRequest;
use quorlog_proto::native::calls_client::CallsClient;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::error::{Code, Error, Failure, Mismatch};
use super::nodes::{Link, Nodes};
use super::shortcut::Shortcuts;
use crate::wire::CALL_HEADER;

const FIRST_PAUSE: Duration = Duration::from_millis(16);
const CONTENTION_PAUSE: Duration = Duration::from_millis(2);

/// Whether an unanswered try matters to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It does not, and the call is about the node itself, so even one with no cluster yet may answer.
    Status,
    /// It does not: failure is always a refusal.
    Read,
    /// It may have changed something. The call must be safe to repeat.
    Write,
    /// It is a management call, and would undo a later one if it landed after it. So it is tried again only
    /// where the cluster keeps such calls in order: see [`Tries::run_in_turn`].
    Manage,
}

/// One try on one node.
pub(crate) struct Attempt {
    channel: Channel,
    authorization: Option<AsciiMetadataValue>,
    pub(super) timeout: Duration,
    call_header: Option<AsciiMetadataValue>,
    pub(super) shortcuts: Arc<Shortcuts>,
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
        if let Some(header) = &self.call_header {
            request.metadata_mut().insert(CALL_HEADER, header.clone());
        }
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
pub(super) struct Tries {
    nodes: Arc<Nodes>,
    effect: Effect,
    pub(super) deadline: Instant,
    failures: usize,
    silences: usize,
    pub(super) in_doubt: bool,
    /// The last word from each node.
    causes: BTreeMap<usize, String>,
    /// The nodes that this client was not meant for.
    mismatches: BTreeMap<usize, Mismatch>,
}

impl Tries {
    pub(super) fn new(nodes: &Arc<Nodes>, effect: Effect) -> Self {
        let deadline = Instant::now() + nodes.config.timeout;
        let (causes, mismatches) = Default::default();
        Self {
            nodes: nodes.clone(),
            effect,
            deadline,
            failures: 0,
            silences: 0,
            in_doubt: false,
            causes,
            mismatches,
        }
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
            match once(&self.nodes, &link, self.effect, self.wait_until(), &mut attempt).await {
                Ok(answer) => return Ok((answer, link)),
                Err(failure) => self.recover(&link, failure).await?,
            }
        }
    }

    /// As [`Tries::run`], for a management call. Its tries share an id, so that the cluster applies at most
    /// one of them, and none after a later call.
    pub(super) async fn run_in_turn<T, Answer>(
        &mut self,
        mut attempt: impl FnMut(Attempt) -> Answer,
    ) -> Result<(T, Arc<Link>), Error>
    where
        Answer: Future<Output = Result<T, Status>>,
    {
        let effect = self.effect;
        for round in 0.. {
            (self.effect, self.in_doubt) = (Effect::Read, false);
            let (Some(seen), _) = self.run(begin_call).await? else { break };
            self.effect = if effect == Effect::Manage { Effect::Write } else { effect };
            let (number, mut tries) = (self.nodes.call_number(), 0);
            let with_id = |plain| {
                tries += 1;
                let header = format!("{seen},{number},{tries}").parse().expect("digits fit a header");
                attempt(Attempt { call_header: Some(header), ..plain })
            };
            match self.run(with_id).await {
                Err(error) if error.code() == Code::Superseded => {}
                result => return result,
            }
            sleep_until(self.deadline.min(Instant::now() + self.nodes.backoff(CONTENTION_PAUSE, round)))
                .await;
            if Instant::now() >= self.deadline {
                return Err(Error::refused(
                    Code::Unavailable,
                    "other calls kept changing the same thing; try again",
                ));
            }
        }
        self.effect = effect;
        self.run(attempt).await
    }

    /// Takes note of a failure. It returns when the next try is due, or with the call's error.
    pub(super) async fn recover(&mut self, link: &Arc<Link>, failure: Failure) -> Result<(), Error> {
        self.in_doubt |= matches!(self.effect, Effect::Write | Effect::Manage) && failure.leaves_doubt();
        let hopeless = matches!(failure, Failure::Rejected(_));
        let cause = match failure {
            Failure::Refused(refusal) => {
                // Damage belongs to one node; every other verdict is the cluster's.
                if refusal.code != Code::Damaged || self.failures + 1 >= self.nodes.count() {
                    let covers_all_tries = refusal.code == Code::Superseded;
                    let error = Error::Refused(refusal);
                    return Err(if self.in_doubt && !covers_all_tries { error.doubted() } else { error });
                }
                refusal.message
            }
            Failure::Misdirected(mismatch, cause) => {
                self.mismatches.insert(link.node, mismatch);
                cause
            }
            Failure::Silent | Failure::Unreached => {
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
        let fits_none = self.mismatches.len() == self.nodes.count();
        if fits_none || hopeless && round > 0 || self.in_doubt && self.effect == Effect::Manage {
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
        let count = |wanted| self.mismatches.values().filter(|&&mismatch| mismatch == wanted).count();
        if self.in_doubt {
            Error::OutcomeUnknown(message)
        } else if count(Mismatch::Cluster) == addresses.len() {
            let advice = "if the cluster has been restored or recovered, start the client again";
            Error::refused(Code::LogReplaced, format!("{message}; {advice}"))
        } else if count(Mismatch::Cluster) > 0 || self.mismatches.len() == addresses.len() {
            // Not `Unavailable`, on which subscribers and consumers wait for ever.
            Error::refused(Code::FailedPrecondition, message)
        } else {
            Error::refused(Code::Unavailable, message)
        }
    }
}

/// Refuses a `feature` that a node of release 0.1 would drop in silence, or take for a wrong port.
pub(super) async fn require_version_2(nodes: &Arc<Nodes>, feature: &str) -> Result<(), Error> {
    // A cluster's version never falls.
    if !nodes.has_version_2.load(Ordering::Relaxed) {
        let (Some(_), _) = Tries::new(nodes, Effect::Read).run(begin_call).await? else {
            let problem = format!(
                "{feature} needs cluster version 2, and the cluster is at version 1; upgrade every member"
            );
            return Err(Error::refused(Code::FailedPrecondition, problem));
        };
        nodes.has_version_2.store(true, Ordering::Relaxed);
    }
    Ok(())
}

/// The entry that a management call has seen. `None` if the cluster is at version 1, whatever the node's release.
pub(super) async fn begin_call(attempt: Attempt) -> Result<Option<u64>, Status> {
    match CallsClient::new(attempt.channel()).begin_call(attempt.request(BeginCallRequest {})).await {
        Err(status) if status.code() == tonic::Code::Unimplemented => Ok(None),
        answer => Ok(answer?.into_inner().index),
    }
}

/// One try on `link`.
pub(super) async fn once<T, Answer>(
    nodes: &Nodes,
    link: &Link,
    effect: Effect,
    until: Instant,
    attempt: impl FnOnce(Attempt) -> Answer,
) -> Result<T, Failure>
where
    Answer: Future<Output = Result<T, Status>>,
{
    let channel = timeout_at(until, nodes.channel(link, effect)).await.map_err(|_| Failure::Unreached)??;
    let timeout = until.saturating_duration_since(Instant::now());
    let (authorization, shortcuts) = (nodes.authorization.clone(), link.shortcuts.clone());
    let answer = attempt(Attempt { channel, authorization, timeout, call_header: None, shortcuts });
    Ok(timeout_at(until, answer).await.map_err(|_| Failure::Silent)??)
}
