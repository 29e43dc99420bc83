//! One publisher's stream, event by event: each answer, what other doors see, what comes back, and what is counted.

use bytes::Bytes;
use prost::Message;
use prost_types::Timestamp as Instant;
use quorlog_core::dedup::{self, Policy, SetDedupPolicy};
use quorlog_core::logs::{self, ArchiveLog, DestroyLog};
use quorlog_core::model::{Event, StoredEvent, Timestamp};
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::publisher_reply::Embed as Told;
use quorlog_proto::ensign::publisher_request::Embed as Said;
use quorlog_proto::ensign::{
    self, Ack, CloseStream, EventTypeInfo, EventWrapper, Nack, OpenStream, ProjectInfo, PublisherRequest,
    StreamReady, Topic, TopicInfo, nack,
};
use tonic::Code;

use super::shapes::{self, MIMES, instant, retrieve, ulid};
use crate::Dice;
use crate::workload::stack::retried::trial::{Trial, Tried, refused, same, served, spoiled};

/// Stands for the time of arrival, which only the node knows.
const ARRIVAL: Timestamp = Timestamp(i64::MIN);

pub async fn script(trial: &Trial) -> Tried {
    let (dice, mut stub) = (&trial.dice, EnsignClient::new(trial.links[0].clone()));
    let other = trial.client.create_log(&format!("{}.closed", trial.name)).await;
    let (topic, closed) =
        (served(retrieve(trial, &trial.name).await?)?, served(retrieve(trial, &other.name).await?)?);
    let (skips_twins, is_destroyed) = (dice.chance(50), dice.chance(50));
    if skips_twins {
        trial.write(SetDedupPolicy { log: trial.log.target(), policy: Policy::Payload }).await?;
    }
    let (name, id) = (topic.name.clone(), ulid(&topic.id));
    let topics = dice.pick(&[
        vec![name.clone()],
        vec![id.clone(), name.clone()],
        vec![other.name.clone(), id.clone()],
        Vec::new(),
    ]);
    let is_alone = topics.contains(&name);
    let request = |said| PublisherRequest { embed: Some(said) };
    let opening = request(Said::OpenStream(OpenStream { client_id: "me".into(), topics: topics.clone() }));
    let mut stream = trial.open([opening.clone()], async |said| stub.publish(said).await).await?;
    let mut ready = stream.next().await?.embed;
    if let Some(Told::Ready(ready)) = ready.as_mut().filter(|_| topics.is_empty()) {
        ready.topics.retain(|name, _| name.starts_with(&trial.name));
    }
    let listed = [&topic, &closed]
        .into_iter()
        .take(if is_alone { 1 } else { 2 })
        .map(|it| (it.name.clone(), it.id.clone()));
    let expected = StreamReady {
        client_id: "me".into(),
        server_id: trial.nodes[0].to_string(),
        topics: listed.collect(),
    };
    same(&topics, ready, Some(Told::Ready(expected)))?;
    if is_destroyed {
        trial.write(DestroyLog { log: other.target() }).await?
    } else {
        trial.write(ArchiveLog { log: other.target() }).await?
    }

    // Each event's id, and its place in the log or its nack.
    let (mut fates, mut kept) = (Vec::new(), Vec::<(EventWrapper, Event)>::new());
    let mut is_reached = [false; 2];
    for number in 0..12 {
        let (mut wrapper, event) = draw_event(dice, number);
        let references =
            [topic.id.clone(), topic.id.clone(), name.clone().into(), id.clone().into(), Bytes::new()];
        wrapper.topic_id = dice.pick(&references);
        let fate = match dice.roll(..16) {
            0 => {
                wrapper.topic_id = closed.id.clone();
                is_reached[1] |= !is_destroyed;
                Err(if is_destroyed { nack::Code::TopicDeleted } else { nack::Code::TopicArchived })
            }
            1 => {
                wrapper.topic_id = dice.pick(&["no-such-topic", "\0sixteen bytes.."]).into();
                Err(nack::Code::TopicUnknown)
            }
            2 => {
                wrapper.local_id = vec![number; 1025].into();
                Err(nack::Code::Unknown)
            }
            _ if wrapper.topic_id.is_empty() && !is_alone => Err(nack::Code::TopicUnknown),
            3 => {
                (wrapper.event, is_reached[0]) =
                    (vec![0; trial.client.context.limits().event_bytes].into(), true);
                Err(nack::Code::MaxEventSizeExceeded)
            }
            _ => {
                is_reached[0] = true;
                let twin =
                    kept.iter().position(|(_, earlier)| skips_twins && earlier.payload == event.payload);
                kept.extend(twin.is_none().then(|| (wrapper.clone(), event)));
                Ok(twin.unwrap_or(kept.len() - 1))
            }
        };
        let id = if wrapper.local_id.is_empty() { &wrapper.id } else { &wrapper.local_id };
        fates.push((id.slice(..id.len().min(1024)), fate));
        stream.send(request(Said::Event(wrapper)));
    }
    let opens_again = dice.chance(20);
    if opens_again {
        stream.send(opening);
    }
    let mut found =
        Vec::from_iter(stream.finish().await?.into_iter().map(|reply| reply.map(|reply| reply.embed)));
    for reply in &mut found {
        if let Ok(Some(Told::Nack(nack))) = reply {
            let error = std::mem::take(&mut nack.error);
            if [nack::Code::ConsensusFailure, nack::Code::Internal].contains(&nack.code()) {
                return Err(spoiled(error));
            }
        }
    }
    let stored = trial.events(&trial.log).await?;
    let acks = fates.iter().filter(|(_, fate)| fate.is_ok()).count() as u64;
    let counts =
        CloseStream { events: 12, topics: is_reached.map(u64::from).iter().sum(), acks, nacks: 12 - acks };
    let answers = fates.into_iter().map(|(id, fate)| match fate {
        Ok(place) => Told::Ack(Ack { id, committed: stored.get(place).and_then(|it| instant(it.committed)) }),
        Err(code) => Told::Nack(Nack { id, code: code.into(), error: String::new() }),
    });
    let end =
        if opens_again { refused(Code::FailedPrecondition) } else { Ok(Some(Told::CloseStream(counts))) };
    same("Publish", found, answers.map(|told| Ok(Some(told))).chain([end]).collect())?;
    check_stored(trial, &topic, &stored, kept).await?;
    check_info(trial, [topic, closed], stored.last(), acks - stored.len() as u64, is_destroyed).await?;

    let stream =
        trial.open([request(Said::Event(<_>::default()))], async |said| stub.publish(said).await).await?;
    same(
        "a stream that begins with an event",
        stream.finish().await?,
        vec![refused(Code::FailedPrecondition)],
    )
}

