//! What the tests of both ingest doors need: a two-way stream, and a look at what was stored.

use quorlog_core::Command;
use quorlog_core::logs::LogRef;
use quorlog_core::schemas::{AddVersion, EnforceSubject, SchemaType};
use quorlog_net::client::{Client, Config, Event, Query};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming};

use crate::harness::{TestServer, soon};

pub struct Duplex<Request, Response> {
    requests: Option<UnboundedSender<Request>>,
    responses: Streaming<Response>,
}

impl<Request, Response> Duplex<Request, Response> {
    pub async fn open(
        call: impl AsyncFnOnce(UnboundedReceiverStream<Request>) -> Streaming<Response>,
    ) -> Self {
        let (requests, receiver) = unbounded_channel();
        Self { requests: Some(requests), responses: soon(call(receiver.into())).await }
    }

    /// The server may have ended the stream, and then [`Duplex::next`] says why.
    pub fn send(&self, request: Request) {
        drop(self.requests.as_ref().unwrap().send(request));
    }

    /// The next response, or how the stream ends.
    pub async fn next(&mut self) -> Result<Response, Code> {
        soon(self.responses.message()).await.map_err(|status| status.code())?.ok_or(Code::Ok)
    }

    /// Half-closes, and takes all that is still to come.
    pub async fn finish(mut self) -> (Vec<Response>, Code) {
        self.requests = None;
        let mut responses = Vec::new();
        loop {
            match self.next().await {
                Ok(response) => responses.push(response),
                Err(code) => return (responses, code),
            }
        }
    }
}

pub fn client(server: &TestServer) -> Client {
    Client::new(Config::new([&server.address])).unwrap()
}

pub async fn events(server: &TestServer, log: &str) -> Vec<Event> {
    let found = client(server).read_all(log, Query::all()).await.unwrap();
    found.events.into_iter().map(|stored| stored.event).collect()
}

pub async fn payloads(server: &TestServer, log: &str) -> Vec<String> {
    events(server, log).await.into_iter().map(|event| String::from_utf8(event.payload).unwrap()).collect()
}

pub async fn change_schemas(server: &TestServer, command: impl Into<Command>) {
    let deadline = server.handle.host().uptime().after_ms(60_000);
    server.handle.write(command, deadline).await.unwrap();
}

pub async fn add_schema(server: &TestServer, subject: &str, text: &str) {
    change_schemas(server, AddVersion::new(subject, SchemaType::JsonSchema, text, None)).await;
}

/// Makes `log` take only payloads that are whole numbers.
pub async fn enforce_integers(server: &TestServer, log: &str) {
    add_schema(server, "integers", r#"{"type":"integer"}"#).await;
    change_schemas(server, EnforceSubject { log: LogRef::or_create(log), subject: "integers".into() }).await;
}
