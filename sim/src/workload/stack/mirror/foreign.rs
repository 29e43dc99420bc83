//! The reads of the Axon and Ensign doors.

use futures::TryStreamExt;
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::groups::{self, Kind};
use quorlog_core::read::{self, View};
use quorlog_core::{dedup, logs, snapshots, tags};
use quorlog_proto::axon::dcb;
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::dcb_snapshot_store_client::DcbSnapshotStoreClient;
use quorlog_proto::axon::dcb::snapshotted_dcb_event_store_client::SnapshottedDcbEventStoreClient;
use quorlog_proto::axon::dcb::snapshotted_source_events_response::Result as Sourced;
use quorlog_proto::axon::streams::ListStreamsRequest;
use quorlog_proto::axon::streams::persistent_stream_service_client::PersistentStreamServiceClient;
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::{self, HealthCheck, InfoRequest, PageInfo, Topic, TopicName};

use super::{Probe, Target};
use crate::workload::stack::words::{axon_snapshot, axon_tags};

pub(super) fn draw<'a>(target: &'a Target<'a>) -> Probe<'a> {
    if target.client.dice.chance(55) { of_axon(target) } else { of_ensign(target) }
}

fn of_axon<'a>(target: &'a Target<'a>) -> Probe<'a> {
    let (client, log) = (target.client, &target.log);
    let link = client.link(client.any_node(), &log.name);
    let (mut store, mut saved) =
        (DcbEventStoreClient::new(link.clone()), DcbSnapshotStoreClient::new(link.clone()));
    let (position, time, key) = (target.draw_position(), target.draw_time(), target.draw_key());
    let (asked, shown) = (key.clone().into(), |it: snapshots::StoredSnapshot| {
        (it.position.0.cast_signed(), Some(axon_snapshot(&it.snapshot)))
    });
    match client.dice.roll(..8) {
        0 => Probe::new(
            "Axon's GetHead",
            |view| Ok(target.info(view)?.head.0.cast_signed()),
            client.hear(async move { Ok(store.get_head(dcb::GetHeadRequest {}).await?.get_ref().sequence) }),
        ),
        1 => Probe::new(
            "Axon's GetTail",
            |view| Ok(target.info(view)?.tail.0.cast_signed()),
            client.hear(async move { Ok(store.get_tail(dcb::GetTailRequest {}).await?.get_ref().sequence) }),
        ),
        2 => Probe::new(
            "Axon's GetSequenceAt",
            move |view| Ok(read::position_at_own_time(view, log, time)?.0.cast_signed()),
            client.hear(async move {
                Ok(store
                    .get_sequence_at(dcb::GetSequenceAtRequest { timestamp: time.0 })
                    .await?
                    .get_ref()
                    .sequence)
            }),
        ),
        3 => Probe::new(
            "Axon's GetTags",
            move |view| Ok(axon_tags(&tags::get(view, log, position)?)),
            client.hear(async move {
                Ok(store
                    .get_tags(dcb::GetTagsRequest { sequence: position.0.cast_signed() })
                    .await?
                    .into_inner()
                    .tag)
            }),
        ),
        4 => Probe::new(
            "Axon's List",
            move |view| Ok(Vec::from_iter(target.snapshots(view, &key)?.into_iter().map(shown))),
            client.hear(async move {
                let listed = saved
                    .list(dcb::ListSnapshotsRequest { key: asked, ..Default::default() })
                    .await?
                    .into_inner();
                listed.map_ok(|it| (it.sequence, it.snapshot)).try_collect().await
            }),
        ),
        5 => Probe::new(
            "Axon's GetLast",
            move |view| {
                snapshots::latest(view, log, &key)?
                    .map(shown)
                    .ok_or(Reason::NotFound(Thing::Snapshot).refusal("").into())
            },
            client.hear(async move {
                saved
                    .get_last(dcb::GetLastSnapshotRequest { key: asked })
                    .await
                    .map(|last| (last.get_ref().sequence, last.into_inner().snapshot))
            }),
        ),
        6 => Probe::new(
            "Axon's Source from a snapshot",
            move |view| {
                let (snapshot, positions) = target.read_from_snapshot(view, &key)?;
                Ok((
                    snapshot.map(|it| axon_snapshot(&it.snapshot)),
                    [positions, vec![target.info(view)?.head.0]].concat(),
                ))
            },
            client.hear(async move {
                let request = dcb::SnapshottedSourceRequest { snapshot_key: asked, criterion: Vec::new() };
                let mut responses =
                    SnapshottedDcbEventStoreClient::new(link).source(request).await?.into_inner();
                let (mut first, mut sequences) = (None, Vec::new());
                while let Some(result) = responses.message().await?.and_then(|response| response.result) {
                    match result {
                        Sourced::Snapshot(snapshot) => first = Some(snapshot),
                        Sourced::Event(dcb::SequencedEvent { sequence, .. })
                        | Sourced::ConsistencyMarker(sequence) => sequences.push(sequence.cast_unsigned()),
                    }
                }
                Ok((first, sequences))
            }),
        ),
        _ => Probe::new(
            "Axon's ListStreams",
            |view| {
                let ordered = groups::list(view, &target.info(view)?, "", usize::MAX)?
                    .into_iter()
                    .filter(|group| matches!(group.settings.kind, Kind::Ordered(_)));
                let last_done = |lane: &groups::LaneInfo| lane.next.0.cast_signed() - 1;
                Ok(Vec::from_iter(ordered.map(|it| {
                    (it.name, it.settings.display_name, Vec::from_iter(it.lanes.iter().map(last_done)))
                })))
            },
            client.hear(async move {
                let streams = PersistentStreamServiceClient::new(link)
                    .list_streams(ListStreamsRequest {})
                    .await?
                    .into_inner();
                streams
                    .map_ok(|it| {
                        (
                            it.stream_id,
                            it.stream_name,
                            it.segments.iter().map(|segment| segment.position).collect(),
                        )
                    })
                    .try_collect()
                    .await
            }),
        ),
    }
}

