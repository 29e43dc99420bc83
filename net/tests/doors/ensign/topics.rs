use quorlog_core::logs::{CreateLog, TrimLog};
use quorlog_core::model::Position;
use topic_mod::Operation;

use super::*;
use crate::harness::eventually;

#[tokio::test]
async fn a_new_topic_needs_a_good_name_that_is_free() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("a.B-c_9").await;
    assert_eq!((topic.id.len(), topic.project_id.len(), topic.status()), (16, 16, TopicState::Ready));
    let create = async |name: &str, project_id: &'static [u8]| {
        let topic = Topic { name: name.into(), project_id: project_id.into(), ..Topic::default() };
        code(ensign.client().create_topic(topic).await)
    };
    for name in ["", "9lives", "_a", "a b", "a/b", "é", "a\n", &"a".repeat(513)] {
        assert_eq!(create(name, b"").await, Code::InvalidArgument, "{name:?}");
    }
    assert_eq!(create("a.B-c_9", b"").await, Code::AlreadyExists);
    assert_eq!(create("b", b"short").await, Code::InvalidArgument);
    assert_eq!(create("b", &[7; 16]).await, Code::Ok);
}

#[tokio::test]
async fn a_topic_is_found_by_its_id_its_name_or_its_hashed_name() {
    let ensign = Ensign::start().await;
    let (topic, other) = (ensign.create("mock1").await, ensign.create("other").await);
    let listed = ensign.client().topic_names(PageInfo::default()).await.unwrap().into_inner().topic_names;
    assert_eq!((listed[0].name.as_str(), &listed[0].topic_id), ("lVEWQE8IkIM1MokVF0V1mw", &ulid(&topic)));

    let exists = async |topic_id: &str, name: &str| {
        let asked = TopicName { topic_id: topic_id.into(), name: name.into(), ..TopicName::default() };
        ensign
            .client()
            .topic_exists(asked)
            .await
            .map(|reply| reply.into_inner().exists)
            .map_err(|status| status.code())
    };
    for reference in ["mock1", "lVEWQE8IkIM1MokVF0V1mw", &ulid(&topic)] {
        let (_, ready) = ensign.publisher(&[reference]).await.unwrap();
        assert_eq!(ready.topics, [("mock1".into(), topic.id.clone())].into());
        assert_eq!(exists("", reference).await, Ok(true));
    }
    assert_eq!(exists(&ulid(&topic), "mock1").await, Ok(true));
    assert_eq!(exists(&ulid(&other), "mock1").await, Ok(false));
    assert_eq!(exists("", "mock2").await, Ok(false));
    assert_eq!(exists("", "").await, Err(Code::InvalidArgument));

    let retrieve = async |id| ensign.client().retrieve_topic(Topic { id, ..Topic::default() }).await;
    assert_eq!(retrieve(topic.id.clone()).await.unwrap().into_inner(), topic);
    assert_eq!(code(retrieve(vec![1; 16].into()).await), Code::NotFound);
    assert_eq!(code(retrieve(Bytes::new()).await), Code::InvalidArgument);
}

#[tokio::test]
async fn every_log_is_a_topic_with_one_id_on_all_nodes() {
    let nodes: Vec<_> = TestServer::cluster(3).await.into_iter().map(Ensign::of).collect();
    nodes[0].append("/any name", vec![model::Event::default()]).await;
    let mut ids = Vec::new();
    for node in &nodes {
        let (_, ready) = node.publisher(&[]).await.unwrap();
        ids.push((ready.topics["/any name"].clone(), node.all("/any name").await[0].id.clone()));
    }
    assert_eq!(ids, vec![ids[0].clone(); 3]);
}

#[tokio::test]
async fn topics_are_listed_in_pages_of_100_unless_asked_otherwise() {
    let ensign = Ensign::start().await;
    let names: Vec<_> = (0..1030).map(|number| format!("t{number:04}")).collect();
    futures::future::join_all(names.iter().map(|name| ensign.write(CreateLog { name: name.clone() }))).await;
    for (page_size, pages) in [(0, 11), (515, 2), (u32::MAX, 1)] {
        let (mut listed, mut next_page_token) = (Vec::new(), String::new());
        for page in 1..=pages {
            let reply = ensign.client().list_topics(PageInfo { page_size, next_page_token }).await.unwrap();
            let reply = reply.into_inner();
            listed.extend(reply.topics.into_iter().map(|topic| topic.name));
            next_page_token = reply.next_page_token;
            assert_eq!(next_page_token.is_empty(), page == pages);
        }
        assert_eq!(listed, names);
    }
    assert_eq!(ensign.publisher(&[]).await.unwrap().1.topics.len(), names.len());
    assert_eq!(code(ensign.subscribe(to(&[])).await), Code::ResourceExhausted);
    for token in ["x", "t0001", "bm90IGEgdG9rZW4", "not a token"] {
        let page = PageInfo { page_size: 0, next_page_token: token.into() };
        assert_eq!(code(ensign.client().list_topics(page.clone()).await), Code::InvalidArgument, "{token}");
        assert_eq!(code(ensign.client().topic_names(page).await), Code::InvalidArgument, "{token}");
    }
}

