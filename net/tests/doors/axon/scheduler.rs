//! Scheduled events.

use quorlog_proto::axon::dcb::dcb_event_scheduler_client::DcbEventSchedulerClient;
use quorlog_proto::axon::dcb::*;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use super::{Store, codes, head};
use crate::harness::{TestServer, soon};

const NEVER: i64 = i64::MAX;

struct Scheduler {
    client: DcbEventSchedulerClient<Channel>,
    stream: Streaming<StreamEventsResponse>,
}

fn named(name: &str) -> Event {
    Event { name: name.into(), ..Event::default() }
}

impl Scheduler {
    async fn of(server: &TestServer) -> Self {
        let stream = Store::new(server.channel()).stream(StreamEventsRequest::default()).await.unwrap();
        Self { client: DcbEventSchedulerClient::new(server.channel()), stream: stream.into_inner() }
    }

    async fn schedule(&mut self, instant: i64, event: Event) -> String {
        let request = ScheduleEventRequest { instant, event: Some(event) };
        self.client.schedule_event(request).await.unwrap().into_inner().token
    }

    async fn reschedule(&mut self, token: &str, instant: i64, name: Option<&str>) -> Result<String, Status> {
        let request = RescheduleEventRequest { token: token.into(), instant, event: name.map(named) };
        Ok(self.client.reschedule_event(request).await?.into_inner().token)
    }

    async fn cancel(&mut self, token: &str) {
        let request = CancelScheduledEventRequest { token: token.into() };
        assert!(self.client.cancel_scheduled_event(request).await.unwrap().into_inner().success);
    }

    async fn fired(&mut self) -> Event {
        soon(self.stream.message()).await.unwrap().unwrap().event.unwrap().event.unwrap()
    }
}

#[tokio::test]
async fn a_past_instant_fires_at_once_and_only_the_timestamp_changes() {
    let server = TestServer::start().await;
    let (mut scheduler, before) = (Scheduler::of(&server).await, server.handle.host().wall().0);
    let event = Event {
        identifier: "id".into(),
        timestamp: 1,
        name: "Expired".into(),
        version: "2".into(),
        payload: vec![0, 255].into(),
        metadata: [("k".into(), "v".into())].into(),
    };
    scheduler.schedule(-5, event.clone()).await;
    let fired = scheduler.fired().await;
    assert!((before..=server.handle.host().wall().0).contains(&fired.timestamp), "{fired:?}");
    assert_eq!(Event { timestamp: 1, ..fired }, event);
}

#[tokio::test]
async fn events_fire_in_order_of_instant_and_never_early() {
    let server = TestServer::start().await;
    let (mut scheduler, start) = (Scheduler::of(&server).await, server.handle.host().wall().0 + 1500);
    for delay in [20, 0, 10] {
        scheduler.schedule(start + delay, named(&delay.to_string())).await;
    }
    // On a machine so slow that the instants passed meanwhile, they have rightly fired as they came.
    let all_waited = server.handle.host().wall().0 < start;
    for expected in [0, 10, 20] {
        let fired = scheduler.fired().await;
        let delay: i64 = fired.name.parse().unwrap();
        assert!(server.handle.host().wall().0.min(fired.timestamp) >= start + delay);
        assert!(delay == expected || !all_waited);
    }
}

#[tokio::test]
async fn a_cancel_succeeds_whatever_it_finds() {
    let server = TestServer::start().await;
    let mut scheduler = Scheduler::of(&server).await;
    scheduler.cancel("unknown").await;
    let (waiting, fired) =
        (scheduler.schedule(NEVER, named("a")).await, scheduler.schedule(0, named("b")).await);
    assert_eq!(scheduler.fired().await.name, "b");
    for token in [&waiting, &waiting, &fired] {
        scheduler.cancel(token).await;
    }
    scheduler.reschedule(&waiting, 0, None).await.unwrap_err();
    assert_eq!(head(&mut Store::new(server.channel())).await, 1);
}

#[tokio::test]
async fn rescheduling_gives_a_new_token_and_keeps_the_event_unless_one_is_given() {
    let server = TestServer::start().await;
    let mut scheduler = Scheduler::of(&server).await;
    for (given, expected) in [(None, "old"), (Some("new"), "new")] {
        let old = scheduler.schedule(NEVER, named("old")).await;
        assert_ne!(scheduler.reschedule(&old, 0, given).await.unwrap(), old);
        assert_eq!(scheduler.fired().await.name, expected);
        scheduler.reschedule(&old, 0, None).await.unwrap_err();
    }
}

#[tokio::test]
async fn an_unknown_token_schedules_the_given_event_and_is_refused_without_one() {
    let server = TestServer::start().await;
    let mut scheduler = Scheduler::of(&server).await;
    let refused = scheduler.reschedule("unknown", 0, None).await.unwrap_err();
    assert_eq!(codes(&refused), (Code::InvalidArgument, Some("AXONIQ-2610")));
    let refused = scheduler.client.schedule_event(ScheduleEventRequest::default()).await.unwrap_err();
    assert_eq!(codes(&refused), (Code::InvalidArgument, None));
    scheduler.reschedule("unknown", 0, Some("given")).await.unwrap();
    assert_eq!(scheduler.fired().await.name, "given");
}
