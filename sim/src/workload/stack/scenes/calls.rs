//! The Rust client's other writes, whose answers are lost. Another client undoes each before it is tried again.

use std::time::Duration;

use futures::future::join;
use quorlog_core::failure::Failure;
use quorlog_core::logs::{self, LogRef, Retention, TrimmedEvents};
use quorlog_core::model::{Position, Tag, Timestamp};
use quorlog_core::read::View;
use quorlog_core::schemas::SchemaType;
use quorlog_core::timers::NewTimer;
use quorlog_core::{schemas, sessions, snapshots, tags, timers};
use quorlog_net::client::snapshots::{ALL, AddSnapshot};
use quorlog_net::client::timers::Schedule;
use quorlog_net::client::{Client, Code, Error, WriterOptions};

use super::tap::Place::Open;
use super::tap::Tap;
use super::{Played, Scene, Script, event};
use crate::workload::stack::mirror::WHOLE;

pub(super) const SCRIPT: Script = Script::new("calls", 100, |scene| Box::pin(play(scene))).remembering();

const NEVER: Timestamp = Timestamp(1 << 42);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    AddTag,
    RemoveTag,
    AddSnapshot,
    DeleteSnapshots,
    OpenSession,
    DeleteSession,
    Retain(Option<u64>),
    Declare(TrimmedEvents),
    Enforce,
    Unenforce,
    AddSchema,
    DeleteSubject,
    CreateLog,
    DestroyLog,
    Schedule,
    CreateTimer,
    CancelTimers,
    CreateNamed,
    CancelNamed,
}

/// Each undoes the other.
const PAIRS: [[Call; 2]; 11] = [
    [Call::AddTag, Call::RemoveTag],
    [Call::AddSnapshot, Call::DeleteSnapshots],
    [Call::OpenSession, Call::DeleteSession],
    [Call::Retain(Some(1 << 30)), Call::Retain(None)],
    [Call::Declare(TrimmedEvents::Count), Call::Declare(TrimmedEvents::Forget)],
    [Call::Schedule, Call::CancelTimers],
    [Call::CreateTimer, Call::CancelTimers],
    [Call::CreateNamed, Call::CancelNamed],
    [Call::AddSchema, Call::DeleteSubject],
    [Call::Enforce, Call::Unenforce],
    [Call::CreateLog, Call::DestroyLog],
];

impl Call {
    async fn make(self, native: &Client, log: &str) -> Result<(), Error> {
        let (first, tags) = (Position(0), vec![Tag::new("k", "v")]);
        match self {
            Self::AddTag => native.add_tags(log, first, tags).await,
            Self::RemoveTag => native.remove_tags(log, first, tags).await,
            Self::AddSnapshot => native.add_snapshot(log, AddSnapshot::default()).await,
            Self::DeleteSnapshots => native.delete_snapshots(log, b"", ALL.end).await,
            Self::OpenSession => native
                .writer(log, WriterOptions { session: Some("named".into()), chained: false })
                .await
                .map(drop),
            Self::DeleteSession => native.delete_session(log, "named").await,
            Self::Retain(max_bytes) => {
                native.retain_log(log, Retention { max_bytes, max_age_ms: None }).await.map(drop)
            }
            Self::Declare(trimmed) => native.declare_trimmed(log, trimmed).await.map(drop),
            Self::Enforce => native.enforce(log, log).await,
            Self::Unenforce => native.unenforce(log).await,
            Self::AddSchema => native.add_schema(log, SchemaType::JsonSchema, "{}", None).await.map(drop),
            Self::DeleteSubject => native.delete_subject(log).await,
            Self::CreateLog => native.create_log(log).await.map(drop),
            Self::DestroyLog => native.destroy_log(log).await,
            Self::Schedule => native.schedule(log, NEVER, event("timed")).await.map(drop),
            Self::CreateTimer => {
                let timer = NewTimer::after(Duration::from_secs(1 << 30), event("timed"));
                native.create_timer(log, timer, None).await.map(drop)
            }
            Self::CreateNamed => native
                .create_timer(log, NewTimer::at(NEVER, event("timed")).named("named"), None)
                .await
                .map(drop),
            Self::CancelNamed => native.cancel_timer(log, "named").await.map(drop),
            Self::CancelTimers => {
                for timer in native.timers(log, None).await?.timers {
                    native.cancel_timer(log, &timer.token).await?;
                }
                Ok(())
            }
        }
    }

