//! Reading one node's checkpoint, for a backup. Nodes lay out their files differently, so unlike a read
//! this cannot go on from another node: after a failure, the next backup starts on the next one.

use std::sync::Arc;

use bytes::Bytes;
use quorlog_model::ClusterId;
use quorlog_proto::native::backup_response::{self, Response};
use quorlog_proto::native::cluster_client::ClusterClient;
use quorlog_proto::native::{BackupRequest, BackupResponse};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::error::Failure;
use super::nodes::{Link, Nodes};
use super::read::RESPONSE_BYTES;
use super::retry::{Effect, Tries};
use super::{Client, Code, Error};

/// Which checkpoint a node offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupInfo {
    /// The cluster whose state it is.
    pub cluster: ClusterId,
    /// The last entry in it.
    pub index: u64,
    /// The length of part 0.
    pub manifest_bytes: u64,
    /// All parts together.
    pub total_bytes: u64,
}

impl BackupInfo {
    fn read(offer: backup_response::Offer) -> Result<Self, Status> {
        let backup_response::Offer { cluster_id, index, manifest_bytes, total_bytes } = offer;
        let cluster = u64::from_str_radix(&cluster_id, 16).map(ClusterId);
        let cluster = cluster.map_err(|_| Status::internal("the offer's cluster_id is not in hex"))?;
        Ok(Self { cluster, index, manifest_bytes, total_bytes })
    }
}

/// A checkpoint that a node keeps for as long as this lives.
pub struct BackupSource {
    offer: BackupInfo,
    nodes: Arc<Nodes>,
    link: Arc<Link>,
    requests: mpsc::UnboundedSender<BackupRequest>,
    responses: Streaming<BackupResponse>,
}

impl Client {
    /// A checkpoint with every write that was acknowledged before this call.
    pub async fn backup(&self) -> Result<BackupSource, Error> {
        let mut tries = Tries::new(&self.nodes, Effect::Read);
        let opened = tries.run(|attempt| async move {
            let (requests, stream) = mpsc::unbounded_channel();
            let mut cluster = ClusterClient::new(attempt.channel()).max_decoding_message_size(RESPONSE_BYTES);
            let request = attempt.stream_request(UnboundedReceiverStream::new(stream));
            let mut responses = cluster.backup(request).await?.into_inner();
            match responses.message().await?.and_then(|first| first.response) {
                Some(Response::Offer(offer)) => Ok((BackupInfo::read(offer)?, requests, responses)),
                _ => Err(Status::internal("the backup did not begin with an offer")),
            }
        });
        let ((offer, requests, responses), link) = opened.await?;
        Ok(BackupSource { offer, nodes: self.nodes.clone(), link, requests, responses })
    }
}

impl BackupSource {
    /// Which checkpoint it is.
    pub fn offer(&self) -> BackupInfo {
        self.offer
    }

    /// The whole of part 0.
    pub async fn manifest(&mut self) -> Result<Vec<u8>, Error> {
        let mut manifest = Vec::new();
        while (manifest.len() as u64) < self.offer.manifest_bytes {
            manifest.extend(self.chunk(0, manifest.len() as u64).await?);
        }
        Ok(manifest)
    }

    /// Some bytes of `part` from `offset` on, which must be before its end. They are unchecked.
    pub async fn chunk(&mut self, part: u32, offset: u64) -> Result<Bytes, Error> {
        self.ask(BackupRequest { part, offset, verify: false }).await
    }

    /// Says that `part` has failed its checksum, so that the node checks and repairs it. Gives the error.
    pub async fn reject(mut self, part: u32) -> Error {
        let checked = self.ask(BackupRequest { part, offset: 0, verify: true }).await;
        checked.err().unwrap_or_else(|| self.fail(Code::Damaged, "a file was damaged on its way"))
    }

    async fn ask(&mut self, request: BackupRequest) -> Result<Bytes, Error> {
        // If the stream has ended, its responses say why.
        let _ = self.requests.send(request);
        let failure = match timeout(self.nodes.config.timeout, self.responses.message()).await {
            Ok(Ok(Some(BackupResponse { response: Some(Response::Chunk(chunk)) }))) if !chunk.is_empty() => {
                return Ok(chunk);
            }
            Ok(Ok(_)) => Failure::Lost("it did not send the bytes asked for".into()),
            Ok(Err(status)) => status.into(),
            Err(_) => Failure::Silent,
        };
        Err(match failure {
            Failure::Refused(refusal) => self.fail(refusal.code, &refusal.message),
            Failure::Silent | Failure::Unreached => self.fail(Code::Unavailable, "no answer in time"),
            Failure::Unavailable(cause)
            | Failure::Lost(cause)
            | Failure::Rejected(cause)
            | Failure::Misdirected(_, cause) => self.fail(Code::Unavailable, &cause),
        })
    }

    fn fail(&self, code: Code, cause: &str) -> Error {
        self.nodes.abandon(&self.link);
        let address = &self.nodes.config.addresses[self.link.node];
        Error::refused(code, format!("the backup from {address} broke off: {cause}"))
    }
}
