//! Tokens with random grants, tried on every door, and revoked under open streams.
//!
//! A plain reading of the grants says whether each call must be served or denied. Once a revocation has been
//! answered, no call with that token is served, and none of its streams shows a later event.

use futures::future::{LocalBoxFuture, join};
use futures::{FutureExt, TryFutureExt, TryStreamExt, stream};
use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::groups::{Kind, Settings, Shared, Start};
use quorlog_core::logs::{Retention, TrimmedEvents};
use quorlog_core::model::{Event, Position, Query, Tag, Timestamp};
use quorlog_core::schemas::SchemaType;
use quorlog_core::tokens::{Grant, Right};
use quorlog_net::client::snapshots::AddSnapshot;
use quorlog_net::client::{self, Code, Error};
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::dcb_snapshot_store_client::DcbSnapshotStoreClient;
use quorlog_proto::axon::dcb::{self, AppendEventsRequest};
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::{self, Deduplication, TopicPolicy, deduplication};

use super::dial::is_passing;
use super::streams::{self, Door};
use super::{scenes, words};
use crate::workload::{Checked, Client, Context, Log, Workload, broken};

pub(super) const WORKLOAD: Workload = Workload {
    name: "tokens",
    rare_paths: &["token_denied", "stream_revoked"],
    run: |context| Box::pin(run(context)),
};

const PROMISE: &str = "tokens";
const LOGS: [&str; 2] = ["guarded", "guarded_too"];

/// What a grant can name, and which of [`LOGS`] that covers.
const PATTERNS: [(&str, [bool; 2]); 5] = [
    ("guarded", [true, false]),
    ("guarded_*", [false, true]),
    ("guarded*", [true, true]),
    ("guard", [false, false]),
    ("", [true, true]),
];

/// The right, and the place in [`PATTERNS`], of each of a token's grants.
#[derive(Debug)]
struct Grants(Vec<(Right, usize)>);

impl Grants {
    /// Whether they give `right` on one of [`LOGS`], or with `None` on all logs.
    fn allow(&self, right: Right, log: Option<usize>) -> bool {
        self.0.iter().any(|&(granted, pattern)| {
            let (text, covers) = PATTERNS[pattern];
            (granted == right || granted == Right::Admin) && log.map_or(text.is_empty(), |log| covers[log])
        })
    }
}

async fn run(context: Context) -> Checked {
    let client = context.client();
    let logs = [client.create_log(LOGS[0]).await, client.create_log(LOGS[1]).await];
    for log in &logs {
        append(&client, log, "first").await;
    }
    context.upgraded().await;
    let (mut number, mut checked) = (0, 0);
    while client.proceed().await {
        number += 1;
        checked += live(&client, &logs, number).await?;
    }
    context.settled().await;
    let (lived, played) = join(live(&client, &logs, 0), scenes::play(&context, scenes::TOKENS)).await;
    Ok(checked + lived? + played?)
}

async fn append(client: &Client, log: &Log, kind: &str) {
    let append = Append::new(log.target(), vec![Event { kind: kind.into(), ..Event::default() }]);
    while client.write(client.node(), append.clone()).await.is_err() {
        client.back_off().await;
    }
}

/// The whole life of one token.
async fn live(client: &Client, logs: &[Log; 2], number: usize) -> Checked {
    let (dice, root) = (&client.dice, client.native());
    let grant =
        |_| (dice.pick(&[Right::Read, Right::Read, Right::Write, Right::Admin]), dice.below(PATTERNS.len()));
    let grants = Grants((0..dice.roll(1..=2)).map(grant).collect());
    let (name, secret) = (format!("token {number}"), format!("the-secret-of-token-{number}"));
    let asked: Vec<_> =
        grants.0.iter().map(|&(right, pattern)| Grant::new(right, PATTERNS[pattern].0)).collect();
    if root.create_token_with_secret(&name, secret.clone(), &asked).await.is_err() {
        return Ok(0);
    }
    let mut checked = 0;
    for _ in 0..8 {
        checked += try_call(client, &secret, &grants).await?;
    }

    let (place, mut open) = (dice.below(logs.len()), Vec::new());
    for door in Door::ALL {
        let link = client.link_with(client.any_node(), LOGS[place], &secret);
        open.extend(
            client
                .hear(streams::follow(door, link, LOGS[place], &Query::default(), None))
                .await
                .map(|events| (door, events)),
        );
    }
    if !grants.allow(Right::Read, Some(place)) {
        for (door, mut events) in open.drain(..) {
            // A node that is stopping opens any Ensign stream, and ends it at once.
            append(client, &logs[place], "forbidden").await;
            if door != Door::Ensign || streams::next(client, &mut events).await.is_ok() {
                return broken(
                    PROMISE,
                    format!("{grants:?} opened a stream of {:?} through the {door:?} door", LOGS[place]),
                );
            }
        }
    }
    while root.revoke_token(&name).await.is_err_and(|error| error.code() != Code::NotFound) {
        client.back_off().await;
    }
    let later = format!("after {name}");
    append(client, &logs[place], &later).await;
    for (door, mut events) in open {
        while let Ok((position, event)) = streams::next(client, &mut events).await {
            if event.kind == later {
                return broken(
                    PROMISE,
                    format!("the {door:?} door sent event {position} to {name} after its revocation"),
                );
            }
        }
        client.context.passed("stream_revoked");
    }
    for secret in [&secret, &secret, &secret, "a-token-that-nobody-made", ""] {
        checked += try_call(client, secret, &Grants(Vec::new())).await?;
    }
    Ok(checked)
}

