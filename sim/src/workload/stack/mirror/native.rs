//! The reads of the native door, through the Rust client.

use futures::{TryFutureExt, TryStreamExt};
use jepsen::history::Read;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::groups::{self, GroupRef};
use quorlog_core::logs::LogRef;
use quorlog_core::model::{Position, Query, StoredEvent, Timestamp};
use quorlog_core::read::{self, Budget, View};
use quorlog_core::snapshots::{self, Listing, StoredSnapshot};
use quorlog_core::{edges, logs, membership, schemas, sessions, tags, timers, tokens};
use quorlog_net::client::schemas::SchemaInfo;
use quorlog_net::client::sessions::{SessionInfo, SessionKind};
use quorlog_net::client::snapshots::ALL;
use quorlog_net::client::{self, Error};
use quorlog_proto::native::calls_client::CallsClient;
use quorlog_proto::native::snapshots_client::SnapshotsClient;
use quorlog_proto::native::{GetCallerRequest, ReadFromSnapshotRequest};

use super::{Probe, Target};
use crate::clock::START_MS;
use crate::workload::Log;
use crate::workload::stack::words;

pub(in crate::workload::stack) const WHOLE: Budget = Budget { events: usize::MAX, bytes: usize::MAX };

fn ask<T>(call: impl Future<Output = Result<T, Error>>) -> impl Future<Output = Result<T, Failure>> {
    call.map_err(words::failure)
}

/// The same fields, from the core's type and from the client's.
macro_rules! fields {
    ($($field:ident),*) => { |it| ($(it.$field,)*) };
}

fn all<A, B>(items: Vec<A>, convert: impl Fn(A) -> B) -> Vec<B> {
    items.into_iter().map(convert).collect()
}

/// The events of `log`, as the native door shows them.
pub(in crate::workload::stack) fn kept_events(
    view: &View,
    log: &LogRef,
) -> Result<Vec<StoredEvent>, Failure> {
    let Some(info) = logs::lookup(view, log)? else { return Ok(Vec::new()) };
    let (events, _) = Log::of(&info).scan(view.clone(), &Read::default(), WHOLE)?;
    Ok(all(events, |stored| StoredEvent { counter: 0, ..stored }))
}

/// The rest of a session's fields, from the core's type and from the client's.
type Progress = (i32, Option<u64>, u64, i64, Option<i64>);

fn progress(session: &sessions::Session) -> Progress {
    let mark = session.progress.mark.map(|mark| mark.number);
    let (kind, last) = match session.kind {
        sessions::Kind::Native => {
            (SessionKind::Native, (session.last_seq_no > 0).then_some(session.last_seq_no))
        }
        sessions::Kind::Agent => (SessionKind::Agent, mark),
        sessions::Kind::Edge => (SessionKind::Edge, mark),
    };
    (kind.into(), last, session.progress.restarts, session.last_used.0, session.expires().map(|time| time.0))
}

fn shown_progress(session: &SessionInfo) -> Progress {
    (session.kind, session.last_seq_no, session.restarts, session.last_used_ms, session.expires_ms)
}

impl Target<'_> {
    pub(super) fn events(&self, view: &View) -> Result<Vec<StoredEvent>, Failure> {
        kept_events(view, &self.log)
    }

    /// The positions that a read from the latest snapshot of `key` gives, with that snapshot.
    pub(super) fn read_from_snapshot(
        &self,
        view: &View,
        key: &[u8],
    ) -> Result<(Option<StoredSnapshot>, Vec<u64>), Failure> {
        let (snapshot, mut scan) = snapshots::scan(
            view.clone(),
            self.log.clone(),
            key,
            Query::default(),
            self.client.context.limits(),
        )?;
        let mut positions = Vec::new();
        while !scan.is_done() {
            positions.extend(scan.next_page(WHOLE)?.iter().map(|stored| stored.position.0));
        }
        Ok((snapshot, positions))
    }

    pub(super) fn snapshots(&self, view: &View, key: &[u8]) -> Result<Vec<StoredSnapshot>, Failure> {
        let (mut listing, mut found) = (Listing::new(view.clone(), &self.log, key, ALL)?, Vec::new());
        while !listing.is_done() {
            found.extend(listing.next_page(WHOLE)?);
        }
        Ok(found)
    }

    pub(super) fn draw_key(&self) -> Vec<u8> {
        self.pick(snapshots::keys(&self.view, &self.log, None, 100)).0
    }

    pub(super) fn draw_position(&self) -> Position {
        Position(self.client.dice.roll(..=self.info(&self.view).map_or(0, |info| info.head.0)))
    }

    pub(super) fn draw_time(&self) -> Timestamp {
        Timestamp(START_MS).after_ms(self.client.dice.roll(..10_000))
    }
}

