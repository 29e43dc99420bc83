//! EnSQL through the door, over events from other doors: in a subscription, in queries, and in `Explain`.

use bytes::Bytes;
use futures::future::try_join_all;
use prost::Message;
use quorlog_core::append::Append;
use quorlog_core::filters::{ParameterValue, Select};
use quorlog_core::logs::DestroyLog;
use quorlog_core::model::{Event, StoredEvent};
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::parameter::Value;
use quorlog_proto::ensign::subscribe_reply::Embed as Told;
use quorlog_proto::ensign::subscribe_request::Embed as Said;
use quorlog_proto::ensign::{
    self, CloseStream, EventWrapper, SubscribeReply, SubscribeRequest, Subscription,
};
use tonic::Code;

use super::ensql::Query;
use super::shapes::{OTHER_MIMES, delivered, retrieve, ulid, wrapped};
use crate::workload::stack::axon::values;
use crate::workload::stack::retried::trial::{Duplex, Trial, Tried, refused, same, served};

pub async fn script(trial: &Trial) -> Tried {
    let (dice, topic_id) = (&trial.dice, &served(retrieve(trial, &trial.name).await?)?.id);
    let mut drawn = values::draw_events(dice);
    drawn.iter_mut().for_each(|it| it.event.content_type = dice.pick(&OTHER_MIMES).1.into());
    let stored = follow(trial, topic_id, &drawn).await?;
    let tail = dice.pick(&[0, 2]);
    if tail > 0 {
        trial.trim(tail as i64, dice.chance(50)).await?;
    }
    let ask = async |is_bare| {
        let query = Query::draw(dice, &trial.name, &stored[tail..], is_bare);
        let found = trial.all(EnsignClient::new(trial.link()).en_sql(message(&query))).await?;
        same(&query, found, Ok(results(&query, &stored[tail..], topic_id)))
    };
    try_join_all([true, false, false, false].map(ask)).await?;

    let (query, mut stub) = (Query::draw(dice, &trial.name, &stored, false), EnsignClient::new(trial.link()));
    let response = served(trial.hear(stub.explain(message(&query))).await?)?;
    let plan = response.metadata().get_bin("quorlog-plan-bin").and_then(|plan| plan.to_bytes().ok());
    same(
        &query,
        plan,
        Select::parse(&query.text, &query.parameters).ok().map(|select| select.explain().into()),
    )?;
    let (query, code) =
        dice.pick(&[("SELECT * FROM", Code::InvalidArgument), ("SELECT * FROM nothing", Code::NotFound)]);
    same(
        query,
        trial.one(stub.explain(ensign::Query { query: query.into(), ..<_>::default() })).await?,
        refused(code),
    )
}

fn message(query: &Query) -> ensign::Query {
    let params = query.parameters.iter().cloned().map(|parameter| {
        let value = match parameter.value {
            ParameterValue::Integer(whole) => Value::I(whole),
            ParameterValue::FloatBits(bits) => Value::D(f64::from_bits(bits)),
            ParameterValue::Boolean(truth) => Value::B(truth),
            ParameterValue::Bytes(bytes) => Value::Y(bytes.into()),
            ParameterValue::Text(text) => Value::S(text),
        };
        ensign::Parameter { name: parameter.name, value: Some(value) }
    });
    ensign::Query { query: query.text.clone(), params: params.collect(), include_duplicates: false }
}

fn results(query: &Query, events: &[StoredEvent], topic_id: &Bytes) -> Vec<EventWrapper> {
    let wrap = |(stored, data): (&StoredEvent, Option<Vec<u8>>)| {
        let projected = data.map(|payload| Event {
            payload,
            content_type: "application/json".into(),
            ..stored.event.clone()
        });
        delivered(wrapped(projected.as_ref().unwrap_or(&stored.event)), stored, topic_id)
    };
    query.results(events).into_iter().map(wrap).collect()
}

async fn subscribe(trial: &Trial, first: Said) -> Tried<Duplex<'_, SubscribeRequest, SubscribeReply>> {
    trial
        .open([SubscribeRequest { embed: Some(first) }], async |said| {
            EnsignClient::new(trial.link()).subscribe(said).await
        })
        .await
}

/// Stores `drawn` under a subscription with a query, which applies only to the topic that it names.
async fn follow(trial: &Trial, topic_id: &Bytes, drawn: &[StoredEvent]) -> Tried<Vec<StoredEvent>> {
    let dice = &trial.dice;
    let query = Query::draw(dice, dice.pick(&[&trial.name, &ulid(topic_id)]), drawn, dice.chance(20));
    let is_text = query.parameters.is_empty() && dice.chance(50);
    let bytes =
        Bytes::from(if is_text { query.text.clone().into() } else { message(&query).encode_to_vec() });
    let subscription =
        |topics| Said::Subscription(Subscription { topics, query: bytes.clone(), ..<_>::default() });
    let other = if dice.chance(50) {
        Some(trial.client.create_log(&format!("{}.other", trial.name)).await)
    } else {
        None
    };
    let topics = other.as_ref().map_or(Vec::new(), |other| vec![other.name.clone(), trial.name.clone()]);
    let mut stream = subscribe(trial, subscription(topics)).await?;
    let Some(Told::Ready(ready)) = stream.next().await?.embed else {
        return same("the first reply", "other", "Ready").map(|()| Vec::new());
    };

    let mut counts = CloseStream { topics: 1, ..CloseStream::default() };
    if let Some(other) = &other {
        trial.write(Append::new(other.target(), vec![Event::default()])).await?;
        let (stored, id) =
            (&trial.events(other).await?[0], ready.topics.get(&other.name).cloned().unwrap_or_default());
        same(
            "the other topic",
            stream.next().await?.embed,
            Some(Told::Event(delivered(wrapped(&stored.event), stored, &id))),
        )?;
        (counts.topics, counts.events) = (2, 1);
    }
    trial.write(Append::new(trial.log.target(), drawn.iter().map(|it| it.event.clone()).collect())).await?;
    let stored = trial.events(&trial.log).await?;
    let due = results(&query, &stored, topic_id);
    let has_ended = other.is_none() && query.limit == Some(due.len());
    for wrapper in due {
        same(&query, stream.next().await?.embed, Some(Told::Event(wrapper)))?;
        counts.events += 1;
    }
    if has_ended {
        same(&query, stream.next().await?.embed, Some(Told::CloseStream(counts)))?;
    } else if let Some(other) = other.filter(|_| dice.chance(50)) {
        let (first, code) = dice.pick(&[
            (subscription(vec![other.name.clone()]), Code::InvalidArgument),
            (Said::Ack(<_>::default()), Code::FailedPrecondition),
        ]);
        same("a bad subscription", subscribe(trial, first).await?.answer().await?, refused(code))?;
        trial.write(DestroyLog { log: other.target() }).await?;
        same("a subscription to a destroyed topic", stream.answer().await?, refused(Code::NotFound))?;
    } else {
        for said in [Said::Ack(<_>::default()), Said::Nack(<_>::default()), Said::Ack(<_>::default())] {
            stream.send(SubscribeRequest { embed: Some(said) });
        }
        let closing =
            SubscribeReply { embed: Some(Told::CloseStream(CloseStream { acks: 2, nacks: 1, ..counts })) };
        same(&query, stream.finish().await?, vec![Ok(closing)])?;
    }
    Ok(stored)
}
