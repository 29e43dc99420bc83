use deduplication::Strategy;
use quorlog_core::logs::TrimLog;
use quorlog_core::model::Position;

use super::*;

fn strategy(strategy: Strategy, keys: &[&str], fields: &[&str]) -> Option<Deduplication> {
    let (strategy, offset) = (strategy.into(), deduplication::OffsetPosition::OffsetEarliest.into());
    Some(Deduplication {
        strategy,
        offset,
        keys: owned(keys),
        fields: owned(fields),
        overwrite_duplicate: false,
    })
}

impl Ensign {
    async fn set_policy(&self, topic: &Topic, deduplication_policy: Option<Deduplication>) -> Code {
        let policy = TopicPolicy { id: ulid(topic), deduplication_policy, sharding_strategy: 0 };
        code(self.client().set_topic_policy(policy).await)
    }
}

#[tokio::test]
async fn each_strategy_compares_its_own_parts_and_a_duplicate_is_acked_and_counted() {
    let ensign = Ensign::start().await;
    let event = |data, metadata: &[(&str, &str)]| Event {
        metadata: metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
        ..text(data)
    };
    let first = event(r#"{"id":1}"#, &[("k", "a")]);
    let events = [
        first.clone(),
        first.clone(),
        Event { r#type: typed("Other", [0; 3]), ..first.clone() },
        Event { mimetype: Mime::TextPlain.into(), ..first },
        event(r#"{"id":1}"#, &[("k", "b")]),
        event(r#"{"id":1,"more":2}"#, &[("k", "a")]),
        event("lacks both", &[]),
        event("lacks both", &[]),
    ];
    for (name, deduplication, stored) in [
        ("none", strategy(Strategy::None, &[], &[]), &[0, 1, 2, 3, 4, 5, 6, 7][..]),
        ("strict", strategy(Strategy::Strict, &[], &[]), &[0, 2, 3, 4, 5, 6]),
        ("datagram", strategy(Strategy::Datagram, &[], &[]), &[0, 5, 6]),
        ("grouped", strategy(Strategy::KeyGrouped, &["k"], &[]), &[0, 4, 5, 6, 7]),
        ("key", strategy(Strategy::UniqueKey, &["k"], &[]), &[0, 4, 6, 7]),
        ("field", strategy(Strategy::UniqueField, &[], &["id"]), &[0, 6, 7]),
    ] {
        let topic = Topic { name: name.into(), deduplication: deduplication.clone(), ..Topic::default() };
        let topic = ensign.client().create_topic(topic).await.unwrap().into_inner();
        assert_eq!(topic.deduplication, deduplication);
        let numbered = events.iter().zip(0..);
        ensign
            .publish(
                numbered.map(|(event, n)| EventWrapper { local_id: vec![n].into(), ..wrap(&topic, event) }),
            )
            .await;

        assert_eq!(
            Vec::from_iter(ensign.all(name).await.iter().map(|found| found.local_id[0])),
            stored,
            "{name}"
        );
        let info = ensign.info(&[&topic]).await;
        let by_type: u64 = info.topics[0].types.iter().map(|of| of.duplicates).sum();
        let duplicates = (events.len() - stored.len()) as u64;
        assert_eq!((info.events, info.duplicates, by_type), (stored.len() as u64, duplicates, duplicates));
    }
}

#[tokio::test]
async fn a_policy_remembers_what_was_published_under_it_for_as_long_as_that_is_kept() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    let publish = async |texts| {
        ensign.publish_texts(&topic, texts).await;
        super::texts(&ensign.all("t").await).concat()
    };
    let set =
        async |chosen| assert_eq!(ensign.set_policy(&topic, strategy(chosen, &[], &[])).await, Code::Ok);
    assert_eq!(publish(&["a"][..]).await, "a");
    set(Strategy::Datagram).await;
    assert_eq!(publish(&["a", "a", "b", "c", "d", "e", "f", "g"]).await, "aabcdefg");
    set(Strategy::Datagram).await;
    assert_eq!(publish(&["a"]).await, "aabcdefg");

    // The new "f" is stored before the old one's hash is removed, and must outlast that.
    ensign.write(TrimLog { log: LogRef::existing("t"), below: Position(7) }).await;
    assert_eq!(publish(&["f", "g", "f", "a", "f"]).await, "gfa");
    set(Strategy::None).await;
    assert_eq!(publish(&["g"]).await, "gfag");
}

#[tokio::test]
async fn a_policy_that_makes_no_sense_is_refused_and_sharding_is_unimplemented() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    for policy in [
        None,
        strategy(Strategy::UniqueKey, &[], &[]),
        strategy(Strategy::UniqueField, &[], &[""]),
        strategy(Strategy::Datagram, &["k"], &[]),
        strategy(Strategy::KeyGrouped, &["k"], &["f"]),
        Some(Deduplication { strategy: 99, ..Deduplication::default() }),
    ] {
        assert_eq!(ensign.set_policy(&topic, policy.clone()).await, Code::InvalidArgument, "{policy:?}");
    }
    let deduplication_policy = strategy(Strategy::Strict, &[], &[]);
    let sharded = TopicPolicy {
        id: ulid(&topic),
        deduplication_policy,
        sharding_strategy: ShardingStrategy::Random.into(),
    };
    assert_eq!(code(ensign.client().set_topic_policy(sharded).await), Code::Unimplemented);
    assert_eq!(ensign.client().retrieve_topic(topic.clone()).await.unwrap().into_inner(), topic);
}