/// A wrapper with no topic, and the event that other doors must see.
fn draw_event(dice: &Dice, number: u8) -> (EventWrapper, Event) {
    let (mimetype, content_type) =
        if dice.chance(12) { (777, "application/octet-stream; ensign-mime=777") } else { dice.pick(&MIMES) };
    let at = |seconds, nanos| Some(Instant { seconds, nanos });
    let (created, time) = dice.pick(&[
        (None, ARRIVAL.0),
        (at(17, 123_456_789), 17_123),
        (at(-1, 5_000_000), -995),
        (at(-62_135_596_800, 0), 0),
    ]);
    let (kind, version) = dice.pick(&[("Placed", "1.2.3"), ("Placed", "1.2.3"), ("Paid", "0.0.1"), ("", "")]);
    let (data, metadata) = (
        vec![dice.pick(&[b'a', 0x12]); dice.pick(&[0, 1, 1, 2, 130])],
        [("n".into(), number.to_string())].into(),
    );
    let r#type = (!kind.is_empty()).then(|| shapes::event_type(kind, version));
    let inner = ensign::Event { data: data.clone().into(), metadata, mimetype, r#type, created };
    let (kind, version, content_type, metadata) =
        (kind.into(), version.into(), content_type.into(), inner.metadata.clone());
    let mut event = Event {
        kind,
        version,
        timestamp: Timestamp(time),
        content_type,
        metadata,
        payload: data,
        ..Event::default()
    };
    let bytes = match dice.roll(..7) {
        0 => {
            // The second passes for a message of unknown fields.
            let payload = dice.pick(&[vec![0xff, number], vec![0x48, number]]);
            event =
                Event { timestamp: ARRIVAL, content_type: MIMES[0].1.into(), payload, ..Event::default() };
            event.payload.clone()
        }
        1 => {
            let data = ensign::Event { data: inner.data.clone(), ..<_>::default() };
            [ensign::Event { data: Bytes::new(), ..inner }.encode_to_vec(), data.encode_to_vec()].concat()
        }
        _ => inner.encode_to_vec(),
    };
    let id = vec![number; dice.pick(&[2, 2, 2, 16, 16, 16, 16, 16, 1024])];
    event.id = if id.len() == 16 { ulid(&id) } else { format!("{number:02x}").repeat(id.len()) };
    event.routing_key = dice.pick(&["", "key"]).into();
    let (id, local_id) = if dice.chance(25) { (id, Vec::new()) } else { (vec![9], id) };
    let wrapper = EventWrapper {
        id: id.into(),
        local_id: local_id.into(),
        key: event.routing_key.clone().into(),
        event: bytes.into(),
        offset: 77,
        region: dice.pick(&[0, 1]),
        publisher: dice.chance(50).then(|| ensign::Publisher { client_id: "me".into(), ..<_>::default() }),
        encryption: dice
            .chance(50)
            .then(|| ensign::Encryption { signature: "signed".into(), ..<_>::default() }),
        compression: dice.chance(50).then_some(ensign::Compression { algorithm: 1, level: 9 }),
        ..EventWrapper::default()
    };
    (wrapper, event)
}

async fn check_stored(
    trial: &Trial,
    topic: &Topic,
    stored: &[StoredEvent],
    kept: Vec<(EventWrapper, Event)>,
) -> Tried {
    let (wrappers, events): (Vec<_>, Vec<_>) = kept.into_iter().unzip();
    let shown = stored.iter().map(|StoredEvent { event, .. }| {
        // A clock may be wrong by hours, but the times that publishers give are decades earlier.
        let timestamp = if event.timestamp.0 > 1 << 32 { ARRIVAL } else { event.timestamp };
        Event { timestamp, envelope: None, ..event.clone() }
    });
    same("the log", Vec::from_iter(shown), events)?;
    let query = ensign::Query { query: format!("SELECT * FROM {}", topic.name), ..<_>::default() };
    let expected = wrappers
        .into_iter()
        .zip(stored)
        .map(|(wrapper, stored)| shapes::delivered(wrapper, stored, &topic.id));
    same(
        "the published events",
        trial.all(EnsignClient::new(trial.link()).en_sql(query)).await?,
        Ok(expected.collect()),
    )
}

async fn check_info(
    trial: &Trial,
    [topic, closed]: [Topic; 2],
    last: Option<&StoredEvent>,
    duplicates: u64,
    is_destroyed: bool,
) -> Tried {
    let (log, tallies) = trial
        .look(|view| {
            Ok((logs::lookup(&view, &trial.log.target())?, dedup::tallies(&view, trial.log.uid.log)?))
        })
        .await?;
    let (events, data_size_bytes) = log.map_or((0, 0), |log| (log.head.0, log.bytes));
    let types =
        Vec::from_iter(tallies.into_iter().map(|((kind, version, content_type), tally)| EventTypeInfo {
            r#type: Some(shapes::event_type(&kind, &version)),
            mimetype: shapes::mime(&content_type),
            events: tally.events,
            duplicates: tally.duplicates,
            data_size_bytes: tally.payload_bytes,
            modified: instant(tally.changed),
        }));
    let mut distinct = Vec::from_iter(types.iter().filter_map(|it| it.r#type.clone()));
    distinct.dedup();
    same("a topic's types", served(retrieve(trial, &topic.name).await?)?.types, distinct)?;

    let bare = |it: &Topic| TopicInfo {
        topic_id: it.id.clone(),
        project_id: it.project_id.clone(),
        modified: it.created,
        ..<_>::default()
    };
    let (event_offset_id, modified) =
        last.map_or((Bytes::new(), topic.created), |it| (shapes::event_id(it), instant(it.committed)));
    let mut topics = vec![TopicInfo {
        event_offset_id,
        events,
        duplicates,
        data_size_bytes,
        types,
        modified,
        ..bare(&topic)
    }];
    topics.extend((!is_destroyed).then(|| bare(&closed)));
    let expected = ProjectInfo {
        project_id: topic.project_id.clone(),
        num_topics: topics.len() as u64,
        num_readonly_topics: (!is_destroyed).into(),
        events_2023_05: events,
        events,
        duplicates,
        data_size_bytes,
        topics,
    };
    let request = ensign::InfoRequest { topics: vec![closed.id, topic.id.clone(), topic.id] };
    same("Info", trial.one(EnsignClient::new(trial.link()).info(request)).await?, Ok(expected))
}
