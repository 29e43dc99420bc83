use std::collections::BTreeSet;

use super::*;

#[tokio::test]
async fn with_no_group_a_subscriber_gets_all_that_is_committed_after_it_is_ready() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    ensign.publish_texts(&topic, &["before"]).await;
    let mut stream = ensign.subscribe(to(&["t", &ulid(&topic)])).await.unwrap();
    ensign.publish_texts(&topic, &["a", "b"]).await;

    let events = stream.events(2).await;
    assert_eq!((texts(&events), offsets(&events)), (owned(&["a", "b"]), vec![1, 2]));
    stream.ack(&events[0]);
    stream.nack(&events[1], nack::Code::Unprocessed, "");
    assert_eq!(stream.close().await, CloseStream { events: 2, topics: 1, acks: 1, nacks: 1 });
    assert_eq!(code(ensign.subscribe(to(&["missing"])).await), Code::NotFound);
}

#[tokio::test]
async fn a_slow_subscriber_misses_nothing() {
    let ensign = Ensign::start().await;
    ensign.create("t").await;
    let mut stream = ensign.subscribe(to(&["t"])).await.unwrap();
    for _ in 0..10 {
        ensign.append("t", vec![model::Event { payload: vec![7; 4000], ..Default::default() }; 300]).await;
    }
    assert_eq!(offsets(&stream.events(3000).await), Vec::from_iter(0..3000));
}

#[tokio::test]
async fn an_id_is_the_commit_time_and_a_counter_that_all_topics_share() {
    let ensign = Ensign::start().await;
    let topics = [ensign.create("one").await, ensign.create("two").await];
    let mut stream = ensign.subscribe(to(&[])).await.unwrap();
    ensign.publish((0..20).map(|number| wrap(&topics[number % 2], &text("x")))).await;
    let mut counters = BTreeSet::new();
    for wrapper in stream.events(20).await {
        let committed = wrapper.committed.unwrap();
        let ms = committed.seconds * 1000 + i64::from(committed.nanos) / 1_000_000;
        assert_eq!(wrapper.id[..6], ms.to_be_bytes()[2..]);
        counters.insert(u32::from_be_bytes(wrapper.id[6..].try_into().unwrap()));
    }
    assert_eq!(counters, BTreeSet::from_iter(0..20));
}

#[tokio::test]
async fn events_from_other_doors_are_wrapped_so_that_stock_clients_can_read_them() {
    let ensign = Ensign::start().await;
    let mut stream = ensign.subscribe(to(&["default"])).await.unwrap();
    let full = model::Event {
        kind: "Order".into(),
        version: "2.1".into(),
        timestamp: model::Timestamp(-1),
        content_type: "Application/JSON; charset=utf-8".into(),
        routing_key: "k".into(),
        metadata: [("a".into(), "b".into())].into(),
        payload: "{}".into(),
        ..model::Event::default()
    };
    let odd = model::Event {
        content_type: "image/png".into(),
        timestamp: model::Timestamp(i64::MAX),
        envelope: Some(model::Envelope { door: "ensign".into(), bytes: vec![0x10, 99] }),
        ..model::Event::default()
    };
    ensign.append("default", vec![full.clone(), odd]).await;

    let events = stream.events(2).await;
    let expected = Event {
        metadata: full.metadata,
        mimetype: Mime::ApplicationJson.into(),
        r#type: typed("Order", [2, 1, 0]),
        created: Some(prost_types::Timestamp { seconds: -1, nanos: 999_000_000 }),
        ..text("{}")
    };
    assert_eq!((unwrap(&events[0]), &events[0].key[..]), (expected, &b"k"[..]));
    let odd = unwrap(&events[1]);
    assert_eq!((&odd.data[..], odd.mimetype, &*odd.metadata["quorlog-empty"]), (&[0][..], 0, "true"));
    assert_eq!(odd.created.unwrap().to_string(), "9999-12-31T23:59:59.999Z");
}

#[tokio::test]
async fn a_subscriptions_query_is_a_message_or_text_and_its_limit_ends_the_stream() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    let query = "SELECT n FROM t WHERE n > 1 OFFSET 1 LIMIT 2";
    for query in [sql(query).encode_to_vec(), query.into(), query.to_lowercase().into()] {
        let mut stream = ensign.subscribe(Subscription { query: query.into(), ..to(&[]) }).await.unwrap();
        ensign.publish((0..9).map(|n| wrap(&topic, &text(&format!(r#"{{"n":{n},"m":0}}"#))))).await;
        assert_eq!(texts(&stream.events(2).await), [r#"{"n":3}"#, r#"{"n":4}"#]);
        let end = stream.receive().await.unwrap().unwrap().embed;
        assert!(matches!(end, Some(subscribe_reply::Embed::CloseStream(CloseStream { events: 2, .. }))));
    }
    for query in ["SELECT", "SELECT * FROM other"] {
        let subscription = Subscription { query: query.into(), ..to(&["t"]) };
        assert_eq!(code(ensign.subscribe(subscription).await), Code::InvalidArgument, "{query}");
    }
}
