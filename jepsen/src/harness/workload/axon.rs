//! Axon's connector: source a seat from any node, then book or release it under the consistency marker.

use futures::future::join_all;
use futures::{TryStreamExt, stream};
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::source_events_response::Result as Sourced;
use quorlog_proto::axon::dcb::{self, AppendEventsRequest, ConsistencyCondition, SourceEventsRequest};
use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::context::{CALL_LIMIT, insist};
use super::{Checked, Context, promised};
use crate::harness::invariants::{self, BOOKED, RELEASED};
use crate::history::{
    Append, Appended, Condition, Criterion, Event, Found, Outcome, Query, Read, Refusal, Seen,
};

/// The context of a client that names none.
const LOG: &str = "default";
const CALLERS: usize = 2;
const SEATS: u64 = 8;

type Store = DcbEventStoreClient<Channel>;

pub(super) async fn run(context: &Context<'_>) -> Checked {
    let client = context.client();
    insist(|| client.writer(LOG, Default::default())).await;
    join_all((0..CALLERS).map(|_| work(context))).await;
    context.settle().await;
    promised("the seat invariant", LOG, invariants::seats(&context.drain(LOG).await))
}

async fn work(context: &Context<'_>) {
    let (caller, mut store) = (context.caller(), Store::new(context.channel()));
    while context.proceed().await {
        if !decide(context, caller, store.clone(), context.roll(0..SEATS)).await || context.chance(10) {
            store = Store::new(context.channel());
        }
    }
}

/// Says whether the node answered.
async fn decide(context: &Context<'_>, caller: u32, mut store: Store, seat: u64) -> bool {
    let (tags, tag) =
        (vec![format!("seat={seat}")], dcb::Tag { key: "seat".into(), value: seat.to_string().into() });
    let query = Query { criteria: vec![Criterion { tags: tags.clone(), types: Vec::new() }] };
    let tags_and_names = Some(dcb::TagsAndNamesCriterion { name: Vec::new(), tag: vec![tag.clone()] });
    let criterion = vec![dcb::Criterion { tags_and_names }];

    let id = context.invoke(caller, LOG, Read { query: query.clone(), ..Read::default() });
    let sourced = answer(source(&mut store, criterion.clone())).await;
    context
        .complete(id, sourced.clone().map_or_else(|failed| failed, |(found, _)| Outcome::Ok(found.into())));
    let Ok((Found { head, .. }, is_booked)) = sourced else { return false };

    let event = Event { kind: if is_booked { RELEASED } else { BOOKED }.into(), tags, ..context.event() };
    let sent =
        dcb::Event { name: event.kind.clone(), payload: event.id.to_string().into(), ..Default::default() };
    let request = AppendEventsRequest {
        condition: Some(ConsistencyCondition { consistency_marker: head.cast_signed(), criterion }),
        event: vec![dcb::TaggedEvent { event: Some(sent), tag: vec![tag] }],
    };
    let condition = Some(Condition { query, since: Some(head) });
    let id = context.invoke(caller, LOG, Append { events: vec![event], condition, session: None });
    let outcome = match answer(store.append(stream::iter([request]))).await {
        Ok(response) => Outcome::Ok(
            Appended { first: response.get_ref().sequence_of_the_first_event.cast_unsigned() }.into(),
        ),
        Err(failed) => failed,
    };
    let has_answered = !matches!(outcome, Outcome::Unknown | Outcome::Refused(Refusal::Unavailable));
    context.complete(id, outcome);
    has_answered
}

/// Gives a seat's events, and whether the last of them booked it.
async fn source(store: &mut Store, criterion: Vec<dcb::Criterion>) -> Result<(Found, bool), Status> {
    let mut responses = store.source(SourceEventsRequest { from_sequence: 0, criterion }).await?.into_inner();
    let (mut events, mut is_booked) = (Vec::new(), false);
    loop {
        match responses.try_next().await?.and_then(|response| response.result) {
            Some(Sourced::Event(dcb::SequencedEvent { sequence, event })) => {
                let event = event.unwrap_or_default();
                let id = String::from_utf8_lossy(&event.payload).parse().unwrap_or(u64::MAX);
                events.push(Seen { position: sequence.cast_unsigned(), id, tags: None });
                is_booked = event.name == BOOKED;
            }
            Some(Sourced::ConsistencyMarker(head)) => {
                return Ok((Found { events, head: head.cast_unsigned() }, is_booked));
            }
            None => return Err(Status::invalid_argument("a source ended with no marker")),
        }
    }
}

async fn answer<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Outcome> {
    let result = timeout(CALL_LIMIT / 2, call).await.map_err(|_| Outcome::Unknown)?;
    result.map_err(|status| match status.code() {
        // This status is the transport's, and not the server's.
        _ if std::error::Error::source(&status).is_some() => Outcome::Unknown,
        Code::Cancelled if status.message().contains("ConsistencyConditionException") => {
            Outcome::Refused(Refusal::Conflict { position: None })
        }
        Code::Unavailable => Outcome::Refused(Refusal::Unavailable),
        Code::InvalidArgument | Code::NotFound | Code::FailedPrecondition | Code::OutOfRange => {
            Outcome::Refused(Refusal::Unexpected(status.message().into()))
        }
        _ => Outcome::Unknown,
    })
}