#[tokio::test]
async fn an_archived_topic_can_be_read_and_takes_no_write_by_any_door() {
    let ensign = Ensign::start().await;
    let topic = ensign.create("t").await;
    ensign.publish_texts(&topic, &["kept"]).await;
    let noop = TopicMod { id: ulid(&topic), operation: Operation::Noop.into() };
    assert_eq!(code(ensign.client().delete_topic(noop).await), Code::InvalidArgument);
    let status = ensign.change(&topic, Operation::Archive).await;
    assert_eq!(status, TopicStatus { id: ulid(&topic), state: TopicState::Readonly.into() });

    let archived = ensign.client().retrieve_topic(topic).await.unwrap().into_inner();
    assert_eq!((archived.readonly, archived.status(), archived.offset), (true, TopicState::Readonly, 1));
    assert_eq!(texts(&ensign.all("t").await), ["kept"]);
    let events = vec![bytes::Bytes::new()];
    let append = quorlog_proto::native::AppendRequest { log: "t".into(), events, ..Default::default() };
    let mut native = quorlog_proto::native::events_client::EventsClient::new(ensign.server.channel());
    assert_eq!(code(native.append(append).await), Code::FailedPrecondition);
}

#[tokio::test]
async fn destroying_a_topic_ends_its_subscriptions_and_frees_its_name() {
    let ensign = Ensign::start().await;
    let old = ensign.create("t").await;
    ensign.publish_texts(&old, &["old"]).await;
    let in_group = || groups::member("t", DeliverySemantic::AtMostOnce);
    let mut member = ensign.subscribe(in_group()).await.unwrap();
    let mut follower = ensign.subscribe(to(&["t"])).await.unwrap();
    member.event().await;

    assert_eq!(ensign.change(&old, Operation::Destroy).await.state(), TopicState::Deleting);
    let new = ensign.create("t").await;
    assert_eq!([member.failure().await, follower.failure().await], [Code::NotFound; 2]);
    assert_ne!(new.id, old.id);
    let again = TopicMod { id: ulid(&old), operation: Operation::Destroy.into() };
    assert_eq!(code(ensign.client().delete_topic(again).await), Code::NotFound);

    ensign.publish_texts(&new, &["new"]).await;
    let first = ensign.subscribe(in_group()).await.unwrap().events(1).await;
    assert_eq!((offsets(&first), texts(&first)), (vec![0], owned(&["new"])));
}

#[tokio::test]
async fn info_counts_the_events_that_are_kept_whichever_door_they_came_by() {
    let ensign = Ensign::start().await;
    let (one, two) = (ensign.create("one").await, ensign.create("two").await);
    let order =
        Event { r#type: typed("Order", [1, 2, 3]), mimetype: Mime::TextPlain.into(), ..text("12345") };
    ensign.publish([wrap(&one, &order), wrap(&one, &order), wrap(&two, &text("x"))]).await;
    ensign.append("two", vec![model::Event::default(); 4]).await;
    ensign.write(TrimLog { log: LogRef::existing("two"), below: Position(2) }).await;
    ensign.change(&one, Operation::Archive).await;

    let all = ensign.info(&[]).await;
    assert_eq!((all.num_topics, all.num_readonly_topics, all.events, all.events_2023_05), (2, 1, 5, 5));
    assert_eq!(all.project_id, one.project_id);
    assert_eq!(all.topics.iter().map(|topic| topic.events).collect::<Vec<_>>(), [2, 3]);
    assert_eq!(all.data_size_bytes, all.topics.iter().map(|topic| topic.data_size_bytes).sum::<u64>());

    let chosen = ensign.info(&[&one, &one]).await;
    assert_eq!((chosen.num_topics, chosen.events), (1, 2));
    assert_eq!(chosen.topics[0].event_offset_id, ensign.all("one").await[1].id);
    let [of] = &chosen.topics[0].types[..] else { panic!("one type: {chosen:?}") };
    assert_eq!(
        (&of.r#type, of.mimetype, of.events, of.data_size_bytes),
        (&order.r#type, order.mimetype, 2, 10)
    );
    let malformed = InfoRequest { topics: vec!["one".into()] };
    assert_eq!(code(ensign.client().info(malformed).await), Code::InvalidArgument);
}

#[tokio::test]
async fn the_status_follows_the_quorum() {
    let mut nodes = TestServer::cluster(2).await;
    let ensign = Ensign::of(nodes.pop().unwrap());
    let state = async || ensign.client().status(HealthCheck::default()).await.unwrap().into_inner();
    let healthy = state().await;
    assert_eq!(
        (healthy.status(), &*healthy.version),
        (service_state::Status::Healthy, env!("CARGO_PKG_VERSION"))
    );
    nodes.pop().unwrap().stop().await;
    eventually(async || state().await.status() == service_state::Status::Unhealthy).await;
}
