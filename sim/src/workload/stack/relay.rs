//! Sends a workload's command through a door, so that the workload's checker judges that door and its client too.

use futures::future::LocalBoxFuture;
use quorlog_core::append::Appended;
use quorlog_core::dedup::Policy;
use quorlog_core::failure::Failure;
use quorlog_core::groups::{GroupRef, Kind, Start};
use quorlog_core::logs::{Expect, LogInfo};
use quorlog_core::model::Timestamp;
use quorlog_core::schemas::AddedVersion;
use quorlog_core::timers::TimerChanges;
use quorlog_core::{Command, Outcome};
use quorlog_net::client::groups::GroupUpdate;
use quorlog_net::client::snapshots::AddSnapshot;
use quorlog_net::client::{self, Append, Error, TimedAppend};
use quorlog_proto::axon::dcb::dcb_event_scheduler_client::DcbEventSchedulerClient;
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::dcb_snapshot_store_client::DcbSnapshotStoreClient;
use quorlog_proto::axon::streams::persistent_stream_service_client::PersistentStreamServiceClient;
use quorlog_proto::axon::streams::reset_stream_configuration::Type as Reset;
use quorlog_proto::axon::{dcb, streams};
use quorlog_proto::ensign::deduplication::Strategy;
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::topic_mod::Operation;
use quorlog_proto::ensign::{Deduplication, Topic, TopicMod, TopicPolicy};
use tonic::Status;

use super::dial::Link;
use super::words::{self, axon_event, axon_snapshot, axon_tags};
use crate::workload::{Client, NodeIndex, Route};

type Calling<'a, E> = LocalBoxFuture<'a, Result<Outcome, E>>;

/// `None` if the client's route has no call for `command`.
pub(in crate::workload) async fn relay(
    client: &Client,
    node: NodeIndex,
    command: &Command,
) -> Option<Result<Outcome, Failure>> {
    let is_any = client.context.route == Route::AnyDoor;
    if is_any && (client.dice.chance(50) || matches!(command, Command::SetDedupPolicy(_))) {
        let link = |log: &str| client.link(node, log);
        if let Some(call) = through_axon(command, link).or_else(|| through_ensign(command, link)) {
            return Some(client.hear(call).await);
        }
    }
    // The Rust client's appends make sessions, and a retry of a timer needs its id to be remembered.
    let is_unfit = match command {
        Command::Append(append) => is_any || append.session.is_some() || append.ack.is_some(),
        Command::ScheduleTimer(_) | Command::CreateTimer(_) => client.context.world.plan.sessions_expire(),
        _ => false,
    };
    let native = client.relay.get_or_init(|| client.native());
    Some(through_rust_client(native, command).filter(|_| !is_unfit)?.await.map_err(words::failure))
}

fn done<'a, T, E>(call: impl Future<Output = Result<T, E>> + 'a) -> Calling<'a, E> {
    Box::pin(async { call.await.map(|_| Outcome::Done) })
}

fn described<'a>(call: impl Future<Output = Result<client::LogInfo, Error>> + 'a) -> Calling<'a, Error> {
    Box::pin(async {
        let client::LogInfo {
            name, log_id, tail, head, bytes, archived, created, retention, trimmed, ..
        } = call.await?;
        let uid = log_id.expect("only the default log can lack an id");
        Ok(Outcome::Log(LogInfo { name, uid, tail, head, bytes, archived, created, retention, trimmed }))
    })
}

