//! Ensign's clients. A publisher sends a burst down a stream, half-closes it, and never sends an event twice. A
//! subscriber follows the head, and opens another stream when its own breaks.

use std::cell::RefCell;

use futures::future::{join, join_all};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::{
    self, EventWrapper, OpenStream, PublisherRequest, SubscribeRequest, Subscription, publisher_reply,
    publisher_request, subscribe_reply, subscribe_request,
};
use tokio::time::timeout;
use tonic::Status;

use super::calls::stored;
use super::context::{CALL_LIMIT, insist};
use super::{Checked, Context, promised};
use crate::harness::invariants::{self, Burst};
use crate::history::Seen;

const LOG: &str = "ensign";
const PUBLISHERS: usize = 2;

pub(super) async fn run(context: &Context<'_>) -> Checked {
    let (client, bursts) = (context.client(), RefCell::new(Vec::new()));
    insist(|| client.writer(LOG, Default::default())).await;
    let publishers = join_all((0..PUBLISHERS).map(|_| async {
        while context.proceed().await {
            let mut burst = Burst::of((0..context.roll(1..6)).map(|_| context.event().id));
            drop(timeout(CALL_LIMIT / 2, publish(context, &mut burst)).await);
            _ = context.count(if burst.acked.len() == burst.sent.len() { Ok(()) } else { Err(()) });
            bursts.borrow_mut().push(burst);
        }
    }));
    let subscriber = async {
        let mut streams = Vec::new();
        while context.proceed().await {
            let mut seen = Vec::new();
            drop(timeout(2 * CALL_LIMIT, subscribe(context, &mut seen)).await);
            streams.push(seen);
        }
        streams
    };
    let (_, streams) = join(publishers, subscriber).await;
    context.settle().await;
    let check = |copy: &quorlog_net::client::Selection| {
        let log = Vec::from_iter(copy.events.iter().map(stored));
        promised("Ensign's streams", LOG, invariants::published(&log, &bursts.borrow(), &streams))
    };
    context.copies(LOG).await.iter().map(check).sum()
}

async fn publish(context: &Context<'_>, burst: &mut Burst) -> Result<(), Status> {
    use publisher_request::Embed as Said;
    let events = burst.sent.iter().map(|id| {
        let event =
            ensign::Event { data: id.to_string().into(), ..Default::default() }.encode_to_vec().into();
        Said::Event(EventWrapper { event, local_id: id.to_string().into(), ..Default::default() })
    });
    let first = Said::OpenStream(OpenStream { topics: vec![LOG.into()], ..Default::default() });
    let requests =
        Vec::from_iter([first].into_iter().chain(events).map(|said| PublisherRequest { embed: Some(said) }));
    let mut replies =
        EnsignClient::new(context.channel()).publish(stream::iter(requests)).await?.into_inner();
    while let Some(reply) = replies.try_next().await? {
        match reply.embed {
            Some(publisher_reply::Embed::Ack(ack)) => burst.acked.push(id(&ack.id)),
            // One code stands for both a refusal and an unknown outcome, and only the words tell them apart.
            Some(publisher_reply::Embed::Nack(nack)) if nack.error.contains("nothing was stored") => {
                burst.refused.push(id(&nack.id));
            }
            _ => {}
        }
    }
    Ok(())
}

async fn subscribe(context: &Context<'_>, seen: &mut Vec<Seen>) -> Result<(), Status> {
    let subscription = Subscription { topics: vec![LOG.into()], ..Default::default() };
    let first = SubscribeRequest { embed: Some(subscribe_request::Embed::Subscription(subscription)) };
    let requests = stream::iter([first]).chain(stream::pending());
    let mut replies = EnsignClient::new(context.channel()).subscribe(requests).await?.into_inner();
    while let Some(reply) = replies.try_next().await? {
        if let Some(subscribe_reply::Embed::Event(wrapper)) = reply.embed {
            let event = ensign::Event::decode(&wrapper.event[..]).unwrap_or_default();
            seen.push(Seen { position: wrapper.offset, id: id(&event.data), tags: None });
        }
    }
    Ok(())
}

/// Text that is no id gets one that nobody sent.
fn id(text: &[u8]) -> u64 {
    String::from_utf8_lossy(text).parse().unwrap_or(u64::MAX)
}
