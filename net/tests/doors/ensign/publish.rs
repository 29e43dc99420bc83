use quorlog_core::limits::Limits;
use quorlog_core::logs;
use quorlog_core::model::Position;
use quorlog_core::schemas::{AddVersion, EnforceSubject, SchemaType};
use topic_mod::Operation;

use super::*;

#[tokio::test]
async fn a_stream_is_ready_with_every_topic_unless_it_asks_for_some() {
    let ensign = Ensign::start().await;
    assert!(ensign.publisher(&[]).await.unwrap().1.topics.is_empty());
    let (one, two) = (ensign.create("one").await, ensign.create("two").await);
    let topics = [("one".into(), one.id.clone()), ("two".into(), two.id.clone())].into();
    let expected = StreamReady { client_id: "p".into(), server_id: "n0".into(), topics };
    assert_eq!(ensign.publisher(&[]).await.unwrap().1, expected);
    assert_eq!(ensign.publisher(&["two"]).await.unwrap().1.topics, [("two".into(), two.id)].into());
    assert_eq!(code(ensign.publisher(&["one", "three"]).await), Code::NotFound);
}

#[tokio::test]
async fn a_wrong_first_message_fails_either_stream() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    let (mut publishing, mut subscribing) = (ensign.publishing().await, ensign.subscribing().await);
    publishing.publish(wrap(&topic, &text("early")));
    subscribing.ack(&EventWrapper::default());
    assert_eq!([publishing.failure().await, subscribing.failure().await], [Code::FailedPrecondition; 2]);
    assert_eq!(ensign.all("t").await, []);
}

#[tokio::test]
async fn a_half_close_gets_every_answer_in_order_and_then_the_counts() {
    let ensign = Ensign::start().await;
    let topics = [ensign.create("one").await, ensign.create("two").await];
    let (mut stream, _) = ensign.publisher(&[]).await.unwrap();
    let id = |number: usize| Bytes::from(number.to_string());
    for number in 0..500 {
        let wrapper = wrap(&topics[number % 2], &text(&number.to_string()));
        stream.publish(EventWrapper { local_id: id(number), id: "unused".into(), ..wrapper });
    }
    stream.publish(EventWrapper { id: "older client".into(), ..wrap(&topics[0], &text("500")) });
    stream.publish(EventWrapper { local_id: "lost".into(), ..EventWrapper::default() });
    stream.half_close();

    for expected in (0..500).map(id).chain(["older client".into()]) {
        let ack = stream.answer().await.unwrap();
        assert_eq!((ack.id, ack.committed.is_some()), (expected, true));
    }
    assert_eq!(stream.answer().await.unwrap_err().id, "lost");
    let counts = CloseStream { events: 502, topics: 2, acks: 501, nacks: 1 };
    assert_eq!(
        stream.receive().await.unwrap().unwrap().embed,
        Some(publisher_reply::Embed::CloseStream(counts))
    );
    assert_eq!(stream.receive().await.unwrap(), None);
    let even: Vec<_> = (0..=500).step_by(2).map(|number| number.to_string()).collect();
    assert_eq!(texts(&ensign.all("one").await), even);
}

#[tokio::test]
async fn each_refusal_has_its_nack_code_and_the_stream_goes_on() {
    let ensign = Ensign::of(TestServer::with_limits(Limits { event_bytes: 1000, ..Limits::default() }).await);
    let (mut stream, _) = ensign.publisher(&[]).await.unwrap();
    let (topic, archived, gone) =
        (ensign.create("t").await, ensign.create("a").await, ensign.create("g").await);
    let unknown = Topic { id: vec![1; 16].into(), ..Topic::default() };
    assert_eq!(stream.try_publish(wrap(&gone, &text("x"))).await, Ok(()));
    ensign.change(&archived, Operation::Archive).await;
    ensign.change(&gone, Operation::Destroy).await;
    ensign.create("g").await;

    for (topic, data, expected) in [
        (&topic, "x".repeat(1000), Err(nack::Code::MaxEventSizeExceeded)),
        (&unknown, "x".into(), Err(nack::Code::TopicUnknown)),
        (&archived, "x".into(), Err(nack::Code::TopicArchived)),
        (&gone, "x".into(), Err(nack::Code::TopicDeleted)),
        (&topic, "x".repeat(800), Ok(())),
    ] {
        assert_eq!(stream.try_publish(wrap(topic, &text(&data))).await, expected);
    }
    let long_id = EventWrapper { local_id: vec![1; 1025].into(), ..wrap(&topic, &text("x")) };
    assert_eq!(stream.try_publish(long_id).await, Err(nack::Code::Unknown));
    let (mut later, _) = ensign.publisher(&[]).await.unwrap();
    assert_eq!(later.try_publish(wrap(&gone, &text("x"))).await, Err(nack::Code::TopicDeleted));
    assert_eq!(ensign.info(&[]).await.events, 1);
}

