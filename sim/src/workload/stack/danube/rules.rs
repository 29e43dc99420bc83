//! One edge's calls, field by field: what a registration and a heartbeat say, and what becomes of each message.

use quorlog_core::logs::{DestroyLog, LogRef};
use quorlog_core::model::{Envelope, Event, Timestamp};
use quorlog_core::schemas::{self, AddVersion, DeleteSubject, Mode, SchemaType};
use quorlog_proto::danube::discovery_client::DiscoveryClient;
use quorlog_proto::danube::edge::edge_replicator_service_client::EdgeReplicatorServiceClient;
use quorlog_proto::danube::edge::{
    EdgeChangeType, EdgeHeartbeatRequest, EdgeTopicDeclaration, RegisterEdgeRequest, ReplicateAck,
    ReplicateBatch, ResolvedSchema,
};
use quorlog_proto::danube::topic_lookup_response::LookupType;
use quorlog_proto::danube::{MsgId, StreamMessage, TopicLookupRequest, TopicLookupResponse};
use tonic::Code;

use crate::Dice;
use crate::machine::CLIENT_PORT;
use crate::workload::stack::retried::trial::{Answer, Trial, Tried, refused, same, served};

/// A topic's name, whether it was created, whether its schema was resolved, that schema, and whether it has an error.
type Registered = (String, bool, bool, Option<ResolvedSchema>, bool);
type Change = (String, EdgeChangeType, Option<ResolvedSchema>);

/// The edge and its subject have the trial's name.
pub async fn script(trial: &Trial) -> Tried {
    let (dice, subject) = (&trial.dice, &*trial.name);
    let [plain, typed, waiting, bad] =
        ["plain", "typed", "waiting", "a/b"].map(|name| format!("/{subject}/{name}"));
    same("a heartbeat of no edge", heartbeat(trial, 1).await?, refused(Code::NotFound))?;
    let schema = add_version(trial, 1).await?;
    let mut declared = vec![
        (&plain, dice.pick(&[None, Some("")])),
        (&bad, None),
        (&typed, Some(subject)),
        (&waiting, Some("no such subject")),
    ];
    for is_new in [true, false] {
        let expected = vec![
            (plain.clone(), is_new, true, None, false),
            (bad.clone(), false, false, None, true),
            (typed.clone(), is_new, true, schema.clone(), false),
            (waiting.clone(), is_new, false, None, true),
        ];
        same("RegisterEdge", register(trial, &declared).await?, (1, expected))?;
    }
    same("a heartbeat with no news", heartbeat(trial, 1).await?, Ok((false, 1, Vec::new())))?;
    look_up(trial, dice.pick(&[&plain, &plain, &bad, ""]), &plain).await?;
    replicate(trial, [&plain, &waiting], &bad).await?;

    let change = match dice.roll(..5) {
        0 => Some((EdgeChangeType::SchemaUpdated, add_version(trial, 2).await?)),
        1 => trial
            .write(DeleteSubject { subject: subject.into() })
            .await
            .map(|()| Some((EdgeChangeType::SchemaRemoved, None)))?,
        2 => trial
            .write(DestroyLog { log: LogRef::existing(&typed) })
            .await
            .map(|()| Some((EdgeChangeType::TopicRemoved, None)))?,
        3 => {
            declared[2].1 = None;
            register(trial, &declared).await.map(|_| Some((EdgeChangeType::SchemaRemoved, None)))?
        }
        _ => register(trial, &declared[..2]).await.map(|_| None)?,
    };
    let is_gone = change.as_ref().is_none_or(|(kind, _)| *kind == EdgeChangeType::TopicRemoved);
    let changes = Vec::from_iter(change.map(|(kind, schema)| (typed.clone(), kind, schema)));
    same("a heartbeat after a change", heartbeat(trial, 1).await?, Ok((true, 2, changes)))?;
    let batch = ReplicateBatch { topic_name: typed.clone(), messages: Vec::new(), batch_last_offset: 3 };
    let expected = if is_gone {
        refused(Code::NotFound)
    } else {
        Ok(ReplicateAck { topic_name: typed, acked_offset: 3 })
    };
    same("a batch after a change", send(trial, vec![batch]).await?, vec![expected])
}

