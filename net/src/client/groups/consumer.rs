//! A member of a group, which joins again through another node when it loses its own.
//!
//! Nothing is carried from one call to the next: the group has the progress, and what was delivered and not
//! acked comes again. Asking for the next batch says that the last has been dealt with, which is what lets a
//! closed lane go to another member.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use quorlog_proto::native::consume_request::{Join, LaneError, Nack};
use quorlog_proto::native::consume_response::Response;
use quorlog_proto::native::groups_client::GroupsClient;
use quorlog_proto::native::{ConsumeRequest, ConsumeResponse, GroupName};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

use super::{
    Ack, Delivery, GroupInfo, GroupKey, Kind, MemberId, Notice, Receipt, Settings, Start, Terms, name,
};
use crate::client::error::Failure;
use crate::client::failover::Failover;
use crate::client::nodes::{Link, Nodes};
use crate::client::read::RESPONSE_BYTES;
use crate::client::retry::{Effect, Tries};
use crate::client::{Client, Error, StoredRef, id_bytes};
use crate::wire::deliveries::ReceivedDeliveries;
use crate::wire::{Wire, deliveries, groups as wire};

/// Room is made for this many at once. A response only claims its count, until it has been read.
const USUAL_DELIVERIES: usize = 4096;

/// How to consume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consume {
    /// Shown among the group's members.
    pub client: String,
    /// Makes the group if it is missing, and the log too. A group that exists keeps its own settings, and
    /// refuses a filter other than its own.
    pub create: Option<(Settings, Start)>,
    /// The kind of group that this consumer relies on; any other refuses it. `None` means the kind, the lane
    /// policy and the guarantee in `create`, unless those are the default: one lane, by routing key.
    pub terms: Option<Terms>,
    /// How many events may be on their way before they are asked for.
    pub prefetch: u32,
    /// The most events ever to take from the group.
    pub limit: Option<u64>,
}

impl Default for Consume {
    fn default() -> Self {
        Self { client: String::new(), create: None, terms: None, prefetch: 4096, limit: None }
    }
}

/// Some deliveries, at least one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    /// In order within each lane.
    pub deliveries: Vec<Delivery>,
    group: GroupKey,
    member: MemberId,
}

impl Batch {
    /// The ack of the whole batch, for [`Consumer::ack`] or for an append to carry.
    pub fn ack(&self) -> Ack {
        self.ack_of(&self.deliveries)
    }

    /// The ack of some of the batch. In an ordered group it covers the earlier events of their lanes too.
    pub fn ack_of<'a>(&self, deliveries: impl IntoIterator<Item = &'a Delivery>) -> Ack {
        let receipts = deliveries.into_iter().map(Delivery::receipt).collect();
        Ack { group: self.group, member: self.member, receipts }
    }
}

/// A member of a group. Dropping it leaves the group; [`Consumer::close`] also waits for its acks.
pub struct Consumer {
    nodes: Arc<Nodes>,
    join: Join,
    group: GroupInfo,
    prefetch: u64,
    /// Events that may still be handed over.
    wanted: u64,
    call: Option<Call>,
    failover: Failover<(Call, GroupInfo)>,
    /// Whether acks have been given to a call that then broke, since the last batch.
    acks_in_doubt: bool,
}

struct Call {
    requests: mpsc::UnboundedSender<ConsumeRequest>,
    responses: Streaming<ConsumeResponse>,
    link: Arc<Link>,
    /// Events that have been allowed, and not yet handed over.
    permits: u64,
}

impl Client {
    /// Joins a group.
    pub async fn consume(&self, log: &str, group: &str, consume: Consume) -> Result<Consumer, Error> {
        let Consume { client, create, terms, prefetch, limit } = consume;
        let (settings, start) = create.unzip();
        if let Some(settings) = &settings {
            self.check_supported(settings).await?;
        }
        let (create, start) = (settings.map(wire::settings_message), start.into_wire());
        let terms = terms.map(wire::terms_message);
        let join = Join {
            name: Some(name(log, group)),
            client,
            create,
            start,
            group_id: None,
            terms,
            in_blocks: true,
        };
        let (call, found) = Call::open(&mut Tries::new(&self.nodes, Effect::Read), join.clone()).await?;
        // From here on it is this group, not whichever has its name.
        let name = Some(GroupName { log_id: id_bytes(Some(found.key.log)), ..name(log, group) });
        Ok(Consumer {
            nodes: self.nodes.clone(),
            join: Join { name, create: None, terms: None, group_id: Some(found.key.id.0), ..join },
            group: found,
            prefetch: prefetch.max(1).into(),
            wanted: limit.unwrap_or(u64::MAX),
            call: Some(call),
            failover: Failover::new(self.nodes.clone()),
            acks_in_doubt: false,
        })
    }
}

