//! The `Groups` service.

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use quorlog_core::failure::{Failure, Reason, Refusal, Thing};
use quorlog_core::groups::{
    self, BlockDeliveries, CreateGroup, DeleteGroup, EvictMember, Feedback, GroupInfo, GroupRef, Joining,
    Kind, MemberId, Permits, Receipt, ReplayParked, ResetGroup, Shared, SharedChange, Start, Update,
    UpdateGroup,
};
use quorlog_core::logs::{self, Expect, LogRef};
use quorlog_core::model::{Position, Timestamp};
use quorlog_core::tokens::{Need, Right};
use quorlog_proto::native::consume_request::Join;
use quorlog_proto::native::groups_server::{Groups, GroupsServer};
use quorlog_proto::native::{
    self, ConsumeRequest, ConsumeResponse, CreateGroupRequest, DeleteGroupResponse, EvictMemberRequest,
    GroupName, GroupStart, ListGroupsRequest, ListGroupsResponse, ListParkedRequest, ListParkedResponse,
    ReplayParkedRequest, ReplayParkedResponse, ResetGroupRequest, UpdateGroupRequest, consume_response,
    group_info, list_parked_response,
};
use tokio::task::JoinSet;
use tonic::{Request, Response, Status, Streaming};

use super::error::status;
use super::{Door, log_id, log_ref};
use crate::server::call::Call;
use crate::server::call::groups::{Batch, Consumer, Feeder, find_or_create, lookup};
use crate::server::doors::intake::{Incoming, incoming, outgoing};
use crate::server::doors::{Services, add_service};
use crate::wire::deliveries::{Form, PackedDeliveries, notice_message};
use crate::wire::{Wire, groups as wire};

const PAGE_GROUPS: usize = 100;
const PAGE_BYTES: usize = 1 << 20;
const PAGE_PARKED: u32 = 1000;

type Answer<T> = Result<Response<T>, Status>;

pub(super) fn mount(services: &mut Services, door: &Door) {
    add_service!(services, GroupsServer::new(door.clone()), status);
}

#[tonic::async_trait]
impl Groups for Door {
    async fn create_group(&self, request: Request<CreateGroupRequest>) -> Answer<native::GroupInfo> {
        let (call, request) = self.begin(request);
        let group = group_ref(request.name, Expect::OrCreate).map_err(status)?;
        let settings = wire::settings(request.settings.unwrap_or_default()).map_err(status)?;
        let command = CreateGroup { group: group.clone(), settings, start: start(request.start) };
        change(&call, &group, command).await
    }

    async fn get_group(&self, request: Request<GroupName>) -> Answer<native::GroupInfo> {
        let (call, name) = self.begin(request);
        let group = group_ref(Some(name), Expect::Existing).map_err(status)?;
        Ok(Response::new(describe(lookup(&call, &group).await.map_err(status)?, self.0.host().wall())))
    }

    async fn list_groups(&self, request: Request<ListGroupsRequest>) -> Answer<ListGroupsResponse> {
        let (call, ListGroupsRequest { log, after, limit }) = self.begin(request);
        let most = self.0.page_rows(limit, PAGE_GROUPS);
        let log = LogRef::existing(log);
        let view = call.read_log(&log).await.map_err(status)?;
        let Some(log) = logs::lookup(&view, &log).map_err(status)? else {
            return Ok(Response::new(ListGroupsResponse::default()));
        };
        let found = self.0.blocking(move || groups::list(&view, &log, &after, most + 1)).await;
        let (found, now) = (found.map_err(status)?, self.0.host().wall());
        let (count, mut bytes) = (found.len(), 0);
        let has_room = |group: &native::GroupInfo| {
            let before = bytes;
            bytes += group.encoded_len();
            before < PAGE_BYTES
        };
        let groups: Vec<_> =
            found.into_iter().take(most).map(|group| describe(group, now)).take_while(has_room).collect();
        Ok(Response::new(ListGroupsResponse { more: groups.len() < count, groups }))
    }

    async fn update_group(&self, request: Request<UpdateGroupRequest>) -> Answer<native::GroupInfo> {
        let (call, mut request) = self.begin(request);
        let group = group_ref(request.name.take(), Expect::Existing).map_err(status)?;
        let update = update(&call, &group, request).await.map_err(status)?;
        change(&call, &group, UpdateGroup { group: group.clone(), update }).await
    }

    async fn evict_member(&self, request: Request<EvictMemberRequest>) -> Answer<native::GroupInfo> {
        let (call, EvictMemberRequest { name, member }) = self.begin(request);
        let group = group_ref(name, Expect::Existing).map_err(status)?;
        change(&call, &group, EvictMember { group: group.clone(), member: MemberId(member) }).await
    }

