//! The command bus.

use quorlog_proto::axon::command::command_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::command::{Command, CommandResponse, CommandSubscription};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::{ErrorMessage, MetaDataValue, SerializedObject};

use super::clients::{CommandHandler, NAME, command, dispatch, subscription};
use super::{until_metric, until_queued};
use crate::harness::TestServer;

fn payload(bytes: usize) -> Option<SerializedObject> {
    Some(SerializedObject { r#type: "type".into(), revision: "1".into(), data: vec![7; bytes].into() })
}

#[tokio::test]
async fn a_command_from_any_node_and_its_reply_pass_unchanged_and_nothing_is_stored() {
    let servers = TestServer::cluster(3).await;
    let mut handler = CommandHandler::subscribe(&servers[0], "a", 5000).await;
    let mut before = None;
    for (server, code) in servers.iter().cycle().zip(["", "AXONIQ-4002", "AXONIQ-4004", "AXONIQ-4005"]) {
        let meta_data = [("count".to_owned(), MetaDataValue { data: Some(Data::NumberValue(-3)) })].into();
        let sent = Command { payload: payload(300_000), meta_data, timestamp: 5, ..command("id", "key", 1) };
        let answer = dispatch(server, sent.clone());
        assert_eq!(handler.next().await, sent);
        let reply = CommandResponse {
            request_identifier: "id".into(),
            error_code: code.into(),
            error_message: Some(ErrorMessage { message: "why".into(), ..<_>::default() }),
            payload: payload(10),
            ..<_>::default()
        };
        handler.answer("another");
        handler.send(FromHandler::CommandResponse(reply.clone()));
        assert_eq!(answer.await, reply);
        let status = servers[0].handle.status().await.unwrap();
        assert!(status.unwritten_bytes < *before.get_or_insert(status.unwritten_bytes) + 100_000);
    }
}

#[tokio::test]
async fn a_routing_key_picks_one_handler_from_every_node_and_shares_follow_the_load_factor() {
    let servers = TestServer::cluster(2).await;
    let mut usual = CommandHandler::subscribe(&servers[0], "usual", 5000).await;
    let mut large = CommandHandler::subscribe(&servers[1], "large", 5000).await;
    let offer = CommandSubscription { load_factor: 400, ..subscription(NAME, "large") };
    large.instruct(Some(FromHandler::Subscribe(offer))).await;
    let mut keys_of_large = 0;
    for key in 0..200 {
        let mut went_to_large = Vec::new();
        for server in &servers {
            let answer = dispatch(server, command("id", &key.to_string(), 0));
            went_to_large.push(tokio::select! {
                _ = usual.answer_next() => false,
                _ = large.answer_next() => true,
            });
            answer.await;
        }
        assert_eq!(went_to_large[0], went_to_large[1], "key {key}");
        keys_of_large += usize::from(went_to_large[0]);
    }
    assert!((145..=175).contains(&keys_of_large), "{keys_of_large}");
}

#[tokio::test]
async fn a_command_with_no_subscriber_or_past_the_limit_fails_in_its_reply() {
    let server = TestServer::start().await;
    for (bytes, code, words) in
        [(0, "AXONIQ-4000", "no handler"), (4 << 20, "AXONIQ-4003", "max-event-bytes")]
    {
        let reply = dispatch(&server, Command { payload: payload(bytes), ..command("id", "key", 0) }).await;
        let error = reply.error_message.unwrap();
        assert_eq!([&*reply.request_identifier, &reply.error_code, &error.error_code], ["id", code, code]);
        assert!(error.message.contains(NAME) && error.message.contains(words), "{error:?}");
    }
}

#[tokio::test]
async fn permits_add_up_and_without_them_commands_queue_by_priority_and_then_by_arrival() {
    let server = TestServer::start().await;
    let mut handler = CommandHandler::subscribe(&server, "a", 0).await;
    let mut answers = Vec::new();
    for (id, priority) in [("low", -1), ("first", 0), ("high", 9), ("second", 0)] {
        answers.push(dispatch(&server, command(id, "key", priority)));
        until_queued(&server, answers.len()).await;
    }
    handler.permit(1);
    handler.permit(2);
    for id in ["high", "first", "second"] {
        assert_eq!(handler.answer_next().await, id);
    }
    handler.instruct(None).await;
    until_queued(&server, 1).await;
}

#[tokio::test]
async fn a_command_that_waits_leaves_the_memory_of_requests_to_others() {
    let server = TestServer::start().await;
    let _handler = CommandHandler::subscribe(&server, "a", 0).await;
    let _answer = dispatch(&server, Command { payload: payload(1 << 20), ..command("id", "key", 0) });
    until_queued(&server, 1).await;
    until_metric(&server, r#"memory_used_bytes{share="decoded"} 0"#).await;
}

#[tokio::test]
async fn a_broken_stream_fails_what_it_was_sent_and_its_queue_goes_to_another_handler() {
    let servers = TestServer::cluster(2).await;
    let mut broken = CommandHandler::subscribe(&servers[0], "a", 1).await;
    let sent = dispatch(&servers[1], command("sent", "key", 0));
    broken.next().await;
    let queued = dispatch(&servers[1], command("queued", "key", 0));
    until_queued(&servers[0], 1).await;
    let mut other = CommandHandler::subscribe(&servers[1], "b", 10).await;
    drop(broken);
    assert_eq!(sent.await.error_code, "AXONIQ-4003");
    assert_eq!(other.answer_next().await, "queued");
    assert_eq!(queued.await.error_code, "");
    other.instruct(None).await;
}

#[tokio::test]
async fn a_handler_that_has_unsubscribed_gets_no_more_and_its_late_reply_counts() {
    let servers = TestServer::cluster(2).await;
    let mut handler = CommandHandler::subscribe(&servers[0], "a", 10).await;
    let early = dispatch(&servers[1], command("early", "key", 0));
    handler.next().await;
    handler.instruct(Some(FromHandler::Unsubscribe(subscription(NAME, "a")))).await;
    assert_eq!(dispatch(&servers[1], command("late", "key", 0)).await.error_code, "AXONIQ-4000");
    handler.answer("early");
    handler.outbound.close_channel();
    assert_eq!(early.await.error_code, "");
}
