//! The Rust client through the native door. Its retries and reconnections are inside each operation, so the
//! checkers hold it to storing once, reading one moment, and resuming a subscription with no gap.

use futures::future::{join, join_all};
use futures::stream;
use jepsen::history::{self, Found, OpId, Outcome, Seen};
use quorlog_core::model::{Position, StoredEvent};
use quorlog_net::client::{
    self, Append, Appended, Code, Error, Read, Subscribe, Subscription, WriterOptions,
};
use quorlog_net::wire::Wire;
use quorlog_net::wire::packed::pack_new;
use quorlog_proto::native::AppendRequest;
use quorlog_proto::native::append_answer::Answer;
use quorlog_proto::native::events_client::EventsClient;
use tonic::Response;

use super::streams::{self, Door};
use super::words::{outcome, vague_outcome};
use super::{replaced, scenes};
use crate::runtime::within;
use crate::workload::{Checked, Client, Context, Log, Workload, broken, events};

pub(super) const WORKLOAD: Workload =
    Workload { name: "native", rare_paths: &["read_resumed"], run: |context| Box::pin(run(context)) };

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("native").await;
    let contenders = join_all((0..2).map(|_| contend(context.client(), &log)));
    let (_, (in_order, subscriber)) =
        join(contenders, join(write_in_order(context.client(), &log), follow(context.client(), &log))).await;
    context.settled().await;
    let draining = async {
        let stored = context.drain(&log).await.unwrap_or_default();
        if let Some(subscriber) = subscriber {
            subscriber.finish(&stored).await;
        }
        Checked::Ok(
            in_order?
                + replaced::check(&context.client()).await?
                + streams::check_prompt(&context.client(), Door::Native).await?,
        )
    };
    let (drained, played) = join(draining, scenes::play(&context, scenes::NATIVE)).await;
    Ok(drained? + played?)
}

fn request(log: &Log, append: &history::Append) -> Append {
    let mut request = Append::from(Vec::from_iter(append.events.iter().map(events::event)));
    (request.condition, request.log_id) = (append.condition.as_ref().map(events::condition), Some(log.uid));
    request
}

fn seen(client: &Client, events: &[StoredEvent]) -> Vec<Seen> {
    let see = |stored: &StoredEvent| Seen {
        tags: Some(client.witness(stored).event.tags),
        ..client.identify(stored.position.0, stored.event.clone())
    };
    events.iter().map(see).collect()
}

fn complete_append(client: &Client, log: &Log, id: OpId, result: &Result<Appended, Error>) {
    client.complete(
        id,
        result.as_ref().map_or_else(outcome, |appended| {
            log.saw(appended.head.0);
            Outcome::Ok(history::Appended { first: appended.first.0 }.into())
        }),
    );
}

async fn contend(client: Client, log: &Log) {
    let native = client.native();
    while client.proceed().await {
        if client.dice.chance(10) {
            append_once(&client, log).await;
        } else if client.dice.chance(8) {
            append_on_a_stream(&client, log).await;
        } else if client.dice.chance(15) {
            decide(&client, &native, log).await;
        } else if client.dice.chance(60) {
            join_all((0..client.dice.pick(&[1, 1, 3])).map(|_| append(&client, &native, log))).await;
        } else if client.dice.chance(50) {
            read(&client, &client.brittle_native(), log).await;
        } else {
            read(&client, &native, log).await;
        }
    }
}

async fn append(client: &Client, native: &client::Client, log: &Log) {
    let append = client.draw_append(log);
    let id = client.invoke(log, append.clone());
    complete_append(client, log, id, &native.append(&log.name, request(log, &append)).await);
}

fn invoke_plain(client: &Client, log: &Log) -> (OpId, AppendRequest) {
    let append = client.draw_append(log);
    let Append { events, condition, .. } = request(log, &append);
    let request = AppendRequest {
        log: log.name.clone(),
        events: pack_new(&events),
        condition: condition.into_wire(),
        ..AppendRequest::default()
    };
    (client.invoke(log, append), request)
}

/// A few appends on a stream, which a request that is far too large may end. However the node ends it, the appends
/// that it has not answered have stored nothing.
async fn append_on_a_stream(client: &Client, log: &Log) {
    let (ids, mut requests): (Vec<_>, Vec<_>) =
        (0..client.dice.roll(1..=3)).map(|_| invoke_plain(client, log)).unzip();
    let too_large = || AppendRequest { log: "l".repeat(2 << 20), ..AppendRequest::default() };
    requests.extend(client.dice.chance(40).then(too_large));
    let mut service = EventsClient::new(client.link(client.any_node(), ""));
    let mut answers =
        client.hear(service.append_stream(stream::iter(requests))).await.map(Response::into_inner);
    for id in ids {
        let answer = match &mut answers {
            Ok(answers) => client.hear(answers.message()).await,
            Err(failure) => Err(failure.clone()),
        };
        let ending = match answer.map(|answer| answer.and_then(|answer| answer.answer)) {
            Ok(Some(Answer::Appended(appended))) => {
                Outcome::Ok(history::Appended { first: appended.first }.into())
            }
            Ok(Some(Answer::Error(error))) if error.code() == Code::ConditionNotMet => {
                Outcome::Refused(history::Refusal::Conflict { position: None })
            }
            Ok(_) => Outcome::Unknown,
            Err(failure) => {
                let is_refusal = failure.reason().is_some();
                answers = Err(failure);
                if is_refusal { Outcome::Refused(history::Refusal::Unavailable) } else { Outcome::Unknown }
            }
        };
        client.complete(id, ending);
    }
}