fn through_rust_client<'a>(native: &'a client::Client, command: &'a Command) -> Option<Calling<'a, Error>> {
    Some(match command {
        Command::Append(it) => Box::pin(async {
            let log_id = if let Expect::Exactly(uid) = it.log.expect { Some(uid) } else { None };
            let append = Append {
                events: it.events.iter().map(|event| event.to_event()).collect(),
                condition: it.condition.clone(),
                log_id,
                ack: None,
            };
            let timers = it.timers.as_ref().map(|carried| TimerChanges {
                cancel: carried.cancel.clone(),
                schedule: carried.schedule.iter().map(|planned| planned.timer().clone()).collect(),
            });
            let append = TimedAppend { append, timers: timers.unwrap_or_default() };
            let client::Appended { first, head, log_id, .. } = native.append(&it.log.name, append).await?;
            Ok(Outcome::Appended(Appended { log: log_id, first, head, committed: Timestamp::default() }))
        }),
        Command::CreateLog(it) => described(native.create_log(&it.name)),
        Command::ArchiveLog(it) => described(native.archive_log(&it.log.name)),
        Command::DestroyLog(it) => done(native.destroy_log(&it.log.name)),
        Command::TrimLog(it) => described(native.trim_log(&it.log.name, it.below)),
        Command::DeclareTrimmed(it) => described(native.declare_trimmed(&it.log.name, it.trimmed)),
        Command::SetRetention(it) => described(native.retain_log(&it.log.name, it.retention)),
        Command::DeleteSession(it) => done(native.delete_session(&it.log.name, &it.name)),
        Command::AddTags(it) => done(native.add_tags(&it.log.name, it.position, it.tags.clone())),
        Command::RemoveTags(it) => done(native.remove_tags(&it.log.name, it.position, it.tags.clone())),
        Command::AddSnapshot(it) => {
            let add = AddSnapshot {
                key: it.key.clone(),
                position: it.position,
                snapshot: it.snapshot.clone(),
                prune: it.prune,
                log_id: None,
            };
            done(native.add_snapshot(&it.log.name, add))
        }
        Command::DeleteSnapshots(it) => done(native.delete_snapshots(&it.log.name, &it.key, it.below)),
        Command::ScheduleTimer(it) => match &it.replaces {
            Some(token) => done(native.reschedule(&it.log.name, token, it.due, it.event.clone())),
            None => done(native.schedule(&it.log.name, it.due, it.event.clone()?)),
        },
        Command::CreateTimer(it) => done(native.create_timer(&it.log.name, it.planned.timer().clone(), None)),
        Command::CancelTimer(it) => done(native.cancel_timer(&it.log.name, &it.token)),
        Command::CreateGroup(it) => {
            done(native.create_group(&it.group.log.name, &it.group.name, it.settings.clone(), it.start))
        }
        Command::UpdateGroup(it) => {
            let update = GroupUpdate {
                lanes: it.update.lanes,
                shared: it.update.shared,
                display_name: it.update.display_name.clone(),
                ..GroupUpdate::default()
            };
            done(native.update_group(&it.group.log.name, &it.group.name, update))
        }
        Command::ResetGroup(it) => done(native.reset_group(&it.group.log.name, &it.group.name, it.start)),
        Command::DeleteGroup(it) => done(native.delete_group(&it.group.log.name, &it.group.name)),
        Command::EvictMember(it) => done(native.evict_member(&it.group.log.name, &it.group.name, it.member)),
        Command::ReplayParked(it) => {
            done(native.replay_parked(&it.group.log.name, &it.group.name, it.range.clone(), it.most))
        }
        Command::AddVersion(it) => Box::pin(async {
            let added = native.add_schema(&it.subject, it.kind, &it.text, it.mode).await?;
            Ok(Outcome::Version(AddedVersion { id: added.id, version: added.version, is_new: added.added }))
        }),
        Command::DeleteSubject(it) => done(native.delete_subject(&it.subject)),
        Command::EnforceSubject(it) => done(native.enforce(&it.log.name, &it.subject)),
        Command::UnenforceSubject(it) => done(native.unenforce(&it.log.name)),
        _ => return None,
    })
}

/// Makes one call of a generated client.
macro_rules! call {
    ($client:ident($link:expr).$method:ident($request:expr)) => {{
        let (mut stub, request) = ($client::new($link), $request);
        done(async move { stub.$method(request).await })
    }};
}

