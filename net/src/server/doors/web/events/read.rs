//! `GET`: one page of events, or the start of a stream of them.

use axum::extract::State;
use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Response};
use quorlog_core::failure::Failure;
use quorlog_core::fault::Fault;
use quorlog_core::filters::ReadFilter;
use quorlog_core::logs::Expect;
use quorlog_core::model::{Criterion, Position, Query, Timestamp};
use quorlog_core::read::{Budget, Direction, Scan, ScanRequest};
use serde::Serialize;

use super::{follow, show_id, target};
use crate::server::call::Local;
use crate::server::doors::web::{Problem, begin};
use crate::text::event::EventJson;
use crate::text::time;

const USUAL_EVENTS: usize = 100;
const MOST_EVENTS: usize = 1000;
/// A page ends once its events have this size.
const PAGE_BYTES: usize = 256 << 10;
/// It also ends after this many of the core's pages, however few events those have found.
const PAGE_ROUNDS: usize = 256;

#[derive(Serialize)]
struct Page {
    events: Vec<EventJson>,
    head: u64,
    next: Option<u64>,
    log_id: Option<String>,
}

pub(super) async fn answer(
    State(local): State<Local>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let (log, mut parameters) = target(&uri, Expect::Existing)?;
    let query =
        Query { criteria: vec![Criterion { tags: parameters.tags()?, kinds: parameters.texts("type")? }] };
    let filter = ReadFilter {
        expression: parameters.text("filter")?.unwrap_or_default(),
        since: parameters.parsed("since", moment)?,
        until: parameters.parsed("until", moment)?,
    };
    let from = parameters.parsed("from", |text| text.parse().map(Position).or(Err("expected a position")))?;
    if parameters.is_set("follow")? || follow::is_accepted(&headers) {
        parameters.finish()?;
        return follow::answer(&local, headers, log, query, from, filter).await;
    }
    let events = parameters.parsed("limit", limit)?.unwrap_or(USUAL_EVENTS);
    let direction = if parameters.is_set("backwards")? { Direction::Backwards } else { Direction::Forwards };
    let for_decision = parameters.is_set("for_decision")?;
    parameters.finish()?;

    let (call, request) =
        (begin(&local, headers).await?, ScanRequest { log, query, from, limit: None, direction });
    let scan = if for_decision { call.scan_for_decision(request).await } else { call.scan(request).await }?;
    let scan = call.filter(scan, filter).await?;
    let (budget, rounds) =
        (Budget { events, bytes: local.host().size(PAGE_BYTES) }, local.host().size(PAGE_ROUNDS));
    let json = local.fetch(move || page(scan, budget, rounds), Vec::len).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
}

/// A `+` that was not escaped has become a space.
fn moment(text: &str) -> Result<Timestamp, &'static str> {
    match text.rsplit_once(' ').filter(|(_, offset)| offset.len() == "01:00".len()) {
        Some((local, offset)) => time::moment(&format!("{local}+{offset}")),
        None => time::moment(text),
    }
}

/// A larger number gets a page of the largest size, whose `next` leads on.
fn limit(text: &str) -> Result<usize, &'static str> {
    let limit = text.parse::<usize>().ok().filter(|&limit| limit > 0);
    limit.map(|limit| limit.min(MOST_EVENTS)).ok_or("expected a number from 1 up")
}

fn page(mut scan: Scan, mut left: Budget, rounds: usize) -> Result<Vec<u8>, Failure> {
    let mut events = Vec::new();
    for _ in 0..rounds {
        let page = match scan.next_page(left) {
            Err(Fault::NotDownloaded(_)) if !events.is_empty() => break,
            page => page?,
        };
        for stored in page {
            left = Budget {
                events: left.events - 1,
                bytes: left.bytes.saturating_sub(stored.event.size_bytes()),
            };
            events.push(stored.into());
        }
        if scan.is_done() || left.events == 0 || left.bytes == 0 {
            break;
        }
    }
    let (head, next, log_id) = (scan.head().0, scan.next().map(|next| next.0), scan.log().map(show_id));
    Ok(serde_json::to_vec(&Page { events, head, next, log_id }).expect("memory takes any write"))
}