/// The call that any gRPC client can make, with no session and no retry.
async fn append_once(client: &Client, log: &Log) {
    let (id, request) = invoke_plain(client, log);
    let result = client.hear(EventsClient::new(client.link(client.any_node(), "")).append(request)).await;
    let appended =
        result.map(|response| Outcome::Ok(history::Appended { first: response.get_ref().first }.into()));
    client.complete(id, appended.unwrap_or_else(|failure| vague_outcome(&failure)));
}

/// A decision that is stored must have seen every match before it.
async fn decide(client: &Client, native: &client::Client, log: &Log) {
    let (query, event, mut last_seen) = (client.draw_query(), client.draw_event(), None);
    let id =
        client.invoke(log, history::Append { events: vec![event.clone()], ..history::Append::default() });
    let decision = native
        .decide(&log.name, &events::query(&query), |seen: &[StoredEvent]| {
            last_seen = seen.last().map(|stored| stored.position.0);
            Ok::<_, Error>(vec![events::event(&event)])
        })
        .await;
    match decision {
        Err(error) if error.conflict().is_some() => {
            client.complete(id, Outcome::Refused(history::Refusal::Unavailable))
        }
        Err(error) => client.complete(id, outcome(&error)),
        Ok(appended) => {
            let appended = appended.expect("every decision has an event");
            complete_append(client, log, id, &Ok(appended));
            let Some(from) = appended.first.0.checked_sub(1) else { return };
            let before = history::Read { query, from: Some(from), limit: Some(1), backwards: true };
            if let Ok(found) = client.scan(client.node(), log, before).await
                && found.events.first().map(|seen| seen.position) != last_seen
            {
                let message = format!(
                    "{id} rests on the matches up to {last_seen:?}, and {:?} came before it",
                    found.events
                );
                client.context.world.check("decisions", Err(message));
            }
        }
    }
}

async fn read(client: &Client, native: &client::Client, log: &Log) {
    let read = client.draw_read(log);
    let history::Read { from, limit, backwards, .. } = read;
    let request = Read {
        query: events::query(&read.query),
        from: from.map(Position),
        limit,
        backwards,
        log_id: Some(log.uid),
        ..Default::default()
    };
    let id = client.invoke(log, read);
    // A slow reader's node can fail between two batches, and it must go on from another.
    let pause_ms = client.dice.pick(&[0, 0, client.context.beats(2)]);
    let result = async {
        let reader = native.read(&log.name, request).await?;
        client.context.sleep_ms(pause_ms).await;
        reader.all().await
    }
    .await;
    let found = |all: &client::Selection| Found { events: seen(client, &all.events), head: all.head.0 };
    client.complete(id, result.as_ref().map_or_else(outcome, |all| Outcome::Ok(found(all).into())));
}

/// Sends bursts down one writer, and checks that they are stored in the order sent.
async fn write_in_order(client: Client, log: &Log) -> Checked {
    let (native, mut open, mut checked) = (client.native(), None, 0);
    while client.proceed().await {
        let Some(writer) = &mut open else {
            open = native.writer(&log.name, WriterOptions::default()).await.ok();
            continue;
        };
        let mut sent = Vec::new();
        for _ in 0..client.dice.roll(1..=3) {
            let append = history::Append { events: vec![client.draw_event()], ..history::Append::default() };
            sent.push((client.invoke(log, append.clone()), writer.send(request(log, &append)).await));
        }
        let mut last = None;
        for (id, pending) in sent {
            let result = async { pending?.await }.await;
            complete_append(&client, log, id, &result);
            match result {
                Ok(appended) if last.replace(appended.first) > Some(appended.first) => {
                    return broken(
                        "a writer's order",
                        format!("{id} was stored before the append that it followed"),
                    );
                }
                Ok(_) => checked += 1,
                Err(_) => open = None,
            }
        }
    }
    Ok(checked)
}

struct Subscriber {
    client: Client,
    id: OpId,
    subscription: Subscription,
}

/// Takes out one subscription after another, and returns the last if it is still open.
async fn follow(client: Client, log: &Log) -> Option<Subscriber> {
    let (native, mut open) = (client.native(), None::<Subscriber>);
    while client.proceed().await {
        match &mut open {
            Some(subscriber) if !client.dice.chance(5) => subscriber.receive().await,
            _ => {
                let (query, from) =
                    (client.draw_query(), client.dice.chance(70).then(|| client.draw_position(log)));
                let request = Subscribe {
                    query: events::query(&query),
                    from: from.map(Position),
                    log_id: Some(log.uid),
                    ..Default::default()
                };
                let id = client.invoke(log, history::Subscribe { query, from });
                let started = native.subscribe(&log.name, request).await;
                let started = started.inspect_err(|error| client.complete(id, outcome(error)));
                open =
                    started.ok().map(|subscription| Subscriber { client: client.clone(), id, subscription });
            }
        }
    }
    open
}

impl Subscriber {
    /// Waits a while for events. A subscription loses nothing by failing or by being cancelled.
    async fn receive(&mut self) {
        if let Some(Ok(events)) = within(self.client.context.beats(4), self.subscription.next()).await {
            let (seen, next) =
                (seen(&self.client, &events), self.subscription.rest().from.unwrap_or_default());
            self.client.recorder(|recorder, now| recorder.deliver(now, self.id, seen, next.0));
        }
    }

    /// Waits for the last match in the log. If the node never wakes it, the run runs out of time.
    async fn finish(mut self, stored: &[StoredEvent]) {
        let last = stored.iter().rfind(|stored| self.subscription.rest().query.matches(&stored.event));
        while last.is_some_and(|last| self.subscription.rest().from <= Some(last.position)) {
            self.receive().await;
            self.client.back_off().await;
        }
    }
}