async fn try_call(client: &Client, secret: &str, grants: &Grants) -> Checked {
    let (place, native) = (client.dice.below(LOGS.len()), client.native_with(secret));
    let (name, right, is_of_one_log, call) = draw_call(client, &native, secret, LOGS[place]);
    let is_allowed = grants.allow(right, is_of_one_log.then_some(place));
    let result = call.await;
    // Ensign hides a topic from whoever has no right on it.
    let is_denial =
        |failure: &Failure| matches!(failure.reason(), Some(Reason::PermissionDenied | Reason::NotFound(_)));
    match &result {
        Err(failure) if is_passing(failure) => Ok(0),
        Err(failure) if is_denial(failure) && !is_allowed => {
            client.context.passed("token_denied");
            Ok(1)
        }
        _ if is_allowed && !result.as_ref().is_err_and(is_denial) => Ok(1),
        _ => broken(
            PROMISE,
            format!("{name} on {:?}, with {grants:?} of {PATTERNS:?}, gave {result:?}", LOGS[place]),
        ),
    }
}

type Calling<'a> = LocalBoxFuture<'a, Result<(), Failure>>;

fn rust<'a, T: 'a>(call: impl Future<Output = Result<T, Error>> + 'a) -> Calling<'a> {
    call.map_ok(drop).map_err(words::failure).boxed_local()
}

/// A call's name, the right that it needs, whether it needs that on `log` alone, and the call.
fn draw_call<'a>(
    client: &'a Client,
    native: &'a client::Client,
    secret: &str,
    log: &'a str,
) -> (&'static str, Right, bool, Calling<'a>) {
    use Right::{Admin, Read, Write};
    let (link, first) = (client.link_with(client.any_node(), log, secret), Position(0));
    let mut axon = DcbEventStoreClient::new(link.clone());
    let door = |call: LocalBoxFuture<'a, Result<(), tonic::Status>>| client.hear(call).boxed_local();
    match client.dice.roll(..24) {
        0 => ("Read", Read, true, rust(native.read_all(log, Query::default()))),
        1 => ("Subscribe", Read, true, rust(native.subscribe(log, Query::default()))),
        2 => ("ListGroups", Read, true, rust(native.groups(log))),
        3 => ("ListSnapshotKeys", Read, true, rust(native.snapshot_keys(log, None))),
        4 => ("ListTimers", Read, true, rust(native.timers(log, None))),
        5 => ("GetTags", Read, true, rust(native.tags(log, first))),
        6 => ("ListSessions", Read, true, rust(native.sessions(log))),
        7 => ("Append", Write, true, rust(native.append(log, vec![Event::default()]))),
        8 => (
            "ScheduleTimer",
            Write,
            true,
            rust(native.schedule(log, Timestamp(i64::from(u32::MAX) << 10), Event::default())),
        ),
        9 => ("AddSnapshot", Write, true, rust(native.add_snapshot(log, AddSnapshot::default()))),
        10 => ("AddTags", Write, true, rust(native.add_tags(log, first, vec![Tag::new("by", "token")]))),
        11 => ("RetainLog", Admin, true, rust(native.retain_log(log, Retention::default()))),
        12 => ("DeclareTrimmed", Admin, true, rust(native.declare_trimmed(log, TrimmedEvents::Count))),
        13 => ("TrimLog", Admin, true, rust(native.trim_log(log, first))),
        14 => ("UnenforceSubject", Admin, true, rust(native.unenforce(log))),
        15 => ("ListTokens", Admin, false, rust(native.tokens())),
        16 => ("Backup", Admin, false, rust(native.backup())),
        17 => (
            "AddSchema",
            Admin,
            false,
            rust(native.add_schema("guarded", SchemaType::JsonSchema, "{}", None)),
        ),
        18 => (
            "CreateGroup",
            Read,
            true,
            rust(native.create_group(
                log,
                "own",
                Settings::new(Kind::Shared(Shared::default())),
                Start::Head,
            )),
        ),
        19 => (
            "Axon's Source",
            Read,
            true,
            door(Box::pin(async move { axon.source(dcb::SourceEventsRequest::default()).await.map(drop) })),
        ),
        20 => {
            let request =
                AppendEventsRequest { condition: None, event: vec![words::axon_tagged(&Event::default())] };
            (
                "Axon's Append",
                Write,
                true,
                door(Box::pin(async move { axon.append(stream::iter([request])).await.map(drop) })),
            )
        }
        21 => (
            "Axon's List",
            Read,
            true,
            door(Box::pin(async {
                DcbSnapshotStoreClient::new(link).list(dcb::ListSnapshotsRequest::default()).await.map(drop)
            })),
        ),
        22 => {
            let query = ensign::Query { query: format!("SELECT * FROM {log}"), ..Default::default() };
            (
                "EnSQL",
                Read,
                true,
                door(Box::pin(async {
                    EnsignClient::new(link).en_sql(query).await?.into_inner().try_next().await.map(drop)
                })),
            )
        }
        _ => {
            let deduplication_policy =
                Some(Deduplication { strategy: deduplication::Strategy::None.into(), ..Default::default() });
            let policy = TopicPolicy { id: log.into(), deduplication_policy, ..Default::default() };
            (
                "SetTopicPolicy",
                Admin,
                true,
                door(Box::pin(async { EnsignClient::new(link).set_topic_policy(policy).await.map(drop) })),
            )
        }
    }
}
