//! A drill of persistent streams: their properties in Axon's words, and one client's segments from opening to end.

use futures::TryStreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use quorlog_core::filters::{Fallback, LanePolicy};
use quorlog_core::groups::{Kind, Ordered, Shared, Start};
use quorlog_core::logs::TrimLog;
use quorlog_core::model::Position;
use quorlog_proto::axon::streams::persistent_stream_service_client::PersistentStreamServiceClient;
use quorlog_proto::axon::streams::reset_stream_configuration::Type as Reset;
use quorlog_proto::axon::streams::stream_request::Request;
use quorlog_proto::axon::streams::stream_signal::Type as Signal;
use quorlog_proto::axon::streams::{
    CreateStreamRequest, DeleteStreamRequest, InitializationProperties, ListStreamsRequest, Open,
    ProgressAcknowledgement, Requests, ResetStreamConfiguration, ResetStreamRequest, SegmentError,
    SegmentPosition, SequencingPolicy, StreamRequest, StreamSignal, StreamStatus, UpdateStreamRequest,
};
use tonic::{Code, Streaming};

use super::member::{DRAINED, from_stream, tell_axon};
use crate::runtime::within;
use crate::workload::groups::drill::{Drill, QUIET_MS, end_of, must, time_at};
use crate::workload::groups::exact::{Verdict, draw_policy, hash, same};
use crate::workload::stack::dial::Link;

const PROPERTY: &str = "PropertySequencingPolicy";

type Stub = PersistentStreamServiceClient<Link>;

/// One `OpenStream` call.
struct Call(UnboundedSender<StreamRequest>, Streaming<StreamSignal>);

impl Call {
    async fn open(
        stub: &mut Stub,
        id: &str,
        properties: Option<InitializationProperties>,
    ) -> Result<Self, String> {
        let (requests, receiver) = unbounded();
        let open =
            Open { stream_id: id.into(), client_id: "reader".into(), initialization_properties: properties };
        tell_axon(&requests, Request::Open(open));
        Ok(Self(requests, must("opening a stream", stub.open_stream(receiver)).await?.into_inner()))
    }

