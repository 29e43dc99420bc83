//! A subscription as server-sent events.
//!
//! An event's id is `POSITION@LOG_ID`. A client that sends it back goes on after that position on any node, and is
//! refused if the name has come to mean another log.

use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::future::{BoxFuture, OptionFuture};
use futures::{StreamExt, stream};
use quorlog_core::failure::{Failure, Refusal};
use quorlog_core::filters::ReadFilter;
use quorlog_core::logs::{Expect, LogRef};
use quorlog_core::model::{LogUid, Position, Query};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::{invalid, parse_id, show_id};
use crate::server::call::Local;
use crate::server::call::pages::{Followed, Pages};
use crate::server::doors::web::{Problem, begin};
use crate::text::event::EventJson;

const CONTENT_TYPE: &str = "text/event-stream";

/// Proxies close a response that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) fn is_accepted(headers: &HeaderMap) -> bool {
    headers
        .get(header::ACCEPT)
        .and_then(|value| value.to_str().ok())
        .is_some_and(|value| value.contains(CONTENT_TYPE))
}

pub(super) async fn answer(
    local: &Local,
    headers: HeaderMap,
    mut log: LogRef,
    query: Query,
    mut from: Option<Position>,
    filter: ReadFilter,
) -> Result<Response, Problem> {
    let resumed = last_seen(&headers)?;
    if let Some((last, uid)) = resumed {
        (from, log.expect) = (Some(last.next()), uid.map_or(log.expect, Expect::Exactly));
    }
    let start = async {
        let call = begin(local, headers).await?;
        let pages = call.subscribe_filtered(log, query, from, filter).await?;
        Ok::<_, Failure>(Follower { pages, revocation: call.revocation(), passed: None, due: Instant::now() })
    };
    let body = match start.await.map_err(Problem::from) {
        Ok(follower) => {
            Body::from_stream(stream::unfold(Some(follower), async |follower: Option<Follower>| {
                let mut follower = follower?;
                Some(match follower.next().await {
                    Ok(frame) => (Ok::<_, Infallible>(frame), Some(follower)),
                    Err(failure) => (Ok(last_frame(&failure.into())), None),
                })
            }))
        }
        // A browser gives up for good on an error status, and tries again after a stream that has ended.
        Err(problem) if resumed.is_some() && problem.status == StatusCode::SERVICE_UNAVAILABLE => {
            last_frame(&problem).into()
        }
        Err(problem) => return Err(problem),
    };
    // nginx would otherwise hold events back until its buffer is full.
    Ok(([("content-type", CONTENT_TYPE), ("x-accel-buffering", "no")], body).into_response())
}

fn last_seen(headers: &HeaderMap) -> Result<Option<(Position, Option<LogUid>)>, Refusal> {
    let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) else { return Ok(None) };
    let parse = |id: &str| match id.split_once('@') {
        Some((position, log)) => Some((Position(position.parse().ok()?), Some(parse_id(log).ok()?))),
        None => Some((Position(id.parse().ok()?), None)),
    };
    let unusable =
        || invalid("the header Last-Event-ID must be the id of an event of this stream, or a position");
    id.to_str().ok().and_then(parse).map(Some).ok_or_else(unusable)
}

struct Follower {
    pages: Pages<Followed>,
    revocation: Option<BoxFuture<'static, Failure>>,
    /// The last position that has been looked at, whether or not it matched.
    passed: Option<(Position, LogUid)>,
    /// When to say something, even with no event.
    due: Instant,
}

impl Follower {
    async fn next(&mut self) -> Result<Vec<u8>, Failure> {
        let mut frame = Vec::new();
        while frame.is_empty() {
            tokio::select! {
                biased;
                Some(failure) = OptionFuture::from(self.revocation.as_mut()) => return Err(failure),
                // An id with no data moves the client past the events that it does not want.
                () = sleep_until(self.due) => {
                    frame.extend(b": waiting\n");
                    self.passed.inspect(|&(position, log)| write_id(&mut frame, position, log));
                    frame.push(b'\n');
                }
                Some(page) = self.pages.next() => {
                    let Followed { events, next, log: Some(log) } = page? else { continue };
                    self.passed = next.0.checked_sub(1).map(|last| (Position(last), log));
                    for stored in events {
                        write_id(&mut frame, stored.position, log);
                        write_data(&mut frame, &EventJson::from(stored));
                    }
                }
            }
        }
        self.due = Instant::now() + KEEP_ALIVE;
        Ok(frame)
    }
}

fn last_frame(problem: &Problem) -> Vec<u8> {
    let mut frame = b"event: failure\n".to_vec();
    write_data(&mut frame, problem);
    frame
}

fn write_id(frame: &mut Vec<u8>, position: Position, log: LogUid) {
    writeln!(frame, "id: {position}@{}", show_id(log)).expect("memory takes any write");
}

/// JSON escapes every line break, so no event can pass for two.
fn write_data(frame: &mut Vec<u8>, data: &impl Serialize) {
    frame.extend(b"data: ");
    serde_json::to_writer(&mut *frame, data).expect("memory takes any write");
    frame.extend(b"\n\n");
}
