use std::time::Duration;

use DeliverySemantic::{AtLeastOnce, AtMostOnce, ExactlyOnce, Unspecified};
use quorlog_core::groups::{
    self, GroupInfo, GroupRef, Kind, ReplayParked, Shared, SharedChange, Update, UpdateGroup,
};
use quorlog_core::model::Position;

use super::*;

/// Longer than any test, so that what comes again has not timed out.
const HOUR: prost_types::Duration = prost_types::Duration { seconds: 3600, nanos: 0 };

fn group(delivery: DeliverySemantic) -> ConsumerGroup {
    ConsumerGroup {
        name: "g".into(),
        delivery: delivery.into(),
        delivery_timeout: Some(HOUR),
        ..Default::default()
    }
}

fn with(group: ConsumerGroup) -> Subscription {
    Subscription { group: Some(group), ..to(&["t"]) }
}

pub(super) fn member(topic: &str, delivery: DeliverySemantic) -> Subscription {
    Subscription { group: Some(group(delivery)), ..to(&[topic]) }
}

fn named(name: &str) -> GroupRef {
    GroupRef { log: LogRef::existing("t"), name: name.into() }
}

impl Ensign {
    /// A server whose topic `t` has so many events.
    async fn with_events(count: usize) -> (Self, Topic) {
        let ensign = Self::start().await;
        let topic = ensign.create("t").await;
        ensign.publish((0..count).map(|number| wrap(&topic, &text(&number.to_string())))).await;
        (ensign, topic)
    }

    async fn join(&self, delivery: DeliverySemantic) -> Subscribing {
        self.subscribe(member("t", delivery)).await.unwrap()
    }

    async fn group(&self, name: &str) -> GroupInfo {
        groups::lookup(&self.view().await, &named(name)).unwrap()
    }
}

#[tokio::test]
async fn a_new_group_starts_at_the_oldest_event_or_at_its_offset_and_an_old_one_resumes() {
    let (ensign, topic) = Ensign::with_events(5).await;
    assert_eq!(ensign.join(AtLeastOnce).await.event().await.offset, 0);
    for reference in ["t".to_owned(), ulid(&topic)] {
        let starting = |offset| {
            let topic_offsets = [(reference.clone(), offset)].into();
            with(ConsumerGroup { name: reference.clone(), topic_offsets, ..group(AtLeastOnce) })
        };
        let mut first = ensign.subscribe(starting(3)).await.unwrap();
        let event = first.event().await;
        first.ack(&event);
        first.close().await;
        assert_eq!((event.offset, ensign.subscribe(starting(0)).await.unwrap().event().await.offset), (3, 4));
    }
}

#[tokio::test]
async fn a_group_is_known_by_its_id_before_its_name() {
    let (ensign, _) = Ensign::with_events(0).await;
    let called =
        |name: &str| with(ConsumerGroup { id: vec![0; 16].into(), name: name.into(), ..group(AtLeastOnce) });
    let _members =
        (ensign.subscribe(called("one")).await.unwrap(), ensign.subscribe(called("two")).await.unwrap());
    let found = ensign.group(&"0".repeat(26)).await;
    assert_eq!((found.members.len(), &*found.settings.display_name), (2, "one"));
}

#[tokio::test]
async fn a_group_with_no_delivery_loses_nothing_to_a_crash_and_heeds_nacks() {
    let (ensign, _) = Ensign::with_events(1000).await;
    let mut first = ensign.join(Unspecified).await;
    let held = first.events(3).await;
    held[..2].iter().for_each(|event| first.ack(event));
    first.close().await;
    let found = ensign.group("g").await;
    assert_eq!((found.next, found.lag_events), (Position(2), 998));

    let mut second = ensign.join(Unspecified).await;
    assert_eq!(second.event().await, held[2]);
    second.nack(&held[2], nack::Code::Unprocessed, "");
    loop {
        match second.event().await {
            again if again == held[2] => break,
            other => second.ack(&other),
        }
    }
}

