//! The JSON behind the console's pages. It is for those pages alone: programs use the native API.

use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::routing::get;
use axum::{Json, Router};
use quorlog_core::edges;
use quorlog_core::failure::Failure;
use quorlog_core::groups::{self, GroupInfo, Kind};
use quorlog_core::logs::{self, LogRef};
use quorlog_core::model::{self, Criterion, Event, Position, StoredEvent, Tag, Timestamp};
use quorlog_core::node::Health;
use quorlog_core::read::{Budget, Direction, ScanRequest, View, events_appended};
use quorlog_core::timers::{self, TimerState};
use quorlog_core::tokens::{ALL_LOGS, Need, Right};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::server::call::Local;
use crate::server::doors::web::{Problem, begin};

const PAGE_ROWS: usize = 100;
const PAGE: Budget = Budget { events: PAGE_ROWS, bytes: 1 << 20 };
const PARKED_SHOWN: usize = 20;
const TEXT_SHOWN_BYTES: usize = 4096;

type Answer = Result<Json<Value>, Problem>;

/// The parameters of every route. Each uses some of them.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Asked {
    log: String,
    prefix: String,
    after: String,
    /// `K=V` pairs, with commas between.
    tags: String,
    r#type: String,
    /// The newest position to show.
    from: Option<u64>,
}

pub(super) fn routes() -> Router<Local> {
    Router::new()
        .route("/console/api/status", get(status))
        .route("/console/api/logs", get(list_logs))
        .route("/console/api/events", get(events))
        .route("/console/api/groups", get(list_groups))
        .route("/console/api/timers", get(list_timers))
        .route("/console/api/edges", get(list_edges))
}

/// Runs `read` on a linearizable view, if the caller has been granted `need`.
async fn answer(
    local: &Local,
    headers: HeaderMap,
    need: Need,
    read: impl FnOnce(&View) -> Result<Value, Failure> + Clone + Send + 'static,
) -> Answer {
    let view = begin(local, headers).await?.read_for(need).await?;
    Ok(Json(local.fetch(move || read(&view), json_bytes).await?))
}

fn json_bytes(value: &Value) -> usize {
    value.to_string().len()
}

async fn status(State(local): State<Local>, headers: HeaderMap) -> Answer {
    let call = begin(&local, headers).await?;
    let status = call.status().await?;
    let view = call.latest_for(Need::to(Right::Monitor, ALL_LOGS)).ok();
    let members = status.membership.iter().flat_map(|membership| &membership.members).map(|member| {
        let matched = status.matched.iter().find(|(id, _)| *id == member.peer.id);
        let contact = status.contacts.iter().find(|contact| contact.id == member.peer.id);
        let role = if member.role.votes() { "voter" } else { "learner" };
        json!({
            "name": member.peer.name,
            "role": if status.leader == Some(member.peer.id) { "leader" } else { role },
            "address": member.client_address,
            "reachable": contact.is_some_and(|contact| contact.is_reachable),
            "lag": matched.map(|(_, matched)| status.committed.0.saturating_sub(matched.0)),
        })
    });
    Ok(Json(json!({
        "node": local.config().name,
        "ready": status.health == Health::Ready,
        "health": status.health.to_string(),
        "term": status.term.0,
        "applied": status.applied.0,
        "members": members.collect::<Vec<_>>(),
        "events": view.and_then(|view| events_appended(&view).ok()),
        "writes": local.meters().writes.ok.get(),
        "reads": local.meters().reads.ok.get(),
    })))
}

async fn list_logs(State(local): State<Local>, Query(asked): Query<Asked>, headers: HeaderMap) -> Answer {
    let (view, access) = begin(&local, headers).await?.read_filtered().await?;
    let found =
        local.blocking(move || access.list_logs(&view, &asked.prefix, &asked.after, PAGE_ROWS)).await?;
    let rows = found.iter().map(|log| {
        json!({ "name": log.name, "tail": log.tail.0, "head": log.head.0, "bytes": log.bytes, "archived": log.archived })
    });
    Ok(Json(page(rows.collect(), found.last().map(|log| &log.name))))
}

/// Rows in order of name. A full page says where the next one starts.
fn page(rows: Vec<Value>, last: Option<&String>) -> Value {
    json!({ "next": last.filter(|_| rows.len() == PAGE_ROWS), "rows": rows })
}

