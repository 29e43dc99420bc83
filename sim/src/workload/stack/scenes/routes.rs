//! The routes of a log's events: what they refuse, what shippers send, streams of events, and other sites' pages.

use quorlog_core::model::{Envelope, Event, Tag, Timestamp};
use quorlog_core::tokens;
use serde_json::{Value, json};

use super::{Played, Scene, Script};
use crate::runtime::within;
use crate::workload::stack::web::{KEEP_ALIVE_MS, Request, field};

pub(super) const REFUSALS: Script =
    Script::new("refusals", 30, |scene| Box::pin(refusals(scene))).remembering();
pub(super) const SHIPPERS: Script = Script::new("shippers", 50, |scene| Box::pin(shippers(scene)));
pub(super) const FOLLOW: Script = Script::new("follow", 30, |scene| Box::pin(follow(scene)));
pub(super) const KEEP_ALIVE: Script = Script::new("silence", 100, |scene| Box::pin(keep_alive(scene)));
pub(super) const SCREEN: Script = Script::new("screen", 30, |scene| Box::pin(screen(scene)));

const FOREIGN_ID: &str = "00000000000000000000000000000001";

fn post(scene: &Scene, body: Value) -> Request {
    scene.events("POST", "").body(body.to_string())
}

async fn refusals(scene: &Scene) -> Played {
    let (log, limits) = (&scene.log, scene.context().limits());
    scene.expect(scene.events("GET", ""), 404, json!({ "code": "not_found" })).await?;
    let keyed = |kind| {
        post(scene, json!({ "events": [{ "type": kind }], "unless": {} })).header("idempotency-key", "k")
    };
    let stored = scene.expect(keyed("a"), 200, json!({ "first": 0, "head": 1 })).await?;
    scene.expect(keyed("a").chunked(), 200, stored.clone()).await?;
    let id = stored["log_id"].as_str().unwrap_or_default();
    scene
        .expect(scene.events("GET", &format!("log_id={id}")), 200, json!({ "log_id": id, "next": null }))
        .await?;

    let one = json!({ "events": [{}] });
    let with = |parameters: &str| scene.events("POST", parameters).body(one.to_string());
    let gets = [
        "tags=a=b",
        "tag=bare",
        "from=1&from=2",
        "from=-1",
        "limit=0",
        "backwards=1",
        "log_id=1",
        "follow=true&limit=1",
    ];
    let times =
        ["since=2030", "since=1893456000", "since=20300131090000", "until=2030-01-31T09:00:00", "filter=%28"];
    let posts = [
        json!({ "events": [] }),
        json!({ "events": [{ "paylaod": "" }] }),
        json!({ "events": [["id"]] }),
        json!({ "events": [{ "tags": ["bare"] }] }),
        json!({ "events": [{ "payload": "", "payload_base64": "" }] }),
        json!({ "events": [{}], "unles": {} }),
        json!({ "events": [{}], "unless": { "tag": ["a=b"] } }),
        json!({ "events": [{}], "unless": { "tags": ["bare"] } }),
        json!([{ "payload": "an event" }]),
    ];
    let malformed = (gets.into_iter().chain(times).map(|parameters| scene.events("GET", parameters)))
        .chain(posts.map(|body| post(scene, body)))
        .chain([
            with("type=a"),
            with("").header("content-encoding", "gzip"),
            with("").header("content-encoding", "br"),
        ]);
    for request in malformed {
        scene.expect(request, 400, json!({ "code": "invalid_argument" })).await?;
    }
    let large = json!({ "events": [{ "payload": "x".repeat(limits.event_bytes) }] });
    let unless = |since| post(scene, json!({ "events": [{}], "unless": { "since": since } }));
    for (request, status, code, position) in [
        (keyed("b"), 422, "already_exists", None),
        (unless(0), 409, "condition_not_met", Some(0)),
        (unless(2), 422, "out_of_range", Some(1)),
        (with(&format!("log_id={FOREIGN_ID}")), 410, "log_replaced", None),
        (scene.events("GET", &format!("log_id={FOREIGN_ID}")), 410, "log_replaced", None),
        (with("").header("content-type", "text/plain"), 415, "invalid_argument", None),
        (post(scene, large), 413, "limit_exceeded", None),
        (with("").header("content-length", limits.append_bytes + (1 << 20) + 1), 413, "limit_exceeded", None),
        (Request::new(format!("GET /api/v1/logs/{log}")), 404, "invalid_argument", None),
    ] {
        scene.expect(request, status, json!({ "code": code, "position": position })).await?;
    }
    scene.native.archive_log(log).await?;
    scene.expect(with(""), 422, json!({ "code": "read_only" })).await?;
    scene.same(&*scene.kinds().await?, "a")?;

    // A body that outgrows its first step of room, for a name with a slash in both forms.
    let body = format!("\u{feff}{}{one}", " ".repeat(9000));
    let request = Request::new(format!("POST /api/v1/logs/{log}/a/events")).body(body);
    scene
        .expect(request.header("content-type", "Application/JSON; charset=utf-8").chunked(), 200, json!({}))
        .await?;
    scene
        .expect(Request::new(format!("GET /api/v1/logs/{log}%2Fa/events")), 200, json!({ "head": 1 }))
        .await
        .map(drop)
}

