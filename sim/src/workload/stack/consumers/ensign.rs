//! A drill of Ensign's consumer groups: what a subscription makes of its group, its nacks, and one buffer for two topics.

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use quorlog_core::groups::{
    self, Guarantee, JoinGroup, Kind, Shared, SharedChange, Start, Ticket, Update, UpdateGroup,
};
use quorlog_core::model::Position;
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::nack::Code as Nacked;
use quorlog_proto::ensign::subscribe_reply::Embed as Told;
use quorlog_proto::ensign::subscribe_request::Embed as Said;
use quorlog_proto::ensign::{
    Ack, ConsumerGroup, DeliverySemantic, EventWrapper, Nack, SubscribeReply, SubscribeRequest, Subscription,
};
use quorlog_proto::native::groups_client::GroupsClient;
use quorlog_proto::native::{GroupName, ListParkedRequest};
use tonic::{Code, Status, Streaming};

use super::member::tell_ensign;
use crate::runtime::within;
use crate::workload::groups::drill::{Drill, QUIET_MS, end_of, must};
use crate::workload::groups::exact::{Verdict, same};

/// One `Subscribe` call that is ready.
struct Call(UnboundedSender<SubscribeRequest>, Streaming<SubscribeReply>);

impl Call {
    async fn open(topics: &[&Drill], group: ConsumerGroup, query: &str) -> Result<Self, Status> {
        let (client, (requests, receiver)) = (&topics[0].client, unbounded());
        let (topics, query) =
            (topics.iter().map(|topic| topic.log.name.clone()).collect(), query.to_owned().into());
        tell_ensign(
            &requests,
            Said::Subscription(Subscription {
                client_id: "reader".into(),
                topics,
                query,
                group: Some(group),
            }),
        );
        let mut replies =
            EnsignClient::new(client.link(client.any_node(), "")).subscribe(receiver).await?.into_inner();
        replies.message().await.map(|_| Self(requests, replies))
    }

    async fn event(&mut self) -> Result<EventWrapper, Status> {
        match self.1.message().await?.and_then(|reply| reply.embed) {
            Some(Told::Event(wrapper)) => Ok(wrapper),
            other => Err(Status::internal(format!("{other:?} came"))),
        }
    }

    fn ack(&self, id: &Bytes) {
        tell_ensign(&self.0, Said::Ack(Ack { id: id.clone(), committed: None }));
    }
}

fn named(name: &str, timeout_ms: u64) -> ConsumerGroup {
    let timeout = std::time::Duration::from_millis(timeout_ms);
    ConsumerGroup { name: name.into(), delivery_timeout: timeout.try_into().ok(), ..ConsumerGroup::default() }
}

/// The same drill on another log.
async fn beside(drill: &Drill, suffix: &str) -> Drill {
    let log = drill.client.create_log(&format!("{}-{suffix}", drill.log.name)).await;
    Drill { client: drill.client.clone(), dice: drill.dice.clone(), log }
}

pub(super) async fn drill(drill: &Drill) -> Verdict {
    let other = beside(drill, "other").await;
    drill.append(4).await?;
    check_settings(drill, &other).await?;
    if drill.dice.chance(50) { check_nacks(drill).await } else { check_one_buffer(drill, &other).await }
}

async fn check_settings(drill: &Drill, other: &Drill) -> Verdict {
    let dice = &drill.dice;
    let semantics = [
        (DeliverySemantic::AtLeastOnce, Guarantee::AtLeastOnce),
        (DeliverySemantic::ExactlyOnce, Guarantee::OneAtATime),
        (DeliverySemantic::AtMostOnce, Guarantee::AtMostOnce),
        (DeliverySemantic::Unspecified, Guarantee::AtLeastOnce),
    ];
    let ((delivery, guarantee), timeout_ms, offset) =
        (dice.pick(&semantics), dice.pick(&[0, 7500]), dice.roll(..=2));
    let (id, name, display_name) = dice.pick(&[(&[][..], "g", ""), (&[0xab, 1][..], "ab01", "g")]);
    let topic_offsets = [(drill.log.name.clone(), offset), ("another".into(), 3)].into();
    let bare = ConsumerGroup { id: Bytes::from_static(id), ..named("g", 0) };
    let group = ConsumerGroup {
        id: bare.id.clone(),
        delivery: delivery.into(),
        topic_offsets,
        ..named("g", timeout_ms)
    };
    let query = format!("SELECT * FROM {:?}.odd", drill.log.name);
    let limited = format!("{query} {}", dice.pick(&["LIMIT 1", "OFFSET 1"]));
    let (bad, text) = dice.pick(&[
        (group.clone(), &*limited),
        (named("", 5), ""),
        (ConsumerGroup { delivery: 9, ..bare.clone() }, ""),
    ]);
    let refused = end_of("a bad subscription", Call::open(&[drill], bad, text)).await?;
    same("a bad subscription", refused.err().map(|status| status.code()), Some(Code::InvalidArgument))?;

    let mut call = must("making a group", Call::open(&[drill], group, &query)).await?;
    same("the first event of a group", must("a first event", call.event()).await?.offset, offset | 1)?;
    let mut expected = Shared {
        guarantee,
        delivery_timeout_ms: if timeout_ms == 0 { 20_000 } else { timeout_ms },
        ..Shared::default()
    };
    let made = drill.info(name).await?;
    same(
        "a new group",
        (
            made.settings.kind,
            &*made.settings.display_name,
            made.settings.filter.text,
            made.members.first().map(|it| &*it.client),
        ),
        (Kind::Shared(expected), display_name, query, Some("reader")),
    )?;

    // A refusal on one topic makes no group on another. A time-out replaces the group's, and changes no more.
    let unmet = if guarantee == Guarantee::AtMostOnce {
        DeliverySemantic::AtLeastOnce
    } else {
        DeliverySemantic::AtMostOnce
    };
    let refused = end_of(
        "another delivery",
        Call::open(&[other, drill], ConsumerGroup { delivery: unmet.into(), ..bare.clone() }, ""),
    )
    .await?;
    same("another delivery", refused.err().map(|status| status.code()), Some(Code::FailedPrecondition))?;
    same("whether a refused subscription has made a group", other.lookup(name).await?.is_ok(), false)?;
    let timeout_ms = dice.pick(&[0, 6000, 6000, 9000]);
    must("joining again", Call::open(&[drill], ConsumerGroup { id: bare.id, ..named("g", timeout_ms) }, ""))
        .await?;
    expected.delivery_timeout_ms = if timeout_ms == 0 { expected.delivery_timeout_ms } else { timeout_ms };
    same("a group that has been joined again", drill.info(name).await?.settings.kind, Kind::Shared(expected))
}

