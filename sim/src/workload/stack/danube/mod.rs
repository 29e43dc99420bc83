//! A Danube edge. It opens a stream for each batch or two, on any node, and sends overlaps from offset 0 on.
//! Meanwhile an operator changes its schemas and destroys a topic, which it must learn by heartbeats alone. A second process
//! of the edge takes a topic from a stream that has several.

mod rules;

use std::cell::Cell;
use std::collections::BTreeMap;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::{join, try_join4};
use jepsen::Violation;
use quorlog_core::Command;
use quorlog_core::logs::{self, DestroyLog, LogRef};
use quorlog_core::read::View;
use quorlog_core::schemas::{self, AddVersion, DeleteSubject, Mode, SchemaType};
use quorlog_net::client::Code;
use quorlog_proto::danube::discovery_client::DiscoveryClient;
use quorlog_proto::danube::edge::edge_replicator_service_client::EdgeReplicatorServiceClient;
use quorlog_proto::danube::edge::{
    EdgeChangeType, EdgeHeartbeatRequest, EdgeTopicDeclaration, RegisterEdgeRequest, ReplicateAck,
    ReplicateBatch,
};
use quorlog_proto::danube::{MsgId, StreamMessage, TopicLookupRequest};
use tonic::Streaming;

use super::dial::Link;
use super::retried::trial::attempt;
use super::retried::{Setback, answer, survive};
use crate::workload::backlog::{self, Backlog, Entry};
use crate::workload::{Checked, Client, Context, Log, Workload, broken};

pub(super) const WORKLOAD: Workload = Workload {
    name: "danube",
    rare_paths: &["record_repeated", "record_rejected", "edge_told_of_change", "edge_topic_taken_over"],
    run: |context| Box::pin(run(context)),
};

const EDGE: &str = "danube";
const RECORDS: &str = "/danube/records";
const DOOMED: &str = "/danube/doomed";
/// Topics that share their streams.
const MIXED: [&str; 3] = ["/danube/x", "/danube/y", "/danube/z"];
/// Topics, and their subjects.
const TYPED: [(&str, &str); 3] =
    [("/danube/a", "danube 1"), ("/danube/b", "danube 1"), ("/danube/c", "danube 2")];

/// What the edge has been told.
struct Known {
    version: u64,
    /// The id and version of each topic's schema. A removed topic has no entry.
    topics: BTreeMap<String, Option<(u64, u32)>>,
}

async fn run(context: Context) -> Checked {
    let client = context.client();
    let log = client.create_log(RECORDS).await;
    let mut known = loop {
        if let Some(known) = survive(&client, register(&client).await).await? {
            break known;
        }
    };
    let backlog = Backlog::new(&log, RECORDS, 0);
    let (sender, twin) = (write(context.client(), &backlog, 100), write(context.client(), &backlog, 10));
    let edges = try_join4(sender, twin, listen(context.client(), &mut known), contend(context.client()));
    join(edges, operate(context.client())).await.0?;

    context.settled().await;
    while !backlog.is_acked() {
        survive(&client, replicate(&client, &backlog).await).await?;
    }
    while survive(&client, heartbeat(&client, &mut known).await).await?.is_none() {}
    check_known(&context, &known).await?;
    let checked = backlog::check(&context, &log, &[backlog]).await?;
    let (retired, scripted) =
        join(retire(&client, &log), attempt(&context, "edge", 100, rules::script)).await;
    Ok(checked + retired? + scripted?)
}

/// A reset forgets the edge's offsets and a deletion the edge, and neither touches its events.
async fn retire(client: &Client, log: &Log) -> Checked {
    let (native, context) = (client.native(), &client.context);
    let head = async || context.inspect(context.members()[0], |view| Ok(view.span(log.uid.log))).await;
    let before = head().await;
    let marked = async || {
        let topics = native.edge(EDGE).await.ok()?.1.into_iter();
        Some(Vec::from_iter(
            topics.filter_map(|topic| topic.session?.last_seq_no.map(|mark| (topic.name, mark))),
        ))
    };
    let (only, mut expected) = (client.dice.pick(&[None, Some(RECORDS)]), marked().await);
    expected.iter_mut().for_each(|marks| marks.retain(|(topic, _)| only.is_some_and(|only| only != topic)));
    if native.reset_edge(EDGE, only).await.is_ok()
        && let Some((left, expected)) = marked().await.zip(expected)
        && left != expected
    {
        return broken("edges", format!("a reset of {only:?} left the marks {left:?}, and not {expected:?}"));
    }
    if native.delete_edge(EDGE).await.is_ok()
        && let found = native.edge(EDGE).await
        && !found.as_ref().is_err_and(|error| [Code::NotFound, Code::Unavailable].contains(&error.code()))
    {
        return broken("edges", format!("after its deletion, the edge is {found:?}"));
    }
    if head().await != before {
        return broken("edges", "retiring an edge changed its log");
    }
    Ok(0)
}