async fn shippers(scene: &Scene) -> Played {
    let dice = &scene.dice;
    let time = dice.pick(&[
        "1893456000.25",
        "1893456000250",
        "1893456000250999",
        r#""2030-01-01T01:00:00.25+01:00""#,
    ]);
    let full = format!(
        r#"{{"level": "warn", "at": {time}, "n": [1.10, null, "x"], "a": {{"b": true}}, "s": "}}\"\\"}}"#
    );
    let shipped = [
        (&*full, "warn", 1_893_456_000_250, &[("n", "1.10"), ("n", "x"), ("a.b", "true")][..]),
        ("{\n\"level\": null, \"a.b\": 2, \"a\": {\"b\": 3}}", "usual", 0, &[("a.b", "2")]),
        (r#"{"at": 0}"#, "usual", 0, &[]),
    ];
    let mut expected = shipped.map(|(text, kind, time, tags)| Event {
        content_type: "application/json".into(),
        timestamp: Timestamp(time),
        tags: tags.iter().chain(&[("from", "here")]).map(|(key, value)| Tag::new(*key, *value)).collect(),
        payload: text.into(),
        ..super::event(kind)
    });
    expected[2].envelope = Some(Envelope { door: Envelope::ZERO_TIME.into(), bytes: Vec::new() });
    let request =
        scene.events("POST", "type=usual&tag=from=here&type_from=level&time_from=at&tag_from=n&tag_from=a.b");
    let lines =
        request.clone().header("content-type", dice.pick(&["application/x-ndjson", "application/jsonl"]));

    // A request is one append, so a bad line stores nothing, and is named.
    for bad in [r#"{"at": 20300131}"#, r#"{"level": {}}"#, r#"{"a": }"#, "{", "7"] {
        let body = format!("{{}}{}{bad}", dice.pick(&["\n\n", "\r\n\r\n"]));
        let refusal = scene.expect(lines.clone().body(body), 400, json!({})).await?;
        scene.same(refusal["message"].as_str().and_then(|message| message.get(..7)), Some("line 3:"))?;
    }
    scene.expect(request.clone().body("[{}, {}"), 400, json!({})).await?;
    let texts = shipped.map(|(text, ..)| text);
    let mut request = match dice.roll(..3) {
        0 => request.body(format!(" [{}]", texts.join(",\n"))),
        1 => lines.body(texts.join("\r\n")),
        _ => lines.body(Vec::from_iter(
            format!("\u{feff}{}", texts.join("\n")).encode_utf16().flat_map(u16::to_le_bytes),
        )),
    };
    if dice.chance(50) {
        request = request.gzipped();
    }
    request = request.header("idempotency-key", "shipped");
    for _ in 0..if scene.context().world.plan.sessions_expire() { 1 } else { 2 } {
        scene.expect(request.clone(), 200, json!({ "first": 0, "head": 3 })).await?;
    }
    scene.same(Vec::from_iter(scene.stored().await?.into_iter().map(|stored| stored.event)), expected.into())
}

async fn follow(scene: &Scene) -> Played {
    let events = json!({ "events": [{ "type": "a" }, { "type": "b" }, { "type": "a" }, { "type": "a" }] });
    let id = scene.expect(post(scene, events), 200, json!({})).await?["log_id"].take();
    let id = id.as_str().unwrap_or_default();
    let resume = |parameters: &str, last: &str| scene.events("GET", parameters).header("last-event-id", last);
    for (request, position) in [
        (scene.events("GET", "type=b").header("accept", "text/event-stream"), 1),
        (resume("follow=true&type=a&from=1", ""), 2),
        (resume("follow=true&from=3", &format!("0@{id}")), 1),
        (resume("follow=true&from=0", "2"), 3),
        (resume("follow=true&filter=token%3E2", ""), 3),
    ] {
        let (shown, event) = scene.message(&mut scene.open(&request).await?).await?;
        scene.same((shown, event["position"].as_u64()), (format!("{position}@{id}"), Some(position)))?;
    }
    scene.expect(resume("follow=true", "last"), 400, json!({})).await?;
    scene.expect(resume("follow=true", &format!("0@{FOREIGN_ID}")), 410, json!({})).await?;
    scene.expect(resume(&format!("follow=true&log_id={FOREIGN_ID}"), "0"), 410, json!({})).await?;
    let mut stream = scene.open(&resume("follow=true", "3")).await?;
    scene.native.destroy_log(&scene.log).await?;
    let (name, failure) = scene.message(&mut stream).await?;
    scene.same((&*name, &failure["code"], stream.message().await), ("failure", &json!("log_replaced"), None))
}

/// A quiet stream gets a comment, whose id is that of the last event that did not match.
async fn keep_alive(scene: &Scene) -> Played {
    scene.append(&["a", "b", "b"]).await?;
    let mut stream = scene.open(&scene.events("GET", "follow=true&type=a")).await?;
    let (first, _) = scene.message(&mut stream).await?;
    let comment = within(KEEP_ALIVE_MS + 500, stream.message()).await.flatten().unwrap_or_default();
    scene.same((field(&comment, "id"), field(&comment, "data")), (Some(&*first.replacen('0', "2", 1)), None))
}

async fn screen(scene: &Scene) -> Played {
    let has_tokens = scene.inspect(|view, _| Ok(tokens::exist(view)?)).await?;
    let is_guarded = has_tokens || scene.context().world.plan.has_root_token();
    // Each request goes to the scene's node, whatever its headers say.
    let cases: [(&[_], bool); 13] = [
        (&[("origin", "http://LocalHost")], true),
        (&[("origin", "http://other.example")], false),
        (&[("origin", "http://localhost:81")], false),
        (&[("origin", "null")], false),
        (&[("origin", "http://proxy.example"), ("sec-fetch-site", "same-origin")], true),
        (&[("sec-fetch-site", "cross-site"), ("sec-fetch-mode", "navigate")], true),
        (&[("sec-fetch-site", "cross-site"), ("sec-fetch-mode", "cors")], false),
        (&[("sec-fetch-site", "same-site")], false),
        (&[("host", "10.0.0.1:8124")], true),
        (&[("host", "q.default.svc")], true),
        (&[("host", "other.example")], is_guarded),
        (&[("host", "localhost.other.example")], is_guarded),
        (&[("host", "q.local.example")], is_guarded),
    ];
    let routes = [
        Request::new("GET /api/v1/logs/nobody/events"),
        Request::rpc("Calls/GetCaller", json!({})),
        Request::new("GET /api/v1/openapi.json"),
    ];
    for (headers, is_let_in) in cases {
        let request = headers
            .iter()
            .fold(scene.dice.pick(&routes), |request, (name, value)| request.header(name, value));
        let response = scene.open(&request).await?;
        let marks =
            ["x-content-type-options", "access-control-allow-origin"].map(|name| response.header(name));
        scene
            .same((headers, response.status != 403, marks), (headers, is_let_in, [Some("nosniff"), None]))?;
    }
    let metrics = Request::new("GET /metrics").header("origin", "http://other.example");
    scene.expect(metrics, 403, json!({})).await.map(drop)
}