#[tokio::test]
async fn an_event_whose_fate_is_unknown_is_nacked_as_a_failure_of_consensus() {
    let mut nodes = TestServer::cluster(2).await;
    let ensign = Ensign::of(nodes.pop().unwrap());
    let topic = ensign.create("t").await;
    let (mut stream, _) = ensign.publisher(&[]).await.unwrap();
    nodes.pop().unwrap().stop().await;
    assert_eq!(stream.try_publish(wrap(&topic, &text("x"))).await, Err(nack::Code::ConsensusFailure));
}

#[tokio::test]
async fn an_event_can_name_its_topic_or_leave_it_to_the_stream() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("sixteen-letters-").await;
    let (mut stream, _) = ensign.publisher(&[&topic.name]).await.unwrap();
    for reference in [topic.name.clone(), ulid(&topic), String::new()] {
        let wrapper = EventWrapper { topic_id: reference.into(), ..wrap(&topic, &text("x")) };
        assert_eq!(stream.try_publish(wrapper).await, Ok(()));
    }
    assert_eq!(offsets(&ensign.all(&topic.name).await), [0, 1, 2]);
}

#[tokio::test]
async fn an_event_that_does_not_fit_the_logs_schema_is_nacked() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    let schema = AddVersion::new("s", SchemaType::JsonSchema, r#"{"type": "integer"}"#, None);
    ensign.write(schema).await;
    ensign.write(EnforceSubject { log: LogRef::existing("t"), subject: "s".into() }).await;
    let (mut stream, _) = ensign.publisher(&[]).await.unwrap();
    stream.publish(wrap(&topic, &text("\"seven\"")));
    assert!(stream.answer().await.unwrap_err().error.contains("does not fit"));
    assert_eq!(stream.try_publish(wrap(&topic, &text("7"))).await, Ok(()));
    assert_eq!(texts(&ensign.all("t").await), ["7"]);
}

#[tokio::test]
async fn event_bytes_come_back_exactly_with_what_the_wrapper_said_of_them() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    let (data, rest) =
        (text(&"d".repeat(300)), Event { mimetype: 77, r#type: typed("T", [1, 0, 0]), ..text("") });
    let unknown_field = vec![0xf8, 0x01, 0x05];
    let shapes = [
        [data.encode_to_vec(), rest.encode_to_vec(), unknown_field].concat(),
        [rest.encode_to_vec(), data.encode_to_vec()].concat(),
        rest.encode_to_vec(),
        b"\xff\xffencrypted".to_vec(),
        Vec::new(),
    ];
    let sent = shapes.map(|bytes| EventWrapper {
        topic_id: topic.id.clone(),
        event: bytes.into(),
        key: "k".into(),
        local_id: "mine".into(),
        publisher: Some(Publisher { client_id: "c".into(), ..Publisher::default() }),
        encryption: Some(Encryption { signature: "signed".into(), ..Encryption::default() }),
        compression: Some(Compression { algorithm: 1, level: 9 }),
        ..EventWrapper::default()
    });
    let acks = ensign.publish(sent.clone()).await;
    let found = ensign.all("t").await;
    assert_eq!(offsets(&found), [0, 1, 2, 3, 4]);
    for ((sent, ack), found) in sent.into_iter().zip(acks).zip(found) {
        assert_eq!(
            found,
            EventWrapper { id: found.id.clone(), offset: found.offset, committed: ack.committed, ..sent }
        );
    }
}

#[tokio::test]
async fn other_doors_see_the_parts_of_an_event() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    let event = Event {
        metadata: [("region".into(), "north".into())].into(),
        mimetype: Mime::ApplicationJson.into(),
        r#type: typed("Order", [1, 2, 3]),
        created: Some(prost_types::Timestamp { seconds: 5, nanos: 6_000_001 }),
        ..text("{}")
    };
    ensign
        .publish([EventWrapper { key: "k".into(), local_id: vec![0; 16].into(), ..wrap(&topic, &event) }])
        .await;

    let view = ensign.view().await;
    let log = logs::lookup(&view, &LogRef::existing("t")).unwrap().unwrap();
    let stored = view.event(log.uid.log, Position(0)).unwrap().unwrap().event;
    let expected = model::Event {
        id: "0".repeat(26),
        kind: "Order".into(),
        version: "1.2.3".into(),
        timestamp: model::Timestamp(5006),
        content_type: "application/json".into(),
        routing_key: "k".into(),
        metadata: event.metadata,
        payload: "{}".into(),
        ..model::Event::default()
    };
    assert_eq!(model::Event { envelope: None, ..stored }, expected);
}

