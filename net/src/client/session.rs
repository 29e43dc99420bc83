//! Opening a session, and a stream of appends under it.
//!
//! An append is encoded once, with no log name or session. Protobuf messages merge when joined, so the
//! stream's encoder puts those in front of each, and a resend under any number copies only bytes.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use http::uri::PathAndQuery;
use prost::Message;
use quorlog_model::sessions::Digest;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{AppendAnswer, AppendRequest, OpenSessionRequest, SessionDigest, SessionStep};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::codec::{BufferSettings, Codec, EncodeBuf, Encoder};
use tonic::{Status, Streaming};
use tonic_prost::ProstDecoder;

use super::nodes::{Link, Nodes};
use super::retry::{Attempt, Tries};
use super::{Error, LogUid, id_bytes};

pub(super) struct Session {
    name: String,
    epoch: u64,
    pub(super) log_id: LogUid,
    pub(super) last_seq_no: u64,
    pub(super) stored_events: u64,
    pub(super) digests: Vec<Digest>,
}

/// An encoded append and its seq_no.
pub(super) type Step = (u64, Bytes);

/// One `AppendStream` call. The window bounds what is queued in it.
pub(super) struct AppendStream {
    pub(super) steps: mpsc::UnboundedSender<Step>,
    pub(super) answers: Streaming<AppendAnswer>,
    pub(super) link: Arc<Link>,
}

impl Session {
    pub(super) async fn open(
        nodes: &Arc<Nodes>,
        tries: &mut Tries,
        log: &str,
        log_id: Option<LogUid>,
        name: Option<&str>,
    ) -> Result<Self, Error> {
        let open = |attempt: Attempt| async move {
            // Only a session with a name of the caller's can be resumed.
            let lasting = name.is_some();
            // A new name for each try, or a try that lands late would fence the one that succeeded.
            let name = name.map_or_else(|| nodes.session_name(), str::to_owned);
            let request =
                OpenSessionRequest { log: log.into(), log_id: id_bytes(log_id), name: name.clone(), lasting };
            let opened = EventsClient::new(attempt.channel())
                .open_session(attempt.request(request))
                .await?
                .into_inner();
            Ok(Self {
                name,
                epoch: opened.epoch,
                log_id: LogUid::from_bytes(&opened.log_id)
                    .ok_or_else(|| Status::internal("the answer has no log id"))?,
                last_seq_no: opened.last_seq_no,
                stored_events: opened.events,
                digests: opened
                    .digests
                    .iter()
                    .map(|&SessionDigest { first, events, sum }| Digest { from: first, events, sum })
                    .collect(),
            })
        };
        let (session, _) =
            if name.is_some() { tries.run_in_turn(open).await? } else { tries.run(open).await? };
        Ok(session)
    }

    /// Nothing is sent until the node has accepted the call, so a failure here leaves no append in doubt.
    pub(super) async fn stream(
        &self,
        tries: &mut Tries,
        log: &str,
        chained: bool,
    ) -> Result<AppendStream, Error> {
        let opening = tries.run(|attempt| async move {
            let codec = StepCodec(AppendRequest {
                log: log.into(),
                log_id: id_bytes(Some(self.log_id)),
                session: Some(SessionStep { name: self.name.clone(), epoch: self.epoch, seq_no: 0, chained }),
                ..AppendRequest::default()
            });
            let (steps, queued) = mpsc::unbounded_channel();
            let request = attempt.stream_request(UnboundedReceiverStream::new(queued));
            let path = PathAndQuery::from_static("/quorlog.v1.Events/AppendStream");
            let mut grpc = tonic::client::Grpc::new(attempt.channel());
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            Ok((steps, grpc.streaming(request, path, codec).await?.into_inner()))
        });
        let ((steps, answers), link) = opening.await?;
        Ok(AppendStream { steps, answers, link })
    }
}

/// Holds the fields that all appends of a stream share.
#[derive(Clone)]
struct StepCodec(AppendRequest);

impl Codec for StepCodec {
    type Encode = Step;
    type Decode = AppendAnswer;
    type Encoder = Self;
    type Decoder = ProstDecoder<AppendAnswer>;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(BufferSettings::default())
    }
}

impl Encoder for StepCodec {
    type Item = Step;
    type Error = Status;

    fn encode(&mut self, (seq_no, append): Step, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        self.0.session.get_or_insert_default().seq_no = seq_no;
        self.0.encode(buffer).map_err(|error| Status::internal(error.to_string()))?;
        // Last, so that an append's own log id wins over the session's.
        buffer.put_slice(&append);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(32 << 10, 64 << 10)
    }
}
