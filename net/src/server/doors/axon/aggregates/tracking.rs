//! One `ListEvents` call: a subscription to the whole log, paced by the client's permits.

use std::collections::BTreeSet;
use std::vec;

use futures::{Stream, StreamExt, stream};
use quorlog_core::failure::Reason;
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Query, StoredEvent};
use quorlog_proto::axon::event::{EventWithToken, GetEventsRequest};
use tonic::Status;

use super::event::with_token;
use crate::server::call::pages::{Followed, Pages};
use crate::server::call::{Call, Local};
use crate::server::doors::axon::error::{ending, status};
use crate::server::doors::axon::model;
use crate::server::doors::intake::Incoming;

/// The memory that a call's skipped types may take. Skipping only saves work, so further types are just sent.
const SKIPPED_BYTES: usize = 32 << 10;

/// Waits for the client's first message, and subscribes.
pub(super) async fn open(
    call: Call,
    log: LogRef,
    mut requests: Incoming<GetEventsRequest>,
) -> Result<impl Stream<Item = Result<EventWithToken, Status>>, Status> {
    let first = tokio::select! {
        biased;
        refusal = call.local().dismissal() => return Err(ending(refusal)),
        first = requests.message() => first?,
    };
    let first = first.ok_or_else(|| status(Reason::Invalid.refusal("ListEvents needs a first message")))?;
    // A processor that has no token yet asks for 0, and means the oldest event kept.
    let from = model::position(first.tracking_token).filter(|from| from.0 > 0);
    let mut tracker = Tracker {
        pages: call.subscribe(log, Query::all(), from).await.map_err(status)?,
        local: call.local().clone(),
        requests: Some(requests),
        page: Vec::new().into_iter(),
        permits: 0,
        skipped: BTreeSet::new(),
        skipped_bytes: 0,
    };
    tracker.hear(first);
    Ok(stream::try_unfold(tracker, async |mut tracker| Ok(tracker.next().await?.map(|next| (next, tracker)))))
}

struct Tracker {
    local: Local,
    /// `None` once the client has closed its side. The call then ends with its permits.
    requests: Option<Incoming<GetEventsRequest>>,
    pages: Pages<Followed>,
    page: vec::IntoIter<StoredEvent>,
    permits: u64,
    /// Types and versions that the client has no handler for.
    skipped: BTreeSet<(String, String)>,
    skipped_bytes: usize,
}

impl Tracker {
    fn hear(&mut self, request: GetEventsRequest) {
        self.permits = self.permits.saturating_add(request.number_of_permits.try_into().unwrap_or(0));
        for payload in request.blacklist {
            let bytes = size_of_val(&payload) + payload.r#type.len() + payload.revision.len();
            if self.skipped_bytes + bytes <= SKIPPED_BYTES
                && self.skipped.insert((payload.r#type, payload.revision))
            {
                self.skipped_bytes += bytes;
            }
        }
    }

    /// The last event of a page is never skipped, so that the client's token moves on and reaches the head.
    fn next_of_page(&mut self) -> Option<StoredEvent> {
        loop {
            let stored = self.page.next()?;
            let may_skip = !self.skipped.is_empty() && self.page.len() > 0;
            if !may_skip || !self.skipped.contains(&(stored.event.kind.clone(), stored.event.version.clone()))
            {
                return Some(stored);
            }
        }
    }

    async fn next(&mut self) -> Result<Option<EventWithToken>, Status> {
        loop {
            let has_permit = self.permits > 0;
            if has_permit && let Some(stored) = self.next_of_page() {
                self.permits -= 1;
                return Ok(Some(with_token(stored)));
            }
            if !has_permit && self.requests.is_none() {
                return Ok(None);
            }
            let request = async {
                match &mut self.requests {
                    Some(requests) => Some(requests.message().await),
                    None => None,
                }
            };
            tokio::select! {
                biased;
                Some(request) = request => match request? {
                    Some(request) => self.hear(request),
                    None => self.requests = None,
                },
                Some(page) = self.pages.next(), if has_permit => self.page = page.map_err(ending)?.events.into_iter(),
                refusal = self.local.dismissal() => return Err(ending(refusal)),
            }
        }
    }
}