    async fn reset_group(&self, request: Request<ResetGroupRequest>) -> Answer<native::GroupInfo> {
        let (call, request) = self.begin(request);
        let group = group_ref(request.name, Expect::Existing).map_err(status)?;
        change(&call, &group, ResetGroup { group: group.clone(), start: start(request.start) }).await
    }

    async fn delete_group(&self, request: Request<GroupName>) -> Answer<DeleteGroupResponse> {
        let (call, name) = self.begin(request);
        let group = group_ref(Some(name), Expect::Existing).map_err(status)?;
        call.write(DeleteGroup { group }).await.map_err(status)?;
        Ok(Response::new(DeleteGroupResponse {}))
    }

    type ConsumeStream = BoxStream<'static, Result<ConsumeResponse, Status>>;

    async fn consume(&self, request: Request<Streaming<ConsumeRequest>>) -> Answer<Self::ConsumeStream> {
        let (call, mut requests) = self.begin(incoming(request));
        let first = requests.message().await?.unwrap_or_default();
        match first.join.as_ref().is_some_and(|join| join.in_blocks) {
            true => consume::<BlockDeliveries>(call, first, requests).await,
            false => consume::<PackedDeliveries>(call, first, requests).await,
        }
    }

    async fn list_parked(&self, request: Request<ListParkedRequest>) -> Answer<ListParkedResponse> {
        let (call, ListParkedRequest { name, from, limit }) = self.begin(request);
        let group = group_ref(name, Expect::Existing).map_err(status)?;
        let most = self.0.page_rows(limit, PAGE_PARKED as usize);
        let view = call.read_log(&group.log).await.map_err(status)?;
        let list =
            move || groups::parked(&view, groups::lookup(&view, &group)?.key, Position(from), most + 1);
        let found = self.0.blocking(list).await.map_err(status)?;
        let more = found.len() > most;
        let parked = found.into_iter().take(most).map(|parked| list_parked_response::Parked {
            position: parked.position.0,
            deliveries: parked.deliveries,
            error: parked.error,
            parked_ms: parked.parked.0,
        });
        Ok(Response::new(ListParkedResponse { parked: parked.collect(), more }))
    }

    async fn replay_parked(&self, request: Request<ReplayParkedRequest>) -> Answer<ReplayParkedResponse> {
        let (call, ReplayParkedRequest { name, from, below, limit }) = self.begin(request);
        let group = group_ref(name, Expect::Existing).map_err(status)?;
        let range = Position(from)..Position(below.unwrap_or(u64::MAX));
        let command = ReplayParked { group, range, most: if limit == 0 { PAGE_PARKED } else { limit } };
        let groups::Replayed { queued, trimmed, remaining } = call.write(command).await.map_err(status)?;
        Ok(Response::new(ReplayParkedResponse { queued, trimmed, remaining }))
    }
}

fn group_ref(name: Option<GroupName>, unset: Expect) -> Result<GroupRef, Refusal> {
    let GroupName { log, group, log_id } = name.unwrap_or_default();
    Ok(GroupRef { log: log_ref(log, &log_id, unset)?, name: group })
}

fn start(message: Option<GroupStart>) -> Start {
    Start::from_wire(message.unwrap_or_default())
}

async fn change(
    call: &Call,
    group: &GroupRef,
    command: impl quorlog_core::Request,
) -> Answer<native::GroupInfo> {
    call.write(command).await.map_err(status)?;
    // The change has been made, so a failure from here on is no refusal.
    let found = groups::lookup(&call.view_after_write().map_err(status)?, group);
    let found = found.map_err(|failure| status(Failure::Unknown(failure.to_string())))?;
    Ok(Response::new(describe(found, call.local().host().wall())))
}

async fn update(call: &Call, group: &GroupRef, request: UpdateGroupRequest) -> Result<Update, Failure> {
    let UpdateGroupRequest {
        lanes,
        display_name,
        delivery_timeout_ms,
        max_deliveries,
        backoff_ms,
        stall_timeout_ms,
        ..
    } = request;
    let guarantee = request.guarantee.map(wire::guarantee).transpose()?;
    let change = SharedChange { guarantee, delivery_timeout_ms, max_deliveries, backoff_ms };
    let shared = match request.shared.map(wire::shared).transpose()? {
        Some(all) => Update { shared: Some(change.applied_to(all)), ..Update::default() },
        None if change == SharedChange::default() => Update::default(),
        None => {
            let view = call.read_for(Need::to(Right::Write, &group.log.name)).await?;
            match groups::lookup(&view, group)?.settings.kind {
                Kind::Shared(seen) => Update::changing(seen, change),
                // The command is refused, in the words that every door uses.
                Kind::Ordered(_) => Update::changing(Shared::default(), change),
            }
        }
    };
    Ok(Update { lanes, display_name, stall_timeout_ms, ..shared })
}