async fn events(State(local): State<Local>, Query(asked): Query<Asked>, headers: HeaderMap) -> Answer {
    let pairs = asked.tags.split(',').map(str::trim).filter(|pair| !pair.is_empty());
    let tags = pairs.map(|pair| {
        pair.split_once('=').map_or_else(|| Tag::new(pair, ""), |(key, value)| Tag::new(key, value))
    });
    let kinds = Some(asked.r#type).filter(|kind| !kind.is_empty()).into_iter().collect();
    let request = ScanRequest {
        log: LogRef::existing(asked.log),
        query: model::Query { criteria: vec![Criterion { tags: tags.collect(), kinds }] },
        from: asked.from.map(Position),
        limit: Some(PAGE_ROWS as u64),
        direction: Direction::Backwards,
    };
    let mut scan = begin(&local, headers).await?.scan(request).await?;
    let read = move || {
        let (mut rows, mut oldest, mut shown_bytes) = (Vec::new(), None, 0);
        while !scan.is_done() && shown_bytes < PAGE.bytes {
            for StoredEvent { position, committed, event, .. } in scan.next_page(PAGE)? {
                rows.push(json!({ "position": position.0, "committed": committed.0, "event": show(&event) }));
                shown_bytes += rows.last().map_or(0, json_bytes);
                oldest = Some(position.0);
            }
        }
        let next = oldest
            .filter(|_| rows.len() == PAGE_ROWS || !scan.is_done())
            .and_then(|oldest| oldest.checked_sub(1));
        Ok::<_, Failure>(json!({ "head": scan.head().0, "rows": rows, "next": next }))
    };
    Ok(Json(local.fetch(read, json_bytes).await?))
}

fn show(event: &Event) -> Value {
    let tags: Vec<_> =
        event.tags.iter().map(|tag| format!("{}={}", text(&tag.key), text(&tag.value))).collect();
    json!({ "type": text(event.kind.as_bytes()), "tags": tags, "payload": text(&event.payload) })
}

/// The start of `bytes`: as they are if they are text, and otherwise with escapes.
fn text(bytes: &[u8]) -> String {
    let shown = &bytes[..bytes.len().min(TEXT_SHOWN_BYTES)];
    let text = match std::str::from_utf8(bytes) {
        Ok(text) => text[..text.floor_char_boundary(shown.len())].to_owned(),
        Err(_) => shown.escape_ascii().to_string(),
    };
    if shown.len() < bytes.len() { format!("{text}… ({} bytes)", bytes.len()) } else { text }
}

async fn list_groups(State(local): State<Local>, Query(asked): Query<Asked>, headers: HeaderMap) -> Answer {
    let now = local.host().wall();
    answer(&local, headers, Need::to(Right::Read, &asked.log), move |view| {
        let log = logs::lookup(view, &LogRef::existing(asked.log))?;
        let found =
            log.map(|log| groups::list(view, &log, &asked.after, PAGE_ROWS)).transpose()?.unwrap_or_default();
        let rows = found.iter().map(|group| show_group(view, group, now)).collect::<Result<_, _>>()?;
        Ok(page(rows, found.last().map(|group| &group.name)))
    })
    .await
}

fn show_group(view: &View, group: &GroupInfo, now: Timestamp) -> Result<Value, Failure> {
    let (kind, parked) = match group.settings.kind {
        Kind::Ordered(_) => (format!("ordered, {} lanes", group.lanes.len()), Vec::new()),
        Kind::Shared(_) => ("shared".to_owned(), groups::parked(view, group.key, Position(0), PARKED_SHOWN)?),
    };
    let parked = parked.iter().map(
        |event| json!({ "position": event.position.0, "deliveries": event.deliveries, "error": event.error }),
    );
    Ok(json!({
        "name": group.name,
        "kind": kind,
        "members": group.members.len(),
        "lag_events": group.lag_events,
        "lag_ms": group.lag_ms(now),
        "parked_count": group.parked,
        "expired": group.expired,
        "parked": parked.collect::<Vec<_>>(),
    }))
}

async fn list_timers(State(local): State<Local>, Query(asked): Query<Asked>, headers: HeaderMap) -> Answer {
    answer(&local, headers, Need::to(Right::Read, &asked.log), move |view| {
        let from = (!asked.after.is_empty()).then(|| timers::Cursor::parse(&asked.after)).transpose()?;
        let found = timers::list(view, &LogRef::existing(asked.log), from, PAGE)?;
        let rows = found.timers.iter().map(|timer| {
            let state = match &timer.state {
                TimerState::Parked(reason) => format!("parked: {reason}"),
                _ => "pending".to_owned(),
            };
            json!({ "token": timer.token.to_string(), "due": timer.due.0, "state": state, "event": timer.event.as_ref().map(show) })
        });
        Ok(json!({ "rows": rows.collect::<Vec<_>>(), "next": found.next.map(|cursor| cursor.to_string()) }))
    })
    .await
}

async fn list_edges(State(local): State<Local>, Query(asked): Query<Asked>, headers: HeaderMap) -> Answer {
    answer(&local, headers, Need::to(Right::Read, "/"), move |view| {
        let found = edges::list(view, &asked.after, PAGE_ROWS)?;
        let rows = found.iter().map(|(name, edge)| {
            json!({ "name": name, "version": edge.version, "registered": edge.registered.0, "topics": edge.topics })
        });
        Ok(page(rows.collect(), found.last().map(|(name, _)| name)))
    })
    .await
}
