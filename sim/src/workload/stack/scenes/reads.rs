//! Reads and subscriptions with every option, held to a plain model, also when they break off or lack memory.

use futures::future::{join, join_all};
use futures::{StreamExt, TryStreamExt, stream};
use quorlog_core::logs::TrimmedEvents;
use quorlog_core::model::{Criterion, Event, Position, Query, StoredEvent, Tag, Timestamp};
use quorlog_net::client::{self, Code, Error, Read, ReadFilter, Selection, Subscribe};
use quorlog_net::wire::packed::unpack;
use quorlog_proto::native::events_client::EventsClient;
use quorlog_proto::native::read_answer::Answer;
use quorlog_proto::native::{self, ReadRequest};
use serde_json::json;
use tonic::Status;

use super::tap::Place::{Open, Refusing};
use super::{Played, Scene, Script, verdict};
use crate::runtime::within;
use crate::workload::stack::bulk::{self, EVENTS};
use crate::workload::stack::streams::{self, Door};

pub(super) const CLIENT: Script = Script::new("reads", 50, |scene| Box::pin(by_client(scene)));
pub(super) const PAGES: Script = Script::new("pages", 40, |scene| Box::pin(by_pages(scene)));
pub(super) const RESUMED: Script = Script::new("resumed", 40, |scene| Box::pin(resumed(scene)));
pub(super) const SUBSCRIPTION: Script =
    Script::new("subscription", 40, |scene| Box::pin(subscription(scene)));
/// It needs the small share of memory for responses.
pub(super) const CROWDED: Script = Script::new("crowded", 100, |scene| Box::pin(crowded(scene)))
    .only_if(|context| context.limits().response_bytes < 1 << 20);

const HEAD: u64 = 12;
const EVEN: &str = "token % 2 = 0";

/// This many seconds into the year 2030.
fn second(count: u64) -> Timestamp {
    Timestamp(1_893_456_000_000).after_ms(count * 1000)
}

fn draw_events(scene: &Scene, count: u64) -> Vec<Event> {
    let dice = &scene.dice;
    let tags =
        || Vec::from_iter(["k", "l"].into_iter().filter(|_| dice.chance(75)).map(|key| Tag::new(key, "v=w")));
    let event = |_| Event {
        timestamp: second(dice.roll(..4)),
        tags: tags(),
        ..super::event(dice.pick(&["a", "b", "c"]))
    };
    (0..count).map(event).collect()
}

fn draw_filter(scene: &Scene, percent: u64) -> ReadFilter {
    let dice = &scene.dice;
    let expression = if dice.chance(percent) { EVEN.into() } else { String::new() };
    let [since, until] = [1, 3].map(|count| dice.chance(percent).then(|| second(count)));
    ReadFilter { expression, since, until }
}

/// What `read` finds among `kept`, if it is not refused.
fn matches(kept: &[StoredEvent], read: &Read) -> Vec<StoredEvent> {
    let ReadFilter { expression, since, until } = &read.filter;
    let is_wanted = |&StoredEvent { position, ref event, .. }: &StoredEvent| {
        read.from.is_none_or(|from| if read.backwards { position <= from } else { position >= from })
            && read.query.matches(event)
            && (expression.is_empty() || position.0 % 2 == 0)
            && Some(event.timestamp) >= *since
            && until.is_none_or(|until| event.timestamp < until)
    };
    let mut found = Vec::from_iter(kept.iter().filter(|stored| is_wanted(stored)).cloned());
    if read.backwards {
        found.reverse();
    }
    found.truncate(read.limit.unwrap_or(u64::MAX) as usize);
    found
}

/// A short log, which may be trimmed.
struct Model {
    kept: Vec<StoredEvent>,
    info: client::LogInfo,
}

impl Model {
    async fn make(scene: &Scene) -> Played<Self> {
        scene.native.append(&scene.log, draw_events(scene, HEAD)).await?;
        if scene.dice.chance(50) {
            scene.native.declare_trimmed(&scene.log, TrimmedEvents::Forget).await?;
        }
        let info = scene.native.trim_log(&scene.log, Position(scene.dice.pick(&[0, 2, 2]))).await?;
        Ok(Self { kept: scene.stored().await?, info })
    }

