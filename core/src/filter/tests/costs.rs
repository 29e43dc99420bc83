use super::*;
use crate::filter::{Fallback, Filter, LaneKey, LanePolicy, Property, Select};

fn with_payload(payload: String) -> StoredEvent {
    let mut stored = sample();
    stored.event.payload = payload.into();
    stored
}

#[test]
fn an_ordinary_filter_is_decided_on_a_large_event() {
    let stored =
        with_payload(format!(r#"{{"n": [{}7], "text": "{}end"}}"#, "0,".repeat(30_000), "a ".repeat(30_000)));
    for text in [
        r#"jsonpath(payloadData, "$.n[*]") = 7 and jsonpath(payloadData, "$..[?@ > 6]") = 7"#,
        r#"payloadData match "(?is).*\bEND\b.*" and lower(payloadData) contains "end""#,
    ] {
        assert_eq!(Filter::parse_axon(text).unwrap().test(&stored), Some(true), "{text}");
    }
    let select = Select::parse("SELECT * FROM t WHERE text ILIKE '%a%b%' OR n = 8", &[]).unwrap();
    assert_eq!(select.filter.test(&stored), Some(false));
}

#[test]
fn a_filter_that_costs_more_than_its_event_is_given_up_and_skips_nothing() {
    let (zeros, ones) = (format!("[{}0]", "0,".repeat(5000)), "1".repeat(10_000));
    let stored = with_payload(format!(r#"{{"n": {zeros}, "text": "{ones}x"}}"#));
    for text in [
        r#"jsonpath(payloadData, "$.n") = jsonpath(payloadData, "$.text")"#.to_owned(),
        r#"payloadData match ".*1{2000}y""#.to_owned(),
        [r#"jsonpath(payloadData, "$..*") = 9"#; 300].join(" or "),
        [r#"upper(payloadData) = "x""#; 500].join(" or "),
    ] {
        let filter = Filter::parse_axon(&text).unwrap();
        assert_eq!((filter.test(&stored), filter.matches(&stored)), (None, true), "{text:.60}");
    }
}

#[test]
fn patterns_that_are_costly_to_compile_are_refused() {
    let text = format!(r#"token match "{}""#, r"(?i)\p{Any}".repeat(1000));
    assert_refused(Filter::parse_axon(&text), 13, "at most 4000000 steps");
    assert!(Filter::parse_axon(&[r#"token match "(?i)[\w.-]{1,64}@\w+""#; 32].join(" or ")).is_ok());
}

#[test]
fn a_lane_policy_costs_no_more_than_its_event() {
    assert!(
        LaneKey::compile(&LanePolicy::ByMetadata(vec!["k".into(); 8000]))
            .unwrap_err()
            .to_string()
            .contains("at most 4 times")
    );
    let stored = with_payload(format!(r#"{{"id": 1, "n": [{}0]}}"#, "0,".repeat(5000)));
    let hash = |searches: usize| {
        let property = |path: &str| Property {
            kind: stored.event.kind.clone(),
            path: path.into(),
            fallback: Fallback::Single,
        };
        let properties = [vec![property("$..x"); searches], vec![property("$.id")]].concat();
        LaneKey::compile(&LanePolicy::ByProperty(properties)).unwrap().hash(&stored.borrowed())
    };
    assert_eq!([hash(5), hash(900)], [hash(0), 0]);
}
