//! etcd through gRPC, one call for each write. The student is the key, and the payload is the value.
//!
//! The messages declare only the fields in use. A member of a `oneof` is an `Option`, so that a zero is sent too.

use anyhow::{Context, ensure};
use prost::Message;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;

use super::Guard;
use crate::load::{Digest, Event, Student};

const COMPARE_CREATE_REVISION: i32 = 1;

pub struct Etcd(Grpc<Channel>);

impl Etcd {
    pub fn new(channel: Channel) -> Self {
        Self(Grpc::new(channel).max_decoding_message_size(usize::MAX))
    }

    pub async fn leads(&self) -> anyhow::Result<bool> {
        let status: StatusResponse = self.call("/etcdserverpb.Maintenance/Status", ()).await?;
        Ok(status.header.is_some_and(|header| header.member_id == status.leader))
    }

    pub async fn append(&self, events: Vec<Event>, guard: Guard) -> anyhow::Result<()> {
        let is_absent = (guard == Guard::NewStudent).then(|| Compare {
            target: COMPARE_CREATE_REVISION,
            key: events[0].student.tag(),
            create_revision: Some(0),
        });
        let put =
            |event: Event| Operation { put: Some(Put { key: event.student.tag(), value: event.payload }) };
        let request = TxnRequest { compare: is_absent, success: events.into_iter().map(put).collect() };
        let response: TxnResponse = self.call("/etcdserverpb.KV/Txn", request).await?;
        ensure!(response.succeeded, "the key exists");
        Ok(())
    }

    pub async fn head(&self) -> anyhow::Result<u64> {
        let response = self.range(RangeRequest { key: "none".into(), ..RangeRequest::default() }).await?;
        Ok(response.header.context("etcd's answer has no header")?.revision)
    }

    pub async fn read_since(&self, head: u64) -> anyhow::Result<Digest> {
        let request =
            RangeRequest { key: "student:".into(), end: "student;".into(), min_mod_revision: head + 1 };
        let mut digest = Digest::default();
        self.range(request).await?.pairs.iter().for_each(|pair| digest.add(&pair.value));
        Ok(digest)
    }

    pub async fn read_student(&self, student: Student) -> anyhow::Result<usize> {
        Ok(self.range(RangeRequest { key: student.tag(), ..RangeRequest::default() }).await?.pairs.len())
    }

    async fn range(&self, request: RangeRequest) -> anyhow::Result<RangeResponse> {
        self.call("/etcdserverpb.KV/Range", request).await
    }

    async fn call<Response: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: impl Message + 'static,
    ) -> anyhow::Result<Response> {
        let mut grpc = self.0.clone();
        grpc.ready().await?;
        let (request, path) = (tonic::Request::new(request), PathAndQuery::from_static(path));
        Ok(grpc.unary(request, path, ProstCodec::default()).await?.into_inner())
    }
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member_id: u64,
    #[prost(uint64, tag = "3")]
    revision: u64,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct TxnRequest {
    #[prost(message, optional, tag = "1")]
    compare: Option<Compare>,
    #[prost(message, repeated, tag = "2")]
    success: Vec<Operation>,
}

/// Its operator is the default, which is "equal".
#[derive(Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(uint64, optional, tag = "5")]
    create_revision: Option<u64>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
}

#[derive(Message)]
struct Put {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct TxnResponse {
    #[prost(bool, tag = "2")]
    succeeded: bool,
}

#[derive(Message)]
struct RangeRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    end: String,
    #[prost(uint64, tag = "10")]
    min_mod_revision: u64,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(message, repeated, tag = "2")]
    pairs: Vec<Pair>,
}

#[derive(Message)]
struct Pair {
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}
