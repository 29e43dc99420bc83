//! quorlog through its two ingest doors: batches of numbered records on one stream, with cumulative acks.
//!
//! Neither door has tags, so the student and the course go as metadata.

use std::cell::Cell;

use anyhow::{Context, ensure};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{Stream, StreamExt};
use quorlog_proto::agent::unified_agent_service_client::UnifiedAgentServiceClient;
use quorlog_proto::agent::{self, request, response};
use quorlog_proto::danube::edge::edge_replicator_service_client::EdgeReplicatorServiceClient;
use quorlog_proto::danube::edge::{EdgeTopicDeclaration, RegisterEdgeRequest, ReplicateBatch};
use quorlog_proto::danube::{MsgId, StreamMessage};
use tokio::sync::{OnceCell, watch};
use tonic::transport::Channel;

use crate::load::Event;

/// The log that an agent gets if it names none.
pub(super) const AGENT_LOG: &str = "agent";
const EDGE: &str = "edge";
pub(super) const EDGE_LOG: &str = "/edge/events";

/// A door, and its stream once something has been sent.
pub struct Door<Request> {
    channel: Channel,
    stream: OnceCell<(UnboundedSender<Request>, watch::Receiver<u64>)>,
    last_number: Cell<u64>,
}

pub type Agent = Door<agent::Request>;
pub type Danube = Door<ReplicateBatch>;

/// The highest of `acks` so far. It closes with them.
fn follow(mut acks: impl Stream<Item = u64> + Send + Unpin + 'static) -> watch::Receiver<u64> {
    let (highest, receiver) = watch::channel(0);
    tokio::spawn(async move {
        while let Some(number) = acks.next().await {
            highest.send_replace(number);
        }
    });
    receiver
}

impl<Request> Door<Request> {
    pub fn new(channel: Channel) -> Self {
        Self { channel, stream: OnceCell::new(), last_number: Cell::new(0) }
    }

    /// Numbers `events`, sends the batch that `make` gives for the first of those numbers, and waits for its ack.
    async fn send(
        &self,
        open: impl AsyncFnOnce(Channel) -> anyhow::Result<(UnboundedSender<Request>, watch::Receiver<u64>)>,
        events: Vec<Event>,
        make: impl FnOnce(u64, Vec<Event>) -> Request,
    ) -> anyhow::Result<()> {
        let (requests, acks) = self.stream.get_or_try_init(|| open(self.channel.clone())).await?;
        let last = self.last_number.get() + events.len() as u64;
        let request = make(self.last_number.replace(last) + 1, events);
        ensure!(requests.unbounded_send(request).is_ok(), "the stream has ended");
        acks.clone().wait_for(|acked| *acked >= last).await.map(drop).context("the stream has ended")
    }
}

impl Agent {
    pub async fn append(&self, events: Vec<Event>) -> anyhow::Result<()> {
        let message = |request| agent::Request { request: Some(request) };
        let open = async |channel| {
            let (requests, queue) = unbounded();
            requests.unbounded_send(message(request::Request::Initialize(Default::default())))?;
            let responses = UnifiedAgentServiceClient::new(channel).session(queue).await?.into_inner();
            let acks = responses.map(|response| match response.map(|response| response.response) {
                Ok(Some(response::Response::Ack(ack))) => ack.seq_no,
                _ => 0,
            });
            Ok((requests, follow(acks)))
        };
        let make = |first, events: Vec<Event>| {
            let column = |key: &str, value: fn(&Event) -> String| request::MessageMetaItem {
                key: key.into(),
                value: events.iter().map(value).collect(),
                ..Default::default()
            };
            message(request::Request::DataBatch(request::DataBatch {
                seq_no: (first..).take(events.len()).collect(),
                timestamp: vec![1; events.len()],
                meta: vec![
                    column("student", |event| event.student.id()),
                    column("course", |event| event.course.id()),
                ],
                payload: events.into_iter().map(|event| event.payload.into()).collect(),
            }))
        };
        self.send(open, events, make).await
    }
}

impl Danube {
    pub async fn append(&self, events: Vec<Event>) -> anyhow::Result<()> {
        let open = async |channel| {
            let (mut client, (requests, queue)) = (EdgeReplicatorServiceClient::new(channel), unbounded());
            let topics = vec![EdgeTopicDeclaration { topic_name: EDGE_LOG.into(), schema_subject: None }];
            client.register_edge(RegisterEdgeRequest { edge_name: EDGE.into(), topics }).await?;
            let acks = client.replicate_data(queue).await?.into_inner();
            Ok((requests, follow(acks.map(|ack| ack.map_or(0, |ack| ack.acked_offset)))))
        };
        let record = |(topic_offset, event): (u64, Event)| StreamMessage {
            msg_id: Some(MsgId { topic_offset, ..Default::default() }),
            attributes: [("student".into(), event.student.id()), ("course".into(), event.course.id())].into(),
            payload: event.payload.into(),
            ..Default::default()
        };
        let make = |first, events: Vec<Event>| ReplicateBatch {
            topic_name: EDGE_LOG.into(),
            batch_last_offset: first + events.len() as u64 - 1,
            messages: (first..).zip(events).map(record).collect(),
        };
        self.send(open, events, make).await
    }
}