async fn consume<D: Batch + Form>(
    call: Call,
    mut first: ConsumeRequest,
    requests: Incoming<ConsumeRequest>,
) -> Answer<BoxStream<'static, Result<ConsumeResponse, Status>>> {
    let consumer = join::<D>(&call, first.join.take()).await.map_err(status)?;
    let joined = describe(consumer.group().clone(), call.local().host().wall());
    // A task of its own, so that acks are taken while the client is not reading.
    let listener =
        JoinSet::from_iter([call.local().part_of_call(listen(first, requests, consumer.feeder()))]);
    let notices = stream::try_unfold((consumer, listener), async |(mut consumer, mut listener)| {
        tokio::select! {
            biased;
            Some(ended) = listener.join_next() => {
                ended.map_err(|_| status(Reason::Unavailable.refusal("this node is stopping")))??;
                consumer.leave().await.map(|()| None).map_err(status)
            }
            Some(notice) = consumer.next() => {
                Ok(Some((notice_message(notice.map_err(status)?), (consumer, listener))))
            }
        }
    });
    let responses = stream::iter([Ok(consume_response::Response::Joined(joined))]).chain(notices);
    Ok(outgoing(responses.map(|response| Ok(ConsumeResponse { response: Some(response?) }))))
}

async fn join<D: Batch>(call: &Call, join: Option<Join>) -> Result<Consumer<D>, Failure> {
    let Some(join) = join else { return Reason::Invalid.refuse("the first request of Consume needs a join") };
    let terms = wire::terms(&join)?;
    let group = group_ref(join.name, Expect::OrCreate)?;
    let create = join.create.filter(|_| join.group_id.is_none()).map(wire::settings).transpose()?;
    let create = create.map(|settings| (settings, start(join.start)));
    let found = find_or_create(call, &Joining { group, create, terms }).await?;
    if join.group_id.is_some_and(|id| id != found.key.id.0) {
        return Reason::NotFound(Thing::Group)
            .refuse(format!("the group {:?} has been deleted, and another has its name", found.name));
    }
    Consumer::join(call, found, join.client, Permits::PerMember).await
}

/// Feeds the consumer until the client ends its side of the call.
async fn listen(
    first: ConsumeRequest,
    mut requests: Incoming<ConsumeRequest>,
    feeder: Feeder,
) -> Result<(), Status> {
    let mut next = Some(first);
    while let Some(ConsumeRequest { join, acks, nacks, errors, drained, permits }) = next {
        if join.is_some() {
            return Err(status(Reason::Invalid.refusal("only the first request of Consume may have a join")));
        }
        let acks = acks.into_iter().map(|receipt| Feedback::Ack(Receipt::from_wire(receipt)));
        let nacks = nacks.into_iter().map(|nack| Feedback::Nack {
            position: Position(nack.position),
            error: nack.error,
            elsewhere: nack.elsewhere,
        });
        let errors = errors.into_iter().map(|error| Feedback::LaneError(error.lane, error.error));
        let drained = drained.into_iter().map(Feedback::Drained);
        // Nacks go first, because in an ordered group an ack would cover them.
        feeder.feed(nacks.chain(acks).chain(errors).chain(drained).chain([Feedback::Permit(permits)])).await;
        next = requests.message().await?;
    }
    Ok(())
}

fn describe(group: GroupInfo, now: Timestamp) -> native::GroupInfo {
    let (lag_ms, behind_tail) = (group.lag_ms(now), group.is_behind_tail());
    let members = group.members.into_iter().map(|member| group_info::Member {
        id: member.id.0,
        client: member.client,
        held: member.held,
        stalled: member.stalled,
    });
    let lanes = group.lanes.into_iter().map(|lane| group_info::Lane {
        next: lane.next.0,
        member: lane.member.map(|member| member.0),
        closing: lane.closing,
        error: lane.error,
    });
    native::GroupInfo {
        name: Some(GroupName { log: group.log.name, group: group.name, log_id: log_id(Some(group.key.log)) }),
        group_id: group.key.id.0,
        settings: Some(wire::settings_message(group.settings)),
        created_ms: group.created.0,
        members: members.collect(),
        lanes: lanes.collect(),
        next: group.next.0,
        lag_events: group.lag_events,
        lag_ms,
        parked: group.parked,
        behind_tail,
        expired: group.expired,
    }
}
