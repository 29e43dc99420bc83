//! Appends that are sent twice in their session, each time to any node. Faults alone make the Rust client
//! repeat a stored append only now and then, which would leave dedup unchecked in a short run.

use quorlog_net::client::Event;
use quorlog_net::wire::packed::pack_new;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::{self, AppendRequest, OpenSessionRequest};
use tonic::{Code, Status};

use super::{Context, calls};
use crate::history::{Append, Appended, OpenSession, Opened, Outcome, Refusal, SessionStep};

pub(super) const LOG: &str = "repeats";

pub(super) async fn work(context: &Context<'_>) {
    let caller = context.caller();
    // It pauses once for each of its two appends, so that it adds no more load than another client.
    while context.proceed().await && context.proceed().await {
        let event = context.event();
        // A session for each append, so that a lost one leaves no gap in the numbers.
        let name = format!("repeat-{}", event.id);
        let Some(epoch) = open(context, caller, &name).await else { continue };
        let request = AppendRequest {
            log: LOG.into(),
            events: pack_new(&[Event { payload: calls::event(&event).payload, ..Event::default() }]),
            session: Some(native::SessionStep { name: name.clone(), epoch, seq_no: 1, chained: false }),
            ..Default::default()
        };
        let session = Some(SessionStep { name, epoch, seq_no: 1, chained: false });
        let append = Append { events: vec![event], condition: None, session };
        for _ in 0..2 {
            let id = context.invoke(caller, LOG, append.clone());
            let first = EventsClient::new(context.channel()).append(request.clone()).await;
            let first = first.map(|response| response.into_inner().first);
            context.complete(id, first.map_or_else(failure, |first| Outcome::Ok(Appended { first }.into())));
        }
    }
}

/// Only a node's own verdict has details. Of those, none but "unavailable" can be right for these appends.
fn failure(status: Status) -> Outcome {
    match status.code() {
        _ if status.details().is_empty() => Outcome::Unknown,
        Code::Unknown => Outcome::Unknown,
        Code::Unavailable => Outcome::Refused(Refusal::Unavailable),
        _ => Outcome::Refused(Refusal::Unexpected(status.message().to_owned())),
    }
}

/// Gives the epoch, if the session is known to be open.
async fn open(context: &Context<'_>, caller: u32, name: &str) -> Option<u64> {
    let request = OpenSessionRequest { log: LOG.into(), name: name.into(), ..Default::default() };
    let id = context.invoke(caller, LOG, OpenSession { name: name.into() });
    let response = EventsClient::new(context.channel()).open_session(request).await.ok();
    let opened = response.map(|response| response.into_inner());
    let opened = opened.map(|opened| Opened { epoch: opened.epoch, last_seq_no: opened.last_seq_no });
    context.complete(id, opened.map_or(Outcome::Unknown, |opened| Outcome::Ok(opened.into())));
    opened.map(|opened| opened.epoch)
}
