//! Ensign's clients. Publishers keep many events in flight, never send one twice, and half-close. A subscriber
//! follows the head, and a reader asks in EnSQL.

mod ensql;
mod login;
mod publishing;
mod selecting;
mod shapes;
mod topics;

use std::collections::VecDeque;

use futures::channel::mpsc::unbounded;
use futures::future::{join3, try_join_all, try_join3, try_join4};
use futures::{StreamExt, TryStreamExt};
use jepsen::history::{self, Append, Found, OpId, Outcome, Read};
use quorlog_core::failure::Failure;
use quorlog_core::model::Query;
use quorlog_core::read::Budget;
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::publisher_reply::Embed as Told;
use quorlog_proto::ensign::publisher_request::Embed as Said;
use quorlog_proto::ensign::{self, OpenStream, PublisherRequest, nack};

use super::retried::trial::attempt;
use super::streams::{self, Door};
use super::words::{self, vague_outcome};
use crate::runtime::unless;
use crate::workload::{Checked, Client, Context, Log, Workload, broken, events};
use crate::world::Stage;

pub(super) const WORKLOAD: Workload =
    Workload { name: "ensign", rare_paths: &["ensign_closed"], run: |context| Box::pin(run(context)) };

const PROMISE: &str = "Ensign's streams";

/// An event's operation and its id.
type Sent = (OpId, u64);

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("ensign").await;
    let publishers = try_join_all((0..2).map(|_| publish(context.client(), &log)));
    let (published, followed, _) =
        try_join3(publishers, follow(context.client(), &log), query(context.client(), &log)).await?;
    context.settled().await;
    let scripts = try_join4(
        attempt(&context, "ensign-publishing", 70, publishing::script),
        attempt(&context, "ensign-selecting", 70, selecting::script),
        attempt(&context, "ensign-topics", 60, topics::script),
        attempt(&context, "ensign-login", 50, login::script),
    );
    let (prompt, _, scripted) =
        join3(streams::check_prompt(&context.client(), Door::Ensign), context.drain(&log), scripts).await;
    scripted?;
    Ok(prompt? + ensql::check(&context.dice)? + followed + published.iter().sum::<usize>())
}

async fn publish(client: Client, log: &Log) -> Checked {
    let mut checked = 0;
    while client.proceed().await {
        let (mut in_flight, mut acked) = (VecDeque::new(), Vec::new());
        if let Ok(verdict) = stream(&client, log, &mut in_flight, &mut acked).await {
            verdict?;
        }
        in_flight.into_iter().for_each(|(operation, _)| client.complete(operation, Outcome::Unknown));
        checked += locate(&client, log, &acked).await?;
    }
    Ok(checked)
}

/// One stream of a few bursts.
async fn stream(
    client: &Client,
    log: &Log,
    in_flight: &mut VecDeque<Sent>,
    acked: &mut Vec<Sent>,
) -> Result<Checked, Failure> {
    let (requests, receiver) = unbounded();
    let send = |said| drop(requests.unbounded_send(PublisherRequest { embed: Some(said) }));
    send(Said::OpenStream(OpenStream { topics: vec![log.name.clone()], ..OpenStream::default() }));
    let mut replies = client
        .hear(EnsignClient::new(client.link(client.any_node(), "")).publish(receiver))
        .await?
        .into_inner();
    let mut next =
        async || Ok::<_, Failure>(client.hear(replies.message()).await?.and_then(|reply| reply.embed));
    let ready = match next().await {
        Ok(Some(Told::Ready(ready))) => ready,
        // go-ensign would never open another.
        Err(refusal @ Failure::Refused(_))
            if ["quorum", "stopping"].iter().any(|word| refusal.to_string().contains(word)) =>
        {
            return Ok(broken(PROMISE, format!("a stream was refused as it opened: {refusal}")));
        }
        Err(failure) => return Err(failure),
        Ok(_) => return Ok(broken(PROMISE, "a stream did not begin with Ready")),
    };
    let mut sent = 0;
    for bursts_left in (0..client.dice.roll(1..=3)).rev() {
        for _ in 0..client.dice.roll(1..=4) {
            let event = history::Event { tags: Vec::new(), ..client.draw_event() };
            let mut wrapper = words::ensign_wrapper(&events::event(&event), event.id);
            wrapper.topic_id =
                ready.topics.get(&log.name).cloned().filter(|_| client.dice.chance(70)).unwrap_or_default();
            in_flight.push_back((
                client.invoke(log, Append { events: vec![event.clone()], ..Append::default() }),
                event.id,
            ));
            send(Said::Event(wrapper));
            sent += 1;
        }
        if bursts_left == 0 {
            requests.close_channel();
        }
        while let Some(&(operation, id)) = in_flight.front() {
            match next().await? {
                Some(Told::Ack(ack)) if ack.id == id.to_be_bytes()[..] => acked.push((operation, id)),
                Some(Told::Nack(nack)) if nack.id == id.to_be_bytes()[..] => {
                    client.complete(operation, nacked(&nack))
                }
                other => {
                    return Ok(broken(
                        PROMISE,
                        format!("{operation} was due an answer, and the stream gave {other:?}"),
                    ));
                }
            }
            in_flight.pop_front();
        }
    }
    Ok(match next().await? {
        Some(Told::CloseStream(counts)) if (counts.events, counts.acks) == (sent, acked.len() as u64) => {
            client.context.passed("ensign_closed");
            Ok(0)
        }
        other => broken(
            PROMISE,
            format!("after {sent} events and {} acks, a stream ended with {other:?}", acked.len()),
        ),
    })
}