/// Some codes prefer another member, which here takes no events. The last nack's words stay with a parked event.
async fn check_nacks(drill: &Drill) -> Verdict {
    let (dice, settings) = (&drill.dice, Shared { backoff_ms: 0, ..Shared::default() });
    drill.create("n", Kind::Shared(settings), Start::At(Position(1))).await?;
    let key = drill.info("n").await?.key;
    let mut call = must("joining a group", Call::open(&[drill], named("n", 0), "")).await?;
    let ticket = Ticket(drill.client.dice.roll(..));
    drill.write(JoinGroup { group: key, ticket, client: String::new(), relies_on_default: false }).await?;
    let mut ids = Vec::new();
    while ids.len() < 3 {
        ids.push(must("the events to nack", call.event()).await?.id);
    }
    let nack = |call: &Call, at: usize, code: Nacked, error: &str| {
        tell_ensign(
            &call.0,
            Said::Nack(Nack { id: ids[at].clone(), code: code.into(), error: error.into() }),
        );
    };
    nack(
        &call,
        0,
        dice.pick(&[Nacked::DeliverAgainNotMe, Nacked::UnhandledMimetype, Nacked::UnknownType]),
        "",
    );
    nack(&call, 1, dice.pick(&[Nacked::DeliverAgainAny, Nacked::Unprocessed, Nacked::Timeout]), "");
    same("the event that comes again at once", must("a nacked event", call.event()).await?.offset, 2)?;
    same(
        "an event that prefers another member",
        within(QUIET_MS, call.event()).await.map(|it| it.ok()),
        None,
    )?;

    let update =
        Update::changing(settings, SharedChange { max_deliveries: Some(1), ..SharedChange::default() });
    drill.write(UpdateGroup { group: drill.group("n"), update }).await?;
    nack(&call, 1, Nacked::Unprocessed, "");
    nack(&call, 2, Nacked::Timeout, "too slow");
    drill.until("parking", "n", |info| info.parked, 2).await?;
    let parked =
        drill.client.context.inspect(drill.client.node(), |view| groups::parked(&view, key, Position(0), 9));
    let parked = must("a direct read", parked).await?;
    let found = Vec::from_iter(parked.iter().map(|it| (it.position.0, &*it.error)));
    same("the errors of parked events", found, vec![(2, "UNPROCESSED"), (3, "TIMEOUT: too slow")])?;

    let mut native = GroupsClient::new(drill.client.link(drill.client.any_node(), ""));
    for (from, more) in [(2, true), (3, false)] {
        let name = Some(GroupName { log: drill.log.name.clone(), group: "n".into(), ..GroupName::default() });
        let page =
            must("a page of parked events", native.list_parked(ListParkedRequest { name, from, limit: 1 }))
                .await?
                .into_inner();
        same(
            "a page of parked events",
            (Vec::from_iter(page.parked.iter().map(|it| it.position)), page.more),
            (vec![from], more),
        )?;
    }
    Ok(())
}

/// While a subscriber slowly answers one topic, another's event times out only if it was sent before those.
async fn check_one_buffer(busy: &Drill, other: &Drill) -> Verdict {
    const TIMEOUT_MS: u64 = 900;
    let group =
        ConsumerGroup { topic_offsets: [(busy.log.name.clone(), 4)].into(), ..named("b", TIMEOUT_MS) };
    let mut call =
        must("joining on two topics", Call::open(&busy.dice.shuffled([busy, other]), group, "")).await?;
    let (is_passed_over, mut ids) = (busy.dice.chance(40), [Vec::new(), Vec::new()]);
    for (number, topic, count) in
        if is_passed_over { [(1, other, 1), (0, busy, 6)] } else { [(0, busy, 6), (1, other, 1)] }
    {
        topic.append(count).await?;
        for _ in 0..count {
            ids[number].push(must("the events of two topics", call.event()).await?.id);
        }
    }
    let mut again = Vec::new();
    for id in &ids[0] {
        call.ack(id);
        let listen = async {
            while let Ok(wrapper) = call.event().await {
                again.push(wrapper.id);
            }
        };
        within(TIMEOUT_MS / 4, listen).await;
    }
    again.dedup();
    same("the events that come again", &again[..], &ids[1][..usize::from(is_passed_over)])?;
    call.ack(&ids[1][0]);
    for topic in [busy, other] {
        topic.until("the lag once all is acked", "b", |info| info.lag_events, 0).await?;
    }
    Ok(())
}
