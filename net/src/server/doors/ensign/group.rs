//! A subscription with a consumer group: a member of the shared group of that name in each of its logs.
//!
//! An ack carries only the event's id, so the stream remembers where each unanswered event came from.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::SelectAll;
use futures::{Stream, StreamExt};
use quorlog_core::failure::{Failure, Reason, Refusal};
use quorlog_core::groups::{
    Cursor, Feedback, GroupInfo, GroupRef, Guarantee, HELD_PER_MEMBER, Joining, Kind, LeaseId, Notice,
    Permits, Receipt, Settings, Shared, SharedChange, Start, Terms, Update, UpdateGroup,
};
use quorlog_core::model::Position;
use quorlog_proto::ensign::nack::Code;
use quorlog_proto::ensign::{ConsumerGroup, DeliverySemantic, EventWrapper, Nack};
use tokio::time::Instant;

use super::ids::{self, EventId};
use super::query::Selection;
use super::subscribe::Wanted;
use super::{catalog, time};
use crate::server::call::Call;
use crate::server::call::groups::{self, Consumer, Feeder};

/// Unanswered events that are remembered for each topic. The oldest of so many is no longer the member's.
const REMEMBERED: usize = 4 * HELD_PER_MEMBER as usize;

/// How often in one delivery time-out a topic's group is told that its events are waiting behind another's.
const REMINDERS_PER_TIMEOUT: u64 = 8;

/// The members of one subscription.
pub(super) struct Members {
    consumers: SelectAll<Numbered>,
    /// By the consumer's number.
    topics: Vec<Topic>,
    unanswered: BTreeMap<EventId, Sent>,
    sent: u64,
}

struct Topic {
    selection: Selection,
    feeder: Feeder,
    /// Above every lease under which an event has been sent.
    next_lease: LeaseId,
    remind_every: Duration,
    reminded: Option<Instant>,
}

impl Topic {
    fn new(wanted: &Wanted, consumer: &Consumer) -> Self {
        let shared = match consumer.group().settings.kind {
            Kind::Shared(shared) => shared,
            Kind::Ordered(_) => Default::default(),
        };
        Self {
            selection: wanted.selection(),
            feeder: consumer.feeder(),
            next_lease: LeaseId::default(),
            remind_every: Duration::from_millis(shared.delivery_timeout_ms / REMINDERS_PER_TIMEOUT),
            reminded: None,
        }
    }
}

struct Sent {
    topic: usize,
    position: Position,
    lease_id: LeaseId,
    /// How often it has been sent and not answered.
    copies: u32,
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
        let asked = Asked::new(group)?;
        // All checks come first, or a subscription that is then refused would have used up events.
        try_join_all(topics.iter().map(|topic| asked.check(call, topic))).await?;
        let groups = try_join_all(topics.iter().map(|topic| asked.prepare(call, topic))).await?;
        let consumers = try_join_all(groups.into_iter().map(|group| asked.join(call, client, group))).await?;
        Ok(Self {
            topics: topics
                .iter()
                .zip(&consumers)
                .map(|(wanted, consumer)| Topic::new(wanted, consumer))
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
            let (id, Receipt { lease_id, position }) = (ids::event_id(&delivery.stored), delivery.receipt());
            let copies = self.unanswered.get(&id).map_or(1, |earlier| earlier.copies.saturating_add(1));
            self.unanswered.insert(id, Sent { topic, position, lease_id, copies, turn: self.sent });
            self.topics[topic].next_lease = LeaseId(lease_id.0 + 1);
            self.sent += 1;
        }
        self.forget_oldest();
        let selection = &self.topics[topic].selection;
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
        let (mut by_topic, mut first_turn) = (BTreeMap::<_, Vec<_>>::new(), None);
        for (id, nack) in verdicts {
            let Some(sent) = self.unanswered.get_mut(&id[..]) else { continue };
            let feedback =
                nack.map_or(Feedback::AckEvent(sent.position), |nack| nacked(sent.position, &nack));
            by_topic.entry(sent.topic).or_default().push(feedback);
            first_turn = Some(sent.turn.min(first_turn.unwrap_or(u64::MAX)));
            sent.copies -= 1;
            if sent.copies == 0 {
                self.unanswered.remove(&id[..]);
            }
        }
        if let Some(turn) = first_turn {
            self.remind_others(turn, &mut by_topic);
        }
        for (topic, feedback) in by_topic {
            self.topics[topic].feeder.feed(feedback).await;
        }
    }

