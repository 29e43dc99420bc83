//! Axon's connector. It finds a node, sources, and appends under the marker in transactions of several messages, some
//! of which it abandons. Its reads are slow, and meet trims and changes of tags.

mod filter;
mod platform;
mod scheduler;
mod store;
pub(super) mod values;

use futures::channel::mpsc::unbounded;
use futures::future::{join_all, join4, join5};
use jepsen::history::{self, Append, Condition, Found, Outcome, Read, Refusal};
use quorlog_core::failure::{Failure, Reason};
use quorlog_proto::axon::control::platform_outbound_instruction::Request as Told;
use quorlog_proto::axon::control::platform_service_client::PlatformServiceClient;
use quorlog_proto::axon::control::{ClientIdentification, PlatformInboundInstruction};
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::axon::dcb::source_events_response::Result as Sourced;
use quorlog_proto::axon::dcb::{
    AppendEventsRequest, ConsistencyCondition, GetHeadRequest, SourceEventsRequest,
};

use super::dial::Link;
use super::retried::trial::attempt;
use super::streams::{self, Door};
use super::words::{self, vague_outcome};
use crate::runtime::within;
use crate::workload::{Checked, Client, Context, Log, Workload, broken, events, tags};

pub(super) const WORKLOAD: Workload = Workload {
    name: "axon",
    rare_paths: &["axon_abandoned", "axon_asked_to_reconnect"],
    run: |context| Box::pin(run(context)),
};

/// What else befalls the log.
#[derive(Clone, Copy, PartialEq)]
enum Upset {
    None,
    Trims,
    Retags,
}

async fn run(context: Context) -> Checked {
    let log = context.client().create_log("axon").await;
    let upset = context.dice.pick(&[Upset::None, Upset::Trims, Upset::Retags]);
    let deciders = join_all((0..2).map(|_| decide(context.client(), &log, upset)));
    let (decided, _, _, connected) = join4(
        deciders,
        follow(context.client(), &log),
        disturb(context.client(), &log, upset),
        platform::stay_connected(context.client(), &log),
    )
    .await;
    let filtered = connected? + filter::check(&context.dice)?;
    context.settled().await;
    let (prompt, _, stored, scheduled, greeted) = join5(
        streams::check_prompt(&context.client(), Door::Axon),
        context.drain(&log),
        attempt(&context, "axon-store", 100, store::script),
        attempt(&context, "axon-timers", 50, scheduler::script),
        attempt(&context, "axon-platform", 40, platform::script),
    )
    .await;
    decided.into_iter().chain([prompt, stored, scheduled, greeted, Ok(filtered)]).sum()
}

async fn disturb(client: Client, log: &Log, upset: Upset) {
    let mut in_doubt = 0;
    while upset != Upset::None && in_doubt < tags::MOST_IN_DOUBT && client.proceed().await {
        let result = match upset {
            Upset::Retags => tags::retag(&client, log).await,
            _ if client.dice.chance(20) => {
                client.trim(client.node(), log, client.dice.roll(..=log.head.get() / 2)).await.map(drop)
            }
            _ => Ok(()),
        };
        in_doubt += usize::from(matches!(result, Err(Failure::Unknown(_))));
    }
}

/// Finds a node that offers itself, and has an instruction acknowledged on its control stream.
async fn connect(client: &Client, log: &Log) -> Result<Option<Link>, jepsen::Violation> {
    let node = client.any_node();
    let link = client.link(node, &log.name);
    let mut platform = PlatformServiceClient::new(link.clone());
    let greeting = async {
        let offered =
            platform.get_platform_server(ClientIdentification::default()).await?.into_inner().primary;
        let hello = PlatformInboundInstruction { instruction_id: "hello".into(), request: None };
        let told = platform.open_stream(futures::stream::iter([hello])).await?.into_inner().message().await?;
        Ok((offered.map(|info| info.node_name), told.and_then(|told| told.request)))
    };
    match client.hear(greeting).await {
        Ok((name, Some(Told::Ack(ack))))
            if name == Some(node.to_string()) && ack.instruction_id == "hello" =>
        {
            Ok(Some(link))
        }
        Ok((_, Some(Told::RequestReconnect(_)))) | Err(_) => Ok(None),
        Ok(other) => broken("Axon's platform", format!("{node} answered a greeting with {other:?}")),
    }
}

async fn decide(client: Client, log: &Log, upset: Upset) -> Checked {
    let mut open = None;
    while client.proceed().await {
        let Some(link) = &open else {
            open = connect(&client, log).await?;
            continue;
        };
        if client.dice.chance(30) {
            check_head(&client, log).await?;
        }
        let (query, dice) = (client.draw_query(), &client.dice);
        // A trimmed log refuses a decision that reaches back to its start, which the history has no word for.
        let from = Some(client.draw_position(log).min(log.head.get()))
            .filter(|from| *from > 0 && (upset == Upset::Trims || dice.chance(30)));
        let decision = async {
            let mut condition = None;
            if (from.is_some() || upset != Upset::Trims) && dice.chance(70) {
                let marker =
                    source(&client, link, log, Read { query: query.clone(), from, ..Read::default() })
                        .await?;
                condition = Some(Condition {
                    query,
                    since: Some(dice.pick(&[marker, marker, marker / 2])).filter(|since| *since > 0),
                });
            }
            append(&client, link, log, Append { events: client.draw_events(), condition, session: None })
                .await
        };
        if decision.await.is_err_and(|failure| super::dial::is_passing(&failure)) {
            open = None;
        }
    }
    Ok(0)
}