    /// The next signal with its segment, or `None` at an orderly end.
    async fn next(&mut self, step: &str) -> Result<Result<Option<(i32, Option<Signal>)>, Code>, String> {
        let message = end_of(step, self.1.message()).await?.map_err(|status| status.code());
        Ok(message.map(|signal| signal.map(|it| (it.segment, it.r#type))))
    }

    async fn expect(&mut self, step: &str, segment: i32, signal: Signal) -> Verdict {
        same(step, self.next(step).await?, Ok(Some((segment, Some(signal)))))
    }

    /// Permits one event of `segment`, which must be the one at `position`.
    async fn take(&mut self, segment: i32, position: i64, is_replay: bool) -> Verdict {
        tell_axon(&self.0, Request::Requests(Requests { segment, requests: 1 }));
        match self.next("an event").await? {
            Ok(Some((found, Some(Signal::Event(event))))) => {
                same("an event", (found, event.replay, from_stream(event).0), (segment, is_replay, position))
            }
            other => Err(format!("an event:\n  {other:?} came")),
        }
    }

    fn ack(&self, segment: i32, position: i64) {
        tell_axon(&self.0, Request::AcknowledgeProgress(ProgressAcknowledgement { segment, position }));
    }
}

fn spell(policy: &LanePolicy) -> SequencingPolicy {
    let plain = |fallback| match fallback {
        Fallback::Single => "SequentialPolicy",
        Fallback::ByPosition => "FullConcurrencyPolicy",
        Fallback::ByRoutingKey => "SequentialPerAggregatePolicy",
    };
    let (name, parameter) = match policy.clone() {
        LanePolicy::Single => (plain(Fallback::Single), Vec::new()),
        LanePolicy::ByPosition => (plain(Fallback::ByPosition), Vec::new()),
        LanePolicy::ByRoutingKey => (plain(Fallback::ByRoutingKey), Vec::new()),
        LanePolicy::ByMetadata(keys) => ("MetaDataSequencingPolicy", keys),
        LanePolicy::ByTags(keys) => ("TagSequencingPolicy", keys),
        LanePolicy::ByProperty(all) => (
            PROPERTY,
            all.into_iter()
                .flat_map(|it| ["JSON".into(), it.kind, it.path, plain(it.fallback).into()])
                .collect(),
        ),
    };
    SequencingPolicy { policy_name: name.into(), parameter }
}

/// Another spelling of the same policy. A fallback that equals the next group's can go on to that.
fn respell(mut policy: SequencingPolicy) -> SequencingPolicy {
    policy.policy_name = policy.policy_name.replace("MetaData", "Metadata");
    for at in (3..policy.parameter.len().saturating_sub(4)).step_by(4) {
        if policy.parameter[at] == policy.parameter[at + 4] {
            (policy.parameter[at - 3], policy.parameter[at]) = ("json".into(), PROPERTY.into());
        }
    }
    policy
}

async fn list(stub: &mut Stub) -> Result<Vec<StreamStatus>, String> {
    must("a list of streams", async {
        stub.list_streams(ListStreamsRequest {}).await?.into_inner().try_collect().await
    })
    .await
}

pub(super) async fn drill(drill: &Drill) -> Verdict {
    let stub = &mut Stub::new(drill.client.link(drill.client.any_node(), &drill.log.name));
    drill.append(8).await?;
    check_properties(drill, stub).await?;
    check_segments(drill, stub).await
}

async fn check_properties(drill: &Drill, stub: &mut Stub) -> Verdict {
    let (dice, policy) = (&drill.dice, draw_policy(&drill.dice));
    let ((initial_position, next), segments) =
        (dice.pick(&[(-99, 8), (-1, 0), (0, 0), (1, 1), (9, 9)]), dice.pick(&[0, 2]));
    let (filter, sequencing_policy) = ("token >= 0".to_owned(), Some(respell(spell(&policy))));
    let good = InitializationProperties {
        segments,
        initial_position,
        sequencing_policy,
        filter,
        stream_name: "named".into(),
    };
    let with = |name: &str, parameters: &[&str]| {
        let policy = SequencingPolicy {
            policy_name: name.into(),
            parameter: parameters.iter().map(|it| (*it).into()).collect(),
        };
        InitializationProperties { sequencing_policy: Some(policy), ..good.clone() }
    };
    let bad = dice.pick(&[
        InitializationProperties { segments: -1, ..good.clone() },
        with("NoSuchPolicy", &[]),
        with(PROPERTY, &["XML", "t", "$.a", "SequentialPolicy"]),
        with(PROPERTY, &["JSON", "t", "$.a", "SequentialPolicy", "JSON"]),
        with(PROPERTY, &["JSON", "t", "$.a", PROPERTY]),
        with(PROPERTY, &["JSON", "t", "$.a", "TagSequencingPolicy"]),
    ]);
    let step = "opening a missing stream with bad properties, or none";
    let (missing, code) = dice.pick(&[
        (Some(bad.clone()), Code::InvalidArgument),
        (Some(bad.clone()), Code::InvalidArgument),
        (None, Code::NotFound),
    ]);
    same(step, Call::open(stub, "a", missing).await?.next(step).await?, Err(code))?;

    // A stream that exists keeps its own properties, and refuses only another filter.
    let opening = if dice.chance(50) {
        let create =
            CreateStreamRequest { stream_id: "a".into(), initialization_properties: Some(good.clone()) };
        must("making a stream", stub.create_stream(create)).await?;
        dice.pick(&[bad, with("TagSequencingPolicy", &["other"])])
    } else {
        good.clone()
    };
    Call::open(stub, "a", Some(opening))
        .await?
        .expect("a first segment", 0, Signal::Open(Default::default()))
        .await?;
    let (step, other) = (
        "opening with another filter",
        InitializationProperties { filter: "token > 5".into(), ..good.clone() },
    );
    same(step, Call::open(stub, "a", Some(other)).await?.next(step).await?, Err(Code::FailedPrecondition))?;
    let (new_lanes, new_name) = dice.pick(&[(0, "renamed"), (3, "")]);
    let update =
        UpdateStreamRequest { stream_id: "a".into(), segments: new_lanes, stream_name: new_name.into() };
    must("an update", stub.update_stream(update)).await?;
    let (lanes, name) = if new_lanes == 0 { (segments.max(1), new_name) } else { (new_lanes, "named") };
    let kind = Kind::Ordered(Ordered::new(lanes.cast_unsigned(), policy.clone()));
    let made = drill.info("a").await?;
    same("a new stream", (&made.settings.kind, made.next), (&kind, Position(next)))?;

    // A group from another door is listed in this door's words, unless it is shared.
    drill.create("b", Kind::Shared(Shared::default()), Start::Tail).await?;
    drill.create("c", kind, Start::Tail).await?;
    let deleted =
        end_of("deleting a shared group", stub.delete_stream(DeleteStreamRequest { stream_id: "b".into() }))
            .await?;
    same(
        "deleting a shared group",
        deleted.err().map(|status| status.code()),
        Some(Code::FailedPrecondition),
    )?;
    let listed = list(stub).await?;
    same(
        "the properties that are listed",
        Vec::from_iter(
            listed
                .iter()
                .map(|it| (&*it.stream_id, &*it.stream_name, &*it.filter, it.sequencing_policy.clone())),
        ),
        vec![("a", name, &*good.filter, good.sequencing_policy.clone()), ("c", "", "", Some(spell(&policy)))],
    )
}

async fn check_segments(drill: &Drill, stub: &mut Stub) -> Verdict {
    let (dice, events) = (&drill.dice, drill.events().await?);
    drill.create("s", Kind::Ordered(Ordered::new(2, LanePolicy::ByPosition)), Start::Tail).await?;
    let mut call = Call::open(stub, "s", None).await?;
    for segment in 0..2 {
        call.expect("an opened segment", segment, Signal::Open(Default::default())).await?;
    }
    let segment = dice.roll(..2) as i32;
    let own = events.iter().filter(|stored| hash(&LanePolicy::ByPosition, stored) % 2 == segment as u64);
    let own = Vec::from_iter(own.map(|stored| stored.position.0.cast_signed()));

    // An ack covers its own event and no later one. A negative number is no permit.
    call.take(segment, own[0], false).await?;
    call.take(segment, own[1], false).await?;
    tell_axon(&call.0, Request::Requests(Requests { segment, requests: -1 }));
    call.ack(segment, own[0]);
    tell_axon(&call.0, Request::Error(SegmentError { segment, error: "stuck".into() }));
    same("what comes with no permit", within(QUIET_MS, call.1.message()).await.map(|it| it.ok()), None)?;
    drill.until("a segment's error", "s", |info| info.lanes[segment as usize].error.is_some(), true).await?;
    let listed = list(stub).await?.pop().and_then(|stream| stream.segments.get(segment as usize).cloned());
    same(
        "a listed segment",
        listed,
        Some(SegmentPosition {
            segment,
            position: own[0],
            client_id: "reader".into(),
            error: "stuck".into(),
        }),
    )?;

    let options =
        Some(ResetStreamConfiguration { r#type: Some(Reset::Datetime(time_at(own[0].cast_unsigned()).0)) });
    must("a reset", stub.reset_stream(ResetStreamRequest { stream_id: "s".into(), options })).await?;
    same("progress after a reset to a time", drill.info("s").await?.next.0.cast_signed(), own[0])?;
    for segment in 0..2 {
        call.expect("a closed segment", segment, Signal::Closed(true)).await?;
    }
    call.ack(segment, DRAINED);
    call.expect("a drained segment", segment, Signal::Open(Default::default())).await?;
    call.take(segment, own[0], true).await?;
    call.take(segment, own[1], false).await?;

    // What a client says before its call ends still counts.
    call.ack(segment, own[1]);
    let end = match dice.below(3) {
        0 => {
            must("a delete", stub.delete_stream(DeleteStreamRequest { stream_id: "s".into() })).await?;
            return same(
                "the end of a deleted stream",
                call.next("the end of a call").await?,
                Err(Code::Unavailable),
            );
        }
        1 => {
            tell_axon(&call.0, Request::Open(Open::default()));
            Err(Code::InvalidArgument)
        }
        _ => {
            call.0.close_channel();
            Ok(None)
        }
    };
    same("the end of a call", call.next("the end of a call").await?, end)?;
    let is_stored = |info: quorlog_core::groups::GroupInfo| {
        info.members.is_empty() && info.lanes[segment as usize].next.0.cast_signed() > own[1]
    };
    drill.until("the last ack of a call", "s", is_stored, true).await?;
    drill.write(TrimLog { log: drill.log.target(), below: drill.info("s").await?.next.next() }).await?;
    let step = "opening a stream that is behind the tail";
    same(step, Call::open(stub, "s", None).await?.next(step).await?, Err(Code::OutOfRange))
}
