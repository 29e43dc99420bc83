//! The plain HTTP routes, as a script with no library uses them.
//!
//! A keyed post is one operation of the history, however often and to whichever nodes it is sent. So the checkers
//! hold it to being stored once, and to never conflicting with itself. A follower resumes by the last id it has seen.

use futures::future::{join, join_all, join3};
use jepsen::Violation;
use jepsen::history::{self, Found, OpId, Outcome, Refusal, Seen};
use quorlog_core::model::{Event, Position, StoredEvent};
use quorlog_net::text::event::EventJson;
use serde_json::{Value, json};

use super::scenes;
use super::web::{KEEP_ALIVE_MS, Request, Response, field};
use crate::machine::CLIENT_PORT;
use crate::runtime::within;
use crate::tier::{End, Wire};
use crate::workload::{Checked, Client, Context, Log, Workload, broken, events};

pub(super) const WORKLOAD: Workload = Workload {
    name: "http",
    rare_paths: &["key_repeated", "key_expired"],
    run: |context| Box::pin(run(context)),
};

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("http").await;
    let contenders = join_all((0..3).map(|_| contend(context.client(), &log)));
    let (checked, follower) = join(contenders, follow(context.client(), &log)).await;
    context.settled().await;
    // A long wait costs little with one node.
    let waits = context.dice.chance(25) || context.members().len() == 1;
    let silence = scenes::play(&context, if waits { scenes::KEEP_ALIVE } else { &[] });
    let verdicts = join3(follower.finish(&log, waits), silence, scenes::play(&context, scenes::HTTP)).await;
    checked.into_iter().chain(<[_; 3]>::from(verdicts)).sum()
}

/// Sends a request to any node.
async fn send(client: &Client, request: &Request) -> Option<Response<Wire>> {
    let world = &client.context.world;
    let end = End { world: world.clone(), process: None, dice: client.dice.clone() };
    request.send(end.connect(world.machines[client.any_node().0].address(CLIENT_PORT)).await.ok()?).await
}

/// The status and the JSON of an answer that has come whole and in time.
async fn call(client: &Client, request: &Request) -> Option<(u16, Value)> {
    let exchange = async {
        let mut response = send(client, request).await?;
        Some((response.status, serde_json::from_slice(&response.bytes().await?).ok()?))
    };
    within(client.context.beats(client.dice.pick(&[1, 4])), exchange).await.flatten()
}

/// The routes take one criterion.
fn narrowed(mut query: history::Query) -> history::Query {
    query.criteria.resize_with(1, Default::default);
    query
}

fn path(log: &Log, query: &history::Query) -> String {
    let history::Criterion { tags, types } = &query.criteria[0];
    let parameters =
        tags.iter().map(|tag| format!("&tag={tag}")).chain(types.iter().map(|it| format!("&type={it}")));
    format!("/api/v1/logs/{}/events?{}", log.name, parameters.collect::<String>())
}

fn seen(client: &Client, mut json: Value) -> Seen {
    let position = json["position"].as_u64().expect("a served event has a position");
    json.as_object_mut().expect("it has a member").remove("committed_ms");
    let json: EventJson = serde_json::from_value(json).expect("it has the form of an export");
    let event = Event::try_from(json).expect("it has the form of an export");
    let stored = StoredEvent { position: Position(position), event, ..StoredEvent::default() };
    Seen { tags: Some(client.witness(&stored).event.tags), ..client.identify(position, stored.event) }
}

async fn contend(client: Client, log: &Log) -> Checked {
    let mut checked = 0;
    while client.proceed().await {
        if client.dice.chance(70) {
            checked += post(&client, log).await?;
        } else {
            read(&client, log).await;
        }
    }
    Ok(checked)
}

/// What one try says of itself.
fn outcome(client: &Client, answer: Option<(u16, Value)>) -> Outcome {
    let Some((status, json)) = answer else { return Outcome::Unknown };
    match status {
        200 => {
            Outcome::Ok(history::Appended { first: json["first"].as_u64().expect("it says where") }.into())
        }
        409 => Outcome::Refused(Refusal::Conflict { position: json["position"].as_u64() }),
        422 if json["code"] == "failed_precondition" && client.context.starts_in_old_format() => {
            Outcome::Refused(Refusal::Unavailable)
        }
        500 | 503 => Outcome::Refused(Refusal::Unavailable),
        504 => Outcome::Unknown,
        _ => Outcome::Refused(Refusal::Unexpected(json.to_string())),
    }
}

async fn post(client: &Client, log: &Log) -> Checked {
    let mut append = client.draw_append(log);
    let mut body = json!({ "events": Vec::from_iter(append.events.iter().map(|it| EventJson::from(events::event(it)))) });
    if let Some(condition) = &mut append.condition {
        condition.query = narrowed(condition.query.clone());
        let history::Criterion { tags, types } = &condition.query.criteria[0];
        body["unless"] = json!({ "tags": tags, "types": types, "since": condition.since });
    }
    let request = Request::new(format!("POST /api/v1/logs/{}/events", log.name))
        .header("idempotency-key", append.events[0].id)
        .body(body.to_string());
    // A key that expires within the run makes no retry safe.
    let may_retry = !client.context.world.plan.sessions_expire();
    let (id, mut is_in_doubt) = (client.invoke(log, append), false);
    let mut ending = Outcome::Unknown;
    for _ in 0..if may_retry { 4 } else { 1 } {
        ending = outcome(client, call(client, &request).await);
        is_in_doubt |= ending == Outcome::Unknown;
        match ending {
            Outcome::Refused(Refusal::Unavailable) if is_in_doubt => ending = Outcome::Unknown,
            Outcome::Refused(Refusal::Unavailable) | Outcome::Unknown => {}
            _ => break,
        }
    }
    client.complete(id, ending.clone());
    let Outcome::Ok(history::Reply::Append(appended)) = &ending else { return Ok(0) };
    log.saw(appended.first + 1);
    if !may_retry || client.dice.chance(50) {
        return Ok(0);
    }
    check_repeat(id, &ending, &outcome(client, call(client, &request).await))
}