#[tokio::test]
async fn the_largest_event_is_stored_once_and_fits_a_stock_clients_limit() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    let data = "x".repeat(Limits::default().event_bytes - 200);
    ensign.publish_texts(&topic, &[&data]).await;
    assert!(texts(&ensign.all("t").await) == [data]);
}

#[tokio::test]
async fn a_shutdown_ends_every_stream_as_unavailable() {
    let ensign = Ensign::start().await;
    ensign.create("t").await;
    let (mut publisher, _) = ensign.publisher(&[]).await.unwrap();
    let mut follower = ensign.subscribe(to(&["t"])).await.unwrap();
    let mut member = ensign.subscribe(groups::member("t", DeliverySemantic::AtLeastOnce)).await.unwrap();
    ensign.server.stop().await;
    assert_eq!(
        [publisher.failure().await, follower.failure().await, member.failure().await],
        [Code::Unavailable; 3]
    );
}

#[tokio::test]
async fn with_no_quorum_a_new_stream_waits_and_a_shutdown_opens_it_before_it_ends_it() {
    let mut nodes = TestServer::cluster(2).await;
    let ensign = Ensign::of(nodes.pop().unwrap());
    let topic = ensign.create("t").await;
    let (mut earlier, _) = ensign.publisher(&[]).await.unwrap();
    let mut follower = ensign.subscribe(to(&["t"])).await.unwrap();
    nodes.pop().unwrap().stop().await;
    assert!(soon(earlier.receive()).await.unwrap_err().message().contains("no quorum"));

    let (mut publisher, mut subscriber) = (ensign.publishing().await, ensign.subscribing().await);
    publisher.say(publisher_request::Embed::OpenStream(OpenStream::default()));
    subscriber.say(subscribe_request::Embed::Subscription(to(&["t"])));
    // A call that has a deadline is refused by then, and these two have waited as long.
    let opening =
        PublisherRequest { embed: Some(publisher_request::Embed::OpenStream(OpenStream::default())) };
    let mut hurried = tonic::Request::new(futures::stream::iter([opening]));
    hurried.set_timeout(std::time::Duration::from_secs(2));
    let refusal = async { ensign.client().publish(hurried).await?.into_inner().message().await };
    soon(refusal).await.unwrap_err();

    ensign.server.stop().await;
    let Some(publisher_reply::Embed::Ready(ready)) = publisher.receive().await.unwrap().unwrap().embed else {
        panic!("not ready")
    };
    assert_eq!(ready.topics["t"], topic.id);
    assert!(matches!(
        subscriber.receive().await.unwrap().unwrap().embed,
        Some(subscribe_reply::Embed::Ready(_))
    ));
    assert_eq!([publisher.failure().await, subscriber.failure().await], [Code::Unavailable; 2]);
    assert!(follower.receive().await.unwrap_err().message().contains("stopping"));
}
