//! Groups to and from the messages of the native API, for the door and the client alike.
//!
//! A message can be wrong in ways that the core's types cannot, so reading one may be refused.

use bytes::Bytes;
use quorlog_model::filter::{Fallback, FilterSource, LanePolicy, Language, Property};
use quorlog_model::groups::{
    Ack, GroupId, GroupKey, Guarantee, Kind, LeaseId, MemberId, Ordered, Receipt, Settings, Shared, Start,
    Terms,
};
use quorlog_model::{LogUid, Position, Reason, Refusal, Timestamp};
use quorlog_proto::native::lane_policy::{self, By};
use quorlog_proto::native::{self, group_settings, group_start, group_terms, shared_settings};

use crate::wire::Wire;

impl Wire for Receipt {
    type Message = native::Receipt;

    fn into_wire(self) -> native::Receipt {
        native::Receipt { grant: self.lease_id.0, position: self.position.0 }
    }

    fn from_wire(receipt: native::Receipt) -> Self {
        Self { lease_id: LeaseId(receipt.grant), position: Position(receipt.position) }
    }
}

impl Wire for Start {
    type Message = native::GroupStart;

    fn into_wire(self) -> native::GroupStart {
        let start = match self {
            Self::Tail => None,
            Self::Head => Some(group_start::Start::Head(true)),
            Self::At(position) => Some(group_start::Start::Position(position.0)),
            Self::Time(time) => Some(group_start::Start::TimestampMs(time.0)),
        };
        native::GroupStart { start }
    }

    fn from_wire(message: native::GroupStart) -> Self {
        match message.start {
            None | Some(group_start::Start::Head(false)) => Self::Tail,
            Some(group_start::Start::Head(true)) => Self::Head,
            Some(group_start::Start::Position(position)) => Self::At(Position(position)),
            Some(group_start::Start::TimestampMs(ms)) => Self::Time(Timestamp(ms)),
        }
    }
}

pub fn ack_message(ack: Ack) -> native::GroupAck {
    native::GroupAck {
        log_id: Bytes::copy_from_slice(&ack.group.log.to_bytes()),
        group_id: ack.group.id.0,
        member: ack.member.0,
        receipts: ack.receipts.into_wire(),
    }
}

pub fn ack(message: native::GroupAck) -> Result<Ack, Refusal> {
    let group = key(&message.log_id, message.group_id)?;
    Ok(Ack { group, member: MemberId(message.member), receipts: Wire::from_wire(message.receipts) })
}

pub fn key(log_id: &[u8], group_id: u64) -> Result<GroupKey, Refusal> {
    match LogUid::from_bytes(log_id) {
        Some(log) => Ok(GroupKey { log, id: GroupId(group_id) }),
        None => {
            Reason::Invalid.refuse(format!("a group's log_id has 16 bytes, and this has {}", log_id.len()))
        }
    }
}

/// The parameters of an EnSQL filter, and what a door keeps, are not shown.
pub fn settings_message(settings: Settings) -> native::GroupSettings {
    let kind = match settings.kind {
        Kind::Ordered(Ordered { lanes, policy, handover_ms, stall_timeout_ms }) => {
            let policy = Some(policy_message(policy));
            group_settings::Kind::Ordered(native::OrderedSettings {
                lanes,
                policy,
                handover_ms,
                stall_timeout_ms,
            })
        }
        Kind::Shared(shared) => group_settings::Kind::Shared(shared_message(shared)),
    };
    native::GroupSettings {
        kind: Some(kind),
        filter: settings.filter.text,
        filter_is_ensql: settings.filter.language == Language::EnSql,
        display_name: settings.display_name,
    }
}

