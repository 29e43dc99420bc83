//! Opening a session, and a stream of appends under it.
//!
//! An append is encoded once, with no log name or session. Protobuf messages merge when joined, so those are put in
//! front of it as it is sent, and a resend under any number copies only bytes.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures::StreamExt;
use http::uri::PathAndQuery;
use prost::Message;
use quorlog_model::sessions::Digest;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{AppendAnswer, AppendRequest, OpenSessionRequest, SessionDigest, SessionStep};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::codec::{Encoded, Encoding, ready_grpc};
use super::nodes::{Link, Nodes};
use super::retry::{Attempt, Tries};
use super::shortcut::APPEND_STREAM;
use super::{Error, LogUid, id_bytes};

pub(super) struct Session {
    /// The fields that all its appends have in common, encoded.
    common: Bytes,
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
            let common = AppendRequest {
                log: log.into(),
                log_id: opened.log_id.clone(),
                session: Some(SessionStep { name, epoch: opened.epoch, ..SessionStep::default() }),
                ..AppendRequest::default()
            };
            Ok(Self {
                common: common.encode_to_vec().into(),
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
    pub(super) async fn stream(&self, tries: &mut Tries, chained: bool) -> Result<AppendStream, Error> {
        let opening = tries.run(|attempt| async move {
            let (common, (steps, queued)) = (self.common.clone(), mpsc::unbounded_channel());
            let requests = UnboundedReceiverStream::new(queued).map(move |step| StepRequest {
                common: common.clone(),
                chained,
                step,
            });
            let (request, path) =
                (attempt.stream_request(requests), PathAndQuery::from_static(APPEND_STREAM));
            let mut grpc = ready_grpc(attempt.channel()).await?;
            Ok((steps, grpc.streaming(request, path, Encoded::for_stream()).await?.into_inner()))
        });
        let ((steps, answers), link) = opening.await?;
        Ok(AppendStream { steps, answers, link })
    }
}

/// The number of `AppendRequest.session`.
const SESSION_FIELD: u32 = 5;

struct StepRequest {
    common: Bytes,
    chained: bool,
    step: Step,
}

impl Encoding for StepRequest {
    fn write(&self, buffer: &mut impl BufMut) {
        let Self { common, chained, step: (seq_no, append) } = self;
        let step = SessionStep { seq_no: *seq_no, chained: *chained, ..SessionStep::default() };
        buffer.put_slice(common);
        prost::encoding::message::encode(SESSION_FIELD, &step, buffer);
        // Last, so that an append's own log id wins over the session's.
        buffer.put_slice(append);
    }
}
