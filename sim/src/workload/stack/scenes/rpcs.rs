//! A table of the native RPCs, and the rules that hold for all of them: rights, ids and missing logs.

use futures::{StreamExt, stream};
use quorlog_core::tokens::Right::{self, Admin, Monitor, Read, Write};
use quorlog_core::tokens::{Grant, Token};
use quorlog_net::client::Code;
use quorlog_proto::native::AppendRequest;
use quorlog_proto::native::append_answer::Answer;
use quorlog_proto::native::events_client::EventsClient;
use serde_json::{Value, json};

use super::{Flaw, Played, Scene, Script};
use crate::workload::stack::web::Request;

pub(super) const NAMES: Script = Script::new("names", 35, |scene| Box::pin(names(scene)));
pub(super) const RIGHTS: Script = Script::new("rights", 100, |scene| Box::pin(rights(scene)));

/// The id of a log of another cluster.
const FOREIGN_ID: &str = "AAAAAAAAAAAAAAAAAAAAAQ==";

/// What an RPC is about.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    /// A log, which its request can also name by id.
    Id,
    Name,
    Cluster,
}

use Subject::{Cluster, Id, Name};

/// A method, the rest of a request, and the rights of which it needs one.
type Rpc = (&'static str, &'static str, Subject, &'static [Right]);

const READS: &[Rpc] = &[
    ("Events/Read", "{}", Id, &[Read]),
    ("Events/Read", r#"{"forDecision": true}"#, Id, &[Read]),
    ("Events/Subscribe", "{}", Id, &[Read]),
    ("Logs/GetLog", "{}", Name, &[Read, Write]),
    ("Sessions/ListSessions", "{}", Name, &[Read]),
    ("Sessions/ListSessions", r#"{"imports": true}"#, Name, &[Read, Write]),
    ("Sessions/GetSession", r#"{"name": "none"}"#, Name, &[Read]),
    ("Tags/GetTags", "{}", Id, &[Read]),
    ("Positions/GetPositionAt", "{}", Id, &[Read]),
    ("Snapshots/ListSnapshots", "{}", Id, &[Read]),
    ("Snapshots/ListSnapshotKeys", "{}", Id, &[Read]),
    ("Snapshots/ReadFromSnapshot", "{}", Id, &[Read]),
    ("Timers/GetTimer", r#"{"token": "none"}"#, Id, &[Read]),
    ("Timers/ListTimers", "{}", Id, &[Read]),
    ("Schemas/GetRequirements", "{}", Name, &[Read, Write]),
    ("Erasure/Erase", r#"{"positions": [0], "dryRun": true}"#, Id, &[Admin]),
    ("Logs/ListLogs", "{}", Cluster, &[Read, Write]),
    ("Edges/ListEdges", "{}", Cluster, &[Read]),
    ("Edges/GetEdge", r#"{"edge": "none"}"#, Cluster, &[Read]),
    ("Schemas/ListSubjects", "{}", Cluster, &[Read]),
    ("Schemas/GetSchema", r#"{"subject": "none"}"#, Cluster, &[Read]),
    ("Tokens/ListTokens", "{}", Cluster, &[Admin]),
];

/// The first four create a missing log.
const WRITES: &[Rpc] = &[
    ("Events/Append", r#"{"events": [{}]}"#, Id, &[Write]),
    ("Events/OpenSession", r#"{"name": "s"}"#, Id, &[Write]),
    ("Timers/ScheduleTimer", r#"{"timer": {"delayMs": 999999999}}"#, Id, &[Write]),
    ("Logs/CreateLog", "{}", Name, &[Write]),
    ("Logs/ArchiveLog", "{}", Id, &[Admin]),
    ("Logs/DestroyLog", "{}", Id, &[Admin]),
    ("Logs/DeclareTrimmed", r#"{"trimmed": 1}"#, Id, &[Admin]),
    ("Logs/RetainLog", "{}", Id, &[Admin]),
    ("Logs/TrimLog", "{}", Id, &[Admin]),
    ("Sessions/DeleteSession", r#"{"name": "none"}"#, Name, &[Admin]),
    ("Tags/AddTags", r#"{"tags": [{"key": "aw=="}]}"#, Id, &[Write]),
    ("Tags/RemoveTags", r#"{"tags": [{"key": "aw=="}]}"#, Id, &[Write]),
    ("Snapshots/AddSnapshot", "{}", Id, &[Write]),
    ("Snapshots/DeleteSnapshots", "{}", Id, &[Write]),
    ("Timers/RescheduleTimer", r#"{"token": "none", "event": {}}"#, Id, &[Write]),
    ("Timers/CancelTimer", r#"{"token": "none"}"#, Id, &[Write]),
    ("Schemas/UnenforceSubject", "{}", Id, &[Admin]),
    ("Schemas/DeleteSubject", r#"{"subject": "none"}"#, Cluster, &[Admin]),
    ("Edges/DeleteEdge", r#"{"edge": "none"}"#, Cluster, &[Admin]),
    ("Tokens/RevokeToken", r#"{"name": "none"}"#, Cluster, &[Admin]),
    ("Cluster/RemoveMember", r#"{"name": "none"}"#, Cluster, &[Admin]),
    ("Cluster/TransferLeadership", r#"{"name": "none"}"#, Cluster, &[Admin]),
];

/// Its `log_id` is `id`, if it has such a field.
fn request(scene: &Scene, &(method, rest, subject, _): &Rpc, id: &str) -> Request {
    let mut message: Value = serde_json::from_str(rest).expect("the table holds JSON");
    if subject == Id {
        message["logId"] = id.into();
    }
    if subject == Cluster { Request::rpc(method, message) } else { scene.rpc(method, message) }
}

/// Every read that needs a quorum.
pub(super) fn reads(scene: &Scene) -> Vec<Request> {
    READS.iter().map(|rpc| request(scene, rpc, "")).collect()
}

async fn names(scene: &Scene) -> Played {
    let (creating, others) = WRITES.split_at(4);
    let about_a_log = |rpc: &&Rpc| rpc.2 != Cluster && rpc.0 != "Schemas/GetRequirements";
    for rpc in READS.iter().chain(others).filter(about_a_log).filter(|_| scene.dice.chance(50)) {
        scene.refuses(request(scene, rpc, ""), "NOT_FOUND").await?;
    }
    scene.expect(request(scene, &scene.dice.pick(creating), ""), 200, json!({})).await?;
    scene.answers("Logs/GetLog", json!({}), json!({ "name": scene.log })).await?;
    for rpc in READS.iter().chain(WRITES).filter(|rpc| rpc.2 == Id && scene.dice.chance(60)) {
        let (id, code) =
            if scene.dice.chance(90) { (FOREIGN_ID, "LOG_REPLACED") } else { ("AAAA", "INVALID_ARGUMENT") };
        scene.refuses(request(scene, rpc, id), code).await?;
    }
    for method in ["Logs/GetLog", "Logs/TrimLog", "Logs/RetainLog", "Sessions/ListSessions"] {
        scene.refuses(Request::rpc(method, json!({})), "INVALID_ARGUMENT").await?;
    }
    Ok(())
}

/// A token is denied exactly the calls that its grant does not cover. A foreign id keeps the others harmless.
async fn rights(scene: &Scene) -> Played {
    let (log, dice, secret) = (&scene.log, &scene.dice, format!("the-secret-of-{}", scene.log));
    let right = dice.pick(&[Read, Read, Write, Write, Admin, Monitor]);
    let pattern = if right == Monitor { "" } else { dice.pick(&["", "", log, log, "other"]) };
    let grant = if right == Read && dice.chance(50) {
        Grant::consume(pattern, "g*")
    } else {
        Grant::new(right, pattern)
    };
    scene.append(&["first"]).await?;
    let Token { grants, created, .. } =
        scene.native.create_token_with_secret(log, secret.clone(), std::slice::from_ref(&grant)).await?.token;
    scene.same(&grants[0], &grant)?;
    let caller =
        json!({ "token": { "name": log, "createdMs": created.0, "grants": [{ "prefix": pattern }] } });
    let get_caller = Request::rpc("Calls/GetCaller", json!({}));
    scene.expect(get_caller.clone().header("authorization", format!("bearer {secret}")), 200, caller).await?;

    let plain: [(_, _, &[Right]); 6] = [
        (scene.events("GET", ""), Name, &[Read]),
        (scene.events("GET", "follow=true"), Name, &[Read]),
        (scene.events("POST", "").body(r#"{"events": [{}]}"#), Name, &[Write]),
        (scene.rpc("Logs/CreateLog", json!({ "first": 1 })), Name, &[Admin]),
        (Request::new("GET /metrics"), Cluster, &[Monitor, Read]),
        (Request::rpc("Cluster/Status", json!({})), Cluster, &[Monitor, Read]),
    ];
    let rpcs = READS.iter().chain(WRITES).map(|rpc| (request(scene, rpc, FOREIGN_ID), rpc.2, rpc.3));
    let cases = Vec::from_iter(rpcs.chain(plain));
    for (request, subject, needed) in cases.iter().filter(|_| dice.chance(60)) {
        let is_covered = pattern.is_empty() || pattern == log && *subject != Cluster;
        let is_allowed = is_covered && (right == Admin || needed.contains(&right));
        let status = scene.open(&request.clone().token(&secret)).await?.status;
        if (status == 403) == is_allowed || status == 401 || status >= 500 {
            return Err(Flaw(format!("{request} gave {status} to the holder of {grant:?}")));
        }
    }

    if right != Monitor && pattern != "other" {
        scene.native.create_log(&format!("{log}/more")).await?;
        let listing = Request::rpc("Logs/ListLogs", json!({ "prefix": log, "after": log })).token(&secret);
        scene.expect(listing, 200, json!({ "logs": vec![json!({}); pattern.is_empty().into()] })).await?;
    }
    let append = AppendRequest { log: log.clone(), events: vec![Default::default()], ..Default::default() };
    let mut service = EventsClient::new(scene.client.link_with(scene.node, "", &secret));
    let mut answers =
        service.append_stream(stream::iter([append]).chain(stream::pending())).await?.into_inner();
    let code = match answers.message().await?.and_then(|answer| answer.answer) {
        Some(Answer::Error(error)) => Some(error.code()),
        _ => None,
    };
    let may_write = matches!(right, Write | Admin) && pattern != "other";
    scene.same(code, (!may_write).then_some(Code::PermissionDenied))?;

    let mut stream = scene.open(&scene.events("GET", "follow=true&from=9").token(&secret)).await?;
    scene.native.revoke_token(log).await?;
    if stream.status == 200 {
        let (name, failure) = scene.message(&mut stream).await?;
        scene.same((&*name, &failure["code"]), ("failure", &json!("unauthenticated")))?;
    }
    // A verdict would say that the appends in flight have stored nothing.
    let ending = answers.message().await.err().map(|status| (status.code(), status.details().len()));
    scene.same(ending, Some((tonic::Code::Unauthenticated, 0)))?;
    // The node has applied the revocation once it has served a read.
    scene.stored().await?;
    for (request, ..) in cases.iter().filter(|_| dice.chance(15)) {
        let shown = dice.pick(&[String::new(), format!("Bearer {secret}")]);
        scene.same(scene.open(&request.clone().header("authorization", shown)).await?.status, 401)?;
    }
    scene.refuses(get_caller.token(&secret), "UNAUTHENTICATED").await.map(drop)
}
