//! What tracking processors call, and the scheduler whose events they see.

use futures::channel::mpsc::UnboundedSender;
use quorlog_proto::axon::event::event_scheduler_client::EventSchedulerClient;
use tonic::Streaming;

use super::*;
use crate::harness::soon;

fn permits(number_of_permits: i64) -> GetEventsRequest {
    GetEventsRequest { number_of_permits, ..GetEventsRequest::default() }
}

impl Aggregates {
    async fn track(
        &self,
        first: GetEventsRequest,
    ) -> Result<(UnboundedSender<GetEventsRequest>, Streaming<EventWithToken>), Status> {
        let (requests, sent) = unbounded();
        requests.unbounded_send(first).unwrap();
        Ok((requests, self.0.clone().list_events(sent).await?.into_inner()))
    }

    /// The first and the last.
    async fn tokens(&mut self) -> (i64, i64) {
        let first = self.0.get_first_token(GetFirstTokenRequest {}).await.unwrap().into_inner().token;
        (first, self.0.get_last_token(GetLastTokenRequest {}).await.unwrap().into_inner().token)
    }
}

async fn next(events: &mut Streaming<EventWithToken>) -> EventWithToken {
    soon(events.message()).await.unwrap().unwrap()
}

#[tokio::test]
async fn events_come_from_the_first_token_on_and_only_against_permits() {
    let server = TestServer::start().await;
    let store = Aggregates::of(&server);
    let sent = [event("a", 0), elaborate("b"), Event { aggregate_sequence_number: 3, ..elaborate("") }];
    store.append(sent.clone()).await.unwrap();
    let (requests, mut tracked) =
        store.track(GetEventsRequest { tracking_token: 1, ..permits(2) }).await.unwrap();
    for token in [1, 2] {
        assert_eq!(
            next(&mut tracked).await,
            EventWithToken { token, event: Some(sent[token as usize].clone()) }
        );
    }
    store.append(events("a", 1..9)).await.unwrap();
    for more in [1, -5, 2] {
        requests.unbounded_send(permits(more)).unwrap();
    }
    drop(requests);
    assert_eq!(soon(tracked.map_ok(|it| it.token).try_collect::<Vec<_>>()).await.unwrap(), [3, 4, 5]);
}

#[tokio::test]
async fn unwanted_types_are_skipped_but_the_token_still_reaches_the_head() {
    let server = TestServer::start().await;
    let store = Aggregates::of(&server);
    store.append(["Noise", "Wanted", "Noise", "Revised", "Noise", "Noise"].map(loose)).await.unwrap();
    let unwanted =
        |kind: &str, revision: &str| PayloadDescription { r#type: kind.into(), revision: revision.into() };
    let (requests, mut tracked) = store.track(permits(0)).await.unwrap();
    let blacklist = vec![unwanted("Noise", ""), unwanted("Revised", "2")];
    requests.unbounded_send(GetEventsRequest { blacklist, ..permits(0) }).unwrap();
    requests.unbounded_send(permits(3)).unwrap();
    for token in [1, 3, 5] {
        assert_eq!(next(&mut tracked).await.token, token);
    }
}

#[tokio::test]
async fn a_call_ends_as_unavailable_at_a_shutdown_with_or_without_permits() {
    let server = TestServer::start().await;
    let store = Aggregates::of(&server);
    let calls = [store.track(permits(0)).await.unwrap(), store.track(permits(9)).await.unwrap()];
    let ends =
        join_all(calls.map(async |(_requests, mut tracked)| tracked.message().await.unwrap_err().code()));
    assert_eq!(tokio::join!(soon(ends), server.stop()).0, [Code::Unavailable; 2]);
}

#[tokio::test]
async fn tokens_are_positions_and_0_is_the_tail_of_a_trimmed_log() {
    let server = TestServer::start().await;
    let mut store = Aggregates::of(&server);
    assert_eq!(store.tokens().await, (0, -1));
    store.append([5, 100, 0, 900].map(|timestamp| Event { timestamp, ..loose("Noted") })).await.unwrap();
    for (instant, token) in [(0, 0), (100, 1), (301, 3), (901, 4)] {
        assert_eq!(
            store.0.get_token_at(GetTokenAtRequest { instant }).await.unwrap().into_inner().token,
            token
        );
    }
    trim(&server, 2).await;
    assert_eq!(store.tokens().await, (2, 3));
    assert_eq!(next(&mut store.track(permits(1)).await.unwrap().1).await.token, 2);
    assert_trimmed(store.track(GetEventsRequest { tracking_token: 1, ..permits(1) }).await);
}

#[tokio::test]
async fn a_scheduled_event_fires_as_it_was_sent_unless_it_is_cancelled() {
    let server = TestServer::start().await;
    let (_requests, mut tracked) = Aggregates::of(&server).track(permits(9)).await.unwrap();
    let scheduler = EventSchedulerClient::new(server.channel());
    let schedule = async |event| {
        let request = ScheduleEventRequest { instant: i64::MAX, event: Some(event) };
        scheduler.clone().schedule_event(request).await.map(|scheduled| scheduled.into_inner().token)
    };
    let fire = async |token, event| {
        scheduler.clone().reschedule_event(RescheduleEventRequest { token, instant: 0, event }).await
    };

    let token = schedule(loose("Cancelled")).await.unwrap();
    let cancel = CancelScheduledEventRequest { token: token.clone() };
    assert!(scheduler.clone().cancel_scheduled_event(cancel).await.unwrap().into_inner().success);
    assert_eq!(codes(&fire(token, None).await.unwrap_err()), (Code::InvalidArgument, Some("AXONIQ-2610")));
    assert_eq!(schedule(event("a", 0)).await.unwrap_err().code(), Code::InvalidArgument);

    fire(schedule(elaborate("")).await.unwrap(), None).await.unwrap();
    let fired = next(&mut tracked).await.event.unwrap();
    assert!(fired.timestamp > 1);
    assert_eq!(Event { timestamp: 1, ..fired }, elaborate(""));
    fire(String::new(), Some(loose("Given"))).await.unwrap();
    assert_eq!(next(&mut tracked).await.event.unwrap().payload, loose("Given").payload);
}
