//! The `Events` service: appending, reading and subscribing.

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;

use quorlog_core::append::{Append, Appended, Packer};
use quorlog_core::failure::{Failure, Reason, Refusal};
use quorlog_core::logs::{DEFAULT_LOG, Expect, LogRef};
use quorlog_core::model::{EventRef, Position, Query, RaftIndex};
use quorlog_core::read::{Blocks, Direction, Scan, ScanRequest};
use quorlog_core::sessions::{self, Digest, OpenSession, SeriesStep, SessionStep};
use quorlog_core::tokens::{Need, Right};
use quorlog_proto::native::events_server::Events;
use quorlog_proto::native::{
    self, AppendRequest, AppendResponse, OpenSessionRequest, OpenSessionResponse, ReadRequest, ReadResponse,
    SessionDigest, SubscribeRequest, SubscribeResponse,
};
use tonic::{Request, Response, Status, Streaming};

use super::append_stream::AppendStream;
use super::error::status;
use super::{Door, log_id, log_ref, read_many};
use crate::server::call::pages::{self, Followed, Marked, Page};
use crate::server::call::{Call, Local};
use crate::server::doors::intake::{incoming, outgoing};
use crate::wire::packed::{self, Packed};
use crate::wire::{Wire, groups as wire};

#[tonic::async_trait]
impl Events for Door {
    async fn append(&self, request: Request<AppendRequest>) -> Result<Response<AppendResponse>, Status> {
        let (call, request) = self.begin(request);
        let appended = call.write(append_command(request).map_err(status)?).await.map_err(status)?;
        Ok(Response::new(append_response(appended)))
    }

    type AppendStreamStream = AppendStream;

    async fn append_stream(
        &self,
        request: Request<Streaming<AppendRequest>>,
    ) -> Result<Response<AppendStream>, Status> {
        let (call, requests) = self.begin(incoming(request));
        Ok(Response::new(AppendStream::new(call, requests)))
    }

    type ReadStream = BoxStream<'static, Result<ReadResponse, Status>>;

    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<Self::ReadStream>, Status> {
        let (call, request) = self.begin(request);
        let (in_blocks, local) = (request.in_blocks, self.0.clone());
        let scan = scan(&call, request).await.map_err(status)?;
        Ok(if in_blocks { read::<Blocks>(local, scan) } else { read::<Packed>(local, scan) })
    }

    type ReadManyStream = read_many::Answers;

    async fn read_many(
        &self,
        request: Request<Streaming<ReadRequest>>,
    ) -> Result<Response<read_many::Answers>, Status> {
        let (call, requests) = self.begin(incoming(request));
        Ok(outgoing(read_many::answers(call, requests)))
    }

    type SubscribeStream = BoxStream<'static, Result<SubscribeResponse, Status>>;

    async fn subscribe(
        &self,
        request: Request<SubscribeRequest>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let (call, request) = self.begin(request);
        if request.in_blocks {
            subscribe::<Blocks>(call, request).await
        } else {
            subscribe::<Packed>(call, request).await
        }
    }

    async fn open_session(
        &self,
        request: Request<OpenSessionRequest>,
    ) -> Result<Response<OpenSessionResponse>, Status> {
        let (call, request) = self.begin(request);
        let log = log_or_default(request.log, &request.log_id, Expect::OrCreate).map_err(status)?;
        let OpenSessionRequest { name, lasting, .. } = request;
        let need = Need::to(Right::Write, &log.name);
        let opened = call.write(OpenSession { log, name: name.clone(), lasting }).await.map_err(status)?;
        let mut digests = Vec::from_iter(lasting.then_some(opened.digest));
        if lasting && opened.digest.events < opened.events {
            let mut view = call.read_for(need).await.map_err(status)?;
            if let Some(objects) = self.0.config().objects.clone() {
                view = view.waiting_on(objects);
            }
            let older = self.0.blocking(move || sessions::older_digest(&view, opened.log.log, &name));
            digests.insert(0, older.await.map_err(status)?);
        }
        let digests = digests.into_iter().filter(|digest| digest.events > 0);
        Ok(Response::new(OpenSessionResponse {
            log_id: log_id(Some(opened.log)),
            epoch: opened.epoch,
            last_seq_no: opened.last_seq_no,
            events: opened.events,
            digests: digests
                .map(|Digest { from, events, sum }| SessionDigest { first: from, events, sum })
                .collect(),
        }))
    }
}

