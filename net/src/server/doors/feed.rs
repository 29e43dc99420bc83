//! What the ingest doors share: a stream of batches on its way into a log.
//!
//! Batches are submitted without waiting for those before them, which is safe because a [`Chain`] stops at
//! its first failure. A door hears of a batch only once it is committed, and of the stream's end only after
//! every batch before that end. While nothing is in flight, the feed watches for a later holder.

use std::collections::VecDeque;
use std::future::pending;
use std::iter::Peekable;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::fault::Fault;
use quorlog_core::ingest::{Chain, Mark, Progress, Record, StoreRecords};
use quorlog_core::tokens::Need;
use tonic::{Code, Status};

use crate::server::call::{Call, Submitted};
use crate::server::doors::intake::Incoming;
use crate::server::driver::Watcher;

/// The most that one stream has in flight: commands, and their size in Raft entries.
const WINDOW_COMMANDS: usize = 1024;
const WINDOW_ENTRIES: usize = 16;

/// What a door has to deal with next.
pub(super) enum Turn<Request> {
    /// The client has sent this.
    Request(Request),
    /// The batch that was sent with this number is committed.
    Stored(u64),
    /// Nothing is in flight, as [`Feed::settle`] has asked.
    Settled,
    /// The stream is over.
    End(Result<(), Status>),
}

/// One stream. Dropping [`Feed::next`] loses nothing.
pub(super) struct Feed<Request> {
    call: Call,
    requests: Incoming<Request>,
    /// Set once no more requests are wanted.
    end: Option<Result<(), Status>>,
    settling: bool,
    hold: Option<Hold>,
    /// The part of the last batch that has not been submitted, and the batch's number.
    unsent: Option<(Records, u64)>,
    /// The last command of `in_flight`, while it waits for room.
    placing: Option<BoxFuture<'static, Submitted<StoreRecords>>>,
    in_flight: VecDeque<Sent>,
    in_flight_bytes: usize,
    /// Hears what each command has done.
    report: fn(&Chain, Progress),
}

type Records = Peekable<Box<dyn Iterator<Item = Record> + Send>>;

struct Hold {
    chain: Chain,
    watcher: Watcher,
    /// The session's mark after the last command that was answered.
    mark: Option<Mark>,
}

struct Sent {
    answer: Option<Submitted<StoreRecords>>,
    bytes: usize,
    /// The batch's number, if this is its last command.
    completes: Option<u64>,
}