fn through_axon(command: &Command, link: impl Fn(&str) -> Link) -> Option<Calling<'static, Status>> {
    let stream = |group: &GroupRef| {
        group.name.starts_with("stream").then(|| (link(&group.log.name), group.name.clone()))
    };
    // Its position 0 means the tail.
    let sequence = |start| match start {
        Start::Tail => Some(0),
        Start::Head => Some(-99),
        Start::At(position) if position.0 > 0 => Some(position.0.cast_signed()),
        _ => None,
    };
    Some(match command {
        Command::AddTags(it) => {
            call!(DcbEventStoreClient(link(&it.log.name)).add_tags(dcb::AddTagsRequest {
                sequence: it.position.0.cast_signed(),
                tag: axon_tags(&it.tags)
            }))
        }
        Command::RemoveTags(it) => {
            call!(DcbEventStoreClient(link(&it.log.name)).remove_tags(dcb::RemoveTagsRequest {
                sequence: it.position.0.cast_signed(),
                tag: axon_tags(&it.tags)
            }))
        }
        Command::AddSnapshot(it) => {
            let (key, sequence, snapshot) =
                (it.key.clone().into(), it.position.0.cast_signed(), Some(axon_snapshot(&it.snapshot)));
            call!(DcbSnapshotStoreClient(link(&it.log.name)).add(dcb::AddSnapshotRequest {
                key,
                sequence,
                prune: it.prune,
                snapshot
            }))
        }
        Command::DeleteSnapshots(it) => {
            let request = dcb::DeleteSnapshotsRequest {
                key: it.key.clone().into(),
                to_sequence: it.below.0.cast_signed(),
            };
            call!(DcbSnapshotStoreClient(link(&it.log.name)).delete(request))
        }
        Command::ScheduleTimer(it) => {
            let (link, instant, event) = (link(&it.log.name), it.due.0, it.event.as_ref().map(axon_event));
            match it.replaces.clone() {
                Some(token) => {
                    call!(DcbEventSchedulerClient(link).reschedule_event(dcb::RescheduleEventRequest {
                        token,
                        instant,
                        event
                    }))
                }
                None => call!(
                    DcbEventSchedulerClient(link)
                        .schedule_event(dcb::ScheduleEventRequest { instant, event })
                ),
            }
        }
        Command::CancelTimer(it) => call!(
            DcbEventSchedulerClient(link(&it.log.name))
                .cancel_scheduled_event(dcb::CancelScheduledEventRequest { token: it.token.clone() })
        ),
        Command::CreateGroup(it) => {
            let ((link, stream_id), Kind::Ordered(ordered)) = (stream(&it.group)?, &it.settings.kind) else {
                return None;
            };
            let properties = streams::InitializationProperties {
                segments: ordered.lanes.cast_signed(),
                initial_position: sequence(it.start)?,
                stream_name: it.settings.display_name.clone(),
                ..Default::default()
            };
            let request =
                streams::CreateStreamRequest { stream_id, initialization_properties: Some(properties) };
            Box::pin(async {
                match PersistentStreamServiceClient::new(link)
                    .create_stream(request)
                    .await?
                    .get_ref()
                    .result()
                {
                    streams::CreateResult::Created => Ok(Outcome::Done),
                    streams::CreateResult::AlreadyExists => Err(Status::already_exists("the stream exists")),
                }
            })
        }
        Command::UpdateGroup(it) => {
            let ((link, stream_id), stream_name) =
                (stream(&it.group)?, it.update.display_name.clone().unwrap_or_default());
            let segments = it.update.lanes?.cast_signed();
            call!(PersistentStreamServiceClient(link).update_stream(streams::UpdateStreamRequest {
                stream_id,
                segments,
                stream_name
            }))
        }
        Command::ResetGroup(it) => {
            let (link, stream_id) = stream(&it.group)?;
            let reset = match it.start {
                Start::Tail => Reset::Tail(()),
                Start::Head => Reset::Head(()),
                start => Reset::Position(sequence(start)?),
            };
            let options = Some(streams::ResetStreamConfiguration { r#type: Some(reset) });
            call!(
                PersistentStreamServiceClient(link)
                    .reset_stream(streams::ResetStreamRequest { stream_id, options })
            )
        }
        Command::DeleteGroup(it) => {
            let (link, stream_id) = stream(&it.group)?;
            call!(
                PersistentStreamServiceClient(link).delete_stream(streams::DeleteStreamRequest { stream_id })
            )
        }
        _ => return None,
    })
}

fn through_ensign(command: &Command, link: impl Fn(&str) -> Link) -> Option<Calling<'static, Status>> {
    let change = |name: &str, operation: Operation| {
        call!(EnsignClient(link("")).delete_topic(TopicMod { id: name.into(), operation: operation.into() }))
    };
    Some(match command {
        // Whoever needs the new log's id cannot use this door.
        Command::CreateLog(it) if it.name.contains('_') => {
            call!(EnsignClient(link("")).create_topic(Topic { name: it.name.clone(), ..Topic::default() }))
        }
        Command::ArchiveLog(it) => change(&it.log.name, Operation::Archive),
        Command::DestroyLog(it) => change(&it.log.name, Operation::Destroy),
        Command::SetDedupPolicy(it) => {
            let (strategy, keys, fields) = match it.policy.clone() {
                Policy::Off => (Strategy::None, None, None),
                Policy::Whole => (Strategy::Strict, None, None),
                Policy::Payload => (Strategy::Datagram, None, None),
                Policy::PayloadAndKeys(keys) => (Strategy::KeyGrouped, Some(keys), None),
                Policy::Keys(keys) => (Strategy::UniqueKey, Some(keys), None),
                Policy::Fields(fields) => (Strategy::UniqueField, None, Some(fields)),
            };
            let (keys, fields) =
                (keys.into_iter().flatten().collect(), fields.into_iter().flatten().collect());
            let deduplication_policy =
                Some(Deduplication { strategy: strategy.into(), keys, fields, ..Default::default() });
            call!(EnsignClient(link("")).set_topic_policy(TopicPolicy {
                id: it.log.name.clone(),
                deduplication_policy,
                ..Default::default()
            }))
        }
        _ => return None,
    })
}
