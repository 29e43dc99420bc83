//! The Rust client's ways to append, and every field of an event on every way in and out.

use futures::future::join3;
use quorlog_core::logs::TrimmedEvents;
use quorlog_core::model::{
    Condition, Criterion, Envelope, Event, Position, Query, StoredEvent, Tag, Timestamp,
};
use quorlog_core::timers::NewTimer;
use quorlog_net::client::timers::TimerState;
use quorlog_net::client::{Append, Client, Code, Decided, Error, Writer, WriterOptions};
use serde_json::json;

use super::tap::Place::{Open, Refusing};
use super::{Played, Scene, Script, event, stale, verdict};

pub(super) const WRITERS: Script =
    Script::new("writers", 100, |scene| Box::pin(writers(scene))).remembering();
pub(super) const SHARED: Script = Script::new("shared", 35, |scene| Box::pin(shared(scene))).remembering();
pub(super) const DECISIONS: Script = Script::new("decisions", 35, |scene| Box::pin(decisions(scene)));
pub(super) const FIELDS: Script = Script::new("fields", 35, |scene| Box::pin(fields(scene)));

/// The client's own limit on an append.
const APPEND_BYTES: usize = 300;

/// An event that counts as `bytes`.
fn sized(bytes: usize) -> Event {
    Event { payload: vec![0; bytes - event("sized").size_bytes()], ..event("sized") }
}

async fn send(writer: &mut Writer, append: impl Into<Append>) -> Result<u64, Error> {
    Ok(writer.send(append.into()).await?.await?.first.0)
}

/// A writer meets a refusal, is taken over, and then ends in one of four ways.
async fn writers(scene: &Scene) -> Played {
    let (log, tap, chained) = (&scene.log, scene.tap(), scene.dice.chance(50));
    let native = Client::new(tap.config(6).append_bytes(APPEND_BYTES))?;
    let options = WriterOptions { session: Some("named".into()), chained };
    let mut old = native.writer(log, options.clone()).await?;
    let refused = Append::from(event("b")).unless(Condition { query: Query::all(), since: None });
    let (a, b, c) = (old.send(event("a")).await?, old.send(refused).await?, old.send(event("c")).await?);
    let (a, b, c) = join3(a, b, c).await;
    let unless_chained =
        |position| if chained { Err((Code::FailedPrecondition, None)) } else { Ok(position) };
    scene.same((a?.log_id, b.err().and_then(|error| error.conflict())), (old.log_id(), Some(Position(0))))?;
    scene.same(verdict(c).map(|appended| appended.first.0), unless_chained(1))?;
    scene.same(verdict(send(&mut old, event("d")).await), unless_chained(2))?;

    let mut new = native.writer(log, options).await?;
    let stored = Vec::from_iter(scene.stored().await?.into_iter().map(|stored| stored.event));
    let (head, mut input) = (stored.len() as u64, [stored, vec![sized(APPEND_BYTES)]].concat());
    scene.same(new.resume().skip(&mut input[1..].to_vec()).is_err(), true)?;
    new.resume().skip(&mut input)?;
    scene.same(
        (new.stored_events(), input.len(), scene.native.session(log, "named").await?.lasting),
        (head, 1, true),
    )?;
    for _ in 0..2 {
        scene.fails(
            send(&mut old, event("e")).await,
            if chained { Code::FailedPrecondition } else { Code::Fenced },
        )?;
    }
    scene.same(send(&mut new, input).await?, head)?;

    let codes = match scene.dice.roll(..4) {
        0 => scene.replace_log().await.map(|()| [Code::LogReplaced; 2])?,
        1 => scene.native.delete_session(log, "named").await.map(|()| [Code::SessionExpired; 2])?,
        2 => {
            tap.cut([Refusing; 3]).await;
            [Code::Unavailable, Code::FailedPrecondition]
        }
        _ => {
            scene.fails(send(&mut new, sized(APPEND_BYTES + 1)).await, Code::LimitExceeded)?;
            return scene.same(verdict(send(&mut new, event("f")).await), unless_chained(head + 1));
        }
    };
    let before = scene.kinds().await?;
    for code in codes {
        scene.fails(send(&mut new, event("f")).await, code)?;
        tap.cut([Open; 3]).await;
    }
    scene.same(scene.kinds().await?, before)
}

/// Appends that share a session do not share their refusals.
async fn shared(scene: &Scene) -> Played {
    let (log, native) = (&scene.log, &scene.native);
    let id = native.create_log(log).await?.log_id.expect("only the default log can lack an id");
    let with_stale_id = (Append { log_id: Some(stale(id)), ..event("stale").into() }, Code::LogReplaced);
    let past_head = Condition { query: Query::all(), since: Some(Position(99)) };
    let others = [
        (Append::default(), Code::InvalidArgument),
        (sized(scene.context().limits().event_bytes + 1).into(), Code::LimitExceeded),
        (Append::from(event("early")).unless(past_head), Code::OutOfRange),
    ];
    // The first meets no session, and the last one that is open.
    let rounds = [with_stale_id.clone(), scene.dice.pick(&others), with_stale_id];
    for (head, (refused, code)) in (0..).step_by(3).zip(rounds) {
        let pair = Append { log_id: Some(id), ..vec![event("a"), event("b")].into() };
        let (refused, pair, one) =
            join3(native.append(log, refused), native.append(log, pair), native.append(log, event("c")))
                .await;
        let (pair, one) = (pair?, one?);
        scene.fails(refused, code)?;
        scene.same((pair.head.0 - pair.first.0, pair.head.max(one.head).0, one.log_id), (2, head + 3, id))?;
    }
    scene.same(scene.stored().await?.len(), 9)?;
    scene.replace_log().await?;
    scene.same(scene.append(&["new"]).await?.first, Position(0))
}

