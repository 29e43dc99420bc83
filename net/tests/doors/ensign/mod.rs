//! The Ensign door, and what its tests share.

mod dedup;
mod groups;
mod login;
mod publish;
mod query;
mod subscribe;
mod topics;

use bytes::Bytes;
use prost::Message;
use quorlog_core::append::Append;
use quorlog_core::logs::LogRef;
use quorlog_core::model::{self, Uptime};
use quorlog_core::read::View;
use quorlog_core::{Command, Outcome};
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::*;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};
use ulid::Ulid;

use crate::harness::{TestServer, soon};

/// A server, and a client of its Ensign door.
struct Ensign {
    server: TestServer,
    client: EnsignClient<Channel>,
}

/// The two halves of a stream.
struct Duplex<Request, Reply> {
    requests: Option<mpsc::UnboundedSender<Request>>,
    replies: Streaming<Reply>,
}

type Publishing = Duplex<PublisherRequest, PublisherReply>;
type Subscribing = Duplex<SubscribeRequest, SubscribeReply>;

impl Ensign {
    async fn start() -> Self {
        Self::of(TestServer::start().await)
    }

    fn of(server: TestServer) -> Self {
        Self { client: EnsignClient::new(server.channel()), server }
    }

    fn client(&self) -> EnsignClient<Channel> {
        self.client.clone()
    }

    async fn create(&self, name: &str) -> Topic {
        self.client()
            .create_topic(Topic { name: name.into(), ..Topic::default() })
            .await
            .unwrap()
            .into_inner()
    }

    async fn change(&self, topic: &Topic, operation: topic_mod::Operation) -> TopicStatus {
        let change = TopicMod { id: ulid(topic), operation: operation.into() };
        self.client().delete_topic(change).await.unwrap().into_inner()
    }

    async fn info(&self, topics: &[&Topic]) -> ProjectInfo {
        let topics = topics.iter().map(|topic| topic.id.clone()).collect();
        self.client().info(InfoRequest { topics }).await.unwrap().into_inner()
    }

    /// A publish stream on which nothing has been sent.
    async fn publishing(&self) -> Publishing {
        let (sender, requests) = mpsc::unbounded_channel();
        let replies = self.client().publish(UnboundedReceiverStream::new(requests)).await.unwrap();
        Duplex { requests: Some(sender), replies: replies.into_inner() }
    }

    async fn publisher(&self, topics: &[&str]) -> Result<(Publishing, StreamReady), Status> {
        let mut stream = self.publishing().await;
        stream.say(publisher_request::Embed::OpenStream(OpenStream {
            client_id: "p".into(),
            topics: owned(topics),
        }));
        match stream.receive().await?.and_then(|reply| reply.embed) {
            Some(publisher_reply::Embed::Ready(ready)) => Ok((stream, ready)),
            other => panic!("not ready: {other:?}"),
        }
    }

    /// Publishes events that must all be acked.
    async fn publish(&self, wrappers: impl IntoIterator<Item = EventWrapper>) -> Vec<Ack> {
        let (mut stream, mut acks) = (self.publisher(&[]).await.unwrap().0, Vec::new());
        for _ in 0..wrappers.into_iter().map(|wrapper| stream.publish(wrapper)).count() {
            acks.push(stream.answer().await.unwrap());
        }
        acks
    }

    async fn publish_texts(&self, topic: &Topic, texts: &[&str]) {
        self.publish(texts.iter().map(|data| wrap(topic, &text(data)))).await;
    }

    /// A subscribe stream on which nothing has been sent.
    async fn subscribing(&self) -> Subscribing {
        let (sender, requests) = mpsc::unbounded_channel();
        let replies = self.client().subscribe(UnboundedReceiverStream::new(requests)).await.unwrap();
        Duplex { requests: Some(sender), replies: replies.into_inner() }
    }

    async fn subscribe(&self, subscription: Subscription) -> Result<Subscribing, Status> {
        let mut stream = self.subscribing().await;
        stream.say(subscribe_request::Embed::Subscription(subscription));
        match stream.receive().await?.and_then(|reply| reply.embed) {
            Some(subscribe_reply::Embed::Ready(_)) => Ok(stream),
            other => panic!("not ready: {other:?}"),
        }
    }

    async fn select(&self, query: Query) -> Result<Vec<EventWrapper>, Status> {
        let (mut stream, mut found) = (self.client().en_sql(query).await?.into_inner(), Vec::new());
        while let Some(wrapper) = stream.message().await? {
            found.push(wrapper);
        }
        Ok(found)
    }

    async fn all(&self, topic: &str) -> Vec<EventWrapper> {
        self.select(sql(&format!("SELECT * FROM \"{topic}\""))).await.unwrap()
    }