fn stub(client: &Client) -> EdgeReplicatorServiceClient<Link> {
    EdgeReplicatorServiceClient::new(client.link(client.any_node(), ""))
}

async fn register(client: &Client) -> Result<Known, Setback> {
    let node = client.any_node();
    let lookup = TopicLookupRequest { request_id: 7, topic: RECORDS.into() };
    let found =
        answer(client, DiscoveryClient::new(client.link(node, "")).topic_lookup(lookup)).await?.into_inner();
    if found.request_id != 7 || !found.connect_url.contains(&node.to_string()) {
        return Ok(broken("edges", format!("{node} answered a lookup with {found:?}"))?);
    }
    let topics = [(RECORDS, None), (DOOMED, None)]
        .into_iter()
        .chain(MIXED.map(|topic| (topic, None)))
        .chain(TYPED.map(|(topic, subject)| (topic, Some(subject))));
    let topics = topics.map(|(name, subject)| EdgeTopicDeclaration {
        topic_name: name.into(),
        schema_subject: subject.map(Into::into),
    });
    let request = RegisterEdgeRequest { edge_name: EDGE.into(), topics: topics.collect() };
    let response = answer(client, stub(client).register_edge(request)).await?.into_inner();
    // No subject exists yet.
    let topics = response.topics.into_iter().map(|topic| (topic.topic_name, None)).collect();
    Ok(Known { version: response.config_version, topics })
}

/// Opens a stream at `percent` of its chances.
async fn write(client: Client, backlog: &Backlog, percent: u64) -> Checked {
    while client.proceed().await {
        if client.dice.chance(percent) {
            backlog.produce(&client);
            survive(&client, replicate(&client, backlog).await).await?;
        }
    }
    Ok(0)
}

/// Sends up to a few batches, and half-closes at once.
async fn replicate(client: &Client, backlog: &Backlog) -> Result<(), Setback> {
    let mut cursor = backlog.start();
    let cuts = std::iter::from_fn(|| backlog.cut(client, &mut cursor)).take(client.dice.pick(&[1, 1, 8]));
    let (in_flight, batches): (Vec<_>, Vec<_>) =
        cuts.map(|entries| (backlog.invoke(client, None, &entries), batch(entries))).unzip();
    let mut acks =
        answer(client, stub(client).replicate_data(futures::stream::iter(batches))).await?.into_inner();
    for sent in in_flight {
        let ack = answer(client, acks.message()).await?;
        if ack != Some(ReplicateAck { topic_name: RECORDS.into(), acked_offset: sent.last }) {
            return Ok(broken("ingest", format!("the batch up to {} was answered with {ack:?}", sent.last))?);
        }
        backlog.complete(client, &sent, sent.last);
    }
    Ok(())
}

fn batch(entries: Vec<Entry>) -> ReplicateBatch {
    let batch_last_offset = entries.last().map_or(0, |entry| entry.number);
    let messages = entries.into_iter().map(|Entry { number, payload, metadata, .. }| StreamMessage {
        msg_id: Some(MsgId { topic_offset: number, ..MsgId::default() }),
        payload: payload.into(),
        attributes: metadata,
        ..StreamMessage::default()
    });
    ReplicateBatch { topic_name: RECORDS.into(), messages: messages.collect(), batch_last_offset }
}

async fn contend(client: Client) -> Checked {
    let (offset, mut checked) = (Cell::new(0), 0);
    while client.proceed().await {
        if client.dice.chance(20) {
            checked += survive(&client, take_over(&client, &offset).await).await?.map_or(0, |()| 1);
        }
    }
    Ok(checked)
}