async fn decisions(scene: &Scene) -> Played {
    let (log, native) = (&scene.log, &scene.native);
    let query = Query { criteria: vec![Criterion { tags: Vec::new(), kinds: vec!["match".into()] }] };
    let mut decision = native.decision(log, query.clone());
    scene.same(decision.read().await?.len(), 0)?;
    scene.append(&["match"]).await?;
    scene.same(decision.store(event("stale")).await?, Decided::Outdated)?;
    scene.same(decision.read().await?.len(), 1)?;
    scene.append(&["other"]).await?;
    scene.same(decision.store(Vec::new()).await?, Decided::Done(None))?;
    let conditional =
        Append::from(event("bad")).unless(Condition { query: Query::all(), since: Some(Position(2)) });
    scene.fails(decision.store(conditional).await, Code::InvalidArgument)?;
    scene.fails(decision.store(Append::default().cancelling("old")).await, Code::InvalidArgument)?;
    let timer = |name| NewTimer::at(Timestamp(1 << 42), event("timed")).named(name);
    native.create_timer(log, timer("old"), None).await?;
    decision.store(Append::from(event("decided")).cancelling("old").scheduling(timer("new"))).await?;
    let waiting = native.timers(log, None).await?.timers.into_iter().map(|timer| (timer.name, timer.state));
    scene.same(Vec::from_iter(waiting), vec![(Some("new".into()), TimerState::Pending)])?;
    scene.same(&*scene.kinds().await?, "match other decided")?;

    // Only the log's id tells that this read is out of date.
    let mut decision = native.decision(log, query.clone());
    decision.read().await?;
    scene.replace_log().await?;
    scene.append(&["match", "other", "match"]).await?;
    scene.same(decision.store(event("stale")).await?, Decided::Outdated)?;

    let trimmed = scene.dice.pick(&[TrimmedEvents::Count, TrimmedEvents::Forget]);
    native.declare_trimmed(log, trimmed).await?;
    native.trim_log(log, Position(1)).await?;
    let count = |seen: &[StoredEvent]| Ok::<_, Error>(vec![event(&seen.len().to_string())]);
    let decided = verdict(native.decide(log, &query, count).await.map(drop));
    let expected = match trimmed {
        TrimmedEvents::Forget => (Ok(()), "other match 1"),
        _ => (Err((Code::Trimmed, Some(Position(1)))), "other match"),
    };
    scene.same((decided, &*scene.kinds().await?), expected)
}

/// An event with every field, whose bytes are not text.
pub(super) fn odd_event(tag: Tag) -> Event {
    Event {
        id: "é".into(),
        kind: "odd".into(),
        version: "2".into(),
        timestamp: Timestamp(-5),
        content_type: "a/b".into(),
        routing_key: vec![0xff],
        metadata: [("a".into(), "\n".into()), ("b".into(), String::new())].into(),
        tags: vec![Tag::new("z", ""), tag],
        payload: vec![0, 0xff],
        envelope: Some(Envelope { door: "scene".into(), bytes: vec![1] }),
    }
}

async fn fields(scene: &Scene) -> Played {
    let (log, native) = (&scene.log, &scene.native);
    let (tag, shown, exact) = scene.dice.pick(&[
        (Tag::new("k", [0xff]), "k=\u{fffd}", ["aw==", "/w=="]),
        (Tag::new("a=b", "v"), "a=b=v", ["YT1i", "dg=="]),
    ]);
    let odd = odd_event(tag);
    let odd_json = json!({
        "id": "é", "type": "odd", "version": "2", "timestamp_ms": -5, "content_type": "a/b",
        "routing_key_base64": "/w==", "metadata": { "a": "\n", "b": "" }, "payload_base64": "AP8=",
        "tags": ["z=", shown], "tags_base64": [["eg==", ""], exact], "envelope": { "door": "scene", "bytes_base64": "AQ==" },
    });
    let (tags, payload) = (vec![Tag::new("k", "v=w")], "h".repeat(scene.dice.pick(&[127, 128])));
    let text_json = json!({ "routing_key": "r", "tags": ["k=v=w"], "payload": payload });
    let text = Event { routing_key: "r".into(), tags, payload: payload.into(), ..Event::default() };

    let id = native.append(log, vec![odd.clone(), text.clone()]).await?.log_id;
    let id = format!("{:032x}", u128::from_be_bytes(id.to_bytes()));
    // An exported event with no timestamp keeps the time of its first commit.
    let posted = json!({ "events": [odd_json, text_json, { "position": 9, "committed_ms": 7 }] });
    let answer = json!({ "first": 2, "head": 5, "log_id": id });
    scene.expect(scene.events("POST", "").body(posted.to_string()), 200, answer).await?;
    let stored = scene.stored().await?;
    let exported = Event { timestamp: Timestamp(7), ..Event::default() };
    let events = Vec::from_iter(stored.iter().map(|stored| stored.event.clone()));
    scene.same(events, vec![odd.clone(), text.clone(), odd, text, exported])?;
    scene.same(&native.read_all(log, Query::all()).await?.events, &stored)?;
    scene.same(&native.subscribe(log, Query::all()).await?.next().await?[0], &stored[0])?;
    for (position, mut pattern) in [odd_json, text_json].into_iter().enumerate() {
        pattern["committed_ms"] = stored[position].committed.0.into();
        scene
            .expect(
                scene.events("GET", &format!("from={position}&limit=1")),
                200,
                json!({ "events": [pattern] }),
            )
            .await?;
    }
    Ok(())
}
