//! A subscription with a consumer group: a member of the shared group of that name in each of its logs.
//!
//! An ack carries only the event's id, so the stream remembers where each unanswered event came from.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::SelectAll;
use futures::{Stream, StreamExt};
use quorlog_core::failure::{Failure, Reason, Refusal, Thing};
use quorlog_core::groups::{
    Feedback, GroupInfo, GroupRef, Guarantee, HELD_PER_MEMBER, Kind, Notice, Permits, Settings, Shared,
    Start, Update, UpdateGroup,
};
use quorlog_core::model::Position;
use quorlog_proto::ensign::nack::Code;
use quorlog_proto::ensign::{ConsumerGroup, DeliverySemantic, EventWrapper, Nack};

use super::ids::{self, EventId};
use super::query::Selection;
use super::subscribe::Wanted;
use super::{catalog, time};
use crate::server::call::Call;
use crate::server::call::groups::{self, Consumer, Feeder, Joining};

/// Unanswered events that are remembered for each topic. The oldest of so many is no longer the member's.
const REMEMBERED: usize = 4 * HELD_PER_MEMBER as usize;

/// The members of one subscription.
pub(super) struct Members {
    consumers: SelectAll<Numbered>,
    /// By the consumer's number.
    topics: Vec<(Selection, Feeder)>,
    unanswered: BTreeMap<EventId, Sent>,
    sent: u64,
}

struct Sent {
    topic: usize,
    position: Position,
    /// How many events the stream had sent before it.
    turn: u64,
}

/// A consumer whose notices say which it is, and which can be taken back to leave.
struct Numbered(usize, Consumer);

impl Stream for Numbered {
    type Item = (usize, Result<Notice, Failure>);

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let number = self.0;
        self.1.poll_next_unpin(context).map(|notice| Some((number, notice?)))
    }
}

impl Members {
    pub async fn join(
        call: &Call,
        group: &ConsumerGroup,
        client: &str,
        topics: &[Wanted],
    ) -> Result<Self, Failure> {
        let terms = Terms::new(group)?;
        // All checks come first, or a subscription that is then refused would have used up events.
        try_join_all(topics.iter().map(|topic| terms.prepare(call, topic))).await?;
        let consumers = try_join_all(topics.iter().map(|topic| terms.join(call, client, topic))).await?;
        Ok(Self {
            topics: topics
                .iter()
                .map(Wanted::selection)
                .zip(consumers.iter().map(Consumer::feeder))
                .collect(),
            consumers: consumers
                .into_iter()
                .enumerate()
                .map(|(number, each)| Numbered(number, each))
                .collect(),
            unanswered: BTreeMap::new(),
            sent: 0,
        })
    }

    /// The next events. Nothing is lost if this is dropped before it returns.
    pub async fn next(&mut self) -> Option<Result<Vec<EventWrapper>, Failure>> {
        let (topic, deliveries) = loop {
            match self.consumers.next().await? {
                (topic, Ok(Notice::Events { deliveries, .. })) => break (topic, deliveries),
                // These are about lanes, which a shared group does not have.
                (_, Ok(Notice::Opened { .. } | Notice::Closed { .. })) => {}
                (_, Err(failure)) => return Some(Err(failure)),
            }
        };
        for delivery in &deliveries {
            let sent = Sent { topic, position: delivery.stored.position, turn: self.sent };
            self.unanswered.insert(ids::event_id(&delivery.stored), sent);
            self.sent += 1;
        }
        self.forget_oldest();
        let (selection, _) = &self.topics[topic];
        Some(Ok(deliveries.into_iter().map(|delivery| selection.wrap(delivery.stored)).collect()))
    }

    /// Bounds the memory for a client that leaves events unanswered.
    fn forget_oldest(&mut self) {
        if self.unanswered.len() <= 2 * REMEMBERED * self.topics.len() {
            return;
        }
        let mut newest_first: Vec<_> = std::mem::take(&mut self.unanswered).into_iter().collect();
        newest_first.sort_by_key(|(_, sent)| std::cmp::Reverse(sent.turn));
        let mut counts = vec![0; self.topics.len()];
        for (id, sent) in newest_first {
            counts[sent.topic] += 1;
            if counts[sent.topic] <= REMEMBERED {
                self.unanswered.insert(id, sent);
            }
        }
    }

    /// Takes the ids of events, each with its nack unless it is acked. An unknown id is ignored.
    pub async fn settle(&mut self, verdicts: Vec<(Bytes, Option<Nack>)>) {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for (id, nack) in verdicts {
            if let Some(Sent { topic, position, .. }) = self.unanswered.remove(&id[..]) {
                let feedback = nack.map_or(Feedback::AckEvent(position), |nack| nacked(position, &nack));
                by_topic.entry(topic).or_default().push(feedback);
            }
        }
        for (topic, feedback) in by_topic {
            self.topics[topic].1.feed(feedback).await;
        }
    }

    /// Returns once the last acks have committed.
    pub async fn leave(self) -> Result<(), Failure> {
        try_join_all(self.consumers.into_iter().map(|Numbered(_, consumer)| consumer.leave())).await.map(drop)
    }
}