pub(super) fn draw<'a>(target: &'a Target<'a>, native: &'a client::Client) -> Probe<'a> {
    match target.client.dice.roll(..4) {
        0 => of_events(target, native),
        1 => of_groups_and_sessions(target, native),
        2 => of_timers_and_snapshots(target, native),
        _ => of_the_catalog(target, native),
    }
}

fn of_events<'a>(target: &'a Target<'a>, native: &'a client::Client) -> Probe<'a> {
    let (log, name, position, time) =
        (&target.log, &target.log.name, target.draw_position(), target.draw_time());
    match target.client.dice.roll(..9) {
        5..=7 => with_a_filter(target, native),
        8 => Probe::new(
            "GetCaller",
            |_| Ok(None),
            target.client.hear(async {
                let mut calls = CallsClient::new(target.client.link(target.client.any_node(), ""));
                Ok(calls.get_caller(GetCallerRequest {}).await?.into_inner().token)
            }),
        ),
        0 => Probe::new(
            "Read",
            |view| target.events(view),
            ask(native.read_all(name, Query::default())).map_ok(|all| all.events),
        ),
        1 => Probe::new(
            "GetTags",
            move |view| tags::get(view, log, position),
            ask(native.tags(name, position)),
        ),
        2 => Probe::new(
            "GetPositionAt",
            move |view| read::position_at(view, log, time),
            ask(native.position_at(name, time)),
        ),
        3 => Probe::new(
            "GetLog",
            |view| {
                target.info(view).map(fields!(name, tail, head, bytes, archived, created, retention, trimmed))
            },
            ask(native.log(name))
                .map_ok(fields!(name, tail, head, bytes, archived, created, retention, trimmed)),
        ),
        _ => Probe::new(
            "ListLogs",
            |view| {
                Ok(all(logs::list(view, target.prefix, "", usize::MAX)?, |log| {
                    (log.name, Some(log.uid), log.head)
                }))
            },
            ask(native.logs(target.prefix)).map_ok(|logs| all(logs, fields!(name, log_id, head))),
        ),
    }
}

fn with_a_filter<'a>(target: &'a Target<'a>, native: &'a client::Client) -> Probe<'a> {
    let dice = &target.client.dice;
    let (since, span_ms) = (target.draw_time(), dice.roll(..10_000));
    let (since, until) =
        (dice.chance(60).then_some(since), dice.chance(50).then_some(since.after_ms(span_ms)));
    let (step, limit, backwards) =
        (dice.pick(&[1, 2, 7]), dice.pick(&[None, Some(1), Some(3)]), dice.chance(40));
    let expected = move |view: &View| {
        let mut events = target.events(view)?;
        events.retain(|stored| {
            let time = stored.event.time(stored.committed);
            stored.position.0 % step == 0 && Some(time) >= since && until.is_none_or(|until| time < until)
        });
        if backwards {
            events.reverse();
        }
        events.truncate(limit.unwrap_or(u64::MAX) as usize);
        Ok(events)
    };
    let filter = client::ReadFilter { expression: format!("token % {step} = 0"), since, until };
    let read = client::Read { filter, limit, backwards, ..client::Read::default() };
    let answer = ask(native.read_all(&target.log.name, read)).map_ok(|all| all.events);
    // The client refuses a filter until the cluster is upgraded.
    let answer = answer.map_err(|failure| match failure.reason() {
        Some(Reason::FailedPrecondition) if target.client.context.starts_in_old_format() => {
            Failure::Unknown(failure.to_string())
        }
        _ => failure,
    });
    Probe::new("Read with a filter", expected, answer)
}

