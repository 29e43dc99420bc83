//! Persistent streams: a client and a member for the tests in the modules.

mod catalog;
mod delivery;
mod handover;

use futures::TryStreamExt;
use quorlog_proto::axon::dcb::Event;
use quorlog_proto::axon::streams::persistent_stream_service_client::PersistentStreamServiceClient;
use quorlog_proto::axon::streams::reset_stream_configuration::Type as Reset;
use quorlog_proto::axon::streams::stream_request::Request;
use quorlog_proto::axon::streams::stream_signal::Type;
use quorlog_proto::axon::streams::*;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Status, Streaming};

use super::{Store, store_events};
use crate::harness::{TestServer, eventually, soon};

const ID: &str = "projection";
const DRAINED: i64 = -45;

fn segments(segments: i32) -> InitializationProperties {
    InitializationProperties { segments, ..InitializationProperties::default() }
}

fn by_policy(count: i32, name: &str, parameters: &[&str]) -> InitializationProperties {
    let parameter = parameters.iter().map(|&parameter| parameter.into()).collect();
    let sequencing_policy = Some(SequencingPolicy { policy_name: name.into(), parameter });
    InitializationProperties { sequencing_policy, ..segments(count) }
}

/// A lone node, and the calls about the stream [`ID`].
struct Streams {
    server: TestServer,
    client: PersistentStreamServiceClient<Channel>,
}

impl Streams {
    async fn start() -> Self {
        let server = TestServer::start().await;
        Self { client: PersistentStreamServiceClient::new(server.channel()), server }
    }

    /// With the stream, and so many events.
    async fn with(properties: InitializationProperties, events: usize) -> Self {
        let streams = Self::start().await;
        streams.append(vec![Event::default(); events]).await;
        streams.create(properties).await.unwrap();
        streams
    }

    async fn append(&self, events: impl IntoIterator<Item = Event>) {
        store_events(&mut Store::new(self.server.channel()), events).await;
    }

    async fn create(&self, properties: InitializationProperties) -> Result<CreateResult, Status> {
        let request =
            CreateStreamRequest { stream_id: ID.into(), initialization_properties: Some(properties) };
        Ok(self.client.clone().create_stream(request).await?.into_inner().result())
    }

    async fn update(&self, segments: i32, name: &str) -> Result<(), Status> {
        let request = UpdateStreamRequest { stream_id: ID.into(), segments, stream_name: name.into() };
        self.client.clone().update_stream(request).await?.into_inner().try_collect().await
    }

    async fn reset(&self, to: Option<Reset>) -> Result<(), Status> {
        let options = Some(ResetStreamConfiguration { r#type: to });
        let request = ResetStreamRequest { stream_id: ID.into(), options };
        self.client.clone().reset_stream(request).await?.into_inner().try_collect().await
    }

    async fn delete(&self) -> Result<(), Status> {
        let request = DeleteStreamRequest { stream_id: ID.into() };
        self.client.clone().delete_stream(request).await?.into_inner().try_collect().await
    }

    async fn list(&self) -> Vec<StreamStatus> {
        let listed = self.client.clone().list_streams(ListStreamsRequest {}).await.unwrap();
        listed.into_inner().try_collect().await.unwrap()
    }

    async fn first_segment(&self) -> SegmentPosition {
        self.list().await.remove(0).segments.remove(0)
    }

    async fn until(&self, holds: impl Fn(&[SegmentPosition]) -> bool) {
        eventually(async || holds(&self.list().await[0].segments)).await;
    }

    /// A call that has sent nothing yet.
    async fn call(&self) -> Member {
        let (requests, sent) = mpsc::unbounded_channel();
        let signals = soon(self.client.clone().open_stream(UnboundedReceiverStream::new(sent))).await;
        Member { requests, signals: signals.unwrap().into_inner() }
    }

    async fn open_with(&self, client: &str, properties: Option<InitializationProperties>) -> Member {
        let member = self.call().await;
        let open =
            Open { stream_id: ID.into(), client_id: client.into(), initialization_properties: properties };
        member.send(Request::Open(open));
        member
    }

    /// A member that has been given these segments.
    async fn open(&self, client: &str, segments: impl IntoIterator<Item = i32>) -> Member {
        let mut member = self.open_with(client, None).await;
        member.expect(segments.into_iter().map(Seen::Open)).await;
        member
    }
}

/// A signal in short: the segment, and then an event's token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seen {
    Open(i32),
    Closed(i32),
    Event(i32, i64),
    Replay(i32, i64),
}

/// One `OpenStream` call.
struct Member {
    requests: mpsc::UnboundedSender<StreamRequest>,
    signals: Streaming<StreamSignal>,
}

impl Member {
    fn send(&self, request: Request) {
        self.requests.send(StreamRequest { request: Some(request) }).unwrap();
    }

    fn permit(&self, segment: i32, requests: i32) {
        self.send(Request::Requests(Requests { segment, requests }));
    }

    fn ack(&self, segment: i32, position: i64) {
        self.send(Request::AcknowledgeProgress(ProgressAcknowledgement { segment, position }));
    }

    fn complain(&self, segment: i32, error: &str) {
        self.send(Request::Error(SegmentError { segment, error: error.into() }));
    }

    async fn next(&mut self) -> Seen {
        let StreamSignal { segment, r#type } = soon(self.signals.message()).await.unwrap().unwrap();
        match r#type.unwrap() {
            Type::Open(_) => Seen::Open(segment),
            Type::Closed(closed) => closed.then_some(Seen::Closed(segment)).unwrap(),
            Type::Event(event) if event.replay => Seen::Replay(segment, event.event.unwrap().token),
            Type::Event(event) => Seen::Event(segment, event.event.unwrap().token),
        }
    }

    async fn expect(&mut self, signals: impl IntoIterator<Item = Seen>) {
        for expected in signals {
            assert_eq!(self.next().await, expected);
        }
    }

    /// The segments and the tokens of the next events.
    async fn events(&mut self, count: usize) -> Vec<(i32, i64)> {
        let mut events = Vec::new();
        for _ in 0..count {
            let seen = self.next().await;
            let Seen::Event(segment, token) = seen else { panic!("{seen:?} is no new event") };
            events.push((segment, token));
        }
        events
    }

    async fn failure(&mut self) -> Status {
        soon(self.signals.message()).await.unwrap_err()
    }

    /// Closes the client's side, and checks that nothing more had been sent.
    async fn leave(mut self) {
        drop(self.requests);
        assert_eq!(soon(self.signals.message()).await.unwrap(), None);
    }
}