/// One of the two forms in which a response has its events.
pub(super) trait Form: Page {
    /// The fields `events` and `blocks`.
    fn into_fields(self) -> (Vec<Bytes>, Bytes);
}

impl Form for Packed {
    fn into_fields(self) -> (Vec<Bytes>, Bytes) {
        (self.into_messages(), Bytes::new())
    }
}

impl Form for Blocks {
    fn into_fields(self) -> (Vec<Bytes>, Bytes) {
        (Vec::new(), self.into_bytes().into())
    }
}

fn read<F: Form>(local: Local, scan: Scan) -> Response<BoxStream<'static, Result<ReadResponse, Status>>> {
    let (head, log_id) = (scan.head().0, log_id(scan.log()));
    outgoing(pages::scan_into::<Marked<F>>(local, scan).map(move |page| {
        let Marked { events, next } = page.map_err(status)?;
        let (events, blocks) = events.into_fields();
        Ok(ReadResponse { events, blocks, head, log_id: log_id.clone(), next: next.map(|next| next.0) })
    }))
}

async fn subscribe<F: Form>(
    call: Call,
    request: SubscribeRequest,
) -> Result<Response<BoxStream<'static, Result<SubscribeResponse, Status>>>, Status> {
    let log = log_or_default(request.log, &request.log_id, Expect::Existing).map_err(status)?;
    let query = Query::from_wire(request.query.unwrap_or_default());
    let filter = Wire::from_wire(request.filter.unwrap_or_default());
    let pages =
        call.subscribe_filtered::<F>(log, query, request.from.map(Position), filter).await.map_err(status)?;
    let responses = pages.map(|page| {
        let Followed { events, next, log } = page.map_err(status)?;
        let (events, blocks) = events.into_fields();
        Ok(SubscribeResponse { events, blocks, next: next.0, log_id: log_id(log) })
    });
    Ok(outgoing(responses))
}

pub(super) fn log_or_default(name: String, id: &[u8], unset: Expect) -> Result<LogRef, Refusal> {
    log_ref(if name.is_empty() { DEFAULT_LOG.to_owned() } else { name }, id, unset)
}

pub(super) async fn scan(call: &Call, request: ReadRequest) -> Result<Scan, Failure> {
    let scan = ScanRequest {
        log: log_or_default(request.log, &request.log_id, Expect::Existing)?,
        query: Query::from_wire(request.query.unwrap_or_default()),
        from: request.from.map(Position),
        limit: request.limit,
        direction: if request.backwards { Direction::Backwards } else { Direction::Forwards },
    };
    let scan = if request.for_decision { call.scan_for_decision(scan).await } else { call.scan(scan).await }?;
    match request.filter {
        Some(filter) => Box::pin(call.filter(scan, Wire::from_wire(filter))).await,
        None => Ok(scan),
    }
}

pub(super) fn append_command(request: AppendRequest) -> Result<Append, Refusal> {
    let step =
        |native::SessionStep { name, epoch, seq_no, chained }| SessionStep { name, epoch, seq_no, chained };
    let log = log_or_default(request.log, &request.log_id, Expect::OrCreate)?;
    let mut events =
        Packer::with_capacity(request.events.len(), request.events.iter().map(|message| message.len()).sum());
    for (number, message) in (1..).zip(&request.events) {
        let mut event = EventRef::default();
        packed::read_event(message, &mut event)
            .map_err(|flaw| Reason::Invalid.refusal(format!("event {number} is malformed: {flaw}")))?;
        events.push(&event);
    }
    Ok(Append {
        condition: Wire::from_wire(request.condition),
        session: request.session.map(step),
        key: Some(request.idempotency_key).filter(|key| !key.is_empty()),
        series: request.series.map(|native::SeriesStep { since, id, seq_no }| SeriesStep {
            since: RaftIndex(since),
            id,
            seq_no,
        }),
        ack: request.ack.map(wire::ack).transpose()?,
        timers: request.timers.and_then(super::timers::carried),
        ..Append::packed(log, events.finish())
    })
}

pub(super) fn append_response(appended: Appended) -> AppendResponse {
    AppendResponse { first: appended.first.0, head: appended.head.0, log_id: log_id(Some(appended.log)) }
}
