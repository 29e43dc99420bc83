//! `ReadMany`: many small reads in flight, answered in the order sent.
//!
//! A call of its own costs more than a small read does. Here requests and answers travel in batches.

use futures::future::join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::fault::Fault;
use quorlog_core::read::{Blocks, Budget, Scan};
use quorlog_proto::native::{ReadAnswer, ReadRequest, ReadResponse, read_answer};
use tonic::Status;

use super::error::{error, status};
use super::events::{Form, scan};
use super::log_id;
use crate::server::call::Call;
use crate::server::call::pages::SMALL;
use crate::server::call::reading::{Lent, Reader};
use crate::server::doors::intake::{Held, Incoming};
use crate::wire::packed::Packed;

/// Reads that have arrived together are made together, up to this many.
const BUNCH: usize = 4;
/// With this many bunches unanswered, the stream takes no more.
const UNANSWERED: usize = 8;

pub(super) type Answers = BoxStream<'static, Result<ReadAnswer, Status>>;

pub(super) fn answers(call: Call, requests: Incoming<ReadRequest>) -> Answers {
    let (local, reader) = (call.local().clone(), call.local().reader());
    let [bunch, unanswered] = [BUNCH, UNANSWERED].map(|usual| local.host().size(usual));
    let small = local.host().budget(SMALL);
    let bunches =
        requests.with_room().take_until(async move { local.dismissal().await }).try_ready_chunks(bunch);
    // Each bunch has a task, so that a client that has stalled leaves answers waiting, and not views.
    let start = move |bunch| {
        let task = tokio::spawn(answer(call.clone(), reader.clone(), bunch, small));
        async {
            let Lent(answers, room) =
                task.await.map_err(|_| status(Reason::Unavailable.refusal("this node is stopping")))?;
            Ok(stream::iter(answers).map(move |answer| {
                let _until_sent = &room;
                Ok(answer)
            }))
        }
    };
    bunches.map_err(|broken| broken.1).map_ok(start).try_buffered(unanswered).try_flatten().boxed()
}

async fn answer(
    call: Call,
    reader: Reader,
    bunch: Vec<(ReadRequest, Held)>,
    small: Budget,
) -> Lent<Vec<ReadAnswer>> {
    let (call, (bunch, _held)): (_, (Vec<_>, Vec<_>)) = (&call, bunch.into_iter().unzip());
    let scans = bunch.into_iter().map(|request: ReadRequest| async move {
        if request.filter.as_ref().is_some_and(|filter| *filter != Default::default()) {
            return Reason::LimitExceeded
                .refuse("a read with a filter is too large for ReadMany; make it with Read");
        }
        let read = if request.in_blocks { read::<Blocks> } else { read::<Packed> };
        scan(call, request).await.map(|scan| move || read(scan, small))
    });
    let scans = join_all(scans).await;
    let answer = move |result: Result<ReadResponse, Failure>| match result {
        Ok(response) => read_answer::Answer::Response(response),
        Err(failure) => read_answer::Answer::Error(error(&failure)),
    };
    let reads = scans
        .into_iter()
        .map(|scan| move || ReadAnswer { answer: Some(answer(scan.and_then(|read| read()))) });
    let turn = reader.turn().await;
    let answers = call.local().together(reads.collect()).await;
    let room = reader.keep(turn, answers.iter().map(Message::encoded_len).sum());
    Lent(answers, room)
}

fn read<F: Form>(mut scan: Scan, small: Budget) -> Result<ReadResponse, Failure> {
    let events = match scan.collect_page::<F>(small) {
        // The reads behind it should not wait for the object store.
        Err(Fault::NotDownloaded(_)) => None,
        events => Some(events?),
    };
    let Some(events) = events.filter(|events| scan.is_done() && events.memory_bytes() <= small.bytes) else {
        return Reason::LimitExceeded.refuse("the read is too large for ReadMany; make it with Read");
    };
    let (events, blocks) = events.into_fields();
    Ok(ReadResponse { events, blocks, head: scan.head().0, log_id: log_id(scan.log()), next: None })
}
