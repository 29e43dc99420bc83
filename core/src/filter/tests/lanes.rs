//! Lane keys. Stored progress depends on every number here.

use super::sample;
use crate::codec;
use crate::filter::lanes::LanePolicyError;
use crate::filter::{Fallback, LaneKey, LanePolicy, Property};
use crate::model::StoredEvent;

fn hash(policy: &LanePolicy, stored: &StoredEvent) -> u64 {
    LaneKey::compile(policy).unwrap().hash(&stored.borrowed())
}

fn keys(keys: &[&str]) -> Vec<String> {
    keys.iter().map(|&key| key.into()).collect()
}

fn by_property(properties: &[(&str, &str, Fallback)]) -> LanePolicy {
    let property = |&(kind, path, fallback): &(&str, &str, _)| Property {
        kind: kind.into(),
        path: path.into(),
        fallback,
    };
    LanePolicy::ByProperty(properties.iter().map(property).collect())
}

#[test]
fn hashes_are_fixed_for_ever() {
    let at = |path| by_property(&[("CourseOpened", path, Fallback::Single)]);
    for (policy, expected) in [
        (LanePolicy::Single, 0),
        (LanePolicy::ByPosition, 0x3814_baab_58bf_c895),
        (LanePolicy::ByRoutingKey, 0xb75b_a4f5_6a9c_46ff),
        (LanePolicy::ByMetadata(keys(&["region", "absent"])), 0x4ef5_0dae_76d7_84aa),
        (LanePolicy::ByTags(keys(&["student", "course"])), 0x7162_74c3_c513_e365),
        (at("$.seats"), 0x2195_3b40_5809_0333),
        (at("$.price"), 0x36f2_f6e9_b391_03ee),
        (at("$.open"), 0xfa0f_1e66_9395_6784),
        (at("$.days[*]"), 0x0d78_f93d_8e69_592c),
    ] {
        assert_eq!(hash(&policy, &sample()), expected, "{policy:?}");
    }
}

#[test]
fn one_key_has_one_lane_wherever_it_is_found() {
    let mut stored = sample();
    stored.event.routing_key = b"12".to_vec();
    let by_seats = by_property(&[("CourseOpened", "$.seats", Fallback::Single)]);
    assert_eq!(hash(&LanePolicy::ByRoutingKey, &stored), hash(&by_seats, &stored));
}

#[test]
fn an_event_without_its_property_falls_back() {
    let policy = by_property(&[
        ("Other", "$.a", Fallback::ByPosition),
        ("CourseOpened", "$.gone", Fallback::ByRoutingKey),
    ]);
    let mut stored = sample();
    assert_eq!(hash(&policy, &stored), hash(&LanePolicy::ByRoutingKey, &stored));
    stored.event.payload = b"not JSON".to_vec();
    assert_eq!(hash(&policy, &stored), hash(&LanePolicy::ByRoutingKey, &stored));
    stored.event.kind = "Unlisted".into();
    assert_eq!(hash(&policy, &stored), hash(&LanePolicy::ByPosition, &stored));
}

#[test]
fn a_policy_needs_parameters_that_make_sense() {
    let refusal = |policy| LaneKey::compile(&policy).map(drop);
    assert_eq!(refusal(LanePolicy::ByMetadata(Vec::new())), Err(LanePolicyError::NoParameters));
    assert_eq!(refusal(by_property(&[])), Err(LanePolicyError::NoParameters));
    assert_eq!(refusal(LanePolicy::ByTags(vec!["key".into(); 5000])), Err(LanePolicyError::TooLarge));
    assert!(matches!(
        refusal(by_property(&[("A", "$[", Fallback::Single)])),
        Err(LanePolicyError::BadPath(_))
    ));
}

#[test]
fn stored_policies_have_these_bytes() {
    let policies = [
        LanePolicy::Single,
        LanePolicy::ByPosition,
        LanePolicy::ByRoutingKey,
        LanePolicy::ByMetadata(keys(&["k"])),
        by_property(&[("T", "$", Fallback::ByRoutingKey)]),
        LanePolicy::ByTags(keys(&["k"])),
    ];
    assert_eq!(codec::encode(&policies), b"\x00\x01\x02\x03\x01\x01k\x04\x01\x01T\x01$\x02\x05\x01\x01k");
}