    /// The client has one buffer for all its topics. So when it answers the event that was sent at `turn`, the
    /// topics with no `feedback` of their own are told that their later events are only waiting.
    fn remind_others(&mut self, turn: u64, feedback: &mut BTreeMap<usize, Vec<Feedback>>) {
        let (now, mut due) = (Instant::now(), BTreeMap::new());
        for (number, topic) in self.topics.iter_mut().enumerate() {
            if !feedback.contains_key(&number)
                && topic.reminded.is_none_or(|then| now - then >= topic.remind_every)
            {
                topic.reminded = Some(now);
                due.insert(number, topic.next_lease);
            }
        }
        if due.is_empty() {
            return;
        }
        for sent in self.unanswered.values().filter(|sent| sent.turn > turn) {
            due.entry(sent.topic).and_modify(|from| *from = sent.lease_id.min(*from));
        }
        feedback.extend(due.into_iter().map(|(number, from)| (number, vec![Feedback::Queued(from)])));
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
struct Asked<'a> {
    name: String,
    group: &'a ConsumerGroup,
    guarantee: Option<Guarantee>,
    timeout_ms: Option<u64>,
}

impl<'a> Asked<'a> {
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

    async fn join(&self, call: &Call, client: &str, group: GroupInfo) -> Result<Consumer, Failure> {
        Consumer::join_with(call, group, |group, ticket| {
            let cursor = Cursor::new(group, ticket, client.to_owned(), Permits::Unlimited)?;
            Ok(cursor.relying_on_default(self.guarantee.is_none()))
        })
        .await
    }

    fn settings(&self, topic: &Wanted) -> Settings {
        let usual = Shared::default();
        let kind = Kind::Shared(Shared {
            guarantee: self.guarantee.unwrap_or(usual.guarantee),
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

    fn joining(&self, topic: &Wanted) -> Joining {
        Joining {
            group: GroupRef { log: catalog::exactly(&topic.log), name: self.name.clone() },
            create: Some((self.settings(topic), self.start(topic))),
            terms: Terms::Shared(self.guarantee),
        }
    }

    /// Refuses what the topic's group would refuse, and changes nothing.
    async fn check(&self, call: &Call, topic: &Wanted) -> Result<(), Failure> {
        if topic.query.as_ref().is_some_and(|query| query.select.offset > 0 || query.select.limit.is_some()) {
            return Reason::Invalid.refuse("the query of a consumer group cannot have OFFSET or LIMIT");
        }
        let joining = self.joining(topic);
        joining.resolve(&call.read_log(&joining.group.log).await?).map(drop)
    }

    /// Finds or makes the topic's group, and gives it the time-out that is asked for.
    async fn prepare(&self, call: &Call, topic: &Wanted) -> Result<GroupInfo, Failure> {
        let joining = self.joining(topic);
        let mut found = groups::find_or_create(call, &joining).await?;
        groups::check_may_consume(call, &found)?;
        if let Kind::Shared(seen) = &mut found.settings.kind
            && self.timeout_ms.is_some_and(|asked| asked != seen.delivery_timeout_ms)
        {
            let change = SharedChange { delivery_timeout_ms: self.timeout_ms, ..SharedChange::default() };
            call.write(UpdateGroup { group: joining.group, update: Update::changing(*seen, change) }).await?;
            *seen = change.applied_to(*seen);
        }
        Ok(found)
    }
}
