//! Axon's filter language.

use super::{assert_refused, check_mutations, sample, seeded};
use crate::filter::{FILTER_NESTING, FILTER_TEXT_BYTES, Filter, FilterError, FilterSource};
use crate::model::Tag;

const TRUE: &[&str] = &[
    r#"token = 42 and eventIdentifier = "e1" AND payloadType = "CourseOpened" And timestamp >= 5000"#,
    r#"payloadRevision > "1.1" and aggregateIdentifier = "c1""#,
    "1 + 2 * 3 = 7 and (1 + 2) * 3 = 9 and 10 - 3 - 2 = 5 and token-2 = 40 and -token < -41.5",
    "7 / 2 = 3.5 and token % 5 = 2 and 1e3 = 1000 and 9007199254740993 > 9007199254740992",
    "token = 42 or token = 1 and token = 2",
    "not token = 1 and NOT (token < 42) and token <> 1 and token <= 42",
    r#"payloadType in ["A", "CourseOpened"] and token not in [1, 2] and not token in []"#,
    r#"metaData.retries > 9 and metaData.retries < "9" and metaData.retries + 1 = 11"#,
    r#"metaData."trace-id" = "t1" and metaData.a.b = true and metaData.absent != "x""#,
    r#"tags.student = "s2" and tags.student in ["s2", "s9"] and "s1" in tags.student"#,
    r#"contains(payloadData, "Zoë") and payloadType contains "seOp" and tags.student contains "s1""#,
    r#"match(payloadType, "Course.*") and payloadRevision match "\d\.\d+\.3" and tags.student match ".2""#,
    r#"payloadData contains "\"seats\"" and length("\\") = 1"#,
    r#"jsonpath(payloadData, "$.room.floor") = 2 and jsonpath(payloadData, "$.open")"#,
    r#"jsonpath(payloadData, "$.days[*]") = "tue" and length(jsonpath(payloadData, "$.days")) = 2"#,
    r#"jsonpath(jsonpath(payloadData, "$.room"), "$..floor") = 2"#,
    r#"jsonpath(payloadData, "$[?(@.floor > 1)].floor") = 2"#,
    r#"lower("ÉA") = "éa" and UPPER(metaData.region) = "EU" and length("Zoë") = 3"#,
    r#"substring("Zoë's", 2, 4) = "ë'" and substring(payloadType, 6) = "Opened" and substring("a", 5, 2) = """#,
    r#"concat(metaData.region, "-", token) = "eu-42""#,
];

const FALSE: &[&str] = &[
    "(token = 42 or token = 1) and token = 2",
    r#"payloadType = "courseopened""#,
    r#"payloadType match "Course" or payloadType match "x|Opened""#,
    r#"metaData.absent = "" or metaData.absent < 1 or metaData.absent contains """#,
    r#"tags.student != "s1""#,
    "token / 0 = 0 or token % 0 >= 0 or payloadType + 1 > 0 or payloadType > 0",
    r#"jsonpath(payloadData, "$.big") = 9007199254740992 or jsonpath(payloadType, "$.a") = 1"#,
];

fn passes(text: &str) -> Result<bool, FilterError> {
    Filter::parse_axon(text).map(|filter| filter.matches(&sample()))
}

#[test]
fn operators_fields_and_functions_mean_what_they_say() {
    TRUE.iter().for_each(|text| assert_eq!(passes(text), Ok(true), "{text}"));
    FALSE.iter().for_each(|text| assert_eq!(passes(text), Ok(false), "{text}"));
}

#[test]
fn a_blank_filter_passes_everything() {
    assert_eq!(passes(" \n"), Ok(true));
    assert!(Filter::compile(&FilterSource::default()).unwrap().matches_all());
}

#[test]
fn anything_else_is_refused_with_its_column() {
    for (text, column, words) in [
        (r#""é" = aggregateType"#, 7, "no field \"aggregateType\""),
        ("token = 1 and left(token) = 1", 15, "no function \"left\""),
        ("token = ", 9, "found the end"),
        ("token == 1", 8, "expected a field"),
        ("token = 1 | limit(1)", 11, "an operator or the end"),
        ("payloadType = 'A'", 15, "\"string\""),
        ("payloadType = \"A", 15, "never closed"),
        ("(token = 1", 11, "`)`"),
        ("token in [1 2]", 13, "`,` or `]`"),
        ("token = 1 or token + 1", 14, "a condition is needed"),
        ("lower() = 1", 1, "0 argument"),
        ("metaData = 1", 10, "`.`"),
        ("match(token, payloadType)", 14, "must be a \"string\""),
        ("token match \"a)|(b\"", 13, "unopened group"),
        ("token match \"(a{1000}){1000}\"", 13, "size limit"),
        ("jsonpath(payloadData, \"seats\")", 23, "not a JSONPath"),
        ("jsonpath(payloadData, \"$..*..*\")", 23, "more than 1 of `..`"),
    ] {
        assert_refused(passes(text), column, words);
    }
}

#[test]
fn text_nesting_and_patterns_are_limited() {
    for (opening, closing) in [("(", ")"), ("not ", ""), ("[", "]"), ("- ", ""), ("lower(", ")")] {
        let nested = |depth| format!("{}token{} = 42", opening.repeat(depth), closing.repeat(depth));
        assert_eq!(passes(&nested(FILTER_NESTING)), Ok(true), "{opening}");
        assert_refused(passes(&nested(2000)), FILTER_NESTING * opening.len() + 1, "nest at most 64");
    }
    assert_refused(passes(&" ".repeat(FILTER_TEXT_BYTES + 1)), FILTER_TEXT_BYTES + 1, "at most 16384 bytes");
    assert_refused(passes(&["1 match \"2\""; 33].join(" or ")), 32 * 15 + 9, "at most 32 patterns");
}

#[test]
fn the_longest_flat_chains_fit_on_the_stack() {
    assert_eq!(passes(&format!("{}token=42", "1=2 or ".repeat(2300))), Ok(true));
    assert_eq!(passes(&format!("{}0=8000", "1+".repeat(8000))), Ok(true));
}

#[test]
fn a_filter_cannot_build_unbounded_text() {
    let mut large = sample();
    large.event.payload = vec![b'a'; 4 << 20];
    let copies = |count| format!("length(concat({})) > 0", vec!["payloadData"; count].join(","));
    assert_eq!(
        [2, 1000].map(|count| Filter::parse_axon(&copies(count)).unwrap().test(&large)),
        [Some(true), None]
    );
}

#[test]
fn mangled_filters_never_panic() {
    check_mutations(&TRUE.iter().chain(FALSE).map(|&text| text.to_owned()).collect::<Vec<_>>(), passes);
}

#[test]
fn a_filter_and_its_negation_split_events_of_any_bytes() {
    fn property(payload: Vec<u8>, text: String, which: usize) -> bool {
        let mut stored = sample();
        stored.event.tags.insert(0, Tag::new("student", payload.clone()));
        (stored.event.payload, stored.event.kind) = (payload, text);
        let passes = |text: &str| Filter::parse_axon(text).unwrap().matches(&stored);
        let filter = TRUE[which % TRUE.len()];
        passes(filter) != passes(&format!("not ({filter})"))
    }
    seeded().tests(500).quickcheck(property as fn(Vec<u8>, String, usize) -> bool);
}