    /// How many reads the client makes first, for an id.
    fn reads(self) -> usize {
        matches!(self, Self::Retain(_) | Self::Declare(_) | Self::DeleteSubject | Self::DestroyLog).into()
    }
}

/// All that the calls change.
fn state(view: &View, log: &LogRef) -> Result<String, Failure> {
    let Some(info) = logs::list(view, &log.name, "", 1)?.pop() else { return Ok(String::new()) };
    let parts = (
        tags::get(view, log, Position(0)).ok(),
        snapshots::keys(view, log, None, 9)?,
        sessions::lookup(view, log, &"named".into()).ok().map(|session| session.epoch),
        timers::list(view, log, None, WHOLE)?.pending,
        schemas::lookup(view, &log.name, None).ok().map(|schema| schema.id),
        schemas::enforced_by(view, info.uid.log)?.is_some(),
    );
    Ok(format!("{info:?} {parts:?}"))
}

async fn play(scene: &Scene) -> Played {
    let (log, dice, tap) = (&scene.log, &scene.dice, scene.tap());
    let native = tap.client(9);
    let log_id = Some(scene.append(&["old"]).await?.log_id);
    if dice.chance(20) {
        // A refusal of the second try says nothing of the first.
        let call = native.schedule(log, Schedule { log_id, ..NEVER.into() }, event("timed"));
        let (result, _) = unanswered(scene, &tap, 0, call, scene.replace_log(), true).await?;
        scene.fails(result, Code::OutcomeUnknown)?;
        scene.append(&["new"]).await?;
    }
    for mut pair in PAIRS.into_iter().filter(|_| dice.chance(30)) {
        if pair[1] != Call::CancelTimers && dice.chance(50) {
            pair.reverse();
        }
        if pair.contains(&Call::Enforce) {
            Call::AddSchema.make(&scene.native, log).await?;
        }
        let ([call, undo], is_back) = (pair, dice.chance(75));
        drop(undo.make(&scene.native, log).await);
        let undoing = async { Ok(undo.make(&scene.native, log).await?) };
        let (result, undone) =
            unanswered(scene, &tap, call.reads(), call.make(&native, log), undoing, is_back).await?;
        // Opening a session stores nothing that its caller could miss.
        let lost = if call == Call::OpenSession { Code::Unavailable } else { Code::OutcomeUnknown };
        let expected = if is_back { Ok(()) } else { Err(lost) };
        let found = (result.map_err(|error| error.code()), scene.inspect(state).await?);
        scene.same((call, found), (call, (expected, undone)))?;
    }
    Ok(())
}

/// Loses the answer to `call`, after its `reads`. Once it has taken effect `meanwhile` runs, and then the client
/// finds a node again if it `is_back`. Gives the call's result, and the state after `meanwhile`.
async fn unanswered<T>(
    scene: &Scene,
    tap: &Tap,
    reads: usize,
    call: impl Future<Output = T>,
    meanwhile: impl Future<Output = Played>,
    is_back: bool,
) -> Played<(T, String)> {
    let before = scene.inspect(state).await?;
    tap.lose_answer(&scene.log, reads);
    let interfering = async {
        scene.until(async || Ok(scene.inspect(state).await? != before)).await?;
        meanwhile.await?;
        let after = scene.inspect(state).await?;
        if is_back {
            tap.cut([Open; 3]).await;
        }
        Played::Ok(after)
    };
    let (result, after) = join(call, interfering).await;
    tap.switches.peek().places = [Open; 3];
    Ok((result, after?))
}
