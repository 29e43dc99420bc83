//! The options and the pages of the native services, as a generated client sees them.

use futures::{TryStreamExt, stream};
use quorlog_core::groups::{Kind, Settings, Shared, Start};
use quorlog_core::logs::Retention;
use quorlog_core::model::{Position, Query, Tag, Timestamp};
use quorlog_core::snapshots::Snapshot;
use quorlog_net::client::snapshots::{ALL, AddSnapshot};
use quorlog_net::client::{Code, WriterOptions};
use quorlog_proto::native::AppendRequest;
use quorlog_proto::native::append_answer::Answer;
use quorlog_proto::native::events_client::EventsClient;
use serde_json::{Value, json};

use super::{Played, Scene, Script, event, verdict};
use crate::workload::stack::web::Request;

pub(super) const LOGS: Script = Script::new("logs", 30, |scene| Box::pin(logs(scene)));
pub(super) const SESSIONS: Script =
    Script::new("sessions", 45, |scene| Box::pin(sessions(scene))).remembering();
pub(super) const SNAPSHOTS: Script = Script::new("snapshots", 30, |scene| Box::pin(snapshots(scene)));

pub(super) async fn create_group(scene: &Scene, log: &str) -> Played {
    scene.native.create_group(log, "g", Settings::new(Kind::Shared(Shared::default())), Start::Tail).await?;
    Ok(())
}

async fn logs(scene: &Scene) -> Played {
    let (log, native) = (&scene.log, &scene.native);
    let info = native.create_log_at(log, Position(5)).await?;
    scene.same((info.tail.0, info.head.0, scene.append(&["a"]).await?.first.0), (5, 5, 5))?;
    scene.same(
        verdict(native.trim_log(log, Position(7)).await).err(),
        Some((Code::OutOfRange, Some(Position(6)))),
    )?;
    let retention = Retention { max_age_ms: Some(1 << 40), max_bytes: Some(1 << 30) };
    scene.same(native.retain_log(log, retention).await?.retention, retention)?;
    let [timed, plain, grouped] = ["a", "b", "c"].map(|part| format!("{log}/{part}"));
    native.schedule(&timed, Timestamp(1 << 42), event("timed")).await?;
    native.create_log(&plain).await?;
    native.create_log(&grouped).await?;
    create_group(scene, &grouped).await?;
    for (mut message, name, more) in [
        (json!({}), log, true),
        (json!({ "after": timed }), &plain, true),
        (json!({ "after": plain }), &grouped, false),
        (json!({ "withGroups": true }), &grouped, false),
        (json!({ "withTimers": true }), &timed, false),
    ] {
        (message["prefix"], message["limit"]) = (json!(log), json!(1));
        let page = json!({ "logs": [{ "name": name }], "more": more });
        scene.expect(Request::rpc("Logs/ListLogs", message), 200, page).await?;
    }
    let limits = scene.context().limits();
    let requirements = json!({
        "maxEventBytes": limits.event_bytes, "maxAppendBytes": limits.append_bytes, "maxTags": limits.tags_per_event,
    });
    scene.answers("Schemas/GetRequirements", json!({}), requirements).await?;

    // A call is applied once, and not after a call that began later.
    let begun = scene.expect(Request::rpc("Calls/BeginCall", json!({})), 200, json!({})).await?;
    let index = begun["index"].as_str().unwrap_or_default();
    let call = |method, header: &str| {
        scene.rpc(method, json!({})).header("quorlog-call", format!("{index},{header}"))
    };
    let number = scene.noise.roll(1..1 << 60);
    scene.expect(call("Logs/RetainLog", &format!("{number},1")), 200, json!({})).await?;
    native.retain_log(log, retention).await?;
    let first_answer = json!({ "retention": { "maxBytes": null } });
    scene.expect(call("Logs/RetainLog", &format!("{number},2")), 200, first_answer).await?;
    scene.refuses(call("Logs/ArchiveLog", "0,1"), "SUPERSEDED").await?;
    scene.refuses(call("Logs/ArchiveLog", "0"), "INVALID_ARGUMENT").await?;
    let info = native.log(log).await?;
    scene.same((info.retention, info.archived), (retention, false))
}