fn of_groups_and_sessions<'a>(target: &'a Target<'a>, native: &'a client::Client) -> Probe<'a> {
    let (log, name) = (&target.log, &target.log.name);
    let groups = |view: &View| Ok(groups::list(view, &target.info(view)?, "", usize::MAX)?);
    let sessions = |view: &View| sessions::list(view, log, "", usize::MAX);
    let or_none = |name: String| if name.is_empty() { "none".to_owned() } else { name };
    let group = GroupRef {
        log: log.clone(),
        name: or_none(target.pick(groups(&target.view).map(|groups| all(groups, |group| group.name)))),
    };
    let session = or_none(target.pick(sessions(&target.view).map(|found| all(found, |(name, _)| name))));
    let (group_name, session_name) = (group.name.clone(), session.clone());
    match target.client.dice.roll(..5) {
        0 => Probe::new(
            "ListGroups",
            move |view| {
                let mut groups = groups(view)?;
                // The native API does not show what another door keeps with a group.
                for group in &mut groups {
                    group.settings.door = None;
                    group.settings.filter.parameters.clear();
                }
                Ok(all(
                    groups,
                    fields!(name, key, settings, created, lanes, next, lag_events, parked, expired),
                ))
            },
            ask(native.groups(name)).map_ok(|groups| {
                all(groups, fields!(name, key, settings, created, lanes, next, lag_events, parked, expired))
            }),
        ),
        1 => Probe::new(
            "GetGroup",
            move |view| {
                groups::lookup(view, &group).map(|group| {
                    (
                        group.next,
                        group.is_behind_tail(),
                        all(group.members, fields!(id, client, held, stalled)),
                    )
                })
            },
            ask(async move { native.group(name, &group_name).await }).map_ok(|group| {
                (group.next, group.behind_tail, all(group.members, fields!(id, client, held, stalled)))
            }),
        ),
        2 => Probe::new(
            "ListParked",
            move |view| groups::parked(view, groups::lookup(view, &group)?.key, Position(0), usize::MAX),
            ask(async move {
                let mut parked = Vec::<groups::ParkedEvent>::new();
                loop {
                    let page = native
                        .parked(
                            name,
                            &group_name,
                            parked.last().map_or(Position(0), |last| last.position.next()),
                        )
                        .await?;
                    if page.is_empty() {
                        return Ok(parked);
                    }
                    parked.extend(page);
                }
            }),
        ),
        3 => Probe::new(
            "ListSessions",
            move |view| {
                Ok(all(sessions(view)?, |(name, session)| {
                    (name, session.epoch, session.events, progress(&session))
                }))
            },
            ask(native.sessions(name)).map_ok(|sessions| {
                all(sessions, |it| (it.name.clone(), it.epoch, it.events, shown_progress(&it)))
            }),
        ),
        _ => Probe::new(
            "GetSession",
            move |view| {
                sessions::lookup(view, log, &session)
                    .map(|it| (it.epoch, it.progress.skipped, it.progress.rejected, it.lasting))
            },
            ask(async move { native.session(name, &session_name).await })
                .map_ok(fields!(epoch, skipped, rejected, lasting)),
        ),
    }
}

fn of_timers_and_snapshots<'a>(target: &'a Target<'a>, native: &'a client::Client) -> Probe<'a> {
    let (client, log, name) = (target.client, &target.log, &target.log.name);
    let timer = |it: timers::Timer| {
        (it.token.to_string(), it.id.unwrap_or_default(), it.due, it.event, it.name, it.repeat, it.firings)
    };
    let waiting = move |view: &View| Ok(all(timers::list(view, log, None, WHOLE)?.timers, timer));
    let (token, key) = (target.pick(waiting(&target.view)).0, target.draw_key());
    let (asked_token, asked_key) = (token.clone(), key.clone());
    match client.dice.roll(..6) {
        0 => Probe::new(
            "GetTimer",
            move |view| timers::get(view, log, &token).map(timer),
            ask(async move { native.timer(name, &asked_token).await })
                .map_ok(fields!(token, id, due, event, name, repeat, firings)),
        ),
        1 => Probe::new(
            "ListTimers",
            waiting,
            ask(async move {
                let mut page = native.timers(name, None).await?;
                let mut found = std::mem::take(&mut page.timers);
                while let Some(next) = &page.next {
                    page = native.timers(name, Some(next)).await?;
                    found.append(&mut page.timers);
                }
                Ok(all(found, fields!(token, id, due, event, name, repeat, firings)))
            }),
        ),
        2 => Probe::new(
            "ListSnapshotKeys",
            move |view| snapshots::keys(view, log, None, usize::MAX),
            ask(async move {
                let mut keys = Vec::<(Vec<u8>, Position)>::new();
                loop {
                    let page = native.snapshot_keys(name, keys.last().map(|(key, _)| &key[..])).await?;
                    if page.is_empty() {
                        return Ok(keys);
                    }
                    keys.extend(page);
                }
            }),
        ),
        3 => Probe::new(
            "ListSnapshots",
            move |view| target.snapshots(view, &key),
            ask(async move {
                let mut found = Vec::<StoredSnapshot>::new();
                loop {
                    let page = native
                        .snapshots(
                            name,
                            &asked_key,
                            ALL.start..found.last().map_or(ALL.end, |last| last.position),
                        )
                        .await?;
                    if page.is_empty() {
                        return Ok(found);
                    }
                    found.extend(page);
                }
            }),
        ),
        4 => Probe::new(
            "the client's read from a snapshot",
            move |view| target.read_from_snapshot(view, &key),
            ask(async move {
                let (snapshot, reader) =
                    native.read_from_snapshot(name, &asked_key, Query::default()).await?;
                Ok((snapshot, all(reader.all().await?.events, |stored| stored.position.0)))
            }),
        ),
        _ => Probe::new(
            "ReadFromSnapshot",
            move |view| {
                target
                    .read_from_snapshot(view, &key)
                    .map(|(snapshot, positions)| (snapshot.map(|it| it.position.0), positions))
            },
            client.hear(async move {
                let request = ReadFromSnapshotRequest {
                    log: name.clone(),
                    key: asked_key.into(),
                    ..Default::default()
                };
                let pages = SnapshotsClient::new(client.link(client.any_node(), ""))
                    .read_from_snapshot(request)
                    .await?;
                let pages: Vec<_> = pages.into_inner().try_collect().await?;
                let snapshot =
                    pages.iter().find_map(|page| page.snapshot.as_ref()).map(|snapshot| snapshot.position);
                Ok((
                    snapshot,
                    pages.iter().flat_map(|page| &page.events).map(|stored| stored.position).collect(),
                ))
            }),
        ),
    }
}

