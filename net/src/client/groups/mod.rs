//! Groups: managing them here, and consuming from them in `consumer`.

mod consumer;

use std::ops::Range;
use std::time::Duration;

pub use quorlog_model::filter::{Fallback, FilterSource, LanePolicy, Language, Property};
pub use quorlog_model::groups::{
    Ack, Delivery, GroupId, GroupKey, Guarantee, Kind, LaneInfo, LeaseId, MemberId, Notice, Ordered,
    ParkedEvent, Receipt, Replayed, Settings, Shared, Start, Terms,
};
use quorlog_proto::native::groups_client::GroupsClient;
use quorlog_proto::native::{
    self, CreateGroupRequest, EvictMemberRequest, GroupName, ListGroupsRequest, ListParkedRequest,
    ReplayParkedRequest, ReplayParkedResponse, ResetGroupRequest, UpdateGroupRequest,
};

pub use self::consumer::{Batch, Consume, Consumer};
use super::{Client, Code, Effect, Error, Position, Timestamp};
use crate::wire::Wire;
use crate::wire::groups as wire;

/// A group at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its log's name.
    pub log: String,
    /// Its name.
    pub name: String,
    /// Never used again, even if the name is.
    pub key: GroupKey,
    /// During a resize these have the new number of lanes, while `lanes` has the old.
    pub settings: Settings,
    /// Log time at its creation.
    pub created: Timestamp,
    /// In the order of joining.
    pub members: Vec<GroupMember>,
    /// By number. A shared group has none.
    pub lanes: Vec<LaneInfo>,
    /// Every event below this is done, parked or expired.
    pub next: Position,
    /// At most this many of the events that the log keeps are still to do.
    pub lag_events: u64,
    /// How long ago the event at `next` was committed.
    pub lag: Duration,
    /// How many events are parked.
    pub parked: u64,
    /// How many events were trimmed before a shared group was done with them, since its last reset.
    pub expired: u64,
    /// Whether events that an ordered group has not finished have been trimmed. It then needs a reset.
    pub behind_tail: bool,
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupMember {
    /// Its number.
    pub id: MemberId,
    /// What its client calls itself.
    pub client: String,
    /// Its lanes, or its unacked events.
    pub held: u32,
    /// Whether it has lost a lane by making no progress, and has not been heard from since.
    pub stalled: bool,
}

/// A change to a group. `None` leaves a setting as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupUpdate {
    /// Resizes an ordered group, once its lanes are drained.
    pub lanes: Option<u32>,
    /// See [`Ordered::stall_timeout_ms`].
    pub stall_timeout_ms: Option<u64>,
    /// Replaces all the settings of a shared group. The next four change one each.
    pub shared: Option<Shared>,
    /// See [`Shared::guarantee`].
    pub guarantee: Option<Guarantee>,
    /// See [`Shared::delivery_timeout_ms`].
    pub delivery_timeout_ms: Option<u64>,
    /// See [`Shared::max_deliveries`].
    pub max_deliveries: Option<u32>,
    /// See [`Shared::backoff_ms`].
    pub backoff_ms: Option<u64>,
    /// For people.
    pub display_name: Option<String>,
}

impl GroupInfo {
    fn read(info: native::GroupInfo) -> Result<Self, Error> {
        let GroupName { log, group, log_id } = info.name.unwrap_or_default();
        let unreadable = |refusal| {
            Error::refused(Code::FailedPrecondition, format!("cannot read the group {group:?}: {refusal}"))
        };
        let members = info.members.into_iter();
        let lanes = info.lanes.into_iter().map(|lane| LaneInfo {
            next: Position(lane.next),
            member: lane.member.map(MemberId),
            closing: lane.closing,
            error: lane.error,
        });
        Ok(Self {
            key: wire::key(&log_id, info.group_id).map_err(unreadable)?,
            settings: wire::settings(info.settings.unwrap_or_default()).map_err(unreadable)?,
            log,
            name: group,
            created: Timestamp(info.created_ms),
            members: members
                .map(|member| GroupMember {
                    id: MemberId(member.id),
                    client: member.client,
                    held: member.held,
                    stalled: member.stalled,
                })
                .collect(),
            lanes: lanes.collect(),
            next: Position(info.next),
            lag_events: info.lag_events,
            lag: Duration::from_millis(info.lag_ms),
            parked: info.parked,
            expired: info.expired,
            behind_tail: info.behind_tail,
        })
    }
}

fn name(log: &str, group: &str) -> GroupName {
    GroupName { log: log.into(), group: group.into(), ..GroupName::default() }
}

impl Client {
    /// Creates a group, or fails with `AlreadyExists`. It creates the log if need be.
    pub async fn create_group(
        &self,
        log: &str,
        group: &str,
        settings: Settings,
        start: Start,
    ) -> Result<GroupInfo, Error> {
        self.check_supported(&settings).await?;
        let (settings, start) = (Some(wire::settings_message(settings)), Some(start.into_wire()));
        let request = &CreateGroupRequest { name: Some(name(log, group)), settings, start };
        let created = self.call(Effect::Manage, |attempt| async move {
            GroupsClient::new(attempt.channel()).create_group(attempt.request(request.clone())).await
        });
        GroupInfo::read(created.await?)
    }