async fn sessions(scene: &Scene) -> Played {
    let open = json!({ "name": "import-a", "lasting": true });
    let opened =
        scene.answers("Events/OpenSession", open.clone(), json!({ "lastSeqNo": 0, "digests": [] })).await?;
    let append = |seq_no: u64, chained: bool, mut message: Value| {
        message["session"] =
            json!({ "name": "import-a", "epoch": opened["epoch"], "seqNo": seq_no, "chained": chained });
        message["events"] = json!([{}, {}]);
        scene.rpc("Events/Append", message)
    };
    scene.refuses(append(2, false, json!({})), "OUT_OF_ORDER").await?;
    scene
        .expect(append(1, true, json!({})), 200, json!({ "first": 0, "head": 2, "logId": opened["logId"] }))
        .await?;
    let conflict =
        scene.refuses(append(2, true, json!({ "condition": { "since": 1 } })), "CONDITION_NOT_MET").await?;
    scene.same(&conflict["position"], &json!("1"))?;
    scene.refuses(append(3, true, json!({})), "FAILED_PRECONDITION").await?;
    let resumed = json!({ "lastSeqNo": 3, "events": 2, "digests": [{ "first": 0, "events": 2 }] });
    let epoch = scene.answers("Events/OpenSession", open, resumed).await?["epoch"].take();
    scene.refuses(append(4, false, json!({})), "FENCED").await?;
    let info = json!({ "kind": "NATIVE", "epoch": epoch, "lastSeqNo": 3, "events": 2, "lasting": true });
    scene.answers("Sessions/GetSession", json!({ "name": "import-a" }), info).await?;
    scene
        .answers("Events/OpenSession", json!({ "name": "import-a" }), json!({ "events": 2, "digests": [] }))
        .await?;

    for name in ["a", "import-b", "z"] {
        scene.native.writer(&scene.log, WriterOptions { session: Some(name.into()), chained: false }).await?;
    }
    let imports = scene.native.import_sessions(&scene.log).await?.into_iter();
    let imports = Vec::from_iter(imports.map(|session| (session.name, session.last_seq_no)));
    scene.same(imports, vec![("import-a".into(), Some(3)), ("import-b".into(), None)])?;
    for (after, imports, name, more) in
        [("", true, "import-a", true), ("import-a", true, "import-b", false), ("import-b", false, "z", false)]
    {
        let message = json!({ "after": after, "imports": imports, "limit": 1 });
        scene
            .answers(
                "Sessions/ListSessions",
                message,
                json!({ "sessions": [{ "name": name }], "more": more }),
            )
            .await?;
    }

    // A stream answers each append in its turn, whatever is wrong with it.
    let keyed = |event: &'static [u8]| AppendRequest {
        log: scene.log.clone(),
        events: vec![event.into()],
        idempotency_key: "key".into(),
        ..AppendRequest::default()
    };
    // An empty event, one whose type is not UTF-8, the first again, and one with a type.
    let requests = [keyed(b""), keyed(b"\x12\x01\xff"), keyed(b""), keyed(b"\x12\x01a")];
    let answers =
        EventsClient::new(scene.client.link(scene.node, "")).append_stream(stream::iter(requests)).await?;
    let answers = answers.into_inner().map_ok(|answer| match answer.answer {
        Some(Answer::Appended(appended)) => Ok(appended.first),
        Some(Answer::Error(error)) => Err(error.code()),
        None => Err(Code::Unspecified),
    });
    scene.same(
        answers.try_collect().await?,
        vec![Ok(2), Err(Code::InvalidArgument), Ok(2), Err(Code::AlreadyExists)],
    )
}

async fn snapshots(scene: &Scene) -> Played {
    let (log, native) = (&scene.log, &scene.native);
    let tagged = quorlog_core::model::Event { tags: vec![Tag::new("k", "v")], ..event("tagged") };
    scene.append(&["a", "b", "c"]).await?;
    let snapshot = Snapshot {
        kind: "kind".into(),
        version: "2".into(),
        timestamp: Timestamp(-5),
        metadata: [("a".into(), "b".into())].into(),
        payload: vec![0xff],
    };
    // The last is filed under the head, and does not cover the event that is then stored there.
    for (key, position) in [("k", 0), ("k", 1), ("k", 2), ("l", 3)] {
        let add = AddSnapshot {
            key: key.into(),
            position: Position(position),
            snapshot: snapshot.clone(),
            ..Default::default()
        };
        native.add_snapshot(log, add).await?;
    }
    native.append(log, vec![tagged.clone(), event("other"), tagged]).await?;
    for (range, position) in
        [(ALL, Some(2)), (Position(1)..Position(2), Some(1)), (Position(3)..ALL.end, None)]
    {
        let found =
            native.snapshot(log, b"k", range).await?.map(|stored| (stored.position.0, stored.snapshot));
        scene.same(found, position.map(|position| (position, snapshot.clone())))?;
    }
    let (_, reader) = native.read_from_snapshot(log, b"l", Query::tagged(Tag::new("k", "v"))).await?;
    scene.same(
        Vec::from_iter(reader.all().await?.events.iter().map(|stored| stored.position.0)),
        vec![3, 5],
    )?;
    for (message, page) in [
        (
            json!({ "key": "aw==", "limit": 1 }),
            json!({ "snapshots": [{ "position": 2 }], "more": true, "readFrom": 3 }),
        ),
        (
            json!({ "key": "aw==", "from": 1, "below": 2 }),
            json!({ "snapshots": [{ "position": 1 }], "readFrom": 2 }),
        ),
    ] {
        scene.answers("Snapshots/ListSnapshots", message, page).await?;
    }
    for (message, page) in [
        (json!({ "limit": 1 }), json!({ "keys": [{ "key": "aw==", "position": 2 }], "more": true })),
        (
            json!({ "limit": 1, "after": "aw==" }),
            json!({ "keys": [{ "key": "bA==", "position": 3 }], "more": false }),
        ),
    ] {
        scene.answers("Snapshots/ListSnapshotKeys", message, page).await?;
    }
    let message = json!({ "key": "aw==", "query": { "criteria": [{ "types": ["c", "other"] }] } });
    let pages = scene.lines(scene.rpc("Snapshots/ReadFromSnapshot", message)).await?;
    scene.fit(&pages[0], json!({ "snapshot": { "position": 2 }, "events": [], "head": 6 }))?;
    let events = pages[1..].iter().flat_map(|page| page["events"].as_array().cloned().unwrap_or_default());
    scene.fit(&events.collect(), json!([{ "position": 4, "event": { "type": "other" } }]))?;

    // With no snapshot the read needs the whole history.
    native.trim_log(log, Position(1)).await?;
    scene.fails(native.read_from_snapshot(log, b"none", Query::all()).await, Code::Trimmed)
}
