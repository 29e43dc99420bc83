//! A session through an ingest door. Each stream starts at or before the first record that is not
//! acknowledged, and cuts the records anew. A writer changes node after a failure, and now and then without
//! one. A twin sometimes takes the session over.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use futures::future::join;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use quorlog_proto::agent::request::{DataBatch, Initialize, Request as Said, SessionMetaItem};
use quorlog_proto::agent::response::Response as Told;
use quorlog_proto::agent::unified_agent_service_client::UnifiedAgentServiceClient;
use quorlog_proto::agent::{Request, Response};
use quorlog_proto::danube::edge::edge_replicator_service_client::EdgeReplicatorServiceClient;
use quorlog_proto::danube::edge::{EdgeTopicDeclaration, RegisterEdgeRequest, ReplicateBatch};
use quorlog_proto::danube::{MsgId, StreamMessage};
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::context::{CALL_LIMIT, insist};
use super::{Checked, Context};
use crate::history::{Ingest, Ingested, Outcome, Record, Refusal};

const SESSION: &str = "jepsen";
const MOST_UNACKED: usize = 24;

#[derive(Clone, Copy)]
pub(super) enum Door {
    Agent,
    Danube,
}

/// The highest mark of each ack.
type Acks = BoxStream<'static, Result<u64, Status>>;

impl Door {
    fn log(self) -> &'static str {
        match self {
            Self::Agent => "agent",
            Self::Danube => "/jepsen/records",
        }
    }

    /// Sends the batches down one stream, and half-closes it.
    async fn send(self, channel: Channel, batches: &[Vec<Record>]) -> Result<Acks, Status> {
        let payload = |record: &Record| record.event.id.to_string().into_bytes();
        match self {
            Self::Agent => {
                let meta = vec![SessionMetaItem { name: "log".into(), value: self.log().into() }];
                let first =
                    Said::Initialize(Initialize { session_id: SESSION.into(), meta, ..Default::default() });
                let data = batches.iter().map(|records| {
                    Said::DataBatch(DataBatch {
                        seq_no: records.iter().map(|record| record.mark).collect(),
                        timestamp: vec![0; records.len()],
                        payload: records.iter().map(|record| payload(record).into()).collect(),
                        meta: Vec::new(),
                    })
                });
                let requests = [first].into_iter().chain(data).map(|said| Request { request: Some(said) });
                let requests = stream::iter(Vec::from_iter(requests));
                let responses = UnifiedAgentServiceClient::new(channel).session(requests).await?.into_inner();
                let mark = |response: Response| match response.response {
                    Some(Told::Initialized(initialized)) => initialized.last_seq_no,
                    Some(Told::Ack(ack)) => ack.seq_no,
                    _ => 0,
                };
                Ok(responses.map_ok(mark).boxed())
            }
            Self::Danube => {
                // Offsets start at 0, and marks at 1.
                let message = |record: &Record| StreamMessage {
                    msg_id: Some(MsgId { topic_offset: record.mark - 1, ..MsgId::default() }),
                    payload: payload(record).into(),
                    ..StreamMessage::default()
                };
                let requests = batches.iter().map(|records| ReplicateBatch {
                    topic_name: self.log().into(),
                    messages: records.iter().map(message).collect(),
                    batch_last_offset: records.last().map_or(0, |record| record.mark - 1),
                });
                let requests = stream::iter(Vec::from_iter(requests));
                let acks =
                    EdgeReplicatorServiceClient::new(channel).replicate_data(requests).await?.into_inner();
                Ok(acks.map_ok(|ack| ack.acked_offset + 1).boxed())
            }
        }
    }
}

struct Session<'a> {
    context: &'a Context<'a>,
    door: Door,
    /// The mark of each is its index plus one.
    records: RefCell<Vec<Record>>,
    acked: Cell<usize>,
}

pub(super) async fn run(context: &Context<'_>, door: Door) -> Checked {
    if matches!(door, Door::Danube) {
        insist(|| async {
            let topics = vec![EdgeTopicDeclaration { topic_name: door.log().into(), schema_subject: None }];
            let request = RegisterEdgeRequest { edge_name: SESSION.into(), topics };
            EdgeReplicatorServiceClient::new(context.channel()).register_edge(request).await
        })
        .await;
    }
    let session = Session { context, door, records: RefCell::default(), acked: Cell::default() };
    join(session.write(70), session.write(3)).await;
    context.settle().await;
    let (caller, mut kept) = (context.caller(), None);
    while session.unacked() > 0 {
        kept = session.stream(caller, kept).await;
        context.proceed().await;
    }
    context.drain(door.log()).await;
    Ok(0)
}

impl Session<'_> {
    fn unacked(&self) -> usize {
        self.records.borrow().len() - self.acked.get()
    }

    /// Adds records and opens a stream at `percent` of its chances.
    async fn write(&self, percent: u64) {
        let (caller, mut kept) = (self.context.caller(), None);
        while self.context.proceed().await {
            if self.context.chance(percent) {
                for _ in 0..(self.context.roll(1..8) as usize).min(MOST_UNACKED - self.unacked()) {
                    let mut records = self.records.borrow_mut();
                    let mark = records.len() as u64 + 1;
                    records.push(Record { mark, event: self.context.event() });
                }
                kept = self.stream(caller, kept).await;
            }
        }
    }

    /// Gives the connection back if it has served.
    async fn stream(&self, caller: u32, kept: Option<Channel>) -> Option<Channel> {
        let Self { context, door, .. } = *self;
        let channel = kept.filter(|_| context.chance(90)).unwrap_or_else(|| context.channel());
        let start = self.acked.get().saturating_sub(context.roll(0..3) as usize);
        let size = (context.roll(2..8) as usize).max(self.unacked() / 2);
        let batches = Vec::from_iter(self.records.borrow()[start..].chunks(size).map(<[Record]>::to_vec));
        let mut in_flight = VecDeque::from_iter(batches.iter().map(|records| {
            let ingest = Ingest { session: SESSION.into(), epoch: None, records: records.clone() };
            (context.invoke(caller, door.log(), ingest), records[records.len() - 1].mark)
        }));
        let exchange = async {
            let mut acks = door.send(channel.clone(), &batches).await?;
            while let Some(acked) = acks.try_next().await? {
                while let Some((id, mark)) = in_flight.pop_front_if(|(_, last)| *last <= acked) {
                    self.acked.set(self.acked.get().max(mark as usize));
                    context.complete(id, Outcome::Ok(Ingested { mark: acked }.into()));
                }
            }
            Ok::<_, Status>(())
        };
        let lasting = [Code::InvalidArgument, Code::NotFound, Code::FailedPrecondition, Code::Unimplemented];
        let outcome = match timeout(CALL_LIMIT / 2, exchange).await {
            Ok(Err(status)) if lasting.contains(&status.code()) => {
                Outcome::Refused(Refusal::Unexpected(status.message().into()))
            }
            _ => Outcome::Unknown,
        };
        in_flight.iter().for_each(|&(id, _)| context.complete(id, outcome.clone()));
        if in_flight.is_empty() {
            return Some(channel);
        }
        sleep(CALL_LIMIT / 8).await;
        None
    }
}