#[tokio::test]
async fn subscribers_that_set_the_time_out_undo_no_other_change() {
    let (ensign, _) = Ensign::with_events(0).await;
    ensign.join(AtLeastOnce).await.close().await;
    for round in 1..=20 {
        let delivery_timeout = Duration::from_secs(round.into()).try_into().ok();
        let change = SharedChange { max_deliveries: Some(round), ..SharedChange::default() };
        let update = UpdateGroup { group: named("g"), update: Update::changing(Shared::default(), change) };
        let subscribing = ensign.subscribe(with(ConsumerGroup { delivery_timeout, ..group(Unspecified) }));
        tokio::join!(subscribing, ensign.write(update)).0.unwrap().close().await;
        let expected = Shared {
            delivery_timeout_ms: u64::from(round) * 1000,
            max_deliveries: round,
            ..Shared::default()
        };
        assert_eq!(ensign.group("g").await.settings.kind, Kind::Shared(expected));
    }
}

#[tokio::test]
async fn at_most_once_commits_progress_before_it_sends() {
    let (ensign, topic) = Ensign::with_events(3).await;
    let mut first =
        ensign.subscribe(with(ConsumerGroup { delivery_timeout: None, ..group(AtMostOnce) })).await.unwrap();
    first.events(3).await;
    let found = ensign.group("g").await;
    assert_eq!(found.next, Position(3));
    assert!(matches!(found.settings.kind, Kind::Shared(Shared { delivery_timeout_ms: 20_000, .. })));
    first.close().await;
    ensign.publish_texts(&topic, &["3"]).await;
    assert_eq!(ensign.join(AtMostOnce).await.event().await.offset, 3);
}

#[tokio::test]
async fn what_a_member_has_not_acked_moves_at_once_when_it_leaves_and_a_later_ack_covers_nothing_earlier() {
    let (ensign, topic) = Ensign::with_events(3).await;
    let mut first = ensign.join(AtLeastOnce).await;
    let held = first.events(3).await;
    let mut second = ensign.join(AtLeastOnce).await;
    first.ack(&held[2]);
    assert_eq!(first.close().await, CloseStream { events: 3, topics: 1, acks: 1, nacks: 0 });
    assert_eq!(second.events(2).await, held[..2]);

    let mut third = ensign.join(AtLeastOnce).await;
    drop(second);
    assert_eq!(third.events(2).await, held[..2]);
    ensign.publish_texts(&topic, &["3"]).await;
    assert_eq!(third.event().await.offset, 3);
}

#[tokio::test]
async fn an_event_comes_again_after_the_time_out_that_was_last_asked_for() {
    let (ensign, _) = Ensign::with_events(1).await;
    ensign.join(AtLeastOnce).await.close().await;
    let delivery_timeout = Duration::from_millis(50).try_into().ok();
    let mut member =
        ensign.subscribe(with(ConsumerGroup { delivery_timeout, ..group(Unspecified) })).await.unwrap();
    assert_eq!(member.event().await, member.event().await);
}

#[tokio::test]
async fn a_member_holds_up_to_256_events() {
    let (ensign, _) = Ensign::with_events(300).await;
    let mut member = ensign.join(AtLeastOnce).await;
    let held = member.events(256).await;
    assert_eq!(ensign.group("g").await.members[0].held, 256);
    member.ack(&held[100]);
    assert_eq!(member.event().await.offset, 256);
    assert_eq!(member.close().await.events, 257);
}

#[tokio::test]
async fn exactly_once_sends_the_next_event_only_when_the_ack_has_committed() {
    let (ensign, _) = Ensign::with_events(4).await;
    let mut member = ensign.join(ExactlyOnce).await;
    for position in 0..4 {
        let event = member.event().await;
        let found = ensign.group("g").await;
        assert_eq!((event.offset, found.next.0, found.members[0].held), (position, position, 1));
        member.ack(&event);
    }
}

#[tokio::test]
async fn some_nack_codes_send_an_event_to_another_member() {
    let (ensign, _) = Ensign::with_events(1).await;
    let mut holder = ensign.join(AtLeastOnce).await;
    let event = holder.event().await;
    let mut others = Vec::new();
    for code in [nack::Code::DeliverAgainNotMe, nack::Code::UnhandledMimetype, nack::Code::UnknownType] {
        others.push(ensign.join(AtLeastOnce).await);
        holder.nack(&event, code, "");
        assert_eq!(others[0].event().await, event);
        assert_eq!(std::mem::replace(&mut holder, others.remove(0)).close().await.events, 1);
    }
}