impl Call {
    async fn open(tries: &mut Tries, join: Join) -> Result<(Self, GroupInfo), Error> {
        let join = &join;
        let opening = tries.run(|attempt| async move {
            let (requests, queued) = mpsc::unbounded_channel();
            let first = ConsumeRequest { join: Some(join.clone()), ..ConsumeRequest::default() };
            let all = stream::iter([first]).chain(UnboundedReceiverStream::new(queued));
            let mut groups = GroupsClient::new(attempt.channel()).max_decoding_message_size(RESPONSE_BYTES);
            let mut responses = groups.consume(attempt.stream_request(all)).await?.into_inner();
            match responses.message().await?.and_then(|response| response.response) {
                Some(Response::Joined(group)) => Ok((requests, responses, group)),
                _ => Err(Status::internal("the call did not start with the group")),
            }
        });
        let ((requests, responses, group), link) = opening.await?;
        Ok((Self { requests, responses, link, permits: 0 }, GroupInfo::read(group)?))
    }

    /// If the call has ended, its responses say why.
    fn send(&self, request: ConsumeRequest) {
        drop(self.requests.send(request));
    }

    /// Keeps about `window` events allowed. It does not wait until half are used, as one response can use nearly that.
    fn top_up(&mut self, window: u64) {
        if self.permits <= window - window.div_ceil(4) {
            self.send(ConsumeRequest { permits: window - self.permits, ..ConsumeRequest::default() });
            self.permits = window;
        }
    }
}

/// The next notice and how many events it has, or `None` at the end of the call. Responses that this release does not know are skipped.
async fn receive<T>(
    responses: &mut Streaming<ConsumeResponse>,
    decode: impl FnOnce(&ReceivedDeliveries) -> Result<T, Status>,
) -> Result<Option<(Notice<T>, usize)>, Status> {
    while let Some(message) = responses.message().await? {
        return Ok(Some(match deliveries::notice(message)? {
            None => continue,
            Some(Notice::Opened { lane, lease_id, from }) => (Notice::Opened { lane, lease_id, from }, 0),
            Some(Notice::Closed { lane, lease_id }) => (Notice::Closed { lane, lease_id }, 0),
            Some(Notice::Events { member, deliveries }) => {
                (Notice::Events { member, deliveries: decode(&deliveries)? }, deliveries.count())
            }
        }));
    }
    Ok(None)
}

impl Consumer {
    /// The group as it was when the consumer last joined.
    pub fn group(&self) -> &GroupInfo {
        &self.group
    }

    /// Waits for the next events; `None` once the limit is reached. Ack the last batch first: lanes that have
    /// been closed meanwhile are handed over now.
    ///
    /// It fails with `Unavailable` when no node has served for the time-out. Nothing is lost if it fails or
    /// is cancelled: call it again to go on.
    pub async fn next(&mut self) -> Result<Option<Batch>, Error> {
        let events = self.take_events(ReceivedDeliveries::to_vec).await?;
        Ok(events.map(|(member, deliveries)| Batch { deliveries, group: self.group.key, member }))
    }

    /// As [`Consumer::next`], but shows `visit` each delivery where it lies in the response, which saves copying it. Gives
    /// the ack of them all.
    pub async fn visit_next(
        &mut self,
        mut visit: impl FnMut(Delivery<&StoredRef>),
    ) -> Result<Option<Ack>, Error> {
        let show = |deliveries: &ReceivedDeliveries| {
            let mut receipts = Vec::with_capacity(deliveries.count().min(USUAL_DELIVERIES));
            let shown = deliveries.visit(|delivery| {
                receipts.push(Receipt { lease_id: delivery.lease_id, position: delivery.stored.position });
                visit(delivery);
            });
            shown.map(|()| receipts)
        };
        let events = self.take_events(show).await?;
        Ok(events.map(|(member, receipts)| Ack { group: self.group.key, member, receipts }))
    }

    async fn take_events<T>(
        &mut self,
        mut decode: impl FnMut(&ReceivedDeliveries) -> Result<T, Status>,
    ) -> Result<Option<(MemberId, T)>, Error> {
        while let Some(notice) = self.take_notice(&mut decode).await? {
            match notice {
                Notice::Opened { .. } => {}
                Notice::Closed { lane, .. } => self.drained(lane),
                Notice::Events { member, deliveries } => return Ok(Some((member, deliveries))),
            }
        }
        Ok(None)
    }

