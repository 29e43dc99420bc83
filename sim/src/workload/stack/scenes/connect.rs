//! The Connect protocol in each of its forms.

use prost::Message;
use quorlog_proto::native::{AppendRequest, AppendResponse, ReadRequest, ReadResponse};
use serde_json::{Value, json};

use super::{Flaw, Played, Scene, Script};
use crate::workload::stack::web::Request;

pub(super) const SCRIPT: Script = Script::new("connect", 30, |scene| Box::pin(play(scene)));

fn enveloped(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

/// The flag and the bytes of each message of a stream's response.
async fn stream(scene: &Scene, kind: &str, body: Vec<u8>) -> Played<Vec<(u8, Vec<u8>)>> {
    let request = Request::new("POST /quorlog.v1.Events/Read").header("content-type", kind).body(body);
    let mut response = scene.open(&request).await?;
    scene.same((response.status, response.header("content-type")), (200, Some(kind)))?;
    let (bytes, mut messages) = (response.bytes().await.unwrap_or_default(), Vec::new());
    let mut rest = &bytes[..];
    while let Some((&[flag, length @ ..], after)) = rest.split_first_chunk::<5>() {
        let parts = after.split_at_checked(u32::from_be_bytes(length) as usize);
        let (message, after) =
            parts.ok_or_else(|| Flaw("a stream ends in the middle of a message".into()))?;
        messages.push((flag, message.to_vec()));
        rest = after;
    }
    Ok(messages)
}

async fn play(scene: &Scene) -> Played {
    let log = &scene.log;
    let append = scene.rpc("Events/Append", json!({ "events": [{ "type": "a", "payload": "AP8=" }] }));
    scene.expect(append.clone(), 200, json!({ "first": 0, "head": 1 })).await?;
    scene
        .expect(append.clone().gzipped().header("connect-timeout-ms", 5000), 200, json!({ "first": 1 }))
        .await?;
    let message = AppendRequest { log: log.clone(), events: vec![Default::default()], ..Default::default() };
    let binary = append.clone().header("content-type", "application/proto").body(message.encode_to_vec());
    let answer = scene.open(&binary).await?.bytes().await.unwrap_or_default();
    scene.same(AppendResponse::decode(&answer[..])?.first, 2)?;

    let trailing = format!("{} {{}}", json!({ "log": log, "events": [{}] }));
    for request in [
        scene.rpc("Events/Append", json!({ "events": [{}], "conditoin": {} })),
        append.clone().body(trailing),
        append.clone().header("connect-timeout-ms", "soon"),
        append.clone().header("content-encoding", "br"),
        binary.body([0x0a, 9]),
    ] {
        scene.refuses(request, "INVALID_ARGUMENT").await?;
    }
    for (request, status) in [
        (append.clone().header("content-type", "text/plain"), 415),
        (append.clone().header("content-type", "application/connect+json"), 415),
        (append.header("content-type", "application/grpc"), 415),
        (Request::new("GET /quorlog.v1.Logs/ListLogs"), 405),
        (Request::rpc("Events/AppendStream", json!({})), 501),
        (Request::rpc("Events/Nothing", json!({})), 501),
    ] {
        scene.expect(request, status, json!({})).await?;
    }

    let newest = json!({ "backwards": true, "from": 0 });
    let pages = scene.lines(scene.rpc("Events/Read", newest)).await?;
    let event = json!({ "position": 0, "event": { "type": "a", "payload": "AP8=" } });
    scene.fit(&pages.into(), json!([{ "events": [event], "head": 3 }]))?;
    let read = ReadRequest { log: log.clone(), ..Default::default() }.encode_to_vec();
    let mut messages = stream(scene, "application/connect+proto", enveloped(0, &read)).await?;
    scene.same(messages.pop(), Some((2, b"{}".to_vec())))?;
    let mut events = 0;
    for (flag, message) in messages {
        scene.same(flag, 0)?;
        events += ReadResponse::decode(&message[..])?.events.len();
    }
    scene.same(events, 3)?;
    let missing = br#"{"log": "nobody's"}"#;
    for (body, code) in
        [(enveloped(0, missing), "not_found"), (enveloped(0, missing)[..9].to_vec(), "invalid_argument")]
    {
        let messages = stream(scene, "application/connect+json", body).await?.into_iter();
        let messages =
            messages.map(|(flag, bytes)| json!([flag, serde_json::from_slice::<Value>(&bytes).ok()]));
        scene.fit(&messages.collect(), json!([[2, { "error": { "code": code } }]]))?;
    }

    // A stream that fails after it has begun says so in its last line.
    let mut following = scene.open(&scene.rpc("Events/Subscribe", json!({ "from": 3 }))).await?;
    scene.native.destroy_log(log).await?;
    let lines = super::plain::json_lines(&following.bytes().await.unwrap_or_default())?;
    scene.fit(&lines.into(), json!([{ "next": 3 }, { "error": { "code": "failed_precondition" } }]))
}