pub fn settings(message: native::GroupSettings) -> Result<Settings, Refusal> {
    let kind = match message.kind.unwrap_or_else(|| group_settings::Kind::Ordered(Default::default())) {
        group_settings::Kind::Ordered(ordered) => {
            let usual = Ordered::new(ordered.lanes.max(1), policy(ordered.policy.unwrap_or_default())?);
            Kind::Ordered(Ordered {
                handover_ms: unless_zero(ordered.handover_ms, usual.handover_ms),
                stall_timeout_ms: unless_zero(ordered.stall_timeout_ms, usual.stall_timeout_ms),
                ..usual
            })
        }
        group_settings::Kind::Shared(message) => Kind::Shared(shared(message)?),
    };
    let language = if message.filter_is_ensql { Language::EnSql } else { Language::Axon };
    let filter = FilterSource { language, text: message.filter, parameters: Vec::new() };
    Ok(Settings { kind, filter, display_name: message.display_name, door: None })
}

pub fn terms_message(terms: Terms) -> native::GroupTerms {
    let kind = match terms {
        Terms::Any => None,
        Terms::Ordered(policy) => {
            Some(group_terms::Kind::Ordered(group_terms::Ordered { policy: policy.map(policy_message) }))
        }
        Terms::Shared(guarantee) => Some(group_terms::Kind::Shared(group_terms::Shared {
            guarantee: guarantee.map(guarantee_number),
        })),
    };
    native::GroupTerms { kind }
}

/// The terms of a join: those that it gives, or else what it says of a new group.
pub fn terms(join: &native::consume_request::Join) -> Result<Terms, Refusal> {
    let ordered =
        |message: &Option<native::LanePolicy>| message.clone().map(policy).transpose().map(Terms::Ordered);
    let shared = |number: Option<i32>| number.map(guarantee).transpose().map(Terms::Shared);
    match (&join.terms, join.create.as_ref().and_then(|settings| settings.kind.as_ref())) {
        (Some(terms), _) => match &terms.kind {
            None => Ok(Terms::Any),
            Some(group_terms::Kind::Ordered(asked)) => ordered(&asked.policy),
            Some(group_terms::Kind::Shared(asked)) => shared(asked.guarantee),
        },
        (None, None) => Ok(Terms::Any),
        (None, Some(group_settings::Kind::Ordered(settings))) => {
            // One lane by routing key is what a client sends that has chosen nothing.
            let is_default = settings.lanes <= 1
                && policy(settings.policy.clone().unwrap_or_default())? == LanePolicy::ByRoutingKey;
            if is_default { Ok(Terms::Any) } else { ordered(&settings.policy) }
        }
        (None, Some(group_settings::Kind::Shared(settings))) => shared(Some(settings.guarantee)),
    }
}

pub fn guarantee_number(guarantee: Guarantee) -> i32 {
    i32::from(match guarantee {
        Guarantee::AtLeastOnce => shared_settings::Guarantee::AtLeastOnce,
        Guarantee::AtMostOnce => shared_settings::Guarantee::AtMostOnce,
        Guarantee::OneAtATime => shared_settings::Guarantee::OneAtATime,
    })
}

pub fn guarantee(number: i32) -> Result<Guarantee, Refusal> {
    Ok(match known("guarantee", number)? {
        shared_settings::Guarantee::AtLeastOnce => Guarantee::AtLeastOnce,
        shared_settings::Guarantee::AtMostOnce => Guarantee::AtMostOnce,
        shared_settings::Guarantee::OneAtATime => Guarantee::OneAtATime,
    })
}

pub fn shared_message(shared: Shared) -> native::SharedSettings {
    native::SharedSettings {
        guarantee: guarantee_number(shared.guarantee),
        delivery_timeout_ms: shared.delivery_timeout_ms,
        max_deliveries: shared.max_deliveries,
        backoff_ms: Some(shared.backoff_ms),
    }
}

pub fn shared(message: native::SharedSettings) -> Result<Shared, Refusal> {
    let usual = Shared::default();
    Ok(Shared {
        guarantee: guarantee(message.guarantee)?,
        delivery_timeout_ms: unless_zero(message.delivery_timeout_ms, usual.delivery_timeout_ms),
        max_deliveries: unless_zero(message.max_deliveries, usual.max_deliveries),
        backoff_ms: message.backoff_ms.unwrap_or(usual.backoff_ms),
    })
}