    async fn check_supported(&self, settings: &Settings) -> Result<(), Error> {
        match &settings.kind {
            Kind::Ordered(ordered) if ordered.stall_timeout_ms != Ordered::STALL_TIMEOUT_MS => {
                self.require_version_2("setting a group's stall time-out").await
            }
            _ => Ok(()),
        }
    }

    /// Describes a group.
    pub async fn group(&self, log: &str, group: &str) -> Result<GroupInfo, Error> {
        let found = self.call(Effect::Read, |attempt| async move {
            GroupsClient::new(attempt.channel()).get_group(attempt.request(name(log, group))).await
        });
        GroupInfo::read(found.await?)
    }

    /// All groups of a log, in order of name.
    pub async fn groups(&self, log: &str) -> Result<Vec<GroupInfo>, Error> {
        let mut groups: Vec<GroupInfo> = Vec::new();
        loop {
            let after = groups.last().map_or("", |group| &group.name);
            let page = self.call(Effect::Read, |attempt| async move {
                let request = ListGroupsRequest { log: log.into(), after: after.into(), limit: 0 };
                GroupsClient::new(attempt.channel()).list_groups(attempt.request(request)).await
            });
            let page = page.await?;
            for group in page.groups {
                groups.push(GroupInfo::read(group)?);
            }
            if !page.more {
                return Ok(groups);
            }
        }
    }

    /// Changes a group while it runs.
    pub async fn update_group(
        &self,
        log: &str,
        group: &str,
        update: GroupUpdate,
    ) -> Result<GroupInfo, Error> {
        let GroupUpdate {
            stall_timeout_ms, guarantee, delivery_timeout_ms, max_deliveries, backoff_ms, ..
        } = update;
        if stall_timeout_ms.or(delivery_timeout_ms).or(backoff_ms).is_some()
            || guarantee.is_some()
            || max_deliveries.is_some()
        {
            self.require_version_2("changing one of a group's settings alone").await?;
        }
        let request = &UpdateGroupRequest {
            name: Some(name(log, group)),
            lanes: update.lanes,
            stall_timeout_ms: update.stall_timeout_ms,
            shared: update.shared.map(wire::shared_message),
            guarantee: update.guarantee.map(wire::guarantee_number),
            delivery_timeout_ms: update.delivery_timeout_ms,
            max_deliveries: update.max_deliveries,
            backoff_ms: update.backoff_ms,
            display_name: update.display_name,
        };
        let updated = self.call(Effect::Manage, |attempt| async move {
            GroupsClient::new(attempt.channel()).update_group(attempt.request(request.clone())).await
        });
        GroupInfo::read(updated.await?)
    }

    /// Moves a group's progress, forwards or back. Acks of earlier deliveries no longer count.
    pub async fn reset_group(&self, log: &str, group: &str, start: Start) -> Result<GroupInfo, Error> {
        let reset = self.call(Effect::Manage, |attempt| async move {
            let request = ResetGroupRequest { name: Some(name(log, group)), start: Some(start.into_wire()) };
            GroupsClient::new(attempt.channel()).reset_group(attempt.request(request)).await
        });
        GroupInfo::read(reset.await?)
    }

    /// Takes a member's lanes or events from it at once, and ends its call.
    pub async fn evict_member(&self, log: &str, group: &str, member: MemberId) -> Result<GroupInfo, Error> {
        self.require_version_2("evicting a member").await?;
        let evicted = self.call(Effect::Manage, |attempt| async move {
            let request = EvictMemberRequest { name: Some(name(log, group)), member: member.0 };
            GroupsClient::new(attempt.channel()).evict_member(attempt.request(request)).await
        });
        GroupInfo::read(evicted.await?)
    }

    /// Deletes a group, and ends its consumers.
    pub async fn delete_group(&self, log: &str, group: &str) -> Result<(), Error> {
        let deleted = self.call(Effect::Manage, |attempt| async move {
            GroupsClient::new(attempt.channel()).delete_group(attempt.request(name(log, group))).await
        });
        deleted.await.map(drop)
    }

    /// The next parked events of a shared group, from a position on. There are none after the last.
    pub async fn parked(&self, log: &str, group: &str, from: Position) -> Result<Vec<ParkedEvent>, Error> {
        let page = self.call(Effect::Read, |attempt| async move {
            let request = ListParkedRequest { name: Some(name(log, group)), from: from.0, limit: 0 };
            GroupsClient::new(attempt.channel()).list_parked(attempt.request(request)).await
        });
        let parked = page.await?.parked.into_iter().map(|parked| ParkedEvent {
            position: Position(parked.position),
            deliveries: parked.deliveries,
            error: parked.error,
            parked: Timestamp(parked.parked_ms),
        });
        Ok(parked.collect())
    }

    /// Has up to `limit` of the parked events in `range` delivered again, oldest first.
    pub async fn replay_parked(
        &self,
        log: &str,
        group: &str,
        range: Range<Position>,
        limit: u32,
    ) -> Result<Replayed, Error> {
        let (from, below) = (range.start.0, Some(range.end.0));
        let replayed = self.call(Effect::Manage, |attempt| async move {
            let request = ReplayParkedRequest { name: Some(name(log, group)), from, below, limit };
            GroupsClient::new(attempt.channel()).replay_parked(attempt.request(request)).await
        });
        let ReplayParkedResponse { queued, trimmed, remaining } = replayed.await?;
        Ok(Replayed { queued, trimmed, remaining })
    }
}
