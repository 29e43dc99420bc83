//! One `OpenStream` call: a member of an ordered group.
//!
//! A task of its own reads the client's messages, so acks count even while the client takes no events.

use futures::{StreamExt, TryStreamExt, stream};
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::groups::{Delivery, Feedback, GroupInfo, GroupRef, Notice, Permits};
use quorlog_core::logs::LogRef;
use quorlog_proto::axon::streams::stream_request::Request;
use quorlog_proto::axon::streams::stream_signal::Type;
use quorlog_proto::axon::streams::{
    OpenSegment, PersistentStreamEvent, ProgressAcknowledgement, Requests, SegmentError, StreamRequest,
    StreamSignal,
};
use tokio::task::JoinSet;
use tonic::Status;

use super::catalog;
use crate::server::call::Call;
use crate::server::call::groups::{Consumer, Feeder};
use crate::server::doors::axon::aggregates::event::with_token;
use crate::server::doors::axon::error::{ending, status};
use crate::server::doors::axon::{Replies, model};
use crate::server::doors::intake::Incoming;

/// The ack that says that the client has finished with a closed segment.
const DRAINED: i64 = -45;

/// The most messages that are passed on at once.
const FEEDBACK_BATCH: usize = 256;

/// Waits for the client's `open`, and joins.
pub(super) async fn open(
    call: Call,
    log: LogRef,
    mut requests: Incoming<StreamRequest>,
) -> Result<Replies<StreamSignal>, Status> {
    let first = tokio::select! {
        biased;
        refusal = call.local().dismissal() => return Err(ending(refusal)),
        first = requests.message() => first?,
    };
    let Some(StreamRequest { request: Some(Request::Open(open)) }) = first else {
        return Err(status(Reason::Invalid.refusal("the first message of OpenStream must be `open`")));
    };
    let group = GroupRef { log, name: open.stream_id };
    let group = catalog::open(&call, &group, open.initialization_properties).await.map_err(status)?;
    check_kept(&group).map_err(status)?;
    let consumer = Consumer::join(&call, group, open.client_id, Permits::PerLane).await;
    let (consumer, mut listener) = (consumer.map_err(status)?, JoinSet::new());
    listener.spawn(call.local().part_of_call(listen(requests, consumer.feeder())));
    Ok(stream::try_unfold(Connection { consumer, listener }, Connection::next).try_flatten().boxed())
}

/// Found out later, this would only end the stream as unavailable.
fn check_kept(group: &GroupInfo) -> Result<(), Failure> {
    let (name, next, tail) = (&group.name, group.next, group.log.tail);
    if group.is_behind_tail() {
        return Reason::Trimmed { tail }.refuse(format!(
            "the stream {name:?} needs sequence {next}, and the oldest kept is {tail}; reset the stream to go on"
        ));
    }
    Ok(())
}

struct Connection {
    consumer: Consumer,
    /// Ends with the client's side of the call, and is aborted with the server's.
    listener: JoinSet<Result<(), Status>>,
}

impl Connection {
    async fn next(mut self) -> Result<Option<(Replies<StreamSignal>, Self)>, Status> {
        tokio::select! {
            biased;
            Some(ended) = self.listener.join_next() => {
                ended.map_err(|_| ending(Reason::Unavailable.refusal("this node is stopping")))??;
                // The client is leaving, and an OK tells it that its last acks are stored.
                self.consumer.leave().await.map(|()| None).map_err(ending)
            }
            Some(notice) = self.consumer.next() => Ok(Some((signals(notice.map_err(ending)?), self))),
        }
    }
}

async fn listen(requests: Incoming<StreamRequest>, feeder: Feeder) -> Result<(), Status> {
    let mut batches = requests.ready_chunks(FEEDBACK_BATCH);
    while let Some(batch) = batches.next().await {
        let mut said = Vec::new();
        // What came before a failure still counts.
        let result = batch.into_iter().try_for_each(|request| feedback(request?).map(|it| said.extend(it)));
        feeder.feed(said).await;
        result?;
    }
    Ok(())
}

/// A negative number names nothing that the client holds, and is ignored like any other such message.
fn feedback(request: StreamRequest) -> Result<Option<Feedback>, Status> {
    let lane = |segment: i32| u32::try_from(segment).ok();
    Ok(match request.request {
        Some(Request::AcknowledgeProgress(ProgressAcknowledgement { segment, position: DRAINED })) => {
            lane(segment).map(Feedback::Drained)
        }
        Some(Request::AcknowledgeProgress(ProgressAcknowledgement { segment, position })) => {
            lane(segment).zip(model::position(position)).map(|(lane, done)| Feedback::AckLane(lane, done))
        }
        Some(Request::Requests(Requests { segment, requests })) => {
            lane(segment).zip(requests.try_into().ok()).map(|(lane, more)| Feedback::PermitLane(lane, more))
        }
        Some(Request::Error(SegmentError { segment, error })) => {
            lane(segment).map(|lane| Feedback::LaneError(lane, error))
        }
        Some(Request::Open(_)) => {
            return Err(status(
                Reason::Invalid.refusal("this call is open already; each stream needs its own"),
            ));
        }
        None => None,
    })
}

fn signals(notice: Notice) -> Replies<StreamSignal> {
    let signal = |lane: u32, what| Ok(StreamSignal { segment: lane.cast_signed(), r#type: Some(what) });
    match notice {
        Notice::Opened { lane, .. } => stream::iter([signal(lane, Type::Open(OpenSegment {}))]).boxed(),
        Notice::Closed { lane, .. } => stream::iter([signal(lane, Type::Closed(true))]).boxed(),
        Notice::Events { deliveries, .. } => {
            let delivered = move |Delivery { stored, lane, replay, .. }| {
                signal(lane, Type::Event(PersistentStreamEvent { event: Some(with_token(stored)), replay }))
            };
            stream::iter(deliveries).map(delivered).boxed()
        }
    }
}
