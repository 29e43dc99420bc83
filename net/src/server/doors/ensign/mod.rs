//! Ensign's API: a file for each job.
//!
//! Ensign's *topic* is a log, its *offset* a position, its *consumer group* a shared group, and its
//! *project* the cluster. A published event is an offer, which the core stores unless it is a duplicate.

mod catalog;
mod error;
mod event;
mod group;
mod ids;
mod info;
mod jwt;
mod login;
mod mime;
mod policy;
mod publish;
mod query;
mod subscribe;
mod time;
mod topics;

use futures::stream::BoxStream;
use quorlog_core::failure::Failure;
use quorlog_core::model::Uptime;
use quorlog_proto::ensign::ensign_server::{Ensign, EnsignServer};
use quorlog_proto::ensign::{
    EventWrapper, HealthCheck, InfoRequest, PageInfo, ProjectInfo, PublisherReply, PublisherRequest, Query,
    QueryExplanation, ServiceState, SubscribeReply, SubscribeRequest, Topic, TopicExistsInfo, TopicMod,
    TopicName, TopicNamesPage, TopicPolicy, TopicStatus, TopicsPage,
};
use tonic::metadata::MetadataMap;
use tonic::{Request, Response, Status, Streaming};

use super::guard::{self, TokenIn};
use super::{Call, EnsignRevision, Services, add_service};
use crate::server::call::Local;
use crate::server::doors::intake::{incoming, outgoing};

/// How large a reply with a list may grow. Stock clients take 4 MiB.
const LIST_BYTES: usize = 3 << 20;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub(super) fn mount(services: &mut Services) {
    let local = services.local.clone();
    let door = Door { revision: services.settings.ensign_revision, started: local.host().uptime(), local };
    let routes = services.routes.axum_router_mut();
    *routes = login::add_routes(std::mem::take(routes), &door.local, door.started);
    services.token_in = TokenIn { headers: caller, except: &["Status"], patient: &["Publish", "Subscribe"] };
    add_service!(services, EnsignServer::new(door), error::status);
}

struct Door {
    local: Local,
    revision: EnsignRevision,
    started: Uptime,
}

impl Door {
    /// The context of a call, and its message.
    fn begin<T>(&self, request: Request<T>) -> (Call, T) {
        let (headers, _, message) = request.into_parts();
        (caller(&self.local, &headers), message)
    }
}

fn caller(local: &Local, headers: &MetadataMap) -> Call {
    jwt::call(local, headers, guard::bearer(headers))
}

fn reply<T>(result: Result<T, Failure>) -> Reply<T> {
    result.map(Response::new).map_err(error::status)
}

#[tonic::async_trait]
impl Ensign for Door {
    type PublishStream = Replies<PublisherReply>;
    type SubscribeStream = Replies<SubscribeReply>;
    type EnSQLStream = Replies<EventWrapper>;

    async fn publish(&self, request: Request<Streaming<PublisherRequest>>) -> Reply<Self::PublishStream> {
        let (call, requests) = self.begin(incoming(request));
        Ok(outgoing(publish::serve(call, requests)))
    }

    async fn subscribe(&self, request: Request<Streaming<SubscribeRequest>>) -> Reply<Self::SubscribeStream> {
        let (call, requests) = self.begin(incoming(request));
        Ok(outgoing(subscribe::serve(call, requests)))
    }

    async fn en_sql(&self, request: Request<Query>) -> Reply<Self::EnSQLStream> {
        let (call, query) = self.begin(request);
        query::run(&call, query).await.map(outgoing).map_err(error::status)
    }

    async fn explain(&self, request: Request<Query>) -> Reply<QueryExplanation> {
        let (call, query) = self.begin(request);
        query::explain(&call, query).await.map_err(error::status)
    }

    async fn list_topics(&self, request: Request<PageInfo>) -> Reply<TopicsPage> {
        let (call, page) = self.begin(request);
        reply(topics::list(&call, page).await)
    }

    async fn create_topic(&self, request: Request<Topic>) -> Reply<Topic> {
        let (call, topic) = self.begin(request);
        reply(topics::create(&call, topic).await)
    }

    async fn retrieve_topic(&self, request: Request<Topic>) -> Reply<Topic> {
        let (call, topic) = self.begin(request);
        reply(topics::retrieve(&call, topic).await)
    }

    async fn delete_topic(&self, request: Request<TopicMod>) -> Reply<TopicStatus> {
        let (call, change) = self.begin(request);
        reply(topics::delete(&call, change, self.revision).await)
    }

    async fn topic_names(&self, request: Request<PageInfo>) -> Reply<TopicNamesPage> {
        let (call, page) = self.begin(request);
        reply(topics::names(&call, page).await)
    }

    async fn topic_exists(&self, request: Request<TopicName>) -> Reply<TopicExistsInfo> {
        let (call, name) = self.begin(request);
        reply(topics::exists(&call, name).await)
    }

    async fn set_topic_policy(&self, request: Request<TopicPolicy>) -> Reply<TopicStatus> {
        let (call, policy) = self.begin(request);
        policy::check_sharding(policy.sharding_strategy)?;
        reply(policy::set(&call, policy).await)
    }

    async fn info(&self, request: Request<InfoRequest>) -> Reply<ProjectInfo> {
        let (call, request) = self.begin(request);
        reply(info::project(&call, request, self.revision).await)
    }

    async fn status(&self, _: Request<HealthCheck>) -> Reply<ServiceState> {
        Ok(Response::new(info::service_state(&self.local, self.started)))
    }
}