    /// Makes a change that passes no door.
    async fn write(&self, command: impl Into<Command>) -> Outcome {
        soon(self.server.handle.write(command, Uptime(u64::MAX / 2))).await.unwrap()
    }

    /// Appends as another door would.
    async fn append(&self, log: &str, events: Vec<model::Event>) {
        self.write(Append::new(LogRef::or_create(log), events)).await;
    }

    async fn view(&self) -> View {
        soon(self.server.handle.read(Uptime(u64::MAX / 2))).await.unwrap()
    }
}

impl<Request, Reply> Duplex<Request, Reply> {
    fn send(&self, request: Request) {
        self.requests.as_ref().unwrap().send(request).unwrap();
    }

    fn half_close(&mut self) {
        self.requests = None;
    }

    async fn receive(&mut self) -> Result<Option<Reply>, Status> {
        soon(self.replies.message()).await
    }

    /// The code with which the stream fails, with no reply before it.
    async fn failure(&mut self) -> Code {
        self.receive().await.map(|reply| reply.is_some()).expect_err("the stream fails").code()
    }
}

impl Publishing {
    fn say(&self, embed: publisher_request::Embed) {
        self.send(PublisherRequest { embed: Some(embed) });
    }

    fn publish(&self, wrapper: EventWrapper) {
        self.say(publisher_request::Embed::Event(wrapper));
    }

    async fn answer(&mut self) -> Result<Ack, Nack> {
        match self.receive().await.unwrap().and_then(|reply| reply.embed) {
            Some(publisher_reply::Embed::Ack(ack)) => Ok(ack),
            Some(publisher_reply::Embed::Nack(nack)) => Err(nack),
            other => panic!("no answer: {other:?}"),
        }
    }

    async fn try_publish(&mut self, wrapper: EventWrapper) -> Result<(), nack::Code> {
        self.publish(wrapper);
        self.answer().await.map(drop).map_err(|nack| nack.code())
    }
}

impl Subscribing {
    fn say(&self, embed: subscribe_request::Embed) {
        self.send(SubscribeRequest { embed: Some(embed) });
    }

    fn ack(&self, wrapper: &EventWrapper) {
        self.say(subscribe_request::Embed::Ack(Ack { id: wrapper.id.clone(), committed: None }));
    }

    fn nack(&self, wrapper: &EventWrapper, code: nack::Code, error: &str) {
        let nack = Nack { id: wrapper.id.clone(), code: code.into(), error: error.into() };
        self.say(subscribe_request::Embed::Nack(nack));
    }

    async fn event(&mut self) -> EventWrapper {
        match self.receive().await.unwrap().and_then(|reply| reply.embed) {
            Some(subscribe_reply::Embed::Event(wrapper)) => wrapper,
            other => panic!("no event: {other:?}"),
        }
    }

    async fn events(&mut self, count: usize) -> Vec<EventWrapper> {
        let mut events = Vec::new();
        while events.len() < count {
            events.push(self.event().await);
        }
        events
    }

    /// Half-closes the stream, and waits for its counts.
    async fn close(mut self) -> CloseStream {
        self.half_close();
        loop {
            if let Some(subscribe_reply::Embed::CloseStream(counts)) =
                self.receive().await.unwrap().unwrap().embed
            {
                assert_eq!(self.receive().await.unwrap(), None);
                return counts;
            }
        }
    }
}

fn owned(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}

fn ulid(topic: &Topic) -> String {
    Ulid::from_bytes(topic.id[..].try_into().unwrap()).to_string()
}

fn text(data: &str) -> Event {
    Event { data: data.to_owned().into(), ..Event::default() }
}

fn typed(name: &str, [major_version, minor_version, patch_version]: [u32; 3]) -> Option<Type> {
    Some(Type { name: name.into(), major_version, minor_version, patch_version })
}

fn wrap(topic: &Topic, event: &Event) -> EventWrapper {
    EventWrapper {
        topic_id: topic.id.clone(),
        event: event.encode_to_vec().into(),
        ..EventWrapper::default()
    }
}

fn unwrap(wrapper: &EventWrapper) -> Event {
    Event::decode(wrapper.event.clone()).unwrap()
}

fn texts(wrappers: &[EventWrapper]) -> Vec<String> {
    wrappers.iter().map(|wrapper| String::from_utf8(unwrap(wrapper).data.into()).unwrap()).collect()
}

fn offsets(wrappers: &[EventWrapper]) -> Vec<u64> {
    wrappers.iter().map(|wrapper| wrapper.offset).collect()
}

fn sql(query: &str) -> Query {
    Query { query: query.into(), ..Query::default() }
}

fn to(topics: &[&str]) -> Subscription {
    Subscription { client_id: "s".into(), topics: owned(topics), ..Subscription::default() }
}

fn code<T>(result: Result<T, Status>) -> Code {
    result.err().map_or(Code::Ok, |status| status.code())
}