/// A stream that has lost a topic stores no more in it, whichever topic it was sending when it lost it.
async fn take_over(client: &Client, offset: &Cell<u64>) -> Result<(), Setback> {
    let (mut older, mut newer) = (Mixed::open(client).await?, Mixed::open(client).await?);
    let held = Vec::from_iter((0..client.dice.roll(1..=4)).map(|_| client.dice.pick(&MIXED)));
    for topic in &held {
        older.send(client, topic, offset).await?;
    }
    let taken = client.dice.pick(&held);
    newer.send(client, taken, offset).await?;
    match older.send(client, taken, offset).await {
        Ok(()) => {
            Ok(broken("ingest", format!("a stream of {held:?} wrote to {taken} after a newer one had"))?)
        }
        Err(Setback::Failed(status)) if status.code() == tonic::Code::Aborted => {
            client.context.passed("edge_topic_taken_over");
            newer.send(client, taken, offset).await
        }
        Err(setback) => Err(setback),
    }
}

/// A stream that stays open, and sends one message at a time to any topic.
struct Mixed {
    batches: UnboundedSender<ReplicateBatch>,
    acks: Streaming<ReplicateAck>,
}

impl Mixed {
    async fn open(client: &Client) -> Result<Self, Setback> {
        let (batches, sent) = unbounded();
        Ok(Self { batches, acks: answer(client, stub(client).replicate_data(sent)).await?.into_inner() })
    }

    async fn send(&mut self, client: &Client, topic: &str, offset: &Cell<u64>) -> Result<(), Setback> {
        let number = offset.replace(offset.get() + 1);
        let message = StreamMessage {
            msg_id: Some(MsgId { topic_offset: number, ..MsgId::default() }),
            ..StreamMessage::default()
        };
        drop(self.batches.unbounded_send(ReplicateBatch {
            topic_name: topic.into(),
            messages: vec![message],
            batch_last_offset: number,
        }));
        match answer(client, self.acks.message()).await? {
            Some(ack) if (&*ack.topic_name, ack.acked_offset) == (topic, number) => Ok(()),
            other => {
                Ok(broken("ingest", format!("the message {number} of {topic} was answered with {other:?}"))?)
            }
        }
    }
}

/// Beats seldom, so that changes pile up between two.
async fn listen(client: Client, known: &mut Known) -> Checked {
    while client.proceed().await {
        if client.dice.chance(15) {
            survive(&client, heartbeat(&client, known).await).await?;
        }
    }
    Ok(0)
}

async fn heartbeat(client: &Client, known: &mut Known) -> Result<(), Setback> {
    let request = EdgeHeartbeatRequest { edge_name: EDGE.into(), config_version: known.version };
    let response = answer(client, stub(client).edge_heartbeat(request)).await?.into_inner();
    if response.config_version < known.version
        || response.changed != (response.config_version > known.version)
    {
        return Ok(broken("edges", format!("at version {}, the edge was told {response:?}", known.version))?);
    }
    known.version = response.config_version;
    for change in response.changes {
        client.context.passed("edge_told_of_change");
        if change.change_type() == EdgeChangeType::TopicRemoved {
            known.topics.remove(&change.topic_name);
        } else {
            known.topics.insert(
                change.topic_name,
                change.schema.map(|schema| (schema.schema_id, schema.schema_version)),
            );
        }
    }
    Ok(())
}

async fn operate(client: Client) {
    while client.proceed().await {
        let (subject, text) =
            (client.dice.pick(&TYPED).1, format!(r#"{{"maximum":{}}}"#, client.dice.roll(..1000)));
        let command: Command = match client.dice.roll(..100) {
            0..20 => AddVersion::new(subject, SchemaType::JsonSchema, text, Some(Mode::None)).into(),
            20..26 => DeleteSubject { subject: subject.into() }.into(),
            26..28 => DestroyLog { log: LogRef::existing(DOOMED) }.into(),
            _ => continue,
        };
        drop(client.write(client.node(), command).await);
    }
}

/// After one heartbeat of a settled cluster, the edge knows every change.
async fn check_known(context: &Context, known: &Known) -> Result<(), Violation> {
    let look = |view: View| {
        let mut wrong = Vec::new();
        for (topic, subject) in TYPED {
            let latest = schemas::latest(&view, subject)?.map(|latest| (latest.id, latest.version));
            wrong.extend((known.topics.get(topic) != Some(&latest)).then_some(topic));
        }
        // A late twin of the registration may have brought it back, so only this direction is certain.
        let is_gone = logs::list(&view, DOOMED, "", 1)?.is_empty();
        wrong.extend((is_gone && known.topics.contains_key(DOOMED)).then_some(DOOMED));
        Ok(wrong)
    };
    match context.inspect(context.members()[0], look).await {
        Ok(wrong) if wrong.is_empty() => Ok(()),
        other => broken("edges", format!("the edge has missed a change of {other:?}")),
    }
}
