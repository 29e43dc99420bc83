//! Endless reads through each door, and the checker that a calm cluster wakes them at once.

use futures::channel::mpsc::unbounded;
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use quorlog_core::append::Append;
use quorlog_core::failure::Failure;
use quorlog_core::model::{Criterion, Event, Query, Tag};
use quorlog_net::wire::{Wire, packed};
use quorlog_proto::axon::dcb::StreamEventsRequest;
use quorlog_proto::axon::dcb::dcb_event_store_client::DcbEventStoreClient;
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::{SubscribeRequest, Subscription, subscribe_reply, subscribe_request};
use quorlog_proto::native;
use quorlog_proto::native::events_client::EventsClient;
use tonic::Status;

use super::dial::Link;
use super::words;
use crate::runtime::within;
use crate::workload::{Checked, Client, broken};

/// A commit or two, on the slowest disks of a plan. The server's own clocks tick once a second.
pub(super) const PROMPT_MS: u64 = 500;

/// One delivery can be slow for another reason, such as damage that a node meets only now.
pub(super) const PROBES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Door {
    Native,
    Axon,
    Ensign,
}

impl Door {
    pub const ALL: [Self; 3] = [Self::Native, Self::Axon, Self::Ensign];
}

/// Each event with its position.
pub(super) type Events = LocalBoxStream<'static, Result<(u64, Event), Status>>;

/// The matches of `query` from `from` on. Ensign knows neither, and gives all that is appended once it has answered.
pub(super) async fn follow(
    door: Door,
    link: Link,
    log: &str,
    query: &Query,
    from: Option<u64>,
) -> Result<Events, Status> {
    Ok(match door {
        Door::Native => {
            let request = native::SubscribeRequest {
                log: log.into(),
                query: Some(query.clone().into_wire()),
                from,
                ..Default::default()
            };
            let pages = EventsClient::new(link).subscribe(request).await?.into_inner();
            let pages = pages.map(|page| {
                Ok::<_, Status>(
                    stream::iter(packed::unpack(&page?.events)?)
                        .map(|stored| Ok((stored.position.0, stored.event))),
                )
            });
            pages.try_flatten().boxed_local()
        }
        Door::Axon => {
            let request = StreamEventsRequest {
                from_sequence: from.map_or(-1, u64::cast_signed),
                criterion: words::axon_criteria(query),
            };
            let responses = DcbEventStoreClient::new(link).stream(request).await?.into_inner();
            responses.map_ok(|response| words::from_axon(response.event)).boxed_local()
        }
        Door::Ensign => {
            let subscription = Subscription { topics: vec![log.into()], ..Subscription::default() };
            let first =
                SubscribeRequest { embed: Some(subscribe_request::Embed::Subscription(subscription)) };
            let (requests, said) = unbounded();
            drop(requests.unbounded_send(first));
            let mut replies = EnsignClient::new(link).subscribe(said).await?.into_inner();
            replies.message().await?;
            let event = |reply: quorlog_proto::ensign::SubscribeReply| match reply.embed {
                Some(subscribe_reply::Embed::Event(wrapper)) => Ok(words::from_ensign(wrapper)),
                other => Err(Status::internal(format!("a subscription gave {other:?}"))),
            };
            // A call whose requests never end would keep its connection after its reader has gone.
            replies
                .map(move |reply| {
                    let _open = &requests;
                    event(reply?)
                })
                .boxed_local()
        }
    })
}

/// The next event, or why there is none.
pub(super) async fn next(client: &Client, events: &mut Events) -> Result<(u64, Event), Failure> {
    client
        .hear(async { events.next().await.unwrap_or(Err(Status::internal("an endless stream ended"))) })
        .await
}

/// In a settled cluster, appends events that a waiting subscriber of `door` must get at once.
pub(super) async fn check_prompt(client: &Client, door: Door) -> Checked {
    let (dice, log) = (&client.dice, client.create_log(&format!("{door:?} wake-ups")).await);
    let tags = vec![Tag::new("colour", "red"), Tag::new("shape", "round")];
    let criterion = Criterion {
        tags: tags[..dice.below(3)].to_vec(),
        kinds: Vec::from_iter(dice.chance(50).then(|| "wanted".into())),
    };
    let other = Criterion { tags: vec![Tag::new("colour", "none")], kinds: Vec::new() };
    let query = Query { criteria: dice.shuffled([criterion, other]) };
    let mut slow = 0;
    while slow < PROBES {
        let Ok(mut events) = client
            .hear(follow(
                door,
                client.link(client.any_node(), &log.name),
                &log.name,
                &query,
                Some(log.head.get()),
            ))
            .await
        else {
            client.back_off().await;
            continue;
        };
        client.context.sleep_ms(50).await;
        // So many events in one append raise one signal for all.
        let mut batch = vec![Event::default(); dice.pick(&[0, 0, 100])];
        batch.push(Event { kind: "wanted".into(), tags: tags.clone(), ..Event::default() });
        let Ok(quorlog_core::Outcome::Appended(appended)) =
            client.write(client.any_node(), Append::new(log.target(), batch)).await
        else {
            continue;
        };
        log.saw(appended.head.0);
        match within(PROMPT_MS, events.next()).await {
            Some(Some(Ok(_))) => return Ok(1),
            Some(_) => {}
            None => slow += 1,
        }
    }
    broken(
        "prompt delivery",
        format!(
            "a subscriber of the {door:?} door to {query:?} was not woken within {PROMPT_MS} ms, {PROBES} times"
        ),
    )
}