fn check_repeat(id: OpId, first: &Outcome, again: &Outcome) -> Result<usize, Violation> {
    match again {
        Outcome::Unknown | Outcome::Refused(Refusal::Unavailable) => Ok(0),
        _ if again == first => Ok(1),
        _ => broken("idempotency keys", format!("{id} got {first:?}, and with the same key {again:?}")),
    }
}

/// Follows `next` from page to page, each on any node, and keeps what the first page's moment had.
async fn read(client: &Client, log: &Log) {
    let read = history::Read { query: narrowed(client.draw_query()), ..client.draw_read(log) };
    let (id, mut from, mut found) = (client.invoke(log, read.clone()), read.from, None::<Found>);
    let wanted = read.limit.map_or(usize::MAX, |limit| limit as usize);
    loop {
        let start = from.map(|from| format!("&from={from}")).unwrap_or_default();
        let limit = client.dice.pick(&[1, 3, 100]);
        let line =
            format!("GET {}&backwards={}&limit={limit}{start}", path(log, &read.query), read.backwards);
        let mut page = match call(client, &Request::new(line)).await {
            Some((200, page)) => page,
            failed => return client.complete(id, outcome(client, failed)),
        };
        let Found { events, head } = found.get_or_insert(Found {
            events: Vec::new(),
            head: page["head"].as_u64().expect("a page has a head"),
        });
        let served = page["events"].as_array_mut().expect("a page has events").drain(..);
        events.extend(served.map(|json| seen(client, json)).filter(|seen| seen.position < *head));
        events.truncate(wanted);
        from = page["next"].as_u64().filter(|next| next < head && events.len() < wanted);
        if from.is_none() {
            return client.complete(id, Outcome::Ok(found.expect("there was a page").into()));
        }
    }
}

struct Follower {
    client: Client,
    id: OpId,
    query: history::Query,
    next: u64,
    last_id: Option<String>,
    stream: Option<Response<Wire>>,
}

async fn follow(client: Client, log: &Log) -> Follower {
    let query = narrowed(client.draw_query());
    let id = client.invoke(log, history::Subscribe { query: query.clone(), from: Some(0) });
    let mut follower = Follower { client, id, query, next: 0, last_id: None, stream: None };
    while follower.client.proceed().await {
        follower.receive(log).await;
    }
    follower
}

impl Follower {
    /// Takes the last match in the log, and if it `waits`, the comments of a quiet stream.
    async fn finish(mut self, log: &Log, waits: bool) -> Checked {
        let stored = self.client.context.drain(log).await.unwrap_or_default();
        let last = stored.iter().rfind(|stored| events::query(&self.query).matches(&stored.event));
        while last.is_some_and(|last| self.next <= last.position.0) {
            self.receive(log).await;
        }
        if waits {
            self.wait_in_silence(log).await;
        }
        if self.next > stored.len() as u64 {
            return broken(
                "subscription",
                format!("a follower of {} events was told to go on from {}", stored.len(), self.next),
            );
        }
        Ok(0)
    }

    /// Takes one message. It hangs up after a silence, and now and then for no reason.
    async fn receive(&mut self, log: &Log) {
        self.stream.take_if(|_| self.client.dice.chance(10));
        self.receive_within(log, self.client.context.beats(4)).await;
    }

    /// Takes the comment that opens a stream, and the one that keeps it alive.
    async fn wait_in_silence(&mut self, log: &Log) {
        self.stream = None;
        for _ in 0..2 {
            self.receive_within(log, KEEP_ALIVE_MS + 1000).await;
        }
    }

    async fn receive_within(&mut self, log: &Log, patience_ms: u64) {
        let (client, stream) = (&self.client, self.stream.take());
        let request = Request::new(format!("GET {}&follow=true&from=0", path(log, &self.query)))
            .header("last-event-id", self.last_id.as_deref().unwrap_or_default());
        let message = async {
            let mut stream = match stream {
                Some(stream) => stream,
                None => send(client, &request).await.filter(|response| response.status == 200)?,
            };
            Some((stream.message().await?, stream))
        };
        let Some((message, stream)) = within(patience_ms, message).await.flatten() else {
            return client.back_off().await;
        };
        self.stream = Some(stream);

        let Some(id) = field(&message, "id") else { return };
        let data = field(&message, "data")
            .map(|json| seen(client, serde_json::from_str(json).expect("data is JSON")));
        self.next = 1 + id
            .split_once('@')
            .and_then(|(last, _)| last.parse::<u64>().ok())
            .expect("an id has a position");
        self.last_id = Some(id.to_owned());
        client.recorder(|recorder, now| recorder.deliver(now, self.id, Vec::from_iter(data), self.next));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_that_is_stored_again_or_conflicts_with_itself_is_caught() {
        let at = |first| Outcome::Ok(history::Appended { first }.into());
        let conflict = Outcome::Refused(Refusal::Conflict { position: Some(3) });
        let verdicts = [at(3), Outcome::Unknown, at(4), conflict]
            .map(|again| check_repeat(OpId(0), &at(3), &again).ok());
        assert_eq!(verdicts, [Some(1), Some(0), None, None]);
    }
}