    /// A read, and whether a decision rests on it.
    fn draw(scene: &Scene) -> (Read, bool) {
        let dice = &scene.dice;
        let criterion = Criterion {
            tags: ["k", "l"][..dice.pick(&[0, 0, 1, 2])].iter().map(|key| Tag::new(*key, "v=w")).collect(),
            kinds: ["a", "b"][..dice.pick(&[0, 0, 1, 2])].iter().map(|kind| (*kind).into()).collect(),
        };
        let read = Read {
            query: Query { criteria: vec![criterion] },
            filter: draw_filter(scene, 25),
            from: dice.chance(70).then(|| Position(dice.pick(&[0, 1, 2, 3, 6, HEAD - 1, HEAD, HEAD + 1]))),
            limit: dice.chance(50).then(|| dice.pick(&[0, 1, 2, 5, 200])),
            backwards: dice.chance(40),
            log_id: None,
        };
        (read, dice.chance(40))
    }

    fn answer(&self, read: &Read, for_decision: bool) -> Result<Vec<StoredEvent>, (Code, Option<Position>)> {
        let client::LogInfo { tail, trimmed, .. } = self.info;
        let from = read.from.filter(|from| !for_decision || read.backwards || from.0 > 0);
        let needs_all =
            for_decision && (from.is_none() || read.backwards) && trimmed != TrimmedEvents::Forget;
        if needs_all && tail.0 > 0 || from.is_some_and(|from| from < tail) {
            return Err((Code::Trimmed, Some(tail)));
        }
        Ok(matches(&self.kept, read))
    }
}

async fn select(
    native: &client::Client,
    log: &str,
    read: Read,
    for_decision: bool,
) -> Result<Selection, Error> {
    if for_decision {
        native.read_for_decision(log, read).await?.all().await
    } else {
        native.read_all(log, read).await
    }
}

/// The reads are made at once, so that the small ones share a stream.
async fn by_client(scene: &Scene) -> Played {
    let (model, reads) = (Model::make(scene).await?, Vec::from_iter((0..16).map(|_| Model::draw(scene))));
    let asked = reads
        .iter()
        .map(|(read, for_decision)| select(&scene.native, &scene.log, read.clone(), *for_decision));
    for (result, case) in join_all(asked).await.into_iter().zip(&reads) {
        let expected =
            model.answer(&case.0, case.1).map(|events| (events, Position(HEAD), model.info.log_id));
        scene
            .same((case, verdict(result).map(|all| (all.events, all.head, all.log_id))), (case, expected))?;
    }

    // A refusal takes its place among the answers, though it may be ready long before them, and does not end the stream.
    let past_head = ReadRequest { log: scene.log.clone(), from: Some(HEAD), ..ReadRequest::default() };
    let filter = Some(native::ReadFilter { expression: EVEN.into(), ..Default::default() });
    let kinds = [
        (ReadRequest { filter, ..past_head.clone() }, Some(Code::LimitExceeded)),
        (ReadRequest { log: "nobody's".into(), ..past_head.clone() }, Some(Code::NotFound)),
        (past_head, None),
    ];
    let runs =
        scene.dice.shuffled(kinds).into_iter().flat_map(|kind| vec![kind; scene.dice.pick(&[1, 4, 9])]);
    let (requests, expected): (Vec<_>, Vec<_>) = runs.unzip();
    let answers =
        EventsClient::new(scene.client.link(scene.node, "")).read_many(stream::iter(requests)).await?;
    let codes = answers.into_inner().map_ok(|answer| match answer.answer {
        Some(Answer::Error(error)) => Some(error.code()),
        _ => None,
    });
    scene.same(codes.try_collect().await?, expected)
}

