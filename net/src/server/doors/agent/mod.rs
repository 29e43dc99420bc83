//! Unified Agent's API: one stream that opens a session and then sends batches of numbered records.
//!
//! A record's `seq_no` is its mark in an ingest session. The session's meta names the log.

mod batch;
mod handshake;

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use quorlog_proto::agent;
use quorlog_proto::agent::request::Request as Said;
use quorlog_proto::agent::response::{Ack, Initialized, Response as Told};
use quorlog_proto::agent::unified_agent_service_server::{UnifiedAgentService, UnifiedAgentServiceServer};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::feed::{Feed, Turn, status};
use super::guard::{BEARER, TokenIn, trust_caller};
use super::{Call, Services, add_service};
use crate::server::call::Local;
use crate::server::doors::intake::{Incoming, incoming};
use batch::Source;
use handshake::Handshake;

pub(super) fn mount(services: &mut Services) {
    // The token comes in the handshake.
    services.token_in = TokenIn { except: &["Session"], ..BEARER };
    let door = Door(services.local.clone());
    add_service!(services, UnifiedAgentServiceServer::new(door), status);
}

struct Door(Local);

type Responses = BoxStream<'static, Result<agent::Response, Status>>;

#[tonic::async_trait]
impl UnifiedAgentService for Door {
    type SessionStream = Responses;

    async fn session(
        &self,
        request: Request<Streaming<agent::Request>>,
    ) -> Result<Response<Responses>, Status> {
        let (headers, _, requests) = incoming(request).into_parts();
        // The headers go out before the handshake, which a client may hold back until it has them.
        let responses = stream::once(begin(self.0.clone(), headers, requests)).try_flatten();
        let mut response = Response::new(responses.boxed());
        response.metadata_mut().insert("ua-max-receive-message-size", self.0.limits().append_bytes.into());
        Ok(response)
    }
}

async fn begin(
    local: Local,
    headers: MetadataMap,
    mut requests: Incoming<agent::Request>,
) -> Result<Responses, Status> {
    let initialize = match requests.message().await? {
        Some(agent::Request { request: Some(Said::Initialize(initialize)) }) => initialize,
        Some(_) => return Err(Status::failed_precondition("a stream's first request must be Initialize")),
        None => return Ok(stream::empty().boxed()),
    };
    let call = Call::authenticate(|| Call::new(&local, &headers, Some(&initialize.shared_secret_key)));
    let call = call.await.map_err(status)?;
    trust_caller();
    let Handshake { open, metadata } = Handshake::read(initialize, local.limits()).map_err(status)?;
    let chain = call.write(open).await.map_err(status)?;

    let (session_id, last_seq_no) = (chain.session().to_owned(), chain.found().map_or(0, |mark| mark.number));
    let source = Arc::new(Source { session: session_id.clone(), metadata });
    let mut feed = Feed::new(call, requests, |_, _| {});
    feed.hold(chain);
    let first = told(Told::Initialized(Initialized { session_id, last_seq_no }));
    let acks = stream::try_unfold(Session { feed, source }, Session::next_ack);
    Ok(stream::once(future::ok(first)).chain(acks).boxed())
}

struct Session {
    feed: Feed<agent::Request>,
    source: Arc<Source>,
}

impl Session {
    async fn next_ack(mut self) -> Result<Option<(agent::Response, Self)>, Status> {
        loop {
            match self.feed.next().await {
                Turn::Request(request) => self.take(request).unwrap_or_else(|status| self.feed.fail(status)),
                Turn::Stored(seq_no) => {
                    // Acks are cumulative, so a batch of repeats gets the mark, which falls when a new life begins.
                    let seq_no = self.feed.mark().map_or(seq_no, |mark| mark.number.max(seq_no));
                    return Ok(Some((told(Told::Ack(Ack { seq_no })), self)));
                }
                Turn::Settled => {}
                Turn::End(end) => return end.map(|()| None),
            }
        }
    }

    fn take(&mut self, request: agent::Request) -> Result<(), Status> {
        match request.request {
            Some(Said::DataBatch(data)) => {
                if let Some((records, last)) = batch::records(data, self.source.clone()).map_err(status)? {
                    self.feed.send(records, last);
                }
                Ok(())
            }
            Some(Said::Initialize(_)) => {
                Err(Status::failed_precondition("a stream takes Initialize only once"))
            }
            None => Err(Status::invalid_argument("the request is neither Initialize nor DataBatch")),
        }
    }
}

fn told(response: Told) -> agent::Response {
    agent::Response { response: Some(response) }
}