    /// As [`Consumer::next`], for a caller that works on lanes side by side. It must answer each `Closed` with
    /// [`Consumer::drained`]. When a node is lost, its lanes end unannounced, and open again under new leases.
    pub async fn next_notice(&mut self) -> Result<Option<Notice>, Error> {
        self.take_notice(ReceivedDeliveries::to_vec).await
    }

    async fn take_notice<T>(
        &mut self,
        mut decode: impl FnMut(&ReceivedDeliveries) -> Result<T, Status>,
    ) -> Result<Option<Notice<T>>, Error> {
        while self.wanted > 0 {
            let Some(call) = &mut self.call else {
                let join = self.join.clone();
                let (call, group) = self.failover.open(|tries| Call::open(tries, join).boxed()).await?;
                (self.call, self.group) = (Some(call), group);
                continue;
            };
            call.top_up(self.prefetch.min(self.wanted));
            let failure = tokio::select! {
                biased;
                notice = receive(&mut call.responses, &mut decode) => match notice {
                    Ok(Some((notice, count))) => {
                        if let Notice::Events { .. } = notice {
                            call.permits = call.permits.saturating_sub(count as u64);
                            self.wanted = self.wanted.saturating_sub(count as u64);
                            self.acks_in_doubt = false;
                            // A node that cannot read the events opens lanes all the same.
                            self.failover.note_answer();
                        }
                        return Ok(Some(notice));
                    }
                    Ok(None) => Failure::Lost("it ended the call".into()),
                    Err(status) => status.into(),
                },
                failure = self.failover.until_unready(&call.link) => failure,
            };
            self.failover.note_break(call.link.clone(), failure);
            (self.call, self.acks_in_doubt) = (None, true);
        }
        Ok(None)
    }

    /// Says that deliveries are done. If the ack is lost with a node, they come again.
    pub fn ack(&self, mut ack: Ack) {
        if let Kind::Ordered(_) = self.group.settings.kind {
            // A later event of a lane covers those before it.
            ack.receipts.dedup_by(|later, kept| {
                let covers = later.lease_id == kept.lease_id && later.position >= kept.position;
                kept.position = if covers { later.position } else { kept.position };
                covers
            });
        }
        self.send(ConsumeRequest { acks: ack.receipts.into_wire(), ..ConsumeRequest::default() });
    }

    /// Says that a delivery of a shared group has failed. It comes again after a pause, or is parked. In an
    /// ordered group it makes the next call of [`Consumer::next`] fail, and the event comes again after that.
    pub fn nack(&self, delivery: &Delivery, error: impl Into<String>) {
        self.send_nack(delivery, error.into(), false);
    }

    /// As [`Consumer::nack`], and asks that another member have the event next.
    pub fn pass_on(&self, delivery: &Delivery, error: impl Into<String>) {
        self.send_nack(delivery, error.into(), true);
    }

    /// Shows operators why a lane is not advancing, until it does.
    pub fn report(&self, lane: u32, error: impl Into<String>) {
        let errors = vec![LaneError { lane, error: error.into() }];
        self.send(ConsumeRequest { errors, ..ConsumeRequest::default() });
    }

    /// Gives up a lane that [`Consumer::next_notice`] has closed.
    pub fn drained(&self, lane: u32) {
        self.send(ConsumeRequest { drained: vec![lane], ..ConsumeRequest::default() });
    }

    /// Leaves the group, and waits until that and the last acks are stored.
    pub async fn close(self) -> Result<(), Error> {
        let unknown = |cause: &str| Error::OutcomeUnknown(format!("the last acks may be lost: {cause}"));
        let Some(Call { requests, mut responses, .. }) = self.call.filter(|_| !self.acks_in_doubt) else {
            return Err(unknown("the call that carried them broke"));
        };
        drop(requests);
        let ended = async {
            while responses.message().await?.is_some() {}
            Ok::<_, Status>(())
        };
        match timeout(self.nodes.config.timeout, ended).await {
            Ok(ended) => ended.map_err(|status| unknown(status.message())),
            Err(_) => Err(unknown("no answer in time")),
        }
    }

    fn send_nack(&self, delivery: &Delivery, error: String, elsewhere: bool) {
        let nacks = vec![Nack { position: delivery.stored.position.0, error, elsewhere }];
        self.send(ConsumeRequest { nacks, ..ConsumeRequest::default() });
    }

    fn send(&self, request: ConsumeRequest) {
        if let Some(call) = &self.call {
            call.send(request);
        }
    }
}
