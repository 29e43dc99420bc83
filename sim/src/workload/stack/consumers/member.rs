//! One member of a group, as the stock client of each door is one.

use std::collections::VecDeque;

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use quorlog_core::failure::Failure;
use quorlog_core::model::Event;
use quorlog_net::client::groups::{Ack, Consume, Consumer, Delivery};
use quorlog_proto::axon::meta_data_value::Data;
use quorlog_proto::axon::streams::persistent_stream_service_client::PersistentStreamServiceClient;
use quorlog_proto::axon::streams::stream_request::Request;
use quorlog_proto::axon::streams::stream_signal::Type as Signal;
use quorlog_proto::axon::streams::{
    Open, PersistentStreamEvent, ProgressAcknowledgement, Requests, StreamRequest, StreamSignal,
};
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::{
    self, ConsumerGroup, SubscribeReply, SubscribeRequest, Subscription, subscribe_reply, subscribe_request,
};
use tonic::Streaming;

use super::GROUP;
use crate::runtime::within;
use crate::workload::Client;
use crate::workload::stack::streams::Door;
use crate::workload::stack::words;

/// The ack by which an Axon client gives up a closed segment.
pub(super) const DRAINED: i64 = -45;

pub(super) enum Member {
    Native(Box<Consumer>, VecDeque<(Delivery, Ack)>),
    Axon(UnboundedSender<StreamRequest>, Box<Streaming<StreamSignal>>),
    Ensign(UnboundedSender<SubscribeRequest>, Box<Streaming<SubscribeReply>>),
}

/// How a delivery is answered.
pub(super) enum Receipt {
    Native(Box<Delivery>, Ack),
    Axon { segment: i32, position: i64 },
    Ensign(Bytes),
}

pub(super) fn tell_axon(requests: &UnboundedSender<StreamRequest>, request: Request) {
    drop(requests.unbounded_send(StreamRequest { request: Some(request) }));
}

pub(super) fn tell_ensign(requests: &UnboundedSender<SubscribeRequest>, said: subscribe_request::Embed) {
    drop(requests.unbounded_send(SubscribeRequest { embed: Some(said) }));
}

fn ended<T>() -> Result<T, Failure> {
    Err(Failure::Unknown("the stream has ended".into()))
}

impl Member {
    pub async fn join(client: &Client, door: Door, log: &str) -> Result<Self, Failure> {
        let link = || client.link(client.any_node(), log);
        Ok(match door {
            Door::Native => {
                let consume = Consume { prefetch: client.dice.pick(&[1, 3, 100]), ..Consume::default() };
                Self::Native(
                    Box::new(client.native().consume(log, GROUP, consume).await.map_err(words::failure)?),
                    VecDeque::new(),
                )
            }
            Door::Axon => {
                let (requests, receiver) = unbounded();
                tell_axon(&requests, Request::Open(Open { stream_id: GROUP.into(), ..Open::default() }));
                let signals =
                    client.hear(PersistentStreamServiceClient::new(link()).open_stream(receiver)).await?;
                Self::Axon(requests, Box::new(signals.into_inner()))
            }
            Door::Ensign => {
                let ((requests, receiver), group) =
                    (unbounded(), Some(ConsumerGroup { name: GROUP.into(), ..ConsumerGroup::default() }));
                tell_ensign(
                    &requests,
                    subscribe_request::Embed::Subscription(Subscription {
                        topics: vec![log.into()],
                        group,
                        ..Subscription::default()
                    }),
                );
                Self::Ensign(
                    requests,
                    Box::new(client.hear(EnsignClient::new(link()).subscribe(receiver)).await?.into_inner()),
                )
            }
        })
    }

    /// The next delivery, or `None` after `wait_ms` without one. The last must have been answered.
    pub async fn next(
        &mut self,
        client: &Client,
        wait_ms: u64,
    ) -> Option<Result<(u64, Event, Receipt), Failure>> {
        within(wait_ms, self.receive(client)).await
    }

