//! `Info` and `Status`: what the cluster holds, and how this node is.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::fault::Fault;
use quorlog_core::logs::LogInfo;
use quorlog_core::model::{Position, Uptime};
use quorlog_core::node::Health;
use quorlog_core::read::View;
use quorlog_core::{dedup, membership};
use quorlog_proto::ensign::service_state::Status;
use quorlog_proto::ensign::{EventTypeInfo, InfoRequest, ProjectInfo, ServiceState, TopicInfo};
use ulid::Ulid;

use super::catalog::{self, Catalog};
use super::{LIST_BYTES, event, ids, mime, time};
use crate::server::call::{Call, Local};
use crate::server::doors::EnsignRevision;

/// When a client is told to ask for the status again.
const NEXT_CHECK_MS: std::ops::Range<u64> = 5_000..60_000;

pub(super) async fn project(
    call: &Call,
    request: InfoRequest,
    revision: EnsignRevision,
) -> Result<ProjectInfo, Failure> {
    catalog::read(call, move |catalog| {
        let view = &catalog.view;
        let project_id = ids::project_id(membership::cluster_id(view)?);
        let project_id = match revision {
            EnsignRevision::Latest => ids::bytes(project_id),
            EnsignRevision::May2023 => project_id.to_string().into(),
        };
        let counted = if request.topics.is_empty() {
            count(view, catalog.logs_after(String::new()))?
        } else {
            count(view, chosen(catalog, &request.topics)?.into_values().map(Ok))?
        };
        Ok(ProjectInfo { project_id, events_2023_05: counted.events, ..counted })
    })
    .await
}

/// The topics among `ids` that exist, by name.
fn chosen(catalog: &Catalog, ids: &[Bytes]) -> Result<BTreeMap<String, LogInfo>, Failure> {
    let mut logs = BTreeMap::new();
    for id in ids {
        let Ok(id) = id[..].try_into() else {
            return Reason::Invalid.refuse(format!("a topic's id has 16 bytes, and this has {}", id.len()));
        };
        let log = catalog::optional(catalog.by_id(Ulid::from_bytes(id)))?;
        logs.extend(log.map(|log| (log.name.clone(), log)));
    }
    Ok(logs)
}

/// The totals cover all of `logs`, and the list as many as fit in a reply.
fn count(view: &View, logs: impl Iterator<Item = Result<LogInfo, Fault>>) -> Result<ProjectInfo, Fault> {
    let (mut project, mut list_bytes) = (ProjectInfo::default(), 0);
    for log in logs {
        let log = log?;
        let (events, duplicates) = (log.head.0 - log.tail.0, dedup::duplicates(view, log.uid.log)?);
        project.num_topics += 1;
        project.num_readonly_topics += u64::from(log.archived);
        project.events += events;
        project.duplicates += duplicates;
        project.data_size_bytes += log.bytes;
        if list_bytes <= LIST_BYTES {
            let topic = TopicInfo { events, duplicates, data_size_bytes: log.bytes, ..details(view, &log)? };
            list_bytes += topic.encoded_len();
            project.topics.push(topic);
        }
    }
    Ok(project)
}

fn details(view: &View, log: &LogInfo) -> Result<TopicInfo, Fault> {
    let last = view.outlines().event(log.uid.log, Position(log.head.0.saturating_sub(1)))?;
    let types =
        dedup::tallies(view, log.uid.log)?.into_iter().map(|((kind, version, content_type), tally)| {
            EventTypeInfo {
                r#type: Some(event::event_type(kind, &version)),
                mimetype: mime::number(&content_type),
                events: tally.events,
                duplicates: tally.duplicates,
                data_size_bytes: tally.payload_bytes,
                modified: Some(time::instant(tally.changed)),
            }
        });
    Ok(TopicInfo {
        topic_id: ids::bytes(ids::topic_id(log)),
        project_id: ids::bytes(ids::project_id(log.uid.cluster)),
        event_offset_id: last.as_ref().map(|last| ids::event_id(last).to_vec()).unwrap_or_default().into(),
        types: types.collect(),
        modified: Some(time::instant(last.map_or(log.created, |last| last.committed))),
        ..TopicInfo::default()
    })
}

pub(super) fn service_state(local: &Local, started: Uptime) -> ServiceState {
    let host = local.host();
    ServiceState {
        status: status(&local.health()).into(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        uptime: Some(time::duration(host.uptime().ms_since(started))),
        not_before: Some(time::instant(host.wall().after_ms(NEXT_CHECK_MS.start))),
        not_after: Some(time::instant(host.wall().after_ms(NEXT_CHECK_MS.end))),
    }
}

fn status(health: &Health) -> Status {
    match health {
        Health::Ready => Status::Healthy,
        Health::Searching | Health::NoLeader | Health::CatchingUp => Status::Unhealthy,
        Health::DiskFull
        | Health::PeersFull
        | Health::DiskHung(_)
        | Health::Repairing(_)
        | Health::Misplaced(_) => Status::Danger,
        Health::Stopping => Status::Offline,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_a_danger() {
        assert_eq!(status(&Health::DiskFull), Status::Danger);
    }
}