async fn by_pages(scene: &Scene) -> Played {
    let (model, dice) = (Model::make(scene).await?, &scene.dice);
    for _ in 0..5 {
        let (read, for_decision) = Model::draw(scene);
        let (read, limit) = (Read { limit: None, ..read }, dice.pick(&[2, 5, 2000]));
        let Criterion { tags, kinds } = &read.query.criteria[0];
        let mut parameters =
            format!("limit={limit}&backwards={}&for_decision={for_decision}", read.backwards);
        parameters.extend(tags.iter().map(|tag| format!("&tag={}%3Dv=w", char::from(tag.key[0]))));
        parameters.extend(kinds.iter().map(|kind| format!("&type={kind}")));
        let since = dice.pick(&["1893456001000", "2030-01-01T01:00:01+01:00", "2030-01-01T00:00:00.0001Z"]);
        let until =
            dice.pick(&["2030-01-01T00:00:03Z", "2029-12-31T23:00:03-01:00", "2030-01-01T00:00:02.0001Z"]);
        parameters.extend(read.filter.since.map(|_| format!("&since={since}")));
        parameters.extend(read.filter.until.map(|_| format!("&until={until}")));
        parameters.extend((!read.filter.expression.is_empty()).then_some("&filter=token+%25+2+%3D+0"));
        let request = |from: Option<u64>| {
            scene.events(
                "GET",
                &format!("{parameters}{}", from.map(|from| format!("&from={from}")).unwrap_or_default()),
            )
        };
        let mut from = read.from.map(|from| from.0);
        let Ok(expected) = model.answer(&read, for_decision) else {
            scene
                .expect(request(from), 410, json!({ "code": "trimmed", "position": model.info.tail.0 }))
                .await?;
            continue;
        };
        let mut found = Vec::new();
        loop {
            let page = scene.expect(request(from), 200, json!({ "head": HEAD })).await?;
            let events = page["events"].as_array().map_or(&[][..], Vec::as_slice);
            scene.same(events.len().min(limit), events.len())?;
            found.extend(events.iter().filter_map(|event| event["position"].as_u64()));
            from = page["next"].as_u64();
            if from.is_none() {
                break;
            }
        }
        scene.same((&read, found), (&read, expected.iter().map(|stored| stored.position.0).collect()))?;
    }
    Ok(())
}

/// The connection breaks near the end of each read, and the log changes before the read goes on.
async fn resumed(scene: &Scene) -> Played {
    let (log, dice, tap) = (&scene.log, &scene.dice, scene.tap());
    let native = tap.client(12);
    scene.native.append(log, draw_events(scene, 14)).await?;
    // A read needs several pages, whose size the seed has picked.
    if native.read(log, Query::all()).await?.next().await?.is_some_and(|page| page.len() == 14) {
        for _ in 0..2 {
            scene.native.append(log, draw_events(scene, 80)).await?;
        }
        // A page over HTTP has at most 100 events by default.
        let page = scene.expect(scene.events("GET", ""), 200, json!({})).await?;
        scene.same(page["next"].as_u64().is_some_and(|next| next <= 100), true)?;
    }
    // With the least blocks in its objects, a read may download the events one by one. A try has time for two such rounds.
    let rounds = if scene.context().limits().object_block_bytes < 512 { 2 } else { 4 };
    for is_last in (1..=rounds).map(|round| round == rounds) {
        let kept = scene.stored().await?;
        let read = Read {
            filter: ReadFilter { since: dice.chance(30).then(|| second(0)), ..ReadFilter::default() },
            limit: dice.chance(50).then(|| kept.len() as u64 - 2),
            backwards: dice.chance(50),
            ..Read::default()
        };
        native.log(log).await?;
        let before = tap.switches.peek().received_bytes;
        native.read_all(log, read.clone()).await?;
        tap.switches.update(|switches| {
            let bytes = switches.received_bytes - before;
            switches.breaks_at = Some(switches.received_bytes + bytes * dice.roll(72..92) as usize / 100);
        });
        let reader = native.read(log, read.clone()).await?;
        let connections = tap.switches.peek().connections;
        if is_last {
            scene.replace_log().await?;
        }
        scene.native.append(log, draw_events(scene, 2)).await?;
        let found = verdict(reader.all().await).map(|all| (all.events, all.head.0));
        if tap.switches.peek().connections > connections {
            scene.context().passed("read_resumed");
        }
        if !is_last || found != Err((Code::LogReplaced, None)) {
            scene.same((&read, found), (&read, Ok((matches(&kept, &read), kept.len() as u64))))?;
        }
    }
    Ok(())
}