    async fn receive(&mut self, client: &Client) -> Result<(u64, Event, Receipt), Failure> {
        loop {
            match self {
                Self::Native(consumer, waiting) => {
                    if let Some((delivery, ack)) = waiting.pop_front() {
                        return Ok((
                            delivery.stored.position.0,
                            delivery.stored.event.clone(),
                            Receipt::Native(Box::new(delivery), ack),
                        ));
                    }
                    let Some(batch) = consumer.next().await.map_err(words::failure)? else { return ended() };
                    waiting.extend(
                        batch.deliveries.iter().map(|delivery| (delivery.clone(), batch.ack_of([delivery]))),
                    );
                }
                Self::Axon(requests, signals) => {
                    let Some(StreamSignal { segment, r#type }) = client.hear(signals.message()).await? else {
                        return ended();
                    };
                    let permit =
                        |count| tell_axon(requests, Request::Requests(Requests { segment, requests: count }));
                    match r#type {
                        Some(Signal::Open(_)) => permit(client.dice.pick(&[1, 3, 100])),
                        Some(Signal::Event(event)) => {
                            permit(1);

                            let (position, event) = from_stream(event);
                            return Ok((
                                position.cast_unsigned(),
                                event,
                                Receipt::Axon { segment, position },
                            ));
                        }
                        _ => tell_axon(
                            requests,
                            Request::AcknowledgeProgress(ProgressAcknowledgement {
                                segment,
                                position: DRAINED,
                            }),
                        ),
                    }
                }
                Self::Ensign(_, replies) => {
                    match client.hear(replies.message()).await?.and_then(|reply| reply.embed) {
                        Some(subscribe_reply::Embed::Ready(_)) => {}
                        Some(subscribe_reply::Embed::Event(wrapper)) => {
                            let (receipt, (position, event)) =
                                (Receipt::Ensign(wrapper.id.clone()), words::from_ensign(wrapper));
                            return Ok((position, event, receipt));
                        }
                        _ => return ended(),
                    }
                }
            }
        }
    }

    /// Acks a delivery, or else nacks it. Only a shared group takes a nack.
    pub fn answer(&self, receipt: Receipt, is_done: bool) {
        match (self, receipt) {
            (Self::Native(consumer, _), Receipt::Native(_, ack)) if is_done => consumer.ack(ack),
            (Self::Native(consumer, _), Receipt::Native(delivery, _)) => consumer.nack(&delivery, "no"),
            (Self::Axon(requests, ..), Receipt::Axon { segment, position }) => tell_axon(
                requests,
                Request::AcknowledgeProgress(ProgressAcknowledgement { segment, position }),
            ),
            (Self::Ensign(requests, _), Receipt::Ensign(id)) if is_done => {
                tell_ensign(requests, subscribe_request::Embed::Ack(ensign::Ack { id, committed: None }))
            }
            (Self::Ensign(requests, _), Receipt::Ensign(id)) => tell_ensign(
                requests,
                subscribe_request::Embed::Nack(ensign::Nack { id, ..Default::default() }),
            ),
            _ => unreachable!("a member answers its own deliveries"),
        }
    }

    /// Half-closes, and succeeds once the node has said that the last acks are stored.
    pub async fn close(self, client: &Client) -> Result<(), Failure> {
        match self {
            Self::Native(consumer, _) => return consumer.close().await.map_err(words::failure),
            Self::Axon(requests, mut signals) => {
                drop(requests);
                while client.hear(signals.message()).await?.is_some() {}
            }
            Self::Ensign(requests, mut replies) => {
                drop(requests);
                while client.hear(replies.message()).await?.is_some() {}
            }
        }
        Ok(())
    }
}

pub(super) fn from_stream(event: PersistentStreamEvent) -> (i64, Event) {
    let with_token = event.event.unwrap_or_default();
    let event = with_token.event.unwrap_or_default();
    let payload = event.payload.unwrap_or_default();
    let text = |data| if let Some(Data::TextValue(text)) = data { text } else { String::new() };
    let metadata = event.meta_data.into_iter().map(|(key, value)| (key, text(value.data))).collect();
    (
        with_token.token,
        Event {
            kind: payload.r#type,
            version: payload.revision,
            payload: payload.data.into(),
            metadata,
            ..Event::default()
        },
    )
}
