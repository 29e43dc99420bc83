//! `SetTopicPolicy`, and Ensign's strategies of deduplication to and from the core's policies.

use std::collections::BTreeSet;

use quorlog_core::dedup::{Policy, SetDedupPolicy};
use quorlog_core::failure::{Failure, Reason, Refusal};
use quorlog_proto::ensign::deduplication::{OffsetPosition, Strategy};
use quorlog_proto::ensign::{Deduplication, ShardingStrategy, TopicPolicy, TopicStatus};
use tonic::Status;

use super::{catalog, ids, topics};
use crate::server::call::Call;

pub(super) fn check_sharding(strategy: i32) -> Result<(), Status> {
    match ShardingStrategy::try_from(strategy) {
        Ok(ShardingStrategy::Unknown | ShardingStrategy::NoSharding) => Ok(()),
        _ => Err(Status::unimplemented(
            "topics are not sharded; a consumer group spreads events over its members, in order for each key",
        )),
    }
}

pub(super) async fn set(call: &Call, request: TopicPolicy) -> Result<TopicStatus, Failure> {
    let policy = policy(request.deduplication_policy)?;
    if policy.is_none() && request.sharding_strategy == i32::from(ShardingStrategy::Unknown) {
        return Reason::Invalid.refuse("there is nothing to set; give a deduplication strategy");
    }
    let log = catalog::find(call, request.id).await?;
    if let Some(policy) = policy {
        call.write(SetDedupPolicy { log: catalog::exactly(&log), policy }).await?;
    }
    Ok(TopicStatus { id: ids::topic_id(&log).to_string(), state: topics::state(&log).into() })
}

/// `None` if no strategy is given.
pub(super) fn policy(given: Option<Deduplication>) -> Result<Option<Policy>, Refusal> {
    let Deduplication { strategy, keys, fields, .. } = given.unwrap_or_default();
    let (keys, fields) = (BTreeSet::from_iter(keys), BTreeSet::from_iter(fields));
    let Ok(strategy) = Strategy::try_from(strategy) else {
        return Reason::Invalid.refuse(format!("{strategy} is no deduplication strategy"));
    };
    // Ignoring them would drop events that their publisher takes to be different.
    if !keys.is_empty() && !matches!(strategy, Strategy::KeyGrouped | Strategy::UniqueKey) {
        return Reason::Invalid.refuse("only the strategies KEY_GROUPED and UNIQUE_KEY take keys");
    }
    if !fields.is_empty() && strategy != Strategy::UniqueField {
        return Reason::Invalid.refuse("only the strategy UNIQUE_FIELD takes fields");
    }
    Ok(match strategy {
        Strategy::Unknown => None,
        Strategy::None => Some(Policy::Off),
        Strategy::Strict => Some(Policy::Whole),
        Strategy::Datagram => Some(Policy::Payload),
        Strategy::KeyGrouped => Some(Policy::PayloadAndKeys(keys)),
        Strategy::UniqueKey => Some(Policy::Keys(keys)),
        Strategy::UniqueField => Some(Policy::Fields(fields)),
    })
}

pub(super) fn deduplication(policy: Policy) -> Deduplication {
    let none = BTreeSet::new;
    let (strategy, keys, fields) = match policy {
        Policy::Off => (Strategy::None, none(), none()),
        Policy::Whole => (Strategy::Strict, none(), none()),
        Policy::Payload => (Strategy::Datagram, none(), none()),
        Policy::PayloadAndKeys(keys) => (Strategy::KeyGrouped, keys, none()),
        Policy::Keys(keys) => (Strategy::UniqueKey, keys, none()),
        Policy::Fields(fields) => (Strategy::UniqueField, none(), fields),
    };
    Deduplication {
        strategy: strategy.into(),
        offset: OffsetPosition::OffsetEarliest.into(),
        keys: Vec::from_iter(keys),
        fields: Vec::from_iter(fields),
        overwrite_duplicate: false,
    }
}