fn nacked(position: Position, nack: &Nack) -> Feedback {
    let code = nack.code();
    let error = match nack.error.as_str() {
        "" => code.as_str_name().to_owned(),
        said => format!("{}: {said}", code.as_str_name()),
    };
    let elsewhere = matches!(code, Code::DeliverAgainNotMe | Code::UnhandledMimetype | Code::UnknownType);
    Feedback::Nack { position, error, elsewhere }
}

/// What a subscription says of its group. `None` is what it leaves open.
struct Terms<'a> {
    name: String,
    group: &'a ConsumerGroup,
    guarantee: Option<Guarantee>,
    timeout_ms: Option<u64>,
}

impl<'a> Terms<'a> {
    fn new(group: &'a ConsumerGroup) -> Result<Self, Refusal> {
        let name = if group.id.is_empty() { group.name.clone() } else { ids::text(&group.id) };
        if name.is_empty() {
            return Reason::Invalid.refuse("a consumer group needs an id or a name");
        }
        let guarantee = match DeliverySemantic::try_from(group.delivery) {
            Ok(DeliverySemantic::Unspecified) => None,
            Ok(DeliverySemantic::AtMostOnce) => Some(Guarantee::AtMostOnce),
            Ok(DeliverySemantic::AtLeastOnce) => Some(Guarantee::AtLeastOnce),
            Ok(DeliverySemantic::ExactlyOnce) => Some(Guarantee::OneAtATime),
            Err(_) => return Reason::Invalid.refuse(format!("{} is no delivery semantic", group.delivery)),
        };
        let Some(timeout_ms) = time::duration_ms(group.delivery_timeout.unwrap_or_default()) else {
            return Reason::Invalid.refuse("a consumer group's delivery_timeout cannot be negative");
        };
        Ok(Self { name, group, guarantee, timeout_ms: (timeout_ms > 0).then_some(timeout_ms) })
    }

    async fn join(&self, call: &Call, client: &str, topic: &Wanted) -> Result<Consumer, Failure> {
        let group = self.group_in(topic);
        let create = Some((self.settings(topic), self.start(topic)));
        let joining = Joining { group, create, client: client.to_owned(), permits: Permits::Unlimited };
        let consumer = Consumer::join(call, joining).await?;
        // Someone else may have made it meanwhile.
        self.check(consumer.group(), topic)?;
        Ok(consumer)
    }

    fn settings(&self, topic: &Wanted) -> Settings {
        let usual = Shared::default();
        let kind = Kind::Shared(Shared {
            guarantee: self.guarantee.unwrap_or(Guarantee::AtMostOnce),
            delivery_timeout_ms: self.timeout_ms.unwrap_or(usual.delivery_timeout_ms),
            ..usual
        });
        Settings {
            filter: topic.query.as_ref().map(|query| query.source.clone()).unwrap_or_default(),
            display_name: if self.group.id.is_empty() { String::new() } else { self.group.name.clone() },
            ..Settings::new(kind)
        }
    }

    fn start(&self, topic: &Wanted) -> Start {
        let mut offsets = self.group.topic_offsets.iter();
        let offset = offsets.find(|(reference, _)| catalog::is_named(&topic.log, reference));
        offset.map_or(Start::Tail, |(_, offset)| Start::At(Position(*offset)))
    }

    fn group_in(&self, topic: &Wanted) -> GroupRef {
        GroupRef { log: catalog::exactly(&topic.log), name: self.name.clone() }
    }

    /// Checks the group if it exists, and gives it the time-out that is asked for.
    async fn prepare(&self, call: &Call, topic: &Wanted) -> Result<(), Failure> {
        if topic.query.as_ref().is_some_and(|query| query.select.offset > 0 || query.select.limit.is_some()) {
            return Reason::Invalid.refuse("the query of a consumer group cannot have OFFSET or LIMIT");
        }
        let group = self.group_in(topic);
        let shared = match groups::lookup(call, &group).await {
            Err(failure) if failure.reason() == Some(Reason::NotFound(Thing::Group)) => return Ok(()),
            found => self.check(&found?, topic)?,
        };
        if let Some(delivery_timeout_ms) = self.timeout_ms.filter(|ms| *ms != shared.delivery_timeout_ms) {
            let update =
                Update { shared: Some(Shared { delivery_timeout_ms, ..shared }), ..Update::default() };
            call.write(UpdateGroup { group, update }).await?;
        }
        Ok(())
    }

    /// Refuses a group that would not give what is asked for, such as a weaker guarantee.
    fn check(&self, found: &GroupInfo, topic: &Wanted) -> Result<Shared, Refusal> {
        let difference = match found.settings.kind {
            Kind::Ordered(_) => "is an ordered group",
            Kind::Shared(shared) if self.guarantee.is_some_and(|asked| asked != shared.guarantee) => {
                "has another delivery semantic"
            }
            Kind::Shared(_)
                if topic.query.as_ref().is_some_and(|query| query.source != found.settings.filter) =>
            {
                "has another query"
            }
            Kind::Shared(shared) => return Ok(shared),
        };
        Reason::FailedPrecondition.refuse(format!(
            "the group {:?} of the topic {:?} {difference}; use another name, or delete the group",
            found.name, topic.log.name
        ))
    }
}
