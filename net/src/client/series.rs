//! Appends to the logs that have no session and no stream of their own.
//!
//! Each append borrows a series, under which the cluster keeps its answer, so a retry stores nothing twice. Small ones
//! share a stream (`shortcut`). Nothing here is kept for a log, so a client can write to any number of them.

use std::future::ready;
use std::sync::Arc;

use http::uri::PathAndQuery;
use parking_lot::Mutex;
use prost::Message;
use quorlog_proto::native::{AppendRequest, SeriesStep, append_answer};
use tokio::time::timeout_at;

use super::codec::{Encoded, ready_grpc};
use super::error::{Code, Error, Failure};
use super::nodes::Nodes;
use super::retry::{Attempt, Effect, Tries, begin_call};
use super::room::Room;
use super::shortcut::Unanswered;
use super::{Appended, window};

/// A larger append does not share a stream with other logs, since it would hold them up.
const SHARED_APPEND_BYTES: usize = 16 << 10;

/// Room in a request for its step.
const STEP_BYTES: usize = 40;

/// The series of one client.
#[derive(Default)]
pub(super) struct SeriesPool {
    /// The last step of each that no append is using. The last to come back is used first, so the rest can expire.
    idle: Mutex<Vec<SeriesStep>>,
    room: Room,
}

impl SeriesPool {
    /// Stores an `encoded` append. `None` if the cluster is at version 1, which has no series.
    pub(super) async fn append(
        &self,
        nodes: &Arc<Nodes>,
        log: &str,
        encoded: &[u8],
    ) -> Result<Option<Appended>, Error> {
        let _room = self.room.take(encoded.len(), nodes.config.timeout).await?;
        let (mut tries, mut idle) = (Tries::new(nodes, Effect::Write), self.idle.lock().pop());
        loop {
            let step = match idle.take() {
                Some(last) => SeriesStep { seq_no: last.seq_no + 1, ..last },
                None => {
                    let mut beginning = Tries::new(nodes, Effect::Read);
                    beginning.deadline = tries.deadline;
                    // Boxed, or the future of every append would have room for it.
                    let (Some(since), _) = Box::pin(beginning.run(begin_call)).await? else {
                        return Ok(None);
                    };
                    SeriesStep { since, id: nodes.call_number(), seq_no: 1 }
                }
            };
            let head = AppendRequest { log: log.into(), series: Some(step), ..AppendRequest::default() };
            match send(&mut tries, &head, encoded).await {
                // No try is in doubt, or the outcome would be unknown.
                Err(error) if error.code() == Code::SessionExpired => {}
                result => {
                    self.idle.lock().push(step);
                    return result.map(Some);
                }
            }
        }
    }
}

/// Tries an append on one node after another. Protobuf messages merge when joined, so `head` goes in front of it.
async fn send(tries: &mut Tries, head: &AppendRequest, encoded: &[u8]) -> Result<Appended, Error> {
    let request = || {
        let mut request = Vec::with_capacity(head.log.len() + STEP_BYTES + encoded.len());
        head.encode(&mut request).expect("a vector grows");
        request.extend_from_slice(encoded);
        request
    };
    loop {
        let (attempt, link) = tries.run(|attempt| ready(Ok(attempt))).await?;
        let mut shared = Err(Unanswered::Untaken);
        if encoded.len() <= SHARED_APPEND_BYTES {
            shared = attempt.shortcuts.appends.ask(&attempt, request()).await;
        }
        let outcome = match shared {
            Ok(answer) => window::outcome(answer.answer),
            Err(unanswered) => {
                tries.in_doubt |= unanswered == Unanswered::InDoubt;
                let call = timeout_at(tries.wait_until(), call(&attempt, request()));
                Box::pin(call).await.unwrap_or(Err(Failure::Silent))
            }
        };
        match outcome {
            Ok(appended) => return Ok(appended),
            Err(Failure::Refused(refusal)) if window::is_judged(refusal.code) => {
                return Err(Error::Refused(refusal));
            }
            Err(failure) => Box::pin(tries.recover(&link, failure)).await?,
        }
    }
}

async fn call(attempt: &Attempt, request: Vec<u8>) -> Result<Appended, Failure> {
    let (request, path) = (attempt.request(request), PathAndQuery::from_static("/quorlog.v1.Events/Append"));
    let response = ready_grpc(attempt.channel()).await?.unary(request, path, Encoded::for_call()).await?;
    window::outcome(Some(append_answer::Answer::Appended(response.into_inner())))
}