impl<Request> Feed<Request> {
    pub fn new(call: Call, requests: Incoming<Request>, report: fn(&Chain, Progress)) -> Self {
        let (end, settling, hold, unsent, placing, in_flight, in_flight_bytes) = Default::default();
        Self { call, requests, end, settling, hold, unsent, placing, in_flight, in_flight_bytes, report }
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Where batches go now.
    pub fn chain(&self) -> Option<&Chain> {
        self.hold.as_ref().map(|hold| &hold.chain)
    }

    /// The highest mark that is committed in the writer's present life.
    pub fn mark(&self) -> Option<Mark> {
        self.hold.as_ref()?.mark
    }

    /// Sends later batches down `chain`, and gives back the one before. The feed must be settled.
    pub fn hold(&mut self, chain: Chain) -> Option<Chain> {
        assert!(self.is_idle(), "a batch could apply although one of another chain had failed");
        let watcher = self.call.local().watch(chain.signals());
        self.hold.replace(Hold { mark: chain.found(), chain, watcher }).map(|hold| hold.chain)
    }

    /// Takes the batch of the last request. [`Turn::Stored`] gives `number` back.
    pub fn send(&mut self, records: impl Iterator<Item = Record> + Send + 'static, number: u64) {
        let records: Box<dyn Iterator<Item = Record> + Send> = Box::new(records);
        self.unsent = Some((records.peekable(), number));
    }

    /// Reads no request until all batches so far are committed.
    pub fn settle(&mut self) {
        self.settling = true;
    }

    /// Ends the stream with `status`, after the batches so far.
    pub fn fail(&mut self, status: Status) {
        self.end = Some(Err(status));
    }

    pub async fn next(&mut self) -> Turn<Request> {
        loop {
            self.submit();
            let idle = self.is_idle();
            if idle && let Some(end) = self.end.take() {
                return Turn::End(end);
            }
            if idle && std::mem::take(&mut self.settling) {
                return Turn::Settled;
            }
            let reading = self.end.is_none() && !self.settling && self.unsent.is_none() && self.has_room();
            let oldest = self.in_flight.front_mut().and_then(|sent| sent.answer.as_mut());
            tokio::select! {
                biased;
                Some(result) = OptionFuture::from(oldest) => match self.conclude(result) {
                    Ok(None) => {}
                    Ok(Some(number)) => return Turn::Stored(number),
                    Err(failure) => return Turn::End(Err(status(failure))),
                },
                Some(answer) = OptionFuture::from(self.placing.as_mut()) => {
                    self.placing = None;
                    self.in_flight.back_mut().expect("what is being placed is in flight").answer = Some(answer);
                }
                request = self.requests.message(), if reading => match request {
                    Ok(Some(request)) => return Turn::Request(request),
                    Ok(None) => self.end = Some(Ok(())),
                    Err(status) => self.fail(status),
                },
                failure = lost(&self.call, self.hold.as_ref()), if idle => {
                    return Turn::End(Err(status(failure)));
                }
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.unsent.is_none()
    }

    fn has_room(&self) -> bool {
        self.placing.is_none()
            && self.in_flight.len() < self.call.local().host().size(WINDOW_COMMANDS)
            && self.in_flight_bytes < WINDOW_ENTRIES * self.call.local().limits().batch_bytes
    }

    /// Events are made only as there is room for them, since they can be far larger than their message.
    fn submit(&mut self) {
        while self.has_room()
            && let Some((records, number)) = &mut self.unsent
        {
            let hold = self.hold.as_mut().expect("a door opens a session before it sends");
            let batch = hold.chain.next_batch(records, self.call.local().limits());
            let (bytes, completes) = (batch.size_bytes(), records.peek().is_none().then_some(*number));
            if completes.is_some() {
                self.unsent = None;
            }
            let submitted = self.call.submit(batch);
            let answer = submitted.map_err(|placing| self.placing = Some(placing)).ok();
            self.in_flight.push_back(Sent { answer, bytes, completes });
            self.in_flight_bytes += bytes;
        }
    }

    fn conclude(&mut self, result: Result<Progress, Failure>) -> Result<Option<u64>, Failure> {
        let progress = result?;
        let sent = self.in_flight.pop_front().expect("the answer came from it");
        self.in_flight_bytes -= sent.bytes;
        let Hold { chain, mark, .. } = self.hold.as_mut().expect("the batch came from it");
        *mark = progress.mark;
        if progress.restarts > 0 {
            let (log, session) = (chain.log(), chain.session());
            tracing::info!(
                ?log,
                ?session,
                "a writer has begun to count again, and its new records are stored"
            );
        }
        if progress.rejected > 0 {
            let (log, session, records) = (chain.log(), chain.session(), progress.rejected);
            tracing::warn!(?log, ?session, records, "setting records aside in the log's `.rejected` log");
        }
        (self.report)(chain, progress);
        Ok(sent.completes)
    }
}

/// Waits until the stream cannot go on here: its session or its token is lost, or the node is sending its clients away.
async fn lost(call: &Call, hold: Option<&Hold>) -> Failure {
    let local = call.local();
    let taken = async {
        let Some(Hold { chain, watcher, .. }) = hold else { return pending().await };
        loop {
            if let Err(failure) =
                call.latest_for(Need::any_on(chain.log())).and_then(|view| chain.check_held(&view))
            {
                return failure;
            }
            watcher.raised().await;
        }
    };
    tokio::select! {
        biased;
        failure = taken => failure,
        Some(failure) = OptionFuture::from(call.revocation()) => failure,
        refusal = local.dismissal().map(Failure::from) => refusal,
    }
}

/// A failure as a gRPC status. An unknown outcome is `UNAVAILABLE`, as sending a record again is always safe.
pub(super) fn status(failure: impl Into<Failure>) -> Status {
    let failure = failure.into();
    let code = match &failure {
        Failure::Fault(Fault::Damaged { .. }) => Code::DataLoss,
        Failure::Unknown(_) | Failure::Fault(_) => Code::Unavailable,
        Failure::Refused(refusal) => match refusal.reason {
            Reason::Invalid | Reason::BadFilter => Code::InvalidArgument,
            Reason::LimitExceeded => Code::ResourceExhausted,
            Reason::NotFound(_) | Reason::LogReplaced => Code::NotFound,
            Reason::AlreadyExists => Code::AlreadyExists,
            Reason::Fenced | Reason::SessionExpired | Reason::OutOfOrder | Reason::ConditionNotMet { .. } => {
                Code::Aborted
            }
            Reason::Trimmed { .. } | Reason::OutOfRange { .. } => Code::OutOfRange,
            Reason::Unavailable | Reason::Superseded => Code::Unavailable,
            Reason::ReadOnly | Reason::FailedPrecondition => Code::FailedPrecondition,
            Reason::TokenMissing | Reason::TokenInvalid => Code::Unauthenticated,
            Reason::PermissionDenied => Code::PermissionDenied,
        },
    };
    Status::new(code, failure.to_string())
}
