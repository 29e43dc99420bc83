//! Direct, streaming and scatter-gather queries.

use std::collections::BTreeSet;

use quorlog_proto::axon::ProcessingKey::{
    ClientSupportsStreaming, NrOfResults, ServerSupportsStreaming, Timeout,
};
use quorlog_proto::axon::meta_data_value::Data::{BooleanValue, NumberValue};
use quorlog_proto::axon::query::query_provider_inbound::Request as ToHandler;
use quorlog_proto::axon::query::query_provider_outbound::Request as FromHandler;
use quorlog_proto::axon::query::{QueryReference, QueryResponse};

use super::clients::{QueryHandler, all, ask, query};
use crate::harness::{TestServer, soon};

#[tokio::test]
async fn direct_queries_go_in_turn_whatever_the_result_name_and_relay_every_response_until_complete() {
    let servers = TestServer::cluster(2).await;
    let mut handlers =
        [QueryHandler::subscribe(&servers[0], "b").await, QueryHandler::subscribe(&servers[1], "a").await];
    for (turn, id) in ["1", "2", "3", "4"].into_iter().enumerate() {
        let (sent, handler) = (query(id, &[(NrOfResults, NumberValue(1))]), &mut handlers[turn % 2]);
        let responses = ask(&servers[0], sent.clone()).await;
        assert_eq!(handler.next_query().await, sent);
        handler.respond(id, "one");
        for code in ["AXONIQ-5001", "AXONIQ-5003"] {
            let failure =
                QueryResponse { request_identifier: id.into(), error_code: code.into(), ..<_>::default() };
            handler.send(FromHandler::QueryResponse(failure));
        }
        // The connector says it twice.
        handler.complete(id);
        handler.complete(id);
        assert_eq!(all(responses).await, ["one", "AXONIQ-5001", "AXONIQ-5003"]);
    }
}

#[tokio::test]
async fn no_subscriber_is_5000_and_a_time_out_an_id_in_use_and_a_lost_handler_are_5002() {
    let server = TestServer::start().await;
    for results in [1, -1] {
        assert_eq!(
            all(ask(&server, query("id", &[(NrOfResults, NumberValue(results))])).await).await,
            ["AXONIQ-5000"]
        );
    }
    let mut handler = QueryHandler::subscribe(&server, "a").await;
    let lost = ask(&server, query("lost", &[])).await;
    handler.next_query().await;
    assert_eq!(all(ask(&server, query("lost", &[])).await).await, ["AXONIQ-5002"]);
    handler.expect_nothing().await;
    assert_eq!(all(ask(&server, query("late", &[(Timeout, NumberValue(50))])).await).await, ["AXONIQ-5002"]);
    handler.respond("lost", "some");
    handler.outbound.close_channel();
    assert_eq!(all(lost).await, ["some", "AXONIQ-5002"]);
}

#[tokio::test]
async fn scatter_gather_asks_one_instance_of_each_component() {
    let servers = TestServer::cluster(2).await;
    let mut handlers = Vec::new();
    for (node, client) in [(0, "orders/1"), (1, "orders/2"), (1, "stock/1")] {
        handlers.push(QueryHandler::subscribe(&servers[node], client).await);
    }
    for (id, asked) in [("1", [1, 2]), ("2", [0, 2])] {
        let responses =
            ask(&servers[0], query(id, &[(NrOfResults, NumberValue(-1)), (Timeout, NumberValue(60_000))]))
                .await;
        for number in asked {
            assert_eq!(handlers[number].next_query().await.message_identifier, id);
            handlers[number].respond(id, &number.to_string());
            handlers[number].complete(id);
        }
        assert_eq!(BTreeSet::from_iter(all(responses).await), asked.map(|number| number.to_string()).into());
    }
    for handler in &mut handlers {
        handler.expect_nothing().await;
    }
}

#[tokio::test]
async fn scatter_gather_keeps_its_answers_when_one_handler_is_lost_and_one_is_late() {
    let server = TestServer::start().await;
    let mut handlers = Vec::new();
    for client in ["quick", "lost", "late"] {
        handlers.push(QueryHandler::subscribe(&server, client).await);
    }
    let instructions = [(NrOfResults, NumberValue(-1)), (Timeout, NumberValue(2000))];
    let responses = ask(&server, query("id", &instructions)).await;
    for handler in &mut handlers {
        handler.next_query().await;
    }
    handlers[0].respond("id", "quick");
    handlers[0].complete("id");
    handlers[0].expect_nothing().await;
    handlers[1].outbound.close_channel();
    assert_eq!(all(responses).await, ["quick", "AXONIQ-5002", "AXONIQ-5002"]);
}

#[tokio::test]
async fn a_streaming_query_gets_credit_as_its_caller_reads_and_a_cancel_when_that_leaves() {
    let servers = TestServer::cluster(2).await;
    let mut handler = QueryHandler::subscribe(&servers[1], "a").await;
    let streams = (ClientSupportsStreaming, BooleanValue(true));
    let mut responses = ask(&servers[0], query("id", std::slice::from_ref(&streams))).await;
    assert_eq!(
        handler.next_query().await,
        query("id", &[streams, (ServerSupportsStreaming, BooleanValue(true))])
    );
    let reference = QueryReference { request_id: "id".into() };
    let mut sent = 0;
    while sent < 1000 {
        let ToHandler::QueryFlowControl(flow) = handler.next().await else { panic!("no credit") };
        assert!(
            flow.query_reference.as_ref() == Some(&reference) && (1..=512).contains(&flow.permits),
            "{flow:?}"
        );
        for number in sent..sent + flow.permits {
            handler.respond("id", &number.to_string());
            assert_eq!(
                soon(responses.message()).await.unwrap().unwrap().message_identifier,
                number.to_string()
            );
        }
        sent += flow.permits;
    }
    drop(responses);
    while handler.next().await != ToHandler::QueryCancel(reference.clone()) {}
}

#[tokio::test]
async fn a_caller_cannot_make_a_handler_wait_for_credit_that_would_never_come() {
    let server = TestServer::start().await;
    let mut handler = QueryHandler::subscribe(&server, "a").await;
    let _responses = ask(&server, query("id", &[(ServerSupportsStreaming, BooleanValue(true))])).await;
    assert_eq!(handler.next_query().await, query("id", &[]));
}