#[tokio::test]
async fn after_ten_deliveries_an_event_is_parked_with_its_last_error_until_it_is_replayed() {
    let (ensign, topic) = Ensign::with_events(1).await;
    let mut member = ensign.join(ExactlyOnce).await;
    let Kind::Shared(shared) = ensign.group("g").await.settings.kind else { panic!("not a shared group") };
    assert!(shared.backoff_ms > 0);
    let update = Update { shared: Some(Shared { backoff_ms: 1, ..shared }), ..Update::default() };
    ensign.write(UpdateGroup { group: named("g"), update }).await;
    for attempt in 1..=10 {
        let event = member.event().await;
        member.nack(&event, nack::Code::Unprocessed, &format!("try {attempt}"));
    }
    ensign.publish_texts(&topic, &["1"]).await;
    let next = member.event().await;
    assert_eq!(next.offset, 1);

    let parked = groups::parked(&ensign.view().await, ensign.group("g").await.key, Position(0), 10).unwrap();
    let parked: Vec<_> = parked.iter().map(|each| (each.position.0, each.deliveries, &*each.error)).collect();
    assert_eq!(parked, [(0, 10, "UNPROCESSED: try 10")]);
    ensign.write(ReplayParked { group: named("g"), range: Position(0)..Position(1), most: 1 }).await;
    member.ack(&next);
    assert_eq!(member.event().await.offset, 0);
}

#[tokio::test]
async fn events_with_one_key_go_one_at_a_time_while_other_keys_go_on() {
    let (ensign, topic) = Ensign::with_events(0).await;
    ensign
        .publish(["a", "a", "b"].map(|key| EventWrapper { key: key.into(), ..wrap(&topic, &text(key)) }))
        .await;
    let mut member = ensign.join(AtLeastOnce).await;
    let held = member.events(2).await;
    assert_eq!(offsets(&held), [0, 2]);
    member.nack(&held[0], nack::Code::DeliverAgainAny, "");
    assert_eq!(member.event().await, held[0]);
    member.ack(&held[0]);
    assert_eq!(member.event().await.offset, 1);
}

#[tokio::test]
async fn an_ack_reaches_the_group_of_its_own_topic() {
    let (ensign, _) = Ensign::with_events(1).await;
    let other = ensign.create("u").await;
    ensign.publish_texts(&other, &["other"]).await;
    let mut member = ensign
        .subscribe(Subscription { topics: owned(&["t", "u"]), ..with(group(AtLeastOnce)) })
        .await
        .unwrap();
    let held = member.events(2).await;
    member.ack(held.iter().find(|wrapper| wrapper.topic_id == other.id).unwrap());
    member.ack(&EventWrapper { id: "no such id".into(), ..EventWrapper::default() });
    member.close().await;
    let of_other =
        groups::lookup(&ensign.view().await, &GroupRef { log: LogRef::existing("u"), ..named("g") });
    assert_eq!((ensign.group("g").await.next.0, of_other.unwrap().next.0), (0, 1));
}

#[tokio::test]
async fn a_group_keeps_its_query_and_refuses_a_member_that_expects_something_else() {
    let (ensign, topic) = Ensign::with_events(0).await;
    ensign.publish_texts(&topic, &[r#"{"n":1}"#, r#"{"n":2}"#]).await;
    let asking = |query: &'static str| Subscription { query: query.into(), ..member("t", AtLeastOnce) };
    let mut first = ensign.subscribe(asking("SELECT n AS m FROM t WHERE n = 2")).await.unwrap();
    assert_eq!(texts(&first.events(1).await), [r#"{"m":2}"#]);

    let delivery_timeout = Some(prost_types::Duration { seconds: -1, nanos: 0 });
    for (subscription, expected) in [
        (asking("SELECT * FROM t"), Code::FailedPrecondition),
        (member("t", AtMostOnce), Code::FailedPrecondition),
        (asking("SELECT * FROM t LIMIT 1"), Code::InvalidArgument),
        (with(ConsumerGroup { name: String::new(), ..group(AtLeastOnce) }), Code::InvalidArgument),
        (with(ConsumerGroup { delivery: 9, ..group(AtLeastOnce) }), Code::InvalidArgument),
        (with(ConsumerGroup { delivery_timeout, ..group(AtLeastOnce) }), Code::InvalidArgument),
    ] {
        assert_eq!(code(ensign.subscribe(subscription.clone()).await), expected, "{subscription:?}");
    }
    assert_eq!(ensign.group("g").await.members.len(), 1);
}