/// Any node, even one that is cut off, must give a head that no client has seen passed.
async fn check_head(client: &Client, log: &Log) -> Checked {
    let (node, seen) = (client.any_node(), log.head.get());
    let mut store = DcbEventStoreClient::new(client.link(node, &log.name));
    match within(client.context.beats(1), store.get_head(GetHeadRequest {})).await {
        Some(Ok(head)) if head.get_ref().sequence < seen.cast_signed() => {
            broken("freshness", format!("{node} gave {:?} after a client had seen {seen}", head.get_ref()))
        }
        _ => Ok(0),
    }
}

/// Returns the consistency marker.
async fn source(client: &Client, link: &Link, log: &Log, read: Read) -> Result<u64, Failure> {
    let from_sequence = read.from.map_or(client.dice.pick(&[0, -1]), u64::cast_signed);
    let request =
        SourceEventsRequest { from_sequence, criterion: words::axon_criteria(&events::query(&read.query)) };
    let (id, mut pauses) = (client.invoke(log, read), 0..client.dice.pick(&[0, 0, 0, 2]));
    let reading = async {
        let mut responses =
            client.hear(DcbEventStoreClient::new(link.clone()).source(request)).await?.into_inner();
        let mut events = Vec::new();
        loop {
            if pauses.next().is_some() {
                client.context.sleep_ms(client.context.beats(2)).await;
            }
            match client.hear(responses.message()).await?.and_then(|response| response.result) {
                Some(Sourced::Event(event)) => {
                    let (position, event) = words::from_axon(Some(event));
                    events.push(client.identify(position, event));
                }
                Some(Sourced::ConsistencyMarker(head)) => {
                    return Ok(Found { events, head: head.cast_unsigned() });
                }
                None => return Reason::Invalid.refuse("a source ended with no marker"),
            }
        }
    };
    let found: Result<Found, Failure> = reading.await;
    client.complete(id, found.as_ref().map_or_else(vague_outcome, |found| Outcome::Ok(found.clone().into())));
    found.map(|found| found.head).inspect(|head| log.saw(*head))
}

async fn append(client: &Client, link: &Link, log: &Log, append: Append) -> Result<(), Failure> {
    let (requests, transaction) = unbounded();
    let mut messages: Vec<_> = (append.events.chunks(client.dice.pick(&[1, 4])))
        .map(|events| AppendEventsRequest {
            condition: None,
            event: events.iter().map(|event| words::axon_tagged(&events::event(event))).collect(),
        })
        .collect();
    let place = client.dice.below(messages.len());
    messages[place].condition = append.condition.as_ref().map(|condition| ConsistencyCondition {
        consistency_marker: condition.since.map_or(0, u64::cast_signed),
        criterion: words::axon_criteria(&events::query(&condition.query)),
    });
    messages.into_iter().for_each(|message| drop(requests.unbounded_send(message)));
    let (id, count) = (client.invoke(log, append.clone()), append.events.len() as i64);
    if client.dice.chance(8) {
        // With no half-close the transaction is never committed, whether its call is cancelled or its connection lost.
        client.context.passed("axon_abandoned");
        within(client.context.beats(1) / 4, DcbEventStoreClient::new(link.clone()).append(transaction)).await;
        client.complete(id, Outcome::Refused(Refusal::Unavailable));
        client.later(async move { drop(requests) });
        return Ok(());
    }
    drop(requests);
    let result =
        client.hear(DcbEventStoreClient::new(link.clone()).append(transaction)).await.and_then(|response| {
            let (first, response) = (response.get_ref().sequence_of_the_first_event, response.into_inner());
            if (response.transaction_size.into(), response.consistency_marker) != (count, first + count) {
                return Reason::Invalid.refuse(format!("{count} events were answered with {response:?}"));
            }
            log.saw((first + count).cast_unsigned());
            Ok(history::Appended { first: first.cast_unsigned() })
        });
    client
        .complete(id, result.as_ref().map_or_else(vague_outcome, |appended| Outcome::Ok((*appended).into())));
    result.map(drop)
}

/// Opens one `Stream` after another.
async fn follow(client: Client, log: &Log) {
    while client.proceed().await {
        let (query, from) = (
            client.draw_query(),
            client.dice.chance(70).then(|| client.draw_position(log).min(log.head.get())),
        );
        let (link, wanted) = (client.link(client.any_node(), &log.name), events::query(&query));
        let id = client.invoke(log, history::Subscribe { query, from });
        let opened = client.hear(streams::follow(Door::Axon, link, &log.name, &wanted, from)).await;
        let Ok(mut events) = opened.inspect_err(|failure| client.complete(id, vague_outcome(failure))) else {
            continue;
        };
        while client.context.has_faults()
            && !client.dice.chance(3)
            && let Ok((position, event)) = streams::next(&client, &mut events).await
        {
            let seen = vec![client.identify(position, event)];
            client.recorder(|recorder, now| recorder.deliver(now, id, seen, position + 1));
        }
    }
}
