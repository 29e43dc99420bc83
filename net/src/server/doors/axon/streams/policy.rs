//! Axon's sequencing policies, to and from lane policies.

use prost::Message;
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::filters::{Fallback, LanePolicy, Property};
use quorlog_core::model::Envelope;
use quorlog_proto::axon::streams::SequencingPolicy;

use crate::server::doors::axon::DOOR;

const SEQUENTIAL: &str = "SequentialPolicy";
const CONCURRENT: &str = "FullConcurrencyPolicy";
const PER_AGGREGATE: &str = "SequentialPerAggregatePolicy";
const META_DATA: &str = "MetaDataSequencingPolicy";
const METADATA: &str = "MetadataSequencingPolicy";
const PROPERTY: &str = "PropertySequencingPolicy";
const TAG: &str = "TagSequencingPolicy";
const ALL: [&str; 7] = [SEQUENTIAL, CONCURRENT, PER_AGGREGATE, META_DATA, METADATA, PROPERTY, TAG];

const JSON: &str = "JSON";

pub(super) fn parse(policy: &SequencingPolicy) -> Result<LanePolicy, Refusal> {
    Ok(match policy.policy_name.as_str() {
        "" | SEQUENTIAL => LanePolicy::Single,
        CONCURRENT => LanePolicy::ByPosition,
        PER_AGGREGATE => LanePolicy::ByRoutingKey,
        META_DATA | METADATA => LanePolicy::ByMetadata(policy.parameter.clone()),
        PROPERTY => LanePolicy::ByProperty(properties(&policy.parameter)?),
        TAG => LanePolicy::ByTags(policy.parameter.clone()),
        unknown => {
            let (unknown, all) = (quoted(unknown), ALL.join(", "));
            return Reason::Invalid.refuse(format!("there is no policy {unknown}; the policies are {all}"));
        }
    })
}

fn properties(parameters: &[String]) -> Result<Vec<Property>, Refusal> {
    let (groups, []) = parameters.as_chunks::<4>() else {
        return Reason::Invalid.refuse(format!(
            "{PROPERTY} takes groups of four parameters ({JSON}, a payload type, a JSONPath and a fallback \
             policy), and has {}",
            parameters.len()
        ));
    };
    // Backwards, as a group may fall back to the one after it.
    let mut properties = Vec::<Property>::new();
    for [format, kind, path, fallback] in groups.iter().rev() {
        if !format.eq_ignore_ascii_case(JSON) {
            let format = quoted(format);
            return Reason::Invalid
                .refuse(format!("{PROPERTY} reads only {JSON} payloads, and not {format}"));
        }
        let fallback = match (fallback.as_str(), properties.last()) {
            ("" | SEQUENTIAL, _) => Fallback::Single,
            (CONCURRENT, _) => Fallback::ByPosition,
            (PER_AGGREGATE, _) => Fallback::ByRoutingKey,
            (PROPERTY, Some(next)) => next.fallback,
            (other, _) => {
                return Reason::Invalid.refuse(format!(
                    "{} cannot be a fallback; use {SEQUENTIAL}, {CONCURRENT}, {PER_AGGREGATE}, or {PROPERTY} \
                     with four more parameters",
                    quoted(other)
                ));
            }
        };
        properties.push(Property { kind: kind.clone(), path: path.clone(), fallback });
    }
    properties.reverse();
    Ok(properties)
}

/// The message travels in a header, which clients keep small.
fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(64)])
}

/// Keeps the client's spelling with the group, if it has one.
pub(super) fn envelope(policy: &SequencingPolicy) -> Option<Envelope> {
    (!policy.policy_name.is_empty()).then(|| Envelope { door: DOOR.into(), bytes: policy.encode_to_vec() })
}

/// The policy as this door was given it, or else in this door's words.
pub(super) fn describe(policy: LanePolicy, envelope: Option<Envelope>) -> SequencingPolicy {
    let own = envelope.filter(|envelope| envelope.door == DOOR);
    own.and_then(|own| SequencingPolicy::decode(&own.bytes[..]).ok()).unwrap_or_else(|| spell(policy))
}

fn spell(policy: LanePolicy) -> SequencingPolicy {
    let group = |Property { kind, path, fallback }| {
        let fallback = match fallback {
            Fallback::Single => SEQUENTIAL,
            Fallback::ByPosition => CONCURRENT,
            Fallback::ByRoutingKey => PER_AGGREGATE,
        };
        [JSON.to_owned(), kind, path, fallback.to_owned()]
    };
    let (name, parameter) = match policy {
        LanePolicy::Single => (SEQUENTIAL, Vec::new()),
        LanePolicy::ByPosition => (CONCURRENT, Vec::new()),
        LanePolicy::ByRoutingKey => (PER_AGGREGATE, Vec::new()),
        LanePolicy::ByMetadata(keys) => (META_DATA, keys),
        LanePolicy::ByProperty(properties) => (PROPERTY, properties.into_iter().flat_map(group).collect()),
        LanePolicy::ByTags(keys) => (TAG, keys),
    };
    SequencingPolicy { policy_name: name.to_owned(), parameter }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn property(kind: &str, fallback: Fallback) -> Property {
        Property { kind: kind.into(), path: "$.id".into(), fallback }
    }

    #[test]
    fn a_policy_from_another_door_is_spelled_so_that_it_means_the_same() {
        let fallbacks = [Fallback::Single, Fallback::ByPosition, Fallback::ByRoutingKey];
        for policy in [
            LanePolicy::Single,
            LanePolicy::ByPosition,
            LanePolicy::ByRoutingKey,
            LanePolicy::ByMetadata(vec!["a".into(), "b".into()]),
            LanePolicy::ByTags(vec!["a".into()]),
            LanePolicy::ByProperty(fallbacks.map(|fallback| property("A", fallback)).to_vec()),
        ] {
            assert_eq!(parse(&describe(policy.clone(), None)), Ok(policy));
        }
    }

    #[test]
    fn a_chain_of_properties_ends_in_the_last_fallback() {
        let chain = [JSON, "A", "$.id", PROPERTY, JSON, "B", "$.id", CONCURRENT].map(String::from);
        assert_eq!(properties(&chain).unwrap(), ["A", "B"].map(|kind| property(kind, Fallback::ByPosition)));
        assert!(properties(&chain[..4]).is_err());
    }
}