fn policy_message(policy: LanePolicy) -> native::LanePolicy {
    let property = |Property { kind, path, fallback }| {
        let fallback = match fallback {
            Fallback::Single => By::Single,
            Fallback::ByPosition => By::Position,
            Fallback::ByRoutingKey => By::RoutingKey,
        };
        lane_policy::Property { r#type: kind, json_path: path, fallback: fallback.into() }
    };
    let (by, keys, properties) = match policy {
        LanePolicy::Single => (By::Single, Vec::new(), Vec::new()),
        LanePolicy::ByPosition => (By::Position, Vec::new(), Vec::new()),
        LanePolicy::ByRoutingKey => (By::RoutingKey, Vec::new(), Vec::new()),
        LanePolicy::ByMetadata(keys) => (By::Metadata, keys, Vec::new()),
        LanePolicy::ByTags(keys) => (By::Tags, keys, Vec::new()),
        LanePolicy::ByProperty(all) => (By::Property, Vec::new(), all.into_iter().map(property).collect()),
    };
    native::LanePolicy { by: by.into(), keys, properties }
}

fn policy(message: native::LanePolicy) -> Result<LanePolicy, Refusal> {
    let property = |message: lane_policy::Property| {
        let fallback = match known("fallback", message.fallback)? {
            By::Single => Fallback::Single,
            By::Position => Fallback::ByPosition,
            By::RoutingKey => Fallback::ByRoutingKey,
            By::Metadata | By::Tags | By::Property => {
                return Reason::Invalid.refuse("a property's fallback is ROUTING_KEY, SINGLE or POSITION");
            }
        };
        Ok::<_, Refusal>(Property { kind: message.r#type, path: message.json_path, fallback })
    };
    Ok(match known("lane policy", message.by)? {
        By::Single => LanePolicy::Single,
        By::Position => LanePolicy::ByPosition,
        By::RoutingKey => LanePolicy::ByRoutingKey,
        By::Metadata => LanePolicy::ByMetadata(message.keys),
        By::Tags => LanePolicy::ByTags(message.keys),
        By::Property => {
            LanePolicy::ByProperty(message.properties.into_iter().map(property).collect::<Result<_, _>>()?)
        }
    })
}

fn known<T: TryFrom<i32>>(what: &str, number: i32) -> Result<T, Refusal> {
    T::try_from(number).or_else(|_| Reason::Invalid.refuse(format!("this release knows no {what} {number}")))
}

fn unless_zero<T: Default + PartialEq>(value: T, usual: T) -> T {
    if value == T::default() { usual } else { value }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_survive_the_wire() {
        let property = Property { kind: "t".into(), path: "$.a".into(), fallback: Fallback::ByPosition };
        let policies = [
            LanePolicy::Single,
            LanePolicy::ByPosition,
            LanePolicy::ByRoutingKey,
            LanePolicy::ByMetadata(vec!["m".into()]),
            LanePolicy::ByTags(vec!["t".into()]),
            LanePolicy::ByProperty(vec![property]),
        ];
        let ordered = policies
            .map(|policy| Kind::Ordered(Ordered { lanes: 3, policy, handover_ms: 4, stall_timeout_ms: 7 }));
        let shared =
            [Guarantee::AtMostOnce, Guarantee::AtLeastOnce, Guarantee::OneAtATime].map(|guarantee| {
                Kind::Shared(Shared { guarantee, delivery_timeout_ms: 5, max_deliveries: 6, backoff_ms: 0 })
            });
        for kind in ordered.into_iter().chain(shared) {
            let filter = FilterSource { language: Language::EnSql, text: "f".into(), parameters: Vec::new() };
            let given = Settings { kind, filter, display_name: "d".into(), door: None };
            assert_eq!(settings(settings_message(given.clone())), Ok(given));
        }
    }

    #[test]
    fn an_unknown_guarantee_is_refused_and_not_taken_for_the_default() {
        let refusal = shared(native::SharedSettings { guarantee: 9, ..Default::default() }).unwrap_err();
        assert_eq!(refusal.message, "this release knows no guarantee 9");
    }
}