fn of_ensign<'a>(target: &'a Target<'a>) -> Probe<'a> {
    let (client, name) = (target.client, &target.log.name);
    let mut stub = EnsignClient::new(client.link(client.any_node(), ""));
    let topic = Topic { name: name.clone(), ..Topic::default() };
    let (offset, limit) = (client.dice.roll(..4), client.dice.roll(1..6));
    let query = ensign::Query {
        query: format!("SELECT * FROM {name} OFFSET {offset} LIMIT {limit}"),
        ..Default::default()
    };
    let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let own_logs = |view: &View| logs::list(view, target.prefix, "", usize::MAX);
    match client.dice.roll(..8) {
        0 if is_word => Probe::new(
            "EnSQL",
            move |view| {
                Ok(Vec::from_iter(
                    target
                        .events(view)?
                        .iter()
                        .skip(offset as usize)
                        .take(limit as usize)
                        .map(|stored| stored.position.0),
                ))
            },
            client.hear(async move {
                stub.en_sql(query).await?.into_inner().map_ok(|wrapper| wrapper.offset).try_collect().await
            }),
        ),
        1 if is_word => Probe::new(
            "Explain",
            |view| target.info(view).map(drop),
            client.hear(async move { stub.explain(query).await.map(drop) }),
        ),
        2 => Probe::new(
            "TopicExists",
            |view| Ok(logs::list(view, name, "", 1)?.iter().any(|log| log.name == *name)),
            client.hear(async move {
                stub.status(HealthCheck::default()).await?;
                Ok(stub
                    .topic_exists(TopicName { name: name.clone(), ..TopicName::default() })
                    .await?
                    .get_ref()
                    .exists)
            }),
        ),
        3 => Probe::new(
            "ListTopics",
            move |view| Ok(Vec::from_iter(own_logs(view)?.into_iter().map(|log| (log.name, log.head.0)))),
            client.hear(async move {
                let (mut topics, mut page) = (Vec::new(), PageInfo::default());
                loop {
                    let listed = stub.list_topics(page.clone()).await?.into_inner();
                    topics.extend(
                        listed
                            .topics
                            .into_iter()
                            .filter(|it| it.name.starts_with(target.prefix))
                            .map(|it| (it.name, it.offset)),
                    );
                    page.next_page_token = listed.next_page_token;
                    if page.next_page_token.is_empty() {
                        return Ok(topics);
                    }
                }
            }),
        ),
        4 if target.prefix.is_empty() => Probe::new(
            "TopicNames",
            move |view| Ok(own_logs(view)?.len()),
            client.hear(async move {
                Ok(stub
                    .topic_names(PageInfo { page_size: 1000, ..PageInfo::default() })
                    .await?
                    .get_ref()
                    .topic_names
                    .len())
            }),
        ),
        5 => Probe::new(
            "Info",
            |view| {
                target.info(view).and_then(|it| {
                    Ok((it.head.0 - it.tail.0, dedup::duplicates(view, it.uid.log)?, it.bytes))
                })
            },
            client.hear(async move {
                let topics = vec![stub.retrieve_topic(topic).await?.into_inner().id];
                stub.info(InfoRequest { topics })
                    .await
                    .map(|info| info.into_inner())
                    .map(|it| (it.events, it.duplicates, it.data_size_bytes))
            }),
        ),
        6 if target.prefix.is_empty() => Probe::new(
            "Info of all topics",
            move |view| {
                let mut totals = [0; 5];
                for it in own_logs(view)? {
                    let counts = [
                        1,
                        it.archived.into(),
                        it.head.0 - it.tail.0,
                        dedup::duplicates(view, it.uid.log)?,
                        it.bytes,
                    ];
                    totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
                }
                Ok(totals)
            },
            client.hear(async move {
                let it = stub.info(InfoRequest::default()).await?.into_inner();
                Ok([it.num_topics, it.num_readonly_topics, it.events, it.duplicates, it.data_size_bytes])
            }),
        ),
        _ => Probe::new(
            "RetrieveTopic",
            |view| target.info(view).map(|it| (it.archived, it.head.0)),
            client.hear(async move {
                stub.retrieve_topic(topic).await.map(|it| (it.get_ref().readonly, it.get_ref().offset))
            }),
        ),
    }
}