/// A subscriber that never waits for long loses its node in each way, and at last its log.
async fn subscription(scene: &Scene) -> Played {
    let (log, dice, tap) = (&scene.log, &scene.dice, scene.tap());
    let native = tap.client(6);
    let (Read { query, .. }, filter) = (Model::draw(scene).0, draw_filter(scene, 40));
    let from = dice.pick(&[None, Some(0), Some(2), Some(7)]).map(Position);
    let read = Read { query: query.clone(), filter: filter.clone(), from, ..Read::default() };
    // Each batch ends with a match.
    let last = Event {
        timestamp: second(1),
        tags: vec![Tag::new("k", "v=w"), Tag::new("l", "v=w")],
        ..super::event("a")
    };
    let append = async |count| {
        scene.native.append(log, [draw_events(scene, count), vec![last.clone()]].concat()).await
    };
    append(4).await?;
    let (mut subscription, mut found) =
        (native.subscribe(log, Subscribe { query, filter, from, log_id: None }).await?, Vec::new());
    for mishap in dice.shuffled(0..4).into_iter().skip(1) {
        let (appended, expected) = (append(5).await?, matches(&scene.stored().await?, &read));
        while found.len() < expected.len() {
            found.extend(within(100, subscription.next()).await.transpose()?.unwrap_or_default());
        }
        let rest = subscription.rest().clone();
        scene.same(
            (&found, rest.from, rest.log_id),
            (&expected, Some(appended.head), Some(appended.log_id)),
        )?;
        match mishap {
            0 => tap.cut([Open; 3]).await,
            1 => tap.silence(),
            2 => subscription = native.subscribe(log, rest).await?,
            _ => {
                tap.cut([Refusing; 3]).await;
                scene.fails(subscription.next().await, Code::Unavailable)?;
                tap.cut([Open; 3]).await;
            }
        }
    }
    tap.cut([Refusing; 3]).await;
    scene.replace_log().await?;
    append(29).await?;
    tap.cut([Open; 3]).await;
    scene.fails(subscription.next().await, Code::LogReplaced)
}

/// Readers on one narrow connection hold more than its part of the memory, so that pages are dropped and read again.
async fn crowded(scene: &Scene) -> Played {
    let (log, link) = (bulk::LOG, scene.client.narrow_link(scene.node, 12_000));
    let open = async |from: u64, follows: bool| -> Result<streams::Events, Status> {
        if follows {
            let events = streams::follow(Door::Native, link.clone(), log, &Query::all(), Some(from)).await?;
            return Ok(events.take((EVENTS - from) as usize).boxed_local());
        }
        let request = ReadRequest {
            log: log.into(),
            from: Some(from),
            limit: Some(EVENTS - from),
            ..Default::default()
        };
        let pages = EventsClient::new(link.clone()).read(request).await?.into_inner();
        let pages = pages.map(|page| Ok::<_, Status>(stream::iter(unpack(&page?.events)?).map(Ok)));
        Ok(pages.try_flatten().map_ok(|stored| (stored.position.0, stored.event)).boxed_local())
    };
    let read = async |from: u64, follows: bool| {
        scene.context().sleep_ms(if follows { scene.dice.pick(&[0, 40]) } else { 0 }).await;
        let (mut events, mut found) = (open(from, follows).await?, Vec::new());
        scene.context().sleep_ms(100).await;
        while let Some(event) = events.next().await {
            match (event, from + found.len() as u64) {
                (Err(status), next) if is_eviction(&status) && next < EVENTS => {
                    events = open(next, follows).await?
                }
                (Err(status), _) if is_eviction(&status) => break,
                (event, _) => found.push(event?),
            }
        }
        Played::Ok(found)
    };
    let ((first, second), third) =
        join(join(read(0, false), read(EVENTS - 6, false)), read(EVENTS - 6, true)).await;
    for (found, from) in [(first?, 0), (second?, EVENTS - 6), (third?, EVENTS - 6)] {
        let found = found.into_iter().map(|(position, found)| (position, found == bulk::event(position)));
        scene.same(Vec::from_iter(found), (from..EVENTS).map(|position| (position, true)).collect())?;
    }
    Ok(())
}

/// Whether the node has ended the call to take back its memory. In the middle of a message, tonic reports only the cut.
fn is_eviction(status: &Status) -> bool {
    match status.code() {
        tonic::Code::Unavailable => status.message().contains("max-response-bytes"),
        code => code == tonic::Code::Internal && status.message().starts_with("Unexpected EOF"),
    }
}