fn of_the_catalog<'a>(target: &'a Target<'a>, native: &'a client::Client) -> Probe<'a> {
    let is_own = |name: &String| name.starts_with(target.prefix);
    let subjects = move |view: &View| {
        Ok(Vec::from_iter(
            schemas::list(view, "", usize::MAX)?
                .into_iter()
                .filter(|(name, _)| is_own(name))
                .map(|(name, it)| (name, it.id, it.latest, it.kind.to_string(), it.mode.to_string())),
        ))
    };
    let (subject, _, latest, ..) = Some(target.pick(subjects(&target.view)))
        .filter(|(name, ..)| !name.is_empty())
        .unwrap_or(("none".into(), 0, 0, String::new(), String::new()));
    let version = Some(target.client.dice.roll(..=u64::from(latest)) as u32).filter(|version| *version > 0);
    let asked = subject.clone();
    // The last four are about the whole cluster, which has other writers.
    match target.client.dice.roll(..if target.prefix.is_empty() { 7 } else { 3 }) {
        0 => Probe::new(
            "ListSubjects",
            subjects,
            ask(native.subjects()).map_ok(move |found| {
                Vec::from_iter(found.into_iter().filter(|it| is_own(&it.name)).map(fields!(
                    name,
                    id,
                    latest_version,
                    r#type,
                    mode
                )))
            }),
        ),
        1 => Probe::new(
            "GetSchema",
            move |view| {
                schemas::lookup(view, &subject, version).and_then(|it| {
                    let words = [
                        it.kind.to_string(),
                        it.fingerprint.to_string(),
                        it.mode.to_string(),
                        it.reading.message.unwrap_or_default(),
                    ];
                    Ok((
                        schemas::enforcers(view, it.id, 1000)?,
                        it.id,
                        it.version,
                        it.text,
                        it.created.0,
                        words,
                    ))
                })
            },
            ask(async move { native.schema(&asked, version).await }).map_ok(
                |SchemaInfo { enforced_by, schema: it, .. }| {
                    (
                        enforced_by,
                        it.id,
                        it.version,
                        it.definition,
                        it.created_ms,
                        [it.r#type, it.fingerprint, it.mode, it.message],
                    )
                },
            ),
        ),
        2 => Probe::new(
            "GetRequirements",
            |view| match target.info(view) {
                Ok(info) => {
                    Ok(schemas::enforced_by(view, info.uid.log)?
                        .map(|(name, subject)| (name, subject.latest)))
                }
                Err(failure) => failure.reason().map(|_| None).ok_or(failure),
            },
            ask(native.requirements(&target.log.name)).map_ok(|it| it.schema.map(fields!(subject, version))),
        ),
        3 => Probe::new("ListTokens", |view| Ok(tokens::list(view, "", usize::MAX)?), ask(native.tokens())),
        4 | 5 => Probe::new(
            "ListEdges",
            |view| {
                Ok(all(edges::list(view, "", usize::MAX)?, |(name, edge)| {
                    (name, edge.version, edge.topics, edge.registered.0)
                }))
            },
            ask(native.edges())
                .map_ok(|edges| all(edges, fields!(name, config_version, topics, registered_ms))),
        ),
        _ => Probe::new(
            "Status",
            |view| Ok(membership::cluster_id(view)?.to_string()),
            // A node that is not in service does not know its cluster.
            ask(native.cluster_status()).and_then(async |status| {
                Some(status.cluster_id).filter(|id| !id.is_empty()).ok_or(Failure::Unknown(status.health))
            }),
        ),
    }
}