async fn add_version(trial: &Trial, schema_version: u32) -> Tried<Option<ResolvedSchema>> {
    let (subject, text) = (trial.name.clone(), format!(r#"{{"maximum":{schema_version}}}"#));
    trial.write(AddVersion::new(&subject, SchemaType::JsonSchema, &text, Some(Mode::None))).await?;
    let latest = trial.look(|view| Ok(schemas::latest(&view, &subject)?)).await?;
    Ok(latest.map(|latest| ResolvedSchema {
        subject,
        schema_id: latest.id,
        schema_version,
        schema_type: "json_schema".into(),
        schema_definition: text.into(),
        fingerprint: latest.fingerprint.to_string(),
        compatibility_mode: "none".into(),
    }))
}

async fn register(trial: &Trial, declared: &[(&String, Option<&str>)]) -> Tried<(u64, Vec<Registered>)> {
    let topics = declared.iter().map(|&(name, subject)| EdgeTopicDeclaration {
        topic_name: name.clone(),
        schema_subject: subject.map(Into::into),
    });
    let request = RegisterEdgeRequest { edge_name: trial.name.clone(), topics: topics.collect() };
    let response =
        served(trial.one(EdgeReplicatorServiceClient::new(trial.link()).register_edge(request)).await?)?;
    same("the success of a registration", response.success, true)?;
    let topics = response
        .topics
        .into_iter()
        .map(|it| (it.topic_name, it.topic_created, it.schema_resolved, it.schema, !it.error.is_empty()));
    Ok((response.config_version, topics.collect()))
}

async fn heartbeat(trial: &Trial, config_version: u64) -> Tried<Answer<(bool, u64, Vec<Change>)>> {
    let request = EdgeHeartbeatRequest { edge_name: trial.name.clone(), config_version };
    let found = trial.one(EdgeReplicatorServiceClient::new(trial.link()).edge_heartbeat(request)).await?;
    Ok(found.map(|found| {
        let changes =
            found.changes.iter().map(|it| (it.topic_name.clone(), it.change_type(), it.schema.clone()));
        (found.changed, found.config_version, changes.collect())
    }))
}

async fn look_up(trial: &Trial, topic: &str, existing: &str) -> Tried {
    let (request, url) = (
        TopicLookupRequest { request_id: 9, topic: topic.into() },
        format!("http://{}:{CLIENT_PORT}", trial.nodes[0]),
    );
    let found = trial.one(DiscoveryClient::new(trial.links[0].clone()).topic_lookup(request)).await?;
    let response_type = LookupType::Connect.into();
    let response = TopicLookupResponse {
        request_id: 9,
        response_type,
        connect_url: url.clone(),
        broker_url: url,
        proxy: false,
    };
    same(
        ("TopicLookup", topic),
        found,
        if topic == existing { Ok(response) } else { refused(Code::NotFound) },
    )
}

async fn send(trial: &Trial, batches: Vec<ReplicateBatch>) -> Tried<Vec<Answer<ReplicateAck>>> {
    let mut stub = EdgeReplicatorServiceClient::new(trial.link());
    trial.open(batches, async |said| stub.replicate_data(said).await).await?.finish().await
}

/// Pipelines batches of two topics, some of them again, and perhaps one that ends the stream.
async fn replicate(trial: &Trial, topics: [&String; 2], unregistered: &str) -> Tried {
    let dice = &trial.dice;
    let (mut batches, mut stored, mut next) = (Vec::new(), [Vec::new(), Vec::new()], [0, 5]);
    for _ in 0..6 {
        let (place, is_repeat) = (dice.pick(&[0, 0, 1]), !batches.is_empty() && dice.chance(25));
        batches.push(if is_repeat {
            dice.pick(&batches)
        } else {
            draw_batch(dice, topics[place], &mut next[place], &mut stored[place])
        });
    }
    let ack = |batch: &ReplicateBatch| {
        Ok(ReplicateAck { topic_name: batch.topic_name.clone(), acked_offset: batch.batch_last_offset })
    };
    let mut expected = Vec::from_iter(batches.iter().map(ack));
    if dice.chance(75) {
        let batch = |topic: &str, offsets: [u64; 3]| {
            let message = |topic_offset| StreamMessage {
                msg_id: Some(MsgId { topic_offset, ..<_>::default() }),
                ..<_>::default()
            };
            ReplicateBatch {
                topic_name: topic.into(),
                messages: offsets.map(message).into(),
                batch_last_offset: offsets[2],
            }
        };
        let (topic, offsets, code) = dice.pick(&[
            (&**topics[0], [100, 101, 101], Code::InvalidArgument),
            (topics[0], [101, 100, 102], Code::InvalidArgument),
            (unregistered, [100, 101, 102], Code::NotFound),
        ]);
        batches.extend([batch(topic, offsets), batch(topics[dice.below(2)], [200, 201, 202])]);
        expected.push(refused(code));
    }
    same(&batches, send(trial, batches.clone()).await?, expected)?;
    for (topic, expected) in topics.into_iter().zip(stored) {
        let found = trial.events(&trial.client.create_log(topic).await).await?.into_iter();
        same((topic, &batches), Vec::from_iter(found.map(|stored| stored.event)), expected)?;
    }
    Ok(())
}

fn draw_batch(dice: &Dice, topic: &str, next: &mut u64, stored: &mut Vec<Event>) -> ReplicateBatch {
    let mut offsets = Vec::new();
    for _ in 0..dice.pick(&[0, 1, 2, 3, 3]) {
        offsets.push(*next);
        *next += dice.pick(&[1, 1, 3]);
    }
    let batch_last_offset = offsets.last().copied().unwrap_or(*next);
    let unnumbered = dice.chance(35).then(|| dice.below(offsets.len().max(1)));
    let message = |(index, topic_offset): (usize, u64)| {
        let (schema_id, schema_version) = dice.chance(50).then_some((7, 2)).unzip();
        let message = StreamMessage {
            msg_id: (unnumbered != Some(index)).then(|| MsgId {
                topic_offset,
                producer_id: 3,
                ..<_>::default()
            }),
            payload: vec![index as u8; dice.below(3)].into(),
            publish_time: 1000 + topic_offset,
            producer_name: "mqtt".into(),
            attributes: dice
                .chance(50)
                .then(|| ("unit".into(), topic_offset.to_string()))
                .into_iter()
                .collect(),
            routing_key: dice.chance(50).then(|| "sensor".into()),
            schema_id,
            schema_version,
            ..<_>::default()
        };
        let schema = if schema_id.is_some() { r#","schema_id":7,"schema_version":2"# } else { "" };
        stored.push(Event {
            id: if unnumbered.is_some() {
                format!("{topic}:{batch_last_offset}.{index}")
            } else {
                format!("{topic}:{topic_offset}")
            },
            timestamp: Timestamp(message.publish_time.cast_signed()),
            routing_key: message.routing_key.clone().unwrap_or_default().into(),
            metadata: message.attributes.clone(),
            payload: message.payload.to_vec(),
            envelope: Some(Envelope {
                door: "danube".into(),
                bytes: format!(r#"{{"producer_name":"mqtt"{schema}}}"#).into(),
            }),
            ..Event::default()
        });
        message
    };
    ReplicateBatch {
        topic_name: topic.into(),
        messages: offsets.into_iter().enumerate().map(message).collect(),
        batch_last_offset,
    }
}