/// One code stands for both a refusal and an unknown outcome, and only the words tell them apart.
fn nacked(nack: &ensign::Nack) -> Outcome {
    match nack.code() {
        nack::Code::ConsensusFailure if nack.error.contains("nothing was stored") => {
            Outcome::Refused(history::Refusal::Unavailable)
        }
        nack::Code::ConsensusFailure | nack::Code::Internal => Outcome::Unknown,
        _ => Outcome::Refused(history::Refusal::Unexpected(nack.error.clone())),
    }
}

/// An ack names no position, so this finds where one stream's events are. They must be in the order sent.
async fn locate(client: &Client, log: &Log, acked: &[Sent]) -> Checked {
    if acked.is_empty() {
        return Ok(0);
    }
    let stored = loop {
        match client
            .read(client.node())
            .await
            .and_then(|view| log.scan(view, &Read::default(), Budget { events: 1000, bytes: usize::MAX }))
        {
            Ok((stored, _)) => break stored,
            Err(_) => client.back_off().await,
        }
    };
    let mut rest = stored.into_iter().map(|stored| client.identify(stored.position.0, stored.event));
    for &(operation, id) in acked {
        let Some(seen) = rest.find(|seen| seen.id == id) else {
            return broken(
                PROMISE,
                format!(
                    "{operation} was acknowledged, and is lost or is before an earlier event of its stream"
                ),
            );
        };
        log.saw(seen.position + 1);
        client.complete(operation, Outcome::Ok(history::Appended { first: seen.position }.into()));
    }
    Ok(acked.len())
}

/// A subscription starts at the head as it is during its opening, and misses nothing from there.
async fn follow(client: Client, log: &Log) -> Checked {
    let mut checked = 0;
    while client.proceed().await {
        let (link, head_before) = (client.link(client.any_node(), ""), log.head.get());
        let Ok(mut events) =
            client.hear(streams::follow(Door::Ensign, link, &log.name, &Query::default(), None)).await
        else {
            continue;
        };
        let head_after = client
            .read(client.node())
            .await
            .ok()
            .and_then(|view| view.span(log.uid.log))
            .map_or(u64::MAX, |span| span.head.0);
        let (mut expected, is_patient) = (head_before..=head_after, client.dice.chance(25));
        // A patient subscriber sits out the loss of a quorum, after which its node must go on where it was.
        let mut next = async || {
            if is_patient {
                return unless(client.context.world.reached(Stage::Majority), events.next()).await??.ok();
            }
            streams::next(&client, &mut events).await.ok().filter(|_| !client.dice.chance(3))
        };
        while client.context.has_faults()
            && let Some((position, event)) = next().await
        {
            if !expected.contains(&client.identify(position, event).position) {
                return broken(
                    PROMISE,
                    format!("a subscriber was due one of {expected:?}, and was sent {position}"),
                );
            }
            (expected, checked) = (position + 1..=position + 1, checked + 1);
        }
    }
    Ok(checked)
}

async fn query(client: Client, log: &Log) -> Checked {
    while client.proceed().await {
        if !client.dice.chance(25) {
            continue;
        }
        let from = client.draw_position(log).min(log.head.get());
        let id = client.invoke(log, Read { from: Some(from), ..Read::default() });
        let request = ensign::Query {
            query: format!("SELECT * FROM {} OFFSET {from}", log.name),
            ..Default::default()
        };
        let reading = async {
            EnsignClient::new(client.link(client.any_node(), ""))
                .en_sql(request)
                .await?
                .into_inner()
                .try_collect::<Vec<_>>()
                .await
        };
        let found = client.hear(reading).await.map(|wrappers| {
            let events: Vec<_> = wrappers
                .into_iter()
                .map(words::from_ensign)
                .map(|(position, event)| client.identify(position, event))
                .collect();
            Found { head: events.last().map_or(from, |last| last.position + 1), events }
        });
        client.complete(
            id,
            found.map_or_else(|failure| vague_outcome(&failure), |found| Outcome::Ok(found.into())),
        );
    }
    Ok(0)
}
